#include "server/commands/measure/timing.h"

#include "server/common/thread.h"

#include <stdlib.h>

struct crowd {
    const struct timing *timing;
    int64_t end_ns;

    pthread_mutex_t lock;
    pthread_cond_t all_left;
    int present;
    int64_t sent;
    struct text latencies_ns; /* of int64_t */
    struct error error;
};

struct client {
    struct crowd *crowd;
    struct task task;
    struct arena arena;
    int64_t start_ns;
    pthread_t thread;
};

static void on_step(void *context, const struct step_profile *step)
{
    const struct client *client = context;
    profile_step(client->crowd->timing->profile, step);
}

static void leave(struct crowd *crowd, const struct error *error)
{
    pthread_mutex_lock(&crowd->lock);
    if (error->code)
        crowd->error = *error;
    if (--crowd->present == 0)
        pthread_cond_signal(&crowd->all_left);
    pthread_mutex_unlock(&crowd->lock);
}

/* Returns whether the client is to ask again. */
static bool record(struct crowd *crowd, int64_t start_ns, int64_t end_ns, const struct error *error)
{
    int64_t latency_ns = end_ns - start_ns;
    pthread_mutex_lock(&crowd->lock);
    text_append(&crowd->latencies_ns, &latency_ns, sizeof latency_ns);
    bool goes_on = !error->code && !crowd->error.code && end_ns < crowd->end_ns &&
                   crowd->sent++ < crowd->timing->max_requests;
    pthread_mutex_unlock(&crowd->lock);
    return goes_on;
}

static void *make_requests(void *context)
{
    struct client *client = context;
    const struct timing *timing = client->crowd->timing;
    struct error error = {0};
    do {
        client->start_ns = clock_now_ns();
    } while (timing->request(timing->context, &error) &&
             record(client->crowd, client->start_ns, clock_now_ns(), &error));
    leave(client->crowd, &error);
    return NULL;
}

static task_callback on_answer;

static void ask(struct client *client)
{
    const struct timing *timing = client->crowd->timing;
    client->task = (struct task){.context = client,
                                 .on_step = timing->profile ? on_step : NULL,
                                 .inputs = timing->inputs,
                                 .arena = &client->arena};
    client->start_ns = clock_now_ns();
    if (task_admit(&client->task, timing->queue, 0, &client->task.error))
        task_run(&client->task, on_answer);
    else
        leave(client->crowd, &client->task.error);
}

static void on_answer(struct task *task, const struct team *team)
{
    (void)team;
    struct client *client = task->context;
    struct crowd *crowd = client->crowd;
    int64_t now_ns = clock_now_ns();
    task_end(task);
    if (crowd->timing->on_outputs && !task->error.code)
        crowd->timing->on_outputs(crowd->timing->context, task->outputs);
    arena_free(&client->arena);
    if (crowd->timing->profile)
        profile_end_run(crowd->timing->profile, task);
    if (record(crowd, client->start_ns, now_ns, &task->error))
        ask(client);
    else
        leave(crowd, &task->error);
}

static int compare_latencies(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static void summarize(const struct text *latencies_ns, struct timing_result *result)
{
    int64_t *ns = (int64_t *)latencies_ns->data;
    int64_t count = result->request_count = (int64_t)(latencies_ns->length / sizeof *ns);
    qsort(ns, count, sizeof *ns, compare_latencies);
    for (int64_t i = 0; i < count; i++)
        result->mean_us += (double)ns[i] / 1e3 / (double)count;
    int64_t p50 = count / 2, p90 = count * 9 / 10, p99 = count * 99 / 100;
    result->least_us = (double)ns[0] / 1e3;
    result->p50_us = (double)ns[p50] / 1e3;
    result->p90_us = (double)ns[p90] / 1e3;
    result->p99_us = (double)ns[p99] / 1e3;
    result->most_us = (double)ns[count - 1] / 1e3;
}

static void run_clients(struct crowd *crowd, struct client *clients)
{
    const struct timing *timing = crowd->timing;
    int thread_count = 0;
    for (int i = 0; i < timing->client_count; i++) {
        struct error error;
        clients[i].crowd = crowd;
        if (!timing->request)
            ask(&clients[i]);
        else if (thread_start(&clients[thread_count].thread, "client", make_requests, &clients[i],
                              &error))
            thread_count++;
        else
            leave(crowd, &error);
    }
    pthread_mutex_lock(&crowd->lock);
    while (crowd->present > 0)
        pthread_cond_wait(&crowd->all_left, &crowd->lock);
    pthread_mutex_unlock(&crowd->lock);
    for (int i = 0; i < thread_count; i++)
        pthread_join(clients[i].thread, NULL);
}

bool timing_run(const struct timing *timing, struct timing_result *result, struct error *error)
{
    if (!timing->request &&
        !queue_check_inputs(timing->queue, timing->inputs, NULL, &(int){0}, error))
        return false;
    struct client *clients = calloc(timing->client_count, sizeof *clients);
    if (!clients)
        return error_no_memory(error);
    int64_t start_ns = clock_now_ns(), cpu_start_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
    struct crowd crowd = {.timing = timing,
                          .end_ns = start_ns + timing->duration_ns,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .all_left = PTHREAD_COND_INITIALIZER,
                          .present = timing->client_count,
                          .sent = timing->client_count};
    run_clients(&crowd, clients);

    *result = (struct timing_result){
        .seconds = (double)(clock_now_ns() - start_ns) / 1e9,
        .cpu_seconds = (double)(clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_start_ns) / 1e9};
    if (crowd.latencies_ns.failed)
        error_no_memory(&crowd.error);
    if (crowd.error.code)
        *error = crowd.error;
    else
        summarize(&crowd.latencies_ns, result);
    text_free(&crowd.latencies_ns);
    pthread_cond_destroy(&crowd.all_left);
    pthread_mutex_destroy(&crowd.lock);
    free(clients);
    return !crowd.error.code;
}
