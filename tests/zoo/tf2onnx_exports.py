"""Keras models, converted by the command that the manual gives to TensorFlow's users."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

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


def keras_lstm(folder: Path) -> list[Tensors]:
    """tf2onnx would leave Keras 3's loops as they are, so the ONNX file is written here."""
    save("lstm", folder / "source")
    save("lstm", folder / "weights.npz")
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        lstm (float[N,T,128] steps) => (float[N,T,256] output_0) <int64[1] one = {1}> {
            x = Transpose<perm=[1,0,2]>(steps)
            a = LSTM<hidden_size=256>(x, w0, w1, w2)  b = Squeeze(a, one)
            c = LSTM<hidden_size=256>(b, w3, w4, w5)  d = Squeeze(c, one)
            output_0 = Transpose<perm=[1,0,2]>(d) }""")
    for index, weight in enumerate(np.load(folder / "weights.npz").values()):
        i, f, c, o = np.split(weight.T, 4)
        second_bias = [np.zeros_like(weight)] if weight.ndim == 1 else []
        joined = np.concatenate([i, o, f, c, *second_bias])[None]
        model.graph.initializer.append(onnx.numpy_helper.from_array(joined, f"w{index}"))
    onnx.save(model, folder / "model.onnx")
    random = np.random.default_rng(0)
    return [{"steps": random.standard_normal((*n, 128), np.float32)} for n in ((1, 64), (5, 9))]


def application(folder: Path, model: str) -> list[Tensors]:
    convert(folder, model, "source")
    random = np.random.default_rng(0)
    return [{"image": random.random((rows, 224, 224, 3), np.float32)} for rows in (1, 5)]


def keras_resnet50(folder: Path) -> list[Tensors]:
    return application(folder, "resnet50")


def keras_mobilenet_nhwc(folder: Path) -> list[Tensors]:
    return application(folder, "mobilenet")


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
