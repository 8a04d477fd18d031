/*
 * Forest in FP32. A block of rows goes through the top of each tree in vectors. Below that, and for
 * a few rows from the root, hundreds of pairs of a row and a tree each take one step in turn, so
 * that no step waits for another, and none branches. Each row's weights are added in the order of
 * the trees, so its answer is the same in any batch and on any number of threads.
 */
#include "engine/ops/ml/forest.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/trees/layout.h"

enum { MAX_WALKERS = 1024, MAX_BLOCK_ROWS = 256, LEAST_ROWS_FOR_CROWNS = 4, MAX_LANES = 16 };

struct job {
    const struct call *call;
    const struct layout *layout;
    int64_t rows, features, targets;
    int64_t block_rows, stride; /* the second is from one column of keys or sums to the next */
    bool uses_crowns;
    char *scratch;
    size_t lane_bytes;
};

/* A walker is a row in a tree. Its slot is tree << shift | row, within a group of trees. */
struct block {
    const struct job *job;
    int64_t rows;
    int shift;
    int32_t *keys;
    float *sums;
    int32_t links[MAX_WALKERS + 1]; /* by slot: where each starts, and then its leaf */
};

static void make_keys(const struct block *block, const float *x)
{
    const struct job *job = block->job;
    int64_t rows = block->rows, features = job->features;
    for (int64_t c = 0; c < job->layout->column_count; c++) {
        struct column column = job->layout->columns[c];
        int32_t *keys = block->keys + c * job->stride;
        if (!job->uses_crowns) {
            for (int64_t row = 0; row < rows; row++)
                keys[row] = key_of(x[row * features + column.feature], column.missing_key);
            continue;
        }
        for (int64_t row = 0; row < rows; row++)
            memcpy(&keys[row], &x[row * features + column.feature], sizeof *keys);
        job->layout->routines->order_keys(keys, rows, column.missing_key);
    }
}

/*
 * Some machines let no load pass a store whose address is yet unknown. So wherever an address
 * depends on the data, a few items are all read before any is written.
 */
enum { AT_ONCE = 8 };
#define UNROLL _Pragma("GCC unroll 8")

struct walker {
    int32_t link;
    uint32_t slot;
};

/* Notes where each has come to, and returns how many are at no leaf. Those move to the front. */
static int64_t drop_arrivals(struct block *block, struct walker *walkers, int64_t count)
{
    UNROLL
    for (int i = 0; i < AT_ONCE; i++)
        walkers[count + i] = (struct walker){-1, MAX_WALKERS};
    int64_t kept = 0;
    for (int64_t first = 0; first < count; first += AT_ONCE) {
        uint64_t few[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            memcpy(&few[i], &walkers[first + i], sizeof *few);
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            struct walker walker;
            memcpy(&walker, &few[i], sizeof walker);
            memcpy(&walkers[kept], &few[i], sizeof walker);
            block->links[walker.slot] = walker.link;
            kept += !link_is_leaf(walker.link);
        }
    }
    return kept;
}

/* False if the run is cancelled first. */
static bool walk_to_leaves(struct block *block, int64_t trees)
{
    const struct keyed_split *splits = block->job->layout->splits;
    const int32_t *keys = block->keys;
    int64_t stride = block->job->stride, rows = block->rows, count = 0;
    uint32_t row_mask = (1U << block->shift) - 1;
    struct walker walkers[MAX_WALKERS + AT_ONCE];
    for (int64_t tree = 0; tree < trees; tree++)
        for (uint32_t slot = tree << block->shift, end = slot + rows; slot < end; slot++)
            walkers[count++] = (struct walker){block->links[slot], slot};
    while ((count = drop_arrivals(block, walkers, count)) > 0 && !parallel_is_cancelled()) {
        for (struct walker *walker = walkers; walker < walkers + count; walker++) {
            const struct keyed_split *split = &splits[walker->link];
            int32_t key = keys[split->column * stride + (walker->slot & row_mask)];
            walker->link = split->links[key > split->threshold];
        }
    }
    return count == 0;
}

