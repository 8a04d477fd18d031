/* The trial that finds how texts of unequal length may share a run of a model. */
#include "server/scheduler/trials.h"

#include "server/scheduler/batch.h"
#include "server/scheduler/texts.h"

#include <string.h>

enum { LONG_LENGTH = 5, SHORT_LENGTH = 2 };
static const int64_t LENGTHS[] = {SHORT_LENGTH, LONG_LENGTH};

/*
 * A CPU pays for each token, and a run's products stop gaining at some hundreds. A GPU needs
 * thousands to be busy, and pays for each new shape.
 */
static const struct text_rule CPU_RULE = {.bucket = 8, .padding = 8};
static const struct text_rule GPU_RULE = {.bucket = 32, .padding = 2048};
enum { CPU_MAX_TOKENS = 512, GPU_MAX_TOKENS = 16384 };

struct trial {
    struct batching batching;
    const struct model *model;
    struct arena arena;
    struct runner runner;
};

static bool takes_tokens(const struct model_info *info)
{
    bool takes = info->input_count > 0;
    for (int i = 0; i < info->input_count; i++) {
        const struct port *input = &info->inputs[i];
        takes &= input->shape.rank == 2 && input->shape.dims[1] < 0 && !input->is_optional &&
                 input->dtype != DTYPE_BYTES;
    }
    return takes;
}

/* Ids stay small, for the sake of small vocabularies, and clear of the usual ones for padding. */
struct spread texts_made_up(const struct port *input)
{
    if (strstr(input->name, "mask"))
        return (struct spread){1, 1};
    bool is_type = strstr(input->name, "type") || strstr(input->name, "segment");
    return is_type ? (struct spread){0, 0} : (struct spread){4, 10};
}

static bool make_task(struct trial *trial, struct task *task, int64_t rows, int64_t length)
{
    const struct model_info *info = trial->batching.info;
    struct tensor *inputs = arena_new(&trial->arena, struct tensor, info->input_count);
    for (int i = 0; inputs && i < info->input_count; i++) {
        inputs[i] = (struct tensor){info->inputs[i].dtype, {2, {rows, length}}};
        if (!tensor_make_up(&inputs[i], texts_made_up(&info->inputs[i]), 0, &trial->arena))
            return false;
    }
    *task = (struct task){.inputs = inputs, .arena = &trial->arena};
    return inputs;
}

static bool run(struct trial *trial, struct task *task)
{
    struct batch batch = {&trial->batching, trial->model, .tasks = &task, .count = 1};
    bool ok = !task->texts.lengths || texts_begin(&trial->batching, task, &task->error);
    do
        ok = ok && batch_run(&batch, &trial->runner);
    while (ok && task->state.rows_done < task->state.rows);
    return ok;
}

/* Whether each output is one row, which has the length of its text on the next axis or nowhere. */
static bool find_lengths(struct trial *trial, bool *has_length)
{
    struct task shorter, longer;
    if (!make_task(trial, &shorter, 1, SHORT_LENGTH) ||
        !make_task(trial, &longer, 1, LONG_LENGTH) || !run(trial, &shorter) || !run(trial, &longer))
        return false;
    for (int i = 0; i < trial->batching.info->output_count; i++) {
        struct shape a = shorter.outputs[i].shape, b = longer.outputs[i].shape;
        has_length[i] = a.rank > 1 && a.dims[1] == SHORT_LENGTH && b.dims[1] == LONG_LENGTH;
        a.dims[1] = has_length[i] ? LONG_LENGTH : a.dims[1];
        if (a.rank == 0 || a.dims[0] != 1 || !shape_equal(&a, &b) ||
            longer.outputs[i].dtype == DTYPE_BYTES)
            return false;
    }
    return true;
}

static const struct tensor *run_texts(struct trial *trial, struct text_rule *rule,
                                      enum text_layout layout)
{
    struct task task;
    rule->layout = layout;
    if (!make_task(trial, &task, COUNT_OF(LENGTHS), LONG_LENGTH))
        return NULL;
    task.texts.lengths = LENGTHS;
    return run(trial, &task) ? task.outputs : NULL;
}

static bool agrees(const struct trial *trial, const struct tensor *together,
                   const struct tensor *alone, double tolerance)
{
    for (int i = 0; together && i < trial->batching.info->output_count; i++)
        if (!(tensor_difference(&together[i], &alone[i]) <= tolerance))
            return false;
    return together;
}

static bool choose_layout(struct trial *trial, struct text_rule *rule, double tolerance)
{
    if (!find_lengths(trial, rule->has_length))
        return false;
    const struct tensor *alone = run_texts(trial, rule, TEXTS_EQUAL);
    bool can_merge = alone && trial->batching.rule == ROWS_MERGED;
    if (!can_merge || !((trial->batching.info->takes_packs &&
                         agrees(trial, run_texts(trial, rule, TEXTS_PACKED), alone, tolerance)) ||
                        agrees(trial, run_texts(trial, rule, TEXTS_PADDED), alone, tolerance)))
        rule->layout = TEXTS_EQUAL;
    const struct gpu *gpu = model_first_gpu(trial->model);
    rule->skips_padding =
        gpu && rule->layout == TEXTS_PADDED && trial->batching.info->skips_padding;
    if (rule->skips_padding &&
        !agrees(trial, run_texts(trial, rule, TEXTS_PADDED), alone, tolerance)) {
        rule->skips_padding = false;
        gpu_warn(gpu, GPU_FALLBACK, "packing texts gives way to padding them: the answers differ");
    }
    return alone;
}

bool batching_find_text_rule(struct batching *batching, const struct model *model,
                             enum precision precision, struct arena *arena, struct error *error)
{
    if (!takes_tokens(batching->info))
        return true;
    bool uses_gpu = model_first_gpu(model);
    struct text_rule *rule = arena_copy(arena, uses_gpu ? &GPU_RULE : &CPU_RULE, sizeof *rule);
    if (!rule || !(rule->has_length = arena_new(arena, bool, batching->info->output_count)))
        return error_no_memory(error);
    batching->max_tokens = batching->max_tokens ?: uses_gpu ? GPU_MAX_TOKENS : CPU_MAX_TOKENS;

    struct trial trial = {*batching, model};
    trial.batching.texts = rule;
    trial.batching.padding = NULL;
    trial.batching.max_size = COUNT_OF(LENGTHS);
    trial.batching.max_tokens = COUNT_OF(LENGTHS) * LONG_LENGTH;
    batching->texts = choose_layout(&trial, rule, batching_tolerance(precision)) ? rule : NULL;
    runner_free(&trial.runner);
    arena_free(&trial.arena);
    return true;
}
