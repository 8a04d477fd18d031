#include "engine/runtime/cross_check.h"

#include "engine/runtime/samples.h"

#include <string.h>

struct check {
    const struct program *tested, *trusted;
    struct text *warnings;
    struct error *error;
    struct arena arena;
    struct executor *tester, *truster;
    struct sample sample;

    /* For the search, after outputs have differed. */
    int *twins;               /* for each tested unit, the trusted one or NO_INDEX */
    struct tensor **expected; /* for each trusted unit that ran, its outputs */
    const struct unit *culprit;
    double difference;
    bool is_tie;
    bool lacks_memory;
};

/* ---- The first step that differs ------------------------------------------------------------- */

static void pair_units(struct check *check)
{
    const struct program *tested = check->tested, *trusted = check->trusted;
    check->twins = arena_new(&check->arena, int, tested->unit_count);
    check->expected = arena_new(&check->arena, struct tensor *, trusted->unit_count);
    /* Narrowing adds Casts, and may merge or fold them. All other nodes keep their order. */
    for (int i = 0, next = 0; i < tested->unit_count; i++) {
        const struct node *node = tested->units[i].node;
        while (next < trusted->unit_count && node_is(trusted->units[next].node, "Cast") &&
               !node_is(node, "Cast"))
            next++;
        const struct node *twin = next < trusted->unit_count ? trusted->units[next].node : NULL;
        bool is_same = twin && twin->op == node->op && strcmp(twin->name, node->name) == 0;
        check->twins[i] = is_same ? next++ : NO_INDEX;
    }
}

static void keep_outputs(void *context, const struct unit *unit, const struct call *call)
{
    struct check *check = context;
    struct tensor *kept = arena_new(&check->arena, struct tensor, unit->node->output_count);
    check->lacks_memory |= !kept;
    for (int i = 0; kept && i < unit->node->output_count; i++) {
        if (call->out[i] && dtype_in(call->out[i]->dtype, DTYPES_TENSOR))
            check->lacks_memory |= !tensor_copy(&kept[i], call->out[i], &check->arena);
    }
    check->expected[unit - check->trusted->units] = kept;
}

/* Whether the least change in a float that it is given can change its result by any amount. */
static bool makes_choices(const struct call *call)
{
    if (node_is_any(call->node, "Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax", "TopK"))
        return true;
    return call->node->input_count > 0 && call->in[0] && call->out[0] &&
           dtype_in(call->in[0]->dtype, DTYPES_FLOAT) &&
           !dtype_in(call->out[0]->dtype, DTYPES_FLOAT);
}

static bool agrees_with_reference(const struct call *call)
{
    const struct node *node = call->node;
    struct tensor *results = call_scratch(call, node->output_count, sizeof *results);
    struct tensor **out = call_scratch(call, node->output_count, sizeof *out);
    bool ok = results && out;
    for (int i = 0; ok && i < node->input_count; i++)
        ok = !call->in[i] || call->in[i]->data;
    for (int i = 0; ok && i < node->output_count; i++) {
        out[i] = call->out[i] ? &results[i] : NULL;
        if (out[i]) {
            results[i] = *call->out[i];
            ok = (results[i].data = call_scratch(call, 1, tensor_bytes(out[i]))) != NULL;
        }
    }
    struct call plain = *call;
    plain.out = out;
    ok = ok && node->op->run(&plain);
    for (int i = 0; ok && i < node->output_count; i++)
        ok = !out[i] || tensor_difference(call->out[i], out[i]) == 0;
    return ok;
}

static void compare_outputs(void *context, const struct unit *unit, const struct call *call)
{
    struct check *check = context;
    int twin = check->twins[unit - check->tested->units];
    const struct tensor *expected = twin == NO_INDEX ? NULL : check->expected[twin];
    for (int i = 0; expected && !check->culprit && i < unit->node->output_count; i++) {
        if (!expected[i].data || !call->out[i])
            continue;
        check->difference = tensor_difference(call->out[i], &expected[i]);
        if (check->difference > tensor_tolerance(&expected[i], check->tested->precision)) {
            check->culprit = unit;
            check->is_tie = makes_choices(call) && (!unit->gpu || agrees_with_reference(call));
        }
    }
}

