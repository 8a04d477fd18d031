/* Packs narrow weights, and makes them safe for a microkernel that adds in 16 bits. */
#include "engine/cpu/narrow/dots.h"

#include "engine/base/blob.h"

bool dot_matrix_fits(const struct node *node)
{
    const struct tensor *w = &node->inputs[1]->tensor;
    if (!w->data || tensor_count(w) == 0 || tensor_count(w) > INT32_MAX)
        return false;
    if (!attr_find(node, "group"))
        return w->shape.rank == 2;
    return attr_int(node, "group") == 1 && conv_window_shape(node);
}

static void cut_panels(struct dot_matrix *matrix, int64_t columns)
{
    matrix->columns = columns;
    matrix->panel_width =
        min_i64(round_up(columns, matrix->dots->lanes), matrix->dots->panel_columns);
    matrix->panel_count = div_up(columns, matrix->panel_width);
}

struct dot_matrix dot_matrix_of(const struct dots *dots, const struct preparation *preparation)
{
    const struct node *node = preparation->node;
    const struct shape *w = &node->inputs[1]->tensor.shape;
    struct dot_matrix matrix = {dots, routines_of(preparation->backend), attr_find(node, "group"),
                                .taps = 1};
    cut_panels(&matrix, w->dims[!matrix.is_conv]);
    matrix.depth = shape_count(w) / matrix.columns;
    if (matrix.is_conv) {
        const struct attr *dilations = attr_find(node, "dilations");
        bool is_dense =
            !dilations || dilations->count == 0 || dilations->ints[dilations->count - 1] == 1;
        matrix.taps = shape_span(w, 2, w->rank - is_dense);
    }
    matrix.tap_depth = matrix.depth / matrix.taps;
    matrix.tap_words = div_up(matrix.tap_depth * dots->item_bytes, WORD_BYTES);
    return matrix;
}

struct dot_matrix dot_matrix_of_ones(const struct dot_matrix *like, struct arena *arena)
{
    struct dot_matrix ones = *like;
    cut_panels(&ones, 1);
    int64_t vector_bytes = ones.panel_width * WORD_BYTES;
    char *weights = arena_new(arena, char, ones.taps *ones.tap_words *vector_bytes);
    for (int64_t tap = 0; tap < ones.taps; tap++)
        for (int64_t i = 0; i < ones.tap_depth; i++)
            weights[(tap * ones.tap_words + i / WORD_BYTES) * vector_bytes + i % WORD_BYTES] = 1;
    ones.panels = arena_new(arena, struct dot_panel, 1);
    *ones.panels = (struct dot_panel){1, weights, true};
    return ones;
}

/* ---- Panels ---------------------------------------------------------------------------------- */

struct packing {
    const struct dot_matrix *matrix;
    const struct tensor *w;
    dot_narrower *narrow;
    void *context;
};

/* One column's weights, in the order [tap][channel]. */
static void read_column(const struct packing *packing, int64_t column, void *line)
{
    const struct dot_matrix *matrix = packing->matrix;
    int64_t channels = packing->w->shape.dims[matrix->is_conv], taps = matrix->depth / channels;
    int64_t step = matrix->is_conv ? taps : matrix->columns;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t first = matrix->is_conv ? column * matrix->depth + tap : column;
        const float *floats = packing->w->data;
        const uint8_t *bytes = packing->w->data;
        if (packing->w->dtype == DTYPE_F32)
            for (int64_t i = 0; i < channels; i++)
                ((float *)line)[tap * channels + i] = floats[first + i * step];
        else if (step == 1)
            memcpy(line, bytes + first, channels);
        else
            for (int64_t i = 0; i < channels; i++)
                ((uint8_t *)line)[tap * channels + i] = bytes[first + i * step];
    }
}

/* Writes the columns as rows of words to `rows`, and turns those. */
static void pack_panel(const struct packing *packing, int64_t index, char *line, float *rows)
{
    const struct dot_matrix *matrix = packing->matrix;
    const struct dot_panel *panel = &matrix->panels[index];
    int64_t first = index * matrix->panel_width,
            width = (int64_t)panel->vectors * matrix->dots->lanes;
    int64_t words = matrix->taps * matrix->tap_words;
    int64_t tap_bytes = matrix->tap_depth * matrix->dots->item_bytes;
    memset(rows, 0, width * words * WORD_BYTES);
    for (int64_t i = 0; i < min_i64(width, matrix->columns - first); i++) {
        read_column(packing, first + i, line);
        packing->narrow(packing->context, first + i, line, matrix->depth);
        for (int64_t tap = 0; tap < matrix->taps; tap++)
            memcpy(rows + i * words + tap * matrix->tap_words, line + tap * tap_bytes, tap_bytes);
    }
    matrix->routines->transpose(rows, words, (float *)panel->weights, width, width, words);
}

