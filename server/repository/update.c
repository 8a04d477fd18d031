/* Builds a model's next lineup beside the one that is serving, and then swaps the two. */
#include "server/repository/update.h"

#include "server/common/log.h"

#include <inttypes.h>

bool update_repeats(const struct update *update, const struct error *error)
{
    return update->kind == UPDATE_RETRY && error_may_pass(error);
}

void update_fail(struct update *update, const char *action, const char *subject,
                 const struct error *error)
{
    log_printf(update_repeats(update, error) ? LOG_DEBUG : LOG_ERROR, "%s %s: %s", action, subject,
               error->message);
    update->entry->load_count++;
    update->entry->failure_count++;
    if (!update->failure.code)
        update->failure = *error;
}

/*
 * A version that fails does not count as one of the latest, so the one below it stays or steps in.
 * The other servers let none step in, and nor do the commands that stand for them.
 */
static bool fill_slots(struct update *update)
{
    const int *higher_count = update->repository->options.peer->kind ? &update->next.slot_count
                                                                     : &update->next.served_count;
    for (int i = 0; i < update->source->version_count && !update->repository->is_stopping; i++) {
        const struct manifest *manifest = &update->source->versions[i];
        if (model_config_wants(&update->config, manifest->version, *higher_count) &&
            !slot_update(update, manifest))
            return false;
    }
    return true;
}

static bool copy_labels(struct lineup *lineup, const struct version_label *labels, int count)
{
    lineup->labels = arena_new(&lineup->arena, struct version_label, count);
    for (int i = 0; lineup->labels && i < count; i++) {
        lineup->labels[i].version = labels[i].version;
        if (!(lineup->labels[i].name = arena_printf(&lineup->arena, "%s", labels[i].name)))
            return false;
    }
    lineup->label_count = count;
    return lineup->labels;
}

static bool check_served(const struct update *update, struct config_value value, int64_t version,
                         struct error *error)
{
    const struct slot *slot = lineup_find(&update->next, version);
    return (slot && slot->servable) || config_fail(value, error, "version %" PRId64 " %s", version,
                                                   slot ? "failed to load" : "has no folder");
}

static bool check_named_versions(const struct update *update, struct error *error)
{
    const struct model_config *config = &update->config;
    struct config_value root = config_root(&config->document);
    for (int i = 0; i < config->specific_count; i++)
        if (!check_served(update, config_get(root, "version_policy"), config->specific[i], error))
            return false;
    for (int i = 0; i < config->label_count; i++)
        if (!check_served(update,
                          config_get(config_get(root, "version_labels"), config->labels[i].name),
                          config->labels[i].version, error))
            return false;
    return true;
}

/* Goes on serving just what was served before, beside the new failures. */
static bool fall_back(struct update *update)
{
    const struct lineup *old = &update->entry->lineup;
    struct lineup kept = {0};
    bool ok = copy_labels(&kept, old->labels, old->label_count);
    const struct lineup *next = &update->next;
    for (int i = 0, k = 0; i < old->slot_count || k < next->slot_count;) {
        int64_t old_version = i < old->slot_count ? old->slots[i].version : -1;
        int64_t new_version = k < next->slot_count ? next->slots[k].version : -1;
        const struct slot *before = old_version >= new_version ? &old->slots[i++] : NULL;
        const struct slot *after = new_version >= old_version ? &next->slots[k++] : NULL;
        if (before && before->servable) {
            struct slot slot = after && after->servable == before->servable ? *after : *before;
            if (after && !after->servable)
                slot.error = after->error;
            ok &= lineup_put(&kept, &slot);
        } else if (after && !after->servable) {
            ok &= lineup_put(&kept, after);
        }
    }
    lineup_free(&update->next);
    update->next = kept;
    return ok;
}

/* What stops the whole update shows in the status of each version, until the files change. */
static bool reject(struct update *update, const struct error *problem)
{
    const struct model_source *source = update->source;
    struct lineup *next = &update->next;
    update_fail(update,
                source->problem ? "cannot tell the versions of" : "cannot apply the config of",
                source->name, problem);
    if (update->entry->lineup.served_count > 0 && !fall_back(update))
        return false;
    if (next->slot_count == 0)
        return lineup_put(next, &(struct slot){source_highest_version(source), .error = *problem});
    for (int i = 0; i < next->slot_count; i++) {
        struct slot slot = next->slots[i];
        slot.fingerprint = 0;
        slot.error = *problem;
        if (slot.servable && !lineup_put(next, &slot))
            return false;
    }
    return true;
}

/* ---- Traffic --------------------------------------------------------------------------------- */

static bool is_served(const struct lineup *lineup, int64_t version)
{
    const struct slot *slot = lineup_find(lineup, version);
    return slot && slot->servable;
}

static bool has_taker(const struct lineup *lineup, const struct traffic *traffic)
{
    for (int i = 0; i < traffic->count; i++)
        if (traffic->shares[i].weight > 0 && is_served(lineup, traffic->shares[i].version))
            return true;
    return false;
}

static bool check_traffic(const struct update *update, struct error *error)
{
    const struct model_config *config = &update->config;
    return config->traffic.count == 0 || has_taker(&update->next, &config->traffic) ||
           config_fail(config_get(config_root(&config->document), "traffic"), error,
                       "no version that has a share can serve");
}

/*
 * A config that was refused still splits the traffic, if any version that it gives a share is
 * served. Otherwise the split stays as it was.
 */
