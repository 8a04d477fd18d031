/* inferd doctor: what this machine offers, and whether each device computes rightly. */
#include "server/commands/command.h"

#include "server/common/utf8.h"

#include <stdio.h>

struct doctor_options {
    bool json;
};

struct checkup {
    char name[16];
    char description[256];
    struct error error; /* of its self-test, or of opening it */
};

struct findings {
    const struct settings *settings;
    double quota; /* in CPUs; 0 is none */
    struct gpu_survey survey;
    struct error no_gpu;
    int device_count, failure_count;
    struct checkup *devices;
};

/* The kernels are the same on every core, but a faulty one shows only there. */
static void check_cpu(const struct scheduler *scheduler, int device, struct checkup *checkup)
{
    const struct core_plan *cores = scheduler_device_cores(scheduler, device);
    snprintf(checkup->name, sizeof checkup->name, "%s", scheduler_device_name(scheduler, device));
    snprintf(checkup->description, sizeof checkup->description, "%s", cores->reason);
    cpu_set_t before;
    sched_getaffinity(0, sizeof before, &before);
    sched_setaffinity(0, sizeof cores->usable, &cores->usable);
    struct error error;
    if (!engine_self_test(NULL, &error))
        checkup->error = error;
    sched_setaffinity(0, sizeof before, &before);
}

static void check_gpu(int index, struct checkup *checkup)
{
    struct error error;
    const struct gpu *gpu = gpu_open(index, &error);
    snprintf(checkup->name, sizeof checkup->name, "gpu:%d", index);
    if (gpu)
        snprintf(checkup->description, sizeof checkup->description, "%s, with %.1f GiB", gpu->name,
                 (double)gpu->memory_bytes / (1 << 30));
    if (!gpu || !engine_self_test(gpu, &error))
        checkup->error = error;
}

static bool examine(struct findings *findings, const struct scheduler *scheduler,
                    struct arena *arena, struct error *error)
{
    findings->quota = quota_read_cpus("");
    if (gpu_survey(&findings->survey, &findings->no_gpu) && findings->survey.count == 0)
        error_set(&findings->no_gpu, ERROR_NOT_FOUND, "this process sees no GPU");
    int cpu_count = scheduler_cpu_count(scheduler);
    findings->device_count = cpu_count + findings->survey.count;
    if (!(findings->devices = arena_new(arena, struct checkup, findings->device_count)))
        return error_no_memory(error);
    for (int i = 0; i < findings->device_count; i++) {
        if (i < cpu_count)
            check_cpu(scheduler, i, &findings->devices[i]);
        else
            check_gpu(i - cpu_count, &findings->devices[i]);
        findings->failure_count += findings->devices[i].error.code != ERROR_NONE;
    }
    return true;
}

static json_t *string_or_null(const char *string)
{
    return *string ? utf8_json(string) : json_null();
}

static bool print_json(const struct findings *findings, struct error *error)
{
    json_t *devices = json_array();
    for (int i = 0; i < findings->device_count; i++) {
        const struct checkup *device = &findings->devices[i];
        json_array_append_new(devices, json_pack("{ss so sb so}", "name", device->name,
                                                 "description", string_or_null(device->description),
                                                 "passed", !device->error.code, "error",
                                                 string_or_null(device->error.message)));
    }
    return command_print_json(
        json_pack("{ss sb ss so sI ss so so so}", "version", INFERD_VERSION, "healthy",
                  findings->failure_count == 0, "instruction_set", engine_instruction_set(),
                  "cpu_quota", findings->quota > 0 ? json_real(findings->quota) : json_null(),
                  "memory_budget_bytes", (json_int_t)findings->settings->max_memory_bytes,
                  "memory_budget_reason", findings->settings->memory_reason, "gpu_libraries",
                  string_or_null(findings->survey.versions), "no_gpu_reason",
                  string_or_null(findings->no_gpu.message), "devices", devices),
        error);
}

static bool print_text(const struct findings *findings, struct error *error)
{
    struct text text = {0};
    text_printf(&text, "Version          inferd " INFERD_VERSION "\nInstruction set  %s\n",
                engine_instruction_set());
    if (findings->quota > 0)
        text_printf(&text, "CPU quota        %g\n", findings->quota);
    else
        text_puts(&text, "CPU quota        none\n");
    text_printf(&text, "Memory budget    %.0f MB: %s\n",
                (double)findings->settings->max_memory_bytes / 0x1p20,
                findings->settings->memory_reason);
    if (*findings->survey.versions)
        text_printf(&text, "GPU libraries    %s\n", findings->survey.versions);
    if (findings->no_gpu.code)
        text_printf(&text, "GPUs             none: %s\n", findings->no_gpu.message);
    text_puts(&text, "\n");
    for (int i = 0; i < findings->device_count; i++) {
        const struct checkup *device = &findings->devices[i];
        text_printf(&text, "%-7s%-8s%s\n", device->name, device->error.code ? "FAILED" : "ok",
                    *device->description ? device->description : "it cannot be opened");
        if (device->error.code)
            text_printf(&text, "%15s%s\n", "", device->error.message);
    }
    return command_print_text(&text, error);
}

static bool doctor(const struct invocation *invocation, struct error *error)
{
    const struct doctor_options *options = invocation->options;
    struct findings findings = {&invocation->settings};
    struct arena arena = {0};
    struct scheduler *scheduler = scheduler_create(&invocation->settings, error);
    bool ok = scheduler && examine(&findings, scheduler, &arena, error) &&
              (options->json ? print_json : print_text)(&findings, error);
    scheduler_free(scheduler);
    arena_free(&arena);
    return ok && (findings.failure_count == 0 ||
                  error_fail(error, ERROR_SYSTEM, "%d of %d devices failed", findings.failure_count,
                             findings.device_count));
}

const struct command DOCTOR_COMMAND = {
    .name = "doctor",
    .operands = "",
    .summary = "List the CPUs and GPUs, and run a self-test on each",
    .options =
        (const struct option_spec[]){
            {OPTION(struct doctor_options, json), OPTION_BOOL, NULL, "Print JSON"},
            {0},
        },
    .options_bytes = sizeof(struct doctor_options),
    .loads_no_model = true,
    .run = doctor,
};
