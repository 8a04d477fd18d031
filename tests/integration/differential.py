"""Compares one-node models, served over HTTP, with ONNX Runtime.

A test module lists its cases and names them to pytest:

    CASES = [case("Pad", x, pads, mode="edge", opset=13), case("Gather", x, i, refused="index 7")]

    @pytest.mark.parametrize("trial", trials(CASES), ids=str)
    def test_operator(trial, trial_server):
        trial.check(trial_server)

It also imports the fixture `trial_server`. Only the selected trials are loaded: `-k Pad`.
"""

import collections
import re
from dataclasses import dataclass
from functools import cached_property

import harness
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16).type
harness.DATATYPES["BF16"] = BFLOAT16
harness.DATATYPE_NAMES[np.dtype(BFLOAT16)] = "BF16"

# How much a model knows at load:
#   fixed     every input comes with the request, and has a declared shape
#   free      the same, with some dimensions left free
#   constant  only the first input comes with the request, with some dimensions free
FORMS = ("fixed", "free", "constant")

TOLERANCES = {np.float64: 1e-6, np.float32: 1e-4, np.float16: 2e-3, BFLOAT16: 2e-2}


@dataclass
class Case:
    op: str
    inputs: list
    attributes: dict
    opset: int
    outputs: int
    forms: tuple
    expected: list | None
    refused: str | None
    tolerance: float | None

    def model(self, form="fixed", turn=0):
        """`turn` varies which dimensions are free: at most two, so that warming up is quick."""
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.outputs)]
        node = helper.make_node(self.op, names, outputs, "subject", **self.attributes)
        graph = helper.make_graph(
            [node], "case", [], map(helper.make_empty_tensor_value_info, outputs)
        )
        for name, x in self.feeds("fixed").items():
            if name not in self.feeds(form):
                graph.initializer.append(numpy_helper.from_array(x, name))
                continue
            shape = list(x.shape)
            for axis in [turn, turn // 2 + 1] if form != "fixed" and shape else []:
                shape[axis % x.ndim] = f"{name}_{axis % x.ndim}"
            dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)]
        )

    def feeds(self, form):
        given = self.inputs[:1] if form == "constant" else self.inputs
        return {f"x{i}": x for i, x in enumerate(given) if x is not None}

    @cached_property
    def answer(self):
        return self.expected or oracle(self.model(), self.feeds("fixed"))


def case(
    op,
    *inputs,
    opset=21,
    outputs=1,
    forms=FORMS,
    expected=None,
    refused=None,
    tolerance=None,
    **attributes,
):
    """An input is an array, or None where it is left out.

    `expected` lists the outputs where ONNX Runtime has no answer. `refused` is a pattern that the
    error must match, whether it comes at load or with the request.
    """
    inputs = [None if x is None else np.asarray(x) for x in inputs]
    attributes = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
    return Case(op, inputs, attributes, opset, outputs, forms, expected, refused, tolerance)


def oracle(model, feeds):
    """ONNX Runtime's outputs or, for the types and opsets that it lacks, ONNX's own evaluator's."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        if not any(
            "bfloat16" in port.type for port in session.get_inputs() + session.get_outputs()
        ):
            return session.run(None, feeds)
    except Exception as error:
        if not re.search("NOT_IMPLEMENTED|official support", str(error)):
            raise
    from onnx.reference import ReferenceEvaluator  # slow to import

    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def assert_close(actual, expected, rtol, atol):
    """Types and shapes must be equal, and so must all values but floats."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.type in TOLERANCES:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def load_error(server, name):
    """Why a model did not load, or "" if it did."""
    (version,) = server.get(f"/v1/models/{name}").json()["model_version_status"]
    return version["status"]["error_message"]


@dataclass
class Trial:
    case: Case
    form: str
    number: int

    def __str__(self):
        return f"{self.case.op}-{self.number}-{self.form}"

    def model_bytes(self):
        return self.case.model(self.form, self.number).SerializeToString()

    def check(self, server):
        reply = server.try_infer(str(self), self.case.feeds(self.form))
        if self.case.refused is not None:
            assert reply.status != 200
            at_load = load_error(server, str(self))
            assert at_load or reply.status in (400, 413), reply.body
            assert re.search(self.case.refused, at_load or reply.error), at_load or reply.error
            return
        outputs = reply.outputs()
        ports = server.get(f"/v2/models/{self}").json()["outputs"]
        for port, expected in zip(ports, map(np.asarray, self.case.answer), strict=True):
            tolerance = self.case.tolerance or TOLERANCES.get(expected.dtype.type)
            assert_close(outputs[port["name"]], expected, tolerance, tolerance)
            # What was claimed of the shape at load has come true.
            if port["shape"] != [-1]:
                assert len(port["shape"]) == expected.ndim, port
                assert all(a in (-1, b) for a, b in zip(port["shape"], expected.shape, strict=True))


def trials(cases):
    numbers = collections.Counter()
    found = []
    for each in cases:
        numbers[each.op] += 1
        forms = [form for form in each.forms if form != "free" or len(each.inputs) > 1]
        found += [Trial(each, form, numbers[each.op]) for form in forms]
    return found


@pytest.fixture(scope="module")
def trial_server(request, tmp_path_factory, serve_for_module):
    """One server, with a model for each `trial` parameter that is selected in this module."""
    folder = tmp_path_factory.mktemp("trials")
    for item in request.session.items:
        if item.module is request.module and "trial" in item.fixturenames:
            trial = item.callspec.params["trial"]
            (folder / f"{trial}.onnx").write_bytes(trial.model_bytes())
    # A server whose models all fail would exit.
    (folder / "idle.onnx").write_bytes(case("Relu", np.float32(0)).model().SerializeToString())
    return serve_for_module(folder)
