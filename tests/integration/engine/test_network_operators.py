"""The operators that networks are built of agree with ONNX Runtime."""

import pytest
from differential import trial_server, trials  # noqa: F401
from network_cases import CASES


@pytest.mark.parametrize("trial", trials(CASES), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)
