#include "engine/import/format.h"

extern const struct format onnx_format;

const struct format *const FORMATS[] = {&onnx_format, NULL};
