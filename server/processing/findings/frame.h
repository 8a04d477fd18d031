/* Where an upright original lies in the tensor that the model was given. */
#ifndef INFERD_PROCESSING_FINDINGS_FRAME_H
#define INFERD_PROCESSING_FINDINGS_FRAME_H

#include "server/processing/image/layout.h"
#include "server/processing/pipeline.h"

/* Along one axis. A point of the original is at `point * scale + offset` in the tensor. */
struct extent {
    int original, tensor; /* lengths */
    double scale, offset;
};

enum { AXIS_X, AXIS_Y };

struct frame {
    struct extent axes[2];
};

/* The input that takes a task's images. */
struct frame_source {
    int input, files, placement; /* values */
    struct layout_axes layout;
    struct image_size fixed; /* what the model demands; 0 on a free axis */
};

/* The first that takes any. The error says that there is none. */
bool frame_source_find(struct frame_source *source, const struct pipeline *pipeline,
                       struct error *error);

/* A step that reads frames begins its inputs with these. With the files, the rest are sure. */
enum { FRAME_FILES, FRAME_INPUT, FRAME_PLACEMENT, FRAME_INPUT_COUNT };
#define FRAME_INPUTS(source) (source).files, (source).input, (source).placement

static inline int64_t frame_count(const struct tensor *in)
{
    return in[FRAME_PLACEMENT].shape.dims[0];
}

struct frame frame_of(const struct frame_source *source, const struct tensor *in, int64_t image);

/* Where the part of the tensor that is not padding starts and ends. */
double extent_start(const struct extent *extent);
double extent_end(const struct extent *extent);

#endif
