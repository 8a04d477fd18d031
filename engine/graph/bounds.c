/* Interval arithmetic, which knows the operators that models make probabilities with. */
#include "engine/graph/bounds.h"

#include "engine/graph/op.h"

#include <math.h>

/* A larger constant is a layer's weights, which would take time to read and bound nothing. */
enum { MAX_CONSTANT_ELEMENTS = 1 << 15 };

static const struct bounds UNBOUNDED = {-INFINITY, INFINITY}, UNIT = {0, 1};

static struct bounds join(struct bounds a, struct bounds b)
{
    return (struct bounds){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static struct bounds point(double x)
{
    return isnan(x) ? UNBOUNDED : (struct bounds){x, x};
}

static struct bounds add(struct bounds a, struct bounds b)
{
    return join(point(a.low + b.low), point(a.high + b.high));
}

static struct bounds negate(struct bounds a)
{
    return (struct bounds){-a.high, -a.low};
}

/* An infinite bound is never reached, so 0 times it is 0. */
static struct bounds times(double a, double b)
{
    return point(a == 0 || b == 0 ? 0 : a * b);
}

static struct bounds multiply(struct bounds a, struct bounds b)
{
    return join(join(times(a.low, b.low), times(a.low, b.high)),
                join(times(a.high, b.low), times(a.high, b.high)));
}

static struct bounds invert(struct bounds a)
{
    return a.low > 0 || a.high < 0 ? (struct bounds){1 / a.high, 1 / a.low} : UNBOUNDED;
}

static struct bounds apply(double (*rising)(double, double), struct bounds a, struct bounds b)
{
    return (struct bounds){rising(a.low, b.low), rising(a.high, b.high)};
}

/* What lies below 0 has no logarithm or root. */
static struct bounds of_positive(double (*rising)(double), struct bounds a)
{
    return (struct bounds){rising(fmax(a.low, 0)), rising(fmax(a.high, 0))};
}

static struct bounds power(struct bounds base, struct bounds exponent)
{
    if (base.low < 0)
        return UNBOUNDED;
    struct bounds logarithm = multiply(of_positive(log, base), exponent);
    return (struct bounds){exp(logarithm.low), exp(logarithm.high)};
}

static struct bounds bounds_of(const struct value *value, const struct bounds *known)
{
    if (value->tensor.dtype == DTYPE_BOOL)
        return UNIT;
    if (!value_is_constant(value))
        return known[value->id];
    int64_t count = tensor_count(&value->tensor);
    if (count > MAX_CONSTANT_ELEMENTS || !dtype_in(value->tensor.dtype, DTYPES_NUMBER))
        return UNBOUNDED;
    struct bounds bounds = point(count ? tensor_get(&value->tensor, 0) : 0);
    for (int64_t i = 1; i < count; i++)
        bounds = join(bounds, point(tensor_get(&value->tensor, i)));
    return bounds;
}

/* Exporters write a term such as exp(x) once for each time that the formula has it. */
static bool are_equal(const struct value *a, const struct value *b)
{
    const struct node *first = value_made_by(a, "Exp"), *second = value_made_by(b, "Exp");
    return a == b || (first && second && first->inputs[0] == second->inputs[0]);
}

/* Whether `whole` is a sum of `part` and of more that is not negative, as a softmax divides by. */
static bool includes(const struct value *whole, const struct value *part, const char *reduction,
                     const struct bounds *known)
{
    enum { MAX_HOPS = 8 };
    for (int hops = 0; !are_equal(whole, part) && whole->producer && hops < MAX_HOPS; hops++) {
        const struct node *node = whole->producer;
        int next = 0;
        if (node_is(node, "Add")) {
            next = are_equal(node->inputs[1], part) || value_is_constant(node->inputs[0]);
            if (bounds_of(node->inputs[!next], known).low < 0)
                return false;
        } else if (!(node->op->flags & OP_VIEW) && !node_is_any(node, reduction, "Expand", "Max")) {
            return false;
        }
        whole = node->inputs[next];
    }
    return are_equal(whole, part);
}

/* ---- Weighted means, which lie among what they average --------------------------------------- */

static bool is_rest_of(const struct value *rest, const struct value *share,
                       const struct bounds *known)
{
    const struct node *node = value_made_by(rest, "Sub");
    struct bounds bounds = bounds_of(share, known);
    double whole;
    return node && node->inputs[1] == share && value_as_scalar(node->inputs[0], &whole) &&
           whole == 1 && bounds.low >= 0 && bounds.high <= 1;
}

/* Whether a sum is g * a + (1 - g) * b. */
static bool is_blend(const struct node *sum, const struct bounds *known, struct bounds *bounds)
{
    const struct node *left = value_made_by(sum->inputs[0], "Mul");
    const struct node *right = value_made_by(sum->inputs[1], "Mul");
    for (int i = 0; left && right && i < 2; i++) {
        for (int j = 0; j < 2; j++) {
            const struct value *g = left->inputs[i], *h = right->inputs[j];
            *bounds = join(bounds_of(left->inputs[!i], known), bounds_of(right->inputs[!j], known));
            if (is_rest_of(g, h, known) || is_rest_of(h, g, known))
                return true;
        }
    }
    return false;
}

/* Whether a value holds lists of `count` shares of 1. */
static bool has_shares(const struct value *value, int64_t count, const struct bounds *known)
{
    while (value->producer &&
           (value->producer->op->flags & OP_VIEW || node_is(value->producer, "Transpose")))
        value = value->producer->inputs[0];
    const struct node *softmax = value_made_by(value, "Softmax");
    if (softmax) {
        int64_t rank = value_rank(value), axis = attr_int(softmax, "axis");
        axis += axis < 0 ? rank : 0;
        return axis >= 0 && axis < rank && value->tensor.shape.dims[axis] == count;
    }
    if (!value_is_constant(value) || tensor_count(&value->tensor) != count ||
        bounds_of(value, known).low < 0)
        return false;
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += tensor_get(&value->tensor, i);
    return fabs(sum - 1) <= BOUNDS_ROUNDING;
}

/* How many elements of `terms` there are for each of `sums`. */
static int64_t count_terms(const struct value *terms, const struct value *sums)
{
    const struct shape *in = &terms->tensor.shape, *out = &sums->tensor.shape;
    return in->rank == RANK_UNKNOWN || out->rank == RANK_UNKNOWN
               ? DIM_UNKNOWN
               : dim_quotient(in->dims, in->rank, out->dims, out->rank);
}

/* Whether `sums` adds up the products of a node's two inputs, of which one holds shares. */
static bool is_mean(const struct node *product, const struct value *sums,
                    const struct bounds *known, struct bounds *bounds)
{
    for (int i = 0; product && i < 2; i++) {
        int64_t count = count_terms(product->inputs[i], sums);
        *bounds = bounds_of(product->inputs[i], known);
        if (dim_is_constant(count) && has_shares(product->inputs[!i], count, known))
            return true;
    }
    return false;
}

/* ---- Nodes ----------------------------------------------------------------------------------- */

/* Whether `whole` is the logarithm of a sum that has exp(`part`) in it. */
static bool includes_exp(const struct value *whole, const struct value *part,
                         const struct bounds *known)
{
    const struct node *softplus = value_made_by(whole, "Softplus");
    return softplus ? softplus->inputs[0] == part
                    : whole != part && includes(whole, part, "ReduceLogSumExp", known);
}

static struct bounds of_arithmetic(const struct node *node, struct bounds a,
                                   const struct bounds *known)
{
    const struct value *left = node->inputs[0], *right = node->inputs[1];
    struct bounds b = bounds_of(right, known), blend;
    if (node_is(node, "Add"))
        return is_blend(node, known, &blend) ? blend : add(a, b);
    if (node_is(node, "Pow"))
        return power(a, b);
    if (node_is(node, "Sub") && includes_exp(right, left, known))
        return (struct bounds){-INFINITY, 0};
    if (node_is(node, "Sub"))
        return add(a, negate(b));
    if (node_is(node, "Mul"))
        return multiply(a, b);
    if (node_is(node, "Div"))
        return a.low >= 0 && includes(right, left, "ReduceSum", known) ? UNIT
                                                                       : multiply(a, invert(b));
    return apply(node_is(node, "Min") ? fmin : fmax, a, b);
}

static struct bounds of_sum(const struct node *node, struct bounds each, const struct bounds *known)
{
    struct bounds mean;
    if (is_mean(value_made_by(node->inputs[0], "Mul"), node->outputs[0], known, &mean))
        return mean;
    int64_t count = count_terms(node->inputs[0], node->outputs[0]);
    return multiply(each,
                    dim_is_constant(count) ? point((double)count) : (struct bounds){0, INFINITY});
}

static struct bounds of_clip(const struct node *node, struct bounds x, const struct bounds *known)
{
    for (int i = 1; i <= 2; i++)
        if (node->inputs[i])
            x = apply(i == 1 ? fmax : fmin, x, bounds_of(node->inputs[i], known));
    return x;
}

static struct bounds of_moves(const struct node *node, uint32_t moved, const struct bounds *known)
{
    struct bounds bounds = {INFINITY, -INFINITY};
    for (int i = 0; i < node->input_count; i++)
        if (moved & INPUT(i)) /* a Pad with no value pads with 0 */
            bounds = join(bounds, node->inputs[i] ? bounds_of(node->inputs[i], known) : point(0));
    return bounds;
}

static struct bounds of_node(const struct node *node, const struct bounds *known)
{
    if (node_is_any(node, "Softmax", "Sigmoid", "HardSigmoid", "Hardmax"))
        return UNIT;
    if (node_is_any(node, "Tanh", "Softsign", "Erf"))
        return (struct bounds){-1, 1};
    if (node_is(node, "LogSoftmax"))
        return (struct bounds){-INFINITY, 0};
    if (node_is(node, "Softplus"))
        return (struct bounds){0, INFINITY};
    if (node_is(node, "Forest"))
        return (struct bounds){attr_float(node, "low"), attr_float(node, "high")};
    if (node->input_count == 0 || !node->inputs[0] || !node->outputs[0])
        return UNBOUNDED;
    if (node->op->moved_inputs && !(node->op->flags & OP_VIEW))
        return of_moves(node, node->op->moved_inputs, known);
    if (node_is(node, "SequenceConstruct"))
        return of_moves(node, ALL_INPUTS, known);
    if (node_is(node, "SequenceInsert"))
        return of_moves(node, INPUT(0) | INPUT(1), known);
    struct bounds x = bounds_of(node->inputs[0], known);
    if (node->op->flags & OP_VIEW ||
        node_is_any(node, "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "ReduceMean",
                    "ReduceMax", "ReduceMin", "MaxPool", "AveragePool", "GlobalMaxPool",
                    "GlobalAveragePool", "TopK", "SplitToSequence", "SequenceAt",
                    "ConcatFromSequence"))
        return x;
    if (node_is_any(node, "Add", "Sub", "Mul", "Div", "Pow", "Min", "Max") &&
        node->input_count == 2)
        return of_arithmetic(node, x, known);
    if (node_is(node, "MatMul") && !node->inputs[2] && !node->inputs[3])
        return is_mean(node, node->outputs[0], known, &x) ? x : UNBOUNDED;
    if (node_is(node, "ReduceProd"))
        return x.low >= 0 && x.high <= 1 ? UNIT : UNBOUNDED;
    return node_is(node, "Neg")          ? negate(x)
           : node_is(node, "Exp")        ? (struct bounds){exp(x.low), exp(x.high)}
           : node_is(node, "Log")        ? of_positive(log, x)
           : node_is(node, "Sqrt")       ? of_positive(sqrt, x)
           : node_is(node, "Abs")        ? (struct bounds){0, fmax(-x.low, x.high)}
           : node_is(node, "Reciprocal") ? invert(x)
           : node_is(node, "Relu")       ? apply(fmax, x, point(0))
           : node_is(node, "Clip")       ? of_clip(node, x, known)
           : node_is(node, "ReduceSum")  ? of_sum(node, x, known)
                                         : UNBOUNDED;
}

/* `given` has those of the graph's inputs, or is NULL. */
static struct bounds *follow(const struct graph *graph, const struct bounds *given);

static void follow_if(const struct graph *graph, const struct node *node, struct bounds *known)
{
    struct bounds *given = arena_new(graph->arena, struct bounds, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        given[i] = node->inputs[i] ? bounds_of(node->inputs[i], known) : UNBOUNDED;
    const struct graph *first = attr_find(node, "then_branch")->graph;
    const struct bounds *a = follow(first, given + 1);
    const struct bounds *b =
        follow(attr_find(node, "else_branch")->graph, given + 1 + first->input_count);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            known[node->outputs[i]->id] = join(a[i], b[i]);
}

/* The body is given no bounds, so what it yields holds for every turn. */
static void follow_loop(const struct node *node, struct bounds *known)
{
    const struct bounds *yielded = follow(attr_find(node, "body")->graph, NULL) + 1;
    for (int i = 0; i < node->output_count; i++) {
        struct bounds bounds = yielded[i];
        if (i < attr_int(node, "carried"))
            bounds = node->inputs[2 + i] ? join(bounds, bounds_of(node->inputs[2 + i], known))
                                         : UNBOUNDED;
        if (node->outputs[i])
            known[node->outputs[i]->id] = bounds;
    }
}

static struct bounds *follow(const struct graph *graph, const struct bounds *given)
{
    struct bounds *known = arena_new(graph->arena, struct bounds, graph->value_count);
    for (int i = 0; i < graph->value_count; i++)
        known[i] = UNBOUNDED;
    for (int i = 0; given && i < graph->input_count; i++)
        known[graph->inputs[i]->id] = given[i];
    graph_each_node(node, graph) {
        if (node_is(node, "If")) {
            follow_if(graph, node, known);
            continue;
        }
        if (node_is(node, "Loop")) {
            follow_loop(node, known);
            continue;
        }
        /* Only the parts of a Split are all alike. A second output is mostly indices. */
        struct bounds bounds = of_node(node, known);
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] && (i == 0 || node_is(node, "Split")))
                known[node->outputs[i]->id] = bounds;
    }
    struct bounds *outputs = arena_new(graph->arena, struct bounds, graph->sink.input_count);
    for (int i = 0; i < graph->sink.input_count; i++)
        outputs[i] = bounds_of(graph->sink.inputs[i], known);
    return outputs;
}

struct bounds *bounds_of_outputs(const struct graph *graph)
{
    return follow(graph, NULL);
}
