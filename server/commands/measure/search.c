#include "server/commands/measure/search.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CLIENTS = 1024, REMATCHES = 2, FINAL_ROUNDS = 5 };

/* A smaller gain is not worth a line of config. */
static const double MARGIN = 1.05;

struct contest {
    const struct search *search;
    struct error *error;
    int done, total;
};

bool choice_is_same(const struct choice *a, const struct choice *b)
{
    return memcmp(a->knobs, b->knobs, sizeof a->knobs) == 0;
}

static bool is_in_time(const struct contest *contest, const struct outcome *outcome)
{
    return outcome->p99_us <= contest->search->max_latency_us;
}

static bool is_better(const struct contest *contest, const struct outcome *a,
                      const struct outcome *b)
{
    if (is_in_time(contest, a) && is_in_time(contest, b))
        return a->requests_per_second > MARGIN * b->requests_per_second;
    return MARGIN * a->p99_us < b->p99_us;
}

static bool measure(const struct contest *contest, struct outcome *outcome, int clients)
{
    outcome->clients = clients;
    return contest->search->measure(contest->search->context, outcome, contest->error);
}

/* Halves the clients until they are in time, or else doubles them while they are. */
static bool evaluate(const struct contest *contest, struct outcome *outcome, int clients)
{
    if (!measure(contest, outcome, clients))
        return false;
    if (contest->search->clients)
        return true;
    while (!is_in_time(contest, outcome) && outcome->clients > 1)
        if (!measure(contest, outcome, outcome->clients / 2))
            return false;
    if (outcome->clients < clients || !is_in_time(contest, outcome))
        return true;
    /* One step that gains nothing is no plateau: batches form only once every worker is busy. */
    for (struct outcome more = *outcome;
         more.clients < MAX_CLIENTS && more.clients < 4 * outcome->clients;) {
        if (!measure(contest, &more, 2 * more.clients))
            return false;
        if (!is_in_time(contest, &more))
            break;
        if (is_better(contest, &more, outcome))
            *outcome = more;
    }
    return true;
}

static void advance(struct contest *contest)
{
    contest->search->on_progress(contest->search->context, ++contest->done, contest->total);
}

static int compare_throughputs(const void *a, const void *b)
{
    double x = ((const struct outcome *)a)->requests_per_second;
    double y = ((const struct outcome *)b)->requests_per_second;
    return (x > y) - (x < y);
}

/*
 * Measures both afresh, from the same load and in alternating order, so that neither a lucky first
 * figure nor a drifting machine decides. If the challenger wins every round, both become the
 * median of their rounds.
 */
static bool duel(struct contest *contest, struct outcome *challenger, struct outcome *holder,
                 int rounds, bool *wins)
{
    struct outcome results[2][FINAL_ROUNDS];
    int clients = (int)max_i64(challenger->clients, holder->clients);
    for (int round = 0; round < rounds; round++) {
        results[0][round] = *challenger;
        results[1][round] = *holder;
        if (!evaluate(contest, &results[round % 2][round], clients) ||
            !evaluate(contest, &results[1 - round % 2][round], clients))
            return false;
        if (rounds == FINAL_ROUNDS)
            advance(contest);
        if (!(*wins = is_better(contest, &results[0][round], &results[1][round])))
            return true;
    }
    for (int side = 0; side < 2; side++)
        qsort(results[side], rounds, sizeof(struct outcome), compare_throughputs);
    *challenger = results[0][(rounds - 1) / 2];
    *holder = results[1][(rounds - 1) / 2];
    return true;
}

static bool challenge(struct contest *contest, struct findings *findings, enum knob knob, int value)
{
    struct outcome challenger = findings->best;
    challenger.choice.knobs[knob] = value;
    if (!evaluate(contest, &challenger, challenger.clients))
        return false;
    findings->tried[findings->tried_count++] = challenger;
    bool wins = false;
    if (is_better(contest, &challenger, &findings->best) &&
        !duel(contest, &challenger, &findings->best, REMATCHES, &wins))
        return false;
    if (wins)
        findings->best = challenger;
    advance(contest);
    return true;
}

/* One replica is what the defaults have. */
static int first_value(enum knob knob)
{
    return knob == KNOB_REPLICAS ? 2 : 1;
}

bool search_run(const struct search *search, struct findings *findings, struct error *error)
{
    struct contest contest = {search, error, .total = 1 + FINAL_ROUNDS};
    for (enum knob knob = 0; knob < KNOB_COUNT; knob++)
        for (int value = first_value(knob); value <= search->most[knob]; value *= 2)
            contest.total++;

    *findings = (struct findings){0};
    search->on_progress(search->context, 0, contest.total);
    if (!evaluate(&contest, &findings->defaults, search->clients ?: 1))
        return false;
    findings->best = findings->tried[findings->tried_count++] = findings->defaults;
    advance(&contest);
    for (enum knob knob = 0; knob < KNOB_COUNT; knob++)
        for (int value = first_value(knob); value <= search->most[knob]; value *= 2)
            if (!challenge(&contest, findings, knob, value))
                return false;

    bool wins = false;
    if (!choice_is_same(&findings->best.choice, &findings->defaults.choice) &&
        !duel(&contest, &findings->best, &findings->defaults, FINAL_ROUNDS, &wins))
        return false;
    if (!wins)
        findings->best = findings->defaults;
    search->on_progress(search->context, contest.total, contest.total);
    return true;
}
