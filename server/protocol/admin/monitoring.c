/* Health and metrics. */
#include "server/protocol/protocol.h"

bool write_live(struct call *call)
{
    text_puts(&call->out, "{\"live\":true}\n");
    return true;
}

/* The protocol's own schema says "live" here, and KServe's client reads "ready". */
bool write_ready(struct call *call)
{
    if (!service_check_ready(call->api->service, &call->error))
        return false;
    text_puts(&call->out, "{\"live\":true,\"ready\":true}\n");
    return true;
}

bool write_metrics(struct call *call)
{
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
    service_write_metrics(call->api->service, &call->out);
    return true;
}
