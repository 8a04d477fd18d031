"""The server and its commands on GPUs, which the fake module stands in for."""

import json
import re
from pathlib import Path

import graphs
import numpy as np
import pytest
from differential import load_error
from harness import fake_gpus, in_parallel, run, wait_for

NET = graphs.model(
    """(float[N,8] x) => (float[N,8] y) { a = MatMul(x, w) b = Softmax(a) y = MatMul(b, w) }""",
    w=np.random.default_rng(0).normal(size=(8, 8)).astype("f"),
)
REFERENCE = graphs.reference(NET)
DOUBLE = graphs.scale(2)
ON_GPU = {"devices": ["gpu:0"]}
NO_MODULE = {"INFERD_GPU_MODULE": "/nonexistent/module.so"}


def check_answer(server, name, seed=0):
    inputs = {"x": np.random.default_rng(seed).normal(size=(1 + seed % 3, 8)).astype("f")}
    np.testing.assert_allclose(server.infer(name, inputs)["y"], REFERENCE(inputs)["y"], atol=1e-5)


def devices_of(steps):
    return {step["name"]: step.get("device") for step in steps if step["op"] != "Copy"}


def profile(server, name):
    reply = server.post(f"/v1/models/{name}:profile", {"instances": [[1] * 8]})
    return {k: v for k, v in devices_of(reply.json()["steps"]).items() if k.startswith("make_")}


def full(value, width=8):
    return {"x": np.full((1, width), value, "f")}


def test_a_gpu_is_opened_only_once_a_config_names_it(serve, tmp_path):
    events = tmp_path / ".events"
    graphs.save(tmp_path, "plain", NET)
    server = serve(tmp_path, "--poll-ms=10", env=fake_gpus(f"log={events}"))
    check_answer(server, "plain")
    assert "libinferd-fake" not in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "inferd_gpu" not in server.get("/metrics").body.decode()

    graphs.save(tmp_path, ".net", NET, config={"devices": ["gpu:1"]}).rename(tmp_path / "net")
    server.wait_for_log("gpu:1 has 2 workers, for Fake GPU")
    wait_for(lambda: server.get("/v2/models/net/ready").status == 200)
    at_load = events.read_text()
    in_parallel(lambda seed: check_answer(server, "net", seed), range(16))
    assert set(profile(server, "net").values()) == {"gpu:1"}
    assert set(profile(server, "plain").values()) == {"cpu:0"}
    assert "gpu:0" not in events.read_text()
    assert not re.search("open|search", events.read_text()[len(at_load) :])


def test_max_size_bounds_the_search_at_load(tmp_path):
    events = tmp_path / "events"
    folder = graphs.save(tmp_path, "net", NET, config={**ON_GPU, "batching": {"max_size": 64}})
    run("inspect", folder, env=fake_gpus(f"log={events}"))
    assert max(map(int, re.findall(r"search Softmax FP32 \[(\d+)", events.read_text()))) == 64


def test_replicas_share_one_queue(serve, tmp_path):
    config = {"devices": ["gpu:0", "gpu:1", "cpu:0"], "batching": {"max_size": 1}}
    server = serve(graphs.save(tmp_path, "net", NET, config=config), env=fake_gpus("delay_us=5000"))
    seen = set()

    def all_have_served():
        seen.update(in_parallel(lambda _: profile(server, "net")["make_b"], range(96)))
        return seen == {"gpu:0", "gpu:1", "cpu:0"}

    # For all that the scheduler knows the CPU is slow, so only a long backlog brings it in.
    assert {profile(server, "net")["make_b"] for _ in range(5)} <= {"gpu:0", "gpu:1"}
    wait_for(all_have_served)
    in_parallel(lambda seed: check_answer(server, "net", seed), range(24))


def test_batches_on_a_gpu_give_each_request_its_own_answer(serve, tmp_path):
    config = {**ON_GPU, "batching": {"max_size": 4, "max_wait_us": 10_000_000}}
    server = serve(graphs.save(tmp_path, "net", DOUBLE, config=config), env=fake_gpus())
    for width in (8, 5000):  # the second is written by the CPU's workers
        answers = in_parallel(lambda i, w=width: server.infer("net", full(i, w))["y"], range(8))
        np.testing.assert_array_equal(answers, [full(2 * i, width)["x"] for i in range(8)])
    assert server.metric("inferd_batch_size_count", model="net") == 4


