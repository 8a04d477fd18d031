/* The keys about versions: `version_policy`, `version_labels` and `traffic`. */
#ifndef INFERD_REPOSITORY_CONFIG_POLICY_H
#define INFERD_REPOSITORY_CONFIG_POLICY_H

#include "server/common/settings.h"
#include "server/repository/config/traffic.h"

struct model_source;

struct version_label {
    const char *name;
    int64_t version;
};

int version_label_compare(const void *a, const void *b); /* by name */

/* Ready to use when zeroed. */
struct policy {
    int latest_count; /* how many of the highest versions to serve, besides those below */
    int specific_count, label_count;
    int64_t *specific;            /* from the lowest up */
    struct version_label *labels; /* by name */
    int64_t *labelled;            /* their versions, from the lowest up */
    struct traffic traffic;

    bool is_from_peer, has_peer_labels; /* another server's file gives the policy, or the labels */
};

/* The result lies in the arena, and borrows from the document. */
bool policy_read(struct policy *policy, struct config_value root, struct arena *arena,
                 struct error *error);

/* Whether the policy, a label or the traffic gives this very number. */
bool policy_names(const struct policy *policy, int64_t version);

/* Whether a version is asked for, when `higher_count` higher ones are served. */
bool policy_wants(const struct policy *policy, int64_t version, int higher_count);

/* Leaves out the versions and labels that the other server would do without, and logs them. */
bool policy_fit(struct policy *policy, struct config_value root, const struct model_source *source,
                const struct peer_settings *peer, struct error *error);

#endif
