"""The parts on photos: the time from a JPEG to a tensor, and what `fast_decode` does to answers."""

import io
import json
import re
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from PIL import Image

from tests.bench import timing
from tests.bench.contenders import start_inferd, with_config
from tests.bench.precision import PHOTOS
from tests.bench.report import Findings, print_header, print_row
from tests.bench.startup import peak_megabytes
from tests.support import graphs, harness

CLASSIFIER = "microsoft_resnet50"
CROPS_OF_EACH = 10
LEAST_SIDE = 512  # a smaller JPEG is not shrunk on its way to 256

Convert = Callable[[bytes], tuple[float, Any]]


def as_jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def twelve_megapixels() -> bytes:
    """The photos side by side, since an enlarged one would have no detail, and decode too fast."""
    pair = np.hstack([np.asarray(Image.open(path)) for path in PHOTOS])
    return as_jpeg(Image.fromarray(np.tile(pair, (8, 4, 1))[:3000, :4000]))


def by_pillow(is_draft: bool) -> Convert:
    from torchvision.models import ResNet18_Weights

    transform = ResNet18_Weights.IMAGENET1K_V1.transforms()

    def convert(photo: bytes) -> tuple[float, Any]:
        start = time.perf_counter()
        image = Image.open(io.BytesIO(photo))
        if is_draft:
            image.draft("RGB", (256, 256))
        tensor = transform(image.convert("RGB"))
        return 1000 * (time.perf_counter() - start), tensor

    return convert


def by_inferd(server: harness.Server, photo: bytes, verb: str = "predict") -> tuple[float, Any]:
    """Its time is the `decode` stage of its Server-Timing header: from bytes to a tensor."""
    reply = server.post(f"/v1/models/photo:{verb}", photo)
    (decode_ms,) = re.findall(r"decode;dur=([\d.]+)", reply.headers["Server-Timing"])
    return float(decode_ms), reply


def race(
    options: Namespace, cores: list[int], photos: list[bytes], is_fast: bool
) -> tuple[dict[str, np.ndarray], float]:
    """Both contenders' times, and the megabytes by which the photos raise the server's peak."""

    def turn(convert: Convert) -> float:
        return median(mean(convert(photo)[0] for photo in photos) for _ in range(3))

    model = graphs.model("(float[N,3,224,224] x) => (float[N,3,1,1] y) {y = GlobalMaxPool(x)}")
    config = {"image": {"preset": "imagenet", "fast_decode": is_fast}}
    pillow = by_pillow(is_fast)
    with (
        tempfile.TemporaryDirectory() as scratch,
        start_inferd(graphs.save(scratch, "photo", model, config=config), cores) as server,
    ):
        status = Path(f"/proc/{server.process.pid}/status")
        (before_mb,) = peak_megabytes(status.read_text())
        turns = {"inferd": partial(turn, partial(by_inferd, server))}
        times = timing.interleave({**turns, "Pillow": partial(turn, pillow)}, options.rounds)
        (after_mb,) = peak_megabytes(status.read_text())
        for photo in photos:
            ours = np.array(by_inferd(server, photo, "preprocess")[1].json()["inputs"]["x"])
            if abs(ours[0] - pillow(photo)[1].numpy()).max() > 1e-5:
                sys.exit("inferd's tensor differs from torchvision's")
    return times, after_mb - before_mb


def jpeg(options: Namespace, cores: list[int], findings: Findings) -> None:
    small, large = [path.read_bytes() for path in PHOTOS], [twelve_megapixels()]
    title = "A JPEG to a tensor, beside Pillow with torchvision: ms, 1 core"
    print_header(title, "Image", "inferd", "Pillow", "vs Pillow", "inferd, MB")
    for name, photos, is_fast, peer, target in [
        ("640x427", small, False, "Pillow", 1.6),
        ("4000x3000", large, False, "Pillow", 1.8),
        ("4000x3000, fast_decode", large, True, "Pillow's draft mode", 1),
    ]:
        times, megabytes = race(options, cores, photos, is_fast)
        ratio = timing.speedup(times["inferd"], times["Pillow"])
        print_row(name, *map(timing.summary, times.values()), f"{ratio:.2f}x", f"{megabytes:.1f}")
        findings.at_least(f"A JPEG of {name} to the same tensor, against {peer}", target, ratio)
        if photos is large and not is_fast:
            measure = f"Memory for a JPEG of {name}, with the file itself"
            findings.judge(measure, "under 10 MB", f"{megabytes:.1f} MB", megabytes < 10)


def crops(folder: Path) -> Iterator[bytes]:
    """Parts of each large photo, of any size and place, with its pixels as they are."""
    random = np.random.default_rng(0)
    for path in sorted(folder.rglob("*.jpg")):
        photo = Image.open(path).convert("RGB")
        for _ in range(CROPS_OF_EACH if min(photo.size) > LEAST_SIDE else 0):
            share = random.uniform(LEAST_SIDE / min(photo.size), 1)
            width, height = (round(side * share) for side in photo.size)
            left, top = random.integers(np.subtract(photo.size, (width, height)) + 1)
            yield as_jpeg(photo.crop((left, top, left + width, top + height)))


def probabilities(server: harness.Server, photo: bytes) -> np.ndarray:
    reply = server.post(f"/v1/models/{CLASSIFIER}:predict", photo)
    logits = np.array(reply.json()["predictions"][0])
    shares = np.exp(logits - logits.max())
    return np.asarray(shares / shares.sum())


def fast_decode(options: Namespace, cores: list[int], _: Findings) -> None:
    folder = options.zoo / CLASSIFIER
    block = json.loads((folder / "config.json").read_text())["image"]
    with ExitStack() as stack:
        configs = ({"image": {**block, "fast_decode": is_fast}} for is_fast in (False, True))
        twins = [with_config(folder, config, stack) for config in configs]
        servers = [stack.enter_context(start_inferd(twin, cores)) for twin in twins]
        answers = np.array(
            [[probabilities(server, crop) for server in servers] for crop in crops(options.photos)]
        )
    if not answers.size:
        print(f"\nSkipped fast_decode: {options.photos} has no large JPEG; see --photos")
        return
    best = answers[:, 0].argmax(1)
    exact, fast = answers[np.arange(len(best)), :, best].T
    agrees, shift = answers[:, 1].argmax(1) == best, abs(fast - exact)
    title = "ResNet-50 with fast_decode: the top class, and how far its probability moves"
    print_header(title, "Crops", "Count", "The same", "Mean", "Most")
    for name, chosen in {"All": exact > 0, "Over 50% sure": exact > 0.5}.items():
        if chosen.any():
            moves = (f"{figure(shift[chosen]):.3f}" for figure in (np.mean, np.max))
            print_row(name, str(chosen.sum()), f"{agrees[chosen].mean():.1%}", *moves)
