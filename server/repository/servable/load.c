/* From a manifest to a servable: all of its parts, or none. */
#include "server/repository/servable/load.h"

#include "server/hub/files.h"

#include <string.h>
#include <sys/stat.h>

/* Weights are held twice while they are packed. The rest is for the graph and a trial. */
enum { PEAK_FACTOR = 2, EXTRA_BYTES = 16 << 20 };

/* A SavedModel has its optimizer's state too, which is not loaded: up to three for each weight. */
enum { MOST_SAVED_COPIES = 4 };

static int64_t file_bytes(const struct part *part)
{
    struct stat status;
    return stat(part->path, &status) == 0 ? status.st_size : 0;
}

static bool may_have_own_keys(const struct manifest *manifest)
{
    return manifest->roles ||
           strstr(basename(manifest->parts[PART_WEIGHTS].path), SAFETENSORS_FILE);
}

static struct servable *load_in_budget(const struct version_load *load,
                                       const struct model_config *config, struct error *error)
{
    const struct manifest *manifest = load->manifest;
    int64_t size_bytes = file_bytes(&manifest->parts[PART_WEIGHTS]);
    for (int i = 0; i < manifest->data_count; i++)
        size_bytes += file_bytes(&manifest->data[i]);
    bool is_saved = strcmp(basename(manifest->parts[PART_WEIGHTS].path), SAVED_MODEL_FILE) == 0;
    int64_t least_bytes = is_saved ? size_bytes / MOST_SAVED_COPIES : size_bytes;
    struct budget_job job;
    if (!budget_begin_load(&job, least_bytes, PEAK_FACTOR * size_bytes + EXTRA_BYTES, error))
        return NULL;
    struct servable *servable = servable_load(load, config, error);
    budget_end_load(&job);
    if (servable) {
        servable->held_bytes = job.held_bytes;
    } else if (job.was_refused && error->code != ERROR_FATAL) {
        error->code = ERROR_BUSY;
        if (!strstr(error->message, budget_limit().name))
            error_prefix(error, "the budget has no room for it (%s)", budget_limit().name);
    }
    return servable;
}

static bool find_gaps(struct version_load *load, const struct model_config *config,
                      struct error *error)
{
    if (!model_measure_zeros(load->manifest->parts[PART_WEIGHTS].path, &load->zeros, error))
        return false;
    load->may_be_unfinished = load->zeros.gap_share > 0 && !config->allows_zero_weights;
    if (load->may_be_unfinished)
        text_printf(&load->report->warnings,
                    "its weights are zeros where a copy may not have written them, as in %s; if "
                    "they are meant, say so with \"allow_zero_weights\": true in its config\n",
                    load->zeros.first_gap);
    return true;
}

struct servable *version_load(struct version_load *load, struct error *error)
{
    const struct repository_options *options = load->options;
    const struct part *parts = load->manifest->parts;
    struct config_paths paths = {part_path(&parts[MODEL_CONFIG]),
                                 part_path(&parts[OWN_CONFIG]),
                                 may_have_own_keys(load->manifest),
                                 load->manifest->roles & ROLES_OF_TEXT,
                                 .is_versioned = parts[OWN_CONFIG].path,
                                 .triton = part_path(&parts[MODEL_TRITON]),
                                 .peer = options->peer};
    struct model_config config = {.default_devices = scheduler_default_devices(options->scheduler)};
    bool ok = manifest_check(load->manifest, error) &&
              model_config_read(&config, paths, options->overrides,
                                scheduler_cpu_count(options->scheduler), error);
    if (config.warnings.length > 0)
        text_puts(&load->report->warnings, config.warnings.data);
    bool has_weights = !load->manifest->is_ensemble;
    struct servable *servable =
        ok ? (has_weights ? load_in_budget : servable_load)(load, &config, error) : NULL;
    if (servable && has_weights && !find_gaps(load, &config, error)) {
        servable_release(servable);
        servable = NULL;
    }
    model_config_free(&config);
    return servable;
}

bool source_read_config(struct model_config *config, const struct repository_options *options,
                        const struct model_source *source, struct error *error)
{
    if (source->problem)
        return error_fail(error, ERROR_NOT_FOUND, "%s", source->problem);
    if (!part_check(&source->config, error))
        return false;
    if (source->triton_problem)
        return error_fail(error, ERROR_INVALID, "%s", source->triton_problem);
    const struct config_value *listing = &source->origin->listing;
    struct config_paths paths = {part_path(&source->config),
                                 .listing = listing->json ? listing : NULL,
                                 .triton = part_path(&source->triton), .peer = options->peer};
    bool is_partial = false;
    for (int i = 0; i < source->version_count; i++)
        is_partial |= source->versions[i].parts[OWN_CONFIG].presence != PART_ABSENT ||
                      may_have_own_keys(&source->versions[i]);
    config->default_devices = scheduler_default_devices(options->scheduler);
    return (is_partial ? model_config_read_versions(config, paths, options->overrides, error)
                       : model_config_read(config, paths, options->overrides,
                                           scheduler_cpu_count(options->scheduler), error)) &&
           policy_fit(&config->policy, config_root(&config->document), source, options->peer,
                      error);
}
