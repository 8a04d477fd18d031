/* Still WebP, lossy or lossless, through libwebp. */
#include "engine/image/codec.h"
#include "engine/image/metadata.h"

#include <webp/decode.h>
#include <webp/demux.h>

static bool check_status(VP8StatusCode status, struct error *error)
{
    switch (status) {
    case VP8_STATUS_OK: return true;
    case VP8_STATUS_OUT_OF_MEMORY: return error_no_memory(error);
    case VP8_STATUS_NOT_ENOUGH_DATA: return error_fail(error, ERROR_INVALID, "the WebP is cut off");
    default: return error_fail(error, ERROR_INVALID, "the WebP is broken");
    }
}

static bool probe(struct image_file *file, struct error *error)
{
    WebPBitstreamFeatures features;
    if (!check_status(WebPGetFeatures(file->bytes, file->size_bytes, &features), error))
        return false;
    if (features.has_animation)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "animated WebP images are not supported: send one frame");
    file->size = (struct image_size){features.height, features.width};
    file->channels = features.has_alpha ? 4 : 3;
    file->kept_rows = features.height; /* the library writes only whole pictures */

    /* A lossless picture, or a lossy one's alpha, is first decoded whole into 4 bytes a pixel. */
    enum { LOSSY = 1 };
    size_t planes = features.format != LOSSY ? 4 : features.has_alpha ? 5 : 0;
    file->scratch_bytes = planes * features.width * features.height;

    WebPDemuxer *chunks = WebPDemux(&(WebPData){file->bytes, file->size_bytes});
    bool is_whole = chunks;
    WebPDemuxDelete(chunks);
    return is_whole || error_fail(error, ERROR_INVALID, "the WebP is cut off or broken");
}

static struct block first_chunk(const WebPDemuxer *chunks, const char type[4])
{
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(chunks, type, 1, &found))
        return (struct block){0};
    struct block data = {found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return data;
}

static bool find_orientation(const struct image_file *file, int *orientation, struct error *error)
{
    WebPDemuxer *chunks = WebPDemux(&(WebPData){file->bytes, file->size_bytes});
    if (!chunks)
        return error_no_memory(error);
    *orientation = orientation_read(first_chunk(chunks, "EXIF"), first_chunk(chunks, "XMP "));
    WebPDemuxDelete(chunks);
    return true;
}

static bool decode(const struct image_file *file, struct row_sink *sink)
{
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return error_fail(sink->error, ERROR_SYSTEM,
                          "libwebp is not the version that was built against");
    size_t row_bytes = file->size.width * sizeof(uint32_t);
    uint8_t *pixels = arena_alloc(sink->arena, file->kept_rows, row_bytes);
    if (!pixels)
        return error_no_memory(sink->error);
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){pixels, (int)row_bytes, row_bytes * file->size.height};
    if (!check_status(WebPDecode(file->bytes, file->size_bytes, &config), sink->error))
        return false;
    for (int y = sink->needed.top; y < sink->needed.bottom; y++) {
        memcpy(sink->row, pixels + y * row_bytes, row_bytes);
        if (!sink->take(sink, y))
            return false;
    }
    return true;
}

const struct image_codec webp_codec = {probe, find_orientation, decode, .max_shrink = 1};
