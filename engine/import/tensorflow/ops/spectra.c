/*
 * Fourier transforms. A complex tensor is its two parts on a last axis, as the one item of a
 * sequence: so any operator but these refuses it, and none takes it for floats.
 */
#include "engine/import/tensorflow/ops/phrases.h"

static struct value *emit_complex(struct builder *builder, struct value *parts)
{
    return emit(builder, "SequenceConstruct", parts);
}

static struct value *parts_of(struct tf_node *node)
{
    const struct node *wrapper = value_made_by(node->in[0], "SequenceConstruct");
    if (wrapper)
        return wrapper->inputs[0];
    tf_refuse(node->builder, "its input must come straight from a transform or a Complex");
    return node->in[0];
}

static bool lower_complex(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *shape = emit(builder, "Shape", emit(builder, "Add", node->in[0], node->in[1]));
    for (int i = 0; i < 2; i++)
        node->in[i] =
            emit_unsqueeze(builder, emit(builder, "Expand", node->in[i], shape), INTS(-1));
    node->out[0] = emit_complex(builder, emit_concat(builder, -1, node->in, 2));
    return true;
}

static struct value *emit_part(struct tf_node *node, int part)
{
    struct value *index = emit_scalar(node->builder, DTYPE_I64, part);
    return emit_gather(node->builder, parts_of(node), index, -1);
}

static bool lower_part(struct tf_node *node)
{
    node->out[0] = emit_part(node, node->op->variant);
    return true;
}

static bool lower_angle(struct tf_node *node)
{
    node->out[0] = emit(node->builder, "Atan2", emit_part(node, 1), emit_part(node, 0));
    return true;
}

static bool lower_magnitude(struct tf_node *node)
{
    node->out[0] = emit_with(node->builder, "ReduceL2", ATTRS(ATTR_INT("keepdims", 0)),
                             parts_of(node), emit_int(node->builder, -1));
    return true;
}

enum { INVERSE = 1, REAL = 2 };

static bool lower_transform(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int variant = node->op->variant;
    struct value *x =
        variant == REAL ? emit_unsqueeze(builder, node->in[0], INTS(-1)) : parts_of(node);
    const struct attr *attrs =
        ATTRS(ATTR_INT("inverse", variant & INVERSE), ATTR_INT("onesided", variant >= REAL));
    struct value *y = emit_with(builder, "DFT", attrs, x, variant & REAL ? node->in[1] : NULL);
    node->out[0] = variant == (REAL | INVERSE) ? emit(builder, "Squeeze", y, emit_int(builder, -1))
                                               : emit_complex(builder, y);
    return true;
}

const struct tf_op tf_spectra_ops[] = {
    {"Angle", lower_angle, 1},
    {"Complex", lower_complex, 2},
    {"ComplexAbs", lower_magnitude, 1},
    {"Imag", lower_part, 1, .variant = 1},
    {"Real", lower_part, 1},
    {"FFT", lower_transform, 1},
    {"IFFT", lower_transform, 1, .variant = INVERSE},
    {"IRFFT", lower_transform, 2, .variant = REAL | INVERSE},
    {"RFFT", lower_transform, 2, .variant = REAL},
    {0},
};
