#include "server/commands/score/layout.h"

#include "server/commands/score/numerals.h"
#include "server/common/header.h"
#include "server/common/log.h"
#include "server/processing/columns.h"

#include <inttypes.h>

enum { SAMPLE_BYTES = 64 << 10, LEAST_SAMPLE_LINES = 12, MAX_SAMPLE_ROWS = 1000, MAX_TITLES = 50 };

/* Where two fit as well, the first is taken: commas also lie within numbers and texts. */
static const char DELIMITERS[] = "\t;|,";

/* The first rows, as one delimiter splits them. */
struct sample {
    char delimiter;
    int count;
    struct record *rows;
};

struct survey {
    struct layout *layout;
    const struct field_list *fields;
    const struct score_options *options;
    struct arena *arena;
    struct lines *lines;

    struct span start; /* of the file, in whole lines */
    int sample_count;
    struct sample samples[sizeof DELIMITERS];

    const struct sample *sample; /* the one that was chosen */
    const struct record *header; /* or NULL */
    int first_row;
};

#define fail(survey, format, ...)                                                           \
    error_fail((survey)->lines->error, ERROR_INVALID, "%s: " format, (survey)->lines->path, \
               __VA_ARGS__)

/* ---- Samples --------------------------------------------------------------------------------- */

static struct record copy_record(struct record record, struct arena *arena)
{
    record.cells = arena_copy(arena, record.cells, record.count * sizeof *record.cells);
    for (int i = 0; i < record.count; i++) {
        struct span cell = cell_trim(record.cells[i]);
        record.cells[i] = (struct span){arena_copy(arena, cell.data, cell.size), cell.size};
    }
    return record;
}

static const struct sample *add_sample(struct survey *survey, char delimiter)
{
    struct sample *sample = &survey->samples[survey->sample_count++];
    *sample =
        (struct sample){delimiter, 0, arena_new(survey->arena, struct record, MAX_SAMPLE_ROWS)};
    struct span start = survey->start;
    struct lines lines = {
        -1,
        "",
        start.size,
        &(struct error){0},
        .has_ended = true,
        .buffer = {arena_copy(survey->arena, start.data, start.size), start.size}};
    struct records records;
    records_open(&records, &lines, delimiter);
    for (struct record row; sample->count < MAX_SAMPLE_ROWS && records_next(&records, &row);)
        if (row.line >= survey->layout->first_line)
            sample->rows[sample->count++] = copy_record(row, survey->arena);
    records_close(&records);
    return sample;
}

/* Excel takes the delimiter from a first line such as "sep=;". */
static void take_samples(struct survey *survey)
{
    struct span start = lines_peek(survey->lines, SAMPLE_BYTES, LEAST_SAMPLE_LINES);
    while (!survey->lines->has_ended && start.size && !strchr("\r\n", start.data[start.size - 1]))
        start.size--;
    survey->start = start;
    struct span text = span_without_bom(start);
    text = span_after(text, span_starts(text, "\""));
    if (span_starts(text, "sep=") && text.size > 5 && strchr("\"\r\n", text.data[5])) {
        survey->layout->first_line = 2;
        add_sample(survey, text.data[4]);
        return;
    }
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++)
        add_sample(survey, *delimiter);
}

static int count_numbers(const struct record *row)
{
    int count = 0;
    for (int i = 0; i < row->count; i++)
        count += numeral_read(row->cells[i], 0).kind >= NUMERAL_AMBIGUOUS;
    return count;
}

/* A row of nothing but NA is no header. */
static bool has_words_alone(const struct record *row)
{
    bool has_word = false;
    for (int i = 0; i < row->count; i++)
        has_word |= numeral_read(row->cells[i], 0).kind == NUMERAL_NONE;
    return has_word && count_numbers(row) == 0;
}

/* The filled cells of most rows, by a majority vote. */
static int usual_filling(const struct sample *sample)
{
    int filling = 0, lead = 0;
    for (int r = 0; r < sample->count; r++) {
        filling = lead ? filling : sample->rows[r].filled_count;
        lead += sample->rows[r].filled_count == filling ? 1 : -1;
    }
    return filling;
}

