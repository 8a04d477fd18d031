/* Pooling and resampling of regions of an image. Box arithmetic is in FP32, as in ONNX Runtime. */
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/sampling.h"

#include <math.h>

/* ---- Regions --------------------------------------------------------------------------------- */

/* Far beyond any image, so that a wild region cannot overflow, or ask for endless samples. */
#define MAX_COORDINATE 0x1p20f

bool region_read(const struct call *call, int64_t image, int64_t first, struct region *region)
{
    const int64_t *x = call->in[0]->shape.dims, *y = call->out[0]->shape.dims;
    if (!expect_range(call->error, "a region's batch index", image, 0, x[0] - 1))
        return false;
    *region = (struct region){image, x[1], {x[2], x[3]}, {y[2], y[3]}};
    float scale = attr_float(call->node, "spatial_scale");
    for (int i = 0; i < 4; i++) {
        float corner = (float)tensor_get(call->in[1], first + i) * scale;
        if (!(fabsf(corner) <= MAX_COORDINATE))
            return call_fail(call, "a region has a corner at %g, but must lie within %.0f", corner,
                             MAX_COORDINATE);
        (i < 2 ? region->starts : region->ends)[1 - i % 2] = corner;
    }
    return true;
}

static bool infer_regions(const struct call *call, int columns, int64_t height, int64_t width)
{
    if (!expect_rank(call, 0, "X", 4, 4) ||
        !expect_shape(call, 1, "rois", SHAPE(DIM_UNKNOWN, columns)) ||
        !expect_range(call->error, "the output's height", height, 1, INT32_MAX) ||
        !expect_range(call->error, "the output's width", width, 1, INT32_MAX))
        return false;
    call->out[0]->shape = *SHAPE(input_dim(call, 1, 0), input_dim(call, 0, 1), height, width);
    return true;
}

/* Regions are kept apart; images are not, since an index may name any of them. */
static int batch_axis_regions(const struct node *node, int input, int axis, int output)
{
    return input == 0 ? BATCH_MIXED : batch_in_every_input(node, input, axis, output);
}

/* ---- RoiAlign -------------------------------------------------------------------------------- */

static bool import_roi_align(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    const char *name = "coordinate_transformation_mode";
    if (node->opset < 16 && attr_find(node, name)->is_default)
        attr_set(builder->graph, node, ATTR_STRING(name, "output_half_pixel"));
    return true;
}

static bool infer_roi_align(const struct call *call)
{
    return infer_regions(call, 4, attr_int(call->node, "output_height"),
                         attr_int(call->node, "output_width")) &&
           expect_shape(call, 2, "batch_indices", SHAPE(input_dim(call, 1, 0))) &&
           expect_range(call->error, "sampling_ratio", attr_int(call->node, "sampling_ratio"),
                        INT32_MIN, (int64_t)MAX_COORDINATE);
}

bool neighbours_of(const struct samples *samples, int64_t index, struct neighbours *near)
{
    float place = samples->start + ((float)index + 0.5f) * samples->length / (float)samples->count;
    if (place < -1 || place > (float)samples->size || samples->size == 0)
        return false;
    int64_t last = samples->size - 1, low = clamp_i64((int64_t)place, 0, last);
    double fraction = place > 0 && low < last ? place - (float)low : 0;
    *near = (struct neighbours){{low, min_i64(low + 1, last)}, {1 - fraction, fraction}};
    return true;
}

/* ONNX's maximum is that of the four weighted neighbours, and not of their sum. */
static void take_sample(const struct region *region, const double *image,
                        const struct neighbours near[2], bool maximum, double *results)
{
    int64_t size = region->sizes[0] * region->sizes[1];
    for (int corner = 0; corner < 4; corner++) {
        int row = corner / 2, column = corner % 2;
        const double *pixel =
            image + near[0].places[row] * region->sizes[1] + near[1].places[column];
        double weight = near[0].weights[row] * near[1].weights[column];
        for (int64_t c = 0; c < region->channels; c++) {
            double value = weight * pixel[c * size];
            results[c] = maximum ? fmax(results[c], value) : results[c] + value;
        }
    }
}

struct samples samples_of(const struct node *node, const struct region *region, int axis,
                          int64_t bin)
{
    float shift = attr_choice(node, "coordinate_transformation_mode") == 0 ? 0.5f : 0;
    float start = region->starts[axis] - shift, length = region->ends[axis] - shift - start;
    length = (shift ? length : fmaxf(length, 1)) / (float)region->bins[axis];
    int64_t ratio = attr_int(node, "sampling_ratio");
    return (struct samples){start + (float)bin * length, length,
                            ratio > 0 ? ratio : max_i64((int64_t)ceilf(length), 0),
                            region->sizes[axis]};
}

