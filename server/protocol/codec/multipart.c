#include "server/protocol/codec/multipart.h"

#include "server/common/header.h"

bool is_multipart(const char *content_type)
{
    return content_type && strncasecmp(content_type, "multipart/", strlen("multipart/")) == 0;
}

/* Takes a line off the front, whichever way it ends. False if it has no end. */
static bool take_line(struct span *rest, struct span *line)
{
    const char *feed = memchr(rest->data, '\n', rest->size);
    if (!feed)
        return false;
    *line = (struct span){rest->data, feed - rest->data};
    *rest = span_after(*rest, line->size + 1);
    *line = span_trim(*line);
    return true;
}

/* Takes everything up to the next boundary, and that too. */
static bool take_content(struct multipart *multipart, struct span *content)
{
    struct span rest = multipart->rest;
    const char *found =
        memmem(rest.data, rest.size, multipart->delimiter, multipart->delimiter_bytes);
    if (!found)
        return false;
    *content = (struct span){rest.data, found - rest.data};
    multipart->rest = span_after(rest, content->size + multipart->delimiter_bytes);
    content->size -= content->size && found[-1] == '\r';
    return true;
}

bool multipart_start(struct multipart *multipart, const char *content_type, struct span body,
                     struct error *error)
{
    struct span boundary = header_parameter(span_of(content_type), "boundary"), preamble;
    if (!boundary.size || boundary.size > MAX_BOUNDARY_BYTES)
        return error_fail(error, ERROR_INVALID,
                          "the multipart Content-Type has no valid boundary; let the client's "
                          "library set that header");
    memcpy(mempcpy(multipart->delimiter, "\n--", 3), boundary.data, boundary.size);
    multipart->delimiter_bytes = boundary.size + 3;

    /* The first boundary needs no line break before it. */
    size_t first_bytes = multipart->delimiter_bytes - 1;
    bool at_start =
        body.size >= first_bytes && memcmp(body.data, multipart->delimiter + 1, first_bytes) == 0;
    multipart->rest = span_after(body, at_start ? first_bytes : 0);
    return at_start || take_content(multipart, &preamble) ||
           error_fail(error, ERROR_INVALID, "the multipart boundary '%.*s' is not in the body",
                      SPAN_QUOTE(boundary));
}

static bool take_headers(struct span *rest, struct part *part)
{
    static const char disposition[] = "Content-Disposition:";
    for (struct span line; take_line(rest, &line);) {
        if (!line.size)
            return true;
        if (line.size >= strlen(disposition) &&
            strncasecmp(line.data, disposition, strlen(disposition)) == 0) {
            part->name = header_parameter(line, "name");
            part->filename = header_parameter(line, "filename");
        }
    }
    return false;
}

bool multipart_next(struct multipart *multipart, struct part *part, struct error *error)
{
    error->code = ERROR_NONE;
    if (span_starts(multipart->rest, "--"))
        return false;
    *part = (struct part){span_of(""), span_of("")};
    struct span padding;
    return (take_line(&multipart->rest, &padding) && take_headers(&multipart->rest, part) &&
            take_content(multipart, &part->content)) ||
           error_fail(error, ERROR_INVALID, "the multipart body ends before its last boundary");
}
