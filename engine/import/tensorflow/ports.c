/* The model's inputs and outputs, which may be any tensors of the graph. */
#include "engine/import/tensorflow/reader.h"

/* Up to this version of the format, a Placeholder's empty shape meant any. */
enum { LAST_WITH_VAGUE_SCALARS = 21 };

static bool is_placeholder(const Tf__Node *node)
{
    return strncmp(node->op, "Placeholder", strlen("Placeholder")) == 0;
}

static struct shape shape_in_graph(struct reader *reader, const Tf__Node *node, int output)
{
    struct builder *builder = &reader->top.frame.builder;
    const Tf__Attr *declared = is_placeholder(node) ? tf_attr(node, "shape") : NULL;
    const Tf__Attr *inferred = tf_attr(node, "_output_shapes");
    const Tf__Versions *versions = reader->proto->versions;
    struct shape shape = tf_shape(builder, declared ? declared->shape : NULL);
    if (shape.rank == 0 && strcmp(node->op, "Placeholder") == 0 && versions &&
        versions->producer <= LAST_WITH_VAGUE_SCALARS)
        shape.rank = RANK_UNKNOWN;
    if (shape.rank == RANK_UNKNOWN && inferred && inferred->list &&
        (size_t)output < inferred->list->n_shape)
        shape = tf_shape(builder, inferred->list->shape[output]);
    return shape;
}

/* The first node whose first input is output 0 of this one, or NULL. */
static const Tf__Node *find_reader(struct reader *reader, const Tf__Node *source)
{
    enum { MOST_SEARCHED = 1 << 24 }; /* for all inputs together */
    const struct body *graph = &reader->graph;
    for (size_t i = 0; i < graph->node_count && reader->searched++ < MOST_SEARCHED; i++)
        if (graph->nodes[i]->n_inputs > 0 && strcmp(graph->nodes[i]->inputs[0], source->name) == 0)
            return graph->nodes[i];
    return NULL;
}

/* Whether its result has an image's rank only if its first input has. */
static bool keeps_rank(struct reader *reader, const Tf__Node *node)
{
    if (has_word("Identity Cast Pad", node->op))
        return true;
    const Tf__Node *other = has_word("Add AddV2 Sub Mul RealDiv", node->op) && node->n_inputs > 1
                                ? body_find(&reader->graph, node->inputs[1])
                                : NULL;
    const Tf__Attr *value = other ? tf_attr(other, "value") : NULL;
    return value && value->tensor && (!value->tensor->shape || value->tensor->shape->n_dims <= 1);
}

/* Old graphs often declare nothing, and without a rank no pass could do anything. */
static struct shape shape_by_use(struct reader *reader, const Tf__Node *node)
{
    enum { MOST_STEPS = 8 };
    for (int i = 0; i < MOST_STEPS && (node = find_reader(reader, node)); i++) {
        if (has_word("Conv2D DepthwiseConv2dNative MaxPool AvgPool ResizeBilinear", node->op))
            return (struct shape){4, {-1, -1, -1, -1}};
        if (strcmp(node->op, "MatMul") == 0)
            return (struct shape){2, {-1, -1}};
        if (!keeps_rank(reader, node))
            break;
    }
    return (struct shape){RANK_UNKNOWN};
}

bool describe_input(struct reader *reader, const struct terminal *input, struct port *port)
{
    struct builder *builder = &reader->top.frame.builder;
    struct reference reference = parse_reference(reader->arena, input->tensor);
    const Tf__Node *node = body_find(&reader->graph, reference.node);
    if (!node || reference.index == CONTROL)
        return reader_fail(reader, "the graph has no tensor '%s'", input->tensor);
    const Tf__Attr *type = is_placeholder(node)                ? tf_attr(node, "dtype")
                           : strcmp(node->op, "Identity") == 0 ? tf_attr(node, "T")
                                                               : NULL;
    const Tf__TensorInfo *declared = input->declared;
    *port = (struct port){input->name,
                          tf_dtype(builder, type       ? type->type
                                            : declared ? declared->dtype
                                                       : 0),
                          shape_in_graph(reader, node, reference.index),
                          .is_optional = input->fallback};
    if (port->shape.rank == RANK_UNKNOWN && declared)
        port->shape = tf_shape(builder, declared->shape);
    if (port->shape.rank == RANK_UNKNOWN && reference.index == 0)
        port->shape = shape_by_use(reader, node);
    bool ok = !builder->failed;
    builder->failed = false;
    return ok;
}

static bool is_dense(struct reader *reader, const struct terminal *terminal)
{
    return *terminal->tensor ||
           reader_refuse(reader, "it is a sparse or ragged tensor; save a signature that has its "
                                 "parts as dense tensors");
}

