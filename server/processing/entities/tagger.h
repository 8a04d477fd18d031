/* From the scores of a text's tokens to its entities. */
#ifndef INFERD_PROCESSING_ENTITIES_TAGGER_H
#define INFERD_PROCESSING_ENTITIES_TAGGER_H

#include "server/processing/entities/entities.h"
#include "server/processing/findings/classes.h"
#include "server/processing/text/text.h"

struct tagger {
    const struct text_info *text;
    struct classifier classes;
    struct port port; /* [rows, tokens, classes] */
};

/* One row of the model's input: a text, or a window of a long one. */
struct window {
    struct span text; /* all of it */
    int64_t token_count, prompt_count;
    const int32_t *ids;
    const int32_t (*offsets)[2];
    const bool *is_special;
    struct span *tokens;

    const struct tensor *scores;
    int64_t first_score, class_count;
};

struct entity {
    struct span label;
    float score;
    int32_t start, end; /* bytes of the text */
    int64_t index;      /* of its first token in its window */
    const struct span *tokens;
    int64_t token_count;
};

/* Those of one text, in the request's arena. */
struct entities {
    enum aggregation aggregation;
    const struct span *ignored_labels;
    int64_t ignored_count;

    struct entity *items;
    int64_t count;
};

/* Adds a window's. An unknown token in it is replaced by the text that it stands for. */
bool entities_add_window(struct entities *entities, const struct tagger *tagger,
                         const struct window *window, const struct work *work);

/* Where windows overlap, the longer of two entities stays, or else the likelier. */
void entities_drop_overlaps(struct entities *entities);

#endif
