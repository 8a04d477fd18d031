/* inferd tune. Each choice is loaded as a server would load it, so what is printed was measured. */
#include "server/commands/measure/tuner.h"

#include "server/commands/measure/samples.h"
#include "server/commands/measure/timing.h"
#include "server/repository/config/model_config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BATCH_SIZE = 128, MOST_REPLICAS = 16, BAR_WIDTH = 30 };

/* A trial lasts at least this many latencies, and the default limit is this many lone ones. */
enum { TRIAL_LATENCIES = 5, LIMIT_LATENCIES = 10 };

/* Those of a GPU, with the one that the others are compared to first. */
static const enum precision PRECISIONS[GPU_PRECISION_COUNT] = {PRECISION_FP32, PRECISION_TF32,
                                                               PRECISION_FP16, PRECISION_BF16};

/* ---- A choice as settings -------------------------------------------------------------------- */

const char *tuner_replica_cores(struct tuner *tuner, int replica, int replica_count)
{
    const int *cores = tuner->cores.cores;
    int end = (replica + 1) * tuner->cores.worker_count / replica_count;
    const char *list = "";
    for (int first = replica * tuner->cores.worker_count / replica_count, last; list && first < end;
         first = last + 1) {
        for (last = first; last + 1 < end && cores[last + 1] == cores[last] + 1;)
            last++;
        list = arena_printf(&tuner->arena, "%s%s%d", list, *list ? "," : "", cores[first]);
        if (list && last > first)
            list = arena_printf(&tuner->arena, "%s-%d", list, cores[last]);
    }
    return list;
}

static bool append(struct tuner *tuner, struct string_list *list, const char *item)
{
    const char **items = item ? arena_new(&tuner->arena, const char *, list->count + 1) : NULL;
    if (!items)
        return false;
    for (int i = 0; i < list->count; i++)
        items[i] = list->items[i];
    items[list->count++] = item;
    list->items = items;
    return true;
}

static bool make_variant(struct tuner *tuner, const int *knobs)
{
    struct invocation *variant = &tuner->variant;
    struct arena *arena = &tuner->arena;
    *variant = *tuner->invocation;
    if (knobs[KNOB_REPLICAS]) {
        variant->settings.cores = NULL;
        variant->settings.cpu_devices.count = 0;
    }
    bool ok = true;
    for (int i = 0; i < knobs[KNOB_REPLICAS]; i++)
        ok &= append(tuner, &variant->settings.cpu_devices,
                     tuner_replica_cores(tuner, i, knobs[KNOB_REPLICAS]));
    if (tuner->precision)
        ok &= append(tuner, &variant->set, arena_printf(arena, "precision=%s", tuner->precision));
    if (knobs[KNOB_THREADS])
        ok &= append(tuner, &variant->set,
                     arena_printf(arena, "intra_op_threads=%d", knobs[KNOB_THREADS]));
    if (knobs[KNOB_BATCH_SIZE])
        ok &= append(tuner, &variant->set,
                     arena_printf(arena, "batching.max_size=%d", knobs[KNOB_BATCH_SIZE])) &&
              append(tuner, &variant->set, "batching.adaptive=false");
    return ok;
}

/* ---- Measuring ------------------------------------------------------------------------------- */

static void unload(struct tuner *tuner)
{
    servable_release(tuner->servable);
    tuner->servable = NULL;
    service_stop(&tuner->service);
    tuner->service = (struct service){0};
    sched_setaffinity(0, sizeof tuner->affinity, &tuner->affinity);
}

static bool load(struct tuner *tuner, const struct choice *choice, struct error *error)
{
    unload(tuner);
    tuner->choice = *choice;
    if (!make_variant(tuner, choice->knobs))
        return error_no_memory(error);
    struct load_report report = {0}; /* it was logged for the defaults */
    tuner->servable = command_load_model(&tuner->variant, &tuner->service, &report, error);
    text_free(&report.unsupported);
    text_free(&report.warnings);
    return tuner->servable;
}

