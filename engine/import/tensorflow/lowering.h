/*
 * How one of TensorFlow's operators becomes ours. It is a row in a file of ops/, and families.def
 * lists those files. The reader itself sees to functions, control flow, lists and variables.
 */
#ifndef INFERD_IMPORT_TENSORFLOW_LOWERING_H
#define INFERD_IMPORT_TENSORFLOW_LOWERING_H

#include "engine/base/span.h"
#include "engine/ops/lowering.h"

#include "engine/import/tensorflow/tensorflow.pb-c.h"

/* A node of the file. */
struct tf_node {
    const struct tf_op *op;
    const Tf__Node *proto;
    struct builder *builder;
    struct arena *arena; /* for what is not needed after the import */

    /* Without control inputs. A table is NULL here, and is in `tables` at the same place. */
    struct value **in;
    const struct tf_table **tables;
    int input_count;

    /* All lists end to end. One that is left NULL is refused only if something reads it. */
    struct value **out;
    int output_count;
};

/* What the restore or the init op put in a table: two constants of one length, of rank 1. */
struct tf_table {
    struct value *keys, *values; /* a mutable table's values may have more axes */
};

struct tf_op {
    const char *name;

    /*
     * Emits nodes and sets the outputs. Its caller also looks at `builder->failed`, so it may emit
     * all that it needs and return true. Refuse with builder_refuse, and say what to do.
     */
    bool (*lower)(struct tf_node *node);

    int least_inputs; /* checked before `lower` */
    const char *onto; /* for rows that share a function: an operator of ours, and any number */
    int variant;
    uint32_t table_inputs; /* INPUT(0) */

    /*
     * Their names in TensorFlow, as in "values indices"; NULL for one output. A list is followed by
     * the attribute that gives its length, as a number or as a list: "output*num_split".
     */
    const char *outputs;
};

/* As builder_refuse, for a phrase that returns a value: it also fails the builder. */
#define tf_refuse(builder, ...) ((builder)->failed = !builder_refuse(builder, __VA_ARGS__))

/* NULL if there is no such row. */
const struct tf_op *tf_find_op(const char *name);

/* The row's `onto` on all the inputs, with no attributes. */
bool tf_lower_plainly(struct tf_node *node);

/* ---- Attributes: files leave out those that have their default, so each takes that ----------- */

const Tf__Attr *tf_attr(const Tf__Node *proto, const char *name);          /* NULL if absent */
const Tf__AttrList *tf_list(const struct tf_node *node, const char *name); /* empty if absent */

int64_t tf_int(const struct tf_node *node, const char *name, int64_t otherwise);
float tf_float(const struct tf_node *node, const char *name, float otherwise);
bool tf_bool(const struct tf_node *node, const char *name, bool otherwise);
struct span tf_bytes(const struct tf_node *node, const char *name, const char *otherwise);
const char *tf_string(const struct tf_node *node, const char *name, const char *otherwise);

/* A type that inferd lacks fails the builder by its name, and reads as FP32. */
enum dtype tf_type(const struct tf_node *node, const char *name, enum dtype otherwise);

/* One of TensorFlow's numbers, as in a list; the same goes for one that inferd lacks. */
enum dtype tf_dtype(struct builder *builder, int32_t number);

/* Free dimensions are -1. NULL is RANK_UNKNOWN, and so is too high a rank, which fails. */
struct shape tf_shape(struct builder *builder, const Tf__Shape *proto);

/* ---- Inputs ---------------------------------------------------------------------------------- */

/*
 * The value as a constant, whatever its size, if it depends on no input. Otherwise the value
 * itself. Small ones are constants already.
 */
struct value *tf_fold(struct builder *builder, struct value *value);

/* An input that must be known at load. NULL, with the node refused, if it is not. */
const struct tensor *tf_constant(struct tf_node *node, int input, const char *name);

/* The same for at most `most` integers. Returns how many, or -1. */
int tf_constant_ints(struct tf_node *node, int input, const char *name, int64_t *ints, int most);

/* ---- Integers that must not be negative ------------------------------------------------------ */

/* Whether the load knows that none of these integers is negative. */
bool holds_sizes(const struct value *value);

/* Gives the integers, and fails a run in which one is negative. */
struct value *emit_not_negative(struct builder *builder, struct value *ints, const char *rule);

/* Ours count a negative index from the end, and crop by a negative amount. TensorFlow's fail. */
#define INDEX_RULE "indices must not be negative"
struct value *emit_indices(struct builder *builder, struct value *indices);
struct value *emit_amounts(struct builder *builder, struct value *amounts);

#endif
