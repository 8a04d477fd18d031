#include "server/scheduler/costs.h"

#include <math.h>

/* What a doubling must save. Any less is not worth the longer wait of the first in the batch. */
#define LEAST_GAIN 0.04
#define LEAST_GAIN_PAST_SHARE 0.2

/* Costs fall unevenly, so a doubling that does not pay is looked past, unless it loses more. */
#define MOST_LOSS 0.2
enum { LARGER_SIZES = 2 };

/* One choice in this many tries a larger size, and one a smaller, so no figure goes stale. */
enum { PROBE_PERIOD = 32 };

/* A greater change in a cost is not put down to the machine. */
#define MOST_SLOWDOWN 1.5

/* The most that one comparison, which may have been preempted, is believed to differ by. */
#define MOST_SURPRISE 0.2

/* A step is the mean of its first comparisons. After so many, the old ones fade. */
enum { REMEMBERED_COMPARISONS = 8 };

void average_add(struct average *average, double total, double weight)
{
    average->total = average->total * 0.875 + total;
    average->weight = average->weight * 0.875 + weight;
}

double average_of(const struct average *average)
{
    return average->weight > 0 ? average->total / average->weight : 0;
}

static int size_class(int64_t elements)
{
    return 63 - __builtin_clzll((uint64_t)elements | 1);
}

/* The logarithm of what an element costs in one class, over what it costs in a smaller one. */
static double log_ratio(const struct costs *costs, int from, int to)
{
    double sum = 0;
    for (int size = from + 1; size <= to; size++)
        sum += costs->classes[size].step;
    return sum;
}

/* The variance of a step, where that of one comparison is 1. */
static double doubt(const struct cost_class *class)
{
    return class->comparisons ? 1.0 / class->comparisons : 100;
}

/* Corrects the steps between two classes, each in proportion to its doubt. */
static void compare(struct costs *costs, int from, int to, double ratio)
{
    double surprise = log(ratio) - log_ratio(costs, from, to), all_doubt = 1;
    for (int size = from + 1; size <= to; size++)
        all_doubt += doubt(&costs->classes[size]);
    double bound = MOST_SURPRISE * sqrt(all_doubt);
    surprise = fmax(-bound, fmin(surprise, bound));
    for (int size = from + 1; size <= to; size++) {
        struct cost_class *class = &costs->classes[size];
        class->step += surprise * doubt(class) / all_doubt;
        class->comparisons += class->comparisons < REMEMBERED_COMPARISONS;
    }
}

void costs_record(struct costs *costs, int worker, int64_t elements, int64_t core_ns)
{
    int size = size_class(elements);
    struct cost_class *class = &costs->classes[size];
    double sample = (double)(core_ns + 1) / (double)(elements ?: 1), known = class->element_ns;
    /* Planning, page faults and preemption only ever add time, so a low sample is believed more. */
    if (known == 0 || sample < known / 2)
        class->element_ns = sample;
    else if (sample < known)
        class->element_ns += (sample - known) / 2;
    else
        class->element_ns += (fmin(sample, 2 * known) - known) / 8;

    /* What was learnt by comparing with so wrong a figure is open to doubt again. */
    if (sample < known / 2)
        class[0].comparisons = class[1].comparisons = 0;
    class->is_warm = known > 0;
    if (!class->is_warm)
        return;
    sample = fmin(sample, MOST_SLOWDOWN * known);
    struct timed_run *last = &costs->last_runs[worker % COMPARED_WORKERS];
    if (last->element_ns > 0 && last->size < size)
        compare(costs, last->size, size, sample / last->element_ns);
    else if (last->element_ns > 0 && last->size > size)
        compare(costs, size, last->size, last->element_ns / sample);
    for (struct timed_run *run = costs->last_runs; run < costs->last_runs + COMPARED_WORKERS; run++)
        if (run == last || run->element_ns == 0)
            *run = (struct timed_run){size, sample};
}

double costs_estimate_ns(const struct costs *costs, int64_t elements)
{
    return costs->classes[size_class(elements)].element_ns * (double)elements;
}

