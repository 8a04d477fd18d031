/* What the operators on strings share. An empty string's data may be NULL. */
#ifndef INFERD_OPS_STRINGS_STRINGS_H
#define INFERD_OPS_STRINGS_STRINGS_H

#include "engine/base/span.h"
#include "engine/base/text.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

/* The flags of most of them. */
#define MAPS (OP_INTERNAL | OP_ELEMENTWISE)

static inline const struct span *input_strings(const struct call *call, int input)
{
    return call->in[input]->data;
}

/* Calls `map` on each string of input 0, with the place of the same element of output 0. */
typedef bool string_map(const struct call *call, const void *context, struct span x, void *y);
bool strings_map(const struct call *call, string_map *map, const void *context);

/* For OP_MAKES_STRINGS: room for a new string, or NULL with the error set; and a copy. */
char *string_make(const struct call *call, size_t size_bytes, struct span *string);
bool string_keep(const struct call *call, struct span from, struct span *string);

/*
 * Reads the UTF-8 character that starts some text, and returns its size. Bytes that are none read
 * as NO_CHARACTER, as many at a time as could have begun one, which is how ICU counts them.
 */
enum { NO_CHARACTER = -1, REPLACEMENT_CHARACTER = 0xFFFD };
size_t string_next(struct span text, int32_t *character);

/* For a message: the start of a string, with what is not printable ASCII as '?'. */
enum { STRING_SHOWN_BYTES = 48 };
#define string_shown(string) string_show(string, (char[STRING_SHOWN_BYTES]){0})
char *string_show(struct span string, char shown[STRING_SHOWN_BYTES]);

#endif
