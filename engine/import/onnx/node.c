/* One node of the file: an operator, a call of one of the model's functions, or control flow. */
#include "engine/import/onnx/importer.h"

#include "engine/graph/conform.h"
#include "engine/ops/table.h"

#include <string.h>

/* Of subgraphs, function calls, and nodes that come before their inputs. */
enum { MAX_DEPTH = 200 };

enum {
    TYPE_FLOAT = 1,
    TYPE_INT,
    TYPE_STRING,
    TYPE_TENSOR,
    TYPE_GRAPH,
    TYPE_FLOATS,
    TYPE_INTS,
    TYPE_STRINGS,
    TYPE_SPARSE_TENSOR = 11,
    TYPE_TYPE = 13
};

static bool is_default_domain(const char *domain)
{
    return !*or_empty(domain) || strcmp(domain, "ai.onnx") == 0;
}

int opset_of(Onnx__Opset **imports, size_t count, int otherwise)
{
    int highest = 0;
    for (size_t i = 0; i < count; i++)
        if (is_default_domain(imports[i]->domain))
            highest = (int)max_i64(highest, clamp_i64(imports[i]->version, 1, INT32_MAX));
    return highest ? highest : otherwise;
}

/* ---- Attributes ------------------------------------------------------------------------------ */

static const Onnx__Attribute *dereference(const struct scope *scope, const Onnx__Attribute *proto)
{
    if (!*or_empty(proto->ref_attr_name))
        return proto;
    return scope->arguments ? map_get(scope->arguments, proto->ref_attr_name) : NULL;
}

const Onnx__Attribute *source_attribute(const struct source *source, const char *name)
{
    for (size_t i = 0; i < source->proto->n_attribute; i++)
        if (strcmp(or_empty(source->proto->attribute[i]->name), name) == 0)
            return dereference(source->scope, source->proto->attribute[i]);
    return NULL;
}

static struct value *attribute_tensor(const struct scope *scope, const Onnx__Attribute *proto)
{
    struct graph *graph = scope->frame->builder.graph;
    if (proto->sparse_tensor)
        return import_sparse_tensor(scope->importer, graph, proto->sparse_tensor);
    if (proto->t)
        return import_tensor(scope->importer, graph, proto->t);
    error_set(scope->importer->error, ERROR_INVALID, "a tensor attribute is empty");
    return NULL;
}

/* Those of a Constant are data, which unlike other attributes may hold any byte. */
static Onnx__Tensor *strings_as_tensor(struct arena *arena, const Onnx__Attribute *proto)
{
    bool is_list = proto->type == TYPE_STRINGS;
    Onnx__Tensor *tensor = arena_new(arena, Onnx__Tensor, 1);
    tensor->data_type = DTYPE_BYTES;
    tensor->n_string_data = is_list ? proto->n_strings : 1;
    tensor->string_data = is_list ? proto->strings : (ProtobufCBinaryData *)&proto->s;
    tensor->n_dims = is_list;
    tensor->dims = arena_copy(arena, &(int64_t){(int64_t)proto->n_strings}, sizeof(int64_t));
    return tensor;
}

static const char *as_text(struct arena *arena, ProtobufCBinaryData bytes)
{
    return bytes.len ? arena_copy(arena, bytes.data, bytes.len) : "";
}

static const char *const *as_texts(struct arena *arena, const Onnx__Attribute *proto)
{
    const char **texts = arena_new(arena, const char *, proto->n_strings);
    for (size_t i = 0; i < proto->n_strings; i++)
        texts[i] = as_text(arena, proto->strings[i]);
    return texts;
}

/* Operators read their texts as C strings, which would end there. */
static bool has_zero_byte(const Onnx__Attribute *proto)
{
    bool has_it = proto->s.len > 0 && memchr(proto->s.data, 0, proto->s.len);
    for (size_t i = 0; i < proto->n_strings && !has_it; i++)
        has_it =
            proto->strings[i].len > 0 && memchr(proto->strings[i].data, 0, proto->strings[i].len);
    return has_it;
}

