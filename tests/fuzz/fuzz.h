/* What every libFuzzer target defines, how it reports a broken promise, and what several need. */
#ifndef INFERD_TESTS_FUZZ_H
#define INFERD_TESTS_FUZZ_H

#include "engine/base/span.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);
int LLVMFuzzerInitialize(int *argc, char ***argv); /* optional */

#define REQUIRE(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

struct memory_file {
    int fd; /* for the caller to close */
    char path[32];
};

static inline struct memory_file memory_file_of(const void *bytes, size_t size_bytes)
{
    struct memory_file file = {memfd_create("input", 0)};
    REQUIRE(file.fd >= 0 && write(file.fd, bytes, size_bytes) == (ssize_t)size_bytes);
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.fd);
    return file;
}

/* What comes before the next NUL, or else the rest. */
static inline struct span take_part(struct span *rest)
{
    struct span part = {rest->data, strnlen(rest->data, rest->size)};
    *rest = span_after(*rest, part.size + (part.size < rest->size));
    return part;
}

#endif
