/*
 * Makes one node of MatMul, Softmax and MatMul, with the scales, the mask and the Transposes that
 * exporters put around them. The scores of a whole head then never exist at once.
 */
#include "engine/ops/fused/fused_attention.h"
#include "engine/ops/lowering.h"
#include "engine/passes/passes.h"
#include "engine/passes/transposes.h"

#include <math.h>

struct match {
    int rank;
    struct value *inputs[ATTENTION_MASK + 1];
    int64_t perms[ATTENTION_PARTS][MAX_RANK];
    double scale;
    bool nan_to_zero;

    /* Where this is false, `fill` takes the place of a score. */
    struct value *allowed;
    double fill;
};

static struct node *made_only_for_this_by(const struct value *value, const char *op)
{
    return value->user_count == 1 ? value_made_by(value, op) : NULL;
}

static bool is_plain_product(const struct node *node, int rank)
{
    return node_is(node, "MatMul") && !node->inputs[2] && !node->inputs[3] &&
           !node->activation.kind && value_rank(node->inputs[0]) == rank &&
           value_rank(node->inputs[1]) == rank;
}

/* If `value` is another times a constant, returns the other and takes the constant in. */
static struct value *take_scale(struct match *match, struct value *value)
{
    const struct node *node = value->producer;
    bool divides = node_is(node, "Div");
    for (int side = 1; (divides || node_is(node, "Mul")) && side >= divides; side--) {
        double factor;
        if (value_as_scalar(node->inputs[side], &factor) && is_moderate(factor) &&
            value_rank(node->inputs[1 - side]) == match->rank) {
            match->scale *= divides ? 1 / factor : factor;
            return take_scale(match, node->inputs[1 - side]);
        }
    }
    return value;
}

/* PyTorch swaps the last two axes of the keys by joining all the others, and parting them again. */
static struct value *unswapped(const struct value *value)
{
    const struct node *parting = value_made_by(value, "Reshape");
    const struct node *swap = parting ? parting->inputs[0]->producer : NULL;
    const int64_t *perm = swap ? transpose_perm(swap) : NULL;
    const struct node *joining = perm ? value_made_by(swap->inputs[0], "Reshape") : NULL;
    if (!joining || value_rank(swap->inputs[0]) != 3 || perm[1] != 2 || perm[2] != 1)
        return NULL;
    const int64_t *joined = swap->inputs[0]->tensor.shape.dims;
    struct shape source = value->tensor.shape;
    source.dims[source.rank - 2] = joined[1];
    source.dims[source.rank - 1] = joined[2];
    bool is_swap = dim_same(value->tensor.shape.dims[source.rank - 2], joined[2]) &&
                   dim_same(value->tensor.shape.dims[source.rank - 1], joined[1]) &&
                   shape_same(&joining->inputs[0]->tensor.shape, &source);
    return is_swap ? joining->inputs[0] : NULL;
}

/*
 * Goes back through Transposes for as long as the rows of Q, or some lines of K and V, stay dense.
 */
static void take_operand(struct match *match, enum attention_part part, struct value *value)
{
    int last = match->rank - 1;
    int64_t *perm = match->perms[part], swap[MAX_RANK] = {0};
    for (int i = 0; i <= last; i++) {
        perm[i] = i;
        swap[i] = i < last - 1 ? i : 2 * last - 1 - i;
    }
    for (;;) {
        match->inputs[part] = value = part == ATTENTION_V ? value : take_scale(match, value);
        const int64_t *step = transpose_perm(value->producer);
        value = step ? value->producer->inputs[0] : unswapped(value);
        step = step ? step : swap;
        if (!value ||
            (step[perm[last]] != last && (part == ATTENTION_Q || step[perm[last - 1]] != last)))
            return;
        for (int i = 0; i <= last; i++)
            perm[i] = step[perm[i]];
    }
}

