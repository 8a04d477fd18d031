/* The shapes that a model's requests are expected to have, for its GPUs to rehearse. */
#ifndef INFERD_REPOSITORY_SERVABLE_REPERTOIRE_H
#define INFERD_REPOSITORY_SERVABLE_REPERTOIRE_H

#include "server/repository/servable/signature.h"

/*
 * Those of the list, which is a config's "typical_shapes" and may be absent, and those that the
 * inputs, the images and the texts settle. The result lies in the arena.
 */
bool repertoire_find(struct repertoire *repertoire, const struct signature *signature,
                     struct config_value list, struct arena *arena, struct error *error);

#endif
