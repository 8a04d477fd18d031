#include "server/inference/choice.h"

/* The models that fit a need best, by the version that most requests to each reach. */
struct candidates {
    struct names names; /* not sorted: only for messages */
    int fit;
    bool may_grow; /* as something is still loading */
};

static bool find_candidates(struct inference *inference, const struct need *need,
                            struct candidates *found)
{
    struct repository *repository = inference->service->repository;
    struct repository_index index;
    found->may_grow = !repository_is_ready(repository);
    if (!repository_list(repository, NULL, inference->arena, &index, inference->error))
        return false;
    if (!(found->names.items = arena_new(inference->arena, const char *, index.count + 1)))
        return error_no_memory(inference->error);
    for (int i = 0; i < index.count; i++) {
        const char *name = index.versions[i].name;
        if (i > 0 && strcmp(name, index.versions[i - 1].name) == 0)
            continue;
        struct error absence = {ERROR_NONE};
        struct servable *servable =
            repository_acquire(repository, name, VERSION_LATEST, NULL, &absence);
        found->may_grow |= absence.code == ERROR_BUSY;
        if (!servable)
            continue;
        int fit = need->fit(&servable->signatures->pipeline);
        if (fit > found->fit) {
            found->fit = fit;
            found->names.count = 0;
        }
        if (fit > 0 && fit == found->fit)
            found->names.items[found->names.count++] = name;
        servable_release(servable);
    }
    return true;
}

static bool open_only(struct inference *inference, const struct need *need)
{
    struct error *error = inference->error;
    struct candidates found = {0};
    if (!find_candidates(inference, need, &found))
        return false;
    /* Until the first scan has ended, which is the only one depends on the order of loading. */
    bool is_settled = repository_is_ready(inference->service->repository);
    if (found.names.count == 1 && is_settled)
        return inference_open_for(inference, need,
                                  &(struct selector){found.names.items[0], VERSION_LATEST});
    if (found.names.count > 1)
        return error_fail(error, ERROR_INVALID, "several models can %s; give one as \"model\": %s",
                          need->job, names_string(&found.names));
    if (found.may_grow)
        return error_fail(error, ERROR_BUSY, "the server is still loading its models");
    return error_fail(error, ERROR_INVALID,
                      "no model that is served can %s; GET /v1/models lists them, and says why any "
                      "failed to load",
                      need->job);
}

/* Clients send the name of their vendor's model unless they are told another. */
static bool suggest_others(struct inference *inference, const struct need *need)
{
    struct error cause = *inference->error;
    struct candidates found = {0};
    if (!find_candidates(inference, need, &found))
        return false;
    return found.names.count && error_fail(inference->error, cause.code, "%s; to %s, there is %s",
                                           cause.message, need->job, names_string(&found.names));
}

bool inference_open_for(struct inference *inference, const struct need *need,
                        const struct selector *selector)
{
    if (!selector->name)
        return open_only(inference, need);
    if (inference_open(inference, selector) &&
        (need->fit(inference_pipeline(inference)) ||
         error_fail(inference->error, ERROR_INVALID, "model '%s' cannot %s",
                    inference->servable->name, need->job)))
        return true;
    return inference->error->code != ERROR_BUSY && suggest_others(inference, need);
}
