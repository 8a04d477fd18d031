/* Finds the variables, test and body of a While, and of a loop that TF 1 spells out. */
#include "engine/import/tensorflow/loop.h"

/* ---- What becomes of lists afterwards ----------------------------------------------------------
 */

static bool passes_on(const struct step *step)
{
    return step_is(step, "Identity") || step_is(step, "IdentityN");
}

static void mark_taken_apart(struct edge edge)
{
    while (edge.step && edge.output != CONTROL && edge.output < edge.step->output_count &&
           !edge.step->is_taken_apart[edge.output]) {
        edge.step->is_taken_apart[edge.output] = true;
        if (passes_on(edge.step) && edge.output < edge.step->input_count)
            edge = edge.step->edges[edge.output];
    }
}

/* The elements of a list that is only ever stacked must have one shape. */
static void find_uses(struct scope *scope)
{
    for (int i = 0; !scope->has_found_uses && i < scope->root_count; i++)
        mark_taken_apart(scope->roots[i]);
    for (int i = 0; !scope->has_found_uses && i < scope->reached_count; i++) {
        const struct step *step = scope->reached[i];
        if (!passes_on(step) && !step_is(step, "TensorListStack") &&
            !step_is(step, "TensorArrayGatherV3") && !step_is(step, "TensorArraySizeV3"))
            for (int k = 0; k < step->input_count; k++)
                mark_taken_apart(step->edges[k]);
    }
    scope->has_found_uses = true;
}

/* ---- While ----------------------------------------------------------------------------------- */

static bool call_test(const struct loop *loop, struct place *place, struct item **in,
                      struct item **out)
{
    return run_function(loop->visit->reader, place, visit_function(loop->visit, "cond"), in,
                        loop->count, NULL, out, 1);
}

static bool call_body(const struct loop *loop, struct place *place, struct item **in,
                      struct item **out)
{
    memcpy(out, in, loop->count * sizeof *in);
    return run_function(loop->visit->reader, place, visit_function(loop->visit, "body"), in,
                        loop->count, loop->is_needed, out, loop->count);
}

/* The variables that are needed, and those of them whose own needs have yet to be followed. */
struct needs {
    struct item *arguments; /* they only stand for the variables */
    int count;
    bool *is_needed;
    int *pending, pending_count;
};

static void need(struct needs *needs, int variable)
{
    if (!needs->is_needed[variable])
        needs->pending[needs->pending_count++] = variable;
    needs->is_needed[variable] = true;
}

static void need_edge(struct needs *needs, struct edge edge)
{
    uintptr_t place = ((uintptr_t)edge.given - (uintptr_t)needs->arguments) / sizeof *edge.given;
    if (edge.output != CONTROL && place < (uintptr_t)needs->count)
        need(needs, (int)place);
}

/* A name of NULL is left for the run to refuse. */
static bool follow(struct scope *scope, const char *name, struct needs *needs)
{
    int first = scope->reached_count;
    struct edge edge = {0};
    if (name && !scope_link(scope, name, &edge))
        return false;
    need_edge(needs, edge);
    for (int i = first; i < scope->reached_count; i++)
        for (int k = 0; k < scope->reached[i]->input_count; k++)
            need_edge(needs, scope->reached[i]->edges[k]);
    return true;
}

static bool follow_effects(struct scope *scope, struct needs *needs)
{
    const Tf__Function *function = scope->body->function;
    bool ok = scope_start(scope) && reader_spend(scope->reader, (int64_t)function->n_effects);
    if (ok && function->header->n_inputs != (size_t)needs->count)
        return reader_fail(scope->reader, "'%s' does not take its %d variables",
                           function->header->name, needs->count);
    for (size_t i = 0; ok && i < function->n_effects; i++)
        ok = follow(scope, arena_printf(scope->reader->arena, "^%s", function->effects[i]->value),
                    needs);
    return ok;
}

