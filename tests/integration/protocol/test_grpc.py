"""Both protocols' gRPC methods, through grpcio."""

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from graphs import mlp, model, reference, save, scale
from grpc_calls import Client, fails
from grpc_messages import (
    HEALTH,
    MODELS,
    OIP,
    PREDICTION,
    TYPES,
    infer_outputs,
    infer_request,
    message,
    tensor_array,
    tensor_proto,
)
from harness import as_bytes
from pictures import encode
from PIL import Image
from text_models import LONG, TEXTS, close, softmax, unit, write_embedder
from wire import field

X = np.float32([[1, 3, 2], [0.96, -0.0, 9e-7]])
INFER, PREDICT = OIP + "ModelInfer", PREDICTION + "Predict"
ONNX_TYPES = {"f2": "float16", "f4": "float", "f8": "double", "O": "string", "b1": "bool"}
PAIR = """(uint8[N] a, double[N] b, float[N] c) => (uint8[N] x, double[N] y, float[N] z)
    { x = Identity(a) y = Neg(b) z = Neg(c) }"""


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("models") / "vectors")


@pytest.fixture(scope="module")
def server(serve_for_module, embedder):
    root = embedder.folder.parent
    config = {"version_policy": "all", "version_labels": {"old": 1}}
    save(root, "net", scale(2), config=config, labels=["a", "b", "c"])
    save(root, "net", scale(3), version=2)
    save(root, "100%41", scale(5))
    save(root, "line", mlp(3, 1))
    save(root, "three", model(PAIR))
    for dtype, (name, *_) in TYPES.items():
        own = ONNX_TYPES.get(dtype.str[1:], dtype.name)
        save(root, name, model(f"({own}[N,W] x) => ({own}[N,W] y) {{ y = Identity(x) }}"))
    mean = "(float[N,3,8,8] x) => (float[N,3] y) { y = ReduceMean<axes=[2,3],keepdims=0>(x) }"
    labels = ["red", "green", "blue"]
    save(root, "colour", model(mean), labels=labels, config={"image": {"scale": 1}})
    flags = "--max-tensor-bytes", "20M", "--allow-model-control"
    return serve_for_module(root, "--grpc-port", 0, *flags)


@pytest.fixture(scope="module")
def client(server):
    with Client(server) as opened:
        yield opened


def extremes(dtype):
    if dtype == np.dtype(object):
        return as_bytes([["", "a\0b"], [b"\xff", "猫" * 100]])
    if dtype == np.dtype(bool):
        return np.array([[True, False], [False, True]])
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([[info.min, info.max], [0, 1]], dtype)


def same(actual, expected):
    assert actual.dtype == expected.dtype and np.array_equal(actual, expected)


def pictures(*colours):
    return as_bytes([encode(Image.new("RGB", (20, 10), colour), "PNG") for colour in colours])


# ---- Tensors, in both protocols


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_in_every_form(client, dtype):
    name, x = TYPES[dtype][0], extremes(dtype)
    same(client.infer(name, {"x": x})["y"], x)
    same(client.infer(name, {"x": x[:0]})["y"], x[:0])
    for is_list in False, True:
        same(client.predict(name, {"x": x}, is_list)["y"], x)
    lists = {"b": "bool", "O": "bytes", "i": "int", "u": "uint", "f": "fp"}
    wide = str(8 * dtype.itemsize) if dtype.kind == "f" or dtype.str[1:] in ("i8", "u8") else ""
    request = infer_request(name, {"x": x})
    del request.raw_input_contents[:]
    if name == "FP16":
        with fails("INVALID_ARGUMENT", "FP16 goes in 'raw_input_contents'"):
            client.call(INFER, request)
        return
    getattr(request.inputs[0].contents, f"{lists[dtype.kind]}{wide}_contents").extend(
        x.ravel().tolist()
    )
    same(infer_outputs(client.call(INFER, request))["y"], x)


