/*
 * What a worker does next. Models take turns by core time: each device serves the queue that has
 * had the least, and a queue that was idle rejoins level with the one served last. So a tiny model
 * waits for one run of a slow one, never for its backlog.
 */
#include "server/scheduler/dispatch.h"

#include "server/scheduler/backlog.h"
#include "server/scheduler/mixed.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/queue.h"
#include "server/scheduler/wake.h"
#include "server/scheduler/watch.h"

#include <stdlib.h>

/* A client is not asked whether it is still there, which is a system call, after a shorter wait. */
#define ASK_CLIENT_AFTER_NS (2 * NS_PER_MS)

/* The CPU clock leaves out preemption, but is a system call, which only a longer run is worth. */
#define CPU_CLOCK_ABOVE_NS 200000

/* A GPU's worker leaves the replies of a batch to the CPUs, unless each is as quickly written. */
enum { SMALL_REPLY_ELEMENTS = 4096 };

/* One piece of work, from taking it to accounting for it. Its tasks are in the worker's array. */
struct turn {
    struct worker *worker;
    struct placed_job *placed; /* either this, or all the rest */
    struct queue *queue;
    struct crew *crew; /* the worker's own */
    struct team team;
    struct task_list *list; /* that they came from */
    int count;
    int64_t work, start_ns, charged_ns;

    bool is_helping; /* a CPU takes a run from the back of a mixed queue */
    bool is_typical; /* none was stale and nothing failed, so its cost is worth learning from */
    int64_t run_ns;
    struct task *unfinished; /* a task that is being split */
    bool is_brief;
};

/* ---- Taking work, under the lock ------------------------------------------------------------- */

/* The least served of the replicas whose tasks the device would take now, or NULL. */
static struct replica *first_ready(const struct device *device, int64_t now_ns)
{
    for (const struct link *link = device->waiting.first; link; link = link->next) {
        struct replica *replica = link_owner(link, struct replica, link);
        if (queue_takers(replica->queue, now_ns) & device_bit(device))
            return replica;
    }
    return NULL;
}

/* NULL if there is none, or if a placed job's turn comes first. */
static struct queue *next_queue(struct device *device, int64_t now_ns)
{
    struct replica *ready = first_ready(device, now_ns), *placed = placement_next(device);
    bool is_placed =
        placed && (!ready || placed->served_ns <= max_i64(ready->served_ns, device->virtual_ns));
    struct replica *least = is_placed ? placed : ready;
    if (!least)
        return NULL;
    queue_charge(least->queue, device, max_i64(device->virtual_ns - least->served_ns, 0));
    device->virtual_ns = least->served_ns;
    return is_placed ? NULL : least->queue;
}

/* The devices that have work to take now. */
static uint64_t find_wanted(const struct device *own, int64_t now_ns)
{
    const struct scheduler *scheduler = own->scheduler;
    uint64_t devices = own->placed.first ? device_bit(own) : 0;
    for (int i = 0; scheduler->active_count > 0 && i < scheduler->device_count; i++)
        if (first_ready(scheduler->devices[i], now_ns))
            devices |= device_bit(scheduler->devices[i]);
    return devices;
}

/*
 * CPUs feed GPUs before all else. Otherwise a call overtakes an older run only where it is quick
 * and would make for a better batch.
 */
static bool prefers_call(const struct turn *turn)
{
    const struct queue *queue = turn->queue;
    const struct task *call = task_at(queue->calls.tasks.first),
                      *run = task_at(queue->runs.tasks.first);
    if (queue->lead == KIND_GPU)
        return call && !turn->worker->device->gpu;
    if (!call || !run || !queue_has_due_run(queue, turn->start_ns))
        return call;
    if (call->priority != run->priority)
        return task_is_more_urgent(call, run);
    if (call->state.place_ns < run->state.place_ns)
        return true;
    return queue->waiting_rows < turn->crew->wanted_rows &&
           batching_is_mergeable(queue->batching, run) &&
           task_list_cost_ns(&queue->calls, 1, (double)call->state.work) <
               costs_estimate_ns(&turn->crew->costs, run->state.work);
}

