/* The model as a whole: its versions, inputs and outputs. */
#include "engine/import/onnx/onnx.h"

#include "engine/import/onnx/importer.h"

#include <inttypes.h>

enum { IR_NEWEST = 14, NODES_AT_LEAST = 200000, NODES_PER_NODE = 16 };

struct job {
    struct importer importer;
    const struct model_options *options;
    struct graph *graph;
    struct model_info *info;
    struct load_report *report;
};

static bool read_port(struct arena *arena, const Onnx__ValueInfo *proto, struct port *port,
                      struct error *error)
{
    port->name = arena_printf(arena, "%s", or_empty(proto->name));
    port->shape.rank = RANK_UNKNOWN;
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
            port->dim_names[i] = arena_printf(arena, "%s", dim->dim_param);
    }
    port->shape.rank = shape ? (int)shape->n_dim : RANK_UNKNOWN;
    return true;
}

static bool add_input(struct graph *graph, const struct port *port, struct value **value,
                      struct error *error)
{
    if (port->dtype == DTYPE_NONE)
        return error_fail(error, ERROR_INVALID, "it has no type");
    struct shape smallest = port->shape;
    for (int i = 0; i < smallest.rank; i++)
        smallest.dims[i] = max_i64(smallest.dims[i], 0);
    if (smallest.rank != RANK_UNKNOWN && !shape_is_valid(&smallest))
        return error_fail(error, ERROR_INVALID, "its shape is too large");

    *value = graph_add_input(graph, port->name);
    struct tensor *tensor = &(*value)->tensor;
    *tensor = (struct tensor){port->dtype, port->shape};
    for (int i = 0; i < tensor->shape.rank; i++)
        if (tensor->shape.dims[i] < 0)
            tensor->shape.dims[i] = graph_new_symbol(graph);
    return true;
}

/* The constant itself is freed once nothing uses it, so the input keeps a copy. */
static bool add_initial(struct job *job, const Onnx__Tensor *proto, struct value *input)
{
    struct arena *arena = job->graph->arena;
    const struct value *constant = import_tensor(&job->importer, job->graph, proto);
    if (!constant)
        return false;
    if (!tensor_fits(&constant->tensor, &input->tensor))
        return error_fail(job->importer.error, ERROR_INVALID,
                          "its initializer is %s %s, which it is not declared to be",
                          dtype_name(constant->tensor.dtype),
                          shape_string(&constant->tensor.shape));
    struct tensor *initial = arena_new(arena, struct tensor, 1);
    tensor_copy(initial, &constant->tensor, arena);
    input->initial = initial;
    return true;
}

static bool import_input(struct job *job, struct scope *scope, const Onnx__ValueInfo *proto,
                         const Onnx__Tensor *initializer)
{
    struct importer *importer = &job->importer;
    const char *name = or_empty(proto->name);
    if (map_get(&scope->names, name))
        return error_fail(importer->error, ERROR_INVALID, "two inputs are named '%s'", name);
    struct port *port = (struct port *)&job->info->inputs[job->info->input_count++];
    struct value *value;
    if (!read_port(job->graph->arena, proto, port, importer->error) ||
        !add_input(job->graph, port, &value, importer->error) ||
        (initializer && !add_initial(job, initializer, value)))
        value = problem_note(importer, job->graph, "input", name, NULL);
    port->is_optional |= initializer != NULL;
    if (value)
        scope_bind(scope, name, value);
    return value != NULL;
}

/* Moves the initializers of the inputs that may be overridden from the graph into the map. */
static bool take_overridable(struct job *job, Onnx__Graph *proto, struct map *taken)
{
    struct arena *arena = &job->importer.arena;
    struct map inputs = {0}, asked = {0};
    for (size_t i = 0; i < proto->n_input; i++)
        map_put(&inputs, arena, or_empty(proto->input[i]->name), job);
    for (int i = 0; i < job->options->overridable_count; i++)
        map_put(&asked, arena, job->options->overridable[i], job);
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
    for (int i = 0; i < job->options->overridable_count; i++)
        if (!map_get(taken, job->options->overridable[i]))
            return error_fail(job->importer.error, ERROR_INVALID,
                              "\"overridable\" names '%s', but the file has no input of that name "
                              "with an initializer",
                              job->options->overridable[i]);
    return true;
}

