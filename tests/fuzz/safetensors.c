/*
 * A Hugging Face folder. NUL bytes part config.json, an index of shards, the header of the weights
 * and their data. With no index there is one file, and with no header the data is all of it.
 */
#include "tests/fuzz/model.h"

#include <endian.h>
#include <unistd.h>

static const char *const FILES[] = {"config.json", "model.safetensors.index.json",
                                    "model.safetensors", "shard"};
enum { CONFIG, INDEX, WEIGHTS, SHARD };

static char folder[] = "/tmp/inferd-fuzz-XXXXXX", paths[COUNT_OF(FILES)][64];

static void remove_files(void)
{
    for (int i = 0; i < COUNT_OF(FILES); i++)
        unlink(paths[i]);
}

static void remove_folder(void)
{
    remove_files();
    rmdir(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    for (int i = 0; i < COUNT_OF(FILES); i++)
        snprintf(paths[i], sizeof paths[i], "%s/%s", folder, FILES[i]);
    return 0;
}

static void append(int file, struct span bytes)
{
    FILE *stream = fopen(paths[file], "ab");
    REQUIRE(stream && fwrite(bytes.data, 1, bytes.size, stream) == bytes.size);
    REQUIRE(fclose(stream) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct span rest = {(const char *)bytes, size_bytes};
    struct span config = take_part(&rest), index = take_part(&rest), header = take_part(&rest);
    int weights = index.size ? SHARD : WEIGHTS;
    uint64_t length = htole64(header.size);
    remove_files();
    append(CONFIG, config);
    append(INDEX, index);
    append(weights, (struct span){(const char *)&length, header.size ? sizeof length : 0});
    append(weights, header);
    append(weights, rest);

    model_check_architecture(paths[CONFIG], &(struct error){0});
    try_model(paths[index.size ? INDEX : WEIGHTS]);
    return 0;
}
