/* Products by weights that are decoded in registers, to floats or to bytes. */
#include "engine/cpu/low_bit.h"
#include "engine/cpu/simd/narrow.h"
#include "engine/cpu/vector/vector.h"
#include "engine/ops/network/low_bit.h"

#if defined(SIMD_VNNI)
#define NAME(name) SIMD_NAME(name##_vnni)
#else
#define NAME(name) SIMD_NAME(name)
#endif

__typeof__(*low_bit_generic.unpack) SIMD_NAME(low_bit_unpack);
__typeof__(*low_bit_generic.multiply) SIMD_NAME(low_bit_multiply);
__typeof__(*low_bit_generic.round_row) SIMD_NAME(low_bit_round_row);

enum { WORD_BITS = 32, MOST_ROWS = REGISTERS / 4, MOST_STRIPS = 4, STREAM_AHEAD = 512 };

/* A block of a strip. */
struct block {
    vec scale, offset;
    const float *words;
};

INLINE struct block block_at(const struct strip_form *form, const float *at, float middle)
{
    vec scale = vec_load(at);
    if (form->has_offsets)
        return (struct block){scale, vec_load(at + LANES), at + 2 * LANES};
    return (struct block){scale, scale * -middle, at + LANES};
}

/* For a tile of so many rows and strips. Rows past the last repeat it, and are not stored. */
typedef vec tile_sums[MOST_ROWS][MOST_STRIPS];

INLINE int64_t row_in(const struct strip_product *p, int64_t row)
{
    return min_i64(row, p->rows - 1);
}

static __attribute__((noinline)) void finish(const struct strip_product *p, int64_t row,
                                             int64_t column, vec sum)
{
    int64_t at = row * p->c_stride + column, n = p->columns - column;
    if (row >= p->rows || n <= 0)
        return;
    if (p->epilogue.bias)
        sum += vec_load_n(p->epilogue.bias + column, n);
    if (p->epilogue.addend)
        sum += vec_load_n(p->epilogue.addend + at, n);
    vec_store_n(p->c + at, sum, n);
}

static void activate(const struct strip_product *p)
{
    if (p->epilogue.activation.kind != ACTIVATION_NONE)
        ROUTINE(activate)(&p->epilogue.activation, p->c, p->c, p->rows, p->columns, p->c_stride);
}

/* ---- As floats ------------------------------------------------------------------------------- */

#if !defined(SIMD_VNNI)

/* With 16 lanes, looking a level up is quicker than converting its code. */
enum decoding { TWO_BITS = 2, FOUR_BITS = 4, EIGHT_BITS = 8, BY_TABLE };

#define BITS(decoding) ((decoding) == BY_TABLE ? 4 : (decoding))

static enum decoding decoding_of(const struct strip_form *form)
{
    return form->codebook || (form->bits == 4 && LANES == CODEBOOK_SIZE) ? BY_TABLE : form->bits;
}

struct decoder {
    vec table[CODEBOOK_SIZE / LANES];
    float middle;
};

INLINE struct decoder decoder_of(const struct strip_form *form)
{
    struct decoder decoder = {.middle = form->codebook ? 0 : (float)(1 << (form->bits - 1))};
    for (int i = 0; i < COUNT_OF(decoder.table); i++)
        decoder.table[i] = form->codebook ? vec_load(form->codebook + i * LANES)
                                          : vec_of_ints(vec_lane_numbers() + i * LANES);
    return decoder;
}

INLINE vec weight_at(enum decoding decoding, const struct decoder *decoder, struct block block,
                     uvec word, int index)
{
    ivec code = (ivec)(word >> index * BITS(decoding));
    vec level = decoding == BY_TABLE ? vec_permute(decoder->table[0], code)
                                     : vec_of_ints(code & ((1 << decoding) - 1));
    UNROLL
    for (int i = 1; decoding == BY_TABLE && i < COUNT_OF(decoder->table); i++)
        level = vec_select((code & (CODEBOOK_SIZE - LANES)) == i * LANES,
                           vec_permute(decoder->table[i], code), level);
    return vec_fma(level, block.scale, block.offset);
}

/* Both ends are on whole words. */
INLINE void unpack(enum decoding decoding, const struct strip_form *form, const float *strip,
                   int64_t k, int64_t end, float *to, int64_t stride)
{
    const int per_word = WORD_BITS / BITS(decoding);
    struct decoder decoder = decoder_of(form);
    for (int64_t index = k / form->block_size; k < end; index++) {
        struct block block =
            block_at(form, strip + index * form->block_vectors * LANES, decoder.middle);
        const float *words = block.words + (k - index * form->block_size) / per_word * LANES;
        for (int64_t stop = min_i64(end, (index + 1) * form->block_size); k < stop; k += per_word) {
            uvec word = (uvec)ivec_load(words);
            __builtin_prefetch(words + STREAM_AHEAD);
            words += LANES;
            UNROLL
            for (int i = 0; i < per_word; i++, to += stride)
                vec_store(to, weight_at(decoding, &decoder, block, word, i));
        }
    }
}

