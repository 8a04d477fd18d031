/*
 * The HTTP daemon. Its threads move bytes, enforce the limits on them and check the key; each
 * request then goes to the API, and its connection sleeps until the reply is ready.
 */
#ifndef INFERD_HTTP_HTTP_H
#define INFERD_HTTP_HTTP_H

#include "server/api/api.h"

/* Strings are borrowed until http_stop. */
struct http_options {
    const char *host;
    int port; /* 0 takes a free one */
    int thread_count;

    int max_connections;
    int idle_timeout_s;        /* for a silent connection */
    int read_timeout_s;        /* for a whole body, however steadily it trickles */
    size_t max_inflight_bytes; /* of all the bodies that are held at once */

    /* Each may be NULL. */
    const char *api_key_file;
    const char *tls_cert_file, *tls_key_file;
    const char *cors_origin; /* "*", or origins with commas between */

    bool access_log;
};

struct http;

/* Listens, and serves `api`, which must outlive the daemon. NULL on failure. */
struct http *http_start(const struct http_options *options, const struct api *api,
                        struct error *error);

/* "http://127.0.0.1:8501", with the port that was really taken. */
const char *http_url(const struct http *http);

/* From now on readiness fails, and each reply closes its connection. Requests are still served. */
void http_drain(struct http *http);

/*
 * Stops listening, waits until every accepted request is answered, and frees the daemon. The
 * scheduler must still be running. Accepts NULL.
 */
void http_stop(struct http *http);

#endif
