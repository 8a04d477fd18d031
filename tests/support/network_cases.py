"""Seeded cases for the operators that networks are built of."""

import itertools

import numpy as np
from differential import BFLOAT16, case

F32, F64, I64 = np.float32, np.float64, np.int64
OTHER_FLOATS = [np.float16, F64]
BYTES = [np.uint8, np.int8]

rng = np.random.default_rng(5)


def normal(*shape, dtype=F32):
    return np.asarray(rng.normal(0, 1, shape)).astype(dtype)


def uniform(low, high, *shape):
    return np.asarray(rng.uniform(low, high, shape), F32)


def between(low, high, *shape, dtype=I64):
    """Both ends included. With no shape and no type, a plain integer."""
    values = rng.integers(low, high, shape, dtype, endpoint=True)
    return int(values) if not shape and dtype is I64 else np.asarray(values)


def levels(dtype, *shape, shrink=1):
    limits = np.iinfo(dtype)
    return between(limits.min // shrink, limits.max // shrink, *shape, dtype=dtype)


def choose(*options):
    return options[rng.integers(len(options))]


def maybe(value):
    return choose(value, None)


def window(rank, dilated=True):
    """Attributes, and spatial sizes that the window fits in.

    ONNX Runtime mishandles auto_pad with a dilation, or with a stride above the kernel.
    """
    kernel = between(1, 3, rank)
    how = {"kernel_shape": kernel, "strides": between(1, 3, rank)}
    if rng.random() < 0.35:
        how |= {"auto_pad": choose("SAME_UPPER", "SAME_LOWER", "VALID")}
        return how | {"strides": np.minimum(how["strides"], kernel)}, between(3, 7, rank)
    how["pads"] = np.minimum(between(0, 2, 2 * rank), np.tile(kernel, 2) - 1)
    if dilated:
        how["dilations"] = between(1, 2, rank)
    return how, between(5, 8, rank)


def filters(how, transposed=False):
    """Channels in and out, and the shape of W."""
    how["group"] = groups = choose(1, 1, 2, 3)
    ins, outs = between(1, 3), between(1, 3)
    leading = (ins * groups, outs) if transposed else (outs * groups, ins)
    return ins * groups, outs * groups, (*leading, *how["kernel_shape"])


def convolutions():
    for _ in range(16):
        how, sizes = window(choose(1, 2, 2, 3))
        ins, outs, w = filters(how)
        x = normal(between(1, 2), ins, *sizes)
        yield case("Conv", x, normal(*w), maybe(normal(outs)), opset=choose(7, 11, 22), **how)
    for _ in range(16):
        how, sizes = window(choose(1, 2, 2, 3))
        ins, outs, w = filters(how, transposed=True)
        if "pads" in how and choose(True, False):
            how["output_padding"] = between(0, 2, len(sizes)) % how["strides"]
        elif "dilations" in how and choose(True, False):
            full = (sizes - 1) * how["strides"] + (how["kernel_shape"] - 1) * how["dilations"] + 1
            how["output_shape"] = full - between(0, 3, len(sizes))
            del how["pads"]
        x, bias = normal(2, ins, *sizes), maybe(normal(outs))
        yield case("ConvTranspose", x, normal(*w), bias, opset=choose(7, 11, 22), **how)
    # Zeros follow what PyTorch gives. ONNX Runtime misplaces the values of so large an output.
    x, w = F32([[[[1, 2], [3, 4]]]]), F32([[[[1, 10]]]])
    wide = F32([[[[1, 12, 20, 0, 0, 0], [3, 34, 40, 0, 0, 0]]]])
    yield case("ConvTranspose", x, w, output_shape=[2, 6], expected=[wide])
    for groups, offset_groups in [(1, 1), (2, 1), (2, 4)]:
        taps = 6 * offset_groups
        inputs = [normal(2, 4, 5, 6), normal(6, 4 // groups, 2, 3), 2 * normal(2, 2 * taps, 3, 5)]
        how = {"strides": [2, 1], "pads": [1, 2, 0, 1], "dilations": [1, 2], "group": groups}
        inputs += [maybe(normal(6)), maybe(normal(2, taps, 3, 5))]
        yield case("DeformConv", *inputs, offset_group=offset_groups, opset=22, **how)
    how = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    yield case("Col2Im", normal(2, 12, 9), I64([5, 6]), I64([2, 3]), **how)
    yield case("Col2Im", normal(1, 6, 4), I64([6]), I64([3]))
    yield case("Conv", normal(1, 2, 5, 5, dtype=np.float16), normal(3, 2, 3, 3, dtype=np.float16))
    yield case("Conv", normal(1, 2, 9, dtype=F64), normal(3, 2, 3, dtype=F64))
    yield case("Conv", normal(0, 2, 5, 5), normal(3, 2, 3, 3), expected=[normal(0, 3, 3, 3)])
    bias = F32([1, 2])
    yield case("Conv", normal(1, 0, 1), normal(2, 0, 1), bias, expected=[bias.reshape(1, 2, 1)])

    x, w = normal(1, 2, 4, 4), normal(4, 2, 3, 3)
    yield case("Conv", normal(1, 3, 4, 4), w, refused="3 channels")
    yield case("Conv", normal(1, 2, 2, 4), w, refused="size 2, but the window needs at least 3")
    yield case("Conv", x, w, normal(3), refused=r"B has shape \[3\]")
    yield case("Conv", x, w, strides=[0, 1], refused="strides is 0")
    yield case("Conv", x, w, pads=[1, 1], refused="pads has 2 values")
    yield case("Conv", x, w, pads=[2**62] * 4, refused="pads is")
    yield case("Conv", x, w, pads=[2**31 - 1] * 4, refused="too large")
    yield case("Conv", x, w, group=3, refused="3 groups")
    yield case("Conv", x, w, kernel_shape=[2, 2], refused="kernel_shape")
    yield case("ConvTranspose", x, w, refused="2 channels")
    yield case("ConvTranspose", x, normal(2, 1, 1, 1), pads=[9] * 4, refused="size is -14")
    yield case("DeformConv", x, w, normal(1, 9, 2, 2), refused="offset has shape")
    yield case("Col2Im", normal(1, 6, 5), I64([6]), I64([3]), refused=r"must have \[.,.,4\]")
    yield case("Col2Im", normal(1, 6, 4), I64([6]), I64([0]), refused="size is 0")


def poolings():
    for op, _ in itertools.product(["MaxPool", "AveragePool", "LpPool"], range(12)):
        how, sizes = window(choose(1, 2, 2, 3))
        how["ceil_mode"] = between(0, 1) if "pads" in how else 0
        if op == "MaxPool":
            how |= choose({}, {"outputs": 2, "storage_order": between(0, 1)})
        how |= {"AveragePool": {"count_include_pad": between(0, 1)}}.get(op, {})
        how |= {"LpPool": {"p": between(1, 3)}}.get(op, {})
        yield case(op, normal(2, between(1, 3), *sizes), **how)
    for op in ["MaxPool", "AveragePool", "LpPool"]:
        how, sizes = window(2, dilated=False)
        yield case(op, normal(1, 2, *sizes), opset=7, **how)
        yield case(f"Global{op}", normal(2, 3, *between(1, 4, between(1, 3))), opset=choose(7, 21))
        yield case(op, normal(0, 2, 4), kernel_shape=[2], expected=[normal(0, 2, 3)])
    yield from (case("MaxPool", levels(t, 1, 2, 9), kernel_shape=[3], pads=[1, 1]) for t in BYTES)
    yield case("MaxPool", normal(1, 1, 2), kernel_shape=[3], strides=[2], ceil_mode=1)

    x, indices = normal(2, 1, 3), I64([[[1, 2, 5]], [[6, 9, 10]]])
    how = {"kernel_shape": [2], "strides": [2]}
    yield case("MaxUnpool", x, indices, **how)
    yield case("MaxUnpool", x, indices, I64([2, 1, 7]), **how)
    yield case("MaxUnpool", x, indices + 2, refused="index is 12, but must be from 0 to 11", **how)
    yield case("MaxUnpool", x, indices[:1], refused="I has shape", **how)
    yield case("MaxPool", x, kernel_shape=[2, 2], refused="must have rank 4")
    yield case("AveragePool", x, kernel_shape=[-1], refused="kernel_shape is -1")
    yield case("LpPool", x, p=0, refused="p is 0", **how)


EQUATIONS = """
    ij,jk->ik ij,jk ij,kj->ki i,i i,j->ji ij->ji ij-> ij->j ii ii->i iij->ji iji,j->i bij,bjk->bik
    bhid,bhjd->bhij bihd,hdk->bik abc,cd,db->a ab,ab,ab->b ...ij,...jk->...ik ...ii->...i i...,i...
    a...b,b->a... ...d,d abcd,dcba-> ,i->i
"""


def products():
    for a, b in [
        ([3], [3]),
        ([3], [2, 3, 4]),
        ([2, 4, 3], [3]),
        ([2, 1, 4, 3], [5, 3, 2]),
        ([7, 3], [2, 3, 4]),
        ([2, 0], [0, 3]),
        ([0, 2, 3], [3, 4]),
    ]:
        x, y = normal(*a), normal(*b)
        yield case("MatMul", x, y, expected=[x @ y])
    for dtype in [np.int32, I64, np.uint32, np.uint64]:
        x, y = levels(dtype, 2, 3, 4), levels(dtype, 2, 4, 5)
        yield case("MatMul", x, y, expected=[x @ y])
    for dtype in [*OTHER_FLOATS, BFLOAT16]:
        x, y = normal(3, 4, dtype=dtype), normal(4, 5, dtype=dtype)
        yield case("MatMul", x, y, expected=[(F64(x) @ F64(y)).astype(dtype)])
    for flips, c in zip(np.ndindex(2, 2), [(), (5,), (3, 1), (3, 5)], strict=True):
        a, b = (x.T.copy() if flips[i] else x for i, x in enumerate([normal(3, 4), normal(4, 5)]))
        how = {"transA": flips[0], "transB": flips[1], "alpha": choose(1.0, 0.5), "beta": -2.0}
        yield case("Gemm", a, b, normal(*c), opset=choose(7, 13), **how)
    for equation in EQUATIONS.split():
        sizes = dict(zip("abcdhijk.", between(2, 4, 9), strict=True))
        terms = equation.split("->")[0].replace("...", "..").split(",")
        inputs = [normal(*(sizes[label] for label in term)) for term in terms]
        expected = [F32(np.einsum(equation, *inputs))]
        yield case("Einsum", *inputs, equation=equation, expected=expected)
    x, y = normal(1, 2, 3), normal(4, 5, 3, 2)
    yield case("Einsum", x, y, equation="...ij, ...jk", expected=[x @ y])
    yield from (case("Det", normal(*shape)) for shape in [(1, 1), (5, 5), (2, 3, 4, 4)])
    yield case("Det", F32([[0, 1], [0, 2]]))

    x = normal(2, 3)
    yield case("MatMul", x, x, refused="cannot be multiplied")
    yield case("MatMul", normal(2, 1, 1), normal(3, 1, 1), refused="cannot be multiplied")
    yield case("Gemm", normal(1, 2, 3), x, refused="must have rank 2")
    yield case("Det", x, refused="square")
    yield case("Einsum", x, x, equation="ij,jk", refused="3 and 2|cannot be multiplied")
    yield case("Einsum", x, equation="ij,jk", refused="a term for each")
    yield case("Einsum", x, equation="ij->k", refused="axis k")
    yield case("Einsum", x, equation="i?", refused="cannot be read")
    yield case("Einsum", x, equation="...ijk", refused="must have rank 3")


def normalizations():
    for op, opset in itertools.product(["Softmax", "LogSoftmax"], [7, 11, 13]):
        yield case(op, 30 * normal(2, 3, 4), opset=opset)
        yield case(op, normal(2, 3, 4, 2), opset=opset, axis=between(-4 * (opset > 7), 3))
    yield case("Softmax", F32([[-np.inf, 0, 1], [1e4, 1e4, -1e4]]))
    yield case("Softmax", normal(0, 3, 2), opset=11)
    for shape in [(3, 4), (2, 4, 5), (2, 4, 3, 2)]:
        x, parameters = normal(*shape), [normal(4), normal(4), normal(4), uniform(0.1, 2, 4)]
        yield case("BatchNormalization", x, *parameters, epsilon=0.01, opset=choose(7, 9, 15))
        yield case("BatchNormalization", x, *parameters, training_mode=1, outputs=3, momentum=0.7)
        yield case("LpNormalization", x * (x > 0), p=between(1, 2), axis=between(-2, 1))
        axis = between(-2, 1)
        scale, bias = normal(*shape[axis:]), maybe(normal(*shape[axis:]))
        yield case("LayerNormalization", x, scale, bias, axis=axis, outputs=choose(1, 3))
        yield case("RMSNormalization", x, scale, axis=axis, epsilon=0.1, opset=23)
    x, channels = normal(2, 4, 3, 2), [normal(4), normal(4)]
    planes = [uniform(1, 2, 4, 3, 2) for _ in range(4)]
    yield case("BatchNormalization", x, *planes, spatial=0, opset=7)
    yield case("InstanceNormalization", x, *channels, epsilon=0.1, opset=7)
    yield case("InstanceNormalization", *map(np.float16, [x, *channels]), tolerance=5e-3)
    yield case("GroupNormalization", x, *channels, num_groups=2)
    yield case("GroupNormalization", x, normal(2), normal(2), num_groups=2, opset=18)
    yield case("LayerNormalization", x, normal(2, 1, 1, 2), normal(1), axis=2)
    yield case("MeanVarianceNormalization", x, opset=9)
    yield case("MeanVarianceNormalization", x, axes=[1, 2])
    yield from (case("LRN", x, size=size, alpha=0.5, beta=0.6, bias=2.0) for size in [1, 3, 7])
    yield case("LRN", x, size=3, alpha=0.5, beta=0.6, bias=0.0)
    for op, reduction in itertools.product(
        ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], ["none", "sum", "mean"]
    ):
        inputs = [x, between(0, 3, 2, 3, 2), maybe(uniform(1, 2, 4))]
        yield case(op, *inputs, reduction=reduction, **choose({}, {"ignore_index": 1}))

    yield case("Softmax", x, axis=4, refused="axis 4")
    yield case("Softmax", x, axis=-5, opset=11, refused="axis is -5")
    yield case("BatchNormalization", x[:, :1], *channels * 2, refused="shape")
    yield case("GroupNormalization", x, *channels, num_groups=3, refused="3 groups|shape")
    yield case("LayerNormalization", x, normal(3), refused=r"\[3\]|broadcast")
    yield case("NegativeLogLikelihoodLoss", normal(2, 3), I64([0, 3]), refused="target is 3")


COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def scales_or_sizes():
    if choose(True, False):
        return [F32([1, 1, *(choose(0.4, 0.5, 0.7, 1, 1.3, 2, 3) for _ in range(2))])]
    return [None, I64([2, 2, *between(1, 12, 2)])]


def resizes():
    for coordinates in [*COORDINATES.split(), "tf_crop_and_resize"]:
        crops = coordinates == "tf_crop_and_resize"
        for how in [
            *({"nearest_mode": rounding} for rounding in ROUNDINGS),
            {"mode": "linear"},
            {"mode": "cubic", "exclude_outside": 0},
            {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        ]:
            # No place is a tie, which ONNX Runtime leaves to rounding: see test_resize_ties.py.
            roi = F32([0, 0, 0.11, -0.21, 1, 1, 1.3, 0.8]) if crops else None
            sizes = [None, I64([2, 2, 4, 9])] if crops else scales_or_sizes()
            how |= {"coordinate_transformation_mode": coordinates, "extrapolation_value": 7.0}
            yield case("Resize", normal(2, 2, 5, 6), roi, *sizes, **how)
    x, nothing = normal(2, 2, 9, 7), F32([])
    for mode, outside in itertools.product(["linear", "cubic"], [0, 1]):
        yield case(
            "Resize",
            x,
            None,
            None,
            I64([2, 2, 4, 3]),
            mode=mode,
            antialias=1,
            exclude_outside=outside,
        )
    for policy in ["stretch", "not_larger", "not_smaller"]:
        how = {"keep_aspect_ratio_policy": policy, "axes": [3, 2], "mode": "linear"}
        yield case("Resize", x, None, None, I64([5, 11]), **how)
    for mode in ["nearest", "linear"]:
        yield case("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
        yield case("Upsample", x, F32([1, 1, 3, 1]), mode=mode, opset=9)
        yield case("Resize", x, F32([1, 1, 0.6, 1.7]), mode=mode, opset=10)
        yield case("Resize", x, nothing, nothing, I64([2, 2, 5, 11]), mode=mode, opset=11)
        yield case("Resize", x, None, F32([1, 2, 1.5, 1]), mode=mode)
        yield case("Resize", x, None, F32([1, 1, 1.1, 1.1]), mode=mode)
        yield case("Resize", normal(1, 2, 3, 4, 2), None, F32([1, 1, 2, 0.5, 3]), mode=mode)
        yield case("Resize", levels(np.uint8, 1, 1, 4, 4), None, F32([1, 1, 2, 2]), mode=mode)
    how = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    yield case("Resize", x, nothing, F32([1, 1, 1.5, 0.5]), opset=11, **how)
    wide = levels(I64, 2, 3)
    yield case("Resize", wide, None, F32([1, 2]), expected=[wide.repeat(2, 1)])
    yield case("Resize", x[:0], None, F32([1, 1, 2, 2]), mode="linear")

    yield case("Resize", x, refused="neither")
    yield case("Resize", x, None, F32([1, 1, 2]), refused=r"scales has shape \[3\]")
    yield case("Resize", x, None, F32([1, 1, np.nan, 1]), refused="a scale is nan")
    yield case("Resize", x, None, F32([1, 1, 1e9, 1e9]), refused="too large")
    yield case("Resize", x, None, None, I64([2, 2, -1, 4]), refused="a size is -1")
    yield case("Resize", x[:0], None, None, I64([1, 2, 9, 7]), refused="a size is 1")
    yield case("Resize", x, None, F32([2, 2]), axes=[2, -2], refused="axis")


def grids_and_boxes():
    for mode, padding in itertools.product(
        ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"]
    ):
        for align in [0, 1]:
            rank = 2 if mode == "cubic" else choose(2, 3)
            x, grid = normal(2, 2, *between(2, 5, rank)), uniform(-3, 3, 2, *[3] * rank, rank)
            yield case("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align)
    x = normal(2, 3, 8, 9)
    yield case("GridSample", x, uniform(-1, 1, 2, 1, 4, 2), mode="bicubic", opset=16)
    wild = F32([[[[np.inf, 0], [np.nan, 0], [0, -1e30]]]])
    yield case("GridSample", x[:1], wild, expected=[np.zeros((1, 3, 1, 3), F32)])
    for rank, align in itertools.product([2, 3], [0, 1]):
        size = I64([2, 1, *between(2, 4, rank)])
        yield case("AffineGrid", normal(2, rank, rank + 1), size, align_corners=align)

    corners = uniform(-3, 12, 6, 2)
    rois, images = np.hstack([corners, corners + uniform(0, 12, 6, 2)]), between(0, 1, 6)
    for mode, ratio, opset in itertools.product(["avg", "max"], [0, 2], [10, 16]):
        how = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
        yield case("RoiAlign", x, rois, images, sampling_ratio=ratio, opset=opset, **how)
    yield case("RoiAlign", x, rois[:0], images[:0])
    numbered = np.hstack([F32(images[:, None]), rois])
    yield case("MaxRoiPool", x, numbered, pooled_shape=[2, 3], spatial_scale=0.7)
    boxes, scores = uniform(0, 1, 2, 30, 4), uniform(0, 1, 2, 3, 30).round(1)
    for centered in [0, 1]:
        limits = [I64([choose(4, 2**63 - 1)]), F32([0.3]), maybe(F32([0.5]))]
        yield case("NonMaxSuppression", boxes, scores, *limits, center_point_box=centered)
    yield case("NonMaxSuppression", boxes, scores, opset=10)
    yield case("NonMaxSuppression", boxes[:, :0], scores[..., :0], I64([3]))

    yield case("GridSample", x, normal(2, 3, 3, 3), refused="the grid has shape")
    yield case("AffineGrid", normal(2, 2, 3), I64([3, 1, 2, 2]), refused="theta has shape")
    yield case("RoiAlign", x, rois, images + 2, refused="batch index is [23]")
    yield case("RoiAlign", x, rois * F32(1e30), images, refused="a corner at")
    yield case("MaxRoiPool", x, numbered - 5, pooled_shape=[1, 1], refused="batch index is -")
    yield case("NonMaxSuppression", boxes, scores[..., 1:], refused="scores has shape")
    yield case("NonMaxSuppression", boxes, scores, I64(1), F32(2), refused="iou_threshold is 2")


GATES = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}  # and how many activations
PARAMETERS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "Elu": 1}
PARAMETERS |= {"LeakyRelu": 1, "ThresholdedRelu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


def recurrent_inputs(op, ways, steps=4, rows=3, size=2, hidden=5):
    width = GATES[op][0] * hidden
    shapes = [(ways, width, size), (ways, width, hidden), (ways, 2 * width)]
    inputs = [normal(steps, rows, size), *(normal(*shape) / 3 for shape in shapes)]
    inputs += [between(0, steps, rows, dtype=np.int32), normal(ways, rows, hidden)]
    return inputs + ([normal(ways, rows, hidden), normal(ways, 3 * hidden)] if op == "LSTM" else [])


def recurrences():
    for op, direction, turn in itertools.product(
        GATES, ["forward", "reverse", "bidirectional"], range(4)
    ):
        ways = 2 if direction == "bidirectional" else 1
        inputs = recurrent_inputs(op, ways)
        inputs[3:] = inputs[3:] if turn == 0 else map(maybe, inputs[3:])
        how = {"direction": direction, "hidden_size": 5, "outputs": 3 if op == "LSTM" else 2}
        how |= {"GRU": {"linear_before_reset": turn % 2}}.get(op, {})
        how |= {"LSTM": {"input_forget": int(turn == 1)}}.get(op, {})
        if turn == 2:
            how["clip"] = 0.4
        if turn == 3:
            how["activations"] = [choose(*PARAMETERS) for _ in range(GATES[op][1])] * ways
            for i, name in enumerate(["activation_alpha", "activation_beta"]):
                count = sum(PARAMETERS[each] > i for each in how["activations"])
                how |= {name: uniform(0.2, 0.6, count)} if count else {}
        yield case(op, *inputs, opset=choose(7, 14, 22), **how)

    # ONNX Runtime has no batch-first layout, so its usual one is transposed.
    x, w, r, b, lengths, h, c, p = inputs = recurrent_inputs("LSTM", 2)
    how = {"direction": "bidirectional", "hidden_size": 5, "outputs": 3}
    y, *states = case("LSTM", *inputs, **how).answer
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    first = [x.swapaxes(0, 1), w, r, b, lengths, h.swapaxes(0, 1), c.swapaxes(0, 1), p]
    yield case("LSTM", *first, layout=1, expected=expected, **how)
    yield case("LSTM", x[:0], w, r, expected=[y[:0], 0 * h, 0 * c], **how)
    yield case("LSTM", x, w, r, b, np.int32([1, 5, 1]), refused="length is 5", **how)
    yield case("LSTM", x, w, r, b, np.int32([1, -1, 1]), refused="length is -1", **how)
    yield case("LSTM", x, w, r, b, None, h[:, :2], refused="has shape", **how)
    yield case("LSTM", normal(4, 3, 3), w, r, refused="X has shape", **how)
    yield case("LSTM", x, w, r, activations=["Cube"] * 6, refused="Cube", **how)
    yield case("GRU", x, w, r, refused="R has shape")


def attentions():
    for heads, packed, turn in itertools.product([4, 2, 1], [False, True], range(2)):
        inputs = [normal(2, 4, 3, 6), normal(2, heads, 5, 6), normal(2, heads, 5, 2)]
        how = choose({}, {"scale": 0.3}) | {"is_causal": between(0, 1), "opset": 23}
        if packed:
            inputs = [x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in inputs]
            how |= {"q_num_heads": 4, "kv_num_heads": heads}
        shape = (*choose((), (2, 1), (2, 4)), 3, 5 + 2 * turn)
        seen = rng.random(shape) < 0.6
        seen[..., 0] = True
        inputs += [choose(None, normal(*shape), seen)]
        inputs += [normal(2, heads, 2, 6), normal(2, heads, 2, 2)] * turn
        yield case("Attention", *inputs, outputs=1 + 2 * turn, **how)
    q = normal(2, 2, 3, 4)
    yield case("Attention", q, q, q, np.zeros((3, 3), bool), opset=23, expected=[0 * q])
    yield case("Attention", q, q, q, None, None, None, I64([1, 3]), opset=24)
    yield case("Attention", q, q, q, softcap=0.5, opset=23)
    for interleaved, turned, packed in np.ndindex(2, 2, 2):
        x = normal(2, 3, 16) if packed else normal(2, 2, 3, 8)
        positions = maybe(between(0, 8, 2, 3))
        tables = [normal(*[2, 3] if positions is None else [9], 4 >> turned) for _ in range(2)]
        how = {"interleaved": interleaved, "rotary_embedding_dim": 4 * turned, "num_heads": 2}
        yield case("RotaryEmbedding", x, *tables, positions, opset=23, **how)
    for rule in ["linear", "gated", "delta", "gated_delta"]:
        inputs = [normal(2, 3, 12), normal(2, 3, 6) / 2, normal(2, 3, 4), maybe(normal(2, 2, 3, 2))]
        inputs += [uniform(-1, 0, 2, 3, choose(2, 6)) if "gated" in rule else None]
        inputs += [uniform(0, 1, 2, 3, choose(1, 2)) if "delta" in rule else None]
        how = {"q_num_heads": 4, "kv_num_heads": 2, "outputs": 2, "opset": 27}
        yield case("LinearAttention", *inputs, update_rule=rule, **how)
    yield case("LinearAttention", *inputs[:3], refused="needs the input decay", **how)
    for past in [None, normal(2, 3, 3)]:
        inputs = [normal(2, 3, 2), normal(3, 1, 4), normal(3), past]
        how = {"activation": "silu", "outputs": 2, "opset": 27, "forms": ["fixed", "constant"]}
        yield case("CausalConvWithState", *inputs, **how)

    yield case("Attention", q[0], q[0], q[0], opset=23, refused="q_num_heads is 0")
    yield case("Attention", normal(2, 3, 3, 4), q, q, opset=23, refused="shape")
    yield case("Attention", q, q, q, normal(3, 4), opset=23, refused="broadcast")
    table = normal(5, 2)
    yield case("RotaryEmbedding", q, table, table, np.full((2, 3), 5), opset=23, refused="index 5")


def quantizations():
    x = normal(2, 5, 3)
    for dtype, (shape, how) in itertools.product(
        [*BYTES, np.uint16, np.int16],
        [
            ((), {}),
            ((5,), {}),
            ((3,), {"axis": -1}),
            ((2, 3, 3), {"block_size": 2}),
            ((2, 5, 2), {"block_size": 2, "axis": 2}),
        ],
    ):
        scale, zero = uniform(1, 4, *shape) / F32(np.iinfo(dtype).max), levels(dtype, *shape)
        yield case("QuantizeLinear", x, scale, zero, **how)
        yield case("DequantizeLinear", levels(dtype, 2, 5, 3), scale, maybe(zero), **how)
    yield case("QuantizeLinear", F32([-1e30, -1, 1, 3, 5, 1e3]), F32(2), opset=10)
    yield case("QuantizeLinear", x, F32(0.01), output_dtype=3)
    yield case("DequantizeLinear", levels(np.int32, 700), F32([0.5]), opset=10)
    for values in [normal(3, 300), uniform(1, 2, 9), uniform(-2, -1, 9), np.zeros(3, F32)]:
        yield case("DynamicQuantizeLinear", values, outputs=3)

    # Weights keep to 7 bits, or ONNX Runtime's own sums saturate on some processors.
    for x_type, w_type in [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)] * 3:
        how, sizes = window(choose(1, 2, 2, 3))
        ins, outs, shape = filters(how)
        x, w = levels(x_type, 2, ins, *sizes), levels(w_type, *shape, shrink=2)
        x_zero, w_zero = levels(x_type), levels(w_type, shrink=8)
        yield case("ConvInteger", x, w, maybe(x_zero), maybe(w_zero), **how)
        inputs = [x, F32(0.02), x_zero, w, uniform(0.01, 0.02, *choose([], [outs])), w_zero]
        bias = maybe(between(-999, 999, outs, dtype=np.int32))
        yield case("QLinearConv", *inputs, F32(0.1), levels(x_type), bias, **how)

        depth, columns = choose(5, 16, 70), choose([], [6])
        a = levels(x_type, *choose([3], [2, 35]), depth)
        b = levels(w_type, depth, 6, shrink=2)
        b_zero = levels(w_type, *columns, shrink=8)
        yield case("MatMulInteger", a, b, maybe(x_zero), maybe(b_zero))
        inputs = [a, F32(0.02), x_zero, b, uniform(0.01, 0.02, *columns), b_zero]
        yield case("QLinearMatMul", *inputs, F32(0.2), levels(x_type), opset=choose(10, 21))
    a, b, a_zero, b_zero = (levels(np.int8, 2, *s) for s in [(3, 9), (9, 4), (3, 1), (1, 4)])
    expected = [(np.int32(a) - a_zero) @ (np.int32(b) - b_zero)]
    yield case("MatMulInteger", a, b, a_zero, b_zero, expected=expected)
    full = np.full((1, 40000), 255, np.uint8)
    yield case("MatMulInteger", full, full.T, expected=[np.int32(full) @ np.int32(full.T)])

    yield case("QuantizeLinear", normal(2, 5), uniform(1, 2, 4), refused="the scale has shape")
    yield case("DequantizeLinear", a, F32(1), a[0, 0], refused="must be one number")
    yield case("DequantizeLinear", a, normal(2, 1, 9), block_size=2, refused="the scale has shape")
    yield case("MatMulInteger", a, b, a[0, 0], refused="a_zero_point has shape")


def signals():
    for length, parts, inverse in itertools.product([1, 8, 12, 17], [1, 2], [0, 1]):
        x, size, axis = normal(2, length, length, parts, dtype=F64), maybe(I64(10)), between(1, 2)
        onesided = int(parts == 1 + inverse and length > 1 and choose(True, False))
        transform = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")
        y = transform(x.view(np.complex128)[..., 0] if parts == 2 else x[..., 0], size, axis)
        how = {
            "inverse": inverse,
            "onesided": onesided,
            "expected": [y[..., None].copy().view(F64)],
        }
        if choose(True, False):
            yield case("DFT", x, size, axis=axis, opset=17, **how)
        else:
            yield case("DFT", x, size, I64(axis - 4), **how)
    x = normal(2, 50, 1)
    yield case("DFT", normal(2, 3, 4, 1), opset=17)
    yield case("DFT", normal(2, 3, 4, 1))
    yield case("STFT", x, I64(7), normal(12), I64(12))
    yield case("STFT", x[..., 0], np.int32(3), None, np.int32(16), onesided=0)
    for op, periodic in itertools.product(["Hann", "Hamming", "Blackman"], [0, 1]):
        yield case(
            f"{op}Window", I64(9), periodic=periodic, output_datatype=choose(1, 11), tolerance=1e-5
        )
    for sizes, edges in [([8, 16, 8192], [0, 4096]), ([40, 400, 16000], [20, 7600])]:
        yield case("MelWeightMatrix", *I64(sizes), *F32(edges))

    yield case("DFT", normal(2, 4, 3), refused="last axis is 3")
    yield case("DFT", x, I64(0), refused="dft_length is 0")
    yield case("DFT", x, None, I64(2), refused="cannot be chosen")
    yield case("STFT", x, I64(0), normal(8), refused="frame_step is 0")
    yield case("STFT", x, I64(1), normal(51), refused="length is 50")
    yield case("HannWindow", I64(-1), refused="size is -1")


def small_images():
    """A pooling's window may hang over the image, by less than a stride."""
    x, how = normal(2, 3, 2, 2), {"kernel_shape": [3, 3], "strides": [2, 2]}
    for op in ["MaxPool", "AveragePool", "LpPool"]:
        yield case(op, x, **how)
        yield case(op, normal(1, 2, 2, 9), kernel_shape=[3, 2], strides=[3, 2], auto_pad="VALID")
        yield case(op, x[:, :, :1], refused="size 1, but the window needs at least 2", **how)
    for opset, pad in itertools.product([11, 19], [0, 1]):
        more = {"kernel_shape": [3 + 2 * pad] * 2, "pads": [pad] * 4, "count_include_pad": 1}
        yield case("AveragePool", x, opset=opset, **how | more)
    yield case("MaxPool", x, outputs=2, **how)
    yield case("MaxPool", levels(np.uint8, 1, 3, 2, 2), **how)
    yield case("MaxPool", normal(1, 2, 4), kernel_shape=[3], dilations=[2], strides=[2])
    yield case("Conv", x, normal(1, 3, 3, 3), refused="needs at least 3", **how)


def empty_choices():
    x, how = normal(1, 2, 5, 5), {"auto_pad": "", "pads": [1, 0, 1, 1]}
    yield case("Conv", x, normal(2, 2, 3, 3), **how)
    yield case("ConvTranspose", x, normal(2, 2, 3, 3), auto_pad="")
    yield from (case(op, x, kernel_shape=[2, 2], **how) for op in ["MaxPool", "AveragePool"])
    yield case("Resize", x, None, F32([1, 1, 0.75, 1.75]), nearest_mode="")
    yield case("ScatterND", x, I64([[0, 1]]), normal(1, 5, 5), reduction="")
    yield case("RoiAlign", x, F32([[0, 1, 3, 4]]), I64([0]), coordinate_transformation_mode="")
    yield case("Resize", x, None, F32([1, 1, 2, 2]), mode="", refused="'mode' is")


def redundancies():
    x = normal(1, 2, 3, 4)
    yield case("ReduceMean", x, axes=[2, 3, -1], keepdims=0, opset=13)
    yield case("ReduceSum", x[0, 0, 0], axes=[0, -1], opset=11)
    yield case("Squeeze", x, axes=[0, 0], opset=11, forms=["fixed"])
    yield case("Relu", x, __origin="a tool's note")


def hidden_keys():
    """With equal scores, a query's answer is the mean of the values that it sees."""
    keys, values = np.zeros((1, 1, 3, 1), F32), F32([10, 20, 60]).reshape(1, 1, 3, 1)

    def attend(answers, mask=None, length=None, keys=keys, opset=24, **how):
        y = F32(answers).reshape(1, 1, -1, 1)
        rest = [mask] if length is None else [mask, None, None, I64([length])]
        yield case(
            "Attention", np.ones_like(y), keys, values, *rest, opset=opset, expected=[y], **how
        )
        how |= {"q_num_heads": 1, "kv_num_heads": 1, "expected": [y[0]]}
        yield case("Attention", np.ones_like(y[0]), keys[0], values[0], *rest, opset=opset, **how)

    yield from attend([30], length=3, is_causal=1)
    yield from attend([0, 10, 15], length=2, is_causal=1)
    yield from attend([0], length=0)
    yield from attend([0, 35], np.bool_([[0, 0, 0], [1, 0, 1]]))
    yield from attend([0, 20], F32([-np.inf, 0, 0]), is_causal=1)
    yield from attend([30], F32([-1e9, -1e9, -1e9]))
    yield from attend([10, 0], np.bool_([[1], [0]]))
    yield from attend([30, 0], np.bool_([[1], [0]]), opset=23)
    yield from attend([15, 40, 60, 0], opset=25, left_window_size=0, right_window_size=1)
    yield from attend([0, np.nan], np.bool_([[0, 0, 0], [1, 1, 1]]), keys=keys + np.nan)


def changed_operators():
    for opset, alpha in [(17, 25 / 46), (28, 25 / 46), (29, 0.54)]:
        y = F32(alpha - (1 - alpha) * np.cos(np.arange(10) * np.pi / 5))
        yield case("HammingWindow", I64(10), opset=opset, expected=[y])
    x, slopes = normal(2, 3, 3), F32([2, 3, 4])
    yield case("PRelu", x, slopes, opset=6, expected=[np.where(x < 0, x * slopes[:, None], x)])
    yield case("PRelu", x, slopes, opset=7)
    how = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "opset": 27}
    yield case("LinearAttention", x, x, x, None, x, refused="does not use the input decay", **how)
    yield case("Gemm", x, x[0], opset=13, refused="must have rank 2")


FAMILIES = [convolutions, poolings, products, normalizations, resizes, grids_and_boxes]
FAMILIES += [recurrences, attentions, quantizations, signals]
FAMILIES += [small_images, empty_choices, redundancies, hidden_keys, changed_operators]
CASES = [each for family in FAMILIES for each in family()]