def test_a_gpu_model_is_parsed_on_the_cpu(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", DOUBLE, config=ON_GPU), env=fake_gpus())
    body = json.dumps({"instances": [[0.123456] * 100_000, "not a row"]})
    before = [server.cpu_ns(prefix) for prefix in ("gpu:0", "worker")]
    for _ in range(8):
        assert server.post("/v1/models/net:predict", body).status == 400
    assert (server.cpu_ns("gpu:0") - before[0]) * 10 < server.cpu_ns("worker") - before[1]
    assert server.predict("net", [[1] * 5000]) == [[2] * 5000]


@pytest.mark.parametrize(
    ("home", "away"), [("cpu:0", "gpu:1"), ("gpu:0", "cpu:0"), ("gpu:1", "gpu:0")]
)
def test_placement_crosses_kinds_of_device(serve, tmp_path, home, away):
    events = tmp_path / "events"
    config = {"devices": [home], "placement": {"make_b": away}}
    server = serve(graphs.save(tmp_path, "net", NET, config=config), env=fake_gpus(f"log={events}"))
    opened = events.read_text().count("open")
    in_parallel(lambda seed: check_answer(server, "net", seed), range(16))
    assert profile(server, "net") == {"make_a": home, "make_b": away, "make_y": home}
    assert events.read_text().count("open") == opened


def test_the_commands_show_where_each_node_runs(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", NET, config={"devices": ["cpu:0", "gpu:1"]})
    env = fake_gpus("lacks=Softmax")
    expected = {"make_a": "gpu:1", "make_b": "cpu", "make_y": "gpu:1"}
    report = json.loads(run("inspect", folder, "--json", env=env).stdout)
    assert report["devices"] == ["cpu:0", "gpu:1"]
    assert devices_of(report["nodes"]).items() >= expected.items()
    text = run("inspect", folder, env=env).stdout
    assert "in fp32 on cpu:0 gpu:1\n" in text
    assert all(f"\n  {device:5}  {name}\n" in text for name, device in expected.items())
    assert profile(serve(folder, env=env), "net") == expected

    bench = run("bench", folder, '--set=devices=["gpu:1"]', "--profile", "--requests=3", env=env)
    assert re.search(r"gpu:1 +\d+  make_a", bench.stdout)
    assert re.search(r"^gpu:1 +2 workers", bench.stdout, re.M)
    body = tmp_path / "body.json"
    body.write_text(json.dumps({"instances": [[1] * 8]}))
    answer = json.loads(run("predict", folder, body, env=env).stdout)["predictions"]
    np.testing.assert_allclose(answer, REFERENCE(full(1))["y"], atol=1e-5)


@pytest.mark.parametrize(
    ("precision", "devices", "gpu_type"),
    [
        ("fp16", ["gpu:0"], "FP16"),
        ("fp16", ["gpu:0", "cpu:0"], "FP16"),
        ("tf32", ["gpu:0", "cpu:0"], "FP32"),
        ("bf16", ["gpu:0", "cpu:0"], "BF16"),
        ("int8", ["gpu:0", "cpu:0"], "FP32"),
    ],
)
def test_a_precision_holds_where_a_device_has_it(serve, tmp_path, precision, devices, gpu_type):
    events = tmp_path / "events"
    folder = graphs.save(tmp_path, "net", NET, config={"devices": devices, "precision": precision})
    server = serve(folder, env=fake_gpus(f"log={events}"))
    for path in ("/v1/models/net/metadata", "/v2/models/net"):
        assert server.get(path).json()["properties"] == {"precision": precision}
    answer = server.infer("net", full(1))["y"]
    np.testing.assert_allclose(answer, REFERENCE(full(1))["y"], atol=0.02)
    assert set(re.findall(r"MatMul (\w+)", events.read_text())) == {gpu_type}


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        (NO_MODULE, ON_GPU, "gpu:0: the GPU module cannot be loaded"),
        (fake_gpus("broken=1"), {"devices": ["cpu:0", "gpu:0"]}, "is 1.0, and 2.0 is needed"),
        (fake_gpus(), {"placement": {"*": "gpu:2"}}, "gpu:2: there is no such device"),
        (fake_gpus("wrong=Softmax"), ON_GPU, "make_b"),
        (fake_gpus("memory_mb=0.0001"), ON_GPU, "memory"),
    ],
)
def test_an_unusable_gpu_fails_only_its_models(serve, tmp_path, env, config, message):
    graphs.save(tmp_path, "net", NET, config=config)
    graphs.save(tmp_path, "plain", NET)
    server = serve(tmp_path, env=env)
    assert message in load_error(server, "net")
    assert server.try_infer("net", full(1)).status == 404
    check_answer(server, "plain")
    assert server.get("/v2/health/ready").status == 200


