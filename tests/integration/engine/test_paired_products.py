"""Where a CPU has large products paired, they round about as well as plain sums, on any numbers."""

import graphs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

RANDOM = np.random.default_rng(0)
ROWS, DEPTH, COLUMNS = 24, 600, 260


def normal(*shape):
    return RANDOM.normal(size=shape)


def spread(*shape):
    return 10.0 ** RANDOM.uniform(-6, 6, shape)


X, W, FEATURES = normal(ROWS, DEPTH), normal(DEPTH, COLUMNS) / 25, spread(DEPTH)
CASES = {
    "plain": (X, W),
    "positive": (abs(X) + 3, W),
    "all_positive": (abs(X), abs(W)),
    "rows_of_any_size": (X * spread(ROWS, 1) ** 4, W),
    "columns_of_any_size": (X, W * spread(COLUMNS)),
    "raw_features": (X * FEATURES, W / FEATURES[:, None]),
    "raw_features_plain_weights": (X * FEATURES, W),
    "outlier": (X + 1e6 * (np.arange(DEPTH) == 7), W),
    "unused_outliers": (X + 1e6 * (np.arange(DEPTH) < 20), W * (np.arange(DEPTH) >= 20)[:, None]),
    "sparse_weights": (X * FEATURES, W * (RANDOM.random(W.shape) < 0.02)),
    "exact_one_hot": (np.eye(ROWS, DEPTH, 5), W),
    "exact_integers": ((X * 9).round(), (W * 99).round()),
    "exact_zeros": (0 * X, W),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve_for_module):
    root = tmp_path_factory.mktemp("paired")
    for name, (_, w) in CASES.items():
        signature = f"(float[{ROWS},{DEPTH}] x) => (float[{ROWS},{COLUMNS}] y)"
        model = graphs.model(f"{signature} {{ y = MatMul(x, w) }}", w=np.float32(w))
        graphs.save(root, name, model)
        graphs.save(root, f"{name}_unpaired", model, config={"disabled_passes": "pair_products"})
    return serve_for_module(root)


@pytest.mark.parametrize("name", CASES)
def test_the_worst_error_is_near_that_of_plain_sums(server, name):
    """Each error counts against the sizes of its own terms."""
    x, w = (np.float32(each).astype(float) for each in CASES[name])
    paired, plain = (
        np.max(
            abs(server.infer(each, {"x": np.float32(x)})["y"] - x @ w) / (abs(x) @ abs(w) + 1e-99)
        )
        for each in (name, f"{name}_unpaired")
    )
    assert paired <= 4 * plain


def test_an_infinity_keeps_its_sign_and_its_row(server):
    x = np.float32(X)
    x[3, 10] = np.inf
    y = server.infer("plain", {"x": x})["y"]
    assert_array_equal(y[3], np.sign(W[10]) * np.inf)
    assert np.isfinite(np.delete(y, 3, 0)).all()
