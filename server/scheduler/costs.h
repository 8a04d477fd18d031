/*
 * What a model's runs cost, learnt from the runs themselves, and the batch size that follows.
 * Work is measured in input elements and cost in core time, helpers included, so that one curve
 * serves every shape and every number of threads. On a GPU, cost is time on the wall. Not
 * thread-safe; ready to use when zeroed.
 */
#ifndef INFERD_SCHEDULER_COSTS_H
#define INFERD_SCHEDULER_COSTS_H

#include <stdbool.h>
#include <stdint.h>

/* A ratio of two sums, in which old samples fade. */
struct average {
    double total, weight;
};

void average_add(struct average *average, double total, double weight);
double average_of(const struct average *average); /* 0 before the first sample */

enum { SIZE_CLASSES = 64 };

/* The runs whose elements have the same logarithm, to base 2 and rounded down. */
struct cost_class {
    double element_ns; /* 0 if never measured */
    bool is_warm; /* it has had a second run: the first also pays for planning and new memory */

    /*
     * The logarithm of what an element costs here, over its cost in the class below. A shared
     * machine changes speed by far more than a doubling saves, and for seconds at a time, so this
     * is learnt only by comparing a run with the one before it on the same worker.
     */
    double step;
    int comparisons;
};

/* Cores change speed apart from each other, so runs are compared by worker. Any more share. */
enum { COMPARED_WORKERS = 8 };

struct timed_run {
    int size; /* its class */
    double element_ns;
};

struct costs {
    struct cost_class classes[SIZE_CLASSES];
    struct timed_run last_runs[COMPARED_WORKERS]; /* that were warm */
    unsigned choices;
};

void costs_record(struct costs *costs, int worker, int64_t elements, int64_t core_ns);

/* 0 if no run of about this size has been seen. */
double costs_estimate_ns(const struct costs *costs, int64_t elements);

/*
 * Guesses that borrow from other sizes: the least in which batches of up to `elements` might get
 * through so many, and the most that one run might take. Each is 0 if there is nothing to go by.
 */
double costs_least_ns(const struct costs *costs, int64_t elements);
double costs_most_ns(const struct costs *costs, int64_t elements);

/* The batch that ends with one task of a backlog, and holds all those before it. */
struct candidate {
    int64_t elements;
    int64_t slack_ns; /* until the earliest of their deadlines */
};

/*
 * How many of `count` tasks to merge. A batch grows for as long as one of the next two doublings
 * makes each element cheaper and keeps the deadlines. Past `share` tasks it takes work from other
 * workers, and must gain much more.
 */
int costs_choose(struct costs *costs, const struct candidate *candidates, int count, int share);

#endif
