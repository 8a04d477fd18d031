/* Loads a model: import, simplify, judge batching, optimize, prepare, check, try. */
#include "engine/engine.h"

#include "engine/cpu/cpu.h"
#include "engine/graph/batching.h"
#include "engine/graph/infer.h"
#include "engine/graph/origin.h"
#include "engine/import/import.h"
#include "engine/int8.h"
#include "engine/model.h"
#include "engine/outputs.h"
#include "engine/passes/passes.h"
#include "engine/runtime/cross_check.h"
#include "engine/runtime/placement.h"
#include "engine/runtime/trial.h"
#include "engine/vocabulary.h"

#include <stdlib.h>

struct load {
    struct model *model;
    const char *path;
    const struct model_options *options;
    struct load_report *report;
    struct error *error;
    enum pass_phase phase;
    struct int8_survey *survey; /* for PRECISION_INT8 */
    bool is_surveyed;           /* the model is the twin that is run for that */

    /* If not NULL, is given the GPU of joined projections when their model fails its check. */
    const struct gpu **suspect;
};

static void note_shares(void *context, int output, const struct tensor *result)
{
    struct model *model = context;
    struct port *port = (struct port *)&model->info.outputs[output];
    port->is_probability |= output_has_shares(result, model->program->precision, port->labels);
}

static bool try_out(const struct load *load)
{
    struct model *model = load->model;
    struct error error;
    bool uses_gpu = placement_uses_gpu(load->options);
    struct trial_options options = {model->info.batchable, note_shares, model};
    enum trial_result result = trial_run(model->program, &options, &error);
    /* These are the fault of the moment or the device, and not that of the inputs. */
    bool blames_gpu = uses_gpu && (error.code == ERROR_FATAL || error.code == ERROR_SYSTEM ||
                                   error.code == ERROR_UNSUPPORTED);
    if (result == TRIAL_NOT_RUN && (blames_gpu || error.code == ERROR_BUSY)) {
        *load->error = error;
        return error_wrap(load->error, "a trial run failed");
    }
    if (result == TRIAL_NOT_RUN)
        text_printf(&load->report->warnings, "not warmed up%s, as made-up inputs failed: %s\n",
                    error.code == ERROR_LIMIT && model->info.batchable ? " nor batched" : "",
                    error.message);
    if (result != TRIAL_PASSED && model->info.batchable) {
        model->info.batchable = false;
        model->info.batching_reason = arena_printf(
            &model->arena, "a trial did not confirm that rows stay apart: %s", error.message);
    }
    model->program->rows_stay_apart = model->info.batchable;
    return true;
}

static size_t memory_limit_bytes(const struct model_options *options)
{
    return options->memory_limit_bytes ?: (size_t)budget_limit().size_bytes;
}

static bool check_precision(const struct model_options *options, struct error *error)
{
    bool needs_gpu = options->precision == PRECISION_TF32 || options->precision == PRECISION_FP16;
    if (options->precision == PRECISION_FP32 || options->precision == PRECISION_BF16 ||
        needs_gpu == placement_uses_gpu(options))
        return true;
    return error_fail(error, ERROR_UNSUPPORTED,
                      needs_gpu ? "tf32 and fp16 are for models on a GPU"
                                : "int8 is for models that run wholly on CPUs");
}

static bool is_on_gpu(const struct node *node, const void *options)
{
    return placement_is_on_gpu(node, options);
}

static bool optimize(const struct load *load)
{
    const struct model_options *options = load->options;
    struct graph *graph = load->model->graph;
    enum pass_phase phase = load->phase | (load->survey ? PHASE_INT8 : 0);
    if (options->takes_texts && !load->is_surveyed)
        phase |= load->phase == PHASE_CPU ? PHASE_TEXTS : PHASE_GPU_TEXTS;
    if (load->phase == PHASE_CPU && cpu_has_wide_vectors(cpu_backend(NULL)) &&
        options->precision != PRECISION_BF16)
        phase |= PHASE_WIDE;
    if (load->phase == PHASE_CPU && options->precision == PRECISION_FP32 && cpu_has_spare_adders())
        phase |= PHASE_PAIRS;
    bool is_bf16_on_cpu = options->precision == PRECISION_BF16 && load->phase == PHASE_CPU;
    if (is_bf16_on_cpu && cpu_has_bf16())
        phase |= PHASE_BF16;
    else if (is_bf16_on_cpu)
        text_puts(
            &load->report->warnings,
            "runs in fp32, as bf16 needs a CPU with AVX512_BF16, and INFERD_ISA not lowered\n");
    if (!passes_run(graph, phase, options->disabled_passes, load->error))
        return false;
    if (load->is_surveyed)
        return int8_add_probes(graph, load->survey, load->error);
    if (load->survey)
        int8_settle(graph, load->survey, &load->model->info.quantizing);
    enum dtype narrow = options->precision == PRECISION_FP16                      ? DTYPE_F16
                        : options->precision == PRECISION_BF16 && !is_bf16_on_cpu ? DTYPE_BF16
                                                                                  : DTYPE_NONE;
    return !narrow || (narrow_floats(graph, narrow, is_on_gpu, options, load->error) &&
                       passes_run(graph, PHASE_FP16, options->disabled_passes, load->error));
}

