"""TensorFlow Serving's REST API."""

import gzip
import json
import math
import re

import numpy as np
import pytest
from graphs import mlp, model, reference, save, scale
from harness import DATATYPES

MLP = mlp(4, 8, 3)
ONNX_TYPES = {"FP16": "float16", "FP32": "float", "FP64": "double"}


def identity(kind, shape="N"):
    return model(f"({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}")


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "mlp", MLP, labels=["ant", "bée", 'c"at'], config={"classify": {"top_k": 2}})
    pair = """(float[N,2] left, int64[N] right) => (float[N,2] twice, int64[N] negated)
        { twice = Add(left, left) negated = Neg(right) }"""
    save(root, "pair", model(pair))
    save(root, "sum", model("(float[N,1] a, float[N,1] b) => (float[N,1] y) { y = Add(a, b) }"))
    save(root, "total", model("(float[N,2] x) => (float y) { y = ReduceSum<keepdims=0>(x) }"))
    save(root, "soft", model("(float[N,W] x) => (float[N,W] y) { y = Softmax(x) }"))
    save(root, "nchw", identity("float", "N,3,2,5"))
    save(root, "nhwc", identity("float", "N,2,5,3"))
    save(root, "a b", scale(2))
    save(root, "broken", b"not a model")
    config = {"version_policy": "all", "version_labels": {"stable": 1}}
    for version in (1, 2):
        save(root, "scale", scale(version), version, config)
    for name in DATATYPES:
        save(root, name, identity(ONNX_TYPES.get(name, name.lower())))
    return serve_for_module(root)


def call(server, target, body, status=200, headers=None):
    reply = server.post(f"/v1/models/{target}", body, headers)
    assert reply.status == status, reply.body
    assert reply.headers["Content-Type"] == "application/json"
    return reply.json() if status == 200 else reply.error


def test_rows_and_columns_agree_with_onnx_runtime(server):
    x = np.random.default_rng(0).normal(size=(5, 4)).astype("f")
    expected = reference(MLP)({"x": x})["y"]
    for body, key in [
        ({"instances": x.tolist()}, "predictions"),
        ({"instances": [{"x": row} for row in x.tolist()]}, "predictions"),
        ({"inputs": x.tolist(), "signature_name": "serving_default"}, "outputs"),
        ({"other": [{"a": None}], "inputs": {"unused": 1, "x": x.tolist()}}, "outputs"),
    ]:
        reply = call(server, "mlp:predict", body)
        assert list(reply) == [key]
        np.testing.assert_allclose(reply[key], expected, rtol=1e-5, atol=1e-6)


def test_several_inputs_and_outputs_go_by_name(server):
    rows = [{"left": [1, 2], "right": 3}, {"right": 4, "left": [5, 6]}]
    assert server.predict("pair", rows) == [
        {"twice": [2, 4], "negated": -3},
        {"twice": [10, 12], "negated": -4},
    ]
    columns = {"inputs": {"right": [3], "left": [[1, 2]]}}
    assert call(server, "pair:predict", columns) == {
        "outputs": {"twice": [[2, 4]], "negated": [-3]}
    }


def test_an_output_without_rows(server):
    assert call(server, "total:predict", {"inputs": [[1, 2], [3, 4]]}) == {"outputs": 10}
    assert server.predict("total", [[1, 2]]) == [3]
    assert "use 'inputs'" in call(server, "total:predict", {"instances": [[1, 2], [3, 4]]}, 400)


def test_versions_and_labels(server):
    assert server.predict("scale", [[1]]) == [[2]]
    assert server.predict("scale/versions/1", [[1]]) == [[1]]
    assert server.predict("scale/labels/stable", [[1]]) == [[1]]
    assert server.predict("a%20b", [[1]]) == [[2]]
    body = {"instances": [[1]]}
    call(server, "scale/versions/3:predict", body, 404)
    call(server, "scale/versions/99999999999999999999999:predict", body, 404)
    call(server, "scale/labels/canary:predict", body, 400)
    assert "nope" in call(server, "nope:predict", body, 404)


def test_status_and_list(server):
    def versions(target):
        return [s["version"] for s in server.get(target).json()["model_version_status"]]

    ok = {"error_code": "OK", "error_message": ""}
    assert server.get("/v1/models/mlp").json() == {
        "model_version_status": [{"version": "1", "state": "AVAILABLE", "status": ok}]
    }
    assert versions("/v1/models/scale") == ["2", "1"]
    assert versions("/V1/Models/scale/versions/2/") == ["2"]
    assert versions("/v1/models/scale/labels/stable") == ["1"]
    assert server.get("/v1/models/scale/versions/3").status == 404
    (broken,) = server.get("/v1/models/broken").json()["model_version_status"]
    assert broken["state"] == "END" and "model.onnx" in broken["status"]["error_message"]
    listed = {
        m["name"]: m["model_version_status"] for m in server.get("/v1/models").json()["models"]
    }
    assert listed["broken"] == [broken] and len(listed["scale"]) == 2


