"""TensorFlow's files, written with no TensorFlow. tests/tensorflow has it write its own."""

import json

import numpy as np
import pytest
import tf_cases
from harness import fake_gpus, run
from tf_cases import CASES, W, X
from tf_files import (
    F32,
    Callee,
    Encoded,
    call,
    const,
    function,
    graph,
    node,
    placeholder,
    save,
    saved_model_files,
    shape,
    signature,
    write_files,
)
from wire import message

SAMPLES = [np.array(rows, np.float32) for rows in ([[1, -2, 3, 0.5]], np.eye(3, 4) - 0.4)]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    for name, (case, *_) in CASES.items():
        save(root / name, **case)
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, repository):
    return serve_for_module(repository)


def report_of(path, *flags):
    return json.loads(run("inspect", "--json", path, *flags).stdout)


def refusal(path):
    result = run("inspect", path, status=1)
    return result.stdout + result.stderr


@pytest.mark.parametrize("name", CASES)
def test_a_graph_gives_its_answer(server, repository, name):
    _, answer, merged = CASES[name]
    for x in SAMPLES:
        np.testing.assert_allclose(server.infer(name, {"x": x})["y"], answer(x), 1e-5, 1e-6)
    batching = report_of(repository / name)["batching"]
    assert (batching["mode"] == "merged") == merged, batching["reason"]


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [("masked_lstm", "LSTM", "Loop"), ("mapped", "Loop", "ListPut"), ("training", "graph", "If")],
)
def test_what_a_graph_comes_to(repository, name, present, absent):
    text = run("inspect", repository / name).stdout
    assert f"{present}(" in text
    assert f"{absent}(" not in text


@pytest.mark.parametrize("passes", ["fuse_recurrences", "all"])
def test_the_plain_loop_gives_the_same_as_the_fused_layer(serve, repository, passes):
    server = serve(repository / "masked_lstm", "--set", f"disabled_passes={passes}")
    actual = server.infer("masked_lstm", {"x": SAMPLES[1]})["y"]
    np.testing.assert_allclose(actual, CASES["masked_lstm"][1](SAMPLES[1]), 1e-5, 1e-6)


# ---- Tensors and ports ---------------------------------------------------------------------------


def literal(name, dtype, dims, **data):
    return node(name, "Const", value=Encoded(message(f8=message(dtype, shape(dims), **data))))


def frozen(folder, nodes, functions=()):
    return write_files(folder, {"m.pb": graph(nodes, functions)}) / "m.pb"


def test_the_ways_to_store_a_tensor(serve, tmp_path):
    large = np.arange(2000, dtype=np.float32)
    stored = {
        "short": (literal("short_", 1, (3,), f5=[1.0, 2.0]), [1, 2, 2]),
        "empty": (literal("empty_", 3, (2,)), [0, 0]),
        "long": (literal("long_", 6, (2,), f7=[-1, 2, 3]), [-1, 2]),
        "half": (literal("half_", 19, (1,), f13=[0x3E00]), [1.5]),
        "flags": (literal("flags_", 10, (2,), f11=[0, 1]), [False, True]),
        "texts": (literal("texts_", 7, (2,), f4=b"\2\0ab"), [b"ab", b""]),
        "large": (const("large_", large), large.tolist()),
    }
    nodes = [
        part for k, (made, _) in stored.items() for part in (made, node(k, "Identity", f"{k}_"))
    ]
    server = serve(frozen(tmp_path, [X, *nodes, node("y", "Neg", "x")]))
    outputs = server.infer("m", {"x": SAMPLES[0]})
    assert {key: outputs[key].tolist() for key in stored} == {k: v[1] for k, v in stored.items()}


def test_a_string_variable(serve, tmp_path):
    nodes = [X, node("y", "ReadVariableOp", "words")]
    server = serve(save(tmp_path / "m", nodes, variables={"words": ["a" * 200, "", "é"]}))
    assert server.infer("m", {"x": SAMPLES[0]})["y"].tolist() == [b"a" * 200, b"", "é".encode()]


def test_the_ports_of_a_frozen_graph(serve, tmp_path):
    nodes = [
        X,
        const("two", 2.0),
        node("scale", "PlaceholderWithDefault", "two", dtype=F32, shape=()),
    ]
    nodes += [node("out/y", "Mul", "x", "scale"), const("left_over", 1), node("done", "NoOp")]
    server = serve(frozen(tmp_path, nodes))
    x = SAMPLES[0]
    assert {k: v.tolist() for k, v in server.infer("m", {"x": x}).items()} == {
        "out/y": (2 * x).tolist()
    }
    np.testing.assert_array_equal(
        server.infer("m", {"x": x, "scale": np.float32(5)})["out/y"], 5 * x
    )


