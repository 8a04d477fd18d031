#include "engine/cuda/search.h"

#include "engine/cuda/stream.h"
#include "engine/runtime/gpu_module.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TIMED_PER_FORM = 8, LAUNCHES_TIMED = 2, TIMINGS = 3 };

/* Of one that runs, but could not be timed. */
#define UNTIMED_NS INT64_MAX

struct candidate {
    struct job *job;
    struct offer *offer;
    int index;
    struct choice choice;
    int64_t taken_ns;
};

struct search {
    struct job *job;
    struct device *device;
    uint64_t hash;

    struct offer *offers[MAX_FORMS];
    int tried[MAX_FORMS]; /* of each offer */
    struct candidate candidates[MAX_FORMS * TIMED_PER_FORM];
    int count;

    struct error untimed_reason;
    struct error shortcut_reason; /* why that gives way, if it does; no code if it does not apply */
};

/* ---- Timing ---------------------------------------------------------------------------------- */

static bool launch(const struct candidate *candidate)
{
    return candidate->job->launch(candidate->job, candidate->choice.form, candidate->offer,
                                  candidate->index);
}

static bool launch_again(void *candidate)
{
    for (int i = 0; i < LAUNCHES_TIMED; i++)
        if (!launch(candidate))
            return false;
    return true;
}

/*
 * Timed as a replay, since that is how it will run, and since a small job takes the host longer to
 * queue than the device to do.
 */
static int64_t time_ns(struct candidate *candidate)
{
    struct stream *stream = candidate->job->call->stream;
    struct error *error = candidate->job->call->error;
    struct recording *recording = cuda_streams.record(stream, launch_again, candidate, error);
    bool has_run = recording && cuda_streams.mark(stream, 0, error);
    for (int i = 1; has_run && i <= TIMINGS; i++)
        has_run =
            cuda_streams.replay(stream, recording, error) && cuda_streams.mark(stream, i, error);
    has_run = stream_drain(stream, error) && has_run;
    if (recording)
        cuda_streams.forget(stream, recording);

    int64_t least_ns = UNTIMED_NS;
    for (int i = 1; has_run && i <= TIMINGS; i++)
        least_ns = min_i64(least_ns, cuda_streams.since_first_ns(stream, i) -
                                         cuda_streams.since_first_ns(stream, i - 1));
    return least_ns;
}

static bool is_shortcut(const struct search *search, int form)
{
    return search->job->shortcut && form == 0;
}

static void time_next_few(struct search *search, int form)
{
    struct job *job = search->job;
    struct offer *offer = search->offers[form];
    for (int end = search->count + TIMED_PER_FORM;
         offer && search->tried[form] < offer->count && search->count < end && !job_is_lost(job);) {
        int index = search->tried[form]++;
        struct candidate candidate = {
            job, offer, index, {search->hash, job->size, form, offer->algorithms[index]}};
        if (!choices_allow(&search->device->choices, &candidate.choice) || !launch(&candidate))
            continue;
        candidate.taken_ns = time_ns(&candidate);
        if (candidate.taken_ns == UNTIMED_NS)
            search->untimed_reason = *job->call->error;
        search->candidates[search->count++] = candidate;
        if (is_shortcut(search, form))
            error_set(&search->shortcut_reason, ERROR_UNSUPPORTED, "it is slower");
    }
}

static int compare_times(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return (a->taken_ns > b->taken_ns) - (a->taken_ns < b->taken_ns)
               ?: a->choice.form - b->choice.form ?: a->index - b->index;
}

/* ---- Checking -------------------------------------------------------------------------------- */

enum verdict { VERDICT_RIGHT, VERDICT_WRONG, VERDICT_NONE };

static enum verdict audit(const struct candidate *candidate)
{
    const struct job *job = candidate->job;
    struct stream *stream = job->call->stream;
    int32_t *differs = &stream->fault->differs;
    *differs = 0;
    bool ok = job->audit(job, candidate->choice.form, NULL) && launch(candidate) &&
              job->audit(job, candidate->choice.form, differs);
    if (!stream_drain(stream, job->call->error) || !ok)
        return VERDICT_NONE;
    return *differs ? VERDICT_WRONG : VERDICT_RIGHT;
}

