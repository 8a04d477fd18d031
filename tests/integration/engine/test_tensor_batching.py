"""Which uses of the tensor operators are recognized as keeping rows apart, and which are not.

Each graph makes y from x, which is FP32 [N,4,6], and from i, which is INT64 [N,4,6] below 4.
"""

import json
import re

import graphs
import harness
import numpy as np
import pytest

ROWS = "n = Shape<end=1>(x) "
COUNTING = ROWS + "s = Squeeze(n) r = Range({0}, s, {1}) "

# How Transformers reads a mask, as each of PyTorch's exporters writes it.
MASK = (
    COUNTING
    + """m = ReduceSum<keepdims=0>(x, {[2]}) w = Shape<start=1>(m) e = Squeeze(w)
    k = Range({0}, e, {1}) rows = Unsqueeze(r, {[1, 2]}) columns = Unsqueeze(k, {[0, 1]}) """
)
BY_TUPLES = (
    MASK
    + """both = Max(rows, columns) size = Shape(both) a = Expand(rows, size)
    b = Expand(columns, size) c = Unsqueeze(a, {[-1]}) d = Unsqueeze(b, {[-1]})
    t = Concat<axis=-1>(c, d) y = GatherND(m, t)"""
)
BY_OFFSETS = (
    MASK
    + """f = Flatten<axis=2>(m) a = Mul(rows, w) b = Add(columns, a) c = Gather(f, b)
    d = Reshape(c, {[-1]}) size = Shape(b) y = Reshape(d, size)"""
)

# How it exports as_strided, which here picks x[:, 1:3, 2].
STRIDED = (
    COUNTING
    + """f = Reshape(x, {[-1]}) a = Mul(r, {24}) b = Unsqueeze(a, {[1]}) c = Add(b, {[[6, 12]]})
    d = Add(c, {[[2]]}) y = Gather(f, d)"""
)

APART = [
    "y = Add(x, {[1.0, 2, 3, 4, 5, 6]})",
    "c = Cast<to=9>(i) y = Where(c, x, {0.0})",
    "y = BitCast<to=6>(x)",
    "t = Transpose<perm=[1, 0, 2]>(x) u = CumSum(t, {0}) y = Transpose<perm=[1, 0, 2]>(u)",
    "t = Reshape(x, {[-1, 6]}) u = Hardmax(t) y = Reshape(u, {[-1, 24]})",
    "y = Reshape(x, {[0, -1]})",
    "t = Unsqueeze(x, {[0]}) y = ReduceMax<keepdims=0>(t, {[0, 3]})",
    "t = Transpose<perm=[1, 0, 2]>(x) y = ArgMax<keepdims=0>(t)",
    "t = Transpose<perm=[1, 0, 2]>(x) y = Gather(t, {-1})",
    "y, z = TopK(x, {[2]})",
    "y = Concat<axis=1>(x, x)",
    "y, z = Split<axis=2, num_outputs=2>(x)",
    "y = Slice(x, {[-1]}, {[-9]}, {[1]}, {[-1]})",
    "y = Slice(x, {[0, 1]}, {[9223372036854775807, 3]})",
    ROWS + "y = Slice(x, {[0]}, n)",
    "y = Pad(x, {[0, 1, 0, 0, -1, 2]})",
    "y = CenterCropPad<axes=[1]>(x, {[7]})",
    "y = Tile(x, {[1, 2, 1]})",
    ROWS + "s = Concat<axis=0>(n, {[1, 6]}) c = Expand({[1.0]}, s) y = Concat<axis=1>(c, x)",
    "s = Shape(x) c = ConstantOfShape(s) y = Add(c, x)",
    "y = Trilu(x)",
    "y = OneHot<axis=1>(i, {4}, {[0.0, 1]})",
    "y = Gather({[5.0, 6, 7, 8]}, i)",
    "y = GatherElements<axis=1>(x, i)",
    "j = Unsqueeze(i, {[3]}) y = GatherND<batch_dims=2>(x, j)",
    "y = ScatterElements<axis=2>(x, i, x)",
    "t = Transpose<perm=[1, 0, 2]>(x) u = Slice(t, {[0]}, {[1]}) s = ScatterND(t, {[[2]]}, u)"
    "y = Transpose<perm=[1, 0, 2]>(s)",
    "l = ReduceMax<keepdims=0>(i, {[1, 2]}) y = ReverseSequence<batch_axis=0, time_axis=1>(x, l)",
    'l = ReduceMax<keepdims=0>(i, {[1, 2]}) y = TensorScatter<mode="circular">(x, x, l)',
    "t = Unsqueeze(x, {[1]}) u = SpaceToDepth<blocksize=2>(t) y = DepthToSpace<blocksize=2>(u)",
    "c = Cast<to=9>({[1, 0, 1]}) y = Compress<axis=1>(x, c)",
    BY_TUPLES,
    BY_OFFSETS,
    STRIDED,
]

