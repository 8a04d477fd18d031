/* Inputs that only describe a detector's image, and so are made along with it. */
#include "server/processing/detect/detector.h"

struct side_input {
    struct frame_source source;
    struct port port;
};

/* Whether the middle of one of `count` equal parts of an axis is on the picture. */
static bool is_picture(const struct extent *extent, int64_t part, int64_t count)
{
    double point = ((double)part + 0.5) * extent->tensor / (double)count;
    return point >= extent_start(extent) && point < extent_end(extent);
}

/* 0 on the padding. The model resizes it, so an export may have fixed it at any size. */
static bool make_mask(const void *state, const struct tensor *in, struct tensor *out,
                      const struct work *work)
{
    const struct side_input *side = state;
    const int64_t *dims = side->port.shape.dims;
    struct frame frame = frame_of(&side->source, in, 0);
    int64_t height = dims[1] > 0 ? dims[1] : frame.axes[AXIS_Y].tensor;
    int64_t width = dims[2] > 0 ? dims[2] : frame.axes[AXIS_X].tensor;
    if (!work_allocate(work, out, side->port.dtype,
                       (struct shape){3, {frame_count(in), height, width}}))
        return false;
    size_t row_bytes = width * dtype_size(out->dtype);
    for (int64_t image = 0; image < frame_count(in); image++) {
        frame = frame_of(&side->source, in, image);
        struct tensor first = {out->dtype, .data = (char *)out->data + image * height * row_bytes};
        for (int64_t x = 0; x < width; x++)
            tensor_set_int(&first, x, is_picture(&frame.axes[AXIS_X], x, width));
        for (int64_t y = height - 1; y >= 0; y--) {
            char *row = (char *)first.data + y * row_bytes;
            if (is_picture(&frame.axes[AXIS_Y], y, height))
                memmove(row, first.data, row_bytes);
            else
                memset(row, 0, row_bytes);
        }
    }
    return true;
}

/* The width and height that RT-DETR's own exports scale their boxes to: here, the input's. */
static bool make_sizes(const void *state, const struct tensor *in, struct tensor *out,
                       const struct work *work)
{
    const struct side_input *side = state;
    struct frame frame = frame_of(&side->source, in, 0);
    if (!work_allocate(work, out, side->port.dtype, (struct shape){2, {frame_count(in), 2}}))
        return false;
    for (int64_t i = 0; i < tensor_count(out); i++)
        tensor_set_int(out, i, frame.axes[i % 2].tensor);
    return true;
}

static bool bind_side_input(const struct detector *detector, const struct binding *binding,
                            const char *name, int rank, step_function *make)
{
    struct pipeline *pipeline = binding->pipeline;
    int input = names_find(&pipeline->inputs, span_of(name));
    if (input == NO_NAME || input == detector->source.input ||
        pipeline->ports[input].shape.rank != rank ||
        !dtype_in(pipeline->ports[input].dtype, DTYPES_PLAIN))
        return false;
    struct side_input side = {detector->source, pipeline->ports[input]};
    pipeline_add_step(
        pipeline, binding->arena,
        (struct pipeline_step){FRAME_INPUT_COUNT, 1, (int[]){FRAME_INPUTS(side.source)}, &input,
                               .run = make, arena_copy(binding->arena, &side, sizeof side),
                               STAGE_DECODE});
    return true;
}

void detector_bind_side_inputs(struct detector *detector, const struct binding *binding)
{
    detector->masks_padding = bind_side_input(detector, binding, "pixel_mask", 3, make_mask);
    bind_side_input(detector, binding, "orig_target_sizes", 2, make_sizes);
}
