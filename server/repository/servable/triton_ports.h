/* What config.pbtxt says of a model's inputs and outputs, once the model is loaded. */
#ifndef INFERD_REPOSITORY_SERVABLE_TRITON_PORTS_H
#define INFERD_REPOSITORY_SERVABLE_TRITON_PORTS_H

#include "server/processing/processor.h"
#include "server/repository/peers/triton.h"
#include "server/repository/scan/manifest.h"
#include "server/repository/servable/signature.h"

/* From one shape to another. Free axes are taken over in their order. */
struct reshape {
    const char *name;
    bool is_input;
    struct shape from, to;
};

/* Set the first group. The arena must be guarded. */
struct triton_ports {
    const struct triton_config *config; /* zeroed if there is no such file */
    const struct manifest *manifest;
    const struct signature *signature;
    json_t *shown; /* a copy of the file's root, which loses whatever does not fit the model */
    struct arena *arena;
    struct text *warnings;
    struct error *error;

    struct model_info outer; /* the ports that clients see */
    bool is_declared;        /* the file settles whether they have rows */
    bool has_rows, has_reshapes, has_moved_outputs;
    struct port_match {
        int entry, place;        /* in the file's list, and in that of `outer`; or -1 */
        struct reshape *reshape; /* or NULL */
    } * ports;                   /* for each input of the model, and then each output */
};

/* Starts the pipeline, with the model's step and any reshapes around that. */
bool triton_ports_start(struct triton_ports *ports, struct pipeline *pipeline);

/* Tells the processors of rows, and of each output's labels. */
bool triton_ports_bind(const struct triton_ports *ports, struct binding *binding);

bool reshape_apply(const struct reshape *reshape, struct tensor *tensor, struct error *error);

/* ---- triton_warmup.c ------------------------------------------------------------------------- */

/* Runs the samples of model_warmup on each of the models. */
bool triton_warm_up(const struct triton_ports *ports, struct model *const *models, int count);

#endif
