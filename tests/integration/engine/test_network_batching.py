"""Which network operators are shown to keep the rows of a batch apart."""

import json
import re

import graphs
import numpy as np
import pytest
from harness import run

rng = np.random.default_rng(7)

# Constants that the graphs name; any other name, such as w_2_3, is floats of that shape.
CONSTANTS = {
    "doubling": np.float32([1, 1, 2, 2]),
    "two_scales": np.float32([2, 2]),
    "flip_rows": np.float32([1, 0, 0, 0, 0, 1, 1, 1]),
    "crop": np.float32([0, 0, 0.2, 0.2, 1, 1, 0.8, 0.8]),
    "size": np.int64([8, 8]),
    "one": np.int64([1]),
    "four": np.int64(4),
    "step": np.float32(0.1),
    "zero": np.uint8(128),
    "bytes": np.ones((3, 3, 1, 1), np.uint8),
    "byte_matrix": np.ones((4, 2), np.uint8),
}

IMAGE, TOKENS, HEADS = "float[N,3,4,4] x", "float[N,T,8] x", "float[N,4,T,8] x"
STEPS = "t = Transpose<perm=[1,0,2]>(x) "
ROWS = " y = Transpose<perm=[1,0,2]>(h)"
CROP = 'Resize<coordinate_transformation_mode="tf_crop_and_resize">'
QUANTIZE = "q = QuantizeLinear(x, step, zero) "

APART = [
    (IMAGE, "y = Conv(x, w_2_3_3_3)"),
    ("float[N,3,H,W] x", "y = ConvTranspose<strides=[2,2]>(x, w_3_2_3_3)"),
    (IMAGE + ", float[N,2,4,4] d", "y = DeformConv(x, w_2_3_1_1, d)"),
    (IMAGE, "y = MaxPool<kernel_shape=[2,2]>(x)"),
    (IMAGE, "y = LpPool<kernel_shape=[2,2]>(x)"),
    (IMAGE, "y = GlobalAveragePool(x)"),
    (TOKENS, "y = MatMul(x, w_8_3)"),
    (TOKENS, "y = MatMul(x, w_8)"),
    (IMAGE, "y = MatMul(w_5_4, x)"),
    (IMAGE, "y = MatMul(x, x)"),
    ("float[N,4] x", "t = Gemm<transB=1>(w_3_4, x) y = Transpose(t)"),
    (TOKENS, 'y = Einsum<equation="btd,dhk->bhtk">(x, w_8_2_3)'),
    (HEADS, 'y = Einsum<equation="...id,...jd->...ij">(x, x)'),
    (IMAGE, "y = Det(x)"),
    (IMAGE, "y = Softmax<axis=1>(x)"),
    (TOKENS, "y = LayerNormalization(x, w_8, w_8)"),
    (TOKENS, "y = RMSNormalization(x, w_8)"),
    (IMAGE, "y = BatchNormalization(x, w_3, w_3, w_3, w_3)"),
    ("float[N,4,H,W] x", "y = GroupNormalization<num_groups=2>(x, w_4, w_4)"),
    ("float[N,4,H,W] x", "y = InstanceNormalization(x, w_4, w_4)"),
    ("float[N,4,H,W] x", "y = LRN<size=3>(x)"),
    (IMAGE + ", int64[N,4,4] k", 'y = SoftmaxCrossEntropyLoss<reduction="none">(x, k)'),
    (IMAGE, 'y = Resize<mode="linear">(x, , doubling)'),
    (IMAGE, "y = Resize<axes=[2,3]>(x, , two_scales)"),
    (IMAGE, "s = Shape<end=2>(x) z = Concat<axis=0>(s, size) y = Resize(x, , , z)"),
    (IMAGE, f"y = {CROP}(x, crop, doubling)"),
    (IMAGE + ", float[N,2,2,2] g", "y = GridSample(x, g)"),
    ("float[N,2,3] x", "s = Shape<end=2>(x) z = Concat<axis=0>(s, size) y = AffineGrid(x, z)"),
    (TOKENS, STEPS + "a, h = LSTM(t, w_1_8_8, w_1_8_2)" + ROWS),
    (TOKENS + ", int32[N] n", STEPS + "a, h = GRU(t, w_1_6_8, w_1_6_2, , n)" + ROWS),
    (TOKENS + ", float[N,1,2] h", "y = RNN<layout=1>(x, w_1_2_8, w_1_2_2, , , h)"),
    (TOKENS, "y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x)"),
    (HEADS + ", float[N,2,S,8] k, bool[N,1,1,S] m", "y = Attention(x, k, k, m)"),
    (HEADS + ", int64[N] n", "y = Attention(x, x, x, , , , n)"),
    (HEADS + ", int64[N,T] p", "y = RotaryEmbedding(x, w_9_4, w_9_4, p)"),
    (TOKENS, 'y, s = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(x,x,x)'),
    ("float[N,3,T] x", "y, s = CausalConvWithState(x, w_3_1_2)"),
    (IMAGE, QUANTIZE + "y = DequantizeLinear(q, w_3)"),
    (IMAGE, QUANTIZE + "y = QLinearConv(q, step, zero, bytes, step, zero, step, zero)"),
    (IMAGE, QUANTIZE + "y = MatMulInteger(q, byte_matrix, zero)"),
    ("float[N,T,1] x", "y = DFT(x)"),
    ("float[N,T,1] x", "y = STFT(x, four, w_8)"),
]

