/* Reads nested JSON lists straight into a tensor's memory. The nesting gives the shape. */
#ifndef INFERD_PROTOCOL_CODEC_TENSOR_READER_H
#define INFERD_PROTOCOL_CODEC_TENSOR_READER_H

#include "server/common/json/scanner.h"

struct tensor_reader {
    enum dtype dtype;
    size_t max_bytes;        /* more is an ERROR_LIMIT */
    struct account *account; /* that the elements are charged to; may be NULL */

    /*
     * In place of numbers, the elements may all be files: {"b64": "..."}, or a bare string of
     * base64 if this is set. Those of BYTES are plain strings, or wrapped in the same way. Each is
     * a `struct span`, whose bytes are in the JSON or in the scanner's arena.
     */
    bool strings_are_files;
    bool holds_files;

    /* As in a table: null is NaN or the empty string, and true and false are numbers too. */
    bool takes_cells;

    struct shape shape;
    char *elements; /* from malloc; may be NULL if there are none */
    size_t size_bytes, capacity;

    int64_t position[MAX_RANK]; /* of the value that is being read */
};

struct tensor_reader tensor_reader_start(enum dtype dtype, size_t max_bytes);
void tensor_reader_free(struct tensor_reader *reader);

/* Read either one whole tensor, or any number of rows, which add an axis in front. */
bool tensor_read(struct tensor_reader *reader, struct scanner *scanner);
bool tensor_read_row(struct tensor_reader *reader, struct scanner *scanner);

/* Or read a matrix an element at a time, in any order. Its rows, of `width`, start as zeros. */
bool tensor_reach_row(struct tensor_reader *reader, int64_t row, int64_t width,
                      struct error *error);
bool tensor_read_cell(struct tensor_reader *reader, struct scanner *scanner, int64_t row,
                      int64_t column);

/* What was read, which is BYTES if it holds files. It borrows the elements. */
struct tensor tensor_reader_result(const struct tensor_reader *reader);

/* Makes `count` rows, 1 or more, out of the only one. */
bool tensor_repeat_row(struct tensor_reader *reader, int64_t count, struct error *error);

/* Adds a row that is a file or a string, which is borrowed. */
bool tensor_add_file(struct tensor_reader *reader, struct span file, struct error *error);

/* Whether {"b64": "..."} is next. */
bool scan_sees_b64(const struct scanner *scanner);

#endif
