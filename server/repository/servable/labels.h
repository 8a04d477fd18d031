#ifndef INFERD_REPOSITORY_SERVABLE_LABELS_H
#define INFERD_REPOSITORY_SERVABLE_LABELS_H

#include "server/common/config.h"

/* Reads a label a line into the arena. */
bool labels_read(const char *path, struct string_list *labels, struct arena *arena,
                 struct error *error);

#endif
