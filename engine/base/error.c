#include "engine/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *error, enum error_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error->code = code;
    vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
}

void error_prefix(struct error *error, const char *format, ...)
{
    char context[sizeof error->message / 3];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);

    /* The cause matters more than its context, so it is never pushed out. */
    struct error cause = *error;
    if (strlen(context) + strlen(": ") + strlen(cause.message) < sizeof cause.message)
        error_set(error, cause.code, "%s: %s", context, cause.message);
}
