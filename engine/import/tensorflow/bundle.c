/* Reads tensors from the shards, straight into their constants. */
#include "engine/import/tensorflow/bundle.h"

#include "engine/base/protobuf.h"
#include "engine/import/impostor.h"

#include <inttypes.h>
#include <stdlib.h>

/* A checksum is taken a chunk at a time, while that is still in the cache. */
enum { CHUNK_BYTES = 256 << 10, WHOLE_AXIS = -1 };

struct bundle {
    struct bundle_index index;
    struct file *file; /* the shard that was read last */
    int shard;
    char *chunk; /* for what is only checked */
};

/* Part of a tensor. */
struct box {
    int64_t start[MAX_RANK];
    struct shape shape;
};

static bool open_bundle(struct reader *reader)
{
    struct bundle *bundle = reader->bundle ?: arena_new(reader->arena, struct bundle, 1);
    if (!reader->bundle && !index_read(reader->import, &bundle->index))
        return false;
    reader->bundle = bundle;
    return true;
}

static const Tf__BundleEntry *find_entry(struct reader *reader, struct span key)
{
    const struct record *record = index_find(&reader->bundle->index, key);
    if (record)
        return protobuf_unpack(&tf__bundle_entry__descriptor, record->value, reader->arena,
                               reader->error);
    reader_fail(reader, "%s does not have it; copy the variables that were saved with this graph",
                INDEX_LOCATION);
    return NULL;
}

/* ---- Entries --------------------------------------------------------------------------------- */

static const struct file *open_shard(struct reader *reader, const Tf__BundleEntry *entry)
{
    struct bundle *bundle = reader->bundle;
    if (!bundle->file || bundle->shard != entry->shard) {
        struct import *import = reader->import;
        const char *path =
            import_locate(import, shard_location(import, &bundle->index, entry->shard));
        import_close(bundle->file);
        bundle->file = path ? import_open(import, path) : NULL;
        bundle->shard = entry->shard;
    }
    const struct file *file = bundle->file;
    if (!file ||
        (entry->offset >= 0 && entry->size >= 0 && (size_t)entry->offset <= file->size_bytes &&
         (size_t)entry->size <= file->size_bytes - entry->offset))
        return file;
    const char *impostor = impostor_placeholder(file);
    reader_fail(reader, "it lies past the end of %s, which is %s", file->path,
                impostor ?: "cut off; copy it again");
    return NULL;
}

static bool check_sum(struct reader *reader, const Tf__BundleEntry *entry, uint32_t crc)
{
    return crc32c_masked(crc) == entry->checksum ||
           reader_fail(reader, "its bytes in %s do not have their checksum; copy the file again",
                       reader->bundle->file->path);
}

/* With `to` NULL, it only checks them. */
static bool read_bytes(struct reader *reader, const Tf__BundleEntry *entry, char *to)
{
    struct bundle *bundle = reader->bundle;
    if (!to && !bundle->chunk)
        bundle->chunk = arena_alloc(reader->arena, CHUNK_BYTES, 1);
    uint32_t crc = 0;
    for (int64_t at = 0; at < entry->size; at += CHUNK_BYTES) {
        size_t size_bytes = min_i64(CHUNK_BYTES, entry->size - at);
        char *chunk = to ? to + at : bundle->chunk;
        if (!file_read(bundle->file, entry->offset + at, chunk, size_bytes, reader->error))
            return false;
        crc = crc32c_extend(crc, chunk, size_bytes);
    }
    return check_sum(reader, entry, crc);
}

