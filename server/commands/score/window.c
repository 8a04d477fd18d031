#include "server/commands/score/window.h"

#include "server/common/json/scanner.h"
#include "server/transport/local.h"

#include <semaphore.h>
#include <stdlib.h>

struct place {
    struct text source, bytes;
    struct item item;
    bool has_gap;
    struct exchange *exchange; /* NULL if it never started */
    struct error problem;      /* why not */
    sem_t done;
};

bool window_open(struct window *window, struct error *error)
{
    enum { BATCHES_PER_WORKER = 4, LEAST_SIZE = 256, MOST_SIZE = 4096, MOST_BYTES = 256 << 20 };
    const struct scheduler *scheduler = window->asker->front->service->scheduler;
    int64_t workers = 0;
    for (int device = 0; device < scheduler_device_count(scheduler); device++)
        workers += scheduler_device_cores(scheduler, device)->worker_count;
    int64_t rows = window->asker->servable->signatures->batching->max_size;
    window->size = (int)clamp_i64(BATCHES_PER_WORKER * workers * rows, LEAST_SIZE, MOST_SIZE);
    window->most = window->size;
    window->max_bytes = min_i64(budget_room_bytes() / 8, MOST_BYTES);
    if (!(window->places = calloc(window->size, sizeof *window->places)))
        return error_no_memory(error);
    for (int i = 0; i < window->size; i++)
        sem_init(&window->places[i].done, 0, 0);
    return true;
}

void window_close(struct window *window)
{
    for (int i = 0; window->places && i < window->size; i++)
        sem_destroy(&window->places[i].done);
    free(window->places);
}

static struct place *place_at(const struct window *window, int index)
{
    return &window->places[(window->first + index) % window->size];
}

/* Unlike `predict`, it has no table of classes to show, so a model's task is always its answer. */
static enum verb verb_of(const struct asker *asker, enum item_kind kind)
{
    enum verb verb = asker_choose_verb(asker, kind);
    if (asker->verb != VERB_AUTO || kind != ITEM_IMAGE)
        return verb;
    return asker->servable->signatures->pipeline.task != TASK_NONE ? VERB_TASK : VERB_PREDICT;
}

static void wake(void *semaphore)
{
    sem_post(semaphore);
}

static void start_up_to(struct window *window, int count)
{
    while (window->started_count < min_i64(window->count, count)) {
        struct place *place = place_at(window, window->started_count++);
        place->exchange = place->problem.code
                              ? NULL
                              : ask_open(window->asker, verb_of(window->asker, place->item.kind),
                                         &place->item, &place->problem);
        if (place->exchange)
            exchange_start(place->exchange,
                           &(struct exchange_hooks){wake, .context = &place->done});
        else
            wake(&place->done);
    }
}

/* ---- Leaving --------------------------------------------------------------------------------- */

/* Leaves the semaphore as it was. */
static void await(struct place *place)
{
    while (sem_wait(&place->done) != 0)
        continue;
    sem_post(&place->done);
}

/* The only row of a reply, or all its rows; or else the reply itself. */
static struct span result_of(struct span body)
{
    struct arena arena = {0};
    struct error error;
    struct scanner scanner = scan_start(body, INT32_MAX, &arena, &error);
    struct span key, result = span_trim(body);
    if (scan_peek(&scanner) == '{' && scan_object(&scanner, "a reply") &&
        scan_member(&scanner, &key) && (span_is(key, "predictions") || span_is(key, "results"))) {
        struct span rows = {scanner.at, result.data + result.size - 1 - scanner.at};
        bool is_one = scan_array(&scanner, "the rows") && scan_item(&scanner) &&
                      scan_skip(&scanner) && *scanner.at == ']';
        result = is_one ? (struct span){rows.data + 1, scanner.at - rows.data - 1} : rows;
    }
    arena_free(&arena);
    return result;
}

/* A gap that reaches a float shows there as NaN. A bare class would be made up from it. */
static bool does_without(const struct pipeline *pipeline, struct span result)
{
    bool would_show = pipeline->is_tabular;
    for (int i = 0; i < pipeline->outputs.count; i++)
        would_show |= dtype_in(pipeline->ports[pipeline_output(pipeline, i)].dtype, DTYPES_FLOAT);
    return would_show && !span_contains(result, "NaN");
}

