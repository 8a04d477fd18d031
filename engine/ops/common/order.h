/* Orders elements of any type by way of unsigned keys. Unlike qsort, it never allocates. */
#ifndef INFERD_OPS_COMMON_ORDER_H
#define INFERD_OPS_COMMON_ORDER_H

#include "engine/base/pool.h"
#include "engine/base/tensor.h"

/*
 * Keys that compare as the elements at, at + step and so on do, or the other way round. The two
 * zeros are equal, and NaN is above every number.
 */
void order_keys(uint64_t *keys, const struct tensor *from, int64_t at, int64_t step, int64_t count,
                bool descending);

/* Negative, zero or positive, by the first of `width` keys that differs. */
int order_compare(const uint64_t *a, const uint64_t *b, int64_t width);

/*
 * Of `count` rows of `width` keys, writes the numbers of the `wanted` least to `order`, from the
 * least up. Equal rows stay in their order. `wanted` is at most `count`. False, with nothing
 * of use in `order`, if the flag is set meanwhile.
 */
bool order_least(int64_t *order, int64_t wanted, const uint64_t *keys, int64_t count, int64_t width,
                 const struct cancel *cancel);

#endif
