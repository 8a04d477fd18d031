#include "engine/import/huggingface/safetensors.h"

#include "engine/import/huggingface/document.h"
#include "engine/import/impostor.h"

#include <endian.h>
#include <stdlib.h>

enum { LENGTH_BYTES = 8 };

static const struct {
    const char *name;
    enum dtype dtype;
} FLOATS[] = {{"F32", DTYPE_F32}, {"F16", DTYPE_F16}, {"BF16", DTYPE_BF16}, {"F64", DTYPE_F64}};

/* ---- One file -------------------------------------------------------------------------------- */

static bool read_sizes(const json_t *list, int64_t *sizes, size_t most)
{
    if (!json_is_array(list) || json_array_size(list) > most)
        return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || (sizes[i] = json_integer_value(item)) < 0)
            return false;
    }
    return true;
}

static bool read_entry(struct stored *tensor, const json_t *entry, size_t data_offset,
                       struct error *error)
{
    const json_t *shape = json_object_get(entry, "shape");
    int64_t range[2] = {0, -1};
    tensor->type_name = json_string_value(json_object_get(entry, "dtype"));
    tensor->shape.rank = (int)json_array_size(shape);
    if (!tensor->type_name)
        return error_fail(error, ERROR_INVALID, "it has no dtype");
    if (!read_sizes(shape, tensor->shape.dims, MAX_RANK) || !shape_is_valid(&tensor->shape))
        return error_fail(error, ERROR_INVALID, "its shape is not valid");
    if (!read_sizes(json_object_get(entry, "data_offsets"), range, 2) || range[1] < range[0])
        return error_fail(error, ERROR_INVALID, "its data_offsets are not a start and an end");
    tensor->offset = data_offset + range[0];
    tensor->size_bytes = range[1] - range[0];

    for (int i = 0; i < COUNT_OF(FLOATS); i++)
        if (strcmp(tensor->type_name, FLOATS[i].name) == 0)
            tensor->dtype = FLOATS[i].dtype;
    if (!tensor->dtype)
        return true;
    size_t needed_bytes = tensor_bytes(&(struct tensor){tensor->dtype, tensor->shape});
    return tensor->size_bytes == needed_bytes ||
           error_fail(error, ERROR_INVALID, "it has %zu bytes, but %s %s needs %zu",
                      tensor->size_bytes, tensor->type_name, shape_string(&tensor->shape),
                      needed_bytes);
}

static int compare_ranges(const void *a, const void *b)
{
    const struct stored *first = a, *second = b;
    if (first->offset != second->offset)
        return first->offset < second->offset ? -1 : 1;
    return (first->size_bytes > second->size_bytes) - (first->size_bytes < second->size_bytes);
}

/* Sorts the tensors. The format demands that they fill the rest of the file, end to end. */
static bool check_ranges(struct stored *tensors, size_t count, const struct file *file, size_t end,
                         struct error *error)
{
    if (count > 1)
        qsort(tensors, count, sizeof *tensors, compare_ranges);
    for (size_t i = 0; i < count; end += tensors[i++].size_bytes)
        if (tensors[i].offset != end)
            return error_fail(error, ERROR_INVALID, "%s: tensor '%.200s' %s", file->path,
                              tensors[i].name,
                              tensors[i].offset < end ? "overlaps another" : "follows a gap");
    return end == file->size_bytes ||
           error_fail(error, ERROR_INVALID,
                      "%s has %zu bytes, but its header makes it %zu; copy or download it again",
                      file->path, file->size_bytes, end);
}

static bool read_length(const struct file *file, size_t *length, struct error *error)
{
    struct {
        uint64_t length;
        char first;
    } head = {0};
    if (file->size_bytes > LENGTH_BYTES && !file_read(file, 0, &head, LENGTH_BYTES + 1, error))
        return false;
    *length = le64toh(head.length);
    if (head.first != '{' || *length > UINT32_MAX) {
        const char *impostor = impostor_model(file);
        return error_fail(error, ERROR_INVALID, "%s is not in safetensors: it is %s", file->path,
                          impostor ?: "cut off, or in another format");
    }
    return *length <= file->size_bytes - LENGTH_BYTES ||
           error_fail(error, ERROR_INVALID, "%s ends inside its header; copy or download it again",
                      file->path);
}

static bool turn_to(struct checkpoint *checkpoint, const char *path)
{
    if (checkpoint->file && checkpoint->file->path == path)
        return true;
    import_close(checkpoint->file);
    return (checkpoint->file = import_open(checkpoint->import, path));
}

