/* inferd inspect */
#include "server/commands/command.h"

#include "server/common/utf8.h"
#include "server/repository/servable/description.h"
#include "server/repository/servable/ensemble.h"

#include <inttypes.h>
#include <string.h>

struct inspect_options {
    bool json;
};

static json_t *lines_json(const struct text *text)
{
    json_t *lines = json_array();
    for (const char *line = text_string(text); *line;) {
        size_t length = strcspn(line, "\n");
        json_array_append_new(lines, utf8_json_n(line, length));
        line += length + (line[length] == '\n');
    }
    return lines;
}

/* NULL if it runs on whichever CPU took the request. */
static const char *device_of(const struct scheduler *scheduler, const struct servable *servable,
                             struct node_info node)
{
    bool is_gpu = scheduler_device_gpu(scheduler, servable->signatures->model_device);
    const char *home =
        is_gpu ? scheduler_device_name(scheduler, servable->signatures->model_device) : NULL;
    return scheduler_node_device(scheduler, node, home);
}

static json_t *quantizing_json(const struct model_info *info)
{
    const struct quantizing *q = &info->quantizing;
    return json_pack("{s:i, s:i, s:o?, s:o?}", "layers", q->layers, "spared_layers",
                     q->spared_layers, "error", q->is_measured ? json_real(q->error) : NULL,
                     "output",
                     q->is_measured ? utf8_json(info->outputs[q->worst_output].name) : NULL);
}

static json_t *model_json(const struct scheduler *scheduler, const struct servable *servable)
{
    json_t *json = servable_describe(servable, scheduler);
    if (servable->signatures->ensemble)
        return json;
    json_t *nodes = json_array();
    for (int i = 0; i < model_node_count(servable->signatures->model); i++) {
        struct node_info node = model_node(servable->signatures->model, i);
        json_array_append_new(nodes,
                              json_pack("{s:o, s:s, s:s, s:s*}", "name", utf8_json(node.name), "op",
                                        node.op, "kernel", node.kernel, "device",
                                        device_of(scheduler, servable, node)));
    }
    json_object_set_new(json, "nodes", nodes);
    const struct model_info *info = model_info(servable->signatures->model);
    if (info->quantizing.summary)
        json_object_set_new(json, "int8", quantizing_json(info));
    return json;
}

static bool print_json(const struct scheduler *scheduler, const struct servable *servable,
                       const struct load_report *report, struct error *error)
{
    json_t *json = servable ? model_json(scheduler, servable)
                            : json_pack("{s:o}", "error", utf8_json(error->message));
    json_object_set_new(json, "warnings", lines_json(&report->warnings));
    json_object_set_new(json, "unsupported", lines_json(&report->unsupported));
    return command_print_json(json, error);
}

static void write_ports(struct text *text, const char *title, const struct port *ports, int count)
{
    int width = 0;
    for (int i = 0; i < count; i++)
        width = (int)clamp_i64((int64_t)strlen(ports[i].name), width, 40);
    text_printf(text, "\n%s\n", title);
    for (const struct port *port = ports; port < ports + count; port++) {
        text_printf(text, "  %-*s  %-6s [%s", width, port->name, dtype_name(port->dtype),
                    port->shape.rank == RANK_UNKNOWN ? "..." : "");
        for (int axis = 0; axis < port->shape.rank; axis++) {
            text_puts(text, axis ? "," : "");
            if (port->shape.dims[axis] < 0)
                text_puts(text, port->dim_names[axis] ?: "?");
            else
                text_printf(text, "%" PRId64, port->shape.dims[axis]);
        }
        text_printf(text, "]%s\n",
                    port->is_ranked        ? "  ranked"
                    : port->is_probability ? "  probabilities"
                    : port->is_optional    ? "  optional"
                                           : "");
    }
}

static void write_batching(struct text *text, const struct batching *batching)
{
    text_puts(text, "\nBatching\n  ");
    if (batching->rule == ROWS_MERGED)
        text_printf(text, "Requests are %smerged, up to %d rows",
                    batching->padding ? "padded and " : "", batching->max_size);
    else
        text_puts(text, batching->rule == ROWS_ONE_BY_ONE ? "Requests run row by row"
                                                          : "Requests run one at a time");
    text_printf(text, ": %s\n", batching->info->batching_reason);
    static const char *const layouts[] = {"packed with no padding", "sorted by length and padded",
                                          "merged only with those of their length"};
    if (batching->texts && batching->max_size > 1)
        text_printf(text, "  Texts are %s, up to %d tokens\n", layouts[batching->texts->layout],
                    batching->max_tokens);
}

