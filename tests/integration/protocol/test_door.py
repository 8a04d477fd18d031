"""The check before routing: hosts, origins, framing, the secrets, and what reaches the log."""

import http.client
import json
import re
import signal
import socket
import ssl

import pytest
from graphs import save, scale
from harness import PATIENCE_S, make_certificate, run, wait_for
from raw_http import ANSWER, BODY, PREDICT

UNLOAD = "/v2/repository/models/net/unload"
HIDDEN = f"POST {UNLOAD} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "net", scale(2))
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    flags = ["--allowed-hosts", "Models.example., b.example:80", "--allow-model-control"]
    return serve_for_module(models, *flags, "--cors-origin", "https://friend.example")


def send_raw(server, text):
    """All that comes back before the server closes the connection."""
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as client:
        client.sendall(text.encode("latin-1") if isinstance(text, str) else text)
        return client.makefile("rb").read()


def statuses(server, text):
    return [int(code) for code in re.findall(rb"HTTP/1\.\d (\d+)", send_raw(server, text))]


# ---- Hosts


def test_a_rebound_name_is_refused_by_default(serve, models):
    server = serve(models)
    for path in ("/v1/models", "/metrics", "/", "/v2/health/ready", "/nowhere"):
        reply = server.get(path, headers={"Host": "rebound.example"})
        assert reply.status == 403 and "--allowed-hosts" in reply.error
    assert server.metric("inferd_refusals_total", reason="forbidden") == 5


def test_the_names_that_are_known(server):
    known = "localhost LocalHost.:1 a.b.localhost 127.0.0.1:80 192.0.2.1 [::1] [::ffff:1.2.3.4]:9"
    for host in [*known.split(), "models.example", "MODELS.example.:8501", "b.example:1"]:
        assert server.get("/v2", headers={"Host": host}).status == 200, host
    others = """localhost.evil.example evillocalhost 127.0.0.1.evil.example a.models.example
        models.example.evil localhost@evil.example evil.example/.localhost localhost:x localhost..
        [evil.example] [::1 [] evil.example,localhost evil.example:80.localhost . : \xff"""
    for host in others.split():
        reply = server.get("/v2", headers={"Host": host})
        assert reply.status == 403 and "--allowed-hosts" in reply.error, host


@pytest.mark.parametrize(
    "start, status",
    [
        ("GET /v2 HTTP/1.0", 200),
        ("GET /v2 HTTP/1.1", 200),
        ("GET http://localhost:1/v2?a=b HTTP/1.1\r\nHost: localhost", 200),
        ("GET HTTP://evil.example/v2 HTTP/1.1\r\nHost: localhost", 403),
        ("GET http://localhost/v2 HTTP/1.1\r\nHost: evil.example", 403),
        ("GET /v2 HTTP/1.1\r\nHost: localhost\r\nhost: evil.example", 400),
        ("GET /v2 HTTP/1.1\r\nHost : evil.example", 400),
    ],
)
def test_a_host_that_is_missing_repeated_or_in_the_target(server, start, status):
    assert statuses(server, f"{start}\r\nConnection: close\r\n\r\n") == [status]


def test_any_name_will_do_with_a_star_or_a_key(serve, models, tmp_path):
    (tmp_path / "key").write_text("key")
    headers = {"Host": "any.example", "Authorization": "Bearer key"}
    assert serve(models, "--allowed-hosts", "*").get("/v2", headers=headers).status == 200
    keyed = serve(models, "--api-key-file", tmp_path / "key", "--allowed-hosts", "a.example")
    assert keyed.get("/v2", headers=headers).status == 200
    assert "--allowed-hosts has no effect" in keyed.log


@pytest.mark.parametrize("names", ["http://a.example", "*.example", ".example", "a b"])
def test_a_name_that_could_never_match_stops_the_start(models, names):
    assert names in run("serve", models, "--port", 0, "--allowed-hosts", names, status=1).stderr


