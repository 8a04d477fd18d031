/* The tuner's search, on made-up machines whose best settings are known. */
#include "server/commands/measure/search.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

struct machine {
    double (*capacity)(const int *knobs); /* in requests a second */
    double noise;                         /* each figure is off by up to this share */
    double drift;                         /* each is faster than the last by this share */
    unsigned seed;
    int measured, done, total;
};

/* It takes 8 clients to fill it, and the rest wait. */
static bool measure(void *context, struct outcome *outcome, struct error *error)
{
    (void)error;
    struct machine *machine = context;
    double luck = 1 + machine->noise * (2.0 * rand_r(&machine->seed) / RAND_MAX - 1);
    double speed = luck * pow(1 + machine->drift, machine->measured++);
    outcome->requests_per_second =
        speed * machine->capacity(outcome->choice.knobs) * fmin(outcome->clients / 8.0, 1);
    outcome->p50_us = outcome->p99_us = 1e6 * outcome->clients / outcome->requests_per_second;
    return true;
}

static void on_progress(void *context, int done, int total)
{
    struct machine *machine = context;
    assert_in_range(done, machine->done, total);
    machine->done = done;
    machine->total = total;
}

static struct findings tune(struct machine machine, double max_latency_us, int clients)
{
    struct search search = {{4, 4, 128}, max_latency_us, clients, measure, on_progress, &machine};
    struct findings findings;
    struct error error;
    assert_true(search_run(&search, &findings, &error));
    assert_int_equal(machine.done, machine.total);
    return findings;
}

static double indifferent(const int *knobs)
{
    (void)knobs;
    return 1000;
}

static double particular(const int *knobs)
{
    return 1000 * (knobs[KNOB_THREADS] == 2 ? 1.3 : 1) * (knobs[KNOB_BATCH_SIZE] == 16 ? 1.5 : 1);
}

static const struct choice DEFAULTS, PARTICULAR = {{[KNOB_THREADS] = 2, [KNOB_BATCH_SIZE] = 16}};

static void noise_is_not_recommended(void **state)
{
    (void)state;
    int mistakes = 0;
    for (unsigned seed = 0; seed < 1000; seed++) {
        struct findings findings = tune((struct machine){indifferent, 0.3, .seed = seed}, 5e4, 0);
        mistakes += !choice_is_same(&findings.best.choice, &DEFAULTS);
    }
    assert_in_range(mistakes, 0, 10);
}

static void drift_is_not_recommended(void **state)
{
    (void)state;
    struct findings findings = tune((struct machine){indifferent, .drift = 0.1}, 5e4, 8);
    assert_true(choice_is_same(&findings.best.choice, &DEFAULTS));
}

static void real_gains_are_found_through_noise(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 100; seed++) {
        struct findings findings = tune((struct machine){particular, 0.02, .seed = seed}, 5e4, 0);
        assert_true(choice_is_same(&findings.best.choice, &PARTICULAR));
        assert_float_equal(findings.defaults.requests_per_second, 1000, 20);
        assert_float_equal(findings.best.requests_per_second, 1950, 39);
        assert_int_equal(findings.best.clients, 8);
    }
}

static void a_limit_that_the_defaults_miss_is_met(void **state)
{
    (void)state;
    struct findings findings = tune((struct machine){particular}, 5000, 0);
    assert_true(choice_is_same(&findings.best.choice, &PARTICULAR));
    assert_true(findings.best.p99_us <= 5000 && findings.defaults.p99_us > 5000);
}

static void given_clients_are_kept(void **state)
{
    (void)state;
    struct findings findings = tune((struct machine){particular}, 5e4, 3);
    assert_int_equal(findings.tried_count, 1 + 2 + 3 + 8);
    for (int i = 0; i < findings.tried_count; i++)
        assert_int_equal(findings.tried[i].clients, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(noise_is_not_recommended),
        cmocka_unit_test(drift_is_not_recommended),
        cmocka_unit_test(real_gains_are_found_through_noise),
        cmocka_unit_test(a_limit_that_the_defaults_miss_is_met),
        cmocka_unit_test(given_clients_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
