/*
 * The scores are never enlarged. A pixel's are a weighted mean of those at the four corners of its
 * cell, so a class that another beats at every corner can win nowhere in the cell. That leaves most
 * cells with one class, and the rest with a few.
 */
#include "server/processing/segment/grid.h"

#include "server/processing/findings/findings.h"

#include <float.h>
#include <math.h>

enum { BAND_ROWS = 32, UNSEEN = -1 };

/* Where the middle of a pixel lies between two points of the grid. */
struct tap {
    int64_t low, high; /* both UNSEEN outside the model's input */
    float weight;      /* of the high one */
};

/* A row of the grid, with the scores of each point side by side. */
struct line {
    int64_t y;
    float *scores;
    int32_t *winners;
};

struct rival {
    int32_t class;
    float corners[2][2]; /* by line, and then left or right */
    float left, right;   /* in the row of pixels at hand */
};

struct walk {
    const struct grid *grid;
    const struct work *work;
    int width;
    struct tap *taps[2];
    struct line lines[2]; /* above and below */
    struct rival *rivals;
    int32_t *band; /* BAND_ROWS of the original */
};

static struct tap tap_of(const struct grid *grid, int axis, const struct extent *extent, int pixel)
{
    double point = (pixel + 0.5) * extent->scale + extent->offset;
    int64_t last = grid->lengths[axis] - 1;
    if (point < 0 || point > extent->tensor)
        return (struct tap){UNSEEN, UNSEEN};
    point *= (double)grid->lengths[axis] / extent->tensor;
    if (grid->kind == GRID_CLASSES)
        return (struct tap){min_i64((int64_t)point, last), min_i64((int64_t)point, last)};
    point = fmax(point - 0.5, 0);
    int64_t low = min_i64((int64_t)point, last);
    return (struct tap){low, min_i64(low + 1, last), (float)(point - (double)low)};
}

/* Where the pixels that share a cell with `first` end. */
static int end_of_cell(const struct tap *taps, int first, int limit)
{
    int end = first + 1;
    while (end < limit && taps[end].low == taps[first].low)
        end++;
    return end;
}

/* ---- Lines ----------------------------------------------------------------------------------- */

static bool read_classes(const struct walk *walk, struct line *line, int64_t first)
{
    const struct grid *grid = walk->grid;
    for (int64_t x = 0; x < grid->lengths[AXIS_X]; x++) {
        int64_t class = tensor_get_int(grid->tensor, first + x * grid->strides[AXIS_X]);
        if (class >= grid->class_count)
            return error_fail(walk->work->error, ERROR_INVALID,
                              "output '%s' holds %g, which is too large for a class",
                              grid->port->name, (double)class);
        line->winners[x] = (int32_t)max_i64(class, NO_CLASS);
    }
    return true;
}

static bool read_scores(const struct walk *walk, struct line *line, int64_t first)
{
    const struct grid *grid = walk->grid;
    int64_t width = grid->lengths[AXIS_X], count = grid->class_count;
    bool has_level = grid->kind == GRID_FOREGROUND;
    for (int64_t class = has_level; class < count; class ++, first += grid->class_stride)
        for (int64_t x = 0; x < width; x++)
            line->scores[x * count + class] =
                real_element(grid->port, grid->tensor, first + x * grid->strides[AXIS_X]);
    for (int64_t x = 0; x < width; x++) {
        float *scores = line->scores + x * count, best = -INFINITY;
        if (has_level)
            scores[0] = grid->level;
        for (int32_t class = 0; class < count; class ++) {
            if (isnan(scores[class]))
                return error_fail(walk->work->error, ERROR_INVALID,
                                  "output '%s' holds NaN, which is no score", grid->port->name);
            /* An infinity with no weight would become a NaN. */
            if (isinf(scores[class]))
                scores[class] = copysignf(FLT_MAX / 2, scores[class]);
            if (scores[class] > best) {
                best = scores[class];
                line->winners[x] = class;
            }
        }
    }
    return true;
}

static bool read_lines(struct walk *walk, const struct tap *tap)
{
    const struct grid *grid = walk->grid;
    struct line *lines = walk->lines, above = lines[0];
    if (lines[1].y == tap->low) {
        lines[0] = lines[1];
        lines[1] = above;
    }
    for (int i = 0; i < 2; i++) {
        int64_t y = i ? tap->high : tap->low, first = grid->first + y * grid->strides[AXIS_Y];
        if (lines[i].y != y &&
            !(grid->kind == GRID_CLASSES ? read_classes : read_scores)(walk, &lines[i], first))
            return false;
        lines[i].y = y;
    }
    return true;
}

/* ---- Cells ----------------------------------------------------------------------------------- */

static struct rival rival_of(const struct walk *walk, const struct tap *tap, int32_t class)
{
    struct rival rival = {class};
    for (int i = 0; i < 2; i++) {
        rival.corners[i][0] = walk->lines[i].scores[tap->low * walk->grid->class_count + class];
        rival.corners[i][1] = walk->lines[i].scores[tap->high * walk->grid->class_count + class];
    }
    return rival;
}

/* A tie goes to the lower class. */
static bool beats(const struct rival *a, const struct rival *b)
{
    float lead = INFINITY;
    for (int i = 0; i < 4; i++) {
        float here = a->corners[i / 2][i % 2] - b->corners[i / 2][i % 2];
        lead = here < lead ? here : lead;
    }
    return lead > 0 || (lead == 0 && a->class < b->class);
}

