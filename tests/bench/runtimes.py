"""The parts that run whole models: inferd beside other runtimes, or beside itself."""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

from tests import zoo
from tests.bench import timing
from tests.bench.contenders import PEERS, Job, Start, run_inferd, run_onnxruntime
from tests.bench.report import Findings, print_header, print_row

# The arithmetic of one row, computed directly: Winograd does less, and can pass 100% of the peak.
MODELS = {
    "resnet18": ("ResNet-18", 3.63),
    "resnet50": ("ResNet-50", 8.18),
    "mobilenet_v2": ("MobileNetV2", 0.60),
    "efficientnet_b0": ("EfficientNet-B0", 0.77),
    "minilm": ("MiniLM-L6", 2.87),
    "lstm": ("LSTM", 0.12),
    "mobilenet_v4": ("MobileNetV4 small", 0.37),
    "lraspp": ("LR-ASPP", 0.78),
    "regnet_y_800mf": ("RegNetY-800MF", 1.67),
    "ghostnet": ("GhostNet", 0.28),
    "levit": ("LeViT-128S", 0.61),
    "hrnet": ("HRNet-W18 small", 3.22),
}
LAYOUTS = {"NHWC": "keras_mobilenet_nhwc", "NCHW": "keras_mobilenet_nchw"}
PEER_NAMES = {"inferd": "inferd", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}

# Against whichever peer is the faster on each model: the geometric mean, and the least.
ONE_ROW_ONE_CORE_TARGETS = (1.3, 1.1)
OTHER_TARGETS = (1.25, 1.0)
LARGE_BATCH = 16

# For each peer, the speed-up over it on each model.
Ratios = dict[str, list[float]]


def title_of(name: str) -> str:
    return MODELS[name][0] if name in MODELS else name


def count_of(cores: list[int]) -> str:
    return f"{len(cores)} core{'s' * (len(cores) > 1)}"


def make_job(options: Namespace, name: str, cores: list[int]) -> Job:
    """Varies the model's first sample by rolling its last axis, which keeps token ids valid."""
    sample = zoo.samples(options.zoo / name)[0]
    inputs = [
        {port: np.roll(x, 7 * index, -1).repeat(options.batch, 0) for port, x in sample.items()}
        for index in range(timing.INPUT_COUNT)
    ]
    return Job(options.zoo / name, inputs, cores, tolerance=zoo.tolerance(name))


def expected_answers(job: Job) -> list[Any]:
    (call,) = run_onnxruntime(replace(job, cores=job.cores[:1]), ExitStack())
    return [call(index) for index in range(timing.INPUT_COUNT)]


def prepare_turn(
    options: Namespace, start: Start, job: Job, expected: list[Any], stack: ExitStack
) -> Callable[[], float]:
    """Starts a contender and checks its answers. Returns what times one turn of it."""
    callers = start(job, stack)
    for index, answer in enumerate(expected):
        error = zoo.relative_error(np.asarray(callers[0](index)), answer)
        if not error < job.tolerance:
            sys.exit(f"{start} is wrong on {job.folder.name}: relative error {error:.1e}")
    if job.throughput:
        return partial(timing.throughput, callers, options.seconds)
    return partial(timing.latency, callers)


