"""A log that nobody reads holds up nothing, and one that is read loses nothing."""

import fcntl
import http.client
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from harness import DIGITS, INFERD, PATIENCE_S, check_no_sanitizer_report

REQUEST_COUNT = 800  # of 2 KB in the log each, which is more than the pipe and the server hold


@contextmanager
def piped(*args, is_blocking=True, is_full=False):
    reading, writing = os.pipe()
    if is_full:
        os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
    os.set_blocking(writing, is_blocking)
    process = subprocess.Popen([INFERD, *map(str, args)], stderr=writing)
    os.close(writing)
    with open(reading) as log:
        try:
            yield process, log
        finally:
            process.kill()
            process.wait()


def get(port, path, status=200):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == status
        return response.read().decode()


def overfill(log):
    """Returns the number of lines that were dropped."""
    port = next(int(line.rsplit(":", 1)[1]) for line in log if "listening on" in line)
    next(line for line in log if "ready, with" in line)
    for _ in range(REQUEST_COUNT):
        get(port, "/" + "x" * 2000, 404)
    get(port, "/v2/health/live")
    return int(re.search(r"^inferd_log_lines_dropped_total (\d+)", get(port, "/metrics"), re.M)[1])


SERVE = ["serve", DIGITS, "--port", 0, "--access-log"]


def test_an_unread_log_holds_up_neither_requests_nor_a_stop():
    with piped(*SERVE) as (process, log):
        assert overfill(log) > 0
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("is_blocking", [True, False])
def test_every_line_is_written_or_counted(is_blocking):
    with piped(*SERVE, is_blocking=is_blocking) as (process, log), ThreadPoolExecutor(1) as pool:
        dropped = overfill(log)
        rest = pool.submit(log.read)
        process.send_signal(signal.SIGTERM)
        text = rest.result(PATIENCE_S)
        assert process.wait(PATIENCE_S) == 0
    check_no_sanitizer_report(text)
    reported = sum(map(int, re.findall(r"(\d+) lines of the log were dropped", text)))
    whole = r'request .* duration_ms=\S+(?: error=".*")?|stopping.*'
    written = len(re.findall(rf"^\S+ info +({whole})$", text, re.M))
    assert reported >= dropped > 0
    assert written + reported == REQUEST_COUNT + 3


def test_the_reason_for_a_failure_waits_for_the_reader(tmp_path):
    with piped("serve", tmp_path / "absent", "--port", 0, is_full=True) as (process, log):
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        lines = log.read().strip().splitlines()
        assert process.wait(PATIENCE_S) == 1
    assert "absent" in lines[-1]
