"""The command line, the sources of settings, inspect and bench."""

import json

import graphs
import pytest
from harness import DIGITS, ROOT, run
from PIL import Image


@pytest.mark.parametrize("command", ["serve", "predict", "inspect", "bench", "tune"])
def test_each_command_has_help(command):
    assert f"  {command}  " in run("--help").stdout
    assert run(command, "--help").stdout.startswith(f"Usage: inferd {command}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Usage: inferd"),
        (["srve"], "the nearest is serve"),
        (["serve"], "expected PATH"),
        (["serve", "models", "--prot", "1"], "the nearest is --port"),
        (["serve", "models", "--port"], "--port needs a value"),
        (["serve", "models", "--port=70000"], "--port: expected an integer from 0 to 65535"),
        (["serve", "models", "--max-queue-bytes=1X"], "such as 4096 or 64M"),
        (["serve", "models", "--log-level=loud"], '"debug", "info", "warning" or "error"'),
        (["inspect", "models", "--set", "image"], "expected KEY=VALUE"),
    ],
)
def test_wrong_usage_exits_2(words, message):
    assert message in run(*words, status=2).stderr


def test_flags_win_over_variables_and_variables_over_the_file(serve, tmp_path):
    file = tmp_path / "server.json"
    file.write_text('{"drain_delay_ms": 1, "port": 1, "max_queue_bytes": "1M"}')
    variables = {"INFERD_CONFIG": str(file), "INFERD_DRAIN_DELAY_MS": "2"}
    for delay, flags, env in [
        (1, ["--config", file], {"INFERD_HOST": ""}),
        (2, [], variables),
        (3, ["--drain-delay-ms", 3], variables),
    ]:
        server = serve(DIGITS, *flags, env=env)
        server.stop()
        assert f"for {delay} ms more" in server.log


def test_a_wrong_setting_names_its_source(tmp_path):
    file = tmp_path / "server.json"
    file.write_text('{"port": 0,\n "max_queue": 1}')
    message = 'server.json:2: max_queue: unknown key; the nearest is "max_queue_ms"'
    assert message in run("serve", DIGITS, "--config", file, status=2).stderr
    assert (
        "INFERD_PORT: expected" in run("serve", DIGITS, env={"INFERD_PORT": "x"}, status=2).stderr
    )


def test_the_variable_that_kubernetes_sets_is_not_taken_for_a_port(tmp_path):
    env = {"INFERD_PORT": "tcp://127.0.0.1:8501"}
    assert (
        "expected an integer" not in run("serve", tmp_path, "--cores=x", env=env, status=1).stderr
    )


def test_the_sample_settings_are_accepted(serve):
    assert serve(DIGITS, "--config", ROOT / "conf" / "inferd.json", "--drain-delay-ms=0").port


def test_inspect_shows_ports_graph_and_batching():
    text = run("inspect", DIGITS).stdout
    assert "[batch,1,8,8]" in text and "Conv" in text and "Requests are merged" in text
    report = json.loads(run("inspect", DIGITS, "--json").stdout)
    assert report["inputs"] == [{"name": "image", "datatype": "FP32", "shape": ["batch", 1, 8, 8]}]
    assert report["batching"]["mode"] == "merged"


def test_inspect_lists_every_unsupported_operator(tmp_path):
    proto = graphs.model("(float[N] x) => (float[N] y) { a = Foo(x) b = Relu(a) y = Bar(b) }")
    folder = graphs.save(tmp_path, "net", proto)
    listed = run("inspect", folder, status=1).stdout.split("Unsupported")[1]
    assert "Foo" in listed and "Bar" in listed and "Relu" not in listed
    assert len(json.loads(run("inspect", folder, "--json", status=1).stdout)["unsupported"]) == 2


def test_disabled_passes_reach_the_engine():
    def nodes(*flags):
        return json.loads(run("inspect", DIGITS, "--json", *flags).stdout)["nodes"]

    assert nodes("--set", "disabled_passes=all") != nodes()


def test_bench_profiles_and_traces(tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(64, 128, 8))
    trace = tmp_path / "trace.json"
    flags = ["--requests", 20, "--batch", 3, "--profile"]
    report = json.loads(run("bench", folder, *flags, "--json", "--trace", trace).stdout)
    assert (report["requests"], report["rows_per_run"]) == (20, 3)
    assert report["inputs"] == [{"name": "x", "shape": [3, 64]}]
    latency = report["latency_us"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p99"] <= latency["max"]
    steps = report["profile"]["steps"]
    assert sum(step["flops"] for step in steps) == pytest.approx(6 * (64 + 8) * 128, rel=0.05)
    assert 0 < sum(step["wall_us"] for step in steps) <= report["profile"]["wall_us"]
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert {event["args"]["node"] for event in events} == {step["name"] for step in steps}
    assert "GFLOP/s" in run("bench", folder, *flags, "--clients", 4).stdout


def test_bench_takes_shapes(tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(2))
    assert "x [1,9]" in run("bench", folder, "--requests=1", "--length=9").stdout
    assert "x [2,5]" in run("bench", folder, "--requests=1", "--shape=x=2x5").stdout
    assert "[2,5,1]" in run("bench", folder, "--shape=x=2x5x1", status=1).stderr


def test_bench_names_the_bottleneck_for_an_input_file(tmp_path):
    def bottleneck(model, file):
        report = json.loads(run("bench", model, file, "--requests=3", "--json").stdout)
        return report["pipeline"]["bottleneck"], report["inputs"][0]["shape"]

    Image.effect_noise((2000, 1500), 30).save(tmp_path / "photo.jpg")
    assert bottleneck(DIGITS, tmp_path / "photo.jpg") == ("decode", [1, 1, 8, 8])
    heavy = graphs.save(tmp_path, "net", graphs.mlp(1, 1024, 1024, 1))
    (tmp_path / "rows.json").write_text(json.dumps({"instances": [[1]] * 1000}))
    assert bottleneck(heavy, tmp_path / "rows.json") == ("compute", [1000, 1])


@pytest.mark.parametrize("clients", [1, 3])
def test_the_figures_for_a_file_cover_its_decoding(tmp_path, clients):
    Image.effect_noise((2000, 1500), 30).save(tmp_path / "photo.jpg")
    flags = ["--requests=6", "--clients", clients, "--json", "--profile"]
    report = json.loads(run("bench", DIGITS, tmp_path / "photo.jpg", *flags).stdout)
    stages_us = sum(report["pipeline"]["stages_us"].values())
    assert report["requests"] == 6 and report["latency_us"]["mean"] >= stages_us > 0
    assert report["requests_per_second"] <= clients * 1e6 / stages_us