static bool match_scores(struct match *match, struct value *scores, struct value *mask)
{
    match->scale = 1;
    match->inputs[ATTENTION_MASK] = mask;
    struct value *product = take_scale(match, scores);
    if (scores->user_count != 1 || product->user_count != 1 ||
        !is_plain_product(product->producer, match->rank) ||
        (mask && (value_rank(mask) == RANK_UNKNOWN || value_rank(mask) > match->rank)))
        return false;
    take_operand(match, ATTENTION_Q, product->producer->inputs[0]);
    take_operand(match, ATTENTION_K, product->producer->inputs[1]);
    return is_moderate(match->scale);
}

/* Keras zeroes the weights where scores were masked. If it did, returns those before that. */
static struct value *take_zeroing(struct match *match, struct value *weights)
{
    const struct node *choice = made_only_for_this_by(weights, "Where");
    const struct node *product = made_only_for_this_by(weights, "Mul");
    const struct node *cast = product ? value_made_by(product->inputs[1], "Cast") : NULL;
    double zero;
    if (choice && value_rank(choice->inputs[2]) == 0 && value_as_scalar(choice->inputs[2], &zero) &&
        zero == 0) {
        match->allowed = choice->inputs[0];
        return choice->inputs[1];
    }
    match->allowed = cast ? cast->inputs[0] : NULL;
    return cast ? product->inputs[0] : weights;
}

/*
 * Where(allowed, scores, fill) is a mask that is added, if the fill is so low that it rounds any
 * score away. If the weights are zeroed too, it need only be far below any score.
 */
static bool match_choice(struct match *match, const struct node *choice)
{
    bool zeroes = match->allowed;
    if ((zeroes && match->allowed != choice->inputs[0]) || value_rank(choice->inputs[2]) != 0 ||
        !value_as_scalar(choice->inputs[2], &match->fill) ||
        !(match->fill <= (zeroes ? -1e9 : -1e30)))
        return false;
    match->allowed = choice->inputs[0];
    match->nan_to_zero |= zeroes;
    match->fill = zeroes ? -INFINITY : match->fill;
    return match_scores(match, choice->inputs[1], match->allowed);
}

/* Where(IsNaN(x), 0, x) is how PyTorch deals with a row that is masked entirely. */
static struct node *match_softmax(struct match *match, const struct value *weights)
{
    const struct node *choice = made_only_for_this_by(weights, "Where");
    if (!choice)
        return made_only_for_this_by(weights, "Softmax");
    const struct node *test = made_only_for_this_by(choice->inputs[0], "IsNaN");
    const struct value *x = choice->inputs[2];
    double zero;
    match->nan_to_zero = test && test->inputs[0] == x && x->user_count == 2 &&
                         value_rank(x) == match->rank &&
                         value_as_scalar(choice->inputs[1], &zero) && zero == 0;
    return match->nan_to_zero ? value_made_by(x, "Softmax") : NULL;
}

static bool match_attention(struct match *match, const struct node *node)
{
    if (!node_is(node, "MatMul") || node->outputs[0]->tensor.dtype != DTYPE_F32)
        return false;
    *match = (struct match){value_rank(node->outputs[0])};
    struct value *weights = take_zeroing(match, node->inputs[0]);
    const struct node *softmax = match->rank >= 2 && is_plain_product(node, match->rank) &&
                                         !value_is_constant(node->inputs[1])
                                     ? match_softmax(match, weights)
                                     : NULL;
    if (!softmax || value_rank(softmax->outputs[0]) != match->rank ||
        axis_of(attr_int(softmax, "axis"), match->rank) != match->rank - 1)
        return false;
    take_operand(match, ATTENTION_V, node->inputs[1]);
    const struct node *choice = made_only_for_this_by(softmax->inputs[0], "Where");
    if (choice || match->allowed)
        return choice && match_choice(match, choice);
    const struct node *sum = made_only_for_this_by(softmax->inputs[0], "Add");
    if (!sum)
        return match_scores(match, softmax->inputs[0], NULL);
    return match_scores(match, sum->inputs[0], sum->inputs[1]) ||
           match_scores(match, sum->inputs[1], sum->inputs[0]);
}

/*
 * The result is written in the order that a Transpose after it asks for, and the two then cancel.
 */
