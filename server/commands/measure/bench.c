/* inferd bench */
#include "server/commands/command.h"

#include "server/commands/ask.h"
#include "server/commands/measure/samples.h"
#include "server/commands/measure/timing.h"
#include "server/common/utf8.h"
#include "server/protocol/codec/profile_report.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { WARM_UP_REQUESTS = 3 };

struct bench_options {
    int64_t batch, length;
    struct string_list shape;
    int64_t clients, seconds, requests;
    bool profile;
    const char *trace;
    bool json;
};

/* The stages from a file to its reply, and what to do about each if it is the slowest. */
static const struct {
    enum stage stage;
    const char *remedy;
} PIPELINE[] = {
    {STAGE_PARSE, "send binary tensors to /v2, or an image as the file itself"},
    {STAGE_DECODE, "have clients shrink images, or send JPEG and set image.fast_decode"},
    {STAGE_COMPUTE, "see --profile for the slow steps; add cores, or use a smaller model"},
    {STAGE_WRITE, "ask for fewer outputs, or for binary tensors on /v2"},
};

struct bench {
    const struct bench_options *options;
    const struct service *service;
    struct servable *servable;
    struct arena arena;
    const struct tensor *inputs;
    struct timing_result result;
    double rows_per_run;
    struct profile *profile;

    /* Where an input file was given. */
    const char *file;
    struct text contents;
    struct front front;
    struct exchange *exchange; /* it holds the inputs */
    double stage_us[COUNT_OF(PIPELINE)];
    int bottleneck;
};

/* Takes the file through every stage but the network. */
static struct exchange *ask_for_file(struct bench *bench, struct error *error)
{
    struct asker asker = {&bench->front, bench->servable};
    struct item item = item_of_file(
        bench->file, (struct span){text_string(&bench->contents), bench->contents.length},
        &bench->servable->signatures->pipeline, bench->service->settings);
    return ask(&asker, asker_choose_verb(&asker, item.kind), &item, error);
}

static bool send_file(void *bench, struct error *error)
{
    struct exchange *exchange = ask_for_file(bench, error);
    bool ok = exchange != NULL;
    exchange_free(exchange);
    return ok;
}

static void note_stages(struct bench *bench, const struct statistics *before,
                        const struct statistics *after)
{
    for (int i = 0; i < COUNT_OF(PIPELINE); i++) {
        enum stage stage = PIPELINE[i].stage;
        int64_t total_ns = after->stages[stage].total_ns - before->stages[stage].total_ns;
        bench->stage_us[i] = (double)total_ns / 1e3 / (double)bench->result.request_count;
        if (bench->stage_us[i] > bench->stage_us[bench->bottleneck])
            bench->bottleneck = i;
    }
}

/* Those of the model's step, which may be reshapes of the pipeline's. */
static bool take_model_inputs(struct bench *bench, struct error *error)
{
    const struct pipeline *pipeline = &bench->servable->signatures->pipeline;
    const struct pipeline_step *step = pipeline->steps;
    if (exchange_pipeline(bench->exchange)->steps != step)
        return error_fail(error, ERROR_INVALID,
                          "%s names another signature than the default; choose that with --set "
                          "signature=NAME",
                          bench->file);
    while (!step->queue)
        step++;
    struct tensor *inputs = arena_new(&bench->arena, struct tensor, step->input_count + 1);
    for (int i = 0; inputs && i < step->input_count; i++)
        inputs[i] = exchange_values(bench->exchange)[step->inputs[i]];
    return (bench->inputs = inputs) || error_no_memory(error);
}

static bool find_inputs(struct bench *bench, const struct invocation *invocation,
                        struct error *error)
{
    const struct bench_options *options = bench->options;
    if (invocation->operands.count == 1) {
        struct sample_sizes sizes = {options->batch, options->length, options->shape};
        bench->inputs = samples_make(model_info(bench->servable->signatures->model), &sizes,
                                     &bench->arena, error);
        return bench->inputs;
    }
    if (options->batch > 1 || options->length || options->shape.count)
        return error_fail(
            error, ERROR_INVALID,
            "an input file has its own shape: leave out --batch, --length and --shape");
    bench->file = invocation->operands.items[1];
    if (!text_read_file(&bench->contents, bench->file, invocation->settings.max_body_bytes, error))
        return false;
    bench->exchange = ask_for_file(bench, error);
    return bench->exchange && take_model_inputs(bench, error);
}

