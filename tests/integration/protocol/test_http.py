"""The daemon: connections, routes, keys, TLS, CORS and the access log."""

import http.client
import json
import re
import signal
import socket
import ssl
from contextlib import ExitStack

import numpy as np
import pytest
from graphs import save, scale
from harness import PATIENCE_S, ROOT, in_parallel, make_certificate, run, wait_for
from heavy import ask_unread, read_status
from raw_http import ANSWER, BODY, PREDICT, read_reply, send_head


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save(tmp_path_factory.mktemp("models"), "net", scale(2))


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    return serve_for_module(models, "--http-threads", 2)


def test_a_connection_outlives_replies_and_errors(server):
    connection = server.connect()
    connection.connect()
    opened = connection.sock
    for path, body, status in [
        (PREDICT, BODY, 200),
        (PREDICT, b"{", 400),
        ("/v1/models/nope:predict", bytes(3_000_000), 404),
        (PREDICT, iter([BODY[:5], BODY[5:]]), 200),
    ]:
        assert server.post(path, body, connection=connection).status == status
    assert connection.sock is opened
    connection.close()


def test_many_clients_get_their_own_answers(server):
    def client(number):
        connection = server.connect()
        for width in (1, 2000, 1, 2, 2000):
            body = {"instances": [[number] * width]}
            reply = server.post(PREDICT, body, connection=connection)
            assert reply.json() == {"predictions": [[2 * number] * width]}
        connection.close()

    in_parallel(client, range(24))


def test_a_large_reply_stays_whole_while_later_requests_run(server):
    """It is sent from the memory that the run wrote, which the next run must leave alone."""
    rows = [np.full((1, 1 << 21), value, "f") for value in range(4)]
    with ExitStack() as stack:
        clients = []
        for x in rows:
            clients.append(stack.enter_context(ask_unread(server, "net", {"x": x})))
            assert read_status(clients[-1]) == 200
        assert (server.infer("net", {"x": -rows[1]})["y"] == -2).all()
        for x, client in zip(rows, clients, strict=True):
            with client.makefile("rb") as stream:
                stream.readline()
                body = stream.read(int(http.client.parse_headers(stream)["Content-Length"]))
            assert body.endswith((2 * x).tobytes())


def test_pipelined_requests_are_answered_in_order(server):
    def request(number, connection):
        body = json.dumps({"instances": [[number]]})
        head = f"Host: localhost\r\nConnection: {connection}\r\nContent-Length: {len(body)}"
        return f"POST {PREDICT} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()

    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as client:
        client.sendall(request(1, "keep-alive") + request(2, "keep-alive") + request(3, "close"))
        with client.makefile() as lines:
            replies = [json.loads(line) for line in lines if line.startswith("{")]
    assert replies == [{"predictions": [[number]]} for number in (2, 4, 6)]


def test_expect_continue(server):
    with send_head(server, PREDICT, len(BODY), "Expect: 100-continue") as client:
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        client.sendall(BODY)
        assert read_reply(client) == (200, ANSWER)
    with send_head(server, "/v1/models/nope:predict", 5000, "Expect: 100-continue") as client:
        assert client.recv(100).startswith(b"HTTP/1.1 404")


def test_unknown_routes_and_methods(server):
    assert "/openapi.json" in server.get("/v3").error
    for path in ("/v1/models/net:guess", "/v1/models/net/versions/x", "/v2/models/net%00x"):
        assert server.get(path).status == 404
    reply = server.get(PREDICT)
    assert reply.status == 405 and reply.headers["Allow"] == "POST, OPTIONS"
    assert ":predict" in server.post("/v1/models/net", BODY).error
    reply = server.request("HEAD", "/v2/health/live")
    assert (reply.status, reply.body) == (200, b"")


def test_every_documented_path_is_a_route(server):
    document = server.get("/openapi.json").json()
    assert document["info"]["version"] == server.get("/v2").json()["version"]
    assert "/v1/models/{model}/labels/{label}:predict" in document["paths"]
    for template, item in document["paths"].items():
        (method,) = set(item) - {"parameters"}
        path = template.format(model="net", name="net", version=1, label="stable")
        path = path.replace("/page/net", "/page/main.js")
        assert server.request(method.upper(), path).status in (200, 400, 403), template


def test_every_route_is_documented(server):
    table = "".join(path.read_text() for path in ROOT.glob("server/protocol/*/routes.c"))
    routes = set(re.findall(r'\{"([A-Z]+)",\s+"(/[^"]*)"', table))
    assert ("POST", "/v1/models/{model}:predict") in routes
    paths = server.get("/openapi.json").json()["paths"]
    documented = {(method.upper(), path) for path, item in paths.items() for method in item}
    assert routes - documented == set()


def test_metrics_count_requests_and_take_no_names_from_them(serve, models):
    server = serve(models)
    for path, body in [(PREDICT, BODY), (PREDICT, b"{"), ("/v1/models/invented:predict", BODY)]:
        server.post(path, body)
    send_head(server, PREDICT, 100, "Expect: 100-continue").recv(100)
    for model, code in [("net", 200), ("net", 400), ("", 404), ("net", 499)]:
        wait_for(
            lambda m=model, c=code: server.metric("inferd_requests_total", model=m, code=c) == 1
        )
    reply = server.get("/monitoring/prometheus/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain") and b"invented" not in reply.body


