"""Opset 29's operators on packed data and groups, against ONNX's own evaluator."""

import itertools

import numpy as np
import pytest
from differential import case, trial_server, trials  # noqa: F401
from microsoft_cases import codes, data, ints
from onnx import TensorProto

pytest.importorskip("onnx", "1.24", reason="opset 29 came with onnx 1.24")

FORMATS = "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq4_nl iq4_xs mxfp4"


def new(op, *inputs, **settings):
    return case(op, *inputs, opset=29, **settings)


def packing():
    forms = [{"bits": 1}, {"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 5}]
    forms.append({"radix": 200, "group_size": 8})
    for form, words, axis in itertools.product(
        forms, [TensorProto.UINT8, TensorProto.UINT32], [0, -1]
    ):
        x = ints(11, 2, 13, high=form.get("radix") or 1 << form["bits"], dtype=np.uint8)
        packed = new("Pack", x, axis=axis, output_type=words, **form)
        yield packed
        yield new(
            "Unpack", *packed.answer, np.int64(x.shape[axis]), axis=axis, expected=[x], **form
        )
    yield new("Pack", np.uint8([8]), bits=3, refused="a code")
    yield new("Pack", np.uint8([1]), bits=3, radix=3, refused="either bits")
    yield new("Pack", np.uint8([1]), radix=256, group_size=8, refused="does not fit")
    yield new("Unpack", np.uint8([243]), np.int64(5), radix=3, group_size=5, refused="no group")
    yield new("Unpack", np.uint8([1]), np.int64(3), bits=4, refused="take 2 words")


def blocks():
    from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

    for name in (f"gguf:{each}" for each in FORMATS.split()):
        elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
        x = codes(6 * size)
        yield new("DequantizePacked", x, format=name, shape=[2, 3 * elements], forms=["fixed"])
    yield new("DequantizePacked", x, format="gguf:iq1_s", shape=[256], refused="iq1_s")
    yield new("DequantizePacked", x, format="gguf:q4_0", shape=[32], refused="18")
    yield new("DequantizePacked", codes(18), shape=[32], refused="format")


def others():
    x, w, groups = data(5, 6), data(3, 6, 4), ints(5, 2, high=3)
    yield new("GroupedMatMul", x, w, groups, data(3, 4))
    yield new("GroupedMatMul", x, data(3, 4, 6), groups, transB=1)
    yield new("GroupedMatMul", x, w, groups - 3, refused="index")
    for dtype in [np.int8, np.uint8, np.float16]:
        given = [codes(3, 4).astype(dtype), ints(3, 9, high=3), codes(3, 9).astype(dtype)]
        yield new("ScatterElements", *given, axis=1, reduction="mean")


@pytest.mark.parametrize("trial", trials([*packing(), *blocks(), *others()]), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)
