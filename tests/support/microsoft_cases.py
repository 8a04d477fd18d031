"""Cases for the operators that ONNX Runtime's optimizers and quantizers write."""

import itertools
from dataclasses import replace

import numpy as np
from differential import case, oracle
from onnx import TensorProto

rng = np.random.default_rng(20)
CONSTANT = ["constant"]


def data(*shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def ints(*shape, low=0, high=2, dtype=np.int32):
    return rng.integers(low, high, shape).astype(dtype)


def bytes_of(dtype, *shape):
    """Signed ones have 7 bits, as without VNNI ONNX Runtime's sums saturate on more."""
    return ints(*shape, low=-64, high=64, dtype=dtype) if dtype == np.int8 else codes(*shape)


def codes(*shape):
    return ints(*shape, high=256, dtype=np.uint8)


def scales(*shape):
    return rng.uniform(0.002, 0.01, shape).astype(np.float32)


def ms(op, *inputs, **settings):
    return case(f"com.microsoft.{op}", *inputs, **settings)


def answer(each):
    return oracle(each.model(), each.feeds("fixed"))[0]


def halves(*arrays):
    return [x if x is None or x.dtype != np.float32 else x.astype(np.float16) for x in arrays]


def masks(batch, queries, keys):
    """Every form. Some rows hide their first keys, and one hides all."""
    yield None
    yield ints(batch, low=1, high=keys + 1)
    yield np.concatenate([ints(batch, low=2, high=keys + 1), ints(batch)])
    yield ints(batch, keys, low=-1, high=3)
    yield ints(batch, queries, keys)


def attention():
    x, w, b = data(3, 5, 12), data(12, 24, scale=0.3), data(24)
    # ONNX Runtime's -10000 leaves three digits of the scores in a row that is hidden wholly.
    for mask, one_way in itertools.product(masks(3, 5, 5), [0, 1]):
        yield ms(
            "Attention", x, w, b, mask, num_heads=2, unidirectional=one_way, mask_filter_value=-50.0
        )
    padding = np.int32([[1, 1, 1, 0, 0], [1] * 5, [1, 0, 0, 0, 0]])
    yield ms("Attention", x, w, b, padding, num_heads=4, scale=0.7)
    yield ms("Attention", x, w, b, padding, num_heads=4, mask_filter_value=-3.4028235e38)
    yield ms("Attention", x, w, b, num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    for shape in [(3, 2), (1, 2), (3, 1)]:
        yield ms("Attention", x, w, b, padding, None, data(*shape, 5, 5), num_heads=2)
    for past, length in itertools.product([0, 3], [1, 5]):
        mask = ints(3, past + length, high=5) + np.eye(1, past + length, dtype="i4")
        state = data(2, 3, 2, past, 4)
        yield ms(
            "Attention", x[:, :length], w, b, mask, state, num_heads=2, unidirectional=1, outputs=2
        )
    plain = ms("Attention", *[h.astype(np.float32) for h in halves(x, w, b)], padding, num_heads=2)
    yield ms("Attention", *halves(x, w, b), padding, num_heads=2, expected=halves(answer(plain)))
    yield ms("Attention", x, w, b, ints(3, 1, 5, 5), num_heads=2, refused="mask of rank 4")
    yield ms("Attention", x, w, b, num_heads=2, do_rotary=1, refused="do_rotary")
    yield ms("Attention", x, w, b, num_heads=2, past_present_share_buffer=1, refused="share_buffer")
    yield ms("Attention", x, w, b, num_heads=5, refused="Reshape|reshape|elements")
    yield ms("Attention", x, w, b, num_heads=0, refused="heads")

    for dtype, columns in [(np.int8, ()), (np.uint8, ()), (np.int8, (24,))]:
        given = [codes(3, 5, 12), bytes_of(dtype, 12, 24), b, scales(), scales(*columns), padding]
        zeros = [codes(), bytes_of(dtype, *columns)]
        yield ms("QAttention", *given, *zeros, num_heads=2)
        past = data(2, 3, 2, 2, 4)
        yield ms(
            "QAttention", *given[:5], None, *zeros, past, num_heads=2, unidirectional=1, outputs=2
        )


def multi_head():
    op, q, k, v, b = "MultiHeadAttention", data(2, 4, 8), data(2, 6, 8), data(2, 6, 12), data(28)
    for mask, one_way in itertools.product(masks(2, 4, 6), [0, 1]):
        if mask is None or mask.shape != (4,):
            yield ms(
                op, q, k, v, b, mask, num_heads=2, unidirectional=one_way, mask_filter_value=-50.0
            )
    yield ms(op, q, k, v, None, np.int32([3, 5, 0, 4, 8, 0, 6, 12]), num_heads=2, forms=["fixed"])
    yield ms(op, q, k, v, None, None, data(1, 2, 4, 6), num_heads=2, scale=0.1)
    yield ms(op, q, data(2, 2, 6, 4), data(2, 2, 6, 4), data(24), num_heads=2)
    same, past = [q, data(2, 4, 8), data(2, 4, 8)], [data(2, 2, 3, 4), data(2, 2, 3, 4)]
    yield ms(op, *same, data(24), None, None, *past, num_heads=2, unidirectional=1, outputs=3)
    scored = ms(op, *same, None, ints(2, 7), data(2, 2, 4, 7), *past, num_heads=2, outputs=4)
    typed = scored.model()  # ONNX Runtime cannot tell the type of the scores
    typed.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    yield replace(scored, expected=oracle(typed, scored.feeds("fixed")))
    expected = [answer(ms(op, *same, num_heads=2))]
    packed = np.stack([x.reshape(2, 4, 2, 4) for x in same], 3)
    yield ms(op, packed, num_heads=2, expected=expected)
    yield ms(op, q, packed[:, :, :, 1:], num_heads=2, expected=expected)
    shared = [None, None, None, *past, np.int32([1])]
    yield ms(op, *same, *shared, num_heads=2, refused="past_sequence_length")


def tables(positions, pairs):
    angles = data(positions, pairs)
    return np.cos(angles), np.sin(angles)


def group_query():
    def one(length, room, last_keys, total, *more, packed=False, kv=2, **settings):
        rows = len(last_keys)
        qkv = [data(rows, length, heads * 16) for heads in [4, kv, kv]]
        qkv = [np.concatenate(qkv, 2), None, None] if packed else qkv
        past = [None if room is None else data(rows, kv, room, 16) for _ in range(2)]
        lengths = [np.int32(last_keys), np.int32(total)]
        settings |= {"num_heads": 4, "kv_num_heads": kv, "outputs": 3}
        return ms("GroupQueryAttention", *qkv, *past, *lengths, *more, **settings)

    # A first run, one token more, a cache with room to spare, and several tokens more.
    runs = [(5, None, [4, 4], 5), (5, 0, [4, 4], 5), (1, 4, [4, 2], 5), (1, 9, [3, 6], 7)]
    for run in [*runs, (3, 8, [2], 3), (3, 4, [6], 7)]:
        yield one(*run)
        yield one(*run, *tables(10, 8), packed=True, do_rotary=1, local_window_size=2)
    for run in runs[::2]:
        rows, length = len(run[2]), run[0]
        yield one(*run, kv=4, scale=0.4, softcap=1.5)
        yield one(*run, kv=1, smooth_softmax=1)
        yield one(*run, None, None, None, None, data(4))
        yield one(*run, None, None, None, data(rows, 4, length, 5))
        yield one(*run, None, None, None, data(1, 1, length, 5))
        positions = ints(rows, length, high=10, dtype=np.int64)
        yield one(*run, *tables(10, 8), positions, do_rotary=1, rotary_interleaved=1)
    for run in [(1, 2, [7], 3), (1, 2, [2, 3], 4), (1, 2, [7], 8), (3, None, [3], 4)]:
        yield one(*run, refused="below the number of past and new keys")
    for room in [None, 0]:
        yield one(3, room, [-1, 2], 3, refused="seqlens_k must be 0 or more")
    yield one(1, 4, [4], 5, *tables(10, 8), np.int64([[-1]]), do_rotary=1, refused="negative")
    yield one(3, 4, [1], 7, refused="write index")
    yield one(1, 4, [4], 5, None, None, None, data(1, 1, 1, 4), refused="width of attention_bias")
    uneven = one(1, 4, [4], 5)
    uneven.inputs[4] = uneven.inputs[4][:, :, :3]
    yield replace(uneven, refused="past and new keys")
    short = one(*runs[0])
    short.inputs[1:3] = [x[:, :3] for x in short.inputs[1:3]]
    yield replace(short, refused="cannot be reshaped")
    yield one(*runs[0], kv=3, refused="multiple of kv_num_heads")
    yield one(*runs[0], k_quant_type="PER_TENSOR", refused="k_quant_type")

    for shape, mixed in itertools.product([(2, 3, 32), (2, 2, 3, 16)], [0, 1]):
        for positions in [np.int64([2]), ints(2, 3, high=6, dtype=np.int64)]:
            yield ms("RotaryEmbedding", data(*shape), positions, *tables(6, 8), interleaved=mixed)
        part = {"num_heads": 2, "rotary_embedding_dim": 8, "interleaved": mixed}
        yield ms("RotaryEmbedding", data(*shape), positions, *tables(6, 4), **part)
    yield ms(
        "RotaryEmbedding", data(2, 3, 32), positions, *tables(6, 8), scale=2.0, refused="scale"
    )


def norms():
    x, gamma, beta, bias = data(2, 3, 8), data(8), data(8), data(8)
    for skip in [data(2, 3, 8), data(1, 3, 8), data(3, 8)]:
        yield ms("SkipLayerNormalization", x, skip, gamma)
        yield ms("SkipLayerNormalization", x, skip, gamma, beta, bias, epsilon=0.1)
        yield ms("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, epsilon=0.1)
    yield ms("SkipLayerNormalization", x * 1e-4, x * 1e-4, gamma)
    yield ms("SkipSimplifiedLayerNormalization", x * 1e-4, x * 1e-4, gamma)
    yield case("SimplifiedLayerNormalization", x * 1e-2, gamma, opset=17)
    yield case("SimplifiedLayerNormalization", x, data(3, 8), axis=1, epsilon=0.5, opset=17)
    yield case("SimplifiedLayerNormalization", x, data(3, 8), axis=1, outputs=2, opset=17)
    inverse = 1 / np.sqrt(((x + x) ** 2).mean(-1, keepdims=True))
    expected = [(x + x) * inverse * gamma, inverse * 0, inverse, x + x]
    yield ms("SkipSimplifiedLayerNormalization", x, x, gamma, outputs=4, expected=expected)

    ids, segments, mask = (
        ints(2, 5, high=9),
        ints(2, 5),
        np.int32([[1, 1, 1, 0, 0], [1, 0, 1, 2, 1]]),
    )
    words, places, kinds = data(9, 8), data(7, 8), data(2, 8)
    op = "EmbedLayerNormalization"
    yield ms(op, ids, segments, words, places, kinds, gamma, beta, mask, outputs=3, epsilon=0.1)
    yield ms(op, ids, None, words, places, None, gamma, beta, outputs=2)
    for rows in [1, 2]:
        yield ms(
            op, ids, None, words, places, None, gamma, beta, mask, ints(rows, 5, high=7), outputs=2
        )
    yield ms(op, ids, None, words, places[:4], None, gamma, beta, refused="index 4")
    for dtype in [np.uint8, np.int8]:
        parts = [bytes_of(dtype, *each.shape) for each in [words, places, kinds, gamma, beta]]
        rest = [scales() for _ in parts] + [bytes_of(dtype) for _ in parts]
        yield ms(f"Q{op}", ids, segments, *parts, mask, *rest, outputs=2)

    # ONNX Runtime has these only for GPUs, so standard operators give the answers.
    image, skip = data(2, 3, 3, 8), data(2, 8)

    def grouped(x):
        y = answer(case("GroupNormalization", x.transpose(0, 3, 1, 2), gamma, beta, num_groups=2))
        return y.transpose(0, 2, 3, 1)

    y = grouped(image)
    yield ms(
        "GroupNorm", image, gamma, beta, groups=2, activation=1, expected=[y / (1 + np.exp(-y))]
    )
    total = image + bias + skip[:, None, None]
    settings = {"groups": 2, "activation": 0, "outputs": 2, "expected": [grouped(total), total]}
    yield ms("SkipGroupNorm", image, gamma, beta, skip, bias, **settings)


def layers():
    x, bias, w = data(2, 3, 8), data(8), data(8, 8)
    yield from [ms("Gelu", x), ms("BiasGelu", x, bias), ms("FastGelu", x), ms("FastGelu", x, bias)]
    yield from [ms("QuickGelu", x), ms("QuickGelu", x, alpha=1.0)]
    yield ms("GemmFastGelu", x, w, bias, expected=[answer(ms("FastGelu", x @ w, bias))])
    first, second = np.split(x + bias, 2, -1)
    yield ms("BiasSplitGelu", x, bias, expected=[first * answer(ms("Gelu", second))])
    yield ms("BiasAdd", x, bias, x * 2, expected=[x + bias + x * 2])

    image, filters = data(2, 4, 6, 6), data(8, 2, 3, 3, scale=0.3)
    window = {"group": 2, "pads": [1, 1, 1, 1], "strides": [2, 1]}
    parameters = {"LeakyRelu": [0.3], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
    for name in ["Relu", "Tanh", "Sigmoid", *parameters]:
        more = {"activation_params": parameters[name]} if name in parameters else {}
        yield ms("FusedConv", image, filters, bias, activation=name, **window, **more)
    yield ms("FusedConv", image, filters, bias, data(2, 8, 3, 6), activation="Relu", **window)
    yield ms("FusedConv", image, filters, **window)
    yield ms("FusedConv", image, filters, activation="Clip", **window, refused="activation_params")
    yield ms("FusedConv", image, filters, activation="Cos", **window, refused="Cos")
    last, y = (0, 2, 3, 1), answer(case("Conv", image, filters, bias, **window))
    given = [image.transpose(last), filters.transpose(last), bias]
    yield ms("NhwcConv", *given, **window, expected=[y.transpose(last)])
    yield ms("NhwcMaxPool", codes(2, 6, 5, 3), kernel_shape=[3, 2], strides=[2, 1])
    given = [codes(2, 6, 6, 4), np.float32(2**-6), np.uint8(120), bytes_of(np.int8, 8, 2, 3, 3)]
    given += [np.float32(2**-6), np.int8(0), np.float32(0.25), np.uint8(100)]
    yield ms("QLinearConv", *given, channels_last=1, **window)

    parameters = {"Relu": {}, "Tanh": {}, "Softplus": {}, "LeakyRelu": {"activation_alpha": 0.2}}
    parameters["HardSigmoid"] = {"activation_alpha": 0.3, "activation_beta": 0.4}
    parameters["Selu"] = {"activation_alpha": 1.2, "activation_gamma": 0.9}
    for name, more in parameters.items():
        yield ms("FusedGemm", x[0], w, bias, activation=name, transB=1, alpha=0.5, beta=2.0, **more)
    for flags in itertools.product([0, 1], repeat=3):
        a, b = data(3, 3, 3, 3), data(3, 3, 3, 3)
        settings = dict(zip(["transA", "transB", "transBatchA"], flags, strict=True))
        yield ms("FusedMatMul", a, b, alpha=0.3, transBatchB=flags[0], **settings)
    yield ms("FusedMatMul", data(8), w, transA=1, transB=1)
    yield ms("TransposeMatMul", x, data(5, 8), transB=1)


def byte_weights():
    x, bias = data(2, 3, 20), data(7)
    for dtype, columns in itertools.product([np.int8, np.uint8], [(), (7,)]):
        w, scale, zero = bytes_of(dtype, 20, 7), scales(*columns), bytes_of(dtype, *columns)
        yield ms("DynamicQuantizeMatMul", x, w, scale)
        yield ms("DynamicQuantizeMatMul", x, w, scale, zero, bias)
        yield ms("MatMulIntegerToFloat", codes(2, 3, 20), w, scales(), scale, codes(), zero, bias)
    yield ms("MatMulIntegerToFloat", codes(2, 3, 20), codes(2, 20, 7), scales(), scales())
    operands = [codes(3, 4), scales(), codes(), codes(4, 5), scales(), codes()]
    yield ms("QGemm", *operands, None, scales(), refused="y_zero_point")

    for direction, columns in itertools.product(["forward", "bidirectional"], [(), (24,)]):
        ways = 1 + (direction != "forward")
        w, r = bytes_of(np.int8, ways, 10, 24), bytes_of(np.int8, ways, 6, 24)
        state = [data(ways, 1, 6), data(ways, 1, 6), data(ways, 18)] if columns else [None] * 3
        zero = np.zeros((ways, *columns), np.int8)
        rest = [*state, scales(ways, *columns), zero, scales(ways, *columns), zero]
        settings = {"hidden_size": 6, "direction": direction, "outputs": 3}
        yield ms(
            "DynamicQuantizeLSTM", data(4, 1, 10), w, r, data(ways, 48), None, *rest, **settings
        )


def block_weights():
    sizes = [(1, 64, 40, 32), (5, 96, 7, 16), (20, 300, 70, 128), (3, 40, 17, 32)]
    for bits, (rows, depth, columns, block) in itertools.product([2, 4, 8], sizes):
        blocks = -(-depth // block)
        given = [data(2, rows, depth)[: 1 + (rows > 1)], codes(columns, blocks, block * bits // 8)]
        given.append(scales(columns * blocks))
        settings = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        zeros = codes(columns, -(-blocks * bits // 8))
        yield ms("MatMulNBits", *given, **settings)
        yield ms("MatMulNBits", *given, zeros, None, data(columns), **settings)
        if bits == 4:
            yield ms("MatMulNBits", *given, data(columns * blocks) + 8, **settings)
        if bits > 2:  # ONNX Runtime rounds the input only for weights that are constant
            rounded = ms("MatMulNBits", *given, zeros, accuracy_level=4, **settings)
            yield replace(rounded, expected=oracle(rounded.model("constant", 0), {"x0": given[0]}))
    order = np.arange(depth, dtype=np.int32) // block
    given[1], settings["bits"] = codes(columns, blocks, block // 2), 4
    yield ms("MatMulNBits", *given, None, order, forms=CONSTANT, **settings)
    yield ms("MatMulNBits", *given, None, order[::-1], **settings, refused="g_idx")
    yield ms("MatMulNBits", *given, **settings | {"bits": 3}, refused="bits is 3")
    yield ms("MatMulNBits", *given, **settings | {"bits": 2}, refused="row of weights")
    yield ms("MatMulNBits", *given[:2], given[2][1:], **settings, refused="scales")
    yield ms(
        "MatMulNBits", *given, **settings | {"K": 100}, refused="row of weights|dimension of A"
    )
    widened = [x.astype(y.dtype) for x, y in zip(halves(*given), given, strict=True)]
    expected = halves(answer(ms("MatMulNBits", *widened, **settings)))
    yield ms("MatMulNBits", *halves(*given), **settings, expected=expected)

    for kind, (rows, depth) in itertools.product([0, 1], [(1, 64), (12, 64), (2, 21)]):
        given = [data(rows, depth), codes(-(-depth * 19 // 2)), scales(-(-depth * 19 // 32)) * 100]
        settings = {"K": depth, "N": 19, "block_size": 32, "quant_type": kind}
        yield ms("MatMulBnb4", *given, **settings, forms=CONSTANT)

    op, indices = "GatherBlockQuantized", ints(2, 3, low=-5, high=5, dtype=np.int64)
    for bits in [4, 8]:
        table = [codes(5, 64 * bits // 8), indices, scales(5, 4)]
        yield ms(op, *table, bits=bits, block_size=16)
        yield ms(op, *table, codes(5, 4 * bits // 8), bits=bits, block_size=16)
        cube = [codes(5, 2, 32 * bits // 8), indices, scales(5, 2, 2)]
        yield ms(op, *cube, bits=bits, block_size=16, quantize_axis=2)
    yield ms(op, table[0], indices + 10, table[2], bits=8, block_size=16, refused="index")


FAMILIES = [attention, multi_head, group_query, norms, layers, byte_weights, block_weights]
CASES = [each for family in FAMILIES for each in family()]
