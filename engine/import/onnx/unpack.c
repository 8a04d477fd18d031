/* Parses the file. */
#include "engine/import/onnx/importer.h"

#include "engine/base/impostor.h"
#include "engine/base/protobuf.h"

#define MAX_FILE_BYTES ((size_t)INT32_MAX) /* protobuf's own limit */

static Onnx__Model *unpack_outline(struct import *import, struct span outline)
{
    struct error *error = import->error;
    Onnx__Model *model = protobuf_unpack(&onnx__model__descriptor, outline, &import->arena, error);
    if (model && model->graph)
        return model;
    if (model)
        error_set(error, ERROR_INVALID, "it is cut off, or in another format");
    if (error->code == ERROR_INVALID)
        error_prefix(error, "%s is not an ONNX model", import->file.path);
    return NULL;
}

Onnx__Model *onnx_unpack(struct import *import)
{
    const struct file *file = &import->file;
    struct error *error = import->error;
    const char *impostor = impostor_model(file);
    if (impostor) {
        error_set(error, ERROR_INVALID, "%s is not an ONNX model: it is %s", file->path, impostor);
        return NULL;
    }
    if (file->size_bytes > MAX_FILE_BYTES) {
        error_set(error, ERROR_LIMIT,
                  "%s has %zu bytes, and the limit is %zu; save it with external data", file->path,
                  file->size_bytes, MAX_FILE_BYTES);
        return NULL;
    }
    struct text outline = {0};
    Onnx__Model *model = onnx_outline(file, &outline, error)
                             ? unpack_outline(import, (struct span){outline.data, outline.length})
                             : NULL;
    text_free(&outline);
    return model;
}
