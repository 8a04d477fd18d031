"""TensorFlow Serving's own gRPC client, on models that TensorFlow writes."""

import grpc
import harness
import numpy as np
import pytest
import tensorflow as tf
from grpc_messages import differences
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    input_pb2,
    model_management_pb2,
    model_service_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
TYPES += ["float16", "bfloat16", "float32", "float64", "bool", "string"]
STRINGS = tf.TensorSpec([None], tf.string, "inputs")


def parse(examples):
    features = {"x": tf.io.FixedLenFeature([1], tf.float32)}
    features["bias"] = tf.io.FixedLenFeature([1], tf.float32, [2])
    parsed = tf.io.parse_example(examples, features)
    return parsed["x"] / 2 + parsed["bias"]


def classify(inputs):
    y = parse(inputs)
    return {"scores": tf.concat([y, -y], 1), "classes": tf.tile([["up", "down"]], tf.shape(y))}


def write_models(root):
    def signature(function, spec):
        return tf.function(function, autograph=False).get_concrete_function(spec)

    signatures = {
        "serving_default": signature(
            lambda x: {"y": x / 2 + 2, "z": -x}, tf.TensorSpec([None], tf.float32, "x")
        ),
        "regress": signature(lambda inputs: {"outputs": parse(inputs)}, STRINGS),
        "classify": signature(classify, STRINGS),
    }
    tf.saved_model.save(tf.Module(), str(root / "half" / "7"), signatures)
    same = {
        name: signature(lambda x: {"y": x}, tf.TensorSpec([None, None], name, "x"))
        for name in TYPES
    }
    tf.saved_model.save(tf.Module(), str(root / "same" / "1"), same)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    write_models(made := tmp_path_factory.mktemp("models"))
    return made


@pytest.fixture(scope="module", params=["plain", "TLS and gzip"])
def channel(request, root, tmp_path_factory):
    cert, key = harness.make_certificate(tmp_path_factory.mktemp("secrets"))
    flags = ["--tls-cert-file", cert, "--tls-key-file", key] * (request.param != "plain")
    with harness.Server(root, "--grpc-port", 0, "--allow-model-control", *flags) as server:
        credentials = grpc.ssl_channel_credentials(cert.read_bytes())
        with (
            grpc.secure_channel(server.grpc_address, credentials, compression=grpc.Compression.Gzip)
            if flags
            else grpc.insecure_channel(server.grpc_address)
        ) as opened:
            yield opened


@pytest.fixture
def stub(channel):
    return prediction_service_pb2_grpc.PredictionServiceStub(channel)


def predict(stub, x, filter=(), **spec):
    request = predict_pb2.PredictRequest(model_spec=spec, output_filter=filter)
    request.inputs["x"].CopyFrom(x)
    return stub.Predict(request, harness.PATIENCE_S)


def examples(*numbers, **context):
    def example(**features):
        lists = {key: {"float_list": {"value": [value]}} for key, value in features.items()}
        return tf.train.Example(features={"feature": lists})

    listed = {"examples": [example(x=x) for x in numbers]}
    if context:
        return input_pb2.Input(example_list_with_context=listed | {"context": example(**context)})
    return input_pb2.Input(example_list=listed)


@pytest.mark.parametrize("package", ["tensorflow", "tensorflow.serving"])
def test_our_schemas_are_part_of_theirs(package):
    assert prediction_service_pb2.DESCRIPTOR.pool == model_service_pb2.DESCRIPTOR.pool
    assert differences(model_service_pb2.DESCRIPTOR.pool, package) == []


@pytest.mark.parametrize("count", [1, 3, 200_000])
def test_predict(stub, count):
    x = np.arange(count, dtype="f")
    response = predict(stub, tf.make_tensor_proto(x), name="half")
    assert list(response.outputs["y"].float_val) == (x / 2 + 2).tolist()
    assert np.array_equal(tf.make_ndarray(response.outputs["z"]), -x)
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("half", 7, "serving_default")
    filled = predict(stub, tf.make_tensor_proto([4.0], shape=[count]), ["y"], name="half")
    assert list(filled.outputs) == ["y"] and list(filled.outputs["y"].float_val) == [4] * count


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3)])
def test_every_type(stub, name, shape):
    numbers = 100 - 50 * np.arange(np.prod(shape)).reshape(shape)
    x = numbers.astype("S").astype(object) if name == "string" else tf.cast(numbers, name).numpy()
    response = predict(stub, tf.make_tensor_proto(x), name="same", signature_name=name)
    y = tf.make_ndarray(response.outputs["y"])
    assert y.dtype == x.dtype and np.array_equal(y, x)


def test_examples(stub):
    spec = {"name": "half", "signature_name": "regress"}
    request = regression_pb2.RegressionRequest(model_spec=spec, input=examples(2, 6))
    assert [each.value for each in stub.Regress(request).result.regressions] == [3, 5]

    other = spec | {"signature_name": "classify"}
    request = classification_pb2.ClassificationRequest(model_spec=other, input=examples(2, bias=4))
    (row,) = stub.Classify(request).result.classifications
    assert [(each.label, each.score) for each in row.classes] == [("up", 5), ("down", -5)]

    tasks = [
        {"model_spec": each, "method_name": f"tensorflow/serving/{each['signature_name']}"}
        for each in (spec, other)
    ]
    request = inference_pb2.MultiInferenceRequest(tasks=tasks, input=examples(2, 6))
    first, second = stub.MultiInference(request).results
    assert [each.value for each in first.regression_result.regressions] == [3, 5]
    assert [row.classes[1].score for row in second.classification_result.classifications] == [
        -3,
        -5,
    ]
    assert (second.model_spec.signature_name, second.model_spec.version.value) == ("classify", 7)


def test_errors(stub):
    x = tf.make_tensor_proto([1.0])
    for code, tensor, spec in [
        ("NOT_FOUND", x, {"name": "nope"}),
        ("NOT_FOUND", x, {"name": "half", "version": {"value": 1}}),
        ("FAILED_PRECONDITION", x, {"name": "half", "signature_name": "nope"}),
        ("INVALID_ARGUMENT", tf.make_tensor_proto([1]), {"name": "half"}),
    ]:
        with pytest.raises(grpc.RpcError, match=code):
            predict(stub, tensor, **spec)


def test_metadata_is_the_files(stub, root):
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "half"}, metadata_field=["signature_def"]
    )
    found = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(found)
    file = saved_model_pb2.SavedModel.FromString((root / "half/7/saved_model.pb").read_bytes())
    for name in "serving_default", "regress", "classify":
        assert found.signature_def[name] == file.meta_graphs[0].signature_def[name]


def test_the_model_service(channel, stub, root):
    def versions(name):
        request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": name})
        found = service.GetModelStatus(request).model_version_status
        return [(each.version, each.state == each.AVAILABLE) for each in found]

    service = model_service_pb2_grpc.ModelServiceStub(channel)
    assert versions("half") == [(7, True)]
    configs = [
        {"name": name, "base_path": str(root / folder), "model_platform": "tensorflow"}
        for name, folder in (("half", "half"), ("same", "same"), ("twin", "half"))
    ]
    request = model_management_pb2.ReloadConfigRequest(
        config={"model_config_list": {"config": configs}}
    )
    assert service.HandleReloadConfigRequest(request).status.error_code == 0
    assert versions("twin") == [(7, True)]
    assert predict(stub, tf.make_tensor_proto([2.0]), name="twin").outputs["y"].float_val == [3]
