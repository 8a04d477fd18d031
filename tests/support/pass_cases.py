"""Graphs for the passes, each with the steps that it must come to, and random ones."""

import re
from collections import Counter

import graphs
import numpy as np
from harness import run

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(0, 0.3, shape).astype("f")


CONSTANTS = {
    "k3": normal(8, 8, 3, 3),
    "k1": normal(8, 8, 1, 1),
    "k16": normal(8, 16, 1, 1),
    "k1d": normal(8, 8, 3),
    "dense": normal(8, 8),
    "narrow": normal(2, 8, 1, 1),
    "c2": normal(2),
    "flat": np.int64([-1, 8]),
    "thrice": np.float32([1, 1, 3, 3]),
    "no_pads": np.zeros(8, np.int64),
    "groups": np.int64([0, 2, 4, 6, 6]),
    "blocks": np.int64([0, 2, 2, 2, 6, 6]),
    "doubled": np.int64([0, 2, 12, 12]),
    "image": np.int64([0, 8, 6, 6]),
    "c8": normal(8),
    "d8": normal(8),
    "var": np.abs(normal(8)) + 0.5,
    "c811": normal(8, 1, 1),
    "row": normal(6),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 0, 1]),
    "channel_pads": np.int64([0, 4, 0, 0, 0, 4, 0, 0]),
    "twice": np.float32([1, 1, 2, 2]),
    "tokens": np.int64([0, 8, -1]),
    **{f"i{n}": np.int64([n]) for n in range(5)},
    **{f"f{n}": np.float32(n) for n in (0, 1, 2, 3, 6)},
    "half": np.float32(0.5),
    "root2": np.float32(2**0.5),
    "cubic": np.float32(0.044715),
    "root2pi": np.float32((2 / np.pi) ** 0.5),
    "eps": np.float32(1e-5),
    "k6": normal(6, 8, 1, 1),
    "ahead": np.int64([0, 0, 2, 0, 0, 0]),
    "lowest": np.float32(-3e38),
    "low": np.float32(-1e9),
    "heads": np.int64([0, 6, 6, 2, 4]),
    "c24": np.arange(8, dtype="f").reshape(2, 4),
    "other1": normal(8, 8, 1, 1),
    "each3": normal(8, 1, 3, 3),
    "each1": normal(8, 1, 1, 1),
}
CONV = "Conv<pads=[1,1,1,1]>"
LAYER_NORM = """m = ReduceMean<axes=[{0}]>(x)  d = Sub(x, m)  p = Pow(d, f2)
    v = ReduceMean<axes=[{0}]>(p)  e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)
    g = Mul(n, row)  y = Add(g, row)"""
MOMENTS = """m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Mul({0}, {0})
    a = ReduceMean<axes=[-1]>(p)  b = ReduceMean<axes=[-1]>({1})  c = Mul(b, b)  v = Sub(a, c)
    k = Clip(v, f0)  e = Add(k, eps)  s = Sqrt(e)  r = Reciprocal(s)  g = Mul(r, row) """
MASKED = """k = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, k)  m = Greater(x, f1)
    c = Where(m, s, {0})  w = Softmax(c) """

