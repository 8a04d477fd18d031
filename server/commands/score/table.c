/* Makes a request of each row of a CSV file. */
#include "server/commands/score/layout.h"

#include "server/commands/score/numerals.h"
#include "server/common/utf8.h"
#include "server/protocol/codec/writer.h"

#include <inttypes.h>

struct table {
    struct finder *finder;
    struct lines *lines;
    struct arena arena;
    struct field_list fields;
    struct layout layout;
    struct text body;
};

static struct numeral read_number(const struct layout *layout, struct span cell)
{
    struct numeral numeral = numeral_read(cell, layout->decimal_mark);
    if (numeral.kind == NUMERAL_AMBIGUOUS && numeral.mark == layout->usual_mark)
        numeral.kind = NUMERAL_NUMBER;
    return numeral;
}

/* White space around a category is a slip, unless the model was trained with it. */
static struct span read_string(const struct table *table, const struct pick *pick, struct span cell)
{
    struct span trimmed = cell_trim(cell);
    bool is_meant = trimmed.size == cell.size || pick->field->is_free_text ||
                    map_get(&table->finder->padded, cell.data);
    return is_meant ? cell : trimmed;
}

static bool write_cell(struct table *table, const struct pick *pick, struct span cell,
                       struct found *found, struct error *problem)
{
    enum dtype dtype = pick->field->dtype;
    if (!utf8_is_valid(cell))
        return error_fail(problem, ERROR_INVALID,
                          "it is not UTF-8; save the file as \"CSV UTF-8\"");
    if (dtype == DTYPE_BYTES) {
        found->item.bytes = read_string(table, pick, cell);
        write_text(&table->body, found->item.bytes);
        return true;
    }
    cell = cell_trim(cell);
    struct numeral numeral = read_number(&table->layout, cell);
    if (numeral.kind == NUMERAL_NONE)
        return error_fail(problem, ERROR_INVALID, "'%.*s' is not a number", SPAN_QUOTE(cell));
    if (numeral.kind == NUMERAL_AMBIGUOUS)
        return error_fail(
            problem, ERROR_INVALID,
            "the mark in '%.*s' may be decimal, or for thousands; say --decimal point "
            "or --decimal comma",
            SPAN_QUOTE(cell));
    const char *json = numeral.json;
    if (numeral.kind == NUMERAL_MISSING) {
        if (!dtype_in(dtype, DTYPES_FLOAT))
            return error_fail(problem, ERROR_INVALID, "it has no value, which %s must have",
                              dtype_name(dtype));
        found->has_gap = true;
        json = "NaN";
    }
    if (dtype == DTYPE_BOOL && (strcmp(json, "0") == 0 || strcmp(json, "1") == 0))
        json = *json == '1' ? "true" : "false";
    text_puts(&table->body, json);
    return true;
}

/* A row that has slipped sideways would give each input the value of another. */
static bool check_width(const struct layout *layout, const struct record *row,
                        struct error *problem)
{
    int count = row->count, needed = 0;
    while (count > layout->width && cell_trim(row->cells[count - 1]).size == 0)
        count--;
    for (int i = 0; i < layout->count; i++)
        needed = (int)max_i64(needed, layout->picks[i].place + 1);
    for (int i = 0, place = 0; layout->takes_all && i < layout->count; place++) {
        bool is_picked = place == layout->picks[i].place;
        if (!is_picked && i > 0 && cell_trim(record_cell(row, place)).size)
            return error_fail(problem, ERROR_INVALID,
                              "it has a value in column %d, which the first rows leave empty",
                              place + 1);
        i += is_picked;
    }
    return (count >= needed && count <= layout->width) ||
           error_fail(problem, ERROR_INVALID, "it has %d cells, and the table has %d columns%s",
                      count, layout->width,
                      row->last_line > row->line ? "; a quote in it runs on to a later line" : "");
}

/* As an example, whose flat list takes the shape of its input. */
static bool write_row_body(struct table *table, const struct record *row, struct found *found,
                           struct error *problem)
{
    const struct layout *layout = &table->layout;
    struct text *body = &table->body;
    body->length = 0;
    text_puts(body, "{\"examples\":[{");
    for (int i = 0; i < layout->count; i++) {
        const struct pick *pick = &layout->picks[i];
        write_comma(body, i);
        if (!layout->is_list || i == 0)
            write_key(body, pick->field->name);
        text_append(body, "[", layout->is_list && i == 0);
        if (!write_cell(table, pick, row->cells[pick->place], found, problem))
            return error_wrap(problem, "column %s", pick->heading);
    }
    text_puts(body, layout->is_list ? "]}]}" : "}]}");
    found->item.kind = table->fields.is_text ? ITEM_TEXT : ITEM_V1_BODY;
    if (!table->fields.is_text)
        found->item.bytes = (struct span){text_string(body), body->length};
    return !body->failed || error_no_memory(problem);
}

static bool find_layout(void *context)
{
    struct table *table = context;
    table->fields = fields_of_rows(table->finder->pipeline, &table->arena);
    return layout_find(&table->layout, &table->fields, table->lines, table->finder->options,
                       &table->arena);
}

static bool read_rows(struct table *table)
{
    struct finder *finder = table->finder;
    struct records records;
    records_open(&records, table->lines, table->layout.delimiter);
    bool ok = true;
    for (struct record row; ok && records_next(&records, &row);) {
        if (row.line < table->layout.first_line)
            continue;
        struct error problem;
        struct found found = {table->lines->path, row.line};
        if (!check_width(&table->layout, &row, &problem) ||
            !write_row_body(table, &row, &found, &problem))
            found.problem = problem.message;
        ok = finder->take(finder->context, &found);
    }
    records_close(&records);
    return ok && !table->lines->has_failed;
}

bool table_read(struct finder *finder, struct lines *lines)
{
    struct table table = {finder, lines};
    bool ok = arena_guard(&table.arena, find_layout, &table, finder->error) && read_rows(&table);
    text_free(&table.body);
    arena_free(&table.arena);
    return ok;
}
