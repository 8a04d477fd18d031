/* Numbers as people and spreadsheets write them: 1,234.5 and 1.234,5 and 1 234,5. */
#ifndef INFERD_COMMANDS_SCORE_NUMERALS_H
#define INFERD_COMMANDS_SCORE_NUMERALS_H

#include "engine/engine.h"

enum numeral_kind {
    NUMERAL_NONE,
    NUMERAL_MISSING,   /* empty, or a word such as NA */
    NUMERAL_AMBIGUOUS, /* as 1,234 is, while it is unknown which mark is the decimal one */
    NUMERAL_NUMBER,
};

enum { MAX_NUMERAL_BYTES = 80 };

struct numeral {
    enum numeral_kind kind;
    char mark; /* '.' or ',': the decimal mark that it shows, or the one that is in doubt; or 0 */
    char json[MAX_NUMERAL_BYTES + 4];
};

/* `decimal_mark` settles only what is ambiguous, and is 0 if it is unknown. */
struct numeral numeral_read(struct span cell, char decimal_mark);

/* Without the white space around it, as Unicode defines that. */
struct span cell_trim(struct span cell);

#endif
