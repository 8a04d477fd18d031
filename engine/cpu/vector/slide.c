/*
 * The microkernel for a depthwise convolution of bytes. It interleaves the lines under the window,
 * so that a word has four of one channel, and multiplies those as a product would.
 */
#include "engine/cpu/vector/sums.h"

enum { MOST_UNDER_WAY = 5 };

struct sliding {
    struct slide_block block;
    struct finishing f;
    ivec start[4], scales[4], bias[4]; /* in the order that interleaving leaves the channels in */
    const uint8_t *lines[SLIDE_MAX_LINES];
};

INLINE void read_list(ivec to[4], const void *from)
{
    UNROLL
    for (int v = 0; v < 4; v++)
        to[v] = ivec_load((const vec *)from + v);
    ivec_gather_quads(to);
}

/* The weights past the last line are 0, so any line will do there. */
INLINE void find_lines(struct sliding *s, int count, int64_t output)
{
    const struct slide_block *block = &s->block;
    _Pragma("GCC unroll 5") for (int i = 0, tap = 0; i < count;
                                 i++, tap = tap + 1 < block->high.kernel ? tap + 1 : 0)
    {
        int64_t y =
            output * block->high.stride + tap * block->high.dilation - block->high.pad_before;
        s->lines[i] = y >= 0 && y < block->high.input
                          ? block->image + y * block->wide.input * block->channels
                          : block->padding;
    }
}

/* One pixel of each of three or four lines. */
INLINE void read_column(int count, ivec words[4], const struct sliding *s, int line, int64_t x)
{
    const struct slide_block *block = &s->block;
    if (__builtin_expect((uint64_t)x >= (uint64_t)block->wide.input, false)) {
        words[0] = words[1] = words[2] = words[3] = ivec_load(block->padding);
        return;
    }
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] = i < count ? ivec_load_words(s->lines[line + i] + x * block->channels,
                                               (block->columns + 3) >> 2)
                             : words[i - 1];
    ivec_interleave_bytes(words);
}

INLINE void add_column(ivec sums[4], const ivec words[4], const ivec *weights)
{
    UNROLL
    for (int v = 0; v < 4; v++)
        ivec_add_any_dots(&sums[v], words[v], ivec_load(weights + v));
}

INLINE void start_pixel(ivec sums[4], const struct sliding *s)
{
    UNROLL
    for (int v = 0; v < 4; v++)
        sums[v] = s->start[v];
}

/* Packing undoes the order that interleaving made. */
INLINE void store_pixel(bool makes_bytes, const struct sliding *s, ivec sums[1][4], int64_t pixel)
{
    const struct finishing *f = &s->f;
    if (makes_bytes) {
        vec y[4];
        UNROLL
        for (int v = 0; v < 4; v++)
            y[v] = vec_fma(vec_of_ints(sums[0][v]), (vec)s->scales[v], (vec)s->bias[v]);
        ivec_store_first((uint8_t *)f->y.data + pixel * f->y.stride,
                         packed_bytes(4, y, f->rounding, f->rounding.is_plain), f->columns,
                         sizeof(vec));
        return;
    }
    ivec_scatter_quads(*sums);
    switch (div_up(f->columns, LANES)) {
    case 1: finish_sums(1, 1, sums, f, pixel); break;
    case 2: finish_sums(1, 2, sums, f, pixel); break;
    case 3: finish_sums(1, 3, sums, f, pixel); break;
    default: finish_sums(1, 4, sums, f, pixel); break;
    }
}

/*
 * A square window, whose side and stride are constants. Each column is read once, and added to all
 * the results that are under way. The first steps of a line only fill those.
 */
