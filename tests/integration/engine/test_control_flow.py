"""If, Loop, Scan, sequences and shapes that depend on data, beside ONNX Runtime."""

import graphs
import numpy as np
import pytest
from control_cases import BODIES, feeds, model
from differential import assert_close

FOREVER = """y = Loop(, yes, x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] u) {
    d = Greater(n, one)  u = Neg(v) }>"""
OTHERS = {
    "forever_from_two": model(FOREVER),
    "as_long_as_asked": model(
        "k = Unsqueeze(n, first)  o = ConstantOfShape(k)  s = ReduceSum(o)  y = Add(x, s)"
    ),
    "item_as_asked": model("s = SequenceConstruct(x, x)  y = SequenceAt(s, n)"),
    "branch_never_valid": model(
        """s = Shape(x)  d = Gather(s, one)  c = Equal(d, one)  y = If(c) <
        then_branch = t () => (float[] a) { a = Squeeze(x, second) },
        else_branch = e () => (float[] b) { b = Identity(x) }>"""
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve_for_module):
    folder = tmp_path_factory.mktemp("control")
    for name, proto in {**{k: model(body) for k, body in BODIES.items()}, **OTHERS}.items():
        graphs.save(folder, name, proto)
    return serve_for_module(folder)


@pytest.mark.parametrize("name", BODIES)
def test_as_onnx_runtime(server, name):
    reference = graphs.reference(model(BODIES[name]))
    for rows, n in [(4, 3), (1, 0), (5, 1), (4, 3), (2, 5)]:
        inputs = feeds(rows, n)
        assert_close(server.infer(name, inputs)["y"], reference(inputs)["y"], 1e-4, 1e-5)


def test_a_branch_that_the_shapes_rule_out_is_not_checked(server):
    inputs = feeds(2, 0)
    np.testing.assert_array_equal(server.infer("branch_never_valid", inputs)["y"], inputs["x"])


def test_an_endless_loop_stops_at_the_deadline(server):
    assert server.try_infer("forever_from_two", feeds(1, 2), {"timeout": 50_000}).status == 504
    assert server.infer("forever_from_two", feeds(1, 0))["y"].shape == (1, 3)


@pytest.mark.parametrize(
    ("n", "status", "cause"),
    [(2**40, 413, "limit"), (2**62, 413, "too large"), (-1, 400, "-1")],
)
def test_a_shape_that_cannot_be_is_refused(server, n, status, cause):
    reply = server.try_infer("as_long_as_asked", feeds(1, n))
    assert reply.status == status and cause in reply.error
    assert server.infer("as_long_as_asked", feeds(1, 3))["y"].shape == (1, 3)


def test_a_position_out_of_range_is_a_400(server):
    reply = server.try_infer("item_as_asked", feeds(1, 2))
    assert reply.status == 400 and "position 2 is out of range for 2 items" in reply.error


def test_a_loop_that_hoards_stops_at_the_memory_limit(tmp_path, serve):
    body = """last, y = Loop(n, yes, x) <
        body = b (int64 i, bool c, float[] v) => (bool d, float[] u, float[] each) {
            d = Identity(c)  u = Identity(v)  each = Neg(v) }>"""
    graphs.save(tmp_path, "m", model(body), config={"memory_limit_bytes": 1 << 20})
    server = serve(tmp_path)
    assert server.try_infer("m", feeds(1000, 10**9)).status == 413
    assert server.infer("m", feeds(1000, 0))["y"].shape[0] == 0
    assert server.infer("m", feeds(1000, 9))["y"].shape == (9, 1000, 3)


def test_a_scan_needs_equal_lengths_and_keeps_the_shape_of_none(tmp_path, serve):
    proto = graphs.model("""(float[N,A] x, float[N,B] z) => (float[] y) { y = Scan(x, z) <
        num_scan_inputs = 2, scan_input_axes = [1, 1], scan_output_axes = [1],
        body = b (float[] p, float[] q) => (float[] r) { r = Neg(p) }> }""")
    server = serve(graphs.save(tmp_path, "m", proto))
    ones = np.ones((2, 3), "f")
    assert server.try_infer("m", {"x": ones[:, :2], "z": ones}).status == 400
    assert server.infer("m", {"x": ones[:, :0], "z": ones[:, :0]})["y"].shape == (2, 0)
