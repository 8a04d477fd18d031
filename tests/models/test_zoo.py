"""Every model of the zoo loads with no config, and gives ONNX Runtime's answers over HTTP."""

import json

import harness
import numpy as np
import onnxruntime
import pytest

from tests import zoo

# Any other model must be recognized as safe to merge.
NOT_BATCHABLE = {
    "ssdlite": "takes one image",
    "faster_rcnn": "takes one image",
    "minilm_dynamic_int8": "scales by the range of the whole batch",
}


def reference_answers(folder):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [port.name for port in session.get_outputs()]
    return [dict(zip(names, session.run(None, x), strict=True)) for x in zoo.samples(folder)]


@pytest.mark.parametrize("name", zoo.MODULES)
def test_answers(export, name):
    folder = export(name)
    references = reference_answers(folder)

    # A network whose signal dies out would pass whatever its first layers did.
    first, last = (next(iter(references[i].values())).ravel() for i in (0, -1))
    length = min(len(first), len(last))
    assert zoo.relative_error(first[:length], last[-length:]) > 0.005

    with harness.Server(folder) as server:
        for inputs, reference in zip(zoo.samples(folder), references, strict=True):
            outputs = server.infer(name, inputs)
            assert list(outputs) == list(reference)
            for port, expected in reference.items():
                actual = outputs[port]
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), port
                if expected.dtype.kind == "f":
                    assert zoo.relative_error(actual, expected) < zoo.tolerance(name), port
                else:
                    np.testing.assert_array_equal(actual, expected, port)


@pytest.mark.parametrize("name", zoo.MODULES)
def test_batching(export, name):
    report = json.loads(harness.run("inspect", "--json", export(name)).stdout)["batching"]
    expected = name.removesuffix("_torchscript") not in NOT_BATCHABLE
    assert (report["mode"] == "merged") == expected, report["reason"]
