"""The first inputs of gRPC's two fuzzers, to the models that seeds.py makes."""

import gzip
import struct
from collections.abc import Iterator
from typing import Any

import hpack
import numpy as np
import raw_grpc
from grpc_messages import HEALTH, MODELS, OIP, PREDICTION, infer_request, tensor_proto, types_of
from pictures import encode
from PIL import Image
from raw_grpc import frame, framed
from wire import field


def grpc_requests() -> Iterator[tuple[str, bytes]]:
    """Each is a method and a message."""
    strings, x = np.array([[b"a", b""]], object), np.array([[1, 2]], "f")
    png = np.array([encode(Image.new("RGB", (2, 2)))], object)
    mixed: dict[str, Any] = {
        "a": np.bool_([1]),
        "b": np.array([[-1, 2]], "i8"),
        "c": np.array(1, "f2"),
    }
    parameters = {"priority": {"uint64_param": 1}, "normalize": {"bool_param": True}}
    classes = [{"name": "y", "parameters": {"classification": {"int64_param": 1}}}]
    listed = {
        "name": "x",
        "datatype": "FP32",
        "shape": [1, 2],
        "contents": {"fp32_contents": [1, 2]},
    }
    requests: list[tuple[str, Any]] = [
        (OIP + "ModelInfer", {"model_name": "f", "inputs": [listed], "outputs": classes})
    ]
    given: dict[str, Any] = {"f": {"x": x}, "s": {"x": strings}, "c": {"x": png}, "m": mixed}
    for name, inputs in (given | {"vectors": {"text": strings[0]}}).items():
        request = infer_request(name, inputs, id="a", parameters=parameters)
        requests += [(OIP + "ModelInfer", request), (OIP + "ModelStreamInfer", request)]
        for is_list in False, True:
            tensors = {key: tensor_proto(array, is_list) for key, array in inputs.items()}
            requests += [
                (PREDICTION + "Predict", {"model_spec": {"name": name}, "inputs": tensors})
            ]
    spec: dict[str, Any] = {"model_spec": {"name": "f", "version": {"value": 1}}}
    example = {"features": {"feature": {"x": {"int64_list": {"value": [1, 2]}}}}}
    examples = {"input": {"example_list": {"examples": [example] * 2}}}
    context = {"input": {"example_list_with_context": {"examples": [{}], "context": example}}}
    task = spec | {"method_name": "tensorflow/serving/classify"}
    config = {"name": "f", "version_labels": {"a": 1}, "model_version_policy": {"all": {}}}
    requests += [
        (PREDICTION + "Classify", spec | examples),
        (PREDICTION + "Regress", spec | context),
        (PREDICTION + "MultiInference", {"tasks": [task] * 2} | examples),
        (PREDICTION + "GetModelMetadata", spec | {"metadata_field": ["signature_def"]}),
        (MODELS + "GetModelStatus", {"model_spec": {"name": "i", "version_label": "l"}}),
        (
            MODELS + "HandleReloadConfigRequest",
            {"config": {"model_config_list": {"config": [config]}}},
        ),
        (OIP + "RepositoryIndex", {"ready": True}),
        *((OIP + f"Model{what}", {"name": "i"}) for what in ("Config", "Metadata", "Statistics")),
        *((HEALTH + method, {"service": "ModelService"}) for method in ("Check", "Watch")),
    ]
    for path, request in requests:
        whole = types_of(path)[0](**request) if isinstance(request, dict) else request
        yield path, whole.SerializeToString()
    yield (
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        field(4, b"tensorflow.Example"),
    )


def grpc_message() -> Iterator[bytes]:
    yield from (path.encode() + b"\n" + message for path, message in grpc_requests())


def grpc_frames() -> Iterator[bytes]:
    for index, (path, message) in enumerate(grpc_requests()):
        metadata = [{}, {"grpc-timeout": "1S"}, {"grpc-encoding": "gzip"}][index % 3]
        data = framed(gzip.compress(message), 1) if index % 3 == 2 else framed(message)
        block = hpack.Encoder().encode(raw_grpc.head(path, metadata), huffman=False)
        frames = frame(raw_grpc.SETTINGS, 0, 0, struct.pack(">HI", 4, 20 if index % 2 else 9999))
        for stream, copies in (1, 1), (3, 40 if "Stream" in path else 1):
            frames += frame(raw_grpc.HEADERS, raw_grpc.END_HEADERS, stream, block)
            frames += frame(raw_grpc.DATA, 0, stream, data[:3])
            frames += frame(raw_grpc.DATA, raw_grpc.END_STREAM, stream, (data * copies)[3:])
        frames += frame(raw_grpc.WINDOW_UPDATE, 0, 3, struct.pack(">I", 9999))
        yield bytes([index * 37 % 256]) + frames + frame(raw_grpc.RST_STREAM, 0, 1, bytes(4))
