"""The parts on int8 and bf16."""

import re
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from tests.bench import runtimes
from tests.bench.contenders import PEERS, Job, Start, run_inferd, run_onnxruntime
from tests.bench.report import Findings, print_header, print_row
from tests.zoo import Tensors

RESNET, MINILM, VIT = "microsoft_resnet50", "minilm", "vit_torchscript"
TRAINED = {RESNET: "ResNet-50", MINILM: "MiniLM-L6", VIT: "ViT-B/16"}
BF16_MODELS = ["resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "minilm", "lstm"]
QUANTIZED = {
    "resnet50_qdq": "ResNet-50",
    "mobilenet_v2_qdq": "MobileNetV2",
    "minilm_dynamic_int8": "MiniLM-L6",
}

# The mean and the deviation that each classifier wants its pixels normalized by.
NORMALIZATIONS = {RESNET: ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), VIT: (0.5, 0.5)}

# Against ONNX Runtime's fp32, and on files against the faster peer.
INT8_TARGETS = {"with VNNI": 3.0, "without VNNI": 1.8}
BF16_TARGET, FILE_TARGET = 2.0, 1.05
LEAST_MEAN_COSINE, LEAST_SURE_AGREEMENT = 0.99, 0.98

# What a timed answer may differ by from ONNX Runtime's. The quality is judged apart from that.
TOLERANCES = {"bf16": 0.05, "int8": 0.15}
# OpenVINO is further from ONNX Runtime on a quantized file than the zoo lets inferd be.
PEER_TOLERANCE = 0.2

SAMPLE_COUNT = 100
DATASETS = Path(str(distribution("scikit-learn").locate_file("sklearn/datasets")))
PHOTOS = [DATASETS / "images" / name for name in ("china.jpg", "flower.jpg")]
EMULATED = {"INFERD_EMULATE": "1"}


def has_vnni(options: Namespace) -> bool:
    return bool({"avx512_vnni", "avx_vnni"} & options.flags)


def against_fp32(
    options: Namespace, jobs: list[Job], precision: str, label: str, env: dict[str, str]
) -> list[float]:
    contenders: dict[str, Start] = {
        precision: partial(run_inferd, precision=precision, env=env),
        "onnxruntime": run_onnxruntime,
    }
    title = f"{label} against fp32: latency in ms"
    jobs = [replace(job, tolerance=TOLERANCES[precision]) for job in jobs]
    _, ratios = runtimes.race(runtimes.halved(options), title, contenders, jobs)
    return ratios["onnxruntime"]


def int8(options: Namespace, cores: list[int], findings: Findings) -> None:
    """Emulation runs the very code that a CPU without VNNI does."""
    jobs = [runtimes.make_job(options, name, cores) for name in TRAINED]
    for kind, target in INT8_TARGETS.items():
        measure = f"int8 {kind}, against ONNX Runtime's fp32"
        if kind == "with VNNI" and not has_vnni(options):
            findings.judge(measure, f"{target:g}x", "this CPU lacks it", None)
            continue
        env = {} if kind == "with VNNI" else EMULATED
        ratios = against_fp32(options, jobs, "int8", f"int8 {kind}", env)
        for model, ratio in zip(TRAINED.values(), ratios, strict=True):
            findings.at_least(f"{measure}: {model}", target, ratio)


def bf16(options: Namespace, cores: list[int], findings: Findings) -> None:
    measure = "bf16 against ONNX Runtime's fp32: geometric mean"
    if "avx512_bf16" in options.flags:
        jobs = [runtimes.make_job(options, name, cores) for name in BF16_MODELS]
        ratios = against_fp32(options, jobs, "bf16", "bf16", {})
        findings.at_least(measure, BF16_TARGET, geometric_mean(ratios))
    else:
        findings.judge(measure, f"{BF16_TARGET:g}x", "this CPU lacks it", None)


