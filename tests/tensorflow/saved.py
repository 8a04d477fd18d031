"""Has TensorFlow write a model, and compares inferd's answers with TensorFlow's own.

A writer takes a folder and any arguments, saves a model there, and returns sample requests:

    def doubling(folder):
        return save_function(folder, lambda x: 2 * x, floats(ROWS, 4))

    def test_doubling():
        check(doubling)

The model and TensorFlow's answers are kept in $ZOO/tensorflow until the writer's text changes.
"""

import functools
import inspect
import json
import os
import pickle
import re
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

import harness
import keras
import numpy as np
import tensorflow as tf
import tf_keras

ZOO = Path(os.environ.get("ZOO", "build/zoo")) / "tensorflow"
FROZEN = "frozen.pb"  # where a writer puts a frozen graph
TOLERANCE = 1e-4
LIBRARIES = {"keras3": keras, "keras2": tf_keras}


# ---- Inputs --------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Free:
    """An axis that the model leaves free, and its size in each of the two samples."""

    sizes: tuple


ROWS = Free((1, 3))


@dataclass
class Input:
    """`make` takes a random generator and a shape."""

    shape: tuple
    dtype: object
    make: object

    @property
    def declared(self):
        return [None if isinstance(size, Free) else size for size in self.shape]

    def sample(self, random, index):
        shape = [size.sizes[index] if isinstance(size, Free) else size for size in self.shape]
        return np.asarray(self.make(random, shape)).astype(self.dtype)


def floats(*shape, low=-2, high=2, dtype=np.float32):
    return Input(shape, dtype, lambda random, sizes: random.uniform(low, high, sizes))


def ints(*shape, low=0, high=5, dtype=np.int32):
    return Input(shape, dtype, lambda random, sizes: random.integers(low, high, sizes))


def bools(*shape):
    return ints(*shape, high=2, dtype=np.bool_)


def images(side, high=1):
    """Patches of colour under some noise: images of noise alone would all get one answer."""

    def make(random, sizes):
        patches = random.random((sizes[0], 2, 2, 3)).repeat(side, 1).repeat(side, 2)[:, ::2, ::2]
        return high * (0.7 * patches + 0.3 * random.random(sizes))

    return Input((ROWS, side, side, 3), np.float32, make)


def samples_of(inputs):
    """Two requests, from Inputs by name."""
    random = np.random.default_rng(0)
    return [{name: x.sample(random, index) for name, x in inputs.items()} for index in (0, 1)]


# ---- Writing -------------------------------------------------------------------------------------


def save_tracked(folder, function, tracked, *inputs):
    """A tf.function of Inputs, named x0, x1, ..., with the tables or layers that it uses."""
    named = {f"x{i}": x for i, x in enumerate(inputs)}
    specs = [tf.TensorSpec(x.declared, x.dtype, name) for name, x in named.items()]
    module = tf.Module()
    module.tracked = tracked
    traced = tf.function(lambda *given: tf.nest.flatten(function(*given)), autograph=False)
    tf.saved_model.save(module, str(folder), traced.get_concrete_function(*specs))
    return samples_of(named)


def save_function(folder, function, *inputs):
    return save_tracked(folder, function, None, *inputs)


def enliven(model, inputs):
    """Gives every weight a value that matters, and batch normalization statistics that fit."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        name = re.split(r"[/_]", weight.name.removesuffix(":0"))[-1]
        if name == "gamma" or "layer_scale" in getattr(weight, "path", ""):
            weight.assign(random.uniform(0.4, 0.8, weight.shape).astype(np.float32))
        elif name in ("beta", "alpha"):
            weight.assign(random.uniform(0.1, 0.5, weight.shape).astype(np.float32))
        elif name == "bias":
            weight.assign(random.normal(0, 0.02, weight.shape).astype(np.float32))
    norms = [layer for layer in model._flatten_layers() if hasattr(layer, "moving_mean")]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        many = [[x.sample(random, 1) for _ in range(3)] for x in inputs]
        batch = [np.concatenate(parts) for parts in many]
        model(batch if len(batch) > 1 else batch[0], training=True)


def save_keras(folder, build, *inputs, library=keras):
    """`build` makes outputs of Keras's inputs, named x0, x1, ... Keras 2's library is tf_keras."""
    named = {f"x{i}": x for i, x in enumerate(inputs)}
    ports = [
        library.Input(batch_shape=x.declared, dtype=np.dtype(x.dtype).name, name=name)
        for name, x in named.items()
    ]
    model = library.Model(ports if len(ports) > 1 else ports[0], build(*ports))
    enliven(model, inputs)
    if library is keras:
        model.export(str(folder), verbose=False)
    else:
        model.save(str(folder))
    return samples_of(named)


def freeze(folder):
    """Replaces the SavedModel in a folder by a frozen graph."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = tf.saved_model.load(str(folder))
    graph = convert_variables_to_constants_v2(model.signatures["serving_default"]).graph
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / FROZEN).write_bytes(graph.as_graph_def().SerializeToString())


