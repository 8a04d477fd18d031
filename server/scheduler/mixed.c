/*
 * CPU replicas beside GPUs. The GPUs take from the front of the queue. A CPU takes from the back,
 * where the wait is longest, and only what it is sure to answer sooner than they would.
 */
#include "server/scheduler/mixed.h"

#include "server/scheduler/backlog.h"

#include <math.h>

/* Until a CPU has run the model once, it is taken to be this many times slower. */
enum { UNTRIED_SLOWDOWN = 16 };

/* The time of one worker for all the waiting runs, in the best batches that they allow. */
static double backlog_ns(const struct queue *queue, enum device_kind kind)
{
    const struct task_list *runs = &queue->runs;
    if (runs->count == 0)
        return 0;
    int64_t batches =
        clamp_i64(div_up(queue->waiting_rows, queue->batching->max_size), 1, runs->count);
    if (queue->batching->rule == ROWS_WHOLE)
        batches = runs->count;
    return (double)batches * costs_least_ns(&queue->crews[kind].costs, runs->work / batches);
}

static int64_t first_free_ns(const struct scheduler *scheduler, uint64_t devices)
{
    int64_t free_ns = INT64_MAX;
    for (; devices; devices &= devices - 1) {
        const struct device *device = scheduler->devices[__builtin_ctzll(devices)];
        for (int w = 0; w < device->cores.worker_count; w++)
            free_ns = min_i64(free_ns, device->workers[w].free_at_ns);
    }
    return free_ns;
}

double mixed_gpu_answer_ns(const struct queue *queue, int64_t now_ns)
{
    const struct crew *gpus = &queue->crews[KIND_GPU];
    double total_ns = backlog_shared_ns(queue, KIND_GPU, backlog_ns(queue, KIND_GPU), backlog_ns);
    return (double)max_i64(first_free_ns(queue->scheduler, gpus->devices) - now_ns, 0) +
           fmax(total_ns / gpus->worker_count,
                costs_least_ns(&gpus->costs, task_at(queue->runs.tasks.last)->state.work));
}

bool mixed_wants_cpu(const struct queue *queue, int64_t now_ns)
{
    int64_t work = task_at(queue->runs.tasks.last)->state.work;
    double cpu_ns = costs_most_ns(&queue->crews[KIND_CPU].costs, work)
                        ?: UNTRIED_SLOWDOWN * costs_most_ns(&queue->crews[KIND_GPU].costs, work);
    return !queue->is_trying_cpu && cpu_ns > 0 && cpu_ns < mixed_gpu_answer_ns(queue, now_ns);
}