/* A loop that has been differentiated also gathers all that its gradient takes. */
static bool find_needed(const struct loop *loop, const struct body *test, const struct body *body)
{
    struct reader *reader = loop->visit->reader;
    struct needs needs = {arena_new(reader->arena, struct item, loop->count), loop->count,
                          loop->is_needed, arena_new(reader->arena, int, loop->count)};
    struct item **arguments = arena_new(reader->arena, struct item *, loop->count);
    for (int i = 0; i < loop->count; i++) {
        arguments[i] = &needs.arguments[i];
        if (loop->visit->step->is_used[i])
            need(&needs, i);
    }
    struct scope in_test = {reader, NULL, test, arguments},
                 in_body = {reader, NULL, body, arguments};
    bool ok = follow_effects(&in_test, &needs) && follow_effects(&in_body, &needs) &&
              follow(&in_test, function_result(test, 0), &needs);
    while (ok && needs.pending_count > 0)
        ok = follow(&in_body, function_result(body, needs.pending[--needs.pending_count]), &needs);
    return ok;
}

static bool run_while(struct visit *visit)
{
    struct reader *reader = visit->reader;
    int count = visit->node.input_count;
    const struct body *test = visit_function(visit, "cond"), *body = visit_function(visit, "body");
    if (!test || !body)
        return false;
    if (count != visit->node.output_count)
        return reader_fail(reader, "it has %d inputs and %d outputs", count,
                           visit->node.output_count);
    find_uses(visit->scope);
    struct loop loop = {visit,
                        count,
                        visit->in,
                        arena_new(reader->arena, bool, count),
                        visit->step->is_taken_apart,
                        call_test,
                        call_body,
                        arena_new(reader->arena, bool, count)};
    if (!find_needed(&loop, test, body))
        return false;
    for (int i = 0; i < count; i++)
        loop.is_passed_on[i] = !loop.is_needed[i] ||
                               function_trace_argument(reader, body, function_result(body, i)) == i;
    return emit_loop(&loop, visit->out);
}

/* ---- Frames: a variable goes Enter, Merge, Switch, and then NextIteration or Exit ------------ */

struct tf1_loop {
    struct step *test; /* the LoopCond */
    struct step **merges, **exits;
    struct edge *needs;
    int merge_count, exit_count, need_count;
};

static struct step *source(const struct step *step, int input, const char *op)
{
    struct step *found = step && input < step->input_count ? step->edges[input].step : NULL;
    return step_is(found, op) ? found : NULL;
}

static struct step *enter_of(const struct step *merge)
{
    return step_is(merge, "Merge") ? source(merge, 0, "Enter") ?: source(merge, 1, "Enter") : NULL;
}

static struct step *next_of(const struct step *merge)
{
    return source(merge, 1, "NextIteration") ?: source(merge, 0, "NextIteration");
}

static struct step *merge_of(const struct step *exit)
{
    return source(source(exit, 0, "Switch"), 0, "Merge");
}

static struct tf1_loop *loop_entered_by(struct reader *reader, struct map *loops,
                                        const struct step *enter)
{
    const char *name = tf_string(&(struct tf_node){.proto = enter->proto, .arena = reader->arena},
                                 "frame_name", "");
    struct tf1_loop *loop = map_get(loops, name);
    if (!loop)
        map_put(loops, reader->arena, name, loop = arena_new(reader->arena, struct tf1_loop, 1));
    return loop;
}

static void append_step(struct arena *arena, struct step ***steps, int *count, struct step *step)
{
    *steps = arena_grow(arena, *steps, *count, sizeof step);
    (*steps)[(*count)++] = step;
}

/* Only steps that are reached count, so what a loop keeps for its gradient is left out. */
static void find_loops(struct scope *scope)
{
    struct reader *reader = scope->reader;
    struct arena *arena = reader->arena;
    struct map loops = {0};
    for (int i = 0; i < scope->reached_count; i++) {
        struct step *step = scope->reached[i];
        struct step *merge = step_is(step, "Exit") ? merge_of(step) : step;
        const struct step *enter = step_is(step, "Enter") ? step : enter_of(merge);
        if (!enter || enter->input_count == 0 || (step != enter && !next_of(merge)))
            continue;
        struct tf1_loop *loop = loop_entered_by(reader, &loops, enter);
        for (int k = 0; step == enter && k < step->edge_count; k++) {
            loop->needs = arena_grow(arena, loop->needs, loop->need_count, sizeof *loop->needs);
            loop->needs[loop->need_count++] = step->edges[k];
        }
        if (step == merge && step != enter) {
            step->variable = loop->merge_count;
            append_step(arena, &loop->merges, &loop->merge_count, step);
        } else if (step != enter) {
            append_step(arena, &loop->exits, &loop->exit_count, step);
            loop->test = source(source(step, 0, "Switch"), 1, "LoopCond") ?: loop->test;
            step->loop = loop;
        }
    }
    scope->has_found_loops = true;
}

