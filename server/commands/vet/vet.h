/* The requests that a version must answer before it is served. */
#ifndef INFERD_COMMANDS_VET_VET_H
#define INFERD_COMMANDS_VET_VET_H

#include "server/inference/service.h"

/* Its context is the service. */
vet_function vet_version;

#endif
