"""Small networks of ONNX Runtime's operators, laid out as its tools write them."""

import re

import graphs
import numpy as np
import onnx
from microsoft_cases import codes, data, ints, scales, tables
from onnx import TensorProto, helper


def model(graph, **weights):
    """`ms.` stands for the domain. Only the weights that are named are kept."""
    used = {name: x for name, x in weights.items() if re.search(rf"\b{name}\b", graph)}
    proto = graphs.model(graph.replace("ms.", "com.microsoft."), opset=21, **used)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    proto.ir_version = 10
    return proto


def encoder(body):
    """From `ids` and `mask`, which are INT32, to `y`."""
    return model(
        f"""(int64[N,T] input_ids, int64[N,T] attention_mask)
        => (float[N,T,32] last_hidden_state) {{
        ids = Cast<to=6>(input_ids)  mask = Cast<to=6>(attention_mask)
        {body}  last_hidden_state = Identity(y) }}""",
        **WEIGHTS,
    )


WEIGHTS = {
    "words": data(1000, 32),
    "places": data(130, 32),
    "gamma": data(32),
    "beta": data(32),
    "qkv": data(32, 96, scale=0.2),
    "qkv_bias": data(96),
    "dense": data(32, 32, scale=0.2),
    "narrow": data(32, 16, scale=0.2),
    "nibbles": codes(32, 2, 8),
    "steps": scales(64) * 5,
    "table": codes(1000, 16),
    "table_steps": scales(1000, 2) * 20,
    **dict(zip(["cosines", "sines"], tables(130, 8), strict=True)),
    "one": np.array([1], np.int64),
    "less": np.int32(1),
    "first": np.array([0], np.int64),
    "second": np.int64(1),
}
EMBEDDED = 'x, lengths = ms.EmbedLayerNormalization(ids, "", words, places, "", gamma, beta, mask)'

ENCODERS = {
    "bert": encoder(
        f"""{EMBEDDED}  a = ms.Attention<num_heads=4>(x, qkv, qkv_bias, lengths)
        b = MatMul(a, dense)  c = ms.SkipLayerNormalization(b, x, gamma, beta, beta)
        d = MatMul(c, dense)  y = ms.BiasGelu(d, gamma)"""
    ),
    # The quantizer's INT4 forms need opset 21, and so ONNX's version converter.
    "converted": encoder(
        f"""{EMBEDDED}  q = MatMul(x, dense)  k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)
        shape = Shape(s)  flat = Flatten<axis=2>(s)  p = Softmax(flat)  w = Reshape(p, shape)
        y = MatMul(w, x)"""
    ),
    "causal": encoder(
        f"{EMBEDDED}  y = ms.Attention<num_heads=2, unidirectional=1>(x, qkv, qkv_bias, mask)"
    ),
    "rotated": encoder(
        """x = Gather(words, ids)  v = MatMul(x, dense)
        q = ms.RotaryEmbedding(v, first, cosines, sines)
        k = ms.RotaryEmbedding(x, first, cosines, sines)
        y = ms.MultiHeadAttention<num_heads=2>(q, k, v, "", mask)"""
    ),
    "grouped": encoder(
        """x = ms.GatherBlockQuantized<block_size=16>(table, ids, table_steps)
        count = ReduceSum(mask, one)  last = Sub(count, less)
        shape = Shape(mask)  length = Gather(shape, second)  total = Cast<to=6>(length)
        q = ms.MatMulNBits<K=32, N=32, block_size=16>(x, nibbles, steps)  k = MatMul(x, narrow)
        a, keys, values = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
            q, k, k, "", "", last, total, cosines, sines)
        y = ms.SkipSimplifiedLayerNormalization(a, x, gamma)"""
    ),
}


def with_low_bits(body, kind, shape, scale_shape, has_zeros=True):
    """`w` and its zero points `z` are of a type that NumPy lacks, and `s` are the scales."""
    signature = "(float[N,64] x, int64[N] rows) => (float[N,M] y)"
    body = body if has_zeros else body.replace(", z)", ")")
    proto = model(f"{signature} {{ {body} }}", s=scales(*scale_shape), b=data(48))
    low = -8 if kind == TensorProto.INT4 else 0
    for name, dims in [("w", shape), ("z", scale_shape)][: 1 + has_zeros]:
        levels = ints(*dims, low=low, high=low + 16, dtype=np.int8)
        typed = levels.astype(helper.tensor_dtype_to_np_dtype(kind))
        proto.graph.initializer.append(onnx.numpy_helper.from_array(typed, name))
    return proto


def dequantized(attributes, rest):
    return f"f = DequantizeLinear<{attributes}>(w, s, z)  {rest}"


DENSE = "p = MatMul(x, f)  q = Add(p, b)  y = Relu(q)"
GATHERED = "y = ms.GatherBlockQuantized<block_size=16, quantize_axis={}>(w, rows, s, z)"
LAYOUTS = {
    "blocks": (dequantized("axis=0, block_size=16", DENSE), (64, 48), (4, 48)),
    "long_blocks": (dequantized("axis=0, block_size=48", DENSE), (64, 48), (2, 48)),
    "columns": (dequantized("axis=1", DENSE), (64, 48), (48,)),
    "whole": (dequantized("axis=1", DENSE), (64, 48), ()),
    "gemm": (
        dequantized("axis=1, block_size=32", "y = Gemm<transB=1>(x, f, b)"),
        (48, 64),
        (48, 2),
    ),
    "table": (GATHERED.format(1), (7, 41), (7, 3)),
    # These two are not kept packed.
    "odd_table": (GATHERED.format(0), (20, 5), (2, 5)),
    "odd_blocks": (dequantized("axis=1, block_size=16", DENSE), (64, 48), (64, 3)),
}
LOW_BITS = {
    f"{name}-{TensorProto.DataType.Name(kind)}-{has_zeros}": with_low_bits(
        body, kind, shapes[0], shapes[1], has_zeros
    )
    for name, (body, *shapes) in LAYOUTS.items()
    for kind in [TensorProto.INT4, TensorProto.UINT4]
    for has_zeros in [False, True]
}


def random_nodes():
    """For the fuzzer, as ONNX's node tests have none of these."""
    for node in [
        "RandomNormal<shape=[2,3], seed=1.0>()",
        "RandomUniformLike<high=2.0>(x)",
        "Multinomial<sample_size=3>(x)",
    ]:
        yield model(f"(float[N,4] x) => (y) {{ y = {node} }}")