/* The classes that may win somewhere in a cell, in their order. Returns how many. */
static int find_rivals(const struct walk *walk, const struct tap *tap)
{
    int32_t winners[] = {walk->lines[0].winners[tap->low], walk->lines[0].winners[tap->high],
                         walk->lines[1].winners[tap->low], walk->lines[1].winners[tap->high]};
    walk->rivals->class = winners[0];
    if (winners[0] == winners[1] && winners[0] == winners[2] && winners[0] == winners[3])
        return 1;
    struct rival leaders[4];
    for (int i = 0; i < 4; i++)
        leaders[i] = rival_of(walk, tap, winners[i]);
    int count = 0;
    for (int32_t class = 0; class < walk->grid->class_count; class ++) {
        struct rival *rival = &walk->rivals[count];
        *rival = rival_of(walk, tap, class);
        bool is_beaten = false;
        for (int i = 0; i < 4; i++)
            is_beaten |= beats(&leaders[i], rival);
        count += !is_beaten;
    }
    return count;
}

static float blend(float low, float high, float weight)
{
    return (1 - weight) * low + weight * high;
}

static int32_t winner_at(const struct rival *rivals, int count, float weight)
{
    int32_t winner = NO_CLASS;
    float best = -INFINITY;
    for (const struct rival *rival = rivals; rival < rivals + count; rival++) {
        float score = blend(rival->left, rival->right, weight);
        winner = score > best ? rival->class : winner;
        best = score > best ? score : best;
    }
    return winner;
}

/* Along a row the scores are straight lines, so a class that wins two pixels wins those between. */
static void fill_between(const struct walk *walk, int count, int32_t *row, int left, int right)
{
    if (row[left] == row[right]) {
        for (int x = left + 1; x < right; x++)
            row[x] = row[left];
    } else if (right - left > 1) {
        int middle = (left + right) / 2;
        row[middle] = winner_at(walk->rivals, count, walk->taps[AXIS_X][middle].weight);
        fill_between(walk, count, row, left, middle);
        fill_between(walk, count, row, middle, right);
    }
}

static void fill_cell(const struct walk *walk, int top, int bottom, int left, int right)
{
    const struct tap *taps = walk->taps[AXIS_X];
    struct rival *rivals = walk->rivals;
    int count = taps[left].low == UNSEEN ? 0 : find_rivals(walk, &taps[left]);
    int32_t *row = walk->band;
    for (int y = top; y < bottom; y++, row += walk->width) {
        float weight = walk->taps[AXIS_Y][y].weight;
        for (struct rival *rival = rivals; count > 1 && rival < rivals + count; rival++) {
            rival->left = blend(rival->corners[0][0], rival->corners[1][0], weight);
            rival->right = blend(rival->corners[0][1], rival->corners[1][1], weight);
        }
        row[left] = count == 1 ? rivals->class : winner_at(rivals, count, taps[left].weight);
        row[right - 1] = count == 1 ? row[left] : winner_at(rivals, count, taps[right - 1].weight);
        fill_between(walk, count, row, left, right - 1);
    }
}

/* ---- Images ---------------------------------------------------------------------------------- */

static bool allocate(struct walk *walk, const struct frame *frame, struct arena *arena)
{
    const struct grid *grid = walk->grid;
    int64_t width = grid->lengths[AXIS_X],
            count = grid->kind == GRID_CLASSES ? 1 : grid->class_count;
    for (int i = 0; i < 2; i++) {
        const struct extent *extent = &frame->axes[i];
        struct line *line = &walk->lines[i];
        *line = (struct line){UNSEEN, arena_new(arena, float, width *count),
                              arena_new(arena, int32_t, width)};
        walk->taps[i] = arena_new(arena, struct tap, extent->original);
        if (!line->scores || !line->winners || !walk->taps[i])
            return false;
        for (int pixel = 0; pixel < extent->original; pixel++)
            walk->taps[i][pixel] = tap_of(grid, i, extent, pixel);
    }
    return (walk->rivals = arena_new(arena, struct rival, count)) &&
           (walk->band = arena_new(arena, int32_t, (size_t)BAND_ROWS * walk->width));
}

static bool fill_band(struct walk *walk, int top, int bottom)
{
    if (!team_goes_on(walk->work->team, walk->work->error) ||
        !read_lines(walk, &walk->taps[AXIS_Y][top]))
        return false;
    for (int left = 0, right; left < walk->width; left = right) {
        right = end_of_cell(walk->taps[AXIS_X], left, walk->width);
        fill_cell(walk, top, bottom, left, right);
    }
    return true;
}

bool grid_classify(const struct grid *grid, const struct frame *frame, row_function *take,
                   void *context, const struct work *work)
{
    struct arena scratch = {.account = work->arena->account};
    struct walk walk = {grid, work, frame->axes[AXIS_X].original};
    int height = frame->axes[AXIS_Y].original;
    bool ok = allocate(&walk, frame, &scratch) || error_no_memory(work->error);
    for (int top = 0, bottom; ok && top < height; top = bottom) {
        bottom = end_of_cell(walk.taps[AXIS_Y], top, (int)min_i64(top + BAND_ROWS, height));
        if (walk.taps[AXIS_Y][top].low == UNSEEN)
            continue;
        ok = fill_band(&walk, top, bottom);
        for (int y = top; ok && y < bottom; y++)
            ok = take(context, y, walk.band + (size_t)(y - top) * walk.width);
    }
    arena_free(&scratch);
    return ok;
}
