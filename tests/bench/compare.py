"""Times inferd, through HTTP with binary tensors, beside other runtimes in this process."""

import argparse
import io
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import distribution, version
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from tests import zoo
from tests.bench import startup, timing
from tests.bench.contenders import PEERS, Job, run_inferd, run_onnxruntime, start_inferd
from tests.integration import graphs

# The arithmetic of one row, computed directly: Winograd does less, and can pass 100% of the peak.
GFLOP = {
    "resnet18": 3.63,
    "resnet50": 8.18,
    "mobilenet_v2": 0.60,
    "efficientnet_b0": 0.77,
    "minilm": 2.87,
    "lstm": 0.12,
}
LAYOUTS = {"NHWC": "keras_mobilenet_nhwc", "NCHW": "keras_mobilenet_nchw"}
PARTS = ["latency", "throughput", "layouts", "jpeg", "startup"]


def print_row(*cells):
    print(
        f"| {cells[0]:<22} | " + " | ".join(f"{cell:>14}" for cell in cells[1:]) + " |", flush=True
    )


def print_header(title, *columns):
    print(f"\n{title}\n")
    print_row(*columns)
    print_row("-" * 22, *["-" * 13 + ":"] * (len(columns) - 1))


def make_job(options, name, cores, throughput=False):
    """Varies the model's first sample by rolling its last axis, which keeps token ids valid."""
    sample = zoo.samples(options.zoo / name)[0]
    inputs = [
        {port: np.roll(x, 7 * index, -1).repeat(options.batch, 0) for port, x in sample.items()}
        for index in range(timing.INPUT_COUNT)
    ]
    return Job(options.zoo / name, inputs, cores, throughput)


def expected_answers(job):
    (call,) = run_onnxruntime(replace(job, cores=job.cores[:1]), ExitStack())
    return [call(index) for index in range(timing.INPUT_COUNT)]


def prepare_turn(options, start, job, expected, stack):
    """Starts a contender and checks its answers. Returns what times one turn of it."""
    callers = start(job, stack)
    for index, answer in enumerate(expected):
        error = zoo.relative_error(np.asarray(callers[0](index)), answer)
        if not error < zoo.tolerance(job.folder.name):
            sys.exit(f"{start} is wrong on {job.folder.name}: relative error {error:.1e}")
    measure = timing.throughput if job.throughput else timing.latency
    return partial(measure, callers, options.seconds)


