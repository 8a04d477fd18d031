/* The names of a table's columns. */
#ifndef INFERD_PROCESSING_COLUMNS_H
#define INFERD_PROCESSING_COLUMNS_H

#include "engine/engine.h"

enum { MAX_IDENTIFIER_BYTES = 256 };

/* skl2onnx names the input for a column "petal width (cm)" "petal_width__cm_". */
struct span column_identifier(struct span column, char name[MAX_IDENTIFIER_BYTES]);

#endif
