/*
 * clients.c for gRPC, and as light: it writes its own frames, and decodes no headers.
 *
 *     calls PORT METHOD CONNECTIONS STREAMS SECONDS < messages > records
 *
 * Each connection keeps STREAMS unary calls under way, for SECONDS. A call that gets a message and
 * then its trailers is recorded with the status 200. A message must fit in a stream's window.
 */
#include "tests/bench/load.h"

enum { DATA, HEADERS, RST_STREAM = 3, SETTINGS, WINDOW_UPDATE = 8 };
enum { END_STREAM = 1, ACK = 1, END_HEADERS = 4 };
enum { HEAD_BYTES = 9, PREFIX_BYTES = 5, FRAME_BYTES = 16384, BUFFER_BYTES = 128 << 10 };
enum { MAX_STREAMS = 512, WINDOW_BYTES = 1 << 30 };

struct connection {
    int fd, call_count;
    uint32_t next_id;
    size_t unread_bytes, unanswered_bytes;
    struct open_call {
        uint32_t id;
        struct record record;
    } calls[MAX_STREAMS];
    char unread[BUFFER_BYTES];
};

static const char *method;
static char out[BUFFER_BYTES];
static size_t out_bytes;
static int64_t end_ns;
static int busy_count;

/* ---- Writing --------------------------------------------------------------------------------- */

static void flush(const struct connection *connection)
{
    if (out_bytes && send(connection->fd, out, out_bytes, MSG_NOSIGNAL) != (ssize_t)out_bytes)
        err(1, "cannot send");
    out_bytes = 0;
}

static void put(const void *bytes, size_t size)
{
    memcpy(out + out_bytes, bytes, size);
    out_bytes += size;
}

static void put_word(uint32_t word)
{
    put(&(uint32_t){htonl(word)}, sizeof word);
}

static void put_head(const struct connection *connection, size_t size, int type, char flags,
                     uint32_t id)
{
    if (out_bytes + HEAD_BYTES + size > sizeof out)
        flush(connection);
    put_word((uint32_t)size << 8 | type);
    put(&flags, 1);
    put_word(id);
}

/* As gRPC's own clients do, it spells its headers once, and then names them by their places. */
static void put_headers(const struct connection *connection, uint32_t id)
{
    char block[256] = "\x83\x86\xc1\xc0\xbf\xbe";
    if (id == 1)
        snprintf(block, sizeof block,
                 "\x83\x86\x44%c%.100s\x41\x09localhost\x5f\x10%s\x40\x02te\x08trailers",
                 (int)strlen(method), method, "application/grpc");
    put_head(connection, strlen(block), HEADERS, END_HEADERS, id);
    put(block, strlen(block));
}

static void start(struct connection *connection, struct open_call *call)
{
    struct span message = load_next_request();
    *call = (struct open_call){connection->next_id, {clock_now_ns()}};
    connection->next_id += 2;
    busy_count++;
    put_headers(connection, call->id);
    for (size_t extra = PREFIX_BYTES; extra || message.size; extra = 0) {
        size_t size = message.size < FRAME_BYTES - extra ? message.size : FRAME_BYTES - extra;
        put_head(connection, extra + size, DATA, size == message.size ? END_STREAM : 0, call->id);
        if (extra) {
            put("", 1);
            put_word((uint32_t)message.size);
        }
        put(message.data, size);
        message = span_after(message, size);
    }
}

/* ---- Reading --------------------------------------------------------------------------------- */

static uint32_t word_at(const char *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return ntohl(word);
}

static void take_frame(struct connection *connection, const char *head, size_t size)
{
    int type = (uint8_t)head[3], flags = (uint8_t)head[4];
    uint32_t id = word_at(head + 5);
    if (type == SETTINGS && !(flags & ACK)) {
        put_head(connection, 0, SETTINGS, ACK, 0);
        for (int i = 0; i < connection->call_count; i++)
            start(connection, &connection->calls[i]);
        busy_count--;
    }
    struct open_call *call = connection->calls;
    while (call < connection->calls + connection->call_count && call->id != id)
        call++;
    if (!id || call == connection->calls + connection->call_count)
        return;
    if (type == DATA) {
        call->record.status = 200;
        connection->unanswered_bytes += size;
    } else if (type == RST_STREAM || (type == HEADERS && flags & END_STREAM)) {
        call->record.end_ns = clock_now_ns();
        call->record.status = type == HEADERS ? call->record.status : 0;
        fwrite(&call->record, sizeof call->record, 1, stdout);
        call->id = 0;
        busy_count--;
        if (call->record.end_ns < end_ns)
            start(connection, call);
    }
}

static void receive(struct connection *connection)
{
    ssize_t count = recv(connection->fd, connection->unread + connection->unread_bytes,
                         BUFFER_BYTES - connection->unread_bytes, 0);
    if (count <= 0)
        errx(1, "a connection broke");
    struct span rest = {connection->unread, connection->unread_bytes + count};
    for (size_t size;
         rest.size >= HEAD_BYTES && rest.size >= HEAD_BYTES + (size = word_at(rest.data) >> 8);) {
        take_frame(connection, rest.data, size);
        rest = span_after(rest, HEAD_BYTES + size);
    }
    memmove(connection->unread, rest.data, connection->unread_bytes = rest.size);
    if (connection->unanswered_bytes > WINDOW_BYTES / 2) {
        put_head(connection, 4, WINDOW_UPDATE, 0, 0);
        put_word((uint32_t)connection->unanswered_bytes);
        connection->unanswered_bytes = 0;
    }
    flush(connection);
}

/* Its calls start when the server's settings have come. */
static void greet(struct connection *connection)
{
    static const char PREFACE[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", INITIAL_WINDOW[] = {0, 4};
    put(PREFACE, strlen(PREFACE));
    put_head(connection, 6, SETTINGS, 0, 0);
    put(INITIAL_WINDOW, sizeof INITIAL_WINDOW);
    put_word(WINDOW_BYTES);
    put_head(connection, 4, WINDOW_UPDATE, 0, 0);
    put_word(WINDOW_BYTES);
    flush(connection);
    busy_count++;
}

int main(int argc, char **argv)
{
    long streams = argc == 6 ? strtol(argv[4], NULL, 10) : 0;
    if (streams < 1 || streams > MAX_STREAMS)
        errx(2, "usage: calls PORT METHOD CONNECTIONS STREAMS SECONDS < messages > records");
    method = argv[2];
    long count = strtol(argv[3], NULL, 10);
    struct connection *connections = calloc(count, sizeof *connections);
    int poller = epoll_create1(0);
    if (!connections || poller < 0)
        err(1, "cannot start");
    load_read_requests();
    end_ns = clock_now_ns() + (int64_t)(strtod(argv[5], NULL) * 1e9);
    for (struct connection *each = connections; each < connections + count; each++) {
        each->fd = load_connect((int)strtol(argv[1], NULL, 10), poller, EPOLLIN, each);
        each->call_count = (int)streams;
        each->next_id = 1;
        greet(each);
    }
    while (busy_count > 0) {
        struct epoll_event events[MAX_EVENTS];
        int ready = epoll_wait(poller, events, MAX_EVENTS, PATIENCE_S * 1000);
        if (ready <= 0)
            errx(1, "%d calls were never answered", busy_count);
        for (int i = 0; i < ready; i++)
            receive(events[i].data.ptr);
    }
    free(connections);
    return fflush(stdout) != 0;
}
