/* POST /models/NAME: a model's task, in the forms of huggingface_hub's InferenceClient. */
#ifndef INFERD_PROTOCOL_HUGGINGFACE_H
#define INFERD_PROTOCOL_HUGGINGFACE_H

#include "server/protocol/inputs.h"
#include "server/protocol/texts.h"

struct hf_state {
    struct inputs inputs;
    handler *write; /* the task's, unless its `read` sets another */
    bool is_list;   /* the items came as a list, so the reply is a list of their answers */
};

static inline struct hf_state *hf_state(struct exchange *exchange)
{
    return (struct hf_state *)exchange->state;
}

/* ---- request.c ------------------------------------------------------------------------------- */

/*
 * A task's `read` starts with one of these. Each gives the items to the inference, and reads the
 * task's `parameters`, which may be NULL, from "parameters", from beside it and from the query.
 */
bool hf_read_images(struct exchange *exchange, const struct field *parameters);
bool hf_read_texts(struct exchange *exchange, const struct field *parameters, enum text_form form);

/* The parts of the last, for a task whose "inputs" may have another form. */
bool hf_has_plain_text(const struct exchange *exchange);
bool hf_read_json(struct exchange *exchange, const struct field *parameters,
                  struct scanner *inputs);
bool hf_give_texts(struct exchange *exchange, struct scanner inputs, enum text_form form);

/* ---- classes.c, features.c and findings.c: the tasks ----------------------------------------- */

handler hf_read_image_classes, hf_write_image_classes;
handler hf_read_text_classes, hf_write_text_classes;
handler hf_read_image_features, hf_read_text_features, hf_write_features;
handler hf_read_objects, hf_write_objects;
handler hf_read_segments, hf_write_segments;
handler hf_read_entities, hf_write_entities;

#endif
