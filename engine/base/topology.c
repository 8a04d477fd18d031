#include "engine/base/topology.h"

#include <ctype.h>
#include <errno.h>
#include <hwloc.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

struct topology {
    hwloc_topology_t hwloc;
    cpu_set_t allowed;
    double quota;
};

/* ---- Lists of cores -------------------------------------------------------------------------- */

static bool take_core(const char **cursor, long *core)
{
    char *end;
    *cursor += strspn(*cursor, " ");
    bool is_number = isdigit((unsigned char)**cursor);
    *core = strtol(*cursor, &end, 10);
    *cursor = end + strspn(end, " ");
    return is_number && *core < CPU_SETSIZE;
}

/* Stricter than hwloc's own reader, which takes "0-" as endless and "3-1" as empty. */
static bool parse_cores(const char *list, cpu_set_t *set, struct error *error)
{
    CPU_ZERO(set);
    const char *cursor = list;
    for (long first, last; take_core(&cursor, &first); cursor++) {
        last = first;
        if (*cursor == '-' && (cursor++, !take_core(&cursor, &last) || last < first))
            break;
        for (long core = first; core <= last; core++)
            CPU_SET(core, set);
        if (!*cursor)
            return true;
        if (*cursor != ',')
            break;
    }
    return error_fail(error, ERROR_INVALID, "\"%.80s\" is not a list of cores such as 0-3,8", list);
}

enum { CORES_STRING_BYTES = 96 };

static const char *format_cores(const cpu_set_t *set, char string[CORES_STRING_BYTES])
{
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    if (!bitmap)
        return "?";
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, set))
            hwloc_bitmap_set(bitmap, core);
    hwloc_bitmap_list_snprintf(string, CORES_STRING_BYTES, bitmap);
    hwloc_bitmap_free(bitmap);
    return string;
}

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
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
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

double topology_read_quota(const char *root)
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

struct memory_bound topology_read_memory(const char *root)
{
    cpu_set_t allowed;
    double threads = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    threads = fmin(threads, ceil(topology_read_quota(root)) ?: INFINITY) + OTHER_THREADS;
    struct memory_bound least = {0};
    consider(&least, "the machine's memory",
             (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), 0);
    consider(&least, "the cgroup's limit", read_tightest(root, "memory", read_group_memory), 0);
    consider(&least, "the data limit", read_rlimit(RLIMIT_DATA), threads * STACK_BYTES);
    consider(&least, "the address-space limit", read_rlimit(RLIMIT_AS),
             threads * (STACK_BYTES + HEAP_ADDRESS_BYTES));
    return least;
}

/* ---- Machines -------------------------------------------------------------------------------- */

static struct topology *load(const char *description, struct error *error)
{
    struct topology *topology = calloc(1, sizeof *topology);
    if (topology && hwloc_topology_init(&topology->hwloc) == 0 &&
        (!description || hwloc_topology_set_synthetic(topology->hwloc, description) == 0) &&
        /* Otherwise discovery visits every core, those outside the affinity mask included. */
        hwloc_topology_set_flags(topology->hwloc, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) == 0 &&
        hwloc_topology_load(topology->hwloc) == 0)
        return topology;
    error_set(error, ERROR_SYSTEM, "cannot read the CPU topology: %s", strerror(errno));
    topology_free(topology);
    return NULL;
}

struct topology *topology_read(struct error *error)
{
    /* The plugins find only devices, and cost megabytes. */
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    struct topology *topology = load(NULL, error);
    if (!topology)
        return NULL;
    topology->quota = topology_read_quota("");
    if (sched_getaffinity(0, sizeof topology->allowed, &topology->allowed) == 0)
        return topology;
    error_set(error, ERROR_SYSTEM, "cannot read the affinity mask: %s", strerror(errno));
    topology_free(topology);
    return NULL;
}

