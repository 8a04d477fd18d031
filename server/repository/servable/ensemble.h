/* The `pipeline` key: a model that has no weights, and is made of runs of others, its members. */
#ifndef INFERD_REPOSITORY_SERVABLE_ENSEMBLE_H
#define INFERD_REPOSITORY_SERVABLE_ENSEMBLE_H

#include "server/repository/servable/servable.h"

enum { MAX_MEMBERS = 256, MAX_ENSEMBLE_DEPTH = 16, NO_MEMBER = -1 };

/* Ports are kept by name, as a member may be loaded again with its ports in another order. */
struct wires {
    int count;
    struct wiring {
        const char *port; /* the member's */
        int value;        /* the ensemble's */
    } * items;
};

struct member {
    const char *model;
    int64_t version; /* or VERSION_LATEST */
    struct wires inputs, outputs;
};

struct ensemble {
    struct model_info info;

    int member_count;
    struct member *members; /* each after those whose outputs it reads */

    /* The inputs, then the outputs, and then what only passes between members. */
    int value_count;
    struct port *ports;
    int *makers;       /* for each value, a member or NO_MEMBER */
    bool *takes_files; /* for each value, whether all who read it also take image files there */
    struct string_list *labels; /* for each output, those that its member has for it */
};

/* Reads the block, and orders the members. The arena is guarded. */
bool ensemble_read(struct ensemble *ensemble, struct config_value block, struct arena *arena,
                   struct error *error);

/* Checks every wire against the members, and takes from those what the block does not say. */
bool ensemble_fit(struct ensemble *ensemble, struct servable *const *members, struct arena *arena,
                  struct error *error);

/* Names the keys of a config that are about weights, and so do nothing for an ensemble. */
void ensemble_warn_of_keys(struct config_value root, struct text *warnings);

/* For an ensemble with no `image` block: lets files through to the members that decode them. */
void ensemble_pass_files(const struct ensemble *ensemble, struct pipeline *pipeline);

/* A member's value for a wire: an input or output, or else a fact of the whole. Or NO_VALUE. */
int ensemble_find_port(const struct servable *member, const char *name, bool is_input,
                       struct error *error);

#endif
