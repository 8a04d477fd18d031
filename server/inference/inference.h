/*
 * One request, from named tensors in to named tensors out. It knows no protocol, and never blocks a
 * thread. One thread at a time takes it through these:
 *
 *     inference_init
 *     inference_open     finds the model, unless the `open` hook is to
 *     inference_start    admits it, and has the hooks read it, and write its answer
 *     inference_close    always
 *
 * The `read` hook gives and wants values of the pipeline. Every failure sets the request's error.
 */
#ifndef INFERD_INFERENCE_INFERENCE_H
#define INFERD_INFERENCE_INFERENCE_H

#include "server/inference/hints.h"
#include "server/inference/profile.h"
#include "server/inference/service.h"

struct selector {
    const char *name;
    int64_t version;   /* or VERSION_LATEST */
    const char *label; /* if not NULL, it picks the version */
};

/* Each is given the context. */
struct inference_hooks {
    /* If set, called before a request waits to be read, to set its schedule. It must be quick. */
    void (*peek)(void *context);

    /* It may be called again, from the start, after inference_may_read() has said no. */
    bool (*read)(void *context);

    /* On a worker, once the values that were wanted are there. */
    bool (*write)(void *context);

    /* Called once, on any thread, perhaps before inference_start returns. It may close. */
    void (*done)(void *context, bool ok);

    /* If set, asked now and then whether anyone still waits. It must not block. */
    bool (*has_left)(void *context);

    /* For a request that starts with no model: on a worker, before all else, it opens one. */
    bool (*open)(void *context);
};

struct inference {
    struct service *service;
    struct arena *arena;
    struct error *error;

    struct routing routing; /* for the caller to set, before the model is opened */
    int depth;              /* the ensembles that it is a part of */

    struct servable *servable;         /* set by inference_open */
    const struct signature *signature; /* the default, until another is chosen */
    struct tensor *values;             /* from `read` on; zeroed for one that is not there */

    /* For `read` to set: stop before the first model, once its inputs are made and checked. */
    bool is_dry_run;

    int64_t deadline_ns; /* the client's own, if it is set before the start */
    int64_t first_ns, stage_ns[STAGE_COUNT];
    enum stage failed_stage; /* that of the step which failed, if one did; else STAGE_COUNT */
    struct hint hint;        /* at an input whose shape was wrong */
    struct profile *profile; /* set by inference_profile */

    struct inference_state {
        const struct inference_hooks *hooks;
        void *context;
        size_t size_bytes;
        int64_t start_ns, lap_ns;
        bool is_hurried, is_deferred;
        bool *is_wanted; /* for each value */
        int *steps, step_count, next_step;
        struct task task;
        struct members *members; /* while they run */
    } state;                     /* the core's own */
};

/* The arena and the error are the caller's, and outlast it. Its clock starts now. */
void inference_init(struct inference *inference, struct service *service, struct arena *arena,
                    struct error *error);
bool inference_open(struct inference *inference, const struct selector *selector);

/* Instead of that, on a version that need not be served yet. A trial counts in no metric. */
void inference_open_version(struct inference *inference, struct servable *servable, bool is_trial);

/* Before it is opened: it has the whole's routing, priority and deadline, and is never refused. */
void inference_make_part(struct inference *inference, const struct inference *whole);

/* For turning a request away before its body is stored. It reserves nothing. */
bool inference_has_room(struct inference *inference, size_t size_bytes);

/*
 * Returns at once. If `is_quick`, `read` is tried on this thread, which spares a small request two
 * handovers. `size_bytes` is what it holds while it waits.
 */
void inference_start(struct inference *inference, const struct inference_hooks *hooks,
                     void *context, size_t size_bytes, bool is_quick);

/* Not between inference_start and `done`. */
void inference_close(struct inference *inference);

/* Counts it in the metrics, as ending at its last lap with this HTTP status. */
void inference_record(const struct inference *inference, int status, const char *route,
                      bool is_grpc);

/* Whether its client has left. It does not block. */
bool inference_is_abandoned(struct inference *inference);

/* Adds the time since the last lap to a stage, or to none if that is STAGE_COUNT. Returns now. */
int64_t inference_lap(struct inference *inference, enum stage stage);

/* ---- For the hooks --------------------------------------------------------------------------- */

static inline const struct pipeline *inference_pipeline(const struct inference *inference)
{
    return &inference->signature->pipeline;
}

/* Up to this much reading costs less than handing it to a worker. */
enum { QUICK_READ_BYTES = 4096 };

/* Asks to go through so many bytes. If it is false, fail: a worker will then read it all again. */
bool inference_may_read(struct inference *inference, size_t size_bytes);

/* 1 is the most urgent priority. The timeout counts from the start, and 0 leaves the server's. */
void inference_set_schedule(struct inference *inference, uint64_t priority, int64_t timeout_us);

/* Another signature than the present one forgets all that was given and wanted. */
bool inference_choose(struct inference *inference, struct span signature);

/* The data is borrowed until `done`. BYTES for an input of numbers go to its FACT_FILES. */
bool inference_give(struct inference *inference, int value, const struct tensor *tensor);

/* Without it, or for an optional value that cannot be made, the value stays zeroed. */
void inference_want(struct inference *inference, int value);

static inline bool inference_is_wanted(const struct inference *inference, int value)
{
    return inference->state.is_wanted[value];
}

/* For facts of the whole pipeline. The first is NULL for one that it lacks, or that was not made.
 */
const struct tensor *inference_fact(const struct inference *inference, const char *name);
bool inference_has_fact(const struct inference *inference, const char *name);

/* The pipeline must have the fact. The element is copied, and a number takes its type. */
void inference_want_fact(struct inference *inference, const char *name);
bool inference_give_fact(struct inference *inference, const char *name,
                         const struct tensor *tensor);
bool inference_give_scalar(struct inference *inference, const char *name, enum dtype dtype,
                           const void *element);

/* Runs it alone, and times each node. */
bool inference_profile(struct inference *inference, bool is_traced);

/* The rows or the files that were given for the first input. */
int64_t inference_item_count(const struct inference *inference);

#endif
