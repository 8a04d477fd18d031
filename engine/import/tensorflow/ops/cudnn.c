/* What Keras saves for an LSTM or a GRU on a machine that has a GPU. */
#include "engine/import/tensorflow/lowering.h"

#include "engine/ops/network/recurrent.h"

enum { X, INITIAL_H, INITIAL_C, PARAMETERS, LENGTHS };

struct stack {
    struct tf_node *node;
    const char *op;
    int gates, directions;
    const int64_t *order; /* of cuDNN's gates, for each of ours */
    int64_t units;
    int64_t matrices_at, biases_at; /* in the parameters */
};

/* The next gates' worth of parameters, as [1, gates * units, depth] in our order. */
static struct value *take_gates(const struct stack *stack, int64_t *at, int64_t depth)
{
    struct builder *builder = stack->node->builder;
    int64_t start = *at;
    *at += stack->gates * stack->units * depth;
    struct value *flat = emit_slice(builder, stack->node->in[PARAMETERS], 0,
                                    emit_int(builder, start), emit_int(builder, *at));
    struct value *gates =
        emit(builder, "Reshape", flat, emit_ints(builder, INTS(stack->gates, -1)));
    return emit(builder, "Reshape",
                emit(builder, "Gather", gates, emit_ints(builder, stack->order, stack->gates)),
                emit_ints(builder, INTS(1, -1, depth)));
}

static struct value *take_state(const struct stack *stack, int input, int layer)
{
    struct builder *builder = stack->node->builder;
    return emit_slice(builder, stack->node->in[input], 0,
                      emit_int(builder, layer * stack->directions),
                      emit_int(builder, (layer + 1) * stack->directions));
}

/* Each direction has its input's matrices and then its state's. All the biases come after all
 * those. */
static struct value **emit_layer(struct stack *stack, struct value *x, int64_t depth, int layer)
{
    struct tf_node *node = stack->node;
    struct builder *builder = node->builder;
    struct value *w[2], *r[2], *b[4];
    for (int way = 0; way < stack->directions; way++) {
        w[way] = take_gates(stack, &stack->matrices_at, depth);
        r[way] = take_gates(stack, &stack->matrices_at, stack->units);
        for (int i = 0; i < 2; i++)
            b[2 * way + i] = take_gates(stack, &stack->biases_at, 1);
    }
    bool is_lstm = stack->gates == 4;
    struct value *inputs[] = {
        [RECURRENT_X] = x,
        [RECURRENT_W] = emit_concat(builder, 0, w, stack->directions),
        [RECURRENT_R] = emit_concat(builder, 0, r, stack->directions),
        [RECURRENT_B] = emit(builder, "Reshape", emit_concat(builder, 0, b, 2 * stack->directions),
                             emit_ints(builder, INTS(stack->directions, -1))),
        [RECURRENT_LENGTHS] = node->input_count > LENGTHS ? node->in[LENGTHS] : NULL,
        [RECURRENT_INITIAL_H] = take_state(stack, INITIAL_H, layer),
        [RECURRENT_INITIAL_C] = is_lstm ? take_state(stack, INITIAL_C, layer) : NULL};
    struct attr attrs[4] = {
        ATTR_INT("hidden_size", stack->units),
        ATTR_STRING("direction", stack->directions == 2 ? "bidirectional" : "forward")};
    if (!is_lstm)
        attrs[2] = ATTR_INT("linear_before_reset", 1);
    return emit_node(builder, stack->op, attrs, inputs, RECURRENT_INITIAL_C + is_lstm, 2 + is_lstm);
}

