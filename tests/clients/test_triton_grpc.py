"""Triton's Python client over gRPC: synchronous, with asyncio, and streaming."""

import asyncio
import queue

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from google.protobuf import descriptor_pool
from grpc_messages import differences
from harness import PATIENCE_S
from pictures import encode
from PIL import Image
from text_models import TEXTS, close
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

X = np.float32([[1, 3, 2], [0.96, -0.0, 9e-7]])
CODINGS = [None, "gzip", "deflate"]


def connect(module, endpoint):
    certificate = endpoint.certificate and str(endpoint.certificate)
    return module.InferenceServerClient(
        endpoint.address, ssl=bool(certificate), root_certificates=certificate
    )


@pytest.fixture
def client(endpoint):
    with connect(triton, endpoint) as opened:
        yield opened


@pytest.fixture
def key(endpoint):
    return {"headers": endpoint.headers}


def inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def test_our_schema_is_part_of_theirs():
    # That one is KServe's.
    assert differences(descriptor_pool.Default(), "inference", "properties") == []


def test_health_and_descriptions(client, key):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("a b", "1", **key) and not client.is_model_ready("nope", **key)
    assert client.get_server_metadata(**key).name == "inferd"
    assert client.get_model_metadata("twice", "1", **key).inputs[0].shape == [-1, 3]
    config = client.get_model_config("colour", as_json=True, **key)["config"]
    assert config["input"][0]["format"] == "FORMAT_NCHW" and config["max_batch_size"] > 0


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("copies", [1, 300_000])
def test_infer(client, key, coding, copies):
    x = np.tile(X, (copies, 1))
    result = client.infer(
        "a b",
        inputs(x=x),
        model_version="1",
        outputs=[triton.InferRequestedOutput("y")],
        request_id="one",
        priority=1,
        timeout=60_000_000,
        client_timeout=PATIENCE_S,
        compression_algorithm=coding,
        parameters={"mine": "left alone"},
        **key,
    )
    assert np.array_equal(result.as_numpy("y"), 2 * x) and result.get_response().id == "one"


def test_other_types_images_texts_and_classes(client, key, models):
    given = {"ids": np.int64([-(2**62), 7]), "half": np.float16([1, 0.1]), "flag": np.bool_([1, 0])}
    result = client.infer("mixed", inputs(**given), **key)
    assert np.array_equal(result.as_numpy("minus"), -given["ids"])
    assert np.array_equal(result.as_numpy("same"), given["half"])
    assert result.as_numpy("not").tolist() == [False, True]

    file = np.array([encode(Image.new("RGB", (20, 10), (0, 9, 1)))], object)
    best = [triton.InferRequestedOutput("y", class_count=1)]
    result = client.infer("colour", inputs(x=file), outputs=best, **key)
    assert result.as_numpy("y").tolist() == [[b"9.000000:1:green"]]

    texts = np.array([[text.encode()] for text in TEXTS], object)
    result = client.infer("vectors", inputs(text=texts), **key)
    close(result.as_numpy("embedding"), models["vectors"].vectors(TEXTS))


def test_errors(client, key):
    with pytest.raises(InferenceServerException, match="NOT_FOUND.*nope"):
        client.infer("nope", inputs(x=X), **key)
    with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT.*batch axis is missing"):
        client.infer("twice", inputs(x=X[0]), **key)
    with pytest.raises(InferenceServerException, match="UNIMPLEMENTED"):
        client.get_system_shared_memory_status(**key)


def test_statistics_and_the_repository(client, key):
    client.infer("spare", inputs(x=X), **key)
    (statistics,) = client.get_inference_statistics("spare", **key).model_stats
    assert statistics.inference_count >= 2 and statistics.batch_stats[0].compute_infer.ns > 0
    client.unload_model("spare", **key)
    states = {each.name: each.state for each in client.get_model_repository_index(**key).models}
    assert (states["spare"], states["twice"]) == ("UNAVAILABLE", "READY")
    client.load_model("spare", **key)
    assert client.is_model_ready("spare", **key)


def test_callbacks(client, key):
    results = queue.Queue()
    for i in range(100):
        client.async_infer(
            "twice",
            inputs(x=X * i),
            lambda result, error: results.put(result),
            "",
            None,
            str(i),
            **key,
        )
    for _ in range(100):
        result = results.get(timeout=PATIENCE_S)
        assert np.array_equal(result.as_numpy("y"), 2 * (X * int(result.get_response().id)))


@pytest.mark.parametrize("coding", CODINGS)
def test_a_stream(client, key, coding):
    results, x = queue.Queue(), np.tile(X, (100, 1))
    client.start_stream(
        lambda result, error: results.put(error or result), compression_algorithm=coding, **key
    )
    for i in range(100):
        name = "nope" if i == 40 else "twice"
        client.async_stream_infer(name, inputs(x=x * i), enable_empty_final_response=True)
    client.stop_stream()
    for i in range(100):
        result = results.get_nowait()
        if i == 40:
            assert "nope" in result.message()
        else:
            assert np.array_equal(result.as_numpy("y"), 2 * (x * i))
            assert result.get_response().parameters["triton_final_response"].bool_param


@pytest.mark.parametrize("coding", CODINGS[:2])
def test_asyncio(endpoint, key, coding):
    async def requests():
        for i in range(20):
            yield {"model_name": "twice", "inputs": inputs(x=X * i)}

    async def talk():
        options = {"compression_algorithm": coding, **key}
        async with connect(tritonclient.grpc.aio, endpoint) as client:
            assert await client.is_server_ready()
            calls = [client.infer("twice", inputs(x=X * i), **options) for i in range(20)]
            results = await asyncio.gather(*calls)
            return results + [each async for each, _ in client.stream_infer(requests(), **options)]

    results = asyncio.run(talk())
    assert np.array_equal(
        [each.as_numpy("y") for each in results], [X * i * 2 for i in range(20)] * 2
    )
