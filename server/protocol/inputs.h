/* Gathers a request's tensors by name, for the protocols whose bodies list them. */
#ifndef INFERD_PROTOCOL_INPUTS_H
#define INFERD_PROTOCOL_INPUTS_H

#include "server/protocol/codec/tensor_reader.h"
#include "server/protocol/protocol.h"

/* What a request has said of one input: a tensor that lies in the body, or one that is read. */
struct input {
    const struct port *port;
    int value;
    struct tensor tensor;
    struct tensor_reader reader;
};

/* Part of a protocol's state. Ready to use when zeroed. */
struct inputs {
    struct exchange *exchange;
    int count;
    struct input *items; /* in the order of the pipeline's, and then TEXT_PORTS */
    struct input *texts; /* the first of those, or NULL if the model takes no text */
    bool takes_options;  /* it takes texts or makes an embedding, so a body's parameters apply */
};

/* What a request may give a model that takes text, in place of its tokens. */
enum { TEXT_PORT_COUNT = 2 };
extern const struct port TEXT_PORTS[TEXT_PORT_COUNT];

/* Before a body is read, whether or not for the first time; and after, to give what was read. */
bool inputs_start(struct inputs *inputs, struct exchange *exchange);
bool inputs_give(const struct inputs *inputs);
void inputs_free(struct inputs *inputs);

/* NULL if there is none. If the model has a fixed value of that name, the error is set too. */
struct input *inputs_find(const struct inputs *inputs, struct span name);

/* These two set the error when they return NULL. `what` came with no name. */
struct input *inputs_named(const struct inputs *inputs, struct span name);
struct input *inputs_sole(const struct inputs *inputs, const char *what);

/* Where strings go that were sent to `input`: to the texts, if it takes token ids. Accepts NULL. */
struct input *inputs_for_strings(const struct inputs *inputs, struct input *input);

/* The input of that name, unless it has been given; or NULL, with the error set. */
struct input *inputs_claim(const struct inputs *inputs, struct span name, bool has_strings);

/* Whether the first input is the only one that a request must give, and so needs no name. */
bool inputs_have_a_sole(const struct inputs *inputs);

/* Gives it numbers that lie in the body. If they are aligned, that costs nothing however many. */
bool input_borrow(struct exchange *exchange, struct input *input, const struct shape *shape,
                  const char *bytes);

bool input_is_given(const struct input *input);

/* If the input is one column, as [rows, 1] is, a plain value for each row gets that shape. */
void input_make_column(const struct input *input, struct shape *shape);

/* Checks that a shape that a request claims is valid, and within the limit. */
bool input_check_size(struct exchange *exchange, const struct input *input,
                      const struct shape *shape);

/* Both put the input's name before the exchange's error, and are false. */
bool input_blame(struct exchange *exchange, const struct input *input);
#define input_fail(exchange, input, ...) \
    (exchange_fail(exchange, __VA_ARGS__), input_blame(exchange, input))

/* How a protocol's clients would mend a shape. */
struct shape_advice {
    const char *add_batch_axis, *drop_axis, *reshape_to;
};

extern const struct shape_advice FLAT_SHAPE_ADVICE; /* where a shape is stated beside the data */

/* Adds the likely fix to the error of a failed inference, if there is one. */
void inputs_advise(struct exchange *exchange, const struct shape_advice *advice);

#endif
