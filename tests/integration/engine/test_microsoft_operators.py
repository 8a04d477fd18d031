"""ONNX Runtime's own operators, one node at a time, against ONNX Runtime."""

import pytest
from differential import trial_server, trials  # noqa: F401
from microsoft_cases import CASES


@pytest.mark.parametrize("trial", trials(CASES), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)
