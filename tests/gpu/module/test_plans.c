/* The real cuDNN plans the convolutions and the attention of well-known networks, for three cards.
 */
#include "engine/cuda/libraries/compiled_attention.h"
#include "engine/cuda/libraries/conv_engines.h"
#include "engine/cuda/stream.h"
#include "tests/gpu/module/rig.h"

#include <inttypes.h>
#include <string.h>

/*
 * What cuDNN is asked to fuse. Any other activation is a kernel of ours, and takes the bias along.
 */
enum ending { BARE, BIAS, RELU, RESIDUAL, RESIDUAL_RELU };

struct layer {
    int64_t size, in_channels, out_channels, kernel, stride, ending;
};

static struct layer layers[128];
static int layer_count;

/* Returns the size of the output. */
static int64_t add(struct layer layer)
{
    int known = 0;
    while (known < layer_count && memcmp(&layers[known], &layer, sizeof layer) != 0)
        known++;
    assert_true(known < COUNT_OF(layers));
    layers[known] = layer;
    layer_count += known == layer_count;
    return div_up(layer.size, layer.stride);
}

static void add_resnet50(void)
{
    int64_t size = add((struct layer){224, 3, 64, 7, 2, RELU}) / 2, channels = 64;
    for (int stage = 0; stage < 4; stage++) {
        for (int block = 0; block < 2; block++) {
            int64_t narrow = 64 << stage, stride = stage > 0 && block == 0 ? 2 : 1;
            if (block == 0) {
                add((struct layer){size, channels, 4 * narrow, 1, stride, BIAS});
                add((struct layer){size, channels, 4 * narrow, 1, stride, RESIDUAL_RELU});
            }
            add((struct layer){size, channels, narrow, 1, 1, RELU});
            size = add((struct layer){size, narrow, narrow, 3, stride, RELU});
            add((struct layer){size, narrow, channels = 4 * narrow, 1, 1, RESIDUAL_RELU});
        }
    }
}

struct section {
    int64_t expansion, channels, blocks, stride;
};

/* The depthwise convolutions between these run on a kernel of ours. */
static void add_inverted_residuals(const struct section stages[7], bool is_squeezed)
{
    int64_t size = add((struct layer){224, 3, 32, 3, 2, BARE}), channels = 32;
    for (const struct section *stage = stages; stage < stages + 7; stage++) {
        for (int block = 0; block < stage->blocks; block++) {
            int64_t wide = channels * stage->expansion;
            if (wide > channels)
                add((struct layer){size, channels, wide, 1, 1, BARE});
            size = block == 0 ? size / stage->stride : size;
            if (is_squeezed) {
                add((struct layer){1, wide, channels / 4, 1, 1, BARE});
                add((struct layer){1, channels / 4, wide, 1, 1, BARE});
            }
            add((struct layer){size, wide, channels = stage->channels, 1, 1,
                               block ? RESIDUAL : BIAS});
        }
    }
    add((struct layer){size, channels, 1280, 1, 1, BARE});
}

static struct conv_problem problem_of(const struct layer *layer, enum precision precision)
{
    int64_t pad = layer->kernel == layer->stride ? 0 : layer->kernel / 2;
    struct window_axis axis = {
        layer->size, div_up(layer->size, layer->stride), layer->kernel, layer->stride, 1, pad, pad};
    struct window window = {2, true, 1, layer->in_channels, layer->out_channels, 1, {axis, axis}};
    struct conv_problem problem =
        conv_problem_of(&window, rig_dtype(precision), precision == PRECISION_TF32);
    problem.has_bias = layer->ending != BARE;
    problem.has_residual = layer->ending >= RESIDUAL;
    problem.has_relu = layer->ending == RELU || layer->ending == RESIDUAL_RELU;
    return problem;
}

/* Whether there is an engine that can be planned, and if so which. */
static bool plans(struct stream *stream, const struct conv_problem *problem, int64_t batch,
                  const struct algorithm *only, struct algorithm *found)
{
    void *operands[CONV_OPERANDS];
    for (int i = 0; i < CONV_OPERANDS; i++)
        operands[i] = (char *)stream->workspace + 256 * i;
    struct offer *offer = conv_engines_ask(stream->cudnn, problem, batch, only, &(struct error){0});
    bool has_planned = false;
    for (int i = 0; offer && i < offer->count && !has_planned; i++) {
        has_planned = conv_engines_launch(offer, i, operands, stream->workspace) == 0;
        *found = offer->algorithms[i];
    }
    if (offer)
        offer->free(offer);
    return has_planned;
}