bool tf1_loop_needs(struct scope *scope, struct step *exit, const struct edge **needs, int *count)
{
    if (!scope->has_found_loops)
        find_loops(scope);
    if (!exit->loop || !exit->loop->test || exit->loop->test->input_count == 0)
        return reader_fail(scope->reader, "the Exit node '%s' ends no loop", exit->proto->name);
    *needs = exit->loop->needs;
    *count = exit->loop->need_count;
    return true;
}

static void bind(struct scope *scope, struct step *step, struct item *item)
{
    struct item **items = arena_new(scope->reader->arena, struct item *, step->output_count);
    items[0] = item;
    scope_set(scope, step, (struct outcome){STEP_DONE, items});
}

static bool run_in_frame(const struct loop *loop, struct place *place, struct item **in,
                         struct item **out, bool is_test)
{
    struct scope *scope = loop->visit->scope;
    const struct tf1_loop *frame = loop->visit->step->loop;
    struct assumption assumption = {place};
    bool ok = scope_assume(scope, &assumption) && reader_spend(scope->reader, loop->count);
    for (int i = 0; i < loop->count; i++)
        bind(scope, frame->merges[i], in[i]);
    if (is_test)
        ok = ok && (*out = scope_run(scope, frame->test->edges[0]));
    else
        bind(scope, frame->test,
             item_of(scope->reader, place, emit_scalar(&place->frame.builder, DTYPE_BOOL, 1)));
    for (int i = 0; ok && !is_test && i < loop->count; i++)
        ok = (out[i] = scope_run(scope, (struct edge){next_of(frame->merges[i]), 0}));
    scope_retract(scope);
    return ok;
}

static bool test_frame(const struct loop *loop, struct place *place, struct item **in,
                       struct item **out)
{
    return run_in_frame(loop, place, in, out, true);
}

static bool run_frame(const struct loop *loop, struct place *place, struct item **in,
                      struct item **out)
{
    return run_in_frame(loop, place, in, out, false);
}

static bool is_passed_on(const struct step *merge)
{
    enum { MOST_IDENTITIES = 16 };
    const struct step *step = next_of(merge);
    for (int i = 0; i < MOST_IDENTITIES && source(step, 0, "Identity"); i++)
        step = source(step, 0, "Identity");
    return source(source(step, 0, "Switch"), 0, "Merge") == merge;
}

/* The first Exit to be run makes the whole loop, and settles the others. */
static bool run_exit(struct visit *visit)
{
    struct reader *reader = visit->reader;
    const struct tf1_loop *frame = visit->step->loop;
    int count = frame->merge_count;
    struct loop loop = {visit,
                        count,
                        arena_new(reader->arena, struct item *, count),
                        arena_new(reader->arena, bool, count),
                        arena_new(reader->arena, bool, count),
                        test_frame,
                        run_frame};
    find_uses(visit->scope);
    for (int i = 0; i < frame->exit_count; i++)
        loop.is_taken_apart[merge_of(frame->exits[i])->variable] |=
            frame->exits[i]->is_taken_apart[0];
    for (int i = 0; i < count; i++) {
        loop.initial[i] = edge_item(reader, enter_of(frame->merges[i])->edges[0]);
        loop.is_passed_on[i] = is_passed_on(frame->merges[i]);
    }
    struct item **results = arena_new(reader->arena, struct item *, count);
    if (!emit_loop(&loop, results))
        return false;
    for (int i = 0; i < frame->exit_count; i++)
        if (frame->exits[i]->outcome.state != STEP_OPEN)
            bind(visit->scope, frame->exits[i], results[merge_of(frame->exits[i])->variable]);
    visit->out[0] = results[merge_of(visit->step)->variable];
    return true;
}

const struct builtin LOOP_BUILTINS[] = {
    {"While StatelessWhile", run_while, 0, TAKES_STAND_INS, "output*T"},
    {"Exit RefExit", run_exit, 1, TAKES_STAND_INS},
    {0},
};
