/*
 * Where a request ends must be beyond doubt. If a proxy in front read it another way, what it took
 * for a body would run here as a request that it never saw.
 */
#include "server/transport/http/server.h"

struct head {
    const char *flaw;
    int length_count, coding_count, host_count;
    bool is_chunked;
    uint64_t name_lengths;

    const char *line_end;  /* of the last line */
    ptrdiff_t break_bytes; /* between lines: 2, or 1 from a client that sends no CR */
    bool has_gap;
};

static bool is_token(struct span name)
{
    for (size_t i = 0; i < name.size; i++) {
        char c = name.data[i], small = (char)(c | 0x20);
        if ((small < 'a' || small > 'z') && c != '-' &&
            (!c || !strchr("0123456789!#$%&'*+.^_`|~", c)))
            return false;
    }
    return name.size > 0;
}

/*
 * Before 1.0 the library joins a folded line to the header's name, cuts a line at a NUL, and ends
 * the head at a line with no name, all in silence. It parses in place, so each leaves a gap.
 */
static void follow_line(struct head *head, const char *name, const char *line_end)
{
    ptrdiff_t break_bytes = name - head->line_end;
    head->break_bytes = head->break_bytes ?: break_bytes;
    head->has_gap |= break_bytes != head->break_bytes || break_bytes > 2;
    head->line_end = line_end;
}

/*
 * Line ends have become NULs. So has a lone colon, and where that or a NUL stands in the place of a
 * CR, nothing is left to tell them apart.
 */
static bool has_gap(const struct head *head, const char *end)
{
    ptrdiff_t rest = end - head->line_end;
    return MHD_VERSION < 0x01000000 &&
           (head->has_gap || (head->break_bytes ? rest != 2 * head->break_bytes : rest > 4) ||
            memcmp(head->line_end, "\0\0\0", rest) != 0);
}

static enum MHD_Result read_header(void *context, enum MHD_ValueKind kind, const char *key,
                                   const char *value)
{
    (void)kind;
    struct head *head = context;
    struct span name = span_of(key);
    const char *line_end = strchrnul(value, '\r');
    follow_line(head, key, line_end);
    if (!is_token(name))
        head->flaw = "a header's name has a space, or another character that it may not have";
    if (*line_end)
        head->flaw = "a header's value has a carriage return";
    head->name_lengths |= name_length_bit(name.size);
    head->host_count += span_is_any_case(name, "Host");
    head->length_count += span_is_any_case(name, "Content-Length");
    if (span_is_any_case(name, "Transfer-Encoding")) {
        head->coding_count++;
        head->is_chunked = strcasecmp(value, "chunked") == 0;
    }
    return MHD_YES;
}

const char *framing_flaw(struct MHD_Connection *connection, const char *method, const char *version,
                         uint64_t *name_lengths)
{
    struct head head = {.line_end = version + strlen(version)};
    MHD_get_connection_values(connection, MHD_HEADER_KIND, read_header, &head);
    size_t head_bytes =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size;
    *name_lengths = head.name_lengths;
    if (head.flaw)
        return head.flaw;
    if (has_gap(&head, method + head_bytes))
        return "a header is folded, has no name, holds a NUL, or ends unlike the others";
    if (head.length_count + head.coding_count > 1)
        return "send one Content-Length or one Transfer-Encoding, and no more";
    if (head.coding_count && (!head.is_chunked || strcmp(version, MHD_HTTP_VERSION_1_0) == 0))
        return "the only Transfer-Encoding is chunked, and it needs HTTP/1.1";
    return head.host_count > 1 ? "send one Host, and no more" : NULL;
}
