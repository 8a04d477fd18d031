/* What a model's `batching` block comes to, once its inputs and outputs are known. */
#include "server/repository/config/model_config.h"
#include "server/scheduler/trials.h"

#include <limits.h>
#include <string.h>

enum { DEFAULT_BUCKET = 16 };

static struct config_value block_of(const struct model_config *config, const char *key)
{
    return config_get(config_root(&config->document), key);
}

/* The ports' names, ending with NULL. */
static const char **names_of(const struct port *ports, int count, struct arena *arena)
{
    const char **names = arena_new(arena, const char *, count + 1);
    for (int i = 0; names && i < count; i++)
        names[i] = ports[i].name;
    return names;
}

/* ---- Padding --------------------------------------------------------------------------------- */

static bool has_free_length(const struct port *port)
{
    return port->shape.rank > PADDED_AXIS && port->shape.dims[PADDED_AXIS] < 0;
}

static bool has_name_of_length(const struct port *port, int axis, const struct port *mask)
{
    const char *name = port->dim_names[axis], *length = mask->dim_names[PADDED_AXIS];
    return name && length && strcmp(name, length) == 0;
}

static bool read_pad_value(struct config_value value, const struct port *input, double *number,
                           struct error *error)
{
    if (input->dtype != DTYPE_BYTES)
        return config_number(value, number, error);
    const char *string = "";
    return (config_string(value, &string, error) && !*string) ||
           config_fail(value, error, "input '%s' holds strings, which are padded with \"\"",
                       input->name);
}

static bool read_padded_inputs(struct config_value block, const struct model_info *info,
                               const char **names, struct padding *padding, struct error *error)
{
    struct config_value mask = config_get(block, "mask"), values = config_get(block, "values");
    if (!mask.json || !values.json)
        return config_fail(block, error,
                           "it needs \"mask\" and \"values\", such as {\"mask\": "
                           "\"attention_mask\", \"values\": {\"input_ids\": 0}}");
    if (!config_choice(mask, names, &padding->mask, error) || !config_object(values, names, error))
        return false;
    if (info->inputs[padding->mask].dtype == DTYPE_BYTES)
        return config_fail(mask, error, "a mask holds numbers or booleans, not strings");
    for (int i = 0; i < info->input_count; i++) {
        const struct port *input = &info->inputs[i];
        struct config_value value = config_get(values, input->name);
        if (!read_pad_value(value, input, &padding->values[i], error))
            return false;
        padding->is_listed[i] = value.json;
        bool is_named = value.json || i == padding->mask;
        if (is_named && !has_free_length(input))
            return config_fail(value.json ? value : mask, error,
                               "input '%s' has shape %s, so axis %d is not free to pad",
                               input->name, shape_string(&input->shape), PADDED_AXIS);
        padding->is_padded[i] =
            is_named || (has_free_length(input) &&
                         has_name_of_length(input, PADDED_AXIS, &info->inputs[padding->mask]));
    }
    return true;
}

/* Without a list, the file's names for the dimensions must settle every free axis. */
static bool read_trimmed_axes(struct config_value list, const struct port *output,
                              const struct port *mask, unsigned *axes, struct error *error)
{
    int count = 0;
    if (!config_list(list, 0, MAX_RANK, &count, error))
        return false;
    for (int i = 0, axis = 0; i < count; i++) {
        if (!config_int(config_at(list, i), 1, MAX_RANK - 1, &axis, error))
            return false;
        *axes |= 1U << axis;
    }
    bool is_settled = output->shape.rank != RANK_UNKNOWN;
    for (int axis = 1; !list.json && axis < output->shape.rank; axis++) {
        if (output->shape.dims[axis] < 0 && has_name_of_length(output, axis, mask))
            *axes |= 1U << axis;
        else
            is_settled &= output->shape.dims[axis] >= 0;
    }
    return list.json || is_settled ||
           config_fail(list, error,
                       "the file does not say which axes of %s have the padded length; list them "
                       "here, as [1], or [] for none",
                       shape_string(&output->shape));
}

static bool read_padding(struct config_value block, const struct model_info *info,
                         struct padding *padding, struct arena *arena, struct error *error)
{
    *padding = (struct padding){.bucket = DEFAULT_BUCKET,
                                .is_padded = arena_new(arena, bool, info->input_count),
                                .is_listed = arena_new(arena, bool, info->input_count),
                                .values = arena_new(arena, double, info->input_count),
                                .trimmed_axes = arena_new(arena, unsigned, info->output_count)};
    const char **inputs = names_of(info->inputs, info->input_count, arena);
    const char **outputs = names_of(info->outputs, info->output_count, arena);
    if (!padding->is_padded || !padding->is_listed || !padding->values || !padding->trimmed_axes ||
        !inputs || !outputs)
        return error_no_memory(error);
    struct config_value trim = config_get(block, "trim");
    if (!config_int(config_get(block, "bucket"), 1, INT_MAX, &padding->bucket, error) ||
        !read_padded_inputs(block, info, inputs, padding, error) ||
        !config_object(trim, outputs, error))
        return false;
    for (int i = 0; i < info->output_count; i++)
        if (!read_trimmed_axes(config_get(trim, outputs[i]), &info->outputs[i],
                               &info->inputs[padding->mask], &padding->trimmed_axes[i], error))
            return false;
    return true;
}

bool model_config_bind_padding(const struct model_config *config, const struct model *model,
                               struct batching *batching, struct arena *arena, struct error *error)
{
    struct config_value block = config_get(block_of(config, "batching"), "padding");
    if (!block.json)
        return true;
    if (batching->rule != ROWS_MERGED)
        return config_fail(block, error, "the model's requests cannot be merged: %s",
                           batching->info->batching_reason);
    struct padding *padding = arena_new(arena, struct padding, 1);
    if (!padding)
        return error_no_memory(error);
    batching->padding = padding;
    if (!read_padding(block, batching->info, padding, arena, error))
        return false;
    if (batching_confirm_padding(batching, model, config->options.precision, error))
        return true;
    return config_wrap(block, error);
}

/* A run of a few rows would be mostly overhead. But encoders make very wide rows of strings. */
static int rows_of_table(const struct model_info *info)
{
    for (int i = 0; i < info->input_count; i++)
        if (info->inputs[i].dtype == DTYPE_BYTES)
            return 128;
    return 1024;
}

void model_config_bind_batching(const struct model_config *config, const struct model *model,
                                struct batching *batching, struct text *warnings)
{
    struct config_value block = block_of(config, "batching");
    *batching = config->batching;
    batching->info = model_info(model);
    batching->rule = batching_rule_of(batching->info);
    if (batching->info->is_tabular && !config_get(block, "max_size").json)
        batching->max_size = rows_of_table(batching->info);
    if (batching->rule != ROWS_MERGED) {
        if (block.json && batching->max_size > 1)
            text_printf(warnings, "\"batching\" has no effect, as requests cannot be merged: %s\n",
                        batching->info->batching_reason);
        batching->max_size = 1;
    }
}
