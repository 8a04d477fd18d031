#include "server/protocol/uploads.h"

#include "server/protocol/codec/base64.h"
#include "server/protocol/codec/multipart.h"
#include "server/protocol/inputs.h"

#include <inttypes.h>

/* ---- Finding files --------------------------------------------------------------------------- */

static bool is_image(struct span bytes)
{
    return image_format_name(bytes.data, bytes.size) != NULL;
}

bool body_holds_images(const struct call *call)
{
    const char *type = call->request.content_type;
    struct span body = call_body(call), text = span_trim(span_without_bom(body));
    if (!body.size || span_starts(text, "{"))
        return false;
    return is_multipart(type) || is_image(body) || base64_starts_image(text) ||
           (type && strncasecmp(type, "image/", strlen("image/")) == 0);
}

static bool add_file(struct call *call, struct input *input, struct span file)
{
    return input &&
           (tensor_add_file(&input->reader, file, &call->error) || input_blame(call, input));
}

static bool read_form(struct call *call)
{
    struct multipart form;
    if (!multipart_start(&form, call->request.content_type, call_body(call), &call->error))
        return false;
    bool has_file = false;
    for (struct part part; multipart_next(&form, &part, &call->error);) {
        /* A browser's form also sends its buttons, and its file pickers that were left empty. */
        if (!part.filename.size && !is_image(part.content))
            continue;
        bool is_sole = inputs_have_a_sole(call) && !input_find(call, part.name);
        if (!add_file(call, is_sole ? call->inputs : input_named(call, part.name), part.content))
            return false;
        has_file = true;
    }
    return call->error.code == ERROR_NONE &&
           (has_file || call_fail(call, "the form has no file; with curl, write -F image=@FILE"));
}

bool images_read_body(struct call *call)
{
    struct span file = call_body(call), text = span_trim(span_without_bom(file));
    if (is_multipart(call->request.content_type) && !is_image(file))
        return read_form(call);
    if (base64_starts_image(text) && !base64_decode(text, &call->arena, &file, &call->error))
        return false;
    return add_file(call, input_sole(call, "an image sent as the body"), file);
}

/* ---- Decoding them --------------------------------------------------------------------------- */

struct decoding {
    struct call *call;
    struct input *input;
    struct image_transform pipeline;
    int64_t count;

    /* The first worker that fails sets the flag, and then owns the other two. */
    atomic_bool has_failed;
    int64_t failed_index;
    struct error error;
};

int64_t input_image_count(const struct input *input)
{
    return input->reader.holds_files ? input->reader.size_bytes / sizeof(struct span) : 0;
}

bool images_are_pending(const struct call *call)
{
    for (int i = 0; i < call->servable->info->input_count; i++)
        if (call->inputs[i].reader.holds_files)
            return true;
    return false;
}

/* With -d rather than --data-binary, curl takes a file for text and drops its line breaks. */
static bool was_sent_as_text(const struct call *call)
{
    const char *type = call->request.content_type;
    struct span body = call_body(call);
    return type && strcmp(type, "application/x-www-form-urlencoded") == 0 && is_image(body) &&
           !memchr(body.data, '\n', body.size);
}

static bool blame_image(const struct decoding *decoding, int64_t index)
{
    struct call *call = decoding->call;
    if (call->error.code == ERROR_UNSUPPORTED)
        call->error_status = 415;
    struct error cause = call->error;
    if (cause.code == ERROR_INVALID && was_sent_as_text(call))
        call_fail(call, "%s; with curl, use --data-binary and not -d", cause.message);
    if (decoding->count > 1)
        error_prefix(&call->error, "image %" PRId64 " of %" PRId64, index + 1, decoding->count);
    return false;
}

static bool plan_one(const struct decoding *decoding, int64_t index, struct image_plan *plan)
{
    struct span file = ((const struct span *)decoding->input->reader.elements)[index];
    return image_plan(plan, &decoding->pipeline, file.data, file.size,
                      decoding->call->settings->max_image_pixels, &decoding->call->error) ||
           blame_image(decoding, index);
}

