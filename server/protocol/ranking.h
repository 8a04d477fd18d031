/* The best classes of a row of scores. */
#ifndef INFERD_PROTOCOL_RANKING_H
#define INFERD_PROTOCOL_RANKING_H

#include "server/repository/servable.h"

struct rank {
    double score;
    int64_t index;
};

/*
 * Puts the `top` best of `count` scores, from element `first` on, at the front of `ranks`, which
 * has room for twice as many. Ties go to the lower index.
 */
void rank_scores(const struct tensor *scores, int64_t first, int64_t count, int64_t top,
                 struct rank *ranks);

/* Fails if a row has a NaN, or an infinity that leaves no order or no sum. */
bool check_scores(const struct servable *servable, int output, const struct tensor *scores,
                  int64_t row, int64_t width, struct error *error);

#endif
