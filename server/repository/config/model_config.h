/* A model's config.json, with --set applied. */
#ifndef INFERD_REPOSITORY_CONFIG_MODEL_CONFIG_H
#define INFERD_REPOSITORY_CONFIG_MODEL_CONFIG_H

#include "server/repository/config/device_names.h"
#include "server/repository/config/policy.h"
#include "server/repository/peers/triton.h"

extern const char *const PRECISION_NAMES[]; /* ends with NULL */

struct named_placement {
    const char *glob;
    struct device_name device;
};

/* Ready to use when zeroed. It holds what can be checked before a model is loaded. */
struct model_config {
    struct config document;
    struct arena arena;

    struct batching batching;
    struct model_options options; /* all but the devices */
    int threads;

    const char *default_devices; /* as in the settings; set it before the config is read */
    struct device_set devices, placed_devices;
    bool has_default_devices;
    int placement_count;
    struct named_placement *placements;
    bool allows_zero_weights;

    struct policy policy;

    struct text warnings; /* a line for each part of the files that is not used */

    struct triton_config triton;
};

struct config_paths {
    const char *model, *version; /* each is NULL if there is no such file */
    bool may_have_own_keys; /* which may complete the processors' blocks, to be checked later */
    bool has_text_files;
    bool is_versioned; /* so the model's file does not lie beside the weights */

    /* What lies under our keys. Each may be NULL. */
    const struct config_value *listing; /* its entry in TensorFlow Serving's list of models */
    const char *triton;                 /* its config.pbtxt */
    const struct peer_settings *peer;
};

/* It borrows the paths and `overrides`. Free even after failure. */
bool model_config_read(struct model_config *config, struct config_paths paths,
                       const struct string_list *overrides, int cpu_count, struct error *error);

/* Only the keys about versions, since the rest may be incomplete without a version's own. */
bool model_config_read_versions(struct model_config *config, struct config_paths paths,
                                const struct string_list *overrides, struct error *error);

bool model_config_check_blocks(struct config_value root, struct error *error);
void model_config_free(struct model_config *config);

/* The config's precision if a replica on this kind of device can use it, and otherwise FP32. */
enum precision model_config_precision(const struct model_config *config, bool is_gpu);

/* ---- bind.c ---------------------------------------------------------------------------------- */

/* What is left to check once the model is loaded. The results point into `arena`. */
void model_config_bind_batching(const struct model_config *config, const struct model *model,
                                struct batching *batching, struct text *warnings);
bool model_config_bind_padding(const struct model_config *config, const struct model *model,
                               struct batching *batching, struct arena *arena, struct error *error);

/* ---- peer_layers.c --------------------------------------------------------------------------- */

/* `cpu_count` is 0 if only the keys about versions are wanted. */
bool model_config_add_peers(struct model_config *config, struct config_paths paths, int cpu_count,
                            struct error *error);

#endif
