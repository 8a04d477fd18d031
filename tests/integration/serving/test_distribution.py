"""The size of the program and of a server, and the manual page."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import DIGITS, INFERD, ROOT, run

unsanitized = pytest.mark.skipif(
    re.search(rb"__[at]san_init", Path(INFERD).read_bytes()) is not None,
    reason="a sanitizer multiplies the size",
)


@unsanitized
def test_the_program_is_under_5_mb():
    assert Path(INFERD).stat().st_size < 5e6


@unsanitized
def test_a_server_with_a_tiny_model_is_resident_in_under_25_mb(serve):
    server = serve(DIGITS, "--cores", min(os.sched_getaffinity(0)))
    for _ in range(20):
        reply = server.post("/v1/models/digits:classify", (DIGITS / "sample.png").read_bytes())
        assert reply.status == 200
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 < 25e6


def test_the_manual_page_has_all_that_help_says():
    page = subprocess.check_output([ROOT / "conf" / "package" / "manual.sh", INFERD], text=True)
    assert run("--version").stdout.strip() in page and "@COMMANDS@" not in page
    words = " ".join(re.sub(r"^\.(B|TP|PP)\b|\\&|\\(?=-)", "", page, flags=re.M).split())
    sections = dict(re.findall(r"\.SS inferd (\w+) (.*?)(?= \.S[SH] )", words))
    commands = re.findall(r"^  (\w+) ", run("--help").stdout, re.M)
    assert list(sections) == commands and "serve" in commands
    for command in commands:
        for option in re.findall(r"^  (--.*(?:\n   .*)?)", run(command, "--help").stdout, re.M):
            assert option.split()[0] in sections[command].split()
            assert " ".join(option.split()) in sections[command] + sections["serve"]
