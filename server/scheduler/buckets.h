/*
 * The sizes that a run on a GPU is rounded up to. Each shape there has algorithms to choose and a
 * recording to make, so the load does that for these, and requests then meet no other.
 */
#ifndef INFERD_SCHEDULER_BUCKETS_H
#define INFERD_SCHEDULER_BUCKETS_H

#include "server/scheduler/batching.h"

/* Each is at least the size that it is given, which is above 0. */
int64_t bucket_of_rows(const struct batching *batching, int64_t rows);
int64_t bucket_of_texts(const struct batching *batching, int64_t count);
int64_t bucket_of_length(const struct batching *batching, int64_t length);

/* The tokens to compute, of rows that have so many places. */
int64_t bucket_of_tokens(int64_t tokens, int64_t places);

#endif
