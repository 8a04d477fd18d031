/* What becomes of one version in an update: it stays as it is, or is swapped whole. */
#include "server/repository/update.h"

#include "server/common/log.h"
#include "server/hub/files.h"
#include "server/repository/config/config_files.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* How much more of a version than of the one before may be zeros, as a model's padding varies. */
#define GAP_TOLERANCE 1.25

/* How long a copy may pause between two files. */
enum { COPY_PAUSE_S = 120 };

static struct stamps stamps_of(const struct manifest *manifest)
{
    struct stamps stamps = {manifest->fingerprint, manifest->own_fingerprint,
                            manifest->core_fingerprint, .roles = manifest->roles};
    for (int role = 0; role < PART_COUNT; role++)
        stamps.parts[role] = manifest->parts[role].stamp;
    return stamps;
}

/* ---- The model's files, which all versions share --------------------------------------------- */

/*
 * A config or labels that change while a higher version fails may be meant for that one. They are
 * then kept from this one until they change again, even if the other is taken away.
 */
static bool is_withheld(const struct update *update, const struct slot *slot,
                        const struct manifest *manifest, enum part_role role)
{
    const struct part *part = &manifest->parts[role];
    if (!slot->servable || !part->path || part->stamp == slot->loaded.parts[role])
        return false;
    return update->failed_version >= 0 ||
           (update->kind != UPDATE_ORDERED && slot->withheld.own == manifest->own_fingerprint &&
            slot->withheld.parts[role] == part->stamp);
}

static bool withhold(const struct update *update, struct slot *slot,
                     const struct manifest *manifest, const char *title)
{
    const char *path = NULL;
    struct stamps withheld = stamps_of(manifest);
    for (enum part_role role = MODEL_CONFIG; role <= MODEL_LABELS; role++) {
        if (is_withheld(update, slot, manifest, role))
            path = manifest->parts[role].path;
        else
            withheld.parts[role] = slot->loaded.parts[role];
    }
    slot->withheld = path ? withheld : (struct stamps){0};
    if (!path)
        return false;
    error_set(
        &slot->error, ERROR_INVALID,
        "it keeps the config and labels that it was loaded with, as %s changed while a higher "
        "version failed to load, and may be meant for that one; to apply it here, mend or "
        "delete that version, and then save the file again",
        path);
    log_printf(LOG_WARNING, "%s: %s", title, slot->error.message);
    return true;
}

/* Nothing shows which version they were written for, if this one was not being served. */
static void warn_of_shared_labels(const struct update *update, const struct manifest *manifest,
                                  struct text *warnings)
{
    const char *path = part_path(&manifest->parts[MODEL_LABELS]);
    if (path && update->failed_version >= 0)
        text_printf(warnings,
                    "it shares %s with version %" PRId64 ", which failed; if their classes differ, "
                    "put a labels.txt in the folder of each\n",
                    path, update->failed_version);
}

/* ---- Unfinished copies ----------------------------------------------------------------------- */

/* The version that this one would replace: one that is served, or else the next below on disk. */
static bool find_forerunner(const struct update *update, const struct manifest *manifest,
                            int64_t *version, double *gap_share)
{
    const struct slot *slot = lineup_find_served(&update->entry->lineup, manifest->version);
    if (slot) {
        *version = slot->version;
        *gap_share = slot->gap_share;
        return true;
    }
    if (policy_names(&update->config.policy, manifest->version))
        return false;
    const struct manifest *end = update->source->versions + update->source->version_count;
    for (const struct manifest *below = manifest + 1; below < end; below++) {
        struct zeros zeros;
        struct error unused;
        if (model_measure_zeros(below->parts[PART_WEIGHTS].path, &zeros, &unused)) {
            *version = below->version;
            *gap_share = zeros.gap_share;
            return true;
        }
    }
    return false;
}