static int64_t needed_columns(const struct survey *survey)
{
    return survey->layout->is_list ? survey->fields->items->width : survey->fields->count;
}

static void choose(struct survey *survey, const struct sample *sample, int header)
{
    survey->sample = sample;
    survey->header = header < 0 ? NULL : &sample->rows[header];
    survey->first_row = header + 1;
}

/* The rows of a lone column are read whole, whatever marks they hold. */
static void choose_one_column(struct survey *survey)
{
    int64_t header_line = survey->header ? survey->header->line : 0;
    const struct sample *sample = add_sample(survey, NO_DELIMITER);
    int header = sample->count - 1;
    while (header >= 0 && sample->rows[header].line > header_line)
        header--;
    choose(survey, sample, header);
}

static void add_pick(struct survey *survey, int place, const struct row_field *field)
{
    struct layout *layout = survey->layout;
    struct span heading = survey->header ? record_cell(survey->header, place) : span_of("");
    layout->picks = arena_grow(survey->arena, layout->picks, layout->count, sizeof *layout->picks);
    layout->picks[layout->count++] =
        (struct pick){place,
                      heading.size ? arena_printf(survey->arena, "'%.*s'", SPAN_QUOTE(heading))
                                   : arena_printf(survey->arena, "%d", place + 1),
                      field};
}

/* ---- Columns by name ------------------------------------------------------------------------- */

enum { NOWHERE = -1, TWICE = -2 };

static bool is_renamed_to(struct span heading, const char *name)
{
    return span_is_any_case(column_identifier(heading, (char[MAX_IDENTIFIER_BYTES]){0}), name);
}

/* The very name wins over one in another case, and that over what an exporter made of it. */
static int find_heading(const struct record *row, const char *name)
{
    static bool (*const MATCHES[])(struct span, const char *) = {span_is, span_is_any_case,
                                                                 is_renamed_to};
    int place = NOWHERE;
    for (int m = 0; m < COUNT_OF(MATCHES) && place == NOWHERE; m++)
        for (int i = 0; i < row->count; i++)
            if (MATCHES[m](row->cells[i], name))
                place = place == NOWHERE ? i : TWICE;
    return place;
}

/* Chooses the first row that has the most of the names, if any has one. */
static bool find_header(struct survey *survey, const struct field_list *wanted)
{
    int most = 0;
    for (int s = 0; s < survey->sample_count; s++) {
        const struct sample *sample = &survey->samples[s];
        for (int r = 0; r < sample->count && r < MAX_TITLES; r++) {
            int count = 0;
            for (int i = 0; i < wanted->count; i++)
                count += find_heading(&sample->rows[r], wanted->items[i].name) != NOWHERE;
            bool is_wider = count == most && survey->header &&
                            sample->rows[r].line <= survey->header->line &&
                            sample->rows[r].count > survey->header->count;
            if (count > most || is_wider)
                choose(survey, sample, r);
            most = (int)max_i64(most, count);
        }
    }
    return survey->header != NULL;
}

/* One cell that says "text" does not show a header, right under a row that is as full. */
static bool check_not_a_row(struct survey *survey, const char *name)
{
    const struct record *row = survey->header;
    return row == survey->sample->rows || row->filled_count == 1 ||
           row[-1].filled_count < row->filled_count || row[-1].last_line + 1 < row->line ||
           fail(survey,
                "line %" PRId64 " has '%s', but may be a header or a row; name the column to use "
                "with --columns",
                row->line, name);
}

static bool fail_absent(struct survey *survey, const char *name)
{
    const struct record *header = survey->header;
    const char **headings = arena_new(survey->arena, const char *, header->count + 1);
    for (int i = 0; i < header->count; i++)
        headings[i] = header->cells[i].data;
    return fail(survey, "the header on line %" PRId64 " has no column '%s'; the nearest is '%.80s'",
                header->line, name, nearest_name(name, headings));
}

