/* What the passes share: ways of editing a graph, and tests of what may be moved. */
#ifndef INFERD_PASSES_EDITING_H
#define INFERD_PASSES_EDITING_H

#include "engine/ops/builder.h"

/* The inputs of a Conv or a MatMul, after its data. */
enum { WEIGHTS = 1, BIAS, RESIDUAL };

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

#endif
