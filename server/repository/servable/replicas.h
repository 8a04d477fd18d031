/* The copies of one version of a model on its devices. */
#ifndef INFERD_REPOSITORY_SERVABLE_REPLICAS_H
#define INFERD_REPOSITORY_SERVABLE_REPLICAS_H

#include "server/repository/config/model_config.h"

/* Ready to use when zeroed. */
struct replicas {
    uint64_t devices;                     /* a bit for each of the scheduler's that has one */
    struct model *by_device[MAX_DEVICES]; /* CPUs on one NUMA node share a model */

    int model_count;
    struct model *models[MAX_DEVICES];
    int first_device; /* that of the model which stands for all: a GPU's, if there is one */
};

/* Opens the GPUs that the config names, and the workers' streams. Free even after failure. */
bool replicas_load(struct replicas *replicas, struct scheduler *scheduler, const char *path,
                   const char *signature, const struct model_config *config,
                   struct load_report *report, struct error *error);
void replicas_free(struct replicas *replicas);

#endif
