"""gRPC's framing, door, limits, timeouts and stop, through grpcio and with bare frames."""

import gzip
import queue
import re
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import heavy
import numpy as np
import pytest
import raw_grpc
from graphs import model, save, scale
from grpc_calls import Client, fails
from grpc_messages import HEALTH, OIP, infer_outputs, infer_request, types_of
from harness import PATIENCE_S, make_certificate, run, wait_for
from heavy import MB
from long_runs import LONG_RUNS
from raw_grpc import Connection, framed, prefix

X = np.float32([[1, 2]])
INFER, STREAM, LIVE = OIP + "ModelInfer", OIP + "ModelStreamInfer", OIP + "ServerLive"
REQUEST = infer_request("net", {"x": X}).SerializeToString()
LOOP_INPUTS = LONG_RUNS["loop"].inputs(10**15)
ENDLESS = infer_request("loop", LOOP_INPUTS)
KEY = [("authorization", "Bearer secret")]
REFUSED = "inferd_refusals_total"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "net", scale(2))
    save(root, "wide", heavy.WIDE)
    save(root, "loop", model(LONG_RUNS["loop"].graph, **LONG_RUNS["loop"].weights()))
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, root):
    flags = "--max-body-bytes", "4M", "--access-log", "--http-threads", 2
    return serve_for_module(root, "--grpc-port", 0, *flags)


@pytest.fixture
def start(serve, root):
    return lambda *flags: serve(root, "--grpc-port", 0, *flags)


@pytest.fixture
def raw(server):
    with Connection(server.grpc_port) as connection:
        yield connection


def is_answered(stream):
    (reply,) = stream.messages()
    return stream.status == 0 and np.array_equal(
        infer_outputs(types_of(INFER)[1].FromString(reply))["y"], 2 * X
    )


def wide(size_mb):
    return framed(infer_request("wide", heavy.wide_inputs(size_mb)))


def await_close(connection):
    with pytest.raises(ConnectionError):
        while True:
            connection.read_frame()


# ---- Framing


def test_frames_may_cut_messages_anywhere(raw):
    unary, stream = raw.open(INFER), raw.open(STREAM)
    for each, data in (unary, framed(REQUEST)), (stream, 3 * framed(REQUEST) + framed(b"")):
        for at in range(len(data)):
            raw.send(each, data[at : at + 1], ends=at == len(data) - 1)
    assert is_answered(raw.finish(unary))
    *answers, error = map(types_of(STREAM)[1].FromString, raw.finish(stream).messages())
    assert [len(each.infer_response.outputs) for each in answers] == [1] * 3
    assert stream.status == 0 and "names no model" in error.error_message


def test_each_message_says_whether_it_is_compressed(raw):
    for data in framed(REQUEST), framed(gzip.compress(REQUEST), 1):
        assert is_answered(raw.call(INFER, data, {"grpc-encoding": "gzip"}))


GZIP = {"grpc-encoding": "gzip"}
WRONG_CALLS = {
    "no message": (b"", {}, 12, "takes a message"),
    "two messages": (2 * framed(REQUEST), {}, 12, "takes one message"),
    "cut prefix": (b"\0\0", {}, 13, "middle of a message"),
    "cut message": (framed(REQUEST)[:-1], {}, 13, "middle of a message"),
    "flag": (framed(REQUEST, 2), GZIP, 13, "starts with 0"),
    "no encoding": (framed(REQUEST, 1), {}, 13, "grpc-encoding"),
    "not gzip": (framed(REQUEST, 1), GZIP, 13, "not valid gzip"),
    "snappy": (framed(REQUEST), {"grpc-encoding": "snappy"}, 12, "grpc-encoding must be"),
    "inflates": (framed(gzip.compress(bytes(5 * MB)), 1), GZIP, 8, "--max-body-bytes"),
    "timeout": (framed(REQUEST), {"grpc-timeout": "1s"}, 13, "grpc-timeout"),
    "method": (framed(b""), {":path": OIP + "TraceSetting"}, 12, "no method"),
    "REST": (b"{}", {":path": "/v2/models/net/infer"}, 12, "no method"),
    "type": (b"{}", {"content-type": "application/json"}, 13, "application/grpc"),
    "metadata": (framed(REQUEST), {"a": "b" * 20_000}, 8, "metadata is larger"),
    "host": (framed(REQUEST), {":authority": "rebound.example"}, 7, "--allowed-hosts"),
    "long reason": (framed(b""), {":path": "/" + "%" * 2000}, 12, "%%%"),
}


