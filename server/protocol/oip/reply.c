/* The reply of /v2/models/NAME/infer: JSON, and after it the outputs that are binary. */
#include "server/protocol/codec/number.h"
#include "server/protocol/codec/writer.h"
#include "server/protocol/protocol.h"
#include "server/protocol/ranking.h"

#include <inttypes.h>

/* An output as it is sent: the model's tensor, or the strings of its best classes. */
struct sent_output {
    const struct tensor *tensor;
    struct shape shape;
    const char **classes; /* NULL for the tensor itself */
    size_t size_bytes;    /* in binary */
};

static bool has_batch_axis(const struct servable *servable, int index, const struct shape *shape)
{
    const struct shape *declared = &servable->info->outputs[index].shape;
    if (servable->max_batch_size > 0)
        return shape->rank > 0;
    return shape->rank > 1 &&
           (declared->rank == RANK_UNKNOWN || declared->dims[0] != shape->dims[0]);
}

/* "3.300000:1:cat" */
static const char *describe_class(struct call *call, int index, const struct rank *rank,
                                  int64_t row, int64_t width)
{
    const struct tensor *scores = &call->task.outputs[index];
    const struct servable *servable = call->servable;
    int64_t element = row * width + rank->index;
    bool is_two_way = is_two_way_score(&servable->labels, width);
    const char *label = index != servable->classify.output
                            ? NULL
                            : classify_label(&servable->classify, &servable->labels,
                                             is_two_way ? 1 : rank->index, is_two_way ? 2 : width);
    const char *colon = label ? ":" : "";
    label = label ? label : "";
    if (dtype_in(scores->dtype, DTYPES_FLOAT))
        return arena_printf(&call->arena, "%f:%" PRId64 "%s%s", rank->score, rank->index, colon,
                            label);
    char score[NUMBER_MAX_BYTES];
    *number_write(score, scores->dtype,
                  (char *)scores->data + element * dtype_size(scores->dtype)) = 0;
    return arena_printf(&call->arena, "%s:%" PRId64 "%s%s", score, rank->index, colon, label);
}

static bool classify(struct call *call, const struct wanted_output *wanted,
                     struct sent_output *sent)
{
    const struct shape *shape = &sent->tensor->shape;
    bool batched = has_batch_axis(call->servable, wanted->index, shape);
    int64_t rows = batched ? shape->dims[0] : 1, width = shape_span(shape, batched, shape->rank);
    int64_t top = min_i64(wanted->class_count, width);
    sent->shape = batched ? (struct shape){2, {rows, top}} : (struct shape){1, {top}};
    sent->size_bytes = 0;
    sent->classes = call_new(call, const char *, shape_count(&sent->shape));
    struct rank *ranks = call_new(call, struct rank, 2 * top);
    if (!sent->classes || !ranks)
        return false;
    for (int64_t row = 0; row < rows && top > 0; row++) {
        if (!check_scores(call->servable, wanted->index, sent->tensor, row, width, &call->error))
            return false;
        rank_scores(sent->tensor, row * width, width, top, ranks);
        for (int64_t i = 0; i < top; i++) {
            const char *class = describe_class(call, wanted->index, &ranks[i], row, width);
            if (!class)
                return error_no_memory(&call->error);
            sent->classes[row * top + i] = class;
            sent->size_bytes += sizeof(uint32_t) + strlen(class);
        }
    }
    return true;
}

static void write_data(struct text *out, const struct sent_output *sent)
{
    int64_t count = shape_count(&sent->shape);
    if (!sent->classes) {
        write_tensor(out, &(struct tensor){sent->tensor->dtype, {1, {count}}, sent->tensor->data});
        return;
    }
    text_puts(out, "[");
    for (int64_t i = 0; i < count; i++) {
        write_comma(out, i);
        write_string(out, sent->classes[i]);
    }
    text_puts(out, "]");
}