@pytest.mark.parametrize("kind", ["KIND_CPU", "KIND_GPU"])
def test_a_frozen_graph_keeps_the_outputs_that_its_config_names(serve, tmp_path, kind):
    """A GPU is checked against a second copy, and a third takes shapes that are not declared."""
    nodes = [placeholder("x", (None, 2)), node("inner", "Neg", "x"), node("last", "Exp", "inner")]
    folder = tmp_path / "repository" / "m"
    write_files(folder / "1", {"model.graphdef": frozen(tmp_path, nodes).read_bytes()})
    (folder / "config.pbtxt").write_text(
        'output { name: "inner" data_type: TYPE_FP32 dims: [-1, -1] }\n'
        f"instance_group {{ kind: {kind} }}"
    )
    server = serve(folder, env=fake_gpus())
    for row in ([1, 2], [1, 2, 3]):
        assert server.predict("m", [row]) == [[-each for each in row]]


def test_a_frozen_graph_s_flag_for_training_is_no_input(tmp_path):
    nodes = [
        X,
        const("no", False),
        node("s", "Switch", "x", "flag"),
        node("y", "Merge", "s", "drop"),
    ]
    nodes += [node("flag", "PlaceholderWithDefault", "no", dtype=np.dtype(bool), shape=())]
    report = report_of(
        frozen(tmp_path, [*nodes, node("drop", "RandomUnheard", "s:1"), node("z", "Neg", "y")])
    )
    assert [port["name"] for port in report["inputs"]] == ["x"]


def test_an_input_with_no_shape_has_the_rank_that_its_use_needs(tmp_path):
    nodes = [placeholder("x", None), const("k", 2.0), const("w", W), node("a", "Mul", "x", "k")]
    report = report_of(frozen(tmp_path, [*nodes, node("y", "MatMul", "a", "w")]))
    assert report["inputs"][0]["shape"] == [-1, -1]


def test_an_input_cuts_the_graph_and_may_have_a_default(serve, tmp_path):
    nodes = [node("far", "Unheard"), node("x", "Identity", "far", T=F32), placeholder("b", ())]
    ports = signature({"x": "x:0", "b": "b:0"}, {"y": "y:0"}, {"b": 10.0})
    server = serve(save(tmp_path / "m", [*nodes, node("y", "AddV2", "x", "b")], {"any": ports}))
    assert server.predict("m", [[1, 2]]) == [[11, 12]]
    assert server.post("/v1/models/m:predict", {"inputs": {"x": 1, "b": 2}}).json() == {
        "outputs": 3
    }


def test_declared_shapes_are_not_enforced(serve, tmp_path):
    save(
        tmp_path / "halves",
        [placeholder("x", (None, 1)), const("k", 0.5), node("y", "Mul", "x", "k")],
    )
    save(tmp_path / "dense", **CASES["dense"][0])
    server = serve(tmp_path)
    assert server.predict("halves", [1, 2, 5]) == [0.5, 1, 2.5]
    assert server.predict("halves", [[1, 2]] * 40) == [[0.5, 1]] * 40
    reply = server.post("/v1/models/dense:predict", {"instances": [[1, 2, 3]]})
    assert reply.status == 400
    assert "input 'x' must be FP32 [?,4], but is FP32 [1,3]" in reply.error


def test_a_request_of_another_shape_is_not_cut_into_rows(serve, tmp_path):
    nodes = [placeholder("x", (None, 2)), node("y", "Softmax", "x")]
    server = serve(save(tmp_path / "m", nodes))
    np.testing.assert_allclose(server.predict("m", [0] * 100), [0.01] * 100, 1e-6)


def wrapped(name, w="w"):
    """Keras 3 gives each signature its own placeholder and wrapper."""
    wrapper = function(name, "a h", [call("c", "inner", "a", "h")], ["c:output:0"])
    nodes = [placeholder(f"{name}_x", (None, 4)), call(f"{name}_y", name, f"{name}_x", w)]
    return nodes, wrapper, signature({"x": f"{name}_x:0"}, {"y": f"{name}_y:0"})


