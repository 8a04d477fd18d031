/* Weights and tables that lie in other files than the model's own. */
#include "engine/import/format.h"

#include "engine/import/impostor.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

static bool is_inside(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

static bool leaves_folder(const char *location)
{
    for (const char *part = location; *part; part += strcspn(part, "/"), part += *part == '/')
        if (strncmp(part, "..", 2) == 0 && (part[2] == '/' || !part[2]))
            return true;
    return *location == '/';
}

static const char *folder_of(struct import *import)
{
    return dirname(arena_printf(&import->arena, "%s", import->file.path));
}

const char *import_external_path(struct import *import, const char *location)
{
    return leaves_folder(location)
               ? NULL
               : arena_printf(&import->arena, "%s/%s", folder_of(import), location);
}

/*
 * The data must really lie in the model's folder, or in that of the file which the model is a link
 * to. The latter is how a Hugging Face cache keeps both.
 */
static const char *locate(struct import *import, const char *location)
{
    const char *folder = folder_of(import), *path = import_external_path(import, location);
    bool escapes = !path;

    char real[PATH_MAX], real_folder[PATH_MAX], real_model[PATH_MAX];
    if (!escapes && (!realpath(path, real) || !realpath(folder, real_folder) ||
                     !realpath(import->file.path, real_model))) {
        bool is_missing = errno == ENOENT || errno == ENOTDIR;
        error_set(import->error, is_missing ? ERROR_INVALID : ERROR_SYSTEM,
                  "cannot open its data file %s: %s%s", path, strerror(errno),
                  is_missing ? "; copy it along with the model, under that name" : "");
        return NULL;
    }
    if (escapes || (!is_inside(real, real_folder) && !is_inside(real, dirname(real_model)))) {
        error_set(import->error, ERROR_INVALID,
                  "its data file '%s' is outside the model's folder; %s", location,
                  escapes ? "save the model again, with its data beside it"
                          : "put the file itself there, in place of the link");
        return NULL;
    }
    return path;
}

const char *import_locate(struct import *import, const char *location)
{
    const char *path = map_get(&import->located, location);
    if (!path && (path = locate(import, location)))
        map_put(&import->located, &import->arena, arena_printf(&import->arena, "%s", location),
                (char *)path);
    return path;
}

void import_close(struct file *file)
{
    if (!file || !file->path)
        return;
    file_close(file);
    file->path = NULL;
}

static void close_held(void *file)
{
    import_close(file);
}

struct file *import_open(struct import *import, const char *path)
{
    struct file *file = import_hold(import, sizeof *file, close_held);
    return file_open(file, path, import->error) ? file : NULL;
}

bool import_read_whole(struct import *import, const char *location, struct span *bytes)
{
    const char *path = import_locate(import, location);
    struct file *file = path ? import_open(import, path) : NULL;
    if (!file)
        return false;
    const char *impostor = file->size_bytes ? impostor_placeholder(file) : NULL;
    if (impostor)
        return error_fail(import->error, ERROR_INVALID, "%s is %s", path, impostor);
    char *data = arena_alloc(&import->arena, file->size_bytes + 1, 1);
    *bytes = (struct span){data, file->size_bytes};
    bool ok = file_read(file, 0, data, file->size_bytes, import->error);
    import_close(file);
    return ok;
}

struct value *import_read_external(struct import *import, struct graph *graph,
                                   const struct external_data *data, const struct tensor *type)
{
    struct error *error = import->error;
    size_t size_bytes = tensor_bytes(type), offset = data->offset, length = data->size_bytes;
    /* The file's bytes would be taken for addresses. */
    if (!dtype_in(type->dtype, DTYPES_PLAIN)) {
        error_set(error, ERROR_INVALID, "strings cannot be kept in a data file");
        return NULL;
    }
    const char *path = import_locate(import, data->location);
    if (!path)
        return NULL;
    /* The constant may abandon the import, so it is made while no file is open. */
    struct value *value = graph_add_constant(graph, type->dtype, &type->shape);
    struct file file;
    if (!file_open(&file, path, error))
        return NULL;
    /* A small tensor would fit inside a pointer, and take its text for weights. */
    const char *impostor = size_bytes ? impostor_placeholder(&file) : NULL;
    bool ok;
    if (impostor)
        ok = error_fail(error, ERROR_INVALID, "its data file %s is %s", path, impostor);
    else if (length != size_bytes && length != 0)
        ok = error_fail(error, ERROR_INVALID, "it has %zu bytes in %s, but its shape needs %zu",
                        length, path, size_bytes);
    else if (offset > file.size_bytes || size_bytes > file.size_bytes - offset)
        ok = error_fail(error, ERROR_INVALID,
                        "its %zu bytes at offset %zu are past the end of %s, which has %zu; "
                        "copy the whole of the file that was saved with this model",
                        size_bytes, offset, path, file.size_bytes);
    else
        ok = file_read(&file, offset, blob_populate(value->tensor.data), size_bytes, error);
    file_close(&file);
    return ok ? value : NULL;
}

void import_note_tensor(struct import *import, struct stored_tensor tensor)
{
    import->tensors =
        arena_grow(&import->arena, import->tensors, import->tensor_count, sizeof tensor);
    import->tensors[import->tensor_count++] = tensor;
}
