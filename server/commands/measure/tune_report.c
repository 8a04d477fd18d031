#include "server/commands/measure/tuner.h"

#include "server/common/utf8.h"

/* ---- JSON ------------------------------------------------------------------------------------ */

/* The keys to add to the model's config.json. */
static json_t *config_json(const int *knobs)
{
    json_t *threads = knobs[KNOB_THREADS] ? json_integer(knobs[KNOB_THREADS]) : NULL;
    json_t *batching = knobs[KNOB_BATCH_SIZE] ? json_pack("{s:i, s:b}", "max_size",
                                                          knobs[KNOB_BATCH_SIZE], "adaptive", false)
                                              : NULL;
    return json_pack("{s:o*, s:o*}", "intra_op_threads", threads, "batching", batching);
}

/* The keys to add to the server's --config file. */
static json_t *settings_json(struct tuner *tuner, const int *knobs)
{
    json_t *devices = knobs[KNOB_REPLICAS] ? json_array() : NULL;
    for (int i = 0; i < knobs[KNOB_REPLICAS]; i++)
        json_array_append_new(
            devices,
            json_pack("{s:s}", "cores", tuner_replica_cores(tuner, i, knobs[KNOB_REPLICAS])));
    return json_pack("{s:o*}", "cpu_devices", devices);
}

/* Latencies are null where the load was refused. */
static json_t *outcome_json(struct tuner *tuner, const struct outcome *outcome)
{
    return json_pack("{s:o, s:o, s:i, s:f, s:{s:o?, s:o?}}", "config",
                     config_json(outcome->choice.knobs), "settings",
                     settings_json(tuner, outcome->choice.knobs), "clients", outcome->clients,
                     "requests_per_second", outcome->requests_per_second, "latency_us", "p50",
                     json_real(outcome->p50_us), "p99", json_real(outcome->p99_us));
}

/* NULL unless the model uses a GPU. An error is null if integers differ, or a value overflows. */
static json_t *precisions_json(const struct tuner *tuner)
{
    json_t *list = tuner->precision_count ? json_array() : NULL;
    for (int i = 0; i < tuner->precision_count; i++) {
        const struct precision_outcome *each = &tuner->precisions[i];
        const struct outcome *outcome = &each->outcome;
        json_array_append_new(
            list, each->failure
                      ? json_pack("{s:s, s:o}", "precision", each->name, "failure",
                                  utf8_json(each->failure))
                      : json_pack("{s:s, s:f, s:{s:o?, s:o?}, s:o?}", "precision", each->name,
                                  "requests_per_second", outcome->requests_per_second, "latency_us",
                                  "p50", json_real(outcome->p50_us), "p99",
                                  json_real(outcome->p99_us), "error", json_real(each->error)));
    }
    return list;
}

static bool print_json(struct tuner *tuner, const struct findings *findings, struct error *error)
{
    json_t *tried = json_array();
    for (int i = 0; i < findings->tried_count; i++)
        json_array_append_new(tried, outcome_json(tuner, &findings->tried[i]));
    return command_print_json(json_pack("{s:s, s:f, s:o, s:o, s:o, s:o*}", "model", tuner->name,
                                        "max_latency_us", tuner->search.max_latency_us, "defaults",
                                        outcome_json(tuner, &findings->defaults), "best",
                                        outcome_json(tuner, &findings->best), "tried", tried,
                                        "precisions", precisions_json(tuner)),
                              error);
}

/* ---- Text ------------------------------------------------------------------------------------ */

static void write_row(struct text *text, const char *title, const struct outcome *outcome)
{
    text_printf(text, "%-9s", title);
    for (enum knob knob = 0; knob < KNOB_COUNT; knob++)
        if (outcome->choice.knobs[knob])
            text_printf(text, " %8d", outcome->choice.knobs[knob]);
        else
            text_printf(text, " %8s", "-");
    text_printf(text, " %8d %11.1f %9.3f %9.3f\n", outcome->clients, outcome->requests_per_second,
                outcome->p50_us / 1e3, outcome->p99_us / 1e3);
}

/* Takes the reference. */
static void write_keys(struct text *text, const char *title, json_t *keys)
{
    char *line = json_dumps(keys, 0);
    text->failed |= !line;
    if (line && json_object_size(keys) > 0)
        text_printf(text, "\n%s\n  %s\n", title, line);
    json_free_string(line);
    json_decref(keys);
}

static void write_precisions(struct text *text, const struct tuner *tuner)
{
    if (tuner->precision_count > 0)
        text_printf(text,
                    "\nOn the GPU, with the error against fp32 on a made-up input:\n%-9s %11s %9s "
                    "%9s %9s\n",
                    "precision", "requests/s", "p50 ms", "p99 ms", "error");
    for (int i = 0; i < tuner->precision_count; i++) {
        const struct precision_outcome *each = &tuner->precisions[i];
        if (each->failure)
            text_printf(text, "%-9s fails: %s\n", each->name, each->failure);
        else
            text_printf(text, "%-9s %11.1f %9.3f %9.3f %9.2g\n", each->name,
                        each->outcome.requests_per_second, each->outcome.p50_us / 1e3,
                        each->outcome.p99_us / 1e3, each->error);
    }
}

static bool print_text(struct tuner *tuner, const struct findings *findings, struct error *error)
{
    struct text text = {0};
    text_printf(&text, "%s, with 99%% of requests answered within %g ms\n\n", tuner->name,
                tuner->search.max_latency_us / 1e3);
    text_printf(&text, "%-9s %8s %8s %8s %8s %11s %9s %9s\n", "", "replicas", "threads", "batch",
                "clients", "requests/s", "p50 ms", "p99 ms");
    for (int i = 1; i < findings->tried_count; i++)
        write_row(&text, i == 1 ? "Tried" : "", &findings->tried[i]);
    write_row(&text, "Defaults", &findings->defaults);
    if (choice_is_same(&findings->best.choice, &findings->defaults.choice))
        text_puts(&text, "\nKeep the defaults: nothing else was better every time.\n");
    else
        write_row(&text, "Best", &findings->best);
    write_keys(&text, "Add to the model's config.json (in Hugging Face's, under \"inferd\"):",
               config_json(findings->best.choice.knobs));
    write_keys(&text, "Add to the server's --config file, in place of any cores:",
               settings_json(tuner, findings->best.choice.knobs));
    write_precisions(&text, tuner);
    return command_print_text(&text, error);
}

bool tuner_report(struct tuner *tuner, const struct findings *findings, struct error *error)
{
    return (tuner->options->json ? print_json : print_text)(tuner, findings, error);
}
