/* The requests that a version must answer before it is served. */
#ifndef INFERD_COMMANDS_VET_H
#define INFERD_COMMANDS_VET_H

#include "server/inference/service.h"

/* Has every load of the service's repository end with them. Call it before the first. */
void vet_all_loads(struct service *service);

#endif
