"""inferd health, which is the containers' health check."""

import signal

import pytest
from harness import DIGITS, PATIENCE_S, make_certificate, run, wait_for


def health(*words, status=0):
    return run("health", "--timeout-s", PATIENCE_S // 2, *words, status=status)


def test_a_server_is_healthy_until_it_drains(serve):
    server = serve(DIGITS, "--drain-delay-ms", PATIENCE_S * 1000)
    assert health(server.url).stdout == '{"live":true,"ready":true}\n'
    health(f"http://localhost:{server.port}/")
    server.process.terminate()
    wait_for(lambda: server.get("/v2/health/ready").status == 503)
    result = health(server.url, status=1)
    assert "shutting down" in result.stdout and "status 503" in result.stderr
    server.wait_for_log("stopping")
    server.process.send_signal(signal.SIGINT)
    server.stop(status=130)
    assert "cannot connect" in health(server.url, status=1).stderr


def test_the_url_file_leads_to_any_port_with_tls_and_a_key(serve, tmp_path):
    cert, key = make_certificate(tmp_path)
    (tmp_path / "secret").write_text("sesame")
    flags = ["--tls-cert-file", cert, "--tls-key-file", key, "--api-key-file", tmp_path / "secret"]
    server = serve(DIGITS, *flags, "--url-file", tmp_path / "url")
    assert (tmp_path / "url").read_text() == server.url + "\n"
    assert "ready" in health("--url-file", tmp_path / "url").stdout
    assert "plain HTTP" in health(f"http://127.0.0.1:{server.port}", status=1).stderr


def test_a_url_file_that_cannot_be_written_leaves_the_server_running(serve, tmp_path):
    assert "--url-file" in serve(DIGITS, "--url-file", tmp_path / "absent" / "url").log
    assert "absent" in health("--url-file", tmp_path / "absent" / "url", status=1).stderr


def test_a_stalled_server_is_unhealthy(serve):
    server = serve(DIGITS)
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert "did not answer" in health(server.url, "--timeout-s=1", status=1).stderr
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    "url", ["", "localhost:1", "http://localhost", "http://localhost:65536", "http://[::1]:1/v2"]
)
def test_a_wrong_url_is_named(url):
    assert "is not a URL" in health(url, status=1).stderr
