/* Turns a JSON object of features into a serialized tf.Example, as TensorFlow Serving does. */
#ifndef INFERD_PROTOCOL_CODEC_EXAMPLE_WRITER_H
#define INFERD_PROTOCOL_CODEC_EXAMPLE_WRITER_H

#include "server/common/json/scanner.h"

/*
 * Appends the object that is next. A feature is a value or a flat list, and its first value gives
 * its type: 1 and true are integers, 1.0 is a float, and a string or {"b64": ...} is bytes. One
 * that takes over `max_bytes` is an ERROR_LIMIT.
 */
bool example_write(struct text *out, struct scanner *scanner, const char *what, size_t max_bytes);

#endif
