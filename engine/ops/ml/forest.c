#include "engine/ops/ml/forest.h"

#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"

#include <inttypes.h>
#include <math.h>

static bool infer_forest(const struct call *call)
{
    if (!expect_rank(call, FOREST_X, "X", 2, 2))
        return false;
    int64_t features = input_dim(call, FOREST_X, 1), needed = attr_int(call->node, "features");
    call->out[0]->shape = *SHAPE(input_dim(call, FOREST_X, 0), attr_int(call->node, "targets"));
    return !dim_is_constant(features) || features >= needed ||
           call_fail(call, "the trees read %" PRId64 " features, but a row has %" PRId64, needed,
                     features);
}

static int32_t find_leaf(const struct call *call, const double *row, int32_t link)
{
    const struct split *splits = call->in[FOREST_SPLITS]->data;
    while (!link_is_leaf(link)) {
        const struct split *split = &splits[link];
        double x = row[split->feature], threshold = tensor_get(call->in[FOREST_THRESHOLDS], link);
        link = split->links[isnan(x) ? split->missing_side : !(x <= threshold)];
    }
    return ~link;
}

/* For the least and the greatest, NaN stands for a target that no leaf has weighed yet. */
static double combine(const struct call *call, enum combination combination, double so_far,
                      int64_t place)
{
    double weight = tensor_get(call->in[FOREST_WEIGHTS], place);
    if (combination != COMBINE_SUM)
        return (combination == COMBINE_MIN ? fmin : fmax)(so_far, weight);
    return call->out[0]->dtype == DTYPE_F32 ? (float)so_far + (float)weight : so_far + weight;
}

static bool run_forest(const struct call *call)
{
    enum combination combination = attr_choice(call->node, "combination");
    int64_t features = input_dim(call, FOREST_X, 1), targets = call->out[0]->shape.dims[1];
    int64_t width = input_dim(call, FOREST_TARGETS, 1);
    const int32_t *roots = call->in[FOREST_ROOTS]->data, *target = call->in[FOREST_TARGETS]->data;
    double *x = doubles_scratch(call, features), *y = doubles_scratch(call, targets + 1);
    for (int64_t row = 0; x && y && row < input_dim(call, FOREST_X, 0); row++) {
        doubles_read(call->in[FOREST_X], row * features, 1, features, x);
        for (int64_t i = 0; i <= targets; i++)
            y[i] = combination == COMBINE_SUM ? 0 : NAN;
        for (int64_t tree = 0; tree < input_dim(call, FOREST_ROOTS, 0); tree++) {
            if (!call_goes_on(call))
                return false;
            int64_t first = find_leaf(call, x, roots[tree]) * width;
            for (int64_t i = first; i < first + width; i++)
                y[target[i]] = combine(call, combination, y[target[i]], i);
        }
        for (int64_t i = 0; combination != COMBINE_SUM && i < targets; i++)
            y[i] = isnan(y[i]) ? 0 : y[i];
        doubles_write(call->out[0], row * targets, 1, targets, y);
    }
    return x && y;
}

static double forest_flops(const struct call *call)
{
    return (double)input_dim(call, FOREST_X, 0) * (double)input_dim(call, FOREST_ROOTS, 0) *
           (double)attr_int(call->node, "depth");
}

/* `depth` is that of the deepest leaf. No result lies outside `low` and `high`. */
const struct op forest_ops[] = {
    {"Forest", "T w T w w T -> T", .types = {DTYPES(F32) | DTYPES(F64)},
     .attributes = "combination:s=sum|min|max features:i! targets:i! depth:i! low:f! high:f!",
     .flags = OP_INTERNAL, .infer = infer_forest, .run = run_forest,
     .batch_axis = batch_in_first_input, .flops = forest_flops},
    {0},
};
