#include "server/repository/servable/replicas.h"

#include <stdlib.h>
#include <string.h>

struct load {
    struct replicas *replicas;
    struct scheduler *scheduler;
    const char *path, *signature;
    const struct model_config *config;
    struct placement *placements;
    struct load_report *report;
};

/* Turns the config's names of devices into the scheduler's numbers. */
static bool open_devices(const struct load *load, struct error *error)
{
    const struct model_config *config = load->config;
    load->replicas->devices = config->devices.cpus;
    struct gpu_survey survey = {0};
    if (config->devices.has_every_gpu)
        gpu_survey(&survey, error); /* a failure comes again from the first GPU */
    for (int index = 0, device; index < MAX_DEVICES; index++) {
        if (index >= survey.count && !(config->devices.gpus >> index & 1))
            continue;
        if (!scheduler_open_gpu(load->scheduler, index, &device, error))
            return config->has_default_devices &&
                   error_wrap(error,
                              "--default-devices puts it on a GPU (give it \"cpu\" for none)");
        load->replicas->devices |= UINT64_C(1) << device;
    }
    for (int i = 0; i < config->placement_count; i++) {
        struct device_name name = config->placements[i].device;
        int device = name.index;
        if (name.is_gpu && !scheduler_open_gpu(load->scheduler, name.index, &device, error))
            return false;
        load->placements[i] = (struct placement){config->placements[i].glob, device,
                                                 scheduler_device_gpu(load->scheduler, device)};
    }
    return true;
}

/* A worker drives the GPUs of placed nodes itself. */
static bool open_streams(const struct load *load, int device, struct error *error)
{
    const struct gpu *own = scheduler_device_gpu(load->scheduler, device);
    bool ok = !own || scheduler_open_streams(load->scheduler, device, own, error);
    for (int i = 0; ok && i < load->config->placement_count; i++) {
        const struct gpu *gpu = load->placements[i].gpu;
        ok = !gpu || scheduler_open_streams(load->scheduler, device, gpu, error);
    }
    return ok;
}

/* The kernel puts a page on the NUMA node of the core that first touches it. */
static struct model *load_near(const struct core_plan *cores, const char *path,
                               const struct model_options *options, struct load_report *report,
                               struct error *error)
{
    cpu_set_t before;
    bool moves = sched_getaffinity(0, sizeof before, &before) == 0;
    if (moves)
        sched_setaffinity(0, sizeof cores->usable, &cores->usable);
    struct model *model = model_load(path, options, report, error);
    if (moves)
        sched_setaffinity(0, sizeof before, &before);
    return model;
}

static struct model *shared_model(const struct load *load, int device)
{
    if (scheduler_device_gpu(load->scheduler, device))
        return NULL;
    int numa_node = scheduler_device_cores(load->scheduler, device)->numa_node;
    for (int i = 0; i < device; i++)
        if (load->replicas->by_device[i] &&
            scheduler_device_cores(load->scheduler, i)->numa_node == numa_node)
            return load->replicas->by_device[i];
    return NULL;
}

/* Copies mostly have the same things to say. */
static void add_new_lines(struct text *all, const struct text *more)
{
    for (const char *line = text_string(more); *line;) {
        size_t length = strcspn(line, "\n");
        length += line[length] == '\n';
        if (!memmem(text_string(all), all->length, line, length))
            text_append(all, line, length);
        line += length;
    }
}

static struct model *load_model(const struct load *load, int device, struct error *error)
{
    struct model_options options = load->config->options;
    options.signature = load->signature;
    options.gpu = scheduler_device_gpu(load->scheduler, device);
    options.precision = model_config_precision(load->config, options.gpu);
    options.placements = load->placements;
    options.placement_count = load->config->placement_count;

    struct load_report report = {.unsupported = load->report->unsupported};
    struct model *model = load_near(scheduler_device_cores(load->scheduler, device), load->path,
                                    &options, &report, error);
    load->report->unsupported = report.unsupported;
    load->report->writes_state |= report.writes_state;
    add_new_lines(&load->report->warnings, &report.warnings);
    text_free(&report.warnings);
    if (model)
        load->replicas->models[load->replicas->model_count++] = model;
    return model;
}

/* Requests are merged only if every copy allows it, so one that does not stands for all. */
static int rank(const struct load *load, int device)
{
    return 2 * !model_info(load->replicas->by_device[device])->batchable +
           (scheduler_device_gpu(load->scheduler, device) != NULL);
}

/* Whoever has written a precision, even the default, has chosen. */
static void mention_tensor_cores(const struct load *load)
{
    const struct model *model = load->replicas->by_device[load->replicas->first_device];
    if (config_get(config_root(&load->config->document), "precision").json)
        return;
    for (int i = 0; i < model_node_count(model); i++) {
        struct node_info node = model_node(model, i);
        if (!node.gpu || (strcmp(node.op, "Conv") != 0 && strcmp(node.op, "MatMul") != 0))
            continue;
        struct text line = {0};
        text_printf(&line,
                    "runs in true fp32, without the GPU's tensor cores, which \"precision\": %s "
                    "would use; 'inferd tune' reports the speed and error of each, and \"fp32\" "
                    "ends this note\n",
                    gpu_has_tf32_and_bf16(node.gpu) ? "\"tf32\", \"fp16\" or \"bf16\""
                                                    : "\"fp16\"");
        add_new_lines(&load->report->warnings, &line);
        text_free(&line);
        return;
    }
}

static bool load_all(const struct load *load, struct error *error)
{
    struct replicas *replicas = load->replicas;
    replicas->first_device = __builtin_ctzll(replicas->devices);
    for (int i = 0; i < MAX_DEVICES; i++) {
        if (!(replicas->devices >> i & 1))
            continue;
        if (!open_streams(load, i, error) ||
            !(replicas->by_device[i] = shared_model(load, i) ?: load_model(load, i, error)))
            return false;
        if (rank(load, i) > rank(load, replicas->first_device))
            replicas->first_device = i;
    }
    mention_tensor_cores(load);
    return true;
}

bool replicas_load(struct replicas *replicas, struct scheduler *scheduler, const char *path,
                   const char *signature, const struct model_config *config,
                   struct load_report *report, struct error *error)
{
    struct placement *placements = calloc(config->placement_count + 1, sizeof *placements);
    struct load load = {replicas, scheduler, path, signature, config, placements, report};
    bool ok =
        placements ? open_devices(&load, error) && load_all(&load, error) : error_no_memory(error);
    free(placements);
    return ok;
}

void replicas_free(struct replicas *replicas)
{
    for (int i = 0; i < replicas->model_count; i++)
        model_free(replicas->models[i]);
}
