"""String tensors in operators, constants and batches, against ONNX Runtime."""

import graphs
import numpy as np
import pytest
from differential import assert_close, case, load_error, trial_server, trials  # noqa: F401
from harness import as_bytes, fake_gpus, in_parallel, run
from onnx import TensorProto, helper

STEMS = ["", "a", "naïve", "猫", "longer than any element is wide", "a b"]


def words(*shape, start=0):
    numbers = range(start, start + int(np.prod(shape)))
    items = [STEMS[n % len(STEMS)] + str(n) * (n % 4 > 0) for n in numbers]
    return np.array(items, object).reshape(shape)


def ints(*values):
    return np.int64(values)


X, ROW, ONE = words(3, 4), words(4, start=5), np.array("?", object)
LARGE = words(40, 50)  # too many elements for the planner to work out
BLOCKS = words(1, 4, 2, 2)
CASES = [
    case("Identity", X),
    case("Shape", X),
    case("Size", X),
    case("Reshape", X, ints(2, -1)),
    case("Flatten", words(2, 3, 2)),
    case("Squeeze", words(1, 3), ints(0)),
    case("Unsqueeze", X, ints(1)),
    *(case("Transpose", x) for x in (X, LARGE, words(0, 2))),
    *(case("Gather", x, ints(2, -1, 0), axis=1) for x in (X, LARGE)),
    # ONNX Runtime copies only the first string of each row.
    case("Gather", X, ints(2, -1, 0), expected=[X[[2, -1, 0]]]),
    case("Gather", X, ints(3), refused="index 3"),
    case("GatherElements", X, np.int64([[0, 2, 1, 0]])),
    case("GatherND", X, np.int64([[0, 1], [2, 3]])),
    case("ScatterElements", X, np.int64([[0, 2, 1, 0]]), ROW[None]),
    case("ScatterND", X, np.int64([[1]]), ROW[None]),
    case("ScatterND", X, np.int64([[1]]), ROW[None], reduction="max", refused="STRING"),
    *(case("Concat", x, x[::-1], axis=axis) for x in (X, LARGE) for axis in (0, 1)),
    case("Split", X, ints(1, 3), axis=1, outputs=2),
    *(case("Slice", x, ints(-1), ints(0), ints(1), ints(-2)) for x in (X, LARGE)),
    case("Tile", X, ints(2, 3)),
    *(case("Expand", x, ints(2, 3, 4)) for x in (ROW, ONE)),
    case("Where", np.bool_([[1], [0], [1]]), X, ROW),
    case("Compress", X, np.bool_([1, 0, 1]), axis=0),
    case("ReverseSequence", X, ints(3, 1, 2, 3)),
    case("OneHot", ints(1, 0), np.int64(3), words(2, start=1)),
    *(case("Equal", X, other) for other in (words(3, 4, start=12), words(4), X[1, 1:2], X)),
    # ONNX Runtime has no kernel of these for strings.
    case("Pad", ROW, ints(1, 2), expected=[np.array(["", *ROW, "", ""], object)]),
    case("Pad", ROW, ints(1, 0), ONE, expected=[np.array(["?", *ROW], object)]),
    case("Pad", X, ints(1, 2, 0, 1), mode="edge", expected=[np.pad(X, [(1, 0), (2, 1)], "edge")]),
    case("CenterCropPad", ROW, ints(6), expected=[np.array(["", *ROW, ""], object)]),
    case("Trilu", X, expected=[np.where(np.triu(np.ones(X.shape, bool)), X, "")]),
    case(
        "DepthToSpace",
        BLOCKS,
        blocksize=2,
        expected=[BLOCKS.reshape(2, 2, 2, 2).transpose(2, 0, 3, 1).reshape(1, 1, 4, 4)],
    ),
    *(case(op, X, refused=f"{op} node.*STRING") for op in ("Unique", "NonZero", "ReduceMax")),
    case("Less", X, X, refused="Less node.*STRING"),
    case("Cast", X, to=1, refused="Cast node.*STRING"),
    case("Cast", ints(1), to=8, refused="Cast node.*STRING"),
    case("CastLike", ints(1), X, refused="CastLike node.*STRING"),
    case("StringConcat", X, X, refused="StringConcat node.*not supported"),
]


@pytest.mark.parametrize("trial", trials(CASES), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)