/* A slip in the name of an optional input would else give it its default. */
static bool has_slip(const struct record *header, const char *name)
{
    for (int i = 0; i < header->count; i++)
        if (strlen(name) > 3 && is_near_name(header->cells[i].data, name))
            return true;
    return false;
}

static bool pick_by_name(struct survey *survey, const struct field_list *wanted)
{
    const struct field_list *fields = survey->fields;
    struct layout *layout = survey->layout;
    if (survey->header->count == 1)
        choose_one_column(survey);
    const struct record *header = survey->header;
    if (!header)
        return fail(survey, "%s", "a quote in its header is never closed");
    for (int i = 0; i < wanted->count; i++) {
        const char *name = wanted->items[i].name;
        int place = find_heading(header, name);
        if (place == TWICE)
            return fail(survey, "the header on line %" PRId64 " has '%s' twice", header->line,
                        name);
        if (place == NOWHERE && (!wanted->items[i].is_optional || has_slip(header, name)))
            return fail_absent(survey, name);
        if (place != NOWHERE)
            add_pick(survey, place, &fields->items[layout->is_list ? 0 : i]);
    }
    return true;
}

/* --columns stands for the model's own names, in their order. */
static bool read_columns(struct survey *survey, struct field_list *wanted)
{
    struct span rest = span_of(survey->options->columns), name;
    *wanted =
        (struct field_list){.items = arena_new(survey->arena, struct row_field, rest.size + 1)};
    while (header_next(&rest, ',', &name))
        wanted->items[wanted->count++].name = arena_copy(survey->arena, name.data, name.size);
    int64_t needed = needed_columns(survey);
    return wanted->count == needed || (needed < 0 && wanted->count > 0) ||
           error_fail(survey->lines->error, ERROR_INVALID,
                      "--columns names %d, and the model takes %" PRId64, wanted->count, needed);
}

/* ---- Columns in order ------------------------------------------------------------------------ */

static const struct sample *richest_sample(const struct survey *survey)
{
    const struct sample *best = survey->samples;
    int64_t most = -1;
    for (const struct sample *each = best; each < survey->samples + survey->sample_count; each++) {
        int64_t score = 0;
        for (int r = 0; r < each->count; r++)
            score += count_numbers(&each->rows[r]);
        score = each->count ? score * 2 + (usual_filling(each) > 1) : -1;
        best = score > most ? each : best;
        most = max_i64(most, score);
    }
    return best;
}

/* A title fills fewer cells than a row does. A header fills as many, but with no number. */
static void skip_titles(struct survey *survey, const struct sample *sample)
{
    int filling = usual_filling(sample), header = -1, r = 0;
    for (; r < sample->count && r < MAX_TITLES; r++) {
        const struct record *row = &sample->rows[r];
        bool is_full = row->filled_count + (row->cells->size == 0) >= filling;
        bool is_apart = header < 0 || row->line > row[-1].last_line + 1;
        bool is_words =
            has_words_alone(row) || (survey->options->header == HEADER_YES && header < 0);
        if (is_full && !(is_words && is_apart && survey->options->header != HEADER_NO))
            break;
        header = is_full ? r : header;
    }
    choose(survey, sample, header);
    while (header < 0 && survey->first_row < r && has_words_alone(&sample->rows[survey->first_row]))
        log_printf(LOG_WARNING, "%s:%" PRId64 " is taken for a title", survey->lines->path,
                   sample->rows[survey->first_row++].line);
}

/* pandas numbers the columns of a table that has no names. With its index, that fits no row. */
static bool settle_numbered_row(struct survey *survey)
{
    const struct sample *sample = survey->sample;
    if (survey->header || survey->options->header != HEADER_AUTO ||
        survey->first_row + 1 >= sample->count)
        return true;
    const struct record *row = &sample->rows[survey->first_row];
    int first = row->cells->size == 0;
    bool has_fraction = false;
    for (int i = first; i < row->count; i++) {
        if (header_count(row->cells[i]) != i - first)
            return true;
        has_fraction |= numeral_read(record_cell(row + 1, i), 0).mark != 0;
    }
    if (first && record_cell(row + 1, 0).size && row->count - 1 == needed_columns(survey)) {
        choose(survey, sample, survey->first_row);
        return true;
    }
    if (has_fraction)
        return fail(survey,
                    "line %" PRId64 " counts from 0, so it may be a header or a row; say which "
                    "with --header yes or --header no",
                    row->line);
    if (row->count > 1)
        log_printf(LOG_WARNING,
                   "%s:%" PRId64 " is taken for a row; if it is a header, say --header yes",
                   survey->lines->path, row->line);
    return true;
}

