"""Where the server's threads run, as the kernel sees it."""

import io
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphs
import numpy as np
import pytest
from harness import fake_gpus, in_parallel, run, wait_for
from PIL import Image

CORES = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="there is only one core")


def affinities(server):
    """Each thread's name and cores."""
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return [((t / "comm").read_text().strip(), os.sched_getaffinity(int(t.name))) for t in tasks]


def worker_cores(server):
    return sorted(sorted(cores) for name, cores in affinities(server) if name.startswith("worker"))


@pytest.fixture
def folder(tmp_path):
    return graphs.save(tmp_path, "net", graphs.scale(2))


def test_the_affinity_mask_bounds_the_workers(serve, folder):
    wrapper = ["taskset", "-c", str(CORES[-1])]
    server = serve(folder, wrapper=wrapper)
    assert worker_cores(server) == [[CORES[-1]]]
    assert f"cpu:0 has 1 worker, pinned to core {CORES[-1]}" in server.log
    outside = run("serve", folder, "--port=0", "--cores", CORES[-1] + 1, status=1)
    assert "is not among those that this process may use" in outside.stderr


def test_images_are_decoded_by_the_workers(serve, tmp_path):
    proto = graphs.model("(uint8[N,3,8,8] x) => (uint8[N,3,8,8] y) { y = Identity(x) }")
    server = serve(graphs.save(tmp_path, "net", proto))
    file = io.BytesIO()
    Image.new("RGB", (2500, 2500)).save(file, "PNG")
    before = [server.cpu_ns(prefix) for prefix in ("", "worker")]
    assert server.post("/v1/models/net:predict", file.getvalue()).status == 200
    assert server.cpu_ns("worker") - before[1] > (server.cpu_ns("") - before[0]) / 2


@needs_two_cores
def test_cores_and_pinning(serve, folder):
    a, b = CORES[:2]
    assert worker_cores(serve(folder, "--cores", f"{a},{b}")) == [[a], [b]]
    assert worker_cores(serve(folder, f"--cores={a},{b}", "--pin-threads=never")) == [[a, b]] * 2
    threads = dict(affinities(serve(folder, "--cores", b)))
    assert threads["worker-0"] == threads["sweeper"] == {b}


@needs_two_cores
def test_models_run_only_on_their_devices(serve, tmp_path):
    settings = tmp_path / "server.json"
    settings.write_text(json.dumps({"cpu_devices": [{"cores": str(core)} for core in CORES[:2]]}))
    for name, devices in [("left", ["cpu:0"]), ("right", ["cpu:1"]), ("both", None)]:
        graphs.save(tmp_path, name, graphs.mlp(64, 64), config={"devices": devices})
    server = serve(tmp_path, "--config", settings)

    def device_of(name):
        reply = server.post(f"/v1/models/{name}:profile", {"instances": [[1] * 64]})
        return reply.json()["steps"][0]["device"]

    assert set(in_parallel(device_of, ["left"] * 8)) == {"cpu:0"}
    assert set(in_parallel(device_of, ["right"] * 8)) == {"cpu:1"}
    assert set(in_parallel(device_of, ["both"] * 8)) <= {"cpu:0", "cpu:1"}
    assert server.metric("inferd_core_busy_seconds_total", device="cpu:1", core=CORES[1]) > 0
    overlapping = run(
        "inspect", tmp_path / "both", f"--cpu-devices={CORES[0]}:{CORES[0]}", status=1
    )
    assert "cpu:1: it shares a core" in overlapping.stderr


@pytest.mark.skipif(CORES[:2] != [0, 1], reason="the described machine has cores 0 and 1")
def test_each_numa_node_gets_its_own_copy_of_the_weights(serve, tmp_path):
    proto = graphs.mlp(64, 64)
    folder = graphs.save(tmp_path, "net", proto)
    x = {"x": np.ones((1, 64), "f")}
    sizes = []
    for machine in ("numa:1 core:2 pu:1", "package:2 numa:1 core:1 pu:1"):
        server = serve(folder, "--cpu-devices", "0:1", env={"HWLOC_SYNTHETIC": machine})
        sizes.append(server.metric("inferd_model_memory_bytes", model="net"))
        answer = server.infer("net", x)["y"]
        np.testing.assert_allclose(answer, graphs.reference(proto)(x)["y"], atol=1e-5)
    assert sizes[1] == 2 * sizes[0] > 0


TWO_DEVICES = "--cpu-devices=" + ":".join(map(str, CORES[:2]))
CHAIN = graphs.model(
    """(float[N,256] x) => (float[N,256] y) {
        a = MatMul(x, w) b = Softmax(a) c = MatMul(b, w) y = LogSoftmax(c)
    }""",
    w=np.random.default_rng(0).normal(0, 0.2, (256, 256)).astype("f"),
)
LOOKUP = graphs.model(
    "(int64[N] x) => (float[N] y) { y = Gather(table, x) }", table=np.arange(10, dtype="f")
)
SQUARE = graphs.model(
    "(float[1] x) => (float[1,1] y) { a = Expand(x, side) b = MatMul(a, a) y = ReduceMax(b) }",
    side=np.int64([512, 512]),
)


def save_placed(repository, name, home, placement, proto=CHAIN):
    return graphs.save(repository, name, proto, config={"devices": [home], "placement": placement})


def rows(seed, count=4):
    return {"x": np.random.default_rng(seed).normal(size=(count, 256)).astype("f")}


def devices_by_name(steps):
    return {step["name"]: step.get("device") for step in steps}


