/* The CPU's convolutions and pooling, against the reference. */
#include "tests/unit/support/sweep.h"

#include <math.h>
#include <string.h>

#define TOLERANCE 3e-6
#define WINOGRAD_TOLERANCE 1e-5

/* For layers whose kernel depends on the instruction set. */
#define DIRECT_OR_NOT "@(direct|conv)"

struct layer {
    int rank;
    bool weights_vary;
    int64_t batch, groups, in_channels, out_channels; /* the channels of one group */
    int64_t size[3], kernel[3], strides[3], dilations[3], pads[6];
};

static struct layer square_layer(int64_t size, int64_t kernel, int64_t stride, int64_t in_channels,
                                 int64_t out_channels)
{
    int64_t pad = kernel / 2;
    return (struct layer){2,
                          false,
                          1,
                          1,
                          in_channels,
                          out_channels,
                          {size, size},
                          {kernel, kernel},
                          {stride, stride},
                          {1, 1},
                          {pad, pad, pad, pad}};
}

/* Some windows lie wholly in the padding. */
static struct layer random_layer(struct fixture *f, int64_t most_pad)
{
    struct layer layer = {(int)sweep_pick(f, 1, 2, 2, 2, 3), false, fixture_random(f, 1, 2), 1};
    for (int i = 0; i < layer.rank; i++) {
        bool is_last = i == layer.rank - 1;
        layer.kernel[i] = is_last ? sweep_pick(f, 1, 2, 3, 3, 5, 7) : fixture_random(f, 1, 3);
        layer.strides[i] = sweep_pick(f, 1, 1, 2, 2, 3);
        layer.dilations[i] = sweep_pick(f, 1, 1, 1, 2);
        layer.pads[i] = fixture_random(f, 0, most_pad);
        layer.pads[layer.rank + i] = fixture_random(f, 0, most_pad);
        int64_t least = (layer.kernel[i] - 1) * layer.dilations[i] + 1 - layer.pads[i] -
                        layer.pads[layer.rank + i];
        layer.size[i] = max_i64(least, 1) + fixture_random(f, 0, is_last ? 17 : 2);
    }
    layer.weights_vary = fixture_random(f, 0, 4) == 0;
    return layer;
}

static struct shape input_shape(const struct layer *layer)
{
    struct shape shape = {layer->rank + 2, {layer->batch}};
    for (int i = 0; i < layer->rank; i++)
        shape.dims[1 + i] = layer->size[i];
    shape.dims[layer->rank + 1] = layer->groups * layer->in_channels;
    return shape;
}

#define WINDOW_ATTRS(layer)                                                                  \
    ATTR_INT("channels_last", 1), ATTR_INTS("kernel_shape", (layer)->kernel, (layer)->rank), \
        ATTR_INTS("strides", (layer)->strides, (layer)->rank),                               \
        ATTR_INTS("dilations", (layer)->dilations, (layer)->rank),                           \
        ATTR_INTS("pads", (layer)->pads, 2 * (layer)->rank)

static struct value *emit_conv(struct fixture *f, const struct layer *layer, struct value *x)
{
    struct shape shape = {layer->rank + 2,
                          {layer->groups * layer->out_channels, layer->in_channels}};
    for (int i = 0; i < layer->rank; i++)
        shape.dims[2 + i] = layer->kernel[i];
    struct value *w = layer->weights_vary ? fixture_input(f, &shape) : fixture_constant(f, &shape);
    struct value *y =
        emit_with(&f->builder, "Conv", ATTRS(WINDOW_ATTRS(layer), ATTR_INT("group", layer->groups)),
                  x, w, sweep_optional(f, SHAPE(shape.dims[0])));
    assert_non_null(y->producer);
    sweep_activate(f, y);
    return y;
}

static void check_conv(struct fixture *f, struct layer layer, const char *kernel, int seed)
{
    struct shape shape = input_shape(&layer);
    struct value *y = emit_conv(f, &layer, fixture_input(f, &shape));
    node_set_input(f->builder.graph, y->producer, 3, sweep_optional(f, &y->tensor.shape));
    sweep_check(f, y, kernel, strcmp(kernel, "winograd") == 0 ? WINOGRAD_TOLERANCE : TOLERANCE,
                "seed %d, %s to %s", seed, shape_string(&shape), shape_string(&y->tensor.shape));
}

