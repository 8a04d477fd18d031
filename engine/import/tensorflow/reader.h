/*
 * What the parts of the reader share. A graph is run rather than translated: each node that is
 * reached turns items into items, and emits our operators for what is not known at load.
 */
#ifndef INFERD_IMPORT_TENSORFLOW_READER_H
#define INFERD_IMPORT_TENSORFLOW_READER_H

#include "engine/import/format.h"
#include "engine/import/frame.h"
#include "engine/import/tensorflow/lowering.h"

/* Some of TensorFlow's types. */
enum { TF_FLOAT = 1, TF_STRING = 7, TF_BOOL = 10, TF_VARIANT = 21 };

/* ---- Items: what flows along an edge --------------------------------------------------------- */

/* A graph that is being built, and the assertions that must hold in it. */
struct place {
    struct frame frame;    /* first, so that either leads to the other */
    struct value *checked; /* a true scalar that is made only if they do, or NULL */
};

enum item_kind {
    ITEM_TENSOR,
    ITEM_LIST,
    ITEM_RESOURCE,
    ITEM_FAULT, /* an error for whoever reads it */

    /* A node that is given one of these is not run, and gives the same. The last counts most. */
    ITEM_SEEDED,    /* it depends on a seed that each run advances */
    ITEM_STAND_IN,  /* for the result of an unsupported node */
    ITEM_UNDECIDED, /* alive only if the predicate `value` is `side` */
    ITEM_DEAD,      /* the side of a Switch that is not taken */
};

struct list {
    /* Stacked, or else a sequence of those up to the last that has been put in. */
    struct value *elements;
    struct value *length; /* an INT64 scalar */
    enum dtype dtype;
    struct shape declared; /* of an element; a free dimension is -1 */
    bool is_stacked;
    bool grows; /* when an element is put past its end */

    /* Whether any element may have been put in, and what is true of all those. */
    bool has_elements;
    struct shape written;
};

struct item {
    enum item_kind kind;
    struct place *place; /* whose graph has the values */
    struct value *value;

    /* A tensor of the files is not read until it is needed. */
    const Tf__Tensor *literal;
    struct saved *saved;

    struct list *list;
    struct resource *resource;
    const struct error *fault;
    bool side;

    /* Of an index that has steered a Switch of many ways: whether it is 0, 1, ... */
    struct value **choices;
    int choice_count;
};

/* A tensor of the variables bundle, or part of one. */
struct saved {
    const char *key, *slice;
    const char *variable; /* that it was assigned to, or NULL */
    bool is_verified;
    struct saved *next;
};

/* A variable or a table. */
struct resource {
    const char *name;
    const Tf__Node *proto;
    bool is_table;
    bool is_reference;                   /* one of TF 1's variables, which stands for its value */
    struct item *keys, *values;          /* a variable has only values */
    const struct vocabulary *vocabulary; /* a file that is yet to be read into those */
    const struct error *fault;           /* why it could not be filled */
};

/* ---- Steps: the nodes of one run of a graph or a function ------------------------------------ */

enum { CONTROL = -1, MAX_OUTPUTS = 1 << 16 };

struct edge {
    struct step *step;
    int output;         /* or CONTROL */
    struct item *given; /* in place of those: an argument, or a tensor that is fed */
};

struct outcome {
    enum { STEP_UNSEEN, STEP_OPEN, STEP_DONE } state;
    struct item **items; /* by output */
    struct item *all;    /* or else the same for all, and for whatever it controls */
    int stale_from;      /* 0, or the count of assumptions under which it is run again */
};

struct step {
    const Tf__Node *proto;
    const struct tf_op *op;        /* NULL if it is unknown */
    const struct builtin *builtin; /* if the reader runs it itself */
    struct edge *edges;            /* data, then control */
    int input_count, edge_count, output_count;
    bool *is_used;        /* by output */
    bool *is_taken_apart; /* by output: if it is a list, its elements may differ in shape */
    struct outcome outcome;
    struct tf1_loop *loop; /* of an Exit */
    int variable;          /* of a Merge: its place among those of its loop */
};

struct body {
    const Tf__Function *function; /* NULL for the graph */
    Tf__Node **nodes;
    size_t node_count;
    struct map by_name, argument_by_name, result_by_name; /* pointers into the file's arrays */
};

enum phase { PHASE_RESTORE, PHASE_INIT, PHASE_SERVE };

struct reader {
    struct import *import;
    struct arena *arena; /* these two are the import's */
    struct error *error;
    const Tf__Graph *proto;
    struct body graph;
    struct map functions; /* of bodies */
    struct map kinds;     /* what is known of each operator that has been met */
    struct place top;

    enum phase phase;
    struct map resources;
    struct map assets; /* their locations, as their tensors hold them */
    struct bundle *bundle;
    struct saved *restored;
    bool lacks_variables;

