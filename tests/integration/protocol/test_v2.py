"""The Open Inference Protocol, and Triton's extensions."""

import gzip
import json
import re
import struct
import zlib

import numpy as np
import pytest
from graphs import model, save, scale
from harness import HEADER_LENGTH, encode_infer, wait_for

MIXED = """(bool[N] flag, double[N,2] real, float16[N] half)
    => (bool[N] not, double[N,2] minus, float16[N] same)
    { not = Not(flag) minus = Neg(real) same = Identity(half) }"""
MIXED_INPUTS = {
    "flag": np.array([True, False, True]),
    "real": np.arange(6.0).reshape(3, 2),
    "half": np.float16([0.1, -2, 65504]),
}


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "twice", scale(2), labels=["zero", "one"], config={"classify": {"label_offset": 0}})
    save(root, "mixed", model(MIXED))
    save(root, "cube", model("(float[N,3,2,2] x) => (float[N,3,2,2] y) { y = Identity(x) }"))
    save(root, "alone", model("(int32[1,4] x) => (int32[1,4] y) { y = Identity(x) }"))
    save(root, "fill", model("(int64[2] x) => (float[A,B] y) { y = ConstantOfShape(x) }"))
    save(root, "counted", scale(1))
    save(root, "broken", b"")
    for version in (1, 2):
        save(root, "many", scale(version), version, {"version_policy": "all"})
    return serve_for_module(root)


def tensor(data, shape=None, **more):
    return {"name": "x", "datatype": "FP32", "shape": shape or np.shape(data), "data": data, **more}


def infer(server, name, *inputs, headers=None, **more):
    return server.post(f"/v2/models/{name}/infer", {"inputs": inputs, **more}, headers)


def framed(server, name, inputs, binary, **more):
    head = json.dumps({"inputs": inputs, **more}).encode()
    return server.post(f"/v2/models/{name}/infer", head + binary, {HEADER_LENGTH: str(len(head))})


def test_health_and_metadata(server):
    assert server.get("/v2/health/live").json() == {"live": True}
    assert server.get("/v2/health/ready").json()["ready"] is True
    assert "binary_tensor_data" in server.get("/v2/").json()["extensions"]
    assert server.get("/v2/models/many/versions/1/ready").json() == {"name": "many", "ready": True}
    assert server.get("/v2/models/broken/ready").status == 404
    assert server.get("/v2/models/many").json() == {
        "name": "many",
        "versions": ["1", "2"],
        "platform": "onnx_onnxv1",
        "properties": {"precision": "fp32"},
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, -1]}],
    }


def test_config(server):
    config = server.get("/v2/models/cube/config").json()
    assert config["max_batch_size"] == 32 and config["dynamic_batching"] == {}
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [3, 2, 2]}]
    assert config["input"][0]["format"] == "FORMAT_NCHW"
    config = server.get("/v2/models/alone/config").json()
    assert config["max_batch_size"] == 0 and "dynamic_batching" not in config
    assert config["input"][0]["dims"] == [1, 4]


def test_json_is_flat_or_nested_with_keys_in_any_order(server):
    expected = {
        "id": 'a"é',
        "model_name": "many",
        "model_version": "2",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 2], "data": [2, 4, 6, 8]}],
    }
    nested = tensor([[1, 2], [3, 4]], parameters=None)
    for given in (nested, tensor([1, 2, 3, 4], [2, 2]), dict(sorted(nested.items()))):
        assert infer(server, "many", given, id='a"é', outputs=None).json() == expected
    assert infer(server, "cube", tensor([[0] * 12], [1, 3, 2, 2])).status == 200


def test_an_empty_tensor_needs_no_data(server):
    reply = infer(server, "twice", {"name": "x", "datatype": "FP32", "shape": [0, 3]})
    assert reply.outputs()["y"].shape == (0, 3)
    reply = server.try_infer("twice", {"x": np.zeros((2, 0), "f")})
    assert HEADER_LENGTH not in reply.headers and reply.outputs()["y"].shape == (2, 0)


@pytest.mark.parametrize("padding", range(8))
def test_binary_tensors_at_any_alignment(server, padding):
    reply = server.try_infer("mixed", MIXED_INPUTS, {"pad": "." * padding})
    assert reply.headers["Content-Type"] == "application/octet-stream"
    outputs = reply.outputs()
    assert np.array_equal(outputs["not"], ~MIXED_INPUTS["flag"])
    assert np.array_equal(outputs["minus"], -MIXED_INPUTS["real"])
    assert np.array_equal(outputs["same"], MIXED_INPUTS["half"])