# ---- Origins


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Origin": "http://localhost:3000", "Host": "localhost:8501"},
        {"Origin": "http://localhost", "Host": "localhost:8501"},
        {"Origin": "https://friend.example.evil.example"},
        {"Origin": "http://friend.example"},
        {"Origin": "http://localhost", "Host": "localhost", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_another_origin_can_neither_change_nor_run_a_model(server, headers):
    for path in (UNLOAD, PREDICT):
        reply = server.post(path, BODY, {"Content-Type": "text/plain", **headers})
        assert reply.status == 403 and "--cors-origin" in reply.error
    assert server.get("/", headers=headers).status == 200  # a link to the status page
    assert server.post(PREDICT, BODY).json() == ANSWER


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://friend.example", "Sec-Fetch-Site": "cross-site"},
        {"Origin": "http://[::1]:8501", "Host": "[::1]:8501"},
        {"Origin": "https://models.example", "Host": "models.example"},
        {"Origin": "https://models.example", "Host": "Models.example:443"},
        {"Origin": "https://public.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://public.example:81", "X-Forwarded-Host": "public.example:81, inner"},
    ],
)
def test_a_listed_origin_and_the_servers_own_may_call(server, headers):
    assert server.post(PREDICT, BODY, headers).json() == ANSWER


# ---- Framing


@pytest.mark.parametrize(
    "lines, body",
    [
        ("Content-Length: 0\r\nContent-Length: {n}", ""),
        ("Content-Length: 0\r\ncontent-length: 0", ""),
        ("Content-Length: {n}\r\nTransfer-Encoding: chunked", "0\r\n\r\n"),
        ("Content-Length : {n}", ""),
        ("Content-Length\t: {n}", ""),
        ("Content-Length\x0b: {n}", ""),
        ("Transfer-Encoding : chunked", ""),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: identity", "0\r\n\r\n"),
        ("Transfer-Encoding: gzip, chunked", "0\r\n\r\n"),
        ("Transfer-Encoding: identity", ""),
        ("Content-Length:\r\n {n}", ""),
        ("Content-Length: {n}\r\n x", ""),
        ("Content-: 0\r\n Length", ""),
        ("X: a\rContent-Length: {n}", ""),
        ("X: a\nContent-Length: 0", ""),
        ("Content-Length: 0\x009", ""),
        ("Content-Length: 0, {n}", ""),
        ("Content-Length: +0", ""),
    ],
)
def test_ambiguous_framing_hides_no_request(server, lines, body):
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\n{lines.format(n=len(HIDDEN))}\r\n\r\n"
    reply = send_raw(server, head + body + HIDDEN)
    assert set(re.findall(rb"HTTP/1\.\d (\d+)", reply)) == {b"400"}
    assert server.post(PREDICT, BODY).json() == ANSWER


def test_other_ways_to_end_a_request_early(server):
    before = server.metric("inferd_refusals_total", reason="framing")
    chunks = "Transfer-Encoding: chunked\r\n\r\n0\r\n"
    for start, status in [
        ("GET /v2 HTTP/1.1\r\nHost: localhost\r\n: x\r\n", 400),
        ("GET /v2 HTTP/1.1\r\nHost: localhost\r\n\0x\r\n", 400),
        ("GET /v2 HTTP/1.1\r\nHost: localhost\n:x\n", 400),
        ("GET /v2 HTTP/1.1\r\nContent-Length: 0\x009\n\n", 400),
        (f"GET /v2 HTTP/1.0\r\nConnection: keep-alive\r\n{chunks}\r\n", 400),
        (f"GET /v2 HTTP/1.1\r\n{chunks}A: b\r\n: x\r\n", 200),
    ]:
        assert statuses(server, start + HIDDEN) == [status], start
    assert server.metric("inferd_refusals_total", reason="framing") == before + 5
    assert server.post(PREDICT, BODY).json() == ANSWER