static bool check_finished(const struct update *update, const struct version_load *load,
                           struct error *error)
{
    int64_t version;
    double gap_share;
    if (!load->may_be_unfinished ||
        !find_forerunner(update, load->manifest, &version, &gap_share) ||
        load->zeros.gap_share <= GAP_TOLERANCE * gap_share)
        return true;
    return error_fail(error, ERROR_INVALID,
                      "%.3g%% of its weights are zeros that version %" PRId64
                      " did not have, as in "
                      "%s, so its copy seems unfinished; if they are meant, put "
                      "\"allow_zero_weights\": true in its config.json",
                      100 * (load->zeros.gap_share - gap_share), version, load->zeros.first_gap);
}

/* A file that the served version was loaded with and this one lacks, or NULL. */
static const char *find_lacking(const struct stamps *served, const struct manifest *manifest)
{
    unsigned roles = served->roles & ~manifest->roles & ~(unsigned)ROLE_EXTRA_TOKENS;
    for (const struct companion *companion = COMPANIONS; companion->name; companion++)
        if (companion->role & roles)
            return companion->name;
    bool is_new = served->core != manifest->core_fingerprint;
    return is_new && served->parts[OWN_CHECKS] && !manifest_checks_path(manifest) ? CHECKS_FILE
                                                                                  : NULL;
}

/* Nothing in a folder names its tokenizer or its checks, so only its forerunner shows the lack. */
static bool check_complete(const struct update *update, const struct manifest *manifest,
                           struct error *error)
{
    const struct slot *served = lineup_find_served(&update->entry->lineup, manifest->version);
    if (!served || update->kind == UPDATE_ORDERED ||
        llabs(time(NULL) - manifest_changed_s(manifest)) > COPY_PAUSE_S)
        return true;
    const char *lacking = find_lacking(&served->loaded, manifest);
    return !lacking ||
           error_fail(error, ERROR_BUSY,
                      "it has no %s, as version %" PRId64 " had, so its copy seems "
                      "unfinished; it is loaded when that comes, or once its files have "
                      "stood still for %d s",
                      lacking, served->version, COPY_PAUSE_S);
}

/* ---- Loading --------------------------------------------------------------------------------- */

static void log_report(struct load_report *report, const char *title, bool is_repeat,
                       struct error *error)
{
    log_lines(is_repeat ? LOG_DEBUG : LOG_WARNING, title, text_string(&report->warnings));
    log_lines(is_repeat ? LOG_DEBUG : LOG_ERROR, title, text_string(&report->unsupported));
    if (report->unsupported.length > 0) /* for those who see the status, and not the log */
        error_set(error, error->code, "not supported: %.*s", (int)report->unsupported.length - 1,
                  report->unsupported.data);
    text_free(&report->warnings);
    text_free(&report->unsupported);
}

/* Whether at most its checks, and the keys about versions, have changed since it was loaded. */
static bool is_same_model(const struct slot *slot, const struct manifest *manifest)
{
    const struct part *config = &manifest->parts[MODEL_CONFIG];
    return slot->servable && slot->loaded.core == manifest->core_fingerprint &&
           (slot->loaded.parts[MODEL_CONFIG] == config->stamp ||
            (config->presence != PART_UNKNOWN && slot->config_digest &&
             slot->config_digest == config_files_digest(part_path(config))));
}

static bool has_same_checks(const struct slot *slot, const struct manifest *manifest)
{
    return slot->loaded.parts[OWN_CHECKS] == manifest->parts[OWN_CHECKS].stamp &&
           slot->loaded.parts[MODEL_CHECKS] == manifest->parts[MODEL_CHECKS].stamp;
}

/* The slot keeps the servable that it had, unless the failure speaks against that too. */
static void fail_slot(struct update *update, struct slot *slot, const struct manifest *manifest,
                      const struct error *error)
{
    slot->error = *error;
    if (manifest->is_ensemble && slot->loaded.all == manifest->fingerprint &&
        !error_may_pass(error)) {
        /* Its own files are as they were, so what it was loaded from before fits no better. */
        slot->servable = NULL;
        update->has_lost_member = true;
    } else if (error->code == ERROR_WRONG_ANSWER && !has_same_checks(slot, manifest) &&
               is_same_model(slot, manifest)) {
        slot->servable = NULL;
    }
}