static bool pack_panels(const struct packing *packing, char *weights)
{
    const struct dot_matrix *matrix = packing->matrix;
    int64_t panel_words = matrix->panel_width * matrix->taps * matrix->tap_words;
    float *rows = blob_alloc((panel_words + matrix->depth) * WORD_BYTES);
    for (int64_t i = 0; rows && i < matrix->panel_count; i++) {
        int64_t columns = min_i64(matrix->panel_width, matrix->columns - i * matrix->panel_width);
        matrix->panels[i] = (struct dot_panel){(int)div_up(columns, matrix->dots->lanes),
                                               weights + i * panel_words * WORD_BYTES};
        pack_panel(packing, i, (char *)(rows + panel_words), rows);
    }
    bool ok = rows;
    blob_release(rows);
    return ok;
}

/* ---- Spills ---------------------------------------------------------------------------------- */

/*
 * Without VNNI, two products are added in 16 bits, or four if the panel adds doubles. A vector of
 * weights that could overflow there, whatever the input, gives half of them to a spill, which is
 * multiplied by itself. Weights of 7 bits have next to none, and trained ones of 8 bits few.
 */
struct spilling {
    const struct dot_matrix *matrix;
    const struct narrow_routines *routines;
    struct dot_panel *panel;
};

/* Of a double, the second word moves. Of a single word, every other byte. */
static void spill(struct spills *spills, struct spill_place place, char *weights, int64_t step,
                  int64_t vector_bytes)
{
    char *to = spills->weights + spills->count * vector_bytes;
    spills->places[spills->count] = place;
    for (int64_t i = 0; i < vector_bytes; i += step) {
        to[i] = weights[i];
        weights[i] = 0;
    }
}

/* Counts a vector's spills and, once they have memory, makes them. */
static int64_t find_spills(const struct spilling *spilling, int vector)
{
    const struct dot_matrix *matrix = spilling->matrix;
    struct dot_panel *panel = spilling->panel;
    struct spills *spills = &panel->spills[vector];
    int64_t vector_bytes = (int64_t)matrix->dots->lanes * WORD_BYTES;
    int64_t stride = panel->vectors * vector_bytes;
    int span = panel->adds_doubles ? 2 : 1;
    spills->count = 0;
    for (int32_t tap = 0; tap < matrix->taps; tap++) {
        for (int32_t word = span - 1; word < matrix->tap_words; word += span) {
            char *weights =
                panel->weights + (tap * matrix->tap_words + word) * stride + vector * vector_bytes;
            if (!spilling->routines->may_overflow(weights, span > 1 ? weights - stride : NULL))
                continue;
            if (spills->weights)
                spill(spills, (struct spill_place){tap, word}, weights, 2 / span, vector_bytes);
            spills->count++;
        }
    }
    return spills->count;
}

static int64_t count_spills(const struct spilling *spilling, bool adds_doubles)
{
    int64_t count = 0;
    spilling->panel->adds_doubles = adds_doubles;
    for (int vector = 0; vector < spilling->panel->vectors; vector++)
        count += find_spills(spilling, vector);
    return count;
}

static void make_spills(const struct spilling *spilling, struct arena *arena)
{
    const struct dot_matrix *matrix = spilling->matrix;
    struct dot_panel *panel = spilling->panel;
    /* A double saves one instruction, and a spill costs about four. */
    int64_t doubles = matrix->taps * (matrix->tap_words / 2) * panel->vectors;
    if (count_spills(spilling, false) == 0 && 4 * count_spills(spilling, true) > doubles)
        count_spills(spilling, false);
    for (int vector = 0; vector < panel->vectors; vector++) {
        struct spills *spills = &panel->spills[vector];
        if (spills->count == 0)
            continue;
        spills->places = arena_new(arena, struct spill_place, spills->count);
        spills->weights = arena_new(arena, char, spills->count * matrix->dots->lanes * WORD_BYTES);
        find_spills(spilling, vector);
    }
}

/* The list of panels lies after their weights, so that nodes which share those find it too. */
bool dot_matrix_pack(struct dot_matrix *matrix, struct preparation *preparation, const char *layout,
                     dot_narrower *narrow, void *context)
{
    int64_t weight_bytes = round_up(matrix->columns, matrix->dots->lanes) * matrix->taps *
                           matrix->tap_words * WORD_BYTES;
    int64_t size_bytes = weight_bytes + matrix->panel_count * (int64_t)sizeof(struct dot_panel);
    bool is_new;
    layout = arena_printf(preparation->arena, "%s %p", layout, (const void *)matrix->dots);
    char *weights =
        (char *)pack_floats(preparation, 1, layout, matrix->taps, size_bytes / 4, &is_new);
    if (!weights)
        return false;
    matrix->panels = (struct dot_panel *)(weights + weight_bytes);
    if (!is_new)
        return true;

    struct packing packing = {matrix, &preparation->node->inputs[1]->tensor, narrow, context};
    if (!pack_panels(&packing, weights))
        return error_no_memory(preparation->error);
    for (int64_t i = 0; matrix->dots->is_short && i < matrix->panel_count; i++)
        make_spills(&(struct spilling){matrix, narrow_routines_of(preparation->backend),
                                       &matrix->panels[i]},
                    preparation->arena);
    return true;
}