# In each, the last node is the one that mixes rows.
MIXED = [
    (IMAGE, "y = Conv(x, x)"),
    (IMAGE, "m, y = MaxPool<kernel_shape=[2,2]>(x)"),
    ("float[N,4] x", "y = Gemm<transA=1>(x, x)"),
    ("float[N,4] x", "y = Gemm<transB=1>(x, x)"),
    (TOKENS, 'y = Einsum<equation="atd,btd->ab">(x, x)'),
    (IMAGE, "y = Softmax<axis=0>(x)"),
    (IMAGE, "y = LogSoftmax<axis=-4>(x)"),
    (IMAGE, "y = LayerNormalization<axis=0>(x, w_4)"),
    (IMAGE, "y = LpNormalization<axis=0>(x)"),
    (IMAGE, "y = MeanVarianceNormalization(x)"),
    (IMAGE, "y, m, v = BatchNormalization<training_mode=1>(x, w_3, w_3, w_3, w_3)"),
    (IMAGE + ", int64[N,4,4] k", "y = NegativeLogLikelihoodLoss(x, k)"),
    (IMAGE, "y = Resize<axes=[0,1]>(x, , two_scales)"),
    (IMAGE, f"y = {CROP}(x, flip_rows, doubling)"),
    (IMAGE + ", float[N,4] r, int64[N] i", "y = RoiAlign(x, r, i)"),
    ("float[N,5,4] b, float[N,1,5] s", "y = NonMaxSuppression(b, s, one)"),
    (TOKENS, "y = LSTM(x, w_1_8_8, w_1_8_2)"),
    (TOKENS, STEPS + "y = RNN(t, w_1_2_8, w_1_2_2, , , w_1_1_2)"),
    (IMAGE, "y, s, z = DynamicQuantizeLinear(x)"),
    ("float[N,T,1] x", "a = Sub(four, four) y = DFT(x, , a)"),
]


def batching_of(inputs, body, folder):
    """The output has no declared type, so that all is known by inference."""
    constants = {}
    for name in re.findall(r"\w+", body):
        if name in CONSTANTS:
            constants[name] = CONSTANTS[name]
        elif name.startswith("w_"):
            constants[name] = rng.uniform(0.1, 1, [*map(int, name.split("_")[1:])]).astype("f")
    model = graphs.model(f"({inputs}) => (y) {{ {body} }}", opset=27, **constants)
    path = graphs.save(folder, "net", model)
    return json.loads(run("inspect", "--json", path).stdout)["batching"]


@pytest.mark.parametrize(("inputs", "body"), APART)
def test_rows_are_kept_apart(inputs, body, tmp_path):
    batching = batching_of(inputs, body, tmp_path)
    assert batching["mode"] == "merged", batching["reason"]


@pytest.mark.parametrize(("inputs", "body"), MIXED)
def test_the_node_that_mixes_rows_is_named(inputs, body, tmp_path):
    batching = batching_of(inputs, body, tmp_path)
    assert batching["mode"] != "merged"
    assert re.search(r"node 'make_[ym]' .* not shown to keep rows apart", batching["reason"])