static bool import_inputs(struct job *job, struct scope *scope, Onnx__Graph *proto)
{
    struct arena *arena = job->graph->arena;
    struct model_info *info = job->info;
    struct map overridable = {0}, weights = {0};
    if (!take_overridable(job, proto, &overridable))
        return false;
    /* Files list some or all of their weights as inputs too. */
    for (size_t i = 0; i < proto->n_initializer; i++)
        map_put(&weights, &job->importer.arena, or_empty(proto->initializer[i]->name), job);
    for (size_t i = 0; i < proto->n_sparse_initializer; i++)
        if (proto->sparse_initializer[i]->values)
            map_put(&weights, &job->importer.arena,
                    or_empty(proto->sparse_initializer[i]->values->name), job);

    const char **fixed = arena_new(arena, const char *, proto->n_input);
    info->fixed_inputs = fixed;
    info->inputs = arena_new(arena, struct port, proto->n_input);
    for (int optional = 0; optional <= 1; optional++) {
        for (size_t i = 0; i < proto->n_input; i++) {
            const Onnx__ValueInfo *input = proto->input[i];
            const Onnx__Tensor *initializer = map_get(&overridable, or_empty(input->name));
            if (optional != (initializer || (input->type && input->type->optional_type)))
                continue;
            if (map_get(&weights, or_empty(input->name)))
                fixed[info->fixed_input_count++] = arena_printf(arena, "%s", or_empty(input->name));
            else if (!import_input(job, scope, input, initializer))
                return false;
        }
    }
    return true;
}

static bool import_outputs(struct job *job, const Onnx__Graph *proto, struct value **values)
{
    struct error *error = job->importer.error;
    if (proto->n_output == 0)
        return error_fail(error, ERROR_INVALID, "the model has no outputs");
    struct port *ports = arena_new(job->graph->arena, struct port, proto->n_output);
    job->info->outputs = ports;
    job->info->output_count = (int)proto->n_output;
    for (size_t i = 0; i < proto->n_output; i++) {
        bool ok = read_port(job->graph->arena, proto->output[i], &ports[i], error);
        ports[i].is_optional = false;
        if (values[i]->tensor.dtype != DTYPE_NONE)
            ports[i].dtype = values[i]->tensor.dtype;
        if (ok && !dtype_in(ports[i].dtype, DTYPES_TENSOR))
            ok = error_fail(error, ERROR_UNSUPPORTED, "it is not a tensor of a known type");
        if (!ok && !problem_note(&job->importer, job->graph, "output", ports[i].name, NULL))
            return false;
        graph_add_output(job->graph, values[i]);
    }
    return true;
}

static void warn_if_newer(struct text *warnings, const char *what, int64_t version, int newest)
{
    if (version > newest)
        text_printf(warnings, "the model has %s %" PRId64 ", and inferd knows up to %d\n", what,
                    version, newest);
}

static bool import_model(void *context)
{
    struct job *job = context;
    struct importer *importer = &job->importer;
    importer->arena.on_failure = job->graph->arena->on_failure;
    const Onnx__Model *model = importer->model;
    int opset = opset_of(model->opset_import, model->n_opset_import, OPSET_NEWEST);
    /* A new opset may change a default, and no node would show that. */
    if (opset > OPSET_NEWEST && !job->options->allow_newer_opset)
        return error_fail(importer->error, ERROR_UNSUPPORTED,
                          "the model has opset %d, and inferd knows up to %d; export it with "
                          "opset %d or lower, or set \"allow_newer_opset\": true in its config to "
                          "run it as opset %d, and check its answers",
                          opset, OPSET_NEWEST, OPSET_NEWEST, OPSET_NEWEST);
    warn_if_newer(&job->report->warnings, "IR version", model->ir_version, IR_NEWEST);
    warn_if_newer(&job->report->warnings, "opset", opset, OPSET_NEWEST);
    index_functions(importer);
    importer->nodes_left = NODES_AT_LEAST + NODES_PER_NODE * model->graph->n_node;

    struct frame frame = {{job->graph, .error = importer->error}};
    struct scope scope = {importer, &frame, .opset = opset, .prefix = ""};
    Onnx__Graph graph = *model->graph;
    struct value **outputs =
        import_inputs(job, &scope, &graph) ? scope_import_graph(&scope, &graph) : NULL;
    bool ok = outputs && import_outputs(job, model->graph, outputs);
    return problems_report(importer, &job->report->unsupported) && ok;
}

bool onnx_import(const char *path, const struct model_options *options, struct graph *graph,
                 struct model_info *info, struct load_report *report, struct error *error)
{
    struct job job = {{.error = error}, options, graph, info, report};
    if (!file_open(&job.importer.file, path, error))
        return false;
    job.importer.model = onnx_unpack(&job.importer.file, error);
    bool ok = job.importer.model && arena_guard(graph->arena, import_model, &job, error);
    arena_free(&job.importer.arena);
    onnx__model__free_unpacked(job.importer.model, NULL);
    file_close(&job.importer.file);
    return ok;
}
