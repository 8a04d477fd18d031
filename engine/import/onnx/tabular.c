/* What the inputs and outputs of a tabular model mean: named columns, classes, and maps. */
#include "engine/import/onnx/importer.h"

#include "engine/ops/ml/ml.h"

#include <inttypes.h>
#include <string.h>

bool is_ml_domain(const char *domain)
{
    return strcmp(or_empty(domain), ML_DOMAIN) == 0;
}

bool tabular_start(struct importer *importer)
{
    const Onnx__Model *model = importer->model;
    int64_t opset = 0;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (is_ml_domain(model->opset_import[i]->domain))
            opset = max_i64(opset, model->opset_import[i]->version);
    importer->ml_opset = (int)min_i64(opset ?: ML_OPSET_NEWEST, ML_OPSET_NEWEST);
    /* Some pipelines, such as a lone MLPRegressor, need no operator of the domain. */
    bool is_tabular = strcmp(or_empty(model->producer_name), "skl2onnx") == 0, uses_domain = false;
    for (size_t i = 0; i < model->graph->n_node; i++)
        uses_domain |= is_ml_domain(model->graph->node[i]->domain);
    importer->import->info->is_tabular = is_tabular || uses_domain;
    return !uses_domain || opset <= ML_OPSET_NEWEST ||
           importer->import->options->allow_newer_opset ||
           error_fail(
               importer->error, ERROR_UNSUPPORTED,
               "the model has opset %" PRId64 " of " ML_DOMAIN ", and inferd knows up to %d; "
               "export it with a lower one, or set \"allow_newer_opset\": true in its config, "
               "and check its answers",
               opset, ML_OPSET_NEWEST);
}

static void name_last_axis(struct arena *arena, struct port *port, const struct tensor *names)
{
    const char **items = arena_new(arena, const char *, tensor_count(names));
    for (int64_t i = 0; i < tensor_count(names); i++) {
        const struct span *strings = names->data;
        items[i] = names->dtype == DTYPE_BYTES
                       ? arena_copy(arena, strings[i].size ? strings[i].data : "", strings[i].size)
                       : arena_printf(arena, "%" PRId64, tensor_get_int(names, i));
    }
    port->labels = items;
    port->label_count = (int)tensor_count(names);
}

/* ---- Inputs ---------------------------------------------------------------------------------- */

static const Onnx__Attribute *find_attribute(const Onnx__Node *node, const char *name)
{
    static const Onnx__Attribute absent;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(or_empty(node->attribute[i]->name), name) == 0)
            return node->attribute[i];
    return &absent;
}

static struct span span_of_bytes(ProtobufCBinaryData bytes)
{
    return (struct span){(const char *)bytes.data, bytes.len};
}

static struct tensor read_vocabulary(struct arena *arena, const Onnx__Node *node)
{
    const Onnx__Attribute *ints = find_attribute(node, "int64_vocabulary");
    const Onnx__Attribute *strings = find_attribute(node, "string_vocabulary");
    if (ints->n_ints)
        return (struct tensor){DTYPE_I64, {1, {(int64_t)ints->n_ints}}, ints->ints};
    struct span *spans = arena_new(arena, struct span, strings->n_strings);
    for (size_t i = 0; i < strings->n_strings; i++)
        spans[i] = span_of_bytes(strings->strings[i]);
    return (struct tensor){DTYPE_BYTES, {1, {(int64_t)strings->n_strings}}, spans};
}

/* A sparse CastMap has the keys from 0 on. A dense one takes any, and gives their values in order.
 */
static struct tensor read_keys(struct arena *arena, const Onnx__Node *node)
{
    enum { MAX_KEYS = 1 << 20 };
    if (strcmp(or_empty(node->op_type), "DictVectorizer") == 0)
        return read_vocabulary(arena, node);
    bool is_sparse = span_is(span_of_bytes(find_attribute(node, "map_form")->s), "SPARSE");
    int64_t count = is_sparse ? max_i64(find_attribute(node, "max_map")->i, 1) : 0;
    int64_t *keys = count <= MAX_KEYS ? arena_new(arena, int64_t, count) : NULL;
    for (int64_t i = 0; keys && i < count; i++)
        keys[i] = i;
    return (struct tensor){DTYPE_I64, {1, {count}}, keys};
}

