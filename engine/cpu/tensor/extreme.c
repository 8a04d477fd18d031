/* ArgMax, ArgMin and TopK in FP32. Of equal elements, the first wins. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tensor/folding.h"

static bool accepts(const struct node *node)
{
    return node_is_f32(node, "TopK") ||
           ((node_is_f32(node, "ArgMax") || node_is_f32(node, "ArgMin")) &&
            !attr_int(node, "select_last_index"));
}

struct search {
    struct folding folding;
    int64_t wanted;
    bool wants_least;
    int values, places; /* the outputs that hold them; -1 for none */
};

static void plan(const struct call *call, struct kernel_plan *plan)
{
    const struct node *node = call->node;
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(node, "axis"), shape->rank);
    struct folding folding = folding_of(shape, axis, axis + 1);
    bool is_top = node_is(node, "TopK");
    struct search *search = arena_new(plan->arena, struct search, 1);
    *search = is_top ? (struct search){folding, call_dim(call, 1, 0), !attr_int(node, "largest"),
                                       node->outputs[0] ? 0 : -1, node->outputs[1] ? 1 : -1}
                     : (struct search){folding, 1, node_is(node, "ArgMin"), -1, 0};
    plan->declined =
        folding.length == 0 || folding.length > INT32_MAX || (is_top && folding.inner > 1);
    plan->params = search;
}

/* ---- Rows ------------------------------------------------------------------------------------ */

/* An entry has an element's merit in its upper half, and its place, inverted, in the lower. */
static int64_t entry_of(const float *x, int64_t place, bool wants_least)
{
    return merit_of(x[place], wants_least) * (INT64_C(1) << 32) + (UINT32_MAX - place);
}

/* Puts an entry at `at` or below it, in a heap with the least on top. */
static void sift_down(int64_t *heap, int64_t size, int64_t at, int64_t entry)
{
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (entry < heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* Leaves the entries of the best in `heap`, from the best down, unless it is cancelled. */
static void search_row(const struct routines *routines, const struct search *search, const float *x,
                       int64_t *heap)
{
    int64_t size = search->wanted, length = search->folding.length;
    bool wants_least = search->wants_least;
    for (int64_t i = size - 1; i >= 0 && !parallel_is_cancelled(); i--)
        sift_down(heap, size, i, entry_of(x, i, wants_least));
    for (int64_t i = size; i < length && !parallel_is_cancelled(); i++) {
        i += routines->find_better(x + i, length - i, (int32_t)(heap[0] >> 32), wants_least);
        if (i < length)
            sift_down(heap, size, 0, entry_of(x, i, wants_least));
    }
    while (--size > 0 && !parallel_is_cancelled()) {
        int64_t least = heap[0];
        sift_down(heap, size, 0, heap[size]);
        heap[size] = least;
    }
}

/* ---- The kernel ------------------------------------------------------------------------------ */

struct job {
    const struct call *call;
    int64_t *heaps, heap_stride; /* one for each lane */
    float *values;
    int64_t *places;
};

static void search_lines(const void *context, const struct lines *lines)
{
    const struct job *job = context;
    const struct routines *routines = job->call->state;
    const struct search *search = job->call->params;
    const struct folding *folding = &search->folding;
    const float *x = (const float *)job->call->in[0]->data + lines->offset;
    if (folding->inner > 1) {
        routines->find_best_rows(x, folding->length, lines->count, folding->inner,
                                 search->wants_least, job->places + lines->first);
        return;
    }
    int64_t *heap = job->heaps + lines->lane * job->heap_stride;
    for (int64_t row = lines->first; row < lines->first + lines->count; row++) {
        search_row(routines, search, x, heap);
        if (parallel_is_cancelled())
            return; /* the heap may hold no places yet */
        for (int64_t i = 0, to = row * search->wanted; i < search->wanted; i++, to++) {
            uint32_t place = ~(uint32_t)heap[i];
            if (job->values)
                job->values[to] = x[place];
            if (job->places)
                job->places[to] = place;
        }
        x += folding->length;
    }
}

static bool run(const struct call *call)
{
    const struct search *search = call->params;
    int64_t stride = round_up(search->wanted, 8); /* so that lanes share no cache line */
    struct job job = {call, call_scratch(call, team_lanes(call->team) * stride, sizeof(int64_t)),
                      stride, search->values < 0 ? NULL : call->out[search->values]->data,
                      search->places < 0 ? NULL : call->out[search->places]->data};
    if (job.heaps)
        folding_for(call->team, &search->folding, 2, search_lines, &job);
    return job.heaps;
}

const struct kernel cpu_extreme = {"extreme", accepts, prepare_routines, plan, run};
