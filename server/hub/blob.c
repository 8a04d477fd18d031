#include "server/hub/blob.h"

#include "server/common/log.h"
#include "server/hub/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

/* Attempts that bring nothing new. One that does is not counted. */
enum { MAX_FAILURES = 4, FIRST_PAUSE_US = 200000, CHUNK_BYTES = 64 << 10 };

struct download {
    struct hub_client *client;
    const struct hub_blob *blob;
    const char *partial_path;
    int fd;
    int64_t done_bytes;
    struct progress progress;
};

static bool fail_on(const char *path, struct error *error)
{
    return error_fail(error, ERROR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

static bool store(void *context, int64_t offset, struct span bytes, struct error *error)
{
    struct download *download = context;
    int64_t size_bytes = download->blob->size_bytes, end = offset + (int64_t)bytes.size;
    if (size_bytes >= 0 && end > size_bytes)
        return error_fail(error, ERROR_INVALID,
                          "it is longer than the %" PRId64 " bytes that the hub gave as its size",
                          size_bytes);
    for (int64_t at = offset; at < end;) {
        ssize_t count =
            pwrite(download->fd, (const char *)bytes.data + (at - offset), end - at, at);
        if (count < 0)
            return fail_on(download->partial_path, error);
        at += count;
    }
    download->done_bytes = end;
    progress_update(&download->progress, end);
    return true;
}

static bool attempt(struct download *download, struct error *error)
{
    const struct hub_blob *blob = download->blob;
    struct hub_reply reply;
    if (!hub_get(download->client, blob->url_path, download->done_bytes, store, download, &reply,
                 error))
        return false;
    bool was_whole = reply.status == 416 && download->done_bytes > 0;
    if (reply.status != 200 && reply.status != 206 && !was_whole)
        return hub_explain_status(download->client, &reply, error);
    return was_whole || download->done_bytes >= blob->size_bytes ||
           error_fail(error, ERROR_BUSY, "it ends after %" PRId64 " of its %" PRId64 " bytes",
                      download->done_bytes, blob->size_bytes);
}

static bool receive(struct download *download, struct error *error)
{
    const struct hub_blob *blob = download->blob;
    download->progress = progress_start(blob->name, download->done_bytes, blob->size_bytes,
                                        download->client->environment->hides_progress);
    bool ok = download->done_bytes == blob->size_bytes;
    int64_t most_bytes = download->done_bytes;
    for (int failures = 0; !ok && !(ok = attempt(download, error));) {
        failures = download->done_bytes > most_bytes ? 0 : failures + 1;
        most_bytes = max_i64(most_bytes, download->done_bytes);
        if (error->code != ERROR_BUSY || failures == MAX_FAILURES)
            break;
        if (failures > 0)
            usleep(FIRST_PAUSE_US << (failures - 1));
    }
    progress_end(&download->progress);
    return ok;
}

/* Of the file as it lies on disk, since some of it may be from another day. */
static bool has_checksum(const struct download *download)
{
    const char *expected = download->blob->checksum;
    bool is_git = strlen(expected) == SHA1_DIGITS;
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, is_git ? GNUTLS_DIG_SHA1 : GNUTLS_DIG_SHA256) != 0)
        return false;
    char chunk[CHUNK_BYTES];
    if (is_git)
        gnutls_hash(hash, chunk,
                    snprintf(chunk, sizeof chunk, "blob %" PRId64, download->done_bytes) + 1);
    ssize_t count;
    for (off_t at = 0; (count = pread(download->fd, chunk, sizeof chunk, at)) > 0; at += count)
        gnutls_hash(hash, chunk, count);
    uint8_t digest[SHA256_DIGITS / 2];
    gnutls_hash_deinit(hash, digest);
    for (size_t i = 0; i < strlen(expected) / 2; i++)
        snprintf(chunk + 2 * i, 3, "%02x", digest[i]);
    return strcmp(chunk, expected) == 0;
}

static bool fill(struct download *download, struct error *error)
{
    int64_t size_bytes = download->blob->size_bytes;
    download->done_bytes = lseek(download->fd, 0, SEEK_END);
    if (size_bytes >= 0 && download->done_bytes > size_bytes)
        download->done_bytes = 0;
    for (bool is_resumed = download->done_bytes > 0;; is_resumed = false) {
        if (!receive(download, error))
            return false;
        if (ftruncate(download->fd, download->done_bytes) != 0)
            return fail_on(download->partial_path, error);
        if (has_checksum(download))
            return (fsync(download->fd) == 0 &&
                    rename(download->partial_path, download->blob->path) == 0) ||
                   fail_on(download->blob->path, error);
        download->done_bytes = 0;
        if (!is_resumed)
            return error_fail(
                error, ERROR_INVALID,
                "what came does not have the checksum that the hub gave, and is deleted");
    }
}

static bool download_alone(struct download *download, struct error *error)
{
    if (access(download->blob->path, F_OK) == 0)
        return true;
    download->fd = open(download->partial_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (download->fd < 0)
        return fail_on(download->partial_path, error);
    bool ok = fill(download, error);
    close(download->fd);
    if (!ok && (download->done_bytes == 0 || error->code == ERROR_INVALID))
        unlink(download->partial_path);
    return ok;
}

bool hub_download(struct hub_client *client, const struct hub_blob *blob, struct error *error)
{
    struct download download = {client, blob,
                                arena_printf(client->arena, "%s.incomplete", blob->path)};
    int lock = open(blob->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
    if (lock < 0)
        return fail_on(blob->lock_path, error);
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_printf(LOG_WARNING, "waiting for another process, which is downloading %s", blob->name);
        flock(lock, LOCK_EX);
    }
    bool ok = download_alone(&download, error);
    close(lock);
    return ok;
}
