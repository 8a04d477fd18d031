"""Past a limit, a refusal names the option, is logged and counted, and harms nobody else."""

import base64
import gzip
import os
import socket
import struct
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from graphs import model, save, scale
from harness import HEADER_LENGTH, INFERD, PATIENCE_S, wait_for
from raw_http import BODY, PREDICT, read_reply, send_head, steady_upload

# A sanitizer reserves terabytes of address space, so it runs these tests without the cap.
IS_SANITIZED = any(name in Path(INFERD).read_bytes() for name in (b"__asan_init", b"__tsan_init"))
MEMORY_CAP = [] if IS_SANITIZED else ["prlimit", f"--data={256 << 20}"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "net", scale(2))
    save(root, "image", model("(uint8[N,64,64,3] x) => (uint8[N,64,64,3] y) { y = Identity(x) }"))
    return root


@pytest.fixture(scope="module")
def capped(serve_for_module, models):
    return serve_for_module(models, "--cores", min(os.sched_getaffinity(0)), wrapper=MEMORY_CAP)


def check_refused(server, send, status, option, reason="too_large"):
    before = server.metric("inferd_refusals_total", reason=reason)
    reply = send()
    assert reply.status == status and option in reply.error, reply.body
    assert (reply.headers["Retry-After"] is not None) == (status == 503)
    assert server.metric("inferd_refusals_total", reason=reason) > before
    assert option in server.log
    assert server.predict("net", [[1]]) == [[2]]


