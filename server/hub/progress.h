/* A download's bar on a terminal. Anywhere else it is one line of the log. */
#ifndef INFERD_HUB_PROGRESS_H
#define INFERD_HUB_PROGRESS_H

#include "engine/engine.h"

struct progress {
    char name[28];
    bool is_drawn;
    int64_t total_bytes, first_bytes, done_bytes;
    int64_t start_ns, drawn_ns;
};

/* The total is negative if it is unknown. */
struct progress progress_start(const char *name, int64_t done_bytes, int64_t total_bytes,
                               bool is_hidden);
void progress_update(struct progress *progress, int64_t done_bytes);
void progress_end(struct progress *progress);

#endif