def model(body, **weights):
    return graphs.model(f"(string[N,W] x) => (string[?,?] y) {{ {body} }}", opset=19, **weights)


GRAPHS = {
    "constants": model(
        """a = Constant<value_strings=["p", ""]>()  b = Constant<value_string="q">()
        c = Unsqueeze(b, zero)  d = Concat<axis=0>(a, c, w)  e = Unsqueeze(d, zero)
        y = Concat<axis=0>(e, x)""",
        w=words(1, start=2),
        zero=[0],
    ),
    "constant_output": model("y = Transpose(w)", w=X),
    "alike_constants": model(
        "a = Equal(x, p)  b = Equal(x, q)  c = Where(a, q, x)  y = Where(b, p, c)",
        p=np.array("a1", object),
        q=np.array("猫3", object),
    ),
    "shaped_by_text": model(
        """a = Equal(x, p)  b = Cast<to=7>(a)  c = ReduceSum<keepdims=0>(b)  d = Add(c, ones)
        y = Tile(x, d)""",
        p=np.array("a1", object),
        ones=[1, 1],
    ),
    "sequence": model(
        """s = SplitToSequence(x)  first = SequenceAt(s, zero)  e = SequenceEmpty<dtype=8>()
        t = SequenceInsert(e, first)  u = SequenceInsert(s, first)
        a = ConcatFromSequence<axis=0>(t)
        b = ConcatFromSequence<axis=0>(u)  y = Concat<axis=0>(a, b)""",
        zero=np.int64(0),
    ),
    "branch": model(
        """a = Gather(x, zero)  b = Gather(a, zero)  c = Equal(b, p)
        y = If<then_branch = t() => (string[?,?] r) { r = Transpose(x) },
               else_branch = e() => (string[?,?] s) { s = Identity(w) }>(c)""",
        zero=np.int64(0),
        p=np.array("", object),
        w=X,
    ),
    "scan": model(
        """y = Scan<num_scan_inputs=1, scan_input_directions=[1],
                    body = b(string[?] r) => (string[?] s) { s = Concat<axis=0>(r, r) }>(x)"""
    ),
}

LOOP = model(
    """z, y = Loop<body = b(int64 i, bool c, string[?,?] v)
            => (bool d, string[?,?] u, string[?] r)
            { d = Identity(c)  u = Concat<axis=0>(v, x)  r = Gather(u, i) }>(three, yes, x)""",
    three=np.int64(3),
    yes=np.bool_(True),
)
ECHO = model("y = Concat<axis=1>(x, x)")
MASKED = graphs.model(
    """(string[N,T] x, bool[N,T] mask) => (string[N,T] y, int64[N] hits) {
        y = Where(mask, x, p)  same = Equal(x, p)  kept = And(same, mask)  n = Cast<to=7>(kept)
        hits = ReduceSum<keepdims=0>(n, one) }""",
    opset=19,
    p=np.array("", object),
    one=[1],
)


def padded(**padding):
    padding = {"mask": "mask", "values": {}, **padding}
    return {"batching": {"max_size": 4, "max_wait_us": 10**7, "padding": padding}}


def with_tensor(**fields):
    proto = model("y = Identity(w)")
    proto.graph.initializer.add(name="w", data_type=TensorProto.STRING, **fields)
    return proto


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, proto in GRAPHS.items():
        graphs.save(root, name, proto)
    graphs.save(root, "loop", LOOP)
    graphs.save(root, "merged", ECHO, config={"batching": {"max_size": 6, "max_wait_us": 10**7}})
    graphs.save(root, "split", ECHO, config={"batching": {"max_size": 2}})
    graphs.save(root, "padded", MASKED, config=padded(values={"x": ""}))
    graphs.save(root, "pad_number", MASKED, config=padded(values={"x": 1}))
    graphs.save(root, "pad_word", MASKED, config=padded(values={"x": "[PAD]"}))
    graphs.save(root, "string_mask", MASKED, config=padded(mask="x"))
    unmasked = graphs.model(
        "(string[N,T] x, bool[N,T] mask) => (string[N] y) { y = Gather<axis=1>(x, last) }",
        last=np.int64(-1),
    )
    graphs.save(root, "unmasked", unmasked, config=padded())
    graphs.save(root, "short", with_tensor(dims=[1, 2], string_data=[b"a"]))
    graphs.save(root, "raw", with_tensor(dims=[1, 1], raw_data=b"\1" * 16))
    odd = with_tensor(dims=[1, 2], string_data=[b"a\0b", b"\xff"])
    odd.graph.node.append(helper.make_node("Constant", [], ["z"], value_strings=[b"\0c", b""]))
    odd.graph.output.append(helper.make_empty_tensor_value_info("z"))
    graphs.save(root, "odd", odd)
    repeat = model("y = Tile(x, times)", times=[1, 1000])
    graphs.save(root, "repeat", repeat, config={"memory_limit_bytes": "1M"})
    initial = graphs.model(
        "(string[N] x, string[1] w) => (string[?] y) { y = Concat<axis=0>(x, w) }",
        w=np.array(["usual"], object),
    )
    graphs.save(root, "initial", initial, config={"overridable": ["w"]})
    return serve_for_module(root)


