/* Runs steps in the order of their needs. A graph may be deep, so only nesting takes stack. */
#include "engine/import/tensorflow/reader.h"

enum { MAX_DEPTH = 64 };

static bool descend(struct reader *reader)
{
    return ++reader->depth <= MAX_DEPTH ||
           error_fail(reader->error, ERROR_LIMIT,
                      "functions, branches and loops are nested over %d deep", MAX_DEPTH);
}

/* ---- Assumptions ----------------------------------------------------------------------------- */

struct undo {
    struct step *step;
    struct outcome outcome;
    struct undo *next;
};

static int count_assumptions(const struct scope *scope)
{
    return scope->assumption ? scope->assumption->count : 0;
}

bool scope_assume(struct scope *scope, struct assumption *assumption)
{
    assumption->count = count_assumptions(scope) + 1;
    assumption->outer = scope->assumption;
    assumption->outer_place = scope->place;
    assumption->undos = scope->undos;
    scope->assumption = assumption;
    scope->place = assumption->place;
    return descend(scope->reader);
}

void scope_retract(struct scope *scope)
{
    const struct assumption *assumption = scope->assumption;
    for (; scope->undos != assumption->undos; scope->undos = scope->undos->next)
        scope->undos->step->outcome = scope->undos->outcome;
    scope->place = assumption->outer_place;
    scope->assumption = assumption->outer;
    scope->reader->depth--;
}

void scope_set(struct scope *scope, struct step *step, struct outcome outcome)
{
    if (scope->assumption) {
        struct undo *undo = arena_new(scope->reader->arena, struct undo, 1);
        *undo = (struct undo){step, step->outcome, scope->undos};
        scope->undos = undo;
    }
    const struct item *last = outcome.all;
    if (!last && outcome.items && step->output_count > 0)
        last = outcome.items[step->output_count - 1];
    outcome.stale_from = last && last->kind == ITEM_UNDECIDED ? count_assumptions(scope) + 1 : 0;
    step->outcome = outcome;
}

static bool must_run(const struct scope *scope, const struct step *step)
{
    int stale_from = step->outcome.stale_from;
    return step->outcome.state == STEP_UNSEEN ||
           (stale_from > 0 && count_assumptions(scope) >= stale_from);
}

/* ---- One step -------------------------------------------------------------------------------- */

struct item *edge_item(struct reader *reader, struct edge edge)
{
    static struct item done = {ITEM_RESOURCE};
    if (edge.given)
        return edge.output == CONTROL ? &done : edge.given;
    const struct outcome *outcome = &edge.step->outcome;
    if (outcome->all || edge.output == CONTROL)
        return outcome->all ?: &done;
    if (edge.output < edge.step->output_count && outcome->items[edge.output])
        return outcome->items[edge.output];
    reader_refuse(reader, "it reads an output of %s that is not supported", edge.step->proto->op);
    return item_fault(reader);
}

static struct item *find_obstacle(struct reader *reader, const struct edge *edges, int count)
{
    struct item *worst = NULL;
    for (int i = 0; i < count; i++) {
        struct item *item = edge_item(reader, edges[i]);
        bool counts =
            item->kind > ITEM_STAND_IN || (item->kind >= ITEM_SEEDED && edges[i].output != CONTROL);
        if (counts && (!worst || item->kind > worst->kind))
            worst = item;
    }
    return worst;
}

static bool lower(struct visit *visit)
{
    struct tf_node *node = &visit->node;
    bool takes_complex = has_word("Angle ComplexAbs Imag Real FFT IFFT IRFFT", node->op->name);
    node->in = arena_new(node->arena, struct value *, node->input_count);
    node->tables = arena_new(node->arena, const struct tf_table *, node->input_count);
    node->out = arena_new(node->arena, struct value *, node->output_count);
    for (int i = 0; i < node->input_count; i++) {
        if (!(node->op->table_inputs & INPUT(i)))
            node->in[i] = visit_tensor(visit, i);
        else if (!(node->tables[i] =
                       table_content(visit->reader, visit->scope->place, visit->in[i])))
            return false;
        if (node->in[i] && !takes_complex && value_made_by(node->in[i], "SequenceConstruct"))
            return reader_refuse(visit->reader, "it is given complex numbers; work on their real "
                                                "and imaginary parts");
    }
    if (node->builder->failed || !node->op->lower(node))
        return false;
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i])
            visit_give(visit, i, node->out[i]);
    return true;
}

