/*
 * The graph: nodes in an order in which they can run, joined by values.
 *
 * A graph's arena owns everything in it. A model is loaded under arena_guard, so no function that
 * edits a graph can fail for lack of memory. A loaded graph is never written again.
 */
#ifndef INFERD_GRAPH_GRAPH_H
#define INFERD_GRAPH_GRAPH_H

#include "engine/base/arena.h"
#include "engine/graph/activation.h"
#include "engine/graph/dim.h"

/* An input of a node, as its value lists it. */
struct use {
    struct node *node;
    int input;
};

struct value {
    const char *name; /* may be NULL */
    int id;           /* below the graph's value_count */

    /*
     * What is known at load, which may be as little as DTYPE_NONE and RANK_UNKNOWN. A constant has
     * data: a blob, which may be shared and so is never written. The bytes of its strings are in
     * the graph's arena, so two spans that are alike stand for the same string.
     */
    struct tensor tensor;
    enum dtype item_dtype; /* of a sequence */

    /* The elements of a small integer tensor that is computed from shapes, as dims; or NULL. */
    const int64_t *content;

    bool is_input;
    const struct tensor *initial; /* what an input is in a run that leaves it out, or NULL */
    struct node *producer;        /* NULL for a constant or an input */
    struct use *uses;             /* in no order */
    int user_count, user_capacity;
    struct node *heir; /* see origin.h */
};

/* Each is the letter that declares it in an operator's `attributes`. */
enum attr_kind {
    ATTR_KIND_INT = 'i',
    ATTR_KIND_FLOAT = 'f',
    ATTR_KIND_STRING = 's',
    ATTR_KIND_TENSOR = 't',
    ATTR_KIND_GRAPH = 'g',
    ATTR_KIND_INTS = 'I',
    ATTR_KIND_FLOATS = 'F',
    ATTR_KIND_STRINGS = 'S',
};

struct attr {
    const char *name;
    enum attr_kind kind;
    int count;       /* of a list */
    bool is_default; /* not given, but filled in from the operator's definition */
    bool is_lent;    /* a list that attr_set does not copy, as its node is lowered at once */
    int64_t i;       /* also the place of a string among its declared choices */
    union {
        float f;
        const char *s;
        const struct tensor *tensor;
        struct graph *graph;
        const int64_t *ints;
        const float *floats;
        const char *const *strings;
    };
};

struct node {
    const struct op *op;
    const char *name;
    int opset; /* the one that it was written for; only an operator's `import` looks */

    /* Both are as long as the operator's signature, with NULL for an optional one left out. */
    struct value **inputs, **outputs;
    int input_count, output_count;
    int *use_places; /* where each input is among the uses of its value */

    struct attr *attrs;
    int attr_count;
    struct activation activation; /* fused into a Conv or MatMul */

    bool is_misshapen; /* see infer_node; neither folded nor given a kernel */

    /* See origin.h. */
    bool is_removed;
    struct node *heir;
    struct origin *first_origin, *last_origin;
    const char *const *origins;

    struct node *previous, *next;
};

struct graph {
    struct arena *arena;       /* shared with its subgraphs */
    size_t memory_limit_bytes; /* on one constant, and on the work of folding one */
    struct node *first, *last;

    struct value **inputs;
    int input_count;
    struct node sink; /* outside the list: its inputs are the graph's outputs, and it has no op */

    struct value **values;
    int value_count, symbol_count;

    bool takes_packs; /* see the pass pack_texts */

    /* A subgraph uses no value of its parent: what it needs comes in as further inputs. */
    struct graph *parent, *first_child, *next_sibling;
    const struct node *owner; /* whose attribute it is */
    struct graph **link;      /* the pointer to it in that list */
    int place;                /* among its siblings, once a program is built */
};

struct graph *graph_create(struct arena *arena, size_t memory_limit_bytes);
struct graph *graph_create_child(struct graph *parent);

/* Lets go of its constants and its subgraphs', and leaves the parent. The arena has the rest. */
void graph_release(struct graph *graph);

