"""Small networks, written as Keras's examples and TensorFlow 1's tutorials write them."""

from collections import Counter

import harness
import numpy as np
import pytest
import saved
import tensorflow as tf
from saved import LIBRARIES, ROWS, Free, assert_alive, check, floats, images, ints

in_both = pytest.mark.parametrize("library", LIBRARIES)
v1 = tf.compat.v1


def mlp(folder, library_name, policy):
    library = LIBRARIES[library_name]
    layers = library.layers

    def build(x):
        for _ in range(3):
            x = layers.Dense(64, dtype=policy)(x)
            x = layers.ReLU(dtype=policy)(layers.BatchNormalization(dtype=policy)(x))
            x = layers.Dropout(0.3, dtype=policy)(x)
        return layers.Dense(10, "softmax")(x)

    return saved.save_keras(folder, build, floats(ROWS, 30), library=library)


@in_both
def test_mlp(library):
    checked = check(mlp, library, "float32")
    assert_alive(checked.answers)
    assert checked.operators == ["MatMul"] * 4 + ["Softmax"]


@pytest.mark.parametrize("policy, rounding", [("mixed_float16", 2**-11), ("mixed_bfloat16", 2**-8)])
def test_mixed_precision_is_within_its_rounding(policy, rounding):
    """TensorFlow rounds to 16 bits after each of the dozen steps, and inferd does not."""
    check(mlp, "keras3", policy, tolerance=12 * rounding)


def transformer_block(layers, x):
    attended = layers.MultiHeadAttention(4, 8, dropout=0.1)(x, x)
    x = layers.LayerNormalization(epsilon=1e-6)(layers.Add()([x, attended]))
    return layers.LayerNormalization()(
        layers.Add()([x, layers.Dense(32)(layers.Dense(64, "gelu")(x))])
    )


def text_encoder(folder, library_name):
    library = LIBRARIES[library_name]
    layers = library.layers

    def build(ids):
        x = layers.Embedding(50, 32, "he_normal", mask_zero=True)(ids)
        x = transformer_block(layers, transformer_block(layers, x))
        return layers.Dense(5)(layers.GlobalAveragePooling1D()(x))

    return saved.save_keras(folder, build, ints(ROWS, Free((7, 20)), high=8), library=library)


def vision_transformer(folder, library_name):
    library = LIBRARIES[library_name]
    layers = library.layers

    def cut(image):
        patches = tf.image.extract_patches(image, [1, 8, 8, 1], [1, 8, 8, 1], [1] * 4, "VALID")
        return tf.reshape(patches, [tf.shape(image)[0], 16, 192])

    def build(image):
        x = layers.Dense(32)(layers.Lambda(cut, output_shape=(16, 192))(image))
        x = transformer_block(layers, transformer_block(layers, x))
        return layers.Dense(5)(layers.Flatten()(x))

    return saved.save_keras(folder, build, images(32), library=library)


@in_both
@pytest.mark.parametrize("write", [text_encoder, vision_transformer])
def test_transformer(write, library):
    checked = check(write, library)
    assert_alive(checked.answers)
    counts = Counter(checked.operators)
    assert (counts["FusedAttention"], counts["LayerNormalization"], counts["Softmax"]) == (2, 4, 0)


def unet(folder, library_name):
    library = LIBRARIES[library_name]
    layers = library.layers

    def block(x, channels, **options):
        x = layers.Conv2D(channels, 3, padding="same", **options)(x)
        return layers.ReLU()(layers.BatchNormalization()(x))

    def build(image):
        top = block(image, 8)
        middle = block(layers.MaxPooling2D()(top), 16)
        x = block(layers.MaxPooling2D()(middle), 32, dilation_rate=2)
        x = layers.Conv2DTranspose(16, 3, 2, "same", activation="relu")(x)
        x = layers.UpSampling2D()(block(layers.Concatenate()([x, middle]), 16))
        return layers.Conv2D(3, 1, activation="softmax")(block(layers.Concatenate()([x, top]), 8))

    image = floats(ROWS, Free((16, 28)), Free((24, 12)), 3)
    return saved.save_keras(folder, build, image, library=library)


@in_both
def test_unet_of_any_size(library):
    assert not {"Add", "Mul", "Chain"} & set(check(unet, library).operators)