/* The first part warms up, and tells how long the second must be. */
static bool run_trial(const struct tuner *tuner, int clients, struct timing_result *result,
                      struct error *error)
{
    int64_t trial_ns = tuner->options->trial_ms * 1000000;
    struct timing timing = {tuner->servable->signatures->queue, tuner->inputs, clients,
                            trial_ns / 2, TIMING_MAX_REQUESTS};
    if (!timing_run(&timing, result, error))
        return false;
    timing.duration_ns = max_i64(trial_ns, (int64_t)(TRIAL_LATENCIES * result->p50_us * 1e3));
    return timing_run(&timing, result, error);
}

static bool measure(void *context, struct outcome *outcome, struct error *error)
{
    struct tuner *tuner = context;
    struct timing_result result;
    bool is_new = !choice_is_same(&outcome->choice, &tuner->choice);
    if (is_new && !load(tuner, &outcome->choice, error))
        return false;
    /*
     * A new scheduler has yet to learn what batches cost, which would count against the defaults.
     */
    if ((is_new && !run_trial(tuner, outcome->clients, &result, error)) ||
        !run_trial(tuner, outcome->clients, &result, error)) {
        *outcome = (struct outcome){outcome->choice, outcome->clients, 0, INFINITY, INFINITY};
        return error->code == ERROR_BUSY || error->code == ERROR_LIMIT;
    }
    outcome->requests_per_second = (double)result.request_count / result.seconds;
    outcome->p50_us = result.p50_us;
    outcome->p99_us = result.p99_us;
    return true;
}

static void show_progress(void *context, int done, int total)
{
    const struct tuner *tuner = context;
    char bar[BAR_WIDTH + 1] = {0};
    memset(bar, '#', BAR_WIDTH * done / total);
    if (tuner->shows_progress)
        fprintf(stderr, "\rTuning [%-*s] %3d%%", BAR_WIDTH, bar, 100 * done / total);
}

/* Loads the defaults, and learns from them what there is to search. */
static bool prepare(struct tuner *tuner, struct error *error)
{
    const struct tune_options *options = tuner->options;
    if (!(tuner->servable = command_open_graph(tuner->invocation, &tuner->service, error)))
        return false;
    struct sample_sizes sizes = {options->batch, options->length, options->shape};
    struct timing_result lone;
    if (!(tuner->inputs = samples_make(model_info(tuner->servable->signatures->model), &sizes,
                                       &tuner->arena, error)) ||
        !run_trial(tuner, 1, &lone, error))
        return false;

    const struct scheduler *scheduler = tuner->service.scheduler;
    const struct model *model = tuner->servable->signatures->model;
    tuner->gpu = model_first_gpu(model);
    tuner->cores = *scheduler_device_cores(scheduler, 0);
    int workers = tuner->cores.worker_count;
    bool may_split = scheduler_device_count(scheduler) == 1 && tuner->cores.is_pinned;
    double limit_ms = options->max_latency_ms ? (double)options->max_latency_ms
                                              : ceil(LIMIT_LATENCIES * lone.p50_us / 1e3);
    tuner->search = (struct search){
        .most = {[KNOB_REPLICAS] = may_split ? (int)min_i64(workers, MOST_REPLICAS) : 0,
                 [KNOB_THREADS] = workers > 1 ? workers : 0,
                 [KNOB_BATCH_SIZE] =
                     signature_max_batch_size(tuner->servable->signatures) ? MOST_BATCH_SIZE : 0},
        .max_latency_us = limit_ms * 1e3,
        .clients = (int)options->clients,
        .measure = measure,
        .on_progress = show_progress,
        .context = tuner,
    };
    tuner->name = arena_printf(&tuner->arena, "%s", tuner->servable->name);
    return tuner->name || error_no_memory(error);
}

/* ---- A GPU's precisions ---------------------------------------------------------------------- */

