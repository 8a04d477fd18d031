"""Seeded cases for the elementwise, shape, indexing and reducing operators."""

# ruff: noqa: SIM905

import itertools

import numpy as np
from differential import BFLOAT16, case
from onnx import helper, numpy_helper

F32, I64 = np.float32, np.int64
FLOATS = [np.float16, F32, np.float64, BFLOAT16]
SIGNED = [np.int8, np.int16, np.int32, I64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
NUMBERS = FLOATS + SIGNED + UNSIGNED
EVERY_TYPE = [*NUMBERS, np.bool_]
EVERY_SIZE = [np.bool_, np.float16, F32, I64]
MOST, LEAST = np.iinfo(I64).max, np.iinfo(I64).min
ODD_FLOATS = F32([0, -0.0, np.inf, -np.inf, np.nan, 0.5, -0.5, 1.5, 2.5, 80, -80])

rng = np.random.default_rng(3)


def data(*shape, dtype=F32):
    """Integers span their whole type, so that arithmetic on them wraps."""
    if dtype is np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in FLOATS:
        return np.asarray(rng.normal(0, 2, shape)).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def small(low, high, *shape, dtype=I64):
    return np.asarray(rng.integers(low, high, shape, endpoint=True)).astype(dtype)


def ints(*values):
    return np.array(values, I64)


def pick(options):
    return options[rng.integers(len(options))]


def any_shape(least_rank=1, least_size=1):
    return [int(size) for size in small(least_size, 5, rng.integers(least_rank, 5))]


def any_axes(rank, least=1):
    """Distinct axes in no order, some of them counted from the end."""
    axes = rng.permutation(rank)[: rng.integers(least, rank + 1)]
    return axes - rank * small(0, 1, len(axes))


def type_number(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def unary():
    for op in (
        "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu "
        "HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu "
        "Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"
    ).split():
        yield case(op, data(3, 100))
        yield case(op, pick([data(), data(2, 0)]))
    for op in "Abs Ceil Exp Floor IsInf IsNaN Log Neg Reciprocal Round Softplus Sqrt Tanh".split():
        yield case(op, ODD_FLOATS)
        yield case(op, data(9, dtype=pick([np.float16, np.float64])))
    for dtype in NUMBERS:
        yield case(pick(["Abs", "Sign"]), data(9, dtype=dtype))
    for dtype in SIGNED:
        yield case("Neg", np.array([np.iinfo(dtype).min, 0, 5], dtype))
        yield case("Relu", data(9, dtype=dtype))
        yield case("Shrink", small(-5, 5, 20, dtype=dtype), lambd=2.0, bias=1.0)
    for dtype in SIGNED + UNSIGNED:
        yield case("BitwiseNot", data(9, dtype=dtype))
    for op in ["Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Swish", "ThresholdedRelu"]:
        yield case(op, data(40), alpha=0.7, opset=24)
    yield case("Not", data(9, dtype=np.bool_), opset=7)
    yield case("Gelu", data(40), approximate="tanh")
    yield case("com.microsoft.DequantizeLinear", np.int8([-128, 0, 127]), F32(0.5), np.int8(3))
    yield case("IsInf", ODD_FLOATS, detect_positive=0, opset=10)


def broadcast_shapes(count):
    shape = pick([any_shape(), any_shape(0, 0), [2, 3, 300]])
    return [
        [pick([size, size, 1]) for size in shape[pick([0, rng.integers(len(shape) + 1)]) :]]
        for _ in range(count)
    ]


def binary():
    def pair(op, dtype, **options):
        a, b = (data(*shape, dtype=dtype) for shape in broadcast_shapes(2))
        if op in ["Div", "Mod"]:
            b = np.where((b == 0) | (b == -1), np.array(3, dtype), b)
        return case(op, a, b, **options)

    for op in "Add Sub Mul Div Min Max Less LessOrEqual Greater GreaterOrEqual".split():
        yield from (pair(op, dtype) for dtype in NUMBERS)
        yield case(op, ODD_FLOATS[:, None], ODD_FLOATS)
    for op in ["Add", "Sub", "Mul", "Div", "Less", "Greater"]:
        yield from (pair(op, F32, opset=7) for _ in range(3))
    for dtype in SIGNED + UNSIGNED:
        yield from (pair(op, dtype) for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"])
        yield case(
            "Mod", small(-99 * (dtype in SIGNED), 99, 20, dtype=dtype), np.array(7, dtype), fmod=1
        )
    for dtype in EVERY_TYPE:
        yield case("Equal", small(0, 1, 4, 1, dtype=dtype), small(0, 1, 5, dtype=dtype))
        shapes = broadcast_shapes(3)
        choices = [data(*shape, dtype=dtype) for shape in shapes[1:]]
        yield case("Where", data(*shapes[0], dtype=np.bool_), *choices)
    for dtype, direction in itertools.product(UNSIGNED, ["LEFT", "RIGHT"]):
        shifts = small(0, 7, 9, dtype=dtype)
        yield case("BitShift", data(9, dtype=dtype), shifts, direction=direction)
    for op in ["And", "Or", "Xor"]:
        yield pair(op, np.bool_, opset=7)
    for op, count in itertools.product(["Sum", "Mean", "Min", "Max"], [1, 2, 4]):
        yield case(op, *[data(2, 3) for _ in range(count)], opset=7)
    yield case("Max", data(2, 1, 1), data(3, 1), data(4), opset=8)
    yield pair("Mod", F32, fmod=1)
    yield case("PRelu", data(2, 3, 4), data(3, 1), opset=7)
    yield case("PRelu", small(-9, 9, 2, 4, dtype=np.int32), np.int32([2]))
    for base, exponent in itertools.product([F32, np.float64, np.int32, I64], repeat=2):
        yield case("Pow", small(-4, 4, 9, 1, dtype=base), np.arange(5).astype(exponent))
    yield case("Pow", data(20), F32(0.5), opset=7)
    yield case("Add", data(2, 3), data(2), refused="broadcast")
    yield case("Div", ints(1, 2), ints(1, 0), refused="divided by zero")
    yield case("Mod", ints(1, 2), ints(0), refused="divided by zero")
    # C leaves these undefined, and ONNX Runtime with it.
    yield case("Div", ints(LEAST), ints(-1), expected=[ints(LEAST)])
    yield case("Mod", ints(LEAST), ints(-1), expected=[ints(0)])
    wide = np.uint64([1]), np.uint64([64])
    yield case("BitShift", *wide, direction="LEFT", expected=[np.uint64([0])])


def clip():
    for dtype in [F32, np.float64, np.int8, np.uint8, I64, np.uint64]:
        low, high = np.sort(data(2, dtype=dtype))
        for bounds in [(low, high), (None, high), (low,), (high, low), ()]:
            yield case("Clip", data(20, dtype=dtype), *bounds)
    yield case("Clip", data(20), min=-1.0, max=0.5, opset=7)
    yield case("Clip", data(20), max=0.5, opset=10)


def cast():
    for source, target in itertools.product(EVERY_TYPE, repeat=2):
        if source in FLOATS or target in FLOATS:  # what is out of range is undefined
            x = (rng.random(12) * 100 * (rng.random(12) < 0.8)).astype(source)
        else:
            x = data(12, dtype=source)
        yield case("Cast", x, to=type_number(target), forms=["fixed"])
    for target in [np.float16, np.float64, np.bool_]:
        yield case("Cast", ODD_FLOATS, to=type_number(target), opset=7)
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(F32)
    ties = (halves + np.append(halves[1:], F32(65536))) / 2
    x = np.concatenate([halves, -ties, np.nextafter(ties, F32(0)), np.nextafter(ties, np.inf)])
    yield case("Cast", x, to=type_number(np.float16), tolerance=0)
    x = rng.integers(0x7F80_0000 >> 14, size=4000, dtype=np.uint32) << 14  # many of them ties
    yield case("Cast", x.view(F32), to=type_number(BFLOAT16), tolerance=0)
    yield case("Cast", F32([-2.7, -0.5, 2.7]), to=type_number(I64))
    yield case("Cast", np.uint64([2**64 - 1, 2**63]), to=type_number(np.float64))
    yield case("CastLike", data(2, 3), data(0, dtype=np.float16))
    yield case("BitCast", data(5), to=type_number(np.uint32), opset=26)
    yield case("Identity", data(2, 0))
    yield case("Dropout", data(2, 3), ratio=0.3, opset=7)
    yield case("Dropout", data(2, 3), F32(0.3), outputs=2, opset=13)


def reshape():
    for shape, new in [
        ((2, 3, 4), (0, -1)),
        ((2, 3, 4), (-1, 0, 2, 2)),
        ((2, 3, 4), (24,)),
        ((), (1, -1)),
        ((1, 1), ()),
        ((0, 3, 4), (-1, 6)),
        ((0, 3, 4), (0, 12)),
    ]:
        yield case("Reshape", data(*shape), ints(*new), opset=pick([7, 21]))
    yield case("Reshape", data(3, 0), ints(0, 7), allowzero=1)
    yield case("Reshape", data(0, 3, 4), ints(0, -1), expected=[data(0, 12)])
    for new, why in [
        ((5, -1), "cannot be reshaped"),
        ((7,), "cannot be reshaped"),
        ((MOST, MOST), "cannot be reshaped|too large"),
        ((-1, -1), "more than once"),
        ((-2, 3), "-2"),
        ((6, 1, 0), "copies axis 2"),
        ((1,) * 8 + (6,), "rank 9"),
    ]:
        yield case("Reshape", data(2, 3), ints(*new), refused=why)
    for _ in range(8):
        x = data(*any_shape(0, 0))
        yield case("Shape", x, start=pick(range(-6, 6)), end=pick(range(-6, 6)))
        yield case(pick(["Shape", "Size"]), x, opset=7)
        yield case("Flatten", x, axis=pick(range(-x.ndim, x.ndim + 1)))
        axes = any_axes(x.ndim + 2, 2)[:2]
        yield case("Unsqueeze", x, axes)
        yield case("Unsqueeze", x, axes=axes, opset=11)
        yield case("Squeeze", np.expand_dims(x, tuple(axes)), axes)
        yield case("Squeeze", np.expand_dims(x, tuple(axes)), axes=axes, opset=11)
        yield case("Squeeze", x)
    yield case("Squeeze", data(2, 1), ints(0), refused="size 1")
    yield case("Unsqueeze", data(2), ints(0, -3), refused="twice")
    yield case("Unsqueeze", data(2), ints(LEAST), refused="out of range")


def transpose():
    for _ in range(12):
        x = data(*any_shape(1, pick([0, 1, 1])), dtype=pick(EVERY_SIZE))
        yield case("Transpose", x, perm=rng.permutation(x.ndim), opset=pick([7, 21]))
    yield case("Transpose", data(2, 3, 4))
    yield case("Transpose", data())
    yield case("Transpose", data(*[2] * 8), perm=rng.permutation(8))
    for mode in ["DCR", "CRD"]:
        yield case("DepthToSpace", data(2, 18, 2, 4), blocksize=3, mode=mode)
    yield case("DepthToSpace", data(1, 8, 2, 3), blocksize=2, opset=7)
    yield case("SpaceToDepth", data(2, 3, 6, 9), blocksize=3)
    yield case("SpaceToDepth", data(1, 1, 4, 5), blocksize=2, refused="multiple of 2")
    yield case("ReverseSequence", data(4, 3, 2), ints(4, 1, 3))
    yield case("ReverseSequence", data(2, 5), ints(2, 5), batch_axis=0, time_axis=1)
    yield case("ReverseSequence", data(4, 2), ints(1, 5), refused="5")


def slices():
    for _ in range(40):
        x = data(*any_shape(1, pick([0, 2, 2, 2])), dtype=pick(EVERY_SIZE))
        axes = any_axes(x.ndim)[:2]
        steps = ints(*[pick([1, 1, 2, -1, -2, 9]) for _ in axes])
        starts = ints(*[pick([0, 0, 1, -3, -9] if s > 0 else [-1, -1, 2, MOST]) for s in steps])
        ends = ints(*[pick([MOST, 2**31 - 1, -1, 3] if s > 0 else [LEAST, 0, -9]) for s in steps])
        yield case("Slice", x, starts, ends, axes, steps, opset=pick([11, 21]))
    yield case("Slice", data(4, 5), starts=[1, -3], ends=[3, MOST], opset=7)
    yield case("Slice", data(4, 5), starts=[1], ends=[-1], axes=[1], opset=9)
    yield case("Slice", data(4, 5), np.int32([1]), np.int32([3]), None, np.int32([1]), opset=10)
    x = data(4, 5)
    yield case("Slice", x, ints(1), ints(MOST), ints(0), ints(MOST), expected=[x[1:2]])
    yield case("Slice", x, ints(2), ints(LEAST), ints(0), ints(LEAST), expected=[x[2:3]])
    yield case("Slice", x, ints(0), ints(1), ints(0), ints(0), refused="step")
    yield case("Slice", x, ints(0), ints(1), ints(2), refused="axis 2")
    yield case("Slice", x, ints(0), ints(1, 1), refused="ends")


def joins():
    for _ in range(12):
        shape, dtype = any_shape(), pick(EVERY_SIZE)
        axis, sizes = int(any_axes(len(shape))[0]), small(0, 3, rng.integers(1, 5))
        parts = []
        for shape[axis] in sizes:
            parts.append(data(*shape, dtype=dtype))
        whole = np.concatenate(parts, axis)
        yield case("Concat", *parts, axis=axis)
        yield case("Split", whole, sizes, axis=axis, outputs=len(sizes))
        yield case("Split", whole, split=sizes, axis=axis, outputs=len(sizes), opset=11)
    yield case("Split", data(2, 6), axis=1, outputs=3, opset=7)
    yield case("Split", data(7, 2), num_outputs=3, outputs=3)
    yield case("Split", data(7), outputs=3, opset=13, refused="equal parts")
    yield case("Split", data(5), ints(2, 2), outputs=2, refused="add up")
    yield case("Split", data(5), ints(-1, 6), outputs=2, refused="-1")
    yield case("Concat", data(2, 3), data(2, 4), axis=0, refused="cannot be joined")


def pads():
    for mode in ["constant", "reflect", "edge", "wrap"] * 6:
        x = data(*any_shape(1, 3), dtype=pick([np.uint8, F32, I64]))
        axes = any_axes(x.ndim)
        amounts = small(-1 if mode in ["constant", "edge"] else 0, 2, 2 * len(axes))
        yield case("Pad", x, amounts, data(dtype=x.dtype.type), axes, mode=mode)
    for mode in ["reflect", "wrap"]:  # wider than the tensor
        x = data(1, 3, 2)
        wider = np.pad(x, [(2, 1), (7, 8), (5, 4)], mode)
        yield case("Pad", x, ints(2, 7, 5, 1, 8, 4), mode=mode, expected=[wider])
    yield case("Pad", data(2, 3), pads=[1, 0, 0, 2], value=1.5, opset=7)
    yield case("Pad", data(2, 3), pads=[0, 2, 1, 0], mode="reflect", opset=10)
    yield case("Pad", data(0, 3), ints(1, 0, 1, 0), opset=11)
    yield case("Pad", data(0, 3), ints(1, 0, 1, 0), mode="edge", refused="no elements")
    yield case("Pad", data(3), ints(-2, -2), refused="crop")
    yield case("Pad", data(3), ints(MOST, MOST), refused=str(MOST))
    yield case("Pad", data(3), ints(1), refused="pads")
    for _ in range(8):
        x = data(*any_shape(), dtype=pick([np.uint8, F32, I64]))
        axes = any_axes(x.ndim)
        yield case("CenterCropPad", x, small(1, 7, len(axes)), axes=axes)
        yield case("Tile", x, small(pick([0, 1, 1]), 3, x.ndim), opset=pick([7, 21]))
        shape, wanted = broadcast_shapes(2)
        yield case("Expand", data(*shape, dtype=pick(EVERY_SIZE)), ints(*wanted))
    yield case("Tile", data(), ints())
    yield case("Tile", data(2), ints(-1), refused="-1")
    yield case("Tile", data(2), ints(2**40), refused="memory|limit")
    yield case("Tile", data(2), ints(MOST), refused="")
    yield case("Expand", data(2), ints(3), refused="cannot be expanded")
    yield case("Expand", data(1), ints(2**40, 2**40), refused="too large")


def generated():
    for dtype in EVERY_SIZE:
        value = numpy_helper.from_array(data(1, dtype=dtype))
        yield case("ConstantOfShape", ints(*any_shape(0, 0)), value=value)
    yield case("ConstantOfShape", ints(2, 3), opset=9)
    yield case("ConstantOfShape", ints(2, -3), refused="-3")
    for dtype in [F32, np.float64, np.int16, np.int32, I64]:
        for bounds in [(0, 7, 1), (10, -3, -4), (3, 3, 1), (5, 0, 2)]:
            yield case("Range", *np.array(bounds, dtype), forms=["fixed"])
    yield case("Range", *F32([0, 1, 0.1]))
    yield case("Range", *ints(LEAST, MOST, MOST), expected=[ints(LEAST, -1, MOST - 1)])
    yield case("Range", *ints(0, 5, 0), refused="no range")
    yield case("Range", *F32([0, np.nan, 1]), refused="no range")
    yield case("Range", *ints(LEAST, MOST, 1), refused="too large")
    for k in [-9, -1, 0, 2, 9]:
        yield case("EyeLike", data(3, 4), k=k, dtype=type_number(pick([F32, I64])))
        yield from (case("Trilu", data(2, 3, 4), I64(k), upper=upper) for upper in [0, 1])
    yield case("EyeLike", data(2, 2, dtype=np.int32), opset=9)
    yield case("Trilu", data(3, 0))
    yield case("Trilu", F32([[1, 2]]), I64(MOST), upper=0, expected=[F32([[1, 2]])])
    for axis in [0, 1, 2, -1, -3]:
        yield case("OneHot", small(-6, 6, 3, 2), I64(4), data(2), axis=axis)
    yield case("OneHot", F32([1, 0]), F32([3]), data(2), opset=9)
    yield case("OneHot", ints(1), I64(-1), data(2), refused="depth")


def indexing():
    for _ in range(15):
        x = data(*any_shape(), dtype=pick(EVERY_SIZE))
        axis, kind = int(any_axes(x.ndim)[0]), pick([np.int32, I64])
        size = x.shape[axis]
        indices = small(-size, size - 1, *pick([(), (0,), (3,), (2, 150)]), dtype=kind)
        yield case("Gather", x, indices, axis=axis)
        shape = [rng.integers(1, most + 1) for most in x.shape]
        shape[axis] = pick([1, 4, 300])
        indices = small(-size, size - 1, *shape, dtype=kind)
        yield case("GatherElements", x, indices, axis=axis)
        how = {"axis": axis, "reduction": pick(["none", "add", "mul", "min", "max"])}
        yield case("ScatterElements", small(0, 9, *x.shape), indices, small(-1, 1, *shape), **how)

        shared = pick(range(x.ndim))
        sizes = ints(*x.shape[shared : rng.integers(shared, x.ndim) + 1])
        tuples = rng.integers(-sizes, sizes, (*x.shape[:shared], *pick([(), (2, 3)]), len(sizes)))
        yield case("GatherND", x, tuples, batch_dims=shared)
    for reduction, shape in itertools.product(["add", "mul", "min", "max"], [(4, 3), (4, 3, 300)]):
        updates = data(6, *shape[2:])
        yield case("ScatterND", data(*shape), small(-3, 2, 6, 2), updates, reduction=reduction)
    yield case("ScatterND", data(4, 3), ints([2], [0]), data(2, 3), opset=11)
    yield case("Scatter", data(3, 2), ints([2, 0]), data(1, 2), opset=9)
    for mode, starts in [("linear", (0, 3)), ("circular", (4, 7))]:
        inputs = data(2, 2, 5, 3), data(2, 2, 2, 3), ints(*starts)
        yield case("TensorScatter", *inputs, mode=mode, opset=24)

    x = data(3, 2)
    for index in [3, -4, MOST, LEAST]:
        why = rf"index {index} is out of the range \[-3, 2\]"
        yield case("Gather", x, ints(0, index), refused=why)
        yield case("GatherElements", x, ints([0, index]), refused=why)
        yield case("GatherND", x, ints([index, 0]), refused=why)
        yield case("ScatterElements", x, ints([index, 0]), data(1, 2), refused=why)
        yield case("ScatterND", x, ints([index]), data(1, 2), refused=why)
        update = data(1, 3, 2), data(1, 1, 2), ints(index)
        yield case("TensorScatter", *update, opset=24, refused=str(index))
    yield case("Gather", data(0, 2), ints(0), refused="index 0")
    yield case("GatherElements", x, ints([0, 0, 0]), refused="do not fit")
    yield case("GatherND", x, ints([0, 0, 0]), refused="do not fit")
    yield case("ScatterElements", x, ints([0, 0]), data(1, 1), refused="updates")
    yield case("ScatterND", x, ints([0]), data(1, 1), refused="updates")


def reductions():
    for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
        op = "Reduce" + name
        for dtype in [F32, F32, np.float64, np.int32, I64]:
            if name.startswith("Log") and dtype not in FLOATS:
                continue
            shape = any_shape()[:3]
            x = data(*shape, dtype=dtype) if dtype in FLOATS else small(-2, 2, *shape, dtype=dtype)
            x = abs(x) if name == "LogSum" else x
            yield case(op, x, any_axes(x.ndim), keepdims=pick([0, 1]))
        x = 1 + data(2, 300, 3) / 100
        yield case(op, x, axes=any_axes(3), keepdims=pick([0, 1]), opset=11)
        yield case(op, x, opset=7)
        yield case(op, abs(data()).astype(F32), ints())
        yield case(op, data(0, 3), ints(1))
        if name != "Mean":  # whose value for no elements is not defined
            yield case(op, data(2, 0), ints(1))
    for op, dtype in itertools.product(["ReduceMax", "ReduceMin"], [np.int8, np.uint8, np.bool_]):
        yield case(op, data(4, 3, dtype=dtype), ints(1))
    yield case("ReduceMax", data(0, dtype=np.int8), expected=[np.int8([-128])])
    yield case("ReduceMin", data(0, dtype=np.uint64), expected=[np.uint64([2**64 - 1])])
    yield case("ReduceLogSumExp", F32([[900, 899], [-np.inf, 1]]), ints(1))
    yield case("ReduceSum", data(2, 3), ints(), noop_with_empty_axes=1)
    yield case("ReduceSum", data(2, 3), ints(2), refused="axis 2")
    for op, flags in itertools.product(["CumSum", "CumProd"], [(0, 0), (0, 1), (1, 0), (1, 1)]):
        how = {"exclusive": flags[0], "reverse": flags[1], "opset": 26}
        yield case(op, data(2, 3, 300) / 2, I64(1), **how)
        yield case(op, small(-3, 3, 2, 6), np.int32(-1), **how)
    yield case("CumSum", data(3), I64(1), refused="axis 1")


def ordering():
    for _ in range(12):
        x = small(-2, 2, *any_shape(), dtype=pick([F32, np.float64, np.int32]))  # with many ties
        axis, flag = int(any_axes(x.ndim)[0]), pick([0, 1])
        op = pick(["ArgMax", "ArgMin"])
        yield case(op, x, axis=axis, keepdims=pick([0, 1]), select_last_index=flag)
        k = small(0, x.shape[axis], 1)
        yield case("TopK", x, k, axis=axis, largest=flag, outputs=2)
        yield case("Hardmax", x.astype(F32), axis=axis, opset=pick([11, 13]))
        yield case("Unique", x.astype(F32), axis=axis, sorted=flag, outputs=4)
        yield case("Unique", x.astype(I64), sorted=flag, outputs=pick([1, 2, 4]))
        yield case("NonZero", x.astype(pick([F32, I64, np.bool_])))
        yield case("Compress", x, data(pick(range(x.shape[axis] + 1)), dtype=np.bool_), axis=axis)
    for dtype in NUMBERS:
        yield case("TopK", data(600, dtype=dtype), ints(pick([5, 600])), outputs=2, opset=24)
    yield case("TopK", data(3, 5), k=2, outputs=2, opset=7)
    yield case("TopK", data(3), ints(4), outputs=2, refused="K is 4")
    yield case("TopK", data(3), ints(-1), outputs=2, refused="K is -1")
    yield case("ArgMax", data(3, 4), opset=7)
    yield case("ArgMax", data(0, 4), axis=1)
    yield case("ArgMax", data(0, 4), refused="empty")
    yield case("Hardmax", data(2, 3, 4), opset=7)
    yield case("Hardmax", data(2, 0))
    yield from (case("NonZero", x) for x in [F32(1), F32(0), data(2, 0), ODD_FLOATS])
    yield case("Unique", data(0), outputs=4, expected=[data(0), ints(), ints(), ints()])
    yield case("Compress", data(2, 3), data(5, dtype=np.bool_), opset=9)
    yield case("Compress", data(2), np.bool_([0, 0, 1]), refused="index 2")


def ngrams():
    grams = [g for n in [1, 2, 3] for g in rng.permutation([*np.ndindex(*[3] * n)])[: 2 * n] - 1]
    pool = {"pool_int64s": np.concatenate(grams), "ngram_counts": [0, 2, 10]}
    pool |= {"ngram_indexes": rng.permutation(12), "weights": data(12).tolist()}
    for mode, (shortest, longest) in itertools.product(["TF", "IDF", "TFIDF"], [(1, 3), (2, 2)]):
        how = {"min_gram_length": shortest, "max_gram_length": longest, "mode": mode}
        x = small(-1, 2, *pick([(30,), (2, 30)]))
        yield case("TfIdfVectorizer", x, max_skip_count=pick([0, 2, 50]), **how, **pool)


FAMILIES = [unary, binary, clip, cast, reshape, transpose, slices, joins, pads, generated]
FAMILIES += [indexing, reductions, ordering, ngrams]
CASES = [each for family in FAMILIES for each in family()]
