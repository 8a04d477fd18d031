#include "engine/ops/common/order.h"

#include "engine/base/numbers.h"
#include "engine/ops/common/wide.h"

#include <math.h>

#define SIGN_BIT (UINT64_C(1) << 63)

static uint64_t key_of(union wide x, enum wide_kind kind)
{
    if (kind != WIDE_FLOAT)
        return kind == WIDE_SIGNED ? x.u ^ SIGN_BIT : x.u;
    if (isnan(x.f))
        return UINT64_MAX;
    return x.f < 0 ? ~x.u : x.u | SIGN_BIT;
}

void order_keys(uint64_t *keys, const struct tensor *from, int64_t at, int64_t step, int64_t count,
                bool descending)
{
    enum wide_kind kind = wide_kind_of(from->dtype);
    uint64_t flip = descending ? UINT64_MAX : 0;
    union wide run[WIDE_RUN];
    for (int64_t done = 0; done < count; done += WIDE_RUN) {
        int64_t length = min_i64(count - done, WIDE_RUN);
        wide_read(run, kind, from, at + done * step, step, length);
        for (int64_t i = 0; i < length; i++)
            keys[done + i] = key_of(run[i], kind) ^ flip;
    }
}

int order_compare(const uint64_t *a, const uint64_t *b, int64_t width)
{
    for (int64_t i = 0; i < width; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

/* Row numbers, with the one that sorts last on top. */
struct heap {
    int64_t *rows, size;
    const uint64_t *keys;
    int64_t width;
};

static bool is_before(const struct heap *heap, int64_t a, int64_t b)
{
    int sign =
        order_compare(heap->keys + a * heap->width, heap->keys + b * heap->width, heap->width);
    return sign ? sign < 0 : a < b;
}

/* Puts `row` at `place` or below it. */
static void sift_down(const struct heap *heap, int64_t place, int64_t row)
{
    for (int64_t child; (child = 2 * place + 1) < heap->size; place = child) {
        if (child + 1 < heap->size && is_before(heap, heap->rows[child], heap->rows[child + 1]))
            child++;
        if (!is_before(heap, row, heap->rows[child]))
            break;
        heap->rows[place] = heap->rows[child];
    }
    heap->rows[place] = row;
}

bool order_least(int64_t *order, int64_t wanted, const uint64_t *keys, int64_t count, int64_t width,
                 const struct cancel *cancel)
{
    struct heap heap = {order, wanted, keys, width};
    for (int64_t row = wanted - 1; row >= 0 && !cancel_is_set(cancel); row--)
        sift_down(&heap, row, row);
    for (int64_t row = wanted; wanted > 0 && row < count && !cancel_is_set(cancel); row++)
        if (is_before(&heap, row, order[0]))
            sift_down(&heap, 0, row);
    while (heap.size > 1 && !cancel_is_set(cancel)) {
        int64_t last = order[0];
        heap.size--;
        sift_down(&heap, 0, order[heap.size]);
        order[heap.size] = last;
    }
    return !cancel_is_set(cancel);
}
