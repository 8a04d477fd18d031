/* Parses the file. */
#include "engine/import/onnx/importer.h"

#include "engine/import/impostor.h"
#include "engine/import/outline.h"

static Onnx__Model *unpack_outline(struct import *import)
{
    struct error *error = import->error;
    Onnx__Model *model = outline_unpack(import, &onnx__model__descriptor);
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
    if (file->size_bytes > OUTLINE_MAX_FILE_BYTES) {
        error_set(error, ERROR_LIMIT,
                  "%s has %zu bytes, and the limit is %zu; save it with external data", file->path,
                  file->size_bytes, OUTLINE_MAX_FILE_BYTES);
        return NULL;
    }
    return unpack_outline(import);
}