static bool is_column_used(const struct survey *survey, int place)
{
    for (int r = survey->first_row - (survey->header != NULL); r < survey->sample->count; r++)
        if (record_cell(&survey->sample->rows[r], place).size)
            return true;
    return false;
}

/* pandas gives an index no heading, and calls it "Unnamed: 0" once it has been read back. */
static bool is_index(struct span heading)
{
    return heading.size == 0 || span_starts(heading, "Unnamed: 0");
}

/* Empty columns are no part of the table, and nor is an index. */
static bool pick_in_order(struct survey *survey)
{
    const struct field_list *fields = survey->fields;
    const struct record *top = survey->header ?: &survey->sample->rows[survey->first_row];
    int64_t needed = needed_columns(survey);
    int *places = arena_new(survey->arena, int, top->count), count = 0;
    for (int place = 0; place < top->count; place++)
        if (top->count == needed || is_column_used(survey, place))
            places[count++] = place;
    while (count > 1 && survey->header && is_index(top->cells[*places]))
        places++, count--;
    if (needed >= 0 && count != needed)
        return fail(survey, "line %" PRId64 " has %d columns, and the model takes %" PRId64 "%s",
                    top->line, count, needed,
                    count < needed   ? ""
                    : survey->header ? "; name those to use, with --columns a,b,c"
                    : needed == 1    ? "; if those are decimal commas, say --decimal comma"
                                     : "; give it a header, and name those to use with --columns");
    survey->layout->takes_all = true;
    for (int i = 0; i < count; i++)
        add_pick(survey, places[i], &fields->items[survey->layout->is_list ? 0 : i]);
    return true;
}

static bool find_numbers(struct survey *survey)
{
    const struct field_list *fields = survey->fields;
    skip_titles(survey, richest_sample(survey));
    if (fields->count == 1 && survey->sample->delimiter == ',' &&
        (survey->header ? survey->header->count == 1
                        : fields->items->width == 1 && survey->options->decimal == DECIMAL_COMMA))
        choose_one_column(survey);
    if (survey->header && fields->has_columns)
        return fail_absent(survey, fields->items->name);
    return (!survey->header && survey->first_row == survey->sample->count) ||
           (settle_numbered_row(survey) && pick_in_order(survey));
}

/* Nothing tells a lone column's heading from its first text. */
static bool find_texts(struct survey *survey)
{
    const char *name = survey->fields->items->name;
    for (int s = 0; s < survey->sample_count; s++) {
        const struct sample *sample = &survey->samples[s];
        int count = sample->count ? sample->rows[sample->count - 1].count : 1, r = 0;
        while (r < sample->count && sample->rows[r].count == count)
            r++;
        if (count > 1 && r == sample->count)
            return fail(survey, "none of its %d columns is named '%s'; choose one with --columns",
                        count, name);
    }
    choose_one_column(survey);
    if (survey->sample->count == 0)
        return fail(survey, "no column is named '%s'; choose one with --columns", name);
    if (survey->options->header == HEADER_AUTO)
        return fail(survey,
                    "no column is named '%s'; name one with --columns, or say whether '%.*s' is a "
                    "header with --header yes or --header no",
                    name, SPAN_QUOTE(survey->sample->rows->cells[0]));
    choose(survey, survey->sample, survey->options->header == HEADER_YES ? 0 : -1);
    add_pick(survey, 0, survey->fields->items);
    return true;
}

/* ---- The whole ------------------------------------------------------------------------------- */