static void convolution_matches_for_any_window(void **state)
{
    (void)state;
    for (int seed = 0; seed < 200; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct layer layer = random_layer(&f, 3);
        layer.groups = sweep_pick(&f, 1, 1, 1, 2, 3, 6);
        layer.in_channels = sweep_pick(&f, 1, 3, 4, 9);
        layer.out_channels =
            layer.groups > 1 ? sweep_pick(&f, 2, 4, 5, 17) : sweep_pick(&f, 2, 7, 16, 33, 65);
        check_conv(&f, layer, DIRECT_OR_NOT, seed);
    }
}

/* Rows are long enough for whole tiles of either width, and for a last one that moves back. */
static void direct_convolution_matches_for_usual_windows(void **state)
{
    (void)state;
    for (int seed = 0; seed < 240; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        bool is_depthwise = seed % 2;
        int64_t kernel = is_depthwise ? sweep_pick(&f, 3, 3, 5, 7) : 3;
        struct layer layer = square_layer(3, kernel, sweep_pick(&f, 1, 1, 2), 1, 1);
        layer.groups = is_depthwise ? sweep_pick(&f, 3, 16, 20, 33) : sweep_pick(&f, 1, 1, 2, 5, 9);
        if (!is_depthwise) {
            layer.in_channels = layer.groups > 1 ? sweep_pick(&f, 1, 2, 3, 4, 8, 16, 19) : 3;
            layer.out_channels = layer.groups > 1 ? sweep_pick(&f, 2, 3, 4, 8, 11, 16)
                                                  : sweep_pick(&f, 2, 16, 24, 32, 50);
        }
        layer.dilations[1] = is_depthwise ? sweep_pick(&f, 1, 1, 2, 3) : 1;
        layer.size[1] = fixture_random(&f, 7, 18) * layer.strides[1] * layer.dilations[1] +
                        fixture_random(&f, 0, 2);
        for (int end = 1; end < 4; end += 2)
            layer.pads[end] = kernel / 2 * layer.dilations[1] + sweep_pick(&f, 0, 0, 0, 0, -1, 1);
        layer.weights_vary = seed % 7 == 0;
        check_conv(&f, layer, is_depthwise ? "depthwise" : DIRECT_OR_NOT, seed);
    }
}

static void convolution_matches_across_blocks_and_cores(void **state)
{
    (void)state;
    struct layer grouped = square_layer(24, 5, 1, 5, 18);
    grouped.groups = 8;
    struct layer dilated = square_layer(14, 3, 1, 70, 70), deep = square_layer(5, 3, 1, 530, 9);
    for (int i = 0; i < 4; i++) {
        dilated.dilations[i % 2] = dilated.pads[i] = 9;
        deep.dilations[i % 2] = deep.pads[i] = 4 + i % 2 * 2;
    }
    dilated.batch = 2;
    const struct layer layers[] = {
        dilated,
        deep,
        square_layer(50, 7, 2, 3, 20),
        square_layer(5, 3, 2, 70, 70),
        square_layer(3, 3, 2, 601, 17),
        square_layer(9, 1, 2, 530, 130),
        square_layer(25, 1, 1, 16, 96),
        grouped,
    };
    for (int i = 0; i < COUNT_OF(layers); i++) {
        struct fixture f;
        fixture_start(&f, i);
        check_conv(&f, layers[i], DIRECT_OR_NOT, i);
    }
}

/* Small images get tiles of 2 and large ones tiles of 4; the last cases have several blocks. */
static void winograd_matches(void **state)
{
    (void)state;
    static const struct {
        int64_t batch, height, width, in_channels, out_channels;
    } cases[] = {
        {1, 10, 10, 40, 48}, {2, 9, 10, 49, 41},  {1, 11, 9, 35, 70}, {1, 20, 20, 32, 32},
        {1, 19, 21, 17, 33}, {1, 18, 23, 24, 66}, {1, 3, 70, 40, 40}, {9, 21, 23, 16, 24},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct fixture f;
        fixture_start(&f, i);
        struct layer layer =
            square_layer(cases[i].height, 3, 1, cases[i].in_channels, cases[i].out_channels);
        layer.batch = cases[i].batch;
        layer.size[1] = cases[i].width;
        layer.pads[i % 4] = i % 3 ? 1 + i % 3 * (i % 2) : 0;
        check_conv(&f, layer, "winograd", i);
    }
}

static void grouped_winograd_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 12; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct layer layer =
            square_layer(23 + seed % 2, 3, 1, sweep_pick(&f, 24, 35), sweep_pick(&f, 24, 32, 70));
        layer.groups = 2 + seed % 3;
        layer.batch = 1 + seed / 9;
        struct shape shape = input_shape(&layer);
        struct value *y = emit_conv(&f, &layer, fixture_input(&f, &shape));
        node_set_input(f.builder.graph, y->producer, 3, sweep_optional(&f, &y->tensor.shape));
        if (seed % 4 == 0)
            tensor_set(&f.inputs[0], fixture_random(&f, 0, shape_count(&shape) - 1), NAN);
        sweep_check(&f, y, "winograd", WINOGRAD_TOLERANCE, "seed %d", seed);
    }
}