static void every_convolution_has_an_engine(void **state)
{
    (void)state;
    static const struct section mobilenet_v2[] = {{1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2},
                                                  {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2},
                                                  {6, 320, 1, 1}};
    static const struct section efficientnet_b0[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 40, 2, 2},
                                                     {6, 80, 3, 2}, {6, 112, 3, 1}, {6, 192, 4, 2},
                                                     {6, 320, 1, 1}};
    add_resnet50();
    add_inverted_residuals(mobilenet_v2, false);
    add_inverted_residuals(efficientnet_b0, true);
    add((struct layer){224, 3, 768, 16, 16, BIAS}); /* ViT's patches */

    machine.skips_convolving = true;
    struct stream *stream = cuda_streams.open(rig_gpu(0)->backend, &(struct error){0});
    assert_non_null(stream);
    /* A T4 has only the first two. Each layer is tried on each card, in a precision by turns. */
    static const enum precision precisions[] = {PRECISION_FP32, PRECISION_FP16, PRECISION_TF32,
                                                PRECISION_BF16};
    static const int capabilities[] = {90, 90, 90, 90, 80, 75};
    for (int i = 0; i < COUNT_OF(capabilities) * layer_count; i++) {
        int layer = i / COUNT_OF(capabilities), turn = i % COUNT_OF(capabilities);
        machine.capability = capabilities[turn];
        enum precision precision = precisions[(layer + turn) % (machine.capability < 80 ? 2 : 4)];
        struct conv_problem problem = problem_of(&layers[layer], precision);
        bool is_small = (layer / 4 + turn) % 2;
        int64_t batch = is_small ? 1 : 64, nearby = is_small ? 2 : 47;
        struct algorithm best, again;
        if (!plans(stream, &problem, batch, NULL, &best))
            fail_msg("on %d, layer %d has no engine in precision %d", machine.capability, layer,
                     precision);
        if (!plans(stream, &problem, nearby, &best, &again))
            fail_msg("on %d in precision %d, the engine of layer %d does not carry over to %" PRId64
                     " rows",
                     machine.capability, precision, layer, nearby);
        assert_memory_equal(&best, &again, sizeof best);
    }
    cuda_streams.close(stream);
}

static void a_large_stem_needs_a_bounded_workspace(void **state)
{
    (void)state;
    struct stream *stream = cuda_streams.open(rig_gpu(0)->backend, &(struct error){0});
    struct conv_problem stem = problem_of(&(struct layer){640, 3, 32, 3, 2, BARE}, PRECISION_FP32);
    machine.capability = 75;
    assert_true(conv_workspace_bytes(&stem, 32) <= 256 << 20);
    assert_true(plans(stream, &stem, 32, NULL, &(struct algorithm){0}));
    cuda_streams.close(stream);
}

/* With Q, K and V as the thirds of one product. */
static struct attention_problem attention_of(enum dtype dtype, int64_t tokens, int64_t depth,
                                             bool is_masked)
{
    enum { HEADS = 12 };
    struct attention_problem problem = {dtype, HEADS, tokens, tokens, depth, depth, is_masked};
    for (int part = 0; part < ATTENTION_PARTS; part++) {
        int64_t width = (part == ATTENTION_Y ? 1 : 3) * depth * HEADS;
        memcpy(problem.strides[part], (int64_t[]){tokens * width, depth, width},
               sizeof(int64_t[3]));
    }
    return problem;
}

/* cuDNN compiles each, which takes half a second. */
static void attention_is_compiled_from_capability_80_on(void **state)
{
    (void)state;
    static const struct {
        int capability;
        enum dtype dtype;
        int64_t rows, tokens, depth;
        bool is_masked;
    } cases[] = {
        {90, DTYPE_F16, 64, 128, 32, true},  /* MiniLM */
        {90, DTYPE_BF16, 1, 197, 64, false}, /* ViT */
        {80, DTYPE_BF16, 32, 512, 64, true}, /* BERT */
        {80, DTYPE_F16, 1, 197, 64, false},  {75, DTYPE_F16, 64, 128, 32, true},
    };
    struct stream *stream = cuda_streams.open(rig_gpu(0)->backend, &(struct error){0});
    for (int i = 0; i < COUNT_OF(cases); i++) {
        machine.capability = cases[i].capability;
        struct attention_problem problem =
            attention_of(cases[i].dtype, cases[i].tokens, cases[i].depth, cases[i].is_masked);
        struct error error = {0};
        struct offer *offer = attention_compile(stream->cudnn, &problem, cases[i].rows, &error);
        if (!offer != (machine.capability < 80))
            fail_msg("case %d: %s", i, error.message);
        if (offer)
            offer->free(offer);
    }
    cuda_streams.close(stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_convolution_has_an_engine),
        cmocka_unit_test(a_large_stem_needs_a_bounded_workspace),
        cmocka_unit_test(attention_is_compiled_from_capability_80_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