static void write_binary(struct text *out, const struct sent_output *sent)
{
    if (!sent->classes) {
        text_append(out, sent->tensor->data, sent->size_bytes);
        return;
    }
    for (int64_t i = 0; i < shape_count(&sent->shape); i++) {
        uint32_t length = strlen(sent->classes[i]);
        text_append(out, &length, sizeof length);
        text_append(out, sent->classes[i], length);
    }
}

static void write_output(struct call *call, const struct wanted_output *wanted,
                         const struct sent_output *sent)
{
    struct text *out = &call->out;
    text_puts(out, "{\"name\":");
    write_string(out, call->servable->info->outputs[wanted->index].name);
    text_puts(out, ",\"datatype\":");
    write_string(out, sent->classes ? "BYTES" : dtype_name(sent->tensor->dtype));
    text_puts(out, ",\"shape\":");
    write_shape(out, &sent->shape);
    if (wanted->is_binary) {
        text_puts(out, ",\"parameters\":{\"binary_data_size\":");
        write_integer(out, sent->size_bytes);
        text_puts(out, "}}");
    } else {
        text_puts(out, ",\"data\":");
        write_data(out, sent);
        text_puts(out, "}");
    }
}

static void write_json(struct call *call, const struct sent_output *sent)
{
    struct text *out = &call->out;
    text_puts(out, "{");
    if (call->id) {
        write_key(out, "id");
        write_string(out, call->id);
        text_puts(out, ",");
    }
    write_key(out, "model_name");
    write_string(out, call->servable->name);
    text_puts(out, ",\"model_version\":\"");
    write_integer(out, call->servable->version);
    text_puts(out, "\",\"outputs\":[");
    for (int i = 0; i < call->wanted_count; i++) {
        write_comma(out, i);
        write_output(call, &call->wanted[i], &sent[i]);
    }
    text_puts(out, "]}\n");
}

/*
 * A client that names one coding has chosen it. Most HTTP libraries offer a list unasked, and for
 * those a reply is compressed only where that gains much: not if it is small, or binary.
 */
static bool compress(struct call *call, bool is_binary)
{
    enum { SMALL_REPLY_BYTES = 1024 };
    const char *accepted = call->request.accept_encoding;
    enum coding coding = accepted ? coding_accepted(accepted) : CODING_IDENTITY;
    if (coding == CODING_IDENTITY || call->out.failed ||
        (strchr(accepted, ',') && (is_binary || call->out.length < SMALL_REPLY_BYTES)))
        return true;
    struct text plain = call->out;
    call->out = (struct text){0};
    bool ok = compression_deflate((struct span){plain.data, plain.length}, coding, &call->out,
                                  &call->error);
    text_free(&plain);
    reply_add_header(call, "Content-Encoding", coding_name(coding));
    return ok;
}

bool v2_write_outputs(struct call *call)
{
    struct sent_output *sent = call_new(call, struct sent_output, call->wanted_count);
    if (!sent)
        return false;
    size_t binary_bytes = 0;
    for (int i = 0; i < call->wanted_count; i++) {
        const struct tensor *tensor = &call->task.outputs[call->wanted[i].index];
        sent[i] = (struct sent_output){tensor, tensor->shape, NULL, tensor_bytes(tensor)};
        if (call->wanted[i].class_count && !classify(call, &call->wanted[i], &sent[i]))
            return false;
        binary_bytes += call->wanted[i].is_binary ? sent[i].size_bytes : 0;
    }
    write_json(call, sent);
    if (binary_bytes) {
        const char *json_length = arena_printf(&call->arena, "%zu", call->out.length);
        if (!json_length || !text_reserve(&call->out, binary_bytes))
            return error_no_memory(&call->error);
        reply_add_header(call, JSON_LENGTH_HEADER, json_length);
        call->content_type = "application/octet-stream";
    }
    for (int i = 0; i < call->wanted_count; i++)
        if (call->wanted[i].is_binary)
            write_binary(&call->out, &sent[i]);
    return compress(call, binary_bytes > 0);
}
