/* Reads the cells of inputs whose columns have names, a row or a column at a time. */
#ifndef INFERD_PROTOCOL_TFSERVING_TABLE_H
#define INFERD_PROTOCOL_TFSERVING_TABLE_H

#include "server/protocol/inputs.h"

/* What a key of an object stands for: a whole input, one of the pipeline's columns, or neither. */
struct heading {
    struct span key;
    struct input *input;
    int column; /* or NO_NAME */
};

/* Ready to use when all but `inputs` is zeroed. */
struct table {
    struct inputs *inputs;
    int64_t *row_counts;      /* how far each column has come */
    bool *is_by_column;       /* for each input */
    struct heading *headings; /* the keys of the last row, which the next mostly repeats */
};

/* `place` is that of the key in its object. The input is NULL if the key means nothing. */
struct heading table_find_heading(struct table *table, struct span key, int64_t row, int64_t place);

/* Fails for a key that means nothing, with the nearest name. */
bool table_refuse(const struct table *table, struct span key);

/* One value of a column; and a list of them, or a lone one. */
bool table_read_cell(struct table *table, struct heading heading, int64_t row,
                     struct scanner *scanner);
bool table_read_column(struct table *table, struct heading heading, struct scanner *scanner);

/* One value for all of so many rows. */
bool table_read_shared(struct table *table, struct heading heading, int64_t rows,
                       struct scanner *scanner);

/* A row of a sparse input under its own name, as a map is given to ONNX Runtime. */
bool table_read_map(struct table *table, struct input *input, int64_t row, struct scanner *scanner);

/*
 * To a DictVectorizer, "city": "Oslo" is 1 in the column "city=Oslo". The first tells whether the
 * model has a map, and strings are next. The second makes that name of the key, and reads nothing
 * if it is no column's.
 */
bool table_sees_category(const struct table *table, const struct scanner *scanner);
bool table_read_category(struct table *table, struct span *key, int64_t row,
                         struct scanner *scanner);

/* A row that names nothing is all zeros, to a sparse input. */
bool table_end_row(struct table *table, int64_t row);

/* Fails if a column lacks a row. */
bool table_check(const struct table *table);

#endif
