/* Builds small graphs for a test, and runs them. Whatever goes wrong fails the test. */
#ifndef INFERD_TESTS_FIXTURE_H
#define INFERD_TESTS_FIXTURE_H

#include "engine/engine.h"
#include "engine/ops/builder.h"
#include "engine/runtime/backend.h"

enum { FIXTURE_MAX_PORTS = 8 };

#define SHAPE(...) \
    (&(struct shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

struct fixture {
    struct arena arena;
    struct builder builder; /* emit nodes here, then name results with graph_add_output */
    struct error error;
    uint64_t random_state;
    struct tensor inputs[FIXTURE_MAX_PORTS]; /* what a run is given; a test may change them */
    void *allocations[FIXTURE_MAX_PORTS];
};

void fixture_start(struct fixture *fixture, uint64_t seed);
void fixture_end(struct fixture *fixture);

int64_t fixture_random(struct fixture *fixture, int64_t low, int64_t high); /* both included */

/* FP32 values, seeded and uniform in [-1, 1). An input's data ends where its allocation does. */
struct value *fixture_input(struct fixture *fixture, const struct shape *shape);
struct value *fixture_constant(struct fixture *fixture, const struct shape *shape);

/* A constant of whole numbers from `low` to `high`, both included. */
struct value *fixture_integers(struct fixture *fixture, enum dtype dtype, const struct shape *shape,
                               int64_t low, int64_t high);

/*
 * Runs the graph as it stands, on a back end or, given NULL, on the reference code. `team` may be
 * NULL. The outputs last until fixture_end. Returns how many steps ran on tuned kernels.
 */
int fixture_run(struct fixture *fixture, const struct backend *backend, const struct team *team,
                struct tensor *outputs);

/*
 * The L2 norm of the difference over that of `expected`, or infinity if they differ in a number
 * that is not finite. Types and shapes must be equal.
 */
double relative_error(const struct tensor *actual, const struct tensor *expected);

#endif
