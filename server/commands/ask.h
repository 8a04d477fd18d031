/* Sends a command's items to its model, through the server's code but with no socket. */
#ifndef INFERD_COMMANDS_ASK_H
#define INFERD_COMMANDS_ASK_H

#include "server/commands/items.h"
#include "server/protocol/exchange.h"

enum verb {
    VERB_AUTO,
    VERB_TASK,
    VERB_PREDICT,
    VERB_CLASSIFY,
    VERB_REGRESS,
    VERB_PREPROCESS,
    VERB_PROFILE,
    VERB_INFER
};

extern const char *const VERBS[]; /* ends with NULL */

/* Set the first three, and zero the rest. Free the query. */
struct asker {
    struct front *front;
    struct servable *servable;
    enum verb verb;
    struct text query; /* a key and a value for each, with a NUL byte after both */
};

/* Each is KEY=VALUE. */
bool asker_set_parameters(struct asker *asker, const struct string_list *parameters,
                          struct error *error);

enum verb asker_choose_verb(const struct asker *asker, enum item_kind kind);

/* An exchange that has the item as its body, and is ready to start. NULL on failure. */
struct exchange *ask_open(struct asker *asker, enum verb verb, const struct item *item,
                          struct error *error);

/* The same, but it waits for the reply. A refusal is a failure, whose message names the item. */
struct exchange *ask(struct asker *asker, enum verb verb, const struct item *item,
                     struct error *error);

/* Whether the reply says that a text was cut to the model's limit. */
bool reply_is_of_cut_text(const struct reply *reply);

/* The best labels of each row of a reply, and their scores. */
struct classes {
    int64_t rows, count;
    const struct span *labels;
    const float *scores;
};

/* Zeroed if no step ranked them, as when a SavedModel gives classes of its own. */
struct classes classes_of_reply(const struct exchange *exchange);

#endif
