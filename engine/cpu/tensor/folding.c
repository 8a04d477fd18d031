#include "engine/cpu/tensor/folding.h"

#include "engine/base/numbers.h"
#include "engine/cpu/parallel.h"

/* Cores share out the inner axis in pieces of this many floats. */
enum { PIECE = 64 };

struct folding folding_of(const struct shape *shape, int from, int to)
{
    return (struct folding){shape_span(shape, 0, from), shape_span(shape, from, to),
                            shape_span(shape, to, shape->rank)};
}

struct loop {
    const struct folding *folding;
    lines_task *task;
    const void *context;
};

static void run_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct loop *loop = context;
    loop->task(loop->context,
               &(struct lines){begin, end - begin, begin * loop->folding->length, lane});
}

static void run_pieces(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct loop *loop = context;
    int64_t inner = loop->folding->inner, across = div_up(inner, PIECE);
    for (int64_t item = begin, pieces; item < end; item += pieces) {
        int64_t outer = item / across, column = item % across * PIECE;
        pieces = min_i64(end - item, across - item % across);
        loop->task(loop->context,
                   &(struct lines){outer * inner + column, min_i64(pieces * PIECE, inner - column),
                                   outer * loop->folding->length * inner + column, lane});
    }
}

void folding_for(const struct team *team, const struct folding *folding, double cost,
                 lines_task *task, const void *context)
{
    parallel_arithmetic(team, folding->outer * div_up(folding->inner, PIECE),
                        cost * (double)(folding->length * min_i64(folding->inner, PIECE)),
                        folding->inner == 1 ? run_rows : run_pieces,
                        &(struct loop){folding, task, context});
}
