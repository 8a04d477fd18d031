#include "server/common/utf8.h"

#include <stdlib.h>
#include <string.h>

int utf8_length(const char *string)
{
    const unsigned char *bytes = (const unsigned char *)string;
    int lead = bytes[0];
    int length = lead < 0x80 ? 1 : lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (int i = 1; i < length; i++, low = 0x80, high = 0xBF)
        if (bytes[i] < low || bytes[i] > high)
            return 0;
    return lead > 0xF4 ? 0 : length;
}

uint32_t utf8_decode(const char *string)
{
    int length = utf8_length(string);
    uint32_t character = (unsigned char)string[0] & (length == 1 ? 0x7F : 0x7F >> length);
    for (int i = 1; i < length; i++)
        character = character << 6 | (string[i] & 0x3F);
    return character;
}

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
    for (int length; text.size; text = span_after(text, length)) {
        char character[5] = {0};
        memcpy(character, text.data, *text.data & 0x80 ? min_i64((int64_t)text.size, 4) : 1);
        if (!(length = utf8_length(character)))
            return false;
    }
    return true;
}

int64_t utf8_count(struct span text)
{
    int64_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += (text.data[i] & 0xC0) != 0x80;
    return count;
}

bool utf8_repair(char *string)
{
    bool was_valid = true;
    while (*string) {
        int length = utf8_length(string);
        if (length == 0) {
            *string = '?';
            was_valid = false;
        }
        string += length;
    }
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
    static const char MARK[] = "\xEF\xBB\xBF";
    if (!text_read_file(text, path, max_bytes, error))
        return false;
    if (strlen(text_string(text)) != text->length)
        return error_fail(error, ERROR_INVALID,
                          "%s holds NUL bytes, as UTF-16 does; save it as UTF-8", path);
    if (strncmp(text_string(text), MARK, strlen(MARK)) == 0) {
        text->length -= strlen(MARK);
        memmove(text->data, text->data + strlen(MARK), text->length + 1);
    }
    return true;
}
