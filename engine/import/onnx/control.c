/* If and Loop, with subgraphs closed over what they use. Scan and SequenceMap become Loops. */
#include "engine/import/onnx/importer.h"

#include "engine/ops/lowering.h"

#include <string.h>

#define fail(source, ...) (error_set((source)->scope->importer->error, __VA_ARGS__), NULL)

static struct value **new_values(const struct source *source, size_t count)
{
    return arena_new(source->scope->importer->arena, struct value *, count);
}

static const Onnx__Graph *subgraph(const struct source *source, const char *name, int input_count,
                                   int output_count)
{
    const Onnx__Attribute *attribute = source_attribute(source, name);
    const Onnx__Graph *proto = attribute ? attribute->g : NULL;
    if (!proto)
        return fail(source, ERROR_INVALID, "it has no %s", name);
    if (proto->n_input != (size_t)input_count || proto->n_output != (size_t)output_count)
        return fail(source, ERROR_INVALID, "its %s has %zu inputs and %zu outputs, not %d and %d",
                    name, proto->n_input, proto->n_output, input_count, output_count);
    return proto;
}

static struct value **import_body(struct scope *scope, const Onnx__Graph *proto,
                                  struct value **inputs)
{
    for (size_t i = 0; i < proto->n_input; i++)
        scope_bind(scope, proto->input[i]->name, inputs[i]);
    return scope_import_graph(scope, proto);
}

static void add_outputs(struct frame *frame, struct value **outputs, int count)
{
    for (int i = 0; i < count; i++)
        graph_add_output(frame->builder.graph, outputs[i]);
}

/* ---- If -------------------------------------------------------------------------------------- */

struct value **import_if(const struct source *source)
{
    static const char *const names[] = {"then_branch", "else_branch"};
    if (source->input_count != 1 || !source->inputs[0])
        return fail(source, ERROR_INVALID, "it needs one input");
    struct frame *outer = source->scope->frame, frames[2];
    double condition;
    bool is_known = value_as_scalar(source->inputs[0], &condition);

    for (int i = 0; i < 2; i++) {
        const Onnx__Graph *proto =
            subgraph(source, names[is_known ? condition == 0 : i], 0, source->output_count);
        if (!proto)
            return NULL;
        /* Exporters branch on shapes, and the branch not taken need not even be valid. */
        if (!is_known)
            frames[i] = frame_nested(outer);
        struct scope scope = scope_nested(source->scope, is_known ? outer : &frames[i]);
        struct value **outputs = scope_import_graph(&scope, proto);
        if (!outputs || is_known)
            return outputs;
        add_outputs(&frames[i], outputs, source->output_count);
    }

    struct value **inputs =
        new_values(source, 1 + frames[0].capture_count + frames[1].capture_count);
    int count = 1;
    inputs[0] = source->inputs[0];
    for (int i = 0; i < 2; i++)
        count += frame_list_captures(&frames[i], inputs + count);
    return emit_node(
        &outer->builder, "If",
        ATTRS(frame_as_attr(names[0], &frames[0]), frame_as_attr(names[1], &frames[1])), inputs,
        count, source->output_count);
}

/* ---- Loop ------------------------------------------------------------------------------------ */

struct loop {
    const struct source *source;
    const Onnx__Graph *body;
    struct value *trips, *condition, **initial;
    int carried_count, output_count;
    int counter_ranks[2]; /* of the iteration number and the condition, inside the body */

    /* Given the iteration, the condition and the carried values, returns the next condition, the
     * next carried values and the iteration's other outputs. */
    struct value **(*import_body)(const struct loop *loop, struct scope *scope, struct value **in);

    /* For a Scan or SequenceMap: what it slices, as values of this frame. */
    const struct frame *frame;
    struct value **sliced;
    int sliced_count;
};

/* What has been learnt of a carried value. */
struct carried {
    struct value type; /* true of it in every iteration, for all that is known yet */
    bool is_unchanged; /* as weights are, which tf2onnx carries round its loops */
};