# A graph from x of [N,8,6,6] to y, and the steps that it should come to.
CASES = {
    "batch_norm": (
        f"a = {CONV}(x, k3, c8)  b = BatchNormalization(a, c8, d8, c8, var)  y = Relu(b)",
        "Transpose Conv+Relu Transpose",
    ),
    "residual": (
        f"a = Conv(x, k1)  b = {CONV}(a, k3)  c = Add(b, a)  y = Clip(c, f0, f6)",
        "Transpose Conv Conv+Clip Transpose",
    ),
    "residual_of_its_own_input": (
        f"a = {CONV}(x, k3)  b = Add(a, x)  y = Conv(b, k1)",
        "Transpose Conv Conv Transpose",
    ),
    "branches_of_one_image": (
        f"""i = Conv(x, k1)  a = {CONV}(i, k3, c8)  b = Conv(i, other1, d8)  s = Add(b, a)
        c = BatchNormalization(i, c8, d8, c8, var)  t = Sub(c, s)  u = Mul(t, c811)  v = Add(i, u)
        y = Relu(v)""",
        "Transpose Conv Conv+Relu Transpose",
    ),
    "strided_branches": (
        """a = Conv<pads=[1,1,1,1], strides=[2,2], group=8>(x, each3)
        b = Conv<strides=[2,2], group=8>(x, each1, c8)  y = Add(a, b)""",
        "Transpose Conv Transpose",
    ),
    "branches_off_centre": (
        """i = Conv(x, k1)  a = Conv<pads=[0,4,4,0], dilations=[2,2], group=8>(i, each3)
        y = Sub(a, i)""",
        "Transpose Conv Conv Transpose",
    ),
    "branches_between_taps": (
        """i = Conv(x, k1)  a = Conv<pads=[1,1,3,3], dilations=[2,2], group=8>(i, each3)
        y = Sub(a, i)""",
        "Transpose Conv Conv Sub Transpose",
    ),
    "branches_of_other_groups": (
        "a = Conv<pads=[1,1,1,1], group=8>(x, each3)  b = Conv(x, k1)  y = Add(a, b)",
        "Transpose Conv Conv Transpose",
    ),
    "norm_after_a_concat": (
        """a = Conv(x, narrow, c2)  b = Conv(x, k6)  j = Concat<axis=1>(a, b)
        n = BatchNormalization(j, c8, d8, c8, var)  y = Relu(n)""",
        "Transpose Conv+Relu Conv+Relu Concat Transpose",
    ),
    "norm_after_a_concat_that_is_read_twice": (
        """a = Conv(x, narrow, c2)  b = Conv(x, k6)  j = Concat<axis=1>(a, b)
        n = Relu(j)  y = Sub(n, j)""",
        "Transpose Conv Conv Concat Chain Relu Sub Transpose",
    ),
    "norm_of_flattened_tokens": (
        """t = Transpose<perm=[0,2,3,1]>(x)  a = MatMul(t, dense)  s = Shape(a)
        f = Reshape(a, flat)  n = BatchNormalization(f, c8, d8, c8, var)  r = Reshape(n, s)
        y = Tanh(r)""",
        "Transpose MatMul+Tanh",
    ),
    "scale_after_another_reshape": (
        """t = Transpose<perm=[0,2,3,1]>(x)  a = MatMul(t, dense)  r = Reshape(a, image)
        y = Mul(r, row)""",
        "Transpose MatMul Mul",
    ),
    "last_image_enlarged": (
        """a = Conv(x, k1)  y = Resize<mode="linear">(a, , thrice)""",
        "Transpose Conv Transpose Resize",
    ),
    "result_used_twice": (
        "a = Conv(x, k1)  b = Mul(a, c811)  c = Relu(a)  y = Add(b, c)",
        "Transpose Conv Chain Mul Relu Add Transpose",
    ),
    "scale_along_another_axis": (
        "a = Conv(x, k1)  y = Mul(a, row)",
        "Transpose Conv Mul Transpose",
    ),
    "shift_after_activation": (
        "a = Conv(x, k1)  b = Relu(a)  y = Sub(b, c811)",
        "Transpose Conv+Relu Sub Transpose",
    ),
    "divisor": (
        "a = Conv(x, k1)  b = Div(a, c811)  y = Sub(c811, b)",
        "Transpose Conv Sub Transpose",
    ),
    "squeeze_excite": (
        """a = Conv(x, k1)  s = Sigmoid(a)  b = Mul(a, s)  p = GlobalAveragePool(b)
        q = Conv(p, k1)  g = Sigmoid(q)  y = Mul(b, g)""",
        "Transpose Conv+Swish ReduceMean Conv+Sigmoid Mul Transpose",
    ),
    "squeeze_excite_of_a_large_image": (
        """p = GlobalAveragePool(x)  q = Conv(p, k1)  g = Sigmoid(q)  a = Conv(x, k1)  b = Mul(g, a)
        r = Conv(x, narrow)  c = Conv(b, narrow, c2)  s = Add(c, r)  y = Relu(s)""",
        "Transpose ReduceMean Conv+Sigmoid Conv Conv Mul MatMul+Relu Transpose",
    ),
    "channel_shuffle": (
        """a = Conv(x, k1)  b = Reshape(a, groups)  c = Transpose<perm=[0,2,1,3,4]>(b)
        d = Reshape(c, image)  y = Conv(d, k1)""",
        "Transpose Conv Transpose Conv Transpose",
    ),
    "pixel_shuffle": (
        """a = Conv(x, k1)  b = Reshape(a, blocks)  c = Transpose<perm=[0,1,4,2,5,3]>(b)
        d = Reshape(c, doubled)  y = MaxPool<kernel_shape=[3,3]>(d)""",
        "Transpose Conv Transpose MaxPool Transpose",
    ),
    "image_to_tokens_and_back": (
        """a = Conv(x, k1)  r = Reshape(a, tokens)  t = Transpose<perm=[0,2,1]>(r)
        m = MatMul(t, dense)  u = Transpose<perm=[0,2,1]>(m)  b = Reshape(u, image)
        y = Conv(b, k1)""",
        "Transpose Conv MatMul Conv Transpose",
    ),
    "padding_of_nothing": ('a = Pad<mode="edge">(x, no_pads)  y = Relu(a)', "Relu"),
    "chain": (
        "a = Mul(x, c811)  b = Add(a, row)  c = Softplus(b)  d = Tanh(c)  y = Mul(b, d)",
        "Chain Mul Add Softplus Tanh Mul",
    ),
    "converted_softmax_of_two_axes": (
        "s = Shape(x)  f = Flatten<axis=2>(x)  p = Softmax(f)  y = Reshape(p, s)",
        "Softmax",
    ),
    "chain_cut_by_another_use": (
        "a = Mul(x, c811)  b = Neg(a)  s = Softmax(b)  c = Sub(s, b)  y = Abs(c)",
        "Chain Mul Neg Softmax Chain Sub Abs",
    ),
    "written_channels_last": (
        f"""l = Transpose<perm=[0,2,3,1]>(x)  f = Transpose<perm=[0,3,1,2]>(l)  a = {CONV}(f, k3)
        b = Transpose<perm=[0,2,3,1]>(a)  c = Add(b, c8)  d = Relu(c)
        e = Transpose<perm=[0,3,1,2]>(d)  g = MaxPool<kernel_shape=[2,2]>(e)
        y = Transpose<perm=[0,2,3,1]>(g)""",
        "Transpose Conv+Relu MaxPool",
    ),
    "branches": (
        """a = Conv(x, k1)  p, q = Split<axis=1>(a)  s = Slice(a, i0, i4, i1)
        m = Softmax<axis=1>(s)  j = Concat<axis=1>(q, p, m, s)  r = Resize(j, , twice)
        y = Conv(r, k16)""",
        "Transpose Conv Split Slice Softmax Concat Resize Conv Transpose",
    ),
    "padding": (f"a = Pad(x, pads)  y = {CONV}(a, k3)", "Transpose Conv Transpose"),
    "padding_between": (
        f"a = Conv(x, k1)  b = Pad(a, pads)  y = {CONV}(b, k3)",
        "Transpose Conv Conv Transpose",
    ),
    "padding_of_ones": (
        f"a = Conv(x, k1)  b = Pad(a, pads, f1)  y = {CONV}(b, k3)",
        "Transpose Conv Pad Conv Transpose",
    ),
    "padding_of_channels": (
        "a = Conv(x, k1)  b = Pad(a, channel_pads)  y = Conv(b, k16)",
        "Transpose Conv Pad Conv Transpose",
    ),
    "dense": (
        """p = ReduceMean<axes=[2,3], keepdims=0>(x)  a = Gemm<transB=1, alpha=0.5>(p, dense, c8)
        b = Add(a, p)  y = Tanh(b)""",
        "ReduceMean MatMul+Tanh",
    ),
    "tokens_stay_as_they_are": (
        """r = Reshape(x, tokens)  t = Transpose<perm=[0,2,1]>(r)  a = MatMul(t, dense)
        b = Add(a, t)  c = MatMul(b, dense)  y = Add(c, b)""",
        "Transpose MatMul MatMul",
    ),
    "hard_swish": (
        "a = Add(x, f3)  b = Clip(a, f0, f6)  c = Mul(x, b)  y = Div(c, f6)",
        "HardSwish",
    ),
    "nearly_hard_swish": (
        "a = Add(x, f2)  b = Clip(a, f0, f6)  c = Mul(x, b)  y = Div(c, f6)",
        "Chain Add Clip Mul Div",
    ),
    "gelu": (
        "a = Div(x, root2)  b = Erf(a)  c = Add(b, f1)  d = Mul(x, c)  y = Mul(d, half)",
        "Gelu",
    ),
    "gelu_by_tanh": (
        """h = Mul(x, half)  a = Pow(x, f3)  b = Mul(a, cubic)  c = Add(x, b)  d = Mul(c, root2pi)
        e = Tanh(d)  f = Add(e, f1)  y = Mul(h, f)""",
        "Gelu",
    ),
    "quick_gelu": ("a = Mul(x, root2)  b = Sigmoid(a)  y = Mul(x, b)", "Swish"),
    "layer_norm": (LAYER_NORM.format(-1), "LayerNormalization"),
    "norm_of_another_axis": (
        LAYER_NORM.format(2),
        "ReduceMean Sub Pow ReduceMean Chain Add Sqrt Chain Div Mul Add",
    ),
    "layer_norm_of_keras": (
        MOMENTS.format("d", "d") + "n = Mul(d, g)  y = Add(n, row)",
        "LayerNormalization",
    ),
    "layer_norm_of_tensorflow": (
        MOMENTS.format("x", "x") + "n = Mul(x, g)  o = Mul(m, g)  h = Sub(row, o)  y = Add(n, h)",
        "LayerNormalization",
    ),
    "nearly_a_layer_norm": (
        MOMENTS.format("x", "d") + "y = Mul(d, g)",
        "ReduceMean Sub Mul ReduceMean ReduceMean Chain Mul Sub Clip Add Sqrt Reciprocal "
        "Chain Mul Mul",
    ),
    "hard_sigmoid": ("a = Add(x, f2)  b = Clip(a, f0, f6)  y = Div(b, f6)", "HardSigmoid"),
    "no_hard_sigmoid_with_bounds_that_cross": (
        "m = Neg(f1)  a = Add(x, half)  b = Clip(a, f0, m)  y = Mul(b, m)",
        "Chain Add Clip Mul",
    ),
    "hard_sigmoid_with_a_slope": (
        "a = Mul(x, f2)  b = Add(a, half)  y = Clip(b, f0, f1)",
        "HardSigmoid",
    ),
    "padding_of_a_pool": (
        "a = Relu(x)  b = Pad(a, pads)  y = MaxPool<kernel_shape=[3,3]>(b)",
        "Relu Transpose MaxPool Transpose",
    ),
    "padding_that_may_win_a_pool": (
        "b = Pad(x, pads)  y = MaxPool<kernel_shape=[3,3]>(b)",
        "Pad Transpose MaxPool Transpose",
    ),
    "padding_that_fills_a_window": (
        "a = Relu(x)  b = Pad(a, pads)  y = MaxPool<kernel_shape=[2,2]>(b)",
        "Relu Pad Transpose MaxPool Transpose",
    ),
    "bias_of_heads": (
        """t = Transpose<perm=[0,2,3,1]>(x)  a = MatMul(t, dense)  h = Reshape(a, heads)
        y = Add(h, c24)""",
        "Transpose MatMul",
    ),
    "attention_that_chooses": (
        MASKED.format("lowest") + "y = MatMul(w, x)",
        "Greater Where FusedAttention",
    ),
    "attention_that_masks_its_weights": (
        MASKED.format("low") + "f = Cast<to=1>(m)  z = Mul(w, f)  y = MatMul(z, x)",
        "Greater Where FusedAttention",
    ),
    "attention_that_zeroes_its_weights": (
        MASKED.format("low") + "z = Where(m, w, f0)  y = MatMul(z, x)",
        "Greater Where FusedAttention",
    ),
    "attention_from_keys_times_queries": (
        """k = Transpose<perm=[0,2,1,3]>(x)  a = Abs(x)  q = Transpose<perm=[0,2,3,1]>(a)
        p = MatMul(k, q)  s = Transpose<perm=[0,1,3,2]>(p)  n = Shape(s)  m = Expand(half, n)
        c = Add(s, m)  w = Softmax(c)  y = MatMul(w, k)""",
        "Abs Expand FusedAttention",
    ),
    "padding_of_a_sequence": (
        """r = Reshape(x, tokens)  p = Pad(r, ahead)  u = Unsqueeze(p, i2)  y = Conv(u, k1)""",
        "Transpose Conv Transpose",
    ),
    "attention_with_a_small_fill": (
        MASKED.format("f0") + "y = MatMul(w, x)",
        "Transpose MatMul Greater Where Softmax MatMul",
    ),
    "duplicates": (
        "a = Add(x, f1)  b = Add(x, f1)  c = Add(x, f2)  y = Sum(a, b, c)",
        "Chain Add Add Add Add",
    ),
    "constants": ("a = Transpose(k3)  b = ReduceSum<keepdims=0>(a)  y = Mul(x, b)", "Mul"),
}


