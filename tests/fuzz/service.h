/* A service with small limits, on the models that seeds.py makes. */
#ifndef INFERD_TESTS_FUZZ_SERVICE_H
#define INFERD_TESTS_FUZZ_SERVICE_H

#include "server/common/log.h"
#include "server/transport/local.h"
#include "tests/fuzz/fuzz.h"

static struct arena arena;
static struct settings settings;
static struct service service;
static struct front front = {.service = &service, .is_local = true};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    struct error error;
    for (const struct option_spec *option = SETTINGS; option->name; option++)
        REQUIRE(!option->initial ||
                option_read_text(option, option->initial, &settings, &arena, &error));
    settings.max_body_bytes = settings.max_tensor_bytes = settings.max_image_pixels = 1 << 16;
    settings.max_inflight_bytes = 1 << 20;
    settings_complete(&settings);
    log_configure(LOG_WARNING, LOG_TEXT);
    static const struct string_list no_overrides;
    REQUIRE(service_start(&service, &settings, (struct string_list){1, (const char *[]){"models"}},
                          &no_overrides, &error));
    REQUIRE(repository_load_all(service.repository, &error));
    return 0;
}

#endif
