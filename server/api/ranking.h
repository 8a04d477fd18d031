/* The best classes of a row of scores. */
#ifndef INFERD_API_RANKING_H
#define INFERD_API_RANKING_H

#include "server/repository/servable.h"

struct rank {
    double score;
    int64_t index;
};

/*
 * Puts the `top` best of `count` scores, from element `first` on, at the front of `ranks`, which
 * has room for twice as many. Ties go to the lower index, and NaN comes last.
 */
void rank_scores(const struct tensor *scores, int64_t first, int64_t count, int64_t top,
                 struct rank *ranks);

/* Whether at most one axis after the first is free, or longer than 1. */
bool has_one_class_axis(const struct shape *scores);

/* Whether a row of `width` scores is one number that decides between two labels. */
bool is_two_way_score(const struct servable *servable, int64_t width);

#endif