static bool dispatch(struct visit *visit)
{
    const struct step *step = visit->step;
    if (!step->op && !step->builtin)
        return reader_refuse(visit->reader,
                             "the operator is not supported; save the model without it, or move "
                             "that step to the client (docs/tensorflow.md lists what is)");
    bool writes =
        step->builtin && step->builtin->flags & WRITES_STATE && visit->reader->phase == PHASE_SERVE;
    if (writes && step->input_count > 0 && is_seed(visit->in[0]))
        return true;
    if (writes) {
        visit->reader->import->report->writes_state = true;
        return reader_refuse(visit->reader,
                             "it writes state, so that one request would change the answer to "
                             "another; save the model with its state as inputs and outputs");
    }
    int least = step->op ? step->op->least_inputs : step->builtin->least_inputs;
    if (step->input_count < least)
        return reader_fail(visit->reader, "it has %d inputs, and needs %d", step->input_count,
                           least);
    return step->op ? lower(visit) : step->builtin->run(visit);
}

/* What a signature does not use may be unsupported, so the setup only marks what it leaves undone.
 */
static struct item *spoil(const struct visit *visit)
{
    struct reader *reader = visit->reader;
    error_prefix(reader->error, "%s node '%s'", visit->step->proto->op, visit->step->proto->name);
    struct item *item = item_fault(reader);
    for (int i = 0; i < visit->step->input_count; i++)
        if (visit->in[i] && visit->in[i]->resource)
            visit->in[i]->resource->fault = item->fault;
    return item;
}

/* What stands for the results of a step that has failed; NULL if the import cannot go on. */
static struct item *recover(const struct visit *visit)
{
    struct reader *reader = visit->reader;
    const struct step *step = visit->step;
    if (reader->has_failed)
        return NULL;
    if (reader->phase != PHASE_SERVE && reader->error->code == ERROR_UNSUPPORTED &&
        !(step->builtin && step->builtin->flags & IS_FORBIDDEN))
        return spoil(visit);
    const char *what = arena_printf(reader->arena, "%s node", step->proto->op);
    reader->has_failed =
        !problem_note(reader->import, reader->import->graph, what, step->proto->name, NULL);
    return reader->has_failed ? NULL : item_new(reader, (struct item){ITEM_STAND_IN});
}

static bool is_stopped_by(const struct reader *reader, const struct step *step,
                          const struct item *obstacle)
{
    enum builtin_flags flags = step->builtin ? step->builtin->flags : 0;
    bool is_refused = !(step->op || step->builtin) || flags & IS_FORBIDDEN ||
                      (flags & WRITES_STATE && reader->phase == PHASE_SERVE);
    if (!obstacle || flags & TAKES_DEAD)
        return false;
    if (obstacle->kind == ITEM_SEEDED && !step->op && !step->builtin)
        return true;
    return obstacle->kind > ITEM_STAND_IN || !(is_refused || flags & TAKES_STAND_INS);
}

