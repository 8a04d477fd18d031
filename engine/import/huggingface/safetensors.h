/*
 * Weights in safetensors: one file, or the shards that an index lists. A file has a length, that
 * much JSON with the type, shape and range of each tensor, and then their bytes.
 */
#ifndef INFERD_IMPORT_HUGGINGFACE_SAFETENSORS_H
#define INFERD_IMPORT_HUGGINGFACE_SAFETENSORS_H

#include "engine/import/format.h"

/* Its range lies in its file and overlaps no other. If it has a `dtype`, the range fits the shape.
 */
struct stored {
    const char *name, *path;
    const char *type_name;
    enum dtype dtype; /* DTYPE_NONE unless it is a float that can be read */
    struct shape shape;
    size_t offset, size_bytes;
    bool is_used;
};

struct checkpoint {
    struct import *import;
    const char *path;
    struct map by_name; /* of `struct stored` */
    struct stored *tensors;
    size_t count;

    /* Private. */
    struct file *file; /* the one that was last read, or NULL */
    void *scratch;
    float *halves[2]; /* the value of each F16, and of each BF16 */
};

/*
 * A path that ends in ".json" is an index, whose shards lie in the model's folder. NULL, with the
 * error set, on failure. It lives until the reading ends.
 */
struct checkpoint *checkpoint_open(struct import *import, const char *path);

/* One of `count` equal parts of a tensor's first axis. Zeroed, it is the whole. */
struct slice {
    int index, count;
};

/*
 * An FP32 constant of the import's graph, or NULL with the error set. Only a matrix can be
 * transposed, which makes a Linear's [outputs, inputs] into what MatMul takes.
 */
struct value *checkpoint_read(struct checkpoint *checkpoint, struct stored *tensor,
                              struct slice slice, bool transposes);

/* The format's `read_tensor`. */
struct value *checkpoint_read_named(struct import *import, const char *name);

/* The format's `survey`. A shard that is missing or broken is listed all the same. */
bool checkpoint_survey(struct import *import);

#endif
