#include "server/protocol/codec/compression.h"

#include "server/common/header.h"

#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

enum { STEP_BYTES = 1 << 20, GZIP_WRAPPER = 16, EITHER_WRAPPER = 32 };

static const char *const NAMES[] = {"identity", "gzip", "deflate"};

enum coding coding_from_name(struct span name)
{
    for (enum coding coding = 0; coding < CODING_UNKNOWN; coding++)
        if (span_is_any_case(name, NAMES[coding]))
            return coding;
    return span_is_any_case(name, "x-gzip") ? CODING_GZIP : CODING_UNKNOWN;
}

const char *coding_name(enum coding coding)
{
    return NAMES[coding];
}

enum coding coding_accepted(const char *header)
{
    enum coding best = CODING_IDENTITY;
    double best_weight = 0;
    for (struct span rest = span_of(header), item, name; header_next(&rest, ',', &item);) {
        enum coding coding = header_next(&item, ';', &name) ? coding_from_name(name) : best;
        struct span q = header_parameter(item, "q");
        double weight = q.size ? strtod(q.data, NULL) : 1;
        if (coding != CODING_UNKNOWN && weight > best_weight) {
            best = coding;
            best_weight = weight;
        }
    }
    return best;
}

/* Runs one step of either direction, from the front of `in` onto the end of `out`. */
static int step(z_stream *stream, bool inflating, struct span *in, struct text *out)
{
    size_t in_bytes = min_i64(in->size, STEP_BYTES);
    size_t out_bytes = min_i64(in->size + out->length + 256, STEP_BYTES);
    stream->next_in = (const Bytef *)in->data;
    stream->avail_in = in_bytes;
    stream->next_out = (Bytef *)text_reserve(out, out_bytes);
    stream->avail_out = out_bytes;
    if (!stream->next_out)
        return Z_MEM_ERROR;
    int status = inflating ? inflate(stream, Z_NO_FLUSH)
                           : deflate(stream, in_bytes == in->size ? Z_FINISH : Z_NO_FLUSH);
    *in = span_after(*in, in_bytes - stream->avail_in);
    text_commit(out, out_bytes - stream->avail_out);
    return status;
}

bool compression_inflate(struct span bytes, size_t max_bytes, struct text *out, struct error *error)
{
    z_stream stream = {0};
    size_t start = out->length;
    int status = inflateInit2(&stream, MAX_WBITS + EITHER_WRAPPER);
    while (status == Z_OK && out->length - start <= max_bytes) {
        status = step(&stream, true, &bytes, out);
        if (status == Z_STREAM_END && bytes.size) /* gzip may have several members */
            status = inflateReset(&stream);
    }
    const char *cause = stream.msg ? stream.msg : "it is cut off";
    inflateEnd(&stream);
    if (out->length - start > max_bytes)
        return error_fail(error, ERROR_LIMIT,
                          "the body inflates to more than %zu bytes (--max-body-bytes)", max_bytes);
    if (status == Z_MEM_ERROR)
        return error_no_memory(error);
    return status == Z_STREAM_END ||
           error_fail(error, ERROR_INVALID, "the body is not valid gzip or deflate: %s", cause);
}

bool compression_deflate(struct span bytes, enum coding coding, struct text *out,
                         struct error *error)
{
    /* Clearing tables of the usual size would cost more than compressing a small reply. */
    int window_bits = bytes.size < 4096 ? 12 : MAX_WBITS;
    z_stream stream = {0};
    int status = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                              window_bits + (coding == CODING_GZIP ? GZIP_WRAPPER : 0),
                              window_bits - 7, Z_DEFAULT_STRATEGY);
    while (status == Z_OK)
        status = step(&stream, false, &bytes, out);
    deflateEnd(&stream);
    return status == Z_STREAM_END || error_no_memory(error);
}
