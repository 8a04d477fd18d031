"""TensorFlow's numeric operators against NumPy, where they differ from ONNX's.

tests/tensorflow has far more cases, which TensorFlow itself judges.
"""

import json
import os
import re

import graphs
import numpy as np
import pytest
import tf_files as tf
from harness import ROOT, Server, run
from numpy.lib.stride_tricks import sliding_window_view

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f")


def lone(op, *inputs, **attributes):
    """The nodes of y = op(inputs), where the string "x" is the input and all else a constant."""
    names = [each if isinstance(each, str) else f"c{i}" for i, each in enumerate(inputs)]
    constants = [tf.const(n, each) for n, each in zip(names, inputs, strict=True) if n is not each]
    return [*constants, tf.node("y", op, *names, **attributes)]


def save(folder, nodes, x):
    return tf.save(folder, [tf.placeholder("x", (None, *x.shape[1:]), x.dtype), *nodes])


def windows(x, kernel, stride, pads, fill=0.0, dilation=1):
    """[rows, y, x, channels, kernel, kernel]"""
    padded = np.pad(x, [(0, 0), pads, pads, (0, 0)], constant_values=fill)
    reach = (kernel - 1) * dilation + 1
    found = sliding_window_view(padded, (reach, reach), (1, 2))
    return found[:, ::stride, ::stride, :, ::dilation, ::dilation]


def convolved(x, weights, stride, pads, dilation=1):
    taps = windows(x, len(weights), stride, pads, dilation=dilation)
    return np.einsum("nyxcij,ijco->nyxo", taps, weights)


def transposed(x, weights):
    """At a stride of 2, to twice the size."""
    spread = np.zeros((len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), "f")
    spread[:, ::2, ::2] = x
    return convolved(spread, weights[::-1, ::-1].swapaxes(2, 3), 1, (2, 0))


def standardized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


IMAGE, ROWS, FILTER = normal(2, 6, 6, 4), normal(3, 4), normal(3, 3, 4, 4)
WHOLE = np.int32([[-7, 7, -1, 0], [2, 5, -8, 1]])
BY_TWO = {"strides": [1, 2, 2, 1], "padding": "SAME"}
DILATED = [
    tf.const("block", [2, 2]),
    tf.const("pads", [[2, 2], [2, 2]]),
    tf.const("filter", FILTER),
    tf.node("parted", "SpaceToBatchND", "x", "block", "pads"),
    tf.node("conv", "Conv2D", "parted", "filter", strides=[1, 1, 1, 1], padding="VALID"),
    *lone("BatchToSpaceND", "conv", "block", [[0, 0], [0, 0]]),
]
GELU = [
    tf.const("half", 0.5),
    tf.const("scale", -(0.5**0.5)),
    tf.node("scaled", "Mul", "x", "scale"),
    tf.node("gate", "Erfc", "scaled"),
    tf.node("halved", "Mul", "half", "x"),
    tf.node("y", "Mul", "halved", "gate"),
]

