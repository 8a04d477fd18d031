#ifndef INFERD_REPOSITORY_SERVABLE_LOAD_H
#define INFERD_REPOSITORY_SERVABLE_LOAD_H

#include "server/repository/config/model_config.h"
#include "server/repository/scan/scan.h"
#include "server/repository/servable/options.h"
#include "server/repository/servable/servable.h"

/* How an ensemble gets its members, which are the catalog's. */
struct member_search {
    /* A reference. It fails too if the member would run the entry in its turn. */
    struct servable *(*find)(const struct member_search *search, const char *name, int64_t version,
                             struct error *error);
    struct repository *repository;
    struct entry *entry; /* whose members are sought */
    bool may_load;       /* one that is not loaded yet */
};

/* ---- load.c ---------------------------------------------------------------------------------- */

/* Reads what a model's config says of its versions. Fails if they are unknown. Free even then. */
bool source_read_config(struct model_config *config, const struct repository_options *options,
                        const struct model_source *source, struct error *error);

struct version_load {
    const struct repository_options *options;
    const char *name;
    const struct manifest *manifest;
    struct load_report *report;
    struct member_search members;

    /* What is found of its weights. */
    struct zeros zeros;
    bool may_be_unfinished;
};

/* Loads one version with its config and labels, and returns its first reference. */
struct servable *version_load(struct version_load *load, struct error *error);

/* ---- servable.c ------------------------------------------------------------------------------ */

/* Loads, checks and warms one version, and returns its first reference. It keeps no argument. */
struct servable *servable_load(const struct version_load *version,
                               const struct model_config *config, struct error *error);

/* Over all of its replicas. */
struct servable_usage {
    size_t weight_bytes;
    struct plan_counts plans;
};

struct servable_usage servable_usage(const struct servable *servable);

#endif
