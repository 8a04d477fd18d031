"""A SavedModel that parses tf.Examples: :classify, :regress, its metadata and its warm-up file."""

import base64
import re
import struct

import harness
import numpy as np
import pytest
from differential import load_error
from tf_files import F32, I64, STRING, checksum, const, node, placeholder, save, signature
from wire import message

WARM_UP = "assets.extra/tf_serving_warmup_requests"


def empty(dtype):
    return np.zeros(0, dtype)


def write_model(folder, has_unsupported=False):
    """y = x[0] + 10 x[1] + n, where n is 100 unless it is given. The classes are the two words."""
    nodes = [
        placeholder("examples", (None,), STRING),
        const("none", empty(STRING)),
        const("keys", ["x", "n", "words"]),
        const("no_x", empty(F32)),
        const("n", np.int64([100])),
        const("words", ["low", "high"]),
        node(
            "parsed",
            "ParseExampleV2",
            *["examples", "none", "none", "keys", "none", "no_x", "n", "words"],
            Tdense=[F32, I64, STRING],
            dense_shapes=[(2,), (1,), (2,)],
        ),
        const("weights", [[1.0], [10.0]]),
        node("sum", "MatMul", "parsed:0", "weights"),
        node("offset", "Cast", "parsed:1", DstT=F32),
        node("y", "AddV2", "sum", "offset"),
    ]
    outputs = {
        "serving_default": {"scores": "parsed:0", "classes": "parsed:2"},
        "scores": {"scores": "parsed:0"},
        "classes": {"classes": "parsed:2"},
        "regress": {"outputs": "y:0"},
        "wide": {"outputs": "parsed:0"},
    }
    if has_unsupported:
        nodes.append(node("odd", "Unheard", "y"))
        outputs["regress"] = {"outputs": "odd:0"}
    named = {name: signature({"inputs": "examples:0"}, ports) for name, ports in outputs.items()}
    return save(folder, nodes, named)


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve_for_module):
    return serve_for_module(write_model(tmp_path_factory.mktemp("examples") / "m"))


def ask(server, verb, name, examples, query="", **more):
    body = {"examples": examples, "signature_name": name, **more}
    return server.post(f"/v1/models/m:{verb}{query}", body)


def test_regress_takes_defaults_and_a_context(server):
    examples = [{"x": [1.0, 2.0]}, {"x": [0.5, 1e1], "n": -3}, {"n": [True], "unused": []}]
    reply = ask(server, "regress", "regress", examples, context={"x": [3.0, 4.0]})
    assert reply.json() == {"results": [121.0, 97.5, 44.0]}


@pytest.mark.parametrize("name", ["", "classes"])
def test_the_predict_command_prints_the_models_own_classes(server, tmp_path, name):
    body = tmp_path / "body.json"
    body.write_text(f'{{"examples": [{{"x": [1.0, 7.0]}}], "signature_name": "{name}"}}')
    printed = harness.run("predict", write_model(tmp_path / "m"), body, "--verb=classify").stdout
    assert printed.encode() == server.post("/v1/models/m:classify", body.read_bytes()).body


def test_classify_gives_the_models_own_results_unsorted(server):
    words = ["é", {"b64": base64.b64encode(b"two").decode()}]
    examples = [{"x": [1.0, 7.0]}, {"x": [2.0, -1.0], "words": words}]
    expected = {
        "": [[["low", 1], ["high", 7]], [["é", 2], ["two", -1]]],
        "scores": [[["", 1], ["", 7]], [["", 2], ["", -1]]],
        "classes": [[["low", 0], ["high", 0]], [["é", 0], ["two", 0]]],
    }
    for name, results in expected.items():
        assert ask(server, "classify", name, examples).json() == {"results": results}


GOOD = {"x": [1.0, 2.0]}


@pytest.mark.parametrize(
    ("verb", "name", "examples", "words"),
    [
        ("regress", "regress", [], "'examples' is empty"),
        ("regress", "regress", [GOOD, {}], "'x' of example 1 is missing"),
        ("regress", "regress", [{"x": [1, 2]}], "write 1.0 rather than 1"),
        ("regress", "regress", [{"x": 1.0}], "has 1 values, but must have 2"),
        ("regress", "regress", [{"x": [[1.0, 2.0]]}], "example 0: feature 'x': it must be a value"),
        ("regress", "regress", [{"x": [1.0, "a"]}], "feature 'x'"),
        ("regress", "regress", [{**GOOD, "n": 2**63}], "feature 'n'"),
        ("regress", "regress", [7], "must be an object"),
        ("regress", "wide", [GOOD], "has the shape [1,2], where [1,1] was expected"),
        ("regress", "scores", [GOOD], "signature 'scores' cannot regress"),
        ("classify", "regress", [GOOD], "signature 'regress' cannot classify"),
        ("classify", "regres", [GOOD], "regress"),
    ],
)
def test_a_wrong_request_is_told_why(server, verb, name, examples, words):
    reply = ask(server, verb, name, examples)
    assert reply.status == 400 and words in reply.error, reply.body


