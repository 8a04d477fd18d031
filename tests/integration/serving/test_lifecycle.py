"""Models change, and the server stops, while requests are under way. None of them is lost."""

import json
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import graphs
import numpy as np
import onnx
import pytest
from harness import fake_gpus, wait_for

ONE = {"x": np.float32([[1]])}
QUICK = ("--poll-ms", 10)
HOLD = {"batching": {"max_size": 2, "max_wait_us": 700_000}}


def answer(server, model="net"):
    reply = server.try_infer(model, ONE)
    return reply.outputs()["y"].item() if reply.status == 200 else None


def await_answer(server, value, model="net"):
    wait_for(lambda: answer(server, model) == value, f"{model} to answer {value}")


def await_error(server, text):
    wait_for(lambda: text in server.get("/v1/models/net").body.decode(), text)


@contextmanager
def traffic(server):
    """Clients that fail unless each answer is the number of the version that it names."""
    is_over = threading.Event()

    def client():
        connection = server.connect()
        while not is_over.is_set():
            reply = server.try_infer("net", ONE, connection=connection)
            assert reply.outputs()["y"].item() == int(reply.json()["model_version"])
        connection.close()

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            yield
        finally:
            is_over.set()
        for finished in clients:
            finished.result()


def test_rollouts_and_rollbacks_lose_no_request(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(tmp_path, *QUICK)
    threads = server.metric("process_threads")
    with traffic(server):
        for version in range(2, 8):
            graphs.save(tmp_path, "net", graphs.scale(version), version)
            await_answer(server, version)

        graphs.save(tmp_path, "net", graphs.scale(8).SerializeToString()[:40], 8)
        server.wait_for_log("cannot load net version 8")
        assert answer(server) == 7
        graphs.save(tmp_path, "net", graphs.scale(8), 8)
        await_answer(server, 8)

        shutil.rmtree(folder / "8")
        await_answer(server, 7)
    assert server.metric("inferd_model_ready", model="net") == 1
    assert server.metric("process_threads") == threads


def test_a_slow_load_holds_up_nothing_else(serve, tmp_path):
    graphs.save(tmp_path, "net", graphs.scale(1))
    graphs.save(tmp_path, "slow", graphs.scale(1), config={"devices": ["gpu:0"]})
    server = serve(tmp_path, env=fake_gpus("delay_us=1000000000"), wait_ready=False)
    server.wait_for_log("gpu:0 has")
    assert server.get("/v2/health/live").status == 200
    assert server.get("/v2/health/ready").status == 503
    assert server.try_infer("slow", ONE).status == 503
    assert answer(server) == 1
    server.kill()


def test_the_last_good_version_outlives_its_files(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(tmp_path, *QUICK)
    with traffic(server):
        (folder / "1" / "model.onnx").write_bytes(b"half")
        server.wait_for_log("cannot load net version 1")
        (folder / "1").rename(folder / "2")
        server.wait_for_log("cannot load net version 2")
        graphs.save(tmp_path, "net", graphs.scale(2), 2)
        await_answer(server, 2)


def test_a_version_waits_for_its_external_data(serve, tmp_path):
    models, staging = tmp_path / "models", tmp_path / "staging"
    folder = graphs.save(models, "net", graphs.scale(1))
    server = serve(models, *QUICK)
    staging.mkdir()
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(graphs.scale(2), staging / "model.onnx", **options)
    (staging / "weights").rename(tmp_path / "weights")
    staging.rename(folder / "2")
    server.wait_for_log("cannot load net version 2")
    assert answer(server) == 1
    (tmp_path / "weights").rename(folder / "2" / "weights")
    await_answer(server, 2)


def test_models_come_and_go(serve, tmp_path):
    server = serve(tmp_path, *QUICK)
    assert "no model to serve" in server.get("/v2/health/ready").error
    folder = graphs.save(tmp_path, "net", graphs.scale(3))
    await_answer(server, 3)
    assert server.get("/v2/health/ready").status == 200
    shutil.rmtree(folder)
    wait_for(lambda: server.get("/v1/models/net").status == 404)


def test_a_stray_folder_does_not_make_a_model_a_repository(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(folder, *QUICK)
    shutil.copytree(folder / "1", folder / "backup")
    graphs.save(tmp_path, "net", graphs.scale(2), 2)
    await_answer(server, 2)
    assert answer(serve(folder)) == 2


def test_a_stray_file_does_not_make_a_repository_a_model(serve, tmp_path):
    onnx.save(graphs.scale(1), tmp_path / "net.onnx")
    server = serve(tmp_path, *QUICK)
    onnx.save(graphs.scale(2), tmp_path / "model.onnx")
    await_answer(server, 2, "model")
    assert answer(server) == 1


def test_a_repository_that_cannot_be_read_unloads_nothing(serve, tmp_path):
    graphs.save(tmp_path / "models", "net", graphs.scale(1))
    server = serve(tmp_path / "models", *QUICK)
    (tmp_path / "models").rename(tmp_path / "away")
    server.wait_for_log("the models that are loaded stay so")
    assert answer(server) == 1


def test_labels_move_with_the_config_unless_it_is_broken(serve, tmp_path):
    for version in (1, 2, 3):
        folder = graphs.save(
            tmp_path, "net", graphs.scale(version), version, {"version_labels": {"stable": 1}}
        )
    server = serve(tmp_path, *QUICK)

    def stable():
        return server.predict("net/labels/stable", [[1]])[0][0]

    assert (stable(), answer(server)) == (1, 3)
    assert server.post("/v1/models/net/labels/beta:predict", {"instances": [[1]]}).status == 400
    with traffic(server):
        (folder / "config.json").write_text('{"version_labels": {"stable": 2')
        await_error(server, "not valid JSON")
        assert stable() == 1
        (folder / "config.json").write_text('{"version_labels": {"stable": 9}}')
        await_error(server, "version 9 has no folder")
        assert stable() == 1
        (folder / "config.json").write_text('{"version_labels": {"stable": 2}}')
        wait_for(lambda: stable() == 2)
    assert answer(server, "net/versions/1") is None


def test_the_symlink_swap_of_a_kubernetes_volume(serve, tmp_path):
    volume = tmp_path / "net"

    def publish(factor):
        data = volume / f"..2026_{factor}"
        data.mkdir(parents=True)
        options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        onnx.save(graphs.scale(factor), data / "model.onnx", **options)
        (data / "config.json").write_text(json.dumps({"batching": {"max_size": factor}}))
        (volume / "..data_tmp").symlink_to(data.name)
        (volume / "..data_tmp").rename(volume / "..data")

    publish(2)
    for name in ("model.onnx", "weights", "config.json"):
        (volume / name).symlink_to(f"..data/{name}")
    server = serve(tmp_path, *QUICK)
    assert answer(server) == 2
    publish(3)
    shutil.rmtree(volume / "..2026_2")
    await_answer(server, 3)
    assert server.get("/v2/models/net/config").json()["max_batch_size"] == 3


def test_an_unloaded_model_stays_so_until_it_is_loaded(serve, tmp_path):
    graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(tmp_path, *QUICK, "--allow-model-control")
    assert server.post("/v2/repository/models/net/unload").status == 200
    graphs.save(tmp_path, "net", graphs.scale(2), 2)
    graphs.save(tmp_path, "witness", graphs.scale(5))
    await_answer(server, 5, "witness")
    assert answer(server) is None
    assert server.post("/v2/repository/models/net/load").status == 200
    assert answer(server) == 2


@contextmanager
def held_request(server):
    """A request that waits for a second one to batch with; see HOLD."""
    with ThreadPoolExecutor() as pool:
        future = pool.submit(server.try_infer, "net", ONE)
        wait_for(lambda: future.done() or server.metric("inferd_queue_depth", model="net") == 1)
        yield future


def test_an_old_version_ends_with_its_last_request(serve, tmp_path):
    graphs.save(tmp_path, "net", graphs.scale(1), config=HOLD)
    server = serve(tmp_path, *QUICK)
    with held_request(server) as future:
        graphs.save(tmp_path, "net", graphs.scale(2), 2)
        server.wait_for_log("unloaded net version 1")
        assert future.result().outputs()["y"] == 1


def test_sigterm_answers_what_was_accepted(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", graphs.scale(4), config=HOLD))
    with held_request(server) as future:
        server.stop()
        assert future.result().outputs()["y"] == 4


def test_sigterm_fails_readiness_but_serves_on_for_the_delay(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", graphs.scale(4)), "--drain-delay-ms", 3_600_000)
    server.process.send_signal(signal.SIGTERM)
    server.wait_for_log("stopping")
    assert server.get("/v2/health/ready").status == 503
    assert server.get("/v2/health/live").status == 200
    assert answer(server) == 4
    server.process.send_signal(signal.SIGINT)
    server.stop(status=128 + signal.SIGINT)


def test_sigterm_works_as_process_1(serve, tmp_path):
    wrapper = ["unshare", "--user", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("this system does not let a user make a PID namespace")
    folder = graphs.save(tmp_path, "net", graphs.scale(4))
    server = serve(folder, "--drain-delay-ms", 20, wrapper=wrapper)
    parent = server.process.pid
    child = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
    assert f"NSpid:\t{child}\t1\n" in Path(f"/proc/{child}/status").read_text()
    os.kill(child, signal.SIGTERM)
    assert server.process.wait(60) == 0
