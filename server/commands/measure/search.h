/*
 * Looks for the settings that answer the most requests under a limit on latency. It varies one
 * setting at a time, and believes a gain only if it shows again in every one of several rematches.
 */
#ifndef INFERD_COMMANDS_MEASURE_SEARCH_H
#define INFERD_COMMANDS_MEASURE_SEARCH_H

#include "engine/engine.h"

enum knob { KNOB_REPLICAS, KNOB_THREADS, KNOB_BATCH_SIZE, KNOB_COUNT };

/* 0 leaves a setting alone, so a zeroed one is the defaults. */
struct choice {
    int knobs[KNOB_COUNT];
};

bool choice_is_same(const struct choice *a, const struct choice *b);

struct outcome {
    struct choice choice;
    int clients;
    double requests_per_second, p50_us, p99_us;
};

struct search {
    int most[KNOB_COUNT];  /* the highest value to try, up to 1024; 0 if it does not apply */
    double max_latency_us; /* at the 99th percentile */
    int clients;           /* 0 gives each choice as many as it does best with */

    /* Fills in the figures, given the choice and the clients. Under overload, p99 is infinite. */
    bool (*measure)(void *context, struct outcome *outcome, struct error *error);
    void (*on_progress)(void *context, int done, int total);
    void *context;
};

enum { MAX_CHOICES = 48 };

struct findings {
    struct outcome defaults, best; /* the same, if nothing was shown to be better */
    int tried_count;
    struct outcome tried[MAX_CHOICES]; /* the first measurement of each, from the defaults on */
};

bool search_run(const struct search *search, struct findings *findings, struct error *error);

#endif
