/* What a command is given to answer for, as the body of a request. */
#ifndef INFERD_COMMANDS_ITEMS_H
#define INFERD_COMMANDS_ITEMS_H

#include "server/processing/pipeline.h"

enum item_kind {
    ITEM_IMAGE,
    ITEM_TEXT,
    ITEM_V1_BODY, /* or anything else, which that route will explain */
    ITEM_V2_BODY,
    ITEM_TASK_BODY,
};

struct item {
    const char *name; /* for messages */
    enum item_kind kind;
    struct span bytes; /* borrowed, and followed by a NUL byte */
    bool is_exact;     /* a text whose line breaks are meant, and not an editor's */
};

/* A model that takes text is given any file that is no image and no JSON as one text. */
struct item item_of_file(const char *path, struct span contents, const struct pipeline *pipeline,
                         const struct settings *settings);

bool item_is_named_as_image(const char *path);

/* Refuses a file that only its name makes an image, which would else be called bad JSON. */
bool item_check(const struct item *item, struct error *error);

/* Whether an operand is a text for the model, rather than a file or a slip in the name of one. */
bool item_is_typed_text(const char *operand, const struct pipeline *pipeline);

/*
 * Writes a text or an image as JSON, for the model's task or else for :predict. Each line break of
 * a text becomes LF.
 */
bool item_write_body(const struct item *item, bool is_for_task, struct text *body,
                     struct error *error);

#endif
