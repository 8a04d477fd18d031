/*
 * NonMaxSuppression, and TensorFlow's two kinds. Box arithmetic is in FP32, so that thresholds fall
 * as they do there and in ONNX Runtime.
 */
#include "engine/graph/op.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"

#include <math.h>
#include <string.h>

enum { BOXES, SCORES, MAX_BOXES, IOU_THRESHOLD, SCORE_THRESHOLD };

static bool expect_limits(const struct call *call)
{
    return expect_one_element(call, MAX_BOXES, "max_output_boxes_per_class") &&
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

static void make_heap(const struct call *call, struct box *boxes, int64_t count)
{
    for (int64_t at = count / 2 - 1; at >= 0 && !team_is_cancelled(call->team); at--)
        sift_down(boxes, count, at, boxes[at]);
}

/* The area that two boxes share, over that of both. */
static float overlap_of(const struct box *a, const struct box *b)
{
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float high = a->high[i] < b->high[i] ? a->high[i] : b->high[i];
        float low = a->low[i] > b->low[i] ? a->low[i] : b->low[i];
        if (high <= low)
            return 0;
        shared *= high - low;
    }
    return shared / (a->area + b->area - shared);
}

/* The boxes of one image and class: where they start in the inputs, and how far apart they lie. */
struct candidates {
    int64_t count, first_box, box_step, first_score, score_step;
};

/* Makes a heap of those that pass the score threshold. An index is a place in the scores. */
static int64_t rank_boxes(const struct call *call, struct candidates list, struct box *boxes)
{
    const float *scores = call->in[SCORES]->data, *numbers = call->in[BOXES]->data;
    const float *threshold = call->in[SCORE_THRESHOLD] ? call->in[SCORE_THRESHOLD]->data : NULL;
    bool centered = attr_int(call->node, "center_point_box");
    int64_t count = 0;
    for (int64_t i = 0; i < list.count; i++) {
        int64_t index = list.first_score + i * list.score_step;
        if (threshold ? scores[index] > *threshold : !isnan(scores[index]))
            boxes[count++] = box_of(numbers + 4 * (list.first_box + i * list.box_step), centered,
                                    scores[index], index);
    }
    make_heap(call, boxes, count);
    return count;
}

/* Those that are kept take the places that the heap gives up, from its end down. */
static int64_t suppress(const struct call *call, struct box *boxes, int64_t count, int64_t most,
                        float threshold)
{
    int64_t kept = 0;
    for (int64_t left = count - 1; left >= 0 && kept < most && !team_is_cancelled(call->team);
         left--) {
        struct box best = boxes[0];
        sift_down(boxes, left, 0, boxes[left]);
        int64_t k = 0;
        while (k < kept && !(overlap_of(&boxes[count - 1 - k], &best) > threshold))
            k++;
        if (k == kept)
            boxes[count - 1 - kept++] = best;
    }
    return kept;
}

static bool read_limits(const struct call *call, int64_t count, int64_t *most, float *threshold)
{
    *most = call->in[MAX_BOXES] ? clamp_i64(tensor_get_int(call->in[MAX_BOXES], 0), 0, count) : 0;
    *threshold = call->in[IOU_THRESHOLD] ? (float)tensor_get(call->in[IOU_THRESHOLD], 0) : 0;
    return (*threshold >= 0 && *threshold <= 1) ||
           call_fail(call, "iou_threshold is %g, but must be from 0 to 1", *threshold);
}

/* ---- NonMaxSuppression ----------------------------------------------------------------------- */