def int8_files(options: Namespace, cores: list[int], findings: Findings) -> None:
    jobs = [runtimes.make_job(options, name, cores) for name in QUANTIZED]
    for job in jobs:
        with ExitStack() as stack:
            runtimes.prepare_turn(options, run_inferd, job, runtimes.expected_answers(job), stack)
    contenders = {
        "inferd": run_inferd,
        **{peer: PEERS[peer] for peer in ("onnxruntime", "openvino")},
    }
    jobs = [replace(job, tolerance=PEER_TOLERANCE) for job in jobs]
    _, ratios = runtimes.race(options, "int8 files: latency in ms", contenders, jobs)
    for model, ratio in zip(QUANTIZED.values(), ratios["the faster"], strict=True):
        findings.at_least(f"An int8 file, against the faster peer: {model}", FILE_TARGET, ratio)


def crops(model: str) -> list[Tensors]:
    """Squares of two photos, of any size and place. Many show no object, and so are close calls."""
    random, photos = np.random.default_rng(0), [Image.open(path) for path in PHOTOS]
    inputs, (mean, deviation) = [], NORMALIZATIONS[model]
    for index in range(SAMPLE_COUNT):
        photo, side = photos[index % 2], int(random.integers(100, 427))
        left, top = (int(random.integers(size - side)) for size in photo.size)
        pixels = np.array(photo.resize((224, 224), box=(left, top, left + side, top + side))) / 255
        normalized = (pixels - np.array(mean)) / np.array(deviation)
        inputs.append({"pixel_values": normalized.astype(np.float32).transpose(2, 0, 1)[None]})
    return inputs


def sentences(folder: Path) -> list[Tensors]:
    """From the descriptions of scikit-learn's data sets."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    prose = " ".join(path.read_text() for path in sorted(DATASETS.glob("descr/*.rst")))
    found = re.findall(r"[A-Z][a-z]+ [\w ,'()-]{30,}\.", " ".join(prose.split()))
    encoded = (np.array([tokenizer.encode(text).ids], np.int64) for text in found[:SAMPLE_COUNT])
    return [
        {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        for ids in encoded
    ]


def answers(job: Job, precision: str = "", env: dict[str, str] | None = None) -> np.ndarray:
    """A row for each input: its logits, or the mean of its tokens."""
    with ExitStack() as stack:
        (call,) = run_inferd(job, stack, precision, env=env)
        rows = [np.asarray(call(index), np.float64)[0] for index in range(len(job.inputs))]
    return np.array([np.atleast_2d(row).mean(0) for row in rows])


def cosines(exact: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(exact, axis=1) * np.linalg.norm(rounded, axis=1)
    return (exact * rounded).sum(1) / norms


def agreements(exact: np.ndarray, rounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the top class is the same: on all crops, and on those where fp32 is over 50% sure."""
    agrees = exact.argmax(1) == rounded.argmax(1)
    return agrees, agrees[np.exp(exact).max(1) > 0.5 * np.exp(exact).sum(1)]


def count_of(agrees: np.ndarray) -> str:
    return f"{np.count_nonzero(agrees)} of {len(agrees)}"


def quality(options: Namespace, cores: list[int], findings: Findings) -> None:
    """Of the precisions that this CPU has the instructions for, against inferd's fp32."""
    precisions = ["int8"] + ["bf16"] * ("avx512_bf16" in options.flags)
    columns = "Same top-1", "If over 50%", "Mean cosine", "Least cosine"
    print_header("Answers against our fp32", "Model", *columns)
    for name, model in TRAINED.items():
        folder = options.zoo / name
        job = Job(folder, sentences(folder) if name == MINILM else crops(name), cores)
        exact = answers(job)
        for precision in precisions:
            rounded = answers(job, precision)
            likeness = cosines(exact, rounded)
            agrees, sure = agreements(exact, rounded)
            counts = ["", ""] if name == MINILM else [count_of(agrees), count_of(sure)]
            figures = f"{likeness.mean():.5f}", f"{likeness.min():.5f}"
            print_row(f"{model} in {precision}", *counts, *figures)
            if precision == "int8" and name == MINILM:
                is_met = bool(likeness.mean() >= LEAST_MEAN_COSINE)
                findings.judge(
                    f"int8 {model}: mean cosine", f"{LEAST_MEAN_COSINE}", figures[0], is_met
                )
            elif precision == "int8":
                measure = f"int8 {model}: the same class where fp32 is sure"
                is_met = bool(sure.mean() >= LEAST_SURE_AGREEMENT)
                findings.judge(measure, f"{LEAST_SURE_AGREEMENT:.0%}", count_of(sure), is_met)