def open_frozen(session, path):
    """Tensors by name: the placeholders, and the nodes that nothing reads."""
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    nodes = [node for node in session.graph.get_operations() if node.outputs]
    last = [node for node in nodes if node.inputs and not any(y.consumers() for y in node.outputs)]
    last = [node for node in last if not re.search(r"/_\d+$", node.name)]  # made by freezing
    controls = {each for node in session.graph.get_operations() for each in node.control_inputs}
    last = [node for node in last if node not in controls]
    first = [node for node in nodes if node.type == "Placeholder"]
    return [{node.name: node.outputs[0] for node in side} for side in (first, last)]


def open_saved(session, folder):
    """This loader takes the same way as TensorFlow Serving."""
    meta = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(folder))
    signature = meta.signature_def["serving_default"]
    return [{k: v.name for k, v in side.items()} for side in (signature.inputs, signature.outputs)]


def model_in(folder):
    return folder / FROZEN if (folder / FROZEN).exists() else folder


def answers_of(path, samples):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        inputs, outputs = (open_saved if path.is_dir() else open_frozen)(session, path)
        return [session.run(outputs, {inputs[k]: x for k, x in each.items()}) for each in samples]


def text_of(thing):
    if inspect.isfunction(thing):
        code = thing.__code__
        return f"{inspect.getsource(thing)} {code.co_names} {list(map(text_of, code.co_consts))}"
    return re.sub(r"<code object.*|at 0x\w+", "", repr(thing))


def written(write, *arguments):
    """The model's path, its sample requests, and TensorFlow's answers to them."""
    checksum = zlib.crc32(" ".join(map(text_of, (write, *arguments))).encode())
    words = [write.__name__, *(each for each in arguments if isinstance(each, str))]
    folder = ZOO / (re.sub(r"\W+", "_", "_".join(words))[:60] + f"_{checksum:08x}")
    kept = folder.with_suffix(".pickle")
    if not kept.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        keras.backend.clear_session(free_memory=False)
        keras.utils.set_random_seed(0)
        samples = write(folder, *arguments)
        kept.write_bytes(pickle.dumps((samples, answers_of(model_in(folder), samples))))
    return model_in(folder), *pickle.loads(kept.read_bytes())


# ---- Checking ------------------------------------------------------------------------------------


def relative_error(actual, expected):
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1)


def assert_same(actual, expected, name, tolerance):
    expected = np.asarray(expected, object if isinstance(expected, bytes) else None)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, name)
        return
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite], name)
    assert relative_error(actual[is_finite], expected[is_finite]) <= tolerance, name


def assert_alive(answers):
    """A network whose signal dies out would pass whatever its first layers did."""
    rows = np.concatenate([next(iter(each.values())) for each in answers])
    assert relative_error(rows[0], rows[-1]) > 0.02


@dataclass
class Checked:
    path: Path
    answers: list

    @functools.cached_property
    def report(self):
        return json.loads(harness.run("inspect", "--json", self.path).stdout)

    @property
    def operators(self):
        """Those that run, without the views and the arithmetic on shapes."""
        nodes = self.report["nodes"]
        return [node["op"] for node in nodes if node["kernel"] not in ("view", "planner")]


def check(write, *arguments, merged=True, tolerance=TOLERANCE):
    """Floats must be within a relative L2 error, and all else equal. `merged` may be None."""
    path, samples, answers = written(write, *arguments)
    with harness.Server(path, "--name", "m") as server:
        for inputs, expected in zip(samples, answers, strict=True):
            reply = server.try_infer("m", inputs)
            assert reply.status == 200, reply.error + server.log
            outputs = reply.outputs()
            assert sorted(outputs) == sorted(expected)
            for name, actual in outputs.items():
                assert_same(actual, expected[name], name, tolerance)
    checked = Checked(path, answers)
    if merged is not None:
        batching = checked.report["batching"]
        assert (batching["mode"] == "merged") == merged, batching["reason"]
    return checked
