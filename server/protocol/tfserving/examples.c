#include "server/protocol/tfserving/examples.h"

bool examples_are_taken(const struct exchange *exchange)
{
    const struct pipeline *pipeline = inference_pipeline(&exchange->inference);
    return exchange->inference.signature->declared && pipeline->inputs.count == 1 &&
           pipeline->ports[0].dtype == DTYPE_BYTES && !strcmp(pipeline->ports[0].name, "inputs");
}

/* NO_VALUE unless the signature has an output of that name and type. */
static int find_output(const struct exchange *exchange, const char *name, enum dtype dtype)
{
    const struct pipeline *pipeline = inference_pipeline(&exchange->inference);
    int index = names_find(&pipeline->outputs, span_of(name));
    return index != NO_NAME && pipeline->ports[pipeline_output(pipeline, index)].dtype == dtype
               ? pipeline_output(pipeline, index)
               : NO_VALUE;
}

static int find_scores(const struct exchange *exchange, enum example_method method)
{
    return find_output(exchange, method == EXAMPLES_CLASSIFY ? "scores" : "outputs", DTYPE_F32);
}

static int find_labels(const struct exchange *exchange, enum example_method method)
{
    return method == EXAMPLES_CLASSIFY ? find_output(exchange, "classes", DTYPE_BYTES) : NO_VALUE;
}

/* Two messages end to end read as one, in which the later of two equal keys wins. */
static const struct span *join_context(struct exchange *exchange, const struct example_list *list)
{
    size_t size_bytes = list->context.size * list->count;
    for (int64_t i = 0; i < list->count; i++)
        size_bytes += list->items[i].size;
    struct span *joined = exchange_new(exchange, struct span, list->count);
    char *next = joined ? exchange_new(exchange, char, size_bytes) : NULL;
    for (int64_t i = 0; next && i < list->count; i++) {
        joined[i] = (struct span){next, list->context.size + list->items[i].size};
        next = mempcpy(next, list->context.data, list->context.size);
        if (list->items[i].size)
            next = mempcpy(next, list->items[i].data, list->items[i].size);
    }
    return next ? joined : NULL;
}

bool examples_give(struct exchange *exchange, enum example_method method,
                   const struct example_list *list)
{
    struct inference *inference = &exchange->inference;
    int scores = find_scores(exchange, method), labels = find_labels(exchange, method);
    if (!examples_are_taken(exchange) || (scores == NO_VALUE && labels == NO_VALUE))
        return exchange_fail(
            exchange, "signature '%s' cannot %s; name another, or predict instead",
            inference->signature->name,
            method == EXAMPLES_CLASSIFY
                ? "classify Examples: that takes the string input 'inputs' alone, and the float "
                  "output 'scores' or the string output 'classes'"
                : "regress Examples: that takes the string input 'inputs' alone, and the float "
                  "output 'outputs'");
    if (list->count == 0)
        return exchange_fail(exchange, "there are no examples");
    if (list->context.size && !inference_may_read(inference, list->context.size * list->count))
        return false;
    const struct span *items = list->context.size ? join_context(exchange, list) : list->items;
    if (scores != NO_VALUE)
        inference_want(inference, scores);
    if (labels != NO_VALUE)
        inference_want(inference, labels);
    return items &&
           inference_give(inference, 0,
                          &(struct tensor){DTYPE_BYTES, {1, {list->count}}, (void *)items});
}

/* Sets the width, or checks it if that is set. */
static bool take_output(struct exchange *exchange, int value, struct example_results *results)
{
    if (value == NO_VALUE)
        return true;
    const struct shape *shape = &exchange->inference.values[value].shape;
    if (results->width < 0 && shape->rank == 2)
        results->width = shape->dims[1];
    bool fits = shape->rank == 2 ? shape->dims[1] == results->width
                                 : shape->rank == 1 && results->width == 1;
    return (fits && shape->dims[0] == results->rows) ||
           exchange_fail(exchange, "output '%s' has the shape %s, where %s was expected",
                         inference_pipeline(&exchange->inference)->ports[value].name,
                         shape_string(shape),
                         shape_string((&(struct shape){2, {results->rows, results->width}})));
}

bool examples_take(struct exchange *exchange, enum example_method method,
                   struct example_results *results)
{
    const struct tensor *values = exchange->inference.values;
    int scores = find_scores(exchange, method), labels = find_labels(exchange, method);
    *results = (struct example_results){tensor_count(values), method == EXAMPLES_REGRESS ? 1 : -1,
                                        labels != NO_VALUE ? values[labels].data : NULL,
                                        scores != NO_VALUE ? values[scores].data : NULL};
    return take_output(exchange, scores, results) && take_output(exchange, labels, results);
}
