#include "server/api/ranking.h"

#include <math.h>
#include <stdlib.h>

static int compare_ranks(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
    if (!isnan(a->score) != !isnan(b->score))
        return isnan(a->score) ? 1 : -1;
    if (a->score > b->score || a->score < b->score)
        return a->score > b->score ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Each time the room fills, the worse half goes, and the worst that stays is the bar to clear. */
void rank_scores(const struct tensor *scores, int64_t first, int64_t count, int64_t top,
                 struct rank *ranks)
{
    int64_t kept = 0;
    bool has_bar = false;
    for (int64_t i = 0; i < count; i++) {
        struct rank rank = {tensor_get(scores, first + i), i};
        if (has_bar && compare_ranks(&rank, &ranks[top - 1]) > 0)
            continue;
        ranks[kept++] = rank;
        if (kept == 2 * top) {
            qsort(ranks, kept, sizeof *ranks, compare_ranks);
            kept = top;
            has_bar = true;
        }
    }
    qsort(ranks, kept, sizeof *ranks, compare_ranks);
}

bool has_one_class_axis(const struct shape *scores)
{
    int count = 0;
    for (int axis = 1; axis < scores->rank; axis++)
        count += scores->dims[axis] != 1;
    return count <= 1;
}

bool is_two_way_score(const struct servable *servable, int64_t width)
{
    return width == 1 && servable->labels.count == 2;
}
