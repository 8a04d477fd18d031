#include "server/transport/local.h"

#include <semaphore.h>

static void wake(void *semaphore)
{
    sem_post(semaphore);
}

struct exchange *local_open(struct front *front, const struct request_head *head, struct span body)
{
    struct exchange *exchange = exchange_open(front, head);
    if (exchange) {
        exchange_admit(exchange);
        exchange_append(exchange, body.data, body.size);
    }
    return exchange;
}

const struct reply *local_run(struct exchange *exchange)
{
    sem_t done;
    sem_init(&done, 0, 0);
    exchange_start(exchange, &(struct exchange_hooks){wake, .context = &done});
    while (sem_wait(&done) != 0)
        continue;
    sem_destroy(&done);
    return exchange_reply(exchange);
}

struct exchange *local_exchange(struct front *front, const struct request_head *head,
                                struct span body)
{
    struct exchange *exchange = local_open(front, head, body);
    if (exchange)
        local_run(exchange);
    return exchange;
}
