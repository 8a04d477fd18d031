#include "engine/passes/cells.h"

#include <string.h>

enum { FIRST_CARRIED = 2, MOST_STEPS = 2000 };

/* ---- The Loop -------------------------------------------------------------------------------- */

static const struct graph *body_of(const struct node *loop)
{
    return attr_find(loop, "body")->graph;
}

static int place_among_inputs(const struct node *loop, const struct value *inner)
{
    const struct graph *body = body_of(loop);
    for (int i = 0; inner->is_input && i < body->input_count; i++)
        if (body->inputs[i] == inner)
            return i;
    return -1;
}

struct value *loop_input_for(const struct node *loop, const struct value *inner)
{
    int place = place_among_inputs(loop, inner);
    return place >= FIRST_CARRIED ? loop->inputs[place] : NULL;
}

static struct value *captured(const struct node *loop, const struct value *inner)
{
    int place = place_among_inputs(loop, inner);
    return place >= FIRST_CARRIED + attr_int(loop, "carried") ? loop->inputs[place] : NULL;
}

struct value *loop_sequence_of(const struct node *loop, const struct value *inner)
{
    const struct node *gather = value_made_by(inner, "Gather");
    if (!gather || attr_int(gather, "axis") != 0)
        return NULL;
    const struct value *index = gather->inputs[1];
    if (value_made_by(index, "Cast"))
        index = index->producer->inputs[0];
    struct value *sequence = captured(loop, gather->inputs[0]);
    return index == body_of(loop)->inputs[0] && value_rank(index) == 0 && sequence &&
                   value_rank(sequence) == 3
               ? sequence
               : NULL;
}

bool loop_value_is_all(const struct node *loop, const struct value *value, double number)
{
    value = captured(loop, value) ?: value;
    if (value_made_by(value, "Expand"))
        value = value->producer->inputs[0];
    const struct node *fill = value_made_by(value, "ConstantOfShape");
    if (fill && !attr_find(fill, "value"))
        return number == 0;
    const struct tensor *known = fill ? attr_find(fill, "value")->tensor : &value->tensor;
    for (int64_t i = 0; known->data && i < tensor_count(known); i++)
        if (tensor_get(known, i) != number)
            return false;
    return known->data;
}

/* ---- Sums ------------------------------------------------------------------------------------ */

struct search {
    struct cell_match *match;
    int64_t units;
    int steps_left;

    /* Of a GRU's candidate. */
    struct value *reset;
    bool has_reset_state;
};

/* The columns of a value, from `column` on, that go into a gate. */
struct part {
    struct value *value;
    int64_t column;
    float scale;
    int gate;
    bool is_reset; /* it lies inside a product with the reset gate */
};

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };

static int64_t width_of(const struct value *value)
{
    return value_rank(value) == 2 ? value->tensor.shape.dims[1] : DIM_UNKNOWN;
}

static bool is_candidate(const struct search *search, struct part part)
{
    return search->match->kind == CELL_GRU && part.gate == GRU_CANDIDATE;
}

static bool add_term(struct search *search, struct part part, enum recurrent_input input,
                     const struct value *constant, int64_t row)
{
    struct cell_match *match = search->match;
    if (match->term_count == MOST_TERMS || constant->tensor.dtype != DTYPE_F32)
        return false;
    int gate = part.gate + (input == RECURRENT_B && part.is_reset ? GRU_CANDIDATE + 1 : 0);
    match->terms[match->term_count++] =
        (struct term){input, gate, &constant->tensor, row, part.column, part.scale};
    return true;
}

/* Where a Slice starts among the columns, if it takes all the rows; else -1. */
static int64_t slice_start(const struct node *slice)
{
    enum { DATA, STARTS, ENDS, AXES, STEPS };
    struct value *const *in = slice->inputs;
    for (int i = STARTS; i <= STEPS; i++)
        if (in[i] && !value_is_constant(in[i]))
            return -1;
    int64_t column = 0, width = width_of(in[DATA]);
    for (int64_t i = 0; i < tensor_count(&in[STARTS]->tensor); i++) {
        int64_t start = tensor_get_int(&in[STARTS]->tensor, i);
        if (in[STEPS] && tensor_get_int(&in[STEPS]->tensor, i) != 1)
            return -1;
        if (axis_of(in[AXES] ? tensor_get_int(&in[AXES]->tensor, i) : i, 2) == 1)
            column = clamp_i64(start < 0 ? start + width : start, 0, width);
        else if (start != 0 || tensor_get_int(&in[ENDS]->tensor, i) < INT32_MAX)
            return -1;
    }
    return column;
}

