/* The arithmetic of 8-bit pixels, eight at a time. Sums are exact, so their order is free. */
#include "server/processing/image/resample.h"

#include <string.h>

enum { LANES = BAND_ROWS };

typedef int32_t lanes __attribute__((vector_size(LANES * sizeof(int32_t))));

/* Vectors are passed in memory, as the first x86-64 processors have no register for one. */
struct sums {
    lanes channels[3];
};

ALWAYS_INLINE void sums_start(struct sums *sums)
{
    lanes half = (lanes){0} + (1 << (WEIGHT_BITS - 1));
    *sums = (struct sums){{half, half, half}};
}

ALWAYS_INLINE void sums_add(struct sums *sums, const void *source, int32_t weight)
{
    lanes pixels;
    memcpy(&pixels, source, sizeof pixels);
    sums->channels[RED] += (pixels & 0xFF) * weight;
    sums->channels[GREEN] += (pixels >> 8 & 0xFF) * weight;
    sums->channels[BLUE] += (pixels >> 16 & 0xFF) * weight;
}

ALWAYS_INLINE void sums_round(const struct sums *sums, void *result)
{
    lanes pixels = {0};
#pragma GCC unroll 3
    for (int c = 0; c < 3; c++) {
        /* Clamped with sign masks, as GCC would compare one lane at a time without AVX2. */
        lanes level = sums->channels[c] >> WEIGHT_BITS;
        level &= ~(level >> 31);
        pixels |= ((level | (255 - level) >> 31) & 0xFF) << 8 * c;
    }
    memcpy(result, &pixels, sizeof pixels);
}

/* Eight lines of eight pixels, in shuffles of which each is one instruction. */
ALWAYS_INLINE void transpose(struct lines from, struct lines to)
{
    lanes rows[LANES], pairs[LANES];
#pragma GCC unroll 8
    for (int i = 0; i < LANES; i++)
        memcpy(&rows[i], from.first + i * from.stride_bytes, sizeof *rows);
#pragma GCC unroll 2
    for (int round = 0; round < 2; round++) {
#pragma GCC unroll 4
        for (int i = 0; i < LANES; i += 2) {
            lanes a = rows[i / 4 * 4 + i % 4 / 2], b = rows[i / 4 * 4 + i % 4 / 2 + 2];
            pairs[i] = (lanes){a[0], b[0], a[1], b[1], a[4], b[4], a[5], b[5]};
            pairs[i + 1] = (lanes){a[2], b[2], a[3], b[3], a[6], b[6], a[7], b[7]};
        }
#pragma GCC unroll 8
        for (int i = 0; i < LANES; i++)
            rows[i] = pairs[i];
    }
#pragma GCC unroll 4
    for (int i = 0; i < LANES / 2; i++) {
        lanes a = rows[i], b = rows[i + 4];
        lanes low = {a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
        lanes high = {a[4], a[5], a[6], a[7], b[4], b[5], b[6], b[7]};
        memcpy(to.first + i * to.stride_bytes, &low, sizeof low);
        memcpy(to.first + (i + 4) * to.stride_bytes, &high, sizeof high);
    }
}

/* The band's columns are first made vectors, so that each tap is one for all of its rows. */
ALWAYS_INLINE void blend_across(const struct resample_axis *axis, struct lines source, char *strip,
                                struct lines result)
{
    const int first = axis->source_first, columns = axis->source_end - first, count = axis->count;
    for (int x = 0; x < columns; x += LANES)
        transpose((struct lines){source.first + x * sizeof(uint32_t), source.stride_bytes},
                  (struct lines){strip + x * sizeof(lanes), sizeof(lanes)});
    for (int x = 0; x < count; x += LANES) {
        lanes block[LANES];
        for (int i = 0; i < LANES; i++) {
            const struct taps *taps = &axis->taps[min_i64(x + i, count - 1)];
            const char *column = strip + (taps->first - first) * sizeof(lanes);
            struct sums sums;
            sums_start(&sums);
            for (int k = 0; k < taps->count; k++)
                sums_add(&sums, column + k * sizeof(lanes), taps->weights[k]);
            sums_round(&sums, &block[i]);
        }
        transpose((struct lines){(char *)block, sizeof(lanes)},
                  (struct lines){result.first + x * sizeof(uint32_t), result.stride_bytes});
    }
}

ALWAYS_INLINE void blend_down(const struct blend *blend)
{
    const int32_t *weights = blend->taps->weights + blend->begin;
    const int count = blend->end - blend->begin, width = blend->width;
    const bool is_first = blend->begin == 0, is_last = blend->end == blend->taps->count;
    struct sums *kept = blend->sums;
    uint32_t *result = blend->result;
    for (int x = 0; x < width; x += LANES, kept++) {
        struct sums sums;
        sums_start(&sums);
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++)
            sums.channels[c] = is_first ? sums.channels[c] : kept->channels[c];
        for (int k = 0; k < count; k++)
            sums_add(&sums, (const uint32_t *)blend->lines[k] + x, weights[k]);
        if (is_last)
            sums_round(&sums, result + x);
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++)
            if (!is_last)
                kept->channels[c] = sums.channels[c];
    }
}

static void across(const struct resample_axis *axis, struct lines source, int count, void *strip,
                   struct lines result)
{
    (void)count;
    blend_across(axis, source, strip, result);
}

static void down(const struct blend *blend)
{
    blend_down(blend);
}

#ifdef __x86_64__
/* The same code again, for the 32-bit multiply that the first x86-64 processors lack. */
static __attribute__((target("avx2"))) void across_avx2(const struct resample_axis *axis,
                                                        struct lines source, int count, void *strip,
                                                        struct lines result)
{
    (void)count;
    blend_across(axis, source, strip, result);
}

static __attribute__((target("avx2"))) void down_avx2(const struct blend *blend)
{
    blend_down(blend);
}
#endif

const struct arithmetic *arithmetic_of_bytes(void)
{
    enum { PIXEL_BYTES = sizeof(uint32_t), SUM_BYTES = sizeof(struct sums) / LANES };
    static const struct arithmetic plain = {PIXEL_BYTES, SUM_BYTES, across, down};
#ifdef __x86_64__
    static const struct arithmetic avx2 = {PIXEL_BYTES, SUM_BYTES, across_avx2, down_avx2};
    if (strcmp(engine_instruction_set(), "generic") != 0)
        return &avx2;
#endif
    return &plain;
}
