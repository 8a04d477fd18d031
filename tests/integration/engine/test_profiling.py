"""What a profile says of each step, the trace, and the tuner."""

import json
import os
import pty
import re
import subprocess
from itertools import pairwise

import graphs
import numpy as np
import pytest
from harness import INFERD, fake_gpus, run, wait_for

CORES = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")

BLOCK = """(float[N,4,8,8] x) => (float[N,3] y) {
    padded = Pad(x, pads)
    conv = Conv(padded, w)
    normal = BatchNormalization(conv, ones, ones, ones, ones)
    relu = Relu(normal)
    twice = Add(w, w)
    again = Conv<pads=[1,1,1,1]>(relu, twice)
    sum = Add(again, relu)
    sigmoid = Sigmoid(sum)
    swish = Mul(sum, sigmoid)
    mean = ReduceMean<axes=[2,3],keepdims=0>(swish)
    y = Gemm(mean, dense, bias)
}"""


def profile_of(folder, *flags, **options):
    words = ["bench", folder, "--requests=2", "--profile", "--json", *flags]
    return json.loads(run(*words, **options).stdout)["profile"]


def save_block(repository):
    shapes = {"w": (4, 4, 3, 3), "ones": 4, "dense": (4, 3), "bias": 3}
    weights = {name: np.ones(shape, "f") for name, shape in shapes.items()}
    proto = graphs.model(BLOCK, pads=np.int64([0, 0, 1, 1, 0, 0, 1, 1]), **weights)
    return graphs.save(repository, "net", proto)


def covered(profile):
    """The nodes of each step, less the Transposes that a change of layout adds."""
    steps = [step for step in profile["steps"] if step["op"] != "Transpose"]
    return [[name.removeprefix("make_") for name in step["nodes"]] for step in steps]


def test_a_step_lists_the_nodes_that_it_covers(tmp_path):
    folder = save_block(tmp_path)
    assert covered(profile_of(folder)) == [
        ["padded", "conv", "normal", "relu"],
        ["again", "sum", "sigmoid", "swish"],
        ["mean"],
        ["y"],
    ]
    plain = covered(profile_of(folder, "--set", "disabled_passes=all"))
    assert {len(nodes) for nodes in plain} == {1} and ["sigmoid"] in plain
    table = run("bench", folder, "--requests=1", "--profile").stdout
    assert re.search(r"^Conv .* cpu:0 +\d+  make_padded, make_conv, make_normal, ", table, re.M)


def test_a_step_has_its_core_rate_and_bytes(tmp_path):
    graph = (
        """(int64[N,2] ids) => (float[N,2,8] y) { rows = Gather(table, ids) y = MatMul(rows, w) }"""
    )
    proto = graphs.model(graph, table=np.ones((1000, 16), "f"), w=np.ones((16, 8), "f"))
    lookup, product = profile_of(graphs.save(tmp_path, "net", proto), "--cores", CORES[-1])["steps"]
    assert (product["device"], product["core"]) == ("cpu:0", CORES[-1])
    assert product["flops"] == 2 * 2 * 16 * 8
    assert product["gflops_per_second"] == pytest.approx(512 / product["wall_us"] / 1e3)
    assert product["bytes"] == 4 * (2 * 16 + 16 * 8 + 2 * 8)
    assert lookup["bytes"] == 8 * 2 + 2 * 4 * 2 * 16