struct topology *topology_describe(const char *description, const char *allowed_cores, double quota,
                                   struct error *error)
{
    cpu_set_t allowed;
    struct topology *topology =
        parse_cores(allowed_cores, &allowed, error) ? load(description, error) : NULL;
    if (topology) {
        topology->allowed = allowed;
        topology->quota = quota;
    }
    return topology;
}

void topology_free(struct topology *topology)
{
    if (topology && topology->hwloc)
        hwloc_topology_destroy(topology->hwloc);
    free(topology);
}

/* ---- Plans ----------------------------------------------------------------------------------- */

static bool has_sibling_in(const struct topology *topology, int core, const cpu_set_t *set)
{
    hwloc_obj_t thread = hwloc_get_pu_obj_by_os_index(topology->hwloc, core);
    hwloc_obj_t physical =
        thread ? hwloc_get_ancestor_obj_by_type(topology->hwloc, HWLOC_OBJ_CORE, thread) : NULL;
    if (!physical)
        return false;
    for (int i = -1; (i = hwloc_bitmap_next(physical->cpuset, i)) >= 0 && i < CPU_SETSIZE;)
        if (CPU_ISSET(i, set))
            return true;
    return false;
}

static int numa_node_of(const struct topology *topology, const cpu_set_t *set)
{
    int node = -1;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        hwloc_obj_t thread =
            CPU_ISSET(core, set) ? hwloc_get_pu_obj_by_os_index(topology->hwloc, core) : NULL;
        if (!thread)
            continue;
        if (node >= 0 && node != hwloc_bitmap_first(thread->nodeset))
            return -1;
        node = hwloc_bitmap_first(thread->nodeset);
    }
    return node;
}

static bool check_allowed(const struct topology *topology, const cpu_set_t *set,
                          struct error *error)
{
    char allowed[CORES_STRING_BYTES];
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, set) && !CPU_ISSET(core, &topology->allowed))
            return error_fail(error, ERROR_INVALID,
                              "core %d is not among those that this process may use, which are %s",
                              core, format_cores(&topology->allowed, allowed));
    return true;
}

static void explain(struct core_plan *plan, const cpu_set_t *cores, const char *budget,
                    double quota)
{
    char list[CORES_STRING_BYTES], limit[48] = "";
    if (quota > 0)
        snprintf(limit, sizeof limit, "; the CPU quota is %g", quota);
    snprintf(plan->reason, sizeof plan->reason, "%d worker%s, %s core%s %s: %s%s",
             plan->worker_count, plan->worker_count == 1 ? "" : "s",
             plan->is_pinned ? "pinned to" : "free to move among", CPU_COUNT(cores) == 1 ? "" : "s",
             format_cores(cores, list), budget, limit);
}

bool topology_plan(const struct topology *topology, const char *cores, enum pinning pinning,
                   struct core_plan *plan, struct error *error)
{
    *plan = (struct core_plan){.usable = topology->allowed};
    if (cores && !(parse_cores(cores, &plan->usable, error) &&
                   check_allowed(topology, &plan->usable, error)))
        return false;

    /* Under such a quota the cores are shared, and pinned servers would pile onto the same ones. */
    bool is_rationed = !cores && topology->quota > 0 && topology->quota < CPU_COUNT(&plan->usable);
    plan->is_pinned = pinning == PIN_ALWAYS || (pinning == PIN_AUTO && !is_rationed);
    int most = is_rationed ? (int)ceil(topology->quota) : CPU_SETSIZE;

    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    for (int core = 0; core < CPU_SETSIZE && plan->worker_count < most; core++) {
        if (CPU_ISSET(core, &plan->usable) && (cores || !has_sibling_in(topology, core, &chosen))) {
            CPU_SET(core, &chosen);
            plan->cores[plan->worker_count++] = core;
        }
    }
    const cpu_set_t *used = plan->is_pinned ? &chosen : &plan->usable;
    plan->numa_node = numa_node_of(topology, used);
    const char *budget = cores                        ? "as asked"
                         : plan->worker_count == most ? "enough to use the quota"
                                                      : "one to each physical core that is allowed";
    explain(plan, used, budget, topology->quota);
    return true;
}
