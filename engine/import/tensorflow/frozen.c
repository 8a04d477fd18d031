/* A frozen graph has no signature, so its inputs and outputs are told from its nodes. */
#include "engine/import/tensorflow/reader.h"

static const Tf__Graph *unpack_graph(struct import *import)
{
    const Tf__Graph *graph = tf_unpack(import, &tf__graph__descriptor, "a frozen graph");
    if (graph && graph->n_nodes == 0)
        error_set(import->error, ERROR_INVALID,
                  "%s is not a frozen graph: it has no nodes; if it is a SavedModel's graph, name "
                  "it saved_model.pb",
                  import->file.path);
    return graph && graph->n_nodes > 0 ? graph : NULL;
}

static void add(struct reader *reader, struct terminal **terminals, int *count,
                struct terminal terminal)
{
    *terminals = arena_grow(reader->arena, *terminals, *count, sizeof terminal);
    (*terminals)[(*count)++] = terminal;
}

static bool any_is_for_training(Tf__Node **nodes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *op = nodes[i]->op;
        const Tf__Attr *is_training = tf_attr(nodes[i], "is_training");
        if (strstr(op, "Random") || span_starts(span_of(op), "Assign") ||
            (strstr(op, "BatchNorm") && (!is_training || is_training->b)))
            return true;
    }
    return false;
}

static bool has_code_for_training(const Tf__Graph *graph)
{
    for (size_t i = 0; graph->library && i < graph->library->n_functions; i++)
        if (any_is_for_training(graph->library->functions[i]->nodes,
                                graph->library->functions[i]->n_nodes))
            return true;
    return any_is_for_training(graph->nodes, graph->n_nodes);
}

static bool is_overridable(const struct model_options *options, const char *name)
{
    for (int i = 0; i < options->overridable_count; i++)
        if (strcmp(options->overridable[i], name) == 0)
            return true;
    return false;
}

/* A default that is computed is no input, and nor is the flag that turns training on. */
static void find_inputs(struct reader *reader, struct terminals *all)
{
    struct import *import = reader->import;
    const struct body *graph = &reader->graph;
    bool can_train = has_code_for_training(reader->proto);
    const char **fixed = NULL;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Tf__Node *node = graph->nodes[i];
        struct terminal input = {node->name, node->name};
        if (span_starts(span_of(node->name),
                        "unused_control_flow_input")) /* freezing leaves these */
            continue;
        if (strcmp(node->op, "PlaceholderWithDefault") == 0 && node->n_inputs > 0) {
            const Tf__Node *source =
                body_find(graph, parse_reference(reader->arena, node->inputs[0]).node);
            const Tf__Attr *value =
                source && strcmp(source->op, "Const") == 0 ? tf_attr(source, "value") : NULL;
            input.fallback = value ? value->tensor : NULL;
        }
        if (input.fallback && input.fallback->dtype == TF_BOOL && can_train &&
            !is_overridable(import->options, node->name)) {
            struct arena *arena = import->graph->arena;
            import->info->fixed_inputs = fixed =
                arena_grow(arena, fixed, import->info->fixed_input_count, sizeof *fixed);
            fixed[import->info->fixed_input_count++] = arena_printf(arena, "%s", node->name);
        } else if (input.fallback || strcmp(node->op, "Placeholder") == 0 ||
                   strcmp(node->op, "PlaceholderV2") == 0) {
            add(reader, &all->inputs, &all->input_count, input);
        }
    }
}

/* Freezing spells out calls and loops with nodes of its own, which have names like "f/input/_7". */
static bool is_left_over(const Tf__Node *node)
{
    const char *last = strrchr(node->name, '/');
    return strcmp(node->op, "Const") == 0 || strstr(node->op, "Placeholder") ||
           (last && last[1] == '_' && last[2] && !last[2 + strspn(last + 2, "0123456789")]);
}

static void find_outputs(struct reader *reader, struct terminals *all)
{
    const struct body *graph = &reader->graph;
    const struct model_options *options = reader->import->options;
    struct map read = {0}, named = {0};
    for (int i = 0; i < options->output_name_count; i++) {
        const char *name = options->output_names[i];
        if (!map_get(&named, name) && body_find(graph, parse_reference(reader->arena, name).node))
            add(reader, &all->outputs, &all->output_count, (struct terminal){name, name});
        map_put(&named, reader->arena, name, reader);
    }
    if (all->output_count > 0)
        return;
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t k = 0; k < graph->nodes[i]->n_inputs; k++)
            map_put(&read, reader->arena,
                    parse_reference(reader->arena, graph->nodes[i]->inputs[k]).node, reader);
    for (size_t i = 0; i < graph->node_count; i++) {
        const Tf__Node *node = graph->nodes[i];
        if (map_get(&read, node->name) || is_left_over(node))
            continue;
        int count = count_outputs(reader, node);
        for (int k = 0; k < count && reader_spend(reader, 1); k++) {
            const char *name = k ? arena_printf(reader->arena, "%s:%d", node->name, k) : node->name;
            add(reader, &all->outputs, &all->output_count, (struct terminal){name, name});
        }
    }
}

/* A table's contents are in the graph, behind an initializer that nothing reads. */
static bool fill_tables(struct reader *reader)
{
    const struct body *graph = &reader->graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Tf__Node *node = graph->nodes[i];
        if ((strstr(node->op, "LookupTableImport") || strstr(node->op, "InitializeTable")) &&
            !run_setup(reader, &(struct setup){"", node->name}))
            return false;
    }
    return true;
}

static bool import_frozen(struct import *import, const char *signature)
{
    (void)signature;
    const Tf__Graph *graph = unpack_graph(import);
    struct reader reader;
    struct terminals all = {0};
    if (!graph || !reader_start(&reader, import, graph) || !fill_tables(&reader))
        return false;
    find_inputs(&reader, &all);
    find_outputs(&reader, &all);
    return run_graph(&reader, &all);
}

static bool survey_frozen(struct import *import)
{
    const Tf__Graph *graph = unpack_graph(import);
    for (size_t i = 0; graph && i < graph->n_nodes; i++) {
        const Tf__Attr *value = tf_attr(graph->nodes[i], "value");
        const Tf__Tensor *tensor = value ? value->tensor : NULL;
        if (!tensor || !tensor->raw_length || !tensor->shape)
            continue;
        int long_axes = 0;
        for (size_t axis = 0; axis < tensor->shape->n_dims; axis++)
            long_axes += tensor->shape->dims[axis]->size > 1;
        import_note_tensor(import,
                           (struct stored_tensor){
                               graph->nodes[i]->name, long_axes >= 2 && tensor->dtype == TF_FLOAT,
                               tensor->raw_length, import->file.path, tensor->raw_offset});
    }
    return graph;
}

/* Some ONNX files end in .pb too. They start with a number, where a graph starts with a node. */
static bool starts_with_a_number(const struct file *file)
{
    enum { FIRST_FIELD_AS_NUMBER = 0x08 };
    char first;
    return file_read(file, 0, &first, 1, &(struct error){0}) && first == FIRST_FIELD_AS_NUMBER;
}

const struct format frozen_graph_format = {{"tensorflow_graphdef", ".pb", "model.graphdef"},
                                           import_frozen,
                                           .survey = survey_frozen,
                                           .disowns = starts_with_a_number};

const struct format graphdef_format = {
    {"tensorflow_graphdef", ".graphdef", "model.graphdef"}, import_frozen, .survey = survey_frozen};
