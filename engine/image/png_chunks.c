#include "engine/image/png_chunks.h"

#include <ctype.h>
#include <png.h>

#define ZLIB_CONST
#include <zlib.h>

enum { MAX_TEXT_BYTES = 1 << 20 }; /* of one inflated chunk; Pillow's limit too */

bool chunk_next(const struct image_file *file, struct chunk *chunk)
{
    size_t at = chunk->start ? chunk->start - file->bytes + chunk->data.size_bytes + CHUNK_OVERHEAD
                             : SIGNATURE_BYTES;
    if (at + CHUNK_DATA > file->size_bytes)
        return false;
    const uint8_t *start = file->bytes + at;
    int64_t length = png_get_uint_32(start), left = file->size_bytes - at;
    *chunk = (struct chunk){start,
                            {start + CHUNK_DATA, min_i64(length, left - CHUNK_DATA)},
                            length + CHUNK_OVERHEAD <= left};
    return !chunk_is(chunk, "IEND");
}

/* ---- Checksums ------------------------------------------------------------------------------- */

static bool checksum_differs(const struct chunk *chunk)
{
    size_t length = chunk->data.size_bytes;
    return chunk->is_whole &&
           crc32_z(0, chunk->start + CHUNK_TYPE, CHUNK_DATA - CHUNK_TYPE + length) !=
               png_get_uint_32(chunk->data.bytes + length);
}

/* The zlib stream ends with a checksum of its own, which libpng does not always reach. */
static bool check_stream(const struct image_file *file, size_t max_bytes, struct error *error)
{
    z_stream stream = {0};
    int status = inflateInit(&stream);
    for (struct chunk chunk = {0}; status == Z_OK && chunk_next(file, &chunk);) {
        stream.next_in = chunk.data.bytes;
        stream.avail_in = chunk_is(&chunk, "IDAT") ? chunk.data.size_bytes : 0;
        while (status == Z_OK && stream.avail_in > 0 && stream.total_out <= max_bytes) {
            uint8_t discarded[16384];
            stream.next_out = discarded;
            stream.avail_out = sizeof discarded;
            status = inflate(&stream, Z_NO_FLUSH);
        }
    }
    inflateEnd(&stream);
    if (status == Z_MEM_ERROR)
        return error_no_memory(error);
    return status == Z_STREAM_END ||
           error_fail(error, ERROR_INVALID, "the PNG is broken: its pixels fail their checksums");
}

bool chunks_check(const struct image_file *file, size_t max_inflated_bytes, struct error *error)
{
    bool in_pixels = false;
    for (struct chunk chunk = {0}; chunk_next(file, &chunk);) {
        if (chunk_is(&chunk, "IDAT")) {
            in_pixels = true;
            if (checksum_differs(&chunk))
                return check_stream(file, max_inflated_bytes, error);
        } else if (in_pixels) {
            break;
        } else if (chunk_describes_pixels(&chunk) && checksum_differs(&chunk)) {
            return error_fail(error, ERROR_INVALID,
                              "the PNG is broken: its %.4s chunk fails its checksum",
                              (const char *)chunk.start + CHUNK_TYPE);
        }
    }
    return true;
}

/* ---- Orientation ----------------------------------------------------------------------------- */

struct field {
    struct block value;
    bool is_compressed;
    bool was_cut; /* at MAX_TEXT_BYTES */
};

/* Takes the value of a text chunk, if it has this keyword. */
static void match_text(const struct chunk *chunk, const char *keyword, struct field *field)
{
    struct block rest = chunk->data;
    if (!block_skip(&rest, keyword, strlen(keyword) + 1))
        return;
    if (chunk_is(chunk, "tEXt")) {
        *field = (struct field){rest};
    } else if (chunk_is(chunk, "zTXt") && block_skip(&rest, "", 1)) {
        *field = (struct field){rest, true};
    } else if (chunk_is(chunk, "iTXt") && rest.size_bytes >= 2) {
        /* A flag and a method of compression, a language, and the keyword in that language. */
        bool is_compressed = rest.bytes[0];
        rest = block_from(rest, 2);
        bool has_language = block_skip_past(&rest, "", 1);
        if (has_language && block_skip_past(&rest, "", 1))
            *field = (struct field){rest, is_compressed};
    }
}

