/* The usual mistake that would explain a wrong shape, which a protocol puts in its own words. */
#ifndef INFERD_INFERENCE_HINTS_H
#define INFERD_INFERENCE_HINTS_H

#include "engine/engine.h"

enum hint_kind {
    HINT_NONE,
    HINT_CHANNELS_LAST,  /* where the model wants them first */
    HINT_CHANNELS_FIRST, /* where it wants them last */
    HINT_NO_BATCH_AXIS,
    HINT_NO_LAST_AXIS,
    HINT_EXTRA_AXIS,
    HINT_WRONG_LENGTH, /* of `axis` */
    HINT_WRONG_SHAPE,  /* of the right number of elements, which `wanted` would hold */
};

struct hint {
    enum hint_kind kind;
    bool lacks_batch_axis_too; /* beside a mistake of the channels */
    int axis;
    int64_t given_length;
    struct shape wanted;
};

/* `takes_any_rows` is for a model with a fixed batch of 1, which is run row by row. */
struct hint hint_find(const struct shape *given, const struct port *port, bool takes_any_rows);

#endif
