/*
 * EachText runs its body on each text of a pack by itself, and joins the results: along the axis of
 * their tokens, along the diagonal if there are two, and as rows if there is none. What lies off
 * that diagonal is never written. In a run with no pack, it just runs its body.
 */
#include "engine/graph/datum.h"
#include "engine/graph/op.h"
#include "engine/ops/common/walk.h"

#include <string.h>

static const struct graph *body_of(const struct call *call)
{
    return attr_find(call->node, "body")->graph;
}

static bool infer(const struct call *call)
{
    const struct tensor *result = &body_of(call)->sink.inputs[0]->tensor;
    struct tensor *y = call->out[0];
    *y = (struct tensor){result->dtype, result->shape};
    for (int axis = 0; axis < y->shape.rank; axis++)
        if (!dim_is_constant(y->shape.dims[axis]))
            y->shape.dims[axis] = DIM_UNKNOWN;
    return true;
}

static bool cut_input(const struct call *call, int input, int text, struct tensor *part)
{
    int axis = (int)attr_find(call->node, "input_axes")->ints[input];
    *part = (struct tensor){call->in[input]->dtype, call->in[input]->shape};
    if (part->shape.dims[axis] != call->pack->starts[call->pack->count])
        return call_fail(call, "input %d does not have one item for each token", input);
    part->shape.dims[axis] = pack_length(call->pack, text);
    if (!(part->data = workspace_take(call->workspace, tensor_bytes(part), call->error)))
        return false;
    copy_part(call->in[input], part, axis, call->pack->starts[text], false);
    return true;
}

static void copy_to_diagonal(const struct tensor *whole, const struct tensor *part, int64_t start)
{
    int rank = part->shape.rank;
    int64_t length = part->shape.dims[rank - 1], total = whole->shape.dims[rank - 1];
    for (int64_t row = 0, rows = shape_span(&part->shape, 0, rank - 1); row < rows; row++)
        memcpy(element_at(whole, (row / length * total + start + row % length) * total + start),
               element_at(part, row * length), length * dtype_size(part->dtype));
}

static bool join_result(const struct call *call, int text, const struct tensor *result)
{
    const struct pack *pack = call->pack;
    const struct attr *token_axes = attr_find(call->node, "output_axes");
    struct tensor *y = call->out[0];
    struct shape shape = result->shape;
    bool fits = token_axes->count > 0 || shape.dims[0] == 1;
    if (token_axes->count == 0)
        shape.dims[0] = pack->count;
    for (int i = 0; i < token_axes->count; i++) {
        fits &= shape.dims[token_axes->ints[i]] == pack_length(pack, text);
        shape.dims[token_axes->ints[i]] = pack->starts[pack->count];
    }
    if (!fits || (text > 0 && !shape_equal(&shape, &y->shape)))
        return call_fail(call, "a text of %d tokens is not one that the model can take",
                         (int)pack_length(pack, text));
    y->dtype = result->dtype;
    if (text == 0 && !call_allocate(call, 0, &shape))
        return false;
    if (token_axes->count == 2)
        copy_to_diagonal(y, result, pack->starts[text]);
    else if (token_axes->count == 1)
        copy_part(y, result, (int)token_axes->ints[0], pack->starts[text], true);
    else
        copy_part(y, result, 0, text, true);
    return true;
}

static bool run_text(const struct call *call, int text, struct tensor *in)
{
    struct tensor result = {0};
    int count = 0;
    while (count < call->node->input_count && cut_input(call, count, text, &in[count]))
        count++;
    bool ok = count == call->node->input_count &&
              call->run_graph(call, body_of(call), in, &result) && join_result(call, text, &result);
    datum_drop(call->workspace, &result);
    while (count > 0)
        datum_drop(call->workspace, &in[--count]);
    return ok;
}

static bool run(const struct call *call)
{
    struct tensor *in = call_scratch(call, call->node->input_count, sizeof *in);
    if (!in)
        return false;
    if (!call->pack || call->pack->count == 1) {
        for (int i = 0; i < call->node->input_count; i++)
            in[i] = *call->in[i];
        return call->run_graph(call, body_of(call), in, call->out[0]);
    }
    for (int text = 0; text < call->pack->count; text++)
        if (!call_goes_on(call) || !run_text(call, text, in))
            return false;
    return true;
}

const struct op each_text_ops[] = {
    {"EachText", "a* -> x", .attributes = "body:g! input_axes:I! output_axes:I!",
     .flags = OP_INTERNAL | OP_DYNAMIC | OP_ANY_RANK, .infer = infer, .run = run},
    {0},
};
