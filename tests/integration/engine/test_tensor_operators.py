"""The elementwise, shape, indexing and reducing operators agree with ONNX Runtime."""

import pytest
from differential import trial_server, trials  # noqa: F401
from tensor_cases import CASES


@pytest.mark.parametrize("trial", trials(CASES), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)
