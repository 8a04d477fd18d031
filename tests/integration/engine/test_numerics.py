"""Where a shortcut could change an answer: extreme numbers, 16-bit floats and large means."""

import re
from dataclasses import dataclass

import graphs
import numpy as np
import pytest
from differential import BFLOAT16, oracle
from harness import run

RANDOM = np.random.default_rng(0)
F, H = np.float32, np.float16
TYPES = {np.dtype(F): "float", np.dtype(H): "float16", np.dtype(BFLOAT16): "bfloat16"}
TYPES |= {np.dtype(np.int64): "int64", np.dtype(bool): "bool", np.dtype(float): "double"}


def normal(*shape):
    return RANDOM.normal(0, 1, shape).astype(F)


@dataclass
class Case:
    """A graph that makes y. Without `expected`, ONNX Runtime runs it a node at a time."""

    body: str
    inputs: dict
    constants: dict
    expected: object = None
    dtype: type = F
    rtol: float = 1e-4
    atol: float = 0
    kernel: str | None = None

    def model(self):
        ports = [
            f"{TYPES[x.dtype]}{list(x.shape) if x.ndim else ''} {name}"
            for name, x in self.inputs.items()
        ]
        result = f"{TYPES[np.dtype(self.dtype)]}[] y"
        used = {k: v for k, v in self.constants.items() if re.search(rf"\b{k}\b", self.body)}
        return graphs.model(f"({', '.join(ports)}) => ({result}) {{ {self.body} }}", 23, **used)


CASES = {}

# ---- Fused nodes ----

ATTEND = "s = MatMul(q, k)  t = Add(s, mask)  p = Softmax(t)  y = MatMul(p, v)"
QKV = {"q": F([[1]]), "k": F([[0, 5]]), "v": F([[0], [1]])}
for name, mask, expected in [
    ("one_number", F([[-1e9]]), 0.5),
    ("scalar", F(-1e9), 0.5),
    ("row", F([[-1e9, -1e9]]), 0.5),
    ("least_float", F([[np.finfo(F).min]]), 0.5),
    ("minus_infinity", F([[-np.inf]]), np.nan),
    ("small", F([[-3]]), 0.993307),
]:
    CASES[f"mask_{name}"] = Case(ATTEND, QKV, {"mask": mask}, [[expected]])
CASES["mask_that_widens_the_scores"] = Case(
    ATTEND, QKV | {"k": F([[5]])}, {"mask": F([[-1e9, -1e9 + 64]])}
)
CASES["values_near_the_largest_float"] = Case(
    ATTEND, QKV | {"k": F([[0, 0]]), "v": F([[3e38], [3e38]])}, {"mask": F([[0, 0]])}
)
CASES["queries_scaled_into_range"] = Case(
    "a = Mul(q, tiny)  s = MatMul(a, k)  p = Softmax(s)  y = MatMul(p, v)",
    QKV | {"q": F([[1e30]]), "k": F([[1e10, 2e10]])},
    {"tiny": F(1e-30)},
)
CASES["shift_that_rounds"] = Case(
    "a = MatMul(x, w)  b = Add(a, big)  y = Sub(b, big)",
    {"x": F([[1.25, 2.75]])},
    {"w": np.eye(2, dtype=F), "big": F(1.5 * 2**23)},
    [[1, 3]],
)
for name, x, w, k in [("overflow", 1e-30, 1e20, 1e20), ("vanish", 1e30, 1e-25, 1e-25)]:
    CASES[f"scaled_weights_would_{name}"] = Case(
        "a = MatMul(x, w)  y = Mul(a, k)",
        {"x": F([[x, x]])},
        {"w": np.full((2, 2), w, F), "k": F(k)},
    )
CASES["gate_above_one"] = Case(
    "p = MaxPool<kernel_shape=[1,1]>(x)  a = Mul(p, g)  y = Conv(a, w)",
    {"x": np.full((1, 4, 8, 8), 1e-30, F), "g": np.full((1, 4, 1, 1), 1e30, F)},
    {"w": np.full((2, 4, 1, 1), 1e10, F)},
)
CASES["gelu_of_infinities"] = Case(
    "a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)",
    {"x": F([-np.inf, np.inf, np.nan, 1])},
    {"root": F(2**0.5), "one": F(1), "half": F(0.5)},
)

# ---- One wild pixel reaches only the results that read it ----