def compare_runtimes(options, cores, throughput):
    title = "Throughput: ms for each answer under load" if throughput else "Latency in ms"
    ratio_columns = [f"vs {peer}" for peer in options.peers]
    title += f", batch {options.batch}, {len(cores)} core{'s' * (len(cores) > 1)}"
    print_header(title, "Model", "inferd", *options.peers, *ratio_columns, "Share of peak")
    ratios = []
    for name in options.models:
        job = make_job(options, name, cores, throughput)
        contenders = {"inferd": run_inferd, **{peer: PEERS[peer] for peer in options.peers}}
        expected = expected_answers(job)
        with ExitStack() as stack:
            turns = {
                label: prepare_turn(options, start, job, expected, stack)
                for label, start in contenders.items()
            }
            times = timing.interleave(turns, options.rounds)
        ratios.append([timing.speedup(times["inferd"], times[peer]) for peer in options.peers])
        gflop = GFLOP.get(name.removesuffix("_torchscript"), 0) * options.batch
        share = gflop / np.median(times["inferd"] / 1000) / (options.peak * len(cores))
        cells = [*map(timing.summary, times.values()), *(f"{r:.2f}x" for r in ratios[-1])]
        print_row(name, *cells, f"{share:.0%}" if gflop else "")
    means = [f"{geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True)]
    print_row("Geometric mean", *[""] * len(contenders), *means, "")


def compare_layouts(options, cores):
    with ExitStack() as stack:
        turns = {}
        for label, name in LAYOUTS.items():
            job = make_job(options, name, cores)
            turns[label] = prepare_turn(options, run_inferd, job, expected_answers(job), stack)
        times = timing.interleave(turns, 3 * options.rounds)
    print_header(
        "One network in both layouts: latency in ms, 1 core", "Model", *times, "NHWC / NCHW"
    )
    ratio = timing.speedup(times["NCHW"], times["NHWC"])
    print_row("Keras's MobileNetV2", *map(timing.summary, times.values()), f"{ratio:.2f}")


def compare_jpeg(options, cores):
    """inferd's time is the `decode` stage of its Server-Timing header: from bytes to a tensor."""
    from PIL import Image
    from torchvision.models import ResNet18_Weights

    transform = ResNet18_Weights.IMAGENET1K_V1.transforms()
    folder = distribution("scikit-learn").locate_file("sklearn/datasets/images")
    photos = [(folder / name).read_bytes() for name in ("china.jpg", "flower.jpg")]

    def pillow(photo):
        start = time.perf_counter()
        tensor = transform(Image.open(io.BytesIO(photo)).convert("RGB"))
        return 1000 * (time.perf_counter() - start), tensor

    def inferd(photo, verb="predict"):
        reply = server.post(f"/v1/models/photo:{verb}", photo)
        return float(re.search(r"decode;dur=([\d.]+)", reply.headers["Server-Timing"])[1]), reply

    def turn(convert):
        return median(np.mean([convert(photo)[0] for photo in photos]) for _ in range(15))

    model = graphs.model("(float[N,3,224,224] x) => (float[N,3,1,1] y) {y = GlobalMaxPool(x)}")
    with tempfile.TemporaryDirectory() as scratch:
        path = graphs.save(scratch, "photo", model, config={"image": {"preset": "imagenet"}})
        with start_inferd(path, cores) as server:
            for photo in photos:
                ours = np.array(inferd(photo, "preprocess")[1].json()["inputs"]["x"])
                if abs(ours[0] - pillow(photo)[1].numpy()).max() > 1e-5:
                    sys.exit("inferd's tensor differs from torchvision's")
            turns = {"inferd": partial(turn, inferd), "torchvision": partial(turn, pillow)}
            times = timing.interleave(turns, options.rounds)
    print_header("A JPEG to a tensor: ms, 1 core", "Image", *times, "vs torchvision")
    ratio = timing.speedup(times["inferd"], times["torchvision"])
    print_row("640x427 photos", *map(timing.summary, times.values()), f"{ratio:.2f}x")


def compare_startup(options, cores):
    columns = ["inferd, ms", "ORT, ms", "inferd, MB", "ORT, MB"]
    print_header("Time from start to the first answer, and peak memory, 1 core", "Model", *columns)
    for name in options.models:
        folder = options.zoo / name
        trials = [[startup.inferd(folder, cores), startup.onnxruntime(folder)] for _ in range(3)]
        print_row(name, *(f"{value:.0f}" for value in np.median(trials, 0).T.ravel()))


def run_on(options, cores):
    if "latency" in options.parts:
        compare_runtimes(options, cores, throughput=False)
    if "throughput" in options.parts and len(cores) > 1:
        compare_runtimes(options, cores, throughput=True)
    if "layouts" in options.parts and len(cores) == 1:
        compare_layouts(options, cores)
    if "jpeg" in options.parts and len(cores) == 1:
        compare_jpeg(options, cores)
    if "startup" in options.parts and len(cores) == 1:
        compare_startup(options, cores)


def usable_cores():
    """One processor of each physical core first, and their hyperthreads after those."""

    def is_hyperthread(cpu):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return int(re.match(r"\d+", siblings.read_text())[0]) != cpu

    return sorted(os.sched_getaffinity(0), key=lambda cpu: (is_hyperthread(cpu), cpu))


def parse_options():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    add = parser.add_argument
    add("--zoo", type=Path, required=True, help="the folder of exports")
    add("--peak-program", required=True, help="prints one core's GFLOP/s")
    add("--models", nargs="+", default=list(GFLOP), choices=zoo.MODULES, metavar="NAME")
    add("--peers", nargs="*", default=["onnxruntime", "openvino"], choices=PEERS)
    add("--parts", nargs="+", default=PARTS, choices=PARTS)
    add("--cores", nargs="+", type=int, default=[1, 2], help="how many, for each table")
    add("--batch", type=int, default=1, help="rows in each request")
    add("--rounds", type=int, default=5, help="turns for each contender")
    add("--seconds", type=float, default=0.2, help="the length of a turn")
    return parser.parse_args()


def main():
    options = parse_options()
    needed = options.models if {"latency", "throughput", "startup"} & set(options.parts) else []
    needed = needed + list(LAYOUTS.values()) * ("layouts" in options.parts)
    if needed:
        export = [sys.executable, "-m", "tests.zoo", options.zoo, *needed]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)

    options.peak = float(subprocess.check_output(options.peak_program))
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{name[1] if name else os.uname().machine}, {options.peak:.0f} GFLOP/s a core in fp32")
    print(f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}")
    print(
        f"Medians of {options.rounds} turns ± half their interquartile range; over 1x, inferd wins"
    )
    sys.stdout.flush()

    available = usable_cores()
    for count in options.cores:
        if count > len(available):
            print(f"\nSkipped {count} cores: there are {len(available)}")
            continue
        # A fresh process, since thread pools size and pin themselves when a library loads.
        os.sched_setaffinity(0, available[:count])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            child.submit(run_on, options, available[:count]).result()


if __name__ == "__main__":
    main()
