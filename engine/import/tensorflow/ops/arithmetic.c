/* Operators that work element by element. */
#include "engine/import/tensorflow/lowering.h"

const struct tf_op tf_arithmetic_ops[] = {
    {"Add", tf_lower_plainly, 2, "Add"},
    {"AddV2", tf_lower_plainly, 2, "Add"},
    {"Mul", tf_lower_plainly, 2, "Mul"},
    {0},
};
