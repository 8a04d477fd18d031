"""Making image files, sending them, and reading them as Pillow does."""

import io
import struct
import zlib

import numpy as np
from harness import ROOT
from PIL import Image, ImageOps

PNGSUITE = ROOT.parent / "shared" / "pngsuite"
FILTERS = ["nearest", "bilinear", "bicubic", "lanczos"]

FREE = "uint8[N,H,W,3]"


def send(server, model, file):
    return server.post(f"/v1/models/{model}:preprocess", file)


def tensor(server, model, file):
    reply = send(server, model, file)
    assert reply.status == 200, reply.body
    return np.array(reply.json()["inputs"]["x"])


def noise(height, width, channels=3):
    """The hardest case for a resampler, since every filter overshoots on it."""
    random = np.random.default_rng([height, width])
    return Image.fromarray(random.integers(0, 256, (height, width, channels), np.uint8))


def encode(image, format="PNG", orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def upright(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def assert_same(actual, image):
    np.testing.assert_array_equal(actual, np.asarray(image)[None].astype(int), strict=True)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
