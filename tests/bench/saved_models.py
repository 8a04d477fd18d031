"""SavedModels: inferd beside itself on their ONNX forms, and beside TensorFlow in its process."""

import os
import subprocess
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.bench import runtimes, startup, timing
from tests.bench.contenders import raw_request, run_inferd
from tests.bench.report import Findings, print_header, print_row
from tests.zoo import tf2onnx_exports

MODELS = {
    "keras_resnet50": "ResNet-50",
    "keras_mobilenet_nhwc": "MobileNetV2",
    "keras_lstm": "LSTM",
}


class TensorFlow:
    """It times itself, so the pipe is not charged to it. Nor are Python's and NumPy's start."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        peer = Path(__file__).with_name("tensorflow_peer.py")
        self.process = stack.enter_context(
            subprocess.Popen(
                [tf2onnx_exports.PYTHON, peer, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"},
            )
        )
        seconds, megabytes = self.read()
        self.start = (1000 * seconds, megabytes)

    def read(self) -> list[float]:
        assert self.process.stdout
        return [float(word) for word in self.process.stdout.readline().split()]

    def once(self) -> float:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        return self.read()[0]

    def turn(self) -> float:
        """As timing.latency."""
        self.once()
        times: list[float] = []
        while sum(times) < timing.TURN_MS:
            times.append(self.once())
        return float(np.median(times))


def measure(
    options: Namespace, name: str, cores: list[int]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The latencies by contender; and by inferd and TensorFlow, the start's time and memory."""
    onnx = runtimes.make_job(Namespace(**vars(options) | {"batch": 1}), name, cores)
    saved, expected = replace(onnx, folder=onnx.folder / "source"), runtimes.expected_answers(onnx)
    with ExitStack() as stack:
        turns = {
            label: runtimes.prepare_turn(options, run_inferd, job, expected, stack)
            for label, job in {"SavedModel": saved, "ONNX": onnx}.items()
        }
        peer = TensorFlow(onnx.folder, stack)
        times = timing.interleave(turns | {"TensorFlow": peer.turn}, options.rounds)
    # By now both find their files in memory.
    with ExitStack() as stack:
        theirs = TensorFlow(onnx.folder, stack).start
    ours = startup.inferd(saved.folder, raw_request("source", saved.inputs[0]), cores)
    return times, np.array([ours, theirs])


def compare(options: Namespace, cores: list[int], findings: Findings) -> None:
    results = {title: measure(options, name, cores) for name, title in MODELS.items()}
    print_header(
        "SavedModels: latency in ms, 1 core", "Model", "inferd", "inferd on ONNX", "TensorFlow"
    )
    for title, (times, _) in results.items():
        print_row(title, *map(timing.summary, times.values()))
    heading = "SavedModels: time from start to the first answer, and peak memory"
    print_header(heading, "Model", "inferd, ms", "TensorFlow, ms", "inferd, MB", "TensorFlow, MB")
    for title, (_, starts) in results.items():
        print_row(title, *(f"{value:.0f}" for value in starts.T.ravel()))

    targets = {
        "latency, against our own on ONNX": 0.953,  # within 5%
        "latency, against TensorFlow": 1.5,
        "first answer, against TensorFlow": 5,
        "peak memory, against TensorFlow": 2,
    }
    ratios = {
        title: [
            *(
                timing.speedup(times["SavedModel"], times[other])
                for other in ("ONNX", "TensorFlow")
            ),
            *(starts[1] / starts[0]),
        ]
        for title, (times, starts) in results.items()
    }
    for column, (what, target) in enumerate(targets.items()):
        ratio, title = min((row[column], title) for title, row in ratios.items())
        findings.at_least(f"SavedModels' {what}: the least, {title}", target, ratio)
