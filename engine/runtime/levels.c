#include "engine/runtime/levels.h"

#include "engine/runtime/channel.h"
#include "engine/runtime/gpu_module.h"

#include <string.h>

/* For fewer elements, the bytes that are saved do not repay another launch. */
enum { LEAST_ELEMENTS = 4096, TIMINGS = 5 };

static uint64_t bit_of(const struct graph *graph, const struct value *value)
{
    value = value_under_views(value);
    for (int i = 0; value && value->is_input && i < min_i64(graph->input_count, 64); i++)
        if (graph->inputs[i] == value)
            return UINT64_C(1) << i;
    return 0;
}

uint64_t levels_find_gpu_inputs(const struct program *program)
{
    const struct graph *graph = program->graph;
    if (!program->uses_gpu || program->shares_inputs) /* which copies them */
        return 0;
    uint64_t on_gpu = 0, on_host = 0;
    for (const struct unit *unit = program->units; unit < program->units + program->unit_count;
         unit++) {
        const struct node *node = unit->node;
        enum op_flags flags = node->op->flags;
        /* A view that leaves its stage is copied on the host. */
        bool skips_first = flags & OP_READS_SHAPE ||
                           (flags & OP_VIEW && program->stage_count == 1 && !unit->decides_shape);
        for (int i = skips_first; i < node->input_count; i++)
            *(unit_input_gpu(unit, i) ? &on_gpu : &on_host) |= bit_of(graph, node->inputs[i]);
    }
    for (int i = 0; i < graph->sink.input_count; i++)
        on_host |= bit_of(graph, graph->sink.inputs[i]);
    return on_gpu & ~on_host;
}

struct level_table levels_table(const struct image_levels *levels, const struct tensor *input)
{
    const struct shape *shape = &input->shape;
    return (struct level_table){levels->values, dtype_size(input->dtype),
                                shape_span(shape, levels->axis + 1, shape->rank),
                                levels->axis < 0 ? 1 : shape->dims[levels->axis]};
}

void levels_widen(void *to, const uint8_t *from, int64_t count, const struct level_table *table)
{
    for (int64_t i = 0, channel = 0; i < count; channel = (channel + 1) % table->channels) {
        const uint64_t *values = table->values[channel];
        for (int64_t end = min_i64(i + table->run, count); i < end; i++)
            if (table->item_bytes == sizeof(float))
                memcpy((float *)to + i, &values[from[i]], sizeof(float));
            else
                memcpy((char *)to + i * table->item_bytes, &values[from[i]], table->item_bytes);
    }
}

/* ---- The trial ------------------------------------------------------------------------------- */

struct trial {
    struct channel *channel;
    struct level_table table;
    struct tensor levels, values, found;
    struct error error;
};

/* The least of a few, by the device's clock, which also runs while the host fills pinned memory. */
static int64_t time_upload(struct trial *trial, bool of_levels)
{
    const struct stream_functions *functions = trial->channel->functions;
    struct stream *stream = trial->channel->stream;
    struct error *error = &trial->error;
    void *to = trial->channel->arena;
    int64_t least_ns = INT64_MAX;
    for (int i = 0; i < TIMINGS; i++) {
        bool ok = functions->mark(stream, 0, error) &&
                  (of_levels ? functions->upload_levels(stream, to, trial->levels.data,
                                                        tensor_count(&trial->levels), &trial->table,
                                                        error)
                             : functions->upload(stream, to, trial->values.data,
                                                 tensor_bytes(&trial->values), error)) &&
                  functions->mark(stream, 1, error);
        if (!channel_finish(trial->channel, ok, error))
            return -1;
        least_ns = min_i64(least_ns, functions->since_first_ns(stream, 1));
    }
    return least_ns;
}

/* The levels go first, so that the device has not yet been shown the answer. */
static bool compare(struct trial *trial)
{
    struct channel *channel = trial->channel;
    size_t size_bytes = tensor_bytes(&trial->values);
    int64_t levels_ns, values_ns;
    if (!channel_reserve(channel, size_bytes, false, &trial->error) ||
        (levels_ns = time_upload(trial, true)) < 0 ||
        !channel->functions->download(channel->stream, trial->found.data, channel->arena,
                                      size_bytes, &trial->error) ||
        (values_ns = time_upload(trial, false)) < 0)
        return false;
    if (memcmp(trial->found.data, trial->values.data, size_bytes) != 0)
        return error_fail(&trial->error, ERROR_SYSTEM, "the values differ");
    return levels_ns <= values_ns || error_fail(&trial->error, ERROR_UNSUPPORTED, "it is slower");
}

static bool make_up(struct trial *trial, struct arena *arena)
{
    size_t size_bytes = tensor_bytes(&trial->values);
    if (!tensor_make_up(&trial->levels, (struct spread){0, 256}, 0, arena) ||
        !(trial->values.data = arena_alloc(arena, size_bytes, 1)) ||
        !(trial->found.data = arena_alloc(arena, size_bytes, 1)))
        return error_no_memory(&trial->error);
    levels_widen(trial->values.data, trial->levels.data, tensor_count(&trial->levels),
                 &trial->table);
    return true;
}

bool levels_confirm(const struct program *program, const struct image_levels *levels,
                    const struct shape *shape)
{
    if (!levels_reach_gpu(program, levels) || shape_count(shape) < LEAST_ELEMENTS)
        return false;
    const struct unit *unit = program->units;
    while (!unit->gpu)
        unit++;
    struct tensor input = {program->graph->inputs[levels->input]->tensor.dtype, *shape};
    struct trial trial = {NULL, levels_table(levels, &input), {DTYPE_U8, *shape}, input, input};
    struct arena arena = {0};
    bool ok = make_up(&trial, &arena) && channel_open(&trial.channel, unit->gpu, &trial.error) &&
              compare(&trial);
    if (!ok)
        gpu_warn(unit->gpu, GPU_FALLBACK, "normalizing images on the card gives way to the CPU: %s",
                 trial.error.message);
    channels_close(&trial.channel);
    arena_free(&arena);
    return ok;
}