static bool convert_attribute(const struct scope *scope, const char *name,
                              const Onnx__Attribute *proto, struct attr *attr)
{
    struct arena *arena = scope->importer->arena;
    Onnx__Attribute converted;
    if ((proto->type == TYPE_STRING && strcmp(name, "value_string") == 0) ||
        (proto->type == TYPE_STRINGS && strcmp(name, "value_strings") == 0)) {
        converted = (Onnx__Attribute){.type = TYPE_TENSOR, .t = strings_as_tensor(arena, proto)};
        proto = &converted;
    }
    if (has_zero_byte(proto))
        return error_fail(scope->importer->error, ERROR_UNSUPPORTED,
                          "a string of the attribute '%s' holds a zero byte, which is not "
                          "supported; export without it, or in a pattern write it as \\x00",
                          name);
    switch (proto->type) {
    case TYPE_FLOAT: *attr = ATTR_FLOAT(name, proto->f); return true;
    case TYPE_INT: *attr = ATTR_INT(name, proto->i); return true;
    case TYPE_STRING: *attr = ATTR_STRING(name, as_text(arena, proto->s)); return true;
    case TYPE_INTS: *attr = ATTR_INTS(name, proto->ints, (int)proto->n_ints); return true;
    case TYPE_FLOATS:
        *attr =
            (struct attr){name, ATTR_KIND_FLOATS, (int)proto->n_floats, .floats = proto->floats};
        return true;
    case TYPE_STRINGS:
        *attr = (struct attr){name, ATTR_KIND_STRINGS, (int)proto->n_strings,
                              .strings = as_texts(arena, proto)};
        return true;
    case TYPE_TYPE: /* only Optional has one, and needs nothing of it */
        *attr = ATTR_INT(name, 0);
        return true;
    case TYPE_TENSOR:
    case TYPE_SPARSE_TENSOR: {
        struct value *value = attribute_tensor(scope, proto);
        *attr = ATTR_TENSOR(name, value ? &value->tensor : NULL);
        return value != NULL;
    }
    default:
        return error_fail(scope->importer->error, ERROR_UNSUPPORTED,
                          "the attribute '%s' is of a kind that is not supported", name);
    }
}

/* ONNX leaves names that start so to the tools, for notes that have no bearing on the answer. */
static bool is_note(const char *name)
{
    return strncmp(or_empty(name), "__", 2) == 0;
}

/* Some exporters leave a choice empty. These are what ONNX Runtime then takes it for. */
static const char *meaning_of_empty(const char *op, const char *name)
{
    static const struct {
        const char *op_prefix, *name, *meaning;
    } choices[] = {{"", "auto_pad", "NOTSET"},
                   {"Scatter", "reduction", "none"},
                   {"RoiAlign", "coordinate_transformation_mode", "output_half_pixel"},
                   {"Resize", "nearest_mode", "floor_unless_shrinking"}};
    for (int i = 0; i < COUNT_OF(choices); i++)
        if (strncmp(op, choices[i].op_prefix, strlen(choices[i].op_prefix)) == 0 &&
            strcmp(name, choices[i].name) == 0)
            return choices[i].meaning;
    return "";
}

/* ---- Operators ------------------------------------------------------------------------------- */

static struct value **import_operator(const struct source *source, const struct op *op)
{
    struct scope *scope = source->scope;
    struct builder *builder = &scope->frame->builder;
    struct graph *graph = builder->graph;
    const Onnx__Node *proto = source->proto;

    struct node *node = graph_add_node(graph, op, source->input_count, source->output_count, NULL);
    node->name = source->name;
    node->opset = is_ml_domain(proto->domain) ? scope->importer->ml_opset : scope->opset;
    for (int i = 0; i < source->input_count; i++)
        node_set_input(graph, node, i, source->inputs[i]);
    for (int i = 0; i < source->output_count; i++)
        if (*proto->output[i])
            node_add_output(graph, node, i);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const Onnx__Attribute *given = dereference(scope, proto->attribute[i]);
        if (!given || is_note(proto->attribute[i]->name))
            continue;
        struct attr attr;
        if (!convert_attribute(scope, or_empty(proto->attribute[i]->name), given, &attr))
            return NULL;
        if (attr.kind == ATTR_KIND_STRING && !*attr.s)
            attr.s = meaning_of_empty(op->name, attr.name);
        /* A forest's lists are ten times the size of what they are lowered to. */
        attr.is_lent = attr.count > 0 && !op->infer && is_ml_domain(proto->domain);
        attr_set(graph, node, attr);
    }
    struct value **results = builder_adopt(builder, node);
    return builder->failed ? NULL : results;
}

/* Some exporters keep all weights in Constant nodes, which as attributes would be copied twice. */
static struct value **import_constant(const struct source *source)
{
    const Onnx__Attribute *value = source_attribute(source, "value");
    if (!value || source->output_count != 1 || source->proto->n_attribute != 1)
        return import_operator(source, op_find("Constant"));
    struct value **results = arena_new(source->scope->importer->arena, struct value *, 1);
    results[0] = attribute_tensor(source->scope, value);
    return results[0] ? results : NULL;
}

