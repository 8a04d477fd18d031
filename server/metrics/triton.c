#include "server/metrics/triton.h"

#include "server/common/outcome.h"
#include "server/metrics/exposition.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Models ---------------------------------------------------------------------------------- */

enum figure {
    SUCCESSES,
    FAILURES,
    ROWS,
    RUNS,
    REQUEST_US,
    QUEUE_US,
    INPUT_US,
    INFER_US,
    OUTPUT_US,
    PENDING,
    LOAD_S,
    FIGURE_COUNT
};

static const struct {
    const char *name, *type, *help;
} FIGURES[FIGURE_COUNT] = {
    {"nv_inference_request_success", "counter", "Requests that succeeded."},
    {"nv_inference_request_failure", "counter", "Requests that failed, by reason."},
    {"nv_inference_count", "counter", "Rows that were run."},
    {"nv_inference_exec_count", "counter", "Runs."},
    {"nv_inference_request_duration_us", "counter", "Microseconds of the requests that succeeded."},
    {"nv_inference_queue_duration_us", "counter", "Microseconds of waiting for a worker."},
    {"nv_inference_compute_input_duration_us", "counter", "Microseconds of parsing and decoding."},
    {"nv_inference_compute_infer_duration_us", "counter",
     "Microseconds of runs, for each request."},
    {"nv_inference_compute_output_duration_us", "counter", "Microseconds of writing replies."},
    {"nv_inference_pending_request_count", "gauge", "Requests that wait for a worker."},
    {"nv_model_load_duration_secs", "gauge", "How long the last load took."},
};

struct writing {
    struct text *text;
    enum figure figure;
};

static void write_failures(struct text *text, const struct series *series, int64_t count)
{
    int64_t rejected = series_status_count(series, 503) + series_status_count(series, 504);
    int64_t cancelled = series_status_count(series, STATUS_CLIENT_LEFT),
            broken = series_status_count(series, 500);
    const struct {
        const char *reason;
        int64_t count;
    } rows[] = {{"REJECTED", rejected},
                {"CANCELED", cancelled},
                {"BACKEND", broken},
                {"OTHER", max_i64(count - rejected - cancelled - broken, 0)}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        text_printf(text, "%s{%s,reason=\"%s\"} %lld\n", FIGURES[FAILURES].name,
                    series_labels(series), rows[i].reason, (long long)rows[i].count);
}

static void write_figure(const struct series *series, void *context)
{
    const struct writing *writing = context;
    struct statistics all = series_statistics(series);
    const struct tally *stages = all.stages;
    const int64_t values[] = {
        [SUCCESSES] = all.successes.count,
        [ROWS] = all.row_count,
        [RUNS] = all.run_count,
        [REQUEST_US] = all.successes.total_ns / 1000,
        [QUEUE_US] = stages[STAGE_QUEUE].total_ns / 1000,
        [INPUT_US] = (stages[STAGE_PARSE].total_ns + stages[STAGE_DECODE].total_ns) / 1000,
        [INFER_US] = stages[STAGE_COMPUTE].total_ns / 1000,
        [OUTPUT_US] = stages[STAGE_WRITE].total_ns / 1000,
        [PENDING] = all.waiting_count,
    };
    if (writing->figure == FAILURES)
        write_failures(writing->text, series, all.failures.count);
    else
        exposition_sample(writing->text, FIGURES[writing->figure].name, series_labels(series),
                          writing->figure == LOAD_S ? (double)all.load_ns / 1e9
                                                    : (double)values[writing->figure]);
}

/* ---- The machine ----------------------------------------------------------------------------- */

static bool read_start(const char *path, char *start, size_t size_bytes)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    start[fread(start, 1, size_bytes - 1, file)] = '\0';
    fclose(file);
    return true;
}

/* Scrapes that follow each other closely share a reading, as the kernel counts in ticks. */
static double read_utilization(const char *line)
{
    enum { IDLE_FIELD = 3, WAIT_FIELD, FIELD_COUNT = 8, LEAST_TICKS = 100 };
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static double last_busy, last_all, last_share;
    double busy = 0, all = 0;
    char *rest = (char *)line + strlen("cpu");
    for (int i = 0; i < FIELD_COUNT; i++) {
        double ticks = strtod(rest, &rest);
        all += ticks;
        busy += i == IDLE_FIELD || i == WAIT_FIELD ? 0 : ticks;
    }
    pthread_mutex_lock(&lock);
    if (all - last_all >= LEAST_TICKS) {
        last_share = (busy - last_busy) / (all - last_all);
        last_busy = busy;
        last_all = all;
    }
    double share = last_share;
    pthread_mutex_unlock(&lock);
    return share;
}

static double bytes_after(const char *lines, const char *key)
{
    const char *line = strstr(lines, key);
    return line ? 1024 * strtod(line + strlen(key), NULL) : 0;
}

static void write_machine(struct text *text)
{
    char start[256] = "";
    if (read_start("/proc/stat", start, sizeof start))
        exposition_single(text, "nv_cpu_utilization", "gauge",
                          "The machine's busy share, since the last scrape.",
                          read_utilization(start));
    if (!read_start("/proc/meminfo", start, sizeof start))
        return;
    double total_bytes = bytes_after(start, "MemTotal:");
    exposition_single(text, "nv_cpu_memory_total_bytes", "gauge", "The machine's memory.",
                      total_bytes);
    exposition_single(text, "nv_cpu_memory_used_bytes", "gauge", "What of that is not available.",
                      total_bytes - bytes_after(start, "MemAvailable:"));
}

void triton_write_metrics(struct metrics *metrics, struct text *text)
{
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        exposition_family(text, FIGURES[figure].name, FIGURES[figure].type, FIGURES[figure].help);
        metrics_each(metrics, write_figure, &(struct writing){text, figure});
    }
    write_machine(text);
}

void triton_write_gpu_metrics(const struct gpu *const *gpus, int count, struct text *text)
{
    static const char *const GAUGES[][2] = {
        {"nv_gpu_utilization", "A GPU's busy share, lately."},
        {"nv_gpu_memory_used_bytes", "Its memory that is in use."},
        {"nv_gpu_memory_total_bytes", "All its memory."},
    };
    for (int gauge = 0; count > 0 && gauge < COUNT_OF(GAUGES); gauge++) {
        exposition_family(text, GAUGES[gauge][0], "gauge", GAUGES[gauge][1]);
        for (int i = 0; i < count; i++) {
            struct gpu_usage usage = gpu_usage(gpus[i]);
            const double values[] = {usage.utilization, (double)usage.memory_used_bytes,
                                     (double)gpus[i]->memory_bytes};
            char label[32];
            snprintf(label, sizeof label, "gpu_uuid=\"gpu:%d\"", gpus[i]->index);
            if (values[gauge] >= 0)
                exposition_sample(text, GAUGES[gauge][0], label, values[gauge]);
        }
    }
}