static void compare_outputs(void *context, const struct tensor *outputs)
{
    struct tuner *tuner = context;
    struct precision_outcome *found = &tuner->precisions[tuner->precision_count - 1];
    int count = tuner->servable->signatures->batching->info->output_count;
    if (found == tuner->precisions)
        tuner->exact_outputs = arena_new(&tuner->arena, struct tensor, count);
    for (int i = 0; tuner->exact_outputs && i < count; i++) {
        if (found != tuner->precisions)
            found->error =
                fmax(found->error, tensor_difference(&outputs[i], &tuner->exact_outputs[i]));
        else if (!tensor_copy(&tuner->exact_outputs[i], &outputs[i], &tuner->arena))
            tuner->exact_outputs = NULL;
    }
}

static bool measure_precision(struct tuner *tuner, struct outcome *outcome, struct error *error)
{
    if (!load(tuner, &outcome->choice, error))
        return false;
    struct timing once = {
        tuner->servable->signatures->queue, tuner->inputs, 1, 0, 1, .context = tuner,
        .on_outputs = compare_outputs};
    return timing_run(&once, &(struct timing_result){0}, error) &&
           (tuner->exact_outputs || error_no_memory(error)) &&
           run_trial(tuner, outcome->clients, &(struct timing_result){0}, error) &&
           measure(tuner, outcome, error);
}

/* With the best settings. One that fails is reported, unless it is FP32 or the GPU is lost. */
static bool try_precisions(struct tuner *tuner, const struct outcome *best, struct error *error)
{
    for (int i = 0; tuner->gpu && i < COUNT_OF(PRECISIONS); i++) {
        bool needs_new = PRECISIONS[i] == PRECISION_TF32 || PRECISIONS[i] == PRECISION_BF16;
        if (needs_new && !gpu_has_tf32_and_bf16(tuner->gpu))
            continue;
        struct precision_outcome *found = &tuner->precisions[tuner->precision_count++];
        *found =
            (struct precision_outcome){tuner->precision = PRECISION_NAMES[PRECISIONS[i]], *best};
        if (measure_precision(tuner, &found->outcome, error))
            continue;
        if (i == 0 || error->code == ERROR_FATAL)
            return false;
        if (!(found->failure = arena_printf(&tuner->arena, "%s", error->message)))
            return error_no_memory(error);
    }
    return true;
}

static bool run_tune(const struct invocation *invocation, struct error *error)
{
    const struct tune_options *options = invocation->options;
    struct tuner tuner = {invocation, options, .shows_progress = isatty(STDERR_FILENO)};
    sched_getaffinity(0, sizeof tuner.affinity, &tuner.affinity);
    struct findings findings;
    bool ok = prepare(&tuner, error) && search_run(&tuner.search, &findings, error) &&
              try_precisions(&tuner, &findings.best, error);
    if (tuner.shows_progress)
        fputs("\r\033[K", stderr);
    ok = ok && tuner_report(&tuner, &findings, error) &&
         (findings.best.p99_us <= tuner.search.max_latency_us ||
          error_fail(error, ERROR_LIMIT, "no setting keeps the latency within %g ms",
                     tuner.search.max_latency_us / 1e3));
    unload(&tuner);
    arena_free(&tuner.arena);
    return ok;
}

#define FLAG(member) OPTION(struct tune_options, member)

static const struct option_spec OPTIONS[] = {
    {FLAG(max_latency_ms), OPTION_INT, NULL,
     "Limit on the 99th percentile (ten times a lone request's latency)", 1, 3600000},
    {FLAG(clients), OPTION_INT, NULL, "Requests under way at once (as many as the limit allows)", 1,
     4096},
    {FLAG(trial_ms), OPTION_INT, "400", "How long each measurement lasts", 1, 3600000},
    SAMPLE_OPTIONS(struct tune_options),
    {FLAG(json), OPTION_BOOL, NULL, "Print JSON"},
    {0},
};

const struct command TUNE_COMMAND = {
    .name = "tune",
    .operands = "MODEL",
    .summary = "Search replicas, threads and batch size under a latency limit",
    .min_operands = 1,
    .max_operands = 1,
    .options = OPTIONS,
    .options_bytes = sizeof(struct tune_options),
    .skips_vetting = true,
    .run = run_tune,
};