CONVOLUTIONS = {
    "winograd_2": ("Conv<pads=[1,1,1,1]>", (2, 40, 10, 10), (48, 40, 3, 3), "winograd"),
    "winograd_4": ("Conv<pads=[1,1,1,1]>", (1, 24, 18, 23), (66, 24, 3, 3), "winograd"),
    "winograd_strided": ("Conv<strides=[2,2]>", (1, 96, 25, 25), (96, 96, 3, 3), "winograd"),
    "groups": ("Conv<pads=[1,1,1,1], group=8>", (2, 16, 7, 7), (16, 2, 3, 3), "direct"),
    "transposed": ("ConvTranspose<strides=[2,2]>", (2, 4, 7, 7), (4, 3, 3, 3), "conv"),
    "transposed_gaps": ("ConvTranspose<strides=[3,2]>", (1, 4, 7, 7), (4, 3, 2, 1), "conv"),
    "transposed_dilated": (
        "ConvTranspose<strides=[2,2], dilations=[3,2], group=2>",
        (1, 4, 7, 7),
        (4, 3, 3, 2),
        "direct",
    ),
}
for name, (op, x_shape, w_shape, kernel) in CONVOLUTIONS.items():
    for wild in (np.inf, np.nan, -1e30):
        x = normal(*x_shape)
        x[0, 1, 3, 4] = x[-1, 2, -1, 0] = wild
        w = normal(*w_shape)
        CASES[f"{name}_{wild}"] = Case(
            f"y = {op}(x, w)",
            {"x": x},
            {"w": w + np.sign(w) / 4},
            atol=1e-3,
            kernel=kernel if np.isnan(wild) else None,
        )

# ---- 16-bit floats ----

ROW = np.array([[300, 2, -100, 5]])
RMS = "p = Mul(a, a)  m = ReduceMean(p, last)  r = Sqrt(m)  y = Div(a, r)"
FINISH = "m = ReduceMean(p, last)  r = Sqrt(m)  y = Div(x, r)"
BRANCH = "g () => (TYPE[] {0}) {{ {0} = {1} }}"
HALF_BODIES = {
    "input": f"a = Identity(x)  {RMS}",
    "gather": f"a = Gather(row, first)  {RMS}",
    "cast": f"a = Cast<to=CODE>(wide)  {RMS}",
    "where": f"a = Where(yes, x, row)  {RMS}",
    "concat": f"l, h = Split<axis=1, num_outputs=2>(x)  a = Concat<axis=1>(l, h)  {RMS}",
    "constants": f"p = Mul(row, row)  {FINISH}",
    "moved": f"q = Mul(x, x)  t = Transpose(q)  p = Transpose(t)  {FINISH}",
    "sequence": "q = Mul(x, x)  s = SplitToSequence<axis=1>(q)"
    f"  p = ConcatFromSequence<axis=1>(s)  {FINISH}",
    "lowered": "q = Mul(x, x)  t = Transpose(q)"
    f" n = BatchNormalization<epsilon=0.0>(t, one, zero, zero, one)  p = Transpose(n)  {FINISH}",
    "out_of_if": f"p = If<then_branch={BRANCH.format('t', 'Mul(x, x)')},"
    f" else_branch={BRANCH.format('e', 'Neg(x)')}>(yes)  {FINISH}",
    "into_if": f"p = Mul(x, x)  r = If<then_branch={BRANCH.format('t', 'Sqrt(p)')},"
    f" else_branch={BRANCH.format('e', 'Neg(p)')}>(yes)  n = ReduceL2(r, last)"
    " h = Mul(n, half)  y = Div(x, h)",
    "carried_by_loop": "p, all = Loop<body=g (int64 i, bool c, TYPE[1,4] s) =>"
    " (bool d, TYPE[1,4] t, TYPE[1,4] u) { d = Identity(c)  t = Mul(s, x)  u = Neg(t) }>"
    f"(once, yes, x)  {FINISH}",
    "stacked_by_loop": "all = Loop<body=g (int64 i, bool c) => (bool d, TYPE[1,4] u)"
    f" {{ d = Identity(c)  u = Mul(x, x) }}>(once, yes)  p = Squeeze(all, first)  {FINISH}",
}
for dtype, code in [(H, "10"), (BFLOAT16, "16")]:
    type_name = TYPES[np.dtype(dtype)]
    inputs = {"x": ROW.astype(dtype), "wide": F(ROW), "first": np.int64([0]), "yes": np.array(True)}
    constants = {"row": ROW.astype(dtype), "last": np.int64([-1]), "once": np.int64(1)}
    constants |= {k: np.array([v], dtype) for k, v in {"zero": 0, "one": 1, "half": 0.5}.items()}
    expected = (ROW / np.sqrt(np.mean(ROW**2))).astype(dtype)
    for name, body in HALF_BODIES.items():
        body = body.replace("TYPE", type_name).replace("CODE", code)
        CASES[f"{type_name}_{name}"] = Case(body, inputs, constants, expected, dtype, rtol=0)
    CASES[f"{type_name}_small_addend"] = Case(
        "a = Add(x, big)  y = Sub(a, big)",
        {"x": np.array([0.5], dtype)},
        {"big": np.array([4096], dtype)},
        [0.5],
        dtype,
    )
