"""Whatever else is being served at the time, a request gets the answer that it gets alone."""

import time

import graphs
import numpy as np
import pytest
from harness import in_parallel, run
from numpy.testing import assert_allclose, assert_array_equal

RANDOM = np.random.default_rng(0)

MASKED_MEAN = graphs.model(
    """(int64[N,T] ids, int64[N,T] mask) => (float[N,T,4] states, float[N,4] pooled) {
        states = Gather(table, ids)
        weights = Cast<to=1>(mask)
        column = Unsqueeze(weights, two)
        kept = Mul(states, column)
        total = ReduceSum<keepdims=0>(kept, one)
        count = ReduceSum(weights, one)
        pooled = Div(total, count)
    }""",
    table=RANDOM.normal(size=(10, 4)).astype("f"),
    one=[1],
    two=[2],
)
PADDING = {"mask": "mask", "values": {"ids": 9}}

MODELS = {
    "scale": graphs.scale(2),
    "mlp": graphs.mlp(32, 256, 256, 4),
    "time_mean": graphs.model(
        "(float[N,T] x) => (float[N] y) { y = ReduceMean<axes=[1], keepdims=0>(x) }"
    ),
    "quantize": graphs.model(
        "(float[N,4] x) => (uint8[N,4] y) { y, scale, zero = DynamicQuantizeLinear(x) }"
    ),
    "by_maximum": graphs.model(
        "(float[N,4] x) => (float[N,4] y) { most = ReduceMax(x) y = Div(x, most) }"
    ),
    "softmax_0": graphs.model("(float[N,2] x) => (float[N,2] y) { y = Softmax<axis=0>(x) }"),
    "lookup": graphs.model(
        "(int64[N] i) => (float[N] y) { y = Gather(table, i) }", table=np.arange(10, dtype="f") * 2
    ),
    "odd_outputs": graphs.model(
        """(float[N,4] x) => (float[N,4] a, float[100,4] b, float[1,N,8] c) {
            a = Neg(x)
            b = Identity(table)
            wide = Concat<axis=1>(x, a)
            c = Unsqueeze(wide, zero)
        }""",
        table=RANDOM.normal(size=(100, 4)).astype("f"),
        zero=[0],
    ),
    "fixed": graphs.model(
        """(float[1,3] x, float[1,3] z) => (float[1,3] y) {
            sum = Add(x, z)
            most = ReduceMax(sum)
            y = Div(sum, most)
        }"""
    ),
    "masked_mean": MASKED_MEAN,
}

