"""What ONNX Runtime's quantizer writes, in each of its forms, gives ONNX Runtime's answers."""

import re
from collections import Counter
from types import SimpleNamespace

import graphs
import numpy as np
import onnx
import pytest
from differential import oracle
from harness import run
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

NETWORK = """(float[N,3,12,12] x) => (float[N,8,5,5] map, float[N,6] logits, float[N,6] y) {
    c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)
    r1 = Relu(c1)
    c2 = Conv<pads=[1,1,1,1], group=4>(r1, w2)
    gate = Sigmoid(c2)
    swish = Mul(c2, gate)
    sum = Add(swish, r1)
    leaky = LeakyRelu<alpha=0.2>(sum)
    mean = AveragePool<kernel_shape=[3,3], strides=[2,2]>(leaky)
    peak = MaxPool<kernel_shape=[3,3], strides=[2,2]>(sum)
    map = Concat<axis=1>(mean, peak)
    pooled = GlobalAveragePool(map)
    features = Reshape(pooled, flat)
    hidden = Gemm<transB=1>(features, w3, b3)
    mixed = MatMul(hidden, w4)
    logits = Where(mask, mixed, hidden)
    y = Softmax(logits)
}"""
SHAPES = {"w1": (4, 3, 3, 3), "b1": 4, "w2": (4, 1, 3, 3), "w3": (6, 8), "b3": 6, "w4": (6, 6)}

U8, I8 = QuantType.QUInt8, QuantType.QInt8
QDQ, QLINEAR = {"quant_format": QuantFormat.QDQ}, {"quant_format": QuantFormat.QOperator}
QLINEAR["extra_options"] = {"ForceQuantizeNoInputCheck": True}

# The options of each form, and operators that it must come to have.
FORMS = {
    "dynamic": ({"weight_type": U8}, "DynamicQuantizeLinear ConvInteger MatMulInteger"),
    "qdq": (QDQ, "QuantizeLinear"),
    "qdq_per_channel": (QDQ | {"per_channel": True, "activation_type": U8}, "QuantizeLinear"),
    "qdq_16_bits": (
        QDQ | {"activation_type": QuantType.QUInt16, "extra_options": {"UseQDQContribOps": True}},
        "QuantizeLinear",
    ),
    "qlinear": (
        QLINEAR | {"activation_type": U8},
        "QLinearConv QLinearSigmoid QLinearMul QLinearAdd QLinearLeakyRelu QLinearAveragePool "
        "QLinearConcat QLinearGlobalAveragePool QGemm QLinearMatMul QLinearWhere QLinearSoftmax",
    ),
    "qlinear_per_channel": (QLINEAR | {"per_channel": True, "activation_type": I8}, "QGemm"),
}


def images(seed):
    return {"x": np.random.default_rng(seed).normal(0, 1, (4, 3, 12, 12)).astype("f")}


def network():
    rng = np.random.default_rng(1)
    weights = {name: rng.normal(0, 0.3, shape).astype("f") for name, shape in SHAPES.items()}
    return graphs.model(NETWORK, flat=np.int64([-1, 8]), mask=np.arange(6) % 2 == 0, **weights)


def quantize(model, path, options):
    """By default weights keep to 7 bits, or ONNX Runtime's own sums saturate on some processors."""
    options = {"reduce_range": True} | options
    if "quant_format" in options:
        samples = map(images, range(3))
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        quantization.quantize_static(model, path, reader, **options)
    else:
        quantization.quantize_dynamic(model, path, **options)
    return onnx.load(path)


def check_answers(server, model, original):
    feeds = images(9)
    actual, exact = server.infer("net", feeds), graphs.reference(original)(feeds)
    for port, expected in zip(model.graph.output, oracle(model, feeds), strict=True):
        # A value halfway between two levels may round either way, so a few differ by one. That
        # must be far less than what quantizing itself changed.
        loss = np.linalg.norm(expected - exact[port.name])
        assert np.linalg.norm(actual[port.name] - expected) < 0.1 * loss, port.name


@pytest.mark.parametrize("form", FORMS)
def test_quantized_network(form, serve, tmp_path):
    options, operators = FORMS[form]
    model = quantize(network(), tmp_path / "net.onnx", options)
    assert {node.op_type for node in model.graph.node} >= set(operators.split())
    check_answers(serve(tmp_path / "net.onnx"), model, network())


def residual_network():
    rng = np.random.default_rng(2)
    shapes = {"w1": (24, 3, 3, 3), "b1": 24, "w2": (24, 24, 3, 3), "w3": (70, 24), "b3": 70}
    shapes["each"] = (24, 1, 5, 5)
    return graphs.model(
        """(float[N,3,12,12] x) => (float[N,70] y) {
            c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)
            peak = MaxPool<kernel_shape=[3,3], strides=[2,2]>(r1)
            depthwise = Conv<pads=[2,2,2,2], group=24>(peak, each)
            c2 = Conv<pads=[1,1,1,1]>(depthwise, w2)  sum = Add(c2, peak)  r2 = Relu(sum)
            mean = GlobalAveragePool(r2)  features = Flatten(mean)
            y = Gemm<transB=1>(features, w3, b3)
        }""",
        **{name: rng.normal(0, 0.1, shape).astype("f") for name, shape in shapes.items()},
    )


# Unoptimized, ONNX Runtime computes a QDQ model in floats, and so is right on all 8 bits.
WHOLE_BYTES = QDQ | {"reduce_range": False}
IN_BYTES = {"int8": 3, "int8-depthwise": 1, "int8-add": 1, "int8-pool": 1}
FAST_FORMS = {
    "qdq": (WHOLE_BYTES | {"per_channel": True}, IN_BYTES),
    "qdq_unsigned": (WHOLE_BYTES | {"activation_type": U8, "weight_type": U8}, IN_BYTES),
    "qdq_as_trained": (WHOLE_BYTES | {"extra_options": {"AddQDQPairToWeight": True}}, IN_BYTES),
    "qlinear": (QLINEAR | {"activation_type": U8, "per_channel": True}, IN_BYTES),
    "dynamic": ({"weight_type": U8}, {"int8": 3, "int8-depthwise": 1}),
}


@pytest.mark.parametrize("form", FAST_FORMS)
def test_quantized_layers_run_on_integer_kernels(form, serve, tmp_path):
    options, expected = FAST_FORMS[form]
    model = quantize(residual_network(), tmp_path / "net.onnx", options)
    server = serve(tmp_path / "net.onnx")
    check_answers(server, model, residual_network())

    kernels = Counter(re.findall(r" on ([\w-]+)\n", run("inspect", tmp_path / "net.onnx").stdout))
    if (
        form.startswith("qdq")
        and 'instruction_set="generic"' in server.get("/metrics").body.decode()
    ):
        expected = {"int8": 0}
    assert {name: kernels[name] for name in expected} == expected
    assert kernels["reference"] == 0
