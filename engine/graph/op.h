/*
 * What defines an operator. Its plain `run` is the reference: it folds constants, runs where no
 * tuned kernel applies, and is the oracle for those that do.
 */
#ifndef INFERD_GRAPH_OP_H
#define INFERD_GRAPH_OP_H

#include "engine/graph/call.h"

enum { OPSET_OLDEST = 7, OPSET_NEWEST = 29 };

/* For the masks of inputs. The last bit stands for all that follow it too. */
#define INPUT(index) (UINT32_C(1) << ((index) < 31 ? (index) : 31))
#define ALL_INPUTS UINT32_MAX

enum op_flags {
    /* The output is the bytes of input 0 in another shape. Needs no `run` and no `batch_axis`. */
    OP_VIEW = 1 << 0,
    /*
     * An output element depends only on the same element of each broadcast input. It has one
     * output, and needs no `infer` and no `batch_axis`.
     */
    OP_ELEMENTWISE = 1 << 1,
    /* Only the shape of the input is read, so `run` is given no data. */
    OP_READS_SHAPE = 1 << 2,
    /*
     * Output shapes depend on the data: `run` calls call_allocate. Unless OP_ANY_RANK, `infer` is
     * called before each run too.
     */
    OP_DYNAMIC = 1 << 3,
    /* `infer` is called even where a rank or type is unknown. */
    OP_ANY_RANK = 1 << 4,
    /* Its shape inputs may hold the batch size, as it treats all rows alike (unlike Range). */
    OP_TAKES_BATCH_SIZE = 1 << 5,
    /* Made by a pass or a lowering; a file cannot use it. */
    OP_INTERNAL = 1 << 6,
    /* It makes new strings, which last only as long as the run, so no plan may hold its result. */
    OP_MAKES_STRINGS = 1 << 7,
    /* Where input 1 is empty, the output is input 0, and `run` is not called. */
    OP_VIEW_IF_EMPTY = 1 << 8,
    /* Its result differs in each run, so it is never folded, shared or kept in a plan. */
    OP_RANDOM = 1 << 9,
    /*
     * A ragged tensor is a list of items, and INT64 lengths that say how many of them, in order,
     * belong to each of its elements. The first makes such pairs as outputs 0 and 1, 2 and 3, and
     * so on. The second takes one as inputs 0 and 1. `batch_axis` is asked only about the lengths.
     */
    OP_MAKES_ITEMS = 1 << 10,
    OP_TAKES_ITEMS = 1 << 11,
};

enum { BATCH_MIXED = -1 };

struct builder;

struct op {
    const char *name; /* outside the default domain, with its own in front: "com.microsoft.QGemm" */

    /*
     * The types of inputs and outputs, as in "T T T? -> T". They are checked at load and again
     * when planning, and the outputs' types are set before `infer`.
     *   T U V   one type wherever the letter stands, from types[0], types[1] and types[2]
     *   b f w l BOOL, FP32, INT32, INT64      i  INT32 or INT64      s  strings
     *   a       numbers or BOOL      t  those or strings      q  a sequence      x  anything
     *           As outputs, `infer` sets a, t and x.
     *   @name   the output type that an integer attribute names; if that is absent or 0, `infer`
     *           sets it
     * A `?` after one makes it optional, and a `*` after the last repeats it; `?*` allows none.
     * A `~` before a last input keeps it for passes and lowerings: a file cannot give it.
     */
    const char *signature;
    uint32_t types[3]; /* 0 is DTYPES_PLAIN, so an operator asks for strings */

    /*
     * All attributes of all opsets, as in "axis:i=-1 perm:I to:i! mode:s=edge|wrap axes:I>1". The
     * letter is an attr_kind. Any other attribute, kind or choice is refused as unsupported.
     *   =value  the default     =a|b|c  a string's choices, the default first     !  required
     *   >N      older opsets gave input N as this attribute, and import moves it there: as INT64,
     *           as FP32 if a list of floats, and in the type of input 0 if a single float
     *   ~name   only passes and lowerings may set it
     */
    const char *attributes;

    uint32_t shape_inputs; /* those whose values, and not just shapes, `infer` needs */
    uint32_t moved_inputs; /* those whose elements reach the outputs unchanged, or not at all */
    enum op_flags flags;
    int variant; /* tells apart the operators that share functions */

    /*
     * Optional. Called once for each new node whose attributes and signature are in order, and
     * where differences between opsets end. Either edit the node, or lower it: emit other nodes,
     * and put a value in `results` for each output that it has. An operator that is always lowered
     * needs none of the functions below. Refuse with ERROR_UNSUPPORTED, and say what to do.
     */
    bool (*import)(struct builder *builder, struct node *node, struct value **results);

    /*
     * Sets the output shapes, which start as RANK_UNKNOWN, and checks all that `run` relies on. At
     * load, dimensions may be symbols and shape inputs unknown: fail only what is certainly wrong,
     * and leave DIM_UNKNOWN or RANK_UNKNOWN. The planner calls it again with everything known.
     */
    bool (*infer)(const struct call *call);

    /* Not called if all outputs are empty, unless OP_DYNAMIC. Checks any index that it reads. */
    bool (*run)(const struct call *call);

    /*
     * Different clients' rows lie along `axis` of an input. Returns the axis of an output along
     * which they lie, in the same order, each computed from its own row alone; or BATCH_MIXED. All
     * ranks are known. The caller checks that the answers for all inputs that have rows agree. No
     * rule means mixed.
     */
    int (*batch_axis)(const struct node *node, int input, int axis, int output);

    /* Optional: the arithmetic of one run, for the profiler. The default is one per output. */
    double (*flops)(const struct call *call);
};

#endif
