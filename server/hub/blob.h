/* Downloads one file into the cache's blobs/, where its checksum is its name. */
#ifndef INFERD_HUB_BLOB_H
#define INFERD_HUB_BLOB_H

#include "server/hub/client.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

struct hub_blob {
    const char *name, *url_path;
    const char *checksum;         /* Git's SHA-1, or a large file's SHA-256 */
    int64_t size_bytes;           /* -1 if unknown */
    const char *path, *lock_path; /* whose folders exist */
};

/* It takes up where an earlier attempt left off, and waits for another process's. */
bool hub_download(struct hub_client *client, const struct hub_blob *blob, struct error *error);

#endif
