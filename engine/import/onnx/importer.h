/* What the parts of the importer share. */
#ifndef INFERD_IMPORT_ONNX_IMPORTER_H
#define INFERD_IMPORT_ONNX_IMPORTER_H

#include "engine/import/format.h"
#include "engine/import/frame.h"

#include "engine/import/onnx/onnx.pb-c.h"

struct importer {
    struct import *import;
    struct arena *arena; /* these two are the import's */
    struct error *error;
    Onnx__Model *model;
    struct map functions;

    /* For tabular.c. */
    int ml_opset;
    const struct value *label; /* the last output: exporters put a label before its scores */

    /* Functions that call each other can make a small file expand without bound. */
    int depth;
    size_t nodes_left;
};

/* The names of a graph, an inlined branch or the body of a function. */
struct scope {
    struct importer *importer;
    struct frame *frame;
    struct scope *parent; /* whose names it sees too */
    struct map names;
    int opset;
    const struct map *arguments; /* inside a function: the call's attributes, by name */
    const char *prefix;          /* of its nodes' names */
};

static inline const char *or_empty(const char *string)
{
    return string ? string : "";
}

/* ---- unpack.c ---- */

/* The model is in the import's arena. NULL on failure. */
Onnx__Model *onnx_unpack(struct import *import);

/* ---- tensor.c: each returns a constant, or NULL with the error set ---- */

struct value *import_tensor(struct importer *importer, struct graph *graph,
                            const Onnx__Tensor *proto);
struct value *import_sparse_tensor(struct importer *importer, struct graph *graph,
                                   const Onnx__SparseTensor *proto);

/* 4 or 2 for integers of so many bits, and otherwise 0. The second makes INT8 of them. */
int tensor_low_bits(const Onnx__Tensor *proto);
struct value *import_low_bit_tensor(struct importer *importer, struct graph *graph,
                                    const Onnx__Tensor *proto);

/* For a survey, these two fail in silence: with false, or with a size of 0. */
bool tensor_find_external(const Onnx__Tensor *proto, struct external_data *external);
const void *tensor_find_items(const Onnx__Tensor *proto, size_t *size_bytes);

/* ---- scope.c ---- */

struct scope scope_nested(struct scope *parent, struct frame *frame);
void scope_bind(struct scope *scope, const char *name, struct value *value);

/* Whether a name stands for an optional input that is left out, here or by a function's caller. */
bool scope_is_absent(const struct scope *scope, const char *name);

/* The value of a name in the scope's own graph, imported now if it has not been. */
struct value *scope_resolve(struct scope *scope, const char *name);

/* The same for an operator that only dequantizes it, to which INT8 is as good as fewer bits. */
struct value *scope_resolve_weights(struct scope *scope, const char *name);

/* Imports the nodes, in whatever order they are listed. */
bool scope_import_nodes(struct scope *scope, Onnx__Node **nodes, size_t count);

/* Imports a graph whose inputs are bound. Returns its outputs, or NULL with the error set. */
struct value **scope_import_graph(struct scope *scope, const Onnx__Graph *proto);

/* ---- node.c ---- */

/* A node of the file, with its inputs resolved. */
struct source {
    struct scope *scope;
    const Onnx__Node *proto;
    const char *name; /* lives as long as the graph */
    struct value **inputs;
    int input_count, output_count;
};

/* Imports a node and binds its outputs. One that is only unsupported is noted, and succeeds. */
bool import_node(struct scope *scope, const Onnx__Node *proto);

/* An attribute of the node, after following any reference to a function's; or NULL. */
const Onnx__Attribute *source_attribute(const struct source *source, const char *name);

/* The default domain's version in a list of imports, or `otherwise`. */
int opset_of(Onnx__Opset **imports, size_t count, int otherwise);
void index_functions(struct importer *importer);

/* ---- control.c: each returns the node's outputs, or NULL with the error set ---- */

struct value **import_if(const struct source *source);
struct value **import_loop(const struct source *source);
struct value **import_scan(const struct source *source);
struct value **import_sequence_map(const struct source *source);

/* ---- tabular.c ---- */

bool is_ml_domain(const char *domain);

/* Reads the opset of ai.onnx.ml, and whether the model is tabular. */
bool tabular_start(struct importer *importer);

/* Makes an input that is a map a matrix, with a column for each key that the model knows. */
bool tabular_read_map(struct importer *importer, const Onnx__ValueInfo *proto, struct port *port);

/* As import_add_output. A ZipMap is left out, and scores get the names of their classes. */
bool tabular_add_output(struct importer *importer, struct port *port, struct value *value);

/* ---- survey.c ---- */

bool onnx_survey(struct import *import);

#endif
