/* What `inferd tune` measures, and its report. */
#ifndef INFERD_COMMANDS_MEASURE_TUNER_H
#define INFERD_COMMANDS_MEASURE_TUNER_H

#include "server/commands/command.h"
#include "server/commands/measure/search.h"

enum { GPU_PRECISION_COUNT = 4 };

struct tune_options {
    int64_t max_latency_ms, clients, trial_ms;
    int64_t batch, length;
    struct string_list shape;
    bool json;
};

struct precision_outcome {
    const char *name;
    struct outcome outcome;
    double error;        /* the greatest relative L2 error of an output */
    const char *failure; /* if it did not load, and so has no figures */
};

struct tuner {
    const struct invocation *invocation;
    const struct tune_options *options;
    struct arena arena;
    cpu_set_t affinity; /* which each service narrows */
    bool shows_progress;

    /* From the defaults. */
    const char *name;
    struct core_plan cores;
    const struct tensor *inputs;
    struct search search;

    const struct gpu *gpu; /* the first that it runs on, or NULL */

    struct tensor *exact_outputs;
    struct precision_outcome precisions[GPU_PRECISION_COUNT];
    int precision_count;

    /* The choice that is loaded. */
    const char *precision; /* NULL leaves the config's */
    struct choice choice;
    struct invocation variant;
    struct service service;
    struct servable *servable;
};

/* The cores of one replica, as a list for cpu_devices. NULL if memory is short. */
const char *tuner_replica_cores(struct tuner *tuner, int replica, int replica_count);

/* Prints what was found, as text or as JSON. */
bool tuner_report(struct tuner *tuner, const struct findings *findings, struct error *error);

#endif
