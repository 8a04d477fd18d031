"""The check that `make gpu-bundle` packs, run against the fake GPU."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from harness import FAKE_GPU, INFERD, PATIENCE_S, ROOT, check_no_sanitizer_report, fake_gpus

SOURCE = ROOT / "tests" / "gpu" / "bundle"

# Runs the program, or finds fault with it, and notes its own arguments.
SANITIZER = """#!/bin/sh
echo "$*" >>"$0.calls"
case "$*" in *racecheck*) echo "========= Error: Race reported"; exit 1;; esac
while [ "$2" != bench ]; do shift; done
exec "$@"
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    spec = importlib.util.spec_from_file_location("pack", SOURCE / "pack.py")
    spec.loader.exec_module(pack := importlib.util.module_from_spec(spec))
    path = tmp_path_factory.mktemp("bundle") / "check.pyz"
    pack.pack(path, INFERD, FAKE_GPU, zipfile.ZIP_STORED)
    return path


def check(tmp_path, options, env, status, bundle=None):
    """The report's checks by name. With no bundle, it runs the sources."""
    command = [bundle] if bundle else [SOURCE / "check.py", "--program", INFERD]
    search = {} if bundle else {"PYTHONPATH": str(ROOT / "tests" / "support")}
    result = subprocess.run(
        [sys.executable, *command, "--small", *options.split()],
        env={**os.environ, **search, "CUDA_HOME": str(tmp_path), **env},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE_S,
    )
    check_no_sanitizer_report(result.stdout + result.stderr)
    assert result.returncode == status, result.stdout + result.stderr
    assert (tmp_path / "gpu-check" / "report.txt").read_text() == result.stdout
    report = json.loads((tmp_path / "gpu-check" / "report.json").read_text())
    assert result.stdout.splitlines()[-1].startswith(report["verdict"])
    return {entry["name"]: entry for entry in report["checks"]}


def failures(checks):
    return {name: each["detail"] for name, each in checks.items() if each["outcome"] == "FAILED"}


def test_the_packed_bundle_passes_on_a_sound_gpu(bundle, tmp_path):
    checks = check(tmp_path, "--gpu 1 --precisions fp16 --parts answers pipelines", {}, 0, bundle)
    assert [each["outcome"] for name, each in checks.items() if "fp16" in name] == ["passed"] * 21


def test_the_host_is_timed_with_no_gpu(tmp_path):
    checks = check(tmp_path, "--only minilm --parts cpu", fake_gpus("broken=1"), 0)
    assert (
        checks["cpu minilm fp32 1"]["outcome"]
        == checks["ONNX Runtime minilm"]["outcome"]
        == "passed"
    )
    assert {"cpu minilm int8 1", "cpu minilm bf16 1"} <= set(checks)
    rows = json.loads((tmp_path / "gpu-check" / "report.json").read_text())["cpu"]
    assert max(row["cores"] for row in rows) == len(os.sched_getaffinity(0))


def test_timings_go_on_without_pytorch(tmp_path):
    checks = check(tmp_path, "--only minilm --precisions tf32 --parts speed", fake_gpus(), 0)
    assert checks["speed of PyTorch"]["outcome"] == "skipped"
    rows = json.loads((tmp_path / "gpu-check" / "report.json").read_text())["speed"]
    assert [row["batch"] for row in rows if row["inferd_ms"] > 0] == [1, 64]


def test_the_bundle_needs_no_library_of_the_machine(bundle, tmp_path):
    """Told that it was built on a newer system, it runs on its own C library too."""
    with zipfile.ZipFile(bundle) as archive:
        for name in archive.namelist():
            Path(archive.extract(name, tmp_path)).chmod(0o700)
    (tmp_path / "libc" / "version").write_text("glibc 2.999")
    script = "import machine; machine = machine.Machine(None, 0); machine.deadline = 1e12; "
    script += "machine.env['LD_DEBUG'] = 'libs'; result = machine.inferd('doctor'); "
    # The first program to be loaded is the machine's `timeout`.
    script += "print(result.stdout, result.stderr.partition('transferring control')[2])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    loaded = re.findall(r"calling init: (\S+)", output)
    assert "Fake GPU" in output and len(loaded) > 10
    assert [path for path in loaded if not path.startswith(str(tmp_path))] == []


