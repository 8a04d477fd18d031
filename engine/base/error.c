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
    /* However long a name in the context is, the cause must still fit behind it. */
    char context[sizeof error->message / 3];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);

    struct error cause = *error;
    error_set(error, cause.code, "%s: %s", context, cause.message);
}
