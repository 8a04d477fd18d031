/*
 * The memory of texts, arenas and tensors being read. It is malloc's, but large pieces are reused
 * from one request to the next, as a cache. Left to do that itself, malloc would keep them for
 * ever, and uncounted. The caller charges the budget for what it asks for.
 */
#ifndef INFERD_BASE_BUFFER_H
#define INFERD_BASE_BUFFER_H

#include <stddef.h>

/* Tells malloc to keep little, and starts the reuse. Call it once, before other threads start. */
void buffers_take_over(void);

/* As realloc and free, given the size that was last asked for. A buffer only grows. */
void *buffer_resize(void *buffer, size_t old_bytes, size_t size_bytes);
void buffer_free(void *buffer, size_t size_bytes);

#endif