static bool infer_suppression(const struct call *call)
{
    call->out[0]->shape = *SHAPE(DIM_UNKNOWN, 3);
    return expect_shape(call, BOXES, "boxes", SHAPE(DIM_UNKNOWN, DIM_UNKNOWN, 4)) &&
           expect_shape(call, SCORES, "scores",
                        SHAPE(input_dim(call, BOXES, 0), DIM_UNKNOWN, input_dim(call, BOXES, 1))) &&
           expect_limits(call);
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
    int64_t most;
    float threshold;
    if (!read_limits(call, dims[2], &most, &threshold))
        return false;
    int64_t lists = most ? dims[0] * dims[1] : 0, total = 0;
    int64_t *chosen = call_scratch(call, lists * most, sizeof *chosen);
    struct box *boxes = call_scratch(call, lists ? dims[2] : 0, sizeof *boxes);
    if (!chosen || !boxes)
        return false;

    for (int64_t list = 0; list < lists; list++) {
        struct candidates all = {dims[2], list / dims[1] * dims[2], 1, list * dims[2], 1};
        int64_t count = rank_boxes(call, all, boxes);
        for (int64_t k = 0, kept = suppress(call, boxes, count, most, threshold); k < kept; k++)
            chosen[total++] = boxes[count - 1 - k].index;
        if (!call_goes_on(call))
            return false;
    }
    return write_chosen(call, chosen, total);
}

/* ---- SoftSuppression: one list, in which an overlap may only lower a score ------------------- */

enum { SIGMA = SCORE_THRESHOLD + 1 };

static bool infer_soft(const struct call *call)
{
    call->out[0]->shape = call->out[1]->shape = *SHAPE(DIM_UNKNOWN);
    return expect_shape(call, BOXES, "boxes", SHAPE(DIM_UNKNOWN, 4)) &&
           expect_shape(call, SCORES, "scores", SHAPE(input_dim(call, BOXES, 0))) &&
           expect_limits(call) && expect_one_element(call, SIGMA, "soft_nms_sigma");
}

/* As suppress. A box whose score falls goes back in the heap; `met` counts those that it has met.
 */
static int64_t soften(const struct call *call, struct box *boxes, int64_t count, int64_t most,
                      int64_t *met)
{
    float factor = -0.5f / (float)tensor_get(call->in[SIGMA], 0);
    float least = (float)tensor_get(call->in[SCORE_THRESHOLD], 0);
    int64_t kept = 0;
    for (int64_t left = count; left > 0 && kept < most && !team_is_cancelled(call->team);) {
        struct box best = boxes[0];
        for (int64_t k = kept - 1; k >= met[best.index] && best.score > least; k--) {
            float overlap = overlap_of(&boxes[count - 1 - k], &best);
            best.score *= expf(factor * overlap * overlap);
        }
        met[best.index] = kept;
        bool is_kept = best.score == boxes[0].score, stays = !is_kept && best.score > least;
        left -= !stays;
        sift_down(boxes, left, 0, stays ? best : boxes[left]);
        if (is_kept)
            boxes[count - 1 - kept++] = best;
    }
    return kept;
}

static bool run_soft(const struct call *call)
{
    int64_t all = tensor_count(call->in[SCORES]), most;
    float threshold;
    if (!infer_soft(call) || !read_limits(call, all, &most, &threshold))
        return false;
    struct box *boxes = call_scratch(call, all, sizeof *boxes);
    int64_t *met = call_scratch(call, all, sizeof *met);
    if (!boxes || !met)
        return false;
    memset(met, 0, all * sizeof *met);
    int64_t count = rank_boxes(call, (struct candidates){all, 0, 1, 0, 1}, boxes);
    int64_t kept = tensor_get(call->in[SIGMA], 0) > 0
                       ? soften(call, boxes, count, most, met)
                       : suppress(call, boxes, count, most, threshold);
    for (int i = 0; i < 2; i++) {
        if (call->out[i] && !call_allocate(call, i, SHAPE(kept)))
            return false;
        for (int64_t k = 0; call->out[i] && k < kept; k++) {
            const struct box *box = &boxes[count - 1 - k];
            tensor_set(call->out[i], k, i == 0 ? (double)box->index : box->score);
        }
    }
    return call_goes_on(call);
}

/* ---- BestBoxes: the best of what all classes keep, for each image, padded with zeros --------- */

enum { MAX_TOTAL = SCORE_THRESHOLD + 1 };
enum { BEST_BOXES, BEST_SCORES, BEST_CLASSES, BEST_COUNTS };

