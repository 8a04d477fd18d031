/* Reads a model's file, in whichever format its name says. */
#ifndef INFERD_IMPORT_IMPORT_H
#define INFERD_IMPORT_IMPORT_H

#include "engine/engine.h"
#include "engine/graph/graph.h"

/*
 * Fills an empty graph, and the ports of `info` as the file declares them. The graph's arena, which
 * also gets the ports, need not be guarded.
 */
bool import_graph(const char *path, const struct model_options *options, struct graph *graph,
                  struct model_info *info, struct load_report *report, struct error *error);

/* Shows `read` where each of the file's tensors is stored, and returns what that does. */
typedef bool tensor_reader(const struct stored_tensor *tensors, size_t count, void *context,
                           struct error *error);
bool import_survey(const char *path, tensor_reader *read, void *context, struct error *error);

#endif