static bool add_file(struct checkpoint *checkpoint, const char *path)
{
    struct import *import = checkpoint->import;
    size_t length, first = checkpoint->count;
    if (!turn_to(checkpoint, path) || !read_length(checkpoint->file, &length, import->error))
        return false;
    const struct file *file = checkpoint->file;
    json_t *entry,
        *header = document_parse(import, file, LENGTH_BYTES, length, JSON_REJECT_DUPLICATES);
    if (!header)
        return false;
    const char *name;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        struct stored tensor = {name, path};
        if (!read_entry(&tensor, entry, LENGTH_BYTES + length, import->error))
            return error_wrap(import->error, "%s: tensor '%.200s'", path, name);
        checkpoint->tensors =
            arena_grow(&import->arena, checkpoint->tensors, checkpoint->count, sizeof tensor);
        checkpoint->tensors[checkpoint->count++] = tensor;
    }
    size_t count = checkpoint->count - first;
    return check_ranges(count ? checkpoint->tensors + first : NULL, count, file,
                        LENGTH_BYTES + length, import->error);
}

/* ---- Shards ---------------------------------------------------------------------------------- */

static bool is_index(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, ".json") == 0;
}

/* Calls `visit` once for each shard, with its place in the model's folder. */
static bool each_shard(struct checkpoint *checkpoint,
                       bool (*visit)(struct checkpoint *checkpoint, const char *location))
{
    struct import *import = checkpoint->import;
    json_t *shard, *index = document_read(import, checkpoint->path);
    if (!index)
        return false;
    json_t *shards = json_object_get(index, "weight_map");
    if (json_object_size(shards) == 0)
        return error_fail(import->error, ERROR_INVALID, "%s has no weight_map", checkpoint->path);
    struct map seen = {0};
    const char *name;
    json_object_foreach(shards, name, shard) {
        const char *location = json_string_value(shard);
        if (!location)
            return error_fail(import->error, ERROR_INVALID, "%s names no file for '%.200s'",
                              checkpoint->path, name);
        if (map_get(&seen, location))
            continue;
        map_put(&seen, &import->arena, location, shard);
        if (!visit(checkpoint, location))
            return false;
    }
    return true;
}

static bool add_shard(struct checkpoint *checkpoint, const char *location)
{
    const char *path = import_locate(checkpoint->import, location);
    return path ? add_file(checkpoint, path)
                : error_wrap(checkpoint->import->error, "%s", checkpoint->path);
}

/* ---- Checkpoints ----------------------------------------------------------------------------- */

static struct checkpoint *create(struct import *import, const char *path)
{
    struct checkpoint *checkpoint = arena_new(&import->arena, struct checkpoint, 1);
    *checkpoint = (struct checkpoint){import, path};
    return checkpoint;
}

struct checkpoint *checkpoint_open(struct import *import, const char *path)
{
    struct checkpoint *checkpoint = create(import, path);
    if (is_index(path) ? !each_shard(checkpoint, add_shard) : !add_file(checkpoint, path))
        return NULL;
    for (size_t i = 0; i < checkpoint->count; i++) {
        struct stored *tensor = &checkpoint->tensors[i];
        const struct stored *other = map_get(&checkpoint->by_name, tensor->name);
        if (other) {
            error_set(import->error, ERROR_INVALID, "tensor '%.200s' is in both %s and %s",
                      tensor->name, other->path, tensor->path);
            return NULL;
        }
        map_put(&checkpoint->by_name, &import->arena, tensor->name, tensor);
    }
    return checkpoint;
}

/* ---- Surveys --------------------------------------------------------------------------------- */

static void note_tensors(const struct checkpoint *checkpoint, size_t first, bool is_apart)
{
    struct import *import = checkpoint->import;
    for (size_t i = first; i < checkpoint->count; i++) {
        const struct stored *tensor = &checkpoint->tensors[i];
        int long_axes = 0;
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            long_axes += tensor->shape.dims[axis] > 1;
        import_note_tensor(
            import, (struct stored_tensor){arena_printf(&import->arena, "%s", tensor->name),
                                           tensor->dtype && long_axes >= 2, tensor->size_bytes,
                                           tensor->path, tensor->offset, is_apart});
    }
}

static bool survey_shard(struct checkpoint *checkpoint, const char *location)
{
    struct import *import = checkpoint->import;
    const char *path = import_external_path(import, location);
    size_t first = checkpoint->count;
    if (path && add_shard(checkpoint, location))
        note_tensors(checkpoint, first, true);
    else if (path)
        import_note_tensor(import, (struct stored_tensor){"", .path = path, .is_apart = true});
    return true;
}

bool checkpoint_survey(struct import *import)
{
    struct checkpoint *checkpoint = create(import, import->file.path);
    if (is_index(checkpoint->path))
        return each_shard(checkpoint, survey_shard);
    if (!add_file(checkpoint, checkpoint->path))
        return false;
    note_tensors(checkpoint, 0, false);
    return true;
}

/* ---- Reading a tensor ------------------------------------------------------------------------ */

