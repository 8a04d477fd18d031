#include "server/repository/scan/manifest.h"

#include "server/common/config.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

uint64_t fingerprint_mix(uint64_t fingerprint, uint64_t value)
{
    fingerprint = (fingerprint + 1 + value) * UINT64_C(0x9E3779B97F4A7C15);
    return fingerprint ^ fingerprint >> 29;
}

bool error_may_pass(const struct error *error)
{
    return error->code == ERROR_BUSY || error->code == ERROR_SYSTEM;
}

/* ---- Parts ----------------------------------------------------------------------------------- */

static struct part unknown_part(const char *path, int error_number)
{
    return (struct part){path, PART_UNKNOWN, error_number, fingerprint_mix(0, error_number)};
}

struct part part_find(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0) {
        int number = errno;
        bool is_absent = (number == ENOENT || number == ENOTDIR) && lstat(path, &status) != 0;
        return is_absent ? (struct part){path} : unknown_part(path, number);
    }
    /* Docker makes a folder where it is told to mount a file that is missing. */
    if (S_ISDIR(status.st_mode))
        return unknown_part(path, EISDIR);
    struct part part = {path, PART_PRESENT, .changed_s = status.st_ctim.tv_sec};
    const uint64_t facts[] = {status.st_ino,         status.st_size,
                              status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                              status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    for (int i = 0; i < COUNT_OF(facts); i++)
        part.stamp = fingerprint_mix(part.stamp, facts[i]);
    return part;
}

const char *part_explain(int error_number)
{
    return error_number == ENOENT ? "it is a link to nothing" : strerror(error_number);
}

bool part_check(const struct part *part, struct error *error)
{
    return part->presence != PART_UNKNOWN ||
           error_fail(error, ERROR_NOT_FOUND, "cannot read %s: %s", part->path,
                      part_explain(part->error_number));
}

const char *part_path(const struct part *part)
{
    return part->presence == PART_PRESENT ? part->path : NULL;
}

bool part_mentions(const struct part *part, const char *word)
{
    struct text text = {0};
    struct error unused;
    bool has_word = part_path(part) &&
                    text_read_file(&text, part->path, MAX_CONFIG_BYTES, &unused) &&
                    strstr(text_string(&text), word);
    text_free(&text);
    return has_word;
}

static bool part_is_current(const struct part *part)
{
    return !part->path || part_find(part->path).stamp == part->stamp;
}

/* ---- Manifests ------------------------------------------------------------------------------- */

static void add_data(struct manifest *manifest, const char *path, struct arena *arena)
{
    manifest->data = arena_grow(arena, manifest->data, manifest->data_count, sizeof(struct part));
    manifest->data[manifest->data_count++] = part_find(arena_printf(arena, "%s", path));
}

struct listing {
    struct manifest *manifest;
    struct arena *arena;
    struct text paths;
};

static bool add_listed(void *context)
{
    const struct listing *listing = context;
    for (size_t at = 0; at < listing->paths.length; at += strlen(listing->paths.data + at) + 1)
        add_data(listing->manifest, listing->paths.data + at, listing->arena);
    return true;
}

/* A file that is no model names no others, and its load will say what is wrong with it. */
static void list_data(struct manifest *manifest, struct arena *arena)
{
    struct listing listing = {manifest, arena};
    struct error error;
    manifest->is_listed =
        (model_list_data_files(manifest->parts[PART_WEIGHTS].path, &listing.paths, &error) &&
         arena_guard(arena, add_listed, &listing, &error)) ||
        !error_may_pass(&error);
    text_free(&listing.paths);
    if (!manifest->is_listed)
        manifest->problem = arena_printf(arena, "%s", error.message);
}

