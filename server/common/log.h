/* The log, on standard error. Any thread may write to it, and lines never interleave. */
#ifndef INFERD_COMMON_LOG_H
#define INFERD_COMMON_LOG_H

#include "engine/engine.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR };
enum log_format { LOG_TEXT, LOG_JSON };

/* Their names, each list ending with NULL. */
extern const char *const LOG_LEVELS[], *const LOG_FORMATS[];

/* Call it before any thread starts. */
void log_configure(enum log_level level, enum log_format format);

/* For a server: no thread waits for the log from now on. Call outlet_flush() before an exit. */
bool log_detach(struct error *error);

/* Controls and stray bytes are escaped, so no text can forge a line. A very long one is cut. */
void log_printf(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

/* Logs each line of `lines` apart, after `prefix`. */
void log_lines(enum log_level level, const char *prefix, const char *lines);

/* A named string, or a number if `string` is NULL. */
struct log_field {
    const char *name, *string;
    double number;
};

/* A line with fields: name=value in text, and members of the object in JSON. */
void log_fields(enum log_level level, const char *message, const struct log_field *fields,
                int field_count);

#endif