def check(outputs, proto, inputs):
    for name, expected in graphs.reference(proto)(inputs).items():
        assert_close(outputs[name], expected, 0, 0)


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(server, name):
    """Requests of one shape share a plan, which must keep nothing of the first."""
    for x in (X, words(3, 4, start=7), X):
        check(server.infer(name, {"x": x}), GRAPHS[name], {"x": x})


def test_loop(server):
    """ONNX Runtime aborts on this one."""
    assert_close(server.infer("loop", {"x": X[:2]})["y"], X[[0, 1, 0]], 0, 0)


def test_constants_keep_every_byte(server):
    outputs = server.infer("odd", {"x": X})
    assert outputs["y"].tolist() == [[b"a\0b", b"\xff"]] and outputs["z"].tolist() == [b"\0c", b""]


def test_an_initializer_may_be_overridden(server):
    assert server.infer("initial", {"x": ONE[None]})["y"].tolist() == [b"?", b"usual"]
    assert server.infer("initial", {"x": ONE[None], "w": ONE[None]})["y"].tolist() == [b"?"] * 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("short", "1 elements in string_data"),
        ("raw", "0 elements in string_data"),
        ("pad_number", 'padded with ""'),
        ("pad_word", 'padded with ""'),
        ("string_mask", "not strings"),
        ("unmasked", "padding changes output 'y'"),
    ],
)
def test_refused_at_load(server, name, cause):
    assert cause in load_error(server, name)


def check_together(server, name, proto, requests):
    answers = in_parallel(lambda inputs: server.infer(name, inputs), requests)
    for inputs, outputs in zip(requests, answers, strict=True):
        check(outputs, proto, inputs)
    return server.get(f"/v2/models/{name}/stats").json()["model_stats"][0]["execution_count"]


def test_merged_batch(server):
    requests = [{"x": words(rows, 3, start=100 * rows)} for rows in (1, 2, 3)]
    assert check_together(server, "merged", ECHO, requests) == 1


def test_split_request(server):
    assert check_together(server, "split", ECHO, [{"x": words(7, 3)}]) == 4


def test_padded_batch(server):
    requests = [{"x": words(1, n, start=n), "mask": np.ones((1, n), bool)} for n in (1, 2, 5, 9)]
    assert check_together(server, "padded", MASKED, requests) == 1


def test_repeated_strings_count_against_the_limit(server):
    assert server.infer("repeat", {"x": as_bytes([["a" * 100]])})["y"].shape == (1, 1000)
    reply = server.try_infer("repeat", {"x": as_bytes([["a" * 2000]])})
    assert reply.status == 413 and "memory_limit_bytes" in reply.error


def test_strings_stay_on_the_cpu(serve, tmp_path):
    folder = graphs.save(tmp_path, "m", MASKED, config={"devices": ["gpu:0"]})
    inputs = {"x": X, "mask": X != "a1"}
    server = serve(folder, env=fake_gpus())
    check(server.infer("m", inputs), MASKED, inputs)
    body = {"inputs": {name: array.tolist() for name, array in inputs.items()}}
    steps = server.post("/v1/models/m:profile", body).json()["steps"]
    devices = {step["op"]: step["device"][:3] for step in steps}
    assert (devices["Where"], devices["Equal"], devices["And"]) == ("cpu", "cpu", "gpu")


def test_commands_make_up_strings(tmp_path):
    folder = graphs.save(tmp_path, "m", GRAPHS["alike_constants"])
    assert "BYTES" in run("inspect", folder).stdout
    assert "Where" in run("bench", folder, "--requests", 2, "--profile").stdout
