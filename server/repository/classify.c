#include "server/repository/classify.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>

enum { DEFAULT_TOP_K = 5 };

bool classify_config_read(struct config_value block, struct classify_config *classify,
                          struct error *error)
{
    struct config_value softmax = config_get(block, "softmax");
    bool applies_softmax = false;
    int activation = SCORES_AUTO;
    *classify = (struct classify_config){.top_k = DEFAULT_TOP_K, .label_offset = NO_LABEL_OFFSET};
    if (!config_object(block,
                       CONFIG_NAMES("output", "top_k", "softmax", "activation", "label_offset"),
                       error) ||
        !config_int(config_get(block, "top_k"), 1, INT_MAX, &classify->top_k, error) ||
        !config_int64(config_get(block, "label_offset"), 0, INT_MAX, &classify->label_offset,
                      error) ||
        !config_choice(config_get(block, "activation"), CONFIG_NAMES("softmax", "sigmoid", "none"),
                       &activation, error) ||
        !config_bool(softmax, &applies_softmax, error))
        return false;
    if (softmax.json && activation == SCORES_AUTO)
        activation = applies_softmax ? SCORES_SOFTMAX : SCORES_AS_THEY_ARE;
    classify->activation = activation;
    return !softmax.json || applies_softmax == (activation == SCORES_SOFTMAX) ||
           config_fail(softmax, error, "\"activation\" says otherwise; keep one of the two");
}

bool has_one_class_axis(const struct shape *scores)
{
    int count = 0;
    for (int axis = 1; axis < scores->rank; axis++)
        count += scores->dims[axis] != 1;
    return count <= 1;
}

bool is_two_way_score(const struct string_list *labels, int64_t width)
{
    return width == 1 && labels->count == 2;
}

const char *classify_label(const struct classify_config *classify, const struct string_list *labels,
                           int64_t class, int64_t class_count)
{
    if (classify->label_offset == NO_LABEL_OFFSET)
        return labels->count == class_count ? labels->items[class] : NULL;
    int64_t index = class - classify->label_offset;
    return index >= 0 && index < labels->count ? labels->items[index] : NULL;
}

/* ---- Choosing the output --------------------------------------------------------------------- */

/* The scores in a row of an output, or 0 if that is not known. A free lone axis is the rows. */
static int64_t count_scores(const struct port *port)
{
    const struct shape *shape = &port->shape;
    if (shape->rank == RANK_UNKNOWN || !has_one_class_axis(shape))
        return 0;
    int64_t count = shape->rank == 1 ? max_i64(shape->dims[0], 1) : 1;
    for (int axis = 1; axis < shape->rank; axis++)
        count *= max_i64(shape->dims[axis], 0);
    return count;
}

static bool holds_real_numbers(const struct port *port)
{
    return dtype_in(port->dtype, DTYPES_FLOAT) || port->scale != 0;
}

static bool is_named_for_scores(const struct port *port)
{
    return !fnmatch("*@(logit|prob|score|softmax|class|pred)*", port->name,
                    FNM_EXTMATCH | FNM_CASEFOLD);
}

/* Higher is likelier to be the scores. `needed` is the number of classes that the labels reach. */
static int64_t likelihood(const struct port *port, const struct string_list *labels, int64_t needed)
{
    enum { SIGNS = 2, NEAR = 16 };
    if (!holds_real_numbers(port))
        return 0;
    int64_t count = count_scores(port), spare = count - needed;
    int64_t fit = !has_one_class_axis(&port->shape) ? 1
                  : !labels->count                  ? 2
                  : spare == 0                      ? 7
                  : is_two_way_score(labels, count) ? 6
                  : count == 0                      ? 4
                  : spare > 0                       ? (spare <= max_i64(count / NEAR, 1) ? 5 : 3)
                                                    : 2;
    bool looks_like_scores = port->is_probability || is_named_for_scores(port);
    return fit * SIGNS + (looks_like_scores && (count != 1 || labels->count));
}

