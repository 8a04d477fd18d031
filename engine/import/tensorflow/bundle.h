/* A SavedModel's variables: a sorted table that says where each tensor lies, and shards of data. */
#ifndef INFERD_IMPORT_TENSORFLOW_BUNDLE_H
#define INFERD_IMPORT_TENSORFLOW_BUNDLE_H

#include "engine/import/tensorflow/reader.h"

#define INDEX_LOCATION "variables/variables.index"

/* ---- index.c --------------------------------------------------------------------------------- */

struct bundle_index {
    struct record {
        struct span key, value;
    } * records; /* by key */
    size_t count;
    int shard_count;
};

/* It lives in the import's arena. An ERROR_INVALID names the file. */
bool index_read(struct import *import, struct bundle_index *index);
const struct record *index_find(const struct bundle_index *index, struct span key); /* or NULL */
const char *shard_location(struct import *import, const struct bundle_index *index, int shard);

/* ---- bundle.c -------------------------------------------------------------------------------- */

/* A constant of the top graph, or NULL with an error that names the variable. */
struct value *bundle_read(struct reader *reader, struct saved *saved);

/* Checks the variables that were restored and never read, as TensorFlow would have. */
bool bundle_verify_rest(struct reader *reader);

#endif
