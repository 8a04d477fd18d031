/* The `traffic` key: which version answers a request that names none. */
#ifndef INFERD_REPOSITORY_CONFIG_TRAFFIC_H
#define INFERD_REPOSITORY_CONFIG_TRAFFIC_H

#include "server/common/config.h"

/* Ready to use when zeroed, and then it splits nothing. */
struct traffic {
    int count;
    struct share {
        int64_t version;
        double weight;
    } * shares; /* from the lowest version up, and one for each */
};

/* `labels` is the block of version_labels, which has been checked. */
bool traffic_read(struct traffic *traffic, struct config_value block, struct config_value labels,
                  struct arena *arena, struct error *error);

bool traffic_names(const struct traffic *traffic, int64_t version);

/* From 0 to 1. It is 0 for a version that is not named. */
double traffic_share(const struct traffic *traffic, int64_t version);

/*
 * The versions lie side by side on a line, each as wide as its share, and a request is a point of
 * it. So a key that has reached a canary stays there as that grows. These need a share above 0.
 */
int64_t traffic_at(const struct traffic *traffic, uint64_t point);
int64_t traffic_widest(const struct traffic *traffic);

/* The same in every process and release, so that all replicas agree. */
uint64_t traffic_point_of_key(const char *key);

/* Successive turns spread evenly, so even a few requests are split as asked. */
uint64_t traffic_point_of_turn(uint64_t turn);

#endif