def test_a_stop_answers_an_upload_that_has_begun(serve, models):
    server = serve(models)
    with send_head(server, PREDICT, len(BODY) + 10**6, "Expect: 100-continue") as client:
        client.recv(100)
        server.process.send_signal(signal.SIGTERM)
        sent = 0

        def is_refusing():
            nonlocal sent
            sent += client.send(b" ")
            with socket.socket() as other:
                return other.connect_ex(("127.0.0.1", server.port))

        wait_for(is_refusing)
        client.sendall(BODY.ljust(len(BODY) + 10**6 - sent))
        assert read_reply(client) == (200, ANSWER)
    server.process.wait(PATIENCE_S)


def test_a_stop_answers_the_connections_in_the_backlog(serve, models):
    server = serve(models)
    server.process.send_signal(signal.SIGSTOP)
    clients = [send_head(server, PREDICT, len(BODY)) for _ in range(40)]
    for client in clients:
        client.sendall(BODY)
    server.process.send_signal(signal.SIGTERM)
    server.process.send_signal(signal.SIGCONT)
    for client in clients:
        with client:
            assert read_reply(client) == (200, ANSWER)
    server.process.wait(PATIENCE_S)


def test_a_port_in_use_is_explained(server, models):
    assert "--port" in run("serve", models, "--port", server.port, status=1).stderr


def test_the_key_guards_everything_but_health(serve, models, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfs3cret\r\n\r\n")
    server = serve(models, "--api-key-file", tmp_path / "key")
    for path in ("/v2/health/live", "/v2/health/ready"):
        assert server.get(path).status == 200
    for path in ("/metrics", "/openapi.json", "/v2", "/v1/models/nope", "/nowhere"):
        reply = server.get(path)
        assert reply.status == 401 and reply.headers["WWW-Authenticate"] == "Bearer"
    for wrong in ("Bearer s3cre", "Bearer s3cretx", "Bearer S3cret", "Bearer ", "Basic s3cret"):
        assert server.post(PREDICT, BODY, {"Authorization": wrong}).status == 401
    right = {"Authorization": "bearer s3cret"}
    assert server.post(PREDICT, BODY, right).json() == ANSWER
    assert b'reason="unauthorized"} 10' in server.get("/metrics", headers=right).body
    assert "s3cre" not in server.log


def test_tls(serve, models, tmp_path):
    cert, key = make_certificate(tmp_path)
    server = serve(models, "--tls-cert-file", cert, "--tls-key-file", key)
    assert server.url.startswith("https://")
    context = ssl.create_default_context(cafile=cert)
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context)
    for body in (BODY, BODY.ljust(300_000)):
        assert server.post(PREDICT, body, connection=connection).json() == ANSWER
    rows = np.arange(1 << 20, dtype="f").reshape(2, -1)
    np.testing.assert_array_equal(
        server.infer("net", {"x": rows}, connection=connection)["y"], 2 * rows
    )
    connection.close()
    with pytest.raises((http.client.HTTPException, OSError)):
        server.get("/v2")

    flags = ["serve", models, "--port", 0, "--tls-cert-file", cert]
    assert "go together" in run(*flags, status=1).stderr
    assert "unencrypted key" in run(*flags, "--tls-key-file", cert, status=1).stderr


def test_cors_is_opt_in(server, serve, models, tmp_path):
    def allowed(server, origin, method="POST"):
        reply = server.request(method, PREDICT, BODY, {"Origin": origin})
        return reply.status, reply.headers["Access-Control-Allow-Origin"]

    assert allowed(server, "https://a.test") == (403, None)
    assert allowed(serve(models, "--cors-origin", "*"), "https://a.test") == (200, "*")
    (tmp_path / "key").write_text("key")
    origins = "https://a.test, https://b.test/"
    server = serve(models, "--cors-origin", origins, "--api-key-file", tmp_path / "key")
    assert allowed(server, "https://b.test", "OPTIONS") == (200, "https://b.test")
    assert allowed(server, "https://a.test") == (401, "https://a.test")
    assert allowed(server, "https://a.test.evil.test", "OPTIONS") == (200, None)
    preflight = server.request("OPTIONS", PREDICT, None, {"Origin": "https://a.test"}).headers
    assert "Authorization" in preflight["Access-Control-Allow-Headers"]


def test_the_access_log_and_request_ids(serve, models):
    server = serve(models, "--access-log", "--log-format", "json")
    assert server.post(PREDICT, BODY, {"X-Request-Id": "mine"}).headers["X-Request-Id"] == "mine"
    made = server.get('/%0a"x', headers={"X-Request-Id": "a b"}).headers["X-Request-Id"]
    server.stop()
    lines = {line.get("id"): line for line in map(json.loads, server.log.splitlines())}
    assert (lines["mine"]["status"], lines["mine"]["request_bytes"]) == (200, len(BODY))
    assert (lines[made]["path"], lines[made]["client"]) == ('/%0a"x', "127.0.0.1")