/* Lists the first task and those that could join it, in the worker's arrays. */
static int find_candidates(const struct turn *turn)
{
    const struct batching *batching = turn->queue->batching;
    const struct task_list *runs = &turn->queue->runs;
    struct task *first = task_at(turn->is_helping ? runs->tasks.last : runs->tasks.first),
                *task = first;
    double gpu_ns = turn->is_helping ? mixed_gpu_answer_ns(turn->queue, turn->start_ns) : 0;
    struct candidate batch = {0, INT64_MAX};
    int count = 0;
    int64_t tokens = 0;
    for (int64_t rows = 0, seen = 0; task && seen < MAX_BATCH_TASKS && rows < batching->max_size;
         task = task_at(turn->is_helping ? task->state.link.previous : task->state.link.next),
                 seen++) {
        int64_t more_tokens = task->texts.lengths ? task->state.texts.tokens : 0;
        if (task != first && (rows + task->state.rows > batching->max_size ||
                              tokens + more_tokens > batching->max_tokens ||
                              !batching_can_merge(batching, first, task)))
            continue;
        tokens += more_tokens;
        rows += batching_is_mergeable(batching, task) ? task->state.rows : batching->max_size;
        /* The nearer the front, the sooner a GPU would have answered. */
        if (turn->is_helping)
            batch.slack_ns =
                min_i64(batch.slack_ns,
                        (int64_t)(gpu_ns * (1 - (double)batch.elements / (double)runs->work)));
        batch.elements += task->state.work;
        if (task->deadline_ns)
            batch.slack_ns = min_i64(batch.slack_ns, task->deadline_ns - turn->start_ns);
        turn->worker->candidates[count] = batch;
        turn->worker->tasks[count++] = task;
    }
    return count;
}

/* How many of the candidates to merge. */
static int choose_count(const struct turn *turn, int found)
{
    const struct queue *queue = turn->queue;
    struct crew *crew = turn->crew;
    if (!queue->batching->is_adaptive && !turn->is_helping)
        return found;
    /* To leave part of so little would cost another turn, and often another worker's sleep. */
    const struct candidate *all = &turn->worker->candidates[found - 1];
    int64_t all_ns = (int64_t)costs_most_ns(&crew->costs, all->elements);
    if (all_ns > 0 && all_ns < min_i64(BRIEF_RUN_NS / 2, all->slack_ns))
        return found;
    int share = (int)div_up(queue->runs.count + queue->running_tasks, crew->worker_count);
    return costs_choose(&crew->costs, turn->worker->candidates, found, share);
}

static void take_run(struct turn *turn)
{
    struct queue *queue = turn->queue;
    struct worker *worker = turn->worker;
    struct crew *crew = turn->crew;
    turn->is_helping = crew != &queue->crews[queue->lead];
    int found = find_candidates(turn);
    turn->count = choose_count(turn, found);
    int64_t rows = 0;
    for (int t = 0; t < turn->count; t++) {
        rows += worker->tasks[t]->state.rows;
        queue_remove(queue, &queue->runs, worker->tasks[t], turn->start_ns);
    }
    crew->wanted_rows = turn->count < found ? rows + 1 : queue->batching->max_size;
    turn->work = worker->candidates[turn->count - 1].elements;
    double expected_ns = costs_estimate_ns(&crew->costs, turn->work);
    turn->is_brief = queue->threads == 0 && expected_ns > 0 && expected_ns < BRIEF_RUN_NS;
    turn->charged_ns = (int64_t)(turn->is_helping ? costs_most_ns(&crew->costs, turn->work)
                                                  : task_list_cost_ns(&queue->runs, turn->count,
                                                                      (double)turn->work));
    queue->is_trying_cpu |= turn->is_helping && turn->charged_ns == 0;
    worker->free_at_ns = turn->start_ns + ((int64_t)expected_ns ?: turn->charged_ns);
}

static void take_call(struct turn *turn)
{
    struct queue *queue = turn->queue;
    turn->count = 1;
    struct task *task = turn->worker->tasks[0] = task_at(queue->calls.tasks.first);
    turn->work = task->state.work;
    turn->charged_ns = (int64_t)task_list_cost_ns(&queue->calls, 1, (double)turn->work);
    queue_remove(queue, &queue->calls, task, turn->start_ns);
}

