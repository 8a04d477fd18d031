/* TensorFlow Serving's REST API, under /v1, and what its gRPC API shares of that. */
#ifndef INFERD_PROTOCOL_TFSERVING_H
#define INFERD_PROTOCOL_TFSERVING_H

#include "server/protocol/fields.h"
#include "server/protocol/inputs.h"
#include "server/protocol/tfserving/examples.h"

struct v1_state {
    struct inputs inputs;
    bool is_columnar;  /* the tensors came as "inputs" */
    bool has_examples; /* they came as "examples", which the model itself parses */
    bool is_traced;    /* :profile is to answer with a trace */

    int output_count;
    int *outputs; /* the values that :predict answers with */

    /* gRPC's own. */
    bool *is_signature_used; /* by a task of MultiInference */
    json_t *config;          /* of an order to reload */
};

static inline struct v1_state *v1_state(struct exchange *exchange)
{
    return (struct v1_state *)exchange->state;
}

/* For each of our types: its DataType, and the field of a TensorProto that lists its elements. */
extern const struct v1_type {
    uint8_t number, list;
} V1_TYPES[DTYPE_BF16 + 1];

const char *v1_type_name(uint64_t number);

/*
 * Gives the body's tensors to the inference. Each verb's own `read` starts with this. `parameters`,
 * which may be NULL, are those of the verb that may lie beside the tensors.
 */
bool v1_read_tensors(struct exchange *exchange, const struct field *parameters);

/* json_examples.c. The first chooses the body's signature, and sets `has_examples`. */
bool v1_sees_examples(struct exchange *exchange);
bool v1_read_examples(struct exchange *exchange, enum example_method method);
void v1_write_class_rows(struct text *out, const struct example_results *results);

handler v1_read_predict, v1_write_predictions;
handler v1_read_classify, v1_write_classes;
handler v1_read_regress, v1_write_regression;
handler v1_read_preprocess, v1_write_inputs;
handler v1_read_profile, v1_write_profile;

handler v1_write_list, v1_write_status, v1_write_metadata;

/* What gRPC says too: a GetModelStatusResponse and a SignatureDefMap. NULL on failure. */
json_t *v1_describe_status(struct exchange *exchange);
json_t *v1_describe_signatures(struct exchange *exchange);

#endif
