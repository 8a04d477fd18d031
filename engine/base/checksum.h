/* CRC-32C, as TensorFlow's variables and records have it. */
#ifndef INFERD_BASE_CHECKSUM_H
#define INFERD_BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* The checksum of what came before, which starts as 0, and these bytes. */
uint32_t crc32c_extend(uint32_t crc, const void *bytes, size_t size_bytes);

/* The form in which one is stored. */
static inline uint32_t crc32c_masked(uint32_t crc)
{
    return (crc >> 15 | crc << 17) + UINT32_C(0xa282ead8);
}

#endif