/* Sizes the tensor from the first file, before anything is allocated for the others. */
static bool allocate(const struct decoding *decoding, const struct image_plan *first)
{
    struct call *call = decoding->call;
    struct input *input = decoding->input;
    int64_t count = decoding->count, limit = call->settings->max_tensor_bytes;
    if (count > 1 && !decoding->pipeline.has_batch_axis)
        return call_fail(call, "it has no batch axis, and so takes one image, not %" PRId64, count);
    if ((int64_t)first->row_bytes > limit / count)
        return error_fail(&call->error, ERROR_LIMIT,
                          "%" PRId64 " images of shape %s take more than %" PRId64
                          " bytes (--max-tensor-bytes)",
                          count, shape_string(&first->shape), limit);
    if (!call_hold(call, count * (first->row_bytes + sizeof *first)))
        return false;
    *input->tensor = (struct tensor){input->port->dtype, first->shape,
                                     arena_alloc(&call->arena, count, first->row_bytes)};
    if (decoding->pipeline.has_batch_axis)
        input->tensor->shape.dims[0] = count;
    input->images = arena_new(&call->arena, struct image_plan, count);
    return (input->tensor->data && input->images) || error_no_memory(&call->error);
}

static bool plan_all(const struct decoding *decoding)
{
    struct image_plan first;
    if (!plan_one(decoding, 0, &first) || !allocate(decoding, &first))
        return false;
    struct image_plan *plans = decoding->input->images;
    plans[0] = first;
    for (int64_t i = 1; i < decoding->count; i++) {
        if (!plan_one(decoding, i, &plans[i]))
            return false;
        if (!shape_equal(&plans[i].shape, &first.shape))
            return call_fail(decoding->call,
                             "image %" PRId64 " gives the shape %s, but the first gives %s; send "
                             "them in separate requests, or set a size in the model's config",
                             i + 1, shape_string(&plans[i].shape), shape_string(&first.shape));
    }
    return true;
}

static void convert_one(void *context, int64_t index, int lane)
{
    (void)lane;
    struct decoding *decoding = context;
    if (atomic_load(&decoding->has_failed))
        return;
    const struct image_plan *plan = &decoding->input->images[index];
    char *row = (char *)decoding->input->tensor->data + index * plan->row_bytes;
    struct error error;
    bool ok = clock_now_ns() < decoding->call->task.deadline_ns
                  ? image_convert(plan, &decoding->pipeline, row, &error)
                  : error_fail(&error, ERROR_DEADLINE, "the request's deadline passed");
    if (!ok && !atomic_exchange(&decoding->has_failed, true)) {
        decoding->failed_index = index;
        decoding->error = error;
    }
}

/* Decodes as many files at once as there is room in flight for. */
static bool convert_all(struct decoding *decoding, struct team team)
{
    enum { DECODED_PIXEL_BYTES = 4 };
    int64_t largest = 1;
    for (int64_t i = 0; i < decoding->count; i++) {
        struct image_size size = decoding->input->images[i].original;
        largest = max_i64(largest, (int64_t)size.width * size.height * DECODED_PIXEL_BYTES);
    }
    team.threads = clamp_i64(call_room(decoding->call) / 2 / largest, 1,
                             min_i64(decoding->count, team_lanes(&team)));
    if (!call_hold(decoding->call, team.threads * largest))
        return false;
    team_for(&team, decoding->count, convert_one, decoding);
    call_release(decoding->call, team.threads * largest);
    if (!decoding->has_failed)
        return true;
    decoding->call->error = decoding->error;
    return blame_image(decoding, decoding->failed_index);
}

static bool decode_input(struct call *call, struct input *input, const struct team *team)
{
    struct decoding decoding = {call, input, .count = input_image_count(input)};
    if (!image_transform_bind(&decoding.pipeline, call->servable->image, input->port, &call->error))
        return false;
    input->is_one_image = !decoding.pipeline.has_batch_axis;
    return (plan_all(&decoding) && convert_all(&decoding, *team)) || input_blame(call, input);
}

bool images_decode(struct call *call, const struct team *team)
{
    for (int i = 0; i < call->servable->info->input_count; i++)
        if (call->inputs[i].reader.holds_files && !decode_input(call, &call->inputs[i], team))
            return false;
    return true;
}
