/*
 * Makes an RNN, a GRU or an LSTM of a Loop that runs such a cell over a sequence, as Keras's layers
 * are saved. With a mask, each state is Where(mask, new, old).
 */
#include "engine/passes/cells.h"

#include "engine/ops/lowering.h"

#include <string.h>

enum { TRIPS, CONDITION, FIRST_CARRIED };

/* What an output of the Loop is. The last two differ from STATES where a step is masked. */
enum meaning { UNUSED, LAST_H, LAST_C, STATES, ZEROED_STATES, ECHOED_STATES, SOMETHING_ELSE };

struct layer {
    struct builder *builder;
    struct node *loop;
    const struct graph *body;
    int carried;
    struct cell_match cell;
    struct value *mask; /* outside the body: [steps, batch, 1]; or NULL */
    struct value *new_h;
};

/* ---- Matching -------------------------------------------------------------------------------- */

static struct value *result_of(const struct layer *layer, int output)
{
    return layer->body->sink.inputs[1 + output];
}

/* What a carried input of the body is in the next pass; else NULL. */
static struct value *next_of(const struct layer *layer, const struct value *input)
{
    for (int i = 0; i < layer->carried; i++)
        if (layer->body->inputs[FIRST_CARRIED + i] == input)
            return result_of(layer, i);
    return NULL;
}

/* The mask by which a Where chooses, or NULL. */
static struct value *mask_of(const struct layer *layer, const struct value *choice)
{
    const struct node *where = value_made_by(choice, "Where");
    const struct value *step = where ? where->inputs[0] : NULL;
    const struct node *tile = value_made_by(step, "Tile") ?: value_made_by(step, "Expand");
    if (tile && value_is_constant(tile->inputs[1]) && tensor_count(&tile->inputs[1]->tensor) == 2 &&
        tensor_get_int(&tile->inputs[1]->tensor, 0) == 1)
        step = tile->inputs[0];
    struct value *mask = loop_sequence_of(layer->loop, step);
    return mask && mask->tensor.shape.dims[2] == 1 ? mask : NULL;
}

/* What `choice` is at a masked step, if it is `new` at the others; else NULL. */
static struct value *when_masked(const struct layer *layer, const struct value *choice,
                                 const struct value *new)
{
    return layer->mask && mask_of(layer, choice) == layer->mask &&
                   choice->producer->inputs[1] == new
               ? choice->producer->inputs[2]
               : NULL;
}

static bool is_state(const struct layer *layer, const struct value *input, const struct value *new)
{
    const struct value *next = next_of(layer, input), *initial = loop_input_for(layer->loop, input);
    /* One row would be broadcast, which the operators do not do. */
    bool has_all_rows =
        next && value_rank(initial) == 2 &&
        (initial->tensor.shape.dims[0] != 1 || layer->cell.sequence->tensor.shape.dims[1] == 1);
    return has_all_rows && (layer->mask ? when_masked(layer, next, new) == input : next == new);
}

static bool find_cell(struct layer *layer)
{
    struct cell_match *cell = &layer->cell;
    for (int i = 0; i < layer->carried; i++) {
        struct value *next = result_of(layer, i);
        layer->mask = mask_of(layer, next);
        layer->new_h = layer->mask ? next->producer->inputs[1] : next;
        *cell = (struct cell_match){layer->loop, layer->body->inputs[FIRST_CARRIED + i]};
        if (match_cell(cell, layer->new_h) && is_state(layer, cell->h, layer->new_h) &&
            (!cell->c || is_state(layer, cell->c, cell->new_c)))
            return true;
    }
    return false;
}

static enum meaning meaning_of(const struct layer *layer, int output)
{
    const struct value *result = result_of(layer, output), *given = layer->loop->outputs[output];
    if (!given || given->user_count == 0)
        return UNUSED;
    if (output < layer->carried) {
        const struct value *input = layer->body->inputs[FIRST_CARRIED + output];
        return input == layer->cell.h ? LAST_H : input == layer->cell.c ? LAST_C : SOMETHING_ELSE;
    }
    const struct value *otherwise = when_masked(layer, result, layer->new_h);
    if (result == next_of(layer, layer->cell.h) || otherwise == layer->cell.h)
        return STATES;
    if (otherwise && loop_value_is_all(layer->loop, otherwise, 0))
        return ZEROED_STATES;
    return otherwise && next_of(layer, otherwise) == result ? ECHOED_STATES : SOMETHING_ELSE;
}