@needs_two_cores
def test_the_first_glob_that_matches_places_a_step(serve, tmp_path):
    graphs.save(tmp_path, "whole", CHAIN)
    save_placed(tmp_path, "split", "cpu:0", {"make_c": "cpu:0", "make_[bcy]": "cpu:1"})
    server = serve(tmp_path, TWO_DEVICES)
    answer = server.infer("split", rows(0))["y"]
    np.testing.assert_array_equal(answer, server.infer("whole", rows(0))["y"])
    np.testing.assert_allclose(answer, graphs.reference(CHAIN)(rows(0))["y"], atol=1e-4)
    report = server.post("/v1/models/split:profile", {"instances": [[1] * 256]}).json()
    expected = {"make_a": "cpu:0", "make_b": "cpu:1", "make_c": "cpu:0", "make_y": "cpu:1"}
    assert devices_by_name(report["steps"]) == expected


@needs_two_cores
def test_the_commands_follow_a_placement(tmp_path):
    folder = save_placed(tmp_path, "net", "cpu:0", {"make_b": "cpu:1"})
    expected = {"make_a": None, "make_b": "cpu:1", "make_c": None, "make_y": None}
    inspect = ["inspect", folder, TWO_DEVICES]
    assert "\nPlacement\n  cpu:1  make_b\n\n" in run(*inspect).stdout
    assert devices_by_name(json.loads(run(*inspect, "--json").stdout)["nodes"]) == expected
    bench = ["bench", folder, TWO_DEVICES, "--profile", "--requests=3"]
    expected = {name: device or "cpu:0" for name, device in expected.items()}
    rows_found = re.findall(r"(cpu:\d) +\d+  (make_\w)", run(*bench).stdout)
    assert {name: device for device, name in rows_found} == expected
    assert devices_by_name(json.loads(run(*bench, "--json").stdout)["profile"]["steps"]) == expected
    body = tmp_path / "body.json"
    body.write_text(json.dumps({"instances": rows(0)["x"].tolist()}))
    predict = ["predict", folder, body, TWO_DEVICES]
    assert run(*predict).stdout == run(*predict, "--set", "placement=null").stdout


@needs_two_cores
@pytest.mark.alone
def test_placed_work_counts_for_the_device_that_does_it(serve, tmp_path):
    server = serve(save_placed(tmp_path, "net", "cpu:0", {"*": "cpu:1"}, SQUARE), TWO_DEVICES)

    def busy_after_a_run():
        assert server.infer("net", {"x": np.float32([1])})["y"] == 512
        name = "inferd_core_busy_seconds_total"
        return np.array([server.metric(name, device=f"cpu:{i}") for i in range(2)])

    home, away = np.median(np.diff([busy_after_a_run() for _ in range(8)], axis=0), axis=0)
    assert 0 < home < away


@pytest.mark.alone
def test_placed_steps_do_not_starve_a_devices_own_models(serve, tmp_path):
    config = {"devices": ["gpu:0", "gpu:1"], "placement": {"*": "cpu:0"}, "gpu_check": False}
    graphs.save(tmp_path, "guest", SQUARE, config=config)
    graphs.save(tmp_path, "own", graphs.scale(2))
    server = serve(tmp_path, "--cores", CORES[0], "--max-queue-ms=30000", env=fake_gpus())
    is_over = threading.Event()

    def keep_the_device_busy():
        while not is_over.is_set():
            server.infer("guest", {"x": np.float32([1])})

    with ThreadPoolExecutor(6) as pool:
        guests = [pool.submit(keep_the_device_busy) for _ in range(6)]
        try:
            wait_for(lambda: server.metric("inferd_queue_depth", model="guest") > 0)
            assert server.predict("own", [[1]]) == [[2]]
        finally:
            is_over.set()
    for guest in guests:
        guest.result()


@needs_two_cores
def test_models_placed_crosswise_do_not_deadlock(serve, tmp_path):
    save_placed(tmp_path, "left", "cpu:0", {"make_[ac]": "cpu:1"})
    save_placed(tmp_path, "right", "cpu:1", {"make_[ac]": "cpu:0"})
    server = serve(tmp_path, TWO_DEVICES, "--max-queue-ms=60000")
    reference = graphs.reference(CHAIN)

    def ask(client):
        inputs = rows(client, count=32)
        expected = reference(inputs)["y"]
        for _ in range(25):
            answer = server.infer(["left", "right"][client % 2], inputs)["y"]
            np.testing.assert_allclose(answer, expected, atol=1e-4)

    in_parallel(ask, range(8))


@needs_two_cores
def test_a_glob_that_matches_nothing_fails_the_load(tmp_path):
    folder = save_placed(tmp_path, "net", "cpu:0", {"make_a": "cpu:1", "/encoder/*": "cpu:1"})
    assert "'/encoder/*' matches no node" in run("inspect", folder, TWO_DEVICES, status=1).stderr


def test_a_glob_whose_node_was_fused_only_warns(serve, tmp_path):
    server = serve(save_placed(tmp_path, "net", "cpu:0", {"make_r0": "cpu:0"}, graphs.mlp(4, 4, 2)))
    assert "'make_r0' has no effect, as its node is fused into 'make_h0'" in server.log
    assert len(server.predict("net", [[1, 2, 3, 4]])[0]) == 2


@needs_two_cores
def test_an_error_in_a_placed_step_fails_only_its_request(serve, tmp_path):
    server = serve(save_placed(tmp_path, "net", "cpu:0", {"*": "cpu:1"}, LOOKUP), TWO_DEVICES)
    *good, bad = in_parallel(lambda i: server.try_infer("net", {"x": np.int64([i])}), range(11))
    assert [reply.outputs()["y"].item() for reply in good] == list(range(10))
    assert bad.status == 400
    assert "make_y" in bad.error
