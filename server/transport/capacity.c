#include "server/transport/capacity.h"

#include "server/common/log.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <sys/resource.h>

enum { CORES_PER_THREAD = 8, SPARE_CONNECTIONS = 256, OTHER_DESCRIPTORS = 256 };

struct capacity capacity_fit_connections(const struct settings *settings)
{
    const int64_t reserved = SPARE_CONNECTIONS + OTHER_DESCRIPTORS;
    struct capacity capacity = {settings->max_connections, SPARE_CONNECTIONS};
    rlim_t needed = capacity.seats + reserved;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed)
        return capacity;
    limit.rlim_cur = needed < limit.rlim_max ? needed : limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur == needed)
        return capacity;
    int64_t available = (int64_t)limit.rlim_cur;
    capacity.seats = min_i64(capacity.seats, max_i64(available - reserved, available / 2));
    capacity.spare = min_i64(capacity.spare, (available - capacity.seats) / 2);
    log_printf(LOG_WARNING,
               "the process may open %" PRId64 " files, and so takes %" PRId64
               " connections; raise `ulimit -n` for more",
               available, capacity.seats);
    return capacity;
}

int capacity_thread_count(const struct settings *settings, int core_count, double quota)
{
    if (settings->http_threads > 0)
        return (int)settings->http_threads;
    int64_t cores = quota > 0 && quota < core_count ? (int64_t)ceil(quota) : core_count;
    return (int)clamp_i64(div_up(cores, CORES_PER_THREAD), 1, MAX_HTTP_THREADS);
}

int capacity_threads_here(const struct settings *settings)
{
    cpu_set_t cores;
    int core_count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return capacity_thread_count(settings, core_count, quota_read_cpus("/"));
}
