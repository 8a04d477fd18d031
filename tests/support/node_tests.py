"""ONNX's own node tests. It builds them in Python, which is slow, so they are kept in build/."""

import fcntl
import pickle
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from harness import ROOT
from onnx import numpy_helper


@dataclass
class NodeTest:
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: dict

    def __str__(self):
        return self.name

    def models(self):
        return {self.name: self.model}


def by_name(ports, values):
    """Tensors become arrays. Sequences stay lists, and an empty optional stays None."""

    def convert(value):
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return np.asarray(value) if isinstance(value, np.generic) else value

    return {port.name: convert(value) for port, value in zip(ports, values, strict=True)}


def build():
    with warnings.catch_warnings():  # some cases overflow or divide by zero on purpose
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    for case in sorted(cases, key=lambda case: case.name):
        ((inputs, outputs),), graph = case.data_sets, case.model.graph
        name = case.name.removeprefix("test_")
        yield name, case.model, by_name(graph.input, inputs), by_name(graph.output, outputs)


def node_tests():
    kept = ROOT / "build" / f"node-tests-{onnx.__version__}-{np.__version__}.pickle"
    kept.parent.mkdir(exist_ok=True)
    with kept.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers all ask at once
        if not kept.exists():
            draft = kept.with_suffix(".draft")
            draft.write_bytes(pickle.dumps(list(build())))
            draft.replace(kept)
    return [NodeTest(*fields) for fields in pickle.loads(kept.read_bytes())]
