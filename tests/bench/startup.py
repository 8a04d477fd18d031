"""From a cold start to the first answer: its milliseconds, and the megabytes resident at most."""

import re
import socket
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tests import zoo
from tests.bench import text
from tests.bench.contenders import exchange, raw_request
from tests.bench.report import Findings, print_header, print_row
from tests.bench.runtimes import title_of
from tests.bench.traffic import spell_post
from tests.support import harness

# Python's and NumPy's own time and memory are not charged to ONNX Runtime.
ONNXRUNTIME = """
import sys, time, numpy
inputs = dict(numpy.load(f"{sys.argv[1]}/sample0.npz"))
before, start = open("/proc/self/status").read(), time.perf_counter()
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.log_severity_level = 3
onnxruntime.InferenceSession(f"{sys.argv[1]}/model.onnx", options).run(None, inputs)
print(time.perf_counter() - start, before, open("/proc/self/status").read())
"""


def peak_megabytes(status: str) -> list[float]:
    return [int(size) / 1024 for size in re.findall(r"VmHWM:\s*(\d+)", status)]


def onnxruntime(folder: Path) -> tuple[float, float]:
    report = subprocess.check_output([sys.executable, "-c", ONNXRUNTIME, folder], text=True)
    before, after = peak_megabytes(report)
    return 1000 * float(report.split()[0]), after - before


def await_ready(log: Iterable[str]) -> int:
    """Returns the port. It sleeps on the log, as polling would take time from the server's core."""
    lines = ""
    for line in log:
        lines += line
        if "ready, with" in line and (found := re.search(r"listening on http://\S+:(\d+)", lines)):
            return int(found[1])
    sys.exit(f"inferd did not start:\n{lines}")


def inferd(folder: Path, request: bytes, cores: list[int]) -> tuple[float, float]:
    words = [harness.INFERD, "serve", str(folder), "--port=0", "--cores", ",".join(map(str, cores))]
    start = time.perf_counter()
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            with socket.create_connection(
                ("127.0.0.1", await_ready(server.stderr or []))
            ) as client:
                exchange(client, request)
            took_ms = 1000 * (time.perf_counter() - start)
            (megabytes,) = peak_megabytes(Path(f"/proc/{server.pid}/status").read_text())
        finally:
            server.kill()
    return took_ms, megabytes


def print_heading(title: str) -> None:
    print_header(title, "Model", "inferd, ms", "ORT, ms", "inferd, MB", "ORT, MB")


def race(
    title: str, folder: Path, request: bytes, export: Path, cores: list[int], rounds: int
) -> np.ndarray:
    """By round, then inferd and ONNX Runtime, then milliseconds and megabytes."""
    inferd(folder, request, cores)  # Both then find the files in memory.
    turns = range(max(rounds // 4, 1))
    trials = np.array([[inferd(folder, request, cores), onnxruntime(export)] for _ in turns])
    print_row(title, *(f"{value:.0f}" for value in np.median(trials, 0).T.ravel()))
    return trials


def compare(options: Namespace, cores: list[int], findings: Findings) -> None:
    print_heading("Time from start to the first answer, and peak memory, 1 core")
    ratios = {}
    for name in options.models:
        folder = options.zoo / name
        request = raw_request(name, zoo.samples(folder)[0])
        trials = race(title_of(name), folder, request, folder, cores, options.rounds)
        ratios[title_of(name)] = np.median(trials[:, 1] / trials[:, 0], 0)
    for column, measure in enumerate(("Time to the first answer", "Peak memory")):
        ratio, model = min((pair[column], model) for model, pair in ratios.items())
        findings.at_least(f"{measure}, against ONNX Runtime: the least, {model}", 1, ratio)


def first_vector(options: Namespace, cores: list[int], findings: Findings) -> None:
    """inferd also reads the tokenizer, tokenizes and pools. ONNX Runtime is given the token ids."""
    export = options.zoo / "minilm"
    body, _ = text.encode("cat " * (zoo.samples(export)[0]["input_ids"].size - 2))
    request = spell_post(text.ROUTE, body)
    print_heading("From a cached folder in safetensors to the first vector, 1 core")
    trials = race("MiniLM", text.folder(), request, export, cores, options.rounds)
    ratio, megabytes = np.median(trials[:, 1, 0] / trials[:, 0, 0]), trials[:, 0, 1].max()
    findings.at_least("MiniLM's folder to its first vector, against ONNX Runtime", 2, ratio)
    findings.judge("Its peak memory", "150 MB", f"{megabytes:.0f} MB", bool(megabytes < 150))
