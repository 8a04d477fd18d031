/*
 * Carries out a plan. Rows are decoded, flattened and resampled as the file stores them, a few at a
 * time. Only the result is turned upright, as it is written into the tensor.
 */
#include "server/processing/image/convert.h"

/* How an EXIF orientation gets from an upright position to the stored one: swap, then mirror. */
static const struct turn {
    bool swap, mirror_x, mirror_y;
} turns[9] = {
    [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
    [5] = {true, false, false}, [6] = {true, false, true}, [7] = {true, true, true},
    [8] = {true, true, false},
};

struct conversion {
    struct row_sink sink; /* first, so that its address is that of the whole */
    const struct image_transform *transform;
    struct resampler resampler;
    struct deep_pixel *deep_row; /* NULL if the decoder writes straight into the resampler */
};

static const struct arithmetic *arithmetic_for(const struct image_file *file)
{
    return file->is_deep ? &arithmetic_of_floats : arithmetic_of_bytes();
}

size_t convert_bytes(const struct image_plan *plan)
{
    struct image_size kept = {(int)min_i64(plan->resized.height, plan->output.height),
                              (int)min_i64(plan->resized.width, plan->output.width)};
    if (turns[plan->file.orientation].swap)
        kept = (struct image_size){kept.width, kept.height};
    struct image_size decoded = decoded_size(&plan->file);
    return resampler_bytes(arithmetic_for(&plan->file), decoded, kept) +
           pixel_bytes(&plan->file) * decoded.width * plan->file.kept_rows;
}

/* ---- Rows ------------------------------------------------------------------------------------ */

static void offer_room(struct conversion *conversion)
{
    conversion->sink.row = conversion->deep_row ?: resampler_room(&conversion->resampler);
}

static bool take_row(struct row_sink *sink, int y)
{
    struct conversion *conversion = (struct conversion *)sink;
    struct resampler *resampler = &conversion->resampler;
    int left = sink->needed.left, count = sink->needed.right - left;
    if (y >= sink->needed.top && y < sink->needed.bottom) {
        void *pixels =
            (char *)resampler_room(resampler) + left * resampler->arithmetic->pixel_bytes;
        if (conversion->deep_row)
            deep_flatten(conversion->transform, conversion->deep_row + left, count, pixels);
        else
            levels_flatten(conversion->transform, pixels, count);
        resampler_push(resampler);
        offer_room(conversion);
    }
    return team_goes_on(sink->team, sink->error);
}

/* ---- Geometry -------------------------------------------------------------------------------- */

/* Only the positions that the crop keeps are computed. */
static struct resample_axis kept_axis(const struct image_file *file, int original, int resized,
                                      int output, int offset)
{
    return (struct resample_axis){decoded_length(file, original), resized, (int)max_i64(-offset, 0),
                                  (int)min_i64(resized, output), (double)original / file->shrink};
}

/* As Pillow 13 chooses, for an upright image. The order shows, as each pass clamps. */
static bool goes_down_first(const struct resample_axis *x, const struct resample_axis *y)
{
    return y->from - y->to > 2 * max_i64(x->from - x->to, 0);
}

static struct view upright_view(const struct resampler *resampler, struct turn turn)
{
    struct lines result = resampler_result(resampler);
    int width = resampler->across->count, height = resampler->down->count;
    ptrdiff_t across = (ptrdiff_t)resampler->arithmetic->pixel_bytes, down = result.stride_bytes;
    const char *origin = result.first + (turn.mirror_x ? (width - 1) * across : 0) +
                         (turn.mirror_y ? (height - 1) * down : 0);
    across *= turn.mirror_x ? -1 : 1;
    down *= turn.mirror_y ? -1 : 1;
    return turn.swap ? (struct view){origin, down, across, {width, height}}
                     : (struct view){origin, across, down, {height, width}};
}

static struct target target_of(const struct image_plan *plan,
                               const struct image_transform *transform, void *row)
{
    struct layout_axes axes = layout_axes(transform->config.layout);
    bool is_interleaved = axes.channels > axes.width;
    struct image_size size = plan->output;
    int64_t step = is_interleaved ? transform->channels : 1;
    int64_t count = (int64_t)size.width * size.height;
    return (struct target){
        .values = row,
        .corner = (max_i64(plan->offset_y, 0) * size.width + max_i64(plan->offset_x, 0)) * step,
        .step_x = step,
        .step_y = step * size.width,
        .step_channel = is_interleaved ? 1 : count,
        .pixel_count = count,
        .is_padded = plan->resized.width < size.width || plan->resized.height < size.height,
    };
}

static bool convert(const struct image_plan *plan, struct conversion *conversion, void *row)
{
    const struct image_transform *transform = conversion->transform;
    const struct image_file *file = &plan->file;
    struct row_sink *sink = &conversion->sink;
    struct resample_axis x = kept_axis(file, plan->original.width, plan->resized.width,
                                       plan->output.width, plan->offset_x);
    struct resample_axis y = kept_axis(file, plan->original.height, plan->resized.height,
                                       plan->output.height, plan->offset_y);
    struct turn turn = turns[file->orientation];
    struct resample_axis *across = turn.swap ? &y : &x, *down = turn.swap ? &x : &y;
    across->is_mirrored = turn.mirror_x;
    down->is_mirrored = turn.mirror_y;
    struct resampler *resampler = &conversion->resampler;
    *resampler = (struct resampler){arithmetic_for(file), across, down,
                                    goes_down_first(&x, &y) != turn.swap};
    if (!resample_axis_prepare(&x, &transform->config, sink->arena) ||
        !resample_axis_prepare(&y, &transform->config, sink->arena) ||
        !resampler_start(resampler, sink->arena) ||
        (file->is_deep &&
         !(conversion->deep_row = arena_new(sink->arena, struct deep_pixel, across->from))))
        return error_no_memory(sink->error);

    sink->needed = (struct image_region){across->source_first, down->source_first,
                                         across->source_end, down->source_end};
    offer_room(conversion);
    if (!image_decode(file, sink))
        return false;
    (file->is_deep ? deep_write : levels_write)(transform, upright_view(resampler, turn),
                                                target_of(plan, transform, row));
    return true;
}

bool image_convert(const struct image_plan *plan, const struct image_transform *transform,
                   void *row, const struct team *team, struct error *error)
{
    struct arena arena = {0};
    struct conversion conversion = {
        {.take = take_row, .arena = &arena, .team = team, .error = error}, transform};
    bool ok = convert(plan, &conversion, row);
    arena_free(&arena);
    return ok;
}
