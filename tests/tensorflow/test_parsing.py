"""Strings that are files: serialized Examples, and encoded images."""

import base64
import io

import harness
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from saved import assert_same, check, save_function, save_tracked, written
from test_strings import ROWS, WORDS, dense, drawn
from wire import message

# ---- Examples ------------------------------------------------------------------------------------


def example(random):
    """Two messages end to end, as a context and an example are: the later key wins."""
    context, own = tf.train.Example(), tf.train.Example()
    context.features.feature["pair"].float_list.value[:] = [9, 9]
    features = own.features.feature
    features["other"].int64_list.value[:] = [1]
    if random.random() < 0.7:
        features["pair"].float_list.value[:] = random.normal(size=2)
    if random.random() < 0.7:
        features["id"].int64_list.value[:] = random.integers(-(2**62), 2**62, 1)
    features["name"].bytes_list.value[:] = [random.bytes(3)]
    features["words"].bytes_list.value[:] = [w.encode() for w in random.choice(WORDS, 3)][
        : random.integers(4)
    ]
    features["steps"].float_list.value[:] = random.normal(size=2 * random.integers(3))
    return context.SerializeToString() + own.SerializeToString()


DENSE = {
    "pair": tf.io.FixedLenFeature([1, 2], tf.float32),
    "id": tf.io.FixedLenFeature([], tf.int64, -1),
    "name": tf.io.FixedLenFeature([1], tf.string),
    "absent": tf.io.FixedLenFeature([2], tf.string, ["x", "y"]),
}


def fixed_features(folder):
    def function(x):
        parsed = tf.io.parse_example(x, {**DENSE, "words": tf.io.RaggedFeature(tf.string)})
        return {**parsed, "words": parsed["words"].to_tensor(shape=[None, 2])}

    return save_function(folder, function, drawn(example, ROWS))


def free_features(folder):
    features = {
        "words": tf.io.VarLenFeature(tf.string),
        "id": tf.io.RaggedFeature(tf.int64),
        "steps": tf.io.FixedLenSequenceFeature([2], tf.float32, True, 0.5),
    }

    def function(x):
        many = tf.io.parse_example(x, features)
        one = tf.io.parse_single_example(x[0], {**features, **DENSE})
        old = tf.raw_ops.ParseExample(
            serialized=x,
            names=[],
            sparse_keys=["words"],
            dense_keys=["id"],
            dense_defaults=[np.int64([3])],
            sparse_types=[tf.string],
            dense_shapes=[[1]],
        )
        parts = [dense(many["words"]), dense(many["id"]), many["steps"], list(old)]
        return [parts, {**one, "words": dense(one["words"])}]

    return save_function(folder, function, drawn(example, ROWS))


def feature_columns(folder):
    """As an Estimator's graph has them."""
    column = tf.feature_column
    words = column.categorical_column_with_vocabulary_list("words", WORDS[:3], num_oov_buckets=2)
    pair = column.numeric_column("pair", 2)
    columns = [
        pair,
        column.bucketized_column(pair, [-1, 0, 1]),
        column.indicator_column(words),
        column.embedding_column(column.categorical_column_with_hash_bucket("name", 10), 4),
        column.embedding_column(column.crossed_column([words, "name"], 7), 3, "sqrtn"),
    ]
    layer, features = (
        tf_keras.layers.DenseFeatures(columns),
        column.make_parse_example_spec(columns),
    )

    def function(x):
        return layer(tf.io.parse_example(x, features))

    function([example(np.random.default_rng(0))])
    return save_tracked(folder, function, layer, drawn(example, ROWS))


def test_fixed_features_merge():
    check(fixed_features)


@pytest.mark.parametrize("write", [free_features, feature_columns])
def test_features_that_are_padded_to_the_longest_do_not(write):
    check(write, merged=False)


def estimator(folder):
    """TensorFlow 1's form of a classifier, whose labels are in a vocabulary file."""
    v1, labels = tf.compat.v1, folder.with_suffix(".txt")
    labels.write_text("low\nhigh\n")
    with v1.Session(graph=tf.Graph()) as session:
        inputs = v1.placeholder(tf.string, [None])
        features = v1.parse_example(inputs, DENSE)
        scores, places = tf.math.top_k(tf.nn.softmax(features["pair"][:, 0]), 2)
        names = tf.lookup.TextFileInitializer(str(labels), tf.int64, -1, tf.string, -2)
        classes = v1.lookup.StaticHashTable(names, "?").lookup(tf.cast(places, tf.int64))
        signature = v1.saved_model.classification_signature_def(inputs, classes, scores)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.save()
    random = np.random.default_rng(0)
    samples = [np.array([example(random) for _ in range(rows)], object) for rows in (1, 5)]
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as file:
        file.write(message(f2=message(message(message("m"), message(message(list(samples[1])))))))
    return [{"inputs": each} for each in samples]