static void fuse(struct builder *builder, struct match *match, struct value *y)
{
    int rank = match->rank;
    const int64_t *wanted = NULL;
    for (int i = 0; i < y->user_count; i++) {
        const int64_t *perm = transpose_perm(y->uses[i].node);
        wanted = perm && perm[rank - 1] == rank - 1 ? perm : wanted;
    }
    int64_t inverse[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        match->perms[ATTENTION_Y][i] = wanted ? wanted[i] : i;
        inverse[match->perms[ATTENTION_Y][i]] = i;
    }
    if (match->allowed)
        match->inputs[ATTENTION_MASK] =
            emit(builder, "Where", match->allowed, emit_scalar(builder, DTYPE_F32, 0),
                 emit_scalar(builder, DTYPE_F32, match->fill));
    const struct attr *attrs =
        ATTRS(ATTR_FLOAT("scale", match->scale), ATTR_INT("nan_to_zero", match->nan_to_zero),
              ATTR_INTS("q_perm", match->perms[ATTENTION_Q], rank),
              ATTR_INTS("k_perm", match->perms[ATTENTION_K], rank),
              ATTR_INTS("v_perm", match->perms[ATTENTION_V], rank),
              ATTR_INTS("y_perm", match->perms[ATTENTION_Y], rank));
    struct value *fused =
        emit_node(builder, "FusedAttention", attrs, match->inputs, COUNT_OF(match->inputs), 1)[0];
    value_replace(builder->graph, y, emit_permuted(builder, fused, inverse, rank));
}

/* ---- What stands in the way ------------------------------------------------------------------ */

/* The product of two Transposes that a value is, or is a multiple of; else NULL. */
static struct node *product_of_heads(struct value *value)
{
    struct match match = {value_rank(value)};
    struct node *product = take_scale(&match, value)->producer;
    return match.rank >= 3 && is_plain_product(product, match.rank) &&
                   transpose_perm(product->inputs[0]->producer) &&
                   transpose_perm(product->inputs[1]->producer)
               ? product
               : NULL;
}

/* Keras multiplies the keys by the queries, and transposes the scores. */
static struct value *turn_product(struct builder *builder, const struct node *transpose)
{
    const int64_t *perm = transpose_perm(transpose);
    const struct node *product = made_only_for_this_by(transpose->inputs[0], "MatMul");
    int rank = value_rank(transpose->outputs[0]);
    if (!perm || !product || !product_of_heads(transpose->inputs[0]) ||
        perm[rank - 1] != rank - 2 || perm[rank - 2] != rank - 1)
        return NULL;
    return emit(builder, "MatMul", emit_permuted(builder, product->inputs[1], perm, rank),
                emit_permuted(builder, product->inputs[0], perm, rank));
}

/* It also sizes its masks by the scores, whose shape their operands tell as well. */
static struct value *shape_from_operands(struct builder *builder, const struct node *shape)
{
    const struct node *product = product_of_heads(shape->inputs[0]);
    if (!product || attr_int(shape, "start") != 0 || attr_find(shape, "end"))
        return NULL;
    struct value *a = product->inputs[0], *b = product->inputs[1];
    struct value *outer = emit_dims(builder, a, 0, -2);
    bool broadcasts = false;
    for (int i = 0; i < value_rank(a) - 2; i++)
        broadcasts |= !dim_same(a->tensor.shape.dims[i], b->tensor.shape.dims[i]);
    if (broadcasts)
        outer = emit(builder, "Where", emit(builder, "Equal", outer, emit_int(builder, 1)),
                     emit_dims(builder, b, 0, -2), outer);
    return emit_concat(builder, 0,
                       VALUES(outer, emit_dim(builder, a, -2), emit_dim(builder, b, -1)));
}

void fuse_attention(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        builder_aim(builder, node);
        struct value *same = node_is(node, "Shape")       ? shape_from_operands(builder, node)
                             : node_is(node, "Transpose") ? turn_product(builder, node)
                                                          : NULL;
        if (same)
            value_replace(builder->graph, node->outputs[0], same);
    }
    graph_prune(builder->graph);
    graph_each_node(node, builder->graph) {
        struct match match;
        if (match_attention(&match, node)) {
            builder_aim(builder, node);
            fuse(builder, &match, node->outputs[0]);
        }
    }
}
