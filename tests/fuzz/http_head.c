/*
 * What follows the start of a request line, sent to libmicrohttpd through a pair of sockets. A head
 * in which framing_flaw() finds nothing must be one that a plain reading of the bytes agrees with.
 */
#include "server/transport/http/server.h"
#include "tests/fuzz/fuzz.h"

#include <ctype.h>
#include <sys/socket.h>
#include <sys/un.h>

#define START "POST / HTTP/1."

enum { MAX_INPUT_BYTES = 4096 };

static struct MHD_Daemon *library;
static struct span sent;

static struct span take_line(struct span *rest)
{
    const char *feed = memchr(rest->data, '\n', rest->size);
    REQUIRE(feed);
    struct span line = {rest->data, feed - rest->data};
    *rest = span_after(*rest, line.size + 1);
    line.size -= line.size && feed[-1] == '\r';
    return line;
}

static struct span name_of(struct span line)
{
    const char *colon = memchr(line.data, ':', line.size);
    REQUIRE(colon && colon > line.data);
    REQUIRE(!memchr(line.data, '\0', line.size) && !memchr(line.data, '\r', line.size));
    for (const char *c = line.data; c < colon; c++)
        REQUIRE(isalnum((unsigned char)*c) || strchr("!#$%&'*+-.^_`|~", *c));
    return (struct span){line.data, colon - line.data};
}

static void check_head(struct span head, uint64_t name_lengths)
{
    int framing_count = 0, host_count = 0;
    take_line(&head);
    for (struct span line; (line = take_line(&head)).size;) {
        struct span name = name_of(line);
        REQUIRE(name_lengths & name_length_bit(name.size));
        framing_count +=
            span_is_any_case(name, "Content-Length") || span_is_any_case(name, "Transfer-Encoding");
        host_count += span_is_any_case(name, "Host");
    }
    REQUIRE(!head.size && framing_count <= 1 && host_count <= 1);
}

/* The limit that framing.c describes: a bare LF in a head that does not begin with such lines. */
static bool hides_gaps(struct span head)
{
    const char *first_break = head.data + strlen(START "1");
    if (MHD_VERSION >= 0x01000000 || (first_break[0] == '\n' && first_break[1]))
        return false;
    for (size_t i = 1; i < head.size; i++)
        if (head.data[i] == '\n' && head.data[i - 1] != '\r')
            return true;
    return false;
}

/* It closes the connection, so only the first head is read. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *bytes,
                              size_t *size_bytes, void **state)
{
    (void)context, (void)path, (void)bytes, (void)size_bytes, (void)state;
    uint64_t name_lengths;
    size_t head_bytes =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size;
    REQUIRE(head_bytes <= sent.size);
    struct span head = {sent.data, head_bytes};
    if (!framing_flaw(connection, method, version, &name_lengths) && !hides_gaps(head))
        check_head(head, name_lengths);
    return MHD_NO;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    static char request[sizeof START + MAX_INPUT_BYTES] = START;
    if (size_bytes > MAX_INPUT_BYTES)
        return 0;
    memcpy(request + strlen(START), bytes, size_bytes);
    sent = (struct span){request, strlen(START) + size_bytes};
    library = library
                  ?: MHD_start_daemon(MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, handle, NULL,
                                      MHD_OPTION_CONNECTION_MEMORY_LIMIT,
                                      (size_t)CONNECTION_MEMORY_BYTES, MHD_OPTION_END);
    int ends[2];
    struct sockaddr_un address = {AF_UNIX};
    REQUIRE(library && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    REQUIRE(write(ends[0], sent.data, sent.size) == (ssize_t)sent.size);
    shutdown(ends[0], SHUT_WR);
    REQUIRE(MHD_add_connection(library, ends[1], (struct sockaddr *)&address, sizeof address));
    do
        REQUIRE(MHD_run(library));
    while (MHD_get_daemon_info(library, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections);
    close(ends[0]);
    return 0;
}
