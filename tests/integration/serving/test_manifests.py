"""A version is swapped whole or not at all, and nothing is passed over in silence."""

import ctypes
import gzip
import io
import json
import os
import pickle
import resource
import shutil
import zipfile
from pathlib import Path

import graphs
import numpy as np
import onnx
import pytest
from harness import run, wait_for

QUICK = ("--poll-ms", 5)
SCORES = graphs.model("(float[N,3] x) => (float[N,3] y) { y = Identity(x) }")
CUT_OFF = SCORES.SerializeToString()[:30]
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"

# Permissions do not bind root, unless it gives up these rights.
BOUND = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def write(path, contents):
    """Puts a whole file in place at once."""
    if isinstance(contents, onnx.ModelProto):
        contents = contents.SerializeToString()
    if isinstance(contents, dict):
        contents = json.dumps(contents, indent=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(".new")
    hidden.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    hidden.rename(path)


def make(folder, files):
    for name, contents in files.items():
        write(folder / name, contents)
    return folder


def link(path, target):
    path.with_name(".link").symlink_to(target)
    path.with_name(".link").rename(path)


def answer(server, model="net"):
    reply = server.try_infer(model, {"x": np.float32([[1]])})
    return reply.outputs()["y"].item() if reply.status == 200 else None


def classes(server, model="net"):
    reply = server.post(f"/v1/models/{model}:classify", {"examples": [{"x": [9, 2, 1]}]})
    return [label for label, _ in reply.json()["results"][0]]


def status(server, version, model="net"):
    versions = server.get(f"/v1/models/{model}").json().get("model_version_status", [])
    found = [each for each in versions if each["version"] == str(version)]
    return (found[0]["state"], found[0]["status"]["error_message"]) if found else (None, "")


def await_error(server, version, text):
    wait_for(lambda: text in status(server, version)[1], text)


def await_version(server, version, model="net"):
    wait_for(lambda: status(server, version, model) == ("AVAILABLE", ""), f"version {version}")


def let_scans_pass(server, repository):
    """Returns once a model that is added now is served, so earlier changes have been seen."""
    name = f"witness{len(list(repository.iterdir()))}"
    write(repository / f"{name}.onnx", graphs.scale(1))
    await_version(server, 1, name)


def readiness(server):
    return server.get("/v2/health/ready").status


def with_data(proto, folder, location="model.onnx.data"):
    """Saves a model with external data, and returns that file's path."""
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.load_from_string(proto.SerializeToString())
    options = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(copy, folder / "model.onnx", **options)
    return folder / location


# ---- Labels and configs


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_version_keeps_its_labels_and_config_while_the_next_is_broken(
    serve, tmp_path, is_replaced
):
    folder = graphs.save(tmp_path, "net", SCORES, labels=["cat", "dog", "car"])
    server = serve(tmp_path, *QUICK)
    make(folder, {"2/model.onnx": CUT_OFF, "labels.txt": "car\ncat\ndog\n"})
    write(folder / "config.json", {"classify": {"top_k": 1}})
    if is_replaced:  # as a tool that copies the whole tree does
        write(folder / "1/model.onnx", SCORES)
    await_error(server, 1, "keeps the config and labels")
    let_scans_pass(server, tmp_path)
    assert classes(server) == ["cat", "dog", "car"]

    shutil.rmtree(folder / "2")  # to copy it again
    let_scans_pass(server, tmp_path)
    assert classes(server) == ["cat", "dog", "car"]
    write(folder / "2/model.onnx", SCORES)
    await_version(server, 2)
    assert classes(server) == ["car"]


def test_labels_that_were_held_back_apply_once_they_are_saved_again(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", SCORES, labels="abc")
    write(folder / "2/model.onnx", CUT_OFF)
    server = serve(tmp_path, *QUICK)
    assert "labels.txt with version 2, which failed" in server.log
    write(folder / "labels.txt", "x\ny\nz\n")
    await_error(server, 1, "save the file again")
    write(folder / "config.json", {"version_policy": {"specific": [1]}})
    wait_for(lambda: status(server, 2)[0] is None)
    assert classes(server) == ["a", "b", "c"]
    write(folder / "labels.txt", "x\ny\nz\n")
    await_version(server, 1)
    assert classes(server) == ["x", "y", "z"]


def test_a_config_that_names_the_broken_version_holds_the_labels_back_too(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", SCORES, labels="abc")
    server = serve(tmp_path, *QUICK)
    make(folder, {"2/model.onnx": CUT_OFF, "config.json": {"version_labels": {"stable": 2}}})
    write(folder / "labels.txt", "x\ny\nz\n")
    server.wait_for_log("as .*labels.txt changed")
    await_error(server, 1, "version 2 failed to load")
    (folder / "config.json").unlink()
    shutil.rmtree(folder / "2")
    let_scans_pass(server, tmp_path)
    assert classes(server) == ["a", "b", "c"]


def test_a_versions_own_files_win_key_by_key(serve, tmp_path):
    shared = {"version_policy": "all", "classify": {"top_k": 2}, "batching": {"max_size": 8}}
    for version in (1, 2, 3):
        folder = graphs.save(tmp_path, "net", SCORES, version, shared, "abc")
    own = {"classify": {"softmax": False}, "batching": {"max_size": 4}, "version_policy": "none"}
    make(folder / "2", {"labels.txt": "x\ny\nz\n", "config.json": own})
    write(folder / "3/config.json", {"classify": {"top_k": None}})
    server = serve(tmp_path, *QUICK)
    names = [f"net/versions/{version}" for version in (1, 2, 3)]
    assert [classes(server, name) for name in names] == [["a", "b"], ["x", "y"], ["a", "b", "c"]]
    sizes = [server.get(f"/v2/models/{name}/config").json()["max_batch_size"] for name in names]
    assert sizes == [8, 4, 8]
    assert '2/config.json: "version_policy" is ignored' in server.log

    write(folder / "2/labels.txt", "p\nq\nr\n")
    wait_for(lambda: classes(server, names[1]) == ["p", "q"])
    assert server.metric("inferd_model_loads_total", model="net") == 4


@pytest.mark.parametrize(
    ("shared", "own", "message"),
    [
        ({"batching": {"max_size": 0}}, {"batching": {"max_wait_us": 1}}, "net/config.json:3: "),
        ({"batching": {"max_size": 2}}, {"batching": {"max_size": 0}}, "1/config.json:3: batching"),
        ({}, {"classify": {"top_k": 1}, "batchng": {}}, "1/config.json:5: batchng: unknown key"),
        ({}, {"clasify": {"top_k": 1}}, "1/config.json:2: clasify: unknown key"),
        ({}, '{"classify": {"top_k": 1},\n}', "1/config.json:2: not valid JSON"),
        ({}, '{"class', "1/config.json:1: not valid JSON"),
        ({}, "", "1/config.json is empty"),
        ({}, {"model_type": "vit", "inferd": {"imag": {}}}, "1/config.json:4: inferd.imag: unk"),
        ({"model_type": "vit", "inferd": 3}, {}, "net/config.json:3: inferd: expected an object"),
    ],
)
def test_an_error_names_the_file_that_has_it(tmp_path, shared, own, message):
    files = {"1/model.onnx": SCORES, "config.json": shared, "1/config.json": own}
    assert message in run("inspect", make(tmp_path / "net", files), status=1).stderr


def test_the_configs_of_other_tools_stop_no_load(serve, tmp_path):
    many = {str(i): f"class number {i}" for i in range(40_000)}
    foreign = {
        "optimum": {"model_type": "vit", "id2label": many, "precision": "int4"},
        "timm": {"architecture": "resnet18", "pretrained_cfg": {}},
        "python": '{"model_type": "mamba2", "limit": [0.0, Infinity], "image": 3}',
        "training": {"epochs": 3, "precision": "fp16", "image": {"width": 3}},
        "losses": '{"best": NaN}',
        "listed": "[1, 2]",
    }
    for name, config in foreign.items():
        folder = graphs.save(tmp_path, name, SCORES, 1, {"classify": {"top_k": 2}}, "abc")
        write(folder / "1/config.json", config)
    ours = {"model_type": "vit", "inferd": {"classify": {"top_k": 2}}}
    make(tmp_path / "flat", {"model.onnx": SCORES, "config.json": ours, "labels.txt": "a\nb\nc"})
    server = serve(tmp_path)
    for name in [*foreign, "flat"]:
        assert classes(server, name) == ["a", "b"]
    assert 'optimum/1/config.json: "precision" is ignored there' in server.log
    assert "training/1/config.json is taken for another tool's" in server.log


# ---- Unknown is not absent


@pytest.mark.parametrize("target", ["nowhere", "config.json", "1"])
def test_a_config_that_cannot_be_followed_changes_nothing(serve, tmp_path, target):
    for version in (1, 2):
        folder = graphs.save(tmp_path, "net", graphs.scale(version), version)
    write(folder / ".pinned", {"version_policy": {"specific": [1]}})
    link(folder / "config.json", ".pinned")
    server = serve(tmp_path, *QUICK)
    link(folder / "config.json", target)
    await_error(server, 1, f"cannot read {folder}/config.json")
    let_scans_pass(server, tmp_path)
    assert answer(server) == 1
    assert server.log.count("cannot read") == 1
    link(folder / "config.json", ".pinned")
    await_version(server, 1)
    assert server.log.count("loaded net") == 1


def test_labels_that_cannot_be_followed_change_nothing(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", SCORES, labels="abc")
    write(folder / "1/labels.txt", "x\ny\nz\n")
    server = serve(tmp_path, *QUICK)
    link(folder / "1/labels.txt", "nowhere")
    await_error(server, 1, "link to nothing")
    assert classes(server) == ["x", "y", "z"]


@pytest.mark.parametrize(("part", "mode"), [(".", 0), (".", 0o444), ("2", 0), ("2/model.onnx", 0)])
def test_what_is_unreadable_for_a_while_goes_on_serving(serve, tmp_path, part, mode):
    for version in (1, 2):
        folder = graphs.save(tmp_path, "net", graphs.scale(version), version)
    server = serve(tmp_path, *QUICK, "--strict-readiness", wrapper=BOUND)
    (folder / part).chmod(mode)
    await_error(server, 2, "Permission denied")
    let_scans_pass(server, tmp_path)
    assert (answer(server), readiness(server)) == (2, 200)
    (folder / part).chmod(0o755)
    await_version(server, 2)


def test_a_link_to_a_lost_mount_goes_on_serving(serve, tmp_path):
    folder = graphs.save(tmp_path / "mount", "net", graphs.scale(1))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/net").symlink_to(folder)
    server = serve(tmp_path / "models", *QUICK)
    shutil.move(folder, tmp_path / "away")
    await_error(server, 1, "link to nothing")
    assert answer(server) == 1


def test_a_second_model_file_does_not_unload_the_first(serve, tmp_path):
    write(tmp_path / "net/a.onnx", graphs.scale(1))
    server = serve(tmp_path, *QUICK)
    write(tmp_path / "net/b.onnx", graphs.scale(2))
    await_error(server, 1, "rename the one to serve to model.onnx")
    assert answer(server) == 1
    (tmp_path / "net/b.onnx").rename(tmp_path / "net/model.onnx")
    wait_for(lambda: answer(server) == 2)


# ---- Readiness


@pytest.mark.parametrize(("flags", "when_empty"), [((), 503), (("--allow-model-control",), 200)])
def test_an_emptied_repository_shows(serve, tmp_path, flags, when_empty):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(tmp_path, *QUICK, *flags)
    folder.rename(tmp_path / ".away")
    server.wait_for_log("error .* has nothing left to serve")
    assert readiness(server) == when_empty
    assert server.get("/v2/health/live").status == 200
    assert b'inferd_model_ready{model="net",version="1"} 0\n' in server.get("/metrics").body
    assert server.get("/v1/models").json()["models"] == []
    (tmp_path / ".away").rename(folder)
    await_version(server, 1)
    assert (readiness(server), server.metric("inferd_model_ready")) == (200, 1)


def test_strict_readiness_wants_a_version_of_every_model(serve, tmp_path):
    graphs.save(tmp_path, "good", graphs.scale(1))
    graphs.save(tmp_path, "good", CUT_OFF, 2)
    folder = graphs.save(tmp_path, "net", CUT_OFF)
    (tmp_path / "lost+found").mkdir(mode=0)
    server = serve(tmp_path, *QUICK, "--strict-readiness", "--allow-model-control", wrapper=BOUND)
    assert "--strict-readiness" in server.get("/v2/health/ready").error
    assert answer(server, "good") == 1
    write(folder / "1/model.onnx", graphs.scale(1))
    await_version(server, 1)
    assert readiness(server) == 200

    assert server.post("/v2/repository/models/net/unload").status == 200
    write(tmp_path / "added.onnx", graphs.scale(3))
    seen = set()
    wait_for(lambda: seen.add(readiness(server)) or answer(server, "added"))
    assert seen == {200}


# ---- Layouts


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["2024/model.onnx", "net/model.onnx"], ["2024", "net"]),
        (["2024/model.onnx", "net/1/model.onnx"], ["2024", "net"]),
        (["2024/1/model.onnx", "net/model.onnx"], ["2024", "net"]),
        (["20240101/model.onnx", "20240202/model.onnx", "old.onnx"], ["top"]),
        (["2024/model.onnx", "net.onnx"], ["2024", "net"]),
        (["7/model.onnx", "net/1/model.onnx"], ["7", "net"]),
        (["2024/model.onnx", "2025/model.onnx", "backup/model.onnx"], ["top"]),
        (["1/model.onnx", "quantized/model.onnx"], ["top"]),
        (["1/model.onnx", "old/1/model.onnx"], ["top"]),
        (["2024/model.onnx", "net/model.onnx", "config.json"], ["top"]),
    ],
)
def test_a_number_may_name_a_model(serve, tmp_path, paths, names):
    files = {path: {} if path.endswith("json") else graphs.scale(2) for path in paths}
    server = serve(make(tmp_path / "top", files))
    assert [model["name"] for model in server.get("/v1/models").json()["models"]] == names
    assert {answer(server, name) for name in names} == {2}
    assert " warning " in server.log or paths[0] == "2024/1/model.onnx"


def test_whatever_is_skipped_is_logged_once(serve, tmp_path):
    skipped = {
        "ranker/v1/model.onnx": "ranker/v1 is skipped: it holds a model",
        "bert/onnx/model.onnx": "bert/onnx is skipped: it holds a model",
        "team/deep/1/model.onnx": "team/deep is skipped: it holds a model",
        "two/a.onnx": "two holds 2 models, such as a.onnx",
        "two/b.onnx": "two holds 2 models",
        "torch/model.pt": "torch is skipped: it holds no .onnx file",
        "LOUD.ONNX": "LOUD.ONNX is skipped",
        "net.onnx": "net.onnx is ignored",
        "net/model.onnx": "net/model.onnx is ignored",
        "net/1/model_int8.onnx": "model_int8.onnx is skipped",
        "net/001/model.onnx": "net/1/model.onnx is ignored",
        "net/config.pbtxt.txt": "must be named config.pbtxt",
        "net/preprocessor_config.json": "preprocessor_config.json is not read",
        "net/1/adapter_config.json": "adapter_config.json is not read",
        "net/1/sentence_roberta_config.json": "sentence_roberta_config.json is not read",
        "net/label.txt": "net/label.txt is not read",
        "net/Labels.txt": "Labels.txt is not read",
        "net/labels.txt.txt": "labels.txt.txt is not read",
        "net/1/imagenet_classes.txt": "imagenet_classes.txt is not read",
        "net/Config.json": "Config.json is not read",
        "net/config.yaml": "config.yaml is not read",
        "labels.txt": f"{tmp_path}/labels.txt is not read",
    }
    make(tmp_path, dict.fromkeys([*skipped, "net/1/model.onnx", "net/README.md"], SCORES))
    server = serve(tmp_path, *QUICK)
    write(tmp_path / "late/v2/model.onnx", SCORES)
    server.wait_for_log("late/v2 is skipped")
    let_scans_pass(server, tmp_path)
    for message in [*skipped.values(), "late/v2 is skipped"]:
        assert server.log.count(message) == 1, message
    assert "README" not in server.log
    (tmp_path / "ranker/v1").rename(tmp_path / "ranker/1")
    await_version(server, 1, "ranker")


@pytest.mark.parametrize("path", ["1/model.onnx", "1"])
def test_a_path_that_leads_past_labels_and_a_config_says_so(tmp_path, path):
    folder = graphs.save(tmp_path, "net", SCORES, labels="abc")
    write(folder / "1/config.json", {})
    report = run("inspect", folder / path).stdout
    assert "labels.txt is not read" in report
    assert ("config.json is not read" in report) == path.endswith("onnx")
    assert "is not read" not in run("inspect", folder).stdout


# ---- Settling and retries


@pytest.mark.parametrize("log", ["1/history.csv", "2/history.csv", "2/runs/events"])
def test_a_version_settles_by_the_files_that_it_uses(serve, tmp_path, log):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(tmp_path, "--poll-ms", 80)
    make(folder, {log: "", "2/model.onnx": graphs.scale(2)})
    with (folder / log).open("ab", buffering=0) as file:
        wait_for(lambda: file.write(b"0.1\n") and answer(server) == 2)


@pytest.mark.parametrize("location", ["weights.bin", "a/b/c/d/weights", ".hidden", "weights.log"])
def test_external_data_is_watched_wherever_it_lies(serve, tmp_path, location):
    data = with_data(graphs.scale(1), tmp_path, location)
    server = serve(tmp_path / "model.onnx", *QUICK)
    write(data, np.float32(5).tobytes())
    wait_for(lambda: answer(server, "model") == 5)


def test_a_load_that_lacked_memory_is_tried_again(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(tmp_path, *QUICK)
    pid = server.process.pid
    if any(name in Path(f"/proc/{pid}/maps").read_text() for name in ("libasan", "libtsan")):
        pytest.skip("a sanitizer ends the process when memory runs out")
    table = np.full((4096, 2048), 2, "f")
    graph = "(int64[N] x) => (float[N,2048] y) { y = Gather(table, x) }"
    before = resource.prlimit(pid, resource.RLIMIT_AS)
    used = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
    resource.prlimit(pid, resource.RLIMIT_AS, (used + table.nbytes // 2, before[1]))
    write(folder / "2/model.onnx", graphs.model(graph, table=table))
    wait_for(lambda: server.metric("inferd_model_load_failures_total") >= 4)
    assert answer(server) == 1
    resource.prlimit(pid, resource.RLIMIT_AS, before)
    await_version(server, 2)
    assert server.log.count("out of memory") == 1


def test_a_lack_of_descriptors_unloads_nothing_and_passes(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    server = serve(tmp_path, *QUICK)
    before = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, before[1]))
    write(folder / "2/model.onnx", graphs.scale(2))
    server.wait_for_log("Too many open files")
    assert "unloaded" not in server.log
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, before)
    await_version(server, 2)


def test_a_broken_file_is_not_tried_again(serve, tmp_path):
    graphs.save(tmp_path, "net", graphs.scale(1))
    graphs.save(tmp_path, "net", CUT_OFF, 2)
    server = serve(tmp_path, *QUICK)
    let_scans_pass(server, tmp_path)
    assert server.metric("inferd_model_load_failures_total") == 1


def test_a_reload_of_many_models_does_not_list_them_all_for_each(serve, tmp_path):
    """An unrelated folder is opened once in each scan, and inotify counts that."""
    count, libc = 60, ctypes.CDLL(None)
    staging = make(tmp_path / "a", {f"m{i}.onnx": graphs.scale(1) for i in range(count)})
    (tmp_path / "quiet").mkdir()
    (staging / "quiet").symlink_to(tmp_path / "quiet")
    shutil.copytree(staging, tmp_path / "b", symlinks=True)
    link(tmp_path / "models", "a")
    server = serve(tmp_path / "models", "--poll-ms", 100, "--allow-model-control")
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        open_or_close = 0x20 | 0x10  # both, as equal events in a row are merged
        assert libc.inotify_add_watch(events.fileno(), bytes(tmp_path / "quiet"), open_or_close) > 0
        link(tmp_path / "models", "b")
        wait_for(lambda: server.log.count("loaded m") == 2 * count)
        for i in range(count):
            assert server.post(f"/v2/repository/models/m{i}/load").status == 200
        assert 0 < len(events.read(1 << 20)) // 32 < count


# ---- Unfinished copies


def zeroed(proto, *names):
    for tensor in proto.graph.initializer:
        if tensor.name in names:
            tensor.raw_data = bytes(len(tensor.raw_data))
    return proto


@pytest.mark.parametrize(
    ("width", "start", "end"),
    [(4, 0, 1), (4, 0.5, 1), (256, 0.97, 1), (256, 0.1, 0.4), (16, 0, 0.7)],
)
def test_a_stalled_copy_does_not_replace_a_version(serve, tmp_path, width, start, end):
    models, proto = tmp_path / "models", graphs.mlp(width, width, width, seed=2)
    folder = graphs.save(models, "net", graphs.mlp(width, width, width))
    server = serve(models, *QUICK)
    data = with_data(proto, tmp_path / "2")
    whole = data.read_bytes()
    start, end = int(start * len(whole)), int(end * len(whole))
    data.write_bytes(whole[:start] + bytes(end - start) + whole[end:])
    (tmp_path / "2").rename(folder / "2")
    await_error(server, 2, "zeros that version 1 did not have")
    for each in (server, serve(models)):
        assert (status(each, 1)[0], status(each, 2)[0]) == ("AVAILABLE", "END")

    write(folder / "2" / data.name, whole)
    await_version(server, 2)
    inputs = {"x": np.ones((1, width), "f")}
    expected = graphs.reference(proto)(inputs)["y"]
    np.testing.assert_allclose(server.infer("net", inputs)["y"], expected, atol=1e-4)


def test_a_stalled_copy_is_compared_with_the_last_whole_version(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(3, 3))
    make(folder, {"2/model.onnx": CUT_OFF, "3/model.onnx": zeroed(graphs.mlp(3, 3), "w0")})
    server = serve(tmp_path)
    assert [status(server, version)[0] for version in (1, 2, 3)] == ["AVAILABLE", "END", "END"]


def test_a_models_own_zeros_are_served(serve, tmp_path):
    models = tmp_path / "models"
    folder = graphs.save(models, "net", graphs.mlp(64, 64, 64))
    server = serve(models, *QUICK)

    def publish(version, *names):
        with_data(zeroed(graphs.mlp(64, 64, 64), *names), tmp_path / "staging")
        (tmp_path / "staging").rename(folder / str(version))

    publish(2, "b0", "b1")
    await_version(server, 2)
    publish(3, "w0", "b0")
    await_version(server, 3)
    assert "zeros" not in server.log

    publish(4, "w1", "b1")  # nothing tells this from a copy that stalled
    await_error(server, 4, '"allow_zero_weights": true')
    write(folder / "4/config.json", {"allow_zero_weights": True})
    await_version(server, 4)
    publish(5, "w1", "b1")
    await_version(server, 5)


def test_layers_that_are_all_zeros_inside_the_file_are_refused(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(3, 3, 3))
    server = serve(tmp_path, *QUICK)
    write(folder / "1/model.onnx", zeroed(graphs.mlp(3, 3, 3), "w0", "w1"))
    await_error(server, 1, "tensor 'w0'")
    assert server.predict("net", [[1, 2, 3]]) != server.predict("net", [[3, 2, 1]])
    assert "weights are zeros" in run("inspect", folder).stdout


def test_an_unused_tensor_needs_no_data(tmp_path):
    proto = graphs.model("(float[N] x) => (float[N] y) { y = Neg(x) }", unused=np.ones((4, 4), "f"))
    with_data(proto, tmp_path).unlink()
    assert "zeros" not in run("inspect", tmp_path).stdout


# ---- What is taken for a model


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", "")
    return buffer.getvalue()


PLACEHOLDERS = {
    "a Git LFS pointer; install Git LFS": POINTER,
    "a web page": "\n\n<!DOCTYPE html>\n<html>",
    "XML": '<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "empty": "",
}
FORMATS = {
    "a zip archive": zipped(),
    "a Python pickle": pickle.dumps({"weights": [1]}),
    "compressed with gzip": gzip.compress(SCORES.SerializeToString()),
    "in safetensors": (8).to_bytes(8, "little") + b'{"a":{}}',
    "blank at its start": bytes(5000),
}


@pytest.mark.parametrize("what", [*PLACEHOLDERS, *FORMATS])
def test_a_file_that_is_no_model_is_called_what_it_is(tmp_path, what):
    write(tmp_path / "model.onnx", (PLACEHOLDERS | FORMATS)[what])
    assert f"it is {what}" in run("inspect", tmp_path, status=1).stderr


@pytest.mark.parametrize("what", PLACEHOLDERS)
def test_a_placeholder_is_not_read_as_weights_that_would_fit_in_it(tmp_path, what):
    write(with_data(graphs.scale(2), tmp_path), PLACEHOLDERS[what])
    assert f"model.onnx.data is {what}" in run("inspect", tmp_path, status=1).stderr
