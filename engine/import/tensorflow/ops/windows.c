/* Convolutions, poolings and patches. Each is put between Transposes, which a pass takes away. */
#include "engine/import/tensorflow/ops/phrases.h"

enum { MOST_SPATIAL = 3 };

/* A node's attributes, for the spatial axes alone. The row's variant is their number. */
struct sliding {
    int count, first; /* `first` is the first such axis, in the node's layout */
    bool is_same;
    int64_t strides[MOST_SPATIAL], dilations[MOST_SPATIAL], pads[2 * MOST_SPATIAL];
};

/* A list has `width` numbers for each axis, or is empty. Rows and channels must have `plain`. */
static void take_spatial(struct tf_node *node, const struct sliding *sliding, const char *name,
                         const int64_t *list, size_t length, int width, int64_t *numbers)
{
    int count = sliding->count, plain = width == 1;
    if (length > 0)
        builder_expect_range(node->builder, "the length of a list", (int64_t)length,
                             width * (count + 2), width * (count + 2));
    for (int i = 0; i < width * (count + 2); i++) {
        int64_t number = length > 0 && !node->builder->failed ? list[i] : plain;
        int axis = i / width - sliding->first;
        builder_expect_range(node->builder, name, number, plain, INT32_MAX);
        if (axis >= 0 && axis < count)
            numbers[i % width * count + axis] = node->builder->failed ? plain : number;
        else if (number != plain)
            tf_refuse(node->builder, "%s along rows or channels are not supported", name);
    }
}

/* From an attribute, or from the input that later versions of an operator have for it. */
static void read_spatial(struct tf_node *node, const struct sliding *sliding, const char *name,
                         int input, int64_t *numbers)
{
    int64_t given[MAX_RANK];
    const Tf__AttrList *list = tf_list(node, name);
    int count = input ? tf_constant_ints(node, input, name, given, MAX_RANK) : 0;
    take_spatial(node, sliding, name, input ? given : list->i,
                 input ? (size_t)max_i64(count, 0) : list->n_i, 1, numbers);
}

static struct sliding read_sliding(struct tf_node *node, int strides_input)
{
    struct sliding sliding = {node->op->variant, tf_is_channels_last(node) ? 1 : 2};
    const char *padding = tf_string(node, "padding", "");
    const Tf__AttrList *pads = tf_list(node, "explicit_paddings");
    sliding.is_same = strcmp(padding, "SAME") == 0;
    read_spatial(node, &sliding, "strides", strides_input, sliding.strides);
    read_spatial(node, &sliding, tf_attr(node->proto, "rates") ? "rates" : "dilations", 0,
                 sliding.dilations);
    take_spatial(node, &sliding, "pads", pads->i, strcmp(padding, "EXPLICIT") == 0 ? pads->n_i : 0,
                 2, sliding.pads);
    return sliding;
}

static struct value *emit_sliding(struct tf_node *node, const char *op,
                                  const struct sliding *sliding, struct attr own, struct value *x,
                                  struct value *weights)
{
    int count = sliding->count;
    const struct attr *attrs =
        ATTRS(own, ATTR_INTS("strides", sliding->strides, count),
              ATTR_INTS("dilations", sliding->dilations, count),
              sliding->is_same ? ATTR_STRING("auto_pad", "SAME_UPPER")
                               : ATTR_INTS("pads", sliding->pads, 2 * count));
    struct value *inputs[] = {tf_to_first(node, x, count + 2), weights};
    return tf_from_first(node, emit_node(node->builder, op, attrs, inputs, weights ? 2 : 1, 1)[0],
                         count + 2);
}

/* ---- Convolutions ---------------------------------------------------------------------------- */

/* The last two axes of a filter go first, and change places. */
static struct value *emit_weights(struct builder *builder, struct value *filter, int count)
{
    return emit_transpose(builder, filter, (int64_t[]){count + 1, count, 0, 1, 2}, count + 2);
}

static int64_t size_along(const struct value *x, int rank, int axis)
{
    return value_rank(x) == rank ? x->tensor.shape.dims[axis] : DIM_UNKNOWN;
}

/* There are groups if the filter takes fewer channels than there are. */
static bool lower_conv(struct tf_node *node)
{
    struct sliding sliding = read_sliding(node, 0);
    int rank = sliding.count + 2;
    int64_t groups = dim_div(size_along(node->in[0], rank, sliding.first == 1 ? rank - 1 : 1),
                             size_along(node->in[1], rank, rank - 2));
    node->out[0] = emit_sliding(node, "Conv", &sliding, ATTR_INT("group", max_i64(groups, 1)),
                                node->in[0], emit_weights(node->builder, node->in[1], rank - 2));
    return true;
}

