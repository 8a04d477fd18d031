"""The parts on operating a model: scoring files with no server, and the cost of traces."""

import os
import re
import subprocess
import tempfile
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tests.bench import front, photos, timing
from tests.bench.contenders import start_inferd, with_config
from tests.bench.precision import PHOTOS
from tests.bench.report import Findings, print_header, print_row
from tests.bench.traffic import Traffic, per_second
from tests.support import graphs, harness

CLASSIFIER = "mobilenet_v2"
PHOTO_COUNT = 2000
ROW_COUNTS = (100_000, 1_000_000)


def run_score(*words: Any) -> tuple[float, float]:
    """Its seconds, with the load left out, and its peak of memory in megabytes."""
    command = [harness.INFERD, "score", *map(str, words), "--output", os.devnull]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        peak_kb = 0
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kb = int(found[1]) if found else peak_kb
            threading.Event().wait(0.05)
        (seconds,) = re.findall(r" 0 failed, in ([\d.]+) s", process.stderr.read())
    return float(seconds), peak_kb / 1024


def score_photos(options: Namespace, cores: list[int], findings: Findings) -> None:
    """The server's peak is the best of several numbers of clients, which run on another core."""
    originals = [Image.open(path) for path in PHOTOS]
    files = [photos.as_jpeg(each.rotate(angle)) for each in originals for angle in range(10)]
    config = {"image": {"preset": "imagenet"}, "task": "image-classification"}
    with ExitStack() as stack:
        model = with_config(options.zoo / CLASSIFIER, config, stack)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for index in range(PHOTO_COUNT):
            (folder / f"{index}.jpg").write_bytes(files[index % len(files)])
        server = stack.enter_context(start_inferd(model, cores))

        def serve(clients: int) -> float:
            send = {"encode": lambda file: (file, {}), "path": "/models/{model}"}
            traffic = Traffic(server, CLASSIFIER, files, clients, 3, **send)  # type: ignore[arg-type]
            return per_second(traffic.on(options.available[:2][-1:]).finish())

        turns: dict[str, Callable[[], float]] = {
            f"{clients} clients": partial(serve, clients) for clients in (4, 64)
        }
        turns["score"] = lambda: PHOTO_COUNT / run_score(model, folder)[0]
        rates = timing.interleave(turns, 2)
    ratio = float(np.median(rates["score"])) / max(np.median(rates[n]) for n in list(rates)[:-1])
    print_header(f"{PHOTO_COUNT} photos: a second, 1 core", "Model", *rates, "vs the server")
    print_row(CLASSIFIER, *map(timing.summary, rates.values()), f"{ratio:.2f}x")
    findings.at_least("Scoring photos, against the server's peak", 0.9, ratio)


def score_rows(_: Namespace, __: list[int], findings: Findings) -> None:
    rows = np.random.default_rng(0).normal(0, 1, (1000, front.MLP_WIDTHS[0]))
    block = "".join(",".join(f"{value:.5f}" for value in row) + "\n" for row in rows)
    print_header("Scoring a CSV with a tiny MLP, 1 core", "Rows", "a second", "peak MB")
    peaks = []
    with tempfile.TemporaryDirectory() as scratch:
        model = graphs.save(scratch, "mlp", graphs.mlp(*front.MLP_WIDTHS))
        for count in ROW_COUNTS:
            (table := Path(scratch) / "rows.csv").write_text(block * (count // len(rows)))
            seconds, peak_mb = run_score(model, table)
            print_row(str(count), f"{count / seconds:.0f}", f"{peak_mb:.1f}")
            peaks.append(peak_mb)
    growth_mb = peaks[-1] - peaks[0]
    findings.judge("Memory for ten times the rows", "+1 MB", f"{growth_mb:+.1f} MB", growth_mb <= 1)


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def traces(options: Namespace, cores: list[int], findings: Findings) -> None:
    inputs = front.mlp_inputs()
    turn = partial(front.json_rate, "mlp", inputs, 2 * options.seconds, options.available)
    with ExitStack() as stack:
        sink = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Sink))
        threading.Thread(target=sink.serve_forever).start()
        stack.callback(sink.shutdown)
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        model = graphs.save(scratch, "mlp", graphs.mlp(*front.MLP_WIDTHS))
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{sink.server_port}",
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": "0.01",
            "no_proxy": "*",
        }
        plain = stack.enter_context(start_inferd(model, cores))
        traced = stack.enter_context(start_inferd(model, cores, env=variables))
        turns = {"no traces": partial(turn, plain), "1% traced": partial(turn, traced)}
        rates = timing.interleave(turns, options.rounds)
        counts = [traced.metric(f"inferd_spans_{fate}_total") for fate in ("exported", "dropped")]
    ratio = timing.speedup(rates["no traces"], rates["1% traced"])
    title = "A tiny MLP with traces: requests a second, 1 core"
    print_header(title, "Spans sent, dropped", *rates, "ratio")
    print_row(
        "{:.0f}, {:.0f}".format(*counts), *map(timing.summary, rates.values()), f"{ratio:.3f}"
    )
    findings.at_least("A tiny MLP that traces 1%, against none", 0.95, ratio if counts[0] else 0)
