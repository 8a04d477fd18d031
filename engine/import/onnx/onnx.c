/* The model as a whole: its versions, inputs and outputs. */
#include "engine/import/onnx/importer.h"

#include <inttypes.h>

enum { IR_NEWEST = 14, NODES_AT_LEAST = 200000, NODES_PER_NODE = 16 };

static bool read_port(const Onnx__ValueInfo *proto, struct port *port, struct error *error)
{
    *port = (struct port){or_empty(proto->name), .shape.rank = RANK_UNKNOWN};
    const Onnx__Type *type = proto->type;
    port->is_optional = type && type->optional_type;
    if (port->is_optional)
        type = type->optional_type->elem_type;
    if (!type)
        return true;
    if (!type->tensor_type)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "it is a sequence or a map; export a model that takes and gives tensors");
    int32_t dtype = type->tensor_type->elem_type;
    if (dtype && !dtype_in(dtype, DTYPES_TENSOR))
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the type %s is not supported; export with standard number types",
                          dtype_foreign_name(dtype));
    port->dtype = dtype;

    const Onnx__Shape *shape = type->tensor_type->shape;
    if (shape && shape->n_dim > MAX_RANK)
        return error_fail(error, ERROR_UNSUPPORTED, "its rank is %zu, and the limit is %d",
                          shape->n_dim, MAX_RANK);
    for (int i = 0; shape && i < (int)shape->n_dim; i++) {
        const Onnx__Dimension *dim = shape->dim[i];
        port->shape.dims[i] = dim->has_dim_value && dim->dim_value >= 0 ? dim->dim_value : -1;
        if (port->shape.dims[i] < 0 && *or_empty(dim->dim_param))
            port->dim_names[i] = dim->dim_param;
    }
    port->shape.rank = shape ? (int)shape->n_dim : RANK_UNKNOWN;
    return true;
}

static bool import_input(struct importer *importer, struct scope *scope,
                         const Onnx__ValueInfo *proto, const Onnx__Tensor *initializer)
{
    const char *name = or_empty(proto->name);
    if (map_get(&scope->names, name))
        return error_fail(importer->error, ERROR_INVALID, "two inputs are named '%s'", name);
    struct port port;
    bool ok = proto->type && proto->type->map_type ? tabular_read_map(importer, proto, &port)
                                                   : read_port(proto, &port, importer->error);
    port.is_optional |= initializer != NULL;
    struct value *value = ok ? import_add_input(importer->import, &port) : NULL;
    if (!value || (initializer && !import_set_initial(
                                      importer->import, value,
                                      import_tensor(importer, importer->import->graph, initializer),
                                      "initializer")))
        value = problem_note(importer->import, importer->import->graph, "input", name, NULL);
    if (value)
        scope_bind(scope, name, value);
    return value != NULL;
}

/* Moves the initializers of the inputs that may be overridden from the graph into the map. */
static bool take_overridable(struct importer *importer, Onnx__Graph *proto, struct map *taken)
{
    struct arena *arena = importer->arena;
    struct map inputs = {0}, asked = {0};
    for (size_t i = 0; i < proto->n_input; i++)
        map_put(&inputs, arena, or_empty(proto->input[i]->name), importer);
    for (int i = 0; i < importer->import->options->overridable_count; i++)
        map_put(&asked, arena, importer->import->options->overridable[i], importer);
    Onnx__Tensor **kept = arena_new(arena, Onnx__Tensor *, proto->n_initializer);
    size_t kept_count = 0;
    for (size_t i = 0; i < proto->n_initializer; i++) {
        const char *name = or_empty(proto->initializer[i]->name);
        if (map_get(&asked, name) && map_get(&inputs, name))
            map_put(taken, arena, name, proto->initializer[i]);
        else
            kept[kept_count++] = proto->initializer[i];
    }
    proto->initializer = kept;
    proto->n_initializer = kept_count;
    for (int i = 0; i < importer->import->options->overridable_count; i++)
        if (!map_get(taken, importer->import->options->overridable[i]))
            return error_fail(importer->error, ERROR_INVALID,
                              "\"overridable\" names '%s', but the file has no input of that name "
                              "with an initializer",
                              importer->import->options->overridable[i]);
    return true;
}