static bool lower_depthwise(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct sliding sliding = read_sliding(node, 0);
    struct value *filter = node->in[1];
    int64_t channels = size_along(filter, 4, 2);
    if (!dim_is_constant(channels))
        return builder_refuse(builder, "the shape of its filter must be known at load");
    filter = emit_reshape(builder, filter,
                          VALUES(emit_dims(builder, filter, 0, 2), emit_int(builder, 1),
                                 emit_span(builder, filter, 2, 4)));
    node->out[0] = emit_sliding(node, "Conv", &sliding, ATTR_INT("group", channels), node->in[0],
                                emit_weights(builder, filter, 2));
    return true;
}

/* The size that windows at each of `steps` places cover. */
static struct value *emit_covered(struct builder *builder, const struct sliding *sliding, int i,
                                  struct value *steps, int64_t reach)
{
    struct value *spread = emit_by(builder, "Mul", steps, (double)sliding->strides[i]);
    return emit(builder, "Add", spread, emit_int(builder, reach - sliding->strides[i]));
}

/*
 * The inputs are the output's shape, the filter and x. What the windows cover is cropped by the
 * padding that the output would get. Where that is not known at load, a Slice follows.
 */
static bool lower_conv_transpose(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct sliding sliding = read_sliding(node, 0);
    int count = sliding.count, rank = count + 2;
    int skipped = size_along(node->in[0], 1, 0) == count ? 0 : sliding.first;
    struct value *starts[MOST_SPATIAL] = {0}, *sizes[MOST_SPATIAL];
    int64_t extra[MOST_SPATIAL];
    for (int i = 0; i < count; i++) {
        int64_t kernel = size_along(node->in[1], rank, i), stride = sliding.strides[i];
        if (kernel < 1 || kernel > INT32_MAX)
            return builder_refuse(builder, "the shape of its filter must be known at load");
        int64_t reach = (kernel - 1) * sliding.dilations[i] + 1;
        struct value *steps = emit_dim(builder, node->in[2], sliding.first + i);
        sizes[i] = emit_element(builder, node->in[0], skipped + i);
        int64_t spare = dim_add(dim_sub(dim_mul(known_dim(steps), stride), known_dim(sizes[i])),
                                reach - stride);
        if (dim_is_constant(spare)) {
            int64_t before = sliding.is_same ? max_i64(spare, 0) / 2 : sliding.pads[i];
            sliding.pads[i] = before;
            sliding.pads[count + i] = max_i64(spare - before, 0);
            extra[i] = max_i64(before - spare, 0);
            continue;
        }
        struct value *total =
            emit(builder, "Sub", emit_covered(builder, &sliding, i, steps, reach), sizes[i]);
        starts[i] = sliding.is_same ? emit_by(builder, "Div", emit_by(builder, "Max", total, 0), 2)
                                    : emit_int(builder, sliding.pads[i]);
        sliding.pads[i] = sliding.pads[count + i] = 0;
        extra[i] = stride - 1;
    }
    sliding.is_same = false;
    struct value *y =
        emit_sliding(node, "ConvTranspose", &sliding, ATTR_INTS("output_padding", extra, count),
                     node->in[2], emit_weights(builder, node->in[1], count));
    for (int i = 0; i < count; i++)
        if (starts[i])
            y = emit_slice(builder, y, sliding.first + i, starts[i],
                           emit(builder, "Add", starts[i], sizes[i]));
    node->out[0] = y;
    return true;
}

/* ---- Poolings and patches -------------------------------------------------------------------- */

static bool lower_pool(struct tf_node *node)
{
    bool has_inputs = node->op->least_inputs > 1;
    struct sliding sliding = read_sliding(node, has_inputs ? 2 : 0);
    int64_t kernel[MOST_SPATIAL] = {0};
    read_spatial(node, &sliding, "ksize", has_inputs, kernel);
    node->out[0] =
        emit_sliding(node, node->op->onto, &sliding,
                     ATTR_INTS("kernel_shape", kernel, sliding.count), node->in[0], NULL);
    return true;
}

