#include "server/processing/detect/boxes.h"

#include "server/processing/findings/findings.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK_BOXES = 1024 };

/* A box may reach past its image, but no fraction is larger than this. */
#define LARGEST_FRACTION 4

struct search {
    const struct detector *detector;
    const struct sheet *sheet;
    int64_t image;
    struct boxes *boxes;
    const struct work *work;
};

static int64_t index_of(const struct search *search, const struct columns *columns, int64_t box,
                        int64_t column)
{
    return columns->first + search->image * columns->image_stride + box * columns->box_stride +
           column * columns->stride;
}

static float cell(const struct search *search, const struct columns *columns, int64_t box,
                  int64_t column)
{
    return real_element(columns->port, columns->tensor, index_of(search, columns, box, column));
}

/* A format that is wrong for the model would otherwise give boxes that only look right. */
static bool refuse_number(const struct search *search, const struct columns *columns, double number,
                          const char *meaning)
{
    return error_fail(search->work->error, ERROR_INVALID,
                      "output '%s' holds %g where %s should be; if the model is sound, set "
                      "detect.format as docs/tasks.md describes",
                      columns->port->name, number, meaning);
}

/* ---- Scores ---------------------------------------------------------------------------------- */

static void read_corners(const struct search *search, int64_t box, float corners[4])
{
    enum box_order order = search->sheet->order;
    for (int axis = 0; axis < 2; axis++) {
        int column = order == ORDER_YXYX ? !axis : axis;
        float first = cell(search, &search->sheet->corners, box, column);
        float second = cell(search, &search->sheet->corners, box, column + 2);
        corners[axis] = order == ORDER_CXCYWH ? first - second / 2 : first;
        corners[axis + 2] = order == ORDER_CXCYWH ? first + second / 2
                            : order == ORDER_XYWH ? first + second
                                                  : second;
    }
}

static bool offer(const struct search *search, int64_t place, double class, float score)
{
    const struct sheet *sheet = search->sheet;
    struct boxes *boxes = search->boxes;
    if (score <= (float)sheet->threshold)
        return true;
    if (!(score <= 1.001F))
        return refuse_number(search, &sheet->scores, score, "a score from 0 to 1");
    if (sheet->class.port && !(fabs(class) <= INT32_MAX && class == rint(class)))
        return refuse_number(search, &sheet->class, class, "a class");
    struct box box = {.score = score, (int64_t) class, place};
    read_corners(search, place, box.corners);
    for (int i = 0; i < 4; i++)
        if (!isfinite(box.corners[i]))
            return refuse_number(search, &sheet->corners, box.corners[i], "a coordinate");
    if (!(boxes->items = arena_grow(search->work->arena, boxes->items, boxes->count, sizeof box)))
        return error_no_memory(search->work->error);
    boxes->items[boxes->count++] = box;
    return true;
}

/* The first of the best among `count` classes. A NaN is the best, so that it is reported. */
static int64_t best_class(const struct search *search, int64_t box, int64_t count, float *score)
{
    int64_t best = 0;
    *score = -INFINITY;
    for (int64_t class = 0; class < count && !isnan(*score); class ++) {
        float other = cell(search, &search->sheet->scores, box, class);
        if (!(other <= *score)) {
            *score = other;
            best = class;
        }
    }
    return best;
}

static bool offer_box(const struct search *search, int64_t box)
{
    const struct sheet *sheet = search->sheet;
    const struct columns *scores = &sheet->scores;
    if (sheet->scoring == SCORING_SIGMOID) {
        bool ok = true;
        for (int64_t class = 0; ok && class < scores->count; class ++)
            ok = offer(search, box, (double)class,
                       1 / (1 + expf(-cell(search, scores, box, class))));
        return ok;
    }
    float objectness = sheet->objectness.port ? cell(search, &sheet->objectness, box, 0) : 1, score;
    if (objectness <= (float)sheet->threshold && sheet->objectness.port)
        return true;
    bool is_softmax = sheet->scoring == SCORING_SOFTMAX;
    int64_t best = best_class(search, box, scores->count - is_softmax, &score);
    if (is_softmax) {
        double sum = 0;
        for (int64_t class = 0; class < scores->count; class ++)
            sum += exp((double)cell(search, scores, box, class) - score);
        score = (float)(1 / sum);
    }
    return offer(search, box,
                 sheet->class.port ? cell(search, &sheet->class, box, 0) : (double)best,
                 score * objectness);
}

/* YOLOv8's scores lie class by class, and few pass, so a block of boxes is sifted along those. */
static void sift(const struct search *search, int64_t first, int count, bool *may_pass)
{
    const struct sheet *sheet = search->sheet;
    const struct columns *scores = &sheet->scores;
    bool is_quick = scores->box_stride == 1 && scores->tensor->dtype == DTYPE_F32 &&
                    !scores->port->scale && sheet->scoring == SCORING_AS_THEY_ARE &&
                    !sheet->objectness.port;
    memset(may_pass, !is_quick, count);
    for (int64_t class = 0; is_quick && class < scores->count; class ++) {
        const float *score = (float *)scores->tensor->data + index_of(search, scores, first, class);
        float least = (float)sheet->threshold;
        for (int i = 0; i < count; i++)
            may_pass[i] |= !(score[i] <= least);
    }
}