# With the operator that must be blamed.
MIXED = [
    ("m = ReduceMean(x) y = Sub(x, m)", "ReduceMean"),
    ("m = ReduceSum(x, {[-3]}) y = Sub(x, m)", "ReduceSum"),
    ("m = ArgMin(x) y = Add(i, m)", "ArgMin"),
    ("y = CumSum(x, {0})", "CumSum"),
    ("y = Hardmax<axis=0>(x)", "Hardmax"),
    (ROWS + "y, z = TopK<axis=0>(x, n)", "TopK"),
    ("y = Concat<axis=0>(x, x)", "Concat"),
    ("y = Slice(x, {[-1]}, {[-9223372036854775807]}, {[0]}, {[-1]})", "Slice"),
    ("y = Slice(x, {[0]}, {[2]})", "Slice"),
    (ROWS + "y = Slice(x, {[0]}, n, {[1]})", "Slice"),
    ("y = Pad(x, {[1, 0, 0, -1, 0, 0]})", "Pad"),
    ("y = Tile(x, {[2, 1, 1]})", "Tile"),
    ("f = Flatten(x) y = Trilu(f)", "Trilu"),
    ("f = Flatten(x) y = EyeLike(f)", "Trilu"),
    (ROWS + "y = Trilu(x, n)", "Trilu"),
    ("z = Mul(i, {0}) y = Gather(x, z)", "Gather"),
    ("z = Mul(i, {0}) y = GatherElements(x, z)", "GatherElements"),
    ("z = Mul(i, {0}) y = ScatterElements(x, z, x)", "ScatterElements"),
    ("z = ReduceMin(i, {[2]}) y = GatherND(x, z)", "GatherND"),
    (
        "u = Mul(x, {0.0}) s = ReduceMin<keepdims=0>(i, {[2]}) k = ReduceMin(s, {[1]})"
        "y = ScatterND(x, k, u)",
        "ScatterND",
    ),
    ("y = ReverseSequence(x, {[1, 2, 1, 2]})", "ReverseSequence"),
    ("y = NonZero(x)", "NonZero"),
    ("y = Unique<axis=1>(x)", "Unique"),
    ("t = Transpose<perm=[1, 0, 2]>(x) y = Reshape(t, {[-1, 4, 6]})", "Reshape"),
    (COUNTING + "u = Unsqueeze(r, {[1, 2]}) y = Add(i, u)", "Range"),
    (STRIDED.replace("[[2]]", "[[12]]"), "Range"),
    (BY_TUPLES.replace("(c, d)", "(d, c)"), "Range"),
    (BY_OFFSETS.replace("Mul(rows, w)", "Mul(rows, {[2]})"), "Range"),
]


def build(body, width="4"):
    """A number or list in braces becomes a constant."""
    weights = {}

    def add_weight(found):
        array = np.array(json.loads(found[1]))
        weights[f"k{len(weights)}"] = array.astype(np.float32) if array.dtype == float else array
        return f"k{len(weights) - 1}"

    body = re.sub(r"\{(.*?)\}", add_weight, body)
    opset = 26 if "BitCast" in body else 24
    return graphs.model(
        f"(float[N,{width},6] x, int64[N,4,6] i) => (y) {{ {body} }}", opset, **weights
    )


def judge(model, folder):
    folder = graphs.save(folder, "subject", model)
    return json.loads(harness.run("inspect", "--json", folder).stdout)["batching"]


@pytest.mark.parametrize("body", APART, ids=range(len(APART)))
def test_rows_stay_apart(body, tmp_path):
    report = judge(build(body), tmp_path)
    assert report["mode"] == "merged", report["reason"]


@pytest.mark.parametrize(("body", "op"), MIXED, ids=[op for _, op in MIXED])
def test_rows_are_mixed(body, op, tmp_path):
    """The rule must say so: a trial on made-up inputs can miss it."""
    report = judge(build(body), tmp_path)
    assert report["mode"] != "merged"
    assert f"({op}) is not shown" in report["reason"]


@pytest.mark.parametrize("body", [BY_TUPLES, BY_OFFSETS], ids=["tuples", "offsets"])
@pytest.mark.parametrize("width", ["4", "W"])
def test_a_mask_that_is_indexed_by_row_reads_the_same(body, width, tmp_path, serve):
    model = build(body, width)
    assert judge(model, tmp_path)["mode"] == "merged"
    server = serve(graphs.save(tmp_path, "mask", model))
    for rows in [0, 1, 3]:
        inputs = {
            "x": np.arange(rows * 24, dtype="f").reshape(-1, 4, 6),
            "i": np.zeros((rows, 4, 6), int),
        }
        np.testing.assert_array_equal(
            server.infer("mask", inputs)["y"], inputs["x"].sum(2)[:, None], strict=True
        )


def test_as_strided_reads_the_same(tmp_path, serve):
    server = serve(graphs.save(tmp_path, "strided", build(STRIDED)))
    x = np.arange(72, dtype="f").reshape(3, 4, 6)
    y = server.infer("strided", {"x": x, "i": x.astype(int)})["y"]
    np.testing.assert_array_equal(y, x[:, 1:3, 2], strict=True)