/* Takes in what an iteration makes of the carried values. Returns whether any of it is news. */
static bool learn(struct carried *carried, int count, struct value **before, struct value **after)
{
    bool is_more_general = false, is_more_fixed = false;
    for (int i = 0; i < count; i++)
        is_more_general |= carried_generalize(&carried[i].type, after[i]);
    /* Until the types have settled, the body may have been simplified on false grounds. */
    for (int i = 0; !is_more_general && i < count; i++)
        if (before[i] == after[i] && !carried[i].is_unchanged)
            is_more_fixed = carried[i].is_unchanged = true;
    return is_more_general || is_more_fixed;
}

/* An initial value may be a placeholder, unlike all later ones. Returns whether any was known. */
static bool forget_ranks(struct carried *carried, int count)
{
    bool any = false;
    for (int i = 0; i < count; i++) {
        any |= carried[i].type.tensor.shape.rank != RANK_UNKNOWN;
        carried[i].type.tensor.shape.rank = RANK_UNKNOWN;
        carried[i].is_unchanged = false;
    }
    return any;
}

static struct value **import_attempt(const struct loop *loop, struct scope *outer,
                                     struct frame *frame, const struct carried *carried)
{
    struct graph *graph = frame->builder.graph;
    struct value **in = new_values(loop->source, 2 + loop->carried_count);
    for (int i = 0; i < 2; i++) {
        in[i] = graph_add_input(graph, NULL);
        in[i]->tensor = (struct tensor){i ? DTYPE_BOOL : DTYPE_I64, {loop->counter_ranks[i], {1}}};
    }
    for (int i = 0; i < loop->carried_count; i++)
        in[2 + i] = graph_add_input_like(graph, &carried[i].type);
    for (int i = 0; i < loop->carried_count; i++)
        if (carried[i].is_unchanged)
            in[2 + i] = frame_capture(frame, frame->parent, loop->initial[i]);

    struct scope scope = scope_nested(outer, frame);
    struct value **out = loop->import_body(loop, &scope, in);
    for (int i = 0; out && i < loop->carried_count; i++)
        if (carried[i].is_unchanged)
            out[1 + i] = graph->inputs[2 + i];
    return frame->builder.failed ? NULL : out;
}

/*
 * What the body declares of a carried value is often true of the first iteration only. So the body
 * is imported for the initial values, and again for as long as that teaches something new.
 */
static struct value **emit_loop(const struct loop *loop, struct scope *scope)
{
    struct carried *carried =
        arena_new(scope->importer->arena, struct carried, loop->carried_count);
    for (int i = 0; i < loop->carried_count; i++) {
        carried[i].type = *loop->initial[i];
        value_generalize(&carried[i].type, loop->initial[i]);
    }
    struct frame frame;
    for (bool again = true; again;) {
        frame = frame_nested(scope->frame);
        struct value **out = import_attempt(loop, scope, &frame, carried);
        if (out) {
            add_outputs(&frame, out, 1 + loop->output_count);
            again = !scope->importer->import->problems &&
                    learn(carried, loop->carried_count, frame.builder.graph->inputs + 2, out + 1);
        } else if (scope->importer->error->code != ERROR_INVALID ||
                   !forget_ranks(carried, loop->carried_count)) {
            return NULL;
        }
        if (again)
            graph_release(frame.builder.graph);
    }

    int count = 2 + loop->carried_count;
    struct value **inputs = new_values(loop->source, count + frame.capture_count);
    inputs[0] = loop->trips;
    inputs[1] = loop->condition;
    memcpy(inputs + 2, loop->initial, loop->carried_count * sizeof *inputs);
    count += frame_list_captures(&frame, inputs + count);
    return emit_node(&scope->frame->builder, "Loop",
                     ATTRS(frame_as_attr("body", &frame), ATTR_INT("carried", loop->carried_count)),
                     inputs, count, loop->output_count);
}

static struct value **import_loop_body(const struct loop *loop, struct scope *scope,
                                       struct value **in)
{
    return import_body(scope, loop->body, in);
}

static bool all_present(struct value **values, int count)
{
    for (int i = 0; i < count; i++)
        if (!values[i])
            return false;
    return true;
}