/* Leaves the value in `text`. A broken stream gives nothing, and an unfinished one what it has. */
static void expand(struct field *field, struct text *text)
{
    if (!field->is_compressed)
        return;
    z_stream stream = {.next_in = field->value.bytes, .avail_in = field->value.size_bytes};
    int status = inflateInit(&stream);
    while (status == Z_OK && !text->failed && text->length <= MAX_TEXT_BYTES) {
        uint8_t piece[4096];
        stream.next_out = piece;
        stream.avail_out = sizeof piece;
        status = inflate(&stream, Z_NO_FLUSH);
        text_append(text, piece, sizeof piece - stream.avail_out);
    }
    inflateEnd(&stream);
    text->failed |= status == Z_MEM_ERROR;
    field->was_cut = status == Z_OK;
    field->value = status == Z_DATA_ERROR ? (struct block){0} : block_of_text(text);
}

/* ImageMagick writes an empty line, a name and a length, and then lines of hexadecimal. */
static void read_raw_profile(struct field *field, struct text *text)
{
    struct block hex = field->value;
    for (int line = 0; line < 3; line++)
        block_skip_past(&hex, "\n", 1);
    unsigned bits = 1; /* the digits so far, under a leading 1 */
    for (size_t i = 0; i < hex.size_bytes && text->length <= MAX_TEXT_BYTES; i++) {
        int c = hex.bytes[i];
        if (isxdigit(c))
            bits = bits << 4 | (isdigit(c) ? c - '0' : tolower(c) - 'a' + 10);
        if (bits > UINT8_MAX) {
            text_append(text, &(uint8_t){(uint8_t)bits}, 1);
            bits = 1;
        }
    }
    field->was_cut |= text->length > MAX_TEXT_BYTES;
    field->value = block_of_text(text);
}

/* The last chunk of each kind counts, up to an animation's next frame. So two at most inflate. */
static void find_fields(const struct image_file *file, struct field *exif, struct field *profile,
                        struct field *xmp)
{
    bool after_pixels = false;
    for (struct chunk chunk = {0}; chunk_next(file, &chunk);) {
        after_pixels |= chunk_is(&chunk, "IDAT");
        if (after_pixels && chunk_is(&chunk, "fcTL"))
            break;
        if (chunk_is(&chunk, "eXIf"))
            *exif = (struct field){chunk.data};
        match_text(&chunk, "exif", exif);
        match_text(&chunk, "Raw profile type exif", profile);
        match_text(&chunk, "XML:com.adobe.xmp", xmp);
    }
}

bool chunks_orientation(const struct image_file *file, int *orientation, struct error *error)
{
    struct field binary = {0}, profile = {0}, xmp = {0};
    find_fields(file, &binary, &profile, &xmp);
    struct field *exif = binary.value.bytes ? &binary : &profile;
    struct text exif_text = {0}, profile_bytes = {0}, xmp_text = {0};
    expand(exif, &exif_text);
    if (exif == &profile)
        read_raw_profile(exif, &profile_bytes);
    expand(&xmp, &xmp_text);
    *orientation = orientation_read(exif->value, xmp.value);

    bool failed = exif_text.failed || profile_bytes.failed || xmp_text.failed;
    text_free(&exif_text);
    text_free(&profile_bytes);
    text_free(&xmp_text);
    if (failed)
        return error_no_memory(error);
    if (!*orientation && (exif->was_cut || xmp.was_cut))
        return error_fail(error, ERROR_LIMIT,
                          "the PNG's %s, which may say which way is up, unpacks to over the fixed "
                          "limit of %d bytes; save the picture without it, or set "
                          "image.exif_orientation to false",
                          exif->was_cut ? "EXIF" : "XMP", MAX_TEXT_BYTES);
    return true;
}
