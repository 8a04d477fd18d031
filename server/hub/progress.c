#include "server/hub/progress.h"

#include "server/common/log.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_COLUMNS = 16, USUAL_COLUMNS = 80, LEAST_LOGGED_BYTES = 1 << 20, PERIOD_NS = 100000000 };

/* A line that wraps could not be drawn over. */
static int count_columns(void)
{
    struct winsize window;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col
                                                                           : USUAL_COLUMNS;
}

static void draw(struct progress *progress)
{
    progress->drawn_ns = clock_now_ns();
    double done = (double)progress->done_bytes, total = fmax((double)progress->total_bytes, done);
    double share = total > 0 ? done / total : 0;
    double seconds = fmax((double)(progress->drawn_ns - progress->start_ns) / 1e9, 1e-3);
    double rate = fmax(done - (double)progress->first_bytes, 0) / seconds;
    char bar[BAR_COLUMNS + 1] = "", line[160];
    memset(bar, '#', (size_t)(share * BAR_COLUMNS));
    snprintf(line, sizeof line, "%-*s [%-*s] %3d%% of %6.1f %s %5.1f MB/s",
             (int)sizeof progress->name - 1, progress->name, BAR_COLUMNS, bar, (int)(100 * share),
             total / (total < 1e6 ? 1e3 : 1e6), total < 1e6 ? "kB" : "MB", rate / 1e6);
    fprintf(stderr, "\r%.*s", count_columns() - 1, line);
}

struct progress progress_start(const char *name, int64_t done_bytes, int64_t total_bytes,
                               bool is_hidden)
{
    struct progress progress = {"",          !is_hidden && isatty(STDERR_FILENO),
                                total_bytes, done_bytes,
                                done_bytes,  clock_now_ns()};
    for (size_t i = 0; name[i] && i + 1 < sizeof progress.name; i++)
        progress.name[i] = isprint((unsigned char)name[i]) ? name[i] : '?';
    if (progress.is_drawn)
        draw(&progress);
    else if (total_bytes >= LEAST_LOGGED_BYTES)
        log_printf(LOG_INFO, "downloading %s, of %.1f MB", name, (double)total_bytes / 1e6);
    return progress;
}

void progress_update(struct progress *progress, int64_t done_bytes)
{
    progress->done_bytes = done_bytes;
    if (progress->is_drawn && clock_now_ns() - progress->drawn_ns >= PERIOD_NS)
        draw(progress);
}

void progress_end(struct progress *progress)
{
    if (!progress->is_drawn)
        return;
    draw(progress);
    fputc('\n', stderr);
}
