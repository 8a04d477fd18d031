/* Finds where a file's tensors are stored, with no import. What is wrong is left to the import. */
#include "engine/import/onnx/onnx.h"

#include "engine/import/onnx/importer.h"

#include <libgen.h>
#include <string.h>

struct survey {
    const char *path, *folder;
    const Onnx__Model *model;
    struct arena arena;
    struct stored_tensor *tensors;
    size_t count;
};

static bool is_layer(const Onnx__Tensor *proto)
{
    int long_axes = 0;
    for (size_t i = 0; i < proto->n_dims; i++)
        long_axes += proto->dims[i] > 1;
    return long_axes >= 2 && (dtype_in(proto->data_type, DTYPES_FLOAT) ||
                              proto->data_type == DTYPE_I8 || proto->data_type == DTYPE_U8);
}

static void add_tensor(struct survey *survey, const Onnx__Tensor *proto)
{
    struct stored_tensor tensor = {or_empty(proto->name), is_layer(proto)};
    struct external_data external;
    if (tensor_find_external(proto, &external)) {
        tensor.path = arena_printf(&survey->arena, "%s/%s", survey->folder, external.location);
        tensor.offset = external.offset;
        tensor.size_bytes = external.size_bytes;
        tensor.is_apart = true;
    } else if (proto->raw_length) {
        tensor.path = survey->path;
        tensor.offset = proto->raw_offset;
        tensor.size_bytes = proto->raw_length;
    } else {
        tensor.bytes = tensor_find_items(proto, &tensor.size_bytes);
    }
    survey->tensors = arena_grow(&survey->arena, survey->tensors, survey->count, sizeof tensor);
    survey->tensors[survey->count++] = tensor;
}

/* Tensors are in graphs, attributes, functions and each other, so the schema leads the way. */
static void visit(struct survey *survey, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &onnx__tensor__descriptor)
        add_tensor(survey, (const Onnx__Tensor *)message);
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        const void *member = (const char *)message + field->offset;
        const ProtobufCMessage *const *items = member;
        size_t count = *items != NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            items = *(const ProtobufCMessage *const *const *)member;
            count = *(const size_t *)((const char *)message + field->quantifier_offset);
        }
        for (size_t k = 0; k < count; k++)
            visit(survey, items[k]);
    }
}

static bool visit_model(void *context)
{
    struct survey *survey = context;
    survey->folder = dirname(arena_printf(&survey->arena, "%s", survey->path));
    visit(survey, &survey->model->base);
    return true;
}

bool onnx_survey(const char *path, tensor_reader *read, void *context, struct error *error)
{
    struct file file;
    if (!file_open(&file, path, error))
        return false;
    Onnx__Model *model = onnx_unpack(&file, error);
    file_close(&file);
    struct survey survey = {path, .model = model};
    bool ok = model && arena_guard(&survey.arena, visit_model, &survey, error) &&
              read(survey.tensors, survey.count, context, error);
    arena_free(&survey.arena);
    onnx__model__free_unpacked(model, NULL);
    return ok;
}
