#include "server/protocol/tfserving/table.h"

#include "server/processing/columns.h"

#include <inttypes.h>
#include <stdio.h>

static const struct pipeline *pipeline_of(const struct table *table)
{
    return inference_pipeline(&table->inputs->exchange->inference);
}

/* ---- Keys ------------------------------------------------------------------------------------ */

static struct heading look_up(const struct table *table, struct span key)
{
    const struct pipeline *pipeline = pipeline_of(table);
    int column = names_find(&pipeline->column_names, key);
    if (column != NO_NAME)
        return (struct heading){key, &table->inputs->items[pipeline->columns[column].input],
                                column};
    struct input *input = inputs_find(table->inputs, key);
    char name[MAX_IDENTIFIER_BYTES];
    if (!input && pipeline->is_tabular)
        input = inputs_find(table->inputs, column_identifier(key, name));
    return (struct heading){key, input, NO_NAME};
}

struct heading table_find_heading(struct table *table, struct span key, int64_t row, int64_t place)
{
    enum { REMEMBERED_KEYS = 512 };
    int count = (int)min_i64(table->inputs->count + pipeline_of(table)->column_names.count,
                             REMEMBERED_KEYS);
    if (row > 0 && !table->headings)
        table->headings = exchange_new(table->inputs->exchange, struct heading, count);
    if (!table->headings || place >= count)
        return look_up(table, key);
    struct heading *last = &table->headings[place];
    if (!last->input || !span_equal(last->key, key))
        *last = look_up(table, key);
    return *last;
}

bool table_refuse(const struct table *table, struct span key)
{
    const struct pipeline *pipeline = pipeline_of(table);
    struct error *error = &table->inputs->exchange->error;
    if (error->code != ERROR_NONE)
        return false;
    if (pipeline->column_names.count > 0) {
        /* Some columns may be inputs of their own. */
        char given[96];
        snprintf(given, sizeof given, "%.*s", SPAN_QUOTE(key));
        int distance = edit_distance(given, nearest_name(given, pipeline->inputs.items));
        if (edit_distance(given, nearest_name(given, pipeline->column_names.items)) <= distance ||
            pipeline->inputs.count == 1)
            return names_require(&pipeline->column_names, "column", key, error) != NO_NAME;
    }
    inputs_named(table->inputs, key);
    const struct shape *shape = &pipeline->ports->shape;
    struct error cause = *error;
    if (pipeline->is_tabular && pipeline->inputs.count == 1 && shape->rank == 2 &&
        shape->dims[1] > 1)
        error_set(error, cause.code,
                  "%s. Send each row as a list, or name its %" PRId64
                  " columns under \"columns\" in the model's config",
                  cause.message, shape->dims[1]);
    return false;
}

/* ---- Cells ----------------------------------------------------------------------------------- */

static bool start_by_column(struct table *table, struct input *input)
{
    struct exchange *exchange = table->inputs->exchange;
    if (!table->row_counts &&
        (!(table->is_by_column = exchange_new(exchange, bool, table->inputs->count)) ||
         !(table->row_counts =
               exchange_new(exchange, int64_t, pipeline_of(table)->column_names.count))))
        return false;
    if (!table->is_by_column[input->value] && input_is_given(input))
        return input_fail(exchange, input, "it is given both whole and by its columns");
    table->is_by_column[input->value] = true;
    return true;
}

static bool fail_missing(const struct table *table, const char *name, int64_t row)
{
    return exchange_fail(table->inputs->exchange,
                         "column '%s' is missing from row %" PRId64
                         "; if its value is not known, send null",
                         name, row);
}

bool table_read_cell(struct table *table, struct heading heading, int64_t row,
                     struct scanner *scanner)
{
    struct exchange *exchange = table->inputs->exchange;
    const struct column *column = &pipeline_of(table)->columns[heading.column];
    const struct port *port = heading.input->port;
    if (!start_by_column(table, heading.input))
        return false;
    int64_t *count = &table->row_counts[heading.column];
    if (*count > row)
        return exchange_fail(exchange, "column '%s' is given twice", column->name);
    if (*count < row && !port->is_sparse)
        return fail_missing(table, column->name, *count);
    *count = row + 1;
    struct tensor_reader *reader = &heading.input->reader;
    return (tensor_reach_row(reader, row, port->label_count, &exchange->error) &&
            tensor_read_cell(reader, scanner, row, column->place)) ||
           error_wrap(&exchange->error, "column '%s' of row %" PRId64, column->name, row);
}

