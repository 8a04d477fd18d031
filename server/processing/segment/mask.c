/*
 * The pixels are one block of RFC 1951, in which a run is its first byte and then copies of the
 * byte before. The longest copy has a code of one bit, and so has that distance. The other 32
 * symbols that are needed have six.
 */
#include "server/processing/segment/mask.h"

#include <endian.h>
#include <zlib.h>

enum { BLACK = 0, SPARE = 1, WHITE = 255, END_OF_BLOCK, FIRST_COPY, LONGEST_COPY = 285 };
enum { MIN_COPY_BYTES = 3, MAX_COPY_BYTES = 258, CODE_BITS = 6, ADLER_MODULUS = 65521 };

static const char SIGNATURE[8] = "\x89PNG\r\n\x1a\n";
enum { CHUNK_HEAD_BYTES = 8, PIXELS_CHUNK_AT = sizeof SIGNATURE + CHUNK_HEAD_BYTES + 13 + 4 };

/* ---- Chunks ---------------------------------------------------------------------------------- */

static void put_number(struct text *file, uint32_t number)
{
    text_append(file, &(uint32_t){htobe32(number)}, sizeof number);
}

static size_t begin_chunk(struct text *file, const char *type)
{
    size_t start = file->length;
    put_number(file, 0);
    text_puts(file, type);
    return start;
}

static void end_chunk(struct text *file, size_t start)
{
    if (file->failed)
        return;
    size_t size_bytes = file->length - start - CHUNK_HEAD_BYTES;
    memcpy(file->data + start, &(uint32_t){htobe32(size_bytes)}, 4);
    put_number(file, crc32_z(0, (const Bytef *)file->data + start + 4, 4 + size_bytes));
}

/* ---- Bits ------------------------------------------------------------------------------------ */

/* At most 32, with the lowest first. */
static void put_bits(struct mask *mask, uint32_t bits, int count)
{
    mask->bits |= (uint64_t)bits << mask->bit_count;
    if ((mask->bit_count += count) < 32)
        return;
    text_append(&mask->file, &(uint32_t){htole32((uint32_t)mask->bits)}, 4);
    mask->bits >>= 32;
    mask->bit_count -= 32;
}

static int code_bits(int symbol)
{
    return symbol == LONGEST_COPY ? 1 : symbol <= SPARE || symbol >= WHITE ? CODE_BITS : 0;
}

/* A code of six bits is 1 and the symbol's rank among those, with the highest bit first. */
static void put_symbol(struct mask *mask, int symbol)
{
    uint32_t rank = symbol < WHITE ? symbol : symbol - WHITE + 2, code = 1;
    for (int bit = 1; bit < CODE_BITS; bit++)
        code |= (rank >> (CODE_BITS - 1 - bit) & 1) << bit;
    put_bits(mask, code, CODE_BITS);
}

/* The lengths of the codes are in a code of their own: 0 is 0, 10 is 1, and 11 is 6. */
static void put_block_head(struct mask *mask)
{
    static const int LENGTHS[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1};
    enum { DISTANCE_COUNT = 2, LAST_AND_DYNAMIC = 1 | 2 << 1 };
    put_bits(mask, LAST_AND_DYNAMIC, 3);
    put_bits(mask, LONGEST_COPY + 1 - FIRST_COPY, 5);
    put_bits(mask, DISTANCE_COUNT - 1, 5);
    put_bits(mask, COUNT_OF(LENGTHS) - 4, 4);
    for (int i = 0; i < COUNT_OF(LENGTHS); i++)
        put_bits(mask, LENGTHS[i] == 0 ? 1 : LENGTHS[i] == 1 || LENGTHS[i] == CODE_BITS ? 2 : 0, 3);
    for (int symbol = 0; symbol <= LONGEST_COPY + DISTANCE_COUNT; symbol++) {
        int length = symbol > LONGEST_COPY ? 1 : code_bits(symbol);
        put_bits(mask, length == CODE_BITS ? 3 : length, length ? 2 : 1);
    }
}

/* Each symbol stands for a range of lengths. The bits that pick one are followed by the distance.
 */
static void put_short_copy(struct mask *mask, int size_bytes)
{
    int beyond = size_bytes - MIN_COPY_BYTES, more_bits = 0;
    while (beyond >> more_bits >= 8)
        more_bits++;
    put_symbol(mask, FIRST_COPY + 4 * more_bits + (beyond >> more_bits));
    put_bits(mask, beyond & ((1 << more_bits) - 1), more_bits + 1);
}

static void put_run(struct mask *mask, int level, int64_t size_bytes)
{
    if (size_bytes == 0)
        return;
    uint64_t count = size_bytes % ADLER_MODULUS;
    mask->sum_of_sums =
        (mask->sum_of_sums + count * mask->sum + count * (count + 1) / 2 * level) % ADLER_MODULUS;
    mask->sum = (mask->sum + count * level) % ADLER_MODULUS;
    mask->written_bytes += size_bytes;

    put_symbol(mask, level);
    for (int64_t bits = (size_bytes - 1) / MAX_COPY_BYTES * 2; bits > 0; bits -= 32)
        put_bits(mask, 0, (int)min_i64(bits, 32));
    int rest = (int)((size_bytes - 1) % MAX_COPY_BYTES);
    if (rest >= MIN_COPY_BYTES)
        put_short_copy(mask, rest);
    else
        while (rest-- > 0)
            put_symbol(mask, level);
}

/* ---- Masks ----------------------------------------------------------------------------------- */

void mask_start(struct mask *mask, int width, int height, struct account *account)
{
    *mask = (struct mask){{.account = account}, width, height, .sum = 1};
    struct text *file = &mask->file;
    text_append(file, SIGNATURE, sizeof SIGNATURE);
    size_t head = begin_chunk(file, "IHDR");
    put_number(file, width);
    put_number(file, height);
    text_append(file, "\x08\0\0\0\0", 5); /* eight bits of grey, not interlaced */
    end_chunk(file, head);
    begin_chunk(file, "IDAT");
    text_puts(file, "\x78\x01"); /* a zlib stream */
    put_block_head(mask);
}

/* The byte that begins a row says that it has no filter, and is the same as a black pixel. */
void mask_add_run(struct mask *mask, int y, int x, int length)
{
    put_run(mask, BLACK, (int64_t)y * (mask->width + 1) + 1 + x - mask->written_bytes);
    put_run(mask, WHITE, length);
}

void mask_finish(struct mask *mask)
{
    struct text *file = &mask->file;
    put_run(mask, BLACK, (int64_t)mask->height * (mask->width + 1) - mask->written_bytes);
    put_symbol(mask, END_OF_BLOCK);
    text_append(file, &(uint64_t){htole64(mask->bits)}, div_up(mask->bit_count, 8));
    put_number(file, mask->sum_of_sums << 16 | mask->sum);
    end_chunk(file, PIXELS_CHUNK_AT);
    end_chunk(file, begin_chunk(file, "IEND"));
}