static bool measure(struct bench *bench, struct error *error)
{
    const struct bench_options *options = bench->options;
    struct timing timed = {.queue = bench->servable->signatures->queue,
                           .inputs = bench->inputs,
                           .client_count = (int)options->clients,
                           .duration_ns =
                               options->requests ? INT64_MAX / 2 : options->seconds * 1000000000,
                           .max_requests = options->requests ?: TIMING_MAX_REQUESTS,
                           .request = bench->file ? send_file : NULL,
                           .context = bench};
    struct timing warm_up = timed;
    warm_up.duration_ns = 1000000000;
    warm_up.max_requests = WARM_UP_REQUESTS * options->clients;
    if (!timing_run(&warm_up, &bench->result, error))
        return false;

    struct statistics before = series_statistics(bench->servable->series);
    if (!timing_run(&timed, &bench->result, error))
        return false;
    struct statistics after = series_statistics(bench->servable->series);
    bench->rows_per_run =
        (double)(after.row_count - before.row_count) / (double)(after.run_count - before.run_count);
    note_stages(bench, &before, &after);
    if (!options->profile && !options->trace)
        return true;

    struct timing_result unused;
    timed.client_count = 1;
    timed.request = NULL;
    timed.profile = bench->profile = profile_create(bench->service->scheduler, options->trace);
    return timed.profile ? timing_run(&timed, &unused, error) : error_no_memory(error);
}

