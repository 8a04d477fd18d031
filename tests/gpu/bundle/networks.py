"""Well-known architectures, with random weights. N is the batch, and L a sequence's length.

With `small`, each keeps its kinds of layer but is narrow and shallow. Batch normalization is
already folded, as an exporter leaves it.
"""

import numpy as np
from onnx_writer import MICROSOFT


def image(graph, side):
    """Noise alone would look the same in every image once it has been pooled."""

    def make(random, shape):
        return random.normal(size=shape) / 2 + random.normal(size=[*shape[:2], 1, 1])

    return graph.input(["N", 3, side, side], make, name="image")


def conv(graph, x, inputs, outputs, side=1, stride=1, group=1, gain=1.4):
    depth = inputs // group
    weights = graph.weights(outputs, depth, side, side, deviation=gain / side / depth**0.5)
    bias = graph.weights(outputs, deviation=0.05)
    return graph.Conv(x, weights, bias, strides=[stride] * 2, pads=[side // 2] * 4, group=group)


def dense(graph, x, inputs, outputs):
    product = graph.MatMul(x, graph.weights(inputs, outputs))
    return graph.Add(product, graph.weights(outputs, deviation=0.05))


def classify(graph, x, channels):
    graph.output(dense(graph, graph.Flatten(graph.GlobalAveragePool(x)), channels, 1000))


def resnet50(graph, small):
    channels = base = 4 if small else 64
    x = graph.Relu(conv(graph, image(graph, 24 if small else 224), 3, base, 7, 2))
    x = graph.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([2, 1] if small else [3, 4, 6, 3]):
        width = base << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            y = graph.Relu(conv(graph, x, channels, width))
            y = graph.Relu(conv(graph, y, width, width, 3, stride))
            y = conv(graph, y, width, 4 * width, gain=0.5)
            if not block:
                x = conv(graph, x, channels, 4 * width, stride=stride, gain=1)
            x, channels = graph.Relu(graph.Add(y, x)), 4 * width
    classify(graph, x, channels)


def inverted_residuals(graph, small, stages, activate, gain, excites):
    """A stage is its expansion, channels, blocks, stride and kernel."""
    channels, top = (8, 32) if small else (32, 1280)
    x = activate(conv(graph, image(graph, 16 if small else 224), 3, channels, 3, 2))
    for expansion, outputs, blocks, first_stride, side in stages[: 3 if small else None]:
        outputs //= 4 if small else 1
        for block in range(blocks):
            wide, stride = channels * expansion, 1 if block else first_stride
            y = activate(conv(graph, x, channels, wide)) if expansion > 1 else x
            y = activate(conv(graph, y, wide, wide, side, stride, wide))
            if excites:
                gate = activate(conv(graph, graph.GlobalAveragePool(y), wide, channels // 4))
                y = graph.Mul(graph.Sigmoid(conv(graph, gate, channels // 4, wide, gain=0.3)), y)
            y = conv(graph, y, wide, outputs, gain=gain / 3 if block else gain)
            x, channels = graph.Add(x, y) if block else y, outputs
    classify(graph, activate(conv(graph, x, channels, top)), top)


def mobilenet_v2(graph, small):
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3)]
    stages += [(6, 96, 3, 1, 3), (6, 160, 3, 2, 3), (6, 320, 1, 1, 3)]

    def relu6(x):
        return graph.Clip(x, graph.scalar(0), graph.scalar(6))

    inverted_residuals(graph, small, stages, relu6, gain=1, excites=False)


def efficientnet_b0(graph, small):
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
    stages += [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]

    def swish(x):
        return graph.Mul(x, graph.Sigmoid(x))

    inverted_residuals(graph, small, stages, swish, gain=2.4, excites=True)


def normalize(graph, x, width):
    scale, bias = 1 + graph.weights(width, deviation=0.1), graph.weights(width, deviation=0.1)
    return graph.LayerNormalization(x, scale, bias, epsilon=1e-12)


def attention(graph, q, k, v, depth, mask=None):
    """The operands are [N, L, heads, depth], and so is the result."""
    q, v = (graph.Transpose(each, perm=[0, 2, 1, 3]) for each in (q, v))
    scores = graph.MatMul(q, graph.Transpose(k, perm=[0, 2, 3, 1]))
    scores = graph.Mul(scores, graph.scalar(depth**-0.5))
    weights = graph.Softmax(graph.Add(scores, mask) if mask else scores)
    return graph.Transpose(graph.MatMul(weights, v), perm=[0, 2, 1, 3])


def attend(graph, x, width, heads, mask=None):
    shape = [0, 0, heads, width // heads]
    parts = [graph.Reshape(dense(graph, x, width, width), shape) for _ in "qkv"]
    y = attention(graph, *parts, width // heads, mask)
    return dense(graph, graph.Reshape(y, [0, 0, width]), width, width)


def feed_forward(graph, x, width):
    return dense(graph, graph.Gelu(dense(graph, x, width, 4 * width)), 4 * width, width)


def vit(graph, small):
    """ViT-B/16."""
    side, width, heads, layers = (32, 16, 2, 1) if small else (224, 768, 12, 12)
    x = image(graph, side)
    patches = graph.Conv(x, graph.weights(width, 3, 16, 16), strides=[16, 16])
    patches = graph.Transpose(graph.Reshape(patches, [0, width, -1]), perm=[0, 2, 1])
    rows = graph.Concat(graph.Shape(x, end=1), [1, 1], axis=0)
    x = graph.Concat(graph.Expand(graph.weights(1, 1, width), rows), patches, axis=1)
    x = graph.Add(x, graph.weights(1, (side // 16) ** 2 + 1, width, deviation=0.5))
    for _ in range(layers):
        x = graph.Add(attend(graph, normalize(graph, x, width), width, heads), x)
        x = graph.Add(feed_forward(graph, normalize(graph, x, width), width), x)
    first = graph.Gather(normalize(graph, x, width), np.int64(0), axis=1)
    graph.output(dense(graph, first, width, 1000))


def ragged(random, shape):
    return np.arange(shape[1]) < random.integers(1, shape[1] + 1, (shape[0], 1))


def minilm(graph, small):
    """The encoder of all-MiniLM-L6-v2."""
    words, width, heads, layers = (50, 16, 2, 1) if small else (30522, 384, 12, 6)
    ids = graph.integers(["N", "L"], 0, words, name="input_ids")
    mask = graph.Cast(graph.input(["N", "L"], ragged, np.int64, "attention_mask"), to=1)
    mask = graph.Sub(graph.scalar(1), graph.Unsqueeze(mask, [1, 2]))
    mask = graph.Mul(mask, np.finfo(np.float32).min)
    types = graph.integers(["N", "L"], 0, 2, name="token_type_ids")
    places = graph.Slice(np.arange(512)[None], [0], graph.Shape(ids, start=1), [1])
    x, *others = (
        graph.Gather(graph.weights(count, width, deviation=0.5), indices)
        for count, indices in ((words, ids), (2, types), (512, places))
    )
    x = normalize(graph, graph.Add(graph.Add(x, others[0]), others[1]), width)
    for _ in range(layers):
        x = normalize(graph, graph.Add(attend(graph, x, width, heads, mask), x), width)
        x = normalize(graph, graph.Add(feed_forward(graph, x, width), x), width)
    graph.output(x)


def optimized_bert(graph, small):
    """The fused operators that ONNX Runtime's optimizer leaves, and a product of 4-bit weights."""
    words, width, heads, layers = (50, 32, 2, 1) if small else (1000, 384, 12, 2)

    def fused(op, *operands, **attributes):
        return graph.node(op, *operands, domain=MICROSOFT, **attributes)

    def norm():
        return 1 + graph.weights(width, deviation=0.1), graph.weights(width, deviation=0.1)

    ids = graph.integers(["N", "L"], 0, words, np.int32, "input_ids")
    mask = graph.input(["N", "L"], ragged, np.int32, "attention_mask")
    tables = [graph.weights(count, width, deviation=0.5) for count in (words, 512)]
    x, lengths = fused(
        "EmbedLayerNormalization", ids, None, *tables, None, *norm(), mask, results=2
    )
    for _ in range(layers):
        joined = graph.weights(width, 3 * width), graph.weights(3 * width, deviation=0.05)
        y = fused("Attention", x, *joined, lengths, num_heads=heads)
        x = fused("SkipLayerNormalization", dense(graph, y, width, width), x, *norm())
        y = graph.MatMul(x, graph.weights(width, 4 * width))
        y = fused("BiasGelu", y, graph.weights(4 * width, deviation=0.05))
        blocks = 4 * width // 32
        packed = graph.random.integers(0, 256, (width, blocks, 16), np.uint8)
        scales = np.full(width * blocks, 0.1 / width**0.5, np.float32)
        y = fused("MatMulNBits", y, packed, scales, K=4 * width, N=width, bits=4, block_size=32)
        x = fused("SkipLayerNormalization", y, x, *norm())
    graph.output(x)


def recurrent_weights(graph, gates, inputs, hidden, directions=1):
    shapes = [(gates * hidden, inputs), (gates * hidden, hidden), (2 * gates * hidden,)]
    return [graph.weights(directions, *shape, deviation=hidden**-0.5) for shape in shapes]


def lstm(graph, small):
    """Two layers."""
    width, hidden = (4, 8) if small else (128, 256)
    x = graph.Transpose(graph.input(["N", "L", width], name="steps"), perm=[1, 0, 2])
    for inputs in (width, hidden):
        y = graph.LSTM(x, *recurrent_weights(graph, 4, inputs, hidden), hidden_size=hidden)
        x = graph.Squeeze(y, [1])
    graph.output(graph.Transpose(x, perm=[1, 0, 2]))


NETWORKS = [resnet50, mobilenet_v2, efficientnet_b0, vit, minilm, optimized_bert, lstm]
