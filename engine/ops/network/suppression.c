/* NonMaxSuppression. Box arithmetic is in FP32, so that thresholds fall as in ONNX Runtime. */
#include "engine/graph/op.h"
#include "engine/ops/common/expect.h"

#include <math.h>
#include <stdlib.h>

enum { BOXES, SCORES, MAX_BOXES, IOU_THRESHOLD, SCORE_THRESHOLD };

static bool infer_suppression(const struct call *call)
{
    call->out[0]->shape = *SHAPE(DIM_UNKNOWN, 3);
    return expect_shape(call, BOXES, "boxes", SHAPE(DIM_UNKNOWN, DIM_UNKNOWN, 4)) &&
           expect_shape(call, SCORES, "scores",
                        SHAPE(input_dim(call, BOXES, 0), DIM_UNKNOWN, input_dim(call, BOXES, 1))) &&
           expect_one_element(call, MAX_BOXES, "max_output_boxes_per_class") &&
           expect_one_element(call, IOU_THRESHOLD, "iou_threshold") &&
           expect_one_element(call, SCORE_THRESHOLD, "score_threshold");
}

struct box {
    float score, area, low[2], high[2];
    int64_t index;
};

static struct box box_of(const float *numbers, bool centered, float score, int64_t index)
{
    struct box box = {score, 1, .index = index};
    for (int i = 0; i < 2; i++) {
        float a = numbers[i], b = numbers[2 + i];
        box.low[i] = centered ? a - b / 2 : fminf(a, b);
        box.high[i] = centered ? a + b / 2 : fmaxf(a, b);
        box.area *= centered ? b : box.high[i] - box.low[i];
    }
    return box;
}

static bool is_better(const struct box *a, const struct box *b)
{
    return a->score != b->score ? a->score > b->score : a->index < b->index;
}

/* Puts a box at `at` or below it, in a heap with the best on top. Unlike a sort, that can stop. */
static void sift_down(struct box *heap, int64_t size, int64_t at, struct box box)
{
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && is_better(&heap[child + 1], &heap[child]);
        if (is_better(&box, &heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = box;
}

static bool overlaps(const struct box *a, const struct box *b, float threshold)
{
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float high = a->high[i] < b->high[i] ? a->high[i] : b->high[i];
        float low = a->low[i] > b->low[i] ? a->low[i] : b->low[i];
        if (high <= low)
            return false;
        shared *= high - low;
    }
    return shared / (a->area + b->area - shared) > threshold;
}

/* Makes a heap of the boxes of one image and class that pass the score threshold. */
static int64_t rank_boxes(const struct call *call, int64_t list, struct box *boxes)
{
    const int64_t *dims = call->in[SCORES]->shape.dims;
    const float *scores = call->in[SCORES]->data, *numbers = call->in[BOXES]->data;
    const float *threshold = call->in[SCORE_THRESHOLD] ? call->in[SCORE_THRESHOLD]->data : NULL;
    bool centered = attr_int(call->node, "center_point_box");
    int64_t count = 0;
    for (int64_t i = 0; i < dims[2]; i++) {
        int64_t index = list * dims[2] + i;
        if (threshold ? scores[index] > *threshold : !isnan(scores[index]))
            boxes[count++] = box_of(numbers + 4 * (list / dims[1] * dims[2] + i), centered,
                                    scores[index], index);
    }
    for (int64_t at = count / 2 - 1; at >= 0 && !team_is_cancelled(call->team); at--)
        sift_down(boxes, count, at, boxes[at]);
    return count;
}

/* `chosen` holds places in the scores. */
static bool write_chosen(const struct call *call, const int64_t *chosen, int64_t count)
{
    if (!call_allocate(call, 0, SHAPE(count, 3)))
        return false;
    const int64_t *dims = call->in[SCORES]->shape.dims;
    int64_t *triples = call->out[0]->data;
    for (int64_t i = 0; i < count; i++) {
        triples[3 * i] = chosen[i] / dims[2] / dims[1];
        triples[3 * i + 1] = chosen[i] / dims[2] % dims[1];
        triples[3 * i + 2] = chosen[i] % dims[2];
    }
    return true;
}

static bool run_suppression(const struct call *call)
{
    if (!infer_suppression(call))
        return false;
    const int64_t *dims = call->in[SCORES]->shape.dims;
    int64_t most =
        call->in[MAX_BOXES] ? clamp_i64(tensor_get_int(call->in[MAX_BOXES], 0), 0, dims[2]) : 0;
    float threshold = call->in[IOU_THRESHOLD] ? (float)tensor_get(call->in[IOU_THRESHOLD], 0) : 0;
    if (!(threshold >= 0 && threshold <= 1))
        return call_fail(call, "iou_threshold is %g, but must be from 0 to 1", threshold);
    int64_t lists = most ? dims[0] * dims[1] : 0, total = 0;
    int64_t *chosen = call_scratch(call, lists * most, sizeof *chosen);
    struct box *boxes = call_scratch(call, lists ? dims[2] : 0, sizeof *boxes);
    if (!chosen || !boxes)
        return false;

    for (int64_t list = 0; list < lists; list++) {
        int64_t count = rank_boxes(call, list, boxes), kept = 0;
        /* Those that are kept take the places that the heap gives up, from its end down. */
        for (int64_t left = count - 1; left >= 0 && kept < most && !team_is_cancelled(call->team);
             left--) {
            struct box best = boxes[0];
            sift_down(boxes, left, 0, boxes[left]);
            int64_t k = 0;
            while (k < kept && !overlaps(&boxes[count - 1 - k], &best, threshold))
                k++;
            if (k == kept) {
                chosen[total++] = best.index;
                boxes[count - 1 - kept++] = best;
            }
        }
        if (!call_goes_on(call))
            return false;
    }
    return write_chosen(call, chosen, total);
}

const struct op suppression_ops[] = {
    {"NonMaxSuppression", "f f l? f? f? -> l", .attributes = "center_point_box:i=0",
     .flags = OP_DYNAMIC | OP_ANY_RANK, .infer = infer_suppression, .run = run_suppression},
    {0},
};
