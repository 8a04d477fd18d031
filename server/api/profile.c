/* :profile runs a request alone, and replies with the time of each step. */
#include "server/api/call.h"

/* A loop repeats its steps, perhaps without end. */
enum { MAX_STEPS = 100000 };

static int64_t step_count(const struct call *call)
{
    return call->steps.length / sizeof(struct step_profile);
}

static void keep_step(void *context, const struct step_profile *step)
{
    struct call *call = context;
    if (step_count(call) <= MAX_STEPS)
        text_append(&call->steps, step, sizeof *step);
}

static bool wants_trace(const struct call *call)
{
    return call->request.format && strcmp(call->request.format, "trace") == 0;
}

bool profile_read(struct call *call)
{
    const char *format = call->request.format;
    if (format && !wants_trace(call) && strcmp(format, "json") != 0)
        return call_fail(call, "the format must be json or trace, not \"%.40s\"", format);
    call->task.on_step = keep_step;
    return v1_read(call);
}

static double to_us(int64_t ns)
{
    return (double)ns / 1000;
}

static json_t *describe_step(const struct call *call, const struct step_profile *step,
                             int64_t origin_ns)
{
    json_t *json =
        json_pack("{ss ss ss ss sf sf sf sf sf}", "name", step->node.name, "op", step->node.op,
                  "kernel", step->node.kernel, "device", call->task.device, "start_us",
                  to_us(step->start_ns - origin_ns), "wall_us", to_us(step->wall_ns), "cpu_us",
                  to_us(step->cpu_ns), "flops", step->flops, "bytes", step->bytes);
    if (!wants_trace(call))
        return json;
    return json_pack("{ss ss ss sf sf si si so}", "name", step->node.name, "cat", step->node.op,
                     "ph", "X", "ts", to_us(step->start_ns - origin_ns), "dur",
                     to_us(step->wall_ns), "pid", 1, "tid", 1, "args", json);
}

bool profile_write(struct call *call)
{
    if (call->steps.failed)
        return error_no_memory(&call->error);
    if (step_count(call) > MAX_STEPS)
        return error_fail(&call->error, ERROR_LIMIT,
                          "the run has more than %d steps; profile a smaller request", MAX_STEPS);
    const struct step_profile *steps = (const struct step_profile *)call->steps.data;
    int64_t wall_ns = 0, cpu_ns = 0;
    json_t *list = json_array();
    for (int64_t i = 0; i < step_count(call); i++) {
        wall_ns = steps[i].start_ns + steps[i].wall_ns - steps[0].start_ns;
        cpu_ns += steps[i].cpu_ns;
        json_list_add(&list, describe_step(call, &steps[i], steps[0].start_ns));
    }
    if (wants_trace(call))
        return reply_json(call, json_pack("{so ss}", "traceEvents", list, "displayTimeUnit", "ms"));
    return reply_json(call, json_pack("{sf sf so}", "wall_us", to_us(wall_ns), "cpu_us",
                                      to_us(cpu_ns), "steps", list));
}