static bool note_port(struct reader *reader, const char *what, const char *name)
{
    reader->top.frame.builder.failed = false;
    return problem_note(reader->import, reader->import->graph, what, name, NULL);
}

static struct value *add_input(struct reader *reader, struct port *port)
{
    struct import *import = reader->import;
    import->info->shapes_are_advice |= port->shape.rank != RANK_UNKNOWN;
    for (int i = 0; import->options->looseness == ANY_SIZES && i < port->shape.rank; i++)
        port->shape.dims[i] = -1;
    if (import->options->looseness == ANY_RANKS)
        port->shape.rank = RANK_UNKNOWN;
    return import_add_input(import, port);
}

static bool feed_input(struct reader *reader, const struct terminal *input, struct map *feeds)
{
    struct port port;
    struct value *value = is_dense(reader, input) && describe_input(reader, input, &port)
                              ? add_input(reader, &port)
                              : NULL;
    bool ok = value && (!input->fallback ||
                        import_set_initial(reader->import, value,
                                           read_literal(reader, input->fallback), "default"));
    const char *key = feed_key(reader->arena, parse_reference(reader->arena, input->tensor));
    if (ok && map_get(feeds, key))
        ok = reader_fail(reader, "another input is the same tensor");
    map_put(feeds, reader->arena, key,
            ok ? item_of(reader, &reader->top, value)
               : item_new(reader, (struct item){ITEM_STAND_IN}));
    return ok || note_port(reader, "input", input->name);
}

static bool add_output(struct reader *reader, const struct terminal *output, struct item *item)
{
    struct place *top = &reader->top;
    struct builder *builder = &top->frame.builder;
    /* What nothing reads inside a branch of a frozen graph is no output. */
    if (item->kind == ITEM_STAND_IN || (item->kind > ITEM_STAND_IN && !output->declared))
        return true;
    struct value *value = item_tensor(reader, top, item);
    builder->name = arena_printf(builder->graph->arena, "%s", output->name);
    if (top->checked) /* so that the assertions are needed */
        value = emit(builder, "Where", top->checked, value, value);
    top->checked = NULL;
    value->name = value->name ?: builder->name;
    struct port port = {output->name, .shape.rank = RANK_UNKNOWN};
    if (output->declared && output->declared->shape && output->declared->shape->n_dims <= MAX_RANK)
        port.shape = tf_shape(builder, output->declared->shape);
    return (!builder->failed && import_add_output(reader->import, &port, value)) ||
           note_port(reader, "output", output->name);
}

static bool check_overridable(struct reader *reader, const struct terminals *all)
{
    const struct model_options *options = reader->import->options;
    for (int i = 0; i < options->overridable_count; i++) {
        bool is_found = false;
        for (int k = 0; k < all->input_count; k++)
            is_found |= all->inputs[k].fallback &&
                        strcmp(all->inputs[k].name, options->overridable[i]) == 0;
        if (!is_found)
            return reader_fail(reader,
                               "\"overridable\" names '%s', but the model has no input of that "
                               "name with a default",
                               options->overridable[i]);
    }
    return true;
}

bool run_graph(struct reader *reader, const struct terminals *all)
{
    const struct terminal *inputs = all->inputs, *outputs = all->outputs;
    int output_count = all->output_count;
    struct map feeds = {0};
    if (!check_overridable(reader, all))
        return false;
    for (int optional = 0; optional <= 1; optional++)
        for (int i = 0; i < all->input_count; i++)
            if (optional == (inputs[i].fallback != NULL) && !feed_input(reader, &inputs[i], &feeds))
                return false;

    struct scope scope = {reader, &reader->top, &reader->graph, .feeds = &feeds};
    struct edge *edges = arena_new(reader->arena, struct edge, output_count);
    struct item **items = arena_new(reader->arena, struct item *, output_count);
    if (!scope_start(&scope))
        return false;
    for (int i = 0; i < output_count; i++) {
        if (is_dense(reader, &outputs[i]) && scope_link(&scope, outputs[i].tensor, &edges[i]))
            continue;
        edges[i] = (struct edge){.given = item_new(reader, (struct item){ITEM_STAND_IN})};
        if (!note_port(reader, "output", outputs[i].name) || *outputs[i].tensor)
            return false;
    }
    for (int i = 0; i < output_count; i++)
        if (!(items[i] = scope_run(&scope, edges[i])))
            return false;
    for (int i = 0; i < output_count; i++)
        if (!add_output(reader, &outputs[i], items[i]))
            return false;
    graph_prune(reader->import->graph);
    return true;
}
