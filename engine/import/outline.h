/* Parses a file of protobuf, and leaves its weights where they are. */
#ifndef INFERD_IMPORT_OUTLINE_H
#define INFERD_IMPORT_OUTLINE_H

#include "engine/base/protobuf.h"
#include "engine/import/format.h"

#define OUTLINE_MAX_FILE_BYTES \
    ((size_t)INT32_MAX) /* protobuf's own limit, for the caller to check */

/*
 * The message is in the import's arena; NULL on failure, as from protobuf_unpack. A large field of
 * bytes is left out if its message has the fields `raw_offset = 536870001` and
 * `raw_length = 536870002`, which then say where it lies in the file.
 */
void *outline_unpack(struct import *import, const ProtobufCMessageDescriptor *type);

#endif
