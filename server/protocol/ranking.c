#include "server/protocol/ranking.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static int compare_ranks(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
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

bool check_scores(const struct servable *servable, int output, const struct tensor *scores,
                  int64_t row, int64_t width, struct error *error)
{
    /* Minus infinity is how a model rules a class out. */
    double highest = width ? -INFINITY : 0;
    for (int64_t i = 0; i < width && !isnan(highest); i++) {
        double score = tensor_get(scores, row * width + i);
        highest = score <= highest ? highest : score;
    }
    if (isfinite(highest))
        return true;
    series_record_invalid_scores(servable->series);
    return error_fail(
        error, ERROR_INVALID,
        "output '%s' is %s in row %" PRId64 ", so no class is the best; the input may "
        "have a NaN, or lie far outside what the model was trained on",
        servable->info->outputs[output].name, isnan(highest) ? "NaN" : "infinite", row);
}
