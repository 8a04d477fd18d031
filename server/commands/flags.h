/* A command's flags: its command line, the variables and the file behind that, and --help. */
#ifndef INFERD_COMMANDS_FLAGS_H
#define INFERD_COMMANDS_FLAGS_H

#include "server/commands/command.h"

/*
 * Fills in the invocation of its `command` from the words, which end with NULL. If they ask for
 * help, it prints that instead, and sets `has_helped`.
 */
bool flags_read(struct invocation *invocation, char **words, bool *has_helped, struct error *error);

#endif
