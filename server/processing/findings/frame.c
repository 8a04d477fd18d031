#include "server/processing/findings/frame.h"

#include "server/processing/image/step.h"

#include <math.h>

bool frame_source_find(struct frame_source *source, const struct pipeline *pipeline,
                       struct error *error)
{
    int input = pipeline_image_input(pipeline);
    if (input == NO_VALUE)
        return error_fail(error, ERROR_INVALID,
                          "no input takes images; add an \"image\" block that repeats the "
                          "preprocessing of the model's training, as docs/images.md says");
    const struct image_transform *transform = image_transform_of(pipeline, input);
    *source = (struct frame_source){input, pipeline_find_fact(pipeline, input, FACT_FILES),
                                    pipeline_find_fact(pipeline, input, FACT_PLACEMENT),
                                    layout_axes(transform->config.layout), transform->fixed};
    return true;
}

struct frame frame_of(const struct frame_source *source, const struct tensor *in, int64_t image)
{
    const double *placed = (const double *)in[FRAME_PLACEMENT].data + image * PLACED_COUNT;
    const int64_t *dims = in[FRAME_INPUT].shape.dims;
    return (struct frame){{
        [AXIS_X] = {(int)placed[PLACED_WIDTH], (int)dims[source->layout.width],
                    placed[PLACED_SCALE_X], placed[PLACED_OFFSET_X]},
        [AXIS_Y] = {(int)placed[PLACED_HEIGHT], (int)dims[source->layout.height],
                    placed[PLACED_SCALE_Y], placed[PLACED_OFFSET_Y]},
    }};
}

double extent_start(const struct extent *extent)
{
    return fmax(extent->offset, 0);
}

double extent_end(const struct extent *extent)
{
    return fmin(extent->offset + rint(extent->original * extent->scale), extent->tensor);
}
