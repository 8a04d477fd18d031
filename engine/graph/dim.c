#include "engine/graph/dim.h"

#include "engine/base/numbers.h"

#include <inttypes.h>
#include <stdio.h>

/* A symbolic dim is INT64_MIN plus, from the top, its factor and its symbols in rising order. */
enum { DIM_SYMBOLS = 3, SYMBOL_BITS = 10, TERM_SYMBOLS = 4 * MAX_RANK };

/* A product that is being worked on, and may be too large for a dim. */
struct term {
    int64_t factor;
    int count;
    int symbols[TERM_SYMBOLS];
};

static bool multiply(struct term *term, int64_t dim)
{
    if (dim == DIM_UNKNOWN || term->count + DIM_SYMBOLS > TERM_SYMBOLS)
        return false;
    if (!dim_is_constant(dim)) {
        dim -= INT64_MIN;
        for (int i = 0; i < DIM_SYMBOLS; i++, dim >>= SYMBOL_BITS) {
            int symbol = (int)(dim & DIM_MAX_SYMBOL), at = term->count;
            if (symbol == 0)
                continue;
            for (; at > 0 && term->symbols[at - 1] > symbol; at--)
                term->symbols[at] = term->symbols[at - 1];
            term->symbols[at] = symbol;
            term->count++;
        }
    }
    return !__builtin_mul_overflow(term->factor, dim, &term->factor);
}

static bool product_of(const int64_t *dims, int count, struct term *term)
{
    term->factor = 1;
    term->count = 0;
    bool known = true;
    for (int i = 0; i < count; i++) {
        if (dims[i] == 0) {
            term->factor = term->count = 0;
            return true;
        }
        known = known && multiply(term, dims[i]);
    }
    return known;
}

static int64_t dim_of(const struct term *term)
{
    if (term->count == 0 || term->factor == 0)
        return dim_is_constant(term->factor) ? term->factor : DIM_UNKNOWN;
    if (term->count > DIM_SYMBOLS || term->factor < 0 || term->factor > INT32_MAX)
        return DIM_UNKNOWN;
    int64_t bits = term->factor;
    for (int i = 0; i < DIM_SYMBOLS; i++)
        bits = bits << SYMBOL_BITS | (i < term->count ? term->symbols[i] : 0);
    return INT64_MIN + bits;
}

int64_t dim_symbol(int symbol)
{
    return symbol > DIM_MAX_SYMBOL ? DIM_UNKNOWN : dim_of(&(struct term){1, 1, {symbol}});
}

bool dim_has_symbol(int64_t dim, int symbol)
{
    struct term term;
    if (product_of(&dim, 1, &term))
        for (int i = 0; i < term.count; i++)
            if (term.symbols[i] == symbol)
                return true;
    return false;
}

static int64_t add_multiple(int64_t a, int64_t b, int sign)
{
    struct term x, y;
    if (b == 0)
        return a;
    if (!product_of(&a, 1, &x) || !product_of(&b, 1, &y))
        return DIM_UNKNOWN;
    bool alike = x.count == y.count;
    for (int i = 0; alike && i < x.count; i++)
        alike = x.symbols[i] == y.symbols[i];
    if ((!alike && a != 0) || __builtin_add_overflow(x.factor, sign * y.factor, &y.factor))
        return DIM_UNKNOWN;
    return dim_of(&y);
}

int64_t dim_add(int64_t a, int64_t b)
{
    return add_multiple(a, b, 1);
}

int64_t dim_sub(int64_t a, int64_t b)
{
    return add_multiple(a, b, -1);
}

int64_t dim_mul(int64_t a, int64_t b)
{
    return dim_quotient((int64_t[]){a, b}, 2, NULL, 0);
}

int64_t dim_div(int64_t a, int64_t b)
{
    return dim_quotient(&a, 1, &b, 1);
}

int64_t dim_product(const struct shape *shape, int from, int to)
{
    return dim_quotient(shape->dims + from, to - from, NULL, 0);
}

int64_t dim_quotient(const int64_t *a, int a_count, const int64_t *b, int b_count)
{
    struct term top, bottom;
    if (!product_of(a, a_count, &top) || !product_of(b, b_count, &bottom) || bottom.factor == 0 ||
        !dim_is_constant(top.factor) || top.factor % bottom.factor != 0)
        return DIM_UNKNOWN;
    top.factor /= bottom.factor;

    int kept = 0, cancelled = 0;
    for (int i = 0; i < top.count; i++) {
        if (cancelled < bottom.count && top.symbols[i] == bottom.symbols[cancelled])
            cancelled++;
        else
            top.symbols[kept++] = top.symbols[i];
    }
    top.count = kept;
    return cancelled == bottom.count || top.factor == 0 ? dim_of(&top) : DIM_UNKNOWN;
}

bool dim_merge(int64_t a, int64_t b, int64_t *merged)
{
    if (dim_differ(a, b))
        return false;
    *merged = dim_is_constant(b) || a == DIM_UNKNOWN ? b : a;
    return true;
}

bool shape_broadcast(const struct shape *a, const struct shape *b, struct shape *result)
{
    struct shape shape = {RANK_UNKNOWN};
    if (a->rank != RANK_UNKNOWN && b->rank != RANK_UNKNOWN)
        shape.rank = (int)max_i64(a->rank, b->rank);
    for (int back = 1; back <= shape.rank; back++) {
        int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
        int64_t *dim = &shape.dims[shape.rank - back];
        if (x == 1 || y == 1)
            *dim = x == 1 ? y : x;
        else if (x != y && !dim_is_constant(x) && !dim_is_constant(y))
            *dim = DIM_UNKNOWN; /* either may turn out to be 1 */
        else if (!dim_merge(x, y, dim))
            return false;
    }
    *result = shape;
    return true;
}

bool shape_is_constant(const struct shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (!dim_is_constant(shape->dims[i]))
            return false;
    return shape->rank != RANK_UNKNOWN;
}

bool shape_same(const struct shape *a, const struct shape *b)
{
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] == DIM_UNKNOWN)
            return false;
    return a->rank != RANK_UNKNOWN && shape_equal(a, b);
}

bool tensor_fits(const struct tensor *a, const struct tensor *b)
{
    if (a->dtype && b->dtype && a->dtype != b->dtype)
        return false;
    if (a->shape.rank == RANK_UNKNOWN || b->shape.rank == RANK_UNKNOWN)
        return true;
    bool fit = a->shape.rank == b->shape.rank;
    for (int i = 0; fit && i < a->shape.rank; i++)
        fit = !dim_differ(a->shape.dims[i], b->shape.dims[i]);
    return fit;
}

char *dim_format(int64_t dim, char *string)
{
    struct term term;
    char *end = string;
    if (!product_of(&dim, 1, &term)) {
        sprintf(end, "?");
        return string;
    }
    if (term.factor != 1 || term.count == 0)
        end += sprintf(end, "%" PRId64, term.factor);
    for (int i = 0; i < term.count; i++)
        end += sprintf(end, "%ss%d", end == string ? "" : "*", term.symbols[i]);
    return string;
}
