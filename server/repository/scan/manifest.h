/* The files that one version of a model is made of, as they were at one time. */
#ifndef INFERD_REPOSITORY_SCAN_MANIFEST_H
#define INFERD_REPOSITORY_SCAN_MANIFEST_H

#include "engine/engine.h"

#define SAVED_MODEL_FILE "saved_model.pb"
#define CHECKS_FILE "checks.jsonl"
#define ENSEMBLE_KEY "pipeline" /* of a config that stands for weights */

/* Unknown is never taken for absent: a dangling link, a lost permission, a failing disk. */
enum presence { PART_ABSENT, PART_PRESENT, PART_UNKNOWN };

struct part {
    const char *path; /* where it is or would be; NULL if the layout has no place for it */
    enum presence presence;
    int error_number;  /* why it is unknown */
    uint64_t stamp;    /* changes whenever the file does, through any links; 0 if it is absent */
    int64_t changed_s; /* by the wall clock */
};

enum part_role {
    PART_WEIGHTS,
    OWN_CONFIG,
    OWN_LABELS,
    OWN_CHECKS,
    OWN_WARM_UP, /* of a SavedModel */
    MODEL_CONFIG,
    MODEL_TRITON, /* config.pbtxt */
    MODEL_LABELS,
    MODEL_CHECKS,
    PART_COUNT
};

struct manifest {
    int64_t version;
    struct part parts[PART_COUNT]; /* the model's labels have no place if the version has its own */
    const char *folder;            /* of the model's own files; NULL for a lone file */
    const char *problem;           /* why it is unknown which files these are, or NULL */

    /* What else in the folder changes an answer, such as a tokenizer. */
    int companion_count;
    struct part *companions;
    unsigned roles; /* of those that are there */

    /* The other files that the weights' file names, if that has been read. */
    bool is_listed;
    int data_count;
    struct part *data;

    uint64_t fingerprint, own_fingerprint; /* of all the files, and of all but the model's */
    uint64_t core_fingerprint;             /* of all but the checks and the model's config */

    bool is_ensemble; /* it has no weights, and the file that lists its steps stands for them */
    const char *model_folder; /* that the names in config.pbtxt start from */
};

struct part part_find(const char *path);

/* Why a path is unknown, given the errno of an attempt to follow it. */
const char *part_explain(int error_number);

/* False, with the reason, if it is unknown. */
bool part_check(const struct part *part, struct error *error);

/* NULL unless it is present. */
const char *part_path(const struct part *part);

/* Whether it is a config that can be read, and has this word anywhere. */
bool part_mentions(const struct part *part, const char *word);

uint64_t fingerprint_mix(uint64_t fingerprint, uint64_t value);

/*
 * Adds the data files, and the fingerprints. `before` is the version in the last scan, or NULL. The
 * weights' file is read once, and unless `is_urgent`, only when it has stopped changing. The arena
 * must be guarded.
 */
void manifest_finish(struct manifest *manifest, const struct manifest *before, bool is_urgent,
                     struct arena *arena);

/* False, with the reason, if any part is unknown. */
bool manifest_check(const struct manifest *manifest, struct error *error);

/* Looks at each of the files again. */
bool manifest_is_current(const struct manifest *manifest);

/* When any of its files last changed, by the wall clock. */
int64_t manifest_changed_s(const struct manifest *manifest);

const char *manifest_labels_path(const struct manifest *manifest); /* or NULL */

/* Or NULL. A file that has come since the scan counts, as the loads before may have been long. */
const char *manifest_checks_path(const struct manifest *manifest);

/* Whether the same files may do better later: a lack of memory or descriptors, or an I/O error. */
bool error_may_pass(const struct error *error);

#endif
