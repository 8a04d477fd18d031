"""Real models for the tests and the benchmark, each exported as its users would export it.

An export is a folder with `model.onnx` and sample inputs in `sample*.npz`. It is made once, and
then kept. `python -m tests.zoo FOLDER [NAME...]` makes some, or all.
"""

import importlib
import shutil
from pathlib import Path

import numpy as np

Tensors = dict[str, np.ndarray]

# Each name is a function in the module that it is listed under. These are exported twice: by
# PyTorch's default exporter, and as NAME_torchscript by the older one.
BY_BOTH_EXPORTERS = {
    "vision": "resnet18 resnet50 mobilenet_v2 efficientnet_b0 mobilenet_v3 convnext_tiny ssdlite "
    "swin densenet shufflenet squeezenet regnet googlenet mobilevit deeplab unet faster_rcnn",
    "language": "gpt2 llama t5_encoder roberta wav2vec2",
    "pretrained": "vit detr distilbert whisper_encoder",
    "sequence": "lstm gru",
}
BY_ONE_EXPORTER = {
    "vision": "resnet18_batchnorm mobilenet_v4 lraspp regnet_y_800mf ghostnet levit hrnet",
    "pretrained": "microsoft_resnet50 minilm",
    "compressed": "resnet18_qdq resnet50_qdq resnet18_qlinear resnet18_fp16 minilm_dynamic_int8 "
    "mobilenet_v2_qdq",
    "optimized": "minilm_o2 minilm_4bit minilm_4bit_int8",
    "tf2onnx_exports": "keras_cnn keras_cnn_saved_model keras_cnn_frozen keras_masked_lstm "
    "keras_mobilenet_nhwc keras_mobilenet_nchw keras_resnet50 keras_lstm",
}

# In these, one value that rounds the other way spreads. On the QDQ and the dynamic model, ONNX
# Runtime differs from itself by 0.01 (MobileNetV2: 0.03) and 0.1 when its optimizer is turned off.
# It computes the fp16 model in fp32, where the file asks for a rounding after each node.
ROUNDED = {
    "resnet18_qdq": 0.02,
    "resnet50_qdq": 0.02,
    "mobilenet_v2_qdq": 0.06,
    "resnet18_qlinear": 0.02,
    "minilm_dynamic_int8": 0.2,
    "minilm_4bit_int8": 0.05,
    "resnet18_fp16": 0.002,
}

MODULES = {
    name + suffix: module
    for table, suffixes in ((BY_BOTH_EXPORTERS, ("", "_torchscript")), (BY_ONE_EXPORTER, ("",)))
    for module, names in table.items()
    for name in names.split()
    for suffix in suffixes
}


def export(zoo: Path, name: str) -> Path:
    """Returns the model's folder, which is made first if it is missing."""
    folder = zoo / name
    if not folder.exists():
        # A folder under its final name is always whole.
        partial = zoo / f".{name}"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        module = importlib.import_module(f"{__name__}.{MODULES[name]}")
        inputs = getattr(module, name.removesuffix("_torchscript"))(partial)
        for index, tensors in enumerate(inputs):
            np.savez(partial / f"sample{index}.npz", **tensors)
        partial.rename(folder)
    return folder


def samples(folder: Path) -> list[Tensors]:
    return [dict(np.load(path)) for path in sorted(folder.glob("sample*.npz"))]


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The L2 norm of the difference, as a share of the expected one."""
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def tolerance(name: str) -> float:
    """The relative error that a model is allowed against ONNX Runtime."""
    return ROUNDED.get(name, 1e-4)
