/* Counts what happens on each GPU, and keeps its warnings for the load that caused them. */
#include "engine/runtime/gpu_module.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_WARNING_BYTES = 8192 };

static _Atomic int64_t counts[MAX_GPUS][GPU_EVENT_COUNT];
static struct text untaken[MAX_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void gpu_note(const struct gpu *gpu, enum gpu_event event)
{
    counts[gpu->index][event]++;
}

void gpu_warn(const struct gpu *gpu, enum gpu_event event, const char *format, ...)
{
    gpu_note(gpu, event);
    char line[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    struct text *text = &untaken[gpu->index];
    if (text->length < MOST_WARNING_BYTES && !strstr(text_string(text), line))
        text_printf(text, "on gpu:%d, %s\n", gpu->index, line);
    pthread_mutex_unlock(&lock);
}

int64_t gpu_event_count(const struct gpu *gpu, enum gpu_event event)
{
    return counts[gpu->index][event];
}

void gpu_take_warnings(const struct gpu *gpu, struct text *warnings)
{
    pthread_mutex_lock(&lock);
    if (untaken[gpu->index].length > 0)
        text_puts(warnings, untaken[gpu->index].data);
    text_free(&untaken[gpu->index]);
    pthread_mutex_unlock(&lock);
}
