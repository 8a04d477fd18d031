#include "server/protocol/inference.h"

#include "server/protocol/codec/writer.h"
#include "server/protocol/inputs.h"
#include "server/protocol/uploads.h"

#include <inttypes.h>

/* Up to this size, a parse costs less than handing it to a worker. */
enum { SMALL_BODY_BYTES = 4096 };

static bool is_abandoned(struct task *task)
{
    struct call *call = task->context;
    call->client_left = call->hooks.has_left(call->hooks.context);
    return call->client_left;
}

/* Starts each step on a worker. If it is false, the call has been finished. */
static bool resume(struct call *call)
{
    call_lap(call, STAGE_COUNT);
    call->record.stage_ns[STAGE_QUEUE] = call->task.queue_ns;
    call->record.stage_ns[STAGE_COMPUTE] = call->task.compute_ns;
    if (call->task.error.code == ERROR_NONE)
        return true;
    call->error = call->task.error;
    call_finish(call, false);
    return false;
}

static const char *server_timing(struct call *call)
{
    struct text text = {0};
    for (enum stage stage = STAGE_PARSE; stage <= STAGE_COMPUTE; stage++) {
        text_puts(&text, stage == STAGE_PARSE ? "" : ", ");
        text_puts(&text, STAGE_NAMES[stage]);
        text_puts(&text, ";dur=");
        int64_t duration_us = call->record.stage_ns[stage] / 1000;
        write_number(&text, DTYPE_F32, &(float){(float)duration_us / 1000});
    }
    const char *timing = text.failed ? NULL : arena_copy(&call->arena, text.data, text.length);
    text_free(&text);
    return timing;
}

static void write_reply(struct call *call)
{
    reply_add_header(call, "Server-Timing", server_timing(call));
    call_finish(call, call->target.route->write(call));
}

/* An empty output takes no memory, but in JSON it may be any number of empty lists. */
static bool check_output_sizes(struct call *call)
{
    int64_t limit = call->settings->max_inflight_bytes;
    for (int i = 0; i < call->servable->info->output_count; i++) {
        const struct shape *shape = &call->task.outputs[i].shape;
        int axis = 0;
        while (axis < shape->rank && shape->dims[axis] > 0)
            axis++;
        if (shape_span(shape, 0, axis) > limit / 2)
            return error_fail(&call->error, ERROR_LIMIT,
                              "output '%s' has the shape %s, which takes more than %" PRId64
                              " bytes to send (--max-inflight-bytes)",
                              call->servable->info->outputs[i].name, shape_string(shape), limit);
    }
    return true;
}

static void after_run(struct task *task, const struct team *team)
{
    (void)team;
    struct call *call = task->context;
    if (!resume(call))
        return;
    if (check_output_sizes(call))
        write_reply(call);
    else
        call_finish(call, false);
}

static void run(struct call *call)
{
    if (!inputs_check(call))
        call_finish(call, false);
    else if (call->target.route->kind == ROUTE_INFERENCE)
        task_run(&call->task, after_run);
    else
        write_reply(call);
}

static void decode_and_run(struct call *call, const struct team *team)
{
    if (images_are_pending(call)) {
        bool ok = images_decode(call, team);
        call_lap(call, STAGE_DECODE);
        if (!ok) {
            call_finish(call, false);
            return;
        }
    }
    run(call);
}

/* If it is false, the call has been finished. */
static bool parse(struct call *call)
{
    bool ok = call_unpack_body(call) && inputs_start(call) &&
              (call->target.route->read(call) || inputs_explain_limit(call)) && inputs_finish(call);
    call_lap(call, STAGE_PARSE);
    if (!ok)
        call_finish(call, false);
    return ok;
}

static void parse_on_worker(struct task *task, const struct team *team)
{
    if (resume(task->context) && parse(task->context))
        decode_and_run(task->context, team);
}

static void decode_on_worker(struct task *task, const struct team *team)
{
    if (resume(task->context))
        decode_and_run(task->context, team);
}

static bool is_quick_to_parse(const struct call *call)
{
    if (call->body_coding != CODING_IDENTITY || call->target.route->kind != ROUTE_INFERENCE)
        return false;
    if (call_body(call).size <= SMALL_BODY_BYTES)
        return true;
    /* A binary tensor is used where it lies, but files are walked. An escape might spell BYTES. */
    struct span json = call_json(call);
    return json.size > 0 && json.size <= SMALL_BODY_BYTES && inputs_are_read_in_place(call) &&
           !span_contains(json, "BYTES") && !span_contains(json, "\\");
}

void inference_start(struct call *call)
{
    struct task *task = &call->task;
    task->context = call;
    task->arena = &call->arena;
    task->deadline_ns = call->lap_ns + call->settings->request_timeout_s * 1000000000;
    task->is_abandoned = call->hooks.has_left ? is_abandoned : NULL;

    bool is_quick = is_quick_to_parse(call);
    if (!is_quick && call->target.route->read == v2_read && call->body_coding == CODING_IDENTITY)
        v2_peek_at_schedule(call);

    if (!task_admit(task, call->servable->queue, call_body(call).size, &call->error))
        call_finish(call, false);
    else if (!is_quick)
        task_call(task, parse_on_worker);
    else if (!parse(call))
        return;
    else if (images_are_pending(call))
        task_call(task, decode_on_worker);
    else
        run(call);
}
