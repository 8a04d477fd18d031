#include "server/processing/results/ranking.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static int compare_ranks(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static bool refuse(const struct scores *scores, int64_t row, const char *what,
                   const struct work *work)
{
    series_record_invalid_scores(work->series);
    return error_fail(work->error, ERROR_INVALID,
                      "output '%s' is %s in row %" PRId64
                      ", so no class is the best; the input may "
                      "have a NaN, or lie far outside what the model was trained on",
                      scores->port->name, what, row);
}

/* Each time the room fills, the worse half goes, and the worst that stays is the bar to clear. */
bool rank_row(const struct scores *scores, int64_t row, int64_t top, struct rank *ranks,
              const struct work *work)
{
    int64_t kept = 0;
    bool has_bar = false;
    double sign = scores->port->scale < 0 ? -1 : 1;
    for (int64_t i = 0; i < scores->width; i++) {
        struct rank rank = {sign * tensor_get(scores->tensor, row * scores->width + i), i};
        if (isnan(rank.score))
            return refuse(scores, row, "NaN", work);
        if (has_bar && rank.score <= ranks[top - 1].score)
            continue;
        ranks[kept++] = rank;
        if (kept == 2 * top) {
            qsort(ranks, kept, sizeof *ranks, compare_ranks);
            kept = top;
            has_bar = true;
        }
    }
    qsort(ranks, kept, sizeof *ranks, compare_ranks);
    for (int64_t i = 0; i < kept; i++)
        ranks[i].score *= sign;
    /* Below the best, minus infinity is how a model rules a class out. */
    if (kept && isinf(ranks[0].score))
        return refuse(scores, row, "infinite", work);
    return team_goes_on(work->team, work->error);
}

double real_score(const struct scores *scores, double element)
{
    const struct port *port = scores->port;
    return port->scale ? (element - port->zero_point) * port->scale : element;
}

double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}
