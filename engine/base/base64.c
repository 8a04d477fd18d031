#include "engine/base/base64.h"

#include "engine/base/numbers.h"

enum { NOT_A_DIGIT = 0xff };

#define VALUE(c)                                 \
    ((c) >= 'A' && (c) <= 'Z'   ? (c) - 'A'      \
     : (c) >= 'a' && (c) <= 'z' ? (c) - 'a' + 26 \
     : (c) >= '0' && (c) <= '9' ? (c) - '0' + 52 \
     : (c) == '+' || (c) == '-' ? 62             \
     : (c) == '/' || (c) == '_' ? 63             \
                                : NOT_A_DIGIT)
#define VALUES_4(c) VALUE(c), VALUE((c) + 1), VALUE((c) + 2), VALUE((c) + 3)
#define VALUES_16(c) VALUES_4(c), VALUES_4((c) + 4), VALUES_4((c) + 8), VALUES_4((c) + 12)
#define VALUES_64(c) VALUES_16(c), VALUES_16((c) + 16), VALUES_16((c) + 32), VALUES_16((c) + 48)
static const int16_t values[256] = {VALUES_64(0), VALUES_64(64), VALUES_64(128), VALUES_64(192)};

bool base64_starts_image(struct span text)
{
    return span_starts(text, "iVBOR") || span_starts(text, "/9j/") || span_starts(text, "_9j_") ||
           span_starts(text, "UklGR") || span_starts(text, "data:");
}

static struct span without_data_prefix(struct span text)
{
    const char *comma = span_starts(text, "data:") ? memchr(text.data, ',', text.size) : NULL;
    return comma ? span_after(text, comma + 1 - text.data) : text;
}

/* Decodes whole groups of four digits for as long as they last. Returns how many bytes it read. */
static size_t decode_groups(const uint8_t *in, size_t size, uint8_t *out)
{
    size_t i = 0;
    for (; size - i >= 4; i += 4, out += 3) {
        uint32_t a = values[in[i]], b = values[in[i + 1]];
        uint32_t c = values[in[i + 2]], d = values[in[i + 3]];
        if ((a | b | c | d) == NOT_A_DIGIT)
            break;
        out[0] = a << 2 | b >> 4;
        out[1] = b << 4 | c >> 2;
        out[2] = c << 6 | d;
    }
    return i;
}

static bool fail_character(struct span text, size_t index, struct error *error)
{
    if (span_starts(text, "b'"))
        return error_fail(
            error, ERROR_INVALID,
            "the base64 starts with b', as Python prints bytes; call .decode() on it");
    if (span_starts(text, "http://") || span_starts(text, "https://"))
        return error_fail(error, ERROR_INVALID, "URLs are not fetched; send the file in base64");
    return error_fail(error, ERROR_INVALID, "invalid base64 at character %zu: `%.*s`", index + 1,
                      (int)min_i64(text.size - index, 12), text.data + index);
}

bool base64_decode(struct span text, struct arena *arena, struct span *bytes, struct error *error)
{
    text = without_data_prefix(text);
    const uint8_t *in = (const uint8_t *)text.data;
    uint8_t *start = arena_alloc(arena, text.size / 4 + 1, 3), *out = start;
    if (!start)
        return error_no_memory(error);

    uint32_t bits = 0;
    int bit_count = 0;
    bool padded = false;
    for (size_t i = 0; i < text.size; i++) {
        size_t read = bit_count || padded ? 0 : decode_groups(in + i, text.size - i, out);
        out += read / 4 * 3;
        if ((i += read) == text.size)
            break;
        padded |= in[i] == '=';
        if (in[i] == '=' || isspace(in[i]))
            continue;
        if (values[in[i]] == NOT_A_DIGIT || padded)
            return fail_character(text, i, error);
        bits = bits << 6 | values[in[i]];
        bit_count += 6;
        if (bit_count >= 8)
            *out++ = bits >> (bit_count -= 8);
    }
    if (bit_count == 6)
        return error_fail(error, ERROR_INVALID, "the base64 is cut off");
    *bytes = (struct span){(const char *)start, out - start};
    return true;
}

static char *encode_group(char *out, const uint8_t group[3])
{
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = group[0] << 16 | group[1] << 8 | group[2];
    out[0] = DIGITS[bits >> 18];
    out[1] = DIGITS[bits >> 12 & 63];
    out[2] = DIGITS[bits >> 6 & 63];
    out[3] = DIGITS[bits & 63];
    return out + 4;
}

void base64_encode(struct span bytes, struct text *text)
{
    size_t size = div_up((int64_t)bytes.size, 3) * 4, rest = bytes.size % 3;
    char *out = text_reserve(text, size);
    if (!out)
        return;
    for (size_t i = 0; i < bytes.size - rest; i += 3)
        out = encode_group(out, (const uint8_t *)bytes.data + i);
    if (rest) {
        uint8_t group[3] = {0};
        memcpy(group, bytes.data + bytes.size - rest, rest);
        memset(encode_group(out, group) - (3 - rest), '=', 3 - rest);
    }
    text_commit(text, size);
}