def model(body):
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)}
    return graphs.model(f"(float[N,8,6,6] x) => (float[] y) {{ {body} }}", **used)


def steps(folder):
    """The links of a Chain are listed too."""
    lines = re.findall(r" = ([\w+]+)\(.* on (\S+)$", run("inspect", folder).stdout, re.M)
    return Counter(op for op, kernel in lines if kernel not in ("view", "planner"))


# Steps that keep the shape [N,8,6,6]. The last few let rows see each other.
STEPS = [
    CONV + "({a}, k3)",
    "Conv({a}, k1, c8)",
    "BatchNormalization({a}, var, d8, c8, var)",
    "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "MaxPool<kernel_shape=[2,2], pads=[0,1,1,0]>({a})",
    "Relu({a})",
    "Tanh({a})",
    "Add({a}, {b})",
    "Sub({a}, {b})",
    "Max({a}, {b})",
    "Mul({a}, c811)",
    "Add(row, {a})",
    "Softmax<axis=1>({a})",
    "Transpose<perm=[0,1,3,2]>({a})",
    "Identity({a})",
    "{t} = Sigmoid({a}) ; Mul({b}, {t})",
    "{t} = Sigmoid({a}) ; Mul({a}, {t})",
    "{t} = Concat<axis=1>({a}, {b}) ; Conv({t}, k16)",
    "{t} = Conv({a}, k1) {t}b = " + CONV + "({b}, k3) {t}j = Concat<axis=1>({t}, {t}b) ;"
    " Conv({t}j, k16)",
    "{t} = Reshape({a}, groups) {t}t = Transpose<perm=[0,2,1,4,3]>({t}) ; Reshape({t}t, image)",
    "{t} = ReduceMax<axes=[1]>({a}) ; Add({b}, {t})",
    "{t} = ReduceMean<axes=[2], keepdims=0>({a}) {t}u = Unsqueeze({t}, i3) ; Add({b}, {t}u)",
    "{t} = Reshape({a}, tokens) {t}c = Conv<pads=[1,1]>({t}, k1d) {t}s = Shape({b}) ;"
    " Reshape({t}c, {t}s)",
    "{t} = Transpose<perm=[0,2,3,1]>({a}) {t}m = MatMul({t}, dense) ;"
    " Transpose<perm=[0,3,1,2]>({t}m)",
    "{t} = Transpose<perm=[1,0,2,3]>({a}) {t}r = Neg({t}) ; Transpose<perm=[1,0,2,3]>({t}r)",
]
MIXING_STEPS = [
    "Softmax<axis=0>({a})",
    "{t} = ReduceMean({a}) ; Sub({b}, {t})",
    "{t} = Shape<end=1>({a}) {t}f = Cast<to=1>({t}) ; Div({b}, {t}f)",
    "{t} = Transpose<perm=[1,0,2,3]>({a}) {t}s = Shape({a}) ; Reshape({t}, {t}s)",
]


def random_body(seed):
    """Also returns whether it mixes rows. Every value reaches y."""
    random, values, lines = np.random.default_rng(seed), ["x"], []
    mixes_at = random.integers(40)
    for i in range(12):
        step = random.choice(MIXING_STEPS if i == mixes_at else STEPS)
        a, b = random.choice(values[-2:]), random.choice(values)
        *before, last = step.format(a=a, b=b, t=f"t{i}").split(";")
        lines += [*before, f"v{i} = {last}"]
        values.append(f"v{i}")
    ends = [v for v in values[1:] if len(re.findall(rf"\b{v}\b", " ".join(lines))) == 1]
    return " ".join([*lines, f"y = Sum({', '.join(ends)})"]), mixes_at < 12
