#include "server/hub/snapshot.h"

#include "server/hub/files.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRINT(snapshot, ...) arena_printf((snapshot)->client->arena, __VA_ARGS__)

/* ---- Writing to the cache -------------------------------------------------------------------- */

static bool fail_on(const char *path, struct error *error)
{
    return error_fail(error, ERROR_SYSTEM, "cannot write %s: %s; HF_HOME moves the cache", path,
                      strerror(errno));
}

static bool make_folders_for(const struct snapshot *snapshot, const char *path, struct error *error)
{
    char *copy = PRINT(snapshot, "%s", path);
    for (char *slash = copy; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(copy, F_OK) != 0 && mkdir(copy, 0777) != 0 && errno != EEXIST)
            return fail_on(copy, error);
    }
    return true;
}

/* Whoever reads the cache meanwhile finds the old thing or the new, and never a part. */
static bool put(const struct snapshot *snapshot, const char *path, const char *contents,
                bool is_link, struct error *error)
{
    const char *draft =
        PRINT(snapshot, "%s/.%d-%jd.draft", snapshot->entry, getpid(), (intmax_t)clock_now_ns());
    if (!make_folders_for(snapshot, path, error))
        return false;
    FILE *file = is_link ? NULL : fopen(draft, "wxe");
    if (file)
        fputs(contents, file);
    bool ok = ((is_link ? symlink(contents, draft) == 0 : file && fclose(file) == 0) &&
               rename(draft, path) == 0) ||
              fail_on(path, error);
    unlink(draft);
    return ok;
}

/* huggingface_hub's note that a commit has no such file. */
static const char *absence_path(const struct snapshot *snapshot, const char *name)
{
    return PRINT(snapshot, "%s/.no_exist/%s/%s", snapshot->entry, snapshot->commit, name);
}

/* ---- Asking the hub -------------------------------------------------------------------------- */

static const char *url_path(const struct snapshot *snapshot, const char *revision, const char *name)
{
    struct arena *arena = snapshot->client->arena;
    return PRINT(snapshot, "/%s/resolve/%s/%s", snapshot->repository,
                 hub_escape(revision, "", arena), hub_escape(name, "/", arena));
}

static bool is_absence(const struct hub_reply *reply)
{
    return reply->status == 404 &&
           (!*reply->error_code || strcmp(reply->error_code, "EntryNotFound") == 0);
}

/* False unless the hub has the file, or says that there is none. */
static bool ask(const struct snapshot *snapshot, const char *path, struct hub_reply *reply,
                struct error *error)
{
    return hub_head(snapshot->client, path, reply, error) &&
           (reply->status == 200 || is_absence(reply) ||
            hub_explain_status(snapshot->client, reply, error));
}

static bool ask_for_commit(struct snapshot *snapshot, struct error *error)
{
    struct hub_reply reply;
    if (!ask(snapshot, url_path(snapshot, snapshot->revision, CONFIG_FILE), &reply, error))
        return false;
    if (is_absence(&reply) && !*reply.commit)
        return hub_explain_status(snapshot->client, &reply, error);
    snapshot->has_heard = true;
    snapshot->commit = PRINT(snapshot, "%s", reply.commit);
    return hub_is_hash(reply.commit, COMMIT_DIGITS) ||
           error_fail(error, ERROR_INVALID, "%s names no commit, so it does not seem to be a hub",
                      snapshot->client->origin);
}

static bool describe(const struct snapshot *snapshot, const struct hub_reply *reply,
                     struct hub_blob *blob, struct error *error)
{
    const char *etag = reply->etag + (strncmp(reply->etag, "W/", 2) == 0 ? 2 : 0);
    etag += *etag == '"';
    blob->checksum = PRINT(snapshot, "%.*s", (int)strcspn(etag, "\""), etag);
    if (!hub_is_hash(blob->checksum, SHA1_DIGITS) && !hub_is_hash(blob->checksum, SHA256_DIGITS))
        return error_fail(error, ERROR_INVALID, "the hub gives no checksum for %s", blob->name);
    blob->size_bytes = reply->size_bytes;
    blob->path = PRINT(snapshot, "%s/blobs/%s", snapshot->entry, blob->checksum);
    blob->lock_path = PRINT(snapshot, "%s/.locks/%s/%s.lock", snapshot->client->environment->cache,
                            basename(snapshot->entry), blob->checksum);
    return true;
}

/* ---- The snapshot ---------------------------------------------------------------------------- */