/* Where there is one, a huge or infinite pixel sends its tiles the direct way. */
static void strided_winograd_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 12; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct layer layer =
            square_layer(23, 3, 2, sweep_pick(&f, 96, 101), sweep_pick(&f, 96, 130));
        layer.batch = 1 + seed % 2;
        layer.size[1] = 27 + seed % 2;
        layer.pads[seed % 2] = seed % 3 > 0;
        struct shape shape = input_shape(&layer);
        struct value *y = emit_conv(&f, &layer, fixture_input(&f, &shape));
        for (int i = 0; seed >= 6 && i < 8; i++)
            tensor_set(&f.inputs[0], fixture_random(&f, 0, shape_count(&shape) - 1),
                       seed % 2 ? INFINITY : 1e30);
        sweep_check(&f, y, "winograd", WINOGRAD_TOLERANCE, "seed %d", seed);
    }
}

static void depthwise_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 200; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct layer layer = seed % 50
                                 ? random_layer(&f, 4)
                                 : square_layer(30, 3 + seed / 100 * 2, 1 + seed / 50 % 2, 0, 0);
        layer.groups = sweep_pick(&f, 1, 3, 8, 15, 16, 17, 40);
        layer.in_channels = layer.out_channels = 1;
        check_conv(&f, layer, "depthwise", seed);
    }
}

/* The result may take the residual's memory, but not if that is the input's as well. */
static void residuals_survive_being_overwritten(void **state)
{
    (void)state;
    for (int seed = 0; seed < 8; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct layer layer =
            seed & 1 ? square_layer(4, 1, 1, 520, 520) : square_layer(9, 3, 1, 1, 1);
        layer.groups = seed & 1 ? 1 : 20;
        struct shape shape = input_shape(&layer);
        struct value *x = emit(&f.builder, "Neg", fixture_input(&f, &shape));
        struct value *residual = seed & 2 ? x : emit(&f.builder, "Abs", x);
        struct value *y = emit_conv(&f, &layer, x);
        node_set_input(f.builder.graph, y->producer, 3, residual);
        graph_add_output(f.builder.graph, emit(&f.builder, "Neg", y));
        sweep_check(&f, y, seed & 1 ? "conv" : "depthwise", TOLERANCE, "seed %d", seed);
    }
}

static void pooling_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 200; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct layer layer = seed < 2 ? square_layer(40, 3, 2, 0, 0) : random_layer(&f, 1);
        layer.in_channels = sweep_pick(&f, 1, 7, 16, 33, 64, 70);
        struct shape shape = input_shape(&layer);
        struct value *x = fixture_input(&f, &shape);
        tensor_set(&f.inputs[0], fixture_random(&f, 0, shape_count(&shape) - 1), NAN);
        bool is_max = seed % 2;
        const struct attr *attrs =
            ATTRS(WINDOW_ATTRS(&layer), ATTR_INT("ceil_mode", fixture_random(&f, 0, 1)),
                  is_max ? (struct attr){0} : ATTR_INT("count_include_pad", seed / 2 % 2));
        struct value *y = emit_with(&f.builder, is_max ? "MaxPool" : "AveragePool", attrs, x);
        sweep_check(&f, y, "pool", is_max ? 0 : TOLERANCE, "seed %d, %s", seed,
                    shape_string(&shape));
    }
}

static struct value *emit_constant_conv(struct fixture *f, struct value *x, struct layer layer)
{
    layer.weights_vary = false;
    struct value *y = emit_conv(f, &layer, x);
    node_set_input(f->builder.graph, y->producer, 2,
                   fixture_constant(f, SHAPE(layer.groups * layer.out_channels)));
    return y;
}

