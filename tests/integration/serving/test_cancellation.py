"""A run stops once nobody waits for it, and leaves nothing behind. `make bench-load` times it."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import pytest
from harness import PATIENCE_S, encode_infer, fake_gpus, wait_for
from long_runs import LONG_RUNS

CORES = sorted(os.sched_getaffinity(0))
LOOP = LONG_RUNS["loop"]
FOREVER = LOOP.inputs(LOOP.size)


def proto_of(kind):
    return graphs.model(LONG_RUNS[kind].graph, **LONG_RUNS[kind].weights())


def send(server, model, inputs, parameters=None):
    connection = server.connect()
    connection.request("POST", f"/v2/models/{model}/infer", *encode_infer(inputs, parameters))
    return connection


def await_work(server):
    """Returns once the workers have computed for longer than any parse takes."""
    start_ns = server.cpu_ns("worker")
    wait_for(lambda: server.cpu_ns("worker") > start_ns + 30_000_000, "the run to begin")


def await_abandoned(server, model, count):
    wait_for(lambda: server.metric("inferd_requests_total", model=model, code=499) == count)
    assert server.metric("inferd_abandoned_requests_total", model=model) == count


@pytest.mark.parametrize("kind", LONG_RUNS)
def test_a_run_stops_for_its_deadline_and_for_its_client(serve, tmp_path, kind):
    run, proto = LONG_RUNS[kind], proto_of(kind)
    server = serve(graphs.save(tmp_path, kind, proto))
    short, long = run.inputs(9), run.inputs(run.size)
    before = server.infer(kind, short)

    connection = send(server, kind, long)
    await_work(server)
    connection.close()
    await_abandoned(server, kind, 1)
    assert server.try_infer(kind, long, {"timeout": 50_000}).status == 504
    assert server.metric("inferd_refusals_total", model=kind, reason="deadline") == 1

    np.testing.assert_equal(server.infer(kind, short), before)
    assert server.metric("inferd_batch_size_count", model=kind) == 2


def test_a_shape_whose_run_was_stopped_is_right_the_next_time(serve, tmp_path):
    proto, inputs = proto_of("attention"), LONG_RUNS["attention"].inputs(3000)
    server = serve(graphs.save(tmp_path, "net", proto))
    expected = graphs.reference(proto)(inputs)["y"]
    statuses = set()
    for timeout_us in [*(int(50 * 1.5**i) for i in range(18)), 0]:
        reply = server.try_infer("net", inputs, {"timeout": timeout_us})
        statuses.add(reply.status)
        if reply.status == 200:
            np.testing.assert_allclose(reply.outputs()["y"], expected, rtol=1e-4)
    assert statuses == {200, 504}


def test_a_product_that_is_done_in_blocks_is_whole(serve, tmp_path):
    proto = graphs.model(
        "(double[B,M,K] a, double[K,N] b) => (double[B,M,N] y) { y = MatMul(a, b) }"
    )
    random = np.random.default_rng(0)
    a, b = random.random((3, 211, 700)), random.random((700, 530))
    server = serve(graphs.save(tmp_path, "net", proto))
    np.testing.assert_allclose(server.infer("net", {"a": a, "b": b})["y"], a @ b, rtol=1e-12)


def test_a_client_that_shuts_its_sending_half_has_gone(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", proto_of("loop")))
    connection = send(server, "net", FOREVER)
    await_work(server)
    connection.sock.shutdown(socket.SHUT_WR)
    await_abandoned(server, "net", 1)
    connection.close()


def test_a_stop_waits_only_for_the_runs_that_have_a_client(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", proto_of("loop")), "--drain-delay-ms=0")
    leaver = send(server, "net", FOREVER)
    await_work(server)
    stayer = send(server, "net", LOOP.inputs(100_000))
    server.process.send_signal(signal.SIGTERM)
    server.wait_for_log("stopping")
    leaver.close()
    assert stayer.getresponse().status == 200
    stayer.close()
    assert server.process.wait(PATIENCE_S) == 0


def serve_pairs(serve, tmp_path):
    """Attention that runs nothing until two requests can be merged."""
    graph = LONG_RUNS["attention"].graph.replace("[1,1,", "[N,1,")
    config = {"batching": {"max_size": 2, "max_wait_us": 10_000_000, "adaptive": False}}
    config["intra_op_threads"] = 1
    return serve(graphs.save(tmp_path, "net", graphs.model(graph), config=config))


@pytest.mark.alone
def test_one_clients_leaving_does_not_harm_its_batch(serve, tmp_path):
    server = serve_pairs(serve, tmp_path)
    inputs = {"x": np.ones((1, 1, 8_000, 8), "f")}
    with ThreadPoolExecutor() as pool:
        leaver = send(server, "net", inputs)
        wait_for(lambda: server.metric("inferd_queue_depth") == 1)
        stayer = pool.submit(server.infer, "net", inputs)
        await_work(server)
        leaver.close()
        np.testing.assert_allclose(stayer.result()["y"], 1, rtol=1e-3)
    assert server.metric("inferd_batch_size_count") == 1
    assert server.metric("inferd_batch_size_sum") == 2


@pytest.mark.alone
def test_a_request_past_its_deadline_gets_no_answer_from_a_batch_that_went_on(serve, tmp_path):
    server = serve_pairs(serve, tmp_path)
    inputs = {"x": np.ones((1, 1, 8_000, 8), "f")}
    with ThreadPoolExecutor() as pool:
        patient = pool.submit(server.infer, "net", inputs)
        wait_for(lambda: server.metric("inferd_queue_depth") == 1)
        assert server.try_infer("net", inputs, {"timeout": 30_000}).status == 504
        # On a crowded machine it may have expired in the queue, and left the other alone there.
        np.testing.assert_allclose(patient.result()["y"], 1, rtol=1e-3)
    assert server.metric("inferd_batch_size_count") == 1


@pytest.mark.alone
def test_a_batch_that_all_have_left_is_not_run_again(serve, tmp_path):
    server = serve_pairs(serve, tmp_path)
    connections = [send(server, "net", {"x": np.ones((1, 1, 400_000, 8), "f")}) for _ in range(2)]
    await_work(server)
    for connection in connections:
        connection.close()
    await_abandoned(server, "net", 2)
    assert server.metric("inferd_batch_size_count") == 0


def test_a_placed_step_stops_and_so_does_one_that_waits_for_its_device(serve, tmp_path):
    config = {"devices": ["gpu:0"], "placement": {"*": "cpu:0"}, "gpu_check": False}
    folder = graphs.save(tmp_path, "net", proto_of("attention"), config=config)
    server = serve(folder, "--cores", CORES[0], env=fake_gpus())
    connection = send(server, "net", LONG_RUNS["attention"].inputs(800_000))
    await_work(server)
    short = LONG_RUNS["attention"].inputs(9)
    assert server.try_infer("net", short, {"timeout": 100_000}).status == 504
    connection.close()
    await_abandoned(server, "net", 1)
    assert server.try_infer("net", short).status == 200
