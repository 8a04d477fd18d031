#include "engine/base/topology.h"

#include "engine/base/quota.h"

#include <ctype.h>
#include <errno.h>
#include <hwloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    topology->quota = quota_read_cpus("");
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
