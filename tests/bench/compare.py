"""Times inferd, through HTTP with binary tensors, beside its peers, and judges each target."""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from tests import zoo
from tests.bench import (
    chart,
    front,
    operations,
    optimized,
    photos,
    precision,
    runtimes,
    saved_models,
    startup,
    text,
    transports,
    trees,
)
from tests.bench.contenders import PEERS
from tests.bench.report import Findings

PARTS = {
    "latency": runtimes.latency,
    "batch": runtimes.batch,
    "throughput": runtimes.throughput,
    "avx2": runtimes.avx2,
    "bf16": precision.bf16,
    "int8": precision.int8,
    "int8_files": precision.int8_files,
    "optimized": optimized.fused,
    "four_bits": optimized.four_bits,
    "quality": precision.quality,
    "mlp": front.mlp,
    "json": front.parsing,
    "grpc": transports.compare,
    "jpeg": photos.jpeg,
    "fast_decode": photos.fast_decode,
    "embeddings": text.embeddings,
    "queries": text.queries,
    "startup": startup.compare,
    "first_vector": startup.first_vector,
    "plans": runtimes.plans,
    "layouts": runtimes.layouts,
    "score_photos": operations.score_photos,
    "score_rows": operations.score_rows,
    "traces": operations.traces,
    "saved_models": saved_models.compare,
    "trees": trees.compare,
}


def run_on(options: argparse.Namespace, cores: list[int]) -> Findings:
    findings = Findings()
    for name, part in PARTS.items():
        suits = name == "latency" or (name == "throughput") == (len(cores) > 1)
        if name in options.parts and suits:
            part(options, cores, findings)
    return findings


def usable_cores() -> list[int]:
    """One processor of each physical core first, and their hyperthreads after those."""

    def is_hyperthread(cpu: int) -> bool:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return int(re.findall(r"\d+", siblings.read_text())[0]) != cpu

    return sorted(os.sched_getaffinity(0), key=lambda cpu: (is_hyperthread(cpu), cpu))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    add = parser.add_argument
    add("--zoo", type=Path, required=True, help="the folder of exports")
    add("--programs", type=Path, required=True, help="the folder of the benchmark's C programs")
    add("--chart", type=Path, help="where to write the SVG of the latencies on one core")
    add("--models", nargs="+", default=list(runtimes.MODELS), choices=zoo.MODULES, metavar="NAME")
    add("--peers", nargs="*", default=["onnxruntime", "openvino"], choices=PEERS)
    add("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    add("--cores", nargs="+", type=int, default=[1, 2], help="how many, for each table")
    add("--photos", type=Path, default="/usr/share/backgrounds", help="a folder of large JPEGs")
    add("--batch", type=int, default=1, help="rows in each request")
    add("--rounds", type=int, default=20, help="turns for each contender; fewer under load")
    add("--seconds", type=float, default=0.2, help="the length of a turn under load")
    return parser.parse_args()


def export_models(options: argparse.Namespace) -> None:
    needs = {
        **dict.fromkeys(("latency", "batch", "throughput", "avx2", "startup"), options.models),
        **dict.fromkeys(("int8", "quality"), precision.TRAINED),
        "bf16": precision.BF16_MODELS,
        "grpc": [transports.LARGE],
        "int8_files": precision.QUANTIZED,
        "optimized": optimized.FUSED,
        "four_bits": optimized.FOUR_BITS,
        "fast_decode": [photos.CLASSIFIER],
        "score_photos": [operations.CLASSIFIER],
        **dict.fromkeys(("first_vector", "plans"), ("minilm",)),
        "layouts": runtimes.LAYOUTS.values(),
        "saved_models": saved_models.MODELS,
    }
    needed = {name for part in options.parts for name in needs.get(part, [])}
    if missing := sorted(name for name in needed if not (options.zoo / name).exists()):
        export = [sys.executable, "-m", "tests.zoo", options.zoo, *missing]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)


def cpu_info(key: str) -> str:
    found = re.search(rf"^{key}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def main() -> None:
    options = parse_options()
    export_models(options)
    options.peak = float(subprocess.check_output(options.programs / "peak"))
    options.flags, options.available = set(cpu_info("flags").split()), usable_cores()
    cpu = re.sub(r"\((R|TM)\)", "", cpu_info("model name")) or os.uname().machine
    peers = f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}"
    print(f"{cpu}, {options.peak:.0f} GFLOP/s a core in fp32\n{peers}")
    print("Medians ± half their interquartile range; over 1x, inferd wins", flush=True)

    findings = Findings()
    for count in options.cores:
        cores = options.available[:count]
        if count > len(cores):
            print(f"\nSkipped {count} cores: there are {len(cores)}")
            continue
        # A fresh process, since thread pools size and pin themselves when a library loads.
        os.sched_setaffinity(0, cores)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            found = child.submit(run_on, options, cores).result()
        findings.rows += found.rows
        findings.latencies_ms |= found.latencies_ms
    findings.print()
    if options.chart and findings.latencies_ms:
        chart.write(options.chart, findings.latencies_ms, f"{cpu}; {peers}")
        print(f"\nThe chart is {options.chart}")


if __name__ == "__main__":
    main()
