/* Finds where a file's tensors are stored, with no import. What is wrong is left to the import. */
#include "engine/import/onnx/importer.h"

static bool is_layer(const Onnx__Tensor *proto)
{
    int long_axes = 0;
    for (size_t i = 0; i < proto->n_dims; i++)
        long_axes += proto->dims[i] > 1;
    return long_axes >= 2 && (dtype_in(proto->data_type, DTYPES_FLOAT) ||
                              proto->data_type == DTYPE_I8 || proto->data_type == DTYPE_U8);
}

static void add_tensor(struct import *import, const Onnx__Tensor *proto)
{
    struct stored_tensor tensor = {or_empty(proto->name), is_layer(proto)};
    struct external_data external;
    if (tensor_find_external(proto, &external) &&
        (tensor.path = import_external_path(import, external.location))) {
        tensor.offset = external.offset;
        tensor.size_bytes = external.size_bytes;
        tensor.is_apart = true;
    } else if (proto->raw_length) {
        tensor.path = import->file.path;
        tensor.offset = proto->raw_offset;
        tensor.size_bytes = proto->raw_length;
    } else {
        tensor.bytes = tensor_find_items(proto, &tensor.size_bytes);
    }
    import_note_tensor(import, tensor);
}

/* Tensors are in graphs, attributes, functions and each other, so the schema leads the way. */
static void visit(struct import *import, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &onnx__tensor__descriptor)
        add_tensor(import, (const Onnx__Tensor *)message);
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
            visit(import, items[k]);
    }
}

bool onnx_survey(struct import *import)
{
    const Onnx__Model *model = onnx_unpack(import);
    if (model)
        visit(import, &model->base);
    return model != NULL;
}