static bool pick_columns(struct survey *survey)
{
    const struct field_list *fields = survey->fields;
    struct field_list wanted = *fields;
    bool is_one = fields->count == 1, is_chosen = survey->options->columns;
    survey->layout->is_list = is_one && !fields->is_text && fields->items->width != 1;
    if (is_chosen && !read_columns(survey, &wanted))
        return false;
    bool has_names = is_chosen || !survey->layout->is_list;
    if (has_names && survey->options->header != HEADER_NO && find_header(survey, &wanted))
        return (is_chosen || !is_one || check_not_a_row(survey, wanted.items->name)) &&
               pick_by_name(survey, &wanted);
    if (is_chosen || (!is_one && !fields->has_columns))
        return fail(survey, "it needs a header that names the columns, such as '%s'",
                    wanted.items->name);
    bool is_words = fields->items->dtype == DTYPE_BYTES && is_one;
    if (is_words && survey->layout->is_list)
        return fail(survey, "name the columns for input '%s', with --columns a,b,c",
                    fields->items->name);
    return is_words ? find_texts(survey) : find_numbers(survey);
}

/* One stray cell does not outweigh the rest. */
static char find_decimal_mark(const struct survey *survey)
{
    enum { CLEAR_LEAD = 4 };
    const struct layout *layout = survey->layout;
    if (survey->options->decimal != DECIMAL_AUTO)
        return survey->options->decimal == DECIMAL_COMMA ? ',' : '.';
    int64_t points = 0, commas = 0;
    for (int r = survey->first_row; r < survey->sample->count; r++) {
        for (int i = 0; i < layout->count; i++) {
            const struct pick *pick = &layout->picks[i];
            struct numeral numeral =
                numeral_read(record_cell(&survey->sample->rows[r], pick->place), 0);
            bool counts = numeral.kind == NUMERAL_NUMBER && pick->field->dtype != DTYPE_BYTES;
            points += counts && numeral.mark == '.';
            commas += counts && numeral.mark == ',';
        }
    }
    return points > CLEAR_LEAD * commas ? '.' : commas > CLEAR_LEAD * points ? ',' : '\0';
}

/* Semicolons go with decimal commas and the rest with points, unless a cell speaks against it. A
 * column that is not used may hold versions or lists, so it casts doubt and settles nothing. */
static char find_usual_mark(const struct survey *survey)
{
    const struct sample *sample = survey->sample;
    char mark = sample->delimiter == ';' ? ',' : '.';
    int64_t lead = 0;
    for (const struct record *row = sample->rows + survey->first_row;
         row < sample->rows + sample->count; row++) {
        for (int i = 0; i < row->count; i++) {
            struct numeral numeral = numeral_read(row->cells[i], 0);
            if (numeral.kind == NUMERAL_NUMBER && numeral.mark)
                lead += numeral.mark == mark ? 1 : -1;
        }
    }
    return lead < 0 ? '\0' : mark;
}

bool layout_find(struct layout *layout, const struct field_list *fields, struct lines *lines,
                 const struct score_options *options, struct arena *guarded)
{
    *layout = (struct layout){','};
    struct survey survey = {layout, fields, options, guarded, lines};
    take_samples(&survey);
    int row_count = 0;
    for (int s = 0; s < survey.sample_count; s++)
        row_count += survey.samples[s].count;
    if (lines->has_failed || row_count == 0)
        return !lines->has_failed;
    if (fields->count == 0)
        return fail(&survey, "%s", "the model has no input for its columns");
    if (!pick_columns(&survey))
        return false;
    const struct sample *sample = survey.sample;
    const struct record *above = survey.first_row ? &sample->rows[survey.first_row - 1] : NULL;
    layout->delimiter = sample->delimiter;
    layout->decimal_mark = find_decimal_mark(&survey);
    layout->usual_mark = find_usual_mark(&survey);
    layout->first_line = above ? above->last_line + 1 : layout->first_line;
    layout->width = survey.header ? survey.header->count : 0;
    for (int i = 0; i < layout->count; i++)
        layout->width = (int)max_i64(layout->width, layout->picks[i].place + 1);
    return true;
}