def test_metadata(server):
    def port(name, width):
        dim = [{"size": "-1", "name": "N"}, {"size": width, "name": ""}]
        shape = {"dim": dim, "unknown_rank": False}
        return {name: {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": name}}

    signature = {
        "inputs": port("x", "4"),
        "outputs": port("y", "3"),
        "method_name": "tensorflow/serving/predict",
        "defaults": {},
    }
    assert server.get("/v1/models/mlp/metadata").json() == {
        "model_spec": {"name": "mlp", "signature_name": "", "version": "1"},
        "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
        "properties": {"precision": "fp32"},
    }


def test_classify_gives_the_best_labels(server):
    x = np.random.default_rng(1).normal(size=(6, 4)).astype("f")
    exponents = np.exp(reference(MLP)({"x": x})["y"])
    results = call(server, "mlp:classify", {"examples": [{"x": row} for row in x.tolist()]})
    assert results == call(server, "mlp:classify", {"instances": x.tolist()})
    for found, row in zip(results["results"], exponents, strict=True):
        best = np.argsort(-row)[:2]
        assert [label for label, _ in found] == [["ant", "bée", 'c"at'][i] for i in best]
        np.testing.assert_allclose([p for _, p in found], row[best] / row.sum(), rtol=1e-5)


def test_classify_applies_no_second_softmax(server):
    x = np.random.default_rng(2).normal(size=300).astype("f")
    (found,) = call(server, "soft:classify", {"instances": [x.tolist()]})["results"]
    best = np.argsort(-x)[:5]
    assert [label for label, _ in found] == [str(i) for i in best]
    np.testing.assert_allclose([p for _, p in found], np.exp(x[best]) / np.exp(x).sum(), rtol=1e-5)


def test_scores_along_two_axes_are_not_classified(server):
    assert "use :predict" in call(server, "nchw:classify", {"inputs": zeros(1, 3, 2, 5)}, 400)


def test_regress_with_a_context(server):
    body = {"examples": [{"a": 1, "unused": "text"}, {"a": 2.5}], "context": {"b": [10]}}
    assert call(server, "sum:regress", body) == {"results": [11, 12.5]}
    assert "use :predict" in call(server, "mlp:regress", {"instances": [[1, 2, 3, 4]]}, 400)


def test_a_flat_feature_takes_the_shape_of_its_input(server):
    inputs = call(server, "nchw:preprocess", {"examples": [{"x": list(range(30))}]})["inputs"]
    assert inputs == {"x": np.arange(30).reshape(1, 3, 2, 5).tolist()}


@pytest.mark.parametrize("name", DATATYPES)
def test_every_bit_of_every_type_survives(server, name):
    dtype = np.dtype(DATATYPES[name])
    x = np.frombuffer(np.random.default_rng(3).bytes(4000 * dtype.itemsize), dtype)
    if dtype.kind == "b":
        x = x.view(np.uint8) > 127
    elif dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = [limits.max, limits.smallest_subnormal, -0.0, np.inf, -np.inf]
        x = np.concatenate([x[~np.isnan(x)], np.array(edges, dtype)])
    else:
        x = np.concatenate([x, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)])
    reply = server.post(f"/v1/models/{name}:predict", {"inputs": x.tolist()}).json()["outputs"]
    assert np.array(reply, dtype).tobytes() == x.tobytes()
    if dtype.kind == "f":
        assert reply == [float(np.format_float_scientific(value, unique=True)) for value in x]


def test_numbers_come_back_as_they_were_typed(server):
    text = "[555557.5,9e-7,0.96,-0.0,NaN,-Infinity]"
    reply = server.post("/v1/models/FP32:predict", f'{{"inputs":{text}}}')
    assert reply.body.decode() == f'{{"outputs":{text}}}\n'
    assert math.isnan(reply.json()["outputs"][4])
    assert server.predict("INT64", [9007199254740993]) == [9007199254740993]


def zeros(*shape):
    return np.zeros(shape).tolist()


@pytest.mark.parametrize(
    ("name", "body", "words"),
    [
        (
            "mlp",
            {"instances": [[1, 2, 3]]},
            r"'x' must be FP32 \[\?,4\], but is FP32 \[1,3\]: axis 1",
        ),
        ("mlp", {"instances": [1, 2, 3, 4]}, "batch axis is missing"),
        ("mlp", {"instances": [[[1, 2, 3, 4]]]}, "one list too many"),
        ("nchw", {"instances": zeros(1, 2, 5, 3)}, r"wants them first \(NCHW\)"),
        ("nhwc", {"instances": zeros(1, 3, 2, 5)}, r"wants them last \(NHWC\)"),
        ("nchw", {"inputs": zeros(2, 5, 3)}, "transpose it, and add the batch axis"),
        ("nchw", {"instances": zeros(2, 30)}, r"nest the lists as \[2,3,2,5\]"),
        ("sum", {"inputs": {"a": [1, 2], "b": [[1], [2]]}}, "wrap each value in a list"),
        (
            "mlp",
            {"instances": [[1, 2, 3, 4], [1]]},
            r"'x': the lists are ragged.*\[1\] has length 1",
        ),
        ("pair", {"instances": [{"lfet": [1, 2], "right": 1}]}, "'lfet'; the nearest is 'left'"),
        ("pair", {"inputs": {"left": [[1, 2]], "rihgt": [1]}}, "'rihgt'; the nearest is 'right'"),
        ("pair", {"inputs": {"left": [[1, 2]]}}, r"'right' is missing; it is INT64 \[\?\]"),
        ("pair", {"instances": [{"left": [1, 2], "right": 1}, {"right": 1}]}, "missing from row 1"),
        ("pair", {"instances": [[1, 2]]}, "by its name: 'left' and 'right'"),
        ("sum", {"examples": [{"a": 1, "b": 1}], "context": {"a": 1}}, "'a': it is given twice"),
        ("INT32", {"instances": [1, 1.5]}, r"element \[1\] must be a whole number, but is 1.5"),
        ("UINT8", {"instances": [1, 2, 300]}, r"element \[2\] must be a UINT8.*but is 300"),
        ("FP32", {"instances": [1e39]}, "must be an FP32"),
        ("FP32", {"instances": ["1"]}, "must be a number, but is a string"),
        ("BOOL", {"instances": [1]}, "true or false"),
        ("mlp", {"instances": []}, "is empty"),
        ("mlp", {"instances": 1}, "must be a list"),
        ("mlp", {"instance": [[1, 2, 3, 4]]}, "must have 'instances'.*but has 'instance'"),
        ("FP32", {"instances": [1], "inputs": [1]}, "only one"),
        ("FP32", {"instances": [1], "signature_name": "other"}, "it has 'serving_default'"),
        ("FP32", {"inputs": [{"name": "x"}]}, "/v2/models"),
        ("FP32", [1, 2], "bare list"),
        ("FP32", "", "empty"),
        ("FP32", "photo.JPG", "write @photo.JPG"),
        ("FP32", "{'instances': [1]}", "line 1, column 2: expected a key in double quotes"),
        ("FP32", '{"instances": [1', "ends after 16 bytes"),
        ("FP32", '{"instances": [1]}{"instances": [2]}', "nothing more"),
        ("FP32", '{"instances": [1]}'.encode("utf-16"), "UTF-16"),
        ("FP32", b'{"inputs": {"\xff\n": 1}}', "no input '\\?\n'"),
    ],
)
def test_a_bad_request_is_explained(server, name, body, words):
    error = call(server, f"{name}:predict", body, 400)
    assert re.search(words, error) and len(error) < 200, error


def test_bodies_as_they_are_saved_and_sent(server):
    text = json.dumps({"instances": [[1, 2]]}, indent=2).replace("\n", "\r\n") + "\r\n\r\n"
    expected = {"predictions": [[2, 4]]}
    assert call(server, "scale:predict", text.encode("utf-8-sig")) == expected
    packed, encoding = gzip.compress(text.encode()), {"Content-Encoding": "gzip"}
    assert call(server, "scale:predict", packed, 200, encoding) == expected
    assert "cut off" in call(server, "scale:predict", packed[:-9], 400, encoding)
    assert "Content-Encoding: gzip" in call(server, "scale:predict", packed, 400)
    assert "br" in call(server, "scale:predict", packed, 415, {"Content-Encoding": "br"})


def test_profile(server):
    body = {"instances": zeros(3, 4)}
    report = call(server, "mlp:profile", body)
    assert len(report["steps"]) >= 2 and {step["device"] for step in report["steps"]} == {"cpu:0"}
    assert all({"name", "op", "kernel", "cpu_us"} <= set(step) for step in report["steps"])
    assert 0 < sum(step["wall_us"] for step in report["steps"]) <= report["wall_us"]
    events = call(server, "mlp:profile?format=trace", body)["traceEvents"]
    assert {e["name"] for e in events if e["ph"] == "X"} == {s["op"] for s in report["steps"]}
    assert "json or trace" in call(server, "mlp:profile?format=svg", body, 400)


def test_server_timing(server):
    timing = server.post("/v1/models/mlp:predict", {"instances": zeros(1, 4)}).headers[
        "Server-Timing"
    ]
    stages = ", ".join(rf"{name};dur=\d+\.\d+" for name in ("parse", "decode", "queue", "compute"))
    assert re.fullmatch(stages, timing)
