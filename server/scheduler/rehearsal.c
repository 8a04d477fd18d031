/*
 * Runs each bucket at load. The loading thread does so first, which takes long, and each worker of
 * the GPU then only has to record it. The largest go first, so that one arena holds them all.
 */
#include "server/scheduler/buckets.h"
#include "server/scheduler/texts.h"
#include "server/scheduler/wake.h"

#include <string.h>

struct rehearsal {
    struct queue *queue;
    struct batching *batching;
    struct runner runners[MAX_DEVICES];
    struct text *warnings;
    bool has_warned, has_timed_packing;
    struct error *error;

    /* The bucket in hand. */
    int device;
    const struct model *model;
    struct tensor *inputs;
    struct pack pack;
};

static bool rehearse(struct runner *runner, const struct rehearsal *rehearsal, bool is_recorded,
                     struct error *error)
{
    struct run_options options = {.pack = rehearsal->pack.count ? &rehearsal->pack : NULL};
    return runner_rehearse(runner, rehearsal->model, rehearsal->inputs, options, 1 + is_recorded,
                           error);
}

static bool record(struct runner *runner, const void *rehearsal, struct error *error)
{
    return rehearse(runner, rehearsal, true, error);
}

/* A CPU's workers, which drive a GPU for placed nodes, are too many to keep an arena each. */
static bool run_everywhere(struct rehearsal *rehearsal)
{
    const struct scheduler *scheduler = rehearsal->queue->scheduler;
    for (int i = 0; i < scheduler->device_count; i++) {
        const struct device *device = scheduler->devices[i];
        if (!rehearsal->queue->replicas[i].uses_gpu)
            continue;
        rehearsal->device = i;
        rehearsal->model = rehearsal->queue->replicas[i].model;
        if (!rehearse(&rehearsal->runners[i], rehearsal, false, rehearsal->error))
            return false;
        for (int w = 0; device->gpu && w < device->cores.worker_count; w++)
            if (!wake_for_errand(&device->workers[w], record, rehearsal, rehearsal->error))
                return false;
    }
    return true;
}

static bool is_broken(const struct rehearsal *rehearsal)
{
    return rehearsal->error->code == ERROR_FATAL || rehearsal->error->code == ERROR_SYSTEM;
}

static struct spread spread_of(const struct port *input, bool is_text)
{
    if (is_text || strstr(input->name, "mask"))
        return texts_made_up(input);
    return dtype_in(input->dtype, DTYPES_FLOAT) ? (struct spread){0, 1}
                                                : (struct spread){1.75, 0.75};
}

/* `shapes` has one for each input or, for texts, one for all. `tokens` is 0 for other requests. */
static bool make_up(struct rehearsal *rehearsal, const struct shape *shapes, int64_t rows,
                    int64_t tokens, struct arena *arena)
{
    const struct model_info *info = rehearsal->batching->info;
    rehearsal->pack = (struct pack){0};
    if (!(rehearsal->inputs = arena_new(arena, struct tensor, info->input_count)))
        return false;
    for (int i = 0; i < info->input_count && !info->inputs[i].is_optional; i++) {
        struct tensor *input = &rehearsal->inputs[i];
        *input = (struct tensor){info->inputs[i].dtype, shapes[tokens ? 0 : i]};
        input->shape.dims[0] = rows ?: input->shape.dims[0];
        if (!shape_is_valid(&input->shape) ||
            !tensor_make_up(input, spread_of(&info->inputs[i], tokens), 0, arena))
            return false;
    }
    if (!tokens || !rehearsal->batching->texts->skips_padding)
        return true;
    int64_t *starts = arena_new(arena, int64_t, rows + 1);
    for (int64_t row = 0; starts && row <= rows; row++)
        starts[row] = row;
    if (starts)
        texts_fill_up(starts, shapes, tokens);
    rehearsal->pack = (struct pack){(int)rows, starts};
    return starts;
}

static bool run_bucket(struct rehearsal *rehearsal, const struct shape *shapes, int64_t rows,
                       int64_t tokens)
{
    if (is_broken(rehearsal) || rehearsal->error->code == ERROR_DEADLINE)
        return false;
    struct arena arena = {0};
    bool ok = make_up(rehearsal, shapes, rows, tokens, &arena) ? run_everywhere(rehearsal)
                                                               : error_no_memory(rehearsal->error);
    arena_free(&arena);
    if (ok)
        rehearsal->error->code = ERROR_NONE;
    if (!ok && !is_broken(rehearsal) && !rehearsal->has_warned) {
        text_printf(rehearsal->warnings, "some shapes are not timed or recorded at load: %s\n",
                    rehearsal->error->message);
        rehearsal->has_warned = true;
    }
    return ok;
}

/* The bucket below one of a ladder, or 0. */
static int64_t step_down(const struct batching *batching,
                         int64_t (*bucket_of)(const struct batching *, int64_t), int64_t bucket)
{
    int64_t below = 0;
    while (bucket_of(batching, below + 1) < bucket)
        below = bucket_of(batching, below + 1);
    return below;
}