static void take_fingerprint(struct manifest *manifest)
{
    uint64_t fingerprint = manifest->problem != NULL;
    for (int i = 0; i < manifest->data_count; i++)
        fingerprint = fingerprint_mix(fingerprint, manifest->data[i].stamp);
    for (int i = 0; i < manifest->companion_count; i++)
        fingerprint = fingerprint_mix(fingerprint, manifest->companions[i].stamp);
    uint64_t core = fingerprint;
    for (int role = 0; role < PART_COUNT; role++) {
        if (role != OWN_CHECKS && role != MODEL_CHECKS && role != MODEL_CONFIG)
            core = fingerprint_mix(core, manifest->parts[role].stamp);
        if (role == MODEL_CONFIG)
            manifest->own_fingerprint = fingerprint;
        fingerprint = fingerprint_mix(fingerprint, manifest->parts[role].stamp);
    }
    manifest->fingerprint = fingerprint | 1;
    manifest->core_fingerprint = core | 1;
}

void manifest_finish(struct manifest *manifest, const struct manifest *before, bool is_urgent,
                     struct arena *arena)
{
    const struct part *weights = &manifest->parts[PART_WEIGHTS];
    const char *name = basename(weights->path);
    if (strcmp(name, SAVED_MODEL_FILE) == 0)
        manifest->parts[OWN_WARM_UP] =
            part_find(arena_printf(arena, "%.*sassets.extra/tf_serving_warmup_requests",
                                   (int)(name - weights->path), weights->path));
    /* Two snapshots may link to one list of shards, and yet to different shards. */
    bool is_same = before && before->parts[PART_WEIGHTS].stamp == weights->stamp &&
                   strcmp(before->parts[PART_WEIGHTS].path, weights->path) == 0;
    /* A SavedModel's shards are named by its index, which is itself a data file, and the first. */
    bool is_list_same = is_same && before->is_listed &&
                        (before->data_count == 0 || part_is_current(&before->data[0]));
    if (weights->presence == PART_PRESENT && is_list_same) {
        manifest->is_listed = true;
        for (int i = 0; i < before->data_count; i++)
            add_data(manifest, before->data[i].path, arena);
    } else if (weights->presence == PART_PRESENT && (is_same || is_urgent) &&
               !manifest->is_ensemble) {
        list_data(manifest, arena);
    }
    take_fingerprint(manifest);
}

bool manifest_check(const struct manifest *manifest, struct error *error)
{
    if (manifest->problem)
        return error_fail(error, ERROR_NOT_FOUND, "%s", manifest->problem);
    for (int role = 0; role < PART_COUNT; role++)
        if (!part_check(&manifest->parts[role], error))
            return false;
    for (int i = 0; i < manifest->companion_count; i++)
        if (!part_check(&manifest->companions[i], error))
            return false;
    return true;
}

bool manifest_is_current(const struct manifest *manifest)
{
    for (int role = 0; role < PART_COUNT; role++)
        if (!part_is_current(&manifest->parts[role]))
            return false;
    for (int i = 0; i < manifest->companion_count; i++)
        if (!part_is_current(&manifest->companions[i]))
            return false;
    for (int i = 0; i < manifest->data_count; i++)
        if (!part_is_current(&manifest->data[i]))
            return false;
    return true;
}

int64_t manifest_changed_s(const struct manifest *manifest)
{
    int64_t latest_s = manifest->parts[PART_WEIGHTS].changed_s;
    for (int i = 0; i < manifest->companion_count; i++)
        latest_s = max_i64(latest_s, manifest->companions[i].changed_s);
    for (int i = 0; i < manifest->data_count; i++)
        latest_s = max_i64(latest_s, manifest->data[i].changed_s);
    return latest_s;
}

const char *manifest_labels_path(const struct manifest *manifest)
{
    return part_path(&manifest->parts[OWN_LABELS]) ?: part_path(&manifest->parts[MODEL_LABELS]);
}

const char *manifest_checks_path(const struct manifest *manifest)
{
    const struct part *parts[] = {&manifest->parts[OWN_CHECKS], &manifest->parts[MODEL_CHECKS]};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]->presence != PART_ABSENT || !part_is_current(parts[i]))
            return parts[i]->path;
    return NULL;
}
