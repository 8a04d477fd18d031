/* variables.index, which is a table in LevelDB's format. */
#include "engine/import/tensorflow/bundle.h"

#include "engine/base/protobuf.h"
#include "engine/import/impostor.h"

#include <snappy-c.h>
#include <stdlib.h>

enum { FOOTER_BYTES = 48, TRAILER_BYTES = 5, MAX_KEY_BYTES = 4096, MAX_SHARDS = 99999 };
enum { STORED, SNAPPY, SNAPPY_MOST_GROWTH = 32 };
static const char MAGIC[8] = {0x57, (char)0xfb, (char)0x80, (char)0x8b,
                              0x24, 0x75,       0x47,       (char)0xdb};

struct table {
    struct import *import;
    struct span file;
    size_t read_bytes; /* blocks that overlap could make a small file long */
};

static bool broken(const struct table *table, const char *reason)
{
    return error_fail(table->import->error, ERROR_INVALID, "%s", reason);
}

static uint32_t load_u32(const char *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static bool uncompress_block(struct table *table, struct span *block)
{
    size_t size;
    if (snappy_uncompressed_length(block->data, block->size, &size) != SNAPPY_OK ||
        size > SNAPPY_MOST_GROWTH * block->size)
        return broken(table, "a compressed block is damaged");
    char *plain = arena_alloc(&table->import->arena, size + 1, 1);
    if (snappy_uncompress(block->data, block->size, plain, &size) != SNAPPY_OK)
        return broken(table, "a compressed block is damaged");
    *block = (struct span){plain, size};
    return true;
}

/* Takes a handle off the front of `handle`, and gives the entries of its block. */
static bool read_block(struct table *table, struct span *handle, struct span *entries)
{
    uint64_t offset, size, room = table->file.size - TRAILER_BYTES;
    if (!take_varint(handle, &offset) || !take_varint(handle, &size) || offset > room ||
        size > room - offset || (table->read_bytes += size + TRAILER_BYTES) > table->file.size)
        return broken(table, "a block lies outside it");
    struct span block = {table->file.data + offset, size};
    if (crc32c_masked(crc32c_extend(0, block.data, size + 1)) != load_u32(block.data + size + 1))
        return broken(table, "a block has the wrong checksum");
    if (block.data[size] != STORED && block.data[size] != SNAPPY)
        return broken(table, "a block is compressed in an unknown way");
    if (block.data[size] == SNAPPY && !uncompress_block(table, &block))
        return false;
    uint64_t restarts = block.size >= 4 ? load_u32(block.data + block.size - 4) : 0;
    if (4 * (restarts + 1) > block.size)
        return broken(table, "a block is cut off");
    *entries = (struct span){block.data, block.size - 4 * (restarts + 1)};
    return true;
}

/* A key starts with some of the one before it, which `record` holds. */
static bool take_record(struct table *table, struct span *entries, struct record *record)
{
    uint64_t shared, added, size;
    if (!take_varint(entries, &shared) || !take_varint(entries, &added) ||
        !take_varint(entries, &size) || shared > record->key.size || added > entries->size ||
        size > entries->size - added || shared + added > MAX_KEY_BYTES)
        return broken(table, "an entry is damaged");
    char *key = arena_alloc(&table->import->arena, shared + added + 1, 1);
    memcpy(key, record->key.data, shared);
    memcpy(key + shared, entries->data, added);
    *record = (struct record){{key, shared + added}, {entries->data + added, size}};
    *entries = span_after(*entries, added + size);
    return true;
}

static int compare_records(const void *a, const void *b)
{
    struct span first = ((const struct record *)a)->key, second = ((const struct record *)b)->key;
    return memcmp(first.data, second.data, first.size < second.size ? first.size : second.size)
               ?: (first.size > second.size) - (first.size < second.size);
}

static bool read_records(struct table *table, struct span handle, struct bundle_index *index)
{
    struct span entries;
    if (!read_block(table, &handle, &entries))
        return false;
    for (struct record record = {span_of("")}; entries.size > 0;) {
        if (!take_record(table, &entries, &record))
            return false;
        if (index->count > 0 && compare_records(&index->records[index->count - 1], &record) >= 0)
            return broken(table, "its keys are out of order");
        index->records =
            arena_grow(&table->import->arena, index->records, index->count, sizeof record);
        index->records[index->count++] = record;
    }
    return true;
}

static bool read_header(struct table *table, struct bundle_index *index)
{
    struct import *import = table->import;
    const struct record *record = index_find(index, span_of(""));
    if (!record)
        return broken(table, "it has no header");
    const Tf__BundleHeader *header = protobuf_unpack(&tf__bundle_header__descriptor, record->value,
                                                     &import->arena, import->error);
    if (!header)
        return false;
    if (header->endianness != 0)
        return broken(table, "it was written on a big-endian machine");
    index->shard_count = header->shard_count;
    return (index->shard_count >= 0 && index->shard_count <= MAX_SHARDS) ||
           broken(table, "its header is damaged");
}

static bool read_table(struct table *table, struct bundle_index *index)
{
    struct span file = table->file, handles;
    if (file.size < FOOTER_BYTES || memcmp(file.data + file.size - 8, MAGIC, 8) != 0)
        return broken(table, "it is cut off, or in another format");
    struct span footer = span_after(file, file.size - FOOTER_BYTES);
    uint64_t unused[2]; /* the first handle */
    if (!take_varint(&footer, &unused[0]) || !take_varint(&footer, &unused[1]))
        return broken(table, "its footer is damaged");
    if (!read_block(table, &footer, &handles))
        return false;
    for (struct record block = {span_of("")}; handles.size > 0;)
        if (!take_record(table, &handles, &block) || !read_records(table, block.value, index))
            return false;
    return read_header(table, index);
}

bool index_read(struct import *import, struct bundle_index *index)
{
    struct table table = {import};
    *index = (struct bundle_index){0};
    return import_read_whole(import, INDEX_LOCATION, &table.file) &&
           (read_table(&table, index) ||
            error_wrap(import->error, "cannot read %s, so copy it again",
                       import_external_path(import, INDEX_LOCATION)));
}

const struct record *index_find(const struct bundle_index *index, struct span key)
{
    return index->count ? bsearch(&(struct record){key}, index->records, index->count,
                                  sizeof *index->records, compare_records)
                        : NULL;
}

const char *shard_location(struct import *import, const struct bundle_index *index, int shard)
{
    return arena_printf(&import->arena, "variables/variables.data-%05d-of-%05d", shard,
                        index->shard_count);
}
