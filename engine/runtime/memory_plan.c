/*
 * Each buffer takes the lowest gap that fits, which reuses the memory that is most likely to be in
 * the cache. Those alive form a treap by offset. A subtree knows its widest gap and its first
 * death, so that neither search looks at every buffer.
 */
#include "engine/runtime/memory_plan.h"

#include "engine/base/map.h"

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static int earlier_death(int wave, const struct lifetime *tree)
{
    return tree && tree->first_death < wave ? tree->first_death : wave;
}

static struct lifetime *join(struct lifetime *below, struct lifetime *root, struct lifetime *above)
{
    root->below = below;
    root->above = above;
    root->low = below ? below->low : root->offset;
    root->high = above ? above->high : root->end;
    root->widest_gap = larger(below ? larger(below->widest_gap, root->offset - below->high) : 0,
                              above ? larger(above->widest_gap, above->low - root->end) : 0);
    root->first_death = earlier_death(earlier_death(root->last_wave, below), above);
    return root;
}

static struct lifetime *merge(struct lifetime *below, struct lifetime *above)
{
    if (!below || !above)
        return below ? below : above;
    if (below->priority > above->priority)
        return join(below->below, below, merge(below->above, above));
    return join(merge(below, above->below), above, above->above);
}

static struct lifetime *insert(struct lifetime *tree, struct lifetime *new)
{
    if (!tree)
        return join(NULL, new, NULL);
    if (new->offset < tree->offset) {
        struct lifetime *below = insert(tree->below, new);
        return below->priority > tree->priority
                   ? join(below->below, below, join(below->above, tree, tree->above))
                   : join(below, tree, tree->above);
    }
    struct lifetime *above = insert(tree->above, new);
    return above->priority > tree->priority
               ? join(join(tree->below, tree, above->below), above, above->above)
               : join(tree->below, tree, above);
}

static struct lifetime *drop_dead(struct lifetime *tree, int wave)
{
    if (!tree || tree->first_death >= wave)
        return tree;
    struct lifetime *below = drop_dead(tree->below, wave), *above = drop_dead(tree->above, wave);
    return tree->last_wave < wave ? merge(below, above) : join(below, tree, above);
}

static size_t lowest_gap(const struct lifetime *tree, size_t size_bytes)
{
    size_t offset = 0;
    while (tree && tree->low - offset < size_bytes) {
        const struct lifetime *below = tree->below;
        if (below && below->widest_gap >= size_bytes) {
            tree = below;
        } else if (below && tree->offset - below->high >= size_bytes) {
            return below->high;
        } else {
            offset = tree->end;
            tree = tree->above;
        }
    }
    return offset;
}

size_t memory_plan(struct lifetime *const *lifetimes, int count, size_t alignment)
{
    size_t total = 0;
    struct lifetime *alive = NULL;
    for (int i = 0; i < count; i++) {
        struct lifetime *new = lifetimes[i];
        size_t size_bytes = (new->size_bytes + alignment - 1) & ~(alignment - 1);
        alive = drop_dead(alive, new->first_wave);
        new->offset = lowest_gap(alive, size_bytes);
        new->end = new->offset + size_bytes;
        new->priority = (uint32_t)hash_bytes(&i, sizeof i);
        total = larger(total, new->end);
        if (total > PTRDIFF_MAX)
            return SIZE_MAX;
        if (size_bytes > 0)
            alive = insert(alive, new);
    }
    return total;
}
