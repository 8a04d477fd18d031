/* JSON Lines: each line is one row of "instances", a text, or the whole body of a request. */
#include "server/commands/score/score.h"

#include "server/common/json/scanner.h"
#include "server/common/log.h"
#include "server/processing/columns.h"

struct reader {
    struct finder *finder;
    struct lines *lines;
    struct field_list fields;
    struct names names;
    struct arena arena, line_arena;
    struct text body;
    bool has_warned;
};

/* What the keys of a line that is an object say of it. */
struct keys {
    bool is_body, has_known, has_slip;
    struct span unknown; /* the first */
    struct span text;
};

static bool is_slip(const struct reader *reader, struct span key, struct arena *arena)
{
    const char *name = arena_copy(arena, key.data, key.size);
    for (int i = 0; name && i < reader->fields.count; i++)
        if (reader->fields.items[i].is_optional && is_near_name(name, reader->fields.items[i].name))
            return true;
    return false;
}

static bool is_field(const struct reader *reader, struct span key)
{
    char name[MAX_IDENTIFIER_BYTES];
    return names_find(&reader->names, key) != NO_NAME ||
           (reader->finder->pipeline->is_tabular &&
            names_find(&reader->names, column_identifier(key, name)) != NO_NAME);
}

static struct keys read_keys(const struct reader *reader, struct scanner *scanner)
{
    struct keys keys = {0};
    struct span key;
    for (scan_object(scanner, "a line"); scan_member(scanner, &key);) {
        bool is_known = is_field(reader, key);
        keys.has_known |= is_known;
        if (!is_known) {
            keys.is_body |=
                span_is(key, "instances") || span_is(key, "inputs") || span_is(key, "examples");
            keys.has_slip |= is_slip(reader, key, scanner->arena);
            keys.unknown = keys.unknown.data ? keys.unknown : key;
        }
        if (is_known && reader->fields.is_text)
            scan_string(scanner, "\"text\"", &keys.text);
        else
            scan_skip(scanner);
    }
    return keys;
}

static struct item wrap(struct reader *reader, const char *form, struct span row)
{
    reader->body.length = 0;
    text_printf(&reader->body, "{\"%s\":[", form);
    text_append(&reader->body, row.data, row.size);
    text_puts(&reader->body, "]}");
    return (struct item){NULL, ITEM_V1_BODY, {text_string(&reader->body), reader->body.length}};
}

/* The line must be one value by itself, or its wrapping could be made to mean something else. */
static struct item read_line(struct reader *reader, struct span line, struct error *problem)
{
    const struct finder *finder = reader->finder;
    struct scanner scanner =
        scan_start(line, (int)finder->settings->max_json_depth, &reader->line_arena, problem);
    /* Files that were joined have byte order marks further on, which the scanner passes over. */
    line = span_after(line, (size_t)(scanner.at - line.data));
    struct keys keys = {0};
    if (scan_peek(&scanner) == '{')
        keys = read_keys(reader, &scanner);
    else if (scan_peek(&scanner) == '"' && reader->fields.is_text)
        scan_string(&scanner, "a line", &keys.text);
    else
        scan_skip(&scanner);
    if (!scan_finish(&scanner))
        return (struct item){0};
    if (keys.is_body && !keys.has_known)
        return item_of_file(".json", line, finder->pipeline, finder->settings);
    bool has_unused = keys.has_known && keys.unknown.data && !keys.has_slip;
    if (has_unused && !reader->has_warned)
        log_printf(LOG_WARNING, "%s: keys that are not the model's, such as '%.*s', are not used",
                   reader->lines->path, SPAN_QUOTE(keys.unknown));
    reader->has_warned |= has_unused;
    if (keys.text.data)
        return (struct item){NULL, ITEM_TEXT, keys.text, .is_exact = true};
    return wrap(reader, has_unused ? "examples" : "instances", line);
}

static bool read_all(void *context)
{
    struct reader *reader = context;
    struct finder *finder = reader->finder;
    struct field_list *fields = &reader->fields;
    *fields = fields_of_rows(finder->pipeline, &reader->arena);
    reader->names =
        names_index(&fields->items->name, fields->count, sizeof *fields->items, &reader->arena);
    for (struct span line; lines_next(reader->lines, &line); arena_free(&reader->line_arena)) {
        if (span_trim(span_without_bom(line)).size == 0)
            continue;
        struct error problem;
        struct found found = {reader->lines->path, reader->lines->number,
                              read_line(reader, line, &problem)};
        found.problem = problem.code ? problem.message : NULL;
        if (reader->body.failed)
            return error_no_memory(finder->error);
        if (!finder->take(finder->context, &found))
            return false;
    }
    return !reader->lines->has_failed;
}

bool json_lines_read(struct finder *finder, struct lines *lines)
{
    struct reader reader = {finder, lines};
    bool ok = arena_guard(&reader.arena, read_all, &reader, finder->error);
    text_free(&reader.body);
    arena_free(&reader.line_arena);
    arena_free(&reader.arena);
    return ok;
}
