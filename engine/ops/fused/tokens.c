/*
 * Moves tokens between padded rows, as [texts, length, width], and a pack, as [1, tokens, width].
 *
 * PlaceTokens takes the rows' shape, and gives two lists by the run's pack: where each token of the
 * pack lies in the rows, and where each place of the rows lies in the pack. Padding is given its
 * text's first token. Both lists are empty if there is no padding to skip.
 *
 * PickTokens takes the tokens that one list names, of a tensor that is laid out like the other.
 */
#include "engine/graph/op.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/walk.h"

#include <string.h>

static bool infer_places(const struct call *call)
{
    for (int i = 0; i < 2; i++)
        call->out[i]->shape = (struct shape){2, {DIM_UNKNOWN, DIM_UNKNOWN}};
    return expect_rank(call, 0, "the rows", 2, 2);
}

static bool run_places(const struct call *call)
{
    const struct pack *pack = call->pack;
    const struct shape *rows = &call->in[0]->shape, none = {2};
    int64_t length = rows->dims[1], tokens = pack ? pack->starts[pack->count] : 0;
    if (!pack || tokens == shape_count(rows))
        return call_allocate(call, 0, &none) && call_allocate(call, 1, &none);
    bool fits = pack->count == rows->dims[0] && shape_count(rows) <= INT32_MAX;
    for (int text = 0; text < pack->count; text++)
        fits &= pack_length(pack, text) > 0 && pack_length(pack, text) <= length;
    if (!fits)
        return call_fail(call, "the texts do not fit their rows");
    if (!call_allocate(call, 0, &(struct shape){2, {1, tokens}}) || !call_allocate(call, 1, rows))
        return false;
    int32_t *in_rows = call->out[0]->data, *in_pack = call->out[1]->data;
    for (int text = 0; text < pack->count; text++) {
        for (int64_t i = 0; i < length; i++) {
            bool is_kept = i < pack_length(pack, text);
            in_pack[text * length + i] = (int32_t)(pack->starts[text] + (is_kept ? i : 0));
            if (is_kept)
                in_rows[pack->starts[text] + i] = (int32_t)(text * length + i);
        }
    }
    return true;
}

static bool infer_pick(const struct call *call)
{
    if (!expect_rank(call, 0, "the tokens", 3, 3) || !expect_rank(call, 1, "a list", 2, 2) ||
        !expect_rank(call, 2, "a list", 2, 2))
        return false;
    const int64_t *x = call->in[0]->shape.dims, *like = call->in[2]->shape.dims;
    const int64_t *picked = call->in[1]->shape.dims;
    if (picked[0] != 0 && (dim_differ(x[0], like[0]) || dim_differ(x[1], like[1])))
        return call_fail(call, "it does not have a row for each text, and a place for each token");
    picked = picked[0] == 0 ? x : picked;
    call->out[0]->shape = (struct shape){3, {picked[0], picked[1], x[2]}};
    return true;
}

static bool run_pick(const struct call *call)
{
    const struct tensor *x = call->in[0], *y = call->out[0];
    const int32_t *picked = call->in[1]->data;
    int64_t width = x->shape.dims[2];
    for (int64_t i = 0; i < tensor_count(call->in[1]); i++)
        memcpy(element_at(y, i * width), element_at(x, picked[i] * width),
               width * dtype_size(x->dtype));
    return true;
}

const struct op tokens_ops[] = {
    {"PlaceTokens", "a -> w w", .flags = OP_INTERNAL | OP_DYNAMIC, .infer = infer_places,
     .run = run_places},
    {"PickTokens", "T w w -> T", .moved_inputs = INPUT(0), .flags = OP_INTERNAL | OP_VIEW_IF_EMPTY,
     .infer = infer_pick, .run = run_pick},
    {0},
};