static bool run_step(struct scope *scope, struct step *step, const struct edge *needs, int count)
{
    struct reader *reader = scope->reader;
    struct item *obstacle = find_obstacle(reader, needs, count);
    if (!reader_spend(reader, 1 + count + step->output_count))
        return false;
    if (is_stopped_by(reader, step, obstacle)) {
        scope_set(scope, step, (struct outcome){STEP_DONE, .all = obstacle});
        return true;
    }
    struct builder *builder = &scope->place->frame.builder;
    struct visit visit = {{step->op, step->proto, builder, reader->arena,
                           .input_count = step->input_count, .output_count = step->output_count},
                          scope,
                          reader,
                          step,
                          arena_new(reader->arena, struct item *, step->input_count),
                          arena_new(reader->arena, struct item *, step->output_count)};
    for (int i = 0; !step->loop && i < step->input_count; i++)
        visit.in[i] = edge_item(reader, step->edges[i]);
    const char *outer_name = builder->name;
    builder->name = arena_printf(builder->graph->arena, "%.300s", step->proto->name);
    bool ok = dispatch(&visit) && !builder->failed;
    builder->name = outer_name;
    builder->failed = false;
    if (!ok && !(visit.all = recover(&visit)))
        return false;
    scope_set(scope, step, (struct outcome){STEP_DONE, visit.out, visit.all});
    return true;
}

/* ---- Many steps ------------------------------------------------------------------------------ */

struct pending {
    struct step *step;
    const struct edge *needs;
    int count, done;
    struct pending *below;
};

static struct pending *open_step(struct scope *scope, struct step *step, struct pending *below)
{
    struct pending *pending = arena_new(scope->reader->arena, struct pending, 1);
    *pending = (struct pending){step, step->edges, step->edge_count, .below = below};
    if (step_is(step, "Exit") && !tf1_loop_needs(scope, step, &pending->needs, &pending->count))
        return NULL;
    scope_set(scope, step, (struct outcome){STEP_OPEN});
    return pending;
}

struct item *scope_run(struct scope *scope, struct edge edge)
{
    struct pending root = {NULL, &edge, 1}, *top = &root;
    while (top && (top != &root || root.done == 0)) {
        if (top->done == top->count) {
            top = run_step(scope, top->step, top->needs, top->count) ? top->below : NULL;
            continue;
        }
        /* Control inputs go first, as an assignment comes before what reads it. */
        int first = top->step && !top->step->loop ? top->step->input_count : 0;
        struct step *next = top->needs[(first + top->done++) % top->count].step;
        if (next && next->outcome.state == STEP_OPEN) {
            reader_fail(scope->reader, "node '%s' depends on itself", next->proto->name);
            top = NULL;
        } else if (next && must_run(scope, next)) {
            top = open_step(scope, next, top);
        }
    }
    scope->reader->has_failed |= !top;
    return top ? edge_item(scope->reader, edge) : NULL;
}

static bool run_body(struct scope *scope, const bool *is_used, struct item **results, int count)
{
    struct reader *reader = scope->reader;
    const Tf__Function *function = scope->body->function;
    int effects = (int)function->n_effects;
    if (!scope_start(scope) || !reader_spend(reader, effects + count))
        return false;
    struct edge *edges = arena_new(reader->arena, struct edge, effects + count);
    for (int i = 0; i < effects + count; i++) {
        if (i >= effects && is_used && !is_used[i - effects])
            continue;
        const char *name = i < effects
                               ? arena_printf(reader->arena, "^%s", function->effects[i]->value)
                               : function_result(scope->body, i - effects);
        if (!name)
            return reader_fail(reader, "'%s' has no result %d", function->header->name,
                               i - effects);
        if (!scope_link(scope, name, &edges[i]))
            return false;
    }
    for (int i = 0; i < effects + count; i++) {
        if (!edges[i].step && !edges[i].given)
            continue;
        struct item *item = scope_run(scope, edges[i]);
        if (!item)
            return false;
        if (i >= effects)
            results[i - effects] = item;
    }
    return true;
}

bool run_function(struct reader *reader, struct place *place, const struct body *function,
                  struct item **arguments, int argument_count, const bool *is_used,
                  struct item **results, int result_count)
{
    const Tf__Header *header = function->function->header;
    if (header->n_inputs != (size_t)argument_count)
        return reader_fail(reader, "it gives %d inputs to '%s', which takes %zu", argument_count,
                           header->name, header->n_inputs);
    struct scope scope = {reader, place, function, arguments};
    if (place->frame.builder.failed)
        return false;
    bool ok = descend(reader) && run_body(&scope, is_used, results, result_count);
    reader->depth--;
    return ok;
}
