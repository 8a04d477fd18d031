/* What load.c builds, and model.c describes and runs. */
#ifndef INFERD_MODEL_H
#define INFERD_MODEL_H

#include "engine/runtime/program.h"

struct model {
    struct arena arena;
    struct model_info info;
    struct graph *graph;
    struct program *program;
    struct model *loose; /* the same, for inputs of other shapes than those declared; or NULL */
};

#endif
