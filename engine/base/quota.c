#include "engine/base/quota.h"

#include "engine/base/numbers.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* ---- Cgroups --------------------------------------------------------------------------------- */

static FILE *open_under(const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The first two numbers of a file. One that is missing, or is "max", is 0. */
static void read_numbers(const char *folder, const char *name, double *first, double *second)
{
    char line[64] = "", *rest;
    FILE *file = open_under(folder, name);
    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    *first = strtod(line, &rest);
    *second = strtod(rest, NULL);
}

static double read_group_quota(const char *folder)
{
    double quota_us, period_us, unused;
    read_numbers(folder, "cpu.max", &quota_us, &period_us);
    if (quota_us <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", &quota_us, &unused);
        read_numbers(folder, "cpu.cfs_period_us", &period_us, &unused);
    }
    return quota_us > 0 && period_us > 0 ? quota_us / period_us : INFINITY;
}

/* Past memory.high the kernel stalls the process, which is no better than its end. */
static double read_group_memory(const char *folder)
{
    static const char *const NAMES[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    double least = INFINITY, size_bytes, unused;
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        read_numbers(folder, NAMES[i], &size_bytes, &unused);
        /* Version 1 writes "none" as nearly the largest number. */
        least = size_bytes > 0 && size_bytes < 0x1p62 ? fmin(least, size_bytes) : least;
    }
    return least;
}

typedef double group_reader(const char *folder);

/*
 * A parent's limit binds its children, so every level counts. This also finds the limit in a
 * container that has its own group mounted at the top, where the deeper levels do not exist.
 */
static double read_hierarchy(const char *root, const char *controllers, char *group,
                             group_reader *read_group)
{
    double least = INFINITY;
    for (char *slash = group + strlen(group); slash; slash = strrchr(group, '/')) {
        char folder[PATH_MAX];
        *slash = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
        least = fmin(least, read_group(folder));
    }
    return least;
}

static double read_tightest(const char *root, const char *controller, group_reader *read_group)
{
    FILE *groups = open_under(root, "proc/self/cgroup");
    if (!groups)
        return 0;
    double least = INFINITY;
    for (char line[PATH_MAX / 2]; fgets(line, sizeof line, groups);) {
        /* "4:cpu,cpuacct:/path" in version 1, and "0::/path" in version 2. */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && (!*controllers || strstr(controllers, controller)))
            least = fmin(least, read_hierarchy(root, controllers, strsep(&rest, "\n"), read_group));
    }
    fclose(groups);
    return isinf(least) ? 0 : least;
}

double quota_read_cpus(const char *root)
{
    return read_tightest(root, "cpu", read_group_quota);
}

/* ---- Memory ---------------------------------------------------------------------------------- */

enum {
    /* For the program, its libraries and stacks, sockets, and what malloc has not given back. */
    UNCOUNTED_BYTES = 32 << 20,
    UNCOUNTED_SHARE = 10,

    /* A thread's stack counts in full against two of the limits, and its heap against one. */
    STACK_BYTES = 8 << 20,
    HEAP_ADDRESS_BYTES = 64 << 20,
    OTHER_THREADS = 4,

    LEAST_SHARE = 4,
};

static void consider(struct memory_bound *least, const char *source, double limit_bytes,
                     double threads_bytes)
{
    double size_bytes =
        fmax(limit_bytes - limit_bytes / UNCOUNTED_SHARE - UNCOUNTED_BYTES - threads_bytes,
             limit_bytes / LEAST_SHARE);
    if (limit_bytes > 0 && limit_bytes < 0x1p62 &&
        (!least->source || size_bytes < (double)least->budget_bytes))
        *least =
            (struct memory_bound){source, (int64_t)limit_bytes, (int64_t)size_bytes >> 20 << 20};
}

static double read_rlimit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? (double)limit.rlim_cur : 0;
}

struct memory_bound quota_read_memory(const char *root)
{
    cpu_set_t allowed;
    double threads = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    threads = fmin(threads, ceil(quota_read_cpus(root)) ?: INFINITY) + OTHER_THREADS;
    struct memory_bound least = {0};
    consider(&least, "the machine's memory",
             (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), 0);
    consider(&least, "the cgroup's limit", read_tightest(root, "memory", read_group_memory), 0);
    consider(&least, "the data limit", read_rlimit(RLIMIT_DATA), threads * STACK_BYTES);
    consider(&least, "the address-space limit", read_rlimit(RLIMIT_AS),
             threads * (STACK_BYTES + HEAP_ADDRESS_BYTES));
    return least;
}
