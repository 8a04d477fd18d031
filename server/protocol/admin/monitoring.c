/* Health and metrics. */
#include "server/protocol/admin/admin.h"

bool write_live(struct exchange *exchange)
{
    text_puts(&exchange->out, "{\"live\":true}\n");
    return true;
}

/* The protocol's own schema says "live" here, and KServe's client reads "ready". */
bool write_ready(struct exchange *exchange)
{
    if (!service_check_ready(exchange->front->service, &exchange->error))
        return false;
    text_puts(&exchange->out, "{\"live\":true,\"ready\":true}\n");
    return true;
}

bool write_metrics(struct exchange *exchange)
{
    exchange->content_type = "text/plain; version=0.0.4; charset=utf-8";
    service_write_metrics(exchange->front->service, &exchange->out);
    return true;
}
