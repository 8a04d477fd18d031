/* inferd health: the least of an HTTP client, for a container that has no curl and no shell. */
#include "server/commands/command.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_URL_BYTES = 512, MAX_REPLY_BYTES = 1024 };

struct health_options {
    const char *url_file;
    int64_t timeout_s;
};

struct address {
    char host[256], port[6];
    bool has_tls;
};

struct reply {
    char text[MAX_REPLY_BYTES + 1];
    size_t length;
};

static const char REQUEST[] =
    "GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";

static bool parse_url(const char *url, struct address *address, struct error *error)
{
    address->has_tls = strncmp(url, "https", 5) == 0;
    const char *rest = strncmp(url, "http", 4) == 0 ? url + 4 + address->has_tls : "";
    int length = 0;
    if (sscanf(rest, "://[%255[^]]]:%5[0-9]%n", address->host, address->port, &length) == 2 ||
        sscanf(rest, "://%255[^:/]:%5[0-9]%n", address->host, address->port, &length) == 2) {
        rest += length + (rest[length] == '/');
        if (!rest[strspn(rest, "\r\n")] && strtol(address->port, NULL, 10) <= UINT16_MAX)
            return true;
    }
    return error_fail(error, ERROR_INVALID, "\"%.80s\" is not a URL such as http://HOST:PORT", url);
}

static bool find_server(const struct invocation *invocation, struct address *address,
                        struct error *error)
{
    const struct health_options *options = invocation->options;
    if (invocation->operands.count && options->url_file)
        return error_fail(error, ERROR_INVALID, "give a URL or --url-file, and not both");
    if (invocation->operands.count)
        return parse_url(invocation->operands.items[0], address, error);
    if (!options->url_file)
        return parse_url("http://127.0.0.1:" DEFAULT_PORT, address, error);
    struct text url = {0};
    bool ok = text_read_file(&url, options->url_file, MAX_URL_BYTES, error) &&
              parse_url(text_string(&url), address, error);
    text_free(&url);
    return ok;
}

/* A socket, or -1. Linux takes a wildcard, such as 0.0.0.0, for the loopback address. */
static int connect_to(const struct address *address, struct error *error)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    /* No name means loopback, even on a system that has no /etc/hosts. */
    const char *host = strcmp(address->host, "localhost") == 0 ? NULL : address->host;
    int fd = -1, status = getaddrinfo(host, address->port, &hints, &found);
    if (status != 0) {
        error_set(error, ERROR_NOT_FOUND, "%s: %s", address->host, gai_strerror(status));
        return -1;
    }
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        fd = socket(each->ai_family, SOCK_STREAM, 0);
        if (fd >= 0 && connect(fd, each->ai_addr, each->ai_addrlen) == 0)
            break;
        error_set(error, ERROR_SYSTEM, "cannot connect to %s port %s: %s", address->host,
                  address->port, strerror(errno));
        if (fd >= 0)
            close(fd);
        fd = -1;
    }
    freeaddrinfo(found);
    return fd;
}

static void ask_plainly(int fd, struct reply *reply)
{
    ssize_t count = write(fd, REQUEST, strlen(REQUEST));
    while (count > 0 &&
           (count = read(fd, reply->text + reply->length, MAX_REPLY_BYTES - reply->length)) > 0)
        reply->length += count;
}

/* The certificate is not checked: it is for a public name, and the request holds no secret. */
static void ask_over_tls(int fd, struct reply *reply)
{
    gnutls_session_t session;
    gnutls_certificate_credentials_t credentials;
    if (gnutls_certificate_allocate_credentials(&credentials) < 0)
        return;
    if (gnutls_init(&session, GNUTLS_CLIENT) == 0) {
        gnutls_transport_set_int(session, fd);
        bool is_open = gnutls_set_default_priority(session) == 0 &&
                       gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials) == 0 &&
                       gnutls_handshake(session) == 0 &&
                       gnutls_record_send(session, REQUEST, strlen(REQUEST)) > 0;
        while (is_open && reply->length < MAX_REPLY_BYTES) {
            ssize_t count = gnutls_record_recv(session, reply->text + reply->length,
                                               MAX_REPLY_BYTES - reply->length);
            reply->length += max_i64(count, 0);
            is_open = count > 0 || count == GNUTLS_E_AGAIN; /* as after a session ticket */
        }
        gnutls_deinit(session);
    }
    gnutls_certificate_free_credentials(credentials);
}

/* Prints the body, which says why a server is not ready. */
static bool judge(const struct reply *reply, bool has_tls, struct error *error)
{
    char status[4];
    const char *body = strstr(reply->text, "\r\n\r\n");
    if (!body || sscanf(reply->text, "HTTP/1.%*c %3[0-9]", status) != 1)
        return error_fail(error, ERROR_SYSTEM, "the server does not answer in %s",
                          has_tls ? "HTTPS" : "plain HTTP");
    struct text text = {0};
    text_puts(&text, body + 4);
    return command_print_text(&text, error) &&
           (strcmp(status, "200") == 0 ||
            error_fail(error, ERROR_BUSY, "the server is not ready: status %s", status));
}

static void give_up(int number)
{
    static const char message[] = "inferd: the server did not answer within --timeout-s\n";
    (void)number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

static bool health(const struct invocation *invocation, struct error *error)
{
    const struct health_options *options = invocation->options;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGALRM, give_up);
    alarm(options->timeout_s);

    struct address address;
    int fd = find_server(invocation, &address, error) ? connect_to(&address, error) : -1;
    if (fd < 0)
        return false;
    struct reply reply = {0};
    (address.has_tls ? ask_over_tls : ask_plainly)(fd, &reply);
    close(fd);
    alarm(0);
    return judge(&reply, address.has_tls, error);
}

const struct command HEALTH_COMMAND = {
    .name = "health",
    .operands = "[URL]",
    .summary = "Exit with 0 if a server is ready, by default http://127.0.0.1:" DEFAULT_PORT,
    .max_operands = 1,
    .options =
        (const struct option_spec[]){
            {OPTION(struct health_options, url_file), OPTION_STRING, NULL,
             "Read the URL from the file that serve --url-file wrote", .placeholder = "FILE"},
            {OPTION(struct health_options, timeout_s), OPTION_INT, "10",
             "How long to wait for the answer", 1, 3600},
            {0},
        },
    .options_bytes = sizeof(struct health_options),
    .is_client = true,
    .run = health,
};
