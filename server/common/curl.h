/* libcurl brings twenty other libraries with it, so it is loaded only by whoever needs it. */
#ifndef INFERD_COMMON_CURL_H
#define INFERD_COMMON_CURL_H

#include "engine/engine.h"

#include <curl/curl.h>

#define EACH_CURL_FUNCTION(X) \
    X(easy_init);             \
    X(easy_setopt);           \
    X(easy_perform);          \
    X(easy_getinfo);          \
    X(easy_strerror);         \
    X(easy_unescape);         \
    X(easy_cleanup);          \
    X(url);                   \
    X(url_set);               \
    X(url_get);               \
    X(url_cleanup);           \
    X(free)

extern struct curl_functions {
#define DECLARE(name) __typeof__(curl_##name) *name /* NOLINT(bugprone-macro-parentheses) */
    EACH_CURL_FUNCTION(DECLARE);
#undef DECLARE
} curl;

/* Fills in `curl`, which no other thread may be using. `user` is for the message: "downloads". */
bool curl_load(const char *user, struct error *error);

#endif
