/* What a file says about its picture, beside the pixels. */
#ifndef INFERD_IMAGE_METADATA_H
#define INFERD_IMAGE_METADATA_H

#include "engine/image/file.h"

#include <string.h>

#define EXIF_PREFIX "Exif\0" /* with its last NUL: JPEG demands it, and the others tolerate it */

/* Borrowed bytes. Zeroed, it stands for a part that the file does not have. */
struct block {
    const uint8_t *bytes;
    size_t size_bytes;
};

static inline struct block block_of_text(const struct text *text)
{
    return (struct block){(const uint8_t *)text->data, text->length};
}

static inline struct block block_from(struct block block, size_t offset)
{
    return (struct block){block.bytes + offset, block.size_bytes - offset};
}

/* Takes a prefix off, if the block starts with it. */
static inline bool block_skip(struct block *block, const char *prefix, size_t size_bytes)
{
    if (block->size_bytes < size_bytes || memcmp(block->bytes, prefix, size_bytes) != 0)
        return false;
    *block = block_from(*block, size_bytes);
    return true;
}

/* Takes off everything through the first `mark`, if there is one. */
static inline bool block_skip_past(struct block *block, const char *mark, size_t size_bytes)
{
    const uint8_t *found =
        block->size_bytes ? memmem(block->bytes, block->size_bytes, mark, size_bytes) : NULL;
    if (found)
        *block = block_from(*block, found - block->bytes + size_bytes);
    return found;
}

/* From 1 to 8, or 0 if neither block names an orientation. */
int orientation_read(struct block exif, struct block xmp);

#endif