@pytest.mark.parametrize(
    ("settings", "name", "message"),
    [
        ("wrong=Pad", "moves", r"differs from the CPU .*step Pad_\d+, Pad on fake, by cudaLaunch"),
        ("noise=0.0003", "lstm", "differs from the CPU"),
        ("wrong=LSTM", "lstm", r"first step that differs.*LSTM_\d+"),
        ("lacks=Tile", "moves", r"not on gpu:0: Tile_\d+"),
        ("stale=8", "windows", r"repeat \d+ differs from the first run, by cudaGraphLaunch"),
        ("no_graphs=1", "minilm", r"Graph was not recorded.*fakeEndCapture"),
        ("no_timings=1", "products", "search for algorithms failed"),
        ("wrong=MaxPool from_rows=64", "resnet50", r"batch 64.*first step that differs.*MaxPool"),
        (
            "wrong=MatMul when_crowded=1 delay_us=200",
            "products",
            "one of concurrent requests differs",
        ),
        ("illegal=Tile", "moves", r"CUDA_LAUNCH_BLOCKING=1: .*Tile_\d+.*CUDA error 700"),
        ("loses_nans=1", "convolutions", r"a NaN is lost in \w+ \(step"),
    ],
)
def test_a_faulty_gpu_fails(tmp_path, settings, name, message):
    options = f"--only {name} --precisions fp32 --parts answers"
    checks = check(tmp_path, options, fake_gpus(settings), 1)
    assert re.search(message, failures(checks)[f"{name} fp32"])


@pytest.mark.parametrize(
    ("settings", "name", "message"),
    [
        ("wrong=levels", "photo_to_label", "normalizing images on the card gives way.*differ"),
        ("noise=0.0003", "text_to_vector", "the vector of one of .* differs from the CPU"),
    ],
)
def test_a_faulty_pipeline_fails(tmp_path, settings, name, message):
    checks = check(
        tmp_path, "--precisions fp32 --parts pipelines --only lstm", fake_gpus(settings), 1
    )
    assert re.search(message, failures(checks)[f"{name} fp32"])


def test_no_gpu_fails_with_the_cause(tmp_path):
    checks = check(tmp_path, "", fake_gpus("broken=1"), 1)
    assert list(checks) == ["GPU"] and "2.0 is needed" in failures(checks)["GPU"]


def test_it_ends_on_time_and_does_not_pass(tmp_path):
    checks = check(tmp_path, "--only lstm --seconds 1", fake_gpus("delay_us=900000"), 3)
    assert "out of time" in {each["detail"] for each in checks.values()}


def test_what_compute_sanitizer_finds_is_a_failure(tmp_path):
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o700)
    env = {**fake_gpus(), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    checks = check(tmp_path, "--only moves --precisions fp32 --parts sanitizer", env, 1)
    assert failures(checks) == {"racecheck moves fp32": "========= Error: Race reported\n"}
    assert checks["memcheck moves fp32"]["outcome"] == "passed"
    assert len((tmp_path / "compute-sanitizer.calls").read_text().splitlines()) == 3


def test_every_operator_of_the_back_end_has_a_case_and_is_documented():
    known = set(re.findall(r"^\| (\w+)", (ROOT / "docs" / "operators.md").read_text(), re.M))
    sources = "".join(path.read_text() for path in (ROOT / "engine" / "cuda").rglob("*.c"))
    on_gpu = known & set(re.findall(r'"(\w+)"', sources))
    script = "import onnx_writer, operators; graph = onnx_writer.Graph(); "
    script += "[list(family(graph)) for family in operators.FAMILIES]; print(*graph.ops)"
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support")}
    covered = subprocess.check_output(
        [sys.executable, "-c", script], cwd=SOURCE, env=env, text=True
    )
    assert len(on_gpu) > 70
    assert on_gpu - set(covered.split()) == set()
    assert on_gpu - set(re.findall(r"\w+", (ROOT / "docs" / "gpus.md").read_text())) == set()
