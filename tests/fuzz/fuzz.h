/* What every libFuzzer target defines, and how it reports a broken promise. */
#ifndef INFERD_TESTS_FUZZ_H
#define INFERD_TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);
int LLVMFuzzerInitialize(int *argc, char ***argv); /* optional */

#define REQUIRE(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

#endif
