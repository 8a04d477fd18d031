"""A batch whose values outgrow the cache is run a few rows at a time."""

import graphs
import numpy as np
import pytest

SIDE = 256
WIDE = """(float[N,1,256,256] x, float[N,1] gain) => (float[] y, float[] same, float[] flat) {{
    a = Conv(x, w)  b = Softmax<axis={axis}>(a)  p = ReduceMax<axes=[2,3], keepdims=0>(b)
    y = Mul(p, gain)  same = Identity(y)  flat = Flatten(x)
}}"""
WEIGHTS = np.random.default_rng(0).normal(size=(16, 1, 1, 1)).astype("f")


def inputs(rows):
    random = np.random.default_rng(rows)
    return {
        "x": random.normal(size=(rows, 1, SIDE, SIDE)).astype("f"),
        "gain": random.normal(size=(rows, 1)).astype("f"),
    }


@pytest.mark.parametrize("axis", [1, 0], ids=["rows_apart", "rows_mixed"])
def test_each_row_gets_its_answer(tmp_path, serve, axis):
    proto = graphs.model(WIDE.format(axis=axis), w=WEIGHTS)
    server, reference = serve(graphs.save(tmp_path, "m", proto)), graphs.reference(proto)
    for rows in (2, 7, 11):
        actual, expected = server.infer("m", inputs(rows)), reference(inputs(rows))
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], 1e-5)


def test_a_batch_needs_the_memory_of_a_slice(tmp_path, serve):
    """Each row's values take 4 MB or more, and all the rows' would not fit."""
    folder = graphs.save(tmp_path, "m", graphs.model(WIDE.format(axis=1), w=WEIGHTS))
    server = serve(folder, "--max-memory-bytes", "200M")
    assert server.infer("m", inputs(60))["y"].shape == (60, 16)
