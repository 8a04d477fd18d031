#include "engine/graph/origin.h"

#include <stdlib.h>
#include <string.h>

struct origin {
    const char *name;
    int place; /* in the imported graph */
    struct origin *next;
};

void origins_mark(struct graph *graph)
{
    int place = 0;
    graph_each_node(node, graph) {
        node->first_origin = node->last_origin = arena_new(graph->arena, struct origin, 1);
        *node->first_origin = (struct origin){node->name, place++};
    }
    for (struct graph *child = graph->first_child; child; child = child->next_sibling)
        origins_mark(child);
}

/* Shortens the line as it goes, since many values may lead into one. */
static struct node *living_heir(struct node *heir)
{
    for (; heir && heir->is_removed; heir = heir->heir)
        if (heir->heir && heir->heir->is_removed)
            heir->heir = heir->heir->heir;
    return heir;
}

static struct node *find_heir(const struct node *node)
{
    for (int i = 0; i < node->output_count; i++) {
        struct node *heir = node->outputs[i] ? living_heir(node->outputs[i]->heir) : NULL;
        if (heir)
            return heir;
    }
    return NULL;
}

void origins_bequeath(struct node *node)
{
    node->is_removed = true;
    struct node *heir = node->heir = find_heir(node);
    if (!heir || !node->first_origin)
        return;
    *(heir->first_origin ? &heir->last_origin->next : &heir->first_origin) = node->first_origin;
    heir->last_origin = node->last_origin;
}

static int compare_places(const void *a, const void *b)
{
    return ((const struct origin *)a)->place - ((const struct origin *)b)->place;
}

static const char *const *list_names(const struct graph *graph, const struct node *node)
{
    int count = 0;
    bool has_own = false;
    for (const struct origin *origin = node->first_origin; origin; origin = origin->next) {
        count++;
        has_own |= strcmp(origin->name, node->name) == 0;
    }
    struct origin *sorted = arena_new(graph->arena, struct origin, count + 1), *end = sorted;
    for (const struct origin *origin = node->first_origin; origin; origin = origin->next)
        *end++ = *origin;
    /* A pass made it, as a step on the way to the node that it is named after. */
    if (!has_own)
        *end++ = (struct origin){node->name, -1};
    qsort(sorted, end - sorted, sizeof *sorted, compare_places);

    /* The nodes that one operator was lowered to are neighbours, and have its name. */
    const char **names = arena_new(graph->arena, const char *, count + 2), **name = names;
    for (const struct origin *origin = sorted; origin < end; origin++)
        if (name == names || strcmp(name[-1], origin->name) != 0)
            *name++ = origin->name;
    return names;
}

void origins_settle(struct graph *graph)
{
    graph_each_node(node, graph)
        node->origins = list_names(graph, node);
    for (struct graph *child = graph->first_child; child; child = child->next_sibling)
        origins_settle(child);
}
