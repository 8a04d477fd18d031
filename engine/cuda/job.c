#include "engine/cuda/job.h"

#include "engine/base/map.h"
#include "engine/cuda/search.h"
#include "engine/cuda/stream.h"

#include <stdlib.h>
#include <string.h>

struct method {
    struct method *next;
    int holders;
    int form, index;
    struct offer *offer;
    bool is_searched;

    uint64_t hash;
    int64_t size;
    size_t key_bytes;
    char key[];
};

static void free_offer(struct offer *offer)
{
    free(offer);
}

struct offer *offer_create(size_t size_bytes, struct error *error)
{
    struct offer *offer = calloc(1, size_bytes);
    if (offer)
        offer->free = free_offer;
    else
        error_no_memory(error);
    return offer;
}

/* ---- Choosing -------------------------------------------------------------------------------- */

/* A library may refuse only at the launch what it has offered, so the test is to launch. */
static bool launch_first_that_works(const struct job *job, int form, const struct algorithm *only,
                                    struct method *method)
{
    struct offer *offer = job_is_lost(job) ? NULL : job->ask(job, form, only);
    for (int i = 0; offer && i < offer->count && !job_is_lost(job); i++) {
        struct choice choice = {method->hash, job->size, form, offer->algorithms[i]};
        if (choices_allow(&job->call->stream->device->choices, &choice) &&
            job->launch(job, form, offer, i)) {
            method->form = form;
            method->index = i;
            method->offer = offer;
            return true;
        }
    }
    if (offer)
        offer->free(offer);
    return false;
}

static struct method *launch_new(struct job *job, uint64_t hash, bool may_search)
{
    struct stream *stream = job->call->stream;
    struct method *method = malloc(sizeof *method + job->key_bytes);
    if (!method) {
        error_no_memory(job->call->error);
        return NULL;
    }
    *method = (struct method){.hash = hash, .size = job->size, .key_bytes = job->key_bytes};
    memcpy(method->key, job->key, job->key_bytes);

    error_set(job->call->error, ERROR_UNSUPPORTED,
              "NVIDIA's libraries have no algorithm for these sizes; place the node on the CPU");
    struct choice choice = choices_recall(&stream->device->choices, hash, job->size);
    if (may_search && choice.size != job->size)
        search_algorithms(job, hash, &choice);
    method->is_searched = may_search || choice.size == job->size;
    bool has_launched = choice.size > 0 && choice.form < job->form_count &&
                        launch_first_that_works(job, choice.form, &choice.algorithm, method);
    for (int form = job->shortcut != NULL; !has_launched && form < job->form_count; form++)
        has_launched = !(job->activating_forms >> form & 1) &&
                       launch_first_that_works(job, form, NULL, method);
    if (!has_launched) {
        free(method);
        return NULL;
    }
    *job->call->error = (struct error){0};
    method->next = stream->methods;
    stream->methods = method;
    return method;
}

/* ---- The stream's methods -------------------------------------------------------------------- */

static struct method *bring_forward(const struct job *job, uint64_t hash)
{
    struct stream *stream = job->call->stream;
    for (struct method **link = &stream->methods, *method; (method = *link); link = &method->next) {
        if (method->hash != hash || method->size != job->size ||
            method->key_bytes != job->key_bytes ||
            memcmp(method->key, job->key, job->key_bytes) != 0)
            continue;
        *link = method->next;
        method->next = stream->methods;
        stream->methods = method;
        return method;
    }
    return NULL;
}

static bool hold(struct holdings *holdings, struct method *method, struct error *error)
{
    for (int i = 0; i < holdings->count; i++)
        if (holdings->methods[i] == method)
            return true;
    struct method **methods = reallocarray(holdings->methods, holdings->count + 1, sizeof *methods);
    if (!methods)
        return error_no_memory(error);
    holdings->methods = methods;
    methods[holdings->count++] = method;
    method->holders++;
    return true;
}

bool job_run(struct job *job)
{
    struct holdings *holder = job->call->stream->holder;
    bool may_search = job->call->may_search && !holder;
    uint64_t hash = hash_bytes(job->key, job->key_bytes);
    struct method *method = bring_forward(job, hash);
    if (method && (method->is_searched || !may_search)) {
        if (!job->launch(job, method->form, method->offer, method->index))
            return false;
    } else if (!(method = launch_new(job, hash, may_search))) {
        return false;
    }
    return !holder || hold(holder, method, job->call->error);
}

void holdings_release(struct holdings *holdings)
{
    for (int i = 0; i < holdings->count; i++)
        holdings->methods[i]->holders--;
    free(holdings->methods);
}

void methods_trim(struct stream *stream, int kept)
{
    for (struct method **link = &stream->methods, *method; (method = *link);) {
        if (method->holders > 0 || kept-- > 0) {
            link = &method->next;
            continue;
        }
        *link = method->next;
        method->offer->free(method->offer);
        free(method);
    }
}