static bool split_traffic(struct update *update, bool is_refused)
{
    struct lineup *next = &update->next;
    const struct traffic *asked = &update->config.traffic;
    if (!has_taker(next, asked) && is_refused)
        asked = &update->entry->lineup.traffic;
    if (!has_taker(next, asked))
        return true;
    if (!(next->traffic.shares = arena_new(&next->arena, struct share, asked->count)))
        return false;
    for (const struct share *share = asked->shares; share < asked->shares + asked->count; share++) {
        if (is_served(next, share->version))
            next->traffic.shares[next->traffic.count++] = *share;
        else if (share->weight > 0 && update->kind != UPDATE_RETRY)
            log_printf(LOG_WARNING,
                       "%s version %" PRId64 " %s, so its %.3g%% of the traffic goes to the others",
                       update->entry->name, share->version,
                       lineup_find(next, share->version) ? "cannot serve" : "is not loaded",
                       100 * traffic_share(asked, share->version));
    }
    return true;
}

static void log_traffic(const struct entry *entry, const struct lineup *next)
{
    const struct traffic *old = &entry->lineup.traffic, *traffic = &next->traffic;
    if (traffic->count == 0 ||
        (traffic->count == old->count &&
         memcmp(traffic->shares, old->shares, old->count * sizeof *old->shares) == 0))
        return;
    struct text shares = {0};
    for (int i = 0; i < traffic->count; i++)
        text_printf(&shares, "%s %.3g%% to version %" PRId64, i ? "," : "",
                    100 * traffic_share(traffic, traffic->shares[i].version),
                    traffic->shares[i].version);
    log_printf(LOG_INFO, "%s sends%s", entry->name, text_string(&shares));
    text_free(&shares);
}

/* ---- The whole update ------------------------------------------------------------------------ */

/* False only when memory is short. */
static bool build_lineup(struct update *update)
{
    struct model_config *config = &update->config;
    struct error problem;
    if (!policy_read(config, &update->repository->options, update->source, &problem)) {
        config->traffic = (struct traffic){0};
        return reject(update, &problem) && split_traffic(update, true);
    }
    if (!fill_slots(update) || !copy_labels(&update->next, config->labels, config->label_count))
        return false;
    if (!update->has_lost_member &&
        !(check_named_versions(update, &problem) && check_traffic(update, &problem)))
        return reject(update, &problem) && split_traffic(update, true);
    return (update->next.served_count > 0 || update->has_lost_member || fall_back(update)) &&
           split_traffic(update, false);
}

/* Weights that were read while they were being written may load well, and still be wrong. */
static bool check_unchanged(struct update *update)
{
    for (int i = 0; i < update->source->version_count; i++) {
        const struct manifest *manifest = &update->source->versions[i];
        const struct slot *slot = lineup_find(&update->next, manifest->version);
        const struct slot *old = lineup_find(&update->entry->lineup, manifest->version);
        if (slot && slot->servable && !(old && old->servable == slot->servable) &&
            !manifest_is_current(manifest)) {
            log_printf(LOG_INFO, "dropped what was loaded of %s, as its files changed meanwhile",
                       update->entry->name);
            return error_fail(&update->failure, ERROR_BUSY,
                              "the files of '%s' changed while they were read; ask again once they "
                              "are whole",
                              update->entry->name);
        }
    }
    return true;
}

static void plan_retry(const struct update *update, bool is_published)
{
    struct entry *entry = update->entry;
    bool may_pass = !is_published;
    for (int i = 0; i < entry->lineup.slot_count; i++)
        may_pass |= error_may_pass(&entry->lineup.slots[i].error);
    entry->attempt_count = !may_pass                      ? 0
                           : update->kind == UPDATE_RETRY ? entry->attempt_count + 1
                                                          : 1;
    entry->attempt_ns = clock_now_ns();
}

static void log_retirements(const struct entry *entry, const struct lineup *next)
{
    for (int i = 0; i < entry->lineup.slot_count; i++) {
        const struct slot *old = &entry->lineup.slots[i], *slot = lineup_find(next, old->version);
        if (old->servable && !(slot && slot->servable))
            log_printf(LOG_INFO, "unloaded %s version %" PRId64, entry->name, old->version);
    }
}

bool entry_update(struct repository *repository, struct entry *entry,
                  const struct model_source *source, enum update_kind kind, struct error *error)
{
    struct update update = {repository, entry, source, kind, .failed_version = -1};
    text_free(&entry->members);
    bool is_built = build_lineup(&update) || error_no_memory(&update.failure);
    bool is_good =
        is_built && !repository->is_stopping && (kind == UPDATE_FIRST || check_unchanged(&update));
    if (is_good) {
        log_retirements(entry, &update.next);
        log_traffic(entry, &update.next);
        catalog_publish(repository, entry, &update.next, ENTRY_UPDATED);
        entry->updated_fingerprint = entry->seen_fingerprint = source->fingerprint;
    } else if (entry->lineup.slot_count > 0) {
        catalog_mark_loading(repository, entry, -1);
    }
    plan_retry(&update, is_good);
    members_settle(repository, entry);
    lineup_free(&update.next);
    model_config_free(&update.config);
    if (update.failure.code)
        *error = update.failure;
    return !update.failure.code;
}

bool entry_unload(struct repository *repository, struct entry *entry, enum entry_state state,
                  struct error *error)
{
    struct lineup next = {0};
    for (int i = 0; i < entry->lineup.slot_count; i++) {
        if (!lineup_put(&next, &(struct slot){entry->lineup.slots[i].version})) {
            lineup_free(&next);
            return error_no_memory(error);
        }
    }
    log_retirements(entry, &next);
    catalog_publish(repository, entry, &next, state);
    entry->attempt_count = 0;
    return true;
}