static bool import_inputs(struct importer *importer, struct scope *scope, Onnx__Graph *proto)
{
    struct arena *arena = importer->import->graph->arena;
    struct model_info *info = importer->import->info;
    struct map overridable = {0}, weights = {0};
    if (!take_overridable(importer, proto, &overridable))
        return false;
    /* Files list some or all of their weights as inputs too. */
    for (size_t i = 0; i < proto->n_initializer; i++)
        map_put(&weights, importer->arena, or_empty(proto->initializer[i]->name), importer);
    for (size_t i = 0; i < proto->n_sparse_initializer; i++)
        if (proto->sparse_initializer[i]->values)
            map_put(&weights, importer->arena, or_empty(proto->sparse_initializer[i]->values->name),
                    importer);

    const char **fixed = arena_new(arena, const char *, proto->n_input);
    info->fixed_inputs = fixed;
    for (int optional = 0; optional <= 1; optional++) {
        for (size_t i = 0; i < proto->n_input; i++) {
            const Onnx__ValueInfo *input = proto->input[i];
            const Onnx__Tensor *initializer = map_get(&overridable, or_empty(input->name));
            if (optional != (initializer || (input->type && input->type->optional_type)))
                continue;
            if (map_get(&weights, or_empty(input->name)))
                fixed[info->fixed_input_count++] = arena_printf(arena, "%s", or_empty(input->name));
            else if (!import_input(importer, scope, input, initializer))
                return false;
        }
    }
    return true;
}

static bool import_outputs(struct importer *importer, const Onnx__Graph *proto,
                           struct value **values)
{
    struct import *import = importer->import;
    for (size_t i = 0; i < proto->n_output; i++) {
        struct port port;
        /* A tabular model may declare maps and sequences, and gives tensors for them. */
        bool is_tabular = import->info->is_tabular;
        bool is_tensor =
            read_port(proto->output[i], &port, is_tabular ? &(struct error){0} : import->error);
        bool ok = is_tabular ? tabular_add_output(importer, &port, values[i])
                             : is_tensor && import_add_output(import, &port, values[i]);
        if (!ok && !problem_note(import, import->graph, "output", port.name, NULL))
            return false;
    }
    return true;
}

static void warn_if_newer(struct text *warnings, const char *what, int64_t version, int newest)
{
    if (version > newest)
        text_printf(warnings, "the model has %s %" PRId64 ", and inferd knows up to %d\n", what,
                    version, newest);
}

static bool read_opset(const struct importer *importer, int *result)
{
    const Onnx__Model *model = importer->model;
    /* ONNX Runtime refuses this too, and reads a file that lists only other domains as below. */
    if (model->n_opset_import == 0)
        return error_fail(importer->error, ERROR_INVALID,
                          "the model names no opset, so what its operators mean is unknown; it may "
                          "be cut off, so copy or export it again");
    int opset = opset_of(model->opset_import, model->n_opset_import, 0);
    if (opset == 0 && !importer->import->info->is_tabular)
        text_printf(&importer->import->report->warnings,
                    "the model names no opset of the default domain, and is read as opset %d\n",
                    OPSET_NEWEST);
    *result = opset ?: OPSET_NEWEST;
    /* A new opset may change a default, and no node would show that. */
    if (opset > OPSET_NEWEST && !importer->import->options->allow_newer_opset)
        return error_fail(importer->error, ERROR_UNSUPPORTED,
                          "the model has opset %d, and inferd knows up to %d; export it with "
                          "opset %d or lower, or set \"allow_newer_opset\": true in its config to "
                          "run it as opset %d, and check its answers",
                          opset, OPSET_NEWEST, OPSET_NEWEST, OPSET_NEWEST);
    warn_if_newer(&importer->import->report->warnings, "IR version", model->ir_version, IR_NEWEST);
    warn_if_newer(&importer->import->report->warnings, "opset", opset, OPSET_NEWEST);
    return true;
}

static void import_metadata(const struct importer *importer)
{
    struct import *import = importer->import;
    struct arena *arena = import->graph->arena;
    const Onnx__Model *model = importer->model;
    struct model_metadata *metadata =
        arena_new(arena, struct model_metadata, model->n_metadata_props);
    for (size_t i = 0; i < model->n_metadata_props; i++)
        metadata[i] = (struct model_metadata){
            arena_printf(arena, "%s", or_empty(model->metadata_props[i]->key)),
            arena_printf(arena, "%s", or_empty(model->metadata_props[i]->value))};
    import->info->metadata = metadata;
    import->info->metadata_count = (int)model->n_metadata_props;
}

/* A file is one graph, and so has one signature. */
static bool import_model(struct import *import, const char *signature)
{
    (void)signature;
    struct importer importer = {import, &import->arena, import->error, onnx_unpack(import)};
    struct frame frame = {{import->graph, .error = import->error}};
    struct scope scope = {&importer, &frame, .prefix = ""};
    if (!importer.model || !tabular_start(&importer) || !read_opset(&importer, &scope.opset))
        return false;
    index_functions(&importer);
    import_metadata(&importer);
    Onnx__Graph graph = *importer.model->graph;
    importer.nodes_left = NODES_AT_LEAST + NODES_PER_NODE * graph.n_node;
    struct value **outputs =
        import_inputs(&importer, &scope, &graph) ? scope_import_graph(&scope, &graph) : NULL;
    return outputs && import_outputs(&importer, &graph, outputs);
}

const struct format onnx_format = {
    {"onnx_onnxv1", ".onnx", "model.onnx"}, import_model, .survey = onnx_survey};
