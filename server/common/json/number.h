/* Exact conversion between JSON numbers and tensor elements. */
#ifndef INFERD_COMMON_JSON_NUMBER_H
#define INFERD_COMMON_JSON_NUMBER_H

#include "engine/engine.h"

enum number_status {
    NUMBER_OK,
    NUMBER_MALFORMED,
    NUMBER_NOT_WHOLE,
    NUMBER_OUT_OF_RANGE,
};

/*
 * Reads the number at `*cursor` into one element, and moves past it unless it is malformed. A NUL
 * byte must lie at `end` or somewhere after it.
 *
 * A float is rounded once, to nearest even, and may be NaN, Infinity or Inf. An integer may be
 * spelt in any way that is whole, such as 3.0 or 1e3. A BOOL is true or false.
 */
enum number_status number_read(const char **cursor, const char *end, enum dtype dtype,
                               void *element);

/*
 * A faster way through the usual list: reads FP32 numbers for as long as they are plain and have
 * only a comma and perhaps a space between them. Returns how many, and moves past the last.
 */
int64_t number_read_floats(const char **cursor, const char *end, float *elements,
                           int64_t max_count);

enum { NUMBER_MAX_BYTES = 32 };

/*
 * Writes the shortest text that reads back as the element, with no NUL, and returns its end. A
 * float always has a point or an exponent, or is NaN, Infinity or -Infinity.
 */
char *number_write(char text[NUMBER_MAX_BYTES], enum dtype dtype, const void *element);

#endif