double costs_least_ns(const struct costs *costs, int64_t elements)
{
    double best_ns = 0;
    int64_t paid_elements = elements;
    for (int size = 0, last = size_class(elements); size <= last; size++) {
        double known_ns = costs->classes[size].element_ns;
        if (known_ns == 0)
            continue;
        /* While batching has gone on paying well, a larger batch may cost no more at all. */
        bool pays = best_ns == 0 || known_ns <= best_ns * (1 - LEAST_GAIN_PAST_SHARE);
        paid_elements = pays ? elements >> (last - size) : elements;
        best_ns = fmin(best_ns ?: known_ns, known_ns);
    }
    return best_ns * (double)paid_elements;
}

double costs_most_ns(const struct costs *costs, int64_t elements)
{
    int own = size_class(elements);
    for (int size = own; size >= 0; size--)
        if (costs->classes[size].element_ns > 0)
            return costs->classes[size].element_ns * (double)elements;
    for (int size = own + 1; size < SIZE_CLASSES; size++)
        if (costs->classes[size].element_ns > 0)
            return ldexp(costs->classes[size].element_ns * (double)elements, size - own);
    return 0;
}

static int doubled(const struct candidate *candidates, int count, int size)
{
    int next = size + 1;
    while (next < count && candidates[next].elements <= 2 * candidates[size - 1].elements)
        next++;
    return next;
}

/* The part of an element's cost that a larger class saves. Both must have been measured. */
static double saving(const struct costs *costs, int from, int to)
{
    double plain = costs->classes[to].element_ns / costs->classes[from].element_ns;
    double compared = exp(log_ratio(costs, from, to));
    return 1 - fmax(plain / MOST_SLOWDOWN, fmin(compared, plain * MOST_SLOWDOWN));
}

/*
 * The size that looks best, and those that it was preferred to. A size that has never run takes
 * memory for good, and each doubling saves less than the last. So one is tried only after a gain
 * that is too large to be noise.
 */
struct choice {
    int size;
    int smaller[SIZE_CLASSES], smaller_count;
    int larger[LARGER_SIZES], larger_count;
};

static struct choice climb(const struct costs *costs, const struct candidate *candidates, int count,
                           int share)
{
    struct choice choice = {1};
    bool is_promising = true;
    for (int size = 1; size < count && choice.larger_count < LARGER_SIZES &&
                       choice.smaller_count < SIZE_CLASSES;) {
        bool is_past_share = size >= share;
        size = doubled(candidates, count, size);
        const struct candidate *batch = &candidates[size - 1];
        int from = size_class(candidates[choice.size - 1].elements);
        int to = size_class(batch->elements);
        double element_ns = costs->classes[costs->classes[to].is_warm ? to : from].element_ns;
        if (!costs->classes[from].is_warm ||
            element_ns * (double)batch->elements > (double)batch->slack_ns)
            break;
        if (!costs->classes[to].is_warm)
            return is_promising ? (struct choice){size} : choice;
        double gain = saving(costs, from, to);
        if (from == to || gain >= (is_past_share ? LEAST_GAIN_PAST_SHARE : LEAST_GAIN)) {
            choice.smaller[choice.smaller_count++] = choice.size;
            choice.size = size;
            choice.larger_count = 0;
            if (from != to)
                is_promising =
                    gain >= LEAST_GAIN + MOST_SURPRISE * sqrt(doubt(&costs->classes[to]));
            continue;
        }
        choice.larger[choice.larger_count++] = size;
        is_promising &= choice.size > 1;
        if (is_past_share || gain < -MOST_LOSS)
            break;
    }
    return choice;
}

int costs_choose(struct costs *costs, const struct candidate *candidates, int count, int share)
{
    struct choice choice = climb(costs, candidates, count, share);
    costs->choices += count > 1;
    unsigned turn = costs->choices % PROBE_PERIOD, round = costs->choices / PROBE_PERIOD;
    if (turn == 0 && choice.larger_count > 0)
        return choice.larger[round % choice.larger_count];
    if (turn == PROBE_PERIOD / 2 && choice.smaller_count > 0)
        return choice.smaller[round % choice.smaller_count];
    return choice.size;
}
