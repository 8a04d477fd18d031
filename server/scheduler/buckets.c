#include "server/scheduler/buckets.h"

/* Fewer take a GPU no less time. */
enum { LEAST_LENGTH = 32, LEAST_TOKENS = 256 };

static int64_t power_from(int64_t size)
{
    return size <= 1 ? 1 : INT64_C(2) << (63 - __builtin_clzll(size - 1));
}

/* 1, 2, 3, 4, 6, 8, 12 and so on, which leaves under a third of a run unused. */
static int64_t rung_from(int64_t size)
{
    int64_t power = power_from(size), between = power / 4 * 3;
    return size <= between ? between : power;
}

static int64_t within(int64_t bucket, int64_t size, int64_t most)
{
    return max_i64(min_i64(bucket, most), size);
}

int64_t bucket_of_rows(const struct batching *batching, int64_t rows)
{
    return within(rung_from(rows), rows, batching->max_size);
}

/* These are coarser, as each is paired with every length, and as most nodes skip the padding. */
int64_t bucket_of_texts(const struct batching *batching, int64_t count)
{
    return within(power_from(count), count, batching->max_size);
}

int64_t bucket_of_length(const struct batching *batching, int64_t length)
{
    return within(LEAST_LENGTH * rung_from(div_up(length, LEAST_LENGTH)), length,
                  batching->longest_text);
}

int64_t bucket_of_tokens(int64_t tokens, int64_t places)
{
    return min_i64(rung_from(max_i64(tokens, max_i64(places / 4, LEAST_TOKENS))), places);
}
