#include "server/protocol/outputs.h"

#include "server/processing/text/embedding.h"
#include "server/processing/text/text.h"

static int find_extra(const struct pipeline *pipeline)
{
    return names_find(&pipeline->outputs, span_of(FACT_EMBEDDING)) == NO_NAME
               ? pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_EMBEDDING)
               : NO_VALUE;
}

static bool join(struct exchange *exchange, struct port_list *list, const struct port *own,
                 int own_count, const struct port *more, int more_count)
{
    list->count = own_count + more_count;
    if (!(list->items = exchange_new(exchange, struct port, list->count)))
        return false;
    for (int i = 0; i < list->count; i++)
        list->items[i] = i < own_count ? own[i] : more[i - own_count];
    return true;
}

bool outputs_list_ports(struct exchange *exchange, const struct pipeline *pipeline,
                        struct port_list *inputs, struct port_list *outputs)
{
    bool takes_text = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TEXTS) != NO_VALUE;
    int extra = find_extra(pipeline);
    return join(exchange, inputs, pipeline->ports, pipeline->inputs.count, TEXT_PORTS,
                takes_text ? TEXT_PORT_COUNT : 0) &&
           join(exchange, outputs, &pipeline->ports[pipeline_output(pipeline, 0)],
                pipeline->outputs.count, extra == NO_VALUE ? NULL : &pipeline->ports[extra],
                extra != NO_VALUE);
}

int outputs_max_count(const struct exchange *exchange)
{
    return inference_pipeline(&exchange->inference)->outputs.count + 1;
}

/* The value of a name; or NO_VALUE, with the error set. */
static int require_output(struct exchange *exchange, struct span name)
{
    const struct pipeline *pipeline = inference_pipeline(&exchange->inference);
    int extra = span_is(name, FACT_EMBEDDING) ? find_extra(pipeline) : NO_VALUE;
    if (extra != NO_VALUE)
        return extra;
    int index = names_require(&pipeline->outputs, "output", name, &exchange->error);
    return index == NO_NAME ? NO_VALUE : pipeline_output(pipeline, index);
}

int outputs_want(struct exchange *exchange, struct span name)
{
    int value = require_output(exchange, name);
    if (value == NO_VALUE)
        return NO_VALUE;
    if (inference_is_wanted(&exchange->inference, value)) {
        exchange_fail(exchange, "output '%.*s' is asked for twice", SPAN_QUOTE(name));
        return NO_VALUE;
    }
    inference_want(&exchange->inference, value);
    return value;
}

int outputs_usual(const struct exchange *exchange, int *values)
{
    const struct inference *inference = &exchange->inference;
    const struct pipeline *pipeline = inference_pipeline(inference);
    bool has_raw_inputs = pipeline->inputs.count == 0 || inference->values[0].dtype != DTYPE_NONE;
    if (!has_raw_inputs &&
        (*values = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_EMBEDDING)) != NO_VALUE)
        return 1;
    for (int i = 0; i < pipeline->outputs.count; i++)
        values[i] = pipeline_output(pipeline, i);
    return pipeline->outputs.count;
}

bool outputs_check(struct exchange *exchange, const struct inputs *inputs)
{
    if (!inputs->texts || input_is_given(inputs->texts))
        return true;
    int extra = find_extra(inference_pipeline(&exchange->inference));
    return extra == NO_VALUE || !inference_is_wanted(&exchange->inference, extra) ||
           exchange_fail(exchange, "output '%s' is made of texts; send '%s' in place of token ids",
                         FACT_EMBEDDING, inputs->texts->port->name);
}
