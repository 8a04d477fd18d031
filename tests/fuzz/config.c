/*
 * The input is read as a model's and a version's config.json, as --config, as a --set, and as a
 * file of labels.
 */
#include "server/processing/processor.h"
#include "server/repository/config/model_config.h"
#include "server/repository/scan/manifest.h"
#include "server/repository/servable/ensemble.h"
#include "server/repository/servable/labels.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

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

static bool read_ensemble(void *context)
{
    struct trial *trial = context;
    struct config_value block = config_get(config_root(&trial->config.document), ENSEMBLE_KEY);
    return !block.json || ensemble_read(&(struct ensemble){0}, block, &trial->arena, &trial->error);
}

static void read_model_config(struct config_paths paths, const struct string_list *overrides)
{
    struct trial trial = {0};
    bool ok = model_config_read(&trial.config, paths, overrides, 2, &trial.error) &&
              arena_guard(&trial.arena, read_ensemble, &trial, &trial.error) &&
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

static void read_labels(const char *path)
{
    struct arena arena = {0};
    struct error error = {0};
    REQUIRE(labels_read(path, &(struct string_list){0}, &arena, &error) || error.message[0]);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct memory_file file = memory_file_of(bytes, size_bytes);
    const char *path = file.path;
    read_model_config((struct config_paths){path}, &(struct string_list){0});
    read_model_config((struct config_paths){NULL, path}, &(struct string_list){0});
    read_model_config((struct config_paths){path, path}, &(struct string_list){0});
    read_server_config(path);
    read_labels(path);
    close(file.fd);

    char *override = strndup((const char *)bytes, size_bytes);
    REQUIRE(override);
    read_model_config((struct config_paths){0},
                      &(struct string_list){1, (const char *[]){override}});
    free(override);
    return 0;
}
