"""ONNX's own node tests, each served as a model and asked over HTTP with binary tensors.

To run some of them: make integration ARGS="-k 'test_onnx_suite and resize'"
"""

import numpy as np
import pytest
from differential import BFLOAT16, assert_close, load_error, oracle, trial_server  # noqa: F401
from harness import ROOT
from node_tests import node_tests
from onnx import TensorProto

pytest.importorskip("onnx", "1.24", reason="these are the tests of onnx 1.24, for Python 3.11 on")

INTEGERS = [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32, 64]]
NUMPY_TYPES = {
    getattr(TensorProto, name) for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE", *INTEGERS]
}
TRAINING_OR_RANDOM = ("training", "bernoulli")

# These are for training too, and so are not counted. They must pass all the same.
LOSSES = ("nllloss", "sce")

# Files in the formats that inferd does not decode are refused, by the format's name.
REFUSED_FORMATS = {"bmp": "BMP", "jpeg2k": "JPEG 2000", "pnm": "PPM", "tiff": "TIFF"}

# Where the suite and ONNX Runtime disagree, the answer is ONNX Runtime's.
AS_ONNX_RUNTIME = {"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}

TOLERANCES = {np.float16: (1e-3, 1e-3), BFLOAT16: (2**-6, 1e-3)}

TESTS = node_tests()


def is_in_scope(test):
    graph = test.model.graph
    return (
        all(node.domain in ("", "ai.onnx") for node in graph.node)
        and all(v.type.tensor_type.elem_type in NUMPY_TYPES for v in [*graph.input, *graph.output])
        and not any(word in test.name for word in TRAINING_OR_RANDOM)
    )


def refusal_of(test):
    return REFUSED_FORMATS.get(test.name.removeprefix("image_decoder_decode_").split("_")[0])


def ask(test, server):
    return server.try_infer(test.name, {k: v for k, v in test.inputs.items() if v is not None})


def check_answer(test, server):
    expected = test.outputs
    if test.name in AS_ONNX_RUNTIME:
        expected = dict(zip(expected, oracle(test.model, test.inputs), strict=True))
    actual = ask(test, server).outputs()
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        if "bernoulli" in test.name:  # the suite's own draw is one of many that are right
            assert np.isin(actual[name], [0, 1]).all()
            array = actual[name].astype(array.dtype).reshape(array.shape)
        assert_close(actual[name], array, *TOLERANCES.get(array.dtype.type, (1e-3, 1e-5)))


@pytest.mark.parametrize("trial", TESTS, ids=str)
def test_node(trial, trial_server):  # noqa: F811
    """A case that is out of scope may be refused, but none may be answered wrongly."""
    if not is_in_scope(trial):
        if not load_error(trial_server, trial.name) and ask(trial, trial_server).status != 400:
            check_answer(trial, trial_server)
    elif refusal_of(trial):
        assert refusal_of(trial) in ask(trial, trial_server).error
    else:
        check_answer(trial, trial_server)


def has_strings(test):
    graph = test.model.graph
    types = {v.type.tensor_type.elem_type for v in [*graph.input, *graph.output]}
    return types - NUMPY_TYPES == {TensorProto.STRING} and not any(
        node.domain for node in graph.node
    )


@pytest.mark.parametrize("trial", [test for test in TESTS if has_strings(test)], ids=str)
def test_node_with_strings(trial, trial_server):  # noqa: F811
    check_answer(trial, trial_server)


def is_classical(test):
    return any(node.domain == "ai.onnx.ml" for node in test.model.graph.node)


@pytest.mark.parametrize("trial", [test for test in TESTS if is_classical(test)], ids=str)
def test_node_of_ai_onnx_ml(trial, trial_server):  # noqa: F811
    check_answer(trial, trial_server)


class Counted:
    tests = [test for test in TESTS if is_in_scope(test) and not test.name.startswith(LOSSES)]

    def models(self):
        return {test.name: test.model for test in self.tests}


@pytest.mark.parametrize("trial", [Counted()], ids=["counted"])
def test_at_least_98_percent_must_pass(trial, trial_server):  # noqa: F811
    """It counts right answers, so no list of excuses can help it."""
    failed = []
    for test in trial.tests:
        try:
            check_answer(test, trial_server)
        except AssertionError:
            failed.append(test.name)
    assert len(failed) <= 0.02 * len(trial.tests), failed
    passed = len(trial.tests) - len(failed)
    assert f"passes {passed:,} of the {len(trial.tests):,} node" in (ROOT / "README.md").read_text()