@pytest.mark.parametrize(
    ("count", "compression"),
    [(count, None) for count in (1, 3, 1001, 40_001, 200_003)]
    + [(1001, grpc.Compression.Gzip), (40_001, grpc.Compression.Deflate)],
)
def test_tensors_at_any_offset_and_of_any_size(client, count, compression):
    numbers = np.arange(count)
    inputs = {"b": numbers.astype("d"), "a": numbers.astype("B"), "c": numbers.astype("f")}
    expected = reference(model(PAIR))(inputs)
    answers = [client.infer("three", inputs, compression=compression)]
    answers += [] if compression else [client.predict("three", inputs)]
    for outputs in answers:
        assert outputs.keys() == expected.keys()
        for name, array in outputs.items():
            same(array, expected[name])


def test_images_as_bytes(client):
    files, means = pictures((9, 0, 1), (0, 7, 2)), np.float32([[9, 0, 1], [0, 7, 2]])
    for shaped in files, files[:, None]:
        same(client.infer("colour", {"x": shaped})["y"], means)
        same(client.predict("colour", {"x": shaped})["y"], means)
    same(client.predict("colour", {"x": files[:1].reshape(())})["y"], means[:1])
    with fails("INVALID_ARGUMENT", "holds no image"):
        client.predict("colour", {"x": files[:0]})
    with fails("INVALID_ARGUMENT"):
        client.predict("colour", {"x": as_bytes([""])})


def test_texts(client, embedder):
    expected = embedder.vectors(TEXTS)
    close(client.infer("vectors", {"text": as_bytes(TEXTS)[:, None]})["embedding"], expected)
    close(client.predict("vectors", {"text": as_bytes(TEXTS)})["embedding"], expected)
    parameters = {"normalize": {"bool_param": True}, "dimensions": {"int64_param": 4}}
    request = infer_request("vectors", {"text": as_bytes([LONG])}, parameters=parameters)
    response, call = client.method(INFER).with_call(request)
    close(infer_outputs(response)["embedding"], unit(embedder.vectors([LONG])[:, :4]))
    assert dict(call.initial_metadata())["inferd-truncated"] == "1"
    assert response.parameters["truncated"].int64_param == 1


# ---- Open Inference


def test_versions_ids_and_metadata(client):
    for version, factor in ("", 3), ("1", 2):
        request = infer_request("net", {"x": X}, model_version=version, id="né")
        response, call = client.method(INFER).with_call(request, metadata=[("x-request-id", "r1")])
        same(infer_outputs(response)["y"], factor * X)
        assert (response.model_name, response.id) == ("net", "né")
        headers = dict(call.initial_metadata())
        assert response.model_version == headers["inferd-version"] == (version or "2")
        assert headers["x-request-id"] == "r1" and "compute;dur=" in headers["server-timing"]
    same(client.infer("100%41", {"x": X})["y"], 5 * X)


def test_chosen_outputs_and_classes(client):
    inputs = {"a": np.uint8([1]), "b": np.float64([2]), "c": np.float32([3])}
    request = infer_request("three", inputs, outputs=[{"name": "z"}, {"name": "x"}])
    assert list(infer_outputs(client.call(INFER, request))) == ["z", "x"]
    assert list(client.predict("three", inputs, output_filter=["y"])) == ["y"]
    classes = {"name": "y", "parameters": {"classification": {"int64_param": 2}}}
    response = client.call(INFER, infer_request("net", {"x": X[:1]}, outputs=[classes]))
    assert infer_outputs(response)["y"].tolist() == [[b"9.000000:1:b", b"6.000000:2:c"]]


def tensor(**fields):
    return {"name": "x", "datatype": "FP32", "shape": [1, 1]} | fields


