/* Parses the file. protobuf-c limits neither nesting nor memory, so its allocator does both. */
#include "engine/import/onnx/importer.h"

#include "engine/base/impostor.h"

#include <stdlib.h>

#define MAX_FILE_BYTES ((size_t)INT32_MAX) /* protobuf's own limit */

enum {
    MAX_STACK_BYTES = 256 * 1024,
    /* A real file takes far less: its worst parts, lists of numbers, grow about 15 times. */
    MAX_GROWTH = 40,
    SPARE_BYTES = 1024 * 1024,
};

struct budget {
    const char *stack_top;
    size_t bytes_left;
    const char *refusal;
    bool is_out_of_memory;
};

static void *allocate(void *context, size_t size_bytes)
{
    struct budget *budget = context;
    if (budget->stack_top - (const char *)__builtin_frame_address(0) > MAX_STACK_BYTES)
        budget->refusal = "it is nested too deeply";
    else if (size_bytes > budget->bytes_left)
        budget->refusal = "it unpacks to far more than its own size";
    if (budget->refusal)
        return NULL;
    budget->bytes_left -= size_bytes;
    void *memory = malloc(size_bytes);
    budget->is_out_of_memory |= !memory;
    return memory;
}

static void release(void *context, void *memory)
{
    (void)context;
    free(memory);
}

static void explain(const struct file *file, const struct budget *budget, struct error *error)
{
    if (budget->is_out_of_memory)
        error_no_memory(error);
    else
        error_set(error, ERROR_INVALID, "%s is not an ONNX model: %s", file->path,
                  budget->refusal ?: "it is cut off, or in another format");
}

Onnx__Model *onnx_unpack(const struct file *file, struct error *error)
{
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
    Onnx__Model *model = NULL;
    if (onnx_outline(file, &outline, error)) {
        struct budget budget = {__builtin_frame_address(0),
                                file->size_bytes * MAX_GROWTH + SPARE_BYTES};
        ProtobufCAllocator allocator = {allocate, release, &budget};
        model = onnx__model__unpack(&allocator, outline.length, (const uint8_t *)outline.data);
        if (!model || !model->graph) {
            explain(file, &budget, error);
            onnx__model__free_unpacked(model, NULL);
            model = NULL;
        }
    }
    text_free(&outline);
    return model;
}
