"""Full queues, deadlines and clients that leave. The order of service has unit tests."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import pytest
from harness import encode_infer, wait_for
from PIL import Image

ROW = {"x": np.ones((1, 100_000), "f")}


@pytest.fixture
def server(serve, tmp_path):
    """Its model "held" runs nothing until two rows are there, and has room for two such rows."""
    config = {"batching": {"max_size": 2, "max_wait_us": 10_000_000}}
    graphs.save(tmp_path, "held", graphs.scale(2), config=config)
    graphs.save(tmp_path, "other", graphs.scale(3))
    return serve(tmp_path, "--max-queue-bytes", "1M")


def await_depth(server, depth):
    wait_for(lambda: server.metric("inferd_queue_depth", model="held") == depth)


@pytest.mark.alone
def test_a_full_queue_refuses_in_a_way_that_an_uploading_client_can_read(server):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(server.infer, "held", ROW)
        await_depth(server, 1)
        reply = server.post("/v1/models/held:predict", b"never parsed" * 300_000)
        assert reply.status == 503 and "--max-queue-bytes" in reply.error
        assert int(reply.headers["Retry-After"]) >= 1
        assert server.get("/v2/health/live").status == 200
        assert server.predict("other", [[1]]) == [[3]]
        assert (server.infer("held", ROW)["y"] == 2).all()
        assert (first.result()["y"] == 2).all()
    assert server.metric("inferd_refusals_total", model="held", reason="queue_bytes") == 1


@pytest.mark.alone
def test_work_for_a_client_that_has_gone_leaves_the_queue(server):
    connection = server.connect()
    connection.request("POST", "/v2/models/held/infer", *encode_infer(ROW))
    await_depth(server, 1)
    connection.close()
    await_depth(server, 0)
    assert server.metric("inferd_abandoned_requests_total", model="held") == 1
    assert server.metric("inferd_batch_size_count", model="held") == 0


@pytest.mark.alone
def test_a_request_past_its_timeout_is_not_run(server):
    reply = server.try_infer("other", ROW, {"timeout": 1, "priority": 1})
    assert reply.status == 504
    assert server.metric("inferd_refusals_total", model="other", reason="deadline") == 1
    assert server.metric("inferd_batch_size_count", model="other") == 0


@pytest.mark.alone
def test_an_urgent_request_overtakes_one_that_waits(server):
    connection = server.connect()
    connection.request("POST", "/v2/models/held/infer", *encode_infer({"x": np.ones((1, 1), "f")}))
    await_depth(server, 1)
    assert (server.infer("held", ROW, {"priority": 1})["y"] == 2).all()
    assert server.metric("inferd_queue_depth", model="held") == 1
    connection.close()


def test_one_request_of_many_thumbnails_does_not_shut_out_single_images(serve, tmp_path):
    proto = graphs.model(
        "(float[N,3,64,64] x) => (float[N,3] y) { y = ReduceMean<axes=[2,3], keepdims=0>(x) }"
    )
    # It waits for more rows than there are, so the large one is surely there when the small comes.
    config = {"batching": {"max_size": 101, "max_wait_us": 10_000_000, "adaptive": False}}
    config["image"] = {"preset": "yolo"}
    server = serve(graphs.save(tmp_path, "held", proto, config=config), "--max-queue-bytes=2M")
    file = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(file, "PNG")
    thumbnail = {"b64": base64.b64encode(file.getvalue()).decode()}
    with ThreadPoolExecutor() as pool:
        large = pool.submit(server.predict, "held", [thumbnail] * 100)
        probe = b" " * 200_000
        wait_for(
            lambda: large.done() or server.post("/v1/models/held:predict", probe).status == 503
        )
        (single,) = server.predict("held", [thumbnail])
        assert large.result() == [single] * 100
