/*
 * If and Loop, as the importer leaves them: what a subgraph uses of its parent follows the node's
 * own inputs. Scan and SequenceMap have become Loops.
 */
#include "engine/graph/datum.h"
#include "engine/graph/op.h"

#include <string.h>

static const struct graph *subgraph(const struct call *call, const char *name)
{
    return attr_find(call->node, name)->graph;
}

static bool read_scalar(const struct call *call, const struct tensor *tensor, const char *name,
                        int64_t *scalar)
{
    if (!dtype_in(tensor->dtype, DTYPES_PLAIN) || tensor_count(tensor) != 1)
        return call_fail(call, "%s must have one element, but is %s %s", name,
                         dtype_name(tensor->dtype), shape_string(&tensor->shape));
    *scalar = tensor_get_int(tensor, 0);
    return true;
}

/* The output is one of two values, which belong to other graphs and so have other symbols. */
static void infer_either(const struct call *call, int output, const struct value *a,
                         const struct value *b)
{
    struct value either = *a;
    value_generalize(&either, b);
    *call->out[output] = (struct tensor){either.tensor.dtype, either.tensor.shape};
    call->node->outputs[output]->item_dtype = either.item_dtype;
}

/* ---- If -------------------------------------------------------------------------------------- */

static bool infer_if(const struct call *call)
{
    for (int i = 0; i < call->node->output_count; i++)
        infer_either(call, i, subgraph(call, "then_branch")->sink.inputs[i],
                     subgraph(call, "else_branch")->sink.inputs[i]);
    return true;
}

static bool run_if(const struct call *call)
{
    int64_t condition;
    if (!read_scalar(call, call->in[0], "the condition", &condition))
        return false;
    const struct graph *branch = subgraph(call, condition ? "then_branch" : "else_branch");
    int first = 1 + (condition ? 0 : subgraph(call, "then_branch")->input_count);
    int output_count = call->node->output_count;
    struct tensor *out = call_scratch(call, output_count + branch->input_count, sizeof *out);
    if (!out)
        return false;
    struct tensor *in = out + output_count;
    for (int i = 0; i < branch->input_count; i++)
        in[i] = *call->in[first + i];
    if (!call->run_graph(call, branch, in, out))
        return false;
    for (int i = 0; i < output_count; i++)
        *call->out[i] = out[i];
    return true;
}

/* ---- Loop ------------------------------------------------------------------------------------ */

/* The first two inputs of the node, and of its body. */
enum { TRIPS, CONDITION, FIRST_CARRIED };

static bool stacked_type(const struct call *call, const struct tensor *item, int64_t count,
                         struct tensor *stack)
{
    if (item->shape.rank == MAX_RANK || item->dtype == DTYPE_SEQUENCE)
        return call_fail(call, "the results of its iterations cannot be stacked");
    stack->dtype = item->dtype;
    stack->shape = (struct shape){item->shape.rank + (item->shape.rank != RANK_UNKNOWN), {count}};
    for (int i = 0; i < item->shape.rank; i++)
        stack->shape.dims[i + 1] =
            dim_is_constant(item->shape.dims[i]) ? item->shape.dims[i] : DIM_UNKNOWN;
    return true;
}

/* The number of iterations as a dim, which is known if nothing can end the loop early. */
static int64_t count_iterations(const struct call *call)
{
    double goes_on;
    if (!call->in[TRIPS] || call->in[TRIPS]->shape.rank != 0 || call->in[CONDITION] ||
        !value_as_scalar(subgraph(call, "body")->sink.inputs[0], &goes_on) || goes_on == 0)
        return DIM_UNKNOWN;
    int64_t trips = call_dim(call, TRIPS, 0);
    return dim_is_constant(trips) && (trips < 1 || trips > INT32_MAX) ? DIM_UNKNOWN : trips;
}

static bool infer_loop(const struct call *call)
{
    const struct graph *body = subgraph(call, "body");
    int carried = (int)attr_int(call->node, "carried");
    for (int i = 0; i < call->node->output_count; i++) {
        if (i < carried)
            infer_either(call, i, body->inputs[FIRST_CARRIED + i], body->inputs[FIRST_CARRIED + i]);
        else if (!stacked_type(call, &body->sink.inputs[1 + i]->tensor, count_iterations(call),
                               call->out[i]))
            return false;
    }
    return true;
}

static bool push_row(const struct call *call, struct tensor *stack, int64_t row,
                     const struct tensor *item)
{
    struct tensor grown;
    if (!stacked_type(call, item, row, &grown))
        return false;
    if (row > 0 && (grown.dtype != stack->dtype || !shape_equal(&grown.shape, &stack->shape)))
        return call_fail(call, "a result changed its shape to %s between iterations",
                         shape_string(&item->shape));
    size_t item_bytes = tensor_bytes(item), used_bytes = row * item_bytes;
    grown.shape.dims[0] = row + 1;
    grown.data = stack->data;
    if (row == 0 || used_bytes + item_bytes > blob_size(stack->data)) {
        grown.data = workspace_take(call->workspace, 2 * used_bytes + item_bytes, call->error);
        if (!grown.data)
            return false;
        if (row > 0)
            memcpy(grown.data, stack->data, used_bytes);
        datum_drop(call->workspace, stack);
    }
    *stack = grown;
    if (item_bytes > 0)
        memcpy((char *)stack->data + used_bytes, item->data, item_bytes);
    return shape_is_valid(&stack->shape) || call_fail(call, "its results are too large");
}

