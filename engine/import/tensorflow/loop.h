/* A loop in either of TensorFlow's forms, and how it becomes a Loop. */
#ifndef INFERD_IMPORT_TENSORFLOW_LOOP_H
#define INFERD_IMPORT_TENSORFLOW_LOOP_H

#include "engine/import/tensorflow/reader.h"

struct loop {
    struct visit *visit;
    int count; /* of its variables */
    struct item **initial;
    bool *is_passed_on;   /* the body is seen to return it unchanged */
    bool *is_taken_apart; /* as of a step's output */

    /* Given the variables, the first gives one item and the second the next variables. */
    bool (*test)(const struct loop *loop, struct place *place, struct item **in, struct item **out);
    bool (*body)(const struct loop *loop, struct place *place, struct item **in, struct item **out);

    bool *is_needed; /* of a While: the results of its body that are */
};

/* Gives what the variables are at the end. */
bool emit_loop(const struct loop *loop, struct item **results);

#endif