def test_signatures_of_one_function_share_its_weights(serve, tmp_path):
    weights = {"w": np.tile(W, 500), "v": -np.tile(W, 500)}
    models = {"one": ["serving_default"], "two": ["serving_default", "serve"]}
    for model, names in (models | {"other": ["serving_default", "negated"]}).items():
        made = {name: wrapped(name, "v" if name == "negated" else "w") for name in names}
        nodes = [each for parts in made.values() for each in parts[0]]
        functions = [CASES["dense"][0]["functions"][1], *(parts[1] for parts in made.values())]
        save(
            tmp_path / model, nodes, {k: parts[2] for k, parts in made.items()}, functions, weights
        )
    server = serve(tmp_path)
    held = {
        name: server.metric("inferd_model_weight_bytes", model=name) for name in (*models, "other")
    }
    assert held["one"] == held["two"] == held["other"] / 2
    for model, name, sign in (("two", "serve", 1), ("other", "negated", -1)):
        body = {"signature_name": name, "instances": [[1, 0, 0, 0]]}
        reply = server.post(f"/v1/models/{model}:predict", body).json()
        np.testing.assert_allclose(reply["predictions"][0][:4], sign * W[0])


def test_an_unsupported_signature_fails_alone(serve, tmp_path):
    nodes = [X, node("y", "Neg", "x"), node("z", "Unheard", "x"), node("w", "Abs", "x")]
    ends = {"serving_default": "y", "odd": "z", "odd_too": "z", "size": "w"}
    save(tmp_path / "m", nodes, {k: signature({"x": "x:0"}, {"y": v}) for k, v in ends.items()})
    server = serve(tmp_path / "m")
    replies = {
        name: server.post("/v1/models/m:predict", {"signature_name": name, "inputs": [[2] * 4]})
        for name in ends
    }
    assert replies["serving_default"].json() == {"outputs": [[-2] * 4]}
    assert replies["size"].json() == {"outputs": [[2] * 4]}
    for name in ("odd", "odd_too"):
        assert replies[name].status == 400
        assert f"signature '{name}' is not served: Unheard node 'z'" in replies[name].error
    assert "signature 'odd' is not served: Unheard node 'z'" in server.log
    assert "signature 'odd' is not served" in run("inspect", tmp_path / "m").stdout
    listed = server.get("/v1/models/m/metadata").json()["metadata"]["signature_def"]
    assert set(listed["signature_def"]) == set(ends)
    assert (
        "Unheard node" in run("inspect", tmp_path / "m", "--set", "signature=odd", status=1).stdout
    )


def test_a_signature_that_writes_state_refuses_those_that_would_read_it(tmp_path):
    nodes = [X, node("y", "Neg", "x"), node("z", "AssignAdd", "x", "x")]
    ends = {"serving_default": "y", "add": "z"}
    save(tmp_path / "m", nodes, {k: signature({"x": "x:0"}, {"y": v}) for k, v in ends.items()})
    assert "it writes state" in run("inspect", tmp_path / "m", status=1).stdout


def test_an_assertion_refuses_only_its_own_request(serve, tmp_path):
    nodes = [X, const("top", 9.0), const("axes", [0, 1]), node("less", "Less", "x", "top")]
    nodes += [node("all", "All", "less", "axes"), const("why", "too bright")]
    nodes += [node("check", "Assert", "all", "why"), node("y", "Neg", "x", "^check")]
    server = serve(save(tmp_path / "m", nodes))
    assert server.predict("m", [[1, 2, 3, 4]]) == [[-1, -2, -3, -4]]
    assert "too bright" in server.try_infer("m", {"x": SAMPLES[0] * 4}).error
    assert report_of(tmp_path / "m")["batching"]["mode"] == "merged"


def test_numbers_are_checked_though_nothing_reads_the_result(serve, tmp_path):
    nodes = [X, node("check", "CheckNumerics", "x", message="odd"), node("y", "Neg", "x", "^check")]
    server = serve(save(tmp_path / "m", nodes))
    assert server.predict("m", [[1, 2, 3, 4]]) == [[-1, -2, -3, -4]]
    assert "must be finite: odd" in server.try_infer("m", {"x": SAMPLES[0] * np.inf}).error


def test_a_batch_function_is_a_call(serve, tmp_path):
    body = function("f", "a", [node("n", "Neg", "a")], ["n:y:0"])
    nodes = [X, node("y", "BatchFunction", "x", f=Callee("f"), Tout=[F32], max_batch_size=8)]
    server = serve(save(tmp_path / "m", nodes, functions=[body]))
    assert server.predict("m", [[1, 2, 3, 4]]) == [[-1, -2, -3, -4]]


