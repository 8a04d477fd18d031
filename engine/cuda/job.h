/*
 * Work that a library can do in many ways. A job has forms, such as with and without its bias
 * fused, and for each form the library offers algorithms. At load they are timed, and the fastest
 * that passes an audit wins. At other times the job takes what won at the nearest size, or else the
 * first that works. Either way the stream keeps the result, a method, for the next time.
 */
#ifndef INFERD_CUDA_JOB_H
#define INFERD_CUDA_JOB_H

#include "engine/cuda/choices.h"
#include "engine/graph/call.h"

enum { MAX_OFFERED = 48, MAX_FORMS = 3, METHODS_KEPT = 512 };

/* The start of a larger struct of the library's. It outlives its job, so must not point to it. */
struct offer {
    int count;
    struct algorithm algorithms[MAX_OFFERED]; /* the library's best guess first */
    void (*free)(struct offer *offer);
};

/* An empty one, at the start of so many zeros. NULL, with the error set, if memory is short. */
struct offer *offer_create(size_t size_bytes, struct error *error);

/* The start of a larger struct, which has the operands. */
struct job {
    const struct call *call;

    /* All that an offer depends on: bytes with no padding, and the batch size or number of rows. */
    const void *key;
    size_t key_bytes;
    int64_t size;

    int form_count; /* the best guess first */

    /*
     * If set, the first form is a fast path of this name. It is used only where a search has chosen
     * it, and the load says if it gave way.
     */
    const char *shortcut;

    /*
     * A bit for each form in which the library applies an activation, and so may turn a NaN into a
     * number. A search has to see it keep one, for which it puts NaNs in place of the bias.
     */
    uint32_t activating_forms;
    const void *bias;
    size_t bias_bytes;

    /*
     * What the library suggests or, given `only`, that algorithm if it applies. So an offer may be
     * empty. NULL, with the error set, if the library fails.
     */
    struct offer *(*ask)(const struct job *job, int form, const struct algorithm *only);

    /* Queues the whole job. It is called many times, so must not write to the job's inputs. */
    bool (*launch)(const struct job *job, int form, struct offer *offer, int index);

    /* Queues an audit of the job's result, as kernels/launch.h describes. */
    bool (*audit)(const struct job *job, int form, int32_t *differs);
};

bool job_run(struct job *job);

/* Whether the device is lost. Any other failure may be one algorithm's alone. */
static inline bool job_is_lost(const struct job *job)
{
    return job->call->error->code == ERROR_FATAL;
}

/* The methods whose kernels a recording holds, and which thus must not be freed. Starts zeroed. */
struct holdings {
    struct method **methods;
    int count;
};

void holdings_release(struct holdings *holdings);

/* Of the methods that nothing holds, frees all but the latest used. The stream must be idle. */
void methods_trim(struct stream *stream, int kept);

#endif
