/* The steps of the `text` processor: texts to rows of tokens, and those to a model's inputs. */
#ifndef INFERD_PROCESSING_TEXT_ROWS_H
#define INFERD_PROCESSING_TEXT_ROWS_H

#include "server/processing/text/text.h"

/* The state of every step. */
struct text_state {
    struct text_info info;
    struct span prompt;
    struct names prompt_names;
    struct span *prompts;

    int input_count;
    struct token_input {
        enum token_role { ROLE_IDS, ROLE_MASK, ROLE_TYPES, ROLE_POSITIONS, ROLE_COUNT } role;
        struct port port;
    } inputs[ROLE_COUNT];
    int64_t fixed_length; /* of those inputs, or 0 */
};

/* The inputs and outputs of make_rows(), which are the facts of text.h. */
enum {
    IN_TEXTS,
    IN_SECOND_TEXTS,
    IN_PROMPT_NAME,
    IN_TRUNCATE,
    IN_TRUNCATE_LEFT,
    IN_SPECIAL_TOKENS,
    IN_UNLIMITED,
    IN_MAX_TOKENS,
    IN_SECOND_MAX_TOKENS,
    IN_OVERLAP,
    IN_COUNT
};

enum {
    OUT_TOKEN_IDS,
    OUT_TOKEN_TYPES,
    OUT_TOKEN_COUNTS,
    OUT_PROMPT_COUNTS,
    OUT_ROW_TEXTS,
    OUT_TRUNCATED,
    OUT_SPECIAL_MASK,
    OUT_OFFSETS,
    OUT_COUNT
};

extern const struct text_fact {
    const char *name;
    enum dtype dtype;
    int rank; /* of the shape [any, 2] */
} GIVEN_FACTS[IN_COUNT], MADE_FACTS[OUT_COUNT];

step_function make_rows;

/* From the first three of those outputs to the state's `inputs`. */
step_function pad_rows;

/* From FACT_TOKEN_IDS to FACT_TOKENS. */
step_function spell_tokens;

#endif
