"""Copies, replays, FP16 and the check at load, on the fake GPUs."""

import re
from collections import Counter

import control_cases as control
import graphs
import numpy as np
import pass_cases as passes
import pytest
from differential import assert_close, load_error
from harness import fake_gpus, run

ON_GPU = {"devices": ["gpu:0"]}


def rows(count, width=16, seed=0):
    return {"x": np.random.default_rng(seed).normal(size=(count, width)).astype("f")}


def is_within(actual, expected, share):
    difference = np.linalg.norm(actual - expected)
    return actual.shape == expected.shape and difference <= share * np.linalg.norm(expected)


class Events:
    """What the fake GPUs have done since the last look, counted by their first word."""

    def __init__(self, path):
        self.path, self.seen = path, 0

    def take(self):
        lines = self.path.read_text().splitlines()[self.seen :]
        self.seen += len(lines)
        return Counter(line.split()[1] for line in lines)


def test_control_flow_and_shapes_that_depend_on_data(tmp_path, serve):
    for name, body in control.BODIES.items():
        graphs.save(tmp_path, name, control.model(body), config=ON_GPU)
    server = serve(tmp_path, env=fake_gpus())
    for name, body in control.BODIES.items():
        reference = graphs.reference(control.model(body))
        for count, n in [(4, 3), (1, 0), (5, 1), (4, 3), (4, 2), (4, 3)]:
            inputs = control.feeds(count, n)
            assert_close(server.infer(name, inputs)["y"], reference(inputs)["y"], 1e-4, 1e-5)


DEVICES = ["gpu:0", "gpu:1", "cpu:0"]


def scattered(seed):
    """A random graph whose nodes' names start with a device. No pass removes the last three."""
    body = passes.random_body(seed)[0] + "  s = Sin(y)  t = Cos(s)  z = Atan(t)"
    proto, random = passes.model(body), np.random.default_rng(seed)
    proto.graph.output.add().name = "z"
    homes = [*random.choice(DEVICES, len(proto.graph.node) - 3), *random.permutation(DEVICES)]
    for node, home in zip(proto.graph.node, homes, strict=True):
        node.name = f"{home}/{node.name}"
    return proto


def test_random_graphs_spread_over_three_devices(tmp_path, serve):
    protos = {f"m{seed}": scattered(seed) for seed in range(30)}
    placement = {f"{device}/*": device for device in DEVICES}
    for seed, (name, proto) in enumerate(protos.items()):
        config = {"devices": [DEVICES[seed % 3]], "placement": placement, "gpu_check": False}
        graphs.save(tmp_path, name, proto, config=config)
    server = serve(tmp_path, env=fake_gpus("lacks=Sigmoid"))
    for name, proto in protos.items():
        reference = graphs.reference(proto)
        for seed, count in enumerate([2, 2, 1, 2, 2, 2]):
            x = {"x": np.random.default_rng(seed).normal(size=(count, 8, 6, 6)).astype("f")}
            actual, expected = server.infer(name, x), reference(x)
            assert is_within(actual["y"], expected["y"], 1e-5), name
            assert_close(actual["z"], np.arctan(np.cos(np.sin(actual["y"]))), 1e-4, 1e-5)


def test_weights_go_up_once_and_a_known_shape_is_replayed(tmp_path, serve):
    proto, events = graphs.mlp(16, 64, 64, 4), Events(tmp_path / "events")
    server = serve(
        graphs.save(tmp_path, "m", proto, config=ON_GPU), env=fake_gpus(f"log={events.path}")
    )
    assert events.take()["search"] > 0
    for seed in range(12):
        x = rows(3, seed=seed)
        assert_close(server.infer("m", x)["y"], graphs.reference(proto)(x)["y"], 1e-4, 1e-5)
    seen = events.take()
    assert (seen["upload"], seen["download"], seen["search"], seen["open"]) == (12, 12, 0, 0)
    # Each of the GPU's two workers runs the three layers once as they are, and once to record them.
    assert seen["replay"] >= 10 and seen["record"] <= 2 and seen["kernel"] <= 2 * 2 * 3


def test_a_value_is_copied_once_for_all_its_users(tmp_path, serve):
    proto = graphs.model(
        """(float[N,16] x) => (float[] y) { a = Cos(x)  b = Sin(a)  c = Tan(b)  d = Atan(b)
            y = Concat<axis=1>(c, d, b, a, x) }"""
    )
    events = Events(tmp_path / "events")
    env = fake_gpus(f"lacks=Sin log={events.path}")
    server = serve(graphs.save(tmp_path, "m", proto, config=ON_GPU), env=env)
    events.take()
    assert_close(server.infer("m", rows(2))["y"], graphs.reference(proto)(rows(2))["y"], 1e-4, 1e-5)
    seen = events.take()
    assert (seen["upload"], seen["download"]) == (2, 2)  # x and b; a and y