/* The images are just large enough to be fused, and wide enough to need several strips. */
static void strips_match_the_layers_that_they_join(void **state)
{
    (void)state;
    for (int seed = 0; seed < 27; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        bool has_first = seed % 3 != 1, has_last = seed % 3 != 2;
        int64_t channels = sweep_pick(&f, 65, 80),
                stride = has_first ? sweep_pick(&f, 1, 2, 2, 3) : 1;
        struct layer middle = square_layer(0, sweep_pick(&f, 2, 3, 3, 5), stride, 1, 1);
        middle.groups = channels;
        if (seed >= 18) {
            channels = 64;
            middle = square_layer(0, 3, 2, 64 >> seed % 4 * 2, 64 >> seed % 4 * 2);
            middle.groups = channels / middle.in_channels;
        }
        middle.dilations[0] = seed < 18 ? sweep_pick(&f, 1, 1, 2) : 1;
        middle.pads[0] = fixture_random(&f, 0, 3);
        struct value *y = fixture_input(
            &f, SHAPE(1 + seed / 12 % 2, 15, seed < 18 ? 131 : 460, has_first ? 2 : channels));
        if (has_first)
            y = emit_constant_conv(&f, y, square_layer(0, seed % 2 ? 3 : 1, 1, 2, channels));
        if (seed % 4 || seed >= 18)
            y = emit_constant_conv(&f, y, middle);
        else
            y = emit_with(&f.builder, seed % 8 ? "MaxPool" : "AveragePool",
                          ATTRS(WINDOW_ATTRS(&middle)), y);
        if (has_last) {
            y = emit_constant_conv(&f, y, square_layer(0, 1, 1, channels, 5));
            node_set_input(f.builder.graph, y->producer, 3, sweep_optional(&f, &y->tensor.shape));
        }
        sweep_check_optimized(&f, y, "Strips", TOLERANCE, "seed %d", seed);
    }
}

/* Parts come from each kernel that can write in place, and from those that must be copied. */
static void results_are_made_inside_their_concat(void **state)
{
    (void)state;
    for (int seed = 0; seed < 8; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *builder = &f.builder;
        struct layer grouped = square_layer(0, 1, 1, 8, 3), pool = square_layer(0, 3, 1, 0, 0);
        grouped.groups = 4;
        struct value *x = fixture_input(&f, SHAPE(1 + seed % 2, 20, seed < 7 ? 20 : 160, 32));
        struct value *pooled = emit_with(builder, "MaxPool", ATTRS(WINDOW_ATTRS(&pool)), x);
        struct value *parts[] = {
            fixture_constant(&f, SHAPE(1 + seed % 2, 20, x->tensor.shape.dims[2], 1)),
            emit_constant_conv(&f, x, square_layer(0, 1, 1, 32, 7)),
            emit_constant_conv(&f, x, square_layer(0, seed < 2 ? 3 : 1, 1, 32, seed < 2 ? 32 : 2)),
            emit_constant_conv(&f, x, grouped),
            emit_constant_conv(&f, pooled, square_layer(0, 1, 1, 32, 5)),
            x,
        };
        if (seed == 2)
            node_set_input(builder->graph, parts[1]->producer, 3,
                           fixture_input(&f, &parts[1]->tensor.shape));
        if (seed == 3)
            parts[5] = parts[1];
        if (seed == 4 || seed == 5)
            graph_add_output(builder->graph, seed == 4 ? parts[1] : emit(builder, "Neg", parts[1]));
        struct value *whole =
            emit_node(builder, "Concat", ATTRS(ATTR_INT("axis", 3)), parts, COUNT_OF(parts), 1)[0];
        sweep_check_optimized(&f, seed == 6 ? whole : emit(builder, "Neg", whole),
                              seed == 7 ? "*Strips*" : "*Concat*", WINOGRAD_TOLERANCE, "seed %d",
                              seed);
    }
}

/* Each kernel that can read some columns of a wider image does, beside one that cannot. */
static void parts_are_read_inside_their_whole(void **state)
{
    (void)state;
    for (int seed = 0; seed < 48; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *builder = &f.builder;
        struct layer depthwise = square_layer(0, 3, 1, 1, 1), pool = square_layer(0, 3, 1, 0, 0);
        depthwise.groups = 24;
        struct layer readers[] = {depthwise, square_layer(0, 1, 1, 24, 24),
                                  square_layer(0, 3, 1, 24, 24), square_layer(0, 5, 1, 24, 24),
                                  square_layer(0, 3, 1, 24, 9)};
        struct value *x = emit(builder, "Neg", fixture_input(&f, SHAPE(2, 18, 21, 53)));
        struct value *part =
            seed % 3 == 0   ? emit_node(builder, "Split", ATTRS(ATTR_INT("axis", 3)),
                                        VALUES(x, emit_ints(builder, INTS(29, 24))), 2)[1]
            : seed % 3 == 1 ? emit(builder, "Slice", x, emit_ints(builder, INTS(5)),
                                   emit_ints(builder, INTS(29)), emit_ints(builder, INTS(3)))
                            : emit_constant_conv(&f, x, square_layer(0, 1, 1, 53, 24));
        /* This would overwrite the whole, were the part not still to be read. */
        graph_add_output(builder->graph, emit(builder, "Softmax", emit(builder, "Softmax", x)));
        int reader = seed / 3 % 8;
        struct value *read =
            reader < COUNT_OF(readers) ? emit_constant_conv(&f, part, readers[reader])
            : reader == 5 ? emit_with(builder, "MaxPool", ATTRS(WINDOW_ATTRS(&pool)), part)
            : reader == 6 ? emit(builder, "Abs", part)
                          : part;
        struct value *whole = emit_with(builder, "Concat", ATTRS(ATTR_INT("axis", 3)), part, read);
        struct value *y = emit(builder, "Softmax", emit(builder, "Softmax", whole));
        if (seed >= 24)
            graph_add_output(builder->graph, emit_constant_conv(&f, part, depthwise));
        sweep_check_optimized(&f, y, "*Concat*", WINOGRAD_TOLERANCE, "seed %d", seed);
    }
}