    /* Functions that call each other can make a small file expand without bound. */
    int depth;
    int64_t work_left, searched;
    bool has_failed; /* and the error says where */
};

struct scope {
    struct reader *reader;
    struct place *place;
    const struct body *body;
    struct item **arguments;
    const struct map *feeds; /* items, by "node:output" */

    struct step **steps; /* by the node's place in the body; NULL if it is not reached */
    struct step **reached;
    int reached_count;
    struct edge *roots; /* what has been linked */
    int root_count;
    bool has_found_loops, has_found_uses;

    /* TF 1's branches and loops run steps again under an assumption, and then take that back. */
    struct assumption *assumption;
    struct undo *undos;
};

/* One step as it runs. `node.in` is not filled. */
struct visit {
    struct tf_node node;
    struct scope *scope;
    struct reader *reader;
    struct step *step;
    struct item **in, **out;
    struct item *all; /* in place of `out`, as in an outcome */
};

enum builtin_flags {
    READS_NO_INPUTS = 1 << 0,
    READS_FIRST_INPUT = 1 << 1,
    SKIPS_FIRST_INPUT = 1 << 2,
    TAKES_STAND_INS = 1 << 3,
    TAKES_DEAD = 1 << 4,
    WRITES_STATE = 1 << 5, /* and so is refused in a signature */
    IS_FORBIDDEN = 1 << 6,
};

struct builtin {
    const char *names; /* with a space between two */
    bool (*run)(struct visit *visit);
    int least_inputs;
    enum builtin_flags flags;
    const char *outputs; /* as in a row; "" for none */
};

/* Each ends with a zeroed one. */
extern const struct builtin PLUMBING_BUILTINS[], BRANCH_BUILTINS[], LOOP_BUILTINS[],
    LIST_BUILTINS[], STATE_BUILTINS[];
extern const struct builtin CALL_BY_NAME; /* for an operator that is a function's name */

#define reader_fail(reader, ...) error_fail((reader)->error, ERROR_INVALID, __VA_ARGS__)
#define reader_refuse(reader, ...) error_fail((reader)->error, ERROR_UNSUPPORTED, __VA_ARGS__)

/* ---- file.c ---------------------------------------------------------------------------------- */

/* The whole file as a message of this type, parsed once for each import. NULL on failure. */
void *tf_unpack(struct import *import, const ProtobufCMessageDescriptor *type, const char *what);

/* A constant of the top graph, or NULL with the error set. */
struct value *read_literal(struct reader *reader, const Tf__Tensor *proto);

/* The type and the shape of a stored tensor. */
bool read_tensor_type(struct reader *reader, int32_t dtype, const Tf__Shape *shape,
                      struct tensor *type);

/* Takes a varint off the front. */
bool take_varint(struct span *bytes, uint64_t *value);

/* Fills strings from their lengths, `gap` bytes and their text, which goes into the graph. */
bool unpack_strings(struct reader *reader, struct span bytes, size_t gap,
                    const struct tensor *strings);

/* ---- bodies.c -------------------------------------------------------------------------------- */

bool reader_start(struct reader *reader, struct import *import, const Tf__Graph *proto);
bool reader_spend(struct reader *reader, int64_t work);

/* NULL, with the error set, if there is none. */
const struct body *find_function(struct reader *reader, const char *name);

/* What a function returns in a place, by name; or NULL. */
const char *function_result(const struct body *function, size_t index);

/* The name of a tensor in a body, such as "node:1", "node:y:0" or "^node", taken apart. */
struct reference {
    const char *node, *output_name; /* the second is NULL outside a function */
    int index;                      /* or CONTROL */
};

struct reference parse_reference(struct arena *arena, const char *name);
const Tf__Node *body_find(const struct body *body, const char *name); /* or NULL */
int body_find_argument(const struct body *body, const char *name);    /* or -1 */

/* Follow a few Identities back from a tensor of a function: to its name, or to an argument or -1.
 */
const char *skip_identities(struct reader *reader, const struct body *function, const char *name);
int function_trace_argument(struct reader *reader, const struct body *function, const char *name);

/* Where `feeds` has a tensor. */
const char *feed_key(struct arena *arena, struct reference reference);

/* ---- links.c --------------------------------------------------------------------------------- */

/* 1 for an unknown operator. */
int count_outputs(struct reader *reader, const Tf__Node *proto);

bool scope_start(struct scope *scope);

/* Makes the steps that a tensor or a node needs. Call it for all of those before any is run. */
bool scope_link(struct scope *scope, const char *name, struct edge *edge);

bool has_word(const char *words, const char *word);    /* among those with spaces between */
bool step_is(const struct step *step, const char *op); /* also if it is "Ref" and that */

/* ---- run.c ----------------------------------------------------------------------------------- */

