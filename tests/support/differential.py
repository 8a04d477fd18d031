"""Compares one-node models, served over HTTP, with ONNX Runtime.

A test module lists its cases and names them to pytest:

    CASES = [case("Pad", x, pads, mode="edge", opset=13), case("Gather", x, i, refused="index 7")]

    @pytest.mark.parametrize("trial", trials(CASES), ids=str)
    def test_operator(trial, trial_server):
        trial.check(trial_server)

It also imports the fixture `trial_server`. Only the selected trials are loaded: `-k Pad`.
"""

import re
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import harness
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16).type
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
    domain_version: int

    def model(self, form="fixed", turn=0):
        """`turn` varies which dimensions are free: at most two, so that warming up is quick."""
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.outputs)]
        domain, _, op = self.op.rpartition(".")
        node = helper.make_node(op, names, outputs, "subject", domain=domain, **self.attributes)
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
        versions = {domain: self.domain_version, "": self.opset}
        opsets = [helper.make_opsetid(*each) for each in versions.items()]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def feeds(self, form):
        given = self.inputs[:1] if form == "constant" else self.inputs
        return {f"x{i}": x for i, x in enumerate(given) if x is not None}

    def __str__(self):
        inputs = [x if x is None else f"{x.dtype}{list(x.shape)}" for x in self.inputs]
        return f"opset {self.opset}, {inputs}, {self.attributes}"

    def check(self, server, connection, name, form):
        reply = server.try_infer(name, self.feeds(form), connection=connection)
        if self.refused is not None:
            return check_refusal(server, name, reply, self.refused)
        outputs = reply.outputs()
        ports = server.get(f"/v2/models/{name}", connection=connection).json()["outputs"]
        for port, expected in zip(ports, map(np.asarray, self.answer), strict=True):
            tolerance = self.tolerance
            if tolerance is None:
                tolerance = TOLERANCES.get(expected.dtype.type)
            assert_close(outputs[port["name"]], expected, tolerance, tolerance)
            check_claim(port, expected)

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
    domain_version=1,
    **attributes,
):
    """An input is an array, or None where it is left out.

    `expected` lists the outputs where ONNX Runtime has no answer. `refused` is a pattern that the
    error must match, whether it comes at load or with the request.
    """
    inputs = [None if x is None else np.asarray(x) for x in inputs]
    attributes = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
    judging = (expected, refused, tolerance)
    return Case(op, inputs, attributes, opset, outputs, forms, *judging, domain_version)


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
    if expected.dtype.kind in "OU":
        expected = harness.as_bytes(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() == expected.tobytes():
        return
    if expected.dtype.type in TOLERANCES:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def load_error(server, name):
    """Why a model did not load, or "" if it did."""
    (version,) = server.get(f"/v1/models/{name}").json()["model_version_status"]
    return version["status"]["error_message"]


def check_refusal(server, name, reply, pattern):
    at_load = reply.status == 404 and load_error(server, name)
    assert at_load or reply.status in (400, 413), (reply.status, reply.body)
    assert re.search(pattern, at_load or reply.error), at_load or reply.error


def check_claim(port, array):
    """What a model says of an output's shape at load must come true."""
    if port["shape"] != [-1]:  # which also stands for an unknown rank
        assert len(port["shape"]) == array.ndim, port
        assert all(a in (-1, b) for a, b in zip(port["shape"], array.shape, strict=True)), port


@dataclass
class Trial:
    """All the cases of one operator: a test for each would cost more than the case itself."""

    op: str
    cases: list

    def __str__(self):
        return self.op

    def variants(self):
        for turn, each in enumerate(self.cases):
            for form in each.forms:
                if form != "free" or len(each.inputs) > 1:
                    yield f"{self.op}-{turn}-{form}", each, form, turn

    def models(self):
        return {name: each.model(form, turn) for name, each, form, turn in self.variants()}

    def check(self, server):
        failures = []
        with closing(server.connect()) as connection:
            for name, each, form, _ in self.variants():
                try:
                    each.check(server, connection, name, form)
                except AssertionError as error:
                    failures.append(f"{name}, {each}: {error}")
        assert not failures, "\n".join(failures)


def trials(cases):
    ops = sorted({each.op for each in cases})
    return [Trial(op, [each for each in cases if each.op == op]) for op in ops]


@pytest.fixture(scope="module")
def trial_server(request, tmp_path_factory, serve_for_module):
    """One server, with the models of each `trial` parameter that is selected in this module."""
    folder = tmp_path_factory.mktemp("trials")
    for item in request.session.items:
        if item.module is request.module and "trial" in item.fixturenames:
            for name, model in item.callspec.params["trial"].models().items():
                (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    # A server whose models all fail would exit.
    (folder / "idle.onnx").write_bytes(case("Relu", np.float32(0)).model().SerializeToString())
    return serve_for_module(folder)
