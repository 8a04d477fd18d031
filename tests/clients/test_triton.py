"""Triton's Python client, synchronous and with asyncio."""

import asyncio

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio
from pictures import encode
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

X = np.float32([[1, 3, 2], [0.96, -0.0, 9e-7]])


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=4) as opened:
        yield opened


def inputs(binary=True, **arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in arrays.items()
    ]


def test_health_and_descriptions(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("a b", "1") and not client.is_model_ready("nope")
    assert client.get_server_metadata()["name"] == "inferd"
    assert client.get_model_metadata("twice", "1")["inputs"][0]["shape"] == [-1, 3]
    assert client.get_model_config("colour")["input"][0]["format"] == "FORMAT_NCHW"


@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_infer(client, binary_in, binary_out, coding):
    result = client.infer(
        "a b",
        inputs(binary_in, x=X),
        model_version="1",
        outputs=[triton.InferRequestedOutput("y", binary_out)],
        request_id="one",
        priority=1,
        timeout=60_000_000,
        query_params={"unused": "1"},
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    assert result.as_numpy("y").tobytes() == (2 * X).tobytes()
    assert result.get_response()["id"] == "one"


def test_several_types(client):
    ids, half, flag = np.int64([2**53 + 1]), np.float16([0.1]), np.array([True])
    result = client.infer("mixed", inputs(flag=flag, ids=ids, half=half))
    assert result.as_numpy("minus") == -ids
    assert result.as_numpy("same") == half and not result.as_numpy("not")


def test_encoded_images_to_classes(client):
    files = np.array(
        [encode(Image.new("RGB", (20, 10), c)) for c in [(0, 9, 1), (7, 0, 0)]], object
    )
    outputs = [triton.InferRequestedOutput("y", class_count=1)]
    classes = client.infer("colour", inputs(x=files), outputs=outputs).as_numpy("y")
    assert classes.tolist() == [[b"9.000000:1:green"], [b"7.000000:0:red"]]


def test_requests_in_parallel_and_their_statistics(client):
    def count():
        return client.get_inference_statistics("twice", "1")["model_stats"][0]["inference_count"]

    before = count()
    pending = [client.async_infer("twice", inputs(x=X + i)) for i in range(16)]
    for i, request in enumerate(pending):
        assert np.array_equal(request.get_result().as_numpy("y"), 2 * (X + i))
    assert count() - before == 16 * len(X)
    assert len(client.get_inference_statistics()["model_stats"]) > 1


def test_errors_carry_their_message(client):
    with pytest.raises(InferenceServerException, match=r"\[400\].*axis 1 has length 2"):
        client.infer("twice", inputs(x=X[:, :2]), response_compression_algorithm="gzip")
    with pytest.raises(InferenceServerException, match=r"\[404\].*nope"):
        client.infer("nope", inputs(x=np.zeros((100_000, 3), "f")))


def test_model_control(client):
    client.unload_model("spare")
    states = {entry["name"]: entry["state"] for entry in client.get_model_repository_index()}
    assert (states["spare"], states["twice"]) == ("UNAVAILABLE", "READY")
    assert not client.is_model_ready("spare")
    client.load_model("spare")
    assert np.array_equal(client.infer("spare", inputs(x=X)).as_numpy("y"), 2 * X)


def test_asyncio(server):
    async def talk():
        async with tritonclient.http.aio.InferenceServerClient(
            f"127.0.0.1:{server.port}"
        ) as client:
            assert await client.is_server_ready() and await client.is_model_ready("twice")
            assert (await client.get_model_config("twice"))["max_batch_size"] == 32
            assert (await client.get_model_metadata("twice"))["versions"] == ["1"]
            assert await client.get_model_repository_index()
            large = np.tile(X, (500, 1))
            as_json = [triton.InferRequestedOutput("y", False)]
            options = [{}, {"outputs": as_json}, {"response_compression_algorithm": "deflate"}]
            requests = [client.infer("twice", inputs(x=large), **option) for option in options]
            for result in await asyncio.gather(*requests):
                assert np.array_equal(result.as_numpy("y"), 2 * large)
            with pytest.raises(InferenceServerException, match="no input 'z'"):
                await client.infer("twice", inputs(z=X))

    asyncio.run(talk())


@pytest.mark.parametrize("binary", [False, True])
def test_strings(client, binary):
    words = ["猫".encode(), b"", b"a\0b", b"\xff" if binary else b"z"]
    x = np.array(words, object).reshape(2, 2)
    wanted = [triton.InferRequestedOutput("y", binary)]
    y = client.infer("twice_over", inputs(binary, x=x), outputs=wanted).as_numpy("y")
    received = [each if binary else each.encode() for each in y.flat]
    assert y.shape == (2, 4) and received == list(np.hstack([x, x]).flat)
