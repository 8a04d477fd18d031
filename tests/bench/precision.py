"""The parts on int8 and bf16."""

import re
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from tests.bench import runtimes
from tests.bench.contenders import Job, Start, run_inferd, run_onnxruntime
from tests.bench.report import Findings, print_header, print_row
from tests.zoo import Tensors

QUANTIZED = {"resnet50_qdq": "ResNet-50", "minilm_dynamic_int8": "MiniLM-L6"}
TRAINED = ["microsoft_resnet50", "minilm"]
BF16_TOLERANCE = 0.05
SAMPLE_COUNT = 100
DATASETS = Path(str(distribution("scikit-learn").locate_file("sklearn/datasets")))
PHOTOS = [DATASETS / "images" / name for name in ("china.jpg", "flower.jpg")]


def int8(options: Namespace, cores: list[int], findings: Findings) -> None:
    has_vnni = bool({"avx512_vnni", "avx_vnni"} & options.flags)
    jobs = [runtimes.make_job(options, name, cores) for name in QUANTIZED]
    contenders: dict[str, Start] = {"inferd": run_inferd, "onnxruntime": run_onnxruntime}
    _, ratios = runtimes.race(options, "int8: latency in ms", contenders, jobs)
    for model, ratio in zip(QUANTIZED.values(), ratios["onnxruntime"], strict=True):
        kind = "with" if has_vnni else "without"
        findings.at_least(f"int8 {model} {kind} VNNI, against ONNX Runtime", 1.1, ratio)
    if not has_vnni:
        findings.judge("int8 with VNNI, against ONNX Runtime", "1.1x", "this CPU lacks it", None)


def crops() -> list[Tensors]:
    """Squares of two photos, of any size and place. Many show no object, and so are close calls."""
    random, photos = np.random.default_rng(0), [Image.open(path) for path in PHOTOS]
    inputs = []
    for index in range(SAMPLE_COUNT):
        photo, side = photos[index % 2], int(random.integers(100, 427))
        left, top = (int(random.integers(size - side)) for size in photo.size)
        pixels = np.array(photo.resize((224, 224), box=(left, top, left + side, top + side))) / 255
        normalized = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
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


def both_answers(options: Namespace, job: Job) -> list[list[np.ndarray]]:
    """In fp32 and in bf16. The emulation computes what the instruction does."""
    env = {} if "avx512_bf16" in options.flags else {"INFERD_EMULATE": "1"}
    answers = []
    for precision in ("", "bf16"):
        with ExitStack() as stack:
            (call,) = run_inferd(job, stack, precision, env=env if precision else None)
            answers.append([np.asarray(call(index))[0] for index in range(len(job.inputs))])
    return answers


def cosines(exact: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    exact, rounded = exact.astype(np.float64), rounded.astype(np.float64)
    norms = np.linalg.norm(exact, axis=1) * np.linalg.norm(rounded, axis=1)
    return (exact * rounded).sum(1) / norms


def bf16_accuracy(options: Namespace, cores: list[int]) -> str:
    resnet, minilm = (options.zoo / name for name in TRAINED)
    exact, rounded = np.array(both_answers(options, Job(resnet, crops(), cores)))
    agrees = exact.argmax(1) == rounded.argmax(1)
    is_sure = np.exp(exact).max(1) > 0.5 * np.exp(exact).sum(1)
    shares = [f"{np.count_nonzero(some)} of {len(some)}" for some in (agrees, agrees[is_sure])]
    tokens = both_answers(options, Job(minilm, sentences(minilm), cores))
    likeness = cosines(*(np.array([states.mean(0) for states in each]) for each in tokens))

    title = "bf16 against our fp32"
    print_header(title, "Model", "Same top-1", "If over 50%", "Mean cosine", "Least cosine")
    for model, same, values in (
        ("ResNet-50's logits", shares, cosines(exact, rounded)),
        ("MiniLM-L6's embedding", ["", ""], likeness),
    ):
        print_row(model, *same, f"{values.mean():.6f}", f"{values.min():.6f}")
    return f"top-1 {shares[0]}, cosine {likeness.min():.5f}"


def bf16(options: Namespace, cores: list[int], findings: Findings) -> None:
    measure, accuracy = "bf16 against ONNX Runtime's fp32", bf16_accuracy(options, cores)
    if "avx512_bf16" not in options.flags:
        findings.judge(measure, "2x", f"emulated: {accuracy}", None)
        return
    contenders: dict[str, Start] = {
        "bf16": partial(run_inferd, precision="bf16"),
        "onnxruntime": run_onnxruntime,
    }
    jobs = runtimes.jobs_of(options, cores, tolerance=BF16_TOLERANCE)
    _, ratios = runtimes.race(options, "bf16 against fp32: latency in ms", contenders, jobs)
    mean = geometric_mean(ratios["onnxruntime"])
    findings.judge(measure, "2x", f"{mean:.2f}x; {accuracy}", mean >= 2)
