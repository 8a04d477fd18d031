"""Keras models, converted by the command that the manual gives to TensorFlow's users."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tests import zoo
from tests.zoo import Tensors

ROOT = Path(__file__).parents[2]
CONVERTER = ROOT / "models/convert_tensorflow.py"

# TensorFlow has a virtual environment of its own, which the Makefile puts inside this one.
PYTHON = Path(sys.prefix) / "from_tensorflow/bin/python"


def save(model: str, path: Path) -> None:
    command: list[str | Path] = [PYTHON, "-m", "tests.zoo.keras_sources", model, path.resolve()]
    subprocess.run(command, check=True, cwd=ROOT)


def convert(folder: Path, model: str, source: str) -> None:
    save(model, folder / source)
    converter = [PYTHON, CONVERTER, folder / source, folder]
    subprocess.run(converter, check=True)


def classifier(folder: Path, source: str) -> list[Tensors]:
    convert(folder, "convolutional", source)
    random = np.random.default_rng(0)
    return [{"image": random.random((rows, 128, 128, 3), np.float32)} for rows in (1, 5)]


def keras_cnn(folder: Path) -> list[Tensors]:
    return classifier(folder, "source.keras")


def keras_cnn_saved_model(folder: Path) -> list[Tensors]:
    return classifier(folder, "source")


def keras_cnn_frozen(folder: Path) -> list[Tensors]:
    return classifier(folder, "source.pb")


def keras_masked_lstm(folder: Path) -> list[Tensors]:
    convert(folder, "masked_lstm", "source.keras")
    masked = [[1, 2, 0, 0], [0, 0, 1, 2], [0, 0, 0, 0]]
    batches = [*([row] for row in masked), masked, [[5, 0, 7, 9, 99, 3, 0], [8, 1, 1, 4, 2, 6, 7]]]
    return [{"tokens": np.array(rows, np.int32)} for rows in batches]


def keras_mobilenet_nhwc(folder: Path) -> list[Tensors]:
    convert(folder, "mobilenet", "source")
    random = np.random.default_rng(0)
    return [{"image": random.random((rows, 224, 224, 3), np.float32)} for rows in (1, 5)]


def keras_mobilenet_nchw(folder: Path) -> list[Tensors]:
    """The same weights, for which tf2onnx is asked to put the channels first."""
    twin = zoo.export(folder.parent, "keras_mobilenet_nhwc")
    command: list[str | Path] = [
        PYTHON,
        "-m",
        "tf2onnx.convert",
        "--saved-model",
        twin / "source",
        "--opset",
        "17",
    ]
    command += ["--inputs-as-nchw", "image", "--output", folder / "model.onnx"]
    subprocess.run(command, check=True)
    return [{"image": s["image"].transpose(0, 3, 1, 2).copy()} for s in zoo.samples(twin)]
