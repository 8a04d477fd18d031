/*
 * Classify and Regress on a signature that parses tf.Examples itself, for REST and gRPC alike.
 * As in TensorFlow Serving, the keys of its input and outputs decide, and not its method's name.
 */
#ifndef INFERD_PROTOCOL_TFSERVING_EXAMPLES_H
#define INFERD_PROTOCOL_TFSERVING_EXAMPLES_H

#include "server/protocol/protocol.h"

enum example_method { EXAMPLES_CLASSIFY, EXAMPLES_REGRESS };

/* Whether the chosen signature is TensorFlow's, and has only the string input "inputs". */
bool examples_are_taken(const struct exchange *exchange);

/* Each is a serialized Example. The context, which may be empty, is joined in front of them. */
struct example_list {
    int64_t count;
    const struct span *items; /* borrowed until the reply */
    struct span context;
};

/* For `read`: gives the Examples, and wants the method's outputs. It says what is lacking. */
bool examples_give(struct exchange *exchange, enum example_method method,
                   const struct example_list *list);

/* Both are [rows, width], and one may be NULL. A regression is in `scores`, with a width of 1. */
struct example_results {
    int64_t rows, width;
    const struct span *labels;
    const float *scores;
};

/* For `write`. False if the model's outputs have the wrong shapes. */
bool examples_take(struct exchange *exchange, enum example_method method,
                   struct example_results *results);

#endif
