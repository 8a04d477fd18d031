/*
 * Triton's config.pbtxt. What Triton would refuse, or what would change answers and cannot be
 * honoured, fails the load under `inferd triton`. Under any other command it is left out, with a
 * warning.
 */
#ifndef INFERD_REPOSITORY_PEERS_TRITON_H
#define INFERD_REPOSITORY_PEERS_TRITON_H

#include "server/repository/peers/layer.h"

#define TRITON_FILE "config.pbtxt"

/* Ready to use when zeroed, as that of a model with no such file. */
struct triton_config {
    struct config file;
    bool is_strict;
};

/* `warnings` may be NULL. Free `file` even after a failure. */
bool triton_read(struct triton_config *config, const char *path, bool is_strict,
                 struct text *warnings, struct error *error);

/* Takes an error about the file. If that need not fail the load, it becomes a warning. */
bool triton_excuse(const struct triton_config *config, struct text *warnings, struct error *error);

void triton_warn_idle(struct config_value value, const char *reason, struct text *warnings);

bool triton_check_backend(const struct triton_config *config, struct error *error);

/* The name that its backend looks for in a version's folder; NULL if that is not known. */
const char *triton_usual_file(const struct triton_config *config);

/* Its default_model_filename; NULL if it has none, or is for a backend that inferd lacks. */
const char *triton_named_file(const struct triton_config *config);

/* What can be shown: all that was read, but a backend that inferd lacks. NULL without memory. */
json_t *triton_copy(const struct triton_config *config);

/* Whether it is an ensemble, which has no file. */
bool triton_is_ensemble(const struct triton_config *config);

/* The type of an input, an output or a sample; DTYPE_NONE if it has none. */
enum dtype triton_dtype(const json_t *port);

/* Its `dims`, or the `shape` of its `reshape`, behind a free axis if `has_rows`. */
bool triton_shape(struct config_value dims, bool has_rows, struct shape *shape,
                  struct error *error);

/* ---- triton_keys.c --------------------------------------------------------------------------- */

/* `cpu_count` is 0 if only the keys about versions and members are wanted. */
bool triton_translate(const struct triton_config *config, struct layer *layer, int cpu_count,
                      struct text *warnings, struct error *error);

#endif
