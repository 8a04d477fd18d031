#include "server/commands/score/output.h"

#include "server/common/json/scanner.h"
#include "server/common/utf8.h"
#include "server/processing/results/results.h"
#include "server/protocol/codec/writer.h"

#include <csv.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Cells ----------------------------------------------------------------------------------- */

/* A spreadsheet computes a cell that begins with one of these, unless an apostrophe comes first. */
static bool looks_like_formula(struct span text)
{
    struct span trimmed = span_trim(text);
    return (text.size && strchr("\t\r\n", *text.data)) ||
           (trimmed.size && strchr("=+-@", *trimmed.data));
}

static void write_text_cell(struct text *record, struct span text)
{
    struct text cell = {0};
    text_append(&cell, "'", looks_like_formula(text));
    text_append(&cell, text.data, text.size);
    for (size_t at = 0; at < cell.length; at += strlen(cell.data + at) + 1)
        utf8_repair(cell.data + at);
    size_t room_bytes = 2 * cell.length + 2;
    char *room = text_reserve(record, room_bytes);
    if (room)
        text_commit(record, csv_write(room, room_bytes, text_string(&cell), cell.length));
    record->failed |= cell.failed;
    text_free(&cell);
}

/* A lone number or text stands bare, however many lists are around it. The rest stays JSON. */
static void write_json_cell(struct text *record, struct scanner *scanner)
{
    scan_peek(scanner);
    struct scanner inner = *scanner;
    const char *start = scanner->at;
    scan_skip(scanner);
    size_t depth = strspn(start, "[");
    inner.at += depth;
    const char *first = inner.at;
    struct span text = {NULL};
    if (*first == '"')
        scan_string(&inner, "a cell", &text);
    else if (*first != ']' && *first != '{')
        scan_skip(&inner);
    if (inner.at == first || inner.at + depth != scanner->at)
        write_text_cell(record, (struct span){start, scanner->at - start});
    else if (text.data || !isdigit((unsigned char)inner.at[-1]))
        write_text_cell(record, text.data ? text : (struct span){first, inner.at - first});
    else
        text_append(record, first, inner.at - first);
}

static void write_class(struct text *record, struct classes classes)
{
    bool has_one = classes.rows == 1 && classes.count > 0;
    if (has_one)
        write_text_cell(record, *classes.labels);
    text_puts(record, ",");
    if (has_one)
        write_number(record, DTYPE_F32, classes.scores);
    text_puts(record, ",");
}

/* A result that is no object of the outputs goes whole into the first column. */
static void write_cells(struct output *output, struct span result)
{
    enum { MAX_DEPTH = 64 };
    const struct names *names = &output->pipeline->outputs;
    struct arena arena = {0};
    struct error error;
    for (int i = 0; i < (output->has_outputs ? names->count : 1); i++) {
        struct scanner scanner = scan_start(result, MAX_DEPTH, &arena, &error), whole = scanner;
        struct span key;
        bool is_named = false;
        if (output->has_outputs && scan_peek(&scanner) == '{') {
            for (scan_object(&scanner, "a result"); scan_member(&scanner, &key);) {
                is_named |= names_find(names, key) != NO_NAME;
                if (span_is(key, names->items[i]))
                    write_json_cell(&output->record, &scanner);
                else
                    scan_skip(&scanner);
            }
        }
        if (!is_named && i == 0 && result.size)
            write_json_cell(&output->record, &whole);
        text_puts(&output->record, ",");
    }
    arena_free(&arena);
}

/* ---- Records --------------------------------------------------------------------------------- */

static void begin_record(struct output *output, const char *source)
{
    struct text *record = &output->record;
    record->length = 0;
    if (output->is_csv) {
        write_text_cell(record, span_of(source));
    } else {
        text_puts(record, "{\"source\":");
        write_string(record, source);
    }
    text_puts(record, ",");
}

static void end_record(struct output *output)
{
    text_puts(&output->record, output->is_csv ? "\n" : "}\n");
    if (!output->record.failed)
        fwrite(output->record.data, 1, output->record.length, output->file);
}

static void write_csv(struct output *output, struct span result, struct classes classes)
{
    if (output->has_classes)
        write_class(&output->record, classes);
    write_cells(output, result);
}

void output_result(struct output *output, const char *source, struct span result,
                   struct classes classes)
{
    begin_record(output, source);
    if (output->is_csv) {
        write_csv(output, result, classes);
    } else {
        write_key(&output->record, "result");
        text_append(&output->record, result.data, result.size);
    }
    end_record(output);
}