def tutorial(folder, form):
    """The convolutional network for digits, with its dropout switched off by a default."""
    random = np.random.default_rng(0)

    def variable(*shape):
        scale = np.sqrt(2 / np.prod(shape[:-1]))
        return v1.Variable(np.float32(random.normal(0, scale, shape)), use_resource=False)

    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 784], "x")
        y = tf.reshape(x, [-1, 28, 28, 1])
        for before, after in ((1, 8), (8, 16)):
            y = v1.nn.conv2d(y, variable(5, 5, before, after), [1] * 4, "SAME")
            statistics = [variable(after), variable(after), variable(after), variable(after) ** 2]
            y = v1.nn.fused_batch_norm(y, *statistics, is_training=False)[0]
            y = v1.nn.max_pool(tf.nn.lrn(tf.nn.relu(y)), [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
        y = v1.nn.relu_layer(tf.reshape(y, [-1, 784]), variable(784, 32), variable(32))
        is_training = v1.placeholder_with_default(False, [])
        y = tf.cond(is_training, lambda: tf.nn.dropout(y, 0.5), lambda: y)
        logits = tf.add(tf.matmul(y, variable(32, 10)), variable(10), "logits")
        outputs = {"best": tf.argmax(logits, 1, name="best"), "a": tf.negative(logits, "a")}
        session.run(v1.global_variables_initializer())
        if form == "frozen":
            freeze = v1.graph_util.convert_variables_to_constants
            frozen = freeze(session, graph.as_graph_def(), list(outputs))
            (folder / saved.FROZEN).write_bytes(frozen.SerializeToString())
        else:
            v1.saved_model.simple_save(session, str(folder), {"x": x}, outputs)
    digits = saved.Input(
        (ROWS, 784), np.float32, lambda r, n: r.normal(r.normal(0, 2, (n[0], 1)), 1, n)
    )
    return saved.samples_of({"x": digits})


@pytest.mark.parametrize("form", ["saved", "frozen"])
def test_tensorflow_1(form):
    checked = check(tutorial, form)
    assert_alive([{"a": each["a"]} for each in checked.answers])


def detector(folder):
    """Boxes for each image as the Object Detection API finds them: by class, in a loop."""
    random = np.random.default_rng(0)
    weights = np.float32(random.normal(0, 0.1, (8, 8, 3, 7)))

    def best_of(arguments):
        boxes, scores = arguments
        found = []
        for label, column in enumerate(tf.unstack(scores, axis=1)):
            chosen, kept = tf.image.non_max_suppression_with_scores(boxes, column, 5, 0.3, 0.4)
            labels = tf.zeros_like(kept) + label
            found.append(tf.concat([tf.gather(boxes, chosen), tf.stack([labels, kept], 1)], 1))
        found = tf.concat(found, 0)
        order = tf.math.top_k(found[:, -1], tf.minimum(8, tf.shape(found)[0])).indices
        found = tf.gather(found, order)
        return tf.pad(found, [[0, 8 - tf.shape(found)[0]], [0, 0]])

    def detect(image):
        cells = tf.reshape(tf.nn.conv2d(image - 0.5, weights, 4, "SAME"), [-1, 64, 7])
        centres, sizes = tf.sigmoid(cells[..., :2]), 0.2 * tf.exp(cells[..., 2:4])
        boxes = tf.clip_by_value(tf.concat([centres - sizes, centres + sizes], -1), 0, 1)
        return tf.map_fn(
            best_of, (boxes, tf.sigmoid(cells[..., 4:])), fn_output_signature=tf.float32
        )

    return saved.save_function(folder, detect, images(32))


def test_detector():
    assert_alive(check(detector).answers)


def noise(folder):
    def draw(x):
        shape = tf.shape(x)
        classes = tf.random.categorical(tf.zeros([shape[0], 3]) + [0, 1, 0.3], 10000)
        integers = tf.random.uniform(shape, -1, 2, tf.int32)
        return tf.random.normal(shape, 3, 2), tf.random.uniform(shape, 1, 5), integers, classes

    return saved.save_function(folder, draw, floats(ROWS, 10000))


def test_random_numbers_have_tensorflows_distributions():
    path, samples, answers = saved.written(noise)
    with harness.Server(path, "--name", "m") as server:
        for name, drawn in server.infer("m", samples[1]).items():
            shares = [5, 25, 50, 75, 95]
            expected = np.percentile(answers[1][name], shares)
            np.testing.assert_allclose(np.percentile(drawn, shares), expected, atol=0.2)
