/* Checks tuned kernels against the reference code. */
#ifndef INFERD_TESTS_SWEEP_H
#define INFERD_TESTS_SWEEP_H

#include "tests/unit/support/fixture.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* For cmocka_run_group_tests: these start and stop the second thread. */
int sweep_setup(void **state);
int sweep_teardown(void **state);

/*
 * Makes `result` an output, and runs the graph on every instruction set that this machine has, on
 * one thread and on two. The node that makes `result` must run on a kernel of that name or pattern.
 * Each output must be within `tolerance` in relative L2 error, with infinities and NaNs where the
 * reference has them. A failure prints the description. Ends the fixture.
 */
void sweep_check(struct fixture *fixture, struct value *result, const char *kernel,
                 double tolerance, const char *format, ...) PRINTF_LIKE(5);

/*
 * The same for the graph that the passes make of it, which also runs on the reference code. Its
 * operators, views aside, must match a pattern such as "Conv Transpose*", and each must run on a
 * tuned kernel.
 */
void sweep_check_optimized(struct fixture *fixture, struct value *result, const char *ops,
                           double tolerance, const char *format, ...) PRINTF_LIKE(5);

/* The same on the reference code alone, for a graph that no kernel is meant to run. */
void sweep_check_rewritten(struct fixture *fixture, struct value *result, const char *ops,
                           double tolerance, const char *format, ...) PRINTF_LIKE(5);

/* Valid until the next call. */
const struct team *sweep_team(int threads);

/* One of a list, at random. */
#define sweep_pick(fixture, ...) sweep_pick_from(fixture, INTS(__VA_ARGS__))
int64_t sweep_pick_from(struct fixture *fixture, const int64_t *choices, int count);

/* Gives the node that makes `result` an activation at random, or none. */
void sweep_activate(struct fixture *fixture, struct value *result);

/* An input, a constant or NULL, at random. */
struct value *sweep_optional(struct fixture *fixture, const struct shape *shape);

#endif
