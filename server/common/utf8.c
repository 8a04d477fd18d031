#include "server/common/utf8.h"

#include <stdlib.h>
#include <string.h>

bool utf8_is_control(uint32_t character)
{
    static const uint32_t RANGES[][2] = {
        {0, 0x1F},        {0x7F, 0x9F},     {0x61C, 0x61C},
        {0x200E, 0x200F}, {0x2028, 0x202E}, {0x2066, 0x2069},
    };
    for (int i = 0; i < COUNT_OF(RANGES); i++)
        if (character >= RANGES[i][0] && character <= RANGES[i][1])
            return true;
    return false;
}

bool utf8_is_valid(struct span text)
{
    return !text.size || !u8_check((const uint8_t *)text.data, text.size);
}

bool utf8_repair(char *string)
{
    uint8_t *at = (uint8_t *)string, *end = at + strlen(string);
    bool was_valid = true;
    for (; (at = (uint8_t *)u8_check(at, end - at)); was_valid = false)
        *at = '?';
    return was_valid;
}

json_t *utf8_json_n(const char *string, size_t length)
{
    char *copy = strndup(string, length);
    if (!copy)
        return NULL;
    utf8_repair(copy);
    json_t *json = json_string(copy);
    free(copy);
    return json;
}

json_t *utf8_json(const char *string)
{
    return utf8_json_n(string, strlen(string));
}

bool utf8_read_file(struct text *text, const char *path, size_t max_bytes, struct error *error)
{
    if (!text_read_file(text, path, max_bytes, error))
        return false;
    if (strlen(text_string(text)) != text->length)
        return error_fail(error, ERROR_INVALID,
                          "%s holds NUL bytes, as UTF-16 does; save it as UTF-8", path);
    struct span rest = span_without_bom(span_of(text_string(text)));
    if (rest.size < text->length) {
        memmove(text->data, rest.data, rest.size + 1);
        text->length = rest.size;
    }
    return true;
}