# The input, the nodes, and the answer. All of these keep rows apart.
CASES = {
    "floor_div": (WHOLE, lone("FloorDiv", "x", 2), WHOLE // 2),
    "floor_mod": (WHOLE, lone("FloorMod", "x", -3), WHOLE % -3),
    "mod": (WHOLE, lone("Mod", "x", 3), np.fmod(WHOLE, 3)),
    "div_no_nan": (ROWS, lone("DivNoNan", "x", [0.0, 1, 2, 0]), ROWS * np.float32([0, 1, 0.5, 0])),
    "leaky_relu": (ROWS, lone("LeakyRelu", "x"), np.maximum(ROWS, 0.2 * ROWS)),
    "no_axes": (ROWS, lone("Sum", "x", np.int32([])), ROWS),
    "arg_max": (ROWS, lone("ArgMax", "x", -1), ROWS.argmax(-1)),
    "one_hot": (WHOLE, lone("OneHot", "x", 3, 1.0, 0.0), np.float32(WHOLE[..., None] == [0, 1, 2])),
    "buckets": (
        WHOLE,
        lone("Bucketize", "x", boundaries=[0.0, 2.0]),
        np.int32(np.digitize(WHOLE, [0, 2])),
    ),
    "slice": (IMAGE, lone("Slice", "x", [0, 1, 2, 0], [-1, 2, -1, 3]), IMAGE[:, 1:3, 2:, :3]),
    "mirror": (
        ROWS,
        lone("MirrorPad", "x", [[0, 0], [1, 4]], mode="SYMMETRIC"),
        np.pad(ROWS, [[0, 0], [1, 4]], "symmetric"),
    ),
    "counts": (
        abs(WHOLE),
        lone("DenseBincount", "x", 3, np.float32([])),
        np.float32([[1, 1, 0], [0, 1, 1]]),
    ),
    "conv": (IMAGE, lone("Conv2D", "x", FILTER, **BY_TWO), convolved(IMAGE, FILTER, 2, (0, 1))),
    "depthwise": (
        IMAGE,
        lone("DepthwiseConv2dNative", "x", FILTER, **BY_TWO),
        np.einsum("nyxcij,ijcm->nyxcm", windows(IMAGE, 3, 2, (0, 1)), FILTER).reshape(2, 3, 3, 16),
    ),
    "transposed": (
        IMAGE,
        lone("Conv2DBackpropInput", [12, 12], FILTER, "x", **BY_TWO),
        transposed(IMAGE, FILTER),
    ),
    "dilated": (IMAGE, DILATED, convolved(IMAGE, FILTER, 1, (2, 2), 2)),
    "average": (
        IMAGE,
        lone("AvgPool", "x", ksize=[1, 3, 3, 1], **BY_TWO),
        np.nanmean(windows(IMAGE, 3, 2, (0, 1), np.nan), (4, 5)),
    ),
    "response_norm": (
        IMAGE,
        lone("LRN", "x"),
        IMAGE / np.sqrt(1 + (IMAGE**2).sum(-1, keepdims=True)),
    ),
    "nearest": (
        IMAGE,
        lone("ResizeNearestNeighbor", "x", [4, 12], half_pixel_centers=True),
        IMAGE[:, [0, 2, 3, 5]].repeat(2, 2),
    ),
    "area": (
        IMAGE,
        lone("ResizeArea", "x", [2, 3]),
        IMAGE.reshape(2, 2, 3, 3, 2, 4).mean((2, 4)),
    ),
    "fake_quantization": (
        ROWS,
        lone("FakeQuantWithMinMaxArgs", "x", min=-0.9, max=2.1, num_bits=2),
        ROWS.round().clip(-1, 2),
    ),
}

CORNERS = np.float32([[0, 0, 1, 1], [0, 0, 1, 0.9], [0, 2, 1, 3]])
MIXING = {
    "select": (
        ROWS,
        lone("Select", [True, False, True], "x", 0 * ROWS),
        ROWS * np.float32([[1], [0], [1]]),
    ),
    "training_by_default": (
        IMAGE,
        lone("FusedBatchNormV3", "x", [1.0] * 4, [0.0] * 4, np.float32([]), np.float32([])),
        standardized(IMAGE, (0, 1, 2), 1e-4),
    ),
    "segments": (
        ROWS,
        lone("UnsortedSegmentSum", "x", [1, -1, 1], 2),
        np.stack([0 * ROWS[0], ROWS[0] + ROWS[2]]),
    ),
    "suppression": (
        CORNERS,
        lone("NonMaxSuppressionV2", "x", [0.5, 0.9, 0.1], 5, 0.5),
        np.int32([1, 2]),
    ),
    "crops": (
        IMAGE,
        lone("CropAndResize", "x", [[0.2, 0.0, 0.8, 0.4]], [1], [4, 3]),
        IMAGE[1:, 1:5, :3],
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve_for_module):
    folder = tmp_path_factory.mktemp("operators")
    for name, (x, nodes, _) in (CASES | MIXING).items():
        save(folder / name, nodes, x)
    return serve_for_module(folder)


@pytest.mark.parametrize("name", CASES | MIXING)
def test_operator(server, name):
    x, _, expected = (CASES | MIXING)[name]
    actual = server.infer(name, {"x": x})["y"]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)
    assert ("dynamic_batching" in server.get(f"/v2/models/{name}/config").json()) == (name in CASES)


@pytest.mark.parametrize("nodes, op", [(DILATED, "Conv"), (GELU, "Gelu")])
def test_one_node_is_left(tmp_path, nodes, op):
    report = json.loads(run("inspect", "--json", save(tmp_path, nodes, IMAGE)).stdout)
    assert [node["op"] for node in report["nodes"]] == [op]


def test_a_negative_index_is_an_error(tmp_path, serve):
    server = serve(save(tmp_path / "m", lone("GatherV2", ROWS, "x", 0), WHOLE))
    np.testing.assert_array_equal(server.infer("m", {"x": WHOLE % 3})["y"], ROWS[WHOLE % 3])
    reply = server.try_infer("m", {"x": WHOLE % 3 - 1})
    assert reply.status == 400 and "indices must not be negative" in reply.error


def test_a_negative_index_from_a_shape_is_an_error(tmp_path, serve):
    nodes = [tf.node("shape", "Shape", "x"), tf.const("less", [3, 4])]
    nodes += [tf.node("at", "Sub", "shape", "less"), *lone("GatherV2", ROWS, "at", 0)]
    server = serve(save(tmp_path / "m", nodes, ROWS))
    np.testing.assert_array_equal(server.infer("m", {"x": ROWS})["y"], ROWS[[0, 0]])
    assert "indices must not be negative" in server.try_infer("m", {"x": ROWS[:2]}).error


def test_a_slice_past_the_end_is_an_error(tmp_path, serve):
    server = serve(save(tmp_path / "m", lone("Slice", "x", [1, 0], [2, -1]), ROWS))
    np.testing.assert_array_equal(server.infer("m", {"x": ROWS})["y"], ROWS[1:])
    assert server.try_infer("m", {"x": ROWS[:2]}).status == 400


def test_a_converted_model_may_keep_its_source(tmp_path, serve):
    save(tmp_path / "m" / "source", lone("Neg", "x"), ROWS)
    (tmp_path / "m" / "model.onnx").write_bytes(graphs.scale(2).SerializeToString())
    assert serve(tmp_path / "m").predict("m", [[1.0]]) == [[2.0]]


def random_index(random, shape):
    def entry(size):
        bounds = [None if random.random() < 0.3 else int(random.integers(-8, 9)) for _ in "ab"]
        step = int(random.choice([1, 1, 2, -1, -3]))
        return int(random.integers(-size, size)) if random.random() < 0.3 else slice(*bounds, step)

    before, after = sorted(random.integers(0, len(shape) + 1, 2))
    index = [*map(entry, shape[:before]), ..., *map(entry, shape[after:])]
    index = index if random.random() < 0.6 else index[:before]
    for _ in range(random.integers(0 if index else 1, 3)):
        index.insert(random.integers(len(index) + 1), None)
    return tuple(index)


def strided_slice(index):
    def mask(holds):
        return sum(holds(entry) << i for i, entry in enumerate(index))

    ranges = [each if isinstance(each, slice) else slice(0, 0, 1) for each in index]
    starts = [
        each if isinstance(each, int) else r.start or 0
        for each, r in zip(index, ranges, strict=True)
    ]
    return lone(
        "StridedSlice",
        *("x", starts, [r.stop or 0 for r in ranges], [r.step for r in ranges]),
        begin_mask=mask(lambda each: isinstance(each, slice) and each.start is None),
        end_mask=mask(lambda each: isinstance(each, slice) and each.stop is None),
        ellipsis_mask=mask(lambda each: each is ...),
        new_axis_mask=mask(lambda each: each is None),
        shrink_axis_mask=mask(lambda each: isinstance(each, int)),
    )


def test_strided_slices_are_numpys(tmp_path, serve):
    random, x = np.random.default_rng(0), normal(3, 4, 5, 2)
    indices = [random_index(random, x.shape) for _ in range(120)]
    for i, index in enumerate(indices):
        declared = [x.shape, (None,) * 4, None][i % 3]
        tf.save(tmp_path / f"m{i}", [tf.placeholder("x", declared), *strided_slice(index)])
    server = serve(tmp_path)
    for i, index in enumerate(indices):
        np.testing.assert_array_equal(
            server.infer(f"m{i}", {"x": x})["y"], x[index], str(index), strict=True
        )


def nonsense(random, op, count):
    """A node of any inputs, with all the attributes that some operator reads."""

    def number():
        return int(random.choice([0, 1, 1, 2, 2, 3, -1, -9, 2**31 - 1, -(2**31)]))

    def operand():
        shape = random.choice([0, 1, 2, 2, 4], random.choice([0, 0, 1, 1, 2, 4]))
        numbers = np.reshape([number() for _ in range(np.prod(shape, dtype=int))], shape)
        return "x" if random.random() < 0.3 else numbers.astype(random.choice(["f", "i", "i", "l"]))

    attributes = {name: number() for name in ("axis", "batch_dims", "block_size", "seq_dim")}
    attributes |= {f"{name}_mask": number() for name in ("ellipsis", "new_axis", "shrink_axis")}
    attributes |= {
        name: int(random.integers(1, 4)) for name in ("num", "num_split", "num_partitions", "N")
    }
    attributes |= {name: [1, abs(number()), 2, 1] for name in ("strides", "ksize", "ksizes")}
    attributes["padding"] = str(random.choice(["SAME", "VALID"]))
    shape = [(None, 2, 4, 2), (None, 4), (2,), (), None][random.integers(5)]
    x = tf.placeholder("x", shape, random.choice([tf.F32, tf.F32, tf.I32]))
    return [x, *lone(op, *(operand() for _ in range(count)), **attributes)]


def test_nonsense_loads_or_is_refused(tmp_path):
    """The server must live, and under a sanitizer be silent. $NONSENSE_ROUNDS tries more."""
    rows = []
    for path in sorted((ROOT / "engine/import/tensorflow/ops").glob("*.c")):
        rows += re.findall(r'^    {"(\w+)", \w+, (\d)', path.read_text(), re.MULTILINE)
    assert len(rows) > 150
    for seed in range(int(os.environ.get("NONSENSE_ROUNDS", 2))):
        random, folder = np.random.default_rng(seed), tmp_path / f"round{seed}"
        for op, count in rows:
            tf.save(folder / op, nonsense(random, op, int(count)))
        with Server(folder, "--max-memory-bytes", 500 << 20) as server:
            loaded = int(server.wait_for_log(r"ready, with (\d+) of")[1])
            assert 0 < loaded < len(rows)