def test_json_and_binary_mix(server):
    inputs = [
        {"name": "half", "datatype": "FP16", "shape": [1], "data": [0.1]},
        {
            "name": "real",
            "datatype": "FP64",
            "shape": [1, 2],
            "parameters": {"binary_data_size": 16},
        },
        {"name": "flag", "datatype": "BOOL", "shape": [1]},
    ]
    outputs = [{"name": "same"}, {"name": "minus", "parameters": {"binary_data": True}}]
    reply = framed(server, "mixed", inputs, struct.pack("<dd?", 1, 2, True), outputs=outputs)
    same, minus = reply.json()["outputs"]
    assert same == {"name": "same", "datatype": "FP16", "shape": [1], "data": [0.1]}
    assert minus["parameters"] == {"binary_data_size": 16}
    assert reply.body.endswith(struct.pack("<dd", -1, -2))


@pytest.mark.parametrize("coding", ["identity", "gzip", "gzip, br"])
def test_large_binary_outputs_keep_their_order(server, coding):
    """They are sent from where they lie, unless they must be compressed."""
    inputs = {name: np.repeat(array, 20_000, 0) for name, array in MIXED_INPUTS.items()}
    body, headers = encode_infer(inputs)
    reply = server.post("/v2/models/mixed/infer", body, {**headers, "Accept-Encoding": coding})
    reply.body = gzip.decompress(reply.body) if coding == "gzip" else reply.body
    expected = {"not": ~inputs["flag"], "minus": -inputs["real"], "same": inputs["half"]}
    np.testing.assert_equal(reply.outputs(), expected)


def test_raw_mode(server):
    def raw(name, body):
        return server.post(f"/v2/models/{name}/infer", body, {HEADER_LENGTH: "0"})

    x = np.arange(24, dtype="f")
    assert np.array_equal(raw("twice", x.tobytes()).outputs()["y"], [2 * x])
    assert raw("cube", x.tobytes()).outputs()["y"].shape == (2, 3, 2, 2)
    assert "does not settle one shape" in raw("cube", x[:5].tobytes()).error
    assert "3 inputs" in raw("mixed", x.tobytes()).error


def test_classification(server):
    def top(count, **more):
        return [{"name": "y", "parameters": {"classification": count, **more}}]

    given = tensor([[0.5, 1.65, 1], [3, -float("inf"), 3]])
    (output,) = infer(server, "twice", given, outputs=top(2)).json()["outputs"]
    classes = ["3.300000:1:one", "2.000000:2", "6.000000:0:zero", "6.000000:2"]
    assert output == {"name": "y", "datatype": "BYTES", "shape": [2, 2], "data": classes}
    reply = infer(server, "twice", given, outputs=top(2, binary_data=True))
    assert reply.body.endswith(b"".join(struct.pack("<I", len(c)) + c.encode() for c in classes))

    given = tensor([[7, -1, 9, 8]], datatype="INT32")
    (output,) = infer(server, "alone", given, outputs=top(99)).json()["outputs"]
    assert output["shape"] == [4] and output["data"] == ["9:2", "8:3", "7:0", "-1:1"]


@pytest.mark.parametrize(("name", "codec"), [("gzip", gzip), ("deflate", zlib)])
def test_compression_both_ways(server, name, codec):
    x = np.arange(3000, dtype="f").reshape(3, -1)
    body, headers = encode_infer({"x": x})
    headers |= {"Content-Encoding": name, "Accept-Encoding": name}
    reply = server.post("/v2/models/twice/infer", codec.compress(body), headers)
    assert reply.headers["Content-Encoding"] == name
    reply.body = codec.decompress(reply.body)
    assert np.array_equal(reply.outputs()["y"], 2 * x)


def test_a_library_that_offers_every_coding_gets_only_large_json_compressed(server):
    offer = {"Accept-Encoding": "gzip, deflate, br"}

    def coding(given, **more):
        return infer(server, "twice", given, headers=offer, **more).headers["Content-Encoding"]

    large = tensor([[1] * 1000])
    assert coding(large) == "gzip"
    assert coding(large, parameters={"binary_data_output": True}) is None
    assert coding(tensor([[1]])) is None and coding(tensor([1] * 1000)) is None


@pytest.mark.parametrize(
    ("inputs", "more", "words"),
    [
        ([tensor([1, 2, 3], [2, 2])], {}, r"\[2,2\] holds 4 elements, but 'data' has 3"),
        (
            [tensor([[1, 2], [3, 4], [5, 6]], [2, 3])],
            {},
            r"is \[2,3\], but 'data' is nested as \[3,2\]",
        ),
        ([tensor([[1]], datatype="FP64")], {}, "takes FP32, but the datatype is FP64"),
        ([tensor([1, 2])], {}, "put a 1 in front of the shape"),
        ([tensor([[1]], name="X")], {}, "no input 'X'; it has 'x'"),
        ([tensor([[1]], [-1, 1])], {}, "a whole number, 0 or more, but is -1"),
        ([tensor([1], [1] * 9)], {}, "at most 8 axes"),
        ([tensor([[1]])] * 2, {}, "given twice"),
        ([tensor(None, [1, 1])], {}, "no 'data'"),
        ([tensor(None, [1, 1], parameters={"binary_data_size": 4})], {}, HEADER_LENGTH),
        ([tensor([[1]], parameters={"shared_memory_region": "r"})], {}, "shared memory"),
        ([{"name": "x", "data": [1]}], {}, "no 'datatype'"),
        ([{"name": "x", "datatype": "FP32", "data": [1]}], {}, "no 'shape'"),
        ([{}], {}, "no 'name'"),
        ([], {}, "'x' is missing"),
        ([tensor([[1]])], {"outputs": [{"name": "z"}]}, "no output 'z'; it has 'y'"),
        ([tensor([[1]])], {"outputs": [{"name": "y"}] * 2}, "twice"),
        ([tensor([[1]])], {"parameters": {"sequence_id": 4}}, "sequences are not supported"),
        ([tensor([[1]])], {"id": 5}, "'id' must be a string"),
        ([tensor([[1]])], {"parameters": {"priority": -1}}, "'priority'"),
    ],
)
def test_a_bad_request_is_explained(server, inputs, more, words):
    reply = infer(server, "twice", *inputs, **more)
    assert reply.status == 400 and re.search(words, reply.error), reply.error


