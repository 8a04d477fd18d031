/*
 * Rewrites of the graph. Each leaves the results unchanged, apart from rounding, and any of them
 * can be left out. A pass edits through its builder, and need not remove what it leaves unused.
 */
#ifndef INFERD_PASSES_PASSES_H
#define INFERD_PASSES_PASSES_H

#include "engine/ops/builder.h"

enum pass_phase {
    PHASE_SIMPLIFY, /* leaves plain ONNX operators, which is what the batch-axis rules know */
    PHASE_OPTIMIZE,
};

/*
 * Runs a phase's passes on a graph and its subgraphs, and verifies the result of each. `disabled`
 * is as in model_options.
 */
bool passes_run(struct graph *graph, enum pass_phase phase, const char *disabled,
                struct error *error);

/* Aims a builder at the place just before a node, and gives new nodes its name. */
void builder_aim(struct builder *builder, struct node *node);

void fold_constants(struct builder *builder);

#endif