static void transposed_convolutions_become_convolutions(void **state)
{
    (void)state;
    for (int seed = 0; seed < 120; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int rank = 1 + seed % 3;
        int64_t groups = rank < 3 ? fixture_random(&f, 1, 3) : 1, strides[3], pads[6], extra[3];
        int64_t dilations[3];
        struct shape x = {rank + 2, {2, 3 * groups}},
                     w = {rank + 2, {3 * groups, sweep_pick(&f, 1, 5)}};
        for (int i = 0; i < rank; i++) {
            x.dims[2 + i] = fixture_random(&f, 3, 4);
            w.dims[2 + i] = fixture_random(&f, 1, 4);
            bool has_gaps = seed >= 60 && i == seed / 3 % rank;
            strides[i] = fixture_random(&f, 1, has_gaps ? 4 : w.dims[2 + i]);
            dilations[i] = has_gaps ? fixture_random(&f, 1, 4) : 1;
            extra[i] = fixture_random(&f, 0, strides[i] - 1);
            int64_t cropped = (w.dims[2 + i] - 1) * dilations[i] + 2 * strides[i];
            pads[i] = fixture_random(&f, 0, cropped);
            pads[rank + i] = fixture_random(&f, 0, cropped - pads[i]);
        }
        const struct attr *attrs =
            ATTRS(ATTR_INT("group", groups), ATTR_INTS("strides", strides, rank),
                  ATTR_INTS("pads", pads, 2 * rank), ATTR_INTS("output_padding", extra, rank),
                  ATTR_INTS("dilations", dilations, rank));
        struct value *input = fixture_input(&f, &x), *weights = fixture_constant(&f, &w);
        struct value *y = emit_with(&f.builder, "ConvTranspose", attrs, input, weights,
                                    sweep_optional(&f, SHAPE(groups * w.dims[1])));
        sweep_check_optimized(&f, y, "!(*ConvTranspose*)", TOLERANCE, "seed %d", seed);
    }
}

static void a_transposed_convolution_does_not_compute_what_it_crops(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 0);
    const struct attr *attrs =
        ATTRS(ATTR_INTS("dilations", ((int64_t[]){30000, 30000}), 2),
              ATTR_INTS("pads", ((int64_t[]){30000, 30000, 30000, 30000}), 4));
    struct value *x = fixture_input(&f, SHAPE(1, 4, 8, 8)),
                 *w = fixture_constant(&f, SHAPE(4, 4, 3, 3));
    sweep_check_rewritten(&f, emit_with(&f.builder, "ConvTranspose", attrs, x, w),
                          "Transpose Conv Transpose", TOLERANCE, "a dilation of 30000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolution_matches_for_any_window),
        cmocka_unit_test(convolution_matches_across_blocks_and_cores),
        cmocka_unit_test(winograd_matches),
        cmocka_unit_test(grouped_winograd_matches),
        cmocka_unit_test(strided_winograd_matches),
        cmocka_unit_test(depthwise_matches),
        cmocka_unit_test(direct_convolution_matches_for_usual_windows),
        cmocka_unit_test(parts_are_read_inside_their_whole),
        cmocka_unit_test(residuals_survive_being_overwritten),
        cmocka_unit_test(pooling_matches),
        cmocka_unit_test(strips_match_the_layers_that_they_join),
        cmocka_unit_test(results_are_made_inside_their_concat),
        cmocka_unit_test(transposed_convolutions_become_convolutions),
        cmocka_unit_test(a_transposed_convolution_does_not_compute_what_it_crops),
    };
    return cmocka_run_group_tests(tests, sweep_setup, sweep_teardown);
}
