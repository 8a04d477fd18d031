/*
 * A pipeline is values, which are tensors, and the steps that make some of them from others. A
 * request gives some values and wants others, and only the steps that lie between them run.
 *
 * The first values are the inputs and then the outputs, which clients know by name. Any other is a
 * fact: it says something of one value, as "placement" does of an image input, or of the whole
 * pipeline, as "scores" does. So no fact's name can clash with a model's own.
 *
 * A pipeline is built at load, in a guarded arena, and never changes after that.
 */
#ifndef INFERD_PROCESSING_PIPELINE_H
#define INFERD_PROCESSING_PIPELINE_H

#include "server/common/pooler.h"
#include "server/common/settings.h"
#include "server/metrics/metrics.h"
#include "server/processing/ports.h"
#include "server/processing/task.h"

enum { NO_VALUE = -1, NO_STEP = -1, WHOLE_PIPELINE = -2 };

/* The fact of an input that takes the BYTES which a request gives in place of its numbers. */
#define FACT_FILES "files"

/* What a step has to work with. */
struct work {
    const struct team *team;
    struct arena *arena; /* the request's, for the outputs; charge other memory to its account */
    int64_t item_count;  /* the rows or files that the request gave for its first input */
    const struct settings *settings;
    struct series *series;
    struct error *error;
    bool may_give_levels; /* see a step's `levels` */
};

/* Gives an output its type and shape, and room in the arena that is yet to be filled. */
bool work_allocate(const struct work *work, struct tensor *out, enum dtype dtype,
                   struct shape shape);

/* An optional input that nothing supplied is zeroed. Outputs may point into the inputs. */
typedef bool step_function(const void *state, const struct tensor *in, struct tensor *out,
                           const struct work *work);

/* Fails with its state, a string that says why its outputs cannot be made. */
step_function step_refuse;

struct pipeline_step {
    int input_count, output_count;
    const int *inputs, *outputs; /* values */

    /* Either a model, whose runs are merged with those of other requests, or several... */
    struct queue *queue;
    const struct ensemble *ensemble;

    /* ...or a function, which runs on a worker, and whose time counts for a stage. */
    step_function *run;
    const void *state;
    enum stage stage;

    /*
     * After its own inputs, a model may take INT64 [rows]: the lengths of its rows, which are then
     * texts. With a pooler, their prompts' lengths follow, and its one output is the vectors.
     */
    bool has_lengths;
    const struct pooler *pooler;

    /*
     * A function's first output, which is an input of the model, may be UINT8 that stands for
     * these. Other steps then have only its shape to go by.
     */
    const struct image_levels *levels;
};

/* A named column of an input that is a matrix. */
struct column {
    const char *name;
    int input, place;
};

struct pipeline {
    int value_count, step_count;
    struct port *ports; /* one for each value */
    struct value_links {
        int step; /* that makes it, or NO_STEP */
        int first_fact, next_fact;
    } * links;
    struct pipeline_step *steps;

    struct names inputs, outputs;
    struct names fixed_inputs; /* as in model_info */
    int first_fact;

    bool is_tabular; /* as in model_info */
    const struct column *columns;
    struct names column_names;

    enum task_kind task; /* where the config gives none, a processor may settle it */
    bool is_task_said;   /* by the config, or by the model's own files */
};

/* ---- Building -------------------------------------------------------------------------------- */

/* A pipeline with the inputs and outputs of `info`, and no step yet. */
struct pipeline pipeline_start(const struct model_info *info, struct arena *arena);

/* `about` is a value, or WHOLE_PIPELINE. Returns the new value. */
int pipeline_add_fact(struct pipeline *pipeline, struct arena *arena, int about, struct port port);

/* Its lists are copied. Steps may be added in any order. */
void pipeline_add_step(struct pipeline *pipeline, struct arena *arena, struct pipeline_step step);

/* In place of `step`, adds one that fails with `reason`, and needs no model to run first. */
void pipeline_add_refusal(struct pipeline *pipeline, struct arena *arena, struct pipeline_step step,
                          const char *reason);

/* ---- Reading --------------------------------------------------------------------------------- */

/* Input `i` is value `i`. */
static inline int pipeline_output(const struct pipeline *pipeline, int index)
{
    return pipeline->inputs.count + index;
}

/* NO_VALUE if there is none. */
int pipeline_find_fact(const struct pipeline *pipeline, int about, const char *name);

/* The step that makes a value, if that is a call of `run`; else NULL. Accepts NO_VALUE. */
const struct pipeline_step *pipeline_maker(const struct pipeline *pipeline, int value,
                                           step_function *run);

#endif
