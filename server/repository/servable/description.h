/* What `inferd inspect --json` and the status page say of a loaded model. */
#ifndef INFERD_REPOSITORY_SERVABLE_DESCRIPTION_H
#define INFERD_REPOSITORY_SERVABLE_DESCRIPTION_H

#include "server/repository/servable/servable.h"

/* NULL when memory is short. */
json_t *servable_describe(const struct servable *servable, const struct scheduler *scheduler);

#endif
