#include "engine/import/format.h"

extern const struct format onnx_format, safetensors_format, sharded_safetensors_format,
    saved_model_format, frozen_graph_format, graphdef_format;

const struct format *const FORMATS[] = {&onnx_format,
                                        &safetensors_format,
                                        &sharded_safetensors_format,
                                        &saved_model_format,
                                        &frozen_graph_format,
                                        &graphdef_format,
                                        NULL};