#define EACH_DECODING(form, function, ...)                     \
    switch (decoding_of(form)) {                               \
    case TWO_BITS: function(TWO_BITS, __VA_ARGS__); break;     \
    case FOUR_BITS:                                            \
        if (LANES != CODEBOOK_SIZE)                            \
            function(FOUR_BITS, __VA_ARGS__);                  \
        break;                                                 \
    case EIGHT_BITS: function(EIGHT_BITS, __VA_ARGS__); break; \
    case BY_TABLE: function(BY_TABLE, __VA_ARGS__); break;     \
    }

void SIMD_NAME(low_bit_unpack)(const struct strip_form *form, const float *strip, int64_t first,
                               int64_t end, float *to, int64_t stride){
    EACH_DECODING(form, unpack, form, strip, first, end, to, stride)}

/* Few rows have several sums each, so that no addition waits for the one before. */
INLINE void multiply_strip(enum decoding decoding, int rows, const struct strip_product *p,
                           int64_t row, int64_t column)
{
    const struct strip_form *form = p->form;
    const int per_word = WORD_BITS / BITS(decoding), ways = rows == 1 ? 4 : 2;
    struct decoder decoder = decoder_of(form);
    const float *a[MOST_ROWS], *at = p->strips + column * form->vectors;
    tile_sums sums = {0};
    UNROLL
    for (int r = 0; r < rows; r++)
        a[r] = (const float *)p->a + row_in(p, row + r) * form->depth;
    for (int64_t k = 0; k < form->depth;) {
        struct block block = block_at(form, at, decoder.middle);
        at = block.words;
        for (int64_t end = k + form->block_size; k < end; k += per_word, at += LANES) {
            uvec word = (uvec)ivec_load(at);
            __builtin_prefetch(at + STREAM_AHEAD);
            UNROLL
            for (int i = 0; i < per_word; i++) {
                vec weight = weight_at(decoding, &decoder, block, word, i);
                UNROLL
                for (int r = 0; r < rows; r++)
                    vec_add_product(&sums[r][i % ways], vec_of(a[r][k + i]), weight);
            }
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++)
        finish(p, row + r, column, sums[r][0] + sums[r][1] + (sums[r][2] + sums[r][3]));
}

void SIMD_NAME(low_bit_multiply)(const struct strip_product *p)
{
    for (int64_t column = 0; column < p->columns; column += LANES) {
        if (p->rows == 1)
            EACH_DECODING(p->form, multiply_strip, 1, p, 0, column)
        else
            for (int64_t row = 0; row < p->rows; row += 4)
                EACH_DECODING(p->form, multiply_strip, 4, p, row, column)
    }
    activate(p);
}

/* ---- As bytes -------------------------------------------------------------------------------- */

/* A word of codes gives up its bytes' lowest codes first, then the next, and so on. */
static ivec byte_order(int bits)
{
    int per_byte = 8 / bits, per_word = WORD_BITS / bits;
    ivec places;
    for (int i = 0; i < LANES; i++)
        places[i] = i / per_word * per_word + i % 4 * per_byte + i % per_word / 4;
    return places;
}

void SIMD_NAME(low_bit_round_row)(const struct strip_form *form, const float *x, int8_t *bytes,
                                  struct rounded_block *blocks)
{
    int per_word = WORD_BITS / form->bits, per_byte = 8 / form->bits;
    bool is_in_lanes = LANES >= WORD_BITS / 2 || per_word <= LANES;
    ivec order = is_in_lanes ? byte_order(form->bits) : vec_lane_numbers();
    for (const float *end = x + form->depth; x < end; x += form->block_size) {
        ivec bits = {0}; /* as integers, NaN is the greatest */
        for (int64_t i = 0; i < form->block_size; i += LANES)
            bits = ivec_max(bits, (ivec)vec_abs(vec_load(x + i)));
        float most;
        memcpy(&most, &(int32_t){ivec_largest(bits)}, sizeof most);
        float scale = most / INT8_MAX, inverse = most > 0x1p-100f ? INT8_MAX / most : 0;
        vec sum = vec_of(0);
        for (int64_t i = 0; i < form->block_size; i += LANES, bytes += LANES) {
            vec scaled = vec_permute(vec_load(x + i), order) * inverse;
            __asm__("" : "+m"(scaled)); /* rounded by itself, as in the reference */
            vec shifted = scaled + ROUNDING_SHIFT;
            sum += shifted - ROUNDING_SHIFT;
            ivec_store_bytes((uint8_t *)bytes, (ivec)shifted, LANES);
        }
        for (int8_t *word = bytes - form->block_size; !is_in_lanes && word < bytes;
             word += per_word) {
            int8_t plain[WORD_BITS / 2];
            memcpy(plain, word, per_word);
            for (int i = 0; i < per_word; i++)
                word[i] = plain[i % 4 * per_byte + i / 4];
        }
        *blocks++ = (struct rounded_block){scale, vec_sum(sum) * scale};
    }
}

#endif

/* The codes are the unsigned side. Only those of 8 bits could overflow 16. */
INLINE void multiply_block(int bits, int rows, int strips, ivec dots[][MOST_STRIPS],
                           const struct block *blocks, const int8_t *const *a, int64_t k,
                           int64_t size)
{
    const int per_byte = 8 / bits;
    for (int64_t at = 0, end = k + size; k < end; k += 4 * per_byte, at += LANES) {
        UNROLL
        for (int i = 0; i < per_byte; i++) {
            ivec codes[MOST_STRIPS];
            UNROLL
            for (int s = 0; s < strips; s++) {
                codes[s] = (ivec)((uvec)ivec_load(blocks[s].words + at) >> i * bits &
                                  0x01010101u * ((1u << bits) - 1));
                if (rows == 1 && i == 0)
                    __builtin_prefetch(blocks[s].words + at + STREAM_AHEAD);
            }
            UNROLL
            for (int r = 0; r < rows; r++) {
                ivec levels = ivec_of_word(a[r] + k + 4 * i);
                UNROLL
                for (int s = 0; s < strips; s++)
                    (bits == 8 ? ivec_add_any_dots : ivec_add_dots)(&dots[r][s], codes[s], levels);
            }
        }
    }
}

/* Strips past the last repeat it too. */
INLINE void multiply_tile(int bits, int rows, int strips, const struct strip_product *p,
                          int64_t row, int64_t column)
{
    const struct strip_form *form = p->form;
    int64_t count = form->depth / form->block_size, last = (p->columns - 1) & -LANES;
    const int8_t *a[MOST_ROWS];
    const struct rounded_block *rounded[MOST_ROWS];
    const float *starts[MOST_STRIPS];
    tile_sums sums = {0};
    UNROLL
    for (int r = 0; r < rows; r++) {
        a[r] = (const int8_t *)p->a + row_in(p, row + r) * form->depth;
        rounded[r] = p->blocks + row_in(p, row + r) * count;
    }
    UNROLL
    for (int s = 0; s < strips; s++)
        starts[s] = p->strips + min_i64(column + s * LANES, last) * form->vectors;
    for (int64_t index = 0; index < count; index++) {
        ivec dots[MOST_ROWS][MOST_STRIPS] = {0};
        struct block blocks[MOST_STRIPS];
        UNROLL
        for (int s = 0; s < strips; s++)
            blocks[s] = block_at(form, starts[s] + index * form->block_vectors * LANES,
                                 (float)(1 << (bits - 1)));
        multiply_block(bits, rows, strips, dots, blocks, a, index * form->block_size,
                       form->block_size);
        UNROLL
        for (int i = 0; i < rows * strips; i++) {
            int r = i / strips, s = i % strips;
            struct rounded_block of_a = rounded[r][index];
            sums[r][s] = vec_fma(vec_of_ints(dots[r][s]) * blocks[s].scale, vec_of(of_a.scale),
                                 vec_fma(blocks[s].offset, vec_of(of_a.sum), sums[r][s]));
        }
    }
    UNROLL
    for (int i = 0; i < rows * strips; i++)
        finish(p, row + i / strips, column + i % strips * LANES, sums[i / strips][i % strips]);
}

/* A row gets the same sums in a tile of any size, so that its rounding does not depend on others.
 */
INLINE void multiply_tiles(int bits, const struct strip_product *p)
{
    enum { ROWS = REGISTERS == 32 ? 6 : 4, STRIPS = REGISTERS / 16 };
    if (p->rows == 1)
        for (int64_t column = 0; column < p->columns; column += 2 * STRIPS * LANES)
            multiply_tile(bits, 1, 2 * STRIPS, p, 0, column);
    else
        for (int64_t column = 0; column < p->columns; column += STRIPS * LANES)
            for (int64_t row = 0; row < p->rows; row += ROWS)
                multiply_tile(bits, ROWS, STRIPS, p, row, column);
}

static void multiply_bytes(const struct strip_product *p)
{
    if (p->form->bits == 2)
        multiply_tiles(2, p);
    else if (p->form->bits == 4)
        multiply_tiles(4, p);
    else
        multiply_tiles(8, p);
    activate(p);
}

const struct low_bit_routines NAME(low_bit) = {SIMD_NAME(low_bit_unpack),
                                               SIMD_NAME(low_bit_multiply),
                                               SIMD_NAME(low_bit_round_row), multiply_bytes};
