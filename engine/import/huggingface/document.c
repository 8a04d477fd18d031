#include "engine/import/huggingface/document.h"

#include "engine/import/impostor.h"

/* The limit that safetensors sets on its header. */
enum { MAX_DOCUMENT_BYTES = 100000000 };

static void release_json(void *held)
{
    json_decref(*(json_t **)held);
}

static bool explain(const json_error_t *problem, const char *path, struct span text,
                    struct error *error)
{
    /* jansson has no words for most of its failures to allocate. */
    if (!problem->text[0] || json_error_code(problem) == json_error_out_of_memory)
        return error_no_memory(error);
    if (memchr(text.data, '\0', text.size))
        return error_fail(error, ERROR_INVALID,
                          "%s has NUL bytes in its JSON, as UTF-16 and unfinished copies do", path);
    return error_fail(error, ERROR_INVALID, "%s:%d: not valid JSON: %s", path, problem->line,
                      problem->text);
}

json_t *document_parse(struct import *import, const struct file *file, size_t offset,
                       size_t size_bytes, size_t flags)
{
    struct error *error = import->error;
    if (size_bytes > MAX_DOCUMENT_BYTES) {
        error_set(error, ERROR_LIMIT, "%s has %zu bytes of JSON, and the limit is %d", file->path,
                  size_bytes, MAX_DOCUMENT_BYTES);
        return NULL;
    }
    char *bytes = arena_new(&import->arena, char, size_bytes + 1);
    if (!file_read(file, offset, bytes, size_bytes, error))
        return NULL;
    struct span text = span_without_bom((struct span){bytes, size_bytes});
    json_t **root = (json_t **)import_hold(import, sizeof(json_t *), release_json);
    json_error_t problem;
    if (!(*root = json_loadb(text.data, text.size, flags, &problem)))
        explain(&problem, file->path, text, error);
    else if (!json_is_object(*root))
        error_set(error, ERROR_INVALID, "%s has a JSON list in place of an object", file->path);
    return json_is_object(*root) ? *root : NULL;
}

json_t *document_read(struct import *import, const char *path)
{
    struct file *file = import_open(import, path);
    if (!file)
        return NULL;
    const char *impostor = impostor_placeholder(file);
    if (!impostor)
        return document_parse(import, file, 0, file->size_bytes, JSON_DECODE_INT_AS_REAL);
    error_set(import->error, ERROR_INVALID, "%s is %s", path, impostor);
    return NULL;
}
