#include "server/protocol/orders.h"

struct placed_order {
    struct repository_order order; /* first, so that either leads to the other */
    handler *write;
};

static void answer_order(struct repository_order *order)
{
    struct exchange *exchange = order->context;
    enum error_code code = order->error.code;
    exchange->error = order->error;
    /* Whatever stopped a model from loading, the server is well. */
    if (code != ERROR_NONE && code != ERROR_NOT_FOUND && code != ERROR_BUSY)
        exchange->error.code = ERROR_INVALID;
    exchange_finish(exchange,
                    code == ERROR_NONE && ((struct placed_order *)order)->write(exchange));
}

bool orders_are_allowed(struct exchange *exchange)
{
    return exchange->front->service->settings->allow_model_control ||
           error_fail(&exchange->error, ERROR_FORBIDDEN,
                      "loading and unloading are off; start with --allow-model-control");
}

bool orders_place(struct exchange *exchange, const struct repository_order *order, handler *write)
{
    struct service *service = exchange->front->service;
    if (!orders_are_allowed(exchange))
        return false;
    struct placed_order *placed = exchange_new(exchange, struct placed_order, 1);
    if (!placed)
        return false;
    *placed = (struct placed_order){*order, write};
    placed->order.done = answer_order;
    placed->order.context = exchange;
    repository_submit(service->repository, &placed->order);
    return true;
}
