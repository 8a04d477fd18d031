/* Builds a model's next lineup beside the one that is serving, and then swaps the two. */
#include "server/repository/update.h"

#include "server/common/log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

bool update_repeats(const struct update *update, const struct error *error)
{
    return update->kind == UPDATE_RETRY && error_may_pass(error);
}

static void report_failures(struct update *update)
{
    for (size_t at = 0; at < update->held.length; at += strlen(update->held.data + at) + 1) {
        const char *line = update->held.data + at;
        log_printf(*line == '!' ? LOG_ERROR : LOG_DEBUG, "%s", line + 1);
        update->entry->load_count++;
        update->entry->failure_count++;
    }
    text_free(&update->held);
}

void update_fail(struct update *update, const char *action, const char *subject,
                 const struct error *error)
{
    text_printf(&update->held, "%c%s %s: %s%c", update_repeats(update, error) ? ' ' : '!', action,
                subject, error->message, '\0');
    if (!update->is_trial)
        report_failures(update);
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
        if (policy_wants(&update->config.policy, manifest->version, *higher_count) &&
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
    const struct policy *policy = &update->config.policy;
    struct config_value root = config_root(&update->config.document);
    for (int i = 0; i < policy->specific_count; i++)
        if (!check_served(update, config_get(root, "version_policy"), policy->specific[i], error))
            return false;
    for (int i = 0; i < policy->label_count; i++)
        if (!check_served(update,
                          config_get(config_get(root, "version_labels"), policy->labels[i].name),
                          policy->labels[i].version, error))
            return false;
    return true;
}

static bool fails_its_checks(const struct slot *slot)
{
    return slot && !slot->servable && slot->error.code == ERROR_WRONG_ANSWER;
}

/* Whether a version that takes some of this traffic is served, and no check speaks against it. */
static bool has_stand_in(const struct update *update, const struct traffic *traffic)
{
    const struct lineup *old = &update->entry->lineup, *next = &update->next;
    for (int i = 0; i < old->slot_count; i++) {
        int64_t version = old->slots[i].version;
        if (old->slots[i].servable && !fails_its_checks(lineup_find(next, version)) &&
            (traffic->count == 0 || traffic_share(traffic, version) > 0))
            return true;
    }
    return false;
}

/* Goes on serving what was served before, beside the new failures. */
static bool fall_back(struct update *update)
{
    const struct lineup *old = &update->entry->lineup;
    struct lineup kept = {0};
    bool ok = copy_labels(&kept, old->labels, old->label_count);
    const struct lineup *next = &update->next;
    const struct traffic *asked = &update->config.policy.traffic;
    bool may_drop =
        has_stand_in(update, &old->traffic) || (asked->count && has_stand_in(update, asked));
    for (int i = 0, k = 0; i < old->slot_count || k < next->slot_count;) {
        int64_t old_version = i < old->slot_count ? old->slots[i].version : -1;
        int64_t new_version = k < next->slot_count ? next->slots[k].version : -1;
        const struct slot *before = old_version >= new_version ? &old->slots[i++] : NULL;
        const struct slot *after = new_version >= old_version ? &next->slots[k++] : NULL;
        if (before && before->servable && !(may_drop && fails_its_checks(after))) {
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

/* Whether all that was served fails its checks, and a version that was just loaded can step in. */
static bool gives_way(const struct update *update)
{
    const struct traffic *asked = &update->config.policy.traffic;
    return asked->count == 0 && update->next.served_count > 0 && !has_stand_in(update, asked);
}

/* What stops the whole update shows in the status of each version, until the files change. */
static bool reject(struct update *update, const struct error *problem)
{
    const struct model_source *source = update->source;
    struct lineup *next = &update->next;
    update_fail(update,
                source->problem ? "cannot tell the versions of" : "cannot apply the config of",
                source->name, problem);
    if (update->entry->lineup.served_count > 0 && !gives_way(update) && !fall_back(update))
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

static bool has_taker(const struct lineup *lineup, const struct traffic *traffic)
{
    for (int i = 0; i < traffic->count; i++)
        if (traffic->shares[i].weight > 0 && lineup_serves(lineup, traffic->shares[i].version))
            return true;
    return false;
}

static bool check_traffic(const struct update *update, struct error *error)
{
    const struct model_config *config = &update->config;
    return config->policy.traffic.count == 0 || has_taker(&update->next, &config->policy.traffic) ||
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
    const struct traffic *asked = &update->config.policy.traffic;
    if (!has_taker(next, asked) && is_refused)
        asked = &update->entry->lineup.traffic;
    if (!has_taker(next, asked))
        return true;
    if (!(next->traffic.shares = arena_new(&next->arena, struct share, asked->count)))
        return false;
    for (const struct share *share = asked->shares; share < asked->shares + asked->count; share++) {
        if (lineup_serves(next, share->version))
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

/* ---- config.pbtxt ---------------------------------------------------------------------------- */

/* What the served versions were loaded with, or NULL. */
static const json_t *find_triton_config(const struct lineup *lineup)
{
    for (int i = 0; i < lineup->slot_count; i++)
        if (lineup->slots[i].servable && lineup->slots[i].servable->triton_config)
            return lineup->slots[i].servable->triton_config;
    return NULL;
}

/* A file that is cut between two keys parses well, and so does one that has just been opened. */
static bool check_written(const struct update *update, struct error *error)
{
    enum { WRITE_PAUSE_S = 5 };
    const struct part *file = &update->source->triton;
    const json_t *old = find_triton_config(&update->entry->lineup);
    const json_t *root = update->config.triton.file.root;
    for (const char *const *key = CONFIG_NAMES("version_policy", "default_model_filename");
         *key && root && update->kind != UPDATE_ORDERED; key++) {
        if (!json_object_get(old, *key) || json_object_get(root, *key))
            continue;
        if (json_object_size(root) == 0)
            return error_fail(
                error, ERROR_INVALID,
                "%s is empty, so it seems unfinished; to do without its %s, delete it", file->path,
                *key);
        if (llabs(time(NULL) - file->changed_s) <= WRITE_PAUSE_S)
            return error_fail(error, ERROR_BUSY,
                              "%s has lost its %s, so it may be unfinished; it is used once it has "
                              "stood still for %d s",
                              file->path, *key, WRITE_PAUSE_S);
    }
    return true;
}

/* ---- The whole update ------------------------------------------------------------------------ */

/* False only when memory is short. */
static bool build_lineup(struct update *update)
{
    struct model_config *config = &update->config;
    struct error problem;
    if (!source_read_config(config, &update->repository->options, update->source, &problem) ||
        !check_written(update, &problem)) {
        config->policy.traffic = (struct traffic){0};
        return reject(update, &problem) && split_traffic(update, true);
    }
    if (!fill_slots(update) ||
        !copy_labels(&update->next, config->policy.labels, config->policy.label_count))
        return false;
    if (!update->has_lost_member &&
        !(check_named_versions(update, &problem) && check_traffic(update, &problem)))
        return reject(update, &problem) && split_traffic(update, true);
    return (update->next.served_count > 0 || update->has_lost_member || fall_back(update)) &&
           split_traffic(update, false);
}

static void update_free(struct update *update)
{
    lineup_free(&update->next);
    model_config_free(&update->config);
    text_free(&update->held);
}

/* Puts the warning in the status of each version that loaded well. False if none did. */
static bool mark_plain(struct update *plain, const struct error *cause)
{
    struct error warning = {0};
    for (int i = 0; i < plain->next.slot_count; i++) {
        struct slot slot = plain->next.slots[i];
        if (!slot.servable || slot.error.code)
            continue;
        /* A code has the file tried again. */
        error_set(&warning, error_may_pass(cause) ? cause->code : ERROR_NONE, WITHOUT_TRITON ": %s",
                  cause->message);
        slot.error = warning;
        lineup_put(&plain->next, &slot);
    }
    if (*warning.message)
        log_printf(update_repeats(plain, cause) ? LOG_DEBUG : LOG_WARNING, "%s: %s",
                   plain->entry->name, warning.message);
    return *warning.message;
}

/*
 * Replaces the update by one without config.pbtxt, if that file leaves nothing to serve, or names a
 * file that the latest version lacks. The new one points into `scan`.
 */
static void try_plain(struct update *update, struct scan *scan)
{
    const struct lineup *next = &update->next;
    const struct manifest *latest = update->source->versions;
    bool serves = find_triton_config(next);
    if (next->slot_count == 0 ||
        (serves && !(latest->problem && lineup_find(next, latest->version))))
        return;
    struct update plain = {update->repository,
                           update->entry,
                           repository_scan_plain(update->repository, scan, update->source),
                           update->kind,
                           .failed_version = -1,
                           .is_trial = true};
    if (plain.source && !(serves && (plain.source->problem || plain.source->versions->problem)) &&
        build_lineup(&plain) && (!serves || lineup_serves(&plain.next, latest->version)) &&
        mark_plain(&plain, update->failure.code ? &update->failure : &next->slots->error)) {
        update_free(update);
        *update = plain;
    } else {
        update_free(&plain);
    }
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
        const struct slot *old = &entry->lineup.slots[i];
        if (old->servable && !lineup_serves(next, old->version))
            log_printf(LOG_INFO, "unloaded %s version %" PRId64, entry->name, old->version);
    }
}

bool entry_update(struct repository *repository, struct entry *entry,
                  const struct model_source *source, enum update_kind kind, struct error *error)
{
    struct update update = {repository, entry, source, kind, .failed_version = -1};
    struct scan plain = {0};
    /* What is served by its config.pbtxt stays so, as a fault in that may be a write under way. */
    update.is_trial = source->triton.presence && !find_triton_config(&entry->lineup);
    text_free(&entry->members);
    bool is_built = build_lineup(&update) || error_no_memory(&update.failure);
    if (is_built && update.is_trial)
        try_plain(&update, &plain);
    report_failures(&update);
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
    update_free(&update);
    arena_free(&plain.arena);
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
