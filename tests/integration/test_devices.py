"""Where the server's threads run, as the kernel sees it."""

import json
import os
from pathlib import Path

import graphs
import numpy as np
import pytest
from harness import in_parallel, run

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