@pytest.mark.parametrize("name", WRONG_CALLS)
def test_a_wrong_call_leaves_its_connection_whole(raw, name):
    data, metadata, status, words = WRONG_CALLS[name]
    stream = raw.call(INFER, data, metadata)
    assert stream.status == status and words in stream.reason and not stream.data
    assert stream.fields[":status"] == ("415" if name == "type" else "200")
    assert is_answered(raw.call(INFER, framed(REQUEST), {"grpc-timeout": "99999999H"}))


def test_a_reason_is_escaped(raw):
    stream = raw.call(INFER, framed(infer_request("é\n%" + "猫" * 300, {"x": X})))
    assert stream.status == 5 and "%C3%A9%0A%25" in stream.fields["grpc-message"]
    assert len(stream.fields["grpc-message"]) <= 1024 and "猫猫" in stream.reason


def test_a_large_message_is_refused_at_its_prefix(raw):
    stream = raw.open(INFER)
    raw.send(stream, prefix(2**32 - 1))
    assert raw.finish(stream).status == 8 and "--max-body-bytes" in stream.reason
    raw.ping()
    assert stream.reset == 0
    # A stream drops it, and goes on.
    stream = raw.call(STREAM, framed(bytes(5 * MB)) + framed(REQUEST))
    error, answer = map(types_of(STREAM)[1].FromString, stream.messages())
    assert "--max-body-bytes" in error.error_message and answer.infer_response.outputs


def test_a_reply_waits_for_its_window(server):
    with Connection(server.grpc_port, window=3) as raw:
        stream = raw.start(INFER, framed(REQUEST))
        while not stream.has_ended:
            before = len(stream.data)
            raw.read_frame()
            if len(stream.data) > before:
                raw.grant(stream.id, 3)
        assert is_answered(stream)