/* The weights are fetched first, so that their misses in the cache overlap. */
static void add_leaves(const struct block *block, int64_t trees)
{
    const struct layout *layout = block->job->layout;
    int64_t stride = block->job->stride, rows = block->rows, width = layout->leaf_width;
    float *sums = block->sums;
    for (int64_t tree = 0; tree < trees; tree++) {
        const int32_t *links = block->links + (tree << block->shift);
        for (const struct weight *weights = layout->weights; weights < layout->weights + width;
             weights++) {
            struct weight found[MAX_BLOCK_ROWS];
            for (int64_t row = 0; row < rows; row++)
                found[row] = weights[~links[row]];
            int64_t row = 0;
            for (; row + AT_ONCE <= rows; row += AT_ONCE) {
                float *places[AT_ONCE], totals[AT_ONCE];
                UNROLL
                for (int i = 0; i < AT_ONCE; i++) {
                    places[i] = sums + found[row + i].target * stride + row + i;
                    totals[i] = *places[i] + found[row + i].value;
                }
                UNROLL
                for (int i = 0; i < AT_ONCE; i++)
                    *places[i] = totals[i];
            }
            for (; row < rows; row++)
                sums[found[row].target * stride + row] += found[row].value;
        }
    }
}

/* Runs some trees from `first` on, and returns how many. */
static int64_t run_group(struct block *block, int64_t first, bool uses_crowns)
{
    const struct layout *layout = block->job->layout;
    const struct tree *trees = layout->trees + first;
    int64_t stride = block->job->stride, count = 0;
    if (uses_crowns && trees->crown.adds_weights) {
        layout->routines->descend(&trees->crown, block->keys, stride, block->rows,
                                  block->sums + trees->target * stride);
        return 1;
    }
    for (; count < min_i64(MAX_WALKERS >> block->shift, layout->tree_count - first); count++) {
        int32_t *links = block->links + (count << block->shift);
        if (uses_crowns && trees[count].crown.adds_weights)
            break;
        if (uses_crowns)
            layout->routines->descend(&trees[count].crown, block->keys, stride, block->rows, links);
        else
            for (int64_t row = 0; row < block->rows; row++)
                links[row] = trees[count].root;
    }
    if (walk_to_leaves(block, count))
        add_leaves(block, count);
    return count;
}

static void run_block(const struct job *job, int64_t first, int64_t rows, void *scratch)
{
    const struct layout *layout = job->layout;
    bool uses_crowns = job->uses_crowns;
    struct block block;
    block.job = job;
    block.rows = rows;
    block.keys = scratch;
    block.sums = (float *)scratch + layout->column_count * job->stride;
    for (block.shift = 0; 1 << block.shift < (uses_crowns ? max_i64(rows, MAX_LANES) : rows);)
        block.shift++;
    make_keys(&block, input_floats(job->call, FOREST_X) + first * job->features);
    memset(block.sums, 0, (job->targets + 1) * job->stride * sizeof(float));
    for (int64_t tree = 0; tree < layout->tree_count && !parallel_is_cancelled();)
        tree += run_group(&block, tree, uses_crowns);
    layout->routines->transpose(block.sums, job->stride,
                                (float *)job->call->out[0]->data + first * job->targets,
                                job->targets, job->targets, rows);
}

/* An item is a vector's worth of rows. */
static void run_range(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct job *job = context;
    end = min_i64(end * MAX_LANES, job->rows);
    for (int64_t row = begin * MAX_LANES; row < end; row += job->block_rows)
        run_block(job, row, min_i64(job->block_rows, end - row),
                  job->scratch + lane * job->lane_bytes);
}

static bool accepts(const struct node *node)
{
    return node_is_f32(node, "Forest") && attr_choice(node, "combination") == COMBINE_SUM;
}

static bool run(const struct call *call)
{
    const struct layout *layout = call->state;
    const struct shape *x = &call->in[FOREST_X]->shape;
    struct job job = {call, layout, x->dims[0], x->dims[1], call->out[0]->shape.dims[1]};
    int64_t columns = layout->column_count + job.targets + 1;
    int64_t fitting_rows = l2_cache_bytes() / 2 / (columns * (int64_t)sizeof(float));
    job.block_rows = clamp_i64(fitting_rows / MAX_LANES * MAX_LANES, MAX_LANES,
                               layout->is_all_crowns ? MAX_BLOCK_ROWS / 2 : MAX_BLOCK_ROWS);
    job.uses_crowns = job.rows >= LEAST_ROWS_FOR_CROWNS;
    /* An odd number of cache lines, so that the columns do not all fall in a few sets. */
    job.stride = !job.uses_crowns
                     ? job.rows
                     : round_up(min_i64(job.rows, job.block_rows), MAX_LANES) | MAX_LANES;
    job.lane_bytes = round_up(columns * job.stride, MAX_LANES) * sizeof(float);
    if (!(job.scratch = call_scratch(call, team_lanes(call->team), job.lane_bytes)))
        return false;
    parallel_for(call->team, div_up(job.rows, MAX_LANES), MAX_LANES * layout->row_cost, run_range,
                 &job);
    return true;
}

const struct kernel cpu_forest = {"forest", accepts, layout_prepare, .run = run};