static enum verdict audit_with_nans(const struct candidate *candidate)
{
    struct job *job = candidate->job;
    struct stream *stream = job->call->stream;
    const struct backend *backend = &stream->device->backend;
    const void *bias = job->bias;
    void *on_host = malloc(job->bias_bytes), *nans = backend->allocate(backend, job->bias_bytes);
    enum verdict verdict = VERDICT_NONE;
    if (on_host && nans &&
        cuda_streams.upload(stream, nans, memset(on_host, 0xff, job->bias_bytes), job->bias_bytes,
                            job->call->error)) {
        job->bias = nans;
        verdict = audit(candidate);
        job->bias = bias;
    }
    free(on_host);
    backend->release(backend, nans);
    return verdict;
}

static bool drop(struct search *search, const struct choice *choice, const char *reason)
{
    choices_drop(&search->device->choices, choice);
    if (is_shortcut(search, choice->form))
        error_set(&search->shortcut_reason, ERROR_UNSUPPORTED, "%s", reason);
    return false;
}

static bool passes(struct search *search, const struct candidate *candidate)
{
    const struct choice *choice = &candidate->choice;
    const struct node *node = search->job->call->node;
    bool activates = search->job->activating_forms >> choice->form & 1;
    enum verdict verdict = activates ? audit_with_nans(candidate) : VERDICT_RIGHT;
    /* This is no fault, as the libraries do not promise to keep one. */
    if (verdict == VERDICT_WRONG)
        return drop(search, choice, "it loses a NaN");
    if (verdict == VERDICT_NONE || (verdict = audit(candidate)) != VERDICT_WRONG)
        return verdict == VERDICT_RIGHT;
    gpu_warn(&search->device->gpu, GPU_DROPPED_ENGINE,
             "engine %s:%d gave a wrong answer for node '%.100s' (%s) at %" PRId64
             " rows, and is dropped",
             library_name(choice->algorithm.library), choice->algorithm.number, node->name,
             node->op->name, choice->size);
    return drop(search, choice, "its answer differs");
}

/* ---- Both ------------------------------------------------------------------------------------ */

static const struct candidate *find_winner(struct search *search)
{
    do {
        search->count = 0;
        for (int form = 0; form < search->job->form_count; form++)
            time_next_few(search, form);
        qsort(search->candidates, search->count, sizeof *search->candidates, compare_times);
        for (int i = 0; i < search->count && !job_is_lost(search->job); i++) {
            const struct candidate *candidate = &search->candidates[i];
            /* A form that is made of other jobs has had each of those checked. */
            if (candidate->choice.algorithm.library == LIBRARY_NONE || passes(search, candidate))
                return candidate;
        }
    } while (search->count > 0);
    return NULL;
}

static void report(const struct search *search, const struct candidate *winner)
{
    const struct gpu *gpu = &search->device->gpu;
    const struct job *job = search->job;
    if (!winner)
        gpu_note(gpu, GPU_FAILED_SEARCH);
    else if (winner->taken_ns == UNTIMED_NS)
        gpu_warn(gpu, GPU_FAILED_SEARCH, "algorithms are chosen without being timed: %s",
                 search->untimed_reason.message);
    else
        gpu_note(gpu, GPU_SEARCH);
    if (winner && winner->choice.form > 0 && search->shortcut_reason.code)
        gpu_warn(gpu, GPU_FALLBACK, "%s gives way to the plain path for some shapes: %s",
                 job->shortcut, search->shortcut_reason.message);
}

void search_algorithms(struct job *job, uint64_t hash, struct choice *choice)
{
    struct search search = {job, job->call->stream->device, hash};
    for (int form = 0; form < job->form_count && !job_is_lost(job); form++)
        if (!(search.offers[form] = job->ask(job, form, NULL)) && is_shortcut(&search, form))
            search.shortcut_reason = *job->call->error;
    const struct candidate *winner = find_winner(&search);
    report(&search, winner);
    if (winner) {
        *choice = winner->choice;
        choices_add(&search.device->choices, choice);
    }
    for (int form = 0; form < job->form_count; form++)
        if (search.offers[form])
            search.offers[form]->free(search.offers[form]);
}
