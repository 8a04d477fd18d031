/* The Open Inference Protocol's metadata, and Triton's statistics. */
#include "server/protocol/oip/oip.h"

#include "server/common/utf8.h"
#include "server/protocol/outputs.h"

#include <inttypes.h>

json_t *v2_describe_server(void)
{
    return json_pack("{ss ss s[ssssss]}", "name", "inferd", "version", INFERD_VERSION, "extensions",
                     "binary_tensor_data", "classification", "model_configuration",
                     "model_repository", "schedule_policy", "statistics");
}

bool v2_write_server(struct exchange *exchange)
{
    return reply_json(exchange, v2_describe_server());
}

bool v2_write_model_ready(struct exchange *exchange)
{
    return reply_json(
        exchange, json_pack("{ss sb}", "name", exchange->inference.servable->name, "ready", true));
}

static json_t *describe_ports(const struct exchange *exchange, struct port_list ports,
                              bool are_inputs)
{
    json_t *list = json_array();
    for (const struct port *port = ports.items; port < ports.items + ports.count; port++)
        json_list_add(&list, json_pack("{so ss so}", "name", utf8_json(port->name), "datatype",
                                       dtype_name(port->dtype), "shape",
                                       v2_describe_shape(exchange, port, are_inputs, true)));
    return list;
}

/* The versions that the path names: one, all of one model, or all. They need not be ready. */
static bool list_versions(struct exchange *exchange, struct repository_index *index)
{
    const struct servable *servable = exchange->inference.servable;
    if (!repository_list(exchange->front->service->repository, servable ? servable->name : NULL,
                         &exchange->arena, index, &exchange->error))
        return false;
    bool picks_one =
        servable && (exchange->target.version != VERSION_LATEST || exchange->target.label.data);
    int kept = 0;
    for (int i = 0; i < index->count; i++)
        if (!picks_one || index->versions[i].version == servable->version)
            index->versions[kept++] = index->versions[i];
    index->count = kept;
    return true;
}

json_t *v2_describe_model(struct exchange *exchange)
{
    struct repository_index index;
    struct port_list inputs, outputs;
    if (!list_versions(exchange, &index) ||
        !outputs_list_ports(exchange, inference_pipeline(&exchange->inference), &inputs, &outputs))
        return NULL;
    json_t *versions = json_array();
    for (int i = index.count - 1; i >= 0; i--)
        if (index.versions[i].state == VERSION_READY)
            json_list_add(&versions, json_sprintf("%" PRId64, index.versions[i].version));
    return json_pack("{ss so ss so so s{ss}}", "name", exchange->inference.servable->name,
                     "versions", versions, "platform", v2_platform(exchange), "inputs",
                     describe_ports(exchange, inputs, true), "outputs",
                     describe_ports(exchange, outputs, false), "properties", "precision",
                     exchange->inference.servable->precision);
}

bool v2_write_metadata(struct exchange *exchange)
{
    return reply_json(exchange, v2_describe_model(exchange));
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

json_t *v2_describe_statistics(struct exchange *exchange)
{
    struct repository_index index;
    if (!list_versions(exchange, &index))
        return NULL;
    json_t *list = json_array();
    for (int i = 0; i < index.count; i++) {
        struct error not_ready;
        struct servable *servable =
            repository_acquire(exchange->front->service->repository, index.versions[i].name,
                               index.versions[i].version, NULL, &not_ready);
        if (servable)
            json_list_add(&list, describe_statistics(servable));
        servable_release(servable);
    }
    return json_pack("{so}", "model_stats", list);
}

bool v2_write_statistics(struct exchange *exchange)
{
    return reply_json(exchange, v2_describe_statistics(exchange));
}
