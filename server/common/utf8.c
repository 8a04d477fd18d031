#include "server/common/utf8.h"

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

const char *utf8_skip_mark(const char *string)
{
    return strncmp(string, "\xEF\xBB\xBF", 3) == 0 ? string + 3 : string;
}
