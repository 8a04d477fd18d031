/* inferd score: answers for every item of folders and tables, and goes on past a bad one. */
#include "server/commands/command.h"
#include "server/commands/score/window.h"
#include "server/commands/vet/vet.h"
#include "server/common/log.h"
#include "server/hub/progress.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

#define FLAG(member) OPTION(struct score_options, member)

static const struct option_spec OPTIONS[] = {
    {FLAG(output), OPTION_STRING, NULL, "Write to this file: CSV if its name says so",
     .placeholder = "FILE"},
    {FLAG(resume), OPTION_BOOL, NULL, "Keep what that file has, and go on from there"},
    {FLAG(input_format), OPTION_CHOICE, "auto", "What each file holds; lines is a text on each",
     .choices = CONFIG_NAMES("auto", "csv", "jsonl", "lines")},
    {FLAG(columns), OPTION_STRING, NULL, "A CSV's columns to use, in the model's order",
     .placeholder = "LIST"},
    {FLAG(header), OPTION_CHOICE, "auto", "Whether a CSV has a header",
     .choices = CONFIG_NAMES("auto", "yes", "no")},
    {FLAG(decimal), OPTION_CHOICE, "auto", "A CSV's decimal mark",
     .choices = CONFIG_NAMES("auto", "point", "comma")},
    {FLAG(parameter), OPTION_STRINGS, NULL, "A parameter of the route, such as top_k=1",
     .placeholder = "KEY=VALUE"},
    {FLAG(verb), OPTION_CHOICE, "auto", "Route to call; auto does the model's task, if it has one",
     .choices = CONFIG_NAMES("auto", "task", "predict", "classify", "regress")},
    {0},
};

enum { REPORT_PERIOD_NS = 200000000 };

static volatile sig_atomic_t is_interrupted;

struct scorer {
    struct service service; /* first, so that either leads to the other */
    const struct invocation *invocation;
    struct error *error;
    struct arena arena;
    struct map padded;
    struct origin origin;
    struct finder finder;
    struct output output;
    struct window window;
    struct progress progress;
    struct text source;
    int64_t found_count, kept_count; /* the second, of an earlier run */
    int64_t reported_ns;
};

static int64_t item_count(const struct scorer *scorer)
{
    return scorer->kept_count + scorer->window.item_count;
}

/* ---- Items ----------------------------------------------------------------------------------- */

static bool report(struct scorer *scorer)
{
    const struct finder *finder = &scorer->finder;
    scorer->reported_ns = clock_now_ns();
    snprintf(scorer->progress.name, sizeof scorer->progress.name, "%" PRId64 " items",
             item_count(scorer));
    int64_t read_bytes = finder->done_bytes + (finder->lines ? finder->lines->taken_bytes : 0);
    progress_update(&scorer->progress, max_i64(read_bytes - scorer->window.held_bytes, 0));
    return output_flush(&scorer->output, scorer->error);
}

static bool take(void *context, const struct found *found)
{
    struct scorer *scorer = context;
    struct text *source = &scorer->source;
    source->length = 0;
    text_printf(source, found->line ? "%s:%" PRId64 : "%s", found->path, found->line);
    bool had_failed = false;
    if (is_interrupted ||
        (scorer->output.is_resuming &&
         !output_pass(&scorer->output, text_string(source), &had_failed, scorer->error)))
        return false;
    scorer->found_count++;
    scorer->window.failure_count += had_failed;
    if (scorer->output.is_resuming)
        scorer->kept_count++;
    else
        window_add(&scorer->window, text_string(source), found);
    return clock_now_ns() - scorer->reported_ns < REPORT_PERIOD_NS || report(scorer);
}

/* Whoever feeds a pipe may be waiting for the answers so far. */
static void catch_up(void *context)
{
    struct scorer *scorer = context;
    window_drain(&scorer->window);
    report(scorer);
}

static bool walk_all(struct finder *finder, const struct string_list *operands)
{
    const struct scorer *scorer = finder->context;
    for (int i = 1; i < operands->count; i++) {
        int64_t before = scorer->found_count;
        if (!finder_walk(finder, operands->items[i]))
            return false;
        if (!finder->only_measures && scorer->found_count == before)
            log_printf(LOG_WARNING, "%s holds nothing to score", operands->items[i]);
    }
    return true;
}

/* ---- The run --------------------------------------------------------------------------------- */

/* The second one ends the program at once. */
static void interrupt(int number)
{
    if (is_interrupted)
        exit_on_signal(number);
    is_interrupted = true;
}

static bool check_paths(const struct invocation *invocation, struct error *error)
{
    const struct score_options *options = invocation->options;
    struct stat output = {0}, source;
    if (options->resume && !options->output)
        return error_fail(error, ERROR_INVALID, "--resume needs --output");
    if (options->output &&
        fnmatch("*.@(xls|xlsx|ods|tsv|parquet)", options->output, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return error_fail(error, ERROR_INVALID, "--output must be a .csv or a .jsonl file");
    bool has_output = options->output && stat(options->output, &output) == 0;
    for (int i = 0; has_output && i < invocation->operands.count; i++) {
        const char *path = invocation->operands.items[i];
        if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &source) : stat(path, &source)) == 0 &&
            S_ISREG(source.st_mode) && is_same_file(&source, &output))
            return error_fail(error, ERROR_INVALID, "--output would write over %s", path);
    }
    return true;
}

