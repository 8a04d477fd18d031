/*
 * The outputs that the protocols of tensors know by name: the model's own, and after them
 * FACT_EMBEDDING, unless one of those has its name.
 */
#ifndef INFERD_PROTOCOL_OUTPUTS_H
#define INFERD_PROTOCOL_OUTPUTS_H

#include "server/protocol/inputs.h"

/* The ports that metadata shows, in the arena. False if there is no room. */
struct port_list {
    int count;
    struct port *items;
};
bool outputs_list_ports(struct exchange *exchange, const struct pipeline *pipeline,
                        struct port_list *inputs, struct port_list *outputs);

/* The most that a request can want. */
int outputs_max_count(const struct exchange *exchange);

/* Returns its value; or NO_VALUE, with the error set, if it is unknown or wanted already. */
int outputs_want(struct exchange *exchange, struct span name);

/*
 * Lists what a request gets if it asks for nothing, once its inputs have been given, and returns
 * the count. Texts and images get their embedding, if there is one, and all else the model's own.
 */
int outputs_usual(const struct exchange *exchange, int *values);

/* Once all is given and wanted: a model that takes text makes its embedding of nothing else. */
bool outputs_check(struct exchange *exchange, const struct inputs *inputs);

#endif
