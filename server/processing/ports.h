/* The named tensors on one side of a pipeline, and how a request's names and shapes fit them. */
#ifndef INFERD_PROCESSING_PORTS_H
#define INFERD_PROCESSING_PORTS_H

#include "engine/engine.h"

/* An index of names, which it borrows. */
struct names {
    int count;
    const char **items; /* in their own order, ending with NULL */
    int *sorted;
};

enum { NO_NAME = -1 };

/* `first` is the name in the first of `count` items, each of `item_bytes`. The arena is guarded. */
struct names names_index(const char *const *first, int count, size_t item_bytes,
                         struct arena *arena);

/* The place of a name, or NO_NAME. */
int names_find(const struct names *names, struct span name);

/* "'a', 'b' and 'c'", cut short if there are many. It lives until the end of the block. */
#define names_string(names) names_format(names, (char[NAMES_STRING_BYTES]){0})
enum { NAMES_STRING_BYTES = 512 };
char *names_format(const struct names *names, char string[NAMES_STRING_BYTES]);

/* As names_find(), but the error for an unknown name lists those of this `kind` that there are. */
int names_require(const struct names *names, const char *kind, struct span name,
                  struct error *error);

/*
 * The shape of `port` that has `count` elements, and `rows` on its first axis. With ANY_ROWS, that
 * is 1 if another axis is free. False if no shape fits, or more than one.
 */
enum { ANY_ROWS = -1 };
bool port_shape_for(const struct port *port, int64_t rows, int64_t count, struct shape *shape);

#endif