/* Runs what the edge needs. NULL, with the error set, if the import cannot go on. */
struct item *scope_run(struct scope *scope, struct edge edge);

/* What flows along an edge that has been run. */
struct item *edge_item(struct reader *reader, struct edge edge);

/* Inlines a function. `is_used` may be NULL for all; the other results are left as they are. */
bool run_function(struct reader *reader, struct place *place, const struct body *function,
                  struct item **arguments, int argument_count, const bool *is_used,
                  struct item **results, int result_count);

/* Until scope_retract(), steps go into `place`, and `predicate`, unless it is NULL, is `side`. */
struct assumption {
    struct place *place;
    const struct value *predicate;
    bool side;

    int count;
    struct assumption *outer;
    struct place *outer_place;
    struct undo *undos;
};

bool scope_assume(struct scope *scope, struct assumption *assumption);
void scope_retract(struct scope *scope);
void scope_set(struct scope *scope, struct step *step, struct outcome outcome);

/* ---- items.c --------------------------------------------------------------------------------- */

struct item *item_new(struct reader *reader, struct item item);
struct item *item_of(struct reader *reader, struct place *place, struct value *value);

/* Takes the reader's error as the item's. */
struct item *item_fault(struct reader *reader);

/* Its value as `place` sees it. If it is no tensor, the place's builder fails, as it does in emit.
 */
struct value *item_tensor(struct reader *reader, struct place *place, struct item *item);

/* The same for an input of a step, and the same as a constant, or NULL. */
struct value *visit_tensor(struct visit *visit, int input);
const struct tensor *visit_constant(struct visit *visit, int input, const char *name);

bool visit_give(struct visit *visit, int output, struct value *value); /* returns true */

/* The function that an attribute names. NULL, with the error set, if there is none. */
const struct body *visit_function(struct visit *visit, const char *attribute);

struct place *place_nested(struct reader *reader, struct place *parent);

/* A value of `owner` as `place` sees it. It fails the builder unless `place` is that or inside it.
 */
struct value *place_capture(struct reader *reader, struct place *place, const struct place *owner,
                            struct value *value);

/* Makes `place` fail unless all of `truths` are true. */
void place_check(struct place *place, struct value *truths, const char *message);

/* Prunes its graph, and lists what that still takes from its parent. Returns how many. */
int place_close(struct place *place, struct value **captures);

/* ---- while.c --------------------------------------------------------------------------------- */

/* What an Exit needs is all that enters its loop. */
bool tf1_loop_needs(struct scope *scope, struct step *exit, const struct edge **needs, int *count);

/* ---- lists.c --------------------------------------------------------------------------------- */

struct item *item_of_list(struct reader *reader, struct place *place, struct list list);

/* Its values are those of `place`, whose builder fails if the item is no list. */
struct list list_as_sequence(struct reader *reader, struct place *place, struct item *item);

/* Makes `list` true of the elements of `other` too. Returns whether it changed. */
bool list_generalize(struct list *list, const struct list *other);

/* Whether two integer scalars of one graph are certainly equal. */
bool sizes_are_same(struct value *a, struct value *b);

/* ---- setup.c --------------------------------------------------------------------------------- */

struct setup {
    const char *restore_op, *init_op; /* "" if there is none */
    Tf__Asset **assets;
    size_t asset_count;
};

/* Restores the variables and runs the init op, after which all resources are constants. */
bool run_setup(struct reader *reader, const struct setup *setup);

/* ---- state.c, vocabulary.c ------------------------------------------------------------------- */

/*
 * Keras 3 draws the masks of a recurrent layer's dropout even when it does not use them. So the
 * state of its generator may be written, as long as no output depends on it.
 */
bool is_seed(const struct item *handle);

/* NULL, with the error set, if it has no value. */
struct item *variable_content(struct reader *reader, const struct item *handle);
const struct tf_table *table_content(struct reader *reader, struct place *place, struct item *item);

struct vocabulary {
    const char *location;
    int64_t columns[2], size, offset; /* of the keys and the values */
    enum dtype dtypes[2];
    char delimiter;
};

bool vocabulary_read(struct reader *reader, const struct vocabulary *vocabulary,
                     struct value *contents[2]);

/* ---- ports.c --------------------------------------------------------------------------------- */

/* An input or an output of the model. */
struct terminal {
    const char *name, *tensor;
    const Tf__TensorInfo *declared; /* NULL in a frozen graph */
    const Tf__Tensor *fallback;     /* of an optional input */
};

struct terminals {
    struct terminal *inputs, *outputs;
    int input_count, output_count;
};

/* Its type and shape. The graph is trusted over a signature, which may be wrong or silent. */
bool describe_input(struct reader *reader, const struct terminal *input, struct port *port);

/* Builds the graph between these. */
bool run_graph(struct reader *reader, const struct terminals *all);

#endif
