/*
 * FP32 functions of one element, of two with broadcasting, and chains of them. A lone node is a
 * chain of one link. A longer one takes a block at a time, so that its values stay in L1.
 */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tensor/broadcast.h"

_Static_assert((int)CHAIN_MAX_INPUTS <= (int)GRID_MAX_VIEWS, "each input has a view");

enum { BLOCK_FLOATS = 1024 };

/* The cost of an element, on average over the functions of one. */
enum { FUNCTION_COST = 2 };

struct chain {
    const struct routines *routines;
    int input_count, link_count;
    double cost;
    struct link *links;
};

static bool prepare(struct preparation *preparation)
{
    const struct node *node = preparation->node;
    struct link links[CHAIN_MAX_LINKS];
    struct chain *chain = arena_new(preparation->arena, struct chain, 1);
    *chain = (struct chain){routines_of(preparation->backend), node->input_count, 1};
    if (link_of(node, links))
        chain->input_count = 1 + (links->kind == LINK_BINARY);
    else
        chain->link_count = chain_links(node, links);
    for (int i = 0; i < chain->link_count; i++)
        chain->cost += links[i].kind == LINK_BINARY ? 1 : FUNCTION_COST;
    chain->links = arena_copy(preparation->arena, links, chain->link_count * sizeof *links);
    preparation->state = chain;
    return true;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    const struct chain *chain = call->state;
    plan->params = grid_of_broadcast(call, chain->input_count, plan->arena);
}

typedef float block_floats[BLOCK_FLOATS];

static struct operand operand_of(const struct call *call, const struct grid_walk *walk,
                                 block_floats *blocks, const struct source *source)
{
    const struct grid *grid = call->params;
    int i = source->index;
    if (source->kind == SOURCE_INPUT)
        return (struct operand){input_floats(call, i) + walk->offsets[i], grid->strides[1][i],
                                grid->strides[0][i]};
    if (source->kind == SOURCE_LINK)
        return (struct operand){blocks[i], walk->columns, 1};
    return (struct operand){&source->scalar};
}

static bool is_dense(struct operand operand, const struct grid_walk *walk)
{
    return (operand.step == 1 || walk->columns == 1) &&
           (operand.stride == walk->columns || walk->rows == 1);
}

static void run_link(const struct call *call, const struct link *link, const struct grid_walk *walk,
                     block_floats *blocks, float *y)
{
    const struct routines *routines = ((const struct chain *)call->state)->routines;
    struct operand a = operand_of(call, walk, blocks, &link->a);
    int64_t count = walk->rows * walk->columns;
    if (link->kind == LINK_BINARY) {
        struct operand b = operand_of(call, walk, blocks, &link->b);
        bool is_one_row = (is_dense(a, walk) || link->a.kind == SOURCE_SCALAR) &&
                          (is_dense(b, walk) || link->b.kind == SOURCE_SCALAR);
        routines->binary(&(struct binary_block){link->binary, is_one_row ? 1 : walk->rows,
                                                is_one_row ? count : walk->columns, a, b, y});
        return;
    }
    /* Only the plan has shown that this input is broadcast. */
    if (!is_dense(a, walk)) {
        routines->binary(
            &(struct binary_block){BINARY_MUL, walk->rows, walk->columns, a, {&(float){1}}, y});
        a.data = y;
    }
    if (link->kind == LINK_ACTIVATION)
        routines->activate(&link->activation, a.data, y, 1, count, 0);
    else
        routines->unary(&link->unary, a.data, y, count);
}

static void run_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct chain *chain = call->state;
    const struct link *last = &chain->links[chain->link_count - 1];
    _Alignas(64) block_floats blocks[CHAIN_MAX_LINKS];
    struct grid_walk walk =
        grid_walk(call->params, begin, end, chain->link_count > 1 ? BLOCK_FLOATS : INT64_MAX);
    while (grid_next(&walk))
        for (const struct link *link = chain->links; link <= last; link++)
            run_link(call, link, &walk, blocks,
                     link < last ? blocks[link - chain->links]
                                 : (float *)call->out[0]->data + walk.position);
}

static bool run(const struct call *call)
{
    const struct chain *chain = call->state;
    parallel_arithmetic(call->team, tensor_count(call->out[0]), chain->cost, run_range, call);
    return true;
}

static bool accepts_unary(const struct node *node)
{
    struct link link;
    return link_of(node, &link) && link.kind != LINK_BINARY &&
           node->inputs[0]->tensor.dtype == DTYPE_F32;
}

static bool accepts_binary(const struct node *node)
{
    struct link link;
    return link_of(node, &link) && link.kind == LINK_BINARY &&
           node->inputs[0]->tensor.dtype == DTYPE_F32;
}

static bool accepts_chain(const struct node *node)
{
    return node_is_f32(node, "Chain");
}

const struct kernel cpu_unary = {"unary", accepts_unary, prepare, plan, run, INPUT(0)};
const struct kernel cpu_binary = {"binary", accepts_binary, prepare, plan, run, ALL_INPUTS};
const struct kernel cpu_chain = {"chain", accepts_chain, prepare, plan, run, ALL_INPUTS};
