/* Finds the models under a path, and gives each version a manifest. */
#ifndef INFERD_REPOSITORY_SCAN_H
#define INFERD_REPOSITORY_SCAN_H

#include "server/repository/scan/manifest.h"
#include "server/repository/scan/sources.h"

struct model_source {
    const char *name; /* valid UTF-8 */
    const char *path;
    bool is_bare; /* a file, and not a folder */
    struct part config;
    const char *problem;       /* why its versions are unknown, or NULL */
    int version_count;         /* 0 only if there is a problem */
    struct manifest *versions; /* from the highest down */
    uint64_t fingerprint;      /* of all of them; never 0 */

    struct part triton;         /* its config.pbtxt */
    const char *triton_problem; /* why that cannot be read, or NULL */
    const struct source *origin;
};

/* Says what was passed over, and why. */
struct notice {
    const char *text;
    bool is_due;  /* to be logged after this scan: it has outlasted a copy that was under way */
    bool was_due; /* now or earlier */
};

/* Ready to use when zeroed. Free its arena, even after a failure. */
struct scan {
    struct arena arena;
    int model_count, notice_count;
    struct model_source *models; /* by name */
    struct notice *notices;      /* by text */
};

struct scan_options {
    const struct sources *sources;
    const struct peer_settings *peer;
    const struct scan *before; /* the last one, or NULL if this one is to be acted on at once */
    const char *name;          /* if not NULL, other models may be left out */
    bool lists_names;          /* of a repository's folders, which are not entered */
    bool omits_triton;         /* as if no model had a config.pbtxt */
};

/* Fails only if one of the paths itself cannot be read, or memory is short. */
bool scan_sources(struct scan *scan, const struct scan_options *options, struct error *error);

void scan_log_notices(const struct scan *scan);

const struct model_source *scan_find(const struct scan *scan, const char *name); /* or NULL */
int64_t source_highest_version(const struct model_source *source); /* 1 if none is known */

#endif