def test_bad_framing(server):
    def error(size, binary):
        given = tensor(None, [1, 2], parameters={"binary_data_size": size})
        reply = framed(server, "twice", [given], binary)
        assert reply.status == 400
        return reply.error

    assert "takes 8 bytes, but 'binary_data_size' is 4" in error(4, bytes(4))
    assert "only 7 are left" in error(8, bytes(7))
    assert "3 bytes of binary data belong to no input" in error(8, bytes(11))
    for length in ("3", "-1", "x", "9" * 30):
        reply = server.post("/v2/models/twice/infer", b"{}", {HEADER_LENGTH: length})
        assert reply.status == 400 and HEADER_LENGTH in reply.error
    flags = np.uint8([1, 2, 0]).view(bool)
    assert "element 1 is 2" in server.try_infer("mixed", {**MIXED_INPUTS, "flag": flags}).error


def test_an_empty_output_of_endless_rows_is_refused(server):
    reply = server.post("/v1/models/fill:predict", {"inputs": [2**40, 0]})
    assert reply.status == 413 and "--max-inflight-bytes" in reply.error


def test_timeout_is_in_microseconds(server):
    given = tensor([[1] * 2000])
    assert infer(server, "twice", given, parameters={"timeout": 1}).status == 504
    unparsed = infer(server, "twice", tensor([[1] * 2000], name="z"), parameters={"timeout": 1})
    assert unparsed.status == 504
    patient = {"sequence_id": 0, "timeout": 2**63 - 1, "priority": 2, "custom": "x"}
    assert infer(server, "twice", given, parameters=patient).status == 200


def test_statistics(server):
    def statistics():
        (found,) = server.get("/v2/models/counted/stats").json()["model_stats"]
        return found["inference_stats"]["fail"]["count"] and found

    server.infer("counted", {"x": np.ones((3, 2), "f")})
    assert infer(server, "counted").status == 400
    found = wait_for(statistics)
    assert (found["version"], found["inference_count"], found["execution_count"]) == ("1", 3, 1)
    for name in ("success", "fail", "queue", "compute_infer"):
        assert found["inference_stats"][name]["count"] == 1
    assert found in server.get("/v2/models/stats").json()["model_stats"]
    assert len(server.get("/v2/models/many/stats").json()["model_stats"]) == 2
    assert len(server.get("/v2/models/many/versions/1/stats").json()["model_stats"]) == 1


def test_index(server):
    index = {entry["name"]: entry for entry in server.post("/v2/repository/index").json()}
    assert index["twice"] == {"name": "twice", "version": "1", "state": "READY", "reason": ""}
    assert index["broken"]["state"] == "UNAVAILABLE" and index["broken"]["reason"]
    ready = server.post("/v2/repository/index", {"ready": True}).json()
    assert {entry["name"] for entry in ready} == set(index) - {"broken"}


def test_model_control_is_off_by_default(server):
    for order in ("load", "unload"):
        reply = server.post(f"/v2/repository/models/twice/{order}")
        assert reply.status == 403 and "--allow-model-control" in reply.error


def test_model_control(serve, tmp_path):
    save(tmp_path, "outside", scale(9))
    save(tmp_path / "models", "net", scale(2))
    server = serve(tmp_path / "models", "--allow-model-control", "--poll-ms", 0)

    def order(target, body=b""):
        return server.post(f"/v2/repository/models/{target}", body)

    assert order("net/unload", {"parameters": {"unload_dependents": False}}).status == 200
    assert server.get("/v2/models/net/ready").status == 404
    assert order("net/load", {}).status == 200
    assert server.predict("net", [[1]]) == [[2]]
    assert "cannot supply 'config'" in order("net/load", {"parameters": {"config": "{}"}}).error
    save(tmp_path / "models", "bad", b"junk")
    assert order("bad/load").status == 400
    outside = str(tmp_path / "outside").replace("/", "%2F")
    for name in ("nope", "..", "%2e%2e", "..%2Foutside", "../outside", outside, "net%00"):
        assert order(f"{name}/load").status == 404
