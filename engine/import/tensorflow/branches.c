/* If and Case, and TF 1's Switch and Merge. A branch that cannot be taken is never looked at. */
#include "engine/import/tensorflow/reader.h"

/* ---- Two sides as one If --------------------------------------------------------------------- */

struct fork {
    struct visit *visit;
    bool (*run)(const struct fork *fork, struct place *place, bool side, struct item **results);
    const struct item *chooser; /* a Switch's predicate, or the index of a Case */
    int first, end;             /* the branches of a Case that are still in question */
};

struct side {
    struct place *place;
    struct item **results;
};

static void add_output(const struct side *side, struct value *value)
{
    graph_add_output(side->place->frame.builder.graph, value);
}

/* The item for an output whose values, if it has any, are yet to be made by the If. */
static struct item *join(struct reader *reader, const struct side sides[2], int output)
{
    struct item *a = sides[0].results[output], *b = sides[1].results[output];
    if (a == b || (a->resource && a->resource == b->resource) || a->kind == ITEM_STAND_IN ||
        a->kind == ITEM_FAULT)
        return a;
    if (b->kind == ITEM_STAND_IN || b->kind == ITEM_FAULT)
        return b;
    if (a->kind != ITEM_LIST) {
        for (int i = 0; i < 2; i++)
            add_output(&sides[i], item_tensor(reader, sides[i].place, sides[i].results[output]));
        return item_of(reader, NULL, NULL);
    }
    struct list lists[2];
    for (int i = 0; i < 2; i++) {
        lists[i] = list_as_sequence(reader, sides[i].place, sides[i].results[output]);
        add_output(&sides[i], lists[i].elements);
        add_output(&sides[i], lists[i].length);
    }
    list_generalize(&lists[0], &lists[1]);
    if (!shape_equal(&lists[0].declared, &lists[1].declared))
        lists[0].declared.rank = RANK_UNKNOWN;
    return item_of_list(reader, NULL, lists[0]);
}

/* TensorFlow puts an Assert in the side where its condition is false. That, or else NULL. */
static const struct node *find_guarded_assert(const struct value *condition,
                                              const struct side sides[2])
{
    const struct frame *frame = &sides[1].place->frame;
    const struct node *check = value_made_by(sides[1].place->checked, "Assert");
    for (int i = 0; check && !sides[0].place->checked && i < frame->capture_count; i++)
        if (frame->captures[i].outer == condition && frame->captures[i].inner == check->inputs[0])
            return check;
    return NULL;
}

static struct value **close_if(struct reader *reader, struct place *outer, struct value *condition,
                               const struct side sides[2])
{
    struct frame *frames[] = {&sides[0].place->frame, &sides[1].place->frame};
    const struct node *guarded = find_guarded_assert(condition, sides);
    if (guarded)
        place_check(outer, condition, attr_string(guarded, "message"));
    bool checks = !guarded && (sides[0].place->checked || sides[1].place->checked);
    struct value **inputs = arena_new(reader->arena, struct value *,
                                      1 + frames[0]->capture_count + frames[1]->capture_count);
    int count = 1;
    inputs[0] = condition;
    for (int i = 0; i < 2; i++) {
        if (checks)
            add_output(&sides[i],
                       sides[i].place->checked ?: emit_scalar(&frames[i]->builder, DTYPE_BOOL, 1));
        count += place_close(sides[i].place, inputs + count);
    }
    int output_count = frames[0]->builder.graph->sink.input_count;
    if (output_count == 0) {
        graph_release(frames[0]->builder.graph);
        graph_release(frames[1]->builder.graph);
        return inputs;
    }
    struct value **outputs = emit_node(
        &outer->frame.builder, "If",
        ATTRS(frame_as_attr("then_branch", frames[0]), frame_as_attr("else_branch", frames[1])),
        inputs, count, output_count);
    if (checks)
        place_check(outer, outputs[output_count - 1], "");
    return outputs;
}

static bool emit_if(const struct fork *fork, struct place *outer, struct value *condition,
                    struct item **results)
{
    struct reader *reader = fork->visit->reader;
    const struct step *step = fork->visit->step;
    struct side sides[2];
    for (int i = 0; i < 2; i++) {
        sides[i] = (struct side){place_nested(reader, outer),
                                 arena_new(reader->arena, struct item *, step->output_count)};
        if (outer->frame.builder.failed ||
            !fork->run(fork, sides[i].place, i == 0, sides[i].results))
            return false;
    }
    bool *is_made = arena_new(reader->arena, bool, step->output_count);
    for (int i = 0; i < step->output_count; i++) {
        results[i] = step->is_used[i] ? join(reader, sides, i) : NULL;
        is_made[i] =
            results[i] && results[i] != sides[0].results[i] && results[i] != sides[1].results[i];
    }
    if (sides[0].place->frame.builder.failed || sides[1].place->frame.builder.failed)
        return false;
    struct value **made = close_if(reader, outer, condition, sides);
    for (int i = 0; i < step->output_count; i++) {
        if (!is_made[i])
            continue;
        results[i]->place = outer;
        *(results[i]->list ? &results[i]->list->elements : &results[i]->value) = *made++;
        if (results[i]->list)
            results[i]->list->length = *made++;
    }
    return !outer->frame.builder.failed;
}

