"""ONNX Runtime's own operators, one node at a time, against ONNX Runtime."""

import graphs
import pytest
from differential import trial_server, trials  # noqa: F401
from harness import fake_gpus
from microsoft_cases import CASES, codes, data, ms


@pytest.mark.parametrize("trial", trials(CASES), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)


def test_short_weights_are_not_expanded_for_a_gpu(tmp_path, serve):
    """With an input of unknown rank, their sizes are checked only when a request comes."""
    x, sizes = data(1, 16), {"K": 1 << 25, "N": 1, "block_size": 16}
    model = ms("MatMulNBits", x, codes(1, 1, 8), data(1), **sizes).model("constant")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    folder = graphs.save(tmp_path, "net", model, config={"devices": ["gpu:0"]})
    assert "row of weights" in serve(folder, env=fake_gpus()).try_infer("net", {"x0": x}).error