def test_the_check_against_the_cpu_can_be_turned_off(tmp_path):
    folder, env = graphs.save(tmp_path, "net", NET, config=ON_GPU), fake_gpus("wrong=Softmax")
    assert "check against the CPU" in run("inspect", folder, env=env, status=1).stderr
    run("inspect", folder, "--set=gpu_check=false", env=env)


def test_what_does_not_fit_fails_alone(serve, tmp_path):
    graphs.save(tmp_path, "huge", graphs.mlp(2048, 1024), config=ON_GPU)
    graphs.save(tmp_path, "large", graphs.mlp(1024, 1024), config=ON_GPU)
    graphs.save(tmp_path, "net", DOUBLE, config=ON_GPU)
    server = serve(tmp_path, env=fake_gpus("memory_mb=6"))
    assert "memory" in load_error(server, "huge")
    assert server.try_infer("net", full(1, 1 << 21)).status == 413  # it could never fit
    refused = server.try_infer("net", full(1, 1 << 19))
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert "memory" in refused.error
    assert server.predict("net", [[1, 2]]) == [[2, 4]]


def test_a_batch_that_does_not_fit_is_run_apart(serve, tmp_path):
    config = {**ON_GPU, "batching": {"max_size": 8, "max_wait_us": 10_000_000}}
    server = serve(
        graphs.save(tmp_path, "net", DOUBLE, config=config), env=fake_gpus("memory_mb=3")
    )
    answers = in_parallel(lambda i: server.infer("net", full(i, 1 << 17))["y"], range(8))
    np.testing.assert_array_equal(answers, [full(2 * i, 1 << 17)["x"] for i in range(8)])
    assert server.metric("inferd_batch_size_count", model="net") == 8


def test_a_reload_gives_the_memory_back(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(512, 512), config=ON_GPU)
    server = serve(folder, "--allow-model-control", env=fake_gpus("memory_mb=4"))
    for _ in range(4):
        assert server.post("/v2/repository/models/net/load").status == 200
        assert server.infer("net", full(1, 512))["y"].shape == (1, 512)
    assert server.post("/v2/repository/models/net/unload").status == 200
    wait_for(lambda: server.metric("inferd_gpu_memory_used_bytes") < 512 * 512 * 4)


def test_a_lost_gpu_fails_readiness_at_once(serve, tmp_path):
    graphs.save(tmp_path, "net", DOUBLE, config=ON_GPU)
    graphs.save(tmp_path, "plain", DOUBLE)
    server = serve(tmp_path, "--drain-delay-ms=600000", env=fake_gpus("fatal=666"))
    assert server.predict("net", [[1]]) == [[2]]
    for value in (666, 1):
        assert server.try_infer("net", full(value)).status == 503
    ready = server.get("/v2/health/ready")
    assert ready.status == 503
    assert "fallen off its bus" in ready.error
    assert server.get("/v2/health/live").status == 200
    assert server.predict("plain", [[1]]) == [[2]]
    server.kill()