/* False if there is nothing to do. */
static bool begin_turn(struct turn *turn)
{
    struct device *device = turn->worker->device;
    struct scheduler *scheduler = device->scheduler;
    uint64_t wanted_devices = 0;
    pthread_mutex_lock(&scheduler->lock);
    turn->start_ns = clock_now_ns();
    struct queue *queue = turn->queue = next_queue(device, turn->start_ns);
    if (queue) {
        turn->crew = &queue->crews[device_kind(device)];
        turn->list = prefers_call(turn) ? &queue->calls : &queue->runs;
        (turn->list == &queue->runs ? take_run : take_call)(turn);
        queue->running_tasks += turn->count;
        queue_charge(queue, device, turn->charged_ns);
        watch_begin(&turn->worker->watch, NULL, turn->start_ns);
        for (int t = 0; t < turn->count; t++)
            watch_add(&turn->worker->watch, turn->worker->tasks[t]);
    } else {
        turn->placed = placement_take(device);
    }
    if (queue || turn->placed)
        wanted_devices = find_wanted(device, turn->start_ns);
    pthread_mutex_unlock(&scheduler->lock);
    /* Not every task has woken a worker of its own, so each one who leaves work wakes another. */
    wake_devices(scheduler, wanted_devices);
    return queue || turn->placed;
}

/* ---- Doing it -------------------------------------------------------------------------------- */

/* A clock that also counts the time of this worker's helpers. */
static int64_t core_clock_ns(const struct team *team)
{
    return clock_now_ns() + pool_helped_ns(team->pool, team->leader);
}

/* Answers the stale tasks at once, and returns how many others are left. */
static int drop_stale(const struct turn *turn)
{
    struct task **tasks = turn->worker->tasks;
    int left = 0;
    for (int t = 0; t < turn->count; t++) {
        bool has_waited =
            turn->start_ns - tasks[t]->state.queued_ns + tasks[t]->compute_ns > ASK_CLIENT_AFTER_NS;
        if (queue_fail_stale(turn->queue, tasks[t], turn->start_ns, has_waited))
            tasks[t]->state.callback(tasks[t], &turn->team);
        else
            tasks[left++] = tasks[t];
    }
    return left;
}

static int64_t run_clock_ns(const struct turn *turn)
{
    return turn->charged_ns > CPU_CLOCK_ABOVE_NS &&
                   !turn->queue->replicas[turn->worker->device->index].uses_gpu
               ? team_cpu_ns(&turn->team) + turn->worker->borrowed_ns
               : core_clock_ns(&turn->team);
}

static void rewatch(struct worker *worker, struct task *only)
{
    pthread_mutex_lock(&worker->device->scheduler->lock);
    watch_begin(&worker->watch, only, clock_now_ns());
    pthread_mutex_unlock(&worker->device->scheduler->lock);
}

/* After a merged run has failed, so that only the task at fault does. */
static void run_apart(const struct batch *batch, struct worker *worker)
{
    const struct error *last = &batch->tasks[0]->error;
    for (int t = 0; t < batch->count; t++) {
        struct task *task = batch->tasks[t];
        if (last->code == ERROR_FATAL) {
            task->error = *last;
        } else if (!task_is_unwanted(task, clock_now_ns(), false)) {
            struct batch alone = *batch;
            alone.tasks += t;
            alone.count = 1;
            task->error.code = ERROR_NONE;
            rewatch(worker, task);
            batch_run(&alone, &worker->runner);
            last = &task->error;
        }
    }
    rewatch(worker, NULL);
}

