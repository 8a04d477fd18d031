#ifndef INFERD_RUNTIME_EXECUTOR_H
#define INFERD_RUNTIME_EXECUTOR_H

#include "engine/runtime/program.h"

/* executor_run, for inputs that are known to fit the program's graph. */
bool executor_run_program(struct executor *executor, const struct program *program,
                          const struct tensor *inputs, struct tensor *outputs,
                          const struct run_options *options, struct error *error);

/* The same where the options have levels. */
bool executor_run_on_levels(struct executor *executor, const struct program *program,
                            const struct tensor *inputs, struct tensor *outputs,
                            const struct run_options *options, struct error *error);

/* Lets kernels take the time to try algorithms, as they may at load. */
void executor_allow_search(struct executor *executor);

/*
 * Called after each step of the main graph, with its operands on the host, and so with none
 * replayed. The inputs of a step on the CPU may have been overwritten.
 */
typedef void step_observer(void *context, const struct unit *unit, const struct call *call);
void executor_observe(struct executor *executor, step_observer *observer, void *context);

#endif