static void start_progress(struct scorer *scorer)
{
    struct finder measurer = scorer->finder;
    bool is_shown = isatty(STDERR_FILENO) && !isatty(fileno(scorer->output.file));
    measurer.only_measures = true;
    if (is_shown)
        walk_all(&measurer, &scorer->invocation->operands);
    scorer->progress = progress_start("0 items", 0, measurer.done_bytes, !is_shown);
}

static void print_count(const struct scorer *scorer, int64_t elapsed_ns)
{
    const struct finder *finder = &scorer->finder;
    if (finder->skipped_count)
        log_printf(LOG_WARNING,
                   "%" PRId64 " of the files, such as %s, %s skipped as not for the model",
                   finder->skipped_count, finder->first_skipped,
                   finder->skipped_count == 1 ? "was" : "were");
    if (scorer->window.cut_count)
        log_printf(LOG_WARNING, "%" PRId64 " of the items had a text cut to the model's limit",
                   scorer->window.cut_count);
    int64_t failed = scorer->window.failure_count;
    fprintf(stderr, "%" PRId64 " scored, %" PRId64 " failed, in %.2f s",
            item_count(scorer) - failed, failed, (double)elapsed_ns / 1e9);
    fprintf(stderr, scorer->kept_count ? "; %" PRId64 " of them by an earlier run\n" : "\n",
            scorer->kept_count);
}

static bool score_all(struct scorer *scorer)
{
    struct error *error = scorer->error;
    struct sigaction action = {.sa_handler = interrupt};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    fstat(fileno(scorer->output.file), &scorer->finder.output);
    start_progress(scorer);
    int64_t start_ns = clock_now_ns();
    bool ok = walk_all(&scorer->finder, &scorer->invocation->operands);
    window_drain(&scorer->window);
    ok = report(scorer) && ok;
    progress_end(&scorer->progress);
    if (ok || is_interrupted || item_count(scorer) > 0)
        print_count(scorer, clock_now_ns() - start_ns);
    if (is_interrupted)
        return error_fail(error, ERROR_CANCELLED, "interrupted%s",
                          scorer->output.path ? "; add --resume to go on from here" : "");
    if (ok && scorer->output.is_resuming && getc(scorer->output.file) != EOF)
        return error_fail(error, ERROR_INVALID, "%s has more items than the sources do",
                          scorer->output.path);
    if (ok && scorer->window.failure_count > 0)
        return error_fail(error, ERROR_INVALID, "%s",
                          scorer->window.first_failure.code ? scorer->window.first_failure.message
                                                            : "items of the earlier run failed");
    return ok;
}

static bool note_padded(struct scorer *scorer, const struct model *model, struct error *error)
{
    for (int i = 0; model && i < model_info(model)->padded_string_count; i++) {
        struct span string = model_info(model)->padded_strings[i];
        char *copy = arena_copy(&scorer->arena, string.data, string.size);
        if (!copy || !map_put(&scorer->padded, &scorer->arena, copy, copy))
            return error_no_memory(error);
    }
    return true;
}

/* It sees the model, and each member of a pipeline. */
static bool vet_and_note(void *service, struct servable *servable, const struct manifest *manifest,
                         struct error *error)
{
    struct scorer *scorer = service;
    return vet_version(service, servable, manifest, error) &&
           note_padded(scorer, servable->signatures->model, error) &&
           (!scorer->origin.options->output ||
            origin_add_version(&scorer->origin, manifest, error));
}

static bool run(const struct invocation *given, struct error *error)
{
    enum { HOUR_MS = 3600 * 1000 };
    /* The window bounds the queue, and nobody waits for one item. */
    struct invocation invocation = *given;
    invocation.settings.max_queue_ms = HOUR_MS;
    invocation.settings.max_queue_bytes = invocation.settings.max_inflight_bytes;
    const struct score_options *options = invocation.options;
    if (!check_paths(&invocation, error))
        return false;

    invocation.vet = vet_and_note;
    struct scorer scorer = {.invocation = &invocation,
                            error,
                            .origin = {options, &invocation.set, &invocation.operands}};
    struct front front = {.service = &scorer.service, .is_local = true};
    struct asker asker = {&front, command_open_model(&invocation, &scorer.service, error),
                          options->verb};
    scorer.window = (struct window){&asker, &scorer.output};
    bool ok = asker.servable != NULL;
    if (ok) {
        const struct pipeline *pipeline = &asker.servable->signatures->pipeline;
        scorer.finder = (struct finder){options, pipeline, &invocation.settings, take, catch_up,
                                        &scorer, error,    scorer.padded};
        ok = asker_set_parameters(&asker, &options->parameter, error) &&
             window_open(&scorer.window, error) &&
             output_open(&scorer.output, &scorer.origin, pipeline, error) && score_all(&scorer);
    }
    output_close(&scorer.output);
    window_close(&scorer.window);
    text_free(&scorer.source);
    text_free(&asker.query);
    servable_release(asker.servable);
    service_stop(&scorer.service);
    arena_free(&scorer.arena);
    return ok;
}

const struct command SCORE_COMMAND = {
    .name = "score",
    .operands = "MODEL SOURCE...",
    .summary = "Answer for every item of folders, CSV files or JSON Lines",
    .min_operands = 2,
    .max_operands = INT_MAX,
    .options = OPTIONS,
    .options_bytes = sizeof(struct score_options),
    .run = run,
};
