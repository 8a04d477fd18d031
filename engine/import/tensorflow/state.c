/* Variables and tables. The restore op and the init op fill them, and nothing else may. */
#include "engine/import/tensorflow/bundle.h"

/* ---- Handles --------------------------------------------------------------------------------- */

static bool run_handle(struct visit *visit)
{
    struct reader *reader = visit->reader;
    const struct tf_node *node = &visit->node;
    const Tf__Node *proto = node->proto;
    const char *name = tf_string(node, "shared_name", "");
    bool is_table = strstr(proto->op, "Table");
    name = *name ? name : proto->name;
    const char *key =
        arena_printf(node->arena, "%d %s %s", is_table, tf_string(node, "container", ""), name);
    struct resource *resource = map_get(&reader->resources, key);
    if (!resource) {
        resource = arena_new(node->arena, struct resource, 1);
        *resource = (struct resource){name, proto, is_table, strstr(proto->op, "Variable")};
        map_put(&reader->resources, node->arena, key, resource);
    }
    visit->out[0] = item_new(reader, (struct item){ITEM_RESOURCE, .resource = resource});
    return true;
}

static struct resource *resource_of(struct reader *reader, const struct item *item, bool is_table)
{
    if (item->resource && item->resource->is_table == is_table)
        return item->resource;
    if (item->kind == ITEM_FAULT)
        *reader->error = *item->fault;
    else
        reader_refuse(reader, "which %s it is given is not known when the model is loaded",
                      is_table ? "table" : "variable");
    return NULL;
}

static bool is_filled(struct reader *reader, const struct resource *resource)
{
    if (resource->fault) {
        *reader->error = *resource->fault;
        return error_wrap(reader->error, "'%s' is filled by", resource->name);
    }
    return resource->values || resource->vocabulary ||
           reader_fail(reader, "the %s '%s' is never given a value; %s",
                       resource->is_table ? "table" : "variable", resource->name,
                       reader->lacks_variables
                           ? "copy the folder variables/ with the model, as " INDEX_LOCATION
                             " is missing"
                           : "save the model as a SavedModel that restores or initializes it, "
                             "which in Keras 3 is model.export(path)");
}

/* ---- Variables ------------------------------------------------------------------------------- */

struct item *variable_content(struct reader *reader, const struct item *handle)
{
    const struct resource *variable = resource_of(reader, handle, false);
    return variable && is_filled(reader, variable) ? variable->values : NULL;
}

bool is_seed(const struct item *handle)
{
    return handle->resource && !handle->resource->is_reference && !handle->resource->is_table &&
           strstr(handle->resource->name, "seed_generator_state");
}

/* A variable that has no value is no fault until that is needed. */
static bool run_read(struct visit *visit)
{
    if (is_seed(visit->in[0]) && visit->reader->phase == PHASE_SERVE)
        return (visit->out[0] = item_new(visit->reader, (struct item){ITEM_SEEDED}));
    visit->out[0] = variable_content(visit->reader, visit->in[0]) ?: item_fault(visit->reader);
    return true;
}

static bool run_variable_shape(struct visit *visit)
{
    struct builder *builder = visit->node.builder;
    return visit_give(visit, 0,
                      emit_cast(builder, emit(builder, "Shape", visit_tensor(visit, 0)),
                                tf_type(&visit->node, "out_type", DTYPE_I32)));
}

static bool run_is_initialized(struct visit *visit)
{
    const struct resource *variable = resource_of(visit->reader, visit->in[0], false);
    return variable &&
           visit_give(visit, 0,
                      emit_scalar(visit->node.builder, DTYPE_BOOL, variable->values != NULL));
}

/* What a resource keeps of an input: a tensor of the files as it is, and else its constant. */
static struct item *keep(struct visit *visit, int input, const struct resource *resource)
{
    struct item *item = visit->in[input];
    if (visit->scope->place != &visit->reader->top) {
        reader_refuse(visit->reader, "it is in a branch or a loop");
        return NULL;
    }
    if (item->saved)
        item->saved->variable = resource->name;
    if (item->saved || item->literal)
        return item;
    struct value *value = tf_fold(visit->node.builder, visit_tensor(visit, input));
    if (value_is_constant(value))
        return item_of(visit->reader, visit->scope->place, value);
    builder_refuse(visit->node.builder, "its value is random, or cannot be worked out at load");
    return NULL;
}

static bool run_assign(struct visit *visit)
{
    struct resource *variable = resource_of(visit->reader, visit->in[0], false);
    if (!variable || !(variable->values = keep(visit, 1, variable)))
        return false;
    variable->fault = NULL;
    if (visit->node.output_count > 0)
        visit->out[0] = visit->in[0];
    return true;
}

static bool refuse_update(struct visit *visit)
{
    return reader_refuse(visit->reader, "only whole values may be assigned at load");
}

static const char *text_at(struct arena *arena, const struct tensor *strings, int index)
{
    struct span text = ((const struct span *)strings->data)[index];
    return text.size ? arena_copy(arena, text.data, text.size) : "";
}