def race(
    options: Namespace, title: str, contenders: dict[str, Start], jobs: list[Job]
) -> tuple[dict[str, dict[str, float]], Ratios]:
    """Prints a table. Returns the medians by model, and the first one's speed-ups by peer."""
    ours, *peers = contenders
    cores = len(jobs[0].cores)
    title += f", batch {options.batch}, {count_of(jobs[0].cores)}"
    columns = peers + ["the faster"] * (len(peers) > 1)
    print_header(title, "Model", *contenders, *(f"vs {peer}" for peer in columns), "Share of peak")
    medians = {}
    ratios: Ratios = {peer: [] for peer in columns}
    for job in jobs:
        name, expected = job.folder.name, expected_answers(job)
        with ExitStack() as stack:
            turns = {
                label: prepare_turn(options, start, job, expected, stack)
                for label, start in contenders.items()
            }
            times = timing.interleave(turns, max(options.rounds // (4 if job.throughput else 1), 1))
        medians[title_of(name)] = {label: float(np.median(ms)) for label, ms in times.items()}
        for peer in peers:
            ratios[peer].append(timing.speedup(times[ours], times[peer]))
        if len(peers) > 1:
            ratios["the faster"].append(min(ratios[peer][-1] for peer in peers))
        gflop = MODELS.get(name.removesuffix("_torchscript"), ("", 0))[1] * options.batch
        share = gflop / np.median(times[ours] / 1000) / (options.peak * cores)
        cells = [*map(timing.summary, times.values()), *(f"{r[-1]:.2f}x" for r in ratios.values())]
        print_row(title_of(name), *cells, f"{share:.0%}" if gflop else "")
    means = [f"{geometric_mean(column):.2f}x" for column in ratios.values()]
    print_row("Geometric mean", *[""] * len(contenders), *means, "")
    return medians, ratios


def jobs_of(options: Namespace, cores: list[int], **changes: Any) -> list[Job]:
    return [replace(make_job(options, name, cores), **changes) for name in options.models]


def with_peers(options: Namespace) -> dict[str, Start]:
    return {"inferd": run_inferd, **{peer: PEERS[peer] for peer in options.peers}}


def judge(options: Namespace, measure: str, ratios: Ratios, findings: Findings) -> None:
    if not (columns := [ratios[peer] for peer in ratios if peer in PEER_NAMES]):
        return
    against_faster = [min(row) for row in zip(*columns, strict=True)]
    is_headline = measure == "Latency, 1 core" and options.batch == 1
    mean, least = ONE_ROW_ONE_CORE_TARGETS if is_headline else OTHER_TARGETS
    measure += f", batch {options.batch}, against the faster peer"
    findings.at_least(f"{measure}: geometric mean", mean, geometric_mean(against_faster))
    ratio, name = min(zip(against_faster, options.models, strict=True))
    findings.at_least(f"{measure}: the least, {title_of(name)}", least, ratio)


def latency(options: Namespace, cores: list[int], findings: Findings) -> None:
    medians, ratios = race(options, "Latency in ms", with_peers(options), jobs_of(options, cores))
    judge(options, f"Latency, {count_of(cores)}", ratios, findings)
    if len(cores) == 1 and options.batch == 1:
        findings.latencies_ms = {
            model: {PEER_NAMES[label]: ms for label, ms in times.items() if label in PEER_NAMES}
            for model, times in medians.items()
        }


def batch(options: Namespace, cores: list[int], findings: Findings) -> None:
    changes = {"batch": LARGE_BATCH, "rounds": max(options.rounds // 3, 1)}
    latency(Namespace(**vars(options) | changes), cores, findings)


def throughput(options: Namespace, cores: list[int], findings: Findings) -> None:
    title, jobs = "Throughput: ms for each answer", jobs_of(options, cores, throughput=True)
    _, ratios = race(options, title, with_peers(options), jobs)
    judge(options, f"Throughput, {count_of(cores)}", ratios, findings)


def avx2(options: Namespace, cores: list[int], findings: Findings) -> None:
    measure = "Our AVX2 against our AVX-512: the least"
    if "avx512bw" not in options.flags:
        findings.judge(measure, "0.45x", "this CPU has no AVX-512", None)
        return
    contenders: dict[str, Start] = {"AVX2": PEERS["inferd-avx2"], "AVX-512": run_inferd}
    _, ratios = race(halved(options), "Latency in ms", contenders, jobs_of(options, cores))
    findings.at_least(measure, 0.45, min(ratios["AVX-512"]))


def halved(options: Namespace) -> Namespace:
    """For a part whose target is far off, or that has no peer."""
    return Namespace(**{**vars(options), "rounds": max(options.rounds // 2, 1)})


def layouts(options: Namespace, cores: list[int], _: Findings) -> None:
    with ExitStack() as stack:
        turns = {}
        for label, name in LAYOUTS.items():
            job = make_job(options, name, cores)
            turns[label] = prepare_turn(options, run_inferd, job, expected_answers(job), stack)
        times = timing.interleave(turns, options.rounds)
    title = "One network in both layouts: latency in ms, 1 core"
    print_header(title, "Model", *times, "NHWC / NCHW")
    ratio = timing.speedup(times["NCHW"], times["NHWC"])
    print_row("Keras's MobileNetV2", *map(timing.summary, times.values()), f"{ratio:.2f}")


def plans(options: Namespace, cores: list[int], findings: Findings) -> None:
    """A length's first request is planned, and its second is not. The longest sizes the memory."""
    sample = zoo.samples(options.zoo / "minilm")[0]
    bands = {"9 to 40 tokens": range(9, 41), "108 to 127 tokens": range(108, 128)}
    inputs = [{port: x[:, :length] for port, x in sample.items()} for length in range(129)]
    title = "A plan-cache miss on MiniLM-L6: ms, 1 core"
    print_header(title, "Lengths", "First request", "Second", "Cost of a miss")
    costs = []
    with ExitStack() as stack:
        (call,) = run_inferd(Job(options.zoo / "minilm", inputs, cores), stack)
        call(128)
        for band, lengths in bands.items():
            miss, hit = np.array([[timing.once(call, n) for _ in range(2)] for n in lengths]).T
            costs.append(timing.speedup(hit, miss) - 1)
            print_row(band, timing.summary(miss), timing.summary(hit), f"{costs[-1]:.1%}")
    measure = "A plan-cache miss, as a share of its run"
    findings.judge(measure, "under 10%", f"{max(costs):.1%}", max(costs) < 0.1)
