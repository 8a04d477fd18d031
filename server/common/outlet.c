#include "server/common/outlet.h"

#include "server/common/thread.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BUFFER_BYTES = 512 << 10,
    URGENT_BYTES = 64 << 10,

    /* What an exit allows a reader: for each piece, and in all. */
    STALL_MS = 2000,
    FLUSH_MS = 10000,
};

static struct {
    atomic_bool has_thread;
    void (*report)(int64_t line_count);
    _Atomic int64_t dropped_count, written_ns;

    pthread_mutex_t lock;
    pthread_cond_t filled, emptied;
    int filling; /* the thread writes the other buffer */
    size_t length;
    bool is_writing;
} outlet = {.lock = PTHREAD_MUTEX_INITIALIZER,
            .filled = PTHREAD_COND_INITIALIZER,
            .emptied = PTHREAD_COND_INITIALIZER};

static char buffers[2][BUFFER_BYTES];

/* Whole lines, and few enough that a pipe does not mix them with another process's. */
static size_t piece_bytes(struct span lines)
{
    const char *end = memrchr(lines.data, '\n', lines.size < PIPE_BUF ? lines.size : PIPE_BUF);
    end = end ?: memchr(lines.data, '\n', lines.size);
    return end + 1 - lines.data;
}

static bool write_lines(struct span lines)
{
    while (lines.size > 0) {
        ssize_t size_bytes = write(STDERR_FILENO, lines.data, piece_bytes(lines));
        if (size_bytes > 0) {
            lines = span_after(lines, size_bytes);
            outlet.written_ns = clock_now_ns();
        } else if (errno == EAGAIN || errno == EINTR) {
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        } else {
            break;
        }
    }
    for (size_t i = 0; i < lines.size; i++)
        if (lines.data[i] == '\n')
            outlet.dropped_count++;
    return lines.size == 0;
}

static struct span await_lines(void)
{
    pthread_mutex_lock(&outlet.lock);
    outlet.is_writing = false;
    pthread_cond_broadcast(&outlet.emptied);
    while (outlet.length == 0)
        pthread_cond_wait(&outlet.filled, &outlet.lock);
    struct span lines = {buffers[outlet.filling], outlet.length};
    outlet.filling ^= 1;
    outlet.length = 0;
    outlet.is_writing = true;
    pthread_mutex_unlock(&outlet.lock);
    return lines;
}

static void *write_for_ever(void *unused)
{
    for (int64_t reported_count = 0;;) {
        bool flows = write_lines(await_lines());
        int64_t lost_count = outlet.dropped_count - reported_count;
        if (flows && lost_count > 0) {
            outlet.report(lost_count);
            reported_count += lost_count;
        }
    }
    return unused;
}

bool outlet_start(void (*report)(int64_t line_count), struct error *error)
{
    /* A file waits for no reader, and written at once it has every line from before a crash. */
    struct stat status;
    if (fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode))
        return true;
    pthread_t thread;
    outlet.report = report;
    if (!thread_start(&thread, "log", write_for_ever, NULL, error))
        return false;
    pthread_detach(thread);
    outlet.has_thread = true;
    return true;
}

void outlet_write(struct span line, bool is_urgent)
{
    if (!outlet.has_thread) {
        if (fwrite(line.data, line.size, 1, stderr) != 1)
            outlet.dropped_count++;
        return;
    }
    pthread_mutex_lock(&outlet.lock);
    if (outlet.length + line.size <= BUFFER_BYTES - (is_urgent ? 0 : URGENT_BYTES)) {
        memcpy(buffers[outlet.filling] + outlet.length, line.data, line.size);
        outlet.length += line.size;
    } else {
        outlet.dropped_count++;
    }
    pthread_mutex_unlock(&outlet.lock);
    pthread_cond_signal(&outlet.filled);
}

void outlet_flush(bool insists)
{
    int64_t start_ns = clock_now_ns();
    pthread_mutex_lock(&outlet.lock);
    while (outlet.length > 0 || outlet.is_writing) {
        int64_t limit_ns = min_i64(max_i64(outlet.written_ns, start_ns) + STALL_MS * NS_PER_MS,
                                   start_ns + FLUSH_MS * NS_PER_MS);
        if (!insists && clock_now_ns() >= limit_ns)
            break;
        thread_wait_until(&outlet.emptied, &outlet.lock, insists ? INT64_MAX : limit_ns);
    }
    if (insists)
        outlet.has_thread = false;
    pthread_mutex_unlock(&outlet.lock);
}

int64_t outlet_dropped_count(void)
{
    return outlet.dropped_count;
}
