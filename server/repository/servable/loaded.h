/* The inside of a servable, and of its load, for servable.c and signature.c. */
#ifndef INFERD_REPOSITORY_SERVABLE_LOADED_H
#define INFERD_REPOSITORY_SERVABLE_LOADED_H

#include "server/repository/own/own.h"
#include "server/repository/servable/ensemble.h"
#include "server/repository/servable/load.h"
#include "server/repository/servable/replicas.h"

#include <stdatomic.h>

/* What a signature's pointers lead to. */
struct backing {
    struct replicas replicas;
    struct batching batching;
    struct queue *queue;
    struct ensemble ensemble;
};

struct loaded {
    struct servable servable; /* first, so that either leads to the other */
    atomic_int references;
    struct arena arena;
    struct metrics *metrics;
    struct string_list labels;
    int backing_count;
    struct backing *backings;
};

struct load {
    struct loaded *loaded;
    const struct repository_options *options;
    const char *name;
    const struct manifest *manifest;
    const struct model_config *config;
    struct load_report *report;
    struct error *error;
    const struct member_search *member_search;

    struct own_layer own;
    struct servable *members[MAX_MEMBERS]; /* references, while an ensemble is fitted to them */

    /* The one that is being built. */
    struct signature *signature;
    struct backing *backing;
};

/* Fills in the load's `signature` and `backing`. */
bool signature_load(struct load *load);

#endif
