/* JSON objects, which live until the reading ends. Each is NULL, with the error set, on failure. */
#ifndef INFERD_IMPORT_HUGGINGFACE_DOCUMENT_H
#define INFERD_IMPORT_HUGGINGFACE_DOCUMENT_H

#include "engine/import/format.h"

#include <jansson.h>

/* From a part of an open file. `flags` are jansson's. */
json_t *document_parse(struct import *import, const struct file *file, size_t offset,
                       size_t size_bytes, size_t flags);

/* A whole file. All its numbers are reals, as Python writes integers of any length. */
json_t *document_read(struct import *import, const char *path);

#endif
