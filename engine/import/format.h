/* What defines a format of model files, and what all formats share. */
#ifndef INFERD_IMPORT_FORMAT_H
#define INFERD_IMPORT_FORMAT_H

#include "engine/base/file.h"
#include "engine/base/map.h"
#include "engine/base/span.h"
#include "engine/engine.h"
#include "engine/ops/builder.h"

/*
 * One reading of a model's file. When memory runs out in either arena, the reading is abandoned. So
 * a format keeps all that it makes in them, and never checks an allocation.
 */
struct import {
    struct file file;
    struct arena arena; /* for what is not needed afterwards */
    struct error *error;

    void *parsed; /* what a format has made of the file, for its next entry to use again */

    /* Only for a format's `import`. */
    const struct model_options *options;
    struct graph *graph;
    struct model_info *info;
    struct load_report *report;

    /* Private. */
    const struct format *format;
    struct map problems_by_cause;
    struct problem *problems, **last_problem;
    struct stored_tensor *tensors;
    size_t tensor_count;
    struct holding *holdings;
    struct map located; /* paths, by the location that import_locate has passed */
};

struct format {
    struct model_format names;

    /* Builds the graph of one of the signatures, with its inputs and outputs. */
    bool (*import)(struct import *import, const char *signature);

    /* Optional: without it there is one, "serving_default". No two have the same name. */
    bool (*list_signatures)(struct import *import, struct signature_list *list);

    /*
     * Optional: calls import_note_tensor for each weight. The server then watches the other files
     * that hold them, and can tell a copy that is not finished.
     */
    bool (*survey)(struct import *import);

    /* Optional: one weight as an FP32 constant of the graph, or NULL with the error set. */
    struct value *(*read_tensor)(struct import *import, const char *name);

    /* Optional: whether a file that has its suffix is in the main format all the same. */
    bool (*disowns)(const struct file *file);
};

/* It ends with NULL. The first also gets any file whose name fits none. */
extern const struct format *const FORMATS[];

/*
 * Zeroed room for what no arena can own, such as an open file. `release` is given it when the
 * reading ends, even if that is abandoned.
 */
void *import_hold(struct import *import, size_t size_bytes, void (*release)(void *held));

/* Calls `read` on a file of any kind, for a format's own entries in engine.h. */
typedef bool import_reader(struct import *import, void *context);
bool import_read(const char *path, import_reader *read, void *context, struct error *error);

/* ---- ports.c: each copies the port, and adds it to `info` and to the graph ------------------- */

/* Optional inputs come last. NULL, with the error set, if the port cannot be an input. */
struct value *import_add_input(struct import *import, const struct port *port);

/* What an optional input is when left out, which the format calls `what`. False for NULL. */
bool import_set_initial(struct import *import, struct value *input, const struct value *constant,
                        const char *what);

/* The type and shape in `port` count only where those of the value are unknown. */
bool import_add_output(struct import *import, const struct port *port, struct value *value);

/* ---- external.c: other files, whose locations are relative to the model's folder ------------- */

/* It is closed when the reading ends, if not before. NULL, with the error set, on failure. */
struct file *import_open(struct import *import, const char *path);
void import_close(struct file *file); /* accepts NULL */

/* All the bytes at a location, in the import's arena. */
bool import_read_whole(struct import *import, const char *location, struct span *bytes);

struct external_data {
    const char *location;
    size_t offset, size_bytes;
};

/* A constant of `graph`, or NULL with the error set. A size of 0 is that of the type. */
struct value *import_read_external(struct import *import, struct graph *graph,
                                   const struct external_data *data, const struct tensor *type);

/* Its path, or NULL with the error set if it is missing, or lies elsewhere behind a link. */
const char *import_locate(struct import *import, const char *location);

/* NULL if the location leads out of the folder. It does not look at the file. */
const char *import_external_path(struct import *import, const char *location);

void import_note_tensor(struct import *import, struct stored_tensor tensor);

/* ---- problems.c ------------------------------------------------------------------------------ */

/*
 * Takes the import's error as a finding about `name`, a node, tensor or port of the kind `what`.
 * Returns a stand-in for its value, so that the import can go on and find the rest; or NULL if the
 * file is broken and it cannot. `like` may be NULL.
 */
struct value *problem_note(struct import *import, struct graph *graph, const char *what,
                           const char *name, const struct value *like);

/* Writes a line for each cause. False, with the error set, if there is any. */
bool problems_report(const struct import *import, struct text *lines);

#endif
