#include "engine/runtime/program.h"

#include "engine/graph/infer.h"
#include "engine/graph/print.h"
#include "engine/runtime/levels.h"
#include "engine/runtime/placement.h"
#include "engine/runtime/stages.h"
#include "engine/runtime/weights.h"

/* A constant this small stays on the host too, where the planner and kernels' plans can read it. */
enum { SMALL_BYTES = 2048 };

static const struct kernel *select_none(const struct backend *backend, const struct node *node)
{
    (void)backend;
    (void)node;
    return NULL;
}

const struct backend reference_backend = {"reference", select_none, host_allocate, host_release};

static void choose_kernel(const struct program *program, struct unit *unit,
                          const struct model_options *options)
{
    const struct node *node = unit->node;
    struct placement placement = placement_of(node, options);
    if (!unit->decides_shape && placement_needs_kernel(node)) {
        const struct gpu *gpu = placement.gpu;
        unit->kernel = gpu ? gpu->backend->select(gpu->backend, node) : NULL;
        unit->gpu = unit->kernel ? gpu : NULL;
        if (!unit->kernel)
            unit->kernel = program->backend->select(program->backend, node);
    }
    unit->device = placement.gpu == unit->gpu ? placement.device : ANY_DEVICE;
}

/*
 * Uploads, as they are, the constants that a GPU's kernel has neither packed nor reads on the host.
 */
static bool upload_constants(struct unit *unit, struct preparation *preparation)
{
    const struct node *node = unit->node;
    unit->uploads = arena_new(preparation->arena, const void *, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        if (!value_is_constant(node->inputs[i]) || preparation->packed_inputs & INPUT(i) ||
            !unit_input_gpu(unit, i))
            continue;
        const struct tensor *constant = &node->inputs[i]->tensor;
        unit->uploads[i] =
            preparation_upload(preparation, i, "", constant->data, tensor_bytes(constant));
        if (!unit->uploads[i])
            return false;
    }
    return true;
}

static bool needs_host_data(const struct unit *unit, int input, uint32_t packed_inputs)
{
    if (unit->uploads && unit->uploads[input])
        return tensor_bytes(&unit->node->inputs[input]->tensor) <= SMALL_BYTES;
    return !(packed_inputs & INPUT(input));
}

/* `packed_uses` counts, for each constant, the uses that no longer need its data. */
static bool prepare_unit(const struct program *program, struct unit *unit, int *packed_uses,
                         struct error *error)
{
    const struct node *node = unit->node;
    if (unit->gpu && !channel_open(&program->weights->channels, unit->gpu, error))
        return false;
    struct preparation preparation = {unit->gpu ? unit->gpu->backend : program->backend,
                                      node,
                                      program->graph->arena,
                                      error,
                                      program->precision,
                                      .weights = program->weights};
    if ((unit->kernel->prepare && !unit->kernel->prepare(&preparation)) ||
        (unit->gpu && !upload_constants(unit, &preparation)))
        return node_blame(node, error);
    unit->state = preparation.state;
    for (int i = 0; i < node->input_count; i++) {
        struct value *value = node->inputs[i];
        if (value && !needs_host_data(unit, i, preparation.packed_inputs) &&
            ++packed_uses[value->id] == value->user_count)
            value_release(value);
    }
    return true;
}

static bool build(struct graph *graph, struct program *program, const struct model_options *options,
                  struct error *error)
{
    program->graph = graph;
    program->precision = options->precision;
    program->uses_gpu = placement_uses_gpu(options);
    program->inter_op_threads = program->uses_gpu ? 1 : options->inter_op_threads;
    graph_each_node(node, graph)
        program->unit_count++;
    struct unit *unit = program->units = arena_new(graph->arena, struct unit, program->unit_count);
    graph_each_node(node, graph)
        *unit++ = (struct unit){node};
    stages_cut(program);

    int *packed_uses = arena_new(graph->arena, int, graph->value_count);
    for (unit = program->units; unit < program->units + program->unit_count; unit++) {
        choose_kernel(program, unit, options);
        if (unit->kernel && !prepare_unit(program, unit, packed_uses, error))
            return false;
    }
    program->gpu_inputs = levels_find_gpu_inputs(program);

