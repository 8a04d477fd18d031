#include "engine/graph/conform.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Inputs and outputs ---------------------------------------------------------------------- */

enum { MAX_SLOTS = 20, MAX_NAME_BYTES = 48 };

/* One side of a signature. */
struct side {
    int count;
    bool variadic;
    struct slot {
        const char *word;
        bool optional;
    } slots[MAX_SLOTS];
    int internal_count; /* of the last slots, which have a `~` */
};

static void read_side(const char *text, struct side *side)
{
    *side = (struct side){.slots = {{""}}};
    while (*(text += strspn(text, " ")) && *text != '-') {
        struct slot *slot = &side->slots[side->count++];
        side->internal_count += *text == '~';
        text += *text == '~';
        *slot = (struct slot){text};
        for (; *text && *text != ' '; text++) {
            slot->optional |= *text == '?';
            side->variadic |= *text == '*';
        }
    }
}

static void read_sides(const struct op *op, struct side *inputs, struct side *outputs)
{
    read_side(op->signature, inputs);
    read_side(strchr(op->signature, '>') + 1, outputs);
}

static const struct slot *slot_at(const struct side *side, int index)
{
    return &side->slots[clamp_i64(side->count - 1, 0, index)];
}

static bool pad(struct graph *graph, const struct side *side, bool is_from_file,
                struct value ***values, int *count, const char *noun, struct error *error)
{
    int most = side->count - (is_from_file ? side->internal_count : 0);
    while (!side->variadic && *count > most && !(*values)[*count - 1])
        --*count;
    if (!side->variadic && *count > most)
        return error_fail(error, ERROR_INVALID, "it has %d %ss, and takes at most %d", *count, noun,
                          most);
    int least = side->count - (side->variadic && slot_at(side, side->count)->optional);
    if (*count < least) {
        struct value **padded = arena_new(graph->arena, struct value *, least);
        *values = memcpy(padded, *values, *count * sizeof *padded);
        *count = least;
    }
    return true;
}

static uint32_t allowed_types(const struct op *op, char letter)
{
    switch (letter) {
    case 'b': return DTYPES(BOOL);
    case 'f': return DTYPES(F32);
    case 'w': return DTYPES(I32);
    case 'l': return DTYPES(I64);
    case 'i': return DTYPES(I32) | DTYPES(I64);
    case 's': return DTYPES(BYTES);
    case 'q': return DTYPES(SEQUENCE);
    case 't': return DTYPES_TENSOR;
    case 'x': return DTYPES_TENSOR | DTYPES(SEQUENCE);
    case 'T':
    case 'U':
    case 'V': return op->types[letter - 'T'] ? op->types[letter - 'T'] : DTYPES_PLAIN;
    default: return DTYPES_PLAIN;
    }
}

static bool is_variable(char letter)
{
    return letter >= 'T' && letter <= 'V';
}

static bool named_type(const struct call *call, const char *word, enum dtype *dtype)
{
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 1, " ?*"), word + 1);
    int64_t number = attr_int(call->node, name);
    if (number != 0 && !dtype_in(number, DTYPES_PLAIN | (call->node->op->types[0] & DTYPES(BYTES))))
        return error_fail(call->error, ERROR_UNSUPPORTED,
                          "'%s' names the type %s; export with standard number types", name,
                          dtype_foreign_name(number));
    *dtype = (enum dtype)number;
    return true;
}

static bool refuse_type(const struct call *call, int input, enum dtype dtype)
{
    if (dtype != DTYPE_BYTES)
        return call_fail(call, "input %d cannot be %s", input, dtype_name(dtype));
    return error_fail(call->error, ERROR_UNSUPPORTED,
                      "the type STRING is not supported for input %d; move that step to the client",
                      input);
}

bool conform_types(const struct call *call)
{
    const struct node *node = call->node;
    struct side inputs, outputs;
    read_sides(node->op, &inputs, &outputs);

    enum dtype bound[3] = {0};
    for (int i = 0; i < node->input_count; i++) {
        const struct slot *slot = slot_at(&inputs, i);
        if (!call->in[i] && !slot->optional)
            return call_fail(call, "input %d is missing", i);
        enum dtype dtype = call->in[i] ? call->in[i]->dtype : DTYPE_NONE;
        if (dtype == DTYPE_NONE)
            continue;
        if (!dtype_in(dtype, allowed_types(node->op, *slot->word)))
            return refuse_type(call, i, dtype);
        if (!is_variable(*slot->word))
            continue;
        enum dtype *variable = &bound[*slot->word - 'T'];
        if (*variable && *variable != dtype)
            return call_fail(call, "input %d is %s, but must be %s like an earlier one", i,
                             dtype_name(dtype), dtype_name(*variable));
        *variable = dtype;
    }

    for (int i = 0; i < node->output_count; i++) {
        const char *word = slot_at(&outputs, i)->word;
        uint32_t types = allowed_types(node->op, *word);
        enum dtype *dtype = &call->out[i]->dtype;
        if (is_variable(*word))
            *dtype = bound[*word - 'T'];
        else
            *dtype = types & (types - 1) ? DTYPE_NONE : (enum dtype)__builtin_ctz(types);
        if (*word == '@' && !named_type(call, word, dtype))
            return false;
    }
    return true;
}

/* ---- Attributes ------------------------------------------------------------------------------ */

