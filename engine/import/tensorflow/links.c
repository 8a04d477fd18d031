/* Turns names into steps and edges. Only the nodes that are reached get a step. */
#include "engine/import/tensorflow/reader.h"

/* ---- Outputs --------------------------------------------------------------------------------- */

static int list_length(const Tf__Node *proto, struct span attribute)
{
    const Tf__Attr *attr = tf_attr(proto, strndupa(attribute.data, attribute.size));
    int64_t length = !attr ? 0 : attr->list ? (int64_t)attr->list->n_type : attr->i;
    return (int)clamp_i64(length, 0, MAX_OUTPUTS);
}

/* Where the outputs of a name start, or -1; for NULL, how many there are in all. */
static int find_outputs(const Tf__Node *proto, const char *outputs, const char *name, int *count)
{
    int start = 0;
    for (const char *word = outputs; *word; word += strcspn(word, " "), word += *word == ' ') {
        size_t length = strcspn(word, " "), name_length = strcspn(word, "* ");
        *count = name_length == length
                     ? 1
                     : list_length(proto, span_after((struct span){word, length}, name_length + 1));
        if (name && span_is((struct span){word, name_length}, name))
            return start;
        start += *count;
    }
    return name ? -1 : start;
}

/* The place of a named output among all of a step's, or -1. */
static int place_output(struct reader *reader, const struct step *step, struct reference reference)
{
    const struct body *callee =
        step->builtin == &CALL_BY_NAME ? map_get(&reader->functions, step->proto->op) : NULL;
    const char *outputs = step->builtin ? step->builtin->outputs
                          : step->op    ? step->op->outputs
                                        : NULL;
    for (int i = 0; callee && reference.output_name && i < step->output_count; i++)
        if (strcmp(callee->function->header->outputs[i]->name, reference.output_name) == 0)
            return i;
    int count = step->output_count, start = 0;
    if (reference.output_name && outputs && strchr(outputs, ' '))
        start = find_outputs(step->proto, outputs, reference.output_name, &count);
    return start >= 0 && reference.index < count ? start + reference.index : -1;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

bool has_word(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = words; length && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

/* What the reader knows of an operator's name. */
struct kind {
    const struct builtin *builtin;
    const struct tf_op *op;
};

static const struct kind *find_kind(struct reader *reader, const char *name)
{
    static const struct builtin *const tables[] = {PLUMBING_BUILTINS, BRANCH_BUILTINS,
                                                   LOOP_BUILTINS, LIST_BUILTINS, STATE_BUILTINS};
    struct kind *kind = map_get(&reader->kinds, name);
    if (kind)
        return kind;
    kind = arena_new(reader->arena, struct kind, 1);
    map_put(&reader->kinds, reader->arena, name, kind);
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const struct builtin *builtin = tables[i]; builtin->names; builtin++)
            if (has_word(builtin->names, name))
                kind->builtin = builtin;
    kind->op = kind->builtin ? NULL : tf_find_op(name);
    if (!kind->builtin && !kind->op && map_get(&reader->functions, name))
        kind->builtin = &CALL_BY_NAME;
    return kind;
}

int count_outputs(struct reader *reader, const Tf__Node *proto)
{
    const struct kind *kind = find_kind(reader, proto->op);
    if (kind->builtin == &CALL_BY_NAME) {
        const struct body *callee = map_get(&reader->functions, proto->op);
        return (int)callee->function->header->n_outputs;
    }
    const char *outputs = kind->builtin ? kind->builtin->outputs
                          : kind->op    ? kind->op->outputs
                                        : NULL;
    return outputs ? find_outputs(proto, outputs, NULL, &(int){0}) : 1;
}

bool step_is(const struct step *step, const char *op)
{
    const char *name = step ? step->proto->op : "";
    return strcmp(strncmp(name, "Ref", 3) == 0 ? name + 3 : name, op) == 0;
}

static struct step *reach(struct scope *scope, Tf__Node **node)
{
    struct reader *reader = scope->reader;
    struct step **slot = &scope->steps[node - scope->body->nodes];
    if (*slot)
        return *slot;
    const Tf__Node *proto = *node;
    const struct kind *kind = find_kind(reader, proto->op);
    int output_count = count_outputs(reader, proto);
    if (!reader_spend(reader, 1 + (int64_t)proto->n_inputs + output_count))
        return NULL;
    struct step *step = *slot = arena_new(reader->arena, struct step, 1);
    *step = (struct step){proto,
                          kind->op,
                          kind->builtin,
                          .output_count = output_count,
                          .is_used = arena_new(reader->arena, bool, output_count),
                          arena_new(reader->arena, bool, output_count)};
    scope->reached = arena_grow(reader->arena, scope->reached, scope->reached_count, sizeof step);
    scope->reached[scope->reached_count++] = step;
    return step;
}

static bool link_edge(struct scope *scope, const char *name, struct edge *edge)
{
    struct reader *reader = scope->reader;
    struct reference reference = parse_reference(reader->arena, name);
    int argument = reference.output_name ? -1 : body_find_argument(scope->body, reference.node);
    Tf__Node **node = map_get(&scope->body->by_name, reference.node);
    *edge = (struct edge){NULL, reference.index};
    if (argument >= 0 && !(node && reference.index == CONTROL))
        edge->given = scope->arguments[argument];
    else if (scope->feeds && scope->feeds->count > 0)
        edge->given = map_get(scope->feeds, feed_key(reader->arena, reference));
    if (edge->given)
        return true;
    if (!node)
        return reader_fail(reader, "'%s' is used, but no node makes it", name);
    struct step *step = edge->step = reach(scope, node);
    if (!step || reference.index == CONTROL || !(step->op || step->builtin))
        return step;
    if ((edge->output = place_output(reader, step, reference)) >= 0)
        step->is_used[edge->output] = true;
    else
        edge->output = step->output_count; /* it may be one that only a refused node has */
    return true;
}

static bool is_read(const struct step *step, size_t input)
{
    enum builtin_flags flags = step->builtin ? step->builtin->flags : 0;
    return !(flags & READS_NO_INPUTS) && !(flags & (input ? READS_FIRST_INPUT : SKIPS_FIRST_INPUT));
}

static bool link_step(struct scope *scope, struct step *step)
{
    const Tf__Node *proto = step->proto;
    step->edges = arena_new(scope->reader->arena, struct edge, proto->n_inputs);
    for (size_t i = 0; i < proto->n_inputs; i++) {
        bool is_data = proto->inputs[i][0] != '^';
        if (is_data && step->input_count < step->edge_count)
            return reader_fail(scope->reader, "node '%s' has an input after a control input",
                               proto->name);
        struct edge *edge = &step->edges[step->edge_count++];
        step->input_count += is_data;
        if (is_data && !is_read(step, i))
            edge->given = item_new(scope->reader, (struct item){ITEM_RESOURCE});
        else if (!link_edge(scope, proto->inputs[i], edge))
            return false;
    }
    return true;
}

bool scope_start(struct scope *scope)
{
    if (!reader_spend(scope->reader, 1 + (int64_t)scope->body->node_count))
        return false;
    scope->steps = arena_new(scope->reader->arena, struct step *, scope->body->node_count);
    return true;
}

bool scope_link(struct scope *scope, const char *name, struct edge *edge)
{
    int next = scope->reached_count;
    if (!link_edge(scope, name, edge))
        return false;
    scope->roots = arena_grow(scope->reader->arena, scope->roots, scope->root_count, sizeof *edge);
    scope->roots[scope->root_count++] = *edge;
    for (; next < scope->reached_count; next++)
        if (!link_step(scope, scope->reached[next]))
            return false;
    return true;
}
