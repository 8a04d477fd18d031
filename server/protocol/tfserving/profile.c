/* :profile runs a request alone, and replies with the time of each step. */
#include "server/protocol/protocol.h"

static void keep_step(void *context, const struct step_profile *step)
{
    const struct call *call = context;
    profile_step(call->profile, step);
}

static bool wants_trace(const struct call *call)
{
    return call->request.format && strcmp(call->request.format, "trace") == 0;
}

bool v1_read_profile(struct call *call)
{
    const char *format = call->request.format;
    if (format && !wants_trace(call) && strcmp(format, "json") != 0)
        return call_fail(call, "the format must be json or trace, not '%.40s'", format);
    call->profile = profile_create(call->api->service->scheduler, wants_trace(call));
    call->task.on_step = keep_step;
    return call->profile ? v1_read(call) : error_no_memory(&call->error);
}

bool v1_write_profile(struct call *call)
{
    profile_end_run(call->profile, &call->task);
    return reply_json(call, wants_trace(call) ? profile_trace(call->profile)
                                              : profile_json(call->profile));
}
