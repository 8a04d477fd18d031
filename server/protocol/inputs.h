/* Gathers a call's inputs by name, and explains what is wrong with them. */
#ifndef INFERD_PROTOCOL_INPUTS_H
#define INFERD_PROTOCOL_INPUTS_H

#include "server/protocol/protocol.h"

/* Before and after a body is read. The second fails if an input is missing. */
bool inputs_start(struct call *call);
bool inputs_finish(struct call *call);

/* After a failed read, names the bytes in flight if they were the nearer limit. It is false. */
bool inputs_explain_limit(struct call *call);

/* Checks the tensors against the model, and says the likely fix. */
bool inputs_check(struct call *call);

/* Whether binary tensors for this model are sure to need no copy and no check of their values. */
bool inputs_are_read_in_place(const struct call *call);

struct input *input_find(const struct call *call, struct span name); /* NULL if there is none */

/* Fails for an input whose value is fixed in the model's file, and so would be ignored. */
bool input_check_not_fixed(struct call *call, struct span name);

/* Whether the first input is the only one that a request must give, and so needs no name. */
bool inputs_have_a_sole(const struct call *call);

/* These two set the error when they return NULL. `what` came with no name. */
struct input *input_named(struct call *call, struct span name);
struct input *input_sole(struct call *call, const char *what);

bool input_is_given(const struct input *input);

/* Checks that a shape that a request claims is valid, and within the limit. */
bool input_check_size(struct call *call, const struct input *input, const struct shape *shape);

/* Both put the input's name before the call's error, and are false. */
bool input_blame(struct call *call, const struct input *input);
#define input_fail(call, input, ...) (call_fail(call, __VA_ARGS__), input_blame(call, input))

/* The index of the port with this name. If there is none, -1 and an error that lists them. */
int port_named(struct call *call, const char *kind, const struct port *ports, int count,
               struct span name);

/*
 * The shape of `port` that has `count` elements, and `rows` on its first axis. With ANY_ROWS, that
 * is 1 if another axis is free. False if no shape fits, or more than one.
 */
enum { ANY_ROWS = -1 };
bool port_shape_for(const struct port *port, int64_t rows, int64_t count, struct shape *shape);

#endif
