"""Each numeric operator against TensorFlow's own, as ordinary code would reach it.

A case is an expression. Its names are those of INPUTS, whose first axis is free. It must merge
requests, unless it is listed under MIXED.
"""

import re

import harness
import numpy as np
import pytest
import saved
import tensorflow as tf
from saved import ROWS, Free, Input, bools, check, floats, ints


def corners(random, shape):
    low = random.uniform(-0.1, 0.7, [*shape[:-1], 2])
    return np.concatenate([low, low + random.uniform(0.1, 0.5, low.shape)], -1)


INPUTS = {
    "x": floats(ROWS, 4, 6),
    "y": floats(ROWS, 4, 6),
    "m": floats(ROWS, 5),
    "unit": floats(ROWS, 4, 6, low=0.05, high=0.95),
    "d": floats(ROWS, 4, 6, dtype=np.float64),
    "s": floats(ROWS, Free((5, 9)), 6),
    "i": ints(ROWS, 4, 6, low=-9, high=10),
    "j": ints(ROWS, 4, 6, low=1, high=4),
    "k": ints(ROWS, 3, high=4, dtype=np.int64),
    "p": bools(ROWS, 4, 6),
    "q": bools(ROWS, 4, 6),
    "image": floats(ROWS, 10, 13, 4),
    "free": floats(ROWS, Free((9, 14)), Free((12, 7)), 4),
    "pixels": ints(ROWS, 10, 13, 3, high=256, dtype=np.uint8),
    "volume": floats(ROWS, 5, 6, 7, 4),
    "sound": floats(ROWS, 200),
    "boxes": Input((ROWS, 40, 3, 4), np.float32, corners),
    "scores": floats(ROWS, 40, 3, low=0, high=1),
}


