/* The input is read as a model's and a version's config.json, as --config, and as a --set. */
#include "server/processing/processor.h"
#include "server/repository/config/model_config.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct trial {
    struct model_config config;
    struct arena arena;
    struct text warnings;
    struct error error;
};

static bool bind_processors(void *context)
{
    static const struct port input = {"x", DTYPE_F32, {4, {-1, 3, -1, -1}}};
    static const struct port output = {"y", DTYPE_F32, {2, {-1, 10}}};
    struct trial *trial = context;
    struct model_info info = {
        .input_count = 1, .output_count = 1, .inputs = &input, .outputs = &output};
    struct pipeline pipeline = pipeline_start(&info, &trial->arena);
    struct binding binding = {&pipeline, &trial->arena, &(struct string_list){0},
                              .warnings = &trial->warnings, .error = &trial->error};
    for (int i = 0; i < PROCESSOR_COUNT; i++)
        if (!PROCESSORS[i]->bind(
                config_get(config_root(&trial->config.document), PROCESSORS[i]->key), &binding))
            return false;
    return true;
}

static void read_model_config(struct config_paths paths, const struct string_list *overrides)
{
    struct trial trial = {0};
    bool ok = model_config_read(&trial.config, paths, overrides, 2, &trial.error) &&
              arena_guard(&trial.arena, bind_processors, &trial, &trial.error);
    REQUIRE(ok || trial.error.message[0]);
    arena_free(&trial.arena);
    text_free(&trial.warnings);
    model_config_free(&trial.config);
}

static void read_server_config(const char *path)
{
    struct config config = {0};
    struct arena arena = {0};
    struct settings settings = {0};
    struct error error = {0};
    if (config_read_file(&config, path, &error) &&
        config_object(config_root(&config), NULL, &error))
        for (const struct option_spec *option = SETTINGS; option->name; option++) {
            struct config_value value = config_get(config_root(&config), option->name);
            REQUIRE(!value.json || option_read_json(option, value, &settings, &arena, &error) ||
                    strstr(error.message, option->name));
        }
    arena_free(&arena);
    config_free(&config);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    int fd = memfd_create("config", 0);
    REQUIRE(fd >= 0 && write(fd, bytes, size_bytes) == (ssize_t)size_bytes);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    read_model_config((struct config_paths){path}, &(struct string_list){0});
    read_model_config((struct config_paths){NULL, path}, &(struct string_list){0});
    read_model_config((struct config_paths){path, path}, &(struct string_list){0});
    read_server_config(path);
    close(fd);

    char *override = strndup((const char *)bytes, size_bytes);
    REQUIRE(override);
    read_model_config((struct config_paths){0},
                      &(struct string_list){1, (const char *[]){override}});
    free(override);
    return 0;
}