static void run_tensors(struct rehearsal *rehearsal, const struct shape *shapes)
{
    const struct batching *batching = rehearsal->batching;
    if (batching->rule != ROWS_MERGED)
        run_bucket(rehearsal, shapes, 0, 0);
    for (int64_t rows = batching->rule == ROWS_MERGED ? batching->max_size : 0; rows > 0;
         rows = step_down(batching, bucket_of_rows, rows))
        run_bucket(rehearsal, shapes, rows, 0);
}

static void add_step(void *total_ns, const struct step_profile *step)
{
    if (step->node.gpu && strcmp(step->node.op, "Copy") != 0)
        *(int64_t *)total_ns += step->wall_ns;
}

/* Of the kernels, by the clock of the last GPU that has run them. 0 if they cannot be timed. */
static int64_t time_texts(struct rehearsal *rehearsal, const struct shape *rows, int64_t tokens)
{
    enum { TIMINGS = 3 };
    struct arena arena = {0};
    int64_t least_ns = make_up(rehearsal, rows, rows->dims[0], tokens, &arena) ? INT64_MAX : 0;
    for (int i = 0; least_ns > 0 && i < TIMINGS; i++) {
        int64_t total_ns = 0;
        struct run_options options = {.on_step = add_step, &total_ns, .pack = &rehearsal->pack};
        bool ok = runner_rehearse(&rehearsal->runners[rehearsal->device], rehearsal->model,
                                  rehearsal->inputs, options, 1, rehearsal->error);
        least_ns = ok ? min_i64(least_ns, total_ns) : 0;
    }
    arena_free(&arena);
    return least_ns;
}

/* Once, on the first and so the longest rows, when they are about half padding. */
static void time_packing(struct rehearsal *rehearsal, const struct shape *rows)
{
    struct text_rule *rule = (struct text_rule *)rehearsal->batching->texts;
    int64_t places = shape_count(rows), tokens = bucket_of_tokens(places / 2, places);
    if (!rule->skips_padding || rehearsal->has_timed_packing || tokens == places)
        return;
    rehearsal->has_timed_packing = true;
    int64_t padded_ns = time_texts(rehearsal, rows, places);
    if (padded_ns == 0 || time_texts(rehearsal, rows, tokens) <= padded_ns)
        return;
    rule->skips_padding = false;
    gpu_warn(model_first_gpu(rehearsal->model), GPU_FALLBACK,
             "packing texts gives way to padding them: it is slower");
}

/* From the most tokens that such rows can have down. Returns whether any ran. */
static bool run_token_counts(struct rehearsal *rehearsal, const struct shape *rows,
                             int64_t least_tokens)
{
    int64_t places = shape_count(rows);
    bool has_run = run_bucket(rehearsal, rows, rows->dims[0], places);
    if (has_run)
        time_packing(rehearsal, rows);
    for (int64_t tokens = bucket_of_tokens(least_tokens, places);
         has_run && rehearsal->batching->texts->skips_padding && tokens < places;
         tokens = bucket_of_tokens(tokens + 1, places))
        run_bucket(rehearsal, rows, rows->dims[0], tokens);
    return has_run;
}

/* A length that the model refuses is no bucket: texts above the last that it takes keep their own.
 */
static void run_texts(struct rehearsal *rehearsal, int64_t longest)
{
    struct batching *batching = rehearsal->batching;
    batching->longest_text = longest;
    for (int64_t length = longest, shorter; length > 0; length = shorter) {
        shorter = step_down(batching, bucket_of_length, length);
        bool has_run = false;
        for (int64_t rows = batching->max_size, fewer; rows > 0; rows = fewer) {
            fewer = step_down(batching, bucket_of_texts, rows);
            if (fewer == 0 || (fewer + 1) * (shorter + 1) <= batching->max_tokens)
                has_run |=
                    run_token_counts(rehearsal, &(struct shape){2, {rows, length}}, shorter + rows);
        }
        if (!has_run && length == batching->longest_text)
            batching->longest_text = shorter;
    }
}

bool queue_rehearse(struct queue *queue, struct batching *batching,
                    const struct repertoire *repertoire, struct text *warnings, struct error *error)
{
    bool uses_gpu = false;
    for (int i = 0; i < queue->scheduler->device_count; i++)
        uses_gpu |= queue->replicas[i].uses_gpu;
    if (!uses_gpu)
        return true;
    *error = (struct error){0};
    struct rehearsal rehearsal = {queue, batching, .warnings = warnings, .error = error};
    if (repertoire->longest_text && batching->texts && batching->texts->layout == TEXTS_PADDED)
        run_texts(&rehearsal, repertoire->longest_text);
    for (int i = 0; i < repertoire->count; i++)
        run_tensors(&rehearsal, repertoire->shapes + i * batching->info->input_count);
    for (int i = 0; i < MAX_DEVICES; i++)
        runner_free(&rehearsal.runners[i]);
    return !is_broken(&rehearsal) || error_wrap(error, "a rehearsal failed");
}
