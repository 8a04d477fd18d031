"""Turns a .keras file, or a SavedModel or frozen graph that inferd cannot read, into ONNX.

Inputs and outputs keep their names. The result is run beside TensorFlow on made-up inputs, and is
written only if the two agree.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf

OPSET = 17
TOLERANCE = 1e-4

Tensors = dict[str, np.ndarray]


@dataclass
class Source:
    """A TensorFlow model: what tf2onnx must be told of it, and how TensorFlow runs it."""

    arguments: list[str]
    run: Callable[[Tensors], Tensors]


def open_saved_model(path: Path, signature: str) -> Source:
    model = tf.saved_model.load(path)
    if signature not in model.signatures:
        sys.exit(f"{path} has no signature {signature}; it has: {', '.join(model.signatures)}")

    def run(inputs: Tensors) -> Tensors:
        outputs = model.signatures[signature](**{k: tf.constant(v) for k, v in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    return Source(["--saved-model", str(path), "--signature_def", signature], run)


def open_keras(path: Path, scratch: Path) -> Source:
    """Goes through a SavedModel of our own, as Keras's would call the outputs output_0, ..."""
    model = keras.saving.load_model(path, compile=False)
    specs = [tf.TensorSpec(port.shape, port.dtype, port.name) for port in model.inputs]
    names = getattr(model, "output_names", [model.layers[-1].name])

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(keras.tree.pack_sequence_as(model.input, inputs), training=False)
        return outputs if isinstance(outputs, dict) else by_name(keras.tree.flatten(outputs))

    def by_name(outputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        return dict(zip(names, outputs, strict=True))

    if isinstance(model, keras.Sequential):
        model = keras.Model(model.inputs[0], model.outputs[0])
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, specs)
    archive.write_out(str(scratch), verbose=False)
    return open_saved_model(scratch, "serving_default")


def open_frozen_graph(path: Path, outputs: list[str] | None) -> Source:
    """Without `outputs`, they are the nodes that no other node reads."""
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    nodes = graph.get_operations()
    inputs = [node.name for node in nodes if node.type == "Placeholder"]
    names = outputs or [
        node.name
        for node in nodes
        if node.inputs and node.outputs and not any(out.consumers() for out in node.outputs)
    ]

    def tensor(name: str) -> str:
        return name if ":" in name else f"{name}:0"

    def run(feed: Tensors) -> Tensors:
        with tf.compat.v1.Session(graph=graph) as session:
            return session.run(
                {name: tensor(name) for name in names}, {tensor(k): v for k, v in feed.items()}
            )

    arguments = ["--graphdef", str(path)]
    for side, ports in (("inputs", inputs), ("outputs", names)):
        arguments += [f"--{side}", ",".join(map(tensor, ports))]
        arguments += [f"--rename-{side}", ",".join(ports)]
    return Source(arguments, run)


def made_up_inputs(session: onnxruntime.InferenceSession, rows: int, length: int) -> Tensors:
    """Floats from 0 to 1. Integers are 0 or 1, which are safe as indices."""
    random = np.random.default_rng(rows)
    inputs = {}
    for port in session.get_inputs():
        name = port.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if name == "float" else name)
        shape = [
            size if isinstance(size, int) else length if axis else rows
            for axis, size in enumerate(port.shape)
        ]
        values = random.random(shape)
        inputs[port.name] = np.asarray(values if dtype.kind == "f" else values.round(), dtype)
    return inputs


def check(source: Source, path: Path, length: int) -> None:
    session = onnxruntime.InferenceSession(path)
    for rows in (1, 3):
        inputs = made_up_inputs(session, rows, length)
        for name, expected in source.run(inputs).items():
            (actual,) = session.run([name], inputs)
            if actual.shape != expected.shape:
                sys.exit(f"{name} has shape {actual.shape}, and {expected.shape} in TensorFlow")
            exact = expected.astype(np.float64)
            error = np.linalg.norm(actual - exact) / (np.linalg.norm(exact) or 1)
            report = f"{name} {list(actual.shape)}: relative error {error:.1e} against TensorFlow"
            if not error <= TOLERANCE:
                sys.exit(f"{report}, which is over {TOLERANCE}; nothing was written")
            print(report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a SavedModel's folder, a .pb or a .keras file")
    parser.add_argument("folder", type=Path, help="where to write, such as models/NAME/1")
    parser.add_argument("--signature", default="serving_default", help="of a SavedModel")
    parser.add_argument("--outputs", nargs="+", metavar="NODE", help="of a frozen graph")
    parser.add_argument("--length", type=int, default=64, help="of free axes in the check")
    options = parser.parse_args()
    if not options.source.exists():
        parser.error(f"{options.source} does not exist")

    with tempfile.TemporaryDirectory() as scratch:
        if options.source.is_dir():
            source = open_saved_model(options.source, options.signature)
        elif options.source.name == "saved_model.pb":
            source = open_saved_model(options.source.parent, options.signature)
        elif options.source.suffix == ".keras":
            source = open_keras(options.source, Path(scratch, "saved_model"))
        else:
            source = open_frozen_graph(options.source, options.outputs)

        converted = Path(scratch, "model.onnx")
        command = [sys.executable, "-m", "tf2onnx.convert", "--opset", str(OPSET)]
        if subprocess.run([*command, *source.arguments, "--output", converted]).returncode:
            sys.exit(f"tf2onnx could not convert {options.source}")
        check(source, converted, options.length)
        options.folder.mkdir(parents=True, exist_ok=True)
        print("Wrote", shutil.copyfile(converted, options.folder / converted.name))


if __name__ == "__main__":
    main()
