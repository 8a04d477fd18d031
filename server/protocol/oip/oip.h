/* The Open Inference Protocol, with Triton's extensions: REST under /v2, and gRPC. */
#ifndef INFERD_PROTOCOL_OIP_H
#define INFERD_PROTOCOL_OIP_H

#include "server/protocol/inputs.h"

/* One output that a request asks for. */
struct wanted_output {
    int value;
    bool is_binary;
    int64_t class_count; /* 0 for the tensor itself */
};

struct v2_state {
    struct inputs inputs;
    const char *id; /* echoed if it is set */
    int wanted_count;
    struct wanted_output *wanted;
};

static inline struct v2_state *v2_state(struct exchange *exchange)
{
    return (struct v2_state *)exchange->state;
}

handler v2_check_head, v2_read, v2_write_outputs;

/* Sets the priority and the deadline ahead of the parse, if the start of the JSON has them. */
void v2_peek_at_schedule(struct exchange *exchange);

/* Those of a tensor or, with no `output`, of the request. The JSON must last as long as that. */
bool v2_read_parameters(struct exchange *exchange, struct span json, struct wanted_output *output);

handler v2_write_server, v2_write_model_ready, v2_write_metadata, v2_write_config;
handler v2_write_statistics;
handler v2_write_index, v2_order_load, v2_order_unload;

/* ---- infer.c: what REST and gRPC share of an inference --------------------------------------- */

/* The next two go between these two. */
bool v2_begin_reading(struct exchange *exchange);
bool v2_end_reading(struct exchange *exchange, bool wants_binary);

/* The input of that name, if it takes that datatype; or NULL, with the error set. */
struct input *v2_bind_input(struct exchange *exchange, struct span name, struct span datatype);
bool v2_want_output(struct exchange *exchange, struct span name, struct wanted_output output);

/* What is to be sent for each wanted output, and the size of those that are binary; or NULL. */
struct tensor *v2_gather_outputs(struct exchange *exchange, size_t *binary_bytes);

void v2_release(struct exchange *exchange);

/* ---- grpc_infer.c ---------------------------------------------------------------------------- */

handler v2_grpc_select, v2_grpc_read, v2_grpc_write_outputs;
void v2_grpc_peek_at_schedule(struct exchange *exchange);
void v2_grpc_write_error(struct exchange *exchange);

/* ---- models.c, config.c and repository.c: what REST and gRPC share --------------------------- */

/*
 * Each is in the form of Triton's JSON, with 64-bit integers as numbers. The model is the one that
 * the inference is open on, and `exchange->target` says whether a version was named; with no model,
 * the statistics are of all. NULL with no error set means that memory ran out.
 */
json_t *v2_describe_server(void);
json_t *v2_describe_model(struct exchange *exchange);
json_t *v2_describe_config(struct exchange *exchange);
json_t *v2_describe_statistics(struct exchange *exchange);
json_t *v2_describe_index(struct exchange *exchange, bool only_ready); /* a list */

const char *v2_platform(const struct exchange *exchange);

/* Unless `is_whole`, it lacks the axis of rows. */
json_t *v2_describe_shape(const struct exchange *exchange, const struct port *port, bool is_input,
                          bool is_whole);

/* Refuses the parameters of a load that would supply a config or files. */
bool v2_check_order_parameter(struct exchange *exchange, struct span key);

/* ---- binary.c: little-endian and row-major tensors, one after another behind the JSON -------- */

enum { SIZE_UNSTATED = -1 };

/*
 * Takes one input, whose shape is valid, off the front of `rest`. An aligned tensor is used where
 * it lies. `size_bytes` is what the request says that it takes, or SIZE_UNSTATED.
 */
bool binary_read_input(struct exchange *exchange, struct input *input, const struct shape *shape,
                       int64_t size_bytes, struct span *rest);

/* The raw mode, with no JSON: the body is the model's only input. */
bool binary_read_body(const struct inputs *inputs);

size_t binary_size(const struct tensor *tensor);

/* Puts them after what the reply has so far: in `out` if `must_copy`, and else perhaps as tails. */
bool binary_write(struct exchange *exchange, const struct tensor *tensors, int count,
                  bool must_copy);

#endif