/* Boxes are [images, places, classes or 1, 4], and scores [images, places, classes]. */
static bool infer_best(const struct call *call)
{
    if (!expect_shape(call, BOXES, "boxes", SHAPE(DIM_UNKNOWN, DIM_UNKNOWN, DIM_UNKNOWN, 4)))
        return false;
    const int64_t *dims = call->in[BOXES]->shape.dims;
    int64_t classes = dims[2] == 1 || !dim_is_constant(dims[2]) ? DIM_UNKNOWN : dims[2];
    if (!expect_shape(call, SCORES, "scores", SHAPE(dims[0], dims[1], classes)) ||
        !expect_limits(call) || !expect_one_element(call, MAX_TOTAL, "max_total_size"))
        return false;
    int64_t most = call_length(call, MAX_TOTAL) == 1 ? call_dim(call, MAX_TOTAL, 0) : DIM_UNKNOWN;
    call->out[BEST_BOXES]->shape = *SHAPE(dims[0], most, 4);
    call->out[BEST_SCORES]->shape = call->out[BEST_CLASSES]->shape = *SHAPE(dims[0], most);
    call->out[BEST_COUNTS]->shape = *SHAPE(dims[0]);
    return expect_dim(call, "max_total_size", most, 1, MAX_ELEMENTS);
}

static void put(const struct call *call, int output, int64_t at, double number)
{
    if (call->out[output])
        tensor_set(call->out[output], at, number);
}

static void write_best(const struct call *call, int64_t image, struct box *boxes, int64_t count)
{
    int64_t most = tensor_get_int(call->in[MAX_TOTAL], 0),
            classes = call->in[SCORES]->shape.dims[2];
    bool is_shared = call->in[BOXES]->shape.dims[2] == 1;
    make_heap(call, boxes, count);
    put(call, BEST_COUNTS, image, (double)min_i64(count, most));
    for (int64_t at = image * most; count > 0 && at < (image + 1) * most; at++) {
        int64_t index = boxes[0].index, first = 4 * (is_shared ? index / classes : index);
        for (int i = 0; i < 4; i++)
            put(call, BEST_BOXES, 4 * at + i, tensor_get(call->in[BOXES], first + i));
        put(call, BEST_SCORES, at, boxes[0].score);
        put(call, BEST_CLASSES, at, (double)(index % classes));
        count--;
        sift_down(boxes, count, 0, boxes[count]);
    }
}

static bool run_best(const struct call *call)
{
    const int64_t *dims = call->in[BOXES]->shape.dims;
    int64_t places = dims[1], classes = call->in[SCORES]->shape.dims[2], most;
    float threshold;
    if (!read_limits(call, places, &most, &threshold))
        return false;
    struct box *boxes = call_scratch(call, places + classes * most, sizeof *boxes);
    if (!boxes)
        return false;
    for (int i = 0; i < BEST_COUNTS; i++)
        if (call->out[i])
            memset(call->out[i]->data, 0, tensor_bytes(call->out[i]));
    for (int64_t image = 0; image < dims[0]; image++) {
        int64_t total = 0;
        for (int64_t class = 0; most > 0 && class < classes; class ++) {
            struct candidates list = {places, image * places * dims[2] + class % dims[2], dims[2],
                                      image * places * classes + class, classes};
            int64_t count = rank_boxes(call, list, boxes);
            int64_t kept = suppress(call, boxes, count, most, threshold);
            memcpy(boxes + places + total, boxes + count - kept, kept * sizeof *boxes);
            total += kept;
            if (!call_goes_on(call))
                return false;
        }
        write_best(call, image, boxes + places, total);
    }
    return true;
}

static int batch_best(const struct node *node, int input, int axis, int output)
{
    return input <= SCORES ? batch_in_every_input(node, input, axis, output) : BATCH_MIXED;
}

const struct op suppression_ops[] = {
    {"NonMaxSuppression", "f f l? f? f? -> l", .attributes = "center_point_box:i=0",
     .flags = OP_DYNAMIC | OP_ANY_RANK, .infer = infer_suppression, .run = run_suppression},
    {"SoftSuppression", "f f l f f f -> w f", .flags = OP_INTERNAL | OP_DYNAMIC | OP_ANY_RANK,
     .infer = infer_soft, .run = run_soft},
    {"BestBoxes", "f f i f f l -> f f f w", .shape_inputs = INPUT(MAX_TOTAL), .flags = OP_INTERNAL,
     .infer = infer_best, .run = run_best, .batch_axis = batch_best},
    {0},
};