static void choose_outputs(const struct model_info *info, const struct string_list *labels,
                           struct classify_config *classify, struct text *warnings)
{
    int64_t needed = labels->count + max_i64(classify->label_offset, 0), best = -1;
    int rival = -1;
    for (int i = info->output_count - 1; i >= 0; i--) {
        const struct port *port = &info->outputs[i];
        int64_t score = likelihood(port, labels, needed);
        if (score >= best) {
            rival = score == best ? classify->output : -1;
            classify->output = i;
            best = score;
        }
        if (dtype_in(port->dtype, DTYPES_FLOAT))
            classify->regress_output = i;
    }
    /* Logits beside their own softmax are no rivals, as both give one answer. */
    const struct port *chosen = &info->outputs[classify->output];
    if (labels->count && rival >= 0 &&
        info->outputs[rival].is_probability == chosen->is_probability)
        text_printf(warnings,
                    "the labels are taken to name output '%s', though '%s' fits them as well; set "
                    "\"classify\": {\"output\": ...} to say which\n",
                    chosen->name, info->outputs[rival].name);
}

static bool read_output(struct config_value name, const struct model_info *info,
                        struct classify_config *classify, struct error *error)
{
    struct arena arena = {0};
    const char **names = arena_new(&arena, const char *, info->output_count + 1);
    for (int i = 0; names && i < info->output_count; i++)
        names[i] = info->outputs[i].name;
    bool ok = names ? config_choice(name, names, &classify->output, error) : error_no_memory(error);
    classify->regress_output = classify->output;
    arena_free(&arena);
    return ok;
}

/* ---- Checking the labels --------------------------------------------------------------------- */

/* A line too many or too few would shift every label after it, and nothing would show it. */
static bool check_alignment(const struct classify_config *classify, const struct port *port,
                            const struct string_list *labels, const char *path,
                            struct text *warnings, struct error *error)
{
    int64_t classes = count_scores(port), offset = max_i64(classify->label_offset, 0);
    if (labels->count + offset == classes || labels->count == 0)
        return true;
    for (int i = 0; i < labels->count; i++)
        if (!*labels->items[i])
            return error_fail(error, ERROR_INVALID,
                              "%s:%d: the line is blank; delete it, or give that class a name",
                              path, i + 1);
    if (classes <= 1)
        return true;
    /* Only axis 1 is sure to be the classes: a lone axis may be a fixed batch. */
    bool is_sure = port->shape.rank > 1 && port->shape.dims[1] == classes;
    if (labels->count + offset > classes && (is_sure || offset))
        return error_fail(error, ERROR_INVALID,
                          "%s has %d labels, but the model has only %" PRId64 " classes%s", path,
                          labels->count, classes - offset,
                          offset ? " from classify.label_offset on"
                                 : "; is there a heading or a background class to delete?");
    if (classify->label_offset == NO_LABEL_OFFSET)
        text_printf(warnings,
                    "%s has %d labels, but the model has %" PRId64 " classes, which are named by "
                    "index until classify.label_offset gives the class of the first label: 1 if "
                    "class 0 is a background, or else 0\n",
                    path, labels->count, classes);
    return true;
}

bool classify_config_bind(struct config_value block, const struct model_info *info,
                          const struct string_list *labels, const char *labels_path,
                          struct classify_config *classify, struct text *warnings,
                          struct error *error)
{
    struct config_value name = config_get(block, "output");
    if (!name.json)
        choose_outputs(info, labels, classify, warnings);
    else if (!read_output(name, info, classify, error))
        return false;
    const struct port *port = &info->outputs[classify->output];
    if (classify->activation == SCORES_AUTO && port->is_probability)
        classify->activation = SCORES_AS_THEY_ARE;
    if (classify->label_offset != NO_LABEL_OFFSET && !labels_path)
        text_puts(warnings, "classify.label_offset has no effect, as there is no labels.txt\n");
    return check_alignment(classify, port, labels, labels_path, warnings, error);
}
