"""KServe's Python clients: REST on both of its protocols, and gRPC."""

import asyncio
import base64
import io

import grpc
import httpx
import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from PIL import Image

X = np.float32([[1, 3, 2], [0.96, -0.0, 9e-7]])


def call(server, protocol, method, *args, **options):
    async def talk():
        async with InferenceRESTClient(RESTConfig(protocol=protocol)) as client:
            return await getattr(client, method)(server.url, *args, **options)

    return asyncio.run(talk())


def test_health(server):
    assert call(server, "v2", "is_server_live") and call(server, "v2", "is_server_ready")
    assert call(server, "v2", "is_model_ready", "twice")
    assert not call(server, "v2", "is_model_ready", "nope")


@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
def test_v2(server, binary_in, binary_out):
    given = InferInput("x", list(X.shape), "FP32")
    given.set_data_from_numpy(X, binary_in)
    request = InferRequest("twice", [given], "one", parameters={"binary_data_output": binary_out})
    response = call(server, "v2", "infer", request, "twice")
    assert response.id == "one" and np.array_equal(response.outputs[0].as_numpy(), 2 * X)


def test_an_image_in_base64(server):
    file = io.BytesIO()
    Image.new("RGB", (20, 10), (0, 9, 1)).save(file, "PNG")
    given = InferInput("x", [1], "BYTES", [base64.b64encode(file.getvalue()).decode()])
    response = call(server, "v2", "infer", InferRequest("colour", [given]), "colour")
    assert response.outputs[0].as_numpy().tolist() == [[0, 9, 1]]


def test_v1(server):
    reply = call(server, "v1", "infer", {"instances": X.tolist()}, "twice")
    assert np.array_equal(np.float32(reply["predictions"]), 2 * X)
    with pytest.raises(httpx.HTTPStatusError, match="batch axis is missing"):
        call(server, "v1", "infer", {"instances": [1, 2, 3]}, "twice")


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_grpc(endpoint, is_raw, compression):
    def request(model, datatype, array):
        given = InferInput("x", list(array.shape), datatype)
        given.set_data_from_numpy(array, is_raw)
        return InferRequest(model, [given], "one")

    async def talk():
        async with InferenceGRPCClient(
            endpoint.address,
            use_ssl=bool(endpoint.certificate),
            root_certificates=endpoint.certificate,
            channel_args=[("grpc.default_compression_algorithm", compression.value)],
        ) as client:
            headers = list(endpoint.headers.items())
            assert await client.is_server_live() and await client.is_server_ready()
            assert await client.is_model_ready("twice", headers=headers)
            x = np.tile(X, (500, 1))
            response = await client.infer(request("twice", "FP32", x), headers=headers)
            assert response.id == "one" and np.array_equal(response.outputs[0].as_numpy(), 2 * x)
            words = np.array([[b"a", b"bc"]], object)
            response = await client.infer(request("twice_over", "BYTES", words), headers=headers)
            assert response.outputs[0].as_numpy().shape == (1, 4)
            with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
                await client.infer(request("nope", "FP32", X), headers=headers)

    asyncio.run(talk())
