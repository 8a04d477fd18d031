/* How a CSV file is laid out: its delimiter, where its rows begin, and what goes to the model. */
#ifndef INFERD_COMMANDS_SCORE_LAYOUT_H
#define INFERD_COMMANDS_SCORE_LAYOUT_H

#include "server/commands/score/records.h"
#include "server/commands/score/score.h"

struct layout {
    char delimiter;
    char decimal_mark;  /* 0 if the file does not show it */
    char usual_mark;    /* what is then taken for it, or 0 if that is in doubt too */
    int64_t first_line; /* of its rows; titles and the header lie above */
    int width;          /* a row has no cell that is filled beyond so many */

    /* Each goes to its own field, or else all go in order to the model's only one. */
    bool is_list;
    bool takes_all; /* in order, so a value between two of them has no place */
    int count;
    struct pick {
        int place;
        const char *heading; /* for messages */
        const struct row_field *field;
    } * picks;
};

/* By the start of the file, which it leaves unread. What is ambiguous is an error. */
bool layout_find(struct layout *layout, const struct field_list *fields, struct lines *lines,
                 const struct score_options *options, struct arena *guarded);

#endif
