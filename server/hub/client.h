/* HTTP through libcurl. The token goes to the hub's own origin, and to no other. */
#ifndef INFERD_HUB_CLIENT_H
#define INFERD_HUB_CLIENT_H

#include "server/hub/environment.h"

enum { MAX_FIELD_BYTES = 256 };

/* Zero it but for the first two. It loads libcurl only for its first request. */
struct hub_client {
    const struct hub_environment *environment;
    struct arena *arena; /* guarded */

    void *handle;
    const char *origin, *authorization;
};

/* Each string is "" if there was no such header. */
struct hub_reply {
    long status;
    int64_t size_bytes; /* -1 if unknown */
    char commit[MAX_FIELD_BYTES], etag[MAX_FIELD_BYTES];
    char error_code[MAX_FIELD_BYTES], error_message[MAX_FIELD_BYTES];
};

/* Takes the body of a success, whose start is at `offset`. False ends the transfer. */
typedef bool hub_sink(void *context, int64_t offset, struct span bytes, struct error *error);

/* What the hub says of a file. An ERROR_BUSY is the network's. No status is a failure. */
bool hub_head(struct hub_client *client, const char *path, struct hub_reply *reply,
              struct error *error);

/* Asks for the file from `offset` on. The server may send all of it instead. */
bool hub_get(struct hub_client *client, const char *path, int64_t offset, hub_sink *sink,
             void *context, struct hub_reply *reply, struct error *error);

/* False, with what a status means and what to do about it. An ERROR_BUSY may pass. */
bool hub_explain_status(const struct hub_client *client, const struct hub_reply *reply,
                        struct error *error);

/* For a part of a URL. `kept` lists the other characters that stay as they are. */
const char *hub_escape(const char *string, const char *kept, struct arena *arena);

void hub_client_close(struct hub_client *client);

#endif
