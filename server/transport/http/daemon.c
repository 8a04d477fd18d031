/* Starts and stops libmicrohttpd. */
#include "server/transport/http/http.h"

#include "server/common/log.h"
#include "server/transport/http/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The library's last complaint on this thread, which is the reason if a daemon does not start. */
static _Thread_local char complaint[256];

__attribute__((format(printf, 2, 0))) static void complain(void *context, const char *format,
                                                           va_list args)
{
    (void)context;
    vsnprintf(complaint, sizeof complaint, format, args);
    complaint[strcspn(complaint, "\n")] = '\0';
    log_printf(LOG_DEBUG, "libmicrohttpd: %s", complaint);
}

/* Paths are decoded after they are split, so that %2F and %00 cannot change their meaning. */
static size_t leave_escaped(void *context, struct MHD_Connection *connection, char *text)
{
    (void)context;
    (void)connection;
    return strlen(text);
}

/* The library wants a source of certificates, but each connection is given its own as it opens. */
static int offer_no_certificate(void)
{
    return -1;
}

static bool start_daemon(struct http_server *server, struct error *error)
{
    struct loop *loop = &server->loops[server->loop_count];
    const struct capacity *capacity = &server->crowd->capacity;
    bool has_tls = server->has_tls;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_CERT_CALLBACK, 0, (void *)offer_no_certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END},
    };
    /* The library may close the descriptor if it fails, so it gets a copy of its own. */
    int listener = fcntl(server->listener.fd, F_DUPFD_CLOEXEC, 0);
    if (listener < 0)
        return error_fail(error, ERROR_SYSTEM, "cannot listen: %s", strerror(errno));
    /* clang-format off */
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG |
            (has_tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, request_handle, server,
        MHD_OPTION_EXTERNAL_LOGGER, complain, NULL,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_NOTIFY_COMPLETED, request_end, server,
        MHD_OPTION_NOTIFY_CONNECTION, loop_notify_connection, loop,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(capacity->seats + capacity->spare),
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)server->settings->idle_timeout_s,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY_BYTES,
        /* The buffer of an upload then grows by half, which saves a third of its reads. */
        MHD_OPTION_CONNECTION_MEMORY_INCREMENT, (size_t)CONNECTION_MEMORY_BYTES,
        MHD_OPTION_ARRAY, has_tls ? tls : &tls[COUNT_OF(tls) - 1],
        MHD_OPTION_END);
    /* clang-format on */
    if (!daemon)
        return error_fail(error, ERROR_SYSTEM, "cannot start the HTTP daemon: %s", complaint);
    *loop = (struct loop){server, daemon};
    if (!loop_start(loop, error))
        return false;
    server->loop_count++;
    return true;
}

static bool start_daemons(struct http_server *server, struct error *error)
{
    int count = capacity_threads_here(server->settings);
    while (server->loop_count < (server->front.only_monitors ? 1 : count))
        if (!start_daemon(server, error))
            return false;
    return true;
}

static void warn_of_unchecked_hosts(const struct http_server *server)
{
    const struct settings *settings = server->settings;
    if (settings->allowed_hosts && (!server->listener.is_on_loopback || settings->api_key_file))
        log_printf(LOG_WARNING, "--allowed-hosts has no effect: Host is checked only on a loopback "
                                "address with no key");
}

struct http_server *http_start(struct service *service, const struct http_place *place,
                               const struct door *door, struct crowd *crowd, struct error *error)
{
    struct http_server *server = calloc(1, sizeof *server);
    if (!server) {
        error_no_memory(error);
        return NULL;
    }
    server->front.service = service;
    server->settings = service->settings;
    server->door = door;
    server->crowd = crowd;
    server->front.only_monitors = place->only_monitors;
    server->has_tls = server->settings->tls_cert_file && !server->settings->peer.has_plain_http;
    if (listener_open(&server->listener, place->host, place->port, place->flag, error) &&
        start_daemons(server, error)) {
        bool is_ipv6 = strchr(place->host, ':');
        snprintf(server->url, sizeof server->url, "%s://%s%s%s:%d",
                 server->has_tls ? "https" : "http", is_ipv6 ? "[" : "", place->host,
                 is_ipv6 ? "]" : "", server->listener.port);
        if (!place->only_monitors)
            warn_of_unchecked_hosts(server);
        return server;
    }
    http_stop(server);
    return NULL;
}

int http_port(const struct http_server *server)
{
    return server->listener.port;
}

const char *http_url(const struct http_server *server)
{
    return server->url;
}

void http_stop(struct http_server *server)
{
    if (!server)
        return;
    server->crowd->is_stopping = true;
    if (server->loop_count > 0)
        listener_await_empty_backlog(&server->listener);
    server->is_deaf = true;
    for (int i = 0; i < server->loop_count; i++)
        loop_wake(&server->loops[i]);
    listener_shut(&server->listener);
    /* The library aborts if it is stopped while a connection is suspended. */
    crowd_drain(server->crowd);
    server->is_finished = true;
    for (int i = 0; i < server->loop_count; i++)
        loop_join(&server->loops[i]);
    listener_close(&server->listener);
    free(server);
}