def test_a_larger_batch_ends_the_replays_of_the_old_arena(tmp_path, serve):
    proto = graphs.mlp(16, 64, 4)
    server = serve(graphs.save(tmp_path, "m", proto, config=ON_GPU), env=fake_gpus())
    for seed, count in enumerate([1] * 6 + [30] * 6 + [1] * 6):
        x = rows(count, seed=seed)
        assert_close(server.infer("m", x)["y"], graphs.reference(proto)(x)["y"], 1e-4, 1e-5)


CHAIN = graphs.model(
    "(float[N,16] x) => (float[] y) { a = Cos(x)  b = Softmax(a)  c = Atan(b)  y = Tan(c) }"
)
CHOICE = graphs.model(
    "(float[N,16] x) => (int64[] y) { a = Sin(x)  b = Mul(a, k)  y = Cast<to=7>(b) }",
    k=np.float32(1e6),
)


def load(tmp_path, proto, settings, status, **config):
    folder = graphs.save(tmp_path, "m", proto, config={**ON_GPU, **config})
    return run("inspect", folder, env=fake_gpus(settings), status=status)


def test_a_wrong_kernel_fails_the_load_and_is_named(tmp_path):
    result = load(tmp_path, CHAIN, "wrong=Softmax", 1)
    assert re.search(r"first step that differs.*'make_b' \(Softmax on fake\)", result.stderr)
    load(tmp_path, CHAIN, "wrong=Softmax", 0, gpu_check=False)


def test_a_wrong_replay_fails_the_load(tmp_path):
    assert "no step is when they run one at a time" in load(tmp_path, CHAIN, "stale=1", 1).stderr


def test_a_choice_that_rounding_tips_is_not_a_fault(tmp_path):
    result = load(tmp_path, CHOICE, "noise=1e-5", 0)
    assert "where rounding tips a choice" in result.stdout + result.stderr
    assert "'make_y' (Cast on fake)" in load(tmp_path, CHOICE, "wrong=Cast", 1).stderr


def test_fp16_keeps_the_types_of_the_ports_and_close_answers(tmp_path, serve):
    protos = {name: passes.model(body) for name, (body, _) in passes.CASES.items()}
    for name, proto in protos.items():
        graphs.save(tmp_path, name, proto, config={**ON_GPU, "precision": "fp16"})
    log = tmp_path / "events"
    server = serve(tmp_path, env=fake_gpus(f"log={log}"))
    x = {"x": np.random.default_rng(0).normal(size=(3, 8, 6, 6)).astype("f")}
    for name, proto in protos.items():
        assert not load_error(server, name)
        actual = server.infer(name, x)["y"]
        assert actual.dtype == np.float32
        assert is_within(actual, graphs.reference(proto)(x)["y"], 5e-3), name
    assert "Conv FP16" in log.read_text()


@pytest.mark.parametrize(
    "body, narrow",
    [
        ("a = MatMul(x, w)  b = Softmax(a)  y = MatMul(b, w)", {"MatMul", "Softmax"}),
        ("a = MatMul(x, w)  y = Exp(a)", {"MatMul"}),
        ("a = MatMul(x, w)  y = Mul(a, a)", {"MatMul"}),
        ("y = MatMul(x, huge)", set()),
        ("y = Softmax(x)", set()),
        ("c = ReduceMax<axes=[1]>(x)  a = MatMul(c, row)  y = Sin(a)", set()),
        ("m = Exp(x)  t = Transpose(x)  s = Mul(t, w)  p = MatMul(x, s)  y = Add(p, m)", set()),
    ],
)
def test_fp16_leaves_alone_what_would_overflow(tmp_path, body, narrow):
    weights = {"w": np.eye(16, dtype="f") * 2, "huge": np.eye(16, dtype="f") * 1e5}
    weights["row"] = np.ones((1, 8), "f")
    proto = graphs.model(f"(float[16,16] x) => (float[] y) {{ {body} }}", **weights)
    load(tmp_path, proto, f"log={tmp_path / 'events'}", 0, precision="fp16")
    ops = set(re.findall(r"search (\w+) FP16", (tmp_path / "events").read_text()))
    assert ops - {"Cast"} == narrow
