/* The versions of one model: which are served, from what, and why the others are not. */
#ifndef INFERD_REPOSITORY_LINEUP_H
#define INFERD_REPOSITORY_LINEUP_H

#include "server/repository/config/policy.h"
#include "server/repository/scan/manifest.h"
#include "server/repository/servable/servable.h"

/* A manifest in short. All are 0 where there is none. */
struct stamps {
    uint64_t all, own, core; /* its fingerprints */
    uint64_t parts[PART_COUNT];
    unsigned roles; /* of its companions */
};

struct slot {
    int64_t version;
    struct servable *servable; /* a reference; NULL if it is not served */
    uint64_t fingerprint;      /* of the files that were tried last */
    struct error error;        /* what came of that */

    struct stamps loaded;   /* what the servable was made from */
    struct stamps withheld; /* what it was last kept from */
    uint64_t config_digest; /* of the model's config then, but for its keys about versions */
    double gap_share;       /* of its weights */
};

/* The versions of a model at one time. Ready to use when zeroed. */
struct lineup {
    struct arena arena;
    int slot_count, served_count, label_count;
    struct slot *slots;           /* from the highest version down */
    struct version_label *labels; /* by name */
    struct traffic traffic;       /* among those that are served */
};

/* Takes a reference of its own to the slot's servable, and replaces a slot of the same version. */
bool lineup_put(struct lineup *lineup, const struct slot *slot);
const struct slot *lineup_find(const struct lineup *lineup, int64_t version); /* or NULL */
bool lineup_serves(const struct lineup *lineup, int64_t version);

/* The highest that is served, up to that version; or NULL. */
const struct slot *lineup_find_served(const struct lineup *lineup, int64_t version);

/* Its part of the requests that name no version. */
double lineup_share(const struct lineup *lineup, const struct slot *slot);
void lineup_free(struct lineup *lineup);

#endif
