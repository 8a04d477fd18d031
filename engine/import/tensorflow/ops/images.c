/* Operators that resize images, change their colours, and find boxes in them. */
#include "engine/import/tensorflow/ops/phrases.h"

#include <math.h>

/* ---- Resizes --------------------------------------------------------------------------------- */

/* The distance in the input between two outputs, in FP32 as TensorFlow has it. */
static struct value *emit_step(struct tf_node *node, int axis)
{
    struct builder *builder = node->builder;
    struct value *from = emit_cast(builder, emit_dim(builder, node->in[0], axis), DTYPE_F32);
    struct value *to = emit_cast(builder, emit_element(builder, node->in[1], axis - 1), DTYPE_F32);
    struct value *step = emit(builder, "Div", from, to);
    if (!tf_bool(node, "align_corners", false))
        return step;
    struct value *aligned =
        emit(builder, "Div", emit_by(builder, "Sub", from, 1), emit_by(builder, "Sub", to, 1));
    return emit(builder, "Where", emit_by(builder, "Greater", to, 1), aligned, step);
}

static struct value *emit_resize(struct tf_node *node, const char *mode, struct value *x)
{
    bool aligns = tf_bool(node, "align_corners", false);
    bool is_centred = tf_bool(node, "half_pixel_centers", false);
    const struct attr *attrs =
        ATTRS(ATTR_STRING("mode", mode), ATTR_INTS("axes", ((int64_t[]){1, 2}), 2),
              ATTR_STRING("nearest_mode", aligns || is_centred ? "round_prefer_ceil" : "floor"),
              ATTR_STRING("coordinate_transformation_mode", aligns       ? "align_corners"
                                                            : is_centred ? "half_pixel"
                                                                         : "asymmetric"));
    return emit_with(node->builder, "Resize", attrs, x, NULL, NULL,
                     emit_list(node->builder, node->in[1]));
}

static bool lower_bilinear(struct tf_node *node)
{
    node->out[0] = emit_resize(node, "linear", emit_cast(node->builder, node->in[0], DTYPE_F32));
    return true;
}

/* Resize decides ties exactly, and TensorFlow in FP32. They agree on small whole factors. */
static bool lower_nearest(struct tf_node *node)
{
    enum { MOST_FACTOR = 8 };
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *sizes[2];
    bool aligns = tf_bool(node, "align_corners", false), agrees = !aligns;
    for (int i = 0; i < 2; i++) {
        sizes[i] = emit_element(builder, node->in[1], i);
        int64_t factor = dim_div(known_dim(sizes[i]), known_dim(emit_dim(builder, x, 1 + i)));
        agrees &= factor >= 1 && factor <= MOST_FACTOR;
    }
    for (int axis = 2; !agrees && axis >= 1; axis--) {
        struct value *at = emit_cast(builder, emit_count_to(builder, sizes[axis - 1]), DTYPE_F32);
        at = emit_by(builder, "Add", at, tf_bool(node, "half_pixel_centers", false) ? 0.5 : 0);
        at = emit_by(builder, "Add", emit(builder, "Mul", at, emit_step(node, axis)), aligns * 0.5);
        struct value *last = emit_by(builder, "Sub", emit_dim(builder, x, axis), 1);
        x = emit_gather(builder, x, emit(builder, "Min", emit_cast(builder, at, DTYPE_I64), last),
                        axis);
    }
    node->out[0] = agrees ? emit_resize(node, "nearest", x) : x;
    return true;
}

static bool lower_resample(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = emit_cast(builder, node->in[0], DTYPE_F32);
    const char *kernel = node->op->onto ?: tf_string(node, "kernel_type", "lanczos3");
    kernel = tf_bool(node, "half_pixel_centers", false) ? "stepped_keyscubic" : kernel;
    for (int axis = 1; axis <= 2; axis++) {
        struct value *step, *shift = NULL, *index = emit_int(builder, axis - 1);
        if (node->op->onto) {
            step = emit_step(node, axis);
        } else {
            step = emit(builder, "Reciprocal", emit_gather(builder, node->in[2], index, 0));
            shift = emit(builder, "Mul", emit(builder, "Neg", step),
                         emit_gather(builder, node->in[3], index, 0));
        }
        const struct attr *attrs = ATTRS(ATTR_INT("axis", axis), ATTR_STRING("kernel", kernel),
                                         ATTR_INT("antialias", tf_bool(node, "antialias", true)));
        x = emit_with(builder, "Resample", attrs, x, emit_element(builder, node->in[1], axis - 1),
                      step, shift);
    }
    node->out[0] = x;
    return true;
}

static bool lower_crops(struct tf_node *node)
{
    struct builder *builder = node->builder;
    const struct attr *attrs =
        ATTRS(ATTR_STRING("method", tf_string(node, "method", "bilinear")),
              ATTR_FLOAT("outside", tf_float(node, "extrapolation_value", 0)));
    node->out[0] =
        emit_with(builder, "CropAndResize", attrs, emit_cast(builder, node->in[0], DTYPE_F32),
                  node->in[1], node->in[2], node->in[3]);
    return true;
}

/* ---- Colours --------------------------------------------------------------------------------- */

static struct value *emit_channel(struct builder *builder, struct value *x, int channel)
{
    return emit_gather(builder, x, emit_int(builder, channel), -1);
}

/* a / b where b is above 0, and otherwise 0. */
static struct value *emit_share(struct builder *builder, struct value *a, struct value *b)
{
    return emit(builder, "Where", emit_by(builder, "Greater", b, 0), emit(builder, "Div", a, b),
                emit_scalar_like(builder, a, 0));
}

