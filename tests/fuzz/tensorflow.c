/*
 * A SavedModel. The word PART comes between its graph, the index, two shards and an asset. A graph
 * by itself is frozen.
 */
#include "tests/fuzz/model.h"

#include <isa-l/crc.h>
#include <sys/stat.h>
#include <unistd.h>

#define SEPARATOR "PART"

static const char *const FOLDERS[] = {"variables", "assets"};
static const char *const FILES[] = {"saved_model.pb",
                                    "variables/variables.index",
                                    "variables/variables.data-00000-of-00002",
                                    "variables/variables.data-00001-of-00002",
                                    "assets/words.txt",
                                    "frozen.pb"};
enum { SAVED, FROZEN = COUNT_OF(FILES) - 1 };

static char folder[] = "/tmp/inferd-fuzz-XXXXXX";

/* In place of the library's, so that every checksum is that of nothing, and mutations get past. */
unsigned int crc32_iscsi(unsigned char *buffer, int len, unsigned int init_crc)
{
    (void)buffer, (void)len;
    return init_crc;
}

#define PATH_OF(name) path_of(name, (char[128]){0})

static const char *path_of(const char *name, char path[128])
{
    snprintf(path, 128, "%s/%s", folder, name);
    return path;
}

static void remove_files(void)
{
    for (int i = 0; i < COUNT_OF(FILES); i++)
        unlink(PATH_OF(FILES[i]));
}

static void remove_folder(void)
{
    remove_files();
    for (int i = 0; i < COUNT_OF(FOLDERS); i++)
        rmdir(PATH_OF(FOLDERS[i]));
    rmdir(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    for (int i = 0; i < COUNT_OF(FOLDERS); i++)
        REQUIRE(mkdir(PATH_OF(FOLDERS[i]), 0700) == 0);
    return 0;
}

static void write_part(int file, struct span *rest)
{
    const char *end = memmem(rest->data, rest->size, SEPARATOR, strlen(SEPARATOR));
    size_t size = end ? (size_t)(end - rest->data) : rest->size;
    FILE *stream = fopen(PATH_OF(FILES[file]), "wb");
    REQUIRE(stream && fwrite(rest->data, 1, size, stream) == size && fclose(stream) == 0);
    *rest = span_after(*rest, size + (end ? strlen(SEPARATOR) : 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct span rest = {(const char *)bytes, size_bytes};
    int graph = span_contains(rest, SEPARATOR) ? SAVED : FROZEN;
    remove_files();
    write_part(graph, &rest);
    for (int file = SAVED + 1; file < FROZEN && rest.size > 0; file++)
        write_part(file, &rest);
    try_model(PATH_OF(FILES[graph]));
    return 0;
}
