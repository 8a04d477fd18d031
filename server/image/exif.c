#include "server/image/codec.h"

#include <libexif/exif-data.h>
#include <string.h>

static const char exif_header[6] = "Exif\0";

/* libexif reads no further, since a JPEG segment holds no more. */
enum { MAX_EXIF_BYTES = 65535 };

bool exif_read_orientation(struct image_file *file, const uint8_t *exif, size_t size_bytes,
                           struct error *error)
{
    /* libexif wants JPEG's header, which PNG and WebP files usually leave out. */
    struct text block = {0};
    if (size_bytes < sizeof exif_header || memcmp(exif, exif_header, sizeof exif_header) != 0)
        text_append(&block, exif_header, sizeof exif_header);
    text_append(&block, exif, min_i64(size_bytes, MAX_EXIF_BYTES));
    ExifData *data = block.failed ? NULL : exif_data_new();
    if (!data) {
        text_free(&block);
        return error_no_memory(error);
    }

    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, (const uint8_t *)block.data, block.length);
    ExifByteOrder order = exif_data_get_byte_order(data);
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    uint32_t orientation = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        orientation = exif_get_short(entry->data, order);
    else if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        orientation = exif_get_long(entry->data, order);
    if (orientation >= 1 && orientation <= 8)
        file->orientation = (int)orientation;

    exif_data_unref(data);
    text_free(&block);
    return true;
}
