/*
 * Writes a mask as a grey PNG, from its runs of white pixels. Its time follows the runs and not the
 * pixels: zlib would have to read a photo's worth of bytes for each of a model's classes.
 */
#ifndef INFERD_PROCESSING_SEGMENT_MASK_H
#define INFERD_PROCESSING_SEGMENT_MASK_H

#include "engine/engine.h"

struct mask {
    struct text file;
    int width, height;
    int64_t written_bytes;     /* of the pixels, with the byte that begins each row */
    uint32_t sum, sum_of_sums; /* Adler's checksum of those */
    uint64_t bits;             /* that are not in the file yet */
    int bit_count;
};

/* Its memory is charged to `account`, until text_free() is called on its file. */
void mask_start(struct mask *mask, int width, int height, struct account *account);

/* Runs come in the order of reading. */
void mask_add_run(struct mask *mask, int y, int x, int length);

/* Completes the file, unless that has failed. */
void mask_finish(struct mask *mask);

#endif
