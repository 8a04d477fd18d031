#include "engine/base/checksum.h"

#include <isa-l/crc.h>

enum { PIECE_BYTES = 1 << 30 }; /* the library takes an int */

uint32_t crc32c_extend(uint32_t crc, const void *bytes, size_t size_bytes)
{
    for (size_t at = 0; at < size_bytes; at += PIECE_BYTES) {
        int piece = size_bytes - at < PIECE_BYTES ? (int)(size_bytes - at) : PIECE_BYTES;
        crc = ~crc32_iscsi((unsigned char *)bytes + at, piece, ~crc);
    }
    return crc;
}
