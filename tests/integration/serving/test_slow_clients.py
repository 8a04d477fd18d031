"""When room is short, and at a stop, the stalled go first and those that progress stay."""

import http.client
import resource
import select
import signal
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
from graphs import model, save, scale
from harness import PATIENCE_S, encode_infer, make_certificate, wait_for
from raw_http import ANSWER, BODY, PREDICT, repeating, send_head, steady_upload

KEY = {"Authorization": "Bearer key"}
LARGE_REPLY_BYTES = 25_000_000


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "net", scale(2))
    save(root, "wide", model("(float[1] x, int64[1] n) => (float[M] y) { y = Expand(x, n) }"))
    return root


@pytest.fixture
def keyed(tmp_path):
    (tmp_path / "key").write_text("key")
    return "--api-key-file", tmp_path / "key"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def connect(stack, server):
    return stack.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE_S))


def is_cut(client):
    poller = select.poll()
    poller.register(client, select.POLLRDHUP)
    return bool(poller.poll(0))


def cut_count(server):
    return server.metric("inferd_refusals_total", reason="slow_client")


def wide_inputs(size):
    return {"x": np.ones(1, np.float32), "n": np.array([size // 4])}


def ask_for_large_reply(stack, server):
    """The response, with its headers read. Little of its body fits in the socket."""
    connection = stack.enter_context(closing(server.connect()))
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
    body, headers = encode_infer(wide_inputs(LARGE_REPLY_BYTES))
    connection.request("POST", "/v2/models/wide/infer", body, headers)
    response = stack.enter_context(connection.getresponse())
    assert response.status == 200
    return response


def trickle(clients):
    for client in clients:
        with suppress(OSError):
            client.send(b"a")


def test_silent_and_trickling_sockets_give_way_to_a_key(serve, models, keyed, stack):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = serve(models, *keyed, "--http-threads", 2)
    kept = stack.enter_context(closing(server.connect()))
    assert server.post(PREDICT, BODY, KEY, connection=kept).json() == ANSWER
    silent = [connect(stack, server) for _ in range(4096)]
    assert server.post(PREDICT, BODY, KEY).json() == ANSWER
    trickling = [connect(stack, server) for _ in range(256)]
    for client in trickling:
        client.send(b"GET /v2 HTTP/1.1\r\nX-Slow: ")
    with repeating(lambda: trickle(trickling), 0.1):
        for _ in range(5):
            assert server.post(PREDICT, BODY, KEY).json() == ANSWER
            assert server.get("/v2/health/live").status == 200
    assert is_cut(silent[0]) and not is_cut(silent[-1])
    assert server.post(PREDICT, BODY, KEY, connection=kept).json() == ANSWER
    assert "cut off an idle connection" in server.log
    assert b'version="",reason="slow_client"} 0' not in server.get("/metrics", headers=KEY).body


def test_refused_bodies_that_trickle_give_way(serve, models, keyed, stack):
    server = serve(models, *keyed, "--max-connections", 2)
    refused = [stack.enter_context(send_head(server, PREDICT, 10**6)) for _ in range(300)]
    with repeating(lambda: trickle(refused), 0.1):
        assert server.post(PREDICT, BODY, KEY).json() == ANSWER
    assert any(map(is_cut, refused))


def test_stalled_handshakes_give_way(serve, models, tmp_path, stack):
    cert, key = make_certificate(tmp_path)
    server = serve(models, "--tls-cert-file", cert, "--tls-key-file", key, "--max-connections", 2)
    for _ in range(300):
        connect(stack, server).send(b"\x16\x03\x01\x02\x00\x01")
    context = ssl.create_default_context(cafile=cert)
    secure = http.client.HTTPSConnection("127.0.0.1", server.port, context=context)
    with closing(secure):
        assert server.post(PREDICT, BODY, connection=secure).json() == ANSWER
    server.wait_for_log("--max-connections")


def test_few_descriptors_still_leave_room_for_a_newcomer(serve, models, stack):
    server = serve(models, "--http-threads", 2, wrapper=["prlimit", "--nofile=128"])
    for _ in range(300):
        connect(stack, server)
    assert server.post(PREDICT, BODY).json() == ANSWER


def test_the_longest_idle_connection_gives_way(serve, models, stack):
    server = serve(models, "--max-connections", 3, "--http-threads", 2)
    connections = [stack.enter_context(closing(server.connect())) for _ in range(3)]
    for connection in [*connections, connections[0]]:
        assert server.get("/v2", connection=connection).status == 200
        time.sleep(0.05)
    assert server.post(PREDICT, BODY).json() == ANSWER
    assert [is_cut(connection.sock) for connection in connections] == [False, True, False]
    wait_for(lambda: cut_count(server) == 1)


def test_busy_connections_stay(serve, models, stack):
    server = serve(models, "--max-connections", 2)
    with steady_upload(server, 0, 10**6), steady_upload(server, 0, 10**6):
        reply = server.post(PREDICT, BODY)
        assert reply.status == 503 and "--max-connections" in reply.error
        assert reply.headers["Retry-After"] and reply.headers["Connection"] == "close"
        assert server.get("/v2/health/live").status == 200
    assert server.metric("inferd_refusals_total", reason="connections") == 1
    assert "--max-connections" in server.log and cut_count(server) == 0


@pytest.mark.parametrize("is_chunked", [False, True])
def test_stalled_uploads_give_up_their_memory(serve, models, stack, is_chunked):
    server = serve(models, "--max-inflight-bytes", "40M", "--http-threads", 4)
    stalled = []
    for _ in range(3):
        stalled.append(stack.enter_context(send_head(server, PREDICT, 10_000_000)))
        stalled[-1].sendall(bytes(9_900_000))
    with steady_upload(server, 10**6, 2 * 10**6), repeating(lambda: trickle(stalled)):
        body = BODY.ljust(12_000_000)
        assert server.post(PREDICT, iter([body]) if is_chunked else body).json() == ANSWER
    assert cut_count(server) == sum(map(is_cut, stalled)) == 1
    assert "needed its memory" in server.log
    assert server.metric("inferd_refusals_total", reason="bytes_in_flight") == 0


def test_a_slow_reader_gives_up_its_memory(serve, models, stack):
    server = serve(models, "--max-inflight-bytes", "64M", "--http-threads", 2)
    response = ask_for_large_reply(stack, server)

    def read():
        with suppress(ConnectionResetError):
            response.read(100)

    with repeating(read):
        assert server.post(PREDICT, BODY.ljust(45_000_000)).json() == ANSWER
    with pytest.raises((OSError, http.client.IncompleteRead)):
        response.read()
    assert cut_count(server) == 1


def test_a_stalled_reader_is_left_alone_until_a_run_needs_its_memory(serve, models, stack):
    server = serve(models, "--max-inflight-bytes", "64M")
    ask_for_large_reply(stack, server)
    time.sleep(2.6)
    assert server.post(PREDICT, BODY).json() == ANSWER and cut_count(server) == 0
    inputs = wide_inputs(LARGE_REPLY_BYTES)
    wait_for(lambda: server.try_infer("wide", inputs).status == 200)
    assert cut_count(server) == 1


def test_a_stop_finishes_a_steady_reply_and_cuts_off_the_rest(serve, models, stack):
    server = serve(models)
    steady, stalled = (ask_for_large_reply(stack, server) for _ in range(2))
    upload = stack.enter_context(send_head(server, PREDICT, 10**6))
    refused = stack.enter_context(send_head(server, "/nowhere", 10**6))
    idle = connect(stack, server)
    assert server.get("/v2").status == 200
    server.process.send_signal(signal.SIGTERM)
    size = 0
    with repeating(lambda: trickle([upload, refused])):
        while server.log.count("the server is stopping") < 3:
            assert (piece := steady.read(40_000))
            size += len(piece)
            time.sleep(0.02)
    assert is_cut(idle)
    assert size + len(steady.read()) == int(steady.headers["Content-Length"])
    with pytest.raises((OSError, http.client.IncompleteRead)):
        stalled.read()
    server.stop()
    assert "the stop cut off 3 stalled requests" in server.log


def test_a_health_check_holds_no_memory(serve, models):
    server = serve(models, "--max-inflight-bytes", "100K")
    assert server.request("GET", "/v2/health/live", iter([bytes(500_000)])).status == 200