def test_what_would_change_the_answer_is_not_ignored(server):
    assert "top_k" in ask(server, "classify", "", [GOOD], "?top_k=1").error
    assert "contxt" in ask(server, "classify", "", [GOOD], contxt={}).error


def test_a_bad_example_harms_no_request_that_it_is_merged_with(server):
    assert server.get("/v2/models/m/config").json()["max_batch_size"] > 1

    def send(i):
        reply = ask(server, "regress", "regress", [{"x": [float(i), 0.0]} if i % 3 else {}])
        assert reply.json() == {"results": [i + 100]} if i % 3 else reply.status == 400

    harness.in_parallel(send, range(24))


def serialized(*x):
    floats = message(None, message(struct.pack(f"<{len(x)}f", *x)))
    return message(message(message("x", floats)))


def test_predict_takes_them_serialized(server):
    def predict(example):
        rows = [{"b64": base64.b64encode(example).decode()}]
        return server.post("/v1/models/m:predict", {"signature_name": "regress", "instances": rows})

    assert predict(serialized(1, 2)).json() == {"predictions": [[121.0]]}
    assert "not a serialized tf.Example" in predict(serialized(1, 2)[:-1]).error


def test_metadata_is_what_the_file_declares(server):
    reply = server.get("/v1/models/m/metadata").json()
    assert list(reply) == ["model_spec", "metadata"]
    unknown = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [], "unknown_rank": True}}
    assert reply["metadata"]["signature_def"]["signature_def"]["regress"] == {
        "inputs": {"inputs": {**unknown, "name": "examples:0"}},
        "outputs": {"outputs": {**unknown, "name": "y:0"}},
        "method_name": "tensorflow/serving/predict",
        "defaults": {},
    }


# ---- The warm-up file ----------------------------------------------------------------------------


def record(log):
    size = struct.pack("<Q", len(log))
    return size + checksum(size) + log + checksum(log)


def logs(example):
    """Classify, Regress, MultiInference and Predict. The model's name in them does not count."""
    spec, examples = message("other", f3="regress"), message(message(example))
    task = message(spec, "tensorflow/serving/regress")
    strings = message(7, message(f2=message(1)), f8=example)
    requests = {
        "f2": message(message("other"), examples),
        "f3": message(spec, examples),
        "f4": message(task, examples),
        "f6": message(spec, message("inputs", strings)),
    }
    return [record(message(**{key: message(request)})) for key, request in requests.items()]


def test_every_kind_of_record_is_replayed_and_one_that_fails_stops_the_load(tmp_path, serve):
    good = b"".join(logs(serialized(1, 2)))
    files = {f"bad_{i}": good + log for i, log in enumerate(logs(serialized(1)))}
    reasons = dict.fromkeys(files, "record 5: the request was refused: .*must have 2")
    for name, data, reason in [
        ("good", good, "^$"),
        ("empty", b"", "^$"),
        ("cut", good[:-3], "record 4: it is cut off"),
        ("changed", good.replace(b"other", b"Other"), "record 1: its checksum is wrong"),
        ("foreign", record(serialized(1, 2)), "record 1: it is no PredictionLog"),
        ("long", good * 251, "has over 1000 records"),
    ]:
        files[name], reasons[name] = data, reason
    for name, data in files.items():
        path = write_model(tmp_path / name / "1") / WARM_UP
        path.parent.mkdir()
        path.write_bytes(data)
    server = serve(tmp_path, "--poll-ms", "50")
    for name, reason in reasons.items():
        assert re.search(reason, load_error(server, name)), name

    (tmp_path / "cut" / "1" / WARM_UP).write_bytes(good)  # the copy ends
    harness.wait_for(lambda: server.get("/v2/models/cut/ready").status == 200)


def test_records_for_a_signature_that_is_not_served_are_skipped(tmp_path, serve):
    for name, example in ("good", serialized(1, 2)), ("bad", serialized(1)):
        path = write_model(tmp_path / name / "1", has_unsupported=True) / WARM_UP
        path.parent.mkdir()
        path.write_bytes(b"".join(reversed(logs(example))))
    server = serve(tmp_path)
    assert load_error(server, "good") == ""
    assert "record 4: the request was refused" in load_error(server, "bad")
    assert "skipped 3 of its records" in server.log
    body = {"examples": [{"x": [1.0, 2.0]}], "signature_name": "regress"}
    for verb in "classify", "regress":
        assert "'regress' is not served" in server.post(f"/v1/models/good:{verb}", body).error
