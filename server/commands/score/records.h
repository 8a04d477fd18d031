/* The rows of a CSV file, which libcsv parses. */
#ifndef INFERD_COMMANDS_SCORE_RECORDS_H
#define INFERD_COMMANDS_SCORE_RECORDS_H

#include "server/commands/score/lines.h"

#include <csv.h>

/* For a file of one column, where a spreadsheet quotes no other's delimiter. */
#define NO_DELIMITER '\x1f'

struct record {
    int64_t line, last_line;
    int count, filled_count; /* of its cells, and of those that are not empty */
    struct span *cells;
};

struct records {
    struct lines *lines;
    struct csv_parser parser;
    struct arena arena;
    struct record record;
    bool is_whole;
};

void records_open(struct records *records, struct lines *lines, char delimiter);
void records_close(struct records *records);

/* The next that is not empty, until the next call. False at the end, or if the lines fail. */
bool records_next(struct records *records, struct record *record);

/* Empty if the record is too short. */
static inline struct span record_cell(const struct record *record, int place)
{
    return place < record->count ? record->cells[place] : span_of("");
}

#endif
