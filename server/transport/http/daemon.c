/* Starts and stops libmicrohttpd. */
#include "server/transport/http/http.h"

#include "server/common/log.h"
#include "server/transport/http/server.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    CORES_PER_THREAD = 8,
    SURPLUS_CONNECTIONS = 256, /* past the limit, which are accepted only to be refused */
    OTHER_DESCRIPTORS = 256,
    CONNECTION_MEMORY_BYTES = 32 * 1024, /* bounds the headers too */

    /* What a stop allows for a request on its way, a stalled upload, and an unread reply. */
    ARRIVAL_GRACE_MS = 50,
    STALL_GRACE_MS = 2000,
    REPLY_GRACE_MS = 5000,
};

/* ---- Listening ------------------------------------------------------------------------------- */

static bool listen_on(struct http_server *server, const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}};
    if (bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &bound.any, &(socklen_t){sizeof bound}) != 0) {
        close(fd);
        return false;
    }
    server->listener = fd;
    server->is_on_loopback = address_is_loopback(&bound.any);
    server->port = ntohs(address->ai_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
    return true;
}

static bool start_listening(struct http_server *server, struct error *error)
{
    const char *host = server->settings->host;
    char port[8];
    snprintf(port, sizeof port, "%d", (uint16_t)server->settings->port);
    struct addrinfo *addresses;
    int status =
        getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status != 0)
        return error_fail(error, ERROR_INVALID, "--host %s: %s", host, gai_strerror(status));
    const struct addrinfo *address = addresses;
    while (address && !listen_on(server, address))
        address = address->ai_next;
    if (!address)
        error_set(error, ERROR_SYSTEM, "cannot listen on %s port %s: %s%s", host, port,
                  strerror(errno), errno == EADDRINUSE ? "; choose another with --port" : "");
    freeaddrinfo(addresses);
    return server->listener >= 0;
}

/* Raises the limit on descriptors to what the connections need, or else lowers theirs. */
static void fit_connections(struct http_server *server)
{
    const int64_t reserved = SURPLUS_CONNECTIONS + OTHER_DESCRIPTORS;
    server->max_connections = server->settings->max_connections;
    rlim_t needed = server->max_connections + reserved;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed)
        return;
    limit.rlim_cur = needed < limit.rlim_max ? needed : limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur == needed)
        return;
    int64_t available = (int64_t)limit.rlim_cur;
    server->max_connections =
        min_i64(server->max_connections, max_i64(available - reserved, available / 2));
    log_printf(LOG_WARNING,
               "the process may open %" PRId64 " files, and so takes %" PRId64
               " connections; raise `ulimit -n` for more",
               available, server->max_connections);
}

/* ---- The daemons ----------------------------------------------------------------------------- */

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
    bool has_tls = server->settings->tls_cert_file != NULL;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_CERT_CALLBACK, 0, (void *)offer_no_certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    /* The library may close the descriptor if it fails, so it gets a copy of its own. */
    int listener = fcntl(server->listener, F_DUPFD_CLOEXEC, 0);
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
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)server->max_connections + SURPLUS_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)server->settings->idle_timeout_s,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY_BYTES,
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

static int thread_count(const struct settings *settings)
{
    cpu_set_t cores;
    if (settings->http_threads > 0 || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return max_i64(settings->http_threads, 1);
    return min_i64(div_up(CPU_COUNT(&cores), CORES_PER_THREAD), MAX_HTTP_THREADS);
}

static bool start_daemons(struct http_server *server, struct error *error)
{
    for (int count = thread_count(server->settings); server->loop_count < count;)
        if (!start_daemon(server, error))
            return false;
    return true;
}

static void warn_of_unchecked_hosts(const struct http_server *server)
{
    const struct settings *settings = server->settings;
    if (settings->allowed_hosts && (!server->is_on_loopback || settings->api_key_file))
        log_printf(LOG_WARNING, "--allowed-hosts has no effect: Host is checked only on a loopback "
                                "address with no key");
}

struct http_server *http_start(struct service *service, const struct door *door,
                               struct error *error)
{
    struct http_server *server = calloc(1, sizeof *server);
    if (!server) {
        error_no_memory(error);
        return NULL;
    }
    server->front.service = service;
    server->settings = service->settings;
    server->door = door;
    server->listener = -1;
    server->id_prefix = (uint32_t)clock_read_ns(CLOCK_REALTIME);
    fit_connections(server);
    if (start_listening(server, error) && start_daemons(server, error)) {
        warn_of_unchecked_hosts(server);
        return server;
    }
    http_stop(server);
    return NULL;
}

int http_port(const struct http_server *server)
{
    return server->port;
}

/* ---- Stopping -------------------------------------------------------------------------------- */

static bool expects_more(const struct http_server *server)
{
    int64_t quiet_ms = (clock_now_ns() - server->last_activity_ns) / 1000000;
    return server->running_count > 0 || (server->sending_count > 0 && quiet_ms < REPLY_GRACE_MS) ||
           (server->open_count > 0 && quiet_ms < STALL_GRACE_MS) ||
           (server->connection_count > 0 && quiet_ms < ARRIVAL_GRACE_MS);
}

static const struct timespec PAUSE = {.tv_nsec = 2000000};

/* Closing the listener resets the connections in its backlog, whose clients have already sent. */
static void await_empty_backlog(const struct http_server *server)
{
    int64_t deadline_ns = clock_now_ns() + STALL_GRACE_MS * INT64_C(1000000);
    struct pollfd listener = {server->listener, POLLIN};
    while (server->loop_count && poll(&listener, 1, 0) > 0 && clock_now_ns() < deadline_ns)
        nanosleep(&PAUSE, NULL);
}

/* The library aborts if it is stopped while a connection is suspended. */
static void drain(struct http_server *server)
{
    server->last_activity_ns = clock_now_ns();
    while (expects_more(server))
        nanosleep(&PAUSE, NULL);
    server->is_closed = true;
    while (server->running_count > 0)
        nanosleep(&PAUSE, NULL);
}

void http_stop(struct http_server *server)
{
    if (!server)
        return;
    server->is_stopping = true;
    await_empty_backlog(server);
    server->is_deaf = true;
    for (int i = 0; i < server->loop_count; i++)
        loop_wake(&server->loops[i]);
    if (server->listener >= 0)
        shutdown(server->listener, SHUT_RDWR); /* or new clients would wait in its backlog */
    drain(server);
    server->is_finished = true;
    for (int i = 0; i < server->loop_count; i++)
        loop_join(&server->loops[i]);
    if (server->listener >= 0)
        close(server->listener);
    free(server);
}
