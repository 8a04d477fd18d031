"""What ONNX Runtime's optimizers and quantizers make of a file. Each tool writes one file."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import matmul_bnb4_quantizer as bnb4
from onnxruntime.quantization import matmul_nbits_quantizer as n_bits
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions

from tests import zoo
from tests.zoo import Tensors

Tool = Callable[[Path, Path], None]


def save_session(source: Path, target: Path, level: str = "EXTENDED") -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(
        onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}"
    )
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def fuse(
    source: Path, target: Path, kind: str = "bert", level: int = 2, fp16: bool = False, **flags: Any
) -> None:
    """The transformer optimizer. Optimum's O2 to O4 call it so, with embeddings left unfused."""
    options = FusionOptions(kind)
    vars(options).update(flags)
    model = optimizer.optimize_model(
        str(source), kind, optimization_options=options, opt_level=level
    )
    if fp16:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(target))


def to_int8(source: Path, target: Path, **settings: Any) -> None:
    """Without VNNI, ONNX Runtime's sums saturate on weights of all 8 bits."""
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        source, target, reduce_range=True, extra_options=options, **settings
    )


def to_blocks(source: Path, target: Path, opset: int = 0, **settings: Any) -> None:
    """INT4 tensors need opset 21, which the quantizer claims but does not convert to."""
    model = onnx.load(source)
    if opset:
        model = onnx.version_converter.convert_version(model, opset)
        model.ir_version = 10
    config = n_bits.DefaultWeightOnlyQuantConfig(**{"block_size": 32, **settings})
    quantizer = n_bits.MatMulNBitsQuantizer(model, algo_config=config)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def to_nf4(source: Path, target: Path) -> None:
    quantizer = bnb4.MatMulBnb4Quantizer(onnx.load(source), bnb4.MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def minilm_by(tool: Tool, folder: Path) -> list[Tensors]:
    source = zoo.export(folder.parent, "minilm")
    tool(source / "model.onnx", folder / "model.onnx")
    shutil.copy(source / "tokenizer.json", folder)
    return zoo.samples(source)


WITH_TABLES: dict[str, Any] = {"opset": 21, "op_types_to_quantize": ("MatMul", "Gather")}

minilm_o2 = partial(minilm_by, fuse)
minilm_4bit = partial(minilm_by, partial(to_blocks, is_symmetric=True, **WITH_TABLES))
minilm_4bit_int8 = partial(
    minilm_by, partial(to_blocks, is_symmetric=True, accuracy_level=4, **WITH_TABLES)
)
