/*
 * Checks our GPU kernels, built for the host, against the reference code. Each operand has an
 * allocation of its exact size, so that AddressSanitizer sees any overrun. As on a GPU, launches
 * run only after the node's `run` has returned, and until then the inputs hold nothing that it
 * could read.
 */
#ifndef INFERD_TESTS_KERNEL_SWEEP_H
#define INFERD_TESTS_KERNEL_SWEEP_H

#include "engine/cuda/nodes/nodes.h"
#include "tests/unit/support/sweep.h"

/* Uniform from `low` to `high`, which for integers are both included. */
struct value *kernel_input(struct fixture *fixture, enum dtype dtype, const struct shape *shape,
                           double low, double high);

/* The data of such an input, for a test to change. */
const struct tensor *kernel_data(struct fixture *fixture, const struct value *input);

/* Puts a few of NaN, the infinities and -0 into a float input. */
void kernel_spoil(struct fixture *fixture, const struct value *input);

/* One of LAUNCH_FLOATS or of any other set, at random. */
enum dtype kernel_dtype(struct fixture *fixture, uint32_t dtypes);

/* Of sizes that are mostly, but not always, a multiple of the widest load. */
struct shape kernel_shape(struct fixture *fixture, int rank, int64_t most_elements);

/*
 * Runs the node that makes `result` on the named kernel: with aligned operands, with misaligned
 * ones, and in place wherever the kernel allows that. Each element may be off by `tolerance` times
 * its own size plus that of a typical one; unless that is 0, also by FP16's rounding.
 */
void kernel_check(struct fixture *fixture, struct value *result, const char *kernel,
                  double tolerance);

/* Runs it once, and returns what it noted. False with the error set if `run` fails. */
bool kernel_try(struct fixture *fixture, struct value *result, struct launch_fault *fault);

/* How many launches are queued. It forgets them. */
int kernel_forget_launches(void);

/* Runs those that are queued, for a test that calls a launch function itself. */
void kernel_finish_launches(void);

/* A test that calls `void function(struct fixture *, int seed)` with each seed below `count`. */
#define KERNEL_SWEEP(function, count)                                    \
    {                                                                    \
#function, kernel_sweep, .initial_state = &(struct kernel_sweep) \
        {                                                                \
            function, count                                              \
        }                                                                \
    }

struct kernel_sweep {
    void (*function)(struct fixture *fixture, int seed);
    int count;
};

void kernel_sweep(void **state);

/* The last place of a 16-bit float, as a share of it. 0 for any other type. */
double kernel_rounding(enum dtype dtype);

#endif
