/*
 * Runs the steps of a plan: in turn, several at once, or on other devices. For the executor only.
 */
#ifndef INFERD_RUNTIME_STEPS_H
#define INFERD_RUNTIME_STEPS_H

#include "engine/runtime/channel.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/plan.h"

/* What a thread needs to run a step beside others. */
struct lane {
    struct workspace workspace;
    struct error error;
};

struct executor {
    struct workspace workspace;

    /* One stage uses it at a time: whatever outlives a stage is a datum. */
    char *arena;
    size_t arena_bytes;
    struct channel *channels;

    bool may_search;
    step_observer *observer;
    void *observer_context;

    struct lane *lanes;
    int lane_count;

    struct tensor *outputs; /* of the last run, in a blob of the workspace */
    int output_count;
};

/* One run of one program. */
struct run {
    struct executor *executor;
    const struct program *program;
    const struct run_options *options;
    struct error *error;
    struct tensor *slots; /* the first ones, the inputs, are borrowed */
};

/* Scratch, until the stage ends. */
static inline void *run_push(const struct run *run, size_t count, size_t item_bytes)
{
    return workspace_push(&run->executor->workspace, count * item_bytes, run->error);
}

void *operand_address(const struct run *run, const struct stage *stage,
                      const struct operand *operand);

bool stage_run_planned(struct run *run, const struct stage *stage);
void executor_release_arena(struct executor *executor);

/* The arenas must be large enough, and the stage's outputs must have their memory. */
bool steps_run(const struct run *run, const struct stage *stage, const struct plan *plan);

/* A call on a node's inputs and then its outputs, and the running of an OP_DYNAMIC one. */
struct call step_call(const struct run *run, const struct unit *unit, struct tensor **operands);
bool step_run_dynamic(const struct run *run, const struct unit *unit, struct call *call);

#endif