def test_the_ports_are_not_confused(server, root):
    with socket.create_connection(("127.0.0.1", server.grpc_port)) as client:
        client.sendall(b"GET /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"this port is gRPC's" in client.recv(1000)
    assert server.post(INFER, REQUEST).status == 404
    result = run("serve", root, "--port", 0, "--grpc-port", server.grpc_port, status=1)
    assert "choose another with --grpc-port" in result.stderr


# ---- What the library does not bound


def test_a_list_of_headers_is_bounded(raw):
    block = raw.encoder.encode(raw_grpc.head(INFER) + [("a", "b" * 3000)] * 1000)
    raw.socket.sendall(raw_grpc.frame(raw_grpc.HEADERS, raw_grpc.END_HEADERS, 1, block))
    await_close(raw)


def test_a_stream_whose_replies_are_unread_is_held_back(server):
    def answered():
        return server.metric("inferd_requests_total", model="net")

    before, request = answered(), framed(REQUEST)
    with Connection(server.grpc_port, window=0) as raw:
        stream = raw.open(STREAM)
        count = stream.window // len(request)
        raw.send(stream, request * count)
        raw.ping()
        assert stream.window < len(request) and not stream.data
        raw.cancel(stream)
        raw.ping()
    assert wait_for(lambda: answered() - before == 32)


def test_resets_end_their_work_and_keep_the_connection(server, raw):
    request = framed(ENDLESS)
    for _ in range(3000):
        raw.cancel(raw.start(INFER, request))
    wait_for(lambda: raw.call(INFER, framed(REQUEST)).fields.get("grpc-status") == "0")
    assert not raw.goaways and server.metric("inferd_requests_total", model="loop", code=499) > 0


def test_a_deadline_ends_a_run(server, raw):
    stream = raw.call(INFER, framed(ENDLESS), {"grpc-timeout": "30m"})
    assert stream.status == 4
    assert raw.finish(raw.open(STREAM, {"grpc-timeout": "1m"})).status == 4
    request = infer_request("loop", LOOP_INPUTS, parameters={"timeout": {"int64_param": 30_000}})
    with Client(server) as client, fails("DEADLINE_EXCEEDED"):
        client.call(INFER, request)


def test_a_closed_connection_ends_its_runs(start):
    server = start()
    with Connection(server.grpc_port) as raw:
        for _ in range(8):
            raw.start(INFER, framed(ENDLESS))
        raw.ping()
    wait_for(lambda: server.metric("inferd_requests_total", model="loop", code=499) == 8)


def test_more_calls_than_streams(server):
    with Client(server) as client:
        method = client.method(INFER)
        futures = [method.future(infer_request("net", {"x": X * i})) for i in range(1200)]
        for i, future in enumerate(futures):
            assert np.array_equal(infer_outputs(future.result())["y"], 2 * X * i)


def test_silence_is_timed_but_an_open_stream_stays(start):
    server = start("--idle-timeout-s", 1, "--read-timeout-s", 2)
    with ExitStack() as stack:
        mute = stack.enter_context(socket.create_connection(("127.0.0.1", server.grpc_port), 60))
        idle, stalled, trickling, streaming = (
            stack.enter_context(Connection(server.grpc_port)) for _ in range(4)
        )
        unread = stack.enter_context(Connection(server.grpc_port, window=1))
        reply, stream = unread.start(INFER, framed(REQUEST)), streaming.open(STREAM)
        upload, trickle = stalled.open(INFER), trickling.open(INFER)
        stalled.send(upload, prefix(100))
        trickling.send(trickle, prefix(MB))
        while not trickle.has_ended:
            trickling.send(trickle, b"\0")
            trickling.ping()
            time.sleep(0.05)
        assert trickle.status == 4 and re.search("--(read|idle)-timeout-s", trickle.reason)
        assert stalled.finish(upload).status == 4 and "-timeout-s" in upload.reason
        assert unread.finish(reply).reset == 8 and mute.recv(1) == b""
        await_close(idle)
        assert idle.goaways == [2**31 - 1, 0]
        streaming.send(stream, framed(REQUEST), ends=True)
        assert len(streaming.finish(stream).messages()) == 1 and not streaming.goaways
    assert server.metric(REFUSED, reason="slow_client") == 3


# ---- What is shared with HTTP


def test_the_access_log_and_the_metrics(server):
    before = server.metric("inferd_requests_total", model="net", code=400)
    with Client(server) as client, fails("INVALID_ARGUMENT"):
        client.infer("net", {"z": X}, metadata=[("x-request-id", "mine")])
    server.wait_for_log(rf"id=mine client=127.0.0.1 method=POST path={INFER} status=400")
    assert server.metric("inferd_requests_total", model="net", code=400) == before + 1


def test_a_key_and_tls(start, tmp_path):
    cert, key = make_certificate(tmp_path)
    (keys := tmp_path / "keys").write_text("secret\n")
    server = start("--api-key-file", keys, "--tls-cert-file", cert, "--tls-key-file", key)
    with Client(server) as plain, fails("UNAVAILABLE"):
        plain.call(LIVE)
    with Client(server, cert.read_bytes()) as client:
        assert client.call(LIVE).live and client.call(HEALTH + "Check").status == 1
        large = np.arange(3 * MB, dtype="f")[None]
        for compression in None, grpc.Compression.Gzip:
            x = large[:, : 1000 if compression else None]
            y = client.infer("net", {"x": x}, metadata=KEY, compression=compression)["y"]
            assert np.array_equal(y, 2 * x)
        for metadata, words in ([], "a key is needed"), ([("authorization", "Bearer a")], "wrong"):
            with fails("UNAUTHENTICATED", words):
                client.infer("net", {"x": large}, metadata=metadata)
            with fails("UNAUTHENTICATED", words):
                list(client.stream([REQUEST], metadata=metadata))

        requests = queue.Queue()
        stream = client.stream(iter(requests.get, None), metadata=KEY)
        requests.put(REQUEST)
        assert not next(stream).error_message
        keys.write_text("another\n")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("reloaded the keys")
        requests.put(REQUEST)
        with fails("UNAUTHENTICATED"):
            next(stream)
        requests.put(None)


def test_a_client_with_no_key_holds_little(start, tmp_path):
    (keys := tmp_path / "keys").write_text("secret\n")
    server = start("--api-key-file", keys)
    with Connection(server.grpc_port) as raw, pytest.raises(ConnectionError):
        for _ in range(20):
            raw.send(raw.open(LIVE), prefix(10))
            raw.ping()


def test_a_client_with_a_key_may_open_all_its_calls_before_it_sends(start, tmp_path):
    (keys := tmp_path / "keys").write_text("secret\n")
    with Connection(start("--api-key-file", keys).grpc_port) as raw:
        streams = [raw.open(INFER, dict(KEY)) for _ in range(512)]
        raw.ping()
        for stream in streams:
            raw.send(stream, framed(REQUEST), ends=True)
        assert all(is_answered(raw.finish(stream)) for stream in streams)


def test_seats_are_shared(start):
    server = start("--max-connections", 1)
    with Connection(server.grpc_port) as first, Connection(server.grpc_port) as second:
        running = first.start(INFER, framed(ENDLESS))
        first.ping()
        refused = second.call(INFER, framed(REQUEST))
        assert refused.status == 14 and "--max-connections" in refused.reason
        assert server.get("/v2").status == 503
        first.cancel(running)
        wait_for(lambda: server.get("/v2").status == 200)
        await_close(first)


@pytest.mark.parametrize("way", ["upload", "reply"])
def test_a_stalled_client_gives_way_however_it_pings(start, way):
    server = start("--max-inflight-bytes", "64M")
    request = infer_request("net", {"x": np.ones((1, 3 * MB), np.float32)})
    with Connection(server.grpc_port, window=0) as stalled, Client(server) as client:
        if way == "upload":
            stalled.send(stalled.open(INFER), prefix(46 * MB) + bytes(45 * MB))
        else:
            for _ in range(5):
                stream = stalled.start(INFER, wide(9))
                while not stream.fields:
                    stalled.read_frame()
                assert not stream.has_ended, stream.fields

        deadline = time.monotonic() + PATIENCE_S
        future = client.method(INFER).future(request)
        with pytest.raises(ConnectionError):
            while time.monotonic() < deadline:
                stalled.socket.sendall(raw_grpc.frame(0xFF, 0, 0, bytes(3000)) * 10)
                stalled.ping()
                time.sleep(0.01)
                if future.done():
                    assert future.code().name in ("UNAVAILABLE", "OK")
                    future = client.method(INFER).future(request)
        future.code()
        assert client.call(INFER, request).outputs
    assert "another request needed its memory" in server.log


# ---- The stop


@pytest.mark.parametrize("delay_ms", [0, 300])
def test_a_stop_under_load_loses_no_call(start, delay_ms):
    server = start("--drain-delay-ms", delay_ms, "--access-log")

    def work(client, width):
        x, count = np.ones((1, width), np.float32), 0
        while True:
            try:
                assert np.array_equal(client.infer("net", {"x": x})["y"], 2 * x)
            except grpc.RpcError as error:
                return count, error
            count += 1

    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        # A client moves a call that it has yet to send only if that fits in this buffer.
        clients = [Client(server, per_rpc_retry_buffer_size=MB) for _ in range(2)]
        clients = [stack.enter_context(client) for client in clients]
        futures = [pool.submit(work, clients[i % 2], 100_000 if i < 2 else 2) for i in range(8)]
        wait_for(lambda: server.metric("inferd_requests_total", model="net") > 40)
        server.stop()
    counts, errors = zip(*(future.result() for future in futures), strict=True)
    # The only calls that fail are those that found no server, and each that it took was answered.
    assert [error.details() for error in errors if "failed to connect" not in error.details()] == []
    assert Counter(re.findall(rf"path={INFER} status=(\d+)", server.log)) == {"200": sum(counts)}


def test_a_stop_waits_for_what_is_under_way(start):
    server = start()
    with Connection(server.grpc_port) as raw, Connection(server.grpc_port) as reader:
        upload, stream, reply = raw.open(INFER), raw.open(STREAM), reader.start(INFER, wide(20))
        raw.send(upload, framed(REQUEST)[:9])
        raw.ping()
        server.process.send_signal(signal.SIGTERM)
        raw.answers_pings = False
        while not raw.goaways:
            raw.read_frame()
        late = raw.start(INFER, framed(REQUEST))  # as if it had been on its way
        assert is_answered(raw.finish(late))
        assert raw.finish(stream).status == 14 and raw.goaways == [2**31 - 1, late.id]
        raw.send(upload, framed(REQUEST)[9:], ends=True)
        assert is_answered(raw.finish(upload))
        assert reader.finish(reply).status == 0 and len(reply.data) > 20 * MB
    server.stop()
    assert "cut off" not in server.log