/* Follows a part back through the cuts that it was taken by. */
static struct part before_cuts(struct part part)
{
    for (const struct node *cut; (cut = part.value->producer) && cut->input_count > 0 &&
                                 cut->inputs[0] && width_of(cut->inputs[0]) > 0;
         part.value = cut->inputs[0]) {
        if (node_is(cut, "Slice") && slice_start(cut) >= 0)
            part.column += slice_start(cut);
        else if (!node_is(cut, "Split") || axis_of(attr_int(cut, "axis"), 2) != 1)
            break;
        for (int i = 0; node_is(cut, "Split") && cut->outputs[i] != part.value; i++) {
            if (!cut->outputs[i] || width_of(cut->outputs[i]) < 0)
                return (struct part){0};
            part.column += width_of(cut->outputs[i]);
        }
    }
    return part;
}

/* The other operand, if the value is made by this operator from `one`; else NULL. */
static struct value *other_operand(const struct value *value, const char *op,
                                   const struct value *one)
{
    const struct node *node = value_made_by(value, op);
    return !node || node->input_count != 2 ? NULL
           : node->inputs[0] == one        ? node->inputs[1]
           : node->inputs[1] == one        ? node->inputs[0]
                                           : NULL;
}

/* Dropout leaves a product with ones. */
static struct value *without_ones(const struct node *loop, struct value *value)
{
    const struct node *product = value_made_by(value, "Mul");
    for (int i = 0; product && i < 2; i++)
        if (loop_value_is_all(loop, product->inputs[i], 1) &&
            dim_same(width_of(product->inputs[1 - i]), width_of(value)))
            return product->inputs[1 - i];
    return value;
}

static bool use_reset(struct search *search, struct value *reset)
{
    bool is_same = reset && (!search->reset || search->reset == reset);
    search->reset = is_same ? reset : search->reset;
    return is_same;
}

/* `factor` times the rows of `weights` from `row` on. */
static bool read_product(struct search *search, struct part part, struct value *factor,
                         const struct value *weights, int64_t row)
{
    struct cell_match *match = search->match;
    factor = without_ones(match->loop, factor);
    const struct node *join = value_made_by(factor, "Concat"),
                      *product = value_made_by(factor, "Mul");
    if (--search->steps_left < 0 || width_of(factor) <= 0 ||
        row + width_of(factor) > weights->tensor.shape.dims[0])
        return false;
    if (join) {
        for (int i = 0; i < join->input_count; row += width_of(join->inputs[i++]))
            if (axis_of(attr_int(join, "axis"), 2) != 1 ||
                !read_product(search, part, join->inputs[i], weights, row))
                return false;
        return true;
    }
    if (factor == match->h)
        return part.is_reset == is_candidate(search, part) &&
               add_term(search, part, RECURRENT_R, weights, row);
    for (int i = 0; product && is_candidate(search, part) && !part.is_reset && i < 2; i++)
        if (without_ones(match->loop, product->inputs[i]) == match->h) {
            search->has_reset_state = true;
            return use_reset(search, product->inputs[1 - i]) &&
                   add_term(search, part, RECURRENT_R, weights, row);
        }
    struct value *sequence = loop_sequence_of(match->loop, factor);
    if (!sequence || part.is_reset || (match->sequence && match->sequence != sequence))
        return false;
    match->sequence = sequence;
    return add_term(search, part, RECURRENT_W, weights, row);
}

static const char *function_of(struct value **value);

static bool read_sum(struct search *search, struct part part);

static bool read_operand(struct search *search, struct part part, struct value *operand)
{
    int64_t width = width_of(part.value);
    part.value = operand;
    if (!value_is_constant(operand))
        return dim_same(width_of(operand), width) && read_sum(search, part);
    return broadcasts_along(operand, 2, 1, width) &&
           add_term(search, part, RECURRENT_B, operand, 0);
}

static bool read_scaled(struct search *search, struct part part, const struct node *product)
{
    for (int i = 0; i < 2; i++) {
        struct value *factor = product->inputs[i];
        double scale;
        if (value_as_scalar(factor, &scale) && is_moderate(scale)) {
            part.scale *= (float)scale;
            return read_operand(search, part, product->inputs[1 - i]);
        }
        struct value *gate = before_cuts((struct part){factor}).value;
        if (is_candidate(search, part) && !part.is_reset && part.column == 0 && gate &&
            function_of(&gate)) {
            part.is_reset = search->match->is_linear_before_reset = true;
            return use_reset(search, factor) && read_operand(search, part, product->inputs[1 - i]);
        }
    }
    return false;
}

static bool read_sum(struct search *search, struct part part)
{
    part = before_cuts(part);
    const struct node *node = part.value ? part.value->producer : NULL;
    if (!node || --search->steps_left < 0 || width_of(part.value) < part.column + search->units)
        return false;
    if (node_is(node, "Add"))
        return read_operand(search, part, node->inputs[0]) &&
               read_operand(search, part, node->inputs[1]);
    if (node_is(node, "Mul"))
        return read_scaled(search, part, node);
    return node_is(node, "MatMul") && value_is_constant(node->inputs[1]) &&
           value_rank(node->inputs[1]) == 2 &&
           read_product(search, part, node->inputs[0], node->inputs[1], 0);
}

