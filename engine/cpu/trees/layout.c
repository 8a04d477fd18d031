#include "engine/cpu/trees/layout.h"

#include "engine/ops/ml/forest.h"

#include <stdlib.h>

/* ---- Splits and leaves ----------------------------------------------------------------------- */

static struct column column_of(const struct split *split)
{
    return (struct column){split->feature, split->missing_side ? INT32_MAX : INT32_MIN};
}

static int compare_columns(const void *left, const void *right)
{
    const struct column *a = left, *b = right;
    if (a->feature != b->feature)
        return a->feature < b->feature ? -1 : 1;
    return (a->missing_key > b->missing_key) - (a->missing_key < b->missing_key);
}

/* `room` has a column for each split. */
static void list_columns(struct layout *layout, struct arena *arena, const struct split *splits,
                         int64_t count, struct column *room)
{
    for (int64_t i = 0; i < count; i++)
        room[i] = column_of(&splits[i]);
    qsort(room, count, sizeof *room, compare_columns);
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || compare_columns(&room[i], &room[layout->column_count - 1]) != 0)
            room[layout->column_count++] = room[i];
    layout->columns = arena_copy(arena, room, layout->column_count * sizeof *room);
}

static int32_t keyed_link(const struct layout *layout, int32_t link)
{
    return link_is_leaf(link) ? ~(int32_t)(~link * layout->leaf_width) : link;
}

/* Memory that is this node's alone, in place of a constant. NULL, with the error set, if short. */
static void *pack(struct preparation *preparation, int input, size_t size_bytes)
{
    const char *name =
        arena_printf(preparation->arena, "forest %p", (const void *)preparation->node);
    preparation->packed_inputs |= INPUT(input);
    return preparation_pack(preparation, input, name, size_bytes ?: 1, &(bool){0});
}

static bool pack_splits(struct preparation *preparation, struct layout *layout, int64_t count)
{
    struct value *const *in = preparation->node->inputs;
    const struct split *splits = in[FOREST_SPLITS]->tensor.data;
    const float *thresholds = in[FOREST_THRESHOLDS]->tensor.data;
    struct keyed_split *keyed = pack(preparation, FOREST_SPLITS, count * sizeof *keyed);
    if (!(layout->splits = keyed))
        return false;
    list_columns(layout, preparation->arena, splits, count, (struct column *)keyed);
    for (int64_t i = 0; i < count; i++) {
        struct column own = column_of(&splits[i]);
        const struct column *column =
            bsearch(&own, layout->columns, layout->column_count, sizeof own, compare_columns);
        keyed[i] = (struct keyed_split){
            (int32_t)(column - layout->columns),
            key_of(thresholds[i], INT32_MIN),
            {keyed_link(layout, splits[i].links[0]), keyed_link(layout, splits[i].links[1])}};
    }
    preparation->packed_inputs |= INPUT(FOREST_THRESHOLDS);
    return true;
}

static bool pack_weights(struct preparation *preparation, struct layout *layout)
{
    const struct tensor *targets = &preparation->node->inputs[FOREST_TARGETS]->tensor;
    const float *values = preparation->node->inputs[FOREST_WEIGHTS]->tensor.data;
    int64_t count = tensor_count(targets);
    struct weight *weights = pack(preparation, FOREST_WEIGHTS, count * sizeof *weights);
    for (int64_t i = 0; weights && i < count; i++)
        weights[i] = (struct weight){((const int32_t *)targets->data)[i], values[i]};
    preparation->packed_inputs |= INPUT(FOREST_TARGETS);
    return (layout->weights = weights) != NULL;
}

/* ---- Crowns ---------------------------------------------------------------------------------- */

/* A split is in one crown at most, and in one place of it, even if several links lead to it. */
enum claim { UNCLAIMED, CHOSEN, PLACED };

enum { MAX_CROWN_SPLITS = 255 };

struct crowning {
    const struct layout *layout;
    uint8_t *claims;
    int count, exit_count;
    struct placed_split {
        const struct keyed_split *split;
        int first_exit, end_exit; /* of its left side */
    } splits[MAX_CROWN_SPLITS];
    int32_t exits[MAX_CROWN_SPLITS + 1];
};

/*
 * Those nearest the root, which most rows pass. A split costs a vector of rows as much as a step
 * costs a few of them. A tree that fits whole saves more, as its leaves are then vectors too.
 */
static void choose_splits(const struct crowning *crowning, int32_t root)
{
    int lanes = crowning->layout->routines->lanes, count = 0;
    int32_t queue[2 * MAX_CROWN_SPLITS + 3] = {root}, chosen[MAX_CROWN_SPLITS + 1];
    for (int next = 0, end = 1; next < end && count < 16 * lanes; next++) {
        if (link_is_leaf(queue[next]) || crowning->claims[queue[next]] != UNCLAIMED)
            continue;
        crowning->claims[chosen[count++] = queue[next]] = CHOSEN;
        for (int side = 0; side < 2; side++)
            queue[end++] = crowning->layout->splits[queue[next]].links[side];
    }
    for (int i = 4 * lanes - 1; count == 16 * lanes && i < count; i++)
        crowning->claims[chosen[i]] = UNCLAIMED;
}

