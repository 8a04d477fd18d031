/* What may share a run of a model. */
#ifndef INFERD_SCHEDULER_BATCHING_H
#define INFERD_SCHEDULER_BATCHING_H

#include "server/scheduler/task.h"

enum row_rule {
    ROWS_WHOLE,      /* each request runs as it came */
    ROWS_MERGED,     /* rows are independent: requests are merged, and large ones split */
    ROWS_ONE_BY_ONE, /* the model has a fixed batch of 1 */
};

enum { PADDED_AXIS = 1 };

/* The most that a config may ask for. */
enum { MAX_BATCH_SIZE = 1 << 20, MAX_BATCH_WAIT_US = 10000000 };
#define MAX_QUEUE_US (INT64_C(86400) * 1000000)

/* Lets requests that differ along PADDED_AXIS be merged. Its arrays follow the model's ports. */
struct padding {
    int mask;   /* the input whose length is the request's */
    int bucket; /* lengths that round up to the same multiple of this are merged */
    bool *is_padded;
    bool *is_listed; /* the config gives its value */
    double *values;
    unsigned *trimmed_axes; /* for each output, a bit for each axis that has the length */
};

enum text_layout {
    TEXTS_PACKED, /* end to end, as one row */
    TEXTS_PADDED, /* sorted, and beside those of about their length */
    TEXTS_EQUAL,  /* only beside those of the same length */
};

/* How texts, whose lengths are known, share a run. */
struct text_rule {
    enum text_layout layout;
    bool *has_length; /* for each output: whether its second axis is the tokens */

    /* For TEXTS_PADDED. */
    int bucket;  /* requests are merged if their lengths round up to the same multiple of this */
    int padding; /* the tokens that a run may always have of it */
    bool skips_padding; /* the model is told the lengths */
};

/* How a model's requests become runs. */
struct batching {
    const struct model_info *info;
    enum row_rule rule;
    int max_size; /* in rows */
    int64_t max_wait_us;
    bool is_adaptive;
    const struct padding *padding; /* may be NULL */
    const struct text_rule *texts; /* NULL unless it takes texts, and can run each at its length */
    int max_tokens;                /* in a run of texts, unless it is of one alone */
    int64_t longest_text;          /* that a GPU has rehearsed; 0 leaves its texts out of buckets */
    size_t max_output_bytes;       /* of each output of a request that is split */

    /* Each is 0 if there is none. */
    int preferred_size;       /* the rows that end a wait, though they are fewer than `max_size` */
    int max_queue_size;       /* in requests that wait */
    int64_t max_queue_us;     /* for each wait for a worker */
    int64_t default_priority; /* of a request that gives none */
};

static inline bool batching_is_padded(const struct batching *batching, int input)
{
    return batching->padding && batching->padding->is_padded[input];
}

/* Along PADDED_AXIS; 0 if the model has no padding. */
static inline int64_t batching_length_of(const struct batching *batching,
                                         const struct tensor *inputs)
{
    return batching->padding ? inputs[batching->padding->mask].shape.dims[PADDED_AXIS] : 0;
}

/* The rule that a model's ports and graph allow. */
enum row_rule batching_rule_of(const struct model_info *info);

/* The rows of these inputs, or 0 if they must run whole and alone. */
int64_t batching_count_rows(const struct batching *batching, const struct tensor *inputs);

/* The rows that a task's next run takes, which are fewer than its own if it is being split. */
int64_t batching_next_rows(const struct batching *batching, const struct task *task);

bool batching_is_mergeable(const struct batching *batching, const struct task *task);
bool batching_can_merge(const struct batching *batching, const struct task *a,
                        const struct task *b);

/* The relative error by which a trial lets a merged answer differ from that of a lone request. */
double batching_tolerance(enum precision precision);

const struct gpu *model_first_gpu(const struct model *model); /* NULL if it uses none */

#endif
