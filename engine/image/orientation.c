/* Which way is up, by the rules of Pillow's exif_transpose: EXIF if it has the tag, else XMP. */
#include "engine/image/metadata.h"

enum { ORIENTATION_TAG = 0x0112, HEADER_BYTES = 8, ENTRY_BYTES = 12, INLINE_BYTES = 4 };

/* TIFF's types, by their codes. One that is not here has no size, and its entry is passed over. */
static const struct tiff_type {
    uint8_t size_bytes;
    enum { NO_NUMBER, INTEGER, RATIO, SIGNED_RATIO, REAL } kind;
} types[] = {
    [1] = {1},           [2] = {1},
    [3] = {2, INTEGER},  [4] = {4, INTEGER},
    [5] = {8, RATIO},    [6] = {1, INTEGER},
    [7] = {1},           [8] = {2, INTEGER},
    [9] = {4, INTEGER},  [10] = {8, SIGNED_RATIO},
    [11] = {4, REAL},    [12] = {8, REAL},
    [13] = {4, INTEGER}, [16] = {8, INTEGER},
};

static uint64_t read_bits(const uint8_t *bytes, int count, bool big_endian)
{
    uint64_t bits = 0;
    for (int i = 0; i < count; i++)
        bits = bits << 8 | bytes[big_endian ? i : count - 1 - i];
    return bits;
}

/* A negative integer comes out large, which is no orientation either. */
static double read_number(const uint8_t *bytes, struct tiff_type type, bool big_endian)
{
    union {
        uint64_t bits;
        float f32;
        double f64;
    } value = {read_bits(bytes, type.size_bytes, big_endian)};
    uint32_t above = value.bits >> (big_endian ? 32 : 0),
             below = value.bits >> (big_endian ? 0 : 32);
    switch (type.kind) {
    case INTEGER: return (double)value.bits;
    case RATIO: return below ? (double)above / below : 0;
    case SIGNED_RATIO: return below ? (double)(int32_t)above / (int32_t)below : 0;
    case REAL: return type.size_bytes == 4 ? value.f32 : value.f64;
    default: return 0;
    }
}

static int valid_or_upright(double number)
{
    return number >= 1 && number <= 8 && number == (int)number ? (int)number : 1;
}

/* The header is the byte order, 42, and the offset of the first directory. */
static int exif_orientation(struct block exif)
{
    while (block_skip(&exif, EXIF_PREFIX, sizeof EXIF_PREFIX))
        continue;
    const uint8_t *tiff = exif.bytes;
    if (exif.size_bytes < HEADER_BYTES ||
        (memcmp(tiff, "II", 2) != 0 && memcmp(tiff, "MM", 2) != 0))
        return 0;
    bool big_endian = tiff[0] == 'M';
    uint64_t at = read_bits(tiff + 4, 4, big_endian) + 2;
    int entries = at <= exif.size_bytes ? (int)read_bits(tiff + at - 2, 2, big_endian) : 0;
    for (; entries > 0 && at + ENTRY_BYTES <= exif.size_bytes; entries--, at += ENTRY_BYTES) {
        uint64_t code = read_bits(tiff + at + 2, 2, big_endian);
        if (read_bits(tiff + at, 2, big_endian) != ORIENTATION_TAG || code >= COUNT_OF(types))
            continue;
        uint64_t size_bytes = read_bits(tiff + at + 4, 4, big_endian) * types[code].size_bytes;
        uint64_t value =
            size_bytes > INLINE_BYTES ? read_bits(tiff + at + 8, 4, big_endian) : at + 8;
        if (size_bytes > 0 && value + size_bytes <= exif.size_bytes)
            return valid_or_upright(read_number(tiff + value, types[code], big_endian));
    }
    return 0;
}

/* The property is an attribute, or an element. */
static int xmp_orientation(struct block xmp)
{
    static const char name[] = "tiff:Orientation";
    while (block_skip_past(&xmp, name, strlen(name)))
        if ((block_skip(&xmp, "=\"", 2) || block_skip(&xmp, ">", 1)) && xmp.size_bytes > 0 &&
            xmp.bytes[0] >= '0' && xmp.bytes[0] <= '9')
            return valid_or_upright(xmp.bytes[0] - '0');
    return 0;
}

int orientation_read(struct block exif, struct block xmp)
{
    int orientation = exif_orientation(exif);
    return orientation ? orientation : xmp_orientation(xmp);
}
