/* A byte picks the type, and JSON follows. What is read must come back the same once written. */
#include "server/protocol/codec/tensor_reader.h"
#include "server/protocol/codec/writer.h"
#include "tests/fuzz/fuzz.h"

static bool read_all(struct tensor_reader *reader, struct span json, struct arena *arena)
{
    struct error error;
    struct scanner scanner = scan_start(json, 16, arena, &error), skipper = scanner;
    if (!tensor_read(reader, &scanner) || !scan_finish(&scanner)) {
        REQUIRE(error.code != ERROR_NONE && error.message[0]);
        return false;
    }
    REQUIRE(scan_skip(&skipper) && scan_finish(&skipper));
    return true;
}

static void check_like_the_library(const struct tensor_reader *reader, const char *json)
{
    json += strspn(json, "\xef\xbb\xbf");
    if (reader->dtype == DTYPE_F32 && !strchr(json, 'N'))
        REQUIRE(*(const float *)reader->elements == strtof(json, NULL));
    if (reader->dtype == DTYPE_F64 && !strchr(json, 'N'))
        REQUIRE(*(const double *)reader->elements == strtod(json, NULL));
}

static void check_round_trip(const struct tensor_reader *first, struct arena *arena)
{
    struct text text = {0};
    write_tensor(&text, &(struct tensor){first->dtype, first->shape, first->elements});
    struct tensor_reader second = tensor_reader_start(first->dtype, first->max_bytes);
    REQUIRE(read_all(&second, (struct span){text.data, text.length}, arena));
    REQUIRE(shape_equal(&first->shape, &second.shape));
    REQUIRE(first->size_bytes == shape_count(&first->shape) * dtype_size(first->dtype));
    struct tensor before = tensor_reader_result(first), after = tensor_reader_result(&second);
    REQUIRE(first->dtype == DTYPE_BYTES ? tensor_difference(&after, &before) == 0
                                        : memcmp(before.data, after.data, first->size_bytes) == 0);
    tensor_reader_free(&second);
    text_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    if (size_bytes == 0 || !dtype_in(bytes[0], DTYPES_TENSOR))
        return 0;
    char *json = malloc(size_bytes);
    REQUIRE(json);
    *(char *)mempcpy(json, bytes + 1, size_bytes - 1) = '\0';
    struct arena arena = {0};
    struct tensor_reader reader = tensor_reader_start(bytes[0], 4096);
    if (read_all(&reader, (struct span){json, size_bytes - 1}, &arena) &&
        tensor_reader_result(&reader).dtype == reader.dtype) {
        if (reader.shape.rank == 0)
            check_like_the_library(&reader, json);
        check_round_trip(&reader, &arena);
    }
    tensor_reader_free(&reader);
    arena_free(&arena);
    free(json);
    return 0;
}
