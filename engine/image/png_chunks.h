/* The chunks of a PNG, walked in place: libpng shows those after the pixels only by decoding. */
#ifndef INFERD_IMAGE_PNG_CHUNKS_H
#define INFERD_IMAGE_PNG_CHUNKS_H

#include "engine/image/metadata.h"

/* A chunk is its length, its type, its data and a checksum of the last two. */
enum { SIGNATURE_BYTES = 8, CHUNK_TYPE = 4, CHUNK_DATA = 8, CHUNK_OVERHEAD = 12 };

struct chunk {
    const uint8_t *start;
    struct block data; /* as much of it as the file holds */
    bool is_whole;     /* with its checksum */
};

/* Moves on to the next chunk, or from a zeroed one to the first. False at IEND or the file's end.
 */
bool chunk_next(const struct image_file *file, struct chunk *chunk);

static inline bool chunk_is(const struct chunk *chunk, const char type[4])
{
    return memcmp(chunk->start + CHUNK_TYPE, type, 4) == 0;
}

static inline bool chunk_describes_pixels(const struct chunk *chunk)
{
    return chunk_is(chunk, "IHDR") || chunk_is(chunk, "PLTE") || chunk_is(chunk, "tRNS");
}

/* An ERROR_INVALID if checksums show damage to the pixels. One that is only wrong itself passes. */
bool chunks_check(const struct image_file *file, size_t max_inflated_bytes, struct error *error);

bool chunks_orientation(const struct image_file *file, int *orientation, struct error *error);

#endif
