"""Optimized and 4-bit files get the kernels, batches and packs of the plain ones."""

import json

import graphs
import numpy as np
import pytest
from differential import oracle
from harness import in_parallel, run
from microsoft_cases import codes, data, ints, scales
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from optimized_graphs import ENCODERS, LOW_BITS, model
from text_requests import embed, sentences, tensors_of
from tiny_tokenizers import write_tokenizer

INPUTS = ["input_ids", "attention_mask"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("optimized")


@pytest.fixture(scope="module")
def tokenizer(root):
    keys = {"batching": {"max_wait_us": 20000}, "text": {"pooling": "mean"}}
    for name, proto in ENCODERS.items():
        (root / name).mkdir()
        (root / name / "model.onnx").write_bytes(proto.SerializeToString())
        (root / name / "config.json").write_text(json.dumps({"model_type": "toy", "inferd": keys}))
        tokenizer = write_tokenizer(root / name, max_tokens=128)
    return tokenizer


@pytest.fixture(scope="module")
def server(root, tokenizer, serve_for_module):
    for name, proto in LOW_BITS.items():
        graphs.save(root, name, proto)
    return serve_for_module(root)


@pytest.mark.parametrize("name", ENCODERS)
def test_texts_are_packed_for_fused_attention(root, server, tokenizer, name):
    report = run("inspect", root / name).stdout
    assert "= FusedAttention(" in report and "Softmax" not in report
    assert "Requests are merged" in report and "packed with no padding" in report
    requests = [sentences(counts, seed) for seed, counts in enumerate([[1], [0, 9], [40, 2, 17]])]
    replies = in_parallel(lambda texts: embed(server, name, texts), requests)
    for text, vector in zip(sum(requests, []), np.concatenate(replies), strict=True):
        (tokens,) = oracle(ENCODERS[name], tensors_of(tokenizer, text, INPUTS))
        assert_allclose(vector, tokens[0].mean(0), 1e-4, 1e-4)


@pytest.mark.parametrize("name", ENCODERS)
def test_padded_rows(server, name):
    mask = np.int64([[1] * 6, [1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0]])
    tensors = {"input_ids": codes(3, 6).astype(np.int64), "attention_mask": mask}
    actual, (expected,) = server.infer(name, tensors), oracle(ENCODERS[name], tensors)
    assert np.isfinite(actual["last_hidden_state"]).all()
    assert_allclose(actual["last_hidden_state"][mask == 1], expected[mask == 1], 1e-4, 1e-4)


def test_sums_and_activations_join_their_layers(root, server):
    report = run("inspect", root / "bert").stdout
    assert "= MatMul+Gelu(" in report
    assert "= Add(" not in report.partition("= FusedAttention(")[2]


@pytest.mark.parametrize("name", LOW_BITS)
def test_integers_of_four_bits(root, server, name):
    tensors = {"x": data(3, 64), "rows": np.int64([6, 0, -2])}
    assert_allclose(
        server.infer(name, tensors)["y"], oracle(LOW_BITS[name], tensors)[0], 1e-4, 1e-5
    )
    if name.endswith("-INT4-True"):
        report = run("inspect", root / name).stdout
        assert ("= LowBit" in report) != name.startswith("odd")
        assert "= Add(" not in report and "= Relu(" not in report


@pytest.mark.parametrize(
    ("layers", "weights"),
    [
        (
            """h = ms.MatMulNBits<K=1024, N=1024, block_size=32>(x, w, s)
            y = ms.MatMulNBits<K=1024, N=1024, block_size=32>(h, w, s)""",
            codes(1024, 32, 16),
        ),
        (
            """f = DequantizeLinear<axis=1, block_size=32>(w, s)
            h = Gemm<transB=1>(x, f)  y = Gemm<transB=1>(h, f)""",
            ints(1024, 1024, low=-8, high=8, dtype=np.int8),
        ),
    ],
    ids=["MatMulNBits", "DequantizeLinear"],
)
def test_four_bits_stay_packed_and_shared(tmp_path, layers, weights):
    """Half a byte for each weight, and an eighth for the scales."""
    graph = f"(float[N,1024] x) => (float[N,1024] y) {{ {layers} }}"
    report = run("inspect", graphs.save(tmp_path, "m", model(graph, w=weights, s=scales(1024, 32))))
    assert "0.7 MB of weights" in report.stdout
    assert report.stdout.count("on low-bit-matmul") == 2


def test_four_bits_are_refused_where_they_would_be_taken_for_eight(tmp_path):
    proto = LOW_BITS["whole-INT4-True"].__deepcopy__()
    proto.graph.node.insert(0, model("() => (r) { r = QuantizeLinear(x, s, z) }").graph.node[0])
    result = run("inspect", graphs.save(tmp_path, "m", proto), status=1)
    assert "INT4 is not supported" in result.stdout + result.stderr


def test_a_layout_of_one_processor_is_refused(tmp_path):
    proto = model("(float[1,8,4,4] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    result = run("inspect", graphs.save(tmp_path, "m", proto), status=1)
    assert "use the original file" in result.stdout + result.stderr


@pytest.mark.parametrize(("name", "low"), [("INT2", -2), ("UINT2", 0)])
def test_integers_of_two_bits(tmp_path, serve, name, low):
    pytest.importorskip("onnx", "1.20", reason="these types came with onnx 1.20")
    levels, x = ints(5, 3, low=low, high=low + 4, dtype=np.int8), data(2, 5)
    graph = "(float[N,5] x) => (float[N,3] y) { f = DequantizeLinear(w, s)  y = MatMul(x, f) }"
    typed = levels.astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))
    server = serve(graphs.save(tmp_path, "m", model(graph, w=typed, s=np.float32(0.5))))
    assert_allclose(server.infer("m", {"x": x})["y"], x @ levels * 0.5, 1e-5, 1e-6)