/* ---- If and Case ----------------------------------------------------------------------------- */

static bool call_branch(struct visit *visit, struct place *place, const struct body *function,
                        struct item **results)
{
    const struct step *step = visit->step;
    return function &&
           run_function(visit->reader, place, function, visit->in + 1, step->input_count - 1,
                        step->is_used, results, step->output_count);
}

/* Which is taken cannot be told, and the model will not load. Each still has problems to list. */
static struct value *choice_of(struct visit *visit)
{
    struct builder *builder = visit->node.builder;
    if (visit->in[0]->kind != ITEM_STAND_IN)
        return tf_fold(builder, visit_tensor(visit, 0));
    struct value *unknown = graph_add_value(builder->graph);
    unknown->tensor = (struct tensor){DTYPE_I32};
    return unknown;
}

static bool run_if_side(const struct fork *fork, struct place *place, bool side,
                        struct item **results)
{
    return call_branch(fork->visit, place,
                       visit_function(fork->visit, side ? "then_branch" : "else_branch"), results);
}

static bool run_if(struct visit *visit)
{
    struct builder *builder = visit->node.builder;
    struct fork fork = {visit, run_if_side};
    struct value *condition = choice_of(visit);
    if (value_rank(condition) > 0)
        condition = emit(builder, "Size", condition);
    condition = emit_cast(builder, condition, DTYPE_BOOL);
    double known;
    return value_as_scalar(condition, &known)
               ? run_if_side(&fork, visit->scope->place, known != 0, visit->out)
               : emit_if(&fork, visit->scope->place, condition, visit->out);
}

static bool run_case_side(const struct fork *fork, struct place *place, bool side,
                          struct item **results);

/* Halves the branches until one is left. */
static bool run_cases(const struct fork *fork, struct place *place, struct item **results)
{
    struct visit *visit = fork->visit;
    struct builder *builder = &place->frame.builder;
    if (fork->end - fork->first == 1)
        return call_branch(
            visit, place,
            find_function(visit->reader,
                          tf_list(&visit->node, "branches")->func[fork->first]->name),
            results);
    struct value *index =
        place_capture(visit->reader, place, fork->chooser->place, fork->chooser->value);
    struct value *is_low = emit(builder, "Less", index,
                                emit_scalar_like(builder, index, (fork->first + fork->end) >> 1));
    double known;
    return value_as_scalar(is_low, &known) ? run_case_side(fork, place, known != 0, results)
                                           : emit_if(fork, place, is_low, results);
}

static bool run_case_side(const struct fork *fork, struct place *place, bool side,
                          struct item **results)
{
    struct fork half = *fork;
    *(side ? &half.end : &half.first) = (fork->first + fork->end) >> 1;
    return run_cases(&half, place, results);
}

/* An index out of range takes the last branch. */
static bool run_case(struct visit *visit)
{
    struct builder *builder = visit->node.builder;
    int count = (int)tf_list(&visit->node, "branches")->n_func;
    if (count == 0)
        return reader_fail(visit->reader, "it has no branches");
    struct value *index = choice_of(visit);
    index =
        emit(builder, "Where", emit(builder, "Less", index, emit_scalar_like(builder, index, 0)),
             emit_scalar_like(builder, index, count), index);
    struct fork fork = {visit, run_case_side, item_of(visit->reader, visit->scope->place, index), 0,
                        count};
    return run_cases(&fork, visit->scope->place, visit->out);
}

/* ---- Switch and Merge ------------------------------------------------------------------------ */

/* Whether a predicate is known, for good or by assumption, and what it then is. */
static bool is_decided(const struct visit *visit, struct value *predicate, bool *side)
{
    double known;
    for (const struct assumption *made = visit->scope->assumption; made; made = made->outer)
        if (made->predicate == predicate) {
            *side = made->side;
            return true;
        }
    bool is_known = value_as_scalar(predicate, &known);
    *side = is_known && known != 0;
    return is_known;
}