# Each of these holds its requests back until they add up to this many rows, so they surely meet.
GATHERED = {
    "gathered_mlp": ("mlp", 63, None),
    "gathered_lookup": ("lookup", 11, None),
    "gathered_time_mean": ("time_mean", 2, None),
    "padded": ("masked_mean", 6, PADDING),
    "bucketed": ("masked_mean", 2, {**PADDING, "bucket": 4}),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    path = tmp_path_factory.mktemp("models")
    for name, proto in MODELS.items():
        graphs.save(path, name, proto)
    for name, (base, rows, padding) in GATHERED.items():
        wait_us = 10_000_000 if rows > 2 else 100_000
        batching = {"max_size": rows, "max_wait_us": wait_us, "padding": padding}
        graphs.save(path, name, MODELS[base], config={"batching": batching})
    return path


@pytest.fixture(scope="module")
def server(serve_for_module, repository):
    return serve_for_module(repository)


def rows_of(count, width):
    return RANDOM.normal(size=(count, width)).astype("f")


def check_together(server, name, requests, rounds=1, proto=None):
    """Sends each request from its own client, all at once, and compares with ONNX Runtime."""
    alone = graphs.reference(proto or MODELS[name])
    answers = in_parallel(lambda r: [server.infer(name, r) for _ in range(rounds)], requests)
    for request, outputs in zip(requests, answers, strict=True):
        for key, expected in alone(request).items():
            for output in outputs:
                assert output[key].shape == expected.shape
                assert_allclose(output[key], expected, rtol=1e-4, atol=1e-5)


def runs_of(server, name):
    return server.metric("inferd_batch_size_count", model=name)


def test_32_clients_are_merged_on_the_defaults(server):
    requests = [{"x": rows_of(1 + i % 3, 32)} for i in range(32)]
    # Only a backlog is merged, so a large request keeps the workers busy meanwhile.
    requests += [{"x": rows_of(2048, 32)} for _ in range(4)]
    runs_alone = 32 + 4 * 2048 // 32
    for rounds in range(1, 200):
        check_together(server, "mlp", requests)
        if runs_of(server, "mlp") < rounds * runs_alone:
            break
    assert runs_of(server, "mlp") < rounds * runs_alone
    rows = sum(len(request["x"]) for request in requests)
    assert server.metric("inferd_batch_size_sum", model="mlp") == rounds * rows


def test_32_clients_in_one_batch_get_their_own_rows(server):
    requests = [{"x": rows_of(1 + i % 3, 32)} for i in range(32)]
    check_together(server, "gathered_mlp", requests, proto=MODELS["mlp"])
    assert runs_of(server, "gathered_mlp") == 1


def test_unequal_lengths_are_not_padded_unasked(server):
    answers = in_parallel(lambda x: server.predict("gathered_time_mean", x), [[[2, 4]], [[1] * 4]])
    assert answers == [[3], [1]]
    assert runs_of(server, "gathered_time_mean") == 2


@pytest.mark.parametrize("name", ["quantize", "by_maximum"])
def test_a_large_value_in_one_request_does_not_reach_another(server, name):
    requests = [{"x": np.float32([[0.1, 0.25, 0.75, 1000 if i % 2 else 1]])} for i in range(8)]
    check_together(server, name, requests, rounds=5)
    assert runs_of(server, name) == 40


def test_softmax_over_axis_0_is_neither_merged_nor_split(server, repository):
    for count, answer in in_parallel(
        lambda count: (count, server.predict("softmax_0", [[1, 2]] * count)), [200, 1, 2, 200]
    ):
        assert_allclose(answer, np.full((count, 2), 1 / count), rtol=1e-5)
    assert runs_of(server, "softmax_0") == 4
    verdict = run("inspect", repository / "softmax_0").stdout.split("Batching")[1]
    assert "one at a time" in verdict and "make_y" in verdict


def test_only_the_guilty_request_of_a_batch_fails(server):
    replies = in_parallel(lambda i: server.try_infer("gathered_lookup", {"i": [i]}), range(11))
    assert [reply.outputs()["y"][0] for reply in replies[:10]] == list(range(0, 20, 2))
    assert replies[10].status == 400 and "10" in replies[10].error


@pytest.mark.parametrize("sizes", [[1, 2, 3, 4, 25, 65], [50, 50], [100, 1]])
def test_outputs_without_a_leading_batch_axis_are_whole(server, sizes):
    check_together(server, "odd_outputs", [{"x": rows_of(size, 4)} for size in sizes], rounds=3)


def test_earlier_sizes_leave_no_trace(server, serve, repository):
    requests = [{"x": rows_of(size, 32)} for size in (10, 2, 10, 1, 32)]
    in_turn = [server.infer("mlp", request)["y"] for request in requests]
    for request, answer in zip(requests, in_turn, strict=True):
        assert_array_equal(answer, serve(repository / "mlp").infer("mlp", request)["y"])


def test_a_request_above_the_largest_size_is_split(server):
    before = runs_of(server, "time_mean")
    check_together(server, "time_mean", [{"x": rows_of(100, 7)}])
    assert runs_of(server, "time_mean") - before == 4
    late_error = server.try_infer("lookup", {"i": [1] * 99 + [10]})
    assert late_error.status == 400


def test_a_fixed_batch_of_1_answers_row_by_row(server):
    x, z = np.abs(rows_of(5, 3)), np.abs(rows_of(5, 3))
    expected = (x + z) / (x + z).max(axis=1, keepdims=True)
    assert_allclose(server.infer("fixed", {"x": x, "z": z})["y"], expected, rtol=1e-6)
    unequal = server.try_infer("fixed", {"x": x, "z": z[:2]})
    assert unequal.status == 400 and "rows" in unequal.error
    too_wide = server.try_infer("fixed", {"x": rows_of(5, 4), "z": z})
    assert too_wide.status == 400 and "[5,4]" in too_wide.error


def test_an_empty_batch_gets_an_empty_answer(server):
    assert server.infer("mlp", {"x": rows_of(0, 32)})["y"].shape == (0, 4)


def test_empty_rows_are_not_split(server):
    assert server.infer("scale", {"x": rows_of(100_000, 0)})["y"].shape == (100_000, 0)
    assert runs_of(server, "scale") == 1


def tokens(rows, length):
    return {"ids": RANDOM.integers(0, 9, (rows, length)), "mask": np.ones((rows, length), np.int64)}


def test_lengths_are_padded_and_trimmed_where_the_config_says_how(server):
    requests = [tokens(1, 1), tokens(2, 7), tokens(1, 16), tokens(2, 3)]
    check_together(server, "padded", requests, proto=MASKED_MEAN)
    assert runs_of(server, "padded") == 1


def test_lengths_in_different_buckets_run_apart(server):
    check_together(server, "bucketed", [tokens(1, 4), tokens(1, 5)], proto=MASKED_MEAN)
    assert runs_of(server, "bucketed") == 2


@pytest.mark.parametrize(
    ("dtype", "first", "reduce"),
    [
        ("float", "Mul(x, mask)", "ReduceMean"),
        ("float", "Mul(x, mask)", "ReduceMax"),
        ("int64", "Gather(table, x)", "ReduceMax"),
    ],
)
def test_padding_that_changes_the_answer_fails_the_load(tmp_path, dtype, first, reduce):
    ignores_mask = graphs.model(
        f"""({dtype}[N,T] x, float[N,T] mask) => (float[N] y) {{
            kept = {first}
            y = {reduce}<axes=[1], keepdims=0>(kept)
        }}""",
        table=np.float32([5, 1, 2]),
    )
    config = {"batching": {"padding": {"mask": "mask", "values": {"x": 0}}}}
    folder = graphs.save(tmp_path, "net", ignores_mask, config=config)
    assert "padding changes output 'y'" in run("inspect", folder, status=1).stderr


@pytest.mark.alone
def test_a_wait_for_a_batch_yields_to_a_deadline(server):
    start = time.monotonic()
    server.infer("gathered_mlp", {"x": rows_of(1, 32)}, {"timeout": 2_000_000})
    assert 0.9 < time.monotonic() - start < 9


def test_branches_may_run_at_once(serve, repository):
    server = serve(repository / "odd_outputs", "--set", "inter_op_threads=2")
    check_together(server, "odd_outputs", [{"x": rows_of(size, 4)} for size in (1, 7)], rounds=3)
