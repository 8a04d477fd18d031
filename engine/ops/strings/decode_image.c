/*
 * DecodeImage, which makes [height, width, channels] of one file, and ONNX's ImageDecoder. A second
 * input is the first column that is needed and the end of those; the others are left undefined.
 */
#include "engine/image/codec.h"
#include "engine/ops/strings/strings.h"

enum { MADE_UP_SIDE = 320 }; /* enough for the usual crops */
enum { LIKE_TENSORFLOW, LIKE_PILLOW };

/* A row_sink that fills the output. */
struct canvas {
    struct row_sink sink;
    const struct tensor *y;
    bool is_deep;
    int places[4]; /* of the output's channels in a pixel */
    int widening;  /* the factor that takes 8 bits to 16 */
};

/* The usual case has a loop of its own. */
static void write_rgb(uint8_t *to, const uint32_t *pixels, int64_t width)
{
    for (int64_t x = 0; x < width - 1; x++)
        memcpy(to + 3 * x, &pixels[x], 4);
    memcpy(to + 3 * (width - 1), &pixels[width - 1], 3);
}

static void write_pixel(const struct canvas *canvas, int64_t x, int64_t at)
{
    const struct tensor *y = canvas->y;
    uint32_t level[4];
    for (int c = 0; c < 4; c++)
        level[c] = canvas->is_deep ? ((struct deep_pixel *)canvas->sink.row)[x].channels[c]
                                   : pixel_channel(((uint32_t *)canvas->sink.row)[x], c);
    if (y->shape.dims[2] <= 2) /* it changes nothing that is grey already */
        level[RED] = luma_of(level[RED], level[GREEN], level[BLUE]);
    for (int c = 0; c < y->shape.dims[2]; c++) {
        uint32_t sample = level[canvas->places[c]];
        uint32_t wide = canvas->is_deep ? sample : sample * canvas->widening;
        if (y->dtype == DTYPE_U8)
            ((uint8_t *)y->data)[at + c] = wide >> 8;
        else if (y->dtype == DTYPE_U16)
            ((uint16_t *)y->data)[at + c] = wide;
        else
            ((float *)y->data)[at + c] = canvas->widening == 256 ? (float)sample * (1.0F / 255)
                                                                 : (float)wide * (1.0F / 65535);
    }
}

static bool take_row(struct row_sink *sink, int row)
{
    const struct canvas *canvas = (const struct canvas *)sink;
    const struct tensor *y = canvas->y;
    int64_t width = y->shape.dims[1], channels = y->shape.dims[2], at = row * width * channels;
    if (y->dtype == DTYPE_U8 && channels == 3 && canvas->places[0] == RED && !canvas->is_deep)
        write_rgb((uint8_t *)y->data + at, sink->row, width);
    else
        for (int64_t x = 0; x < width; x++)
            write_pixel(canvas, x, at + x * channels);
    return team_goes_on(sink->team, sink->error);
}

static bool decode(const struct call *call, const struct image_file *file)
{
    const struct tensor *y = call->out[0];
    struct image_size size = decoded_size(file);
    struct arena arena = {0};
    struct canvas canvas = {
        {{0, 0, size.width, size.height}, NULL, take_row, &arena, call->team, call->error},
        y,
        file->is_deep,
        {RED, y->shape.dims[2] == 2 ? ALPHA : GREEN, BLUE, ALPHA},
        file->codec == &png_codec ? 257 : 256};
    struct image_region *needed = &canvas.sink.needed;
    if (call_length(call, 1) == 2) {
        needed->left = (int)clamp_i64(call_dim(call, 1, 0), 0, size.width);
        needed->right = (int)clamp_i64(call_dim(call, 1, 1), 0, size.width);
    }
    if (needed->left >= needed->right)
        return true;
    if (attr_int(call->node, "is_bgr"))
        memcpy(canvas.places, (int[]){BLUE, GREEN, RED}, 3 * sizeof(int));
    size_t kept_bytes = file->kept_rows * pixel_bytes(file) * size.width;
    if (!(canvas.sink.row = call_scratch(call, size.width, pixel_bytes(file))) ||
        !workspace_has_room(call->workspace, file->scratch_bytes + kept_bytes, call->error))
        return false;
    if (!budget_take(NULL, file->scratch_bytes))
        return error_no_memory(call->error);
    bool ok = image_decode(file, &canvas.sink);
    budget_give(NULL, file->scratch_bytes);
    arena_free(&arena);
    return ok;
}