static bool read_stack(struct tf_node *node, struct stack *stack, int *layers)
{
    enum { MOST_LAYERS = 64, MOST_SIZE = 1 << 20 };
    static const int64_t lstm_order[] = {0, 3, 1, 2}, gru_order[] = {1, 0, 2};
    struct builder *builder = node->builder;
    const char *mode = tf_string(node, "rnn_mode", "lstm");
    bool is_lstm = strcmp(mode, "lstm") == 0;
    if ((!is_lstm && strcmp(mode, "gru") != 0) || tf_int(node, "num_proj", 0) ||
        strcmp(tf_string(node, "input_mode", "linear_input"), "linear_input") != 0 ||
        (tf_float(node, "dropout", 0) != 0 && tf_bool(node, "is_training", true)))
        return builder_refuse(builder, "only an LSTM or a GRU with no projection and no dropout is "
                                       "supported; save the model on a machine with no GPU");
    const struct shape *x = &node->in[X]->tensor.shape, *h = &node->in[INITIAL_H]->tensor.shape;
    int directions = 1 + (strcmp(tf_string(node, "direction", ""), "bidirectional") == 0);
    int64_t states = h->dims[!tf_bool(node, "time_major", true)];
    if (x->rank != 3 || h->rank != 3 || x->dims[2] < 1 || x->dims[2] > MOST_SIZE ||
        h->dims[2] < 1 || h->dims[2] > MOST_SIZE || states < 1 || states > MOST_LAYERS ||
        states % directions)
        return builder_refuse(builder,
                              "the sizes of its input and its state must be known at load");
    *layers = (int)states / directions;
    *stack = (struct stack){node,       is_lstm ? "LSTM" : "GRU",         3 + is_lstm,
                            directions, is_lstm ? lstm_order : gru_order, h->dims[2]};
    int64_t rows = directions * stack->gates * stack->units;
    stack->biases_at =
        rows * (x->dims[2] + stack->units + (*layers - 1) * (directions + 1) * stack->units);
    const struct shape *given = &node->in[PARAMETERS]->tensor.shape;
    return (given->rank == 1 &&
            !dim_differ(given->dims[0], stack->biases_at + 2 * rows * *layers)) ||
           builder_fail(builder, "its parameters, of shape %s, do not fit its sizes",
                        shape_string(given));
}

static bool lower_cudnn_rnn(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct stack stack;
    int layers;
    if (!read_stack(node, &stack, &layers))
        return false;
    int state_count = stack.gates == 4 ? 2 : 1;
    bool swaps = !tf_bool(node, "time_major", true);
    for (int i = X; swaps && i <= state_count; i++)
        node->in[i] = emit_transpose(builder, node->in[i], INTS(1, 0, 2));
    struct value **states[] = {arena_new(node->arena, struct value *, layers),
                               arena_new(node->arena, struct value *, layers)};
    struct value *x = node->in[X];
    for (int layer = 0; layer < layers; layer++) {
        int64_t width = stack.directions * stack.units;
        struct value **made = emit_layer(&stack, x, layer ? width : x->tensor.shape.dims[2], layer);
        x = stack.directions == 1
                ? emit(builder, "Squeeze", made[0], emit_int(builder, 1))
                : emit(builder, "Reshape", emit_transpose(builder, made[0], INTS(0, 2, 1, 3)),
                       emit_ints(builder, INTS(0, 0, width)));
        for (int i = 0; i < state_count; i++)
            states[i][layer] = made[1 + i];
    }
    node->out[0] = x;
    for (int i = 0; i < state_count; i++)
        node->out[1 + i] = emit_concat(builder, 0, states[i], layers);
    for (int i = 0; swaps && i <= state_count; i++)
        node->out[i] = emit_transpose(builder, node->out[i], INTS(1, 0, 2));
    return true;
}

const struct tf_op tf_cudnn_ops[] = {
    {"CudnnRNN", lower_cudnn_rnn, 4, .outputs = "output output_h output_c reserve_space"},
    {"CudnnRNNV2", lower_cudnn_rnn, 4,
     .outputs = "output output_h output_c reserve_space host_reserved"},
    {"CudnnRNNV3", lower_cudnn_rnn, 5,
     .outputs = "output output_h output_c reserve_space host_reserved"},
    {0},
};
