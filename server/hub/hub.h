/* Brings a model from Hugging Face's hub into the cache that its own libraries use. */
#ifndef INFERD_HUB_HUB_H
#define INFERD_HUB_HUB_H

#include "engine/engine.h"

#define HUB_SCHEME "hf://"

enum hub_freshness {
    HUB_CACHED, /* the hub is asked only for what the cache lacks */
    HUB_LATEST, /* it is also asked whether the revision has moved */
};

static inline bool hub_is_address(const char *path)
{
    return strncmp(path, HUB_SCHEME, strlen(HUB_SCHEME)) == 0;
}

/* From hf://ORG/NAME[@REVISION] to its folder, in the arena. Call it before any thread starts. */
bool hub_pull(const char *address, enum hub_freshness freshness, struct arena *arena,
              const char **folder, struct error *error);

#endif
