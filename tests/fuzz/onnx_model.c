/* An ONNX file. */
#include "tests/fuzz/model.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    int fd = memfd_create("model", 0);
    REQUIRE(write(fd, bytes, size_bytes) == (ssize_t)size_bytes);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    try_model(path);
    close(fd);
    return 0;
}
