/* The items that are under way. They share the workers and the batches, and leave in order. */
#ifndef INFERD_COMMANDS_SCORE_WINDOW_H
#define INFERD_COMMANDS_SCORE_WINDOW_H

#include "server/commands/ask.h"
#include "server/commands/score/output.h"
#include "server/commands/score/score.h"

/* Set the first two, and zero the rest. */
struct window {
    struct asker *asker;
    struct output *output;

    int64_t item_count, failure_count, cut_count; /* of those that have left */
    struct error first_failure;

    struct place *places; /* a ring */
    int size, first, count;
    int started_count, most; /* the first so many are under way, and so many may be */
    int64_t held_bytes, max_bytes;
};

bool window_open(struct window *window, struct error *error);

/* Starts an item, once there is room for it. */
void window_add(struct window *window, const char *source, const struct found *found);

/* Waits for all, and writes them. */
void window_drain(struct window *window);

/* It must have been drained. */
void window_close(struct window *window);

#endif
