#include "server/protocol/codec/profile_report.h"

#include "server/common/json/build.h"
#include "server/common/utf8.h"

static double mean_us(const struct profile *profile, double total_ns)
{
    return total_ns / 1e3 / (profile->run_count ?: 1);
}

/* Giga-units a second. */
static double rate(double amount, double ns)
{
    return ns > 0 ? amount / ns : 0;
}

static double run_ns(const struct profile *profile)
{
    return (double)(profile->elapsed_ns - profile->profiler_ns);
}

static void write_heading(struct text *text, const char *last)
{
    text_printf(text, "\n%-20s %-14s %9s %9s %9s %6s %7s %8s %6s  %s\n", "op", "kernel", "wall us",
                "best us", "cpu us", "share", "GFLOP/s", "kB", "GB/s", last);
}

static void write_row(const struct profile *profile, const struct profile_total *total,
                      struct text *text)
{
    text_printf(text, "%-20s %-14s %9.1f %9.1f %9.1f %5.1f%% %7.1f %8.0f %6.1f  ", total->node.op,
                total->node.kernel, mean_us(profile, total->wall_ns), (double)total->least_ns / 1e3,
                mean_us(profile, total->cpu_ns), 100 * rate(total->wall_ns, run_ns(profile)),
                rate(total->flops, total->wall_ns), total->bytes / 1e3 / (profile->run_count ?: 1),
                rate(total->bytes, total->wall_ns));
    if (!total->device) {
        text_printf(text, "%d\n", total->node_count);
        return;
    }
    text_printf(text, "%-6s %4d ", total->device, total->core);
    if (!total->node.origins)
        text_printf(text, " (for %s)", total->node.name);
    for (const char *const *name = total->node.origins; name && *name; name++)
        text_printf(text, "%s %s", name == total->node.origins ? "" : ",", *name);
    text_puts(text, "\n");
}

void profile_write_table(struct profile *profile, struct text *text)
{
    struct profile_total all;
    struct profile_totals sums = profile_summarize(profile, &all);
    write_heading(text, "device core  nodes");
    for (int i = 0; i < profile->steps.count; i++)
        write_row(profile, &profile->steps.items[i], text);
    write_heading(text, "steps");
    for (int i = 0; i < sums.count; i++)
        write_row(profile, &sums.items[i], text);
    write_row(profile, &all, text);
    text_printf(text, "\nMeans of %d runs of %.1f us each, not counting %.1f us of measuring.\n",
                profile->run_count, mean_us(profile, run_ns(profile)),
                mean_us(profile, (double)profile->profiler_ns));
    text->failed |= profile->failed;
}

static json_t *origins_json(struct node_info node)
{
    json_t *names = json_array();
    for (const char *const *name = node.origins; name && *name; name++)
        json_list_add(&names, utf8_json(*name));
    return names;
}

static json_t *total_json(const struct profile *profile, const struct profile_total *total)
{
    int runs = profile->run_count ?: 1;
    json_t *json =
        total->device
            ? json_pack("{s:o, s:o, s:s, s:i}", "name", utf8_json(total->node.name), "nodes",
                        origins_json(total->node), "device", total->device, "core", total->core)
            : json_pack("{s:i}", "steps", total->node_count);
    json_t *costs =
        json_pack("{s:s, s:s, s:f, s:f, s:f, s:f, s:f, s:f}", "op", total->node.op, "kernel",
                  total->node.kernel, "wall_us", mean_us(profile, total->wall_ns), "best_us",
                  (double)total->least_ns / 1e3, "cpu_us", mean_us(profile, total->cpu_ns), "flops",
                  total->flops / runs, "gflops_per_second", rate(total->flops, total->wall_ns),
                  "bytes", total->bytes / runs);
    if (json_object_update_new(json, costs) == 0)
        return json;
    json_decref(json);
    return NULL;
}

static json_t *totals_json(const struct profile *profile, const struct profile_totals *totals)
{
    json_t *list = json_array();
    for (int i = 0; i < totals->count; i++)
        json_list_add(&list, total_json(profile, &totals->items[i]));
    return list;
}

json_t *profile_json(struct profile *profile)
{
    struct profile_total all;
    struct profile_totals sums = profile_summarize(profile, &all);
    if (profile->failed)
        return NULL;
    return json_pack("{s:i, s:f, s:f, s:f, s:o, s:o}", "runs", profile->run_count, "wall_us",
                     mean_us(profile, run_ns(profile)), "cpu_us", mean_us(profile, all.cpu_ns),
                     "profiler_us", mean_us(profile, (double)profile->profiler_ns), "steps",
                     totals_json(profile, &profile->steps), "ops", totals_json(profile, &sums));
}

json_t *profile_trace(const struct profile *profile)
{
    if (profile->failed)
        return NULL;
    json_t *events = json_array();
    for (int i = 0; i < profile->track_count; i++) {
        const struct profile_track *track = &profile->tracks[i];
        json_t *name = track->gpu ? json_sprintf("gpu:%d", track->gpu->index)
                                  : json_sprintf("%s worker %d", track->device_name, track->worker);
        json_list_add(&events, json_pack("{s:s, s:s, s:i, s:i, s:{s:o}}", "name", "thread_name",
                                         "ph", "M", "pid", 1, "tid", i + 1, "args", "name", name));
    }
    for (int i = 0; i < profile->event_count; i++) {
        const struct profile_event *event = &profile->events[i];
        json_list_add(&events,
                      json_pack("{s:s, s:s, s:i, s:i, s:f, s:f, s:{s:o, s:o, s:s}}", "name",
                                event->node.op, "ph", "X", "pid", 1, "tid", event->track + 1, "ts",
                                (double)(event->start_ns - profile->events->start_ns) / 1e3, "dur",
                                (double)event->duration_ns / 1e3, "args", "node",
                                utf8_json(event->node.name), "covers", origins_json(event->node),
                                "kernel", event->node.kernel));
    }
    return json_pack("{s:o}", "traceEvents", events);
}
