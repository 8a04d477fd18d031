#ifndef INFERD_REPOSITORY_LABELS_H
#define INFERD_REPOSITORY_LABELS_H

#include "server/common/config.h"

/*
 * Reads a label a line into the arena. `class_count` is 0 if it is not known. Where the file's
 * lines may not line up with the classes, that is an error, or else a line in `warnings`.
 */
bool labels_read(const char *path, int64_t class_count, struct string_list *labels,
                 struct arena *arena, struct text *warnings, struct error *error);

#endif
