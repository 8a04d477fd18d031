/* Still WebP, lossy or lossless, through libwebp. */
#include "server/image/codec.h"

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

    WebPData data = {file->bytes, file->size_bytes};
    WebPDemuxer *chunks = WebPDemux(&data);
    if (!chunks)
        return error_fail(error, ERROR_INVALID, "the WebP is cut off or broken");
    WebPChunkIterator exif;
    bool ok = !WebPDemuxGetChunk(chunks, "EXIF", 1, &exif) ||
              exif_read_orientation(file, exif.chunk.bytes, exif.chunk.size, error);
    WebPDemuxReleaseChunkIterator(&exif);
    WebPDemuxDelete(chunks);
    return ok;
}

static bool decode(const struct image_file *file, struct region needed, uint32_t *pixels,
                   struct error *error)
{
    (void)needed;
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return error_fail(error, ERROR_SYSTEM, "libwebp is not the version that was built against");
    size_t row_bytes = file->size.width * sizeof *pixels;
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = true;
    config.output.u.RGBA =
        (WebPRGBABuffer){(uint8_t *)pixels, (int)row_bytes, row_bytes * file->size.height};
    return check_status(WebPDecode(file->bytes, file->size_bytes, &config), error);
}

const struct image_codec webp_codec = {probe, decode};
