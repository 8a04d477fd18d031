/* How many connections and network threads this process can afford. */
#ifndef INFERD_TRANSPORT_CAPACITY_H
#define INFERD_TRANSPORT_CAPACITY_H

#include "server/common/settings.h"

struct capacity {
    int64_t seats; /* for connections whose requests are served: --max-connections, or fewer */
    int64_t spare; /* more connections, which have yet to ask, or are told that there is no seat */
};

/* Raises the limit on descriptors to what the connections need, or else lowers theirs. */
struct capacity capacity_fit_connections(const struct settings *settings);

/* --http-threads, or else a share of the usable cores. `quota` is in CPUs, or 0 for none. */
int capacity_thread_count(const struct settings *settings, int core_count, double quota);
int capacity_threads_here(const struct settings *settings); /* for each transport */

#endif