struct declaration {
    char name[MAX_NAME_BYTES];
    enum attr_kind kind;
    const char *values; /* after the '=', up to a space */
    bool required, internal;
    int input; /* that it moves to, or -1 */
};

static bool next_declaration(const char **text, struct declaration *declaration)
{
    const char *word = *text ? *text + strspn(*text, " ") : "";
    if (!*word)
        return false;
    bool internal = *word == '~';
    word += internal;
    const char *colon = strchr(word, ':'), *end = word + strcspn(word, " ");
    const char *arrow = memchr(word, '>', end - word);
    *declaration = (struct declaration){
        .kind = colon[1],
        .values = colon[2] == '=' ? colon + 3 : NULL,
        .required = memchr(word, '!', end - word) != NULL,
        .internal = internal,
        .input = arrow ? (int)strtol(arrow + 1, NULL, 10) : -1,
    };
    memcpy(declaration->name, word, colon - word);
    *text = end;
    return true;
}

static bool find_declaration(const struct op *op, const char *name, struct declaration *declaration)
{
    for (const char *text = op->attributes; next_declaration(&text, declaration);)
        if (strcmp(declaration->name, name) == 0)
            return true;
    return false;
}

int conform_choice(const struct op *op, const char *attr_name, const char *choice)
{
    struct declaration declaration;
    if (!find_declaration(op, attr_name, &declaration) || !declaration.values)
        return 0;
    const char *text = declaration.values;
    for (int index = 0;; index++) {
        size_t length = strcspn(text, "| ");
        if (length == strlen(choice) && strncmp(text, choice, length) == 0)
            return index;
        if (text[length] != '|')
            return -1;
        text += length + 1;
    }
}

bool conform_refuse_attribute(struct error *error, const char *name)
{
    return error_fail(error, ERROR_UNSUPPORTED, "the attribute '%s' is unknown; export without it",
                      name);
}

static bool check_attr(const struct op *op, const struct attr *attr, bool is_from_file,
                       struct error *error)
{
    struct declaration declaration;
    if (!find_declaration(op, attr->name, &declaration) || (declaration.internal && is_from_file))
        return conform_refuse_attribute(error, attr->name);
    if (attr->kind != declaration.kind)
        return error_fail(error, ERROR_INVALID, "the attribute '%s' is of the wrong kind",
                          attr->name);
    if (attr->kind == ATTR_KIND_STRING && attr->i < 0)
        return error_fail(error, ERROR_UNSUPPORTED, "'%s' is \"%s\"; export with one of %.*s",
                          attr->name, attr->s, (int)strcspn(declaration.values, " "),
                          declaration.values);
    return true;
}

static void set_default(struct graph *graph, struct node *node, const struct declaration *declared)
{
    struct attr attr = {declared->name, declared->kind, .is_default = true};
    const char *text = declared->values;
    if (attr.kind == ATTR_KIND_INT)
        attr.i = strtoll(text, NULL, 10);
    else if (attr.kind == ATTR_KIND_FLOAT)
        attr.f = strtof(text, NULL);
    else
        attr.s = arena_copy(graph->arena, text, strcspn(text, "| "));
    attr_set(graph, node, attr);
}

static bool move_to_input(struct graph *graph, struct node *node, const struct attr *attr,
                          int input, struct error *error)
{
    if (node->inputs[input]) {
        if (!attr->is_default)
            return error_fail(error, ERROR_INVALID, "'%s' is both an attribute and an input",
                              attr->name);
    } else if (attr->kind == ATTR_KIND_FLOAT && node->inputs[0]) {
        enum dtype dtype = node->inputs[0]->tensor.dtype;
        dtype = dtype_in(dtype, DTYPES_PLAIN) ? dtype : DTYPE_F32;
        node_set_input(graph, node, input, attr_to_constant(graph, attr, dtype));
    } else {
        node_set_input(graph, node, input, attr_to_constant(graph, attr, DTYPE_F32));
    }
    attr_remove(node, attr->name);
    return true;
}

bool conform_node(struct graph *graph, struct node *node, bool is_from_file, struct error *error)
{
    struct side inputs, outputs;
    read_sides(node->op, &inputs, &outputs);
    for (int i = 0; i < node->attr_count; i++)
        if (!check_attr(node->op, &node->attrs[i], is_from_file, error))
            return false;
    int given_count = node->input_count;
    if (!pad(graph, &inputs, is_from_file, &node->inputs, &node->input_count, "input", error) ||
        !pad(graph, &outputs, is_from_file, &node->outputs, &node->output_count, "output", error))
        return false;

    /* An input that was left out may be set later. */
    if (node->input_count > given_count)
        node->use_places = memcpy(arena_new(graph->arena, int, node->input_count), node->use_places,
                                  given_count * sizeof(int));

    /* Even a result that nothing uses has a place, so that operators need not ask. */
    for (int i = 0; i < node->output_count; i++)
        if (!node->outputs[i] && !slot_at(&outputs, i)->optional)
            node_add_output(graph, node, i);

    struct declaration declared;
    for (const char *text = node->op->attributes; next_declaration(&text, &declared);) {
        if (declared.values && !attr_find(node, declared.name))
            set_default(graph, node, &declared);
        const struct attr *attr = attr_find(node, declared.name);
        if (!attr && declared.required)
            return error_fail(error, ERROR_INVALID, "the attribute '%s' is missing", declared.name);
        if (attr && declared.input >= 0 && !move_to_input(graph, node, attr, declared.input, error))
            return false;
    }
    return true;
}
