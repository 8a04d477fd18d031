/* The bearer keys and the certificate, which follow their files while the server runs. */
#ifndef INFERD_TRANSPORT_SECRETS_H
#define INFERD_TRANSPORT_SECRETS_H

#include "server/common/settings.h"

#include <gnutls/gnutls.h>

#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

struct secrets;

/* A chain and its private key. It lives until the last connection that began with it ends. */
struct certificate {
    gnutls_certificate_credentials_t credentials;
    _Atomic int64_t reference_count;
};

/* Reads the files that the settings name, if any. NULL on failure. */
struct secrets *secrets_read(const struct settings *settings, struct error *error);
void secrets_free(struct secrets *secrets); /* accepts NULL */

/*
 * Takes up files that have changed, and are the same as at the last call; or, if forced, whatever
 * is there. What cannot be used is logged, and changes nothing. Only one thread may call it.
 */
void secrets_refresh(struct secrets *secrets, bool is_forced);

/* Any thread may call the rest. The time that this one takes says nothing of the keys. */
bool secrets_have_key(struct secrets *secrets, struct span key);

/* NULL without TLS. */
struct certificate *secrets_acquire_certificate(struct secrets *secrets);
void certificate_release(struct certificate *certificate); /* accepts NULL */

#endif
