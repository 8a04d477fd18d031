/* Finds the models under a path. It reads folders only, and no file's contents. */
#ifndef INFERD_REPOSITORY_SCAN_H
#define INFERD_REPOSITORY_SCAN_H

#include "engine/engine.h"

/* A signature changes whenever one of the files behind it does, through any symbolic links. */
struct version_source {
    int64_t version;
    const char *path;   /* of the .onnx file, which may not be there yet */
    uint64_t signature; /* of its files, the config and the labels */
};

struct model_source {
    const char *name; /* valid UTF-8 */
    const char *path;
    const char *config_path, *labels_path; /* NULL if there is none */
    const char *shadowed_path;             /* something else of the same name, or NULL */
    int version_count;                     /* at least 1 */
    struct version_source *versions;       /* from the highest down */
    uint64_t signature;                    /* of all of them; never 0 */
};

/* Ready to use when zeroed. Free its arena, even after a failure. */
struct scan {
    struct arena arena;
    int model_count;
    struct model_source *models; /* by name */
};

enum folder_kind { FOLDER_UNKNOWN, FOLDER_MODEL, FOLDER_REPOSITORY };

/*
 * `path` is a repository, one model's folder, or one file. The first scan that finds a model sets
 * `kind`, and later ones keep to it, so that a stray file cannot change what the rest mean.
 */
bool scan_path(struct scan *scan, const char *path, enum folder_kind *kind, struct error *error);

const struct model_source *scan_find(const struct scan *scan, const char *name); /* or NULL */

#endif