static bool align_bin(const struct call *call, const struct region *region, const double *image,
                      int64_t bin, double *results)
{
    struct samples rows = samples_of(call->node, region, 0, bin / region->bins[1]);
    struct samples columns = samples_of(call->node, region, 1, bin % region->bins[1]);
    bool maximum = attr_choice(call->node, "mode");
    for (int64_t c = 0; c < region->channels; c++)
        results[c] = maximum ? -INFINITY : 0;
    int64_t inside = 0, count = max_i64(rows.count * columns.count, 1);
    for (int64_t i = 0; i < rows.count; i++) {
        struct neighbours near[2];
        if (!neighbours_of(&rows, i, &near[0]))
            continue;
        if (!call_goes_on(call))
            return false;
        for (int64_t j = 0; j < columns.count; j++)
            if (neighbours_of(&columns, j, &near[1])) {
                take_sample(region, image, near, maximum, results);
                inside++;
            }
    }
    for (int64_t c = 0; c < region->channels; c++)
        results[c] = !maximum         ? results[c] / (double)count
                     : inside < count ? fmax(results[c], 0)
                                      : results[c];
    return true;
}

/* ---- MaxRoiPool ------------------------------------------------------------------------------ */

static bool infer_max_roi_pool(const struct call *call)
{
    const struct attr *shape = attr_find(call->node, "pooled_shape");
    return expect_range(call->error, "the length of pooled_shape", shape->count, 2, 2) &&
           infer_regions(call, 5, shape->ints[0], shape->ints[1]);
}

static void pool_bin(const struct region *region, const double *image, int64_t bin, double *results)
{
    int64_t from[2], to[2], size = region->sizes[0] * region->sizes[1];
    for (int axis = 0; axis < 2; axis++) {
        float start = roundf(region->starts[axis]);
        float length = fmaxf(roundf(region->ends[axis]) - start + 1, 1) / (float)region->bins[axis];
        float place = (float)(axis ? bin % region->bins[1] : bin / region->bins[1]);
        from[axis] = clamp_i64((int64_t)(start + floorf(place * length)), 0, region->sizes[axis]);
        to[axis] =
            clamp_i64((int64_t)(start + ceilf((place + 1) * length)), 0, region->sizes[axis]);
    }
    for (int64_t c = 0; c < region->channels; c++) {
        results[c] = from[0] < to[0] && from[1] < to[1] ? -INFINITY : 0;
        for (int64_t i = from[0]; i < to[0]; i++)
            for (int64_t j = from[1]; j < to[1]; j++)
                results[c] = fmax(results[c], image[c * size + i * region->sizes[1] + j]);
    }
}

/* RoiAlign has the batch indices as an input, and MaxRoiPool before the corners of each region. */
static bool run_regions(const struct call *call)
{
    const int64_t *y = call->out[0]->shape.dims;
    int64_t channels = y[1], bins = y[2] * y[3];
    bool aligns = call->node->op->variant;
    double *images = doubles_of(call, 0), *results = doubles_scratch(call, channels);
    if (!images || !results)
        return false;
    for (int64_t r = 0; r < y[0]; r++) {
        struct region region;
        int64_t image =
            aligns ? tensor_get_int(call->in[2], r) : tensor_get_int(call->in[1], 5 * r);
        if (!region_read(call, image, aligns ? 4 * r : 5 * r + 1, &region))
            return false;
        const double *pixels = images + image * shape_span(&call->in[0]->shape, 1, 4);
        for (int64_t bin = 0; bin < bins; bin++) {
            if (!call_goes_on(call))
                return false;
            if (!aligns)
                pool_bin(&region, pixels, bin, results);
            else if (!align_bin(call, &region, pixels, bin, results))
                return false;
            doubles_write(call->out[0], r * channels * bins + bin, bins, channels, results);
        }
    }
    return true;
}

/* ---- CropAndResize: TensorFlow's, with boxes as shares of an image and channels last --------- */

enum { IMAGES, BOXES, OWNERS, CROP_SIZE };