    int count = 0;
    for (struct graph *subgraph = graph->first_child; subgraph; subgraph = subgraph->next_sibling)
        subgraph->place = count++;
    program->children = arena_new(graph->arena, struct program, count);
    for (struct graph *subgraph = graph->first_child; subgraph; subgraph = subgraph->next_sibling) {
        struct program *child = &program->children[program->child_count++];
        child->backend = program->backend;
        child->weights = program->weights;
        if (!build(subgraph, child, options, error))
            return false;
    }
    return true;
}

bool program_build(struct graph *graph, const struct backend *backend,
                   const struct model_options *options, struct program **program,
                   struct error *error)
{
    struct weights *weights = arena_new(graph->arena, struct weights, 1);
    *program = arena_new(graph->arena, struct program, 1);
    (*program)->backend = backend;
    (*program)->weights = weights;
    return build(graph, *program, options, error) && weights_finish(weights, error);
}

static void release_plans(const struct program *program)
{
    for (int i = 0; i < program->stage_count; i++)
        if (program->stages[i].plans)
            plan_cache_release(program->stages[i].plans);
    for (int i = 0; i < program->child_count; i++)
        release_plans(&program->children[i]);
}

void program_release(struct program *program)
{
    if (!program)
        return;
    release_plans(program);
    weights_release(program->weights);
}

static size_t constant_bytes(const struct graph *graph)
{
    size_t size_bytes = 0;
    for (int i = 0; i < graph->value_count; i++)
        if (value_is_constant(graph->values[i]))
            size_bytes += tensor_bytes(&graph->values[i]->tensor);
    for (const struct graph *child = graph->first_child; child; child = child->next_sibling)
        size_bytes += constant_bytes(child);
    return size_bytes;
}

size_t program_weight_bytes(const struct program *program)
{
    return program->weights->size_bytes + constant_bytes(program->graph);
}

static void add_plan_counts(const struct program *program, struct plan_counts *counts)
{
    for (int i = 0; i < program->stage_count; i++)
        if (program->stages[i].plans)
            plan_cache_count(program->stages[i].plans, &counts->hits, &counts->misses);
    for (int i = 0; i < program->child_count; i++)
        add_plan_counts(&program->children[i], counts);
}

struct plan_counts program_plan_counts(const struct program *program)
{
    struct plan_counts counts = {0};
    add_plan_counts(program, &counts);
    return counts;
}

const struct program *program_child(const struct program *program, const struct graph *subgraph)
{
    return &program->children[subgraph->place];
}

struct node_info unit_info(const struct unit *unit, const struct kernel *kernel)
{
    const struct op *op = unit->node->op;
    const char *plain = unit->decides_shape   ? "planner"
                        : op->flags & OP_VIEW ? "view"
                                              : "reference";
    return (struct node_info){unit->node->name, op->name,  kernel ? kernel->name : plain,
                              unit->device,     unit->gpu, unit->node->origins};
}

static void print(const struct program *program, int indent, struct text *text)
{
    const struct graph *graph = program->graph;
    text_printf(text, "%*sgraph(", indent, "");
    values_print(graph->inputs, graph->input_count, text);
    text_puts(text, ")\n");
    indent += 2;
    for (const struct unit *unit = program->units; unit < program->units + program->unit_count;
         unit++) {
        text_printf(text, "%*s", indent, "");
        node_print(unit->node, text);
        text_printf(text, " on %s", unit_info(unit, unit->kernel).kernel);
        if (unit->gpu)
            text_printf(text, " of gpu:%d", unit->gpu->index);
        text_puts(text, "\n");
        for (int i = 0; i < unit->node->attr_count; i++)
            if (unit->node->attrs[i].kind == ATTR_KIND_GRAPH)
                print(program_child(program, unit->node->attrs[i].graph), indent + 2, text);
    }
    text_printf(text, "%*sreturn ", indent, "");
    values_print(graph->sink.inputs, graph->sink.input_count, text);
    text_puts(text, "\n");
}

void program_print(const struct program *program, struct text *text)
{
    print(program, 0, text);
}