def test_unusual_heads_that_are_beyond_doubt_are_served(server):
    for lines in (["A:", "B:\t b \t", "C:c", "Cookie: a=b; c=d"], ["A: " + "a" * 9000] * 2, []):
        for end in ("\r\n", "\n"):
            head = ["GET /v2?a=b HTTP/1.1", *lines]
            both = end.join([*head, "", *head, "Connection: close", "", ""])
            assert statuses(server, both) == [200, 200]


# ---- Settings that would leave the server open

NEAR_MISSES = """INFERD_API_KEY INFERD_APIKEY_FILE INFERD_API_KEYS_FILE INFERD_API_KYE_FILE
    inferd_api_key_file INFERD_KEY INFERD_AUTH_TOKEN INFERD_TLS_CERT INFERD_SSL_KEYFILE"""


@pytest.mark.parametrize("name", NEAR_MISSES.split())
def test_a_near_miss_of_a_guard_stops_the_start(models, name):
    message = run("serve", models, "--port", 0, env={name: "s3cret"}, status=2).stderr
    assert name in message and "INFERD_API_KEY_FILE" in message and "s3cret" not in message


@pytest.mark.parametrize("key", ["api_key_file", "tls_cert_file", "tls_key_file"])
def test_an_empty_guard_stops_the_start(models, tmp_path, key):
    command, variable = ["serve", models, "--port", 0], f"INFERD_{key.upper()}"
    assert f"{variable}: it is empty" in run(*command, env={variable: ""}, status=2).stderr
    assert "is empty" in run(*command, f"--{key.replace('_', '-')}=", status=2).stderr
    for settings in ({key: ""}, {key: None}, {key.removesuffix("_file"): "x"}):
        (tmp_path / "settings").write_text(json.dumps(settings))
        assert key in run(*command, "--config", tmp_path / "settings", status=2).stderr
    run(*command, env={variable: "tcp://x"}, status=1)


def test_other_unknown_variables_warn(serve, models):
    quiet = """SERVICE_HOST SERVICE_PORT SERVICE_PORT_HTTPS PORT PORT_8501_TCP PORT_8501_TCP_ADDR
        TLS_SERVICE_HOST TLS_PORT TLS_PORT_443_TCP_PROTO"""
    env = {f"INFERD_{name}": "tcp://127.0.0.1:8501" for name in quiet.split()}
    env |= {"INFERD_ISA": "generic", "INFERD_MAX_QUEUE": "1", "INFERD_MAX_TOKENS": "1"}
    log = serve(models, "--log-format", "json", env=env).log
    messages = [json.loads(line)["message"] for line in log.splitlines() if "not a setting" in line]
    assert [each.split()[0] for each in messages] == ["INFERD_MAX_QUEUE", "INFERD_MAX_TOKENS"]
    assert messages[0].endswith("INFERD_MAX_QUEUE_MS")


# ---- Secrets


def accepted(server, *keys):
    def status(key):
        return server.get("/v2", headers={"Authorization": f"Bearer {key}"}).status

    return [key for key in keys if status(key) == 200]


def hang_up(server, outcome):
    before = server.log.count(outcome)
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: server.log.count(outcome) > before, outcome)


BROKEN_KEYS = [b"", b"\n", b"#old\n", b"a\ntwo words\n", "key".encode("utf-16"), b"a" * 1025]