static bool save_trace(const struct profile *profile, const char *path, struct error *error)
{
    json_t *trace = profile_trace(profile);
    if (!trace)
        return error_no_memory(error);
    bool ok = json_dump_file(trace, path, JSON_COMPACT | JSON_REAL_PRECISION(12)) == 0 ||
              error_fail(error, ERROR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
    json_decref(trace);
    return ok;
}

static json_t *pipeline_json(const struct bench *bench)
{
    json_t *stages = json_object();
    for (int i = 0; i < COUNT_OF(PIPELINE); i++)
        json_object_set_new(stages, STAGE_NAMES[PIPELINE[i].stage], json_real(bench->stage_us[i]));
    return json_pack("{s:o, s:s, s:s}", "stages_us", stages, "bottleneck",
                     STAGE_NAMES[PIPELINE[bench->bottleneck].stage], "remedy",
                     PIPELINE[bench->bottleneck].remedy);
}

static void write_pipeline(const struct bench *bench, struct text *text)
{
    text_puts(text, "Pipeline ms");
    for (int i = 0; i < COUNT_OF(PIPELINE); i++)
        text_printf(text, "%s %s %.3f", i ? " " : "", STAGE_NAMES[PIPELINE[i].stage],
                    bench->stage_us[i] / 1e3);
    text_printf(text, "\nBottleneck  %s: %s\n", STAGE_NAMES[PIPELINE[bench->bottleneck].stage],
                PIPELINE[bench->bottleneck].remedy);
}

static bool print_json(const struct bench *bench, struct error *error)
{
    const struct model_info *info = model_info(bench->servable->signatures->model);
    const struct timing_result *result = &bench->result;
    json_t *inputs = json_array();
    for (int i = 0; i < info->input_count; i++) {
        json_t *shape = json_array();
        for (int axis = 0; axis < bench->inputs[i].shape.rank; axis++)
            json_array_append_new(shape, json_integer(bench->inputs[i].shape.dims[axis]));
        json_array_append_new(inputs, json_pack("{s:o, s:o}", "name",
                                                utf8_json(info->inputs[i].name), "shape", shape));
    }
    double count = (double)result->request_count;
    json_t *latency = json_pack("{s:f, s:f, s:f, s:f, s:f, s:f}", "min", result->least_us, "mean",
                                result->mean_us, "p50", result->p50_us, "p90", result->p90_us,
                                "p99", result->p99_us, "max", result->most_us);
    json_t *json = json_pack(
        "{s:s, s:s, s:o, s:I, s:I, s:f, s:f, s:f, s:o}", "model", bench->servable->name,
        "instruction_set", engine_instruction_set(), "inputs", inputs, "clients",
        (json_int_t)bench->options->clients, "requests", (json_int_t)result->request_count,
        "requests_per_second", count / result->seconds, "rows_per_run", bench->rows_per_run,
        "cpu_us_per_request", result->cpu_seconds * 1e6 / count, "latency_us", latency);
    if ((bench->exchange && json_object_set_new(json, "pipeline", pipeline_json(bench)) != 0) ||
        (bench->options->profile &&
         json_object_set_new(json, "profile", profile_json(bench->profile)) != 0)) {
        json_decref(json);
        return error_no_memory(error);
    }
    return command_print_json(json, error);
}

static bool print_text(const struct bench *bench, struct error *error)
{
    const struct servable *servable = bench->servable;
    const struct timing_result *result = &bench->result;
    const struct scheduler *scheduler = bench->service->scheduler;
    struct text text = {0};
    text_printf(&text, "Model       %s version %" PRId64 ", %s\n", servable->name,
                servable->version, engine_instruction_set());
    for (int i = 0; i < scheduler_device_count(scheduler); i++)
        if (servable->signatures->devices >> i & 1)
            text_printf(&text, "%-11s %s\n", scheduler_device_name(scheduler, i),
                        scheduler_device_cores(scheduler, i)->reason);
    for (int i = 0; i < model_info(servable->signatures->model)->input_count; i++)
        text_printf(&text, "Input       %s %s\n",
                    model_info(servable->signatures->model)->inputs[i].name,
                    shape_string(&bench->inputs[i].shape));
    double count = (double)result->request_count;
    text_printf(&text, "Requests    %" PRId64 ", %" PRId64 " at a time; %.1f rows in a run\n",
                result->request_count, bench->options->clients, bench->rows_per_run);
    text_printf(&text, "Throughput  %.1f requests/s, at %.3f ms of CPU each\n",
                count / result->seconds, result->cpu_seconds * 1e3 / count);
    text_printf(&text, "Latency ms  min %.3f  p50 %.3f  p90 %.3f  p99 %.3f  max %.3f\n",
                result->least_us / 1e3, result->p50_us / 1e3, result->p90_us / 1e3,
                result->p99_us / 1e3, result->most_us / 1e3);
    if (bench->exchange)
        write_pipeline(bench, &text);
    if (bench->options->profile)
        profile_write_table(bench->profile, &text);
    return command_print_text(&text, error);
}

static bool run_bench(const struct invocation *invocation, struct error *error)
{
    const struct bench_options *options = invocation->options;
    struct service service;
    struct servable *servable = command_open_graph(invocation, &service, error);
    struct bench bench = {options, &service, servable,
                          .front = {&service, .is_local = true, .is_measured = true}};
    bool ok = servable && find_inputs(&bench, invocation, error) && measure(&bench, error) &&
              (!options->trace || save_trace(bench.profile, options->trace, error)) &&
              (options->json ? print_json : print_text)(&bench, error);
    profile_free(bench.profile);
    exchange_free(bench.exchange);
    text_free(&bench.contents);
    arena_free(&bench.arena);
    servable_release(servable);
    service_stop(&service);
    return ok;
}

#define FLAG(member) OPTION(struct bench_options, member)

static const struct option_spec OPTIONS[] = {
    SAMPLE_OPTIONS(struct bench_options),
    {FLAG(clients), OPTION_INT, "1", "Requests under way at once", 1, 4096},
    {FLAG(seconds), OPTION_INT, "3", "How long to measure", 1, 3600},
    {FLAG(requests), OPTION_INT, NULL, "Measure this many requests instead", 1,
     TIMING_MAX_REQUESTS},
    {FLAG(profile), OPTION_BOOL, NULL, "Also time each step"},
    {FLAG(trace), OPTION_STRING, NULL, "Write a Chrome trace of the steps", .placeholder = "FILE"},
    {FLAG(json), OPTION_BOOL, NULL, "Print JSON"},
    {0},
};

const struct command BENCH_COMMAND = {
    .name = "bench",
    .operands = "MODEL [INPUT]",
    .summary = "Measure a model's latency and throughput, on made-up inputs or a file",
    .min_operands = 1,
    .max_operands = 2,
    .options = OPTIONS,
    .options_bytes = sizeof(struct bench_options),
    .skips_vetting = true,
    .run = run_bench,
};
