/* Tables of constant keys, for lowerings. */
#ifndef INFERD_OPS_STRINGS_LOOKUP_H
#define INFERD_OPS_STRINGS_LOOKUP_H

#include "engine/base/span.h"
#include "engine/ops/builder.h"

/*
 * emit(builder, "Find", x, keys) gives the place of each element of x among the keys, as INT64, or
 * -1. The keys are a constant list of x's type: strings or integers. The attribute `repeats` says
 * which of equal keys counts: "first", the default, or "last".
 */

/*
 * The item of `values` at each of those places, or `fallback` at -1. `values` is a constant with
 * an item for each key, and `fallback` is one such item, or broadcasts to the result.
 */
struct value *emit_found(struct builder *builder, struct value *places, struct value *values,
                         struct value *fallback);

/* Constants, whose bytes are copied: one string, and a list from an attribute of strings. */
struct value *emit_string(struct builder *builder, struct span string);
struct value *emit_strings(struct builder *builder, const struct attr *attr);

/* For other operators with keys. It is at most half full, and a slot holds a key's place plus 1. */
struct table {
    const struct tensor *keys;
    uint32_t *slots;
    uint64_t mask;
};

struct value *emit_slots(struct builder *builder, const struct tensor *keys, bool last_counts);

static inline struct table table_of(const struct tensor *keys, const struct tensor *slots)
{
    return (struct table){keys, slots->data, tensor_count(slots) - 1};
}

int64_t table_find(const struct table *table, struct span key); /* its place, or -1 */

#endif
