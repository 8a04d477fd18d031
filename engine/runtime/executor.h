#ifndef INFERD_RUNTIME_EXECUTOR_H
#define INFERD_RUNTIME_EXECUTOR_H

#include "engine/runtime/program.h"

/* executor_run, for inputs that are known to fit the program's graph. */
bool executor_run_program(struct executor *executor, const struct program *program,
                          const struct tensor *inputs, struct tensor *outputs,
                          const struct run_options *options, struct error *error);

#endif
