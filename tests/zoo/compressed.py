"""Other models of the zoo, quantized or narrowed by ONNX Runtime's tools."""

from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests import zoo
from tests.zoo import Tensors


def quantize_statically(folder: Path, name: str, form: quantization.QuantFormat) -> list[Tensors]:
    source = zoo.export(folder.parent, name)
    samples = zoo.samples(source)
    remaining = iter(samples)
    quantization.quantize_static(
        source / "model.onnx",
        folder / "model.onnx",
        SimpleNamespace(get_next=lambda: next(remaining, None)),
        quant_format=form,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        # Without VNNI, ONNX Runtime's sums saturate on weights of all 8 bits.
        reduce_range=True,
    )
    return samples


def resnet18_qdq(folder: Path) -> list[Tensors]:
    return quantize_statically(folder, "resnet18_torchscript", quantization.QuantFormat.QDQ)


def resnet50_qdq(folder: Path) -> list[Tensors]:
    return quantize_statically(folder, "resnet50_torchscript", quantization.QuantFormat.QDQ)


def mobilenet_v2_qdq(folder: Path) -> list[Tensors]:
    return quantize_statically(folder, "mobilenet_v2_torchscript", quantization.QuantFormat.QDQ)


def resnet18_qlinear(folder: Path) -> list[Tensors]:
    return quantize_statically(folder, "resnet18_torchscript", quantization.QuantFormat.QOperator)


def minilm_dynamic_int8(folder: Path) -> list[Tensors]:
    source = zoo.export(folder.parent, "minilm")
    quantization.quantize_dynamic(source / "model.onnx", folder / "model.onnx", reduce_range=True)
    return zoo.samples(source)


def resnet18_fp16(folder: Path) -> list[Tensors]:
    source = zoo.export(folder.parent, "resnet18_torchscript")
    model = convert_float_to_float16(onnx.load(source / "model.onnx"), keep_io_types=True)
    onnx.save(model, folder / "model.onnx")
    return zoo.samples(source)