bool tabular_read_map(struct importer *importer, const Onnx__ValueInfo *proto, struct port *port)
{
    const Onnx__Graph *graph = importer->model->graph;
    const Onnx__MapType *map = proto->type->map_type;
    const Onnx__Node *reader = NULL;
    *port = (struct port){or_empty(proto->name), .is_sparse = true};
    for (size_t i = 0; i < graph->n_node && !reader; i++) {
        const Onnx__Node *node = graph->node[i];
        if (is_ml_domain(node->domain) && node->n_input == 1 && !strcmp(node->input[0], port->name))
            reader = node;
    }
    const Onnx__TensorType *values = map->value_type ? map->value_type->tensor_type : NULL;
    if (!reader || !values || !dtype_in(values->elem_type, DTYPES_TENSOR))
        return error_fail(importer->error, ERROR_UNSUPPORTED,
                          "it is a map that no DictVectorizer or CastMap reads; export a model "
                          "that takes tensors");
    struct tensor keys = read_keys(importer->arena, reader);
    port->dtype = values->elem_type;
    port->shape = *SHAPE(-1, tensor_count(&keys) ?: -1);
    if (keys.data)
        name_last_axis(importer->import->graph->arena, port, &keys);
    return true;
}

/* ---- Outputs --------------------------------------------------------------------------------- */

/* The node that makes a value's elements, whatever then changes their shape or type; or NULL. */
static const struct node *find_maker(const struct value *value)
{
    const struct node *node = value->producer;
    while (node && (node->op->flags & OP_VIEW || node_is(node, "Cast")))
        node = node->inputs[0]->producer;
    return node;
}

/* A classifier's label is an item of a constant list. NULL if this output is not. */
static const struct tensor *find_classes(const struct value *output)
{
    const struct node *node = find_maker(output);
    if (!node_is(node, "Gather") || dtype_in(output->tensor.dtype, DTYPES_FLOAT))
        return NULL;
    const struct value *list = node->inputs[0];
    return value_is_constant(list) && value_rank(list) == 1 ? &list->tensor : NULL;
}

static void name_classes(struct importer *importer, const struct value *scores,
                         const struct tensor *classes, struct port *port)
{
    const struct shape *shape = &scores->tensor.shape;
    if (shape->rank != 2 || !dtype_in(scores->tensor.dtype, DTYPES_FLOAT))
        return;
    int64_t count = classes ? tensor_count(classes) : 0;
    const struct node *maker = find_maker(scores);
    /* An SVM scores pairs of classes, and gives the winner of a lone pair the lower score. */
    bool has_pairs = node_is(maker, "OneAgainstOne") && !maker->inputs[SVM_PLATT_A];
    bool has_distances = importer->label && node_is(find_maker(importer->label), "ArgMin");
    port->scale = has_distances || (has_pairs && count == 2) ? -1 : 0;
    bool fits = count == 2 ? shape->dims[1] == 1 || shape->dims[1] == 2
                           : shape->dims[1] == count && !has_pairs;
    if (classes && fits)
        name_last_axis(importer->import->graph->arena, port, classes);
}

/* A model of several targets has a sequence of scores. Each becomes an output: NAME.0 and so on. */
static bool add_items(struct importer *importer, const char *name, const struct node *sequence)
{
    for (int i = 0; i < sequence->input_count; i++) {
        struct port port = {arena_printf(importer->arena, "%s.%d", name, i),
                            .shape.rank = RANK_UNKNOWN};
        if (!import_add_output(importer->import, &port, sequence->inputs[i]))
            return false;
    }
    return true;
}

bool tabular_add_output(struct importer *importer, struct port *port, struct value *value)
{
    struct node *zip = value_made_by(value, ML "ZipMap");
    if (value_made_by(value, "SequenceConstruct"))
        return add_items(importer, port->name, value->producer);
    const struct tensor *classes = importer->label ? find_classes(importer->label) : NULL;
    if (zip) {
        struct builder builder = {importer->import->graph, .error = importer->error};
        const struct value *keys = emit_classes(&builder, zip);
        classes = keys ? &keys->tensor : NULL;
        value = zip->inputs[0];
    }
    name_classes(importer, value, classes, port);
    importer->label = value;
    return import_add_output(importer->import, port, value);
}