/* Whatever prefix it is given, it reads the model's own variables. */
static bool run_restore(struct visit *visit)
{
    struct reader *reader = visit->reader;
    if (reader->phase != PHASE_RESTORE)
        return reader_refuse(reader, "it reads files, which a model may not do");
    const struct tensor *names = visit_constant(visit, 1, "names"),
                        *slices = visit_constant(visit, 2, "slices");
    int count = visit->node.output_count;
    if (!names || !slices)
        return false;
    if (names->dtype != DTYPE_BYTES || slices->dtype != DTYPE_BYTES ||
        tensor_count(names) != count || tensor_count(slices) != count)
        return reader_fail(reader, "it needs a name and a slice for each of its %d tensors", count);
    for (int i = 0; i < count; i++) {
        struct saved *saved = arena_new(reader->arena, struct saved, 1);
        *saved = (struct saved){text_at(reader->arena, names, i), text_at(reader->arena, slices, i),
                                .next = reader->restored};
        reader->restored = saved;
        visit->out[i] = item_new(reader, (struct item){ITEM_TENSOR, .saved = saved});
    }
    return true;
}

/* ---- Tables ---------------------------------------------------------------------------------- */

static bool run_import_table(struct visit *visit)
{
    struct resource *table = resource_of(visit->reader, visit->in[0], true);
    if (!table)
        return false;
    if (strstr(table->proto->op, "Dense"))
        return reader_refuse(visit->reader, "a DenseHashTable is not supported; save the model "
                                            "with a StaticHashTable or a MutableHashTable");
    table->vocabulary = NULL;
    return (table->keys = keep(visit, 1, table)) && (table->values = keep(visit, 2, table));
}

static bool run_table_from_file(struct visit *visit)
{
    struct reader *reader = visit->reader;
    const struct tf_node *node = &visit->node;
    struct resource *table = resource_of(reader, visit->in[0], true);
    const struct tensor *path = table ? visit_constant(visit, 1, "file") : NULL;
    if (!path)
        return false;
    if (path->dtype != DTYPE_BYTES || tensor_count(path) != 1)
        return reader_fail(reader, "its file's name is not one string");
    const char *location = text_at(node->arena, path, 0);
    if (!map_get(&reader->assets, location))
        return reader_refuse(reader,
                             "it reads '%.200s', which is not one of the model's assets; "
                             "save the model with the file as an asset",
                             location);
    struct span delimiter = tf_bytes(node, "delimiter", "\t");
    if (delimiter.size != 1)
        return reader_fail(reader, "its delimiter is not one character");
    const struct tf_node declared = {.proto = table->proto, node->builder};
    struct vocabulary vocabulary = {location,
                                    {tf_int(node, "key_index", 0), tf_int(node, "value_index", 0)},
                                    tf_int(node, "vocab_size", -1),
                                    tf_int(node, "offset", 0),
                                    {tf_type(&declared, "key_dtype", DTYPE_BYTES),
                                     tf_type(&declared, "value_dtype", DTYPE_I64)},
                                    delimiter.data[0]};
    table->vocabulary = arena_copy(node->arena, &vocabulary, sizeof vocabulary);
    return true;
}

static bool read_vocabulary(struct reader *reader, struct resource *table)
{
    struct value *contents[2];
    if (!vocabulary_read(reader, table->vocabulary, contents))
        return false;
    table->keys = item_of(reader, &reader->top, contents[0]);
    table->values = item_of(reader, &reader->top, contents[1]);
    table->vocabulary = NULL;
    return true;
}

const struct tf_table *table_content(struct reader *reader, struct place *place, struct item *item)
{
    struct resource *table = resource_of(reader, item, true);
    if (!table || !is_filled(reader, table) ||
        (table->vocabulary && !read_vocabulary(reader, table)))
        return NULL;
    struct tf_table *content = arena_new(reader->arena, struct tf_table, 1);
    content->keys = item_tensor(reader, place, table->keys);
    content->values = item_tensor(reader, place, table->values);
    if (place->frame.builder.failed)
        return NULL;
    const struct shape *keys = &content->keys->tensor.shape,
                       *values = &content->values->tensor.shape;
    if (keys->rank == 1 && values->rank >= 1 && keys->dims[0] == values->dims[0])
        return content;
    reader_fail(reader, "the table '%s' has keys of %s and values of %s", table->name,
                shape_string(keys), shape_string(values));
    return NULL;
}

const struct builtin STATE_BUILTINS[] = {
    {"VarHandleOp Variable VariableV2 HashTable HashTableV2 MutableHashTable MutableHashTableV2 "
     "MutableHashTableOfTensors MutableHashTableOfTensorsV2 MutableDenseHashTable "
     "MutableDenseHashTableV2",
     run_handle, 0, READS_NO_INPUTS},
    {"ReadVariableOp", run_read, 1},
    {"VariableShape", run_variable_shape, 1},
    {"VarIsInitializedOp IsVariableInitialized", run_is_initialized, 1},
    {"RestoreV2", run_restore, 3, SKIPS_FIRST_INPUT | IS_FORBIDDEN, "tensors*dtypes"},
    {"Assign", run_assign, 2, WRITES_STATE},
    {"AssignVariableOp", run_assign, 2, WRITES_STATE, ""},
    {"LookupTableImport LookupTableImportV2 InitializeTable InitializeTableV2", run_import_table, 3,
     WRITES_STATE, ""},
    {"InitializeTableFromTextFile InitializeTableFromTextFileV2", run_table_from_file, 2,
     WRITES_STATE, ""},
    {"AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp CountUpTo ResourceCountUpTo "
     "ScatterUpdate ScatterAdd ScatterSub ScatterNdUpdate ScatterNdAdd ResourceScatterUpdate "
     "ResourceScatterAdd ResourceScatterSub ResourceScatterNdUpdate ResourceScatterNdAdd "
     "StridedSliceAssign ResourceStridedSliceAssign DestroyResourceOp RngReadAndSkip "
     "LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2",
     refuse_update, 0, WRITES_STATE},
    {0},
};
