"""What operators become, and how that fares through the passes."""

import graphs
import numpy as np
import pytest
from pass_cases import steps

HEADS, TOKENS = "float[N,2,S,8] x", "float[N,S,16] x"


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        (HEADS, "Attention<is_causal=1>(x, x, x)"),
        (HEADS, "Attention<left_window_size=2>(x, x, x)"),
        (HEADS + ", bool[N,1,1,S] m", "Attention(x, x, x, m)"),
        (HEADS + ", int64[N] n", "Attention<is_causal=1>(x, x, x, , , , n)"),
        (
            TOKENS + ", float[N,1,1,S] m",
            "Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(x, x, x, m)",
        ),
    ],
)
def test_masked_attention_is_fused(tmp_path, inputs, node):
    proto = graphs.model(f"({inputs}) => (float[] y) {{ y = {node} }}", 25)
    found = steps(graphs.save(tmp_path, "m", proto))
    assert found["FusedAttention"] == 1 and not found["Softmax"]


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
def test_a_pooling_between_convolutions_may_overhang(tmp_path, serve, pool):
    random = np.random.default_rng(0)
    proto = graphs.model(
        f"""(float[N,8,H,W] x) => (float[N,8,A,B] y) {{ a = Conv(x, k)
            b = {pool}kernel_shape=[3,3], strides=[2,2]>(a)  y = Conv(b, k) }}""",
        k=random.normal(size=(8, 8, 1, 1)).astype("f"),
    )
    server = serve(graphs.save(tmp_path, "m", proto))
    for size in [(2, 2), (2, 9), (7, 2), (4, 4)]:
        x = {"x": random.normal(size=(2, 8, *size)).astype("f")}
        expected = graphs.reference(proto)(x)["y"]
        np.testing.assert_allclose(server.infer("m", x)["y"], expected, 1e-4, 1e-4)
