/*
 * Rewrites of the graph. Each leaves the results unchanged, apart from rounding, and any of them
 * can be left out. A pass edits through its builder, and need not remove what it leaves unused.
 */
#ifndef INFERD_PASSES_PASSES_H
#define INFERD_PASSES_PASSES_H

#include "engine/passes/editing.h"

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

#endif
