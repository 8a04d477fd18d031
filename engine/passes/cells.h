/* Recognizes the cell of an RNN, a GRU or an LSTM in the body of a Loop, by its dataflow alone. */
#ifndef INFERD_PASSES_CELLS_H
#define INFERD_PASSES_CELLS_H

#include "engine/ops/network/recurrent.h"
#include "engine/passes/passes.h"

/* Part of a constant that adds to the sum of one gate. */
struct term {
    enum recurrent_input input; /* W, R or B */
    int gate;                   /* in the operator's order; the state's biases follow the input's */
    const struct tensor *constant;
    int64_t row, column; /* where it starts in that */
    float scale;
};

enum { MOST_TERMS = 48 };

struct cell_match {
    const struct node *loop;
    struct value *h, *c; /* inputs of the body; the caller gives the first */

    enum recurrent_cell kind;
    struct value *new_c;
    struct value *sequence; /* outside the body: [steps, batch, input_size] */
    const char *functions[3];
    bool is_linear_before_reset;
    struct term terms[MOST_TERMS];
    int term_count;
};

bool match_cell(struct cell_match *match, struct value *new_h);

/* What the Loop gives for an input of its body, from the first that is carried on; else NULL. */
struct value *loop_input_for(const struct node *loop, const struct value *inner);

/* The tensor outside the body of which this is the slice for the present pass, or NULL. */
struct value *loop_sequence_of(const struct node *loop, const struct value *inner);

/* Whether all elements of a value, of the body or outside it, are known to be this number. */
bool loop_value_is_all(const struct node *loop, const struct value *value, double number);

#endif
