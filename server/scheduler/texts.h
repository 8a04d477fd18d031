/*
 * Runs of texts: rows of tokens, each of which has a length of its own, and gets the answer that it
 * would alone. Past a text's end, an output is 0.
 */
#ifndef INFERD_SCHEDULER_TEXTS_H
#define INFERD_SCHEDULER_TEXTS_H

#include "server/scheduler/batching.h"

/* Sets the order of a task's texts, and sizes its first run. */
bool texts_begin(const struct batching *batching, struct task *task, struct error *error);

/* Sizes the run that starts at `rows_done`. */
void texts_plan_run(const struct batching *batching, struct task *task);

bool texts_can_merge(const struct batching *batching, const struct task *a, const struct task *b);

/* The next run of some tasks, and where their texts lie in it. */
struct text_run {
    const struct batching *batching;
    struct task *const *tasks;
    int task_count;
    bool is_on_gpu;

    /* Set by texts_measure. */
    int64_t text_count;
    struct shape shape; /* of each input */

    struct pack pack;     /* set by texts_join. With padding, a text starts where its row does */
    struct pack computed; /* likewise, if the rule skips padding: the tokens that are not skipped */
};

void texts_measure(struct text_run *run);

/* Fills inputs of that shape, and so many `starts`. */
int64_t texts_start_count(const struct text_run *run);
void texts_join(struct text_run *run, const struct tensor *inputs, int64_t *starts);

/* Gives a task what is its own of the outputs. Its first text is the run's `first`. */
bool texts_deliver(const struct text_run *run, const struct tensor *outputs, struct task *task,
                   int64_t first, struct error *error);

/* Lengthens the texts of a pack, within their rows, until it has so many tokens. */
void texts_fill_up(int64_t *starts, const struct shape *rows, int64_t tokens);

/* For the tokens of a trial. */
struct spread texts_made_up(const struct port *input);

#endif
