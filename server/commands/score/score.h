/* What the files of `inferd score` share. */
#ifndef INFERD_COMMANDS_SCORE_SCORE_H
#define INFERD_COMMANDS_SCORE_SCORE_H

#include "server/commands/items.h"
#include "server/commands/score/lines.h"

#include <sys/stat.h>

enum input_format { FORMAT_AUTO, FORMAT_CSV, FORMAT_JSONL, FORMAT_LINES };
enum header_choice { HEADER_AUTO, HEADER_YES, HEADER_NO };
enum decimal_choice { DECIMAL_AUTO, DECIMAL_POINT, DECIMAL_COMMA };

struct score_options {
    const char *output, *columns;
    bool resume;
    int input_format, header, decimal, verb;
    struct string_list parameter;
};

/* One thing to answer for. All of it is borrowed. */
struct found {
    const char *path;
    int64_t line;        /* 0 for a whole file */
    struct item item;    /* its bytes are NULL for a file that is still to be read */
    const char *problem; /* why there is no item, or NULL */
    bool has_gap;        /* a number of it is missing */
};

/* Goes through the sources. Set all down to `error`, and zero the rest. */
struct finder {
    const struct score_options *options;
    const struct pipeline *pipeline;
    const struct settings *settings;
    bool (*take)(void *context, const struct found *found); /* false, with the error set, stops */
    void (*on_pause)(void *context);                        /* before it waits for a pipe */
    void *context;
    struct error *error;

    struct map padded;  /* the `padded_strings` of the model and its members */
    struct stat output; /* which is no source, even in a source's folder */
    bool only_measures; /* it opens no file, and takes nothing */

    int64_t done_bytes;        /* of the files that are behind it */
    const struct lines *lines; /* of the one that it is in, or NULL */
    int64_t skipped_count;     /* of the files in folders that the model cannot take */
    char first_skipped[256];
};

static inline bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

/* ---- sources.c ------------------------------------------------------------------------------- */

/* By the options and the name; FORMAT_AUTO if neither says that the file holds many items. */
enum input_format source_format(const struct score_options *options, const char *path);

/* A folder, a file or "-". */
bool finder_walk(struct finder *finder, const char *path);

/* ---- json_lines.c, table.c: each is false if the whole run must stop --------------------------
 */

bool json_lines_read(struct finder *finder, struct lines *lines);
bool table_read(struct finder *finder, struct lines *lines);

/* ---- fields.c -------------------------------------------------------------------------------- */

/* What a row can name: a model's text, an input, or a column of one. */
struct field_list {
    int count;
    struct row_field {
        const char *name;
        enum dtype dtype;
        bool is_optional;
        int64_t width; /* its elements in a row, or -1 if that is free */
        bool is_free_text;
    } * items;
    bool is_text;     /* the only one is the text for a tokenizer */
    bool has_columns; /* the model knows its columns by name */
};

struct field_list fields_of_rows(const struct pipeline *pipeline, struct arena *guarded);

#endif
