/*
 * IntegerConv with a group and a filter for each channel, in one or two dimensions. Less its zero
 * point, a weight may need nine bits. The filter is then cut into pieces that fit in eight.
 */
#include "engine/cpu/narrow/int8.h"
#include "engine/cpu/parallel.h"

#include <stdlib.h>

_Static_assert(3 * MOST_DEPTHWISE_HEIGHT <= SLIDE_MAX_LINES, "a filter may have three pieces");

/* A block has about this many pixels, to pay for its start. */
enum { BLOCK_PIXELS = 200 };

struct layer {
    const struct dots *dots;
    const struct narrow_routines *narrow;
    const struct routines *routines;
    int64_t channels, height, width, pieces;
    int64_t panel_width, panel_bytes;
    char *weights;
    int32_t *w_sums;
};

static bool accepts(const struct node *node)
{
    const struct shape *w = node_is(node, "IntegerConv") ? conv_window_shape(node) : NULL;
    return w && attr_int(node, "group") > 1 && groups_suit_integers(node) &&
           value_is_constant(node->inputs[LAYER_W]);
}

/* ---- The weights ----------------------------------------------------------------------------- */

static int64_t centered(const struct layer *layer, const struct node *node, int64_t index)
{
    const struct value *zeros = node->inputs[LAYER_W_ZERO];
    int64_t channel = index / (layer->height * layer->width);
    return tensor_get_int(&node->inputs[LAYER_W]->tensor, index) -
           (zeros ? tensor_get_int(&zeros->tensor, channel % tensor_count(&zeros->tensor)) : 0);
}

/* Interleaving deals out a panel's channels four at a time, to its four vectors in turn. */
static void put_weight(const struct layer *layer, int64_t channel, int64_t line, int64_t tap,
                       int64_t weight)
{
    int64_t place = channel % layer->panel_width;
    int64_t vector = (line / WORD_BYTES * layer->width + tap) * 4 + place / 4 % 4;
    char *panel = layer->weights + channel / layer->panel_width * layer->panel_bytes;
    panel[vector * layer->panel_width + (place / 16 * 4 + place % 4) * WORD_BYTES +
          line % WORD_BYTES] = (char)weight;
}

static void pack(const struct layer *layer, const struct node *node)
{
    int64_t taps = layer->height * layer->width;
    for (int64_t i = 0; i < layer->channels * taps; i++) {
        int64_t left = centered(layer, node, i);
        layer->w_sums[i / taps] += (int32_t)left;
        for (int64_t line = i % taps / layer->width; left != 0; line += layer->height) {
            int64_t piece = clamp_i64(left, INT8_MIN, INT8_MAX);
            put_weight(layer, i / taps, line, i % layer->width, piece);
            left -= piece;
        }
    }
}

static bool prepare(struct preparation *preparation)
{
    const struct node *node = preparation->node;
    const struct backend *backend = preparation->backend;
    const struct shape *w = &node->inputs[LAYER_W]->tensor.shape;
    struct layer *layer = arena_new(preparation->arena, struct layer, 1);
    *layer = (struct layer){byte_dots_of(backend),
                            narrow_routines_of(backend),
                            routines_of(backend),
                            w->dims[0],
                            shape_span(w, 2, w->rank - 1),
                            w->dims[w->rank - 1],
                            1};
    preparation->state = layer;
    for (int64_t i = 0; i < shape_count(w); i++) {
        int64_t weight = centered(layer, node, i);
        layer->pieces = max_i64(layer->pieces, div_up(llabs(weight), INT8_MAX + (weight < 0)));
    }
    layer->panel_width = (int64_t)layer->dots->lanes * WORD_BYTES;
    layer->panel_bytes =
        round_up(layer->pieces * layer->height, WORD_BYTES) * layer->width * layer->panel_width;

    int64_t weight_bytes = div_up(layer->channels, layer->panel_width) * layer->panel_bytes;
    int64_t words = weight_bytes / WORD_BYTES + layer->channels;
    const char *layout =
        arena_printf(preparation->arena, "lines less %p", (void *)node->inputs[LAYER_W_ZERO]);
    bool is_new;
    if (!(layer->weights = (char *)pack_floats(preparation, LAYER_W, layout, 0, words, &is_new)))
        return false;
    layer->w_sums = (int32_t *)(layer->weights + weight_bytes);
    if (is_new) {
        memset(layer->weights, 0, words * WORD_BYTES);
        pack(layer, node);
    }
    return true;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* An item is some lines of one image, for one panel. */
struct job {
    const struct layer *layer;
    struct slide_block whole;
    int64_t panels, block_lines, blocks; /* of an image */
};

static void run_items(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct job *job = context;
    const struct layer *layer = job->layer;
    struct slide_block block = job->whole;
    for (int64_t item = begin; item < end; item++) {
        int64_t panel = item % job->panels, column = panel * layer->panel_width;
        int64_t image = item / job->panels / job->blocks;
        block.first_line = item / job->panels % job->blocks * job->block_lines;
        block.end_line = min_i64(block.first_line + job->block_lines, block.high.output);
        block.columns = min_i64(layer->panel_width, layer->channels - column);
        block.image = job->whole.image +
                      image * block.high.input * block.wide.input * layer->channels + column;
        block.weights = layer->weights + panel * layer->panel_bytes;
        dot_output_at(&block.output, &job->whole.output,
                      (image * block.high.output + block.first_line) * block.wide.output, column);
        layer->dots->slide(&block);
        dot_output_activate(&block.output, layer->routines,
                            (block.end_line - block.first_line) * block.wide.output, block.columns);
    }
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct window *window = arena_new(plan->arena, struct window, 1);
    window_of_conv(call, window);
    *window = window_in_3d(window);
    plan->params = window;
}

static bool run(const struct call *call)
{
    const struct layer *layer = call->state;
    const struct window *window = call->params;
    struct job job = {layer,
                      {window->axes[HEIGHT], window->axes[WIDTH], layer->channels, layer->pieces,
                       .image = call->in[LAYER_X]->data}};
    struct slide_block *whole = &job.whole;
    struct staging staging = integer_staging(call, layer->narrow);
    int64_t line_bytes = whole->wide.input * layer->channels + layer->panel_width;
    uint8_t *padding = call_scratch(call, line_bytes, 1);
    /* The last word of the channels may reach past the end of the input. */
    bool needs_copy = staging.convert || layer->channels % WORD_BYTES;
    if (!padding || (needs_copy && !(whole->image = dot_staged_input(call, &staging))) ||
        !integer_output(call, layer->w_sums, &whole->output))
        return false;
    whole->padding = memset(padding, staging.fill, line_bytes);

    job.panels = div_up(layer->channels, layer->panel_width);
    job.blocks = div_up(whole->high.output, div_up(BLOCK_PIXELS, whole->wide.output));
    job.block_lines = div_up(whole->high.output, job.blocks);
    double cost = (double)(job.block_lines * whole->wide.output) * (double)layer->panel_bytes / 16;
    parallel_arithmetic(call->team, window->batch * job.blocks * job.panels, cost, run_items, &job);
    return true;
}

const struct kernel cpu_int8_depthwise = {"int8-depthwise",     accepts, prepare, plan, run,
                                          INPUT(LAYER_RESIDUAL)};
