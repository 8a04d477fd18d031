#include "engine/int8.h"

#include "engine/cpu/cpu.h"
#include "engine/ops/fused/dynamic.h"
#include "engine/passes/passes.h"

/* The relative error of a layer's result, beyond which it stays in FP32. */
#define MOST_LAYER_ERROR 0.08

/* That of an output, beyond which the load warns. */
#define MOST_QUIET_ERROR 0.25

static void suit_cpu(struct graph *graph, struct node *node)
{
    if (cpu_adds_in_16_bits())
        attr_set(graph, node, ATTR_INT("is_short", 1));
}

static void restore(struct node *node)
{
    node->op = dynamic_plain_op(node);
    attr_remove(node, "is_short");
    attr_remove(node, "layer");
}

/* ---- The twin -------------------------------------------------------------------------------- */

/* For each column of a layer's result, over all its rows. */
enum { PROBE_LOST, PROBE_MEAN, PROBE_VARIANCE, PROBE_ROWS, PROBE_OUTPUTS };

static struct value *emit_mean(struct builder *builder, struct value *matrix)
{
    return emit(builder, "ReduceMean", matrix, emit_ints(builder, INTS(0)));
}

static struct value *emit_mean_square(struct builder *builder, struct value *a, struct value *b)
{
    struct value *difference = emit(builder, "Sub", a, b);
    return emit_mean(builder, emit(builder, "Mul", difference, difference));
}

/* A layer's result as a matrix, and without its activation, which may leave little of a column. */
static struct value *emit_result(struct builder *builder, const struct node *layer)
{
    struct value *y = emit_copy(builder, layer, layer->inputs);
    if (y->producer)
        y->producer->activation = (struct activation){ACTIVATION_NONE};
    return emit_with(builder, "Flatten", ATTRS(ATTR_INT("axis", -1)), y);
}

static void add_probe(struct builder *builder, struct node *layer)
{
    builder_aim(builder, layer);
    suit_cpu(builder->graph, layer);
    struct value *rounded = emit_result(builder, layer);
    restore(layer);
    struct value *exact = emit_result(builder, layer), *mean = emit_mean(builder, exact);
    graph_add_output(builder->graph, emit_mean_square(builder, rounded, exact));
    graph_add_output(builder->graph, mean);
    graph_add_output(builder->graph, emit_mean_square(builder, exact, mean));
    graph_add_output(builder->graph, emit(builder, "Shape", exact));
}

static void restore_subgraphs(struct graph *graph)
{
    for (struct graph *child = graph->first_child; child; child = child->next_sibling) {
        graph_each_node(node, child)
            if (node_is_dynamic_layer(node))
                restore(node);
        restore_subgraphs(child);
    }
}

bool int8_add_probes(struct graph *graph, struct int8_survey *survey, struct error *error)
{
    struct builder builder = {graph, .error = error};
    survey->output_count = graph->sink.input_count;
    restore_subgraphs(graph);
    graph_each_node(node, graph) {
        if (!node_is_dynamic_layer(node) || attr_int(node, "layer") != survey->layer_count + 1)
            continue;
        add_probe(&builder, node);
        survey->layer_count++;
    }
    return !builder.failed;
}

/* The rows of the table in which a value is looked up, or 0. */
static int64_t vocabulary_of(const struct value *value, int steps)
{
    int64_t rows = 0;
    for (const struct use *use = value->uses; use < value->uses + value->user_count; use++) {
        const struct node *node = use->node;
        if (node_is(node, "Gather") && use->input == 1 && value_is_constant(node->inputs[0]) &&
            attr_int(node, "axis") == 0)
            rows = node->inputs[0]->tensor.shape.dims[0];
        else if (node->op && steps > 0 && use->input == 0 &&
                 (node->op->flags & OP_VIEW || node_is(node, "Cast")))
            rows = rows ?: vocabulary_of(node->outputs[0], steps - 1);
    }
    return rows;
}

/* The usual made-up integers would be a text of one word. */
static bool vary_tokens(struct sample *sample, const struct graph *graph, struct arena *arena)
{
    for (int i = 0; i < graph->input_count; i++) {
        int64_t words = graph->inputs[i]->initial ? 0 : vocabulary_of(graph->inputs[i], 3);
        if (words > 0 &&
            !tensor_make_up(&sample->inputs[i], (struct spread){0, (double)words}, i, arena))
            return false;
    }
    return true;
}

struct running {
    struct int8_survey *survey;
    const struct program *program;
    struct executor *executor;
    struct sample *sample;
};

static bool run_twin(void *context)
{
    const struct running *r = context;
    struct arena *arena = &r->survey->arena;
    struct error *error = &r->survey->error;
    /* A sentence or a small image; failing that, whatever the model accepts. */
    *r->sample = (struct sample){1, 64};
    return (sample_make(r->sample, r->program->graph, arena, error) &&
            vary_tokens(r->sample, r->program->graph, arena) &&
            sample_run(r->sample, r->program, r->executor, arena, error)) ||
           sample_find(r->sample, r->program, r->executor, arena, error);
}

