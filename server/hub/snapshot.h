/* One commit of one repository in the cache, which is filled from the hub a file at a time. */
#ifndef INFERD_HUB_SNAPSHOT_H
#define INFERD_HUB_SNAPSHOT_H

#include "server/hub/blob.h"
#include "server/hub/hub.h"

struct snapshot {
    struct hub_client *client;
    const char *repository, *revision;
    enum hub_freshness freshness;

    /* Set by snapshot_open. */
    const char *entry, *commit, *folder;
    bool has_heard;       /* from the hub */
    struct error silence; /* why the hub is no longer asked; its code is 0 while it is */
};

enum whereabouts {
    FILE_CACHED,
    FILE_ON_HUB,
    FILE_NOWHERE,
    FILE_OUT_OF_REACH, /* the hub has it, and is silent */
    FILE_UNKNOWN,      /* only the hub could tell, and it is silent */
};

struct snapshot_file {
    enum whereabouts whereabouts;
    struct hub_blob blob; /* only its name, unless it is on the hub */
};

/* Settles which commit the revision stands for. */
bool snapshot_open(struct snapshot *snapshot, struct error *error);

bool snapshot_has(const struct snapshot *snapshot, const char *name);

/* Asks the hub only if the cache cannot tell. A name that leads out of the folder is an error. */
bool snapshot_find(struct snapshot *snapshot, const char *name, struct snapshot_file *file,
                   struct error *error);

/* Fails unless the file is then in the cache. */
bool snapshot_take(struct snapshot *snapshot, const struct snapshot_file *file,
                   struct error *error);

/* Points the revision at it, once it is whole. */
bool snapshot_publish(const struct snapshot *snapshot, struct error *error);

#endif