bool table_read_column(struct table *table, struct heading heading, struct scanner *scanner)
{
    int64_t row = 0, rows = input_is_given(heading.input) ? heading.input->reader.shape.dims[0] : 0;
    if (scan_peek(scanner) != '[')
        table_read_cell(table, heading, row++, scanner);
    else
        for (scan_array(scanner, "a column"); scan_item(scanner);)
            table_read_cell(table, heading, row++, scanner);
    /* table_check cannot tell a sparse input's short column from rows that leave it out. */
    return scan_ok(scanner) &&
           (!heading.input->port->is_sparse || rows == 0 || row == rows ||
            exchange_fail(table->inputs->exchange,
                          "column '%.*s' has %" PRId64 " rows, but those before it have %" PRId64,
                          SPAN_QUOTE(heading.key), row, rows));
}

bool table_read_shared(struct table *table, struct heading heading, int64_t rows,
                       struct scanner *scanner)
{
    struct tensor_reader *reader = &heading.input->reader;
    int64_t width = heading.input->port->label_count;
    if (!table_read_cell(table, heading, 0, scanner) ||
        !tensor_reach_row(reader, rows - 1, width, &table->inputs->exchange->error))
        return false;
    size_t size = dtype_size(reader->dtype);
    char *first = reader->elements + pipeline_of(table)->columns[heading.column].place * size;
    for (int64_t row = 1; row < rows; row++)
        memcpy(first + row * width * size, first, size);
    table->row_counts[heading.column] = rows;
    return true;
}

bool table_read_map(struct table *table, struct input *input, int64_t row, struct scanner *scanner)
{
    struct span key;
    for (scan_object(scanner, "a map"); scan_member(scanner, &key);) {
        struct heading heading = look_up(table, key);
        if (heading.input == input && heading.column != NO_NAME)
            table_read_cell(table, heading, row, scanner);
        else if (heading.input)
            input_fail(table->inputs->exchange, input, "it has no key '%.*s'", SPAN_QUOTE(key));
        else
            table_refuse(table, key);
    }
    return scan_ok(scanner);
}

bool table_sees_category(const struct table *table, const struct scanner *scanner)
{
    bool has_map = false;
    for (int i = 0; i < table->inputs->count; i++)
        has_map |= table->inputs->items[i].port->is_sparse;
    struct scanner ahead = *scanner;
    if (scan_peek(&ahead) == '[')
        ahead.at++;
    return has_map && scan_peek(&ahead) == '"';
}

bool table_read_category(struct table *table, struct span *key, int64_t row,
                         struct scanner *scanner)
{
    struct scanner ahead = *scanner;
    struct span value;
    if (!table_sees_category(table, scanner) || !scan_string(&ahead, "a category", &value))
        return false;
    size_t size = key->size + 1 + value.size;
    char *name = exchange_new(table->inputs->exchange, char, size);
    if (!name)
        return false;
    memcpy(name, key->data, key->size);
    name[key->size] = '=';
    memcpy(name + key->size + 1, value.data, value.size);
    struct heading heading = look_up(table, *key = (struct span){name, size});
    if (heading.column == NO_NAME)
        return false;
    *scanner = ahead;
    struct scanner one = scan_start(span_of("1"), 1, scanner->arena, scanner->error);
    return table_read_cell(table, heading, row, &one);
}

bool table_end_row(struct table *table, int64_t row)
{
    struct input *items = table->inputs->items;
    for (struct input *input = items; input < items + table->inputs->count; input++) {
        bool lacks_row = !input_is_given(input) || input->reader.shape.dims[0] <= row;
        if (input->port->is_sparse && input->port->labels && lacks_row &&
            !(start_by_column(table, input) &&
              tensor_reach_row(&input->reader, row, input->port->label_count,
                               &table->inputs->exchange->error)))
            return false;
    }
    return true;
}

bool table_check(const struct table *table)
{
    const struct pipeline *pipeline = pipeline_of(table);
    for (int i = 0; table->row_counts && i < pipeline->column_names.count; i++) {
        const struct input *input = &table->inputs->items[pipeline->columns[i].input];
        if (table->is_by_column[input->value] && !input->port->is_sparse &&
            table->row_counts[i] < input->reader.shape.dims[0])
            return fail_missing(table, pipeline->columns[i].name, table->row_counts[i]);
    }
    return true;
}
