/* The graph and its functions, and the names of the tensors in them. */
#include "engine/import/tensorflow/reader.h"

#include <stdlib.h>

/* Work is counted in nodes, edges and outputs. A file may do this many times what it has. */
enum { WORK_AT_LEAST = 1000000, WORK_PER_NODE = 64 };

static bool index_body(struct reader *reader, struct body *body)
{
    struct arena *arena = reader->arena;
    for (size_t i = 0; i < body->node_count; i++) {
        if (map_get(&body->by_name, body->nodes[i]->name))
            return reader_fail(reader, "two nodes are named '%s'", body->nodes[i]->name);
        map_put(&body->by_name, arena, body->nodes[i]->name, &body->nodes[i]);
    }
    const Tf__Function *function = body->function;
    for (size_t i = 0; function && i < function->header->n_inputs; i++)
        map_put(&body->argument_by_name, arena, function->header->inputs[i]->name,
                &function->header->inputs[i]);
    for (size_t i = 0; function && i < function->n_results; i++)
        map_put(&body->result_by_name, arena, function->results[i]->key,
                function->results[i]->value);
    return true;
}

bool reader_start(struct reader *reader, struct import *import, const Tf__Graph *proto)
{
    *reader = (struct reader){import,
                              &import->arena,
                              import->error,
                              proto,
                              {NULL, proto->nodes, proto->n_nodes},
                              .top.frame.builder = {import->graph, .error = import->error},
                              .phase = PHASE_SERVE};
    size_t node_count = proto->n_nodes;
    for (size_t i = 0; proto->library && i < proto->library->n_functions; i++) {
        const Tf__Function *function = proto->library->functions[i];
        if (!function->header)
            continue;
        struct body *body = arena_new(reader->arena, struct body, 1);
        *body = (struct body){function, function->nodes, function->n_nodes};
        map_put(&reader->functions, reader->arena, function->header->name, body);
        node_count += function->n_nodes;
    }
    reader->work_left = WORK_AT_LEAST + WORK_PER_NODE * (int64_t)node_count;
    return index_body(reader, &reader->graph);
}

bool reader_spend(struct reader *reader, int64_t work)
{
    reader->work_left -= work;
    return reader->work_left >= 0 ||
           error_fail(reader->error, ERROR_LIMIT, "the model expands to too many nodes");
}

const struct body *find_function(struct reader *reader, const char *name)
{
    struct body *body = map_get(&reader->functions, name);
    if (!body) {
        reader_fail(reader, "the file has no function '%s'", name);
        return NULL;
    }
    bool is_indexed =
        body->by_name.count || body->argument_by_name.count || body->result_by_name.count;
    return is_indexed || index_body(reader, body) ? body : NULL;
}

const char *function_result(const struct body *function, size_t index)
{
    const Tf__Header *header = function->function->header;
    return index < header->n_outputs
               ? map_get(&function->result_by_name, header->outputs[index]->name)
               : NULL;
}

const Tf__Node *body_find(const struct body *body, const char *name)
{
    Tf__Node **found = map_get(&body->by_name, name);
    return found ? *found : NULL;
}

int body_find_argument(const struct body *body, const char *name)
{
    Tf__Argument **found = map_get(&body->argument_by_name, name);
    return found ? (int)(found - body->function->header->inputs) : -1;
}

struct reference parse_reference(struct arena *arena, const char *name)
{
    if (*name == '^')
        return (struct reference){name + 1, NULL, CONTROL};
    const char *first = strchr(name, ':'), *last = strrchr(name, ':');
    if (!first)
        return (struct reference){name};
    bool has_index = isdigit((unsigned char)last[1]);
    const char *end = has_index ? last : name + strlen(name);
    return (struct reference){arena_copy(arena, name, first - name),
                              end > first ? arena_copy(arena, first + 1, end - first - 1) : NULL,
                              has_index ? (int)min_i64(strtoll(last + 1, NULL, 10), MAX_OUTPUTS)
                                        : 0};
}

const char *skip_identities(struct reader *reader, const struct body *function, const char *name)
{
    enum { MOST_IDENTITIES = 16 };
    for (int i = 0; i < MOST_IDENTITIES && body_find_argument(function, name) < 0; i++) {
        const Tf__Node *node = body_find(function, parse_reference(reader->arena, name).node);
        if (!node || strcmp(node->op, "Identity") != 0 || node->n_inputs == 0)
            break;
        name = node->inputs[0];
    }
    return name;
}

int function_trace_argument(struct reader *reader, const struct body *function, const char *name)
{
    return name ? body_find_argument(function, skip_identities(reader, function, name)) : -1;
}

const char *feed_key(struct arena *arena, struct reference reference)
{
    return arena_printf(arena, "%s:%d", reference.node, (int)max_i64(reference.index, 0));
}
