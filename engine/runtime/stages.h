#ifndef INFERD_RUNTIME_STAGES_H
#define INFERD_RUNTIME_STAGES_H

#include "engine/runtime/program.h"

/* Cuts a program's units into stages, and numbers the values within and between them. */
void stages_cut(struct program *program);

#endif