/* ---- Weights --------------------------------------------------------------------------------- */

/* The constant is [depth, columns], and the gate's part of `to` is [units, depth]. */
static void add_matrix(const struct term *term, float *to, int64_t units, int64_t depth)
{
    enum { BLOCK = 16 };
    int64_t stride = term->constant->shape.dims[1];
    const float *from = (const float *)term->constant->data + term->row * stride + term->column;
    for (int64_t first = 0; first < depth; first += BLOCK)
        for (int64_t unit = 0; unit < units; unit++)
            for (int64_t k = first; k < min_i64(first + BLOCK, depth); k++)
                to[unit * depth + k] += term->scale * from[k * stride + unit];
}

static struct value *gather_terms(const struct layer *layer, enum recurrent_input input,
                                  struct shape shape)
{
    const struct cell_match *cell = &layer->cell;
    int64_t units = cell->h->tensor.shape.dims[1], depth = shape.rank == 3 ? shape.dims[2] : 1;
    struct value *value = graph_add_constant(layer->builder->graph, DTYPE_F32, &shape);
    memset(value->tensor.data, 0, tensor_bytes(&value->tensor));
    for (const struct term *term = cell->terms; term < cell->terms + cell->term_count; term++) {
        if (term->input != input)
            continue;
        float *to = (float *)value->tensor.data + term->gate * units * depth;
        if (input != RECURRENT_B)
            add_matrix(term, to, units, depth);
        for (int64_t unit = 0; input == RECURRENT_B && unit < units; unit++)
            to[unit] += term->scale *
                        ((const float *)term->constant
                             ->data)[tensor_count(term->constant) > 1 ? term->column + unit : 0];
    }
    return value;
}

/* ---- Replacing ------------------------------------------------------------------------------- */

/* The steps that the Loop goes through, which are nearly always all. */
static struct value *emit_steps(const struct layer *layer, struct value *sequence)
{
    struct builder *builder = layer->builder;
    struct value *trips = layer->loop->inputs[TRIPS];
    int64_t count = value_is_constant(trips) ? tensor_get_int(&trips->tensor, 0)
                    : trips->content         ? trips->content[0]
                                             : DIM_UNKNOWN;
    if (dim_same(count, sequence->tensor.shape.dims[0]))
        return sequence;
    return emit(builder, "Gather", sequence,
                emit(builder, "Range", emit_scalar_like(builder, trips, 0), trips,
                     emit_scalar_like(builder, trips, 1)));
}

/* NULL for zeros. */
static struct value *initial_of(const struct layer *layer, const struct value *input)
{
    struct value *initial = input ? loop_input_for(layer->loop, input) : NULL;
    return initial && !loop_value_is_all(layer->loop, initial, 0)
               ? emit_unsqueeze(layer->builder, initial, INTS(0))
               : NULL;
}

static struct value *emit_squeeze(struct builder *builder, struct value *value, int axis)
{
    return emit(builder, "Squeeze", value, emit_int(builder, axis));
}

static struct value **emit_recurrence(const struct layer *layer, struct value *mask)
{
    static const char *const names[] = {
        [CELL_RNN] = "RNN", [CELL_GRU] = "GRU", [CELL_LSTM] = "LSTM"};
    static const float slopes[] = {1, 1, 1}, offsets[3];
    struct builder *builder = layer->builder;
    const struct cell_match *cell = &layer->cell;
    int64_t units = cell->h->tensor.shape.dims[1], width = units * (int[]){1, 3, 4}[cell->kind];
    struct value *inputs[] = {
        [RECURRENT_X] = emit_steps(layer, cell->sequence),
        [RECURRENT_W] =
            gather_terms(layer, RECURRENT_W,
                         (struct shape){3, {1, width, cell->sequence->tensor.shape.dims[2]}}),
        [RECURRENT_R] = gather_terms(layer, RECURRENT_R, (struct shape){3, {1, width, units}}),
        [RECURRENT_B] = gather_terms(layer, RECURRENT_B, (struct shape){2, {1, 2 * width}}),
        [RECURRENT_LENGTHS] =
            mask ? emit_cast(builder, emit_squeeze(builder, mask, 2), DTYPE_I32) : NULL,
        [RECURRENT_INITIAL_H] = initial_of(layer, cell->h),
        [RECURRENT_INITIAL_C] = initial_of(layer, cell->c)};
    struct attr attrs[7] = {
        ATTR_INT("hidden_size", units),
        ATTR_INT("masked", mask != NULL),
        {"activations", ATTR_KIND_STRINGS, (int)cell->kind + 1, .strings = cell->functions},
        {"activation_alpha", ATTR_KIND_FLOATS, 3, .floats = slopes},
        {"activation_beta", ATTR_KIND_FLOATS, 3, .floats = offsets}};
    if (cell->kind == CELL_GRU)
        attrs[5] = ATTR_INT("linear_before_reset", cell->is_linear_before_reset);
    bool is_lstm = cell->kind == CELL_LSTM;
    return emit_node(builder, names[cell->kind], attrs, inputs, RECURRENT_INITIAL_C + is_lstm,
                     2 + is_lstm);
}