/* Our indices count through an image with its channels first, and TensorFlow's with them last. */
static bool lower_pool_with_indices(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct sliding sliding = read_sliding(node, 0);
    int64_t kernel[MOST_SPATIAL] = {0};
    read_spatial(node, &sliding, "ksize", 0, kernel);
    const struct attr *attrs =
        ATTRS(ATTR_INTS("kernel_shape", kernel, 2), ATTR_INTS("strides", sliding.strides, 2),
              ATTR_STRING("auto_pad", sliding.is_same ? "SAME_UPPER" : "VALID"));
    struct value *x = node->in[0];
    struct value **pooled =
        emit_node(builder, "MaxPool", attrs, VALUES(tf_to_first(node, x, 4)), 2);
    struct value *index = tf_from_first(node, pooled[1], 4), *channels = emit_dim(builder, x, 3);
    struct value *pixel = emit(builder, "Mod", index, emit_span(builder, x, 1, 3));
    struct value *place = emit(builder, "Add", emit(builder, "Mul", pixel, channels),
                               emit_count_to(builder, channels));
    if (tf_bool(node, "include_batch_in_index", false)) {
        struct value *within = emit(builder, "Mod", index, emit_span(builder, x, 1, 4));
        place = emit(builder, "Add", place, emit(builder, "Sub", index, within));
    }
    node->out[0] = tf_from_first(node, pooled[0], 4);
    node->out[1] = emit_cast(builder, place, tf_type(node, "Targmax", DTYPE_I64));
    return true;
}

/* Makes two axes of one: the windows' places, and their taps. */
static struct value *emit_windows(struct builder *builder, struct value *x,
                                  const struct sliding *sliding, int i, int64_t kernel)
{
    int64_t stride = sliding->strides[i], reach = (kernel - 1) * sliding->dilations[i] + 1;
    struct value *size = emit_dim(builder, x, 1 + i), *zero = emit_int(builder, 0);
    struct value *room =
        emit(builder, "Add", size, emit_int(builder, stride - (sliding->is_same ? 1 : reach)));
    struct value *steps = emit_by(builder, "Div", room, (double)stride);
    if (sliding->is_same) {
        struct value *total =
            emit(builder, "Sub", emit_covered(builder, sliding, i, steps, reach), size);
        total = emit(builder, "Max", total, zero);
        struct value *before = emit_by(builder, "Div", total, 2);
        struct value *pads =
            emit_concat(builder, 0, VALUES(before, emit(builder, "Sub", total, before)));
        x = emit(builder, "Pad", x, pads, NULL, emit_int(builder, 1 + i));
    }
    struct value *places = emit_by(builder, "Mul", emit_count_to(builder, steps), (double)stride);
    struct value *taps = emit_by(builder, "Mul", emit_count_to(builder, emit_int(builder, kernel)),
                                 (double)sliding->dilations[i]);
    places = emit(builder, "Add", emit_unsqueeze(builder, places, INTS(1)), taps);
    return emit_gather(builder, x, places, 1 + i);
}

static bool lower_patches(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct sliding sliding = read_sliding(node, 0);
    int64_t kernel[MOST_SPATIAL] = {0};
    read_spatial(node, &sliding, "ksizes", 0, kernel);
    struct value *x = node->in[0];
    for (int i = 1; i >= 0; i--)
        x = emit_windows(builder, x, &sliding, i, kernel[i]);
    x = emit_transpose(builder, x, INTS(0, 1, 3, 2, 4, 5));
    node->out[0] =
        emit_reshape(builder, x, VALUES(emit_dims(builder, x, 0, 3), emit_span(builder, x, 3, 6)));
    return true;
}

const struct tf_op tf_windows_ops[] = {
    {"Conv2D", lower_conv, 2, .variant = 2},
    {"Conv3D", lower_conv, 2, .variant = 3},
    {"DepthwiseConv2dNative", lower_depthwise, 2, .variant = 2},
    {"Conv2DBackpropInput", lower_conv_transpose, 3, .variant = 2},
    {"Conv3DBackpropInputV2", lower_conv_transpose, 3, .variant = 3},
    {"AvgPool", lower_pool, 1, "AveragePool", 2},
    {"AvgPool3D", lower_pool, 1, "AveragePool", 3},
    {"MaxPool", lower_pool, 1, "MaxPool", 2},
    {"MaxPool3D", lower_pool, 1, "MaxPool", 3},
    {"MaxPoolV2", lower_pool, 3, "MaxPool", 2},
    {"MaxPoolWithArgmax", lower_pool_with_indices, 1, .variant = 2, .outputs = "output argmax"},
    {"ExtractImagePatches", lower_patches, 1, .variant = 2},
    {0},
};
