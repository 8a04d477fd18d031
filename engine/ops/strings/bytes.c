/* Operators that measure, cut, join and decode strings as bytes. */
#include "engine/base/base64.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/strings/strings.h"

#include <inttypes.h>

static bool run_concat(const struct call *call)
{
    struct walk walk;
    for (walk_start_inputs(&walk, call, 1); walk_next(&walk);) {
        struct span a = input_strings(call, 0)[walk.at[0]], b = input_strings(call, 1)[walk.at[1]];
        struct span *y = (struct span *)call->out[0]->data + walk.position;
        *y = a.size ? a : b;
        if (!a.size || !b.size)
            continue;
        char *room = call_goes_on(call) ? string_make(call, a.size + b.size, y) : NULL;
        if (!room)
            return false;
        memcpy(mempcpy(room, a.data, a.size), b.data, b.size);
    }
    return true;
}

/* ---- Lengths and parts ----------------------------------------------------------------------- */

static int64_t length_of(struct span x, bool in_characters)
{
    return in_characters ? span_count_characters(x) : (int64_t)x.size;
}

static bool measure(const struct call *call, const void *in_characters, struct span x, void *y)
{
    (void)call;
    *(int32_t *)y = (int32_t)length_of(x, *(const bool *)in_characters);
    return true;
}

static bool run_length(const struct call *call)
{
    return strings_map(call, measure, &(bool){attr_int(call->node, "in_characters")});
}

/* The bytes of the first `count` units, or of all that there are. */
static size_t prefix_bytes(struct span x, int64_t count, bool in_characters)
{
    if (!in_characters)
        return min_i64(count, (int64_t)x.size);
    size_t size = 0;
    for (; count > 0 && size < x.size; count--)
        while (++size < x.size && (x.data[size] & 0xC0) == 0x80)
            continue;
    return size;
}

static bool run_substring(const struct call *call)
{
    bool in_characters = attr_int(call->node, "in_characters");
    struct walk walk;
    for (walk_start_inputs(&walk, call, 1); walk_next(&walk);) {
        struct span x = input_strings(call, 0)[walk.at[0]];
        int64_t start = tensor_get_int(call->in[1], walk.at[1]);
        int64_t count = tensor_get_int(call->in[2], walk.at[2]);
        int64_t length = length_of(x, in_characters);
        if (!call_goes_on(call))
            return false;
        if (start < -length || start > length)
            return call_fail(call, "position %" PRId64 " is out of range for \"%s\"", start,
                             string_shown(x));
        if (x.size > 0)
            x = span_after(x, prefix_bytes(x, start < 0 ? start + length : start, in_characters));
        if (count >= 0)
            x.size = prefix_bytes(x, count, in_characters);
        ((struct span *)call->out[0]->data)[walk.position] = x;
    }
    return true;
}

/* ---- Base64, in the alphabet of URLs --------------------------------------------------------- */

static bool decode_base64(const struct call *call, const void *context, struct span x, void *y)
{
    (void)context;
    if (string_is_made_up(x.data))
        return memcpy(y, &x, sizeof x);
    for (const char *other = "+/:\n\r\t "; *other; other++)
        if (memchr(x.data, *other, x.size))
            return call_fail(call, "the model takes base64 in the alphabet of URLs, with - and _ "
                                   "for + and /, and with no white space");
    struct arena arena = {0};
    struct span bytes;
    bool ok = base64_decode(x, &arena, &bytes, call->error) && string_keep(call, bytes, y);
    arena_free(&arena);
    return ok;
}

static bool encode_base64(const struct call *call, const void *is_padded, struct span x, void *y)
{
    struct text text = {0};
    base64_encode(x, &text);
    for (size_t i = 0; i < text.length; i++)
        text.data[i] = text.data[i] == '+' ? '-' : text.data[i] == '/' ? '_' : text.data[i];
    size_t size = *(const bool *)is_padded ? text.length : strcspn(text_string(&text), "=");
    bool ok = text.failed ? error_no_memory(call->error)
                          : string_keep(call, (struct span){text.data, size}, y);
    text_free(&text);
    return ok;
}

static bool run_base64(const struct call *call)
{
    return strings_map(call, call->node->op->variant ? encode_base64 : decode_base64,
                       &(bool){attr_int(call->node, "pad")});
}

/* ---- DecodeRaw: the bytes of each string are the numbers of a new last axis ------------------ */

static bool infer_raw(const struct call *call)
{
    int64_t size = attr_int(call->node, "size"), item = (int64_t)dtype_size(call->out[0]->dtype);
    struct shape *shape = &call->out[0]->shape;
    if (!expect_rank(call, 0, "the input", 0, MAX_RANK - 1))
        return false;
    if (item == 0 || size < 0 || size % item != 0)
        return call_fail(call, "%" PRId64 " bytes are no whole number of elements", size);
    *shape = call->in[0]->shape;
    shape->dims[shape->rank++] = size ? size / item : DIM_UNKNOWN;
    return true;
}

/* With a `size`, each string is cut to it, or filled with zeros. */
static bool run_raw(const struct call *call)
{
    const struct span *x = input_strings(call, 0);
    struct tensor *y = call->out[0];
    int64_t count = tensor_count(call->in[0]);
    size_t fixed = attr_int(call->node, "size"), size = fixed || !count ? fixed : x->size;
    size_t item = dtype_size(y->dtype);
    if (size % item != 0)
        return call_fail(call, "%zu bytes are no whole number of %s", size, dtype_name(y->dtype));
    struct shape shape = y->shape;
    shape.dims[shape.rank - 1] = (int64_t)(size / item);
    if (!call_allocate(call, 0, &shape))
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (!fixed && x[i].size != size)
            return call_fail(call, "string %" PRId64 " has %zu bytes, and the first has %zu", i,
                             x[i].size, size);
        char *row = memset((char *)y->data + i * size, 0, size);
        if (x[i].size > 0)
            memcpy(row, x[i].data, min_i64(x[i].size, size));
    }
    for (int64_t i = 0; y->dtype == DTYPE_BOOL && i < tensor_count(y); i++)
        ((uint8_t *)y->data)[i] = ((uint8_t *)y->data)[i] != 0;
    return true;
}

static int batch_raw(const struct node *node, int input, int axis, int output)
{
    (void)input, (void)output;
    return attr_int(node, "size") ? axis : BATCH_MIXED;
}

const struct op bytes_ops[] = {
    {"StringConcat", "s s -> s", .flags = OP_ELEMENTWISE | OP_MAKES_STRINGS, .run = run_concat},
    {"StringLength", "s -> w", .attributes = "in_characters:i=0", .flags = MAPS, .run = run_length},
    {"Substring", "s i i -> s", .attributes = "in_characters:i=0", .flags = MAPS,
     .run = run_substring},
    {"DecodeBase64", "s -> s", .flags = MAPS | OP_MAKES_STRINGS, .run = run_base64},
    {"EncodeBase64", "s -> s", .attributes = "pad:i=0", .flags = MAPS | OP_MAKES_STRINGS,
     .variant = 1, .run = run_base64},
    {"DecodeRaw", "s -> @to", .attributes = "to:i! size:i=0", .flags = OP_INTERNAL | OP_DYNAMIC,
     .infer = infer_raw, .run = run_raw, .batch_axis = batch_raw},
    {0},
};
