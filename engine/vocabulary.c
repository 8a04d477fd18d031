#include "engine/vocabulary.h"

#include <unictype.h>
#include <unistr.h>

/* ---- Strings with white space around them ---------------------------------------------------- */

static void note_string(struct span string, struct model_info *info, struct arena *arena)
{
    const uint8_t *start = (const uint8_t *)string.data;
    ucs4_t first, last;
    if (string.size == 0)
        return;
    u8_mbtouc(&first, start, string.size);
    if (!uc_is_property_white_space(first) &&
        !(u8_prev(&last, start + string.size, start) && uc_is_property_white_space(last)))
        return;
    struct span *all =
        arena_grow(arena, (void *)info->padded_strings, info->padded_string_count, sizeof *all);
    all[info->padded_string_count++] = string;
    info->padded_strings = all;
}

static void note_tensor(const struct tensor *tensor, struct model_info *info, struct arena *arena)
{
    const struct span *strings = tensor->dtype == DTYPE_BYTES ? tensor->data : NULL;
    for (int64_t i = 0; strings && i < tensor_count(tensor); i++)
        note_string(strings[i], info, arena);
}

static void note_graph(const struct graph *graph, struct model_info *info)
{
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i]->user_count > 0)
            note_tensor(&graph->values[i]->tensor, info, graph->arena);
    graph_each_node(node, graph) {
        for (int a = 0; a < node->attr_count; a++) {
            const struct attr *attr = &node->attrs[a];
            if (attr->kind == ATTR_KIND_STRING)
                note_string(span_of(attr->s), info, graph->arena);
            else if (attr->kind == ATTR_KIND_TENSOR)
                note_tensor(attr->tensor, info, graph->arena);
            else if (attr->kind == ATTR_KIND_GRAPH)
                note_graph(attr->graph, info);
            for (int i = 0; attr->kind == ATTR_KIND_STRINGS && i < attr->count; i++)
                note_string(span_of(attr->strings[i]), info, graph->arena);
        }
    }
}

/* ---- Free text ------------------------------------------------------------------------------- */

enum { LOOKED_UP = 1, TAKEN_APART = 2 };

static bool has_strings(const struct value *value)
{
    return value && (value->tensor.dtype == DTYPE_BYTES || value->item_dtype == DTYPE_BYTES);
}

static uint8_t *find_fates(const struct graph *graph);

/* What becomes of the strings that go into a node, there or further on. */
static int fate_in(const struct node *node, const uint8_t *fates)
{
    if (node_is(node, "Find"))
        return LOOKED_UP;
    if (node_is_any(node, "SplitText", "SplitFields", "Substring", "StringLength", "DecodeRaw",
                    "Hash"))
        return TAKEN_APART;
    int fate = 0;
    for (int i = 0; i < node->output_count; i++)
        fate |= node->outputs[i] ? fates[node->outputs[i]->id] : 0;
    for (int a = 0; a < node->attr_count; a++) {
        const struct graph *inner =
            node->attrs[a].kind == ATTR_KIND_GRAPH ? node->attrs[a].graph : NULL;
        const uint8_t *inner_fates = inner ? find_fates(inner) : NULL;
        for (int i = 0; inner && i < inner->input_count; i++)
            fate |= inner_fates[inner->inputs[i]->id];
    }
    return fate;
}

/* One for each value. */
static uint8_t *find_fates(const struct graph *graph)
{
    uint8_t *fates = arena_new(graph->arena, uint8_t, graph->value_count);
    graph_each_node_reversed(node, graph) {
        int fate = fate_in(node, fates);
        for (int i = 0; fate && i < node->input_count; i++)
            if (has_strings(node->inputs[i]))
                fates[node->inputs[i]->id] |= fate;
    }
    return fates;
}

void vocabulary_describe(const struct graph *graph, struct model_info *info)
{
    struct port *ports = (struct port *)info->inputs;
    const uint8_t *fates = NULL;
    for (int i = 0; i < info->input_count; i++) {
        if (ports[i].dtype != DTYPE_BYTES)
            continue;
        fates = fates ?: find_fates(graph);
        ports[i].is_free_text = fates[graph->inputs[i]->id] == TAKEN_APART;
    }
    if (fates)
        note_graph(graph, info);
}
