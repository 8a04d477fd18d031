/* The environment's INFERD_* variables: those that are settings, and those that only look it. */
#ifndef INFERD_COMMON_VARIABLES_H
#define INFERD_COMMON_VARIABLES_H

#include "server/common/settings.h"

enum { MAX_VARIABLE_BYTES = 64 };

/* Any variable, or NULL. An empty one counts as unset. */
const char *variable_get(const char *name);

/* What the environment gives a setting, or NULL. `name` gets the variable's. */
const char *variable_read(const struct option_spec *setting, char name[MAX_VARIABLE_BYTES]);

/* Fails on an unknown variable that seems meant to give the server a key or TLS. */
bool variables_check_guards(struct error *error);

void variables_warn_of_unknown(void);

#endif