static bool make_up(const struct call *call, int64_t channels, char digit)
{
    const struct tensor *y = call->out[0];
    if (!call_allocate(call, 0, SHAPE(MADE_UP_SIDE, MADE_UP_SIDE, channels ?: 3)))
        return false;
    for (int64_t i = 0; i < tensor_count(y); i++)
        tensor_set(y, i, (double)(i * digit % 256) / (y->dtype == DTYPE_F32 ? 255 : 1));
    return true;
}

static bool run_decode(const struct call *call)
{
    const struct node *node = call->node;
    const struct tensor *x = call->in[0];
    struct span bytes =
        x->dtype == DTYPE_BYTES ? *input_strings(call, 0) : (struct span){x->data, tensor_bytes(x)};
    int64_t channels = attr_int(node, "channels");
    if (string_is_made_up(bytes.data))
        return make_up(call, channels, *bytes.data);
    struct image_file file;
    if (!image_probe(&file, bytes.data, bytes.size, image_max_pixels(), call->error)) {
        /* The model is fine, and it is the request that is not. */
        if (call->error->code == ERROR_UNSUPPORTED)
            call->error->code = ERROR_MEDIA_TYPE;
        return false;
    }
    if (attr_choice(node, "like") == LIKE_TENSORFLOW)
        file.decoding = (struct decoder_options){channels == 1, attr_int(node, "fast_dct"),
                                                 !attr_int(node, "fancy"), true};
    file.shrink = (int)min_i64(attr_int(node, "shrink"), file.max_shrink);
    struct image_size size = decoded_size(&file);
    return call_allocate(call, 0, SHAPE(size.height, size.width, channels ?: file.channels)) &&
           decode(call, &file);
}

static bool infer_decode(const struct call *call)
{
    call->out[0]->shape =
        *SHAPE(DIM_UNKNOWN, DIM_UNKNOWN, attr_int(call->node, "channels") ?: DIM_UNKNOWN);
    return call->in[0]->dtype != DTYPE_BYTES || !dim_differ(call_length(call, 0), 1) ||
           call_fail(call, "it decodes one image at a time, but is given %s",
                     shape_string(&call->in[0]->shape));
}

static bool import_decode(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    int64_t channels = attr_int(node, "channels"), shrink = attr_int(node, "shrink");
    if (channels < 0 || channels == 2 || channels > 4)
        return builder_fail(builder, "the number of channels must be 0, 1, 3 or 4");
    if (shrink != 1 && shrink != 2 && shrink != 4 && shrink != 8)
        return builder_fail(builder, "the ratio must be 1, 2, 4 or 8");
    return dtype_in(attr_int(node, "to"), DTYPES(U8) | DTYPES(U16) | DTYPES(F32)) ||
           builder_fail(builder, "the pixels must be UINT8, UINT16 or FP32");
}

static bool import_decoder(struct builder *builder, struct node *node, struct value **results)
{
    enum { FORMAT_RGB, FORMAT_BGR, FORMAT_GREY };
    int format = attr_choice(node, "pixel_format");
    results[0] =
        emit_with(builder, "DecodeImage",
                  ATTRS(ATTR_INT("channels", format == FORMAT_GREY ? 1 : 3),
                        ATTR_INT("is_bgr", format == FORMAT_BGR), ATTR_STRING("like", "pillow")),
                  node->inputs[0]);
    return true;
}

const struct op decode_image_ops[] = {
    {"DecodeImage", "T l? -> @to", .types = {DTYPES(U8) | DTYPES(BYTES)},
     .attributes = "to:i=2 channels:i=0 is_bgr:i=0 like:s=tensorflow|pillow fast_dct:i=1 fancy:i=1 "
                   "shrink:i=1",
     .flags = OP_INTERNAL | OP_DYNAMIC, .import = import_decode, .infer = infer_decode,
     .run = run_decode},
    {"ImageDecoder", "T -> T", .types = {DTYPES(U8)},
     .attributes = "pixel_format:s=RGB|BGR|Grayscale", .import = import_decoder},
    {0},
};