/* The hue is in the third of the circle whose channel is the greatest; red wins a tie. */
static bool lower_to_hsv(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *last = emit_int(builder, -1), *hue = NULL;
    struct value *value = emit(builder, "ReduceMax", x, last);
    struct value *range = emit(builder, "Sub", value, emit(builder, "ReduceMin", x, last));
    for (int i = 2; i >= 0; i--) {
        struct value *lean = emit(builder, "Sub", emit_channel(builder, x, (i + 1) % 3),
                                  emit_channel(builder, x, (i + 2) % 3));
        struct value *own = emit_by(builder, "Add", emit_share(builder, lean, range), 2 * i);
        struct value *is_greatest = emit(builder, "Equal", emit_channel(builder, x, i), value);
        hue = hue ? emit(builder, "Where", is_greatest, own, hue) : own;
    }
    hue = emit_by(builder, "Mod", emit_by(builder, "Div", hue, 6), 1);
    node->out[0] = emit_concat(builder, -1, VALUES(hue, emit_share(builder, range, value), value));
    return true;
}

static bool lower_from_hsv(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0],
                 *sixths = emit_by(builder, "Mul", emit_channel(builder, x, 0), 6);
    struct value *centres = emit_cast_like(builder, emit_ints(builder, INTS(3, 2, 4)), x);
    struct value *slopes = emit_cast_like(builder, emit_ints(builder, INTS(1, -1, -1)), x);
    struct value *starts = emit_cast_like(builder, emit_ints(builder, INTS(-2, 1, 1)), x);
    struct value *distance = emit(builder, "Abs", emit(builder, "Sub", sixths, centres));
    struct value *lack =
        emit(builder, "Clip", emit(builder, "Add", emit(builder, "Mul", distance, slopes), starts),
             emit_scalar_like(builder, x, -1), emit_scalar_like(builder, x, 0));
    struct value *share =
        emit_by(builder, "Add", emit(builder, "Mul", lack, emit_channel(builder, x, 1)), 1);
    node->out[0] = emit(builder, "Mul", share, emit_channel(builder, x, 2));
    return true;
}

static bool lower_contrast(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    struct value *mean = emit(builder, "ReduceMean", x, emit_ints(builder, INTS(-3, -2)));
    struct value *factor = emit_cast_like(builder, node->in[1], x);
    node->out[0] =
        emit(builder, "Add", emit(builder, "Mul", emit(builder, "Sub", x, mean), factor), mean);
    return true;
}

/* ---- Boxes ----------------------------------------------------------------------------------- */

/* Each version has more inputs than the one before; the last two also give how many are valid. */
static bool lower_suppression(struct tf_node *node)
{
    enum { BOXES, SCORES, MOST, OVERLAP, LEAST_SCORE, SIGMA, INPUTS };
    struct builder *builder = node->builder;
    const double absent[INPUTS] = {
        [OVERLAP] = tf_float(node, "iou_threshold", 0.5f), [LEAST_SCORE] = -INFINITY};
    struct value *in[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        in[i] = i < node->op->least_inputs
                    ? emit_cast(builder, node->in[i], i == MOST ? DTYPE_I64 : DTYPE_F32)
                    : emit_scalar(builder, DTYPE_F32, absent[i]);
    struct value **chosen = emit_node(builder, "SoftSuppression", NULL, in, INPUTS, 2);
    struct value *count = emit(builder, "Size", chosen[0]);
    for (int i = 0; i < 2 && tf_bool(node, "pad_to_max_output_size", false); i++)
        chosen[i] = emit_padded_to(builder, chosen[i], in[MOST]);
    node->out[0] = chosen[0];
    if (node->output_count > 2)
        node->out[1] = emit_cast_like(builder, chosen[1], node->in[SCORES]);
    if (node->output_count > 1)
        node->out[node->output_count - 1] = emit_cast(builder, count, DTYPE_I32);
    return true;
}

static bool lower_combined_suppression(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value **in = node->in, *most = emit_list(builder, in[3]);
    if (tf_bool(node, "pad_per_class", false))
        most = emit(builder, "Min", most,
                    emit(builder, "Mul", emit_list(builder, in[2]), emit_dim(builder, in[1], 2)));
    struct value **found =
        emit_node(builder, "BestBoxes", NULL, VALUES(in[0], in[1], in[2], in[4], in[5], most), 4);
    memcpy(node->out, found, 4 * sizeof *found);
    if (tf_bool(node, "clip_boxes", true))
        node->out[0] = emit(builder, "Clip", found[0], emit_scalar(builder, DTYPE_F32, 0),
                            emit_scalar(builder, DTYPE_F32, 1));
    return true;
}

const struct tf_op tf_images_ops[] = {
    {"AdjustContrastv2", lower_contrast, 2},
    {"HSVToRGB", lower_from_hsv, 1},
    {"RGBToHSV", lower_to_hsv, 1},
    {"CropAndResize", lower_crops, 4},
    {"ResizeArea", lower_resample, 2, "area"},
    {"ResizeBicubic", lower_resample, 2, "stepped_cubic"},
    {"ResizeBilinear", lower_bilinear, 2},
    {"ResizeNearestNeighbor", lower_nearest, 2},
    {"ScaleAndTranslate", lower_resample, 4},
    {"CombinedNonMaxSuppression", lower_combined_suppression, 6,
     .outputs = "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {"NonMaxSuppression", lower_suppression, 3},
    {"NonMaxSuppressionV2", lower_suppression, 4},
    {"NonMaxSuppressionV3", lower_suppression, 5},
    {"NonMaxSuppressionV4", lower_suppression, 5, .outputs = "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", lower_suppression, 6,
     .outputs = "selected_indices selected_scores valid_outputs"},
    {0},
};
