/* Concat and Split, for any type of four bytes: rows of the parts lie side by side in the whole. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"

/* Floats of the whole that all parts visit before the next ones, while these are in L1. */
enum { BLOCK_FLOATS = 4096 };

struct job {
    const struct call *call;
    bool splits;
    const struct tensor *whole;
    int axis;
    int64_t row_length;
};

/* Copies the columns from `begin` to `end - 1` of some rows of the whole. */
static void copy_block(const struct job *job, int64_t row, int64_t rows, int64_t begin, int64_t end)
{
    const struct call *call = job->call;
    const struct routines *routines = call->state;
    int count = job->splits ? call->node->output_count : call->node->input_count;
    int64_t start = 0;
    for (int i = 0; i < count && start < end; i++) {
        const struct tensor *part = job->splits ? call->out[i] : call->in[i];
        int64_t length = shape_span(&part->shape, job->axis, part->shape.rank);
        int64_t first = max_i64(begin, start), columns = min_i64(end, start + length) - first;
        bool is_placed = part->data == (float *)job->whole->data + start;
        if (columns > 0 && !is_placed) {
            int64_t stride = call->params ? ((const int64_t *)call->params)[i] : length;
            float *in_part = (float *)part->data + row * stride + (first - start);
            float *in_whole = (float *)job->whole->data + row * job->row_length + first;
            if (job->splits)
                routines->copy(in_whole, job->row_length, in_part, length, rows, columns);
            else
                routines->copy(in_part, stride, in_whole, job->row_length, rows, columns);
        }
        start += length;
    }
}

static void copy_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct job *job = context;
    int64_t length = job->row_length;
    while (begin < end) {
        int64_t column = begin % length, columns = min_i64(length - column, end - begin);
        int64_t rows =
            columns < length ? 1 : div_up(min_i64(end - begin - length + 1, BLOCK_FLOATS), length);
        copy_block(job, begin / length, rows, column, column + columns);
        begin += rows * columns;
    }
}

static bool accepts(const struct node *node)
{
    if (!node_is(node, "Concat") && !node_is(node, "Split"))
        return false;
    for (int i = 0; i < node->output_count; i++)
        if (!node->outputs[i])
            return false;
    return dtype_in(node->inputs[0]->tensor.dtype, DTYPES_OF_FOUR_BYTES);
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    int rank = call->in[0]->shape.rank;
    if (axis_of(attr_int(call->node, "axis"), rank) != rank - 1)
        return;
    plan->parts = node_is(call->node, "Split") ? PARTS_ARE_OUTPUTS : PARTS_ARE_INPUTS;
    if (plan->parts == PARTS_ARE_OUTPUTS)
        return;
    plan->strided_input_count = call->node->input_count;
    plan->params = plan->input_strides = arena_new(plan->arena, int64_t, call->node->input_count);
    for (int i = 0; i < call->node->input_count; i++)
        plan->input_strides[i] = call->in[i]->shape.dims[rank - 1];
}

static bool run(const struct call *call)
{
    struct job job = {call, node_is(call->node, "Split")};
    job.whole = job.splits ? call->in[0] : call->out[0];
    job.axis = axis_of(attr_int(call->node, "axis"), job.whole->shape.rank);
    job.row_length = shape_span(&job.whole->shape, job.axis, job.whole->shape.rank);
    parallel_for(call->team, tensor_count(job.whole), 1, copy_range, &job);
    return true;
}

const struct kernel cpu_concat = {"concat", accepts, prepare_routines, plan, run};