static struct model *load_model(struct load load);

/* For a model that serves another, whose own load says all that there is to say. */
static struct model *load_unreported(struct load load)
{
    struct load_report report = {0};
    load.report = &report;
    struct model *model = load_model(load);
    text_free(&report.unsupported);
    text_free(&report.warnings);
    return model;
}

/* For a model with the same inputs and outputs, which runs in FP32 on the CPU. */
static struct model_options twin_options(const struct model_options *options)
{
    struct model_options twin = *options;
    twin.gpu = NULL;
    twin.precision = PRECISION_FP32;
    twin.placement_count = twin.inter_op_threads = 0;
    twin.skip_trial = true;
    return twin;
}

/* That of an attention whose Q, K and V are one product, or NULL. */
static const struct gpu *find_joining_gpu(const struct program *program)
{
    for (int i = 0; i < program->unit_count; i++) {
        const struct unit *unit = &program->units[i];
        if (unit->gpu && node_is(unit->node, "FusedAttention") &&
            attr_int(unit->node, "joined_axis") >= 0)
            return unit->gpu;
    }
    return NULL;
}

static const char *also_unjoined(const char *disabled_passes, struct arena *arena)
{
    return arena_printf(arena, "%s,join_projections", disabled_passes ?: "");
}

/*
 * The CPU gets the same graph as the GPU, so that their steps can be compared. Only Q, K and V stay
 * apart there, so that their joining is checked too.
 */
static bool check_against_cpu(const struct load *load)
{
    const struct gpu *joining = load->suspect ? find_joining_gpu(load->model->program) : NULL;
    struct model_options options = twin_options(load->options);
    if (joining)
        options.disabled_passes = also_unjoined(options.disabled_passes, &load->model->arena);
    struct model *twin =
        load_unreported((struct load){NULL, load->path, &options, NULL, load->error, load->phase});
    bool ok = twin && cross_check(load->model->program, twin->program, &load->report->warnings,
                                  load->error);
    model_free(twin);
    if (!ok && joining && load->error->code == ERROR_SYSTEM)
        *load->suspect = joining;
    return ok || error_wrap(load->error, "the GPU failed its check against the CPU");
}

static bool build(void *context)
{
    const struct load *load = context;
    struct model *model = load->model;
    struct error *error = load->error;
    const char *disabled = load->options->disabled_passes;
    struct graph *graph = model->graph =
        graph_create(&model->arena, memory_limit_bytes(load->options));
    if (!import_graph(load->path, load->options, graph, &model->info, load->report, error))
        return false;
    outputs_find_meanings(graph, (struct port *)model->info.outputs);
    origins_mark(graph);
    bool uses_int8 = load->phase == PHASE_CPU && cpu_favours_int8();
    if (!passes_run(graph, PHASE_SIMPLIFY | (uses_int8 ? PHASE_QDQ : 0), disabled, error))
        return false;

    const char *obstacle = batching_obstacle(graph);
    for (int i = 0; !obstacle && i < model->info.input_count; i++)
        if (model->info.inputs[i].is_optional)
            obstacle =
                arena_printf(&model->arena, "input '%s' is optional", graph->inputs[i]->name);
    model->info.batchable = !obstacle;
    model->info.batching_reason = obstacle ? obstacle : "every node keeps rows apart";
    if (!infer_graph(graph, error))
        return false;
    outputs_take_shapes(graph, (struct port *)model->info.outputs);
    outputs_find_ranked(graph, (struct port *)model->info.outputs);
    vocabulary_describe(graph, &model->info);

    if (!optimize(load))
        return false;
    model->info.takes_packs = graph->takes_packs;
    model->info.skips_padding = node_is(graph->first, "PlaceTokens");
    origins_settle(graph);
    if (!placements_check(graph, load->options, &load->report->warnings, error) ||
        !program_build(graph, cpu_backend(NULL), load->options, &model->program, error))
        return false;
    model->info.weight_bytes = program_weight_bytes(model->program);
    if (placement_uses_gpu(load->options) && !load->options->skip_gpu_check &&
        !check_against_cpu(load))
        return false;
    if (load->is_surveyed)
        return true;
    if (load->survey &&
        !int8_compare(load->survey, model->program, &model->info, &load->report->warnings, error))
        return false;
    return load->options->skip_trial || try_out(load);
}