def test_the_steps_add_up_to_the_run(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", graphs.mlp(2, 512, 512, 512, 2)))

    def adds_up():
        """It may not, in a run that lost its core between two steps."""
        reply = server.post("/v1/models/net:profile", {"instances": [[1, 2]] * 256})
        profile = reply.json()
        compute_ms = float(re.search(r"compute;dur=([\d.]+)", reply.headers["Server-Timing"])[1])
        steps_us = sum(step["wall_us"] for step in profile["steps"])
        assert steps_us == pytest.approx(sum(op["wall_us"] for op in profile["ops"]))
        assert profile["wall_us"] + profile["profiler_us"] == pytest.approx(compute_ms * 1e3, abs=2)
        assert steps_us <= profile["wall_us"]
        return steps_us > 0.9 * compute_ms * 1e3

    wait_for(adds_up)


def read_tracks(path):
    """The events of each track, by its name. None may overlap, or a viewer would drop it."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = {name: [] for name in names.values()}
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)
    for track in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.001 for a, b in pairwise(track))
    return tracks


@needs_two_cores
def test_the_trace_has_a_track_for_each_worker(tmp_path):
    devices = f"--cpu-devices={CORES[0]}:{CORES[1]}"
    flags = ["--set", 'devices=["cpu:0"]', "--set", 'placement={"make_y": "cpu:1"}']
    profile_of(save_block(tmp_path), devices, *flags, "--trace", tmp_path / "trace.json")
    tracks = read_tracks(tmp_path / "trace.json")
    assert list(tracks) == ["cpu:0 worker 0", "cpu:1 worker 0"]
    assert ["make_y"] in [event["args"]["covers"] for event in tracks["cpu:1 worker 0"]]
    assert "Conv" in [event["name"] for event in tracks["cpu:0 worker 0"]]


def test_a_gpu_has_its_steps_and_its_track(tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(4, 8, 2), config={"devices": ["gpu:1"]})
    profile = profile_of(folder, "--trace", tmp_path / "trace.json", env=fake_gpus("delay_us=50"))
    steps = [(step["op"], step["device"]) for step in profile["steps"]]
    assert steps == [(op, "gpu:1") for op in ["Copy", "MatMul", "MatMul", "Copy"]]
    assert len(read_tracks(tmp_path / "trace.json")["gpu:1"]) == 2 * len(steps)


# ---- inferd tune. tests/unit/test_search.c has what it makes of noise. ----

QUICKLY = ["--trial-ms=1", "--clients=4", "--max-latency-ms=60000"]
HELD_BACK = {"batching": {"max_wait_us": 20000}}


@needs_two_cores
def test_tune_prints_a_config_that_works(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(4, 8, 2), config=HELD_BACK)
    cores = f"--cores={CORES[0]},{CORES[1]}"

    def tune():
        """On a loaded machine, even this gain can be lost in the noise."""
        report = json.loads(run("tune", folder, cores, *QUICKLY, "--json").stdout)
        return report["best"] != report["defaults"] and report

    report = wait_for(tune)
    defaults, best, tried = report["defaults"], report["best"], report["tried"]
    assert (defaults["config"], defaults["settings"]) == ({}, {})
    assert defaults["latency_us"]["p50"] > 15000
    assert best["requests_per_second"] > defaults["requests_per_second"]
    assert tried[1]["settings"] == {"cpu_devices": [{"cores": str(core)} for core in CORES[:2]]}
    assert [each["config"]["intra_op_threads"] for each in tried[2:4]] == [1, 2]
    assert [each["config"]["batching"]["max_size"] for each in tried[4:]] == [
        2**i for i in range(8)
    ]

    (folder / "config.json").write_text(json.dumps(tried[-1]["config"]))
    (tmp_path / "server.json").write_text(json.dumps(tried[1]["settings"]))
    (model,) = (
        serve(folder, "--config", tmp_path / "server.json").get("/status.json").json()["models"]
    )
    assert (model["devices"], model["batching"]["max_size"]) == (["cpu:0", "cpu:1"], 128)


def save_unbatchable(repository):
    proto = graphs.model("(float[N,W] x) => (float[N,W] y) { y = Softmax<axis=0>(x) }")
    return graphs.save(repository, "net", proto)


def test_tune_shows_progress_only_on_a_terminal(tmp_path):
    words = ["tune", str(save_unbatchable(tmp_path)), f"--cores={CORES[0]}", *QUICKLY]
    result = run(*words)
    assert "Keep the defaults" in result.stdout and result.stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run([INFERD, *words], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    shown = b""
    while b"100%" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert re.match(rb"\rTuning \[ +\] +0%.*\[#+\] 100%", shown)


def test_tune_fails_if_nothing_meets_the_limit(tmp_path):
    flags = [f"--cores={CORES[0]}", "--trial-ms=1", "--max-latency-ms=1", "--shape=x=2x2000000"]
    result = run("tune", save_unbatchable(tmp_path), *flags, status=1)
    assert (
        "Defaults" in result.stdout and "no setting keeps the latency within 1 ms" in result.stderr
    )