/* Returns a new servable, or NULL. */
static struct servable *load_slot(struct update *update, struct slot *slot,
                                  const struct manifest *manifest, const char *title)
{
    log_printf(LOG_DEBUG, "loading %s from %s", title, manifest->parts[PART_WEIGHTS].path);
    catalog_mark_loading(update->repository, update->entry, manifest->version);
    struct load_report report = {0};
    struct version_load load = {&update->repository->options,
                                update->entry->name,
                                manifest,
                                &report,
                                {members_find, update->repository, update->entry,
                                 update->kind == UPDATE_FIRST || update->kind == UPDATE_ORDERED}};
    uint64_t config_digest = config_files_digest(part_path(&manifest->parts[MODEL_CONFIG]));
    struct error error = {0};
    int64_t start_ns = clock_now_ns();
    struct servable *servable =
        check_complete(update, manifest, &error) ? version_load(&load, &error) : NULL;
    if (servable && !(check_finished(update, &load, &error) &&
                      repository_vet(update->repository, servable, manifest, &error))) {
        servable_release(servable);
        servable = NULL;
    }
    if (servable && !slot->servable)
        warn_of_shared_labels(update, manifest, &report.warnings);
    bool is_repeat = !servable && update_repeats(update, &error);
    log_report(&report, title, is_repeat, &error);
    if (!servable) {
        update_fail(update, "cannot load", title, &error);
        fail_slot(update, slot, manifest, &error);
        return NULL;
    }
    update->entry->load_count++;
    series_record_load(servable->series, clock_now_ns() - start_ns);
    log_printf(LOG_INFO, "loaded %s in %.0f ms", title, (double)(clock_now_ns() - start_ns) / 1e6);
    const char *quantizing = servable->signatures->batching->info->quantizing.summary;
    if (quantizing)
        log_printf(LOG_INFO, "%s has %s", title, quantizing);
    *slot = (struct slot){manifest->version, servable, .loaded = stamps_of(manifest),
                          .config_digest = config_digest, .gap_share = load.zeros.gap_share};
    return servable;
}

/* Checks that come after the weights still gate them. A file that cannot be read proves nothing. */
static void keep_slot(struct update *update, struct slot *slot, const struct manifest *manifest,
                      const char *title)
{
    slot->withheld = (struct stamps){0};
    struct error error = {0};
    if (has_same_checks(slot, manifest) ||
        (manifest_check(manifest, &error) &&
         repository_vet(update->repository, slot->servable, manifest, &error))) {
        slot->error = (struct error){0};
        slot->loaded = stamps_of(manifest);
        return;
    }
    update_fail(update, "cannot confirm", title, &error);
    fail_slot(update, slot, manifest, &error);
}

bool slot_update(struct update *update, const struct manifest *manifest)
{
    char title[NAME_MAX + 64];
    snprintf(title, sizeof title, "%s version %" PRId64, update->entry->name, manifest->version);
    const struct slot *old = lineup_find(&update->entry->lineup, manifest->version);
    struct slot slot = old ? *old : (struct slot){manifest->version};
    /* An ensemble loads in no time, and depends on more than its files. */
    bool may_stay = update->kind != UPDATE_ORDERED && !manifest->is_ensemble;
    bool was_tried = slot.fingerprint == manifest->fingerprint &&
                     !(update->kind == UPDATE_RETRY && error_may_pass(&slot.error));

    struct servable *servable = NULL;
    if (may_stay && is_same_model(&slot, manifest))
        keep_slot(update, &slot, manifest, title);
    else if (!(may_stay && was_tried) && !withhold(update, &slot, manifest, title))
        servable = load_slot(update, &slot, manifest, title);
    slot.fingerprint = manifest->fingerprint;
    /* A version that only waits to be loaded again puts the model's files in no doubt. */
    bool only_waits = slot.loaded.own == manifest->own_fingerprint && error_may_pass(&slot.error);
    if (slot.error.code && !slot.withheld.all && !only_waits)
        update->failed_version = slot.version;
    bool ok = lineup_put(&update->next, &slot);
    servable_release(servable);
    return ok;
}
