/* Who may call: the bearer key, and the origins of web pages. */
#ifndef INFERD_HTTP_ACCESS_H
#define INFERD_HTTP_ACCESS_H

#include "engine/engine.h"

#include <microhttpd.h>

/* Zeroed, it lets everyone in. */
struct bearer_key {
    char bytes[1024];
    size_t length;
};

bool bearer_key_read(struct bearer_key *key, const char *path, struct error *error);

/* `authorization` is the header, or NULL. The time taken says nothing of the key. */
bool bearer_key_allows(const struct bearer_key *key, const char *authorization);

/* `allowed` is the setting. `origin` is the request's header, or NULL. */
void cors_add_headers(struct MHD_Response *response, const char *allowed, const char *origin,
                      bool is_preflight);

#endif