/* What is left of `data` on one side of a predicate, which is a value of `place`. */
static struct item *steer(const struct visit *visit, struct item *data, struct place *place,
                          struct value *predicate, bool side)
{
    bool taken, is_known = is_decided(visit, predicate, &taken);
    if (data->kind >= ITEM_UNDECIDED || (is_known && taken == side))
        return data;
    return item_new(visit->reader, (struct item){is_known ? ITEM_DEAD : ITEM_UNDECIDED, place,
                                                 predicate, .side = side});
}

/* Folds what steers a Switch in its own graph, so that all its Switches see one value. */
static struct item *find_chooser(struct visit *visit)
{
    struct item *chooser = visit->in[1];
    if (chooser->resource && !(chooser = variable_content(visit->reader, chooser)))
        return NULL;
    item_tensor(visit->reader, visit->scope->place, chooser);
    if (visit->node.builder->failed)
        return NULL;
    chooser->value = tf_fold(&chooser->place->frame.builder, chooser->value);
    return chooser;
}

static bool run_switch(struct visit *visit)
{
    const struct item *chooser = find_chooser(visit);
    for (int side = 0; chooser && side < 2; side++)
        visit->out[side] = steer(visit, visit->in[0], chooser->place, chooser->value, side);
    return chooser;
}

/* What freezing makes of a Case. It is a chain of Switches, on whether the index is 0, 1, ... */
static bool run_switch_n(struct visit *visit)
{
    struct item *chooser = find_chooser(visit), *rest = visit->in[0];
    int last = visit->node.output_count - 1;
    if (!chooser)
        return false;
    if (chooser->value->tensor.dtype != DTYPE_I32 || last < 0)
        return reader_fail(visit->reader, "it needs an index of INT32, and an output");
    struct builder builder = {chooser->place->frame.builder.graph, NULL, visit->node.builder->name,
                              visit->reader->error};
    for (int i = 0; i < last; i++) {
        if (i == chooser->choice_count) {
            chooser->choices =
                arena_grow(visit->node.arena, chooser->choices, i, sizeof *chooser->choices);
            chooser->choices[chooser->choice_count++] =
                emit(&builder, "Equal", chooser->value, emit_scalar(&builder, DTYPE_I32, i));
        }
        visit->out[i] = steer(visit, rest, chooser->place, chooser->choices[i], true);
        rest = steer(visit, rest, chooser->place, chooser->choices[i], false);
    }
    visit->out[last] = rest;
    return !builder.failed;
}

/* Runs again all that was undecided, up to and with the Merge. */
static bool run_merge_side(const struct fork *fork, struct place *place, bool side,
                           struct item **results)
{
    struct scope *scope = fork->visit->scope;
    struct step *merge = fork->visit->step;
    struct assumption assumption = {place, fork->chooser->value, side};
    bool ok = scope_assume(scope, &assumption);
    scope_set(scope, merge, (struct outcome){STEP_UNSEEN});
    for (int i = 0; ok && i < merge->output_count; i++)
        ok = (results[i] = scope_run(scope, (struct edge){merge, i}));
    scope_retract(scope);
    return ok;
}

static bool run_merge(struct visit *visit)
{
    struct item *undecided = NULL;
    int alive = -1;
    bool is_forked = false;
    for (int i = visit->node.input_count; i-- > 0;) {
        struct item *item = visit->in[i];
        if (item->kind < ITEM_UNDECIDED)
            alive = i;
        if (item->kind != ITEM_UNDECIDED)
            continue;
        is_forked |=
            undecided && (undecided->value != item->value || undecided->side != item->side);
        undecided = item;
    }
    if (alive >= 0) {
        visit->out[0] = visit->in[alive];
        return visit_give(visit, 1, emit_scalar(visit->node.builder, DTYPE_I32, alive));
    }
    if (!is_forked) {
        visit->all = undecided ?: visit->in[0];
        return true;
    }
    struct place *place = visit->scope->place;
    return emit_if(&(struct fork){visit, run_merge_side, undecided}, place,
                   place_capture(visit->reader, place, undecided->place, undecided->value),
                   visit->out);
}

const struct builtin BRANCH_BUILTINS[] = {
    {"If StatelessIf", run_if, 1, TAKES_STAND_INS, "output*Tout"},
    {"Case StatelessCase", run_case, 1, TAKES_STAND_INS, "output*Tout"},
    {"Switch RefSwitch", run_switch, 2, .outputs = "output_false output_true"},
    {"_SwitchN", run_switch_n, 2, .outputs = "outputs*num_outs"},
    {"Merge RefMerge", run_merge, 1, TAKES_DEAD, "output value_index"},
    {0},
};
