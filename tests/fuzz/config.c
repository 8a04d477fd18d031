/* The input is read as a model's and a version's config.json, as --config, and as a --set. */
#include "server/repository/model_config.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void read_model_config(struct config_paths paths, const struct string_list *overrides)
{
    static const struct port input = {"x", DTYPE_F32, {4, {-1, 3, -1, -1}}};
    static const struct port output = {"y", DTYPE_F32, {2, {-1, 10}}};
    static const struct model_info info = {1, 1, &input, &output};
    struct model_config config = {0};
    struct text warnings = {0};
    struct error error = {0};
    bool ok =
        model_config_read(&config, paths, overrides, 2, &error) &&
        model_config_bind_image(&config, &info, &warnings, &error) &&
        classify_config_bind(config_get(config_root(&config.document), "classify"), &info,
                             &(struct string_list){0}, NULL, &config.classify, &warnings, &error);
    REQUIRE(ok || error.message[0]);
    text_free(&warnings);
    model_config_free(&config);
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