@pytest.mark.parametrize("text", [b"maybe\r\nyes\r\nno\r\n", b"\xef\xbb\xbfno\nyes", b"yes\nno\n"])
def test_a_vocabulary_as_editors_save_it(serve, tmp_path, text):
    server = serve(save(tmp_path / "m", **tf_cases.table_of_a_file(text)))
    words = text.decode("utf-8-sig").split()
    assert server.predict("m", [[1, 0, 0, 0]])[0][:2] == [words.index("yes"), words.index("no")]


def test_a_vocabulary_in_columns(serve, tmp_path):
    columns = {"key_index": 1, "value_index": 0, "delimiter": ",", "vocab_size": 2}
    server = serve(save(tmp_path / "m", **tf_cases.table_of_a_file(b"5,no\n9,yes\nx", **columns)))
    assert server.predict("m", [[1, 0, 0, 0]]) == [[9, 5, 5, 5]]


def seeded(y):
    """Keras 3's recurrent dropout advances a seed, and then does not use what it drew."""
    nodes = [node("seed", "VarHandleOp", shared_name="a/seed_generator_state")]
    nodes += [node("now", "ReadVariableOp", "seed"), node("next", "AddV2", "now", "now")]
    nodes += [node("set", "AssignVariableOp", "seed", "next"), node("y", "Neg", y, "^set")]
    return {"nodes": [X, *nodes]}


def test_a_seed_that_no_output_depends_on_may_be_written(serve, tmp_path):
    assert serve(save(tmp_path / "m", **seeded("x"))).predict("m", [[1] * 4]) == [[-1] * 4]


# ---- Bad input -----------------------------------------------------------------------------------


def test_one_load_lists_every_unsupported_operator(tmp_path):
    sides = [
        function(name, "a", [node("n", f"In{name}", "a")], ["n:y:0"])
        for name in ("twice", "thrice")
    ]
    body = [node("p", "InLoop", "h")]
    case = tf_cases.loop(
        "h", ["chosen"], body, ["p:y:0"], [const("n", 2), node("y", "Last", "loop:2")]
    )
    nodes = [node("a", "First", "x"), node("b", "Neg", "a"), node("c", "Second", "b")]
    nodes += [node("chosen", "If", "c", "x", **tf_cases.BRANCHES), node("z", "Elsewhere", "x")]
    ports = {name: signature({"x": "x:0"}, {"y": f"{name}:0"}) for name in "yz"}
    said = refusal(save(tmp_path, case["nodes"] + nodes, ports, case["functions"] + sides))
    for op in ("First", "Second", "Intwice", "Inthrice", "InLoop", "Last", "Elsewhere"):
        assert said.count(f"{op} node") == 1, said
    assert "uses 7 things" in said


def doubling(depth):
    """Each function calls the next twice."""
    nodes = lambda i: [call("p", f"f{i + 1}", "a"), call("q", f"f{i + 1}", "p:output:0")]  # noqa: E731
    functions = [function(f"f{i}", "a", nodes(i), ["q:output:0"]) for i in range(depth)]
    return {
        "nodes": [X, call("y", "f0", "x")],
        "functions": [*functions, function(f"f{depth}", "a", [], ["a"])],
    }


def only(*nodes, **more):
    return {"nodes": [X, *nodes]} | more


def in_function(op):
    body = function("f", "a h", [node("set", op, "h", "a")], ["a"], ["set"])
    return only(call("y", "f", "x", "w"), functions=[body], variables={"w": W})


def with_path(path):
    fill = node(
        "fill", "InitializeTableFromTextFileV2", "table", "path", key_index=-2, value_index=-1
    )
    return tf_cases.lookup([const("path", path), fill])


def cut(pieces):
    return tf_cases.sliced() | {"slices": {"w": pieces}}


