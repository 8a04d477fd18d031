/*
 * A datum is a tensor or a sequence that outlives the step that made it: its data is a reference to
 * a blob. One of DTYPE_NONE is an optional that holds nothing.
 */
#ifndef INFERD_GRAPH_DATUM_H
#define INFERD_GRAPH_DATUM_H

#include "engine/base/blob.h"
#include "engine/base/tensor.h"
#include "engine/base/workspace.h"

/*
 * The data of a DTYPE_SEQUENCE, whose shape is [length]. Items are datums, and are only ever added,
 * so a sequence shares them with the shorter one that it was appended to.
 */
struct sequence {
    int64_t count, capacity;
    struct tensor items[];
};

static inline struct tensor datum_share(const struct tensor *datum)
{
    blob_retain(datum->data);
    return *datum;
}

/* Leaves the data NULL, and accepts that. */
void datum_drop(struct workspace *workspace, struct tensor *datum);

#endif
