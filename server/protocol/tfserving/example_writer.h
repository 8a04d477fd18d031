/* Turns a JSON object of features into a serialized tf.Example, as TensorFlow Serving does. */
#ifndef INFERD_PROTOCOL_TFSERVING_EXAMPLE_WRITER_H
#define INFERD_PROTOCOL_TFSERVING_EXAMPLE_WRITER_H

#include "server/common/json/scanner.h"

/* The numbers of an Example's fields. */
enum { EXAMPLE_FEATURES = 1, FEATURES = 1, LIST_VALUES = 1 };
enum { BYTES_LIST = 1, FLOAT_LIST, INT64_LIST };

/*
 * Appends the object that is next. A feature is a value or a flat list, and its first value gives
 * its type: 1 and true are integers, 1.0 is a float, and a string or {"b64": ...} is bytes. One
 * that takes over `max_bytes` is an ERROR_LIMIT.
 */
bool example_write(struct text *out, struct scanner *scanner, const char *what, size_t max_bytes);

#endif
