/* What the readers of each library's files share. */
#ifndef INFERD_REPOSITORY_OWN_TRANSLATION_H
#define INFERD_REPOSITORY_OWN_TRANSLATION_H

#include "server/hub/files.h"
#include "server/processing/task.h"
#include "server/repository/own/own.h"

enum { MAX_OWN_FILES = 8 };

struct translation {
    const struct own_source *source;
    struct own_layer *layer; /* whose arena is guarded */
    struct text *warnings;
    struct error *error;

    enum task_kind task;
    json_t *keys;
    const char *image_path; /* the file that the "image" block is from */
    bool lacks_memory;

    int file_count;
    struct config files[MAX_OWN_FILES];
};

/* ---- translation.c --------------------------------------------------------------------------- */

/* Opens a file of the model's folder, or one with a whole path. A missing one is an absent root. */
bool own_open(struct translation *translation, const char *name, struct config_value *root);

/* As config_get, but Python's None is always taken for absent. */
struct config_value own_get(struct config_value object, const char *key);
const char *own_string(struct config_value object, const char *key); /* "" if it is not one */
const char *own_path(struct config_value value);

/* Takes the reference to `value`, which is NULL if there was no memory for it. */
void own_set(struct translation *translation, const char *block, const char *key, json_t *value);
void own_set_size(struct translation *translation, const char *key, int height, int width);

/* From a list, or an object whose keys are the classes. Accepts an absent value. */
bool own_read_labels(struct translation *translation, struct config_value names);

/* Gives up the "image" block, over something that would change the pixels and is not built. */
void own_refuse_images(struct translation *translation, const char *path, const char *what);

/* Reads one number or three, for a key of the "image" block. */
bool own_read_channels(struct config_value value, double numbers[3], struct error *error);
void own_set_levels(struct translation *translation, double scale, const double mean[3],
                    const double std[3]);

/* ---- One for each library. `config` is the root of config.json, and may be absent ------------ */

bool transformers_translate(struct translation *translation, struct config_value config);
bool preprocessor_translate(struct translation *translation, struct config_value config);
bool timm_translate(struct translation *translation, struct config_value config);
bool ultralytics_translate(struct translation *translation);
void tabular_translate(struct translation *translation);

/* python.c: appends the JSON for what Python's repr() wrote. Nonsense gives invalid JSON. */
void python_to_json(const char *literal, struct text *json);

/* ---- image.c --------------------------------------------------------------------------------- */

/* Fits the files' "image" block to lie under the user's, and warns where the two differ. */
void own_reconcile_image(struct translation *translation, struct config_value block);

#endif
