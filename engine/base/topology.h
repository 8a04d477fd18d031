/* The machine's cores, and how many workers to run on which cores. */
#ifndef INFERD_BASE_TOPOLOGY_H
#define INFERD_BASE_TOPOLOGY_H

#include "engine/base/error.h"

#include <sched.h>

struct topology;

/*
 * This machine, as far as the calling thread's affinity mask and its cgroup allow. Call it before
 * other threads start, as it sets a variable of the environment.
 */
struct topology *topology_read(struct error *error);

/* Another: "package:2 numa:1 core:64 pu:2" in hwloc's words, with a quota in CPUs or 0 for none. */
struct topology *topology_describe(const char *description, const char *allowed_cores, double quota,
                                   struct error *error);

void topology_free(struct topology *topology); /* accepts NULL */

enum pinning { PIN_AUTO, PIN_ALWAYS, PIN_NEVER };

/* Cores are numbered as the kernel numbers CPUs, so a hyperthread counts as one. */
struct core_plan {
    cpu_set_t usable; /* where its threads may run */
    int worker_count;
    bool is_pinned;
    int cores[CPU_SETSIZE]; /* each worker's, if they are pinned */
    int numa_node;          /* -1 if the workers span several */
    char reason[256];       /* "4 workers, not pinned: the CPU quota is 3.5" */
};

/* A worker for each of `cores` ("0-3,8"). For NULL, one to a physical core, within the quota. */
bool topology_plan(const struct topology *topology, const char *cores, enum pinning pinning,
                   struct core_plan *plan, struct error *error);

#endif
