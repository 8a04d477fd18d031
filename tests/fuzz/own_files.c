/* The input is split at its NUL bytes into Ultralytics's metadata, our keys, and a model's files.
 */
#include "server/hub/files.h"
#include "server/processing/text/modules.h"
#include "server/repository/own/own.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER "own-files"

static const char *const FILES[] = {CONFIG_FILE,           PREPROCESSOR_FILE, SENTENCE_LIMITS_FILE,
                                    SENTENCE_PROMPTS_FILE, MODULES_FILE,      PROCESSOR_FILE,
                                    "a/" CONFIG_FILE,      "b/" CONFIG_FILE};

static void write_files(struct span *rest)
{
    mkdir(FOLDER, 0700);
    mkdir(FOLDER "/a", 0700);
    mkdir(FOLDER "/b", 0700);
    for (int i = 0; i < COUNT_OF(FILES); i++) {
        char path[64];
        snprintf(path, sizeof path, FOLDER "/%s", FILES[i]);
        unlink(path);
        const char *contents = take_part(rest).data;
        FILE *file = *contents ? fopen(path, "we") : NULL;
        REQUIRE(!*contents || (file && fputs(contents, file) >= 0 && fclose(file) == 0));
    }
}

static bool list_modules(void *arena)
{
    struct string_list names;
    if (hub_list_module_files(FOLDER, arena, &names, &(struct error){0}))
        for (int i = 0; i < names.count; i++)
            REQUIRE(*names.items[i] != '/' && strncmp(names.items[i], "../", 3) != 0 &&
                    !strstr(names.items[i], "/../"));
    return true;
}

static bool read_modules(void *arena)
{
    struct modules modules;
    struct error error = {0};
    if (!modules_read(FOLDER, &modules, arena, &error))
        return error.message[0];
    REQUIRE(modules.pooling.count <= POOLING_MODES && modules.kept_width >= 0);
    return modules.pooling.count > 0 || (!modules.layer_count && !modules.normalizes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    static const struct port inputs[] = {{"pixel_values", DTYPE_F32, {4, {-1, 3, -1, -1}}},
                                         {"input_ids", DTYPE_I64, {2, {-1, -1}}}};
    static const struct port output = {"logits", DTYPE_F32, {2, {-1, 2}}};
    struct arena arena = {0};
    struct span rest = {arena_copy(&arena, size_bytes ? bytes : (const uint8_t *)"", size_bytes),
                        size_bytes};
    struct model_metadata metadata[] = {{"names"}, {"imgsz"}, {"task"}, {"stride", "32"}};
    for (int i = 0; !metadata[i].value; i++)
        metadata[i].value = take_part(&rest).data;
    struct model_info info = {.input_count = COUNT_OF(inputs),
                              .output_count = 1,
                              .inputs = inputs,
                              .outputs = &output,
                              .metadata_count = COUNT_OF(metadata),
                              .metadata = metadata};
    struct config config = {0};
    struct own_layer layer = {0};
    struct text warnings = {0};
    struct error error = {0};
    if (config_read_string(&config, "ours", take_part(&rest).data, &error)) {
        write_files(&rest);
        struct own_source source = {FOLDER, "model.onnx", &info, true};
        bool ok = own_layer_read(&layer, &source, &config, &warnings, &error);
        REQUIRE(ok || error.message[0]);
        for (size_t i = 0; ok && i < json_array_size(layer.labels); i++)
            REQUIRE(json_is_string(json_array_get(layer.labels, i)));
        REQUIRE(arena_guard(&arena, list_modules, &arena, &error));
        REQUIRE(arena_guard(&arena, read_modules, &arena, &error));
    }
    own_layer_free(&layer);
    config_free(&config);
    text_free(&warnings);
    arena_free(&arena);
    return 0;
}
