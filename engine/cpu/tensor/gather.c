/* Gather, for any type. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/ops/tensor/moves.h"

/* The data is seen as [outer, size, slab], and an item is one slab of the result. */
struct gathering {
    const struct call *call;
    int64_t size, slab, count;
    int64_t *places;
};

static void gather_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct gathering *job = context;
    const struct tensor *data = job->call->in[0];
    int64_t outer = begin / job->count, first = begin % job->count;
    for (int64_t count; begin < end; begin += count, outer++, first = 0) {
        count = min_i64(job->count - first, end - begin);
        copy_indexed(element_at(job->call->out[0], begin * job->slab),
                     element_at(data, outer * job->size * job->slab), job->places + first, count,
                     job->slab * dtype_size(data->dtype));
    }
}

static bool accepts_gather(const struct node *node)
{
    return node_is(node, "Gather");
}

static bool run_gather(const struct call *call)
{
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis"), shape->rank);
    struct gathering job = {call, shape->dims[axis], shape_span(shape, axis + 1, shape->rank),
                            tensor_count(call->in[1])};
    if (!(job.places = call_scratch(call, job.count, sizeof *job.places)))
        return false;
    for (int64_t i = 0; i < job.count; i++) {
        int64_t index = call->in[1]->dtype == DTYPE_I64 ? ((const int64_t *)call->in[1]->data)[i]
                                                        : ((const int32_t *)call->in[1]->data)[i];
        if (index < -job.size || index >= job.size)
            return call->node->op->run(call); /* which says what is wrong */
        job.places[i] = index < 0 ? index + job.size : index;
    }
    parallel_for(call->team, shape_span(shape, 0, axis) * job.count, (double)job.slab + 1,
                 gather_range, &job);
    return true;
}

const struct kernel cpu_gather = {"gather", accepts_gather, NULL, NULL, run_gather};
