/* Reads ONNX files into graphs. */
#ifndef INFERD_ONNX_ONNX_H
#define INFERD_ONNX_ONNX_H

#include "engine/engine.h"
#include "engine/graph/graph.h"

/*
 * Fills an empty graph, and the ports of `info` as the file declares them. The graph's arena, which
 * also gets the ports, need not be guarded.
 */
bool onnx_import(const char *path, const struct model_options *options, struct graph *graph,
                 struct model_info *info, struct load_report *report, struct error *error);

#endif