static bool offer_if_own(const struct search *search, int64_t box)
{
    const struct sheet *sheet = search->sheet;
    if (!sheet->image.port)
        return offer_box(search, box);
    float image = cell(search, &sheet->image, box, 0);
    if (image != rintf(image) || image >= (float)sheet->image_count)
        return refuse_number(search, &sheet->image, image, "the number of an image");
    return image != (float)search->image || offer_box(search, box);
}

static bool offer_all(const struct search *search)
{
    const struct sheet *sheet = search->sheet;
    double used = sheet->used.port ? cell(search, &sheet->used, 0, 0) : INFINITY;
    int64_t total = (int64_t)fmax(fmin(used, (double)sheet->box_count), 0);
    for (int64_t first = 0; first < total; first += BLOCK_BOXES) {
        bool may_pass[BLOCK_BOXES];
        int count = (int)min_i64(total - first, BLOCK_BOXES);
        sift(search, first, count, may_pass);
        for (int i = 0; i < count; i++)
            if (may_pass[i] && !offer_if_own(search, first + i))
                return false;
        if (!team_goes_on(search->work->team, search->work->error))
            return false;
    }
    return true;
}

/* ---- Suppression ----------------------------------------------------------------------------- */

static int compare_scores(const void *left, const void *right)
{
    const struct box *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->place != b->place ? (a->place > b->place) - (a->place < b->place)
                                : (a->class > b->class) - (a->class < b->class);
}

static float area(const float *corners)
{
    return (corners[2] - corners[0]) * (corners[3] - corners[1]);
}

static float overlap(const float *a, const float *b)
{
    float shared = fmaxf(fminf(a[2], b[2]) - fmaxf(a[0], b[0]), 0) *
                   fmaxf(fminf(a[3], b[3]) - fmaxf(a[1], b[1]), 0);
    return shared / (area(a) + area(b) - shared);
}

/* Keeps the best boxes, but none that overlaps a better one of its class by too much. */
static bool suppress(const struct search *search)
{
    struct box *items = search->boxes->items;
    int64_t count = search->boxes->count, kept = 0;
    qsort(items, count, sizeof *items, compare_scores);
    for (int64_t i = 0; i < count && kept < search->sheet->max_boxes; i++) {
        if (i % BLOCK_BOXES == 0 && !team_goes_on(search->work->team, search->work->error))
            return false;
        bool is_hidden = false;
        for (const struct box *box = items; box < items + kept && !is_hidden; box++)
            is_hidden = box->class == items[i].class &&
                        overlap(box->corners, items[i].corners) > search->sheet->iou;
        if (!is_hidden)
            items[kept++] = items[i];
    }
    search->boxes->count = kept;
    return true;
}

/* ---- Places ---------------------------------------------------------------------------------- */

/* Exports of one format differ in their units, which the numbers themselves give away. */
static bool check_units(const struct search *search, const struct frame *frame)
{
    const struct sheet *sheet = search->sheet;
    if (search->detector->units != UNITS_UNSAID ||
        min_i64(frame->axes[AXIS_X].tensor, frame->axes[AXIS_Y].tensor) <= 2 * LARGEST_FRACTION)
        return true;
    bool is_large = false;
    for (int64_t box = 0; box < sheet->box_count && !is_large; box++)
        for (int column = 0; column < 4; column++)
            is_large |= fabsf(cell(search, &sheet->corners, box, column)) > LARGEST_FRACTION;
    return is_large == (sheet->units == UNITS_PIXELS) ||
           error_fail(search->work->error, ERROR_INVALID,
                      "the boxes of output '%s' look like %s, which that format does not have; set "
                      "detect.units to \"pixels\" or \"fractions\", and check detect.box_order",
                      sheet->corners.port->name, is_large ? "pixels" : "fractions of the image");
}

static float place(const struct search *search, const struct extent *extent, double point)
{
    const struct sheet *sheet = search->sheet;
    if (sheet->units == UNITS_FRACTIONS && search->detector->masks_padding)
        point = extent_start(extent) + point * (extent_end(extent) - extent_start(extent));
    else if (sheet->units == UNITS_FRACTIONS)
        point *= extent->tensor;
    point = (point - extent->offset) / extent->scale;
    /* Transformers leaves DETR's boxes as they are, where other libraries clip them. */
    if (sheet->scoring != SCORING_AS_THEY_ARE)
        return (float)fmin(fmax(point, -INT32_MAX), INT32_MAX);
    return (float)fmin(fmax(point, 0), extent->original);
}

bool boxes_find(struct boxes *boxes, const struct detector *detector, const struct sheet *sheet,
                int64_t image, const struct frame *frame, const struct work *work)
{
    struct search search = {detector, sheet, image, boxes, work};
    *boxes = (struct boxes){0};
    if (!offer_all(&search))
        return false;
    if (boxes->count == 0)
        return true;
    bool is_ranked =
        !isnan(sheet->iou) || sheet->scoring == SCORING_SIGMOID || boxes->count > sheet->max_boxes;
    if (!check_units(&search, frame) || (is_ranked && !suppress(&search)))
        return false;
    for (struct box *box = boxes->items; box < boxes->items + boxes->count; box++)
        for (int i = 0; i < 4; i++)
            box->corners[i] = place(&search, &frame->axes[i % 2], box->corners[i]);
    return true;
}
