/*
 * Chain, which a pass makes of elementwise nodes that had better run in one pass over memory. Its
 * body has these nodes, the links, and one output, which the last link makes. The inputs of the
 * body stand for those of the node, which broadcast against each other, and its constants are
 * scalars. The body is in FP32, even where the node's inputs and output are in FP16.
 */
#ifndef INFERD_OPS_FUSED_CHAIN_H
#define INFERD_OPS_FUSED_CHAIN_H

#include "engine/graph/graph.h"

enum { CHAIN_MAX_INPUTS = 6, CHAIN_MAX_LINKS = 16 };

/* NaN wins both MIN and MAX. */
enum binary_kind {
    BINARY_ADD,
    BINARY_SUB,
    BINARY_MUL,
    BINARY_DIV,
    BINARY_MIN,
    BINARY_MAX,
    BINARY_PRELU
};

enum unary_kind {
    UNARY_ABS,
    UNARY_NEG,
    UNARY_SQUARE,
    UNARY_CUBE,
    UNARY_SQRT,
    UNARY_RECIPROCAL,
    UNARY_EXP,
    UNARY_ERF,
    UNARY_LOG,
    UNARY_SOFTPLUS,
    UNARY_MISH,
    UNARY_SIGN,
    UNARY_FLOOR,
    UNARY_CEIL,
    UNARY_ROUND,
    UNARY_SIN,
    UNARY_COS,
    UNARY_ELU
};

/* ELU is below * (exp(rate * x) - 1) under 0, and above * x over it. */
struct unary {
    enum unary_kind kind;
    float below, rate, above;
};

/* Where an operand comes from: an input of the node, an earlier link, or neither. */
struct source {
    enum { SOURCE_INPUT, SOURCE_LINK, SOURCE_SCALAR } kind;
    int index;
    float scalar;
};

struct link {
    enum { LINK_ACTIVATION, LINK_UNARY, LINK_BINARY } kind;
    struct activation activation;
    struct unary unary;
    enum binary_kind binary;
    struct source a, b; /* only LINK_BINARY has `b` */
};

/* Whether a node of any type could be a link. Its operands are then its own first inputs. */
bool link_of(const struct node *node, struct link *link);

/* Lists the links of a Chain in the order in which they run, and returns how many there are. */
int chain_links(const struct node *chain, struct link links[CHAIN_MAX_LINKS]);

#endif
