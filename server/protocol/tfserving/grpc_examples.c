/* Classify, Regress and MultiInference, whose requests are Examples. */
#include "server/processing/results/results.h"
#include "server/protocol/classes.h"
#include "server/protocol/tfserving/grpc.h"

/* The numbers of fields. */
enum {
    REQUEST_INPUT = 2,
    INPUT_LIST = 1,
    INPUT_LIST_WITH_CONTEXT,
    LIST_EXAMPLES = 1,
    LIST_CONTEXT
};
enum { RESPONSE_RESULT = 1, RESULT_ROWS = 1, CLASSES = 1, CLASS_LABEL = 1, CLASS_SCORE, VALUE = 1 };
enum {
    REQUEST_TASKS = 1,
    TASK_METHOD = 2,
    RESPONSE_RESULTS = 1,
    TASK_CLASSES = 2,
    TASK_REGRESSION
};

/* ---- One signature --------------------------------------------------------------------------- */

static bool read_list(struct exchange *exchange, struct example_list *list)
{
    struct wire input = wire_message(message_of(exchange), REQUEST_INPUT);
    struct wire_field kind = wire_find(input, WIRE_BYTES(INPUT_LIST_WITH_CONTEXT));
    struct wire holder = kind.key ? kind.content : wire_message(input, INPUT_LIST);
    struct error *error = &exchange->error;
    int64_t count = wire_read_list(holder, LIST_EXAMPLES, DTYPE_BYTES, NULL, 0, error);
    struct span *items = exchange_new(exchange, struct span, count);
    if (!items)
        return false;
    wire_read_list(holder, LIST_EXAMPLES, DTYPE_BYTES, items, count, error);
    *list = (struct example_list){count, items,
                                  kind.key ? wire_string(holder, LIST_CONTEXT) : span_of("")};
    return count > 0 || exchange_fail(exchange, "'input' has no examples");
}

/* `holder` has the ModelSpec. */
static bool read_examples(struct exchange *exchange, struct wire holder, enum example_method method)
{
    struct example_list list;
    if (!inference_may_read(&exchange->inference, body_bytes(&exchange->body).size) ||
        !v1_grpc_choose(exchange, holder) || !read_list(exchange, &list))
        return false;
    if (examples_are_taken(exchange))
        return examples_give(exchange, method, &list);
    if (!features_give(exchange, &list))
        return false;
    if (method == EXAMPLES_CLASSIFY)
        return classes_want(exchange);
    inference_want_fact(&exchange->inference, FACT_REGRESSION);
    return true;
}

static bool take_results(struct exchange *exchange, enum example_method method,
                         struct example_results *results)
{
    const struct inference *inference = &exchange->inference;
    if (examples_are_taken(exchange))
        return examples_take(exchange, method, results);
    if (method == EXAMPLES_CLASSIFY) {
        const struct tensor *labels = inference_fact(inference, FACT_LABELS);
        *results =
            (struct example_results){labels->shape.dims[0], labels->shape.dims[1], labels->data,
                                     inference_fact(inference, FACT_SCORES)->data};
        return true;
    }
    const struct tensor *regression = inference_fact(inference, FACT_REGRESSION);
    float *scores = exchange_new(exchange, float, tensor_count(regression));
    *results = (struct example_results){tensor_count(regression), 1, NULL, scores};
    for (int64_t i = 0; scores && i < results->rows; i++)
        scores[i] = (float)tensor_get(regression, i);
    return scores != NULL;
}

static void put_classes(struct wire_writer *writer, const struct example_results *results,
                        int64_t row)
{
    for (int64_t i = row * results->width; i < (row + 1) * results->width; i++) {
        struct wire_mark class = wire_open(writer, CLASSES);
        if (results->labels)
            wire_put_text(writer, CLASS_LABEL, results->labels[i]);
        if (results->scores)
            wire_put_float(writer, CLASS_SCORE, results->scores[i]);
        wire_close(writer, class);
    }
}

static bool put_result(struct exchange *exchange, struct wire_writer *writer, int number,
                       enum example_method method)
{
    struct example_results results;
    if (!take_results(exchange, method, &results))
        return false;
    struct wire_mark result = wire_open(writer, number);
    for (int64_t row = 0; row < results.rows && !writer->out->failed; row++) {
        struct wire_mark item = wire_open(writer, RESULT_ROWS);
        if (method == EXAMPLES_CLASSIFY)
            put_classes(writer, &results, row);
        else
            wire_put_float(writer, VALUE, results.scores[row]);
        wire_close(writer, item);
    }
    wire_close(writer, result);
    return true;
}

