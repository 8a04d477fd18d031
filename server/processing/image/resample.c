#include "server/processing/image/resample.h"

static char *line_at(struct lines lines, int index)
{
    return lines.first + index * lines.stride_bytes;
}

static struct lines room_of(const struct stage *stage)
{
    return (struct lines){line_at(stage->lines, stage->count % stage->capacity),
                          stage->lines.stride_bytes};
}

static void push(struct stage *stage, int count)
{
    stage->count += count;
    if (stage->pass && (stage->count % BAND_ROWS == 0 || stage->count == stage->total))
        stage->pass(stage);
}

static void pass_across(struct stage *stage)
{
    const struct resampler *resampler = stage->resampler;
    int count = (stage->count - 1) % BAND_ROWS + 1;
    resampler->arithmetic->across(resampler->across, stage->lines, count, resampler->strip,
                                  room_of(stage + 1));
    push(stage + 1, count);
}

static int width_going_down(const struct resampler *resampler)
{
    const struct resample_axis *across = resampler->across;
    return resampler->goes_down_first ? across->source_end - across->source_first : across->count;
}

/* A result whose rows would not all fit in the ring is summed in parts, before they are lost. */
static void pass_down(struct stage *stage)
{
    struct resampler *resampler = stage->resampler;
    const struct resample_axis *axis = resampler->down;
    for (int row = resampler->done_rows; row < axis->count; row++) {
        const struct taps *taps = &axis->taps[row];
        int first = taps->first - axis->source_first, slot = row % MAX_OPEN_ROWS;
        if (first >= stage->count)
            break;
        bool is_whole = first + taps->count <= stage->count;
        bool is_long = taps->count > BAND_ROWS;
        struct blend blend = {taps,
                              is_long ? resampler->summed_taps[slot] : 0,
                              is_whole ? taps->count : stage->count - first,
                              .width = width_going_down(resampler),
                              .sums = line_at(resampler->sums, slot),
                              .result = room_of(stage + 1).first};
        if (!is_whole && blend.end - blend.begin <= BAND_ROWS)
            continue;
        for (int k = blend.begin; k < blend.end; k++)
            blend.lines[k - blend.begin] = line_at(stage->lines, (first + k) % RING_ROWS);
        resampler->arithmetic->down(&blend);
        if (is_long)
            resampler->summed_taps[slot] = is_whole ? 0 : blend.end;
        if (is_whole) {
            resampler->done_rows++;
            push(stage + 1, 1);
        }
    }
}

static size_t stride_bytes(int width, size_t item_bytes)
{
    /* An odd number of cache lines, so that a column does not fall into one set of the cache. */
    return round_up((int64_t)((width + BAND_ROWS) * item_bytes), 64) | 64;
}

size_t resampler_bytes(const struct arithmetic *arithmetic, struct image_size from,
                       struct image_size to)
{
    int widest = (int)max_i64(from.width, to.width);
    return (RING_ROWS + 2 * BAND_ROWS) * stride_bytes(widest, arithmetic->pixel_bytes) +
           MAX_OPEN_ROWS * stride_bytes(widest, arithmetic->sum_bytes) +
           (to.height + BAND_ROWS) * stride_bytes(to.width, arithmetic->pixel_bytes);
}

static bool allocate(struct lines *lines, int count, int width, size_t item_bytes,
                     struct arena *arena)
{
    lines->stride_bytes = (ptrdiff_t)stride_bytes(width, item_bytes);
    return (lines->first = arena_alloc(arena, count, lines->stride_bytes));
}

bool resampler_start(struct resampler *resampler, struct arena *arena)
{
    const struct resample_axis *x = resampler->across, *y = resampler->down;
    const size_t pixel_bytes = resampler->arithmetic->pixel_bytes;
    int rows = y->source_end - y->source_first, columns = x->source_end - x->source_first;
    bool down_first = resampler->goes_down_first;
    struct stage *stages = resampler->stages;
    stages[down_first] = (struct stage){.capacity = BAND_ROWS,
                                        .total = down_first ? y->count : rows,
                                        .pass = pass_across,
                                        .resampler = resampler};
    stages[!down_first] = (struct stage){
        .capacity = RING_ROWS, .total = rows, .pass = pass_down, .resampler = resampler};
    stages[2] = (struct stage){.capacity = (int)round_up(y->count, BAND_ROWS)};

    const int widths[] = {x->from, width_going_down(resampler), x->count};
    for (int i = 0; i < COUNT_OF(widths); i++)
        if (!allocate(&stages[i].lines, stages[i].capacity, widths[i], pixel_bytes, arena))
            return false;
    stages[0].lines.first += x->source_first * pixel_bytes;
    resampler->strip = arena_alloc(arena, columns + BAND_ROWS, BAND_ROWS * pixel_bytes);
    return resampler->strip && allocate(&resampler->sums, MAX_OPEN_ROWS, widths[1],
                                        resampler->arithmetic->sum_bytes, arena);
}

void *resampler_room(const struct resampler *resampler)
{
    return room_of(resampler->stages).first -
           resampler->across->source_first * resampler->arithmetic->pixel_bytes;
}

void resampler_push(struct resampler *resampler)
{
    push(resampler->stages, 1);
}
