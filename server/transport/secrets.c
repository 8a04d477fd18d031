#include "server/transport/secrets.h"

#include "server/common/log.h"
#include "server/common/utf8.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <gnutls/x509.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_FILE_BYTES = 1 << 20, MAX_KEY_BYTES = 1024, DIGEST_BYTES = 32, MAX_FILES = 2 };

/* What one look at a secret's files found. */
struct reading {
    struct text files[MAX_FILES];
    struct error error; /* its message is empty if they were read */
};

struct secret {
    const char *name;
    const char *paths[MAX_FILES]; /* the first is NULL if it is not in use */
    bool (*install)(struct secrets *secrets, const struct text *files, struct error *error);
    struct reading last;
    bool is_tried; /* `last` was installed, or refused */
};

struct secrets {
    const struct settings *settings;
    struct secret each[2];
    struct text key_file; /* that the keys came from */

    pthread_mutex_t lock;
    struct text digests; /* of the keys, end to end */
    struct certificate *certificate;
};

/* ---- Keys ------------------------------------------------------------------------------------ */

static bool digest(struct span key, char result[DIGEST_BYTES])
{
    return gnutls_hash_fast(GNUTLS_DIG_SHA256, key.data, key.size, result) == 0;
}

bool secrets_have_key(struct secrets *secrets, struct span key)
{
    char given[DIGEST_BYTES];
    if (!digest(key, given))
        return false;
    bool found = false;
    pthread_mutex_lock(&secrets->lock);
    for (size_t at = 0; at < secrets->digests.length; at += DIGEST_BYTES)
        found |= gnutls_memcmp(secrets->digests.data + at, given, DIGEST_BYTES) == 0;
    pthread_mutex_unlock(&secrets->lock);
    return found;
}

static bool is_key(struct span word)
{
    for (size_t i = 0; i < word.size; i++)
        if (!isgraph((unsigned char)word.data[i]))
            return false;
    return word.size <= MAX_KEY_BYTES;
}

/* A message never quotes the file. */
static bool parse_keys(const char *lines, struct text *digests, struct error *error)
{
    for (int number = 1; *lines; number++) {
        size_t length = strcspn(lines, "\r\n");
        struct span word = span_trim((struct span){lines, length});
        lines += length;
        lines += *lines == '\r';
        lines += *lines == '\n';
        if (!word.size || span_starts(word, "#"))
            continue;
        char bytes[DIGEST_BYTES];
        if (!is_key(word) || !digest(word, bytes))
            return error_fail(error, ERROR_INVALID,
                              "line %d must hold one key of up to %d ASCII characters, with no "
                              "spaces",
                              number, MAX_KEY_BYTES);
        text_append(digests, bytes, sizeof bytes);
    }
    if (digests->failed)
        return error_no_memory(error);
    return digests->length ||
           error_fail(error, ERROR_INVALID,
                      "it must hold one key or more, a line each; lines that start with # are "
                      "comments");
}

static bool ends_in_mid_line(const struct text *file)
{
    return file->length && !isspace((unsigned char)file->data[file->length - 1]);
}

/* The start of a key would be a key that is easy to guess. */
static bool check_not_cut(const struct text *file, const struct text *old, struct error *error)
{
    bool is_cut = ends_in_mid_line(file) && file->length < old->length &&
                  memcmp(file->data, old->data, file->length) == 0 &&
                  !isspace((unsigned char)old->data[file->length]);
    return !is_cut || error_fail(error, ERROR_INVALID, "it ends in the middle of an old key");
}

static bool install_keys(struct secrets *secrets, const struct text *files, struct error *error)
{
    struct text digests = {0};
    bool ok = check_not_cut(files, &secrets->key_file, error) &&
              parse_keys(text_string(files), &digests, error);
    if (ok) {
        pthread_mutex_lock(&secrets->lock);
        struct text old = secrets->digests;
        secrets->digests = digests;
        pthread_mutex_unlock(&secrets->lock);
        digests = old;
        text_free(&secrets->key_file);
        text_puts(&secrets->key_file, text_string(files));
    }
    text_free(&digests);
    return ok || error_wrap(error, "--api-key-file %s", secrets->settings->api_key_file);
}

/* ---- The certificate ------------------------------------------------------------------------- */

struct certificate *secrets_acquire_certificate(struct secrets *secrets)
{
    pthread_mutex_lock(&secrets->lock);
    struct certificate *certificate = secrets->certificate;
    if (certificate)
        certificate->reference_count++;
    pthread_mutex_unlock(&secrets->lock);
    return certificate;
}

void certificate_release(struct certificate *certificate)
{
    if (!certificate || --certificate->reference_count > 0)
        return;
    gnutls_certificate_free_credentials(certificate->credentials);
    free(certificate);
}

static gnutls_datum_t datum_of(const struct text *text)
{
    return (gnutls_datum_t){(unsigned char *)text_string(text), (unsigned)text->length};
}

/*
 * Returns GnuTLS's status. The chain is parsed alone first, as the call that takes it, and checks
 * it against the key, leaks if it is cut off.
 */
