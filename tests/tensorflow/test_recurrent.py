"""Recurrent layers become one operator, and answer the same as the loops that they were."""

import shutil
from unittest import mock

import harness
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn as keras_rnn
from saved import (
    LIBRARIES,
    ROWS,
    TOLERANCE,
    Checked,
    Free,
    Input,
    assert_same,
    check,
    floats,
    freeze,
    ints,
    samples_of,
    save_keras,
    written,
)
from test_flow import save_v1
from tf_keras.src.layers.rnn import legacy_cells

STEPS = Free((9, 6))
FIXED, FREE = floats(ROWS, 7, 5), floats(ROWS, STEPS, 5)


def with_gaps(random, shape):
    """Zeros at the start, in the middle and at the end, and a last row of nothing else."""
    tokens = random.integers(1, 20, shape) * (random.random(shape) > 0.3)
    tokens[0, 0] = tokens[0, -1] = 0
    tokens[2:] = 0
    return tokens


TOKENS = Input((ROWS, STEPS), np.int32, with_gaps)

# A layer, its options, and the kind of input.
LAYERS = {
    "last": ({}, FIXED),
    "all": ({"return_sequences": True, "return_state": True}, FREE),
    "backwards": ({"return_sequences": True, "go_backwards": True}, FREE),
    "relu_no_bias": ({"activation": "relu", "use_bias": False}, FIXED),
    "dropout": ({"dropout": 0.2, "recurrent_dropout": 0.2}, FIXED),
    "both_ways": ({"return_sequences": True}, FIXED),
    "masked_last": ({}, TOKENS),
    "masked_all": ({"return_sequences": True, "return_state": True}, TOKENS),
    "masked_both_ways": ({"return_sequences": True}, TOKENS),
    "masked_both_ways_last": ({}, TOKENS),
    "masked_from_a_state": ({"return_sequences": True}, TOKENS),
}


def recurrent(folder, library_name, cell, name, options, x):
    library = LIBRARIES[library_name]
    layers = library.layers

    def build(x):
        if "masked" in name:
            x = layers.Embedding(20, 5, mask_zero=True)(x)
        layer = getattr(layers, cell)(18, **options)
        if "state" in name:
            state = layers.Dense(18, bias_initializer="ones")(x[:, 0])
            return layer(x, initial_state=[state] * (1 + (cell == "LSTM")))
        return (layers.Bidirectional(layer) if "both_ways" in name else layer)(x)

    samples = save_keras(folder, build, x, library=library)
    if "frozen" in name:
        freeze(folder)
    return samples


def check_fused(operator, count, write, *arguments, merged=True):
    checked = check(write, *arguments, merged=merged)
    assert checked.operators.count(operator) == count
    assert "Loop" not in checked.operators
    kernels = {node["kernel"] for node in checked.report["nodes"] if node["op"] == operator}
    assert kernels == {"recurrent"}
    return checked


def assert_answers(path, samples, answers, *flags):
    with harness.Server(path, "--name", "m", *flags) as server:
        for inputs, expected in zip(samples, answers, strict=True):
            for name, actual in server.infer("m", inputs).items():
                assert_same(actual, expected[name], name, TOLERANCE)


def check_as_a_loop(write, *arguments):
    path, samples, answers = written(write, *arguments)
    unfused = ("--set", "disabled_passes=fuse_recurrences")
    assert "Loop" in harness.run("inspect", path, *unfused).stdout
    assert_answers(path, samples, answers, *unfused)


def check_layer(library, cell, name, options, x):
    arguments = (recurrent, library, cell, name, options, x)
    check_as_a_loop(*arguments)
    return check_fused(cell.removeprefix("Simple"), 1 + ("both_ways" in name), *arguments)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_layer(library, cell, name):
    check_layer(library, cell, name, *LAYERS[name])


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("cell", "name", "options", "x"),
    [
        ("SimpleRNN", "last", {}, FIXED),
        ("SimpleRNN", "masked", {"return_sequences": True}, TOKENS),
        ("GRU", "reset_before", {"reset_after": False}, FREE),
        ("LSTM", "frozen", {}, FIXED),
        ("GRU", "frozen_masked_both_ways", {"return_sequences": True}, TOKENS),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_forms(library, cell, name, options, x):
    check_layer(library, cell, name, options, x)


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_odd_cell_stays_a_loop(library):
    checked = check(recurrent, library, "LSTM", "odd", {"activation": "gelu"}, FREE)
    assert "Loop" in checked.operators


def dynamic_rnn(folder, cell, has_lengths):
    def function(x, lengths=None):
        made = getattr(legacy_cells, cell)(18)
        return tf.compat.v1.nn.dynamic_rnn(made, x, lengths, dtype=tf.float32)

    return save_v1(folder, function, [FREE, ints(ROWS, high=6)][: 1 + has_lengths])


@pytest.mark.parametrize(("cell", "operator"), [("LSTMCell", "LSTM"), ("GRUCell", "GRU")])
def test_tf1_cells(cell, operator):
    check_fused(operator, 1, dynamic_rnn, cell, False, merged=None)
    check(dynamic_rnn, cell, True, merged=False)


def as_on_a_gpu(folder, cell, name, options, x):
    """Only the op's definition is needed to save it, and TensorFlow here cannot run it."""
    recurrent(folder / "plain", "keras3", cell, name, options, x)
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
    build_info = {"is_cuda_build": True, "is_rocm_build": False}
    with (
        mock.patch.object(keras_rnn, "_is_gpu_available", return_value=True),
        mock.patch.object(tf.sysconfig, "get_build_info", return_value=build_info),
    ):
        recurrent(folder / "cudnn", "keras3", cell, name, options, x)
    shutil.copytree(folder / "plain", folder, dirs_exist_ok=True)
    return samples_of({"x0": x})


def padded_at_the_end(random, shape):
    return random.integers(1, 20, shape) * (
        np.arange(shape[1]) < random.integers(1, 6, (shape[0], 1))
    )


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
@pytest.mark.parametrize("name", ["last", "all", "masked_both_ways"])
def test_cudnn_answers_as_the_same_layer_on_a_cpu(cell, name):
    options, x = LAYERS[name]
    x = Input(x.shape, x.dtype, padded_at_the_end) if "masked" in name else x
    path, samples, answers = written(as_on_a_gpu, cell, name, options, x)
    assert b"CudnnRNNV3" in (path / "cudnn/saved_model.pb").read_bytes()
    assert_answers(path / "cudnn", samples, answers)
    nodes = Checked(path / "cudnn", answers).report["nodes"]
    assert {node["kernel"] for node in nodes if node["op"] == cell} == {"recurrent"}
