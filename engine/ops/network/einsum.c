/* Einsum, which becomes matrix products of its operands, two at a time from the left. */
#include "engine/ops/lowering.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/*
 * An axis is named by a letter. Those that an ellipsis stands for are named by the last of these,
 * so that operands of different ranks line up at the end.
 */
static const char ellipsis_labels[MAX_RANK + 1] = "01234567";

struct term {
    struct value *value;
    char labels[2 * MAX_RANK + 1]; /* room for those of two terms */
};

static int rank_of(const struct term *term)
{
    return (int)strlen(term->labels);
}

static int axis_in(const struct term *term, char label)
{
    return (int)(strchr(term->labels, label) - term->labels);
}

static void add_label(struct term *term, char label)
{
    int rank = rank_of(term);
    term->labels[rank] = label;
    term->labels[rank + 1] = '\0';
}

/* ---- The equation ---------------------------------------------------------------------------- */

/*
 * Reads up to a comma, an arrow or the end. The ellipsis of an operand stands for the axes that are
 * left over, and `widest` keeps their greatest number, which is that of the output's.
 */
static bool read_term(struct builder *builder, const char **text, struct term *term, int *widest)
{
    int ellipsis = -1;
    for (; **text && **text != ',' && **text != '-'; ++*text) {
        if (strncmp(*text, "...", 3) == 0 && ellipsis < 0) {
            ellipsis = rank_of(term);
            *text += 2;
        } else if (isalpha((unsigned char)**text) && rank_of(term) < MAX_RANK) {
            add_label(term, **text);
        } else if (**text != ' ') {
            return builder_fail(builder, "the equation cannot be read from \"%.20s\" on", *text);
        }
    }
    int letters = rank_of(term), hidden = term->value ? value_rank(term->value) - letters : *widest;
    if (term->value && ellipsis >= 0 && !builder_needs_rank(builder, term->value, "an input"))
        return false;
    if (term->value && (ellipsis < 0 || hidden < 0))
        return builder_expect_rank(builder, term->value, "an input", letters);
    if (ellipsis >= 0) {
        memmove(term->labels + ellipsis + hidden, term->labels + ellipsis, letters - ellipsis + 1);
        memcpy(term->labels + ellipsis, ellipsis_labels + MAX_RANK - hidden, hidden);
        *widest = (int)max_i64(*widest, hidden);
    }
    return true;
}

static int count_uses(const struct term *terms, int count, char label)
{
    int uses = 0;
    for (int i = 0; i < count; i++)
        for (const char *other = terms[i].labels; *other; other++)
            uses += *other == label;
    return uses;
}

/* With no arrow, the output has the ellipsis, and then the letters that are used once. */
static void imply_output(const struct term *terms, int count, struct term *output)
{
    for (int label = '0'; label <= 'z' && rank_of(output) <= MAX_RANK; label++) {
        int uses = count_uses(terms, count, (char)label);
        if (uses == 1 || (uses > 1 && isdigit(label)))
            add_label(output, (char)label);
    }
}

