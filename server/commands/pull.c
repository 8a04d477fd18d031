/* inferd pull */
#include "server/commands/command.h"

#include <stdio.h>

static bool pull(const struct invocation *invocation, struct error *error)
{
    const char *address = invocation->operands.items[0], *folder;
    if (!hub_is_address(address))
        return error_fail(error, ERROR_INVALID, "expected " HUB_SCHEME "ORG/NAME, but got %s",
                          address);
    struct arena arena = {0};
    bool ok = command_pull(address, HUB_LATEST, &arena, &folder, error);
    if (ok)
        puts(folder);
    arena_free(&arena);
    return ok;
}

const struct command PULL_COMMAND = {
    .name = "pull",
    .operands = HUB_SCHEME "ORG/NAME[@REVISION]",
    .summary = "Download a model from Hugging Face into its cache, and print the folder",
    .min_operands = 1,
    .max_operands = 1,
    .is_client = true,
    .run = pull,
};