/* ---- Gates ----------------------------------------------------------------------------------- */

static bool is_number(const struct value *value, double number)
{
    double found;
    return value_as_scalar(value, &found) && found == number;
}

/* The function that makes a value, which it sets to the argument; or NULL. */
static const char *function_of(struct value **value)
{
    static const char *const plain[] = {"Sigmoid", "Tanh", "Relu"};
    const struct node *node = (*value)->producer;
    for (int i = 0; i < COUNT_OF(plain); i++)
        if (node_is(node, plain[i])) {
            *value = node->inputs[0];
            return plain[i];
        }
    /* Keras 2's hard sigmoid is a clip to [0, 1]. Its slope and offset are part of the sum. */
    const struct node *upper =
        node_is(node, "Max") && node->input_count == 2 && is_number(node->inputs[1], 0)
            ? value_made_by(node->inputs[0], "Min")
            : NULL;
    if (!upper || upper->input_count != 2 || !is_number(upper->inputs[1], 1))
        return NULL;
    *value = upper->inputs[0];
    return "HardSigmoid";
}

/* `function` is its place among the operator's activations. */
static bool read_gate(struct search *search, struct value *value, int gate, int function)
{
    struct part part = before_cuts((struct part){value, 0, 1, gate});
    const char *name = part.value ? function_of(&part.value) : NULL,
               **known = &search->match->functions[function];
    if (!name || width_of(value) != search->units || (*known && strcmp(*known, name) != 0))
        return false;
    *known = name;
    return read_sum(search, part);
}

/* ---- Cells: the bits of `order` say which operand of each sum and product is which ----------- */

static struct value *operand(const struct value *value, const char *op, unsigned which)
{
    const struct node *node = value_made_by(value, op);
    return node ? node->inputs[which & 1] : NULL;
}

/* c = f * c + i * g, and h = o * function(c). */
static bool read_lstm(struct search *search, struct value *new_h, unsigned order)
{
    struct cell_match *match = search->match;
    struct value *output = operand(new_h, "Mul", order);
    match->new_c = operand(new_h, "Mul", ~order);
    if (!output || !(match->functions[2] = function_of(&match->new_c)))
        return false;
    struct value *kept = operand(match->new_c, "Add", order >> 1),
                 *added = operand(match->new_c, "Add", ~order >> 1);
    struct value *forget = operand(kept, "Mul", order >> 2),
                 *input = operand(added, "Mul", order >> 3);
    match->c = operand(kept, "Mul", ~order >> 2);
    return forget && input && match->c->is_input && match->c != match->h &&
           width_of(match->c) == search->units && read_gate(search, output, LSTM_OUTPUT, 0) &&
           read_gate(search, forget, LSTM_FORGET, 0) && read_gate(search, input, LSTM_INPUT, 0) &&
           read_gate(search, operand(added, "Mul", ~order >> 3), LSTM_CANDIDATE, 1);
}

/* h = z * h + (1 - z) * candidate. */
static bool read_gru(struct search *search, struct value *new_h, unsigned order)
{
    struct cell_match *match = search->match;
    const struct node *kept = value_made_by(operand(new_h, "Add", order), "Mul");
    struct value *added = operand(new_h, "Add", ~order);
    const struct node *rest = value_made_by(operand(added, "Mul", order >> 1), "Sub");
    if (!kept || !rest || !is_number(rest->inputs[0], 1) ||
        other_operand(kept->outputs[0], "Mul", rest->inputs[1]) != match->h)
        return false;
    return read_gate(search, rest->inputs[1], GRU_UPDATE, 0) &&
           read_gate(search, operand(added, "Mul", ~order >> 1), GRU_CANDIDATE, 1) &&
           search->reset && search->has_reset_state != match->is_linear_before_reset &&
           read_gate(search, search->reset, GRU_RESET, 0);
}

static bool read_rnn(struct search *search, struct value *new_h, unsigned order)
{
    (void)order;
    return read_gate(search, new_h, 0, 0);
}

bool match_cell(struct cell_match *match, struct value *new_h)
{
    static const struct {
        bool (*read)(struct search *search, struct value *new_h, unsigned order);
        unsigned orders;
    } forms[] = {
        [CELL_RNN] = {read_rnn, 1}, [CELL_GRU] = {read_gru, 4}, [CELL_LSTM] = {read_lstm, 16}};
    const struct node *loop = match->loop;
    struct value *h = match->h;
    if (h->tensor.dtype != DTYPE_F32 || width_of(h) <= 0)
        return false;
    for (int kind = 0; kind < COUNT_OF(forms); kind++)
        for (unsigned order = 0; order < forms[kind].orders; order++) {
            *match = (struct cell_match){loop, h, .kind = kind};
            struct search search = {match, width_of(h), MOST_STEPS};
            if (forms[kind].read(&search, new_h, order) && match->sequence)
                return true;
        }
    return false;
}
