/* What a sentence-transformers folder says is to be done with its model's output. */
#ifndef INFERD_PROCESSING_TEXT_MODULES_H
#define INFERD_PROCESSING_TEXT_MODULES_H

#include "server/processing/text/layers.h"
#include "server/processing/text/pooling.h"

struct modules {
    struct pooling pooling; /* it has no modes if the files name none */
    int layer_count;
    struct dense_layer *layers; /* with no weights yet */
    bool normalizes;            /* after the last of those */
    int kept_width;             /* of the finished vector; 0 is all of it */
};

/* Any of the files may be missing, as may the folder. The arena must be guarded. */
bool modules_read(const char *folder, struct modules *modules, struct arena *arena,
                  struct error *error);

#endif