SHARED = {"shared_memory_region": {"string_param": "in"}}


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"model_name": ""}, "INVALID_ARGUMENT", "names no model"),
        ({"model_name": "nét 100%\n"}, "NOT_FOUND", "nét 100%"),
        ({"model_name": "net\0"}, "NOT_FOUND", "cannot be a model"),
        ({"model_version": "9"}, "NOT_FOUND", "9"),
        ({"model_version": "old"}, "INVALID_ARGUMENT", "a version is a number"),
        ({"inputs": [tensor(name="z")]}, "INVALID_ARGUMENT", "'z'"),
        ({"inputs": [tensor(datatype="FP64")]}, "INVALID_ARGUMENT", "the model takes FP32"),
        ({"inputs": [tensor(shape=[1, 2])]}, "INVALID_ARGUMENT", "takes 8 bytes"),
        ({"inputs": [tensor(shape=[1])]}, "INVALID_ARGUMENT", "shape"),
        ({"inputs": [tensor(shape=[-1, 1])]}, "INVALID_ARGUMENT", "the length -1"),
        ({"inputs": [tensor(shape=[1] * 9)]}, "INVALID_ARGUMENT", "at most 8 axes"),
        ({"inputs": [tensor(shape=[2**40] * 2)]}, "RESOURCE_EXHAUSTED", "--max-tensor-bytes"),
        ({"inputs": [tensor()] * 2}, "INVALID_ARGUMENT", "given twice"),
        ({"inputs": [tensor(contents={"fp32_contents": [1]})]}, "INVALID_ARGUMENT", "beside"),
        ({"inputs": [tensor(parameters=SHARED)]}, "INVALID_ARGUMENT", "shared memory"),
        ({"raw_input_contents": [bytes(4)] * 2}, "INVALID_ARGUMENT", "more items"),
        ({"raw_input_contents": []}, "INVALID_ARGUMENT", "the list for FP32 has 0"),
        ({"outputs": [{"name": "y"}] * 2}, "INVALID_ARGUMENT", "asked for twice"),
        ({"parameters": {"sequence_id": {"int64_param": 7}}}, "INVALID_ARGUMENT", "sequences"),
        ({"parameters": {"priority": {"string_param": "a"}}}, "INVALID_ARGUMENT", "'priority'"),
    ],
)
def test_a_wrong_inference_is_explained(client, fields, code, words):
    with fails(code, words):
        usual = {"model_name": "net", "inputs": [tensor()], "raw_input_contents": [bytes(4)]}
        client.call(INFER, usual | fields)


@pytest.mark.parametrize("path", [INFER, PREDICT, OIP + "ModelReady", MODELS + "GetModelStatus"])
def test_a_cut_message_is_never_answered(client, path):
    whole = infer_request("net", {"x": X}).SerializeToString()
    with fails("INTERNAL", "no protobuf"):
        client.call(path, whole + b"\x7a\x05a")


def test_a_message_of_many_fields(client):
    request = b"\x78\x01" * 100_000 + infer_request("net", {"x": X}).SerializeToString()
    same(infer_outputs(client.call(INFER, request))["y"], 3 * X)


def test_a_stream_keeps_its_order_and_outlives_errors(client):
    sizes = [200_000 if i % 50 == 0 else 1 + i % 7 for i in range(300)]
    requests = [
        infer_request(
            "nope" if i % 11 == 5 else "net", {"x": np.full((1, size), i, "f")}, id=str(i)
        )
        for i, size in enumerate(sizes)
    ]
    responses = list(client.stream(requests))
    assert [each.infer_response.id for each in responses] == [each.id for each in requests]
    for i, each in enumerate(responses):
        assert each.infer_response.parameters["triton_final_response"].bool_param
        assert ("nope" in each.error_message) == (i % 11 == 5)
        if not each.error_message:
            same(infer_outputs(each.infer_response)["y"], np.full((1, sizes[i]), 3 * i, "f"))
    assert list(client.stream([])) == []

    stream = client.stream(requests[4:7], metadata=[("triton_grpc_error", "true")])
    assert next(stream).infer_response.id == "4"
    with fails("NOT_FOUND", "nope"):
        next(stream)