/* The present node may be removed, and nodes may be put before it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is declared here */
#define graph_each_node(node, graph)                                                              \
    for (struct node *node = (graph)->first, *node##_next; node && (node##_next = node->next, 1); \
         node = node##_next)
#define graph_each_node_reversed(node, graph)             \
    for (struct node *node = (graph)->last, *node##_next; \
         node && (node##_next = node->previous, 1); node = node##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Values ---------------------------------------------------------------------------------- */

struct value *graph_add_value(struct graph *graph); /* of which nothing is known yet */
struct value *graph_add_input(struct graph *graph, const char *name);

/* An input of a subgraph, with the type and the constant dimensions of a value of its parent. */
struct value *graph_add_input_like(struct graph *graph, const struct value *like);
void graph_add_output(struct graph *graph, struct value *value);

/* A constant with a valid shape. The caller fills its data before anything uses it. */
struct value *graph_add_constant(struct graph *graph, enum dtype dtype, const struct shape *shape);

/* A constant that takes another reference to the blob `tensor->data`. */
struct value *graph_share_constant(struct graph *graph, const struct tensor *tensor);

int64_t graph_new_symbol(struct graph *graph);

/* Keeps of a value's type only what is constant and also true of `other`. */
void value_generalize(struct value *value, const struct value *other);

/* Drops the data of a constant that nothing will read again. */
void value_release(struct value *value);

/* Makes every user of `old` use `new`. */
void value_replace(struct graph *graph, struct value *old, struct value *new);

static inline bool value_is_constant(const struct value *value)
{
    return value && value->tensor.data;
}

static inline int value_rank(const struct value *value)
{
    return value->tensor.shape.rank;
}

/* Whether it is a constant with one number, and which. */
bool value_as_scalar(const struct value *value, double *scalar);

/* The node that makes `value`, if its operator is `op`; else NULL. `value` may be NULL. */
struct node *value_made_by(const struct value *value, const char *op);

/* What it is a view of, through any number of them; or else itself. Accepts NULL. */
const struct value *value_under_views(const struct value *value);

/* The node that uses `value`, if that is the only use and it is no output; else NULL. */
struct node *value_sole_user(const struct value *value);

/* ---- Nodes ----------------------------------------------------------------------------------- */

/* A node with no inputs or outputs set, before `before`, or last if that is NULL. */
struct node *graph_add_node(struct graph *graph, const struct op *op, int input_count,
                            int output_count, struct node *before);

/* Its outputs must have no users. */
void graph_remove_node(struct graph *graph, struct node *node);

/* Moves a node to just before another. */
void graph_move_node(struct graph *graph, struct node *node, struct node *before);

/* Removes the nodes whose results nothing uses, and frees the constants that nothing uses. */
void graph_prune(struct graph *graph);

void node_set_input(struct graph *graph, struct node *node, int index, struct value *value);

/* Leaves an input out. A constant with no other use is freed now, not when the pass ends. */
void node_drop_input(struct graph *graph, struct node *node, int index);
struct value *node_add_output(struct graph *graph, struct node *node, int index);

bool node_has_subgraph(const struct node *node);
bool node_is(const struct node *node, const char *op); /* false for NULL and for the sink */

#define node_is_any(node, ...) node_is_among(node, (const char *const[]){__VA_ARGS__, NULL})
bool node_is_among(const struct node *node, const char *const *ops); /* which end with NULL */

/* ---- Attributes ------------------------------------------------------------------------------ */

/* Kinds were checked at import. One that is absent and has no default reads as NULL, 0 or "". */
const struct attr *attr_find(const struct node *node, const char *name);
int64_t attr_int(const struct node *node, const char *name);
float attr_float(const struct node *node, const char *name);
const char *attr_string(const struct node *node, const char *name);

/* The place of a string among the choices that its operator declares, from 0. */
int attr_choice(const struct node *node, const char *name);

/* Whether no integer of a list is greater. One that is absent has none. */
bool attr_is_at_most(const struct node *node, const char *name, int64_t most);

/* Sets or replaces one. All but a graph is copied. */
void attr_set(struct graph *graph, struct node *node, struct attr attr);
void attr_remove(struct node *node, const char *name);

/* A number, a list or a tensor as a constant. Integers become INT64. */
struct value *attr_to_constant(struct graph *graph, const struct attr *attr,
                               enum dtype float_dtype);

#define ATTR_INT(key, value) ((struct attr){.name = (key), .kind = ATTR_KIND_INT, .i = (value)})
#define ATTR_FLOAT(key, value) ((struct attr){.name = (key), .kind = ATTR_KIND_FLOAT, .f = (value)})
#define ATTR_STRING(key, value) \
    ((struct attr){.name = (key), .kind = ATTR_KIND_STRING, .s = (value)})
#define ATTR_INTS(key, values, length) \
    ((struct attr){.name = (key), .kind = ATTR_KIND_INTS, .ints = (values), .count = (length)})
#define ATTR_TENSOR(key, value) \
    ((struct attr){.name = (key), .kind = ATTR_KIND_TENSOR, .tensor = (value)})

#endif