def w(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def each(names, pattern):
    return ["[" + ", ".join(pattern.replace("$", name) for name in names.split()) + "]"]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def grid(pattern, *choices):
    cases = [pattern]
    for options in choices:
        cases = [case.replace("$", str(option), 1) for case in cases for option in options]
    return cases


PADDINGS = ["'SAME'", "'VALID'"]
KERNELS = "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic"

MERGED = [
    *each("abs atan asinh ceil cos cosh erf erfc exp expm1 floor negative", "math.$(x)"),
    *each("rint round sigmoid sign sin sinh softplus square tan tanh reciprocal", "math.$(x)"),
    *each("acos asin atanh log log1p lgamma rsqrt sqrt", "math.$(unit)"),
    *each("elu selu relu relu6 leaky_relu softsign softmax log_softmax silu gelu", "nn.$(4 * x)"),
    *each("is_nan is_inf is_finite", "math.$(math.log(tf.round(x)))"),
    *each("add subtract multiply divide maximum minimum squared_difference atan2", "math.$(x, y)"),
    *each("floordiv floormod truediv", "math.$(x, y), math.$(i, j + 1), math.$(i, -1 - j)"),
    *each("Div Mod TruncateDiv TruncateMod", "raw.$(x=i, y=j + 1), raw.$(x=x, y=y)"),
    *each("divide_no_nan multiply_no_nan", "math.$(x, tf.round(y))"),
    *each("xdivy xlogy xlog1py", "math.$(tf.round(x), tf.round(unit))"),
    *each("equal not_equal less less_equal greater greater_equal", "math.$(i, j)"),
    *each("logical_and logical_or logical_xor", "math.$(p, q)"),
    *each("bitwise_and bitwise_or bitwise_xor left_shift right_shift", "tf.bitwise.$(i, j)"),
    *each("int32 int64 bool float64 int8 float16", "tf.cast(9 * x, tf.$)"),
    *each("sum mean max min prod", "math.reduce_$(x, 1), math.reduce_$(i, [-1, 1], True)"),
    *each("logsumexp std variance euclidean_norm", "math.reduce_$(s, 1)"),
    *each("any all", "math.reduce_$(p, -1)"),
    *each("argmax argmin", "math.$(i, 1), math.$(x, -1, tf.int32), math.$(p, 2)"),
    *each("cumsum cumprod", "math.$(x, 1), math.$(i, -1, True, True)"),
    *lines("""
    math.acosh(1 + unit), tf.pow(unit, x), x**2, tf.pow(i, j), tf.round(i), tf.bitwise.invert(i)
    tf.round(tf.cast(i, tf.float32) / 2), tf.add_n([i, j, i]), nn.gelu(x, True), nn.leaky_relu(x, 3)
    d * d + math.erfc(d), tf.reduce_mean(d, 1), d @ tf.cast(w(6, 2), d.dtype)
    tf.clip_by_value(x, -1, 0.5), tf.clip_by_value(x, y, 1.0), tf.maximum(0.5, tf.minimum(x, 0.2))
    raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=1.0), tf.clip_by_norm(x, 1, [1])
    raw.ApproximateEqual(x=x, y=y, tolerance=1.0), tf.debugging.check_numerics(x, "x")
    tf.bitcast(x, tf.int32), tf.where(p, x, 0.0), v1.where(m[:, 0] > 0, x, y), v1.where(p, x, y)
    tf.reduce_sum(x, []), nn.l2_normalize(x, -1), tf.norm(x, axis=1), nn.moments(s, [1])
    math.top_k(i, 3), math.top_k(x, 2, index_type=tf.int64), tf.sort(x, 1), tf.argsort(x)
    raw.Bucketize(input=x, boundaries=[-1, 0, 1.5]), raw.Bucketize(input=i, boundaries=[0, 2, 2.5])
    tf.searchsorted(tf.sort(i[:, 0]), j[:, 1]), tf.searchsorted(tf.sort(i[:, 0]), j[:, 1], "right")
    tf.reshape(x, [-1, 24]), tf.reshape(s, [tf.shape(s)[0], -1]), tf.reshape(s, tf.shape(s))
    tf.reshape(2 * tf.reshape(s, [-1, 6]), tf.shape(s)), tf.squeeze(x[:, :1], 1), x[:, None]
    tf.reshape(s, [tf.size(s) // tf.reduce_prod(tf.shape(s)[1:]), -1]), tf.expand_dims(x, -1)
    tf.transpose(x, [0, 2, 1]), tf.tile(x, [1, 2, 3]), tf.repeat(s, 2, 1)
    tf.zeros_like(s), tf.ones_like(i), tf.fill(tf.shape(s), 2.5), tf.zeros([tf.shape(x)[0], 3])
    tf.broadcast_to(m[:, None, :1], tf.shape(s)), tf.tile(w(1, 2), [tf.shape(x)[0], 1])
    s + tf.cast(tf.range(tf.shape(s)[1]), s.dtype)[:, None], x + tf.linspace(0.0, 1.0, 6)
    x * raw.LinSpace(start=1.0, stop=3.0, num=6), x + tf.range(0.5, 2, 0.25)
    tf.one_hot(i, 5), tf.one_hot(k, 3, 7, -1, axis=1), tf.sequence_mask(k, 5)
    x[:, 1], x[:, -1, ::2], x[..., 1:-1], x[:, None, ..., None, 2], x[:, ::-1, 4:0:-2]
    x[:, 9:], x[:, -9:9], x[:, -9::-1], x[:, 9:-9:-1], x[:, 2:2], s[:, -7::-1], s[:, -1], s[:, 1::2]
    s[:, : tf.shape(s)[1] // 2], s[:, tf.shape(s)[1] - 1], s[:, :: 6 - tf.shape(s)[1]]
    tf.slice(x, [0, 1, 2], [-1, 2, -1]), tf.slice(s, [0, 1, 0], [tf.shape(s)[0], 3, 6])
    tf.concat([x, s, y], 1), tf.stack([x, y], -1), tf.unstack(x, axis=1), tf.split(x, 3, -1)
    tf.split(x, [1, -1, 2], 2), tf.split(s, [2, -1], 1), tf.split(x, 1, 1), tf.stack([x], 1)
    tf.pad(s, [[0, 0], [1, 2], [0, 3]]), tf.pad(i, [[0, 0], [1, 2], [3, 0]], constant_values=7)
    tf.pad(s, [[0, 0], [0, 12 - tf.shape(s)[1]], [0, 0]])
    [tf.pad(s, [[0, 0], [3, 2], [0, 4]], mode) for mode in ("REFLECT", "SYMMETRIC")]
    tf.reverse(s, [1, -1]), tf.roll(s, [2, -7], [1, 2]), tf.reverse_sequence(x, k[:, 0], 2, 0)
    tf.gather(w(4, 3), k), tf.gather(x, [3, 0], axis=-1), tf.gather(x, 2, axis=1)
    tf.gather(x, k, batch_dims=1), tf.gather(x, k, axis=2, batch_dims=1)
    tf.gather(x, j, None, 2, 2)
    tf.gather_nd(w(4, 4, 2), k[:, :2])
    raw.GatherV2(params=x, indices=k[:, 0], axis=1, batch_dims=1)
    raw.DenseBincount(input=j[:, 0], size=3, weights=x[:, 0])
    [raw.DenseBincount(input=j[:, 0], size=3, weights=w(0), binary_output=b) for b in (False, True)]
    m @ w(5, 3), tf.matmul(m, w(3, 5), transpose_b=True), x @ w(6, 2)
    tf.matmul(x, y, adjoint_a=True)
    tf.tensordot(s, w(6, 3), 1), tf.tensordot(x, w(4, 6, 2), 2), tf.linalg.matvec(x, y[:, 0])
    tf.einsum("bij,bkj->bki", x, s), tf.einsum("...j,jkl->...kl", s, w(6, 2, 3))
    tf.einsum("bij->bj", x)
    tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, 1, 2), tf.linalg.det(x[..., :4])
    tf.linalg.diag(m), tf.linalg.diag_part(x), tf.linalg.set_diag(x, y[..., 0]), x * tf.eye(4, 6)
    nn.bias_add(image, w(4)), nn.lrn(image, 1, 2.0, 0.3, 0.75), nn.lrn(image)
    v1.nn.fused_batch_norm(image, w(4), w(4), w(4), w(4) ** 2, is_training=False)[0]
    nn.conv2d(image, w(3, 3, 4, 2), 1, [[0, 0], [1, 2], [0, 3], [0, 0]])
    nn.conv2d(image, w(3, 3, 2, 6), 1, "SAME"), nn.conv1d(s, w(3, 6, 2), 2, "SAME")
    nn.conv2d(free, w(3, 2, 4, 5), 1, "SAME", dilations=[2, 3])
    nn.separable_conv2d(image, w(3, 3, 4, 2), w(1, 1, 8, 3), [1] * 4, "SAME", dilations=[2, 2])
    nn.conv3d(volume, w(2, 3, 3, 4, 2), [1, 1, 2, 2, 1], "SAME")
    nn.convolution(volume, w(2, 2, 3, 4, 2), padding="SAME", dilations=2)
    nn.conv3d_transpose(volume, w(2, 3, 3, 2, 4), [tf.shape(volume)[0], 9, 12, 13, 2], 2)
    nn.conv1d_transpose(x, w(3, 2, 6), [tf.shape(x)[0], 8, 2], 2)
    nn.max_pool3d(volume, 2, 2, "SAME"), nn.avg_pool3d(volume, 3, 2, "SAME")
    nn.max_pool1d(s, 2, 2, "SAME")
    raw.MaxPoolV2(input=image, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="SAME")
    nn.max_pool2d(image, 3, 2, [[0, 0], [1, 1], [0, 2], [0, 0]])
    nn.pool(image, [2, 2], "MAX", dilations=[2, 3])
    nn.softmax_cross_entropy_with_logits(unit, x), tf.tensordot(s, w(6, 3), tf.constant([[2], [0]]))
    nn.sparse_softmax_cross_entropy_with_logits(k[:, 0], m)
    tf.image.rgb_to_hsv(tf.round(3 * unit[..., :3])), tf.image.rgb_to_hsv(x[..., :3])
    tf.image.hsv_to_rgb(unit[..., :3]), tf.linalg.cross(x[..., :3], y[..., 3:])
    math.in_top_k(j[:, 0, 0] * 3 - 4, tf.round(m), 2), math.in_top_k(k[:, 0], m, 3)
    tf.linalg.diag_part(x, k=3), tf.linalg.diag_part(x, k=-1)
    nn.depth_to_space(free, 2), nn.space_to_depth(image[:, :, 1:], 2)
    tf.image.adjust_contrast(image, 1.7), tf.image.per_image_standardization(free)
    tf.image.convert_image_dtype(pixels, tf.float32), tf.image.rgb_to_grayscale(pixels)
    tf.image.central_crop(free, 0.7), tf.image.flip_left_right(free), tf.image.rot90(image)
    tf.image.resize_with_crop_or_pad(free, 10, 10)
    tf.image.resize_with_pad(free, 16, 11)
    tf.image.resize(pixels, [7, 20]), tf.image.resize(pixels, [20, 39], "nearest")
    tf.image.resize(free, 2 * tf.shape(free)[1:3], "nearest"), tf.image.sobel_edges(image)
    tf.image.combined_non_max_suppression(boxes, scores, 5, 12, 0.3, 0.4)
    tf.image.combined_non_max_suppression(boxes[:, :, :1], scores, 4, 20, 0.1, 0.8, True, False)
    quant.fake_quant_with_min_max_args(x), quant.fake_quant_with_min_max_args(x, -0.3, 1.1, 4, True)
    quant.fake_quant_with_min_max_vars(x, 0.2, 1.5, 5)
    quant.fake_quant_with_min_max_vars(x, 0.0, 0.0)
    quant.fake_quant_with_min_max_vars_per_channel(x, -abs(w(6)), 1 + abs(w(6)))
    quant.quantize_and_dequantize_v2(x, -1.0, 1.5, num_bits=4, range_given=True)
    quant.quantize_and_dequantize_v2(x, -0.5, 1.5, False, 5, True, "HALF_UP")
    tf.abs(tf.signal.rfft(sound, [256])), tf.signal.irfft(tf.signal.rfft(sound))
    math.real(tf.signal.fft(tf.complex(x, y))), math.imag(tf.signal.ifft(tf.complex(x, y)))
    tf.abs(tf.signal.stft(sound, 50, 20)), math.angle(tf.complex(x, y))
    tf.signal.frame(sound, 30, 12, pad_end=True)
    """),
    *grid("nn.conv2d($, w(3, 4, 4, 5), $, $)", ["image", "free"], [1, [2, 3]], PADDINGS),
    *grid("nn.depthwise_conv2d(free, w(3, 3, 4, $), [1, 2, 2, 1], $)", [1, 3], PADDINGS),
    *grid("nn.atrous_conv2d($, w(3, 2, 4, 5), 3, $)", ["image", "free"], PADDINGS),
    *grid("nn.convolution($, w(3, 6, 2), padding='SAME', dilations=2)", ["x", "s"]),
    *grid("nn.$_pool2d(free, [3, 2], [2, 3], $)", ["max", "avg"], PADDINGS),
    *grid(
        "nn.conv2d_transpose(image, w($, 2, 4), [tf.shape(image)[0], $, 2], 2, 'SAME')",
        ["3, 3", "1, 4"],
        ["20, 26", "19, 25"],
    ),
    *grid(
        "nn.conv2d_transpose(free, w(3, 2, 4, 4), $, 3, $)",
        ["tf.shape(free) * [1, 3, 3, 1]"],
        PADDINGS,
    ),
    "nn.conv2d_transpose(free, w(5, 4, 4, 4), tf.shape(free) * [1, 2, 2, 1] - [0, 1, 0, 0], 2)",
    "nn.conv2d_transpose(image, w(3, 3, 2, 4), [tf.shape(image)[0], 22, 27, 2], 2, 'VALID')",
    *grid(
        "tf.image.extract_patches($, [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], $)",
        ["image", "free"],
        PADDINGS,
    ),
    *(
        case
        for size in ([4, 5], [23, 30], [1, 13])
        for antialias in (False, True)
        for case in each(KERNELS, f"tf.image.resize(free, {size}, '$', antialias={antialias})")
    ),
    *(
        case
        for size in ([4, 5], [19, 26], [1, 7])
        for aligns in (False, True)
        for case in each(
            "bilinear nearest_neighbor bicubic area", f"v1.image.resize_$(image, {size}, {aligns})"
        )
    ),
    *each(
        "lanczos1 box triangle",
        "raw.ScaleAndTranslate(images=image, size=[9, 9], scale=[0.6, 1.3], "
        "translation=[1.5, -2.2], kernel_type='$')",
    ),
]

MIXED = [
    *each("sum prod max min mean sqrt_n", "math.unsorted_segment_$(x, j[..., 0] - 2, 3)"),
    *each("sum prod max min mean", "math.segment_$(tf.transpose(x), [0, 0, 1, 3, 3, 3])"),
    *each("sum mean sqrt_n", "tf.sparse.segment_$(x[0], k[0], [0, 0, 2])"),
    *each("sum mean sqrt_n", "tf.sparse.segment_$(x[0], k[0], [0, 0, 2], num_segments=5)"),
    *each("update add sub max min", "tf.tensor_scatter_nd_$(x, [[0, 1], [0, 3]], y[0, :2])"),
    *lines("""
    math.unsorted_segment_max(i, j, 5), math.unsorted_segment_min(i, j, 5)
    tf.reduce_mean(x), nn.l2_loss(x), tf.shape(s), tf.size(s, tf.int64), tf.shape_n([x, s]), x[-1]
    tf.broadcast_dynamic_shape(tf.shape(s), tf.shape(s)[1:] * [0, 1] + [1, 0])
    tf.rank(tf.squeeze(x))
    tf.squeeze(x)[..., 1], tf.reshape(x[:, :0], [0, 7]), tf.reduce_max(x[:, :0], 1), x[::-1]
    x[:, : k[0, 0]], x[:, k[0, 1]], tf.slice(x, [0, j[0, 0, 0], 0], [-1, j[0, 0, 1] // 2 - 1, 2])
    tf.linalg.tensor_diag(m[0]), tf.linalg.tensor_diag_part(x[0, :, :4])
    nn.max_pool_with_argmax(image, 2, 2, "SAME")
    nn.max_pool_with_argmax(free, 3, 2, "VALID", include_batch_in_index=True)
    raw.CTCGreedyDecoder(inputs=tf.transpose(x, [2, 0, 1]), sequence_length=3 + j[:, 0, 0])
    nn.ctc_greedy_decoder(tf.transpose(x, [2, 0, 1]), 3 + j[:, 0, 0], blank_index=0)[0][0].values
    tf.where(p), tf.boolean_mask(x, p[..., 0]), tf.repeat(m, j[0, 0, :5], 1)
    tf.unique(tf.reshape(i, [-1])), tf.unique_with_counts(tf.reshape(k, [-1]), tf.int64)
    tf.scatter_nd(k[..., None], x[:, :3], [5, 6]), math.invert_permutation(tf.argsort(m[0]))
    tf.gather_nd(x, k[..., None], 1), math.bincount(j), math.bincount(j, x, maxlength=3)
    tf.dynamic_partition(x, j[..., 0], 4)
    tf.dynamic_stitch([[4, 0, 1, 2], [[3, 1]]], [x[0], y[:1, :2]])
    nn.embedding_lookup([w(2, 3), 2 * w(2, 3)], k)
    v1.nn.fused_batch_norm(image, w(4), w(4))[0]
    tf.reverse_sequence(tf.transpose(x), j[:, 0, 0], 0, 2)
    tf.space_to_batch(image, [2, 3], [[1, 1], [0, 2]])
    v1.space_to_batch(image, [[0, 0], [1, 0]], 2)
    tf.batch_to_space(tf.tile(image, [6, 1, 1, 1]), [2, 3], [[1, 0], [2, 3]])
    raw.ListDiff(x=i[0, 0], y=j[0, 0]), tf.unravel_index(j[0, 0], [2, 2])
    tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(nn.relu(m)), w(5, 2))
    tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(nn.relu(x[0])), w(2, 4), True, True)
    tf.image.non_max_suppression(boxes[0, :, 0], scores[0, :, 0], 9, 0.2, 0.3)
    raw.NonMaxSuppression(boxes=boxes[0, :, 0], scores=scores[0, :, 0], max_output_size=30)
    tf.image.non_max_suppression_with_scores(boxes[0, :, 0], scores[0, :, 0], 30, 0.4, 0.2, 0.3)
    tf.image.non_max_suppression_with_scores(boxes[0, :, 0], scores[0, :, 0], 30, 0.4, 0.2)
    quant.quantize_and_dequantize_v2(x, 0.0, 0.0, narrow_range=True)
    """),
    "raw.NonMaxSuppressionV4(boxes=boxes[0, :, 0], scores=scores[0, :, 0], max_output_size=30, "
    "iou_threshold=0.1, score_threshold=0.5, pad_to_max_output_size=True)",
    *grid(
        "tf.image.crop_and_resize(image, boxes[:, 0, 0], tf.range(tf.shape(image)[0]), $, $, 9)",
        [[5, 4], [1, 3]],
        ["'bilinear'", "'nearest'"],
    ),
]

MODULES = {"tf": tf, "math": tf.math, "nn": tf.nn, "raw": tf.raw_ops, "v1": tf.compat.v1}
MODULES |= {"quant": tf.quantization, "w": w}


def expression(folder, text):
    names = [name for name in INPUTS if re.search(rf"(?<![\w.\"']){name}(?![\w=\"'])", text)]

    def function(*given):
        return eval(text, MODULES | dict(zip(names, given, strict=True)))

    return saved.save_function(folder, function, *(INPUTS[name] for name in names))


@pytest.mark.parametrize("text", MERGED)
def test_merged(text):
    check(expression, text)


@pytest.mark.parametrize("text", MIXED)
def test_mixed(text):
    check(expression, text, merged=False)


# With `n` at 1 each is valid, and at -1 it is not.
REJECTED = lines("""
    tf.gather(x, [n])
    tf.gather_nd(x, [[n, 0]])
    tf.gather(x, tf.where(n < 0, -1, tf.shape(x)[1] - 1), axis=1)
    tf.slice(x, [0, 0], [-1, 2 * n])
    tf.TensorArray(tf.float32, 2).unstack(x).read(n)
    tf.TensorArray(tf.float32, 2).unstack(x).gather([n])
    tf.TensorArray(tf.float32, 2).write(1, x).read(n)
    tf.pad(x, [[0, 0], [n, 0]])
    tf.pad(x, [[tf.shape(x)[0], 0], [n, 0]])
    tf.pad(x, [[0, 0], [n, 0]], 'REFLECT')
    tf.pad(x, [[0, 0], [0, n]], 'SYMMETRIC')
    tf.pad(x, [[0, 0], [7 - n, 0]], 'SYMMETRIC')
    tf.space_to_batch(x[..., None], [2], [[n, n]])
    tf.batch_to_space(x[..., None], [2], [[n, n]])
    tf.math.segment_sum(x, [1, n + 1])
    tf.math.unsorted_segment_sum(x, [0, 0], n)
    tf.unravel_index([11 - n], [2, 6])
    tf.math.invert_permutation([0, (n + 1) // 2])
    tf.pow(2, n)
    tf.random.uniform([2], 0, n, tf.int32)
""")


@pytest.mark.parametrize("text", REJECTED)
def test_what_fails_in_tensorflow_fails(tmp_path, text):
    def function(x, n):
        return eval(text, MODULES | {"x": x, "n": n})

    saved.save_function(tmp_path, function, floats(ROWS, 6), ints())
    valid, invalid = ({"x0": w(2, 6), "x1": np.array(n, np.int32)} for n in (1, -1))
    [expected] = saved.answers_of(tmp_path, [valid])
    with pytest.raises(tf.errors.InvalidArgumentError):
        saved.answers_of(tmp_path, [invalid])
    with harness.Server(tmp_path, "--name", "m") as server:
        np.testing.assert_allclose(server.infer("m", valid)["output_0"], expected["output_0"], 1e-6)
        assert server.try_infer("m", invalid).status == 400


def test_complex_numbers_are_never_taken_for_floats():
    path, _, _ = saved.written(expression, "tf.abs(tf.transpose(tf.signal.rfft(sound)))")
    assert "it is given complex numbers" in harness.run("inspect", path, status=1).stdout