def test_descriptions_are_those_of_rest(server, client):
    assert client.call(OIP + "ServerLive").live and client.call(OIP + "ServerReady").ready
    assert client.call(OIP + "ModelReady", {"name": "net", "version": "1"}).ready
    assert not client.call(OIP + "ModelReady", {"name": "nope"}).ready
    assert client.call(OIP + "ServerMetadata").extensions == server.get("/v2").json()["extensions"]
    metadata = client.call(OIP + "ModelMetadata", {"name": "net"})
    assert metadata.versions == ["1", "2"] and metadata.inputs[0].shape == [-1, -1]
    config = client.call(OIP + "ModelConfig", {"name": "colour"}).config
    assert config.max_batch_size == server.get("/v2/models/colour/config").json()["max_batch_size"]
    assert (config.input[0].data_type, config.input[0].format) == (11, 2)
    assert config.input[0].dims == [3, 8, 8] and config.HasField("dynamic_batching")

    client.infer("line", {"x": X})
    (rests,) = server.get("/v2/models/line/stats").json()["model_stats"]
    (ours,) = client.call(OIP + "ModelStatistics", {"name": "line"}).model_stats
    assert ours.inference_count == rests["inference_count"] >= 2
    assert ours.inference_stats.success.ns == rests["inference_stats"]["success"]["ns"] > 0
    assert len(client.call(OIP + "ModelStatistics").model_stats) > len(TYPES)


def test_load_and_unload(client):
    def state():
        models = client.call(OIP + "RepositoryIndex").models
        return next(each.state for each in models if each.name == "100%41")

    client.call(OIP + "RepositoryModelUnload", {"model_name": "100%41"})
    assert state() == "UNAVAILABLE"
    client.call(OIP + "RepositoryModelLoad", {"model_name": "100%41"})
    assert state() == "READY"
    with fails("NOT_FOUND"):
        client.call(OIP + "RepositoryModelLoad", {"model_name": "../net"})
    with fails("INVALID_ARGUMENT", "cannot supply 'config'"):
        client.call(OIP + "RepositoryModelLoad", field(2, b"net") + field(3, field(1, b"config")))


# ---- TensorFlow Serving


def predict(client, tensor, **spec):
    response = client.call(PREDICT, {"model_spec": {"name": "net"} | spec, "inputs": {"x": tensor}})
    return tensor_array(response.outputs["y"]), response.model_spec


@pytest.mark.parametrize(
    ("spec", "version"),
    [({}, 2), ({"version": {"value": 1}}, 1), ({"version_label": "old"}, 1)],
)
def test_a_spec_picks_the_version(client, spec, version):
    y, used = predict(client, tensor_proto(X), **spec)
    same(y, (version + 1) * X)
    assert (used.name, used.version.value) == ("net", version)
    assert used.signature_name == "serving_default"


def test_a_short_list_is_filled(client):
    for values, filled in ([], [0] * 6), ([1, 2], [1, 2, 2, 2, 2, 2]):
        y, _ = predict(client, tensor_proto(X, True) | {"float_val": values})
        assert y.ravel().tolist() == [3 * each for each in filled]


def test_strings_in_tensor_content(client):
    shaped = tensor_proto(as_bytes([["", ""]])) | {"string_val": []}
    y, _ = predict(client, shaped | {"tensor_content": b"\x01\x02abc"}, name="BYTES")
    assert y.tolist() == [[b"a", b"bc"]]
    with fails("INVALID_ARGUMENT", "does not hold 2 strings"):
        predict(client, shaped | {"tensor_content": b"\x01\x03abc"}, name="BYTES")


def shape(*sizes):
    return {"tensor_shape": {"dim": [{"size": size} for size in sizes]}}


