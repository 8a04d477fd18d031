/*
 * Resizes a file's rows as they are decoded, and holds only a few of them. As in Pillow, to the
 * bit, one axis goes first and then the other, with a rounding to 8 bits after each.
 */
#ifndef INFERD_PROCESSING_IMAGE_RESAMPLE_H
#define INFERD_PROCESSING_IMAGE_RESAMPLE_H

#include "server/processing/image/taps.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
    BAND_ROWS = 8,             /* that are worked on together */
    RING_ROWS = 2 * BAND_ROWS, /* that are kept for the pass down */
    MAX_OPEN_ROWS = 8,         /* more results than read one row, where an image shrinks */
};

/* Lines of pixels. Each may be read and written for BAND_ROWS pixels past its end. */
struct lines {
    char *first;
    ptrdiff_t stride_bytes;
};

/* Some or all of the taps of one result of the pass down. */
struct blend {
    const struct taps *taps;
    int begin, end;
    const void *lines[RING_ROWS]; /* for each of those */
    int width;
    void *sums;   /* read unless `begin` is 0, and written unless `end` is the last */
    void *result; /* written otherwise */
};

/* The two passes, for one type of pixel. */
struct arithmetic {
    size_t pixel_bytes, sum_bytes;

    /* Up to BAND_ROWS lines, which start at `source_first`. `strip` has room for a copy of them. */
    void (*across)(const struct resample_axis *axis, struct lines source, int count, void *strip,
                   struct lines result);
    void (*down)(const struct blend *blend);
};

/* For a pixel that is a uint32_t, whose alpha is lost; and for a struct fine_pixel. */
const struct arithmetic *arithmetic_of_bytes(void);
extern const struct arithmetic arithmetic_of_floats;

/* Lines that wait for a pass, or that have been through both. */
struct stage {
    struct lines lines;
    int capacity; /* after so many, the first is used again */
    int count, total;
    void (*pass)(struct stage *stage); /* takes what it can on to the next stage */
    struct resampler *resampler;
};

struct resampler {
    /* Set these, with the axes as the file has them. */
    const struct arithmetic *arithmetic;
    const struct resample_axis *across, *down;
    bool goes_down_first;

    struct stage stages[3];
    void *strip;
    int done_rows; /* of the pass down */
    struct lines sums;
    int summed_taps[MAX_OPEN_ROWS];
};

/* About the most that one takes from its arena. */
size_t resampler_bytes(const struct arithmetic *arithmetic, struct image_size from,
                       struct image_size to);

/* False if memory is short. */
bool resampler_start(struct resampler *resampler, struct arena *arena);

/* Write each row that `down` reads here, from its column 0 on, and then push it. */
void *resampler_room(const struct resampler *resampler);
void resampler_push(struct resampler *resampler);

/* After the last push: `down->count` lines of `across->count` pixels. */
static inline struct lines resampler_result(const struct resampler *resampler)
{
    return resampler->stages[2].lines;
}

#endif
