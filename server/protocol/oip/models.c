/* The Open Inference Protocol's metadata, and Triton's configuration and statistics. */
#include "server/common/utf8.h"
#include "server/protocol/protocol.h"

#include <inttypes.h>

#define PLATFORM "onnx_onnxv1"

bool v2_write_server(struct call *call)
{
    return reply_json(call, json_pack("{ss ss s[ssssss]}", "name", "inferd", "version",
                                      INFERD_VERSION, "extensions", "binary_tensor_data",
                                      "classification", "model_configuration", "model_repository",
                                      "schedule_policy", "statistics"));
}

bool v2_write_model_ready(struct call *call)
{
    return reply_json(call, json_pack("{ss sb}", "name", call->servable->name, "ready", true));
}

/* The lengths from `first_axis` on. The protocol has no way to say that a rank is unknown. */
static json_t *describe_dims(const struct port *port, int first_axis)
{
    if (port->shape.rank == RANK_UNKNOWN)
        return json_pack("[i]", -1);
    json_t *dims = json_array();
    for (int axis = first_axis; axis < port->shape.rank; axis++)
        json_list_add(&dims, json_integer(port->shape.dims[axis]));
    return dims;
}

static json_t *describe_ports(const struct port *ports, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_list_add(&list,
                      json_pack("{so ss so}", "name", utf8_json(ports[i].name), "datatype",
                                dtype_name(ports[i].dtype), "shape", describe_dims(&ports[i], 0)));
    return list;
}

/* The versions that the path names: one, all of one model, or all. They need not be ready. */
static bool list_versions(struct call *call, struct repository_index *index)
{
    const struct servable *servable = call->servable;
    if (!repository_list(call->api->service->repository, servable ? servable->name : NULL,
                         &call->arena, index, &call->error))
        return false;
    bool picks_one =
        servable && (call->target.version != VERSION_LATEST || call->target.label.data);
    int kept = 0;
    for (int i = 0; i < index->count; i++)
        if (!picks_one || index->versions[i].version == servable->version)
            index->versions[kept++] = index->versions[i];
    index->count = kept;
    return true;
}

bool v2_write_metadata(struct call *call)
{
    struct repository_index index;
    if (!list_versions(call, &index))
        return false;
    json_t *versions = json_array();
    for (int i = index.count - 1; i >= 0; i--)
        if (index.versions[i].state == VERSION_READY)
            json_list_add(&versions, json_sprintf("%" PRId64, index.versions[i].version));
    const struct model_info *info = call->servable->info;
    return reply_json(call, json_pack("{ss so ss so so s{ss}}", "name", call->servable->name,
                                      "versions", versions, "platform", PLATFORM, "inputs",
                                      describe_ports(info->inputs, info->input_count), "outputs",
                                      describe_ports(info->outputs, info->output_count),
                                      "properties", "precision", call->servable->precision));
}

/* ---- Configuration --------------------------------------------------------------------------- */

static const char *format_of(const struct servable *servable, const struct port *input)
{
    struct image_transform pipeline;
    struct error error;
    bool bound = image_transform_bind(&pipeline, servable->image, input, &error);
    switch (bound ? pipeline.config.layout : image_layout_of(input)) {
    case IMAGE_NCHW:
    case IMAGE_CHW: return "FORMAT_NCHW";
    case IMAGE_NHWC:
    case IMAGE_HWC: return "FORMAT_NHWC";
    default: return "FORMAT_NONE";
    }
}

static json_t *configure_ports(const struct servable *servable, bool inputs)
{
    const struct model_info *info = servable->info;
    const struct port *ports = inputs ? info->inputs : info->outputs;
    json_t *list = json_array();
    for (int i = 0; i < (inputs ? info->input_count : info->output_count); i++)
        json_list_add(&list, json_pack("{so ss+ so ss* so*}", "name", utf8_json(ports[i].name),
                                       "data_type", "TYPE_", dtype_name(ports[i].dtype), "dims",
                                       describe_dims(&ports[i], servable->max_batch_size > 0),
                                       "format", inputs ? format_of(servable, &ports[i]) : NULL,
                                       "optional", ports[i].is_optional ? json_true() : NULL));
    return list;
}

bool v2_write_config(struct call *call)
{
    const struct servable *servable = call->servable;
    json_t *config =
        json_pack("{ss ss ss si so so}", "name", servable->name, "platform", PLATFORM, "backend",
                  "inferd", "max_batch_size", servable->max_batch_size, "input",
                  configure_ports(servable, true), "output", configure_ports(servable, false));
    if (servable->max_batch_size > 0)
        json_object_add(&config, "dynamic_batching", json_object());
    return reply_json(call, config);
}

/* ---- Statistics ------------------------------------------------------------------------------ */

static json_t *describe_tally(int64_t count, int64_t total_ns)
{
    return json_pack("{sI sI}", "count", (json_int_t)count, "ns", (json_int_t)total_ns);
}

static json_t *describe_batches(const struct series *series)
{
    json_t *list = json_array();
    for (int rows = 1; rows <= MAX_TALLIED_ROWS; rows++) {
        struct tally runs = series_runs_of(series, rows);
        if (runs.count)
            json_list_add(&list, json_pack("{si so}", "batch_size", rows, "compute_infer",
                                           describe_tally(runs.count, runs.total_ns)));
    }
    return list;
}

static json_t *describe_statistics(const struct servable *servable)
{
    struct statistics all = series_statistics(servable->series);
    const struct tally *stages = all.stages;
    const struct {
        const char *name;
        int64_t count, total_ns;
    } rows[] = {
        {"success", all.successes.count, all.successes.total_ns},
        {"fail", all.failures.count, all.failures.total_ns},
        {"queue", stages[STAGE_QUEUE].count, stages[STAGE_QUEUE].total_ns},
        {"compute_input", stages[STAGE_PARSE].count,
         stages[STAGE_PARSE].total_ns + stages[STAGE_DECODE].total_ns},
        {"compute_infer", stages[STAGE_COMPUTE].count, stages[STAGE_COMPUTE].total_ns},
        {"compute_output", stages[STAGE_WRITE].count, stages[STAGE_WRITE].total_ns},
        {"cache_hit", 0, 0},
        {"cache_miss", 0, 0},
    };
    json_t *tallies = json_object();
    for (int i = 0; i < COUNT_OF(rows); i++)
        json_object_add(&tallies, rows[i].name, describe_tally(rows[i].count, rows[i].total_ns));
    return json_pack("{ss so sI sI sI so s{} so s[]}", "name", servable->name, "version",
                     json_sprintf("%" PRId64, servable->version), "last_inference",
                     (json_int_t)all.last_request_unix_ms, "inference_count",
                     (json_int_t)all.row_count, "execution_count", (json_int_t)all.run_count,
                     "inference_stats", tallies, "response_stats", "batch_stats",
                     describe_batches(servable->series), "memory_usage");
}

bool v2_write_statistics(struct call *call)
{
    struct repository_index index;
    if (!list_versions(call, &index))
        return false;
    json_t *list = json_array();
    for (int i = 0; i < index.count; i++) {
        struct error not_ready;
        struct servable *servable =
            repository_acquire(call->api->service->repository, index.versions[i].name,
                               index.versions[i].version, NULL, &not_ready);
        if (servable)
            json_list_add(&list, describe_statistics(servable));
        servable_release(servable);
    }
    return reply_json(call, json_pack("{so}", "model_stats", list));
}
