"""Which devices and precision a model gets when it names none, and what the server says of that."""

import json

import graphs
import pytest
from harness import fake_gpus, run

NET = graphs.mlp(8, 8, 4)


def where(folder, *flags, env=None, status=0):
    result = run("inspect", folder, "--json", *flags, env=env or fake_gpus(), status=status)
    return result.stderr if status else json.loads(result.stdout)["devices"]


@pytest.mark.parametrize(
    ("default", "config", "devices"),
    [
        ("gpu", {}, ["gpu:0", "gpu:1"]),
        ("gpu:1,cpu", {}, ["cpu:0", "gpu:1"]),
        ("cpu", {}, ["cpu:0"]),
        ("gpu", {"devices": ["cpu:0"]}, ["cpu:0"]),
        ("gpu", {"precision": "int8"}, ["cpu:0"]),
        ("gpu:0", {"precision": "fp16"}, ["gpu:0"]),
        ("cpu", {"devices": ["gpu"]}, ["gpu:0", "gpu:1"]),
    ],
)
def test_default_devices(tmp_path, default, config, devices):
    folder = graphs.save(tmp_path, "net", NET, config=config)
    assert where(folder, f"--default-devices={default}") == devices


def test_a_default_of_gpus_never_falls_back_to_the_cpu(tmp_path):
    folder = graphs.save(tmp_path, "net", NET)
    env = {**fake_gpus("broken=1"), "INFERD_DEFAULT_DEVICES": "gpu"}
    message = where(folder, env=env, status=1)
    assert "--default-devices puts it on a GPU" in message and "2.0 is needed" in message
    assert 'no device "tpu"' in where(folder, "--default-devices=tpu", status=1)


@pytest.mark.parametrize(
    ("devices", "flags", "warns"),
    [(["gpu:0"], [], True), (["gpu"], [], False), (["gpu:0"], ["--default-devices=cpu"], False)],
)
def test_an_unused_gpu_is_mentioned(serve, tmp_path, devices, flags, warns):
    folder = graphs.save(tmp_path, "net", NET, config={"devices": devices})
    server = serve(folder, *flags, env=fake_gpus())
    server.stop()
    assert ("no model uses 1 of this machine's GPUs" in server.log) == warns


@pytest.mark.parametrize(
    ("config", "capability", "note"),
    [
        ({}, 90, '"precision": "tf32", "fp16" or "bf16" would use'),
        ({}, 75, '"precision": "fp16" would use'),
        ({"precision": "fp32"}, 90, None),
        ({"devices": ["cpu"]}, 90, None),
    ],
)
def test_the_load_says_once_that_tensor_cores_lie_idle(tmp_path, config, capability, note):
    folder = graphs.save(tmp_path, "net", NET, config={"devices": ["gpu"], **config})
    log = run("inspect", folder, env=fake_gpus(f"capability={capability}")).stdout
    assert log.count("tensor cores") == bool(note) and (note or "") in log


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_an_old_card_runs_in_fp32_what_it_has_no_cores_for(tmp_path, precision):
    folder = graphs.save(
        tmp_path, "net", NET, config={"devices": ["gpu:0"], "precision": precision}
    )
    result = run("inspect", folder, env=fake_gpus("capability=75"))
    assert "runs in fp32 on gpu:0" in result.stdout and "BF16" not in result.stdout


def test_tune_reports_the_speed_and_error_of_each_precision(tmp_path):
    folder = graphs.save(tmp_path, "net", NET, config={"devices": ["gpu:0"]})
    flags = ["--trial-ms=2", "--clients=1", "--max-latency-ms=60000"]
    found = json.loads(run("tune", folder, *flags, "--json", env=fake_gpus()).stdout)["precisions"]
    errors = {each["precision"]: each["error"] for each in found}
    assert list(errors) == ["fp32", "tf32", "fp16", "bf16"]
    assert 0 == errors["fp32"] < errors["fp16"] < errors["bf16"] < 0.05
    assert all(each["requests_per_second"] > 0 for each in found)
    table = run("tune", folder, *flags, env=fake_gpus("capability=75")).stdout
    assert [line.split()[0] for line in table.splitlines()[-2:]] == ["fp32", "fp16"]