FOREVER = function("f", "a", [call("again", "f", "a")], ["again:output:0"])
REFUSED = {
    "AssignVariableOp node 'set': it writes state": in_function("AssignVariableOp"),
    "AssignAddVariableOp node 'set': it writes state": in_function("AssignAddVariableOp"),
    "random generator whose state": seeded("next"),
    "ReadFile node 'y': it reads or writes files": only(node("y", "ReadFile", "x")),
    "WriteFile node 'i': it reads": only(node("y", "Neg", "x"), node("i", "WriteFile"), init="i"),
    "RestoreV2 node 'y': it reads files": only(node("y", "RestoreV2", "x", "x", "x", dtypes=[F32])),
    "EagerPyFunc node 'y': it calls Python": only(node("y", "EagerPyFunc", "x")),
    "'../words.txt', which is not one of the model's assets": with_path("../words.txt"),
    "'assets/../words.txt', which is not one": tf_cases.table_of_a_file(name="../words.txt"),
    "words.txt: it is empty": tf_cases.table_of_a_file(b"a\n\nb\n"),
    "end in CR alone": tf_cases.table_of_a_file(b"a\rb\r"),
    "it repeats the key of line 1": tf_cases.table_of_a_file(b"a\nb\na\n"),
    "'x' is not INT64": tf_cases.table_of_a_file(b"a\tx\n", key_index=0, value_index=1),
    "nested over 64 deep": only(call("y", "f", "x"), functions=[FOREVER]),
    "expands to too many nodes": doubling(40),
    "depends on itself": only(node("y", "Neg", "z"), node("z", "Neg", "y")),
    "'z' is used, but no node makes it": only(node("y", "Neg", "z")),
    "the file has no function 'f'": only(call("y", "f", "x")),
    "the placeholder 'p', which is no input": only(placeholder("p", ()), node("y", "Neg", "p")),
    "the variable 'v' is never given a value": only(node("v", "VariableV2"), node("y", "Neg", "v")),
    "has 3 bytes": only(literal("y", 1, (1,), f4=b"abc")),
    "the type complex64": only(literal("y", 8, (1,))),
    "Neg node 'y': it is given complex numbers": only(
        node("z", "Complex", "x", "x"), node("y", "Neg", "z")
    ),
    "the Exit node 'y' ends no loop": only(node("y", "Exit", "x")),
    "its slices do not cover it": cut([[(0, 3), (0, 4)]]),
    "its slices overlap": cut([[(0, 3), (0, 4)], [(2, 1), (0, 4)]]),
    'no graph that is tagged "serve"': only(node("y", "Neg", "x"), tags=["train"]),
    "sparse or ragged": only(signatures={"s": signature({"x": "x:0"}, {"y": ""})}),
    "has no signature": only(signatures={"__saved_model_init_op": signature({}, {})}),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_says_why(tmp_path, reason):
    assert reason in refusal(save(tmp_path / "m", **REFUSED[reason]))


def test_an_asset_may_not_be_a_link_to_elsewhere(tmp_path):
    folder = save(tmp_path / "m", **tf_cases.table_of_a_file())
    (folder / "assets/words.txt").rename(tmp_path / "secret")
    (folder / "assets/words.txt").symlink_to(tmp_path / "secret")
    assert "outside the model's folder" in refusal(folder)


def test_what_no_signature_uses_may_be_unsupported_at_init(tmp_path):
    fill = [node("other", "HashTableV2"), node("odd", "Unheard", "other")]
    report = report_of(save(tmp_path, [X, *fill, node("y", "Neg", "x")], init="odd"))
    assert [port["name"] for port in report["outputs"]] == ["y"]


SHARD, INDEX = "variables/variables.data-00000-of-00001", "variables/variables.index"


def flipped(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("file", "damage", "reason"),
    [
        (SHARD, flipped(9), "variable 'shared_w', saved as 'saved/w/VALUE': its bytes in"),
        (SHARD, flipped(70), "variable 'shared_unread', saved as 'saved/unread/VALUE': its bytes"),
        (SHARD, lambda data: data[:30], "which is cut off"),
        (INDEX, flipped(20), "a block has the wrong checksum"),
        (INDEX, lambda data: data[:-1], "variables.index, so copy it again: it is cut off"),
        (INDEX, lambda data: b"version https://git-lfs", "a Git LFS pointer"),
        ("saved_model.pb", lambda data: data[:-9], "is not a SavedModel: it is cut off"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_damaged_file_is_named(tmp_path, file, damage, reason):
    files = saved_model_files(**CASES["dense"][0] | {"variables": {"w": W, "unread": W}})
    assert reason in refusal(write_files(tmp_path, files | {file: damage(files[file])}))


def test_a_long_chain_takes_no_stack(tmp_path):
    nodes = [node(f"n{i + 1}", "Identity", f"n{i}") for i in range(30000)]
    path = frozen(tmp_path, [node("y", "Neg", "n30000"), *nodes[::-1], placeholder("n0", (1,))])
    assert [each["op"] for each in report_of(path)["nodes"]] == ["Neg"]