@pytest.mark.parametrize("content", BROKEN_KEYS, ids=range(len(BROKEN_KEYS)))
def test_a_broken_key_file_stops_the_start(models, tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    flags = ["--port", 0, "--api-key-file", tmp_path / "key"]
    assert re.search("must hold one key|UTF-8", run("serve", models, *flags, status=1).stderr)


def test_keys_follow_their_file(serve, models, tmp_path):
    (tmp_path / "1").write_bytes(b"#ours\r\n one \r\n\r\ntwo\r\n")
    (tmp_path / "2").write_text("two\nthree")
    (tmp_path / "key").symlink_to("1")
    server = serve(models, "--api-key-file", tmp_path / "key")
    keys = ["", "#ours", "one", "two", "three"]
    assert accepted(server, *keys) == ["one", "two"]
    (tmp_path / "next").symlink_to("2")  # as Kubernetes replaces a Secret
    (tmp_path / "next").replace(tmp_path / "key")
    server.wait_for_log("reloaded the keys")
    assert accepted(server, *keys) == ["two", "three"]
    (tmp_path / "2").write_text("one")
    hang_up(server, "reloaded the keys")
    assert accepted(server, *keys) == ["one"]


def test_a_broken_replacement_keeps_the_old_keys(serve, models, tmp_path):
    file = tmp_path / "key"
    file.write_text("old-secret\n")
    server = serve(models, "--api-key-file", file)
    keys = ["", "a", "old", "n", "old-secret", "new-secret"]
    file.unlink()
    server.wait_for_log("keeping the old keys")
    for content in [*BROKEN_KEYS, b"old"]:
        file.write_bytes(content)
        hang_up(server, "keeping the old keys")
        assert accepted(server, *keys) == ["old-secret"] and server.get("/v2").status == 401
    with file.open("wb", buffering=0) as writer:
        writer.write(b"n")
        hang_up(server, "half-written")
        assert accepted(server, *keys) == ["old-secret"]
        writer.write(b"ew-secret")
    wait_for(lambda: accepted(server, *keys) == ["new-secret"])
    assert "-secret" not in server.log


def test_the_certificate_follows_its_files(serve, models, tmp_path):
    (tmp_path / "new").mkdir()
    cert, key = make_certificate(tmp_path)
    new_cert, new_key = make_certificate(tmp_path / "new")
    trusts_old, trusts_new = (ssl.create_default_context(cafile=each) for each in (cert, new_cert))
    server = serve(models, "--tls-cert-file", cert, "--tls-key-file", key, "--http-threads", 2)

    def connect(context):
        connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context)
        assert server.post(PREDICT, BODY, connection=connection).json() == ANSWER
        return connection

    early = connect(trusts_old)
    old, new = cert.read_bytes(), new_cert.read_bytes()
    for content in (b"", old[:200], old + new[:200], new):  # the last is not the key's
        cert.write_bytes(content)
        hang_up(server, "keeping the old certificate")
        connect(trusts_old).close()
    key.write_bytes(new_key.read_bytes()[:100])
    hang_up(server, "keeping the old certificate")
    new_key.replace(key)
    server.wait_for_log("reloaded the certificate")
    connect(trusts_new).close()
    assert server.post(PREDICT, BODY, connection=early).json() == ANSWER
    early.close()


def test_sighup_loses_no_request(server):
    connection = server.connect()
    for _ in range(6):
        connection.request("POST", PREDICT, BODY)
        server.process.send_signal(signal.SIGHUP)
        assert json.load(connection.getresponse()) == ANSWER
    connection.close()


# ---- The log


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_log_escapes_what_could_steer_its_reader(serve, models, form):
    server = serve(models, "--access-log", "--log-format", form)
    controls = "\x1b\x7f\x85\x9b\u061c\u200e\u200f\u2028\u2029\u202a\u202e\u2066\u2069"
    text = f"é猫😀{controls}".encode() + b"\x9b\xed\xa0\x80\xe2\x80"
    send_raw(server, b"GET /%s HTTP/1.0\r\nHost: %s\r\n\r\n" % (text, text))
    server.stop()
    assert not set(server.log) & set(controls + "\ufffd")
    escaped = "é猫😀" + "".join(f"\\u{ord(each):04x}" for each in controls)
    assert server.log.count(escaped) == 4  # the path and the host, in the refusal and the request
    stray = r"\x9b\xed\xa0\x80\xe2\x80"
    if form == "json":
        paths = [json.loads(line).get("path") for line in server.log.splitlines()]
        assert f"/é猫😀{controls}{stray}" in paths
    else:
        assert f"path=/{escaped}{stray} " in server.log