static bool write_response(struct exchange *exchange, enum example_method method)
{
    struct wire_writer writer = {&exchange->out};
    v1_grpc_put_spec(exchange, &writer, RESPONSE_SPEC);
    return put_result(exchange, &writer, RESPONSE_RESULT, method);
}

bool v1_grpc_read_classify(struct exchange *exchange)
{
    return read_examples(exchange, message_of(exchange), EXAMPLES_CLASSIFY);
}

bool v1_grpc_write_classes(struct exchange *exchange)
{
    return write_response(exchange, EXAMPLES_CLASSIFY);
}

bool v1_grpc_read_regress(struct exchange *exchange)
{
    return read_examples(exchange, message_of(exchange), EXAMPLES_REGRESS);
}

bool v1_grpc_write_regression(struct exchange *exchange)
{
    return write_response(exchange, EXAMPLES_REGRESS);
}

/* ---- Several: each task is a round of the exchange ------------------------------------------- */

static bool find_task(struct exchange *exchange, int index, struct wire *task)
{
    struct wire request = message_of(exchange);
    while (wire_next_of(&request, REQUEST_TASKS, task))
        if (index-- == 0)
            return true;
    return false;
}

/* The first task picks the version for all. */
bool v1_grpc_select_tasks(struct exchange *exchange)
{
    struct wire task;
    if (!find_task(exchange, 0, &task))
        return exchange_fail(exchange, "the request has no 'tasks'");
    return (task.rest.size <= QUICK_READ_BYTES ||
            exchange_fail(exchange, "a task is longer than %d bytes", QUICK_READ_BYTES)) &&
           v1_grpc_select_from(exchange, task);
}

static bool check_model(struct exchange *exchange, struct wire task)
{
    if (exchange->head.servable) /* a warm-up record goes to its own version, whatever it names */
        return true;
    struct target first = exchange->target, *own = &exchange->target;
    bool ok = v1_grpc_select_from(exchange, task);
    bool is_same = span_equal(own->name, first.name) &&
                   ((own->version == first.version && span_equal(own->label, first.label)) ||
                    own->version == exchange->inference.servable->version);
    *own = first;
    return ok && (is_same || exchange_fail(exchange, "all tasks must name one model and version"));
}

static bool check_first_use(struct exchange *exchange)
{
    const struct inference *inference = &exchange->inference;
    bool **is_used = &v1_state(exchange)->is_signature_used;
    *is_used = *is_used ?: exchange_new(exchange, bool, inference->servable->signature_names.count);
    if (!*is_used)
        return false;
    bool *flag = *is_used + (inference->signature - inference->servable->signatures);
    if (*flag)
        return exchange_fail(exchange, "two tasks name signature '%s'", inference->signature->name);
    return *flag = true;
}

static bool is_classifying(struct wire task)
{
    return span_is(wire_string(task, TASK_METHOD), "tensorflow/serving/classify");
}

bool v1_grpc_read_task(struct exchange *exchange)
{
    struct wire task;
    find_task(exchange, exchange->round, &task);
    if (!inference_may_read(&exchange->inference, body_bytes(&exchange->body).size) ||
        !check_model(exchange, task))
        return false;
    struct span method = wire_string(task, TASK_METHOD);
    if (!is_classifying(task) && !span_is(method, "tensorflow/serving/regress"))
        return error_fail(&exchange->error, ERROR_UNSUPPORTED,
                          "a task's 'method_name' is tensorflow/serving/classify or "
                          "tensorflow/serving/regress, not '%.*s'",
                          SPAN_QUOTE(method));
    return read_examples(exchange, task,
                         is_classifying(task) ? EXAMPLES_CLASSIFY : EXAMPLES_REGRESS);
}

bool v1_grpc_write_task(struct exchange *exchange)
{
    struct wire task;
    find_task(exchange, exchange->round, &task);
    struct wire_writer writer = {&exchange->out};
    struct wire_mark result = wire_open(&writer, RESPONSE_RESULTS);
    v1_grpc_put_spec(exchange, &writer, REQUEST_SPEC);
    bool ok =
        check_first_use(exchange) &&
        (is_classifying(task) ? put_result(exchange, &writer, TASK_CLASSES, EXAMPLES_CLASSIFY)
                              : put_result(exchange, &writer, TASK_REGRESSION, EXAMPLES_REGRESS));
    wire_close(&writer, result);
    exchange->wants_another_round = find_task(exchange, exchange->round + 1, &task);
    return ok;
}
