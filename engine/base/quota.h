/* The CPU time and memory that this process is allowed, by cgroups, rlimits and the machine. */
#ifndef INFERD_BASE_QUOTA_H
#define INFERD_BASE_QUOTA_H

#include <stdint.h>

/* The tightest CPU quota on this process, in CPUs, or 0. /proc and /sys are sought under `root`. */
double quota_read_cpus(const char *root);

/* The tightest limit on this process's memory. */
struct memory_bound {
    const char *source; /* "the cgroup's limit" */
    int64_t limit_bytes;
    int64_t budget_bytes; /* that, less what a budget cannot count */
};

struct memory_bound quota_read_memory(const char *root);

#endif
