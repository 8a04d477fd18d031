/*
 * Rewrites of the graph. Each leaves the results unchanged, apart from rounding, and any of them
 * can be left out. A pass edits through its builder, and need not remove what it leaves unused.
 */
#ifndef INFERD_PASSES_PASSES_H
#define INFERD_PASSES_PASSES_H

#include "engine/ops/builder.h"

enum pass_phase {
    PHASE_SIMPLIFY = 1, /* leaves plain ONNX operators, which is what the batch-axis rules know */
    PHASE_CPU = 2,
    PHASE_GPU = 4,
    PHASE_OPTIMIZE = PHASE_CPU | PHASE_GPU, /* for a pass that is in both */
    PHASE_FP16 = 8,                         /* tidies up after narrow_floats */
    PHASE_QDQ = 16,         /* with PHASE_SIMPLIFY, where integers multiply faster than floats */
    PHASE_BF16 = 32,        /* with PHASE_CPU, if that precision is asked for */
    PHASE_INT8 = 64,        /* likewise */
    PHASE_TEXTS = 128,      /* with PHASE_CPU, for a model that takes texts */
    PHASE_WIDE = 256,       /* with PHASE_CPU, if that has wide vectors */
    PHASE_PAIRS = 512,      /* with PHASE_CPU, if that has adders to spare */
    PHASE_GPU_TEXTS = 1024, /* with PHASE_GPU, for a model that takes texts */
};

/*
 * Runs a phase's passes on a graph and its subgraphs, and verifies the result of each. `disabled`
 * is as in model_options.
 */
bool passes_run(struct graph *graph, enum pass_phase phase, const char *disabled,
                struct error *error);

/*
 * Computes in FP16 or BF16, among the nodes that a filter accepts, those that suit it. PHASE_FP16
 * follows.
 */
typedef bool node_filter(const struct node *node, const void *context);
bool narrow_floats(struct graph *graph, enum dtype dtype, node_filter *filter, const void *context,
                   struct error *error);

/* ---- The passes, one to a file ---- */

void fold_constants(struct builder *builder);
void index_rows(struct builder *builder);
void fuse_recurrences(struct builder *builder);
void share_duplicates(struct builder *builder);
void widen_halves(struct builder *builder);
void fuse_patterns(struct builder *builder);
void split_conv_transpose(struct builder *builder);
void channels_last(struct builder *builder);
void simplify_transposes(struct builder *builder);
void lift_maps(struct builder *builder);
void merge_branches(struct builder *builder);
void fold_scales(struct builder *builder);
void fold_pads(struct builder *builder);
void fuse_attention(struct builder *builder);
void keep_low_bits(struct builder *builder);
void expand_low_bits(struct builder *builder);
void fuse_epilogues(struct builder *builder);
void pack_texts(struct builder *builder);
void join_projections(struct builder *builder);
void skip_padding(struct builder *builder);
void pair_products(struct builder *builder);
void use_bf16(struct builder *builder);
void use_int8(struct builder *builder);
void lower_qdq(struct builder *builder);
void use_unsigned(struct builder *builder);
void fuse_integers(struct builder *builder);
void fuse_quantize(struct builder *builder);
void fold_gates(struct builder *builder);
void fuse_wide_strips(struct builder *builder);
void fuse_strips(struct builder *builder);
void fuse_chains(struct builder *builder);

/* ---- What they share ---- */

/* Aims a builder at the place just before a node, and gives new nodes its name. */
void builder_aim(struct builder *builder, struct node *node);

/*
 * Gives a node that has been edited new outputs, and aims the builder just after it. Returns the
 * old ones, which still have their users.
 */
struct value **node_renew_outputs(struct builder *builder, struct node *node);

/* A builder for the body of a node that fuses others, and an input of it like a value outside. */
struct builder builder_for_body(const struct builder *outer);
struct value *body_add_input(struct graph *body, const struct value *like);

/* A node like one that has a single output, with its name and activation, on other inputs. */
struct value *emit_copy(struct builder *builder, const struct node *node,
                        struct value *const *inputs);

/* Whether just one user reads its elements. Others may ask for its shape. */
bool has_one_reader(const struct value *value);

/* Whether a value broadcasts to this rank as one number, or as `size` of them along one axis. */
bool broadcasts_along(const struct value *value, int rank, int axis, int64_t size);

/*
 * Whether a factor may change places with other arithmetic. A more extreme one is there to keep a
 * result in range, or to take it out.
 */
bool is_moderate(double factor);

/* The same for a shift, which would otherwise round sums away. */
#define LARGEST_SHIFT 0x1p16f

/* The permutation of a Transpose, if the node is one and it is known; else NULL. */
const int64_t *transpose_perm(const struct node *node);

/* emit_transpose, merged with a Transpose that makes `value`, and left out if that cancels it. */
struct value *emit_permuted(struct builder *builder, struct value *value, const int64_t *perm,
                            int rank);

/* Does that for a Transpose that is already there. Returns whether anything changed. */
bool merge_transpose(struct builder *builder, struct node *node);

/*
 * For a Reshape of a Transpose. If it only splits axes, the first puts the Transpose after it. If
 * it only joins axes past the batch, the second has it write them in the order `perm`, with a
 * Transpose back. Either way one Transpose may then merge with the next.
 */
void split_before_transpose(struct builder *builder, const struct node *reshape);
void join_after_transpose(struct builder *builder, const struct node *reshape, const int64_t *perm);

/* Has a Shape of a Transpose look at its input, so that it is not computed for its shape alone. */
void shape_before_transpose(struct builder *builder, struct node *node);

#endif
