/* The best classes of a row of scores. */
#ifndef INFERD_PROCESSING_RANKING_H
#define INFERD_PROCESSING_RANKING_H

#include "server/processing/pipeline.h"

/* An output, seen as rows of one length. */
struct scores {
    const struct port *port;
    const struct tensor *tensor;
    int64_t row_count, width;
};

struct rank {
    double score;
    int64_t index;
};

/*
 * Puts the `top` best of a row at the front of `ranks`, which has room for twice as many. Ties go
 * to the lower index. It fails for a NaN, or an infinity that leaves no order or no sum.
 */
bool rank_row(const struct scores *scores, int64_t row, int64_t top, struct rank *ranks,
              const struct work *work);

/* The number that an element stands for, which differs if the output is quantized. */
double real_score(const struct scores *scores, double element);
double sigmoid(double x);

#endif
