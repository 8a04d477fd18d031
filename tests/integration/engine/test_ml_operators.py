"""The operators of ai.onnx.ml against ONNX Runtime, and the kernel for trees to the last bit."""

import ml_cases
import numpy as np
import pytest
from differential import oracle, trial_server, trials  # noqa: F401
from harness import run
from ml_cases import TESTS, ml, regressor, rows


@pytest.mark.parametrize("trial", trials(ml_cases.cases()), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)


def shared_sides():
    """A chain of tests for categories that lead to one subtree, as LightGBM's exporter writes."""
    chain = [("BRANCH_EQ", 0, value, 4, node + 1) for node, value in enumerate([3, -2, 1])]
    nodes = [
        *chain,
        ("BRANCH_LT", 1, 1, 4, 7),
        ("BRANCH_GT", 2, 0, 5, 6),
        *[("LEAF", 0, 0, 0, 0)] * 3,
    ]
    modes, features, values, trues, falses = map(list, zip(*nodes, strict=True))
    return ml_cases.weigh("target", [(0, 5), (0, 6), (0, 7)], lambda _: [0]) | {
        "n_targets": 1,
        "nodes_treeids": [0] * 8,
        "nodes_nodeids": list(range(8)),
        "nodes_modes": modes,
        "nodes_featureids": features,
        "nodes_values": list(map(float, values)),
        "nodes_truenodeids": trues,
        "nodes_falsenodeids": falses,
    }


def scattered(_):
    return ml_cases.random.permutation(5)[: ml_cases.random.integers(1, 4)]


FORESTS = {
    "stumps": regressor(1100, 1),
    "whole": regressor(12, 40, 3, TESTS[:4]),
    "words": regressor(3, 255, 1, TESTS[:4]),
    "deep": regressor(7, 400, 2, TESTS),
    "mixed": regressor(30, 2, 5, TESTS, scattered),
    "shared": shared_sides(),
}


@pytest.fixture(scope="module")
def forests(tmp_path_factory):
    folder, x, answers = tmp_path_factory.mktemp("forests"), rows(1500), {}
    for name, attributes in FORESTS.items():
        model = ml("TreeEnsembleRegressor", x, **attributes).model("free")
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = x.shape[1]
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        (answers[name],) = oracle(model, {"x0": x})
    return folder, x, answers


@pytest.mark.parametrize("isa", ["generic", "avx2", "avx512"])
def test_sums_are_exact_in_any_batch_on_any_threads(forests, serve, isa):
    folder, x, answers = forests
    for flags in [[], ["--set", "intra_op_threads=1"]]:
        server = serve(folder, *flags, env={"INFERD_ISA": isa})
        for name, expected in answers.items():
            for count in [1, 3, 4, 17, 65, 300, 1500]:
                actual = server.infer(name, {"x0": x[-count:]})["y0"]
                np.testing.assert_array_equal(actual, expected[-count:], f"{name}, {count} rows")


def test_trees_run_on_their_kernel(forests):
    assert "forest" in run("inspect", forests[0] / "deep.onnx").stdout
