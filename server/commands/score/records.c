#include "server/commands/score/records.h"

#include "server/commands/score/numerals.h"

#include <inttypes.h>

void records_open(struct records *records, struct lines *lines, char delimiter)
{
    enum { GROWTH_BYTES = 64 << 10 };
    *records = (struct records){lines};
    csv_init(&records->parser, 0);
    csv_set_delim(&records->parser, (unsigned char)delimiter);
    csv_set_blk_size(&records->parser, GROWTH_BYTES);
}

void records_close(struct records *records)
{
    csv_free(&records->parser);
    arena_free(&records->arena);
}

static void on_cell(void *bytes, size_t size_bytes, void *context)
{
    struct records *records = context;
    struct record *record = &records->record;
    struct span cell = {arena_copy(&records->arena, bytes, size_bytes), size_bytes};
    struct span *cells = arena_grow(&records->arena, record->cells, record->count, sizeof cell);
    if (!cell.data || !cells) {
        records->lines->has_failed = !error_no_memory(records->lines->error);
        return;
    }
    record->cells = cells;
    record->cells[record->count++] = cell;
    record->filled_count += cell_trim(cell).size > 0;
}

static void on_end(int byte, void *context)
{
    (void)byte;
    struct records *records = context;
    records->is_whole = true;
}

static int is_blank(unsigned char byte)
{
    return byte == ' ' || byte == '\t';
}

static int is_nothing(unsigned char byte)
{
    (void)byte;
    return false;
}

static bool feed_piece(struct records *records, const char *start, const char *end,
                       int (*is_dropped)(unsigned char))
{
    size_t size = end - start;
    csv_set_space_func(&records->parser, is_dropped);
    if (csv_parse(&records->parser, start, size, on_cell, on_end, records) != size)
        records->lines->has_failed = !error_no_memory(records->lines->error);
    return !records->lines->has_failed;
}

/* A cell keeps its blanks. libcsv may drop only those beside a quote, as in `1, "a, b" ,2`. */
static bool feed(struct records *records, struct span bytes)
{
    const char *at = bytes.data, *end = at + bytes.size;
    char mark = (char)csv_get_quote(&records->parser);
    char delimiter = (char)csv_get_delim(&records->parser);
    for (const char *quote; (quote = memchr(at, mark, end - at));) {
        const char *before = quote, *after = quote + 1;
        while (before > at && is_blank(before[-1]) && before[-1] != delimiter)
            before--;
        while (after < end && is_blank(*after) && *after != delimiter)
            after++;
        if (!feed_piece(records, at, before, is_nothing) ||
            !feed_piece(records, before, after, is_blank))
            return false;
        at = after;
    }
    return feed_piece(records, at, end, is_nothing);
}

static bool has_paired_quotes(struct span line)
{
    bool is_paired = true;
    for (size_t i = 0; i < line.size; i++)
        is_paired ^= line.data[i] == '"';
    return is_paired;
}

/* To libcsv, a cell such as `"Hello" he said` stays open, and takes in the rows below. */
static bool feed_as_plain(struct records *records, struct span line)
{
    csv_fini(&records->parser, NULL, NULL, NULL);
    records->record = (struct record){records->record.line};
    csv_set_quote(&records->parser, '\r'); /* which no line holds */
    bool ok = feed(records, line) && feed(records, span_of("\n"));
    csv_set_quote(&records->parser, '"');
    return ok;
}

bool records_next(struct records *records, struct record *record)
{
    struct lines *lines = records->lines;
    struct span line;
    size_t size_bytes = 0;
    arena_free(&records->arena);
    while (size_bytes <= lines->max_bytes && lines_next(lines, &line)) {
        if (size_bytes == 0 && cell_trim(line).size == 0)
            continue;
        if (size_bytes == 0)
            records->record = (struct record){lines->number};
        records->is_whole = false;
        if (!feed(records, line) || !feed(records, span_of("\n")))
            return false;
        if (!records->is_whole && size_bytes == 0 && has_paired_quotes(line) &&
            !feed_as_plain(records, line))
            return false;
        size_bytes = records->is_whole ? 0 : size_bytes + line.size + 1;
        *record = records->record;
        record->last_line = lines->number;
        if (records->is_whole && record->filled_count > 0)
            return true;
        if (records->is_whole)
            arena_free(&records->arena);
    }
    if (size_bytes > 0 && !lines->has_failed)
        lines->has_failed =
            !error_fail(lines->error, ERROR_INVALID, "%s:%" PRId64 ": a quote is never closed",
                        lines->path, records->record.line);
    return false;
}
