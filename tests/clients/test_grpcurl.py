"""grpcurl, which is written in Go, and learns every message by reflection."""

import base64
import json
import shutil
import subprocess

import numpy as np
import pytest
from harness import PATIENCE_S

pytestmark = pytest.mark.skipif(not shutil.which("grpcurl"), reason="`make test-grpcurl` runs it")

OIP, PREDICTION = "inference.GRPCInferenceService", "tensorflow.serving.PredictionService"


def grpcurl(endpoint, *words, requests=(), status=0):
    flags = ["-cacert", endpoint.certificate] if endpoint.certificate else ["-plaintext"]
    flags += [f"-H={key}: {value}" for key, value in endpoint.headers.items()]
    result = subprocess.run(
        ["grpcurl", *flags, *["-d", "@"] * bool(requests), endpoint.address, *words],
        input="\n".join(map(json.dumps, requests)),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def call(endpoint, method, *requests):
    text = grpcurl(endpoint, method, requests=requests)
    return json.loads("[" + text.replace("}\n{", "},{") + "]")


def infer_request(x):
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    contents = {"fp32_contents": x.ravel().tolist()}
    return {"model_name": "twice", "inputs": [tensor | {"contents": contents}]}


def output_of(response):
    return np.frombuffer(base64.b64decode(response["rawOutputContents"][0]), "f").reshape(-1, 3)


def test_list_and_describe(endpoint):
    services = grpcurl(endpoint, "list").split()
    assert {OIP, PREDICTION, "grpc.health.v1.Health"} < set(services)
    for service in services:
        assert f"{service} is a service" in grpcurl(endpoint, "describe", service)
    assert "repeated float float_val = 5" in grpcurl(endpoint, "describe", "tensorflow.TensorProto")
    assert call(endpoint, "grpc.health.v1.Health/Check") == [{"status": "SERVING"}]


def test_open_inference(endpoint):
    x = np.arange(90_000, dtype="f").reshape(-1, 3)  # more than its windows
    (response,) = call(endpoint, f"{OIP}/ModelInfer", infer_request(x))
    assert np.array_equal(output_of(response), 2 * x)
    responses = call(endpoint, f"{OIP}/ModelStreamInfer", *(infer_request(x[:n]) for n in (1, 2)))
    assert [len(output_of(each["inferResponse"])) for each in responses] == [1, 2]
    error = grpcurl(endpoint, f"{OIP}/ModelMetadata", requests=[{"name": "né"}], status=64 + 5)
    assert "NotFound" in error and "né" in error


def test_tensorflow_serving(endpoint):
    spec = {"model_spec": {"name": "twice", "version": 1}}
    x = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 1}, {"size": 3}]}}
    request = spec | {"inputs": {"x": x | {"float_val": [1, 2, 3]}}}
    (response,) = call(endpoint, f"{PREDICTION}/Predict", request)
    assert response["outputs"]["y"]["floatVal"] == [2, 4, 6]
    request = spec | {"metadata_field": ["signature_def"]}
    (response,) = call(endpoint, f"{PREDICTION}/GetModelMetadata", request)
    assert list(response["metadata"]["signature_def"]["signatureDef"]) == ["serving_default"]
    (response,) = call(endpoint, "tensorflow.serving.ModelService/GetModelStatus", spec)
    assert response["model_version_status"][0]["state"] == "AVAILABLE"
