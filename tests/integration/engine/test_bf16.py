"""`precision: bf16` rounds the operands of products, and nothing else."""

import graphs
import numpy as np
import pytest
from differential import BFLOAT16
from harness import run

EMULATED = {"INFERD_EMULATE": "1"}
RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.normal(0, 1, shape).astype("f") for shape in ((2, 8, 9, 8), (8, 8, 3, 3), 8))
LAYERS = {
    "conv": ("s = Conv<pads=[1,1,1,1]>(x, w, b)  y = Relu(s)", W),
    "matmul": ("p = MatMul(x, w)  s = Add(p, b)  y = Tanh(s)", W[:, :, 0, 0].copy()),
}


def layer(name, change=lambda w: w):
    body, w = LAYERS[name]
    signature = "(float[N,8,9,8] x) => (float[N,8,9,8] y)"
    return graphs.model(f"{signature} {{ {body} }}", w=change(w), b=B)


def rounded(array):
    return array.astype(BFLOAT16).astype("f")


def save(folder, name):
    return graphs.save(folder, "net", layer(name), config={"precision": "bf16"})


@pytest.mark.parametrize("name", LAYERS)
def test_operands_are_rounded_and_sums_are_not(name, serve, tmp_path):
    folder = save(tmp_path, name)
    actual = serve(folder, env=EMULATED).infer("net", {"x": X})["y"]
    expected = graphs.reference(layer(name, rounded))({"x": rounded(X)})["y"]
    np.testing.assert_allclose(actual, expected, atol=2e-5)
    assert " on bf16" in run("inspect", folder, env=EMULATED).stdout


def test_without_the_instruction_it_warns_and_keeps_fp32(serve, tmp_path):
    server = serve(save(tmp_path, "conv"), env={"INFERD_ISA": "generic", "INFERD_EMULATE": ""})
    assert "runs in fp32, as bf16 needs a CPU with AVX512_BF16" in server.log
    expected = graphs.reference(layer("conv"))({"x": X})["y"]
    np.testing.assert_allclose(server.infer("net", {"x": X})["y"], expected, atol=2e-4)
