"""One budget bounds all that the server holds, and what is idle goes back to the system."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import heavy
import numpy as np
import pytest
from graphs import model, save, scale
from harness import INFERD, run, wait_for
from heavy import MB, deep_inputs, memory_mb, wide_inputs
from PIL import Image

# A sanitizer holds memory of its own, and reserves terabytes of address space.
IS_SANITIZED = any(name in Path(INFERD).read_bytes() for name in (b"__asan_init", b"__tsan_init"))
BUDGET_MB = 64
OPTION = "--max-memory-bytes"
FLAGS = [OPTION, f"{BUDGET_MB}M", "--poll-ms", 20]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "net", scale(2))
    save(root, "wide", heavy.WIDE)
    save(root, "deep", heavy.DEEP)
    save(root, "picture", heavy.PICTURE)
    return root


@pytest.fixture
def server(serve, models):
    server = serve(models, *FLAGS)
    start_mb = memory_mb(server)
    yield server
    assert server.predict("net", [[1]]) == [[2]]
    assert IS_SANITIZED or memory_mb(server, "VmHWM") < start_mb + BUDGET_MB * 1.1


def used_mb(server, **labels):
    return server.metric("inferd_memory_used_bytes", **labels) / MB


def problem(server, version):
    versions = server.get("/v1/models/table").json()["model_version_status"]
    return "".join(v["status"]["error_message"] for v in versions if v["version"] == str(version))


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer cannot run under these limits")
@pytest.mark.parametrize(("flag", "name"), [("--as", "address-space"), ("--data", "data")])
def test_the_default_follows_a_limit(serve, models, flag, name):
    server = serve(models, wrapper=["prlimit", f"{flag}={3 << 30}"])
    assert f"the {name} limit of 3072 MB" in server.log
    assert 768 * MB <= server.metric("inferd_memory_budget_bytes") < 2800 * MB
    reply = server.try_infer("deep", deep_inputs(4000))
    assert reply.status == 413 and OPTION in reply.error


def test_every_command_has_the_budget(tmp_path):
    assert (
        json.loads(run("doctor", "--json", OPTION, "80M").stdout)["memory_budget_bytes"] == 80 * MB
    )
    folder = save(tmp_path, "table", heavy.table(8, 1))
    assert OPTION in run("inspect", folder, OPTION, "4M", status=1).stderr


def test_what_could_never_fit_gets_413_whatever_ran_before(server):
    picture = heavy.flat_picture(3000, progressive=True, subsampling=0)
    for send in [
        lambda: server.try_infer("deep", deep_inputs(60)),
        lambda: server.try_infer("deep", deep_inputs(6000)),
        lambda: server.try_infer("wide", wide_inputs(40)),
        lambda: server.post("/v1/models/picture:predict", picture),
    ]:
        assert server.infer("deep", deep_inputs(40))["y"] == [1]
        reply = send()
        assert reply.status == 413 and "--max-" in reply.error, reply.body[:200]
    assert server.metric("inferd_refusals_total", reason="too_large") == 4


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_photo_is_never_held_whole(server, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture, start_mb = heavy.flat_picture(3000, format, exif=exif), memory_mb(server, "VmHWM")
    reply = server.post("/v1/models/picture:predict", picture)
    assert np.allclose(reply.json()["predictions"], (200, 100, 50), atol=1)
    assert IS_SANITIZED or memory_mb(server, "VmHWM") < start_mb + 6


def test_what_earlier_runs_left_makes_way(server):
    for size_mb in [30, 50, 10, 52, 20, 50]:
        assert server.infer("deep", deep_inputs(size_mb))["y"] == [1]
        assert server.infer("wide", wide_inputs(size_mb // 3))["y"].all()


def test_slow_readers_hold_no_more_than_the_budget(server):
    with ExitStack() as stack:
        clients = [
            stack.enter_context(heavy.ask_unread(server, "wide", wide_inputs(8))) for _ in range(32)
        ]
        statuses = [heavy.read_status(client) for client in clients]
        assert {200, 503} <= set(statuses) <= {0, 200, 503}
        assert server.metric("inferd_refusals_total", reason="bytes_in_flight") >= statuses.count(
            503
        )
        assert server.infer("deep", deep_inputs(1))["y"] == [1]
    wait_for(lambda: server.try_infer("deep", deep_inputs(50)).status == 200)


def test_several_inputs_share_the_room(serve, tmp_path):
    signature = "(double[N,W] a, double[N,W] b, double[N,W] c, double[N,W] d) => (double[N,W] y)"
    save(tmp_path, "sum", model(signature + " { y = Sum(a, b, c, d) }"))
    server = serve(tmp_path, OPTION, "32M")
    start_mb, rows = memory_mb(server), "[[" + "1," * 1_500_000 + "1]]"
    body = '{"inputs":{' + ",".join(f'"{name}":{rows}' for name in "abcd") + "}}"
    assert server.post("/v1/models/sum:predict", body).status == 413
    assert IS_SANITIZED or memory_mb(server, "VmHWM") < start_mb + 32


def test_memory_goes_back_even_while_small_requests_go_on(server):
    start_mb = memory_mb(server)
    server.infer("net", {"x": np.ones((1, MB // 2), np.float32)})
    server.infer("deep", deep_inputs(40))
    assert used_mb(server) > 30

    def is_back():
        assert server.predict("net", [[1]]) == [[2]]
        return used_mb(server) < 2 and (IS_SANITIZED or memory_mb(server) < start_mb + 8)

    wait_for(is_back, "the memory to go back")


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer does not reuse memory")
def test_a_steady_stream_reuses_its_pages(serve, models):
    server, x = serve(models), np.ones((1, 150_000), np.float32)

    def count_faults(requests):
        for _ in range(requests):
            server.infer("net", {"x": x})
        return int(Path(f"/proc/{server.process.pid}/stat").read_text().split()[9])

    before = count_faults(50)
    # Each touches 600 pages, so this leaves room for a worker that has yet to run.
    assert count_faults(200) - before < 200 * 50


def test_a_version_that_cannot_fit_beside_the_others_waits(serve, tmp_path):
    save(tmp_path, "other", heavy.table(24, 1))
    save(tmp_path, "table", heavy.table(20, 1))
    save(tmp_path, "deep", heavy.DEEP)
    server = serve(tmp_path, *FLAGS)
    assert 44 <= used_mb(server, use="models") < 46
    assert server.try_infer("deep", deep_inputs(30)).status == 413
    save(tmp_path, "table", heavy.table(20, 2), version=2)
    wait_for(lambda: "being served hold 44 MB" in problem(server, 2), "the load to be refused")
    assert server.predict("table", [0]) == [1]
    shutil.rmtree(tmp_path / "other")
    wait_for(lambda: server.predict("table", [0]) == [2], "the load to be tried again")
    wait_for(lambda: used_mb(server) < 22, "the old version to be freed")


def test_a_trial_without_room_does_not_turn_batching_off(serve, tmp_path):
    greedy = model(
        """(float[N,1] x) => (float[N,1] y) {
            wide = Tile(x, times)
            sums = CumSum(wide, axis)
            y = ReduceMin<axes=[1]>(sums)
        }""",
        times=np.int64([1, 5 * MB]),
        axis=np.int64(1),
    )
    save(tmp_path, "other", heavy.table(30, 1))
    save(tmp_path, "table", greedy)
    server = serve(tmp_path, *FLAGS)
    assert OPTION in problem(server, 1)
    shutil.rmtree(tmp_path / "other")
    server.wait_for_log("loaded table version 1")
    assert "not warmed up" not in server.log
