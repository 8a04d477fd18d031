/* Python's dicts, lists, strings and constants differ from JSON's only in how they are spelt. */
#include "server/repository/own/translation.h"

#include <ctype.h>
#include <stdlib.h>

static const struct {
    const char *python, *json;
} SPELLINGS[] = {
    {"True", "true"}, {"False", "false"}, {"None", "null"}, {"(", "["}, {",)", "]"}, {")", "]"},
};

/* `at` follows the backslash. Returns where the string goes on. */
static const char *write_escape(const char *at, struct text *json)
{
    char digits[9] = "";
    if (*at == 'x') {
        text_puts(json, "\\u00");
    } else if (*at == 'U' && strspn(at + 1, "0123456789abcdefABCDEF") >= 8) {
        unsigned long beyond = strtoul(memcpy(digits, at + 1, 8), NULL, 16) - 0x10000;
        text_printf(json, "\\u%04lx\\u%04lx", 0xD800 + (beyond >> 10 & 0x3FF),
                    0xDC00 + (beyond & 0x3FF));
        at += 8;
    } else if (*at) {
        text_printf(json, "%s%c", *at == '\'' ? "" : "\\", *at);
    }
    return at + (*at != '\0');
}

static const char *write_string(const char *at, struct text *json)
{
    char quote = *at++;
    text_puts(json, "\"");
    while (*at && *at != quote) {
        if (*at == '\\') {
            at = write_escape(at + 1, json);
        } else {
            text_puts(json, *at == '"' ? "\\" : "");
            text_append(json, at++, 1);
        }
    }
    text_puts(json, *at ? "\"" : "");
    return at + (*at != '\0');
}

/* JSON's keys are all strings. */
static const char *write_digits(const char *at, struct text *json)
{
    size_t length = strspn(at, "0123456789");
    const char *quote = at[length] == ':' ? "\"" : "";
    text_puts(json, quote);
    text_append(json, at, length);
    text_puts(json, quote);
    return at + length;
}

static const char *write_other(const char *at, struct text *json)
{
    for (int i = 0; i < COUNT_OF(SPELLINGS); i++) {
        size_t length = strlen(SPELLINGS[i].python);
        if (strncmp(at, SPELLINGS[i].python, length) == 0) {
            text_puts(json, SPELLINGS[i].json);
            return at + length;
        }
    }
    text_append(json, at, 1);
    return at + 1;
}

void python_to_json(const char *literal, struct text *json)
{
    for (const char *at = literal; *at;)
        at = *at == '\'' || *at == '"'     ? write_string(at, json)
             : isdigit((unsigned char)*at) ? write_digits(at, json)
                                           : write_other(at, json);
}
