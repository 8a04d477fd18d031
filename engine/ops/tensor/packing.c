/*
 * Pack and Unpack. Along one axis, each group of codes is the digits of a number, and those numbers
 * lie end to end in words, from the lowest bit up.
 */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"

#include <inttypes.h>
#include <string.h>

enum { PACK, UNPACK };

struct packing {
    int64_t radix, group_size;
    uint64_t numbers; /* that a group can stand for */
    int width, word_bits, axis;
};

static bool packing_of(const struct call *call, struct packing *packing)
{
    const struct node *node = call->node;
    const struct tensor *words = node->op->variant == PACK ? call->out[0] : call->in[0];
    bool has_bits = attr_find(node, "bits");
    if (has_bits == !!attr_find(node, "radix") || has_bits == !!attr_find(node, "group_size"))
        return call_fail(call, "it needs either bits, or radix and group_size");
    if (!dtype_in(words->dtype, DTYPES(U8) | DTYPES(U32)))
        return call_fail(call, "words are UINT8 or UINT32, not %s", dtype_name(words->dtype));
    if (has_bits && !expect_range(call->error, "bits", attr_int(node, "bits"), 1, 8))
        return false;
    *packing = (struct packing){has_bits ? 1 << attr_int(node, "bits") : attr_int(node, "radix"),
                                has_bits ? 1 : attr_int(node, "group_size"), 1,
                                .word_bits = 8 * (int)dtype_size(words->dtype)};
    if (!expect_range(call->error, "radix", packing->radix, 2, 256) ||
        !expect_range(call->error, "group_size", packing->group_size, 1, 63))
        return false;
    for (int64_t i = 0; i < packing->group_size; i++) {
        if (packing->numbers > (uint64_t)(INT64_MAX / packing->radix))
            return call_fail(call, "radix to the power of group_size does not fit INT64");
        packing->numbers *= packing->radix;
    }
    packing->width = 64 - __builtin_clzll(packing->numbers - 1);
    return call_axis(call, attr_int(node, "axis"), call->in[0]->shape.rank, &packing->axis);
}

static int64_t count_words(const struct packing *packing, int64_t codes)
{
    return dim_is_constant(codes)
               ? div_up(div_up(codes, packing->group_size) * packing->width, packing->word_bits)
               : DIM_UNKNOWN;
}

static bool infer(const struct call *call)
{
    struct packing packing;
    if (!packing_of(call, &packing))
        return false;
    call->out[0]->shape = call->in[0]->shape;
    int64_t *length = &call->out[0]->shape.dims[packing.axis], given = *length;
    if (call->node->op->variant == PACK) {
        *length = count_words(&packing, given);
        return true;
    }
    call->out[0]->dtype = DTYPE_U8;
    if (!expect_one_element(call, 1, "count") ||
        !expect_dim(call, "count", *length = call_dim(call, 1, 0), 0, MAX_ELEMENTS))
        return false;
    return !dim_differ(given, count_words(&packing, *length)) ||
           call_fail(call, "%" PRId64 " codes take %" PRId64 " words, but there are %" PRId64,
                     *length, count_words(&packing, *length), given);
}

/* One line along the axis. Elements are `step` apart, among both the codes and the words. */
struct line {
    uint8_t *codes, *words;
    int64_t count, step;
};

static uint8_t *byte_at(const struct packing *packing, struct line line, int64_t bit)
{
    int word_bytes = packing->word_bits / 8;
    return line.words + bit / packing->word_bits * line.step * word_bytes + bit / 8 % word_bytes;
}

static bool pack_line(const struct call *call, const struct packing *packing, struct line line)
{
    for (int64_t first = 0, bit = 0; first < line.count; first += packing->group_size) {
        uint64_t number = 0;
        for (int64_t i = min_i64(first + packing->group_size, line.count) - 1; i >= first; i--) {
            if (!expect_range(call->error, "a code", line.codes[i * line.step], 0,
                              packing->radix - 1))
                return false;
            number = number * packing->radix + line.codes[i * line.step];
        }
        for (int i = 0; i < packing->width; i++, bit++)
            *byte_at(packing, line, bit) |= (number >> i & 1) << bit % 8;
        if (!call_goes_on(call))
            return false;
    }
    return true;
}

static bool unpack_line(const struct call *call, const struct packing *packing, struct line line)
{
    for (int64_t first = 0, bit = 0; first < line.count; first += packing->group_size) {
        uint64_t number = 0;
        for (int i = 0; i < packing->width; i++, bit++)
            number |= (uint64_t)(*byte_at(packing, line, bit) >> bit % 8 & 1) << i;
        if (number >= packing->numbers)
            return call_fail(call, "%" PRIu64 " stands for no group of codes", number);
        for (int64_t i = first; i < min_i64(first + packing->group_size, line.count); i++) {
            line.codes[i * line.step] = number % packing->radix;
            number /= packing->radix;
        }
        if (!call_goes_on(call))
            return false;
    }
    return true;
}

static bool run(const struct call *call)
{
    struct packing packing;
    if (!packing_of(call, &packing))
        return false;
    bool packs = call->node->op->variant == PACK;
    const struct tensor *codes = packs ? call->in[0] : call->out[0];
    const struct tensor *words = packs ? call->out[0] : call->in[0];
    const struct shape *shape = &codes->shape;
    int64_t count = shape->dims[packing.axis],
            step = shape_span(shape, packing.axis + 1, shape->rank);
    memset(call->out[0]->data, 0, tensor_bytes(call->out[0]));
    for (int64_t i = 0; i < shape_count(shape) / count; i++) {
        int64_t outer = i / step * step, inner = i % step;
        struct line line = {(uint8_t *)codes->data + outer * count + inner,
                            (uint8_t *)words->data +
                                (outer * words->shape.dims[packing.axis] + inner) *
                                    (packing.word_bits / 8),
                            count, step};
        if (!(packs ? pack_line : unpack_line)(call, &packing, line))
            return false;
    }
    return true;
}

#define PACKING "axis:i=-1 bits:i radix:i group_size:i"

const struct op packing_ops[] = {
    {"Pack", "T -> @output_type", .types = {DTYPES(U8)}, .attributes = PACKING " output_type:i=2",
     .variant = PACK, .infer = infer, .run = run, .batch_axis = batch_across_axis},
    {"Unpack", "T l -> a", .types = {DTYPES(U8) | DTYPES(U32)}, .attributes = PACKING,
     .shape_inputs = INPUT(1), .variant = UNPACK, .infer = infer, .run = run,
     .batch_axis = batch_across_axis},
    {0},
};