@pytest.mark.parametrize(
    ("fields", "spec", "code", "words"),
    [
        ({}, {"version": {}}, "NOT_FOUND", "0"),
        ({}, {"version": {"value": -1}}, "NOT_FOUND", "-1"),
        ({}, {"signature_name": "other"}, "FAILED_PRECONDITION", "serving_default"),
        ({"dtype": "DT_DOUBLE"}, {}, "INVALID_ARGUMENT", "takes DT_FLOAT, but the dtype is DT_DOU"),
        ({"tensor_content": b"abc"}, {}, "INVALID_ARGUMENT", "'tensor_content' has 3"),
        ({"float_val": [1, 2]}, {}, "INVALID_ARGUMENT", "has 2"),
        ({"double_val": [1]}, {}, "INVALID_ARGUMENT", "'double_val' is not the list"),
        (shape(2**20, 2**20), {}, "RESOURCE_EXHAUSTED", "--max-tensor-bytes"),
        ({"tensor_shape": {"unknown_rank": True}}, {}, "INVALID_ARGUMENT", "unknown rank"),
        ({"dtype": "DT_UINT8", "int_val": [256]}, {"name": "UINT8"}, "INVALID_ARGUMENT", "256"),
        ({"dtype": "DT_INT8", "int_val": [-129]}, {"name": "INT8"}, "INVALID_ARGUMENT", "-129"),
        (
            {"dtype": "DT_STRING", "string_val": [bytes(100_000)]} | shape(1, 100_000),
            {"name": "BYTES"},
            "RESOURCE_EXHAUSTED",
            "its strings are longer",
        ),
    ],
)
def test_a_wrong_prediction_is_explained(client, fields, spec, code, words):
    with fails(code, words):
        predict(client, {"dtype": "DT_FLOAT"} | shape(1, 1) | fields, **spec)


def example(**features):
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    lists = {key: {kinds[type(values[0])]: {"value": values}} for key, values in features.items()}
    return {"features": {"feature": lists}}


def ask(client, method, name, *examples, **context):
    given = {"example_list": {"examples": examples}}
    if context:
        given = {"example_list_with_context": {"examples": examples, "context": example(**context)}}
    return client.call(PREDICTION + method, {"model_spec": {"name": name}, "input": given}).result


def test_any_model_classifies_and_regresses_examples(client):
    rows = [example(x=X[0].tolist(), other=[b"left"]), example(x=[4, 0, -1])]
    x = np.float32([X[0], [4, 0, -1]])
    found = ask(client, "Classify", "net", *rows).classifications
    assert [[each.label for each in row.classes] for row in found] == [list("bca"), list("abc")]
    close([[each.score for each in row.classes] for row in found], -np.sort(-softmax(3 * x)))
    (found,) = ask(client, "Classify", "colour", example(x=[*pictures((0, 0, 9))])).classifications
    assert found.classes[0].label == "blue"

    expected = reference(mlp(3, 1))({"x": x})["y"].ravel()
    close([each.value for each in ask(client, "Regress", "line", *rows).regressions], expected)
    shared = ask(client, "Regress", "line", {}, {}, x=[4, 0, -1]).regressions
    close([each.value for each in shared], expected[[1, 1]])


@pytest.mark.parametrize(
    ("name", "examples", "words"),
    [
        ("line", [], "no examples"),
        ("line", [example(z=[1])], "'x'"),
        ("line", [example(x=[1, 2, 3]), {}], "missing from row 1"),
        ("line", [example(x=[1, 2, 3]), example(x=[1])], "row 1 has 1 values"),
        ("line", [example(x=[1, 2, 3]), example(x=[b"a"] * 3)], "row 1 must be numbers"),
        ("UINT8", [example(x=[256])], "UINT8 cannot hold 256"),
        ("INT32", [example(x=[0.5])], "INT32 cannot hold 0.5"),
    ],
)
def test_wrong_examples_are_explained(client, name, examples, words):
    with fails("INVALID_ARGUMENT", words):
        ask(client, "Regress", name, *examples)


def test_tasks(client):
    def multi(*tasks):
        request = {
            "tasks": [
                {"model_spec": {"name": name}, "method_name": f"tensorflow/serving/{method}"}
                for name, method in tasks
            ],
            "input": {"example_list": {"examples": [example(x=[1, 3, 2])]}},
        }
        return client.call(PREDICTION + "MultiInference", request).results

    (result,) = multi(("net", "classify"))
    assert result.classification_result.classifications[0].classes[0].label == "b"
    assert result.model_spec.version.value == 2
    with fails("INVALID_ARGUMENT", "no 'tasks'"):
        multi()
    with fails("INVALID_ARGUMENT", "two tasks name signature"):
        multi(("net", "classify"), ("net", "classify"))
    with fails("INVALID_ARGUMENT", "one model"):
        multi(("net", "classify"), ("line", "regress"))
    with fails("UNIMPLEMENTED", "'method_name'"):
        multi(("net", "predict"))