bool snapshot_open(struct snapshot *snapshot, struct error *error)
{
    const struct hub_environment *environment = snapshot->client->environment;
    struct arena *arena = snapshot->client->arena;
    snapshot->entry =
        PRINT(snapshot, "%s/%s", environment->cache, hub_entry_name(snapshot->repository, arena));
    if (environment->is_offline) {
        error_set(&snapshot->silence, ERROR_NOT_FOUND, "HF_HUB_OFFLINE is set");
        snapshot->freshness = HUB_CACHED;
    }
    if (hub_is_hash(snapshot->revision, COMMIT_DIGITS))
        snapshot->commit = snapshot->revision;
    else if (snapshot->freshness == HUB_CACHED)
        snapshot->commit = hub_read_ref(snapshot->entry, snapshot->revision, arena);
    if (!snapshot->commit && environment->is_offline)
        return error_fail(error, ERROR_NOT_FOUND, "it is not in the cache, %s, and %s",
                          environment->cache, snapshot->silence.message);
    if (!snapshot->commit && !ask_for_commit(snapshot, error))
        return false;
    snapshot->folder = PRINT(snapshot, "%s/snapshots/%s", snapshot->entry, snapshot->commit);
    return true;
}

bool snapshot_has(const struct snapshot *snapshot, const char *name)
{
    return access(PRINT(snapshot, "%s/%s", snapshot->folder, name), F_OK) == 0;
}

bool snapshot_find(struct snapshot *snapshot, const char *name, struct snapshot_file *file,
                   struct error *error)
{
    if (!hub_name_is_safe(name))
        return error_fail(error, ERROR_INVALID,
                          "the name \"%.100s\" leads out of the model's folder", name);
    *file = (struct snapshot_file){FILE_CACHED, {name, url_path(snapshot, snapshot->commit, name)}};
    if (snapshot_has(snapshot, name))
        return true;
    bool trusts_cache = snapshot->freshness == HUB_CACHED;
    enum listing listing = hub_look_up(snapshot->folder, name, snapshot->client->arena);
    file->whereabouts = FILE_NOWHERE;
    if (trusts_cache && (listing == NOT_LISTED || access(absence_path(snapshot, name), F_OK) == 0))
        return true;

    struct hub_reply reply;
    if (snapshot->silence.code || !ask(snapshot, file->blob.url_path, &reply, &snapshot->silence)) {
        file->whereabouts = listing == LISTED ? FILE_OUT_OF_REACH : FILE_UNKNOWN;
        /* A hub that falls silent in the midst of a download must not leave a model that lacks
         * files. */
        if (trusts_cache && !snapshot->has_heard)
            return true;
        *error = snapshot->silence;
        return error_wrap(error, "%s", name);
    }
    snapshot->has_heard = true;
    if (is_absence(&reply)) {
        /* It only spares a question, so a cache that cannot be written is no failure. */
        put(snapshot, absence_path(snapshot, name), "", false, &(struct error){0});
        return true;
    }
    file->whereabouts = FILE_ON_HUB;
    return describe(snapshot, &reply, &file->blob, error);
}

bool snapshot_take(struct snapshot *snapshot, const struct snapshot_file *file, struct error *error)
{
    const struct hub_blob *blob = &file->blob;
    if (file->whereabouts == FILE_CACHED)
        return true;
    if (file->whereabouts == FILE_NOWHERE)
        return error_fail(error, ERROR_NOT_FOUND, "it has no %s", blob->name);
    if (file->whereabouts != FILE_ON_HUB)
        return error_fail(error, ERROR_NOT_FOUND, "the cache lacks its %s, and %s", blob->name,
                          snapshot->silence.message);
    const char *target = PRINT(snapshot, "../../blobs/%s", blob->checksum);
    for (const char *slash = blob->name; (slash = strchr(slash, '/')); slash++)
        target = PRINT(snapshot, "../%s", target);
    return (make_folders_for(snapshot, blob->path, error) &&
            make_folders_for(snapshot, blob->lock_path, error) &&
            hub_download(snapshot->client, blob, error) &&
            put(snapshot, PRINT(snapshot, "%s/%s", snapshot->folder, blob->name), target, true,
                error)) ||
           error_wrap(error, "%s", blob->name);
}

bool snapshot_publish(const struct snapshot *snapshot, struct error *error)
{
    const char *known = hub_read_ref(snapshot->entry, snapshot->revision, snapshot->client->arena);
    return strcmp(known ?: snapshot->revision, snapshot->commit) == 0 ||
           put(snapshot, PRINT(snapshot, "%s/refs/%s", snapshot->entry, snapshot->revision),
               snapshot->commit, false, error);
}
