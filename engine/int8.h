/*
 * What a load does for `precision: int8`, once use_int8 has picked the layers that gain by it. A
 * twin of the model runs in FP32 on a made-up input, and tries each of those layers in 8 bits on
 * the side. The model keeps in FP32 those that lost much, and is then compared with the twin.
 */
#ifndef INFERD_INT8_H
#define INFERD_INT8_H

#include "engine/runtime/samples.h"

/* What is left of the twin. */
struct int8_survey {
    struct arena arena;
    struct error error; /* why there is no sample, if there is none */
    struct sample sample;
    int output_count; /* the sample has more for each layer */
    int layer_count;
};

/* Makes a twin of a graph. */
bool int8_add_probes(struct graph *graph, struct int8_survey *survey, struct error *error);
void int8_survey(struct int8_survey *survey, const struct program *twin);

/* For the model itself: settles which layers are in 8 bits. */
void int8_settle(struct graph *graph, const struct int8_survey *survey, struct quantizing *result);

/* Finishes `info->quantizing`. It fails only if the survey or the run may work another time. */
bool int8_compare(struct int8_survey *survey, const struct program *program,
                  struct model_info *info, struct text *warnings, struct error *error);

#endif
