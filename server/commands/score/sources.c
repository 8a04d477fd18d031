/* Finds the items of a folder, a file or a pipe, always in the same order. */
#include "server/commands/score/score.h"

#include "server/common/json/scanner.h"
#include "server/common/utf8.h"
#include "server/processing/image/step.h"
#include "server/processing/text/text.h"
#include "server/protocol/codec/writer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TABLES "*.@(csv|tsv)"
#define JSON_LINES "*.@(jsonl|ndjson)"
#define LITTER "@(.*|__MACOSX|Thumbs.db|desktop.ini|~$*)"

enum { SIGNATURE_BYTES = 32 };

static bool is_like(const char *path, const char *pattern)
{
    return fnmatch(pattern, basename(path), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

enum input_format source_format(const struct score_options *options, const char *path)
{
    if (options->input_format)
        return options->input_format;
    return is_like(path, TABLES)       ? FORMAT_CSV
           : is_like(path, JSON_LINES) ? FORMAT_JSONL
                                       : FORMAT_AUTO;
}

static bool take_failure(struct finder *finder, const char *path, const char *problem)
{
    return finder->only_measures ||
           finder->take(finder->context, &(struct found){path, .problem = problem});
}

/* ---- Files of many items --------------------------------------------------------------------- */

/* With no tokenizer, a text goes as an example, which takes the shape of its input. */
static void wrap_text(struct found *found, const char *input, struct text *body)
{
    struct span text = found->item.bytes;
    body->length = 0;
    text_puts(body, "{\"examples\":[{");
    write_key(body, input);
    write_text(body, text);
    text_puts(body, "}]}");
    found->item = (struct item){NULL, ITEM_V1_BODY, {text_string(body), body->length}};
    found->problem = utf8_is_valid(text) ? NULL : "the text is not UTF-8";
}

static bool read_texts(struct finder *finder, struct lines *lines)
{
    const struct pipeline *pipeline = finder->pipeline;
    bool has_tokenizer = text_info_of(pipeline), ok = true;
    if (!has_tokenizer && (pipeline->inputs.count != 1 || pipeline->ports->dtype != DTYPE_BYTES))
        return error_fail(finder->error, ERROR_INVALID,
                          "--input-format lines is for a model that takes texts");
    struct text body = {0};
    for (struct span line; ok && lines_next(lines, &line);) {
        struct found found = {lines->path, lines->number, {NULL, ITEM_TEXT, line}};
        if (!has_tokenizer)
            wrap_text(&found, pipeline->ports->name, &body);
        ok = (!body.failed || error_no_memory(finder->error)) &&
             (span_trim(line).size == 0 || finder->take(finder->context, &found));
    }
    text_free(&body);
    return ok && !lines->has_failed;
}

static bool read_image(struct finder *finder, struct lines *lines)
{
    struct span bytes = lines_peek(lines, SIZE_MAX, 0);
    return !lines->has_failed &&
           finder->take(finder->context,
                        &(struct found){lines->path, 0, {NULL, ITEM_IMAGE, bytes}});
}

static bool is_json(const struct finder *finder, struct span line)
{
    struct arena arena = {0};
    struct error error = {ERROR_NONE};
    struct scanner scanner =
        scan_start(line, (int)finder->settings->max_json_depth, &arena, &error);
    bool ok = scan_skip(&scanner) && scan_finish(&scanner);
    arena_free(&arena);
    return ok;
}

/* As in `id,text`. Prose has a space after its commas. */
static bool is_header_of_texts(struct span line)
{
    char copy[256];
    snprintf(copy, sizeof copy, "%.*s", (int)line.size, line.data);
    return fnmatch("@(*[,;|\t]?(\")text?(\")?([,;|\t]*)|?(\")text?(\")[,;|\t][! ]*)", copy,
                   FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A pipe has no name to go by. A plain text may start as JSON does, with a quote or a bracket. */
static enum input_format guess_format(const struct finder *finder, struct span start)
{
    start = span_trim(span_without_bom(start));
    if (span_starts(start, "{"))
        return FORMAT_JSONL;
    if (!text_info_of(finder->pipeline) || finder->options->columns)
        return span_starts(start, "[") ? FORMAT_JSONL : FORMAT_CSV;
    struct span line = {start.data, min_i64(start.size, strcspn(start.data, "\r\n"))};
    if ((span_starts(line, "[") || span_starts(line, "\"")) && is_json(finder, line))
        return FORMAT_JSONL;
    return is_header_of_texts(line) ? FORMAT_CSV : FORMAT_LINES;
}

static bool read_lines(struct finder *finder, struct lines *lines, enum input_format format)
{
    struct span start = lines_peek(lines, 1, 1);
    if (span_starts(start, "\xff\xfe") || span_starts(start, "\xfe\xff"))
        return error_fail(lines->error, ERROR_INVALID, "%s is UTF-16; save it as UTF-8",
                          lines->path);
    if (span_starts(start, "PK\3\4") || span_starts(start, "\xd0\xcf\x11\xe0") ||
        span_starts(start, "\x1f\x8b"))
        return error_fail(lines->error, ERROR_INVALID,
                          "%s is a workbook or an archive; save or unpack it as CSV or JSON Lines",
                          lines->path);
    if (format == FORMAT_AUTO && !text_info_of(finder->pipeline) &&
        image_format_name(start.data, start.size))
        return read_image(finder, lines);
    switch (format ?: guess_format(finder, start)) {
    case FORMAT_CSV: return table_read(finder, lines);
    case FORMAT_JSONL: return json_lines_read(finder, lines);
    default: return read_texts(finder, lines);
    }
}

/* A file that cannot be made out stops the run if it was named, and is a bad item if it was found.
 */
static bool read_stream(struct finder *finder, const char *path, int fd, enum input_format format,
                        bool is_named)
{
    struct error problem = {ERROR_NONE};
    struct lines lines = {fd,
                          path,
                          (size_t)finder->settings->max_body_bytes,
                          is_named ? finder->error : &problem,
                          finder->on_pause,
                          finder->context};
    finder->lines = &lines;
    bool ok = read_lines(finder, &lines, format);
    finder->lines = NULL;
    text_free(&lines.buffer);
    return problem.code ? take_failure(finder, path, problem.message) : ok;
}

static bool walk_file(struct finder *finder, const char *path, const struct stat *status,
                      bool is_named)
{
    enum input_format format = source_format(finder->options, path);
    bool ok = true, is_whole = format == FORMAT_AUTO && S_ISREG(status->st_mode);
    if (is_whole && !finder->only_measures) {
        ok = finder->take(finder->context, &(struct found){path});
    } else if (!finder->only_measures) {
        int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return take_failure(finder, path, strerror(errno));
        ok = read_stream(finder, path, fd, format, is_named);
        close(fd);
    }
    finder->done_bytes += status->st_size;
    return ok;
}

/* ---- Folders --------------------------------------------------------------------------------- */

/* A folder is listed again for each page of its names, so that any number takes the same memory. */
enum { PAGE_NAMES = 1 << 15 };

struct page {
    char **names; /* with room for two pages */
    int count;
    bool has_more;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void keep_first(struct page *page, int count)
{
    qsort(page->names, page->count, sizeof *page->names, compare_names);
    for (; page->count > count; page->has_more = true)
        free(page->names[--page->count]);
}

/* The first names that come after `last`. False, with errno set, if they cannot be listed. */
static bool list_page(struct page *page, const char *path, const char *last)
{
    DIR *folder = opendir(path);
    page->has_more = false;
    for (const struct dirent *entry; folder && (errno = 0, entry = readdir(folder));) {
        const char *name = entry->d_name;
        if (strcmp(name, last) <= 0 ||
            (page->has_more && strcmp(name, page->names[PAGE_NAMES - 1]) > 0) ||
            is_like(name, LITTER))
            continue;
        if (!(page->names[page->count] = strdup(name)))
            break;
        if (++page->count == 2 * PAGE_NAMES)
            keep_first(page, PAGE_NAMES);
    }
    int number = errno;
    if (folder)
        closedir(folder);
    keep_first(page, PAGE_NAMES);
    return (errno = number) == 0;
}

/* The folders on the way down, which a link must not lead back to. */
struct way {
    const struct stat *status;
    const struct way *above;
};

static bool walk_path(struct finder *finder, const char *path, const struct way *above);

static bool walk_folder(struct finder *finder, const char *path, const struct way *way)
{
    struct page page = {calloc((size_t)2 * PAGE_NAMES, sizeof(char *)), .has_more = true};
    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    char last[NAME_MAX + 1] = "";
    bool ok = page.names || error_no_memory(finder->error);
    while (ok && page.has_more) {
        bool is_listed = list_page(&page, path, last), has_more = page.has_more && is_listed;
        ok = is_listed || take_failure(finder, path, strerror(errno));
        for (int i = 0; ok && is_listed && i < page.count; i++) {
            struct text inner = {0};
            snprintf(last, sizeof last, "%s", page.names[i]);
            text_printf(&inner, "%s%s%s", path, slash, last);
            ok = inner.failed ? error_no_memory(finder->error) : walk_path(finder, inner.data, way);
            text_free(&inner);
        }
        keep_first(&page, 0);
        page.has_more = has_more;
    }
    free(page.names);
    return ok;
}

static bool starts_as_image(const char *path)
{
    char start[SIGNATURE_BYTES];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? 0 : read(fd, start, sizeof start);
    if (fd >= 0)
        close(fd);
    return count > 0 && image_format_name(start, (size_t)count);
}

/* Photos often lie beside their labels, and texts beside their figures. */
static bool belongs(const struct finder *finder, const char *path, const struct stat *status)
{
    if (!S_ISREG(status->st_mode))
        return false;
    if (pipeline_image_input(finder->pipeline) != NO_VALUE && !finder->options->input_format)
        return item_is_named_as_image(path) || starts_as_image(path);
    return !text_info_of(finder->pipeline) || !item_is_named_as_image(path);
}

static bool walk_path(struct finder *finder, const char *path, const struct way *above)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return take_failure(finder, path, strerror(errno));
    for (const struct way *way = above; way; way = way->above)
        if (is_same_file(way->status, &status))
            return true;
    if (S_ISDIR(status.st_mode))
        return walk_folder(finder, path, &(struct way){&status, above});
    if (is_same_file(&finder->output, &status))
        return true;
    if (!above || belongs(finder, path, &status))
        return walk_file(finder, path, &status, !above);
    if (finder->skipped_count++ == 0)
        snprintf(finder->first_skipped, sizeof finder->first_skipped, "%s", path);
    return true;
}

bool finder_walk(struct finder *finder, const char *path)
{
    if (strcmp(path, "-") != 0)
        return walk_path(finder, path, NULL);
    return finder->only_measures ||
           read_stream(finder, path, STDIN_FILENO, finder->options->input_format, true);
}