/* The observers run inside an executor, which a failed allocation must not abandon. */
static bool run_observed(struct check *check, const struct program *program,
                         struct executor *executor, step_observer *observer)
{
    struct tensor *outputs =
        arena_new(&check->arena, struct tensor, program->graph->sink.input_count);
    jmp_buf *guard = check->arena.on_failure;
    check->arena.on_failure = NULL;
    executor_observe(executor, observer, check);
    bool ok = executor_run_program(executor, program, check->sample.inputs, outputs,
                                   &(struct run_options){.repeats_draws = true}, check->error);
    check->arena.on_failure = guard;
    return check->lacks_memory ? error_no_memory(check->error) : ok;
}

static bool explain(struct check *check, int output, double difference)
{
    pair_units(check);
    if (!run_observed(check, check->trusted, check->truster, keep_outputs) ||
        !run_observed(check, check->tested, check->tester, compare_outputs))
        return false;
    if (!check->culprit)
        return error_fail(check->error, ERROR_SYSTEM,
                          "output %d is off by %.2g, though no step is when they run one at a time",
                          output, difference);
    struct node_info step = unit_info(check->culprit, check->culprit->kernel);
    if (!check->is_tie)
        return error_fail(check->error, ERROR_SYSTEM,
                          "output %d is off by %.2g. The first step that differs, by %.2g, is node "
                          "'%.100s' (%s on %s)",
                          output, difference, check->difference, step.name, step.op, step.kernel);
    text_printf(check->warnings,
                "checked against the CPU only up to node '%s' (%s), where rounding tips a choice\n",
                step.name, step.op);
    return true;
}

/* ---- Outputs --------------------------------------------------------------------------------- */

static bool compare(void *context)
{
    struct check *check = context;
    struct error *error = check->error;
    check->sample.rows = 2;
    if (!sample_find(&check->sample, check->trusted, check->truster, &check->arena, error)) {
        if (error->code == ERROR_BUSY) /* a later load can be checked */
            return false;
        text_printf(check->warnings, "not checked against the CPU, as made-up inputs failed: %s\n",
                    error->message);
        return true;
    }
    /* The third run of a shape is a replay, which must not give the answer of an earlier one. */
    struct sample other = {check->sample.rows, check->sample.free_size, .seed = 1};
    struct sample actual = check->sample;
    bool ok = sample_make(&other, check->tested->graph, &check->arena, error);
    for (int i = 0; ok && i < 2; i++)
        ok = sample_run(&other, check->tested, check->tester, &check->arena, error);
    if (error->code == ERROR_FATAL ||
        !sample_run(&actual, check->tested, check->tester, &check->arena, error))
        return false;
    for (int i = 0; i < check->tested->graph->sink.input_count; i++) {
        const struct tensor *expected = &check->sample.outputs[i];
        double difference = tensor_difference(&actual.outputs[i], expected);
        if (difference > tensor_tolerance(expected, check->tested->precision))
            return explain(check, i, difference);
    }
    return true;
}

bool cross_check(const struct program *tested, const struct program *trusted, struct text *warnings,
                 struct error *error)
{
    *error = (struct error){0};
    struct check check = {tested,
                          trusted,
                          warnings,
                          error,
                          .tester = executor_create(),
                          .truster = executor_create()};
    if (check.tester)
        executor_allow_search(check.tester);
    bool ok = check.tester && check.truster ? arena_guard(&check.arena, compare, &check, error)
                                            : error_no_memory(error);
    executor_free(check.tester);
    executor_free(check.truster);
    arena_free(&check.arena);
    return ok;
}