static bool infer_crops(const struct call *call)
{
    if (!expect_rank(call, IMAGES, "the images", 4, 4) ||
        !expect_shape(call, BOXES, "boxes", SHAPE(DIM_UNKNOWN, 4)) ||
        !expect_shape(call, OWNERS, "box_ind", SHAPE(input_dim(call, BOXES, 0))) ||
        !expect_shape(call, CROP_SIZE, "crop_size", SHAPE(2)))
        return false;
    struct shape *shape = &call->out[0]->shape;
    *shape =
        *SHAPE(input_dim(call, BOXES, 0), DIM_UNKNOWN, DIM_UNKNOWN, input_dim(call, IMAGES, 3));
    for (int i = 0; i < 2 && call_length(call, CROP_SIZE) == 2; i++) {
        shape->dims[1 + i] = call_dim(call, CROP_SIZE, i);
        if (!expect_dim(call, "the size of a crop", shape->dims[1 + i], 1, MAX_ELEMENTS))
            return false;
    }
    return true;
}

/* The two inputs around a place along one axis, and the share of the second. */
struct between {
    bool is_inside;
    int64_t low, high;
    float share;
};

static struct between between_of(const struct call *call, const float *box, int axis, int64_t index)
{
    int64_t size = call->in[IMAGES]->shape.dims[axis];
    float last = (float)(size - 1), steps = (float)(call->out[0]->shape.dims[axis] - 1);
    float from = box[axis - 1], to = box[axis + 1];
    float place = steps > 0 ? from * last + (float)index * ((to - from) * last / steps)
                            : 0.5f * (from + to) * last;
    if (!(place >= 0 && place <= last))
        return (struct between){0};
    place = attr_choice(call->node, "method") ? roundf(place) : place;
    return (struct between){true, min_i64((int64_t)place, size - 1),
                            min_i64((int64_t)ceilf(place), size - 1), place - floorf(place)};
}

static void blend(const float *image, const int64_t *dims, struct between row,
                  struct between column, float *restrict y)
{
    const float *top = image + row.low * dims[2] * dims[3];
    const float *bottom = image + row.high * dims[2] * dims[3];
    int64_t left = column.low * dims[3], right = column.high * dims[3];
    for (int64_t c = 0; c < dims[3]; c++) {
        float upper = top[left + c] + (top[right + c] - top[left + c]) * column.share;
        float lower = bottom[left + c] + (bottom[right + c] - bottom[left + c]) * column.share;
        y[c] = upper + (lower - upper) * row.share;
    }
}

static bool run_crops(const struct call *call)
{
    const int64_t *dims = call->in[IMAGES]->shape.dims, *crops = call->out[0]->shape.dims;
    float *y = call->out[0]->data, outside = attr_float(call->node, "outside");
    for (int64_t line = 0; line < crops[0] * crops[1]; line++) {
        int64_t crop = line / crops[1], owner = tensor_get_int(call->in[OWNERS], crop);
        if (!call_goes_on(call) || !expect_range(call->error, "box_ind", owner, 0, dims[0] - 1))
            return false;
        const float *box = (const float *)call->in[BOXES]->data + 4 * crop;
        const float *image =
            (const float *)call->in[IMAGES]->data + owner * dims[1] * dims[2] * dims[3];
        struct between row = between_of(call, box, 1, line % crops[1]);
        for (int64_t i = 0; i < crops[2]; i++, y += dims[3]) {
            struct between column = between_of(call, box, 2, i);
            if (row.is_inside && column.is_inside)
                blend(image, dims, row, column, y);
            else
                for (int64_t c = 0; c < dims[3]; c++)
                    y[c] = outside;
        }
    }
    return true;
}

const struct op regions_ops[] = {
    {"RoiAlign", "T T i -> T", .types = {DTYPES_FLOAT},
     .attributes = "mode:s=avg|max coordinate_transformation_mode:s=half_pixel|output_half_pixel "
                   "output_height:i=1 output_width:i=1 sampling_ratio:i=0 spatial_scale:f=1",
     .flags = OP_ANY_RANK, .variant = true, .import = import_roi_align, .infer = infer_roi_align,
     .run = run_regions, .batch_axis = batch_axis_regions},
    {"MaxRoiPool", "T T -> T", .types = {DTYPES_FLOAT},
     .attributes = "pooled_shape:I! spatial_scale:f=1", .flags = OP_ANY_RANK,
     .infer = infer_max_roi_pool, .run = run_regions, .batch_axis = batch_axis_regions},
    {"CropAndResize", "f f i i -> f", .attributes = "method:s=bilinear|nearest outside:f=0",
     .shape_inputs = INPUT(CROP_SIZE), .flags = OP_INTERNAL, .infer = infer_crops,
     .run = run_crops},
    {0},
};