static void write_placement(struct text *text, const struct scheduler *scheduler,
                            const struct servable *servable)
{
    const char *title = "\nPlacement\n";
    for (int i = 0; i < model_node_count(servable->signatures->model); i++) {
        struct node_info node = model_node(servable->signatures->model, i);
        const char *device = device_of(scheduler, servable, node);
        if (!device)
            continue;
        text_printf(text, "%s  %-5s  %s\n", title, device, node.name);
        title = "";
    }
}

static void write_wires(struct text *text, const struct ensemble *ensemble,
                        const struct wires *wires)
{
    for (int i = 0; i < wires->count; i++)
        text_printf(text, "%s%s", i ? ", " : "", ensemble->ports[wires->items[i].value].name);
}

static void write_ensemble(struct text *text, const struct servable *servable)
{
    const struct ensemble *ensemble = servable->signatures->ensemble;
    text_printf(text, "%s version %" PRId64 ": a pipeline\n", servable->name, servable->version);
    write_ports(text, "Inputs", ensemble->info.inputs, ensemble->info.input_count);
    write_ports(text, "Outputs", ensemble->info.outputs, ensemble->info.output_count);
    text_puts(text, "\nSteps\n");
    for (int m = 0; m < ensemble->member_count; m++) {
        text_puts(text, "  ");
        write_wires(text, ensemble, &ensemble->members[m].outputs);
        text_printf(text, " = %s(", ensemble->members[m].model);
        write_wires(text, ensemble, &ensemble->members[m].inputs);
        text_puts(text, ")\n");
    }
}

static void write_model(struct text *text, const struct scheduler *scheduler,
                        const struct servable *servable)
{
    const struct model_info *info = model_info(servable->signatures->model);
    text_printf(text, "%s version %" PRId64 ": %d nodes, %.1f MB of weights, %d labels, in %s on",
                servable->name, servable->version, model_node_count(servable->signatures->model),
                (double)info->weight_bytes / 1e6, servable->label_count, servable->precision);
    for (int i = 0; i < MAX_DEVICES; i++)
        if (servable->signatures->devices >> i & 1)
            text_printf(text, " %s", scheduler_device_name(scheduler, i));
    text_puts(text, "\n");
    write_ports(text, "Inputs", info->inputs, info->input_count);
    write_ports(text, "Outputs", info->outputs, info->output_count);
    text_puts(text, "\nGraph\n");
    model_print(servable->signatures->model, text);
    write_placement(text, scheduler, servable);
    write_batching(text, servable->signatures->batching);
    if (info->quantizing.summary)
        text_printf(text, "\nPrecision\n  %s\n", info->quantizing.summary);
}

static void write_lines(struct text *text, const char *title, const struct text *lines)
{
    if (lines->length > 0)
        text_printf(text, "%s%s\n", text->length ? "\n" : "", title);
    for (const char *line = text_string(lines); *line;) {
        size_t length = strcspn(line, "\n");
        text_printf(text, "  %.*s\n", (int)length, line);
        line += length + (line[length] == '\n');
    }
}

static bool print_text(const struct scheduler *scheduler, const struct servable *servable,
                       const struct load_report *report, struct error *error)
{
    struct text text = {0};
    if (servable && servable->signatures->ensemble)
        write_ensemble(&text, servable);
    else if (servable)
        write_model(&text, scheduler, servable);
    write_lines(&text, "Warnings", &report->warnings);
    write_lines(&text, "Unsupported", &report->unsupported);
    return command_print_text(&text, error);
}

static bool inspect(const struct invocation *invocation, struct error *error)
{
    const struct inspect_options *options = invocation->options;
    struct service service;
    struct load_report report = {0};
    struct servable *servable = command_load_model(invocation, &service, &report, error);
    bool ok =
        (options->json ? print_json : print_text)(service.scheduler, servable, &report, error) &&
        servable;
    text_free(&report.warnings);
    text_free(&report.unsupported);
    servable_release(servable);
    service_stop(&service);
    return ok;
}

const struct command INSPECT_COMMAND = {
    .name = "inspect",
    .operands = "MODEL",
    .summary = "Show a model's inputs, outputs and graph, and whether it batches",
    .min_operands = 1,
    .max_operands = 1,
    .options =
        (const struct option_spec[]){
            {OPTION(struct inspect_options, json), OPTION_BOOL, NULL, "Print JSON"},
            {0},
        },
    .options_bytes = sizeof(struct inspect_options),
    .skips_vetting = true,
    .run = inspect,
};
