"""From a cold start to the first answer: its milliseconds, and the megabytes resident at most."""

import re
import subprocess
import sys
import time
from pathlib import Path

from tests import zoo
from tests.bench.contenders import start_inferd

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


def inferd(folder: Path, cores: list[int]) -> tuple[float, float]:
    inputs = zoo.samples(folder)[0]
    start = time.perf_counter()
    with start_inferd(folder, cores, wait_ready=False) as server:
        # The harness would look only every 50 ms.
        while "ready, with" not in server.log and server.process.poll() is None:
            time.sleep(0.003)
        server.infer(folder.name, inputs)
        took = time.perf_counter() - start
        return 1000 * took, peak_megabytes(Path(f"/proc/{server.process.pid}/status").read_text())[
            0
        ]