static const char *write_result(struct window *window, const struct place *place)
{
    if (!place->exchange)
        return place->problem.message;
    const struct reply *reply = exchange_reply(place->exchange);
    if (reply->error)
        return reply->error;
    struct span result = result_of(reply->body);
    if (place->has_gap && !does_without(exchange_pipeline(place->exchange), result))
        return "a cell has no value, and the model cannot do without it";
    window->cut_count += reply_is_of_cut_text(reply);
    output_result(window->output, text_string(&place->source), result,
                  classes_of_reply(place->exchange));
    return NULL;
}

static void end_exchange(struct place *place)
{
    await(place);
    sem_wait(&place->done);
    exchange_free(place->exchange);
}

/*
 * An item that only lacked room or time beside the others is tried again by itself. Those hold
 * memory even once they are answered, so they start over too, and fewer go together from now on.
 */
static void retry_if_crowded(struct window *window, struct place *place)
{
    int status = place->exchange ? exchange_reply(place->exchange)->status : 0;
    if (status != OUTCOMES[ERROR_BUSY].http_status &&
        status != OUTCOMES[ERROR_DEADLINE].http_status)
        return;
    window->most = (int)max_i64(window->started_count / 2, 1);
    while (window->started_count > 0)
        end_exchange(place_at(window, --window->started_count));
    start_up_to(window, 1);
    await(place);
}

static void retire(struct window *window)
{
    struct place *place = place_at(window, 0);
    await(place);
    retry_if_crowded(window, place);
    const char *problem = write_result(window, place);
    if (problem)
        output_failure(window->output, text_string(&place->source), problem);
    if (problem && !window->first_failure.code)
        error_set(&window->first_failure, ERROR_INVALID, "%s: %s", text_string(&place->source),
                  problem);
    window->item_count++;
    window->failure_count += problem != NULL;
    window->held_bytes -= (int64_t)place->bytes.length;
    window->first = (window->first + 1) % window->size;
    window->count--;
    window->started_count--;
    end_exchange(place);
    text_free(&place->source);
    text_free(&place->bytes);
    start_up_to(window, window->most);
}

void window_drain(struct window *window)
{
    while (window->count > 0)
        retire(window);
}

/* ---- Entering -------------------------------------------------------------------------------- */

static bool fill(const struct window *window, struct place *place, const struct found *found)
{
    const struct settings *settings = window->asker->front->service->settings;
    struct text *bytes = &place->bytes;
    if (found->problem)
        return error_fail(&place->problem, ERROR_INVALID, "%s", found->problem);
    if (found->item.bytes.data)
        text_append(bytes, found->item.bytes.data, found->item.bytes.size);
    else if (!text_read_file(bytes, found->path, settings->max_body_bytes, &place->problem))
        return false;
    struct span contents = {text_string(bytes), bytes->length};
    place->item = found->item.bytes.data
                      ? (struct item){NULL, found->item.kind, contents, found->item.is_exact}
                      : item_of_file(found->path, contents,
                                     &window->asker->servable->signatures->pipeline, settings);
    if (bytes->failed || place->source.failed)
        return error_no_memory(&place->problem);
    return found->item.bytes.data || item_check(&place->item, &place->problem);
}

void window_add(struct window *window, const char *source, const struct found *found)
{
    /* To wait once for a quarter of them spares this thread a sleep for each. */
    if (window->count >= window->most || window->held_bytes > window->max_bytes) {
        int count = window->started_count / 4 + 1;
        await(place_at(window, count - 1));
        while (window->count > 0 && (count-- > 0 || window->count >= window->most ||
                                     window->held_bytes > window->max_bytes))
            retire(window);
    }
    struct place *place = place_at(window, window->count++);
    text_puts(&place->source, source);
    place->has_gap = found->has_gap;
    if (fill(window, place, found))
        place->problem.code = ERROR_NONE;
    window->held_bytes += (int64_t)place->bytes.length;
    start_up_to(window, window->most);
}