/* A tensor that must be widened or transposed passes through the cache in blocks of this many. */
enum { BLOCK_ELEMENTS = 1 << 16, TILE_ROWS = 16 };

/* Halves are looked up, which is several times as fast as converting each. */
static void prepare_widening(struct checkpoint *checkpoint, enum dtype dtype)
{
    struct arena *arena = &checkpoint->import->arena;
    if (dtype != DTYPE_F32 && !checkpoint->scratch)
        checkpoint->scratch = arena_alloc(arena, BLOCK_ELEMENTS, sizeof(double));
    float **table = &checkpoint->halves[dtype == DTYPE_BF16];
    if (!dtype_in(dtype, DTYPES_HALF) || *table)
        return;
    *table = arena_new(arena, float, UINT16_MAX + 1);
    for (int bits = 0; bits <= UINT16_MAX; bits++)
        (*table)[bits] = dtype == DTYPE_BF16 ? bf16_to_float(bits) : f16_to_float(bits);
}

static bool read_floats(struct checkpoint *checkpoint, const struct stored *tensor, int64_t first,
                        int64_t count, float *floats)
{
    const struct file *file = checkpoint->file;
    struct error *error = checkpoint->import->error;
    size_t item_bytes = dtype_size(tensor->dtype), offset = tensor->offset + first * item_bytes;
    if (tensor->dtype == DTYPE_F32)
        return file_read(file, offset, floats, count * item_bytes, error);
    const uint16_t *halves = checkpoint->scratch;
    const double *doubles = checkpoint->scratch;
    const float *table =
        tensor->dtype == DTYPE_F64 ? NULL : checkpoint->halves[tensor->dtype == DTYPE_BF16];
    for (int64_t length; count > 0; count -= length, floats += length) {
        length = min_i64(count, BLOCK_ELEMENTS);
        if (!file_read(file, offset, checkpoint->scratch, length * item_bytes, error))
            return false;
        offset += length * item_bytes;
        for (int64_t i = 0; i < length; i++)
            floats[i] = table ? table[halves[i]] : (float)doubles[i];
    }
    return true;
}

/* `to` is [columns, rows]. Each block of rows fills whole cache lines of it. */
static bool read_transposed(struct checkpoint *checkpoint, const struct stored *tensor,
                            int64_t first, const struct tensor *to)
{
    int64_t columns = to->shape.dims[0], rows = to->shape.dims[1];
    float *tile = blob_alloc(min_i64(TILE_ROWS, rows) * columns * sizeof(float));
    bool ok = tile || error_no_memory(checkpoint->import->error);
    for (int64_t row = 0; ok && row < rows; row += TILE_ROWS) {
        int64_t height = min_i64(TILE_ROWS, rows - row);
        ok = read_floats(checkpoint, tensor, first + row * columns, height * columns, tile);
        for (int64_t column = 0; ok && column < columns; column++)
            for (int64_t i = 0; i < height; i++)
                ((float *)to->data)[column * rows + row + i] = tile[i * columns + column];
    }
    blob_release(tile);
    return ok;
}

struct value *checkpoint_read(struct checkpoint *checkpoint, struct stored *tensor,
                              struct slice slice, bool transposes)
{
    struct import *import = checkpoint->import;
    struct shape shape = tensor->shape;
    if (!tensor->dtype) {
        error_set(import->error, ERROR_UNSUPPORTED,
                  "%s: tensor '%.200s' is %.20s, and weights must be F32, F16, BF16 or F64",
                  tensor->path, tensor->name, tensor->type_name);
        return NULL;
    }
    if (!turn_to(checkpoint, tensor->path))
        return NULL;
    prepare_widening(checkpoint, tensor->dtype);
    tensor->is_used = true;
    shape.dims[0] /= max_i64(slice.count, 1);
    int64_t count = shape_count(&shape), first = slice.index * count;
    if (transposes)
        shape = (struct shape){2, {shape.dims[1], shape.dims[0]}};
    struct value *value = graph_add_constant(import->graph, DTYPE_F32, &shape);
    float *floats = blob_populate(value->tensor.data);
    bool ok = transposes ? read_transposed(checkpoint, tensor, first, &value->tensor)
                         : read_floats(checkpoint, tensor, first, count, floats);
    return ok ? value : NULL;
}

struct value *checkpoint_read_named(struct import *import, const char *name)
{
    struct checkpoint *checkpoint = checkpoint_open(import, import->file.path);
    struct stored *tensor = checkpoint ? map_get(&checkpoint->by_name, name) : NULL;
    if (checkpoint && !tensor)
        error_set(import->error, ERROR_INVALID, "%s has no tensor '%s'", checkpoint->path, name);
    return tensor ? checkpoint_read(checkpoint, tensor, (struct slice){0}, false) : NULL;
}
