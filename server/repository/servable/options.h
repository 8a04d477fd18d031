/* What a repository is made with, which each of its loads needs too. */
#ifndef INFERD_REPOSITORY_SERVABLE_OPTIONS_H
#define INFERD_REPOSITORY_SERVABLE_OPTIONS_H

#include "server/common/settings.h"

/* The repository borrows all that this points to. */
struct repository_options {
    struct string_list paths; /* each a repository, one model's folder, or one file */
    const struct string_list *overrides;
    struct scheduler *scheduler;
    struct metrics *metrics;
    const char *lone_name; /* from --name, or NULL */
    const struct peer_settings *peer;
};

#endif
