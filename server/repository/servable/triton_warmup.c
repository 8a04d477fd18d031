/* The samples of config.pbtxt's model_warmup. */
#include "server/repository/servable/triton_ports.h"

#include <inttypes.h>

/* A GPU's kernels are recorded in the second run and replayed in the third. More warm nothing. */
enum { MAX_RUNS = 3, MAX_SAMPLE_BYTES = 1 << 30 };

struct sample {
    const struct triton_ports *ports;
    struct config_value block;
    struct arena arena;
    struct tensor *inputs;
    struct error *error;
};

/* Strings are as in a binary request: each follows its length. */
static bool fill_row(struct tensor *row, struct span bytes)
{
    if (row->dtype != DTYPE_BYTES) {
        if (bytes.size >= tensor_bytes(row))
            memcpy(row->data, bytes.data, tensor_bytes(row));
        for (int64_t i = 0; row->dtype == DTYPE_BOOL && i < tensor_count(row); i++)
            ((uint8_t *)row->data)[i] = ((uint8_t *)row->data)[i] != 0;
        return bytes.size >= tensor_bytes(row);
    }
    for (int64_t i = 0; i < tensor_count(row); i++) {
        uint32_t length;
        if (bytes.size < sizeof length)
            return false;
        memcpy(&length, bytes.data, sizeof length);
        if ((bytes = span_after(bytes, sizeof length)).size < length)
            return false;
        ((struct span *)row->data)[i] = (struct span){bytes.data, length};
        bytes = span_after(bytes, length);
    }
    return true;
}

/* The file holds one row, which all rows get. */
static bool read_data(struct sample *sample, const char *name, struct tensor *tensor)
{
    struct text file = {0};
    const char *path =
        arena_printf(&sample->arena, "%s/warmup/%s", sample->ports->manifest->model_folder, name);
    bool ok = path ? text_read_file(&file, path, MAX_SAMPLE_BYTES, sample->error)
                   : error_no_memory(sample->error);
    struct span bytes = {ok ? arena_copy(&sample->arena, text_string(&file), file.length) : NULL,
                         file.length};
    text_free(&file);
    if (!bytes.data)
        return ok && error_no_memory(sample->error);
    int64_t row_count = sample->ports->has_rows ? tensor->shape.dims[0] : 1;
    struct tensor row = {tensor->dtype, {1, {tensor_count(tensor) / row_count}}, tensor->data};
    for (int64_t i = 0; i < row_count; i++, row.data = (char *)row.data + tensor_bytes(&row))
        if (!fill_row(&row, bytes))
            return error_fail(sample->error, ERROR_INVALID,
                              "%s is too short for %" PRId64 " elements of %s", path,
                              tensor_count(&row), dtype_name(row.dtype));
    return true;
}

static bool make_input(struct sample *sample, struct config_value entry, int index)
{
    const struct triton_ports *ports = sample->ports;
    const struct batching *batching = ports->signature->batching;
    struct tensor *tensor = &sample->inputs[index];
    *tensor = (struct tensor){triton_dtype(entry.json) ?: batching->info->inputs[index].dtype};
    int64_t rows = max_i64(integer_at(sample->block.json, "batch_size"), 1);
    if (!triton_shape(config_get(entry, "dims"), ports->has_rows, &tensor->shape, sample->error))
        return false;
    if (ports->has_rows)
        tensor->shape.dims[0] =
            batching->rule == ROWS_WHOLE ? rows : min_i64(rows, batching->max_size);
    if (!shape_is_valid(&tensor->shape))
        return config_fail(entry, sample->error, "a sample cannot have the shape %s",
                           shape_string(&tensor->shape));
    const char *file = string_at(entry.json, "input_data_file");
    /* An integer may be an index, of which only 0 is sure to be in range. */
    struct spread spread = {0, json_is_true(json_object_get(entry.json, "random_data")) &&
                                   dtype_in(tensor->dtype, DTYPES_FLOAT)};
    const struct reshape *reshape = ports->ports[index].reshape;
    if ((tensor_make_up(tensor, spread, index, &sample->arena) || error_no_memory(sample->error)) &&
        (!*file || read_data(sample, file, tensor)) &&
        (!reshape || reshape_apply(reshape, tensor, sample->error)))
        return true;
    return config_wrap(entry, sample->error);
}

static bool make_inputs(struct sample *sample)
{
    const struct pipeline *pipeline = &sample->ports->signature->pipeline;
    struct config_value entries = config_get(sample->block, "inputs");
    if (!(sample->inputs = arena_new(&sample->arena, struct tensor, pipeline->inputs.count + 1)))
        return error_no_memory(sample->error);
    if (!config_object(entries, pipeline->inputs.count ? pipeline->inputs.items : NULL,
                       sample->error))
        return false;
    for (int i = 0; i < pipeline->inputs.count; i++) {
        struct config_value entry = config_get(entries, pipeline->ports[i].name);
        if (!entry.json && !pipeline->ports[i].is_optional)
            return config_fail(sample->block, sample->error, "it lacks input '%s'",
                               pipeline->ports[i].name);
        if (entry.json && !make_input(sample, entry, i))
            return false;
    }
    return true;
}

static bool run(struct sample *sample, const struct model *model)
{
    struct executor *executor = executor_create();
    struct tensor *outputs =
        arena_new(&sample->arena, struct tensor, model_info(model)->output_count);
    bool ok = (executor && outputs) || error_no_memory(sample->error);
    for (int64_t i = clamp_i64(integer_at(sample->block.json, "count"), 1, MAX_RUNS); ok && i; i--)
        ok = executor_run(executor, model, sample->inputs, outputs, &(struct run_options){0},
                          sample->error);
    executor_free(executor);
    return ok || config_wrap(sample->block, sample->error);
}

bool triton_warm_up(const struct triton_ports *ports, struct model *const *models, int count)
{
    struct config_value list = config_get(config_root(&ports->config->file), "model_warmup");
    for (int i = 0; i < config_count(list); i++) {
        struct sample sample = {ports, config_at(list, i), .error = ports->error};
        bool ok = make_inputs(&sample);
        for (int k = 0; ok && k < count; k++)
            ok = run(&sample, models[k]);
        arena_free(&sample.arena);
        if (!ok && !ports->config->is_strict && ports->error->code == ERROR_BUSY)
            ports->error->code = ERROR_INVALID; /* a sample may be too large for any budget */
        if (!ok && !triton_excuse(ports->config, ports->warnings, ports->error))
            return false;
    }
    return true;
}