static bool run_model(void *context)
{
    const struct running *r = context;
    return sample_run(r->sample, r->program, r->executor, &r->survey->arena, &r->survey->error);
}

static bool run_guarded(bool (*run)(void *), struct running running)
{
    struct int8_survey *survey = running.survey;
    bool ok = (running.executor = executor_create())
                  ? arena_guard(&survey->arena, run, &running, &survey->error)
                  : error_no_memory(&survey->error);
    executor_free(running.executor);
    if (ok)
        survey->error = (struct error){0};
    return ok;
}

void int8_survey(struct int8_survey *survey, const struct program *twin)
{
    if (!run_guarded(run_twin, (struct running){survey, twin, .sample = &survey->sample}))
        survey->sample.outputs = NULL;
}

/* ---- The model ------------------------------------------------------------------------------- */

/*
 * Each column counts alike, as the next layer may make much of a small one. What it has to tell is
 * how it varies from row to row, if there are enough of those.
 */
static double layer_error(const struct int8_survey *survey, int64_t layer)
{
    const struct tensor *probe =
        &survey->sample.outputs[survey->output_count + PROBE_OUTPUTS * layer];
    int64_t columns = tensor_count(probe), rows = tensor_get_int(&probe[PROBE_ROWS], 0);
    double sum = 0, usual = 0;
    for (int64_t i = 0; i < columns; i++)
        usual += pow(tensor_get(&probe[PROBE_MEAN], i), 2) / (double)columns;
    for (int64_t i = 0; rows > 0 && i < columns; i++) {
        double lost = tensor_get(&probe[PROBE_LOST], i), mean = tensor_get(&probe[PROBE_MEAN], i);
        double told = tensor_get(&probe[PROBE_VARIANCE], i) +
                      (mean * mean + usual / (double)rows) / (double)rows;
        sum += lost == 0 ? 0 : lost / (told + lost);
    }
    return sqrt(sum / (double)columns);
}

void int8_settle(struct graph *graph, const struct int8_survey *survey, struct quantizing *result)
{
    int tried = survey->sample.outputs ? survey->layer_count : 0;
    graph_each_node(node, graph) {
        if (!node_is_dynamic_layer(node))
            continue;
        int64_t layer = attr_int(node, "layer") - 1;
        if (layer >= 0 && layer < tried && !(layer_error(survey, layer) <= MOST_LAYER_ERROR)) {
            restore(node);
            result->spared_layers++;
        } else {
            suit_cpu(graph, node);
            result->layers++;
        }
    }
    for (struct graph *child = graph->first_child; child; child = child->next_sibling)
        int8_settle(child, survey, result);
}

static void measure(struct int8_survey *survey, const struct program *program,
                    struct quantizing *result)
{
    struct sample sample = survey->sample;
    if (!sample.outputs ||
        !run_guarded(run_model, (struct running){survey, program, .sample = &sample}))
        return;
    /* Where a choice among the floats can go the other way, no difference means much. */
    for (int i = 0; i < survey->output_count; i++) {
        const struct tensor *exact = &survey->sample.outputs[i], *rounded = &sample.outputs[i];
        if (!dtype_in(exact->dtype, DTYPES_FLOAT) || !shape_equal(&exact->shape, &rounded->shape))
            continue;
        double error = tensor_difference(rounded, exact);
        if (!result->is_measured || error > result->error)
            result->error = error, result->worst_output = i, result->is_measured = true;
    }
    if (!result->is_measured)
        error_set(&survey->error, ERROR_INVALID, "no output has floats in the same shape");
}

bool int8_compare(struct int8_survey *survey, const struct program *program,
                  struct model_info *info, struct text *warnings, struct error *error)
{
    struct quantizing *result = &info->quantizing;
    struct arena *arena = program->graph->arena;
    measure(survey, program, result);
    if (survey->error.code == ERROR_BUSY) {
        *error = survey->error;
        return error_wrap(error, "int8 could not be compared with fp32");
    }
    const char *loss =
        result->is_measured
            ? arena_printf(arena, "on a made-up input, output '%s' is %.1f%% off that of fp32",
                           info->outputs[result->worst_output].name, 100 * result->error)
            : arena_printf(arena, "not compared with fp32: %s", survey->error.message);
    result->summary =
        arena_printf(arena, "%d layer%s in int8, and %d kept in fp32 for accuracy; %s",
                     result->layers, result->layers == 1 ? "" : "s", result->spared_layers, loss);
    if (result->layers == 0)
        text_puts(warnings, "int8 changes nothing, as no fp32 layer suits it\n");
    else if (!result->is_measured || result->error > MOST_QUIET_ERROR)
        text_printf(warnings, "check the answers of int8 on real inputs: %s\n", loss);
    return true;
}