struct value **import_loop(const struct source *source)
{
    int carried_count = source->input_count - 2;
    if (carried_count < 0 || carried_count > source->output_count ||
        !all_present(source->inputs + 2, carried_count))
        return fail(source, ERROR_INVALID,
                    "it needs an initial value and an output for each state");
    struct loop loop = {
        source,
        subgraph(source, "body", source->input_count, 1 + source->output_count),
        source->inputs[0],
        source->inputs[1],
        source->inputs + 2,
        carried_count,
        source->output_count,
        .import_body = import_loop_body,
    };
    if (!loop.body)
        return NULL;
    for (int i = 0; i < 2; i++) {
        const Onnx__Type *type = loop.body->input[i]->type;
        const Onnx__Shape *shape = type && type->tensor_type ? type->tensor_type->shape : NULL;
        loop.counter_ranks[i] = shape && shape->n_dim == 1;
    }
    return emit_loop(&loop, source->scope);
}

/* ---- Scan ------------------------------------------------------------------------------------ */

static int64_t listed(const struct source *source, const char *name, int index)
{
    const Onnx__Attribute *attribute = source_attribute(source, name);
    return attribute && (size_t)index < attribute->n_ints ? attribute->ints[index] : 0;
}

static struct value *emit_length(struct builder *builder, struct value *x, int64_t axis)
{
    return emit(builder, "Gather", emit(builder, "Shape", x),
                emit_scalar(builder, DTYPE_I64, (double)clamp_i64(axis, -99, 99)));
}

/* Puts the condition in front of a body's outputs. */
static struct value **go_on(const struct loop *loop, struct value *condition,
                            struct value **outputs)
{
    if (!outputs)
        return NULL;
    struct value **out = new_values(loop->source, 1 + loop->output_count);
    out[0] = condition;
    memcpy(out + 1, outputs, loop->output_count * sizeof *out);
    return out;
}

static struct value **import_scan_body(const struct loop *loop, struct scope *scope,
                                       struct value **in)
{
    struct builder *builder = &scope->frame->builder;
    const char *directions = scope->opset < 9 ? "directions" : "scan_input_directions";
    struct value **inputs = new_values(loop->source, loop->carried_count + loop->sliced_count);
    memcpy(inputs, in + 2, loop->carried_count * sizeof *in);
    for (int i = 0; i < loop->sliced_count; i++) {
        struct value *index = in[0];
        if (listed(loop->source, directions, i))
            index = emit(builder, "Sub", emit_scalar(builder, DTYPE_I64, -1), index);
        inputs[loop->carried_count + i] =
            emit_gather(builder, frame_capture(scope->frame, loop->frame, loop->sliced[i]), index,
                        listed(loop->source, "scan_input_axes", i));
    }
    return builder->failed ? NULL : go_on(loop, in[1], import_body(scope, loop->body, inputs));
}

/* A Loop stacks in order, along axis 0. */
static struct value *arrange(struct builder *builder, struct value *stack, bool reversed,
                             int64_t axis)
{
    if (reversed) {
        struct value *minus_one = emit_ints(builder, INTS(-1));
        stack = emit(builder, "Slice", stack, minus_one, emit_ints(builder, INTS(INT64_MIN)),
                     emit_ints(builder, INTS(0)), minus_one);
    }
    int rank = value_rank(stack);
    if (axis == 0)
        return stack;
    if (axis < -rank || axis >= rank) {
        builder_refuse(builder, "an output axis is out of range, or its rank is not known");
        builder->failed = true;
        return stack;
    }
    int64_t perm[MAX_RANK];
    for (int i = 0, target = axis_of(axis, rank); i < rank; i++)
        perm[i] = i < target ? i + 1 : i == target ? 0 : i;
    return emit_transpose(builder, stack, perm, rank);
}

static struct value **emit_scan(const struct loop *like, struct scope *scope, struct value **inputs,
                                int sliced_count)
{
    const struct source *source = like->source;
    struct builder *builder = &scope->frame->builder;
    int state_count = (int)like->body->n_input - sliced_count;
    /* The longest, so that inputs of unequal lengths fail rather than being cut short. */
    struct value *trips = NULL;
    for (int i = 0; i < sliced_count; i++) {
        struct value *length =
            emit_length(builder, inputs[state_count + i], listed(source, "scan_input_axes", i));
        trips = trips ? emit(builder, "Max", trips, length) : length;
    }
    struct loop loop = {
        source,
        like->body,
        trips,
        .initial = inputs,
        .carried_count = state_count,
        .output_count = source->output_count,
        .import_body = import_scan_body,
        .frame = scope->frame,
        .sliced = inputs + state_count,
        .sliced_count = sliced_count,
    };
    struct value **out = builder->failed ? NULL : emit_loop(&loop, scope);
    for (int i = 0; out && state_count + i < loop.output_count; i++)
        out[state_count + i] =
            arrange(builder, out[state_count + i], listed(source, "scan_output_directions", i),
                    listed(source, "scan_output_axes", i));
    return out;
}

