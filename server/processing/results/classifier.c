#include "server/processing/results/classifier.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>

enum { DEFAULT_TOP_K = 5 };

const char *const ACTIVATION_NAMES[] = {"softmax", "sigmoid", "none", NULL};

bool classifier_read(struct config_value block, struct classifier *classifier, struct error *error)
{
    struct config_value softmax = config_get(block, "softmax");
    bool applies_softmax = false;
    int activation = SCORES_AUTO;
    *classifier = (struct classifier){.top_k = DEFAULT_TOP_K, .label_offset = NO_LABEL_OFFSET};
    if (!config_object(block,
                       CONFIG_NAMES("output", "top_k", "softmax", "activation", "label_offset"),
                       error) ||
        !config_int(config_get(block, "top_k"), 1, INT_MAX, &classifier->top_k, error) ||
        !config_int64(config_get(block, "label_offset"), 0, INT_MAX, &classifier->label_offset,
                      error) ||
        !config_choice(config_get(block, "activation"), ACTIVATION_NAMES, &activation, error) ||
        !config_bool(softmax, &applies_softmax, error))
        return false;
    if (softmax.json && activation == SCORES_AUTO)
        activation = applies_softmax ? SCORES_SOFTMAX : SCORES_AS_THEY_ARE;
    classifier->activation = activation;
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

bool classifier_is_two_way(const struct classifier *classifier, int64_t width)
{
    return width == 1 && classifier->labels.count == 2;
}

const char *classifier_label(const struct classifier *classifier, int64_t class,
                             int64_t class_count)
{
    const struct string_list *labels = &classifier->labels;
    if (classifier->label_offset == NO_LABEL_OFFSET)
        return labels->count == class_count ? labels->items[class] : NULL;
    int64_t index = class - classifier->label_offset;
    return index >= 0 && index < labels->count ? labels->items[index] : NULL;
}

/* ---- Choosing the output --------------------------------------------------------------------- */

int64_t count_scores(const struct port *port)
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

/* Such as Inception's aux_logits, or weights of attention, which look like scores but are not. */
static bool is_named_as_extra(const struct port *port)
{
    return !fnmatch("*@(aux|attn|attention|embed|feature|hidden)*", port->name,
                    FNM_EXTMATCH | FNM_CASEFOLD);
}

/* How well an output's classes go with the labels, from the worst to the best. */
enum fit {
    FIT_NO_NUMBERS,
    FIT_NO_LIST,
    FIT_NO_SIGN,
    FIT_FAR,
    FIT_UNKNOWN,
    FIT_NEAR,
    FIT_TWO_WAY,
    FIT_EXACT
};

static enum fit fit_of(const struct classifier *classifier, const struct port *port)
{
    enum { NEAR_SHARE = 16 };
    if (!holds_real_numbers(port))
        return FIT_NO_NUMBERS;
    if (!has_one_class_axis(&port->shape))
        return FIT_NO_LIST;
    int64_t count = count_scores(port);
    int64_t spare = count - classifier->labels.count - max_i64(classifier->label_offset, 0);
    if (classifier->labels.count == 0)
        return FIT_NO_SIGN;
    if (port->is_ranked) /* its length says nothing of the classes */
        return FIT_FAR;
    if (spare == 0 || classifier_is_two_way(classifier, count))
        return spare == 0 ? FIT_EXACT : FIT_TWO_WAY;
    if (count == 0 || spare < 0)
        return count == 0 ? FIT_UNKNOWN : FIT_NO_SIGN;
    return spare <= max_i64(count / NEAR_SHARE, 1) ? FIT_NEAR : FIT_FAR;
}

/*
 * Higher is likelier to be the scores. A name, or being probabilities, only breaks a tie. A ranked
 * list is surely of scores, so only a likely list of all of them comes before it.
 */
static int likelihood(const struct classifier *classifier, const struct port *port)
{
    enum { EXTRA, PLAIN, RANKED, LIKELY, GRADES };
    enum fit fit = fit_of(classifier, port);
    bool may_be_classes =
        fit != FIT_NO_NUMBERS && (classifier->labels.count || count_scores(port) != 1);
    bool has_sign = is_named_for_scores(port) || (port->is_probability && classifier->labels.count);
    return GRADES * (int)fit + (is_named_as_extra(port) ? EXTRA
                                : !may_be_classes       ? PLAIN
                                : port->is_ranked       ? RANKED
                                : has_sign              ? LIKELY
                                                        : PLAIN);
}

static void choose_outputs(struct classifier *classifier, const struct port *outputs, int count,
                           struct text *warnings)
{
    int best = -1, rival = -1;
    for (int i = count - 1; i >= 0; i--) {
        int score = likelihood(classifier, &outputs[i]);
        if (score >= best) {
            rival = score == best ? classifier->output : -1;
            classifier->output = i;
            best = score;
        }
        if (dtype_in(outputs[i].dtype, DTYPES_FLOAT))
            classifier->regress_output = i;
    }
    /* Logits beside their own softmax are no rivals, as both give one answer. */
    const struct port *chosen = &outputs[classifier->output];
    if (warnings && classifier->labels.count && rival >= 0 &&
        outputs[rival].is_probability == chosen->is_probability)
        text_printf(warnings,
                    "the labels are taken to name output '%s', though '%s' fits them as well; set "
                    "\"classify\": {\"output\": ...} to say which\n",
                    chosen->name, outputs[rival].name);
}

/* ---- Checking the labels --------------------------------------------------------------------- */

/* A line too many or too few would shift every label after it, and nothing would show it. */
static bool check_alignment(const struct classifier *classifier, const struct port *port,
                            const char *path, struct text *warnings, struct error *error)
{
    const struct string_list *labels = &classifier->labels;
    int64_t classes = count_scores(port), offset = max_i64(classifier->label_offset, 0);
    if (path && labels->count == 0)
        text_printf(warnings, "%s is empty, so classes are named by index\n", path);
    if (labels->count + offset == classes || labels->count == 0)
        return true;
    for (int i = 0; i < labels->count; i++)
        if (!*labels->items[i])
            return error_fail(error, ERROR_INVALID,
                              "%s:%d: the line is blank; delete it, or give that class a name",
                              path, i + 1);
    if (classes == 0 && has_one_class_axis(&port->shape) &&
        classifier->label_offset == NO_LABEL_OFFSET)
        text_printf(warnings,
                    "the model does not say how many classes output '%s' has, so the labels name "
                    "them only if there are %d; classify.label_offset names them in any case\n",
                    port->name, labels->count);
    bool may_be_a_list = port->shape.rank < 2 && holds_real_numbers(port);
    if (classes == 0 || (classes == 1 && (may_be_a_list || labels->count <= 2)))
        return true;
    /* Only axis 1 is sure to be the classes: a lone axis may be a fixed batch. */
    bool is_sure = port->shape.rank > 1 && port->shape.dims[1] == classes;
    if (labels->count + offset > classes && classes > 1 && (is_sure || offset))
        return error_fail(error, ERROR_INVALID,
                          "%s has %d labels, but the model has only %" PRId64 " classes%s", path,
                          labels->count, classes - offset,
                          offset ? " from classify.label_offset on"
                                 : "; is there a heading or a background class to delete?");
    if (classifier->label_offset == NO_LABEL_OFFSET && labels->count > classes)
        text_printf(warnings,
                    "%s has %d labels, but output '%s' has the shape %s, so classes are named by "
                    "index; %s\n",
                    path, labels->count, port->name, shape_string(&port->shape),
                    classes == 1 ? "export the model with a score for each class"
                                 : "is there a heading or a background class to delete?");
    else if (classifier->label_offset == NO_LABEL_OFFSET)
        text_printf(warnings,
                    "%s has %d labels, but the model has %" PRId64 " classes, which are named by "
                    "index until classify.label_offset gives the class of the first label: 1 if "
                    "class 0 is a background, or else 0\n",
                    path, labels->count, classes);
    return true;
}

bool classifier_bind(struct config_value block, struct classifier *classifier,
                     const struct binding *binding)
{
    const struct pipeline *pipeline = binding->pipeline;
    const struct port *outputs = &pipeline->ports[pipeline_output(pipeline, 0)];
    struct config_value name = config_get(block, "output");
    classifier->labels = *binding->labels;
    /* A text may be of many classes at once, and has few to choose from. */
    if (pipeline->task == TASK_TEXT_CLASSIFICATION && !config_get(block, "top_k").json)
        classifier->top_k = INT_MAX;
    if (!config_choice(name, pipeline->outputs.items, &classifier->output, binding->error))
        return false;
    classifier->regress_output = classifier->output;
    bool has_findings = task_has_findings(pipeline->task);
    if (!name.json)
        choose_outputs(classifier, outputs, pipeline->outputs.count,
                       has_findings || binding->main_labels ? NULL : binding->warnings);
    if (!name.json && binding->main_labels)
        classifier->output = (int)(binding->main_labels - binding->output_labels);
    const struct port *port = &outputs[classifier->output];
    if (classifier->activation == SCORES_AUTO && port->is_probability)
        classifier->activation = SCORES_AS_THEY_ARE;
    if (classifier->label_offset != NO_LABEL_OFFSET && !binding->labels_path)
        text_puts(binding->warnings,
                  "classify.label_offset has no effect, as there is no labels.txt\n");
    if (has_findings || port->is_ranked ||
        check_alignment(classifier, port, binding->labels_path, binding->warnings, binding->error))
        return true;
    if (!binding->main_labels)
        return false;
    /* Triton takes any file of labels, so its model must load. */
    text_printf(binding->warnings, "%s; so :classify names classes by index\n",
                binding->error->message);
    *binding->error = (struct error){0};
    classifier->labels = (struct string_list){0};
    return true;
}
