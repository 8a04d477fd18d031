"""Calls a server through grpcio, which the tests of gRPC share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
import pytest
from grpc_messages import (
    OIP,
    PREDICTION,
    Arrays,
    infer_outputs,
    infer_request,
    tensor_array,
    tensor_proto,
    types_of,
)
from harness import PATIENCE_S, Server

# Each client has a connection of its own, and takes replies of any size.
OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
]


class Client:
    def __init__(self, server: Server, certificate: bytes | None = None, **options: Any) -> None:
        more = OPTIONS + [(f"grpc.{key}", value) for key, value in options.items()]
        if certificate:
            credentials = grpc.ssl_channel_credentials(certificate)
            self.channel = grpc.secure_channel(server.grpc_address, credentials, more)
        else:
            self.channel = grpc.insecure_channel(server.grpc_address, more)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def method(self, path: str, kind: str = "unary_unary") -> Any:
        """It takes a request as a message, a dict of its fields, or bytes."""
        request_type, response_type = types_of(path)

        def serialize(request: Any) -> bytes:
            request = request_type(**request) if isinstance(request, dict) else request
            return request if isinstance(request, bytes) else request.SerializeToString()

        return getattr(self.channel, kind)(path, serialize, response_type.FromString)

    def call(self, path: str, request: Any = b"", **options: Any) -> Any:
        return self.method(path)(request, **{"timeout": PATIENCE_S} | options)

    def stream(self, requests: Any, **options: Any) -> Any:
        method = self.method(OIP + "ModelStreamInfer", "stream_stream")
        return method(iter(requests), **{"timeout": PATIENCE_S} | options)

    def infer(self, model: str, inputs: Arrays, **options: Any) -> Arrays:
        return infer_outputs(self.call(OIP + "ModelInfer", infer_request(model, inputs), **options))

    def predict(self, model: str, inputs: Arrays, is_list: bool = False, **fields: Any) -> Arrays:
        tensors = {name: tensor_proto(array, is_list) for name, array in inputs.items()}
        request = {"model_spec": {"name": model}, "inputs": tensors} | fields
        outputs = self.call(PREDICTION + "Predict", request).outputs
        return {name: tensor_array(tensor) for name, tensor in outputs.items()}


@contextmanager
def fails(code: str, words: str = "") -> Iterator[None]:
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code and words in caught.value.details(), caught.value
