#ifndef INFERD_REPOSITORY_LOAD_H
#define INFERD_REPOSITORY_LOAD_H

#include "server/repository/model_config.h"
#include "server/repository/repository.h"
#include "server/repository/scan.h"

/* Loads, checks and warms one version, and returns its first reference. It keeps no argument. */
struct servable *servable_load(const struct repository_options *options,
                               const struct model_source *model,
                               const struct version_source *version,
                               const struct model_config *config, struct load_report *report,
                               struct error *error);

/* Over all of its replicas. */
struct servable_usage {
    size_t weight_bytes;
    struct plan_counts plans;
};

struct servable_usage servable_usage(const struct servable *servable);

#endif
