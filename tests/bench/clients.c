/*
 * A load generator for the loopback interface, light enough to share two cores with the server.
 *
 *     clients PORT CONNECTIONS RATE SECONDS MAX_REQUESTS < requests > records
 *
 * `requests` holds whole HTTP requests, each after its length as a uint32_t; they are sent in turn.
 * With a RATE of 0, each connection asks again as soon as it is answered. Otherwise requests arrive
 * at that rate, answered or not. It stops sending after SECONDS, MAX_REQUESTS or a SIGTERM, waits
 * for the answers, and has then written a `struct record` for each request.
 */
#include "tests/bench/load.h"

#include <errno.h>
#include <signal.h>

enum { HEAD_BYTES = 1024 };

struct connection {
    int fd;
    struct connection *next_idle;
    const char *unsent;
    size_t unsent_bytes, received_bytes, expected_bytes;
    char head[HEAD_BYTES + 1];
    struct record record;
};

static int port, poller, busy_count;
static struct connection *idle;
static volatile sig_atomic_t is_stopped;

static void stop(int number)
{
    is_stopped = number;
}

static void finish(struct connection *connection, bool is_whole)
{
    static const char VERSION[] = "\"model_version\":\"";
    struct record *record = &connection->record;
    const char *version = strstr(connection->head, VERSION);
    record->end_ns = clock_now_ns();
    record->status = is_whole ? (int)strtol(connection->head + strlen("HTTP/1.1"), NULL, 10) : 0;
    record->version = version ? (int)strtol(version + strlen(VERSION), NULL, 10) : 0;
    fwrite(record, sizeof *record, 1, stdout);
    if (!is_whole || strstr(connection->head, "Connection: close")) {
        close(connection->fd);
        connection->fd = -1;
    }
    *connection = (struct connection){connection->fd, idle};
    idle = connection;
    busy_count--;
}

/* A failure shows as the end of the reply. */
static void send_more(struct connection *connection)
{
    for (ssize_t sent; connection->unsent_bytes > 0; connection->unsent_bytes -= sent) {
        sent = send(connection->fd, connection->unsent, connection->unsent_bytes,
                    MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0)
            return;
        connection->unsent += sent;
    }
}

static void take(struct connection *connection, const char *bytes, size_t size)
{
    size_t before = connection->received_bytes, tail = sizeof connection->record.tail;
    if (before < HEAD_BYTES)
        memcpy(connection->head + before, bytes,
               size < HEAD_BYTES - before ? size : HEAD_BYTES - before);
    size_t fresh = size < tail ? size : tail;
    memmove(connection->record.tail, connection->record.tail + fresh, tail - fresh);
    memcpy(connection->record.tail + tail - fresh, bytes + size - fresh, fresh);
    connection->received_bytes += size;

    static const char LENGTH[] = "\r\nContent-Length:";
    const char *end = connection->expected_bytes ? NULL : strstr(connection->head, "\r\n\r\n");
    const char *length = end ? strcasestr(connection->head, LENGTH) : NULL;
    if (length)
        connection->expected_bytes =
            end + 4 - connection->head + strtoul(length + strlen(LENGTH), NULL, 10);
}

static void receive_more(struct connection *connection)
{
    static char bytes[1 << 18];
    ssize_t size;
    while ((size = recv(connection->fd, bytes, sizeof bytes, MSG_DONTWAIT)) > 0) {
        take(connection, bytes, size);
        if (connection->received_bytes == connection->expected_bytes) {
            finish(connection, true);
            return;
        }
    }
    if (size == 0 || errno != EAGAIN)
        finish(connection, false);
}

static void start(int64_t due_ns)
{
    struct connection *connection = idle;
    if (!connection) {
        fwrite(&(struct record){due_ns, due_ns}, sizeof(struct record), 1, stdout);
        return;
    }
    idle = connection->next_idle;
    busy_count++;
    if (connection->fd < 0)
        connection->fd = load_connect(port, poller, EPOLLIN | EPOLLOUT | EPOLLET, connection);
    struct span request = load_next_request();
    connection->unsent = request.data;
    connection->unsent_bytes = request.size;
    connection->record.start_ns = due_ns;
    send_more(connection);
}

static void poll_until(int64_t time_ns)
{
    struct epoll_event events[MAX_EVENTS];
    int64_t wait_ms = (time_ns - clock_now_ns() + 999999) / 1000000;
    int count = epoll_wait(poller, events, MAX_EVENTS, wait_ms > 0 ? (int)wait_ms : 0);
    for (int i = 0; i < count; i++) {
        struct connection *connection = events[i].data.ptr;
        send_more(connection);
        if (connection->record.start_ns && events[i].events & ~EPOLLOUT)
            receive_more(connection);
    }
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: clients PORT CONNECTIONS RATE SECONDS MAX_REQUESTS < requests > records");
    port = (int)strtol(argv[1], NULL, 10);
    long connection_count = strtol(argv[2], NULL, 10), max_requests = strtol(argv[5], NULL, 10);
    double rate = strtod(argv[3], NULL), seconds = strtod(argv[4], NULL);
    struct connection *connections = calloc(connection_count, sizeof *connections);
    if (!connections || (poller = epoll_create1(0)) < 0)
        err(1, "cannot start");
    for (long i = 0; i < connection_count; idle = &connections[i++])
        connections[i] = (struct connection){-1, idle};
    load_read_requests();
    signal(SIGTERM, stop);

    int64_t first_ns = clock_now_ns(), end_ns = first_ns + (int64_t)(seconds * 1e9);
    for (long sent = 0; sent < max_requests && !is_stopped;) {
        int64_t now_ns = clock_now_ns();
        int64_t due_ns = rate > 0 ? first_ns + (int64_t)((double)sent * 1e9 / rate)
                         : idle   ? now_ns
                                  : end_ns;
        if (now_ns >= end_ns)
            break;
        if (due_ns > now_ns) {
            poll_until(due_ns < end_ns ? due_ns : end_ns);
        } else {
            start(due_ns);
            sent++;
        }
    }
    end_ns = clock_now_ns() + PATIENCE_S * INT64_C(1000000000);
    while (busy_count > 0 && clock_now_ns() < end_ns)
        poll_until(end_ns);
    if (busy_count > 0)
        errx(1, "%d requests were never answered", busy_count);
    free(connections);
    return fflush(stdout) != 0;
}
