#include "engine/import/tensorflow/signatures.h"

#include <stdlib.h>
#include <unistr.h>

#define USUAL "serving_default"

enum { MAX_SIGNATURES = 256, MOST_WRAPPERS = 16 };

static bool is_served(const Tf__SignatureEntry *entry)
{
    return entry->value && strncmp(entry->key, "__", 2) != 0;
}

const Tf__Signature *find_signature(const Tf__MetaGraph *meta, const char *name)
{
    for (size_t i = meta->n_signatures; i-- > 0;)
        if (strcmp(meta->signatures[i]->key, name) == 0 && meta->signatures[i]->value)
            return meta->signatures[i]->value;
    return NULL;
}

static int order_names(const char *a, const char *b)
{
    return (strcmp(b, USUAL) == 0) - (strcmp(a, USUAL) == 0) ?: strcmp(a, b);
}

const char *default_signature(const Tf__MetaGraph *meta)
{
    const char *first = NULL;
    for (size_t i = 0; i < meta->n_signatures; i++)
        if (is_served(meta->signatures[i]) &&
            (!first || order_names(meta->signatures[i]->key, first) < 0))
            first = meta->signatures[i]->key;
    return first ?: "";
}

/* ---- Ports ----------------------------------------------------------------------------------- */

/* So that output_10 comes after output_9. */
static int compare_terminals(const void *a, const void *b)
{
    return strverscmp(((const struct terminal *)a)->name, ((const struct terminal *)b)->name);
}

/* Of two entries with one key, the later counts. */
static struct terminal *list_terminals(struct arena *arena, Tf__PortEntry **entries,
                                       size_t entry_count, const struct map *defaults, int *count)
{
    struct terminal *terminals = arena_new(arena, struct terminal, entry_count + 1);
    struct map seen = {0};
    for (size_t i = entry_count; i-- > 0;) {
        const char *key = entries[i]->key;
        if (!entries[i]->value || map_get(&seen, key))
            continue;
        map_put(&seen, arena, key, entries[i]);
        terminals[(*count)++] = (struct terminal){key, entries[i]->value->name, entries[i]->value,
                                                  map_get(defaults, key)};
    }
    qsort(terminals, *count, sizeof *terminals, compare_terminals);
    return terminals;
}

struct terminals signature_terminals(struct arena *arena, const Tf__Signature *signature)
{
    struct map defaults = {0};
    for (size_t i = 0; i < signature->n_defaults; i++)
        map_put(&defaults, arena, signature->defaults[i]->key, signature->defaults[i]->value);
    struct terminals all = {0};
    all.inputs =
        list_terminals(arena, signature->inputs, signature->n_inputs, &defaults, &all.input_count);
    all.outputs = list_terminals(arena, signature->outputs, signature->n_outputs, &(struct map){0},
                                 &all.output_count);
    return all;
}

static const struct declared_port *declare(struct reader *reader, const struct terminal *terminals,
                                           int count)
{
    struct declared_port *ports = arena_new(reader->arena, struct declared_port, count);
    for (int i = 0; i < count; i++) {
        struct builder builder = {.error = &(struct error){0}};
        enum dtype dtype = tf_dtype(&builder, terminals[i].declared->dtype);
        ports[i] = (struct declared_port){terminals[i].name, terminals[i].tensor,
                                          builder.failed ? DTYPE_NONE : dtype};
        ports[i].shape = tf_shape(&builder, terminals[i].declared->shape);
    }
    return ports;
}

/* ---- Telling that two are the same ----------------------------------------------------------- */

/* A result of a function, and what each argument is: an input of the signature, or a tensor. */
struct application {
    const struct body *function;
    const char **arguments;
    int result;
};

static int count_data_inputs(const Tf__Node *node)
{
    int count = 0;
    while ((size_t)count < node->n_inputs && node->inputs[count][0] != '^')
        count++;
    return count;
}

static const struct body *find_callee(struct reader *reader, const Tf__Node *node)
{
    const Tf__Attr *f = node && strstr(node->op, "PartitionedCall") ? tf_attr(node, "f") : NULL;
    const struct body *callee = f && f->func ? find_function(reader, f->func->name) : NULL;
    return callee && callee->function->header->n_inputs == (size_t)count_data_inputs(node) ? callee
                                                                                           : NULL;
}

/* Steps into the function that the present one calls, if it does nothing else. */
static bool unwrap(struct reader *reader, struct application *application)
{
    const struct body *wrapper = application->function;
    size_t others = 0;
    for (size_t i = 0; i < wrapper->node_count; i++)
        others += strcmp(wrapper->nodes[i]->op, "Identity") != 0 &&
                  strcmp(wrapper->nodes[i]->op, "NoOp") != 0;
    const char *result = function_result(wrapper, application->result);
    if (others != 1 || !result)
        return false;
    struct reference made =
        parse_reference(reader->arena, skip_identities(reader, wrapper, result));
    const Tf__Node *call = body_find(wrapper, made.node);
    const struct body *callee = made.output_name ? find_callee(reader, call) : NULL;
    if (!callee)
        return false;
    const char **arguments = arena_new(reader->arena, const char *, count_data_inputs(call));
    for (int i = 0; i < count_data_inputs(call); i++) {
        int argument = function_trace_argument(reader, wrapper, call->inputs[i]);
        if (argument < 0)
            return false;
        arguments[i] = application->arguments[argument];
    }
    *application = (struct application){callee, arguments, made.index};
    return true;
}

/* A string that can be told from its neighbours, whatever is in it. */
static const char *quoted(struct arena *arena, const char *text)
{
    return arena_printf(arena, "%zu:%s", strlen(text), text);
}

struct description {
    const char **parts;
    size_t count;
};