/* Until a row's first step that is not masked, what is echoed is the output before the Loop. */
static struct value *emit_echoed(const struct layer *layer, int output, struct value *states,
                                 struct value *mask)
{
    struct builder *builder = layer->builder;
    struct value *before =
        initial_of(layer, when_masked(layer, result_of(layer, output), layer->new_h));
    if (!before && !initial_of(layer, layer->cell.h))
        return states;
    struct value *seen = emit(builder, "CumSum", emit_cast(builder, mask, DTYPE_I32),
                              emit_scalar(builder, DTYPE_I64, 0));
    return emit(builder, "Where", emit_cast(builder, seen, DTYPE_BOOL), states,
                before ?: emit_scalar(builder, DTYPE_F32, 0));
}

/* The Slice that takes only the last of at least one step, if that is the only use; else NULL. */
static struct node *taker_of_last(const struct value *stack)
{
    struct node *slice = value_sole_user(stack);
    double start, end, axis;
    return node_is(slice, "Slice") && stack->tensor.shape.dims[0] > 0 && !slice->inputs[4] &&
                   value_as_scalar(slice->inputs[1], &start) && start == -1 &&
                   value_as_scalar(slice->inputs[2], &end) && end >= INT32_MAX &&
                   value_as_scalar(slice->inputs[3], &axis) && axis == 0
               ? slice
               : NULL;
}

static void replace_loop(const struct layer *layer)
{
    struct builder *builder = layer->builder;
    builder_aim(builder, layer->loop);
    struct value *mask = layer->mask ? emit_steps(layer, layer->mask) : NULL;
    struct value **made = emit_recurrence(layer, mask), *states = emit_squeeze(builder, made[0], 1);
    for (int i = 0; i < layer->loop->output_count && !builder->failed; i++) {
        enum meaning meaning = meaning_of(layer, i);
        struct value *old = layer->loop->outputs[i], *new = states;
        if (meaning == LAST_H || meaning == LAST_C)
            new = emit_squeeze(builder, made[meaning == LAST_H ? 1 : 2], 0);
        else if (meaning == ZEROED_STATES)
            new = emit(builder, "Where", mask, states, emit_scalar(builder, DTYPE_F32, 0));
        else if (meaning == ECHOED_STATES)
            new = emit_echoed(layer, i, states, mask);
        if (meaning != UNUSED && new == states && taker_of_last(old))
            value_replace(builder->graph, taker_of_last(old)->outputs[0], made[1]);
        if (meaning != UNUSED)
            value_replace(builder->graph, old, new);
    }
}

void fuse_recurrences(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        if (!node_is(node, "Loop") || !node->inputs[TRIPS] ||
            value_rank(node->inputs[TRIPS]) != 0 || node->inputs[CONDITION])
            continue;
        struct layer layer = {builder, node, attr_find(node, "body")->graph,
                              (int)attr_int(node, "carried")};
        double goes_on;
        bool fits = value_as_scalar(layer.body->sink.inputs[0], &goes_on) && goes_on != 0 &&
                    find_cell(&layer);
        for (int i = 0; fits && i < node->output_count; i++)
            fits = meaning_of(&layer, i) != SOMETHING_ELSE;
        if (fits)
            replace_loop(&layer);
    }
}