def test_an_estimator_classifies_examples_in_json():
    path, samples, answers = written(estimator)
    examples = []
    for each in samples[1]["inputs"]:
        features = tf.train.Example.FromString(each).features.feature
        name = {"b64": base64.b64encode(features["name"].bytes_list.value[0]).decode()}
        examples.append({"pair": list(features["pair"].float_list.value), "name": name})
    with harness.Server(path, "--name", "m") as server:
        results = np.array(
            server.post("/v1/models/m:classify", {"examples": examples}).json()["results"]
        )
    assert_same(harness.as_bytes(results[..., 0]), answers[1]["classes"], "classes", 0)
    assert_same(results[..., 1].astype(np.float32), answers[1]["scores"], "scores", 1e-4)
    check(estimator)


# ---- Images --------------------------------------------------------------------------------------


def encoded(mode, format, **options):
    levels = np.random.default_rng(0).integers(0, 256, (5, 6, 4), np.uint8)
    image = Image.fromarray(levels).resize((45, 37), Image.Resampling.BICUBIC)
    image = image.convert("RGB").quantize(40) if mode == "P" else image.convert(mode)
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def with_gamma():
    info = PngInfo()
    info.add(b"gAMA", (45455).to_bytes(4, "big"))
    return encoded("RGB", "PNG", pnginfo=info)


def deep_png(channels):
    levels = np.random.default_rng(0).integers(0, 2**16, (37, 45, channels), np.uint16)
    return tf.io.encode_png(levels).numpy()


def files_of(kind):
    turned = Image.Exif()
    turned[0x0112] = 6
    jpegs = [encoded("RGB", "JPEG", subsampling=each, exif=turned) for each in (0, 1, 2)]
    jpegs += [encoded("RGB", "JPEG", progressive=True), encoded("L", "JPEG")]
    pngs = [encoded(mode, "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P")]
    pngs += [encoded("P", "PNG", transparency=3), with_gamma(), deep_png(3), deep_png(1)]
    colours = [encoded("CMYK", "JPEG"), encoded("1", "PNG")]
    return {"jpeg": jpegs, "png": pngs, "both": jpegs + pngs, "all": jpegs + pngs + colours}[kind]


image = tf.image
DECODERS = {
    "rgb": ("all", lambda x: [image.decode_jpeg(x, 3), image.decode_png(x, 3)]),
    "own_channels": ("both", lambda x: [image.decode_jpeg(x), image.decode_png(x)]),
    "grey": ("both", lambda x: image.decode_jpeg(x, 1)),
    "alpha": ("png", lambda x: image.decode_png(x, 4)),
    "types": (
        "both",
        lambda x: [image.decode_image(x, 3, dtype) for dtype in (tf.uint16, tf.float32)],
    ),
    "options": (
        "jpeg",
        lambda x: [
            image.decode_jpeg(x, 3, dct_method="INTEGER_ACCURATE"),
            image.decode_jpeg(x, 3, fancy_upscaling=False),
            [image.decode_jpeg(x, 3, ratio) for ratio in (2, 8)],
        ],
    ),
    "crops": (
        "jpeg",
        lambda x: [
            image.extract_jpeg_shape(x),
            [
                image.decode_and_crop_jpeg(x, [top, left, 16, width], 3)
                for top, left in ((3, 18), (0, 0), (16, 16), (15, 7))
                for width in (1, 2, 9, 14, 16)
            ],
        ],
    ),
}


def decoder(folder, name, kind, function):
    save_function(folder, function, drawn(lambda _: ""))
    return [{"x0": np.array(file, object)} for file in files_of(kind)]


@pytest.mark.parametrize("name", DECODERS)
def test_pixels_are_tensorflows_exactly(name):
    check(decoder, name, *DECODERS[name], merged=False, tolerance=0)


def network(folder, in_base64):
    """The usual export of a classifier of images."""
    weights = np.random.default_rng(0).normal(size=(3, 3, 3, 4)).astype(np.float32)

    def prepare(file):
        file = tf.io.decode_base64(file) if in_base64 else file
        return image.resize(image.decode_image(file, 3, expand_animations=False), (16, 16)) / 255

    def function(files):
        x = tf.map_fn(prepare, files, fn_output_signature=tf.float32)
        return tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(x, weights, 1, "SAME")), (1, 2))

    save_function(folder, function, drawn(lambda _: "", ROWS))
    wrap = base64.urlsafe_b64encode if in_base64 else bytes
    small = io.BytesIO()
    Image.new("RGB", (9, 20), "red").save(small, "PNG")
    files = [wrap(file) for file in [*files_of("jpeg")[:2], small.getvalue()]]
    return [{"x0": np.array(each, object)} for each in (files[:1], files)]


@pytest.mark.parametrize("in_base64", [False, True])
def test_a_network_of_encoded_images_is_warmed_up(in_base64):
    checked = check(network, in_base64)
    assert "not warmed up" not in harness.run("inspect", checked.path).stdout


def test_an_image_arrives_in_any_form():
    path, samples, answers = written(network, False)
    (file,), (expected,) = samples[0]["x0"], answers[0].values()
    as_json = {"instances": [{"b64": base64.b64encode(file).decode()}]}
    with harness.Server(path, "--name", "m") as server:
        for body in [as_json, file]:
            reply = server.post("/v1/models/m:predict", body)
            assert_same(np.float32(reply.json()["predictions"]), expected, "y", 1e-4)
        reply = server.post("/v1/models/m:predict", file[: len(file) - 200])
        assert reply.status == 400 and "cut off" in reply.error