/* The checksum takes each length as 4 bytes, and not as the varint that is stored. */
static bool read_strings(struct reader *reader, const Tf__BundleEntry *entry,
                         const struct tensor *strings)
{
    enum { LENGTHS_CHECKSUM_BYTES = 4 };
    char *data = arena_alloc(reader->arena, entry->size + 1, 1);
    if (!file_read(reader->bundle->file, entry->offset, data, entry->size, reader->error))
        return false;
    struct span whole = {data, entry->size}, rest = whole;
    uint32_t crc = 0;
    uint64_t length;
    for (int64_t i = 0; i < tensor_count(strings) && take_varint(&rest, &length); i++)
        crc = crc32c_extend(crc, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
    return check_sum(reader, entry, crc32c_extend(crc, rest.data, rest.size)) &&
           unpack_strings(reader, whole, LENGTHS_CHECKSUM_BYTES, strings);
}

static struct value *read_entry(struct reader *reader, const Tf__BundleEntry *entry,
                                const struct tensor *type)
{
    if (!open_shard(reader, entry))
        return NULL;
    bool is_text = type->dtype == DTYPE_BYTES;
    if (is_text ? entry->size < tensor_count(type) : (size_t)entry->size != tensor_bytes(type)) {
        reader_fail(reader, "it is %s %s, but has %" PRId64 " bytes", dtype_name(type->dtype),
                    shape_string(&type->shape), entry->size);
        return NULL;
    }
    struct value *value = graph_add_constant(reader->import->graph, type->dtype, &type->shape);
    uint8_t *data = blob_populate(value->tensor.data);
    if (is_text ? !read_strings(reader, entry, &value->tensor)
                : !read_bytes(reader, entry, (char *)data))
        return NULL;
    for (int64_t i = 0; type->dtype == DTYPE_BOOL && i < entry->size; i++)
        data[i] = data[i] != 0;
    return value;
}

/* ---- Slices ---------------------------------------------------------------------------------- */

static bool set_extent(struct box *box, const struct shape *whole, int axis, int64_t start,
                       int64_t length)
{
    int64_t size = whole->dims[axis];
    box->start[axis] = start;
    box->shape.dims[axis] = length = length == WHOLE_AXIS ? size : length;
    return start >= 0 && length >= 0 && start <= size && length <= size - start;
}

/* "64 3 32,32:-" is the whole shape, and then a start and a length, or all, for each axis. */
static bool parse_slice(const char *text, const struct shape *whole, struct box *box)
{
    *box = (struct box){.shape = *whole};
    if (!*text)
        return true;
    char *at = (char *)text;
    for (int axis = 0; axis < whole->rank; axis++)
        if (strtoll(at, &at, 10) != whole->dims[axis] || *at++ != ' ')
            return false;
    for (int axis = 0; axis < whole->rank; axis++) {
        if (axis > 0 && *at++ != ':')
            return false;
        if (*at == '-') {
            at++;
            continue;
        }
        int64_t start = strtoll(at, &at, 10);
        if (*at++ != ',' || !set_extent(box, whole, axis, start, strtoll(at, &at, 10)))
            return false;
    }
    return !*at;
}

/* n bytes start with n one-bits and a zero, which leaves 7n - 1 for a number that is not -1. */
static char *write_ordered(char *to, int64_t number)
{
    if (number == WHOLE_AXIS) {
        *to = 0x7f;
        return to + 1;
    }
    int count = 1;
    while (number >> (7 * count - 1))
        count++;
    uint64_t bits = (uint64_t)number | ((UINT64_C(1) << count) - 1) << 7 * count;
    for (int i = count; i-- > 0;)
        *to++ = (char)(bits >> 8 * i);
    return to;
}

/* The entry that has the data of a slice, and where that lies in the whole. */
static const Tf__BundleEntry *find_piece(struct reader *reader, const char *name,
                                         const Tf__Slice *slice, const struct shape *whole,
                                         struct box *box)
{
    char *key = arena_alloc(reader->arena, strlen(name) + 5 + 16 * MAX_RANK, 1);
    *key = '\0';
    char *end = stpcpy(key + 1, name) + 1;
    end = mempcpy(end, (char[]){1, 1, (char)whole->rank}, 3);
    bool fits = slice->n_extents == (size_t)whole->rank;
    box->shape.rank = whole->rank;
    for (int axis = 0; fits && axis < whole->rank; axis++) {
        const Tf__Extent *extent = slice->extents[axis];
        int64_t length = extent->has_length ? extent->length : WHOLE_AXIS;
        if ((fits = set_extent(box, whole, axis, extent->start, length)))
            end = write_ordered(write_ordered(end, extent->start), length);
    }
    if (fits)
        return find_entry(reader, (struct span){key, end - key});
    reader_fail(reader, "one of its slices lies outside it");
    return NULL;
}

static struct box intersect(const struct box *a, const struct box *b)
{
    struct box both = {.shape.rank = a->shape.rank};
    for (int axis = 0; axis < a->shape.rank; axis++) {
        int64_t end =
            min_i64(a->start[axis] + a->shape.dims[axis], b->start[axis] + b->shape.dims[axis]);
        both.start[axis] = max_i64(a->start[axis], b->start[axis]);
        both.shape.dims[axis] = max_i64(end - both.start[axis], 0);
    }
    return both;
}

/* Where an element of `part`, by its number, lies in `box`. */
static int64_t offset_in(const struct box *box, const struct box *part, int64_t element)
{
    int64_t offset = 0, stride = 1;
    for (int axis = part->shape.rank; axis-- > 0; stride *= box->shape.dims[axis]) {
        offset +=
            stride * (part->start[axis] - box->start[axis] + element % part->shape.dims[axis]);
        element /= part->shape.dims[axis];
    }
    return offset;
}

/* A tensor that is put together from pieces. */
struct assembly {
    struct box box;
    struct value *value;
    struct box *parts; /* that have been filled */
    int part_count;
    int64_t filled;
};

static bool add_piece(struct reader *reader, struct assembly *assembly, enum dtype dtype,
                      const Tf__BundleEntry *entry, const struct box *box)
{
    struct box part = intersect(&assembly->box, box);
    int64_t count = shape_count(&part.shape), wanted = shape_count(&assembly->box.shape);
    if (count == 0)
        return true;
    if (!reader_spend(reader, 1 + assembly->part_count / 64))
        return false;
    for (int i = 0; i < assembly->part_count; i++) {
        struct box both = intersect(&assembly->parts[i], &part);
        if (shape_count(&both.shape) > 0)
            return reader_fail(reader, "its slices overlap");
    }
    assembly->parts = arena_grow(reader->arena, assembly->parts, assembly->part_count, sizeof part);
    assembly->parts[assembly->part_count++] = part;
    assembly->filled += count;
    struct value *piece = read_entry(reader, entry, &(struct tensor){dtype, box->shape});
    if (!piece || (count == wanted && count == shape_count(&box->shape)))
        return (assembly->value = piece);
    if (!assembly->value)
        assembly->value = graph_add_constant(reader->import->graph, dtype, &assembly->box.shape);
    int64_t row = part.shape.dims[part.shape.rank - 1];
    size_t size = dtype_size(dtype);
    for (int64_t i = 0; i < count; i += row)
        memcpy((char *)assembly->value->tensor.data + size * offset_in(&assembly->box, &part, i),
               (char *)piece->tensor.data + size * offset_in(box, &part, i), size * row);
    value_release(piece);
    return true;
}

static struct value *read_saved(struct reader *reader, const struct saved *saved)
{
    const Tf__BundleEntry *entry = find_entry(reader, span_of(saved->key));
    struct tensor type = {0};
    struct assembly assembly = {0};
    if (!entry || !read_tensor_type(reader, entry->dtype, entry->shape, &type) ||
        !reader_spend(reader, (int64_t)entry->n_slices))
        return NULL;
    if (!parse_slice(saved->slice, &type.shape, &assembly.box)) {
        reader_fail(reader, "it has the shape %s, of which the graph wants the slice '%s'",
                    shape_string(&type.shape), saved->slice);
        return NULL;
    }
    if (!entry->n_slices &&
        !add_piece(reader, &assembly, type.dtype, entry, &(struct box){.shape = type.shape}))
        return NULL;
    for (size_t i = 0; i < entry->n_slices; i++) {
        struct box box = {0};
        const Tf__BundleEntry *piece =
            find_piece(reader, saved->key, entry->slices[i], &type.shape, &box);
        if (!piece || !add_piece(reader, &assembly, type.dtype, piece, &box))
            return NULL;
    }
    if (assembly.filled == shape_count(&assembly.box.shape))
        return assembly.value
                   ?: graph_add_constant(reader->import->graph, type.dtype, &assembly.box.shape);
    reader_fail(reader, "its slices do not cover it");
    return NULL;
}

/* ---- Variables ------------------------------------------------------------------------------- */

static bool blame(struct reader *reader, const struct saved *saved)
{
    if (!saved->variable || strcmp(saved->variable, saved->key) == 0)
        return error_wrap(reader->error, "variable '%s'", saved->key);
    return error_wrap(reader->error, "variable '%s', saved as '%s'", saved->variable, saved->key);
}

struct value *bundle_read(struct reader *reader, struct saved *saved)
{
    struct value *value = open_bundle(reader) ? read_saved(reader, saved) : NULL;
    saved->is_verified = true;
    if (!value)
        blame(reader, saved);
    return value;
}

/* Strings and slices are rare, and are simply read. */
static bool verify(struct reader *reader, const struct saved *saved)
{
    const Tf__BundleEntry *entry = find_entry(reader, span_of(saved->key));
    if (!entry || entry->dtype == TF_VARIANT)
        return entry;
    if (entry->dtype != TF_STRING && !entry->n_slices)
        return open_shard(reader, entry) && read_bytes(reader, entry, NULL);
    struct value *value = read_saved(reader, saved);
    if (value)
        value_release(value);
    return value || reader->error->code == ERROR_UNSUPPORTED;
}

bool bundle_verify_rest(struct reader *reader)
{
    struct map seen = {0};
    for (const struct saved *saved = reader->restored; saved; saved = saved->next) {
        const char *name = arena_printf(reader->arena, "%s %s", saved->key, saved->slice);
        if (saved->is_verified || !saved->variable || map_get(&seen, name))
            continue;
        map_put(&seen, reader->arena, name, reader);
        if (!open_bundle(reader) || !verify(reader, saved))
            return blame(reader, saved);
    }
    return true;
}
