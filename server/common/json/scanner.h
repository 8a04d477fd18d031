/*
 * A pull parser for JSON that carries tensors. It builds no tree, and allocates only for a string
 * with escapes. The first failure sticks, and every later call is false, so a caller may run its
 * loop to the end and then ask scan_ok:
 *
 *     for (scan_object(scanner, "the body"); scan_member(scanner, &key);)
 *         span_is(key, "id") ? scan_string(scanner, "\"id\"", &id) : scan_skip(scanner);
 *
 * Beyond JSON, it takes a byte order mark, NaN and the infinities, and raw line breaks in a
 * string, which is how a shell pastes base64. `what` names the value in a message.
 */
#ifndef INFERD_COMMON_JSON_SCANNER_H
#define INFERD_COMMON_JSON_SCANNER_H

#include "engine/engine.h"

/* A copy is a bookmark: scan on with it to read a value again. */
struct scanner {
    const char *start, *at, *end;
    int depth, max_depth;
    bool just_opened;
    struct arena *arena;
    struct error *error; /* its code is ERROR_NONE until something fails */
};

/* A NUL byte must lie at the end of `json` or after it. Deeper nesting is an ERROR_LIMIT. */
struct scanner scan_start(struct span json, int max_depth, struct arena *arena,
                          struct error *error);

/* Checks that only white space is left. */
bool scan_finish(struct scanner *scanner);

static inline bool scan_ok(const struct scanner *scanner)
{
    return scanner->error->code == ERROR_NONE;
}

/* Moves past white space, and returns the byte there, or 0 at the end. */
static inline char scan_peek(struct scanner *scanner)
{
    for (; scanner->at < scanner->end; scanner->at++) {
        char c = *scanner->at;
        if (c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t'))
            return c;
    }
    return 0;
}

/* Open a container; then, before each value in it, ask for the next. False once it has closed. */
bool scan_object(struct scanner *scanner, const char *what);
bool scan_member(struct scanner *scanner, struct span *key);
bool scan_array(struct scanner *scanner, const char *what);
bool scan_item(struct scanner *scanner);

bool scan_string(struct scanner *scanner, const char *what, struct span *string); /* or NULL */
bool scan_bool(struct scanner *scanner, const char *what, bool *value);
bool scan_count(struct scanner *scanner, const char *what, int64_t *count);  /* 0 or more */
bool scan_number(struct scanner *scanner, const char *what, double *number); /* finite */
bool scan_null(struct scanner *scanner); /* takes a null if one is next; never fails */
bool scan_skip(struct scanner *scanner);

/* Fails with "<what> must be <kind>", and says what is there instead. Always false. */
bool scan_mismatch(struct scanner *scanner, const char *what, const char *kind);

#endif