def grey_png(side, rows):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((side + 1) * rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def claim(shape):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": shape, "data": [1]}]}


@pytest.mark.parametrize(
    ("path", "body", "option"),
    [
        ("/v1/models/image:predict", grey_png(40_000, 10), "--max-image-pixels"),
        (PREDICT, '{"instances":' + "[" * 100_000, "--max-json-depth"),
        (PREDICT, '{"a":' * 100_000, "--max-json-depth"),
        ("/v2/models/net/infer", claim([1, 2**40]), "--max-tensor-bytes"),
        ("/v2/models/net/infer", claim([2**62, 2**62]), "--max-tensor-bytes"),
        ("/v2/repository/index", " " * 2_000_000, "takes no tensors"),
    ],
    ids=["pixels", "brackets", "braces", "shape", "overflow", "index"],
)
def test_the_defaults_hold_under_a_memory_cap(capped, path, body, option):
    check_refused(capped, lambda: capped.post(path, body), 413, option)


def test_a_length_that_is_only_claimed_takes_no_memory(capped):
    with send_head(capped, PREDICT, 2**40) as client:
        status, reply = read_reply(client)
    assert status == 413 and "--max-body-bytes" in reply["error"]
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(send_head(capped, PREDICT, 40 << 20)).sendall(b"{")
        assert capped.post(PREDICT, BODY.ljust(5 << 20)).status == 200


@pytest.mark.skipif(IS_SANITIZED, reason="there is no memory cap under a sanitizer")
def test_the_default_budget_holds_under_a_memory_cap(capped):
    bomb = gzip.compress(bytes(1 << 20)) * 255
    reply = capped.post(PREDICT, bomb, {"Content-Encoding": "gzip"})
    assert reply.status == 413 and "--max-body-bytes" in reply.error
    assert capped.predict("net", [[1]]) == [[2]]


def test_idle_sockets_do_not_hinder_a_working_client(capped):
    with ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(socket.create_connection(("127.0.0.1", capped.port), PATIENCE_S))
        assert capped.predict("net", [[1]]) == [[2]]


def test_sizes(serve, models):
    server = serve(models, "--max-body-bytes", "64K", "--max-tensor-bytes", "16K")
    assert server.post(PREDICT, BODY.ljust(65536)).status == 200
    assert len(server.predict("net", [[0] * 4096])[0]) == 4096
    file = {"b64": base64.b64encode(grey_png(1, 1)).decode()}
    for option, *request in [
        ("--max-body-bytes", PREDICT, BODY.ljust(65537)),
        ("--max-body-bytes", PREDICT, bytes(5 << 20)),
        ("--max-body-bytes", PREDICT, iter([bytes(1 << 15)] * 100)),
        ("--max-body-bytes", PREDICT, gzip.compress(bytes(9 << 20)), {"Content-Encoding": "gzip"}),
        ("--max-tensor-bytes", PREDICT, {"instances": [[0] * 4097]}),
        ("--max-tensor-bytes", PREDICT, {"examples": [{}] * 100, "context": {"x": [0] * 100}}),
        ("--max-tensor-bytes", "/v2/models/net/infer", bytes(20_000), {HEADER_LENGTH: "0"}),
        ("--max-tensor-bytes", "/v1/models/image:predict", {"instances": [file] * 2}),
    ]:
        check_refused(server, lambda request=request: server.post(*request), 413, option)


def test_bytes_in_flight(serve, models):
    server = serve(models, "--max-inflight-bytes", "100K")
    option, large = "--max-inflight-bytes", BODY.ljust(60_000)
    check_refused(server, lambda: server.post(PREDICT, bytes(200_000)), 413, option)
    with steady_upload(server, 50_000, 90_000):
        wait_for(lambda: server.post(PREDICT, large).status == 503)
        check_refused(server, lambda: server.post(PREDICT, large), 503, option, "bytes_in_flight")
    wait_for(lambda: server.post(PREDICT, large).status == 200)


def test_what_a_small_body_unfolds_into_is_refused_before_it_is_made(serve, models):
    flags = ["--max-inflight-bytes", "2M", "--max-tensor-bytes", "1G"]
    server = serve(models, *flags, wrapper=MEMORY_CAP)
    for request in [
        ("/v1/models/image:predict", grey_png(15_000, 10)),
        (PREDICT, gzip.compress(bytes(1 << 20)) * 250, {"Content-Encoding": "gzip"}),
        (PREDICT, {"examples": [{}] * 20_000, "context": {"x": [1] * 5000}}),
    ]:
        check_refused(server, lambda r=request: server.post(*r), 413, "--max-inflight-bytes")


@pytest.mark.parametrize("sent_bytes", [10_000, 200_000])
def test_an_upload_that_is_cut_off_gives_its_room_back(serve, models, sent_bytes):
    flags = ["--idle-timeout-s", 3600, "--max-inflight-bytes", "1M", "--http-threads", 1]
    server = serve(models, *flags)
    with ExitStack() as stack:
        for _ in range(count := 200_000 // sent_bytes):
            client = stack.enter_context(send_head(server, PREDICT, 2 * sent_bytes))
            client.sendall(bytes(sent_bytes))
        assert server.get("/v2").status == 200
    wait_for(lambda: server.metric("inferd_requests_total", code=499) == count)
    assert server.post(PREDICT, BODY.ljust((1 << 20) - 5000)).status == 200
    assert server.metric("inferd_refusals_total", reason="slow_client") == 0


def test_slow_clients_are_dropped(serve, models):
    server = serve(models, "--idle-timeout-s", 1, "--read-timeout-s", 2)
    idle = socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
    with idle, send_head(server, PREDICT, 10) as stalled, send_head(server, PREDICT, 10**6) as slow:

        def trickle():
            with suppress(OSError):
                slow.send(b" ")
            return "--read-timeout-s" in server.log

        wait_for(trickle)
        assert idle.recv(1) == stalled.recv(1) == b""
    server.wait_for_log("--idle-timeout-s")
    assert server.metric("inferd_refusals_total", reason="slow_client") == 2


@pytest.mark.alone
def test_headers_that_trickle_are_cut_off_but_a_connection_in_use_is_not(serve, models):
    server = serve(models, "--idle-timeout-s", 2)
    busy = server.connect()
    assert server.get("/v2", connection=busy).status == 200
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as slow:
        slow.send(b"GET /v2 HTTP/1.1\r\nX-Slow: ")

        def is_cut_off():
            assert server.get("/v2", connection=busy).status == 200
            try:
                return not slow.send(b"a")
            except OSError:
                return True

        wait_for(is_cut_off)
    assert server.get("/v2", connection=busy).status == 200
    busy.close()