/* ---- Functions ------------------------------------------------------------------------------- */

static const char *function_key(struct importer *importer, const char *domain, const char *name,
                                const char *overload)
{
    return arena_printf(importer->arena, "%s %s %s", is_default_domain(domain) ? "" : domain,
                        or_empty(name), or_empty(overload));
}

void index_functions(struct importer *importer)
{
    for (size_t i = 0; i < importer->model->n_functions; i++) {
        Onnx__Function *function = importer->model->functions[i];
        map_put(&importer->functions, importer->arena,
                function_key(importer, function->domain, function->name, function->overload),
                function);
    }
}

static struct value **inline_function(const struct source *source, const Onnx__Function *function)
{
    struct scope *caller = source->scope;
    struct arena *arena = caller->importer->arena;
    if ((size_t)source->input_count > function->n_input ||
        (size_t)source->output_count > function->n_output) {
        error_set(caller->importer->error, ERROR_INVALID,
                  "it has more inputs or outputs than its function");
        return NULL;
    }
    struct map arguments = {0};
    for (size_t i = 0; i < function->n_defaults; i++)
        map_put(&arguments, arena, or_empty(function->defaults[i]->name), function->defaults[i]);
    for (size_t i = 0; i < source->proto->n_attribute; i++) {
        const Onnx__Attribute *given = dereference(caller, source->proto->attribute[i]);
        if (given)
            map_put(&arguments, arena, or_empty(source->proto->attribute[i]->name), (void *)given);
    }
    struct scope scope = {
        caller->importer,
        caller->frame,
        .opset = opset_of(function->opset_import, function->n_opset_import, caller->opset),
        .arguments = &arguments,
        .prefix = arena_printf(arena, "%.200s/", source->name),
    };
    if (scope.opset > max_i64(OPSET_NEWEST, caller->opset)) {
        error_set(caller->importer->error, ERROR_UNSUPPORTED,
                  "its function has opset %d, and inferd knows up to %d; export the function with "
                  "the model's opset",
                  scope.opset, OPSET_NEWEST);
        return NULL;
    }
    for (size_t i = 0; i < function->n_input; i++)
        scope_bind(&scope, function->input[i],
                   i < (size_t)source->input_count ? source->inputs[i] : NULL);
    if (!scope_import_nodes(&scope, function->node, function->n_node))
        return NULL;

    struct value **results = arena_new(arena, struct value *, source->output_count);
    for (int i = 0; i < source->output_count; i++) {
        results[i] = scope_resolve(&scope, function->output[i]);
        if (!results[i])
            return NULL;
    }
    return results;
}

/* ---- Any node -------------------------------------------------------------------------------- */

/* `known` has a space before and after each name. */
static bool has_only_attributes(const struct source *source, const char *known)
{
    struct importer *importer = source->scope->importer;
    for (size_t i = 0; known && i < source->proto->n_attribute; i++) {
        const char *name = or_empty(source->proto->attribute[i]->name);
        if (!is_note(name) && !strstr(known, arena_printf(importer->arena, " %s ", name)))
            return conform_refuse_attribute(importer->error, name);
    }
    return true;
}

static struct value **translate(const struct source *source)
{
    static const struct {
        const char *op;
        struct value **(*import)(const struct source *source);
        const char *attributes;
    } special[] = {{"Constant", import_constant},
                   {"If", import_if, " then_branch else_branch "},
                   {"Loop", import_loop, " body "},
                   {"Scan", import_scan,
                    " body num_scan_inputs directions scan_input_axes scan_input_directions "
                    "scan_output_axes scan_output_directions "},
                   {"SequenceMap", import_sequence_map, " body "}};

    struct importer *importer = source->scope->importer;
    const Onnx__Node *proto = source->proto;
    const char *name = or_empty(proto->op_type);
    if (is_default_domain(proto->domain)) {
        for (int i = 0; i < COUNT_OF(special); i++)
            if (strcmp(special[i].op, name) == 0)
                return has_only_attributes(source, special[i].attributes)
                           ? special[i].import(source)
                           : NULL;
    }
    const struct op *op =
        op_find(is_default_domain(proto->domain)
                    ? name
                    : arena_printf(importer->arena, "%s.%s", proto->domain, name));
    if (op && !(op->flags & OP_INTERNAL))
        return import_operator(source, op);
    const Onnx__Function *function =
        map_get(&importer->functions, function_key(importer, proto->domain, name, proto->overload));
    if (function)
        return inline_function(source, function);