/* Fills a term for each input, and one more for the output. */
static bool read_equation(struct builder *builder, const struct node *node, struct term *terms)
{
    const char *text = attr_string(node, "equation");
    int count = node->input_count, widest = 0;
    for (int i = 0; i < count; i++) {
        terms[i].value = node->inputs[i];
        if (!read_term(builder, &text, &terms[i], &widest))
            return false;
        if ((*text == ',') != (i < count - 1))
            return builder_fail(builder, "the equation must have a term for each of %d inputs",
                                count);
        text += *text == ',';
    }
    struct term *output = &terms[count];
    if (strncmp(text, "->", 2) == 0) {
        text += 2;
        if (!read_term(builder, &text, output, &widest))
            return false;
    } else {
        imply_output(terms, count, output);
    }
    if (*text)
        return builder_fail(builder, "the equation cannot be read from \"%.20s\" on", text);
    for (const char *label = output->labels; *label; label++)
        if (count_uses(output, 1, *label) > 1 || count_uses(terms, count, *label) == 0)
            return builder_fail(builder, "the output's axis %c is repeated, or in no input",
                                *label);
    return true;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

static int64_t size_in(const struct term *term, int axis)
{
    const struct shape *shape = &term->value->tensor.shape;
    return shape->rank == RANK_UNKNOWN ? DIM_UNKNOWN : shape->dims[axis];
}

static bool sizes_differ(struct builder *builder, char label, int64_t a, int64_t b)
{
    if (dim_differ(a, b))
        builder_fail(builder, "axis %c has the sizes %" PRId64 " and %" PRId64, label, a, b);
    return dim_differ(a, b);
}

/* Transposes to the labels of three terms, one after the other. */
static void arrange(struct builder *builder, struct term *term, const char *first,
                    const char *second, const char *third)
{
    struct term arranged = {term->value};
    stpcpy(stpcpy(stpcpy(arranged.labels, first), second), third);
    if (strcmp(arranged.labels, term->labels) == 0)
        return;
    int64_t perm[MAX_RANK];
    bool taken[MAX_RANK] = {0};
    for (int i = 0; i < rank_of(term); i++) {
        int axis = 0;
        while (taken[axis] || term->labels[axis] != arranged.labels[i])
            axis++;
        taken[axis] = true;
        perm[i] = axis;
    }
    arranged.value = emit_transpose(builder, term->value, perm, rank_of(term));
    *term = arranged;
}

/* Two axes of one name go last, and every n + 1st of their n * n elements is kept. */
static bool take_diagonal(struct builder *builder, struct term *term, int axis, int twin)
{
    char label = term->labels[axis];
    if (sizes_differ(builder, label, size_in(term, axis), size_in(term, twin)))
        return false;
    struct term others = {0};
    for (int i = 0; i < rank_of(term); i++)
        if (i != axis && i != twin)
            add_label(&others, term->labels[i]);
    arrange(builder, term, others.labels, (char[]){label, label, '\0'}, "");

    int last = rank_of(&others);
    struct value *size = emit_dim(builder, term->value, last);
    struct value *square = emit(builder, "Mul", size, size);
    struct value *flat = emit_reshape(builder, term->value,
                                      VALUES(emit_dims(builder, term->value, 0, last), square));
    term->value = emit(builder, "Slice", flat, emit_int(builder, 0), square,
                       emit_int(builder, last), emit(builder, "Add", size, emit_int(builder, 1)));
    term->labels[last + 1] = '\0';
    return true;
}

static bool take_diagonals(struct builder *builder, struct term *term)
{
    for (int axis = 0; axis < rank_of(term); axis++) {
        const char *twin = strchr(term->labels + axis + 1, term->labels[axis]);
        if (twin)
            return take_diagonal(builder, term, axis, (int)(twin - term->labels)) &&
                   take_diagonals(builder, term);
    }
    return true;
}

static void sum_axis(struct builder *builder, struct term *term, int axis)
{
    term->value = emit_with(builder, "ReduceSum", ATTRS(ATTR_INT("keepdims", 0)), term->value,
                            emit_int(builder, axis));
    memmove(term->labels + axis, term->labels + axis + 1, rank_of(term) - axis);
}

/* An axis of size 1 broadcasts, so it counts as absent where the other term has a longer one. */
static bool drop_broadcast_axes(struct builder *builder, struct term *term,
                                const struct term *other)
{
    for (int axis = rank_of(term) - 1; axis >= 0; axis--) {
        char label = term->labels[axis];
        if (!strchr(other->labels, label))
            continue;
        int64_t size = size_in(term, axis), other_size = size_in(other, axis_in(other, label));
        if (size == 1 && other_size != 1)
            sum_axis(builder, term, axis);
        else if (other_size != 1 && sizes_differ(builder, label, size, other_size))
            return false;
    }
    return true;
}

/* Sums over the axes that neither `other` nor any of the later terms has. */
static void sum_unused(struct builder *builder, struct term *term, const char *other,
                       const struct term *later, int later_count)
{
    for (int axis = rank_of(term) - 1; axis >= 0; axis--)
        if (!strchr(other, term->labels[axis]) &&
            !count_uses(later, later_count, term->labels[axis]))
            sum_axis(builder, term, axis);
}

/* Keeps `kept` axes, and joins the next `joined` into one and the rest into another. */
static struct value *as_matrices(struct builder *builder, const struct term *term, int kept,
                                 int joined)
{
    struct value *x = term->value;
    if (joined == 1 && rank_of(term) == kept + 2)
        return x;
    return emit_reshape(builder, x,
                        VALUES(emit_dims(builder, x, 0, kept),
                               emit_span(builder, x, kept, kept + joined),
                               emit_span(builder, x, kept + joined, MAX_RANK)));
}

/* Whether these labels of a term all have sizes that are constant, or else those of `other`. */
static bool is_settled(const struct term *term, const struct term *other, const char *labels)
{
    for (; *labels; labels++) {
        int64_t size = size_in(term, axis_in(term, *labels));
        if (!dim_is_constant(size) && !dim_same(size, size_in(other, axis_in(other, *labels))))
            return false;
    }
    return true;
}

/*
 * Once the axes that are summed over are joined, only their product is compared. So sizes that the
 * load does not know are first broadcast, which also checks them. `depth` follows `kept` axes in b.
 */
static void match_depths(struct builder *builder, struct term *a, struct term *b, int kept,
                         const struct term *depth)
{
    static const int64_t ones[MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    int count = rank_of(depth), end = kept + count;
    if (count > 1 && !is_settled(a, b, depth->labels))
        a->value = emit(builder, "Expand", a->value, emit_dims(builder, b->value, kept, end));
    if (count > 1 && !is_settled(b, a, depth->labels)) {
        struct value *sizes = emit_dims(builder, a->value, -count, MAX_RANK);
        b->value = emit(
            builder, "Expand", b->value,
            emit_concat(builder, 0, VALUES(sizes, emit_ints(builder, ones, rank_of(b) - end))));
    }
}

/* Leaves the product in `b`. */
static bool contract(struct builder *builder, struct term *a, struct term *b,
                     const struct term *later, int later_count)
{
    if (!drop_broadcast_axes(builder, a, b) || !drop_broadcast_axes(builder, b, a))
        return false;
    sum_unused(builder, a, b->labels, later, later_count);
    sum_unused(builder, b, a->labels, later, later_count);

    struct term batch = {0}, rows = {0}, depth = {0}, columns = {0};
    for (const char *label = a->labels; *label; label++) {
        struct term *shared = count_uses(later, later_count, *label) ? &batch : &depth;
        add_label(strchr(b->labels, *label) ? shared : &rows, *label);
    }
    for (const char *label = b->labels; *label; label++)
        if (!strchr(a->labels, *label))
            add_label(&columns, *label);
    int kept = rank_of(&batch);
    if (kept + rank_of(&rows) + rank_of(&columns) > MAX_RANK)
        return builder_refuse(builder, "a product would have more than %d axes", MAX_RANK);

    arrange(builder, a, batch.labels, rows.labels, depth.labels);
    arrange(builder, b, batch.labels, depth.labels, columns.labels);
    match_depths(builder, a, b, kept, &depth);
    /* One matrix broadcasts, so the rows keep their axes, as those of any other layer do. */
    int outer = kept == 0 && rank_of(&rows) > 1 ? rank_of(&rows) - 1 : kept;
    int joined = kept + rank_of(&rows) - outer;
    struct value *product = emit(builder, "MatMul", as_matrices(builder, a, outer, joined),
                                 as_matrices(builder, b, kept, rank_of(&depth)));
    if (joined != 1 || rank_of(&columns) != 1)
        product =
            emit_reshape(builder, product,
                         VALUES(emit_dims(builder, product, 0, outer),
                                emit_dims(builder, a->value, outer, outer + joined),
                                emit_dims(builder, b->value, kept + rank_of(&depth), MAX_RANK)));
    b->value = product;
    stpcpy(stpcpy(stpcpy(b->labels, batch.labels), rows.labels), columns.labels);
    return true;
}

/* The operand that has the output's last axis goes second, which saves a Transpose. */
static void order_pair(struct term terms[3])
{
    int rank = rank_of(&terms[2]);
    if (rank < 2 || strchr(terms[1].labels, terms[2].labels[rank - 1]) ||
        strchr(terms[0].labels, terms[2].labels[rank - 2]))
        return;
    struct term first = terms[0];
    terms[0] = terms[1];
    terms[1] = first;
}

static bool import_einsum(struct builder *builder, struct node *node, struct value **results)
{
    enum { MAX_OPERANDS = 64 };
    int count = node->input_count;
    struct term terms[MAX_OPERANDS + 1] = {0};
    if (count > MAX_OPERANDS)
        return builder_refuse(builder, "it has %d inputs, and at most %d are supported", count,
                              MAX_OPERANDS);
    if (!read_equation(builder, node, terms))
        return false;
    if (count == 2)
        order_pair(terms);
    for (int i = 0; i < count; i++)
        if (!take_diagonals(builder, &terms[i]) ||
            (i > 0 && !contract(builder, &terms[i - 1], &terms[i], &terms[i + 1], count - i)))
            return false;
    sum_unused(builder, &terms[count - 1], terms[count].labels, NULL, 0);
    arrange(builder, &terms[count - 1], terms[count].labels, "", "");
    results[0] = terms[count - 1].value;
    return true;
}

const struct op einsum_ops[] = {
    {"Einsum", "T* -> T", .types = {DTYPES_NUMBER}, .attributes = "equation:s!",
     .import = import_einsum},
    {0},
};
