/* What a model's own files say, as the lowest layer of our keys. */
#ifndef INFERD_REPOSITORY_OWN_H
#define INFERD_REPOSITORY_OWN_H

#include "server/common/config.h"

struct own_source {
    const char *folder; /* NULL for a lone file */
    const char *weights_path;
    const struct model_info *info;
    bool wants_labels; /* there is no labels.txt */
};

/* Ready to use when zeroed. Free even after a failure. */
struct own_layer {
    struct config document;  /* the user's keys, laid over those of the files */
    json_t *labels;          /* a list of strings, or NULL */
    const char *labels_path; /* the file that they are from */
    struct arena arena;
};

/* The layer borrows from `config`. */
bool own_layer_read(struct own_layer *layer, const struct own_source *source,
                    const struct config *config, struct text *warnings, struct error *error);
void own_layer_free(struct own_layer *layer);

#endif
