/* Runs tasks on a model: joins and pads their rows, and cuts the outputs apart again. */
#ifndef INFERD_SCHEDULER_BATCH_H
#define INFERD_SCHEDULER_BATCH_H

#include "server/metrics/metrics.h"
#include "server/scheduler/task.h"

enum row_rule {
    ROWS_WHOLE,      /* each request runs as it came */
    ROWS_MERGED,     /* rows are independent: requests are merged, and large ones split */
    ROWS_ONE_BY_ONE, /* the model has a fixed batch of 1 */
};

enum { PADDED_AXIS = 1 };

/* Lets requests that differ along PADDED_AXIS be merged. Its arrays follow the model's ports. */
struct padding {
    int mask;   /* the input whose length is the request's */
    int bucket; /* lengths that round up to the same multiple of this are merged */
    bool *is_padded;
    bool *is_listed; /* the config gives its value */
    double *values;
    unsigned *trimmed_axes; /* for each output, a bit for each axis that has the length */
};

/* How a model's requests become runs. */
struct batching {
    const struct model_info *info;
    enum row_rule rule;
    int max_size; /* in rows */
    int64_t max_wait_us;
    bool is_adaptive;
    const struct padding *padding; /* may be NULL */
    size_t max_output_bytes;       /* of each output of a request that is split */
};

/* The rule that a model's ports and graph allow. */
enum row_rule batching_rule_of(const struct model_info *info);

/* The rows of these inputs, or 0 if they must run whole and alone. */
int64_t batching_count_rows(const struct batching *batching, const struct tensor *inputs);

/* The rows that a task's next run takes, which are fewer than its own if it is being split. */
int64_t batching_next_rows(const struct batching *batching, const struct task *task);

bool batching_is_mergeable(const struct batching *batching, const struct task *task);
bool batching_can_merge(const struct batching *batching, const struct task *a,
                        const struct task *b);

/*
 * Runs short requests alone, and padded beside a longer one. Answers that differ are an
 * ERROR_INVALID. It fails too if the model refuses the made-up inputs.
 */
bool batching_confirm_padding(const struct batching *batching, const struct model *model,
                              enum precision precision, struct error *error);

/* One thread's memory for runs, which grows to fit. Ready when zeroed, and must not move. */
struct runner {
    struct cache memory; /* first, so that either leads to the other */
    struct executor *executor;
    void *tensors, *staging; /* blobs */
    size_t staged_bytes;     /* by the last run */
};

bool runner_open_stream(struct runner *runner, const struct gpu *gpu, struct error *error);
void runner_free(struct runner *runner);

struct batch {
    const struct batching *batching;
    const struct model *model;
    struct series *series; /* may be NULL */
    struct team team;
    struct task **tasks; /* if more than one, they can be merged */
    int count;

    /* As in run_options. */
    void (*run_on)(void *devices, int device, void (*job)(void *argument, const struct team *team),
                   void *argument);
    void *devices;
};

/*
 * Gives each task its outputs, except that a task being split only moves on by one run. If it
 * fails, they all get its error, and may be run again once that is cleared. A task of several that
 * has no room for its outputs fails alone, and the result is then true.
 */
bool batch_run(const struct batch *batch, struct runner *runner);

#endif
