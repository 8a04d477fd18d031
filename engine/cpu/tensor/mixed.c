/*
 * The elementwise operators that are no links: Cast, comparisons, Where and the rest. The usual
 * types have vector code, and for the others each core gives its blocks to the reference.
 */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tensor/broadcast.h"

#include <string.h>

/* The reference widens each element, and may call the C library. */
enum { REFERENCE_COST = 4 };

/* A row of each input, with the step along it, and where the results go. */
struct row {
    const void *in[WALK_MAX_VIEWS];
    const int64_t *steps;
    void *out;
    int64_t count;
};

struct mixed {
    const struct routines *routines;
    void (*run_row)(const struct call *call, const struct row *row); /* NULL for the reference */
    enum comparison comparison;
    bool swaps;
};

static void cast_row(const struct call *call, const struct row *row)
{
    const struct routines *routines = ((const struct mixed *)call->state)->routines;
    if (call->out[0]->dtype == DTYPE_F32)
        routines->to_floats(call->in[0]->dtype, row->in[0], row->out, row->count);
    else
        routines->to_halves(row->in[0], row->out, row->count);
}

static void compare_row(const struct call *call, const struct row *row)
{
    const struct mixed *mixed = call->state;
    int a = mixed->swaps, b = !a;
    mixed->routines->compare(mixed->comparison, row->in[a], row->steps[a], row->in[b],
                             row->steps[b], row->out, row->count);
}

static void choose_row(const struct call *call, const struct row *row)
{
    const struct routines *routines = ((const struct mixed *)call->state)->routines;
    int chosen = *(const uint8_t *)row->in[0] ? 1 : 2;
    if (row->steps[0] == 0)
        copy_strided(row->out, row->in[chosen], row->steps[chosen], row->count, sizeof(uint32_t));
    else
        routines->choose(row->in[0], row->in[1], row->steps[1], row->in[2], row->steps[2], row->out,
                         row->count);
}

static struct mixed mixed_of(const struct node *node)
{
    static const uint32_t convertible = DTYPES(F16) | DTYPES(BF16) | DTYPES(BOOL) | DTYPES(U8) |
                                        DTYPES(I8) | DTYPES(I32) | DTYPES(I64);
    static const struct {
        const char *op;
        enum comparison comparison;
        bool swaps;
    } comparisons[] = {
        {"Less", COMPARISON_LESS},
        {"LessOrEqual", COMPARISON_LESS_EQUAL},
        {"Equal", COMPARISON_EQUAL},
        {"Greater", COMPARISON_LESS, true},
        {"GreaterOrEqual", COMPARISON_LESS_EQUAL, true},
    };
    for (int i = 0; i < COUNT_OF(comparisons); i++)
        if (node_is_f32(node, comparisons[i].op))
            return (struct mixed){NULL, compare_row, comparisons[i].comparison,
                                  comparisons[i].swaps};
    enum dtype from = node->inputs[0]->tensor.dtype, to = node->outputs[0]->tensor.dtype;
    if (node_is(node, "Where") && dtype_in(to, DTYPES_OF_FOUR_BYTES))
        return (struct mixed){NULL, choose_row};
    bool casts =
        to == DTYPE_F32 ? dtype_in(from, convertible) : to == DTYPE_F16 && from == DTYPE_F32;
    return (struct mixed){NULL, node_is(node, "Cast") && casts ? cast_row : NULL};
}

static bool accepts_vector(const struct node *node)
{
    return node->op->flags & OP_ELEMENTWISE && mixed_of(node).run_row;
}

/* Of the others, only these and the operators on strings can fail or take memory. */
static bool accepts_reference(const struct node *node)
{
    if (strchr(node->op->signature, 's') ||
        (node_is(node, "Cast") && node->inputs[0]->tensor.dtype == DTYPE_NONE))
        return false;
    return node->op->flags & OP_ELEMENTWISE && !node_is(node, "Div") && !node_is(node, "Mod") &&
           !node_is(node, "Chain") && !node_is(node, "Require");
}

static bool prepare(struct preparation *preparation)
{
    struct mixed *mixed = arena_new(preparation->arena, struct mixed, 1);
    *mixed = mixed_of(preparation->node);
    mixed->routines = routines_of(preparation->backend);
    preparation->state = mixed;
    return true;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    plan->params = grid_of_broadcast(call, call->node->input_count, plan->arena);
}

static void run_rows(const struct call *call, const struct grid_walk *walk)
{
    const struct grid *grid = call->params;
    struct row row = {.steps = grid->strides[0], .count = walk->columns};
    for (int64_t r = 0; r < walk->rows; r++) {
        for (int i = 0; i < call->node->input_count; i++)
            row.in[i] = element_at(call->in[i], walk->offsets[i] + r * grid->strides[1][i]);
        row.out = element_at(call->out[0], walk->position + r * walk->columns);
        ((const struct mixed *)call->state)->run_row(call, &row);
    }
}

/* Each input's part of a block is a dense matrix that broadcasts to it. */
static void run_reference(const struct call *call, const struct grid_walk *walk)
{
    const struct grid *grid = call->params;
    struct tensor parts[WALK_MAX_VIEWS];
    const struct tensor *in[WALK_MAX_VIEWS] = {0};
    for (int i = 0; i < call->node->input_count; i++) {
        if (!call->in[i])
            continue;
        parts[i] = (struct tensor){
            call->in[i]->dtype,
            {2, {grid->strides[1][i] ? walk->rows : 1, grid->strides[0][i] ? walk->columns : 1}},
            element_at(call->in[i], walk->offsets[i])};
        in[i] = &parts[i];
    }
    struct tensor block = {call->out[0]->dtype,
                           {2, {walk->rows, walk->columns}},
                           element_at(call->out[0], walk->position)};
    struct error unused; /* it can only be cancelled */
    call->node->op->run(
        &(struct call){call->node, in, (struct tensor *[]){&block}, &unused, .team = call->team});
}

static void run_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct mixed *mixed = call->state;
    for (struct grid_walk walk = grid_walk(call->params, begin, end, INT64_MAX); grid_next(&walk);)
        (mixed->run_row ? run_rows : run_reference)(call, &walk);
}

static bool run(const struct call *call)
{
    const struct mixed *mixed = call->state;
    parallel_for(call->team, tensor_count(call->out[0]), mixed->run_row ? 1 : REFERENCE_COST,
                 run_range, call);
    return true;
}

const struct kernel cpu_mixed = {"mixed-types", accepts_vector, prepare, plan, run};
const struct kernel cpu_shared_reference = {"threaded-reference", accepts_reference, prepare, plan,
                                            run};