    if (is_default_domain(proto->domain))
        error_set(importer->error, ERROR_UNSUPPORTED,
                  "the operator is not supported; export without it, or move that step to the "
                  "client (docs/operators.md lists what is)");
    else if (strcmp(proto->domain, "com.microsoft.nchwc") == 0 ||
             strcmp(proto->domain, "com.ms.internal.nhwc") == 0)
        error_set(importer->error, ERROR_UNSUPPORTED,
                  "it is from the domain '%s', whose layout suits only the processor that the file "
                  "was optimized on; use the original file, or optimize it at the extended level",
                  proto->domain);
    else
        error_set(importer->error, ERROR_UNSUPPORTED,
                  "it is from the domain '%s'; export with standard operators only, and "
                  "without a runtime's own optimizations",
                  proto->domain);
    return NULL;
}

static bool resolve_inputs(struct source *source)
{
    struct scope *scope = source->scope;
    const char *op = or_empty(source->proto->op_type);
    bool dequantizes =
        strcmp(op, "DequantizeLinear") == 0 || strcmp(op, "GatherBlockQuantized") == 0;
    source->inputs = arena_new(scope->importer->arena, struct value *, source->input_count);
    for (int i = 0; i < source->input_count; i++) {
        if (scope_is_absent(scope, source->proto->input[i]))
            continue;
        source->inputs[i] =
            (dequantizes ? scope_resolve_weights : scope_resolve)(scope, source->proto->input[i]);
        if (!source->inputs[i])
            return false;
    }
    return true;
}

/* Outside the opsets that are known, the opset is the likely cause, and its advice replaces any. */
static void blame_opset(struct error *error, int opset)
{
    struct error cause = *error;
    const char *advice = strrchr(cause.message, ';');
    int length = (int)(advice ? (size_t)(advice - cause.message) : strlen(cause.message));
    if (cause.code != ERROR_INVALID && cause.code != ERROR_UNSUPPORTED)
        return;
    if (opset < OPSET_OLDEST)
        error_set(
            error, cause.code,
            "%.*s; opset %d is older than %d, so export the model again, or convert it in Python: "
            "onnx.version_converter.convert_version(model, 13)",
            length, cause.message, opset, OPSET_OLDEST);
    else if (opset > OPSET_NEWEST)
        error_set(error, cause.code, "%.*s; export with opset %d or lower", length, cause.message,
                  OPSET_NEWEST);
}

static bool import_source(struct source *source)
{
    if (!resolve_inputs(source))
        return false;
    struct scope *scope = source->scope;
    struct builder *builder = &scope->frame->builder;
    const Onnx__Node *proto = source->proto;
    const char *outer_name = builder->name;
    builder->name = source->name;
    struct value **results = translate(source);
    builder->name = outer_name;

    struct value *stand_in = NULL;
    if (!results || builder->failed) {
        if (is_default_domain(proto->domain))
            blame_opset(scope->importer->error, scope->opset);
        builder->failed = false;
        const char *what =
            arena_printf(scope->importer->arena, "%s node", or_empty(proto->op_type));
        stand_in = problem_note(scope->importer->import, builder->graph, what, source->name,
                                source->input_count ? source->inputs[0] : NULL);
        if (!stand_in)
            return false;
    }
    for (int i = 0; i < source->output_count; i++)
        if (*proto->output[i])
            scope_bind(scope, proto->output[i], stand_in ? stand_in : results[i]);
    return true;
}

bool import_node(struct scope *scope, const Onnx__Node *proto)
{
    struct importer *importer = scope->importer;
    if (importer->depth == MAX_DEPTH)
        return error_fail(importer->error, ERROR_LIMIT,
                          "subgraphs, functions or unsorted nodes are nested over %d deep",
                          MAX_DEPTH);
    if (importer->nodes_left == 0)
        return error_fail(importer->error, ERROR_LIMIT, "the model expands to too many nodes");
    importer->nodes_left--;

    const char *name = *or_empty(proto->name) ? proto->name
                       : proto->n_output      ? proto->output[0]
                                              : "";
    struct source source = {
        scope,
        proto,
        arena_printf(scope->frame->builder.graph->arena, "%s%s", scope->prefix, name),
        .input_count = (int)proto->n_input,
        .output_count = (int)proto->n_output,
    };
    importer->depth++;
    bool ok = import_source(&source);
    importer->depth--;
    return ok;
}