static void describe(struct arena *arena, struct description *description, const char *part)
{
    description->parts = arena_grow(arena, description->parts, description->count, sizeof part);
    description->parts[description->count++] = part;
}

/* A call on inputs, variables and constants; false for anything else. */
static bool describe_call(struct reader *reader, const struct map *fed, const char *tensor,
                          struct description *description)
{
    struct arena *arena = reader->arena;
    struct reference made = parse_reference(arena, tensor);
    const Tf__Node *call = body_find(&reader->graph, made.node);
    struct application application = {find_callee(reader, call), NULL, made.index};
    if (!application.function || made.index == CONTROL || map_get(fed, feed_key(arena, made)) ||
        call->n_inputs != (size_t)count_data_inputs(call) ||
        !reader_spend(reader, (int64_t)call->n_inputs))
        return false;
    application.arguments = arena_new(arena, const char *, call->n_inputs);
    for (size_t i = 0; i < call->n_inputs; i++) {
        struct reference given = parse_reference(arena, call->inputs[i]);
        const Tf__Node *source = body_find(&reader->graph, given.node);
        const char *key = feed_key(arena, given), *input = map_get(fed, key);
        if (!input && (!source || source->n_inputs > 0))
            return false;
        application.arguments[i] = input ? arena_printf(arena, "input %s", input) : key;
    }
    for (int i = 0; i < MOST_WRAPPERS && unwrap(reader, &application); i++)
        continue;
    const Tf__Header *header = application.function->function->header;
    describe(arena, description, arena_printf(arena, "%s(%d)", header->name, application.result));
    for (size_t i = 0; i < header->n_inputs; i++)
        describe(arena, description, application.arguments[i]);
    return true;
}

static const char *describe_port(struct reader *reader, const struct terminal *input)
{
    struct port port;
    if (!describe_input(reader, input, &port))
        return NULL;
    return arena_printf(reader->arena, "%s %d %s", quoted(reader->arena, input->name), port.dtype,
                        port.shape.rank == RANK_UNKNOWN ? "?" : shape_string(&port.shape));
}

/* Two signatures that have the same description give the same answers. It is empty if in doubt. */
static struct description describe_signature(struct reader *reader, const struct terminals *all)
{
    struct arena *arena = reader->arena;
    struct description description = {0};
    struct map fed = {0};
    for (int i = 0; i < all->input_count; i++) {
        const struct terminal *input = &all->inputs[i];
        const char *port = input->fallback ? NULL : describe_port(reader, input);
        if (!port)
            return (struct description){0};
        describe(arena, &description, port);
        map_put(&fed, arena, feed_key(arena, parse_reference(arena, input->tensor)),
                (char *)input->name);
    }
    bool needs_tensors = false;
    for (int i = 0; i < all->output_count; i++) {
        describe(arena, &description, arena_printf(arena, "output %s", all->outputs[i].name));
        if (!describe_call(reader, &fed, all->outputs[i].tensor, &description)) {
            describe(arena, &description, arena_printf(arena, "tensor %s", all->outputs[i].tensor));
            needs_tensors = true;
        }
    }
    for (int i = 0; needs_tensors && i < all->input_count; i++)
        describe(arena, &description, all->inputs[i].tensor);
    return description;
}

static bool are_same(struct description a, struct description b)
{
    for (size_t i = 0; a.count == b.count && i < a.count; i++)
        if (strcmp(a.parts[i], b.parts[i]) != 0)
            return false;
    return a.count == b.count && a.count > 0;
}

/* ---- The list -------------------------------------------------------------------------------- */

static int compare_names(const void *a, const void *b)
{
    return order_names(*(const char *const *)a, *(const char *const *)b);
}

static bool is_text(const char *name)
{
    return !u8_check((const uint8_t *)name, strlen(name));
}

static bool list_names(struct reader *reader, const Tf__MetaGraph *meta,
                       struct signature_list *list)
{
    if (meta->n_signatures > MAX_SIGNATURES)
        return error_fail(reader->error, ERROR_LIMIT,
                          "the model has %zu signatures, and the limit is %d", meta->n_signatures,
                          MAX_SIGNATURES);
    const char **names = arena_new(reader->arena, const char *, meta->n_signatures + 1);
    *list = (struct signature_list){0, names};
    for (size_t i = 0; i < meta->n_signatures; i++) {
        const Tf__SignatureEntry *entry = meta->signatures[i];
        if (!is_text(entry->key))
            return reader_fail(reader, "the name of a signature is not UTF-8");
        if (is_served(entry) && find_signature(meta, entry->key) == entry->value)
            names[list->count++] = entry->key;
    }
    qsort(names, list->count, sizeof *names, compare_names);
    return list->count > 0 ||
           reader_fail(reader,
                       "the model has no signature; save it with tf.saved_model.save(model, "
                       "path, signatures=...), or with Keras's model.export(path)");
}

bool list_signatures(struct reader *reader, const Tf__MetaGraph *meta, struct signature_list *list)
{
    if (!list_names(reader, meta, list))
        return false;
    struct signature_info *infos = arena_new(reader->arena, struct signature_info, list->count);
    struct description *descriptions = arena_new(reader->arena, struct description, list->count);
    list->infos = infos;
    for (int i = 0; i < list->count; i++) {
        const Tf__Signature *signature = find_signature(meta, list->names[i]);
        struct terminals all = signature_terminals(reader->arena, signature);
        infos[i] = (struct signature_info){i,
                                           signature->method,
                                           all.input_count,
                                           all.output_count,
                                           declare(reader, all.inputs, all.input_count),
                                           declare(reader, all.outputs, all.output_count)};
        descriptions[i] = describe_signature(reader, &all);
        for (int k = i; k-- > 0;)
            if (are_same(descriptions[k], descriptions[i]))
                infos[i].same_as = k;
    }
    return true;
}
