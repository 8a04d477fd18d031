#include "server/common/log.h"

#include "server/common/outlet.h"
#include "server/common/utf8.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_STRING_BYTES = 2048 };

const char *const LOG_LEVELS[] = {"debug", "info", "warning", "error", NULL};
const char *const LOG_FORMATS[] = {"text", "json", NULL};

static enum log_level least_level = LOG_INFO;
static enum log_format line_format = LOG_TEXT;

void log_configure(enum log_level level, enum log_format format)
{
    least_level = level;
    line_format = format;
}

/* When quoted, the result is a JSON string. */
static void append_escaped(struct text *line, const char *string, bool is_quoted)
{
    char copy[MAX_STRING_BYTES];
    snprintf(copy, sizeof copy, "%s", string);
    text_puts(line, is_quoted ? "\"" : "");
    int length;
    for (const char *c = copy; *c; c += max_i64(length, 1)) {
        ucs4_t character;
        length = u8_strmbtouc(&character, (const uint8_t *)c);
        if (length < 0)
            text_printf(line, is_quoted ? "\\\\x%02x" : "\\x%02x", (unsigned char)*c);
        else if (utf8_is_control(character))
            text_printf(line, "\\u%04x", character);
        else if (is_quoted && (*c == '"' || *c == '\\'))
            text_printf(line, "\\%c", *c);
        else
            text_append(line, c, length);
    }
    text_puts(line, is_quoted ? "\"" : "");
}

static void append_time(struct text *line)
{
    struct timespec now;
    struct tm parts;
    char seconds[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    text_printf(line, "%s.%03ldZ", seconds, now.tv_nsec / NS_PER_MS);
}

void log_fields(enum log_level level, const char *message, const struct log_field *fields,
                int field_count)
{
    if (level < least_level)
        return;
    bool is_json = line_format == LOG_JSON;
    struct text line = {0};
    text_puts(&line, is_json ? "{\"time\":\"" : "");
    append_time(&line);
    text_printf(&line, is_json ? "\",\"level\":\"%s\",\"message\":" : " %-7s ", LOG_LEVELS[level]);
    append_escaped(&line, message, is_json);
    for (int i = 0; i < field_count; i++) {
        const char *string = fields[i].string;
        text_printf(&line, is_json ? ",\"%s\":" : " %s=", fields[i].name);
        if (string)
            append_escaped(&line, string, is_json || !*string || strpbrk(string, " \"\\="));
        else
            text_printf(&line, "%.15g", fields[i].number);
    }
    text_puts(&line, is_json ? "}\n" : "\n");
    if (!line.failed)
        outlet_write((struct span){line.data, line.length}, level == LOG_ERROR);
    text_free(&line);
}

void log_printf(enum log_level level, const char *format, ...)
{
    if (level < least_level)
        return;
    char message[MAX_STRING_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    log_fields(level, message, NULL, 0);
}

void log_lines(enum log_level level, const char *prefix, const char *lines)
{
    while (*lines) {
        size_t length = strcspn(lines, "\n");
        log_printf(level, "%s: %.*s", prefix, (int)length, lines);
        lines += length + (lines[length] == '\n');
    }
}

static void report_loss(int64_t line_count)
{
    log_printf(LOG_ERROR, "%" PRId64 " lines of the log were dropped, as it was not read in time",
               line_count);
}

bool log_detach(struct error *error)
{
    return outlet_start(report_loss, error);
}