def test_a_lost_gpu_ends_the_server_once_all_is_answered(serve, tmp_path):
    graphs.save(tmp_path, "net", DOUBLE, config=ON_GPU)
    held = {"batching": {"max_size": 8, "max_wait_us": 500_000}}
    graphs.save(tmp_path, "held", DOUBLE, config=held)
    server = serve(tmp_path, env=fake_gpus("fatal=666"))
    connection = server.connect()
    connection.request("POST", "/v1/models/held:predict", json.dumps({"instances": [[4]]}))
    assert server.try_infer("net", full(666)).status == 503
    assert json.load(connection.getresponse()) == {"predictions": [[8]]}
    connection.close()
    wait_for(lambda: server.process.poll() is not None)
    server.stop(status=1)
    assert "fallen off its bus" in server.log


def test_a_gpu_lost_while_idle_fails_readiness(serve, tmp_path):
    folder, plug = graphs.save(tmp_path, "net", DOUBLE, config=ON_GPU), tmp_path / "plug"
    server = serve(folder, "--drain-delay-ms=600000", env=fake_gpus(f"unplug={plug}"))
    assert server.predict("net", [[1]]) == [[2]]
    plug.touch()
    wait_for(lambda: server.get("/v2/health/ready").status == 503)
    assert "fallen off its bus" in server.get("/v2/health/ready").error
    server.kill()


def test_a_gpu_lost_in_a_load_ends_the_server(serve, tmp_path):
    graphs.save(tmp_path, "plain", DOUBLE)
    env = fake_gpus("fatal=666")
    server = serve(tmp_path, "--poll-ms=10", env=env)
    graphs.save(tmp_path, ".net", graphs.scale(666), config=ON_GPU).rename(tmp_path / "net")
    wait_for(lambda: server.process.poll() is not None)
    server.stop(status=1)
    for path in (tmp_path, tmp_path / "net"):
        assert "fallen off its bus" in run("serve", path, "--port=0", env=env, status=1).stderr


def test_metrics(serve, tmp_path):
    graphs.save(tmp_path, "used", NET, config={"devices": ["gpu:1"]})
    graphs.save(tmp_path, "idle", NET, config=ON_GPU)
    server = serve(tmp_path, env=fake_gpus("delay_us=1000"))

    def busy():
        name = "inferd_gpu_busy_seconds_total"
        return np.array([server.metric(name, device=f"gpu:{i}") for i in range(2)])

    before = busy()
    check_answer(server, "used")
    idle, used = busy() - before
    assert idle == 0
    assert used >= 0.003
    assert server.metric("inferd_gpu_utilization_ratio", device="gpu:1") == 0.5
    assert server.metric("inferd_gpu_memory_used_bytes", device="gpu:1") >= 8 * 8 * 4
    assert server.metric("inferd_core_busy_seconds_total", device="gpu:1") == 0


def doctor(env, status=0):
    report = json.loads(run("doctor", "--json", env=env, status=status).stdout)
    assert report["healthy"] == (status == 0)
    return report, {device["name"]: device["passed"] for device in report["devices"]}


def test_doctor_tests_every_device():
    report, passed = doctor({**fake_gpus(), "INFERD_ISA": "generic"})
    assert passed == {"cpu:0": True, "gpu:0": True, "gpu:1": True}
    assert (report["instruction_set"], report["gpu_libraries"]) == ("generic", "fake driver 1.0")
    assert report["no_gpu_reason"] is None
    assert "gpu:1  ok      Fake GPU, with 1.0 GiB\n" in run("doctor", env=fake_gpus()).stdout


@pytest.mark.parametrize(
    ("env", "reason"), [(NO_MODULE, "cannot be loaded"), (fake_gpus("broken=1"), "2.0 is needed")]
)
def test_doctor_says_why_there_is_no_gpu(env, reason):
    report, passed = doctor(env)
    assert passed == {"cpu:0": True}
    assert reason in report["no_gpu_reason"]
    assert reason in run("doctor", env=env).stdout


def test_doctor_fails_with_a_self_test():
    env = fake_gpus("noise=0.1")
    report, passed = doctor(env, status=1)
    assert passed == {"cpu:0": True, "gpu:0": False, "gpu:1": False}
    assert report["devices"][1]["error"] in run("doctor", env=env, status=1).stdout
