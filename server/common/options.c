#include "server/common/options.h"

#include <string.h>

static bool append_string(struct string_list *list, const char *string, size_t length,
                          struct arena *arena, struct error *error)
{
    const char **items = arena_grow(arena, list->items, list->count, sizeof *items);
    char *copy = arena_copy(arena, string, length);
    if (!items || !copy)
        return error_no_memory(error);
    items[list->count++] = copy;
    list->items = items;
    return true;
}

static bool read_device_text(const char *text, struct string_list *devices, struct arena *arena,
                             struct error *error)
{
    for (size_t length;; text += length + 1) {
        length = strcspn(text, ":");
        if (!append_string(devices, text, length, arena, error))
            return false;
        if (!text[length])
            return true;
    }
}

static bool read_devices(struct config_value value, struct string_list *devices,
                         struct arena *arena, struct error *error)
{
    *devices = (struct string_list){0};
    if (json_is_string(value.json))
        return read_device_text(json_string_value(value.json), devices, arena, error);
    int count = 0;
    if (!config_list(value, 1, 1024, &count, error))
        return false;
    for (int i = 0; i < count; i++) {
        struct config_value device = config_at(value, i);
        const char *cores = NULL;
        if (!config_object(device, CONFIG_NAMES("cores"), error) ||
            !config_string(config_get(device, "cores"), &cores, error))
            return false;
        if (!cores)
            return config_fail(device, error, "\"cores\" is missing");
        if (!append_string(devices, cores, strlen(cores), arena, error))
            return false;
    }
    return true;
}

static bool read_string(struct config_value value, const char **member, struct arena *arena,
                        struct error *error)
{
    const char *string = "";
    return config_string(value, &string, error) &&
           ((*member = arena_copy(arena, string, strlen(string))) || error_no_memory(error));
}

bool option_read_json(const struct option_spec *option, struct config_value value, void *values,
                      struct arena *arena, struct error *error)
{
    void *member = (char *)values + option->offset;
    const char *string = "";
    bool is_empty =
        value.is_null || (json_is_string(value.json) && !json_string_length(value.json));
    if (option->is_guard && is_empty)
        return config_fail(value, error, "it is empty; name a file, or leave the setting out");
    if (!value.json)
        return true;
    switch (option->type) {
    case OPTION_BOOL: return config_bool(value, member, error);
    case OPTION_INT: return config_int64(value, option->min, option->max, member, error);
    case OPTION_BYTES: return config_bytes(value, option->min, option->max, member, error);
    case OPTION_STRING: return read_string(value, member, arena, error);
    case OPTION_CHOICE: return config_choice(value, option->choices, member, error);
    case OPTION_DEVICES: return read_devices(value, member, arena, error);
    case OPTION_STRINGS: break;
    }
    return config_string(value, &string, error) &&
           append_string(member, string, strlen(string), arena, error);
}

/* Text becomes the JSON that it stands for, so both forms pass the same checks. */
static json_t *json_from_text(enum option_type type, const char *text)
{
    bool is_literal = type == OPTION_BOOL || type == OPTION_INT;
    json_t *json = is_literal ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    if (type == OPTION_BOOL && (strcmp(text, "0") == 0 || strcmp(text, "1") == 0)) {
        json_decref(json);
        return json_boolean(*text == '1');
    }
    return json ?: json_string_nocheck(text);
}

bool option_read_text(const struct option_spec *option, const char *text, void *values,
                      struct arena *arena, struct error *error)
{
    struct config config = {.root = json_from_text(option->type, text)};
    bool ok = config.root ? option_read_json(option, config_root(&config), values, arena, error)
                          : error_no_memory(error);
    config_free(&config);
    return ok;
}