CASES["float16_gemm_alpha"] = Case(
    "y = Gemm<alpha=1e-8>(x, w)", {"x": H([[1e4]])}, {"w": H([[1e4]])}, [[1]], H
)
CASES["a_cast_in_the_file_rounds"] = Case(
    "a = Neg(x)  h = Cast<to=10>(a)  b = Neg(h)  y = Cast<to=1>(b)",
    {"x": F([2049, 1e5])},
    {},
    [2048, np.inf],
)

# ---- Normalizations, of [1,2,384] ----

SPELT = """m = ReduceMean(x, {0})  d = Sub(x, m)  p = Mul(d, d)  v = ReduceMean(p, {0})
    e = Add({1})  s = Sqrt(e)  y = Div(d, s)"""
EPSILON = "epsilon=1e-12"
NORMALIZATIONS = {
    "layer": f"y = LayerNormalization<{EPSILON}>(x, ones)",
    "layer_with_mean": f"y, m = LayerNormalization<{EPSILON}>(x, ones)",
    "instance": f"y = InstanceNormalization<{EPSILON}>(x, one, zero)",
    "group": f"y = GroupNormalization<{EPSILON}, num_groups=2>(x, one, zero)",
    "mean_variance": "y = MeanVarianceNormalization<axes=[2]>(x)",
    "batch_in_training": f"y, m, v = BatchNormalization<{EPSILON}, training_mode=1>"
    "(x, one, zero, zero, one)",
    "spelt_out": SPELT.format("last", "v, eps"),
}
# These stay several nodes, and so hold their mean in a float.
UNFUSED = {
    "spelt_otherwise": SPELT.format("last", "eps, v"),
    "spelt_down_columns": "t = Transpose<perm=[0,2,1]>(x)  "
    + re.sub(r"\by\b", "n", re.sub(r"\bx\b", "t", SPELT.format("middle", "v, eps")))
    + "  y = Transpose<perm=[0,2,1]>(n)",
}
PARAMETERS = {"ones": np.ones(384, F), "one": F([1, 1]), "zero": F([0, 0]), "eps": F(1e-12)}
PARAMETERS |= {"last": np.int64([-1]), "middle": np.int64([1])}
for name, body in (NORMALIZATIONS | UNFUSED).items():
    x = np.repeat(F([[[77.7], [-3.3e30]]]), 384, 2)
    CASES[f"{name}_of_equal_values"] = Case(body, {"x": x}, PARAMETERS, np.zeros(x.shape))
for name, body in NORMALIZATIONS.items():
    x = 1e4 + normal(1, 2, 384) / 100
    exact = x.astype(float)
    expected = (exact - exact.mean(2, keepdims=True)) / exact.std(2, keepdims=True)
    CASES[f"{name}_of_a_large_mean"] = Case(body, {"x": x}, PARAMETERS, expected, atol=1e-5)
CASES["batch_of_a_large_mean"] = Case(
    f"y = BatchNormalization<{EPSILON}>(x, one, bias, mean, zero)",
    {"x": np.full((1, 2, 3), 77.7, F)},
    PARAMETERS | {"bias": F([0, 0.5]), "mean": F([77.7, 77.7])},
    [[[0] * 3, [0.5] * 3]],
)
CASES["layer_of_equal_doubles"] = Case(
    "y = LayerNormalization<epsilon=1e-30>(x, ones)",
    {"x": np.full((1, 384), 77.7)},
    {"ones": np.ones(384)},
    np.zeros((1, 384)),
    float,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numerics")
    for name, case in CASES.items():
        graphs.save(folder, name, case.model())
    return folder


@pytest.fixture(scope="module")
def servers(folder, serve_for_module):
    """A set that the CPU lacks stands for its best."""
    sets = ("generic", "avx2", "avx512")
    return {isa: serve_for_module(folder, env={"INFERD_ISA": isa}) for isa in sets}


@pytest.mark.parametrize("name", CASES)
def test_answer(folder, servers, name):
    case = CASES[name]
    expected = oracle(case.model(), case.inputs)[0] if case.expected is None else case.expected
    for isa, server in servers.items():
        actual = server.infer(name, case.inputs)["y"]
        assert (actual.dtype, actual.shape) == (case.dtype, np.shape(expected))
        np.testing.assert_allclose(
            actual.astype(float), np.array(expected, float), case.rtol, case.atol, err_msg=isa
        )
    if case.kernel:
        assert f" on {case.kernel}\n" in run("inspect", folder / name).stdout


def test_a_table_of_halves_is_not_widened(tmp_path):
    proto = graphs.model(
        "(int64[N] i) => (float16[] y) { a = Gather(table, i)  y = Mul(a, a) }",
        table=np.ones((1000, 500), H),
    )
    assert " 1.0 MB of weights" in run("inspect", graphs.save(tmp_path, "m", proto)).stdout