def test_status_and_signatures(client):
    def status(**spec):
        found = client.call(MODELS + "GetModelStatus", {"model_spec": {"name": "net"} | spec})
        return [(each.version, each.state) for each in found.model_version_status]

    assert status() == [(2, 30), (1, 30)] and status(version_label="old") == [(1, 30)]
    with fails("NOT_FOUND"):
        status(name="nope")
    request = {"model_spec": {"name": "line"}, "metadata_field": ["signature_def"]}
    signatures = message("tensorflow.serving.SignatureDefMap")()
    packed = client.call(PREDICTION + "GetModelMetadata", request).metadata["signature_def"]
    assert packed.type_url == "type.googleapis.com/tensorflow.serving.SignatureDefMap"
    signatures.ParseFromString(packed.value)
    x = signatures.signature_def["serving_default"].inputs["x"]
    assert x.dtype == 1 and [dim.size for dim in x.tensor_shape.dim] == [-1, 3]
    with fails("INVALID_ARGUMENT", "signature_def"):
        client.call(PREDICTION + "GetModelMetadata", request | {"metadata_field": []})


def test_a_reload_replaces_the_models(serve, tmp_path):
    folder = save(tmp_path / "first", "old", scale(2))
    for version in 1, 2, 3:
        other = save(tmp_path / "second", "any", scale(version), version)
    policy = {"specific": {"versions": [1, 2]}}
    config = {"name": "new", "base_path": str(other), "model_version_policy": policy}
    config |= {"model_platform": "tensorflow", "version_labels": {"first": 1}}
    request = {"config": {"model_config_list": {"config": [config]}}}
    reload = MODELS + "HandleReloadConfigRequest"
    with Client(serve(folder, "--grpc-port", 0)) as client, fails("PERMISSION_DENIED", "--allow"):
        client.call(reload, request)
    with Client(serve(folder.parent, "--grpc-port", 0, "--allow-model-control")) as client:
        with fails("INVALID_ARGUMENT", "model_config_list"):
            client.call(reload)
        assert client.call(reload, request).status.error_code == 0
        same(client.predict("new", {"x": X})["y"], 2 * X)
        same(predict(client, tensor_proto(X), name="new", version_label="first")[0], X)
        with fails("NOT_FOUND"):
            client.predict("old", {"x": X})


# ---- Health and reflection


def test_health(client):
    for name in "", "inference.GRPCInferenceService", "PredictionService":
        assert client.call(HEALTH + "Check", {"service": name}).status == 1
    with fails("NOT_FOUND", "no service"):
        client.call(HEALTH + "Check", {"service": "nope"})
    with fails("RESOURCE_EXHAUSTED"):
        client.call(HEALTH + "Check", {"service": "a" * 2000})


def test_a_watch_follows_readiness(serve, tmp_path):
    server = serve(tmp_path, "--grpc-port", 0, "--poll-ms", 20)
    with Client(server) as client:
        assert not client.call(OIP + "ServerReady").ready
        changes = client.method(HEALTH + "Watch", "unary_stream")({})
        assert next(changes).status == 2
        save(tmp_path, "net", scale(2))
        assert next(changes).status == 1
        server.stop()
        with fails("UNAVAILABLE", "shutting down"):
            assert [each.status for each in changes] == [2]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection(client, version):
    path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    questions = [field(7, b"*"), field(4, b"tensorflow.serving.ModelService.GetModelStatus")]
    questions += [field(3, b"nope.proto"), field(4, b"inference.ModelInfe")]
    services, files, *errors = client.channel.stream_stream(path)(iter(questions))
    assert b"inference.GRPCInferenceService" in services and b"grpc.health.v1.Health" in services
    # Any message with bytes in field 4 can read the answer, and those are a set of files.
    listed = message("tensorflow.TensorProto").FromString(files).tensor_content
    first, *imports = descriptor_pb2.FileDescriptorSet.FromString(listed).file
    assert first.package == "tensorflow.serving"
    assert [each.name for each in imports] == first.dependency
    assert all(b"no schema" in each for each in errors)
