/* Errors: a code for the program, and a message for the person who will read it. */
#ifndef INFERD_BASE_ERROR_H
#define INFERD_BASE_ERROR_H

#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum error_code {
    ERROR_NONE,
    ERROR_INVALID,     /* the input is wrong */
    ERROR_UNSUPPORTED, /* the input may be right, but inferd cannot handle it */
    ERROR_NOT_FOUND,
    ERROR_LIMIT,        /* the input is past a stated limit */
    ERROR_BUSY,         /* no room now, memory included; the same input may work later */
    ERROR_DEADLINE,     /* out of time */
    ERROR_SYSTEM,       /* the operating system or a library failed */
    ERROR_FATAL,        /* a device is lost until the process starts again */
    ERROR_CANCELLED,    /* nobody waits for the result any more */
    ERROR_WRONG_ANSWER, /* a model does not give the answer that it is known to have */

    /* The ways in which a request, rather than its tensors, can be at fault. */
    ERROR_MEDIA_TYPE, /* a format of file, or a coding, that inferd does not read */
    ERROR_WRONG_METHOD,
    ERROR_UNAUTHENTICATED,
    ERROR_FORBIDDEN,
    ERROR_TOO_SLOW, /* it did not arrive in time */
    ERROR_CODE_COUNT
};

struct error {
    enum error_code code;
    char message[768];
};

/* Cold, so that the compiler moves what leads to a failure out of the way of what succeeds. */
#define COLD __attribute__((cold))

COLD void error_set(struct error *error, enum error_code code, const char *format, ...)
    PRINTF_LIKE(3);

/* Puts context in front of the message: "<context>: <message>". */
COLD void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Why an allocation of this thread has just failed: see budget.h. */
COLD void error_set_no_memory(struct error *error);

/* Each is false, so that a function can end with `return error_fail(...)`. */
#define error_fail(error, code, ...) (error_set(error, code, __VA_ARGS__), error_false())
#define error_wrap(error, ...) (error_prefix(error, __VA_ARGS__), error_false())
#define error_no_memory(error) (error_set_no_memory(error), error_false())

/* A call rather than a literal, so that a caller may ignore the result without a warning. */
static inline bool error_false(void)
{
    return false;
}

#endif