static void place_splits(struct crowning *crowning, int32_t link)
{
    if (link_is_leaf(link) || crowning->claims[link] != CHOSEN) {
        crowning->exits[crowning->exit_count++] = link;
        return;
    }
    crowning->claims[link] = PLACED;
    struct placed_split *placed = &crowning->splits[crowning->count++];
    *placed = (struct placed_split){&crowning->layout->splits[link], crowning->exit_count};
    place_splits(crowning, placed->split->links[0]);
    placed->end_exit = crowning->exit_count;
    place_splits(crowning, placed->split->links[1]);
}

/* The target of all exits, if they are leaves with one weight; else -1. Padding suits any. */
static int32_t find_sole_target(const struct crowning *crowning, int32_t padding)
{
    int32_t target = padding;
    for (int i = 0; i < crowning->exit_count; i++) {
        if (!link_is_leaf(crowning->exits[i]) || crowning->layout->leaf_width > 1)
            return -1;
        int32_t own = crowning->layout->weights[~crowning->exits[i]].target;
        if (own != padding && target != padding && own != target)
            return -1;
        target = own == padding ? target : own;
    }
    return target;
}

static void fill_word(struct crown_word *word, const struct crowning *crowning, int first,
                      struct arena *arena)
{
    struct crown_split splits[MAX_CROWN_SPLITS];
    for (const struct placed_split *placed = crowning->splits;
         placed < crowning->splits + crowning->count; placed++) {
        int64_t from = clamp_i64(placed->first_exit - first, 0, CROWN_WORD_BITS);
        int64_t to = clamp_i64(placed->end_exit - first, 0, CROWN_WORD_BITS);
        if (from < to)
            splits[word->split_count++] =
                (struct crown_split){placed->split->column, placed->split->threshold,
                                     (uint32_t)((UINT64_C(1) << to) - (UINT64_C(1) << from))};
    }
    word->splits = arena_copy(arena, splits, word->split_count * sizeof *splits);
    memcpy(word->exits, crowning->exits + first, sizeof word->exits);
}

static struct tree make_tree(const struct preparation *preparation, const struct layout *layout,
                             int32_t root, uint8_t *claims)
{
    struct crowning crowning = {layout, claims};
    choose_splits(&crowning, root);
    place_splits(&crowning, root);
    int32_t target = find_sole_target(&crowning, (int32_t)attr_int(preparation->node, "targets"));
    for (int i = 0; target >= 0 && i < crowning.exit_count; i++)
        memcpy(&crowning.exits[i], &layout->weights[~crowning.exits[i]].value, sizeof(float));
    int32_t count = (int32_t)div_up(crowning.exit_count, CROWN_WORD_BITS);
    struct crown_word *words = arena_new(preparation->arena, struct crown_word, count);
    for (int i = 0; i < count; i++)
        fill_word(&words[i], &crowning, i * CROWN_WORD_BITS, preparation->arena);
    return (struct tree){root, target, {words, count, target >= 0}};
}

bool layout_prepare(struct preparation *preparation)
{
    enum { STEP_COST = 2 };
    const struct node *node = preparation->node;
    const struct tensor *roots = &node->inputs[FOREST_ROOTS]->tensor;
    int64_t split_count = node->inputs[FOREST_SPLITS]->tensor.shape.dims[0];
    struct layout *layout = arena_new(preparation->arena, struct layout, 1);
    *layout = (struct layout){routines_of(preparation->backend), tensor_count(roots),
                              .leaf_width = node->inputs[FOREST_TARGETS]->tensor.shape.dims[1],
                              .is_all_crowns = true};
    if (!pack_splits(preparation, layout, split_count) || !pack_weights(preparation, layout))
        return false;
    uint8_t *claims = arena_new(preparation->arena, uint8_t, split_count);
    struct tree *trees = arena_new(preparation->arena, struct tree, layout->tree_count);
    for (int64_t i = 0; i < layout->tree_count; i++) {
        int32_t root = keyed_link(layout, ((const int32_t *)roots->data)[i]);
        trees[i] = make_tree(preparation, layout, root, claims);
        layout->is_all_crowns &= trees[i].crown.adds_weights;
    }
    layout->trees = trees;
    layout->row_cost =
        STEP_COST * (double)(layout->tree_count * (attr_int(node, "depth") + layout->leaf_width) +
                             layout->column_count);
    preparation->state = layout;
    return true;
}
