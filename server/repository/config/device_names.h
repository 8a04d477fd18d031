/* Devices as configs and flags name them. */
#ifndef INFERD_REPOSITORY_CONFIG_DEVICE_NAMES_H
#define INFERD_REPOSITORY_CONFIG_DEVICE_NAMES_H

#include "server/scheduler/scheduler.h"

struct device_name {
    bool is_gpu;
    int index;
};

/* A bit for each index. */
struct device_set {
    uint64_t cpus, gpus;
    bool has_every_gpu; /* which are counted only at the load; `gpus` has the first */
};

/* One device, such as "gpu:0", which is added to the set. */
bool device_name_read(const char *name, int cpu_count, struct device_name *device,
                      struct device_set *set, struct error *error);

/* The same, or all of a kind: "cpu" or "gpu". */
bool device_set_add(struct device_set *set, const char *name, int cpu_count, struct error *error);

/* Such names with commas between, as --default-devices has them. NULL is "cpu". */
bool device_set_read(struct device_set *set, const char *list, int cpu_count, struct error *error);

#endif