/* Opset 8 gave everything a batch axis, which becomes a loop around the scan. */
static struct value **import_batch_body(const struct loop *loop, struct scope *scope,
                                        struct value **in)
{
    struct value **inputs = new_values(loop->source, loop->sliced_count);
    for (int i = 0; i < loop->sliced_count; i++)
        inputs[i] =
            emit_gather(&scope->frame->builder,
                        frame_capture(scope->frame, loop->frame, loop->sliced[i]), in[0], 0);
    int sliced_count = (int)source_attribute(loop->source, "num_scan_inputs")->i;
    return go_on(loop, in[1], emit_scan(loop, scope, inputs, sliced_count));
}

struct value **import_scan(const struct source *source)
{
    struct scope *scope = source->scope;
    bool has_batch = scope->opset < 9;
    struct value **inputs = source->inputs + has_batch;
    int count = source->input_count - has_batch;
    const Onnx__Attribute *sliced = source_attribute(source, "num_scan_inputs");
    if (!sliced || sliced->i < 1 || sliced->i > count || count - sliced->i > source->output_count ||
        !all_present(inputs, count))
        return fail(source, ERROR_INVALID, "num_scan_inputs does not fit its inputs and outputs");
    if (has_batch && source->inputs[0])
        return fail(source, ERROR_UNSUPPORTED,
                    "sequence_lens is not supported; export without it, or with a Loop");

    struct loop loop = {source, subgraph(source, "body", count, source->output_count)};
    if (!loop.body)
        return NULL;
    if (!has_batch)
        return emit_scan(&loop, scope, inputs, (int)sliced->i);
    loop.trips = emit_length(&scope->frame->builder, inputs[0], 0);
    loop.initial = loop.sliced = inputs;
    loop.sliced_count = count;
    loop.output_count = source->output_count;
    loop.import_body = import_batch_body;
    loop.frame = scope->frame;
    return emit_loop(&loop, scope);
}

/* ---- SequenceMap ----------------------------------------------------------------------------- */

static struct value **import_map_body(const struct loop *loop, struct scope *scope,
                                      struct value **in)
{
    struct builder *builder = &scope->frame->builder;
    struct value **inputs = new_values(loop->source, loop->sliced_count);
    for (int i = 0; i < loop->sliced_count; i++) {
        inputs[i] = frame_capture(scope->frame, loop->frame, loop->sliced[i]);
        if (inputs[i]->tensor.dtype == DTYPE_SEQUENCE)
            inputs[i] = emit(builder, "SequenceAt", inputs[i], in[0]);
    }
    struct value **out = builder->failed ? NULL : import_body(scope, loop->body, inputs);
    for (int i = 0; out && i < loop->output_count; i++)
        out[i] = emit(builder, "SequenceInsert", in[2 + i], out[i]);
    return go_on(loop, in[1], out);
}

struct value **import_sequence_map(const struct source *source)
{
    struct builder *builder = &source->scope->frame->builder;
    if (source->input_count == 0 || !all_present(source->inputs, source->input_count))
        return fail(source, ERROR_INVALID, "an input is missing");
    struct loop loop = {
        source,
        subgraph(source, "body", source->input_count, source->output_count),
        .initial = new_values(source, source->output_count),
        .carried_count = source->output_count,
        .output_count = source->output_count,
        .import_body = import_map_body,
        .frame = source->scope->frame,
        .sliced = source->inputs,
        .sliced_count = source->input_count,
    };
    if (!loop.body)
        return NULL;
    loop.trips = emit(builder, "SequenceLength", source->inputs[0]);
    for (int i = 0; i < loop.carried_count; i++)
        loop.initial[i] = emit_node(builder, "SequenceEmpty", NULL, NULL, 0, 1)[0];
    return builder->failed ? NULL : emit_loop(&loop, source->scope);
}