static int set_pair(gnutls_certificate_credentials_t credentials, const struct text *files)
{
    gnutls_datum_t chain = datum_of(&files[0]), key = datum_of(&files[1]);
    gnutls_x509_crt_t *list;
    unsigned count;
    int status = gnutls_x509_crt_list_import2(&list, &count, &chain, GNUTLS_X509_FMT_PEM, 0);
    if (status < 0)
        return status;
    for (unsigned i = 0; i < count; i++)
        gnutls_x509_crt_deinit(list[i]);
    gnutls_free(list);
    return gnutls_certificate_set_x509_key_mem(credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
}

static bool install_certificate(struct secrets *secrets, const struct text *files,
                                struct error *error)
{
    struct certificate *certificate = malloc(sizeof *certificate);
    if (!certificate || gnutls_certificate_allocate_credentials(&certificate->credentials) < 0) {
        free(certificate);
        return error_no_memory(error);
    }
    certificate->reference_count = 1;
    int status = set_pair(certificate->credentials, files);
    if (status >= 0) {
        pthread_mutex_lock(&secrets->lock);
        struct certificate *old = secrets->certificate;
        secrets->certificate = certificate;
        pthread_mutex_unlock(&secrets->lock);
        certificate = old;
    }
    certificate_release(certificate);
    return status >= 0 ||
           error_fail(error, ERROR_INVALID,
                      "%s and %s must be a PEM certificate and its unencrypted key (%s)",
                      secrets->settings->tls_cert_file, secrets->settings->tls_key_file,
                      gnutls_strerror(status));
}

/* ---- Files ----------------------------------------------------------------------------------- */

/* Linux gives no lease on such a file. It tells only the file's owner and root. */
static bool is_open_for_writing(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    /* A writer that comes during the lease raises a signal, and this one is ignored. */
    bool is_open =
        fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    close(fd);
    return is_open;
}

static bool read_file(struct text *file, const char *path, bool is_replacement, struct error *error)
{
    /* Asked first, since a writer may finish just after the read. */
    bool has_writer = is_replacement && is_open_for_writing(path);
    if (!utf8_read_file(file, path, MAX_FILE_BYTES, error))
        return false;
    return !has_writer || !ends_in_mid_line(file) ||
           error_fail(error, ERROR_INVALID,
                      "%s seems half-written: it is open for writing, and has no final line break",
                      path);
}

static void reading_free(struct reading *reading)
{
    for (int i = 0; i < MAX_FILES; i++)
        text_free(&reading->files[i]);
}

/* Returns whether it found what it found the last time. */
static bool look(struct secret *secret, bool is_replacement)
{
    struct reading now = {0};
    bool is_same = true, ok = true;
    for (int i = 0; i < MAX_FILES && secret->paths[i]; i++) {
        ok = ok && read_file(&now.files[i], secret->paths[i], is_replacement, &now.error);
        is_same &= strcmp(text_string(&now.files[i]), text_string(&secret->last.files[i])) == 0;
    }
    is_same &= strcmp(now.error.message, secret->last.error.message) == 0;
    reading_free(&secret->last);
    secret->last = now;
    secret->is_tried &= is_same;
    return is_same;
}

static bool try_last(struct secrets *secrets, struct secret *secret, struct error *error)
{
    secret->is_tried = true;
    if (!*secret->last.error.message)
        return secret->install(secrets, secret->last.files, error);
    *error = secret->last.error;
    return false;
}

void secrets_refresh(struct secrets *secrets, bool is_forced)
{
    for (int i = 0; i < COUNT_OF(secrets->each); i++) {
        struct secret *secret = &secrets->each[i];
        if (!secret->paths[0])
            continue;
        bool has_settled = look(secret, true);
        if (!is_forced && (!has_settled || secret->is_tried))
            continue;
        struct error error = {0};
        if (try_last(secrets, secret, &error))
            log_printf(LOG_INFO, "reloaded the %s from %s", secret->name, secret->paths[0]);
        else
            log_printf(LOG_ERROR, "keeping the old %s: %s", secret->name, error.message);
    }
}

static bool read_first(struct secrets *secrets, struct error *error)
{
    if (!secrets->settings->tls_cert_file != !secrets->settings->tls_key_file)
        return error_fail(error, ERROR_INVALID, "--tls-cert-file and --tls-key-file go together");
    for (int i = 0; i < COUNT_OF(secrets->each); i++) {
        struct secret *secret = &secrets->each[i];
        look(secret, false);
        if (secret->paths[0] && !try_last(secrets, secret, error))
            return error_wrap(error, "cannot use the %s", secret->name);
    }
    return true;
}

struct secrets *secrets_read(const struct settings *settings, struct error *error)
{
    struct secrets *secrets = malloc(sizeof *secrets);
    if (!secrets) {
        error_no_memory(error);
        return NULL;
    }
    *secrets = (struct secrets){
        settings,
        {{"keys", {settings->api_key_file}, install_keys},
         {"certificate", {settings->tls_cert_file, settings->tls_key_file}, install_certificate}},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (read_first(secrets, error))
        return secrets;
    secrets_free(secrets);
    return NULL;
}

void secrets_free(struct secrets *secrets)
{
    if (!secrets)
        return;
    for (int i = 0; i < COUNT_OF(secrets->each); i++)
        reading_free(&secrets->each[i].last);
    text_free(&secrets->key_file);
    text_free(&secrets->digests);
    certificate_release(secrets->certificate);
    free(secrets);
}
