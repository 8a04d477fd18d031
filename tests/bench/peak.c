/* Prints the fp32 GFLOP/s of one core. It is built for the machine that it runs on. */
#include "engine/base/clock.h"

#include <stdio.h>

typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

/* Enough independent sums to hide the latency of a multiply-add, and few enough for registers. */
enum { SUMS = 12, STEPS = 1000000, TRIALS = 100 };

int main(void)
{
    static volatile vector unknown;
    int64_t best_ns = INT64_MAX;
    for (int trial = 0; trial < TRIALS; trial++) {
        vector factor = unknown, sums[SUMS];
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++)
            sums[i] = unknown;
        int64_t start_ns = clock_now_ns();
        for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
            for (int i = 0; i < SUMS; i++)
                sums[i] += sums[i] * factor;
        }
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++)
            unknown = sums[i];
        int64_t took_ns = clock_now_ns() - start_ns;
        best_ns = took_ns < best_ns ? took_ns : best_ns;
    }
    printf("%.1f\n", 2.0 * SUMS * STEPS * sizeof(vector) / sizeof(float) / (double)best_ns);
    return 0;
}