INLINE void slide_square(int side, int stride, bool makes_bytes, struct sliding *s)
{
    const struct slide_block *block = &s->block;
    const int under_way = (side + stride - 1) / stride;
    const ivec *weights = block->weights;
    for (int64_t y = block->first_line, pixel = 0; y < block->end_line; y++) {
        find_lines(s, side, y);
        ivec sums[MOST_UNDER_WAY][4] = {0}, words[4];
        int64_t x = side - under_way * stride - block->wide.pad_before;
        for (int64_t i = 1 - under_way; i < block->wide.output; i++) {
            start_pixel(sums[under_way - 1], s);
            UNROLL
            for (int tap = side - stride; tap < side; tap++, x++) {
                UNROLL
                for (int line = 0; line < side; line += 4) {
                    read_column(side - line, words, s, line, x);
                    UNROLL
                    for (int r = 0; r * stride <= tap; r++)
                        add_column(sums[r], words, weights + line * side + 4 * (tap - r * stride));
                }
            }
            if (i >= 0)
                store_pixel(makes_bytes, s, sums, pixel++);
            UNROLL
            for (int j = 4; j < 4 * under_way; j++)
                sums[j / 4 - 1][j % 4] = sums[j / 4][j % 4];
        }
    }
}

INLINE void slide_any(bool makes_bytes, struct sliding *s)
{
    const struct slide_block *block = &s->block;
    const struct window_axis *wide = &block->wide;
    int lines = (int)round_up(block->pieces * block->high.kernel, 4);
    for (int64_t y = block->first_line, pixel = 0; y < block->end_line; y++) {
        find_lines(s, lines, y);
        for (int64_t i = 0; i < wide->output; i++) {
            const ivec *weights = block->weights;
            ivec sums[1][4], words[4];
            start_pixel(*sums, s);
            for (int line = 0; line < lines; line += 4) {
                for (int64_t tap = 0; tap < wide->kernel; tap++, weights += 4) {
                    read_column(4, words, s, line,
                                i * wide->stride + tap * wide->dilation - wide->pad_before);
                    add_column(*sums, words, weights);
                }
            }
            store_pixel(makes_bytes, s, sums, pixel++);
        }
    }
}

/* Each is a function, with its own registers. */
#define DEFINE_SLIDE(name, call)                                                \
    static __attribute__((noinline)) void name(const struct slide_block *block) \
    {                                                                           \
        struct sliding s;                                                       \
        s.block = *block;                                                       \
        s.f = finishing_of(&block->output, block->columns);                     \
        read_list(s.start, s.f.y.start);                                        \
        read_list(s.scales, s.f.y.scales);                                      \
        read_list(s.bias, s.f.y.epilogue.bias);                                 \
        call;                                                                   \
    }

DEFINE_SLIDE(bytes_3_by_1, slide_square(3, 1, true, &s))
DEFINE_SLIDE(bytes_3_by_2, slide_square(3, 2, true, &s))
DEFINE_SLIDE(bytes_5_by_1, slide_square(5, 1, true, &s))
DEFINE_SLIDE(bytes_5_by_2, slide_square(5, 2, true, &s))
DEFINE_SLIDE(bytes_of_any, slide_any(true, &s))
DEFINE_SLIDE(words_3_by_1, slide_square(3, 1, false, &s))
DEFINE_SLIDE(words_of_any, slide_any(false, &s))

void DOTS_NAME(slide_bytes)(const struct slide_block *block)
{
    const struct window_axis *wide = &block->wide;
    bool is_square = block->high.kernel == wide->kernel && wide->dilation == 1 &&
                     wide->stride <= 2 && block->pieces == 1;
    int64_t side = is_square ? wide->kernel : 0;
    if (block->output.dtype == DTYPE_F32 || block->output.dtype == DTYPE_I32)
        (side == 3 && wide->stride == 1 ? words_3_by_1 : words_of_any)(block);
    else if (side == 3)
        (wide->stride == 1 ? bytes_3_by_1 : bytes_3_by_2)(block);
    else if (side == 5)
        (wide->stride == 1 ? bytes_5_by_1 : bytes_5_by_2)(block);
    else
        bytes_of_any(block);
}