static void run(struct turn *turn, int count)
{
    struct worker *worker = turn->worker;
    struct queue *queue = turn->queue;
    struct placer placer = {worker, queue};
    struct batch batch = {queue->batching,
                          queue->replicas[worker->device->index].model,
                          queue->series,
                          turn->team,
                          worker->tasks,
                          count,
                          placement_run_on,
                          &placer,
                          queue->replicas[worker->device->index].uses_gpu};
    int64_t start_ns = run_clock_ns(turn);
    if (!batch_run(&batch, &worker->runner) && count > 1 && !team_is_cancelled(&turn->team))
        run_apart(&batch, worker);
    turn->run_ns = run_clock_ns(turn) - start_ns;
    int64_t now_ns = clock_now_ns();
    /* A batch that works only apart, as one too large for a GPU does, is learnt as a costly one. */
    for (int t = 0; t < count; t++) {
        struct task *task = worker->tasks[t];
        task->device = worker->device->name;
        turn->is_typical &= !task->error.code;
        scheduler_report(queue->scheduler, &task->error);
        /* Each has its own fate, whatever became of the run that the others waited for. */
        if (task_is_unwanted(task, now_ns, false))
            team_goes_on(&(struct team){.cancel = &task->state.cancel}, &task->error);
    }
    struct task *first = worker->tasks[0];
    if (!first->error.code && first->state.rows_done < first->state.rows)
        turn->unfinished = first;
}

static void end_turn(const struct turn *turn, int64_t spent_ns)
{
    struct queue *queue = turn->queue;
    struct device *device = turn->worker->device;
    pthread_mutex_lock(&device->scheduler->lock);
    queue_charge(queue, device, spent_ns - turn->charged_ns);
    watch_end(&turn->worker->watch);
    turn->worker->free_at_ns = 0;
    queue->is_trying_cpu &= !turn->is_helping;
    if (turn->is_typical && !turn->is_helping) {
        average_add(&turn->list->unit_ns, (double)spent_ns, (double)turn->work);
        average_add(&turn->list->task_work, (double)turn->work, turn->count);
    }
    if (turn->is_typical && turn->list == &queue->runs)
        costs_record(&turn->crew->costs, turn->team.leader, turn->work, turn->run_ns);
    uint64_t wanted_devices = 0;
    /* The rest of a large request goes to the back, so that small ones do not wait for it all. */
    if (turn->unfinished) {
        turn->unfinished->state.place_ns = clock_now_ns();
        queue_insert(queue, &queue->runs, turn->unfinished, turn->unfinished->state.place_ns);
        /* Any other worker comes back for it, but a helping CPU may not. */
        wanted_devices = turn->is_helping ? queue->crews[KIND_GPU].devices : 0;
    }
    queue->running_tasks -= turn->count;
    if (queue->is_freed && queue->running_tasks == 0)
        free(queue);
    pthread_mutex_unlock(&device->scheduler->lock);
    wake_devices(device->scheduler, wanted_devices);
}

static bool has_large_reply(const struct turn *turn, const struct task *task)
{
    int64_t elements = 0;
    for (int i = 0; !task->error.code && i < turn->queue->batching->info->output_count; i++)
        elements += tensor_count(&task->outputs[i]);
    return elements > SMALL_REPLY_ELEMENTS;
}

static void call_back(const struct turn *turn, int count)
{
    const struct device *device = turn->worker->device;
    for (int t = 0; t < count; t++) {
        struct task *task = turn->worker->tasks[t];
        wake_expect_return(t == count - 1 ? device : NULL);
        if (device->gpu && count > 1 && has_large_reply(turn, task))
            task_call(task, task->state.callback);
        else
            task->state.callback(task, &turn->team);
    }
    wake_expect_return(NULL);
}

static void serve_queue(struct turn *turn)
{
    turn->team = worker_team(turn->worker, turn->is_brief ? 1 : turn->queue->threads);
    turn->team.cancel = &turn->worker->watch.cancel;
    int64_t start_ns = core_clock_ns(&turn->team);
    int count = drop_stale(turn);
    turn->is_typical = count == turn->count;
    if (turn->list == &turn->queue->runs && count > 0)
        run(turn, count);
    if (!turn->unfinished)
        call_back(turn, count);
    turn->is_typical &= !team_is_cancelled(&turn->team);
    end_turn(turn, core_clock_ns(&turn->team) - start_ns);
}

bool dispatch_work(void *context, int worker_index)
{
    struct device *device = context;
    struct turn turn = {&device->workers[worker_index]};
    if (wake_run_errand(turn.worker))
        return true;
    if (!begin_turn(&turn))
        return false;
    if (turn.placed)
        placement_serve(turn.worker, turn.placed);
    else
        serve_queue(&turn);
    return true;
}