void output_failure(struct output *output, const char *source, const char *message)
{
    begin_record(output, source);
    if (output->is_csv) {
        write_csv(output, span_of(""), (struct classes){0});
        write_text_cell(&output->record, span_of(message));
    } else {
        write_key(&output->record, "error");
        write_string(&output->record, message);
    }
    end_record(output);
}

static void make_header(struct output *output)
{
    struct text *record = &output->record;
    text_puts(record, output->has_classes ? "source,label,score," : "source,");
    for (int i = 0; output->has_outputs && i < output->pipeline->outputs.count; i++) {
        write_text_cell(record, span_of(output->pipeline->outputs.items[i]));
        text_puts(record, ",");
    }
    text_puts(record, output->has_outputs ? "error" : "result,error");
}

/* ---- The file -------------------------------------------------------------------------------- */

static bool fail_to_write(const struct output *output, struct error *error)
{
    return error_fail(error, ERROR_SYSTEM, "cannot write %s: %s", output->path ?: "the output",
                      strerror(output->record.failed ? ENOMEM : errno));
}

/* A line break between quotes is part of a cell. False if the file ends first. */
static bool read_record(struct output *output)
{
    output->earlier.length = 0;
    bool is_quoted = false;
    for (int byte; (byte = getc_unlocked(output->file)) != EOF;) {
        if (byte == '\n' && !is_quoted)
            return true;
        is_quoted ^= output->is_csv && byte == '"';
        text_append(&output->earlier, &(char){(char)byte}, 1);
    }
    return false;
}

/* The next record must begin as `record` does. What an interruption cut short is taken away. */
static bool pass_record(struct output *output, struct error *error)
{
    const struct text *record = &output->record, *earlier = &output->earlier;
    off_t start = ftello(output->file);
    output->is_resuming = read_record(output);
    size_t length =
        output->is_resuming || earlier->length > record->length ? record->length : earlier->length;
    if (ferror(output->file) || earlier->failed)
        return fail_to_write(output, error);
    if (earlier->length < length || memcmp(text_string(earlier), record->data, length) != 0)
        return error_fail(error, ERROR_INVALID,
                          "cannot resume %s, which is of other sources: it has "
                          "%.80s where %.80s would begin",
                          output->path, text_string(earlier), record->data);
    return output->is_resuming ||
           (ftruncate(fileno(output->file), start) == 0 &&
            fseeko(output->file, start, SEEK_SET) == 0) ||
           fail_to_write(output, error);
}

bool output_pass(struct output *output, const char *source, bool *had_failed, struct error *error)
{
    const struct text *earlier = &output->earlier;
    begin_record(output, source);
    if (!pass_record(output, error))
        return false;
    *had_failed =
        output->is_resuming &&
        (output->is_csv ? earlier->data[earlier->length - 1] != ','
                        : span_starts(span_of(earlier->data + output->record.length), "\"error\""));
    return true;
}

static bool settle_origin(const struct output *output, const struct origin *origin,
                          struct error *error)
{
    struct stat status;
    if (!output->path || fstat(fileno(output->file), &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    return (status.st_size > 0 ? origin_check : origin_write)(origin, error);
}

bool output_open(struct output *output, const struct origin *origin,
                 const struct pipeline *pipeline, struct error *error)
{
    const char *path = origin->options->output;
    enum verb verb = origin->options->verb;
    bool resumes = origin->options->resume;
    bool is_task = pipeline->task != TASK_NONE && verb <= VERB_TASK;
    *output = (struct output){
        path ? fopen(path, resumes ? "a+e" : "we") : stdout,
        path,
        path && fnmatch("*.csv", path, FNM_CASEFOLD) == 0,
        pipeline,
        .has_classes = ((is_task && task_has_classes(pipeline->task)) || verb == VERB_CLASSIFY) &&
                       pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_LABELS) != NO_VALUE,
        .has_outputs = !is_task && verb <= VERB_PREDICT && pipeline->outputs.count > 1,
        .is_resuming = resumes};
    if (!output->file)
        return fail_to_write(output, error);
    if (!settle_origin(output, origin, error))
        return false;
    if (!output->is_csv)
        return true;
    make_header(output);
    if (resumes && !pass_record(output, error))
        return false;
    if (!output->is_resuming)
        end_record(output);
    return true;
}

bool output_flush(struct output *output, struct error *error)
{
    return output->is_resuming ||
           (fflush(output->file) == 0 && !ferror(output->file) && !output->record.failed) ||
           fail_to_write(output, error);
}

void output_close(struct output *output)
{
    if (output->file && output->path)
        fclose(output->file);
    text_free(&output->record);
    text_free(&output->earlier);
}
