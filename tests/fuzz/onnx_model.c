/* An ONNX file. */
#include "tests/fuzz/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct memory_file file = memory_file_of(bytes, size_bytes);
    try_model(file.path);
    close(file.fd);
    return 0;
}