static bool run_body(const struct call *call, int64_t iteration, struct tensor *in,
                     struct tensor *out)
{
    const struct graph *body = subgraph(call, "body");
    bool ok = true;
    /* The body may keep these, so each iteration has its own. */
    for (int i = 0; i < FIRST_CARRIED; i++) {
        in[i] = body->inputs[i]->tensor;
        in[i].data = ok ? workspace_take(call->workspace, sizeof iteration, call->error) : NULL;
        ok = in[i].data != NULL;
        if (ok)
            tensor_set_int(&in[i], 0, i == TRIPS ? iteration : true);
    }
    ok = ok && call->run_graph(call, body, in, out);
    for (int i = 0; i < FIRST_CARRIED; i++)
        datum_drop(call->workspace, &in[i]);
    return ok;
}

/* The node's outputs hold the carried values and the stacks throughout. */
static bool iterate(const struct call *call, int64_t iteration, struct tensor *in,
                    struct tensor *out, int64_t *goes_on)
{
    int carried = (int)attr_int(call->node, "carried");
    for (int i = 0; i < carried; i++)
        in[FIRST_CARRIED + i] = *call->out[i];
    if (!call_goes_on(call) || !run_body(call, iteration, in, out))
        return false;

    bool ok = read_scalar(call, &out[0], "the condition", goes_on);
    datum_drop(call->workspace, &out[0]);
    for (int i = 0; i < call->node->output_count; i++) {
        if (i < carried) {
            datum_drop(call->workspace, call->out[i]);
            *call->out[i] = out[1 + i];
        } else {
            ok = ok && push_row(call, call->out[i], iteration, &out[1 + i]);
            datum_drop(call->workspace, &out[1 + i]);
        }
    }
    return ok;
}

/* The size that a dimension of the body would have had, if one of its inputs says; else 0. */
static int64_t size_in_body(const struct call *call, int64_t dim)
{
    const struct graph *body = subgraph(call, "body");
    for (int i = FIRST_CARRIED; !dim_is_constant(dim) && i < body->input_count; i++)
        for (int axis = 0; axis < value_rank(body->inputs[i]); axis++)
            if (dim_same(body->inputs[i]->tensor.shape.dims[axis], dim) &&
                axis < call->in[i]->shape.rank)
                return call->in[i]->shape.dims[axis];
    return max_i64(dim, 0);
}

static bool make_empty_stack(const struct call *call, int output)
{
    const struct tensor *type = &subgraph(call, "body")->sink.inputs[1 + output]->tensor;
    struct shape shape = {1 + (int)clamp_i64(type->shape.rank, 0, MAX_RANK - 1)};
    for (int i = 1; i < shape.rank; i++)
        shape.dims[i] = size_in_body(call, type->shape.dims[i - 1]);
    call->out[output]->dtype = type->dtype;
    return call_allocate(call, output, &shape);
}

static bool run_loop(const struct call *call)
{
    const struct node *node = call->node;
    int64_t trips = INT64_MAX, goes_on = true, iteration = 0;
    if ((call->in[TRIPS] && !read_scalar(call, call->in[TRIPS], "the trip count", &trips)) ||
        (call->in[CONDITION] && !read_scalar(call, call->in[CONDITION], "the condition", &goes_on)))
        return false;
    struct tensor *in = call_scratch(call, node->input_count + 1 + node->output_count, sizeof *in);
    if (!in)
        return false;
    for (int i = FIRST_CARRIED; i < node->input_count; i++)
        in[i] = *call->in[i];
    int carried = (int)attr_int(node, "carried");
    for (int i = 0; i < carried; i++)
        *call->out[i] = datum_share(&in[FIRST_CARRIED + i]);

    for (; iteration < trips && goes_on; iteration++)
        if (!iterate(call, iteration, in, in + node->input_count, &goes_on))
            return false;
    for (int i = carried; iteration == 0 && i < node->output_count; i++)
        if (!make_empty_stack(call, i))
            return false;
    return true;
}

const struct op control_ops[] = {
    {"If", "b x?* -> x*", .attributes = "then_branch:g! else_branch:g!",
     .flags = OP_DYNAMIC | OP_ANY_RANK, .infer = infer_if, .run = run_if},
    {"Loop", "i? b? x?* -> x*", .attributes = "body:g! ~carried:i!",
     .flags = OP_DYNAMIC | OP_ANY_RANK, .infer = infer_loop, .run = run_loop},
    {"Scan", "t* -> t*"},
    {"SequenceMap", "x* -> q*"},
    {0},
};
