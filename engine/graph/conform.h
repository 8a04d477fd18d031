/* Holds nodes to the `signature` and `attributes` that their operators declare. */
#ifndef INFERD_GRAPH_CONFORM_H
#define INFERD_GRAPH_CONFORM_H

#include "engine/graph/op.h"

/*
 * Brings a new node into its declared form: checks its attributes, fills in their defaults, moves
 * old ones to inputs, and pads its inputs and outputs with NULL to the signature's length. A
 * node from a file is refused what is marked with a `~`.
 */
bool conform_node(struct graph *graph, struct node *node, bool is_from_file, struct error *error);

/* Checks the inputs' types, as far as they are known, and sets the outputs'. */
bool conform_types(const struct call *call);

/* The place of `choice` among those of a string attribute: -1 if it is none, 0 if any will do. */
int conform_choice(const struct op *op, const char *attr_name, const char *choice);

/* False, with the error for an attribute that its operator does not declare. */
bool conform_refuse_attribute(struct error *error, const char *name);

#endif
