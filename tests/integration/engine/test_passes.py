"""Each rewrite does what it is for, and none changes an answer."""

import json
from collections import Counter

import graphs
import numpy as np
import pytest
from harness import run
from pass_cases import (
    CASES,
    CONSTANTS,
    model,
    normal,
    random_body,
    steps,
)


def check_answers(server, name, proto, rows=(1, 3)):
    reference = graphs.reference(proto)
    for count in rows:
        x = {"x": np.random.default_rng(count).normal(size=(count, 8, 6, 6)).astype("f")}
        actual, expected = server.infer(name, x)["y"], reference(x)["y"]
        assert actual.shape == expected.shape, name
        assert np.linalg.norm(actual - expected) <= 1e-5 * np.linalg.norm(expected), name


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passes")
    for name, (body, _) in CASES.items():
        graphs.save(folder, name, model(body))
        graphs.save(folder, f"{name}_plain", model(body), config={"disabled_passes": "all"})
    return folder


@pytest.fixture(scope="module")
def server(folder, serve_for_module):
    return serve_for_module(folder)


@pytest.mark.parametrize("name", CASES)
def test_rewrite(folder, server, name):
    body, expected = CASES[name]
    assert steps(folder / name) == Counter(expected.split())
    check_answers(server, name, model(body))
    check_answers(server, f"{name}_plain", model(body))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["chain", "squeeze_excite_of_a_large_image", "channel_shuffle"])
def test_a_special_value_spreads_as_in_onnx_runtime(server, name, special):
    x = {"x": normal(3, 8, 6, 6)}
    x["x"][1, 2, 3, 4] = special
    actual = server.infer(name, x)["y"]
    expected = graphs.reference(model(CASES[name][0]))(x)["y"]
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-6)


def test_a_shared_weight_is_kept_once(tmp_path):
    layers = [f"g{i} = Gemm<transB=1>(h{i}, w)  h{i + 1} = Mul(g{i}, k)" for i in range(20)]
    proto = graphs.model(
        f"(float[N,512] h0) => (float[] h20) {{ {' '.join(layers)} }}",
        w=normal(512, 512),
        k=normal(512),
    )
    assert " 1.1 MB of weights" in run("inspect", graphs.save(tmp_path, "m", proto)).stdout


def test_an_unknown_pass_is_an_error(folder):
    result = run("inspect", folder / "gelu", "--set", "disabled_passes=fuse_all", status=1)
    assert "no pass named 'fuse_all'" in result.stderr


def test_halves_are_computed_in_full_precision(tmp_path, serve):
    proto = graphs.model(
        "(float16[N,8,6,6] x) => (float16[] y) { a = Conv(x, k) b = Relu(a) y = Conv(b, k) }",
        k=CONSTANTS["k3"].astype("f2"),
    )
    assert steps(graphs.save(tmp_path, "m", proto))["Cast"] == 2
    x = {"x": normal(2, 8, 6, 6).astype("f2")}
    actual = serve(tmp_path).infer("m", x)["y"]
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, graphs.reference(proto)(x)["y"], 1e-3, 1e-3)


def test_random_graphs_keep_their_answers_and_are_judged_rightly(tmp_path, serve):
    cases = {f"m{seed}": random_body(seed) for seed in range(120)}
    for index, (name, (body, _)) in enumerate(cases.items()):
        graphs.save(tmp_path, name, model(body), config={"inter_op_threads": 1 + index % 2})
    server = serve(tmp_path)
    for name, (body, mixes) in cases.items():
        check_answers(server, name, model(body))
        config = json.loads(server.get(f"/v2/models/{name}/config").body)
        assert ("dynamic_batching" in config) != mixes, body
