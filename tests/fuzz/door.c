/* The input's first lines are the lists of the settings and four headers. The rest is a key file.
 */
#include "server/transport/door.h"
#include "tests/fuzz/fuzz.h"

static const char *const NAMES[] = {"host", "origin", "x-forwarded-host", "authorization"};

static const char *look_up(void *context, const char *name)
{
    const char **values = context;
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i]) == 0)
            return values[i];
    return NULL;
}

static void knock(const struct settings *settings, const char **values)
{
    struct door door;
    struct error error = {0};
    struct denial denial = {0};
    if (door_open(&door, settings, &error)) {
        struct visitor visitor = {look_up, values, .is_on_loopback = true};
        REQUIRE(door_admits(&door, &visitor, &denial) || denial.message[0]);
        REQUIRE(!secrets_have_key(door.secrets, span_of("")));
    } else {
        REQUIRE(error.message[0]);
    }
    door_close(&door);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    char *copy = strndup((const char *)bytes, size_bytes), *rest = copy;
    REQUIRE(copy);
    const char *list = strsep(&rest, "\n"), *values[COUNT_OF(NAMES)];
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        values[i] = strsep(&rest, "\n");
    struct settings settings = {.host = "127.0.0.1", .allowed_hosts = list, .cors_origin = list};
    knock(&settings, values);

    struct memory_file file = memory_file_of(rest ?: "", rest ? strlen(rest) : 0);
    settings.api_key_file = file.path;
    knock(&settings, values);
    close(file.fd);
    free(copy);
    return 0;
}
