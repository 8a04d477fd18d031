/*
 * A blob is a counted reference to bulk memory: weights, tensors, scratch. It is handled through
 * the address of its bytes, which start on a cache line. References may be taken and dropped from
 * any thread.
 */
#ifndef INFERD_BASE_BLOB_H
#define INFERD_BASE_BLOB_H

#include <stdbool.h>
#include <stddef.h>

enum { CACHE_LINE_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20 };

/* Not zeroed, with one reference; NULL when memory is short. Large blobs lie on huge pages. */
void *blob_alloc(size_t size_bytes);

/* For a blob that is about to be filled: maps its pages at once, for half the cost. Returns it. */
void *blob_populate(void *blob);

/* Both accept NULL. The last release frees the memory. */
void *blob_retain(void *blob);
void blob_release(void *blob);

size_t blob_size(const void *blob);
bool blob_is_shared(const void *blob);

#endif
