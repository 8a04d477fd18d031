"""Small ONNX models for tests, written in ONNX's own text syntax."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def model(graph, opset=17, **weights):
    """model("(float[N,2] x) => (float[N,2] y) { y = Mul(x, w) }", w=np.float32([2, 3]))"""
    parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {graph}')
    for name, value in weights.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for node in parsed.graph.node:
        node.name = node.name or f"make_{node.output[0]}"
    return parsed


def save(repository, name, proto, version=1, config=None, labels=None):
    """Writes NAME/VERSION/model.onnx from a model or bytes, and returns the model's folder."""
    folder = Path(repository) / name
    (folder / str(version)).mkdir(parents=True, exist_ok=True)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config, indent=2))
    if labels is not None:
        (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels), "utf-8")
    data = proto if isinstance(proto, bytes) else proto.SerializeToString()
    (folder / str(version) / "model.onnx").write_bytes(data)
    return folder


def reference(proto):
    """ONNX Runtime's answer, as a function from arrays by name to arrays by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # That one gives a MaxPool the zeros of any Pad, which changes the answer.
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, disabled_optimizers=["Pad_Fusion"]
    )
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def scale(factor):
    """y = factor * x, for rows of any width."""
    return model("(float[N,W] x) => (float[N,W] y) { y = Mul(x, k) }", k=np.float32(factor))


def mlp(*widths, seed=0):
    """Dense layers from x to y, with Relu between them."""
    random = np.random.default_rng(seed)
    lines, weights, value = [], {}, "x"
    for i, (width_in, width_out) in enumerate(zip(widths, widths[1:], strict=False)):
        weights[f"w{i}"] = random.normal(0, width_in**-0.5, (width_in, width_out)).astype("f")
        weights[f"b{i}"] = random.normal(0, 0.1, width_out).astype("f")
        is_last = i == len(widths) - 2
        lines.append(f"{'y' if is_last else f'h{i}'} = Gemm({value}, w{i}, b{i})")
        if not is_last:
            value = f"r{i}"
            lines.append(f"{value} = Relu(h{i})")
    signature = f"(float[N,{widths[0]}] x) => (float[N,{widths[-1]}] y)"
    return model(f"{signature} {{ {' '.join(lines)} }}", **weights)