static struct model *load_model(struct load load)
{
    load.model = calloc(1, sizeof *load.model);
    if (load.model ? arena_guard(&load.model->arena, build, &load, load.error)
                   : error_no_memory(load.error))
        return load.model;
    model_free(load.model);
    return NULL;
}

/* A model that fails its check with Q, K and V joined is tried again with them apart. */
static struct model *load_joined_or_apart(struct load load)
{
    const struct gpu *suspect = NULL;
    load.suspect = &suspect;
    struct model *model = load_model(load);
    if (!suspect)
        return model;
    struct arena arena = {0};
    struct model_options options = *load.options;
    options.disabled_passes = also_unjoined(options.disabled_passes, &arena);
    load.options = &options;
    load.suspect = NULL;
    if (options.disabled_passes && (model = load_model(load)))
        gpu_warn(suspect, GPU_FALLBACK,
                 "one product for Q, K and V gives way to three: the answers differ");
    arena_free(&arena);
    return model;
}

/* The twin is gone before the model is read. If it cannot be loaded, the model will say why. */
static struct model *load_in_int8(struct load load)
{
    struct int8_survey survey = {0};
    struct model *twin = load_unreported((struct load){NULL, load.path, load.options, NULL,
                                                       &survey.error, load.phase, &survey, true});
    if (twin)
        int8_survey(&survey, twin->program);
    model_free(twin);
    load.survey = &survey;
    struct model *model = load_model(load);
    arena_free(&survey.arena);
    return model;
}

/* It is a second copy of the weights, so only a small model has one. Not every graph allows it. */
static bool add_loose(struct model *model, struct load load)
{
    enum { MOST_BYTES = 8 << 20 };
    if (!model->info.shapes_are_advice ||
        model->info.weight_bytes + model->arena.size_bytes > MOST_BYTES)
        return true;
    struct model_options options = twin_options(load.options);
    options.takes_texts = false;
    options.looseness = ANY_RANKS;
    for (; !model->loose && options.looseness != AS_DECLARED; options.looseness--) {
        model->loose =
            load_unreported((struct load){NULL, load.path, &options, NULL, load.error, PHASE_CPU});
        if (!model->loose && load.error->code == ERROR_BUSY)
            return false;
    }
    return true;
}

/* The first of the model's GPUs that lacks its precision, or NULL. */
static const struct gpu *find_old_gpu(const struct model_options *options)
{
    bool needs_new = options->precision == PRECISION_TF32 || options->precision == PRECISION_BF16;
    for (int i = -1; needs_new && i < options->placement_count; i++) {
        const struct gpu *gpu = i < 0 ? options->gpu : options->placements[i].gpu;
        if (gpu && !gpu_has_tf32_and_bf16(gpu))
            return gpu;
    }
    return NULL;
}

struct model *model_load(const char *path, const struct model_options *options,
                         struct load_report *report, struct error *error)
{
    if (!check_precision(options, error))
        return NULL;
    struct model_options in_fp32 = *options;
    const struct gpu *old = find_old_gpu(options);
    if (old) {
        text_printf(&report->warnings,
                    "runs in fp32 on gpu:%d, as tf32 and bf16 need compute capability 8.0; its "
                    "tensor cores have fp16\n",
                    old->index);
        in_fp32.precision = PRECISION_FP32;
        options = &in_fp32;
    }
    enum pass_phase phase = placement_uses_gpu(options) ? PHASE_GPU : PHASE_CPU;
    struct load load = {NULL, path, options, report, error, phase};
    bool is_int8 = options->precision == PRECISION_INT8 && cpu_favours_int8();
    if (options->precision == PRECISION_INT8 && !is_int8)
        text_puts(&report->warnings, "runs in fp32, as int8 is faster only on a CPU with AVX2\n");
    struct model *model = is_int8 ? load_in_int8(load) : load_joined_or_apart(load);
    if (!model || add_loose(model, load))
        return model;
    model_free(model);
    return NULL;
}
