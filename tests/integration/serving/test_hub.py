"""hf:// and `inferd pull`, against a hub on loopback."""

import fcntl
import hashlib
import json
import os
import pty
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import graphs
import huggingface_hub
import numpy as np
import onnx
import pytest
from harness import INFERD, in_parallel, make_certificate, run, wait_for
from mock_hub import Hub
from sentence_folders import write_embedder, write_json
from tiny_models import write_model

ADDRESS = "hf://org/tiny"
TOKEN = "hf_sesame"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = write_embedder(tmp_path_factory.mktemp("original"))
    for name in ("README.md", "pytorch_model.bin", "vocab.txt", "onnx/model.onnx"):
        write_json(folder / name, "not needed")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


@pytest.fixture
def hub(original, tmp_path, monkeypatch):
    for name in [*os.environ]:
        if name.upper().startswith(("HF_", "HUGGING", "XDG_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    with closing(Hub()) as hub:
        hub.commit = hub.publish("org/tiny", original)
        hub.entry = tmp_path / "home/hub/models--org--tiny"
        hub.weights = (original / "model.safetensors").read_bytes()
        hub.blob = hub.entry / "blobs" / hashlib.sha256(hub.weights).hexdigest()
        monkeypatch.setenv("HF_ENDPOINT", hub.front.url + "/")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        yield hub


def pull(address=ADDRESS, **options):
    return Path(run("pull", address, **options).stdout.removesuffix("\n"))


def refusal(command="pull", address=ADDRESS, **options):
    return run(command, address, status=1, **options).stderr


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}


def embed(server):
    return server.post("/v1/embeddings", {"input": "a cat"}).json()["data"][0]["embedding"]


def download(hub, *names):
    options = {"cache_dir": hub.entry.parent, "endpoint": hub.front.url, "token": False}
    return [huggingface_hub.hf_hub_download("org/tiny", name, **options) for name in names]


# ---- The cache


def test_only_what_is_needed_is_fetched_and_huggingface_hub_finds_it(hub, original):
    snapshot = pull()
    unneeded = {"README.md", "pytorch_model.bin", "vocab.txt", "onnx/model.onnx"}
    assert files_in(snapshot) == files_in(original) - unneeded
    options = {"cache_dir": hub.entry.parent, "local_files_only": True}
    assert huggingface_hub.snapshot_download("org/tiny", **options) == str(snapshot)
    hub.front.requests.clear()
    for name in files_in(snapshot):
        assert Path(*download(hub, name)).read_bytes() == (original / name).read_bytes()
        assert not (snapshot / name).readlink().is_absolute()
    assert {each.method for each in hub.front.requests if "/resolve/" in each.path} == {"HEAD"}
    report = huggingface_hub.scan_cache_dir(hub.entry.parent)
    assert not report.warnings and [repo.repo_id for repo in report.repos] == ["org/tiny"]


def test_a_cached_model_starts_with_no_request(hub, serve, original):
    first = embed(serve(ADDRESS))
    hub.front.requests.clear()
    server = serve(ADDRESS)
    assert embed(server) == first == embed(serve(original))
    assert server.get("/v1/models/tiny").status == 200
    assert hub.front.requests == [] and " warning " not in server.log
    assert "libcurl" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_what_huggingface_hub_fetched_is_completed_and_not_fetched_again(hub):
    download(hub, "config.json", "model.safetensors")
    hub.store.requests.clear()
    assert run("inspect", ADDRESS).stdout.startswith("tiny version 1")
    assert "1_Pooling/config.json" in files_in(hub.entry / "snapshots" / hub.commit)
    assert [request for request in hub.store.requests if hub.blob.name in request.path] == []


@pytest.mark.parametrize("silence", ["offline", "closed", "failing"])
def test_a_silent_hub_leaves_the_cache_to_go_by(hub, silence):
    download(hub, *files_in(pull(env={"HF_HOME": str(hub.entry.parents[2] / "other")})))
    hub.front.requests.clear()
    hub.front.tamper = lambda _, answer: setattr(answer, "status", 503)
    if silence == "closed":
        hub.front.close()
    env = {"HF_HUB_OFFLINE": "True" if silence == "offline" else "0"}
    assert "is used as it is cached" in run("inspect", ADDRESS, env=env).stderr
    assert "hf://org/other: " in refusal("inspect", "hf://org/other", env=env)
    assert len(hub.front.requests) == (2 if silence == "failing" else 0)


def test_a_snapshot_that_is_known_to_lack_a_file_is_not_served(hub, original):
    download(hub, "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
    tree = {"format_version": 1, "files": {name: {} for name in files_in(original)}}
    write_json(hub.entry / f"trees/{hub.commit}.json", tree)
    assert "lacks its modules.json" in refusal("inspect", env={"HF_HUB_OFFLINE": "1"})
    assert "lacks the model's" in refusal("inspect", hub.entry)
    run("inspect", ADDRESS)
    run("inspect", hub.entry)


def test_a_hub_that_fails_midway_leaves_no_model(hub):
    def fail(request, answer):
        answer.status = 500 if request.path.endswith("modules.json") else answer.status

    hub.front.tamper = fail
    assert "modules.json: " in refusal("inspect")
    assert "holds no model" in refusal("inspect", hub.entry)


def test_only_pull_moves_a_revision_and_a_server_follows(hub, serve, folder):
    pull()
    server = serve(hub.entry, "--poll-ms", 5)
    before = embed(server)
    hub.publish("org/tiny", write_model(folder, seed=1))
    assert embed(serve(ADDRESS)) == before
    pull()
    wait_for(lambda: embed(server) == embed(serve(ADDRESS)) != before)


def test_revisions(hub, folder):
    commit = hub.publish("org/tiny", write_model(folder, seed=1), "refs/pr/7")
    assert pull(f"{ADDRESS}@refs/pr/7").name == (hub.entry / "refs/refs/pr/7").read_text() == commit
    assert pull(f"{ADDRESS}@{hub.commit}").name == hub.commit
    assert files_in(hub.entry / "refs") == {"refs/pr/7"}
    assert "no such revision" in refusal(address=f"{ADDRESS}@v9")
    assert "check the model's name" in refusal(address="hf://org/typo")


@pytest.mark.parametrize(
    ("variable", "cache"),
    [
        ("HOME", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
    ],
)
def test_where_the_cache_is(hub, tmp_path, variable, cache):
    value = "~/a b" if variable != "HOME" else str(tmp_path / "a b")
    snapshot = pull(env={"HF_HOME": "", "HOME": str(tmp_path), variable: value})
    assert snapshot.parents[2] == tmp_path / "a b" / cache


# ---- Which weights


def test_shards(hub, serve, folder, original):
    (folder / "model.safetensors").unlink()
    hub.publish("org/tiny", write_model(folder, shards=3))
    assert embed(serve(ADDRESS)) == embed(serve(original))


def test_an_export_stands_in_for_an_architecture_that_is_not_built(hub, serve, tmp_path):
    write_json(tmp_path / "new/config.json", {"model_type": "mamba"})
    write_json(tmp_path / "new/model.safetensors", "large")
    hub.publish("org/new", tmp_path / "new")
    assert "optimum-cli export onnx" in refusal(address="hf://org/new")
    assert hub.store.requests == []

    (tmp_path / "new/onnx").mkdir()
    options = {"save_as_external_data": True, "location": "a b.data", "size_threshold": 0}
    onnx.save(graphs.scale(2), tmp_path / "new/onnx/model.onnx", **options)
    hub.publish("org/new", tmp_path / "new")
    assert files_in(pull("hf://org/new")) == {"config.json", "onnx/model.onnx", "onnx/a b.data"}
    assert serve("hf://org/new").predict("new", [[3]]) == [[6]]


def test_a_pickle_is_not_downloaded(hub, folder):
    for name in ("model.safetensors", "onnx/model.onnx"):
        (folder / name).unlink()
    hub.publish("org/tiny", folder)
    assert "is a pickle" in refusal() and hub.store.requests == []


def test_timms_models_borrow_imagenets_labels(hub, serve, tmp_path):
    model = write_model(tmp_path / "timm", "timm", "ForImageClassification", num_labels=1000)
    hub.publish("timm/net", model)
    assert "cannot fetch ImageNet's labels" in run("pull", "hf://timm/net").stderr
    server = serve("hf://timm/net", "--poll-ms", 5)
    assert "inferd pull fetches their names" in server.log

    write_json(tmp_path / "lender/config.json", {"id2label": {i: f"n{i}" for i in range(1000)}})
    commit = "34c2154c194f829b11125337b98c8f5f9965ff19"
    hub.publish("microsoft/resnet-50", tmp_path / "lender", commit=commit)
    pull("hf://timm/net")
    body = {"examples": [{"pixel_values": np.zeros((3, 32, 32)).tolist()}]}
    wait_for(lambda: b'["n' in server.post("/v1/models/net:classify", body).body)


# ---- Transfers


def test_a_broken_transfer_goes_on_from_where_it_was(hub):
    hub.store.tamper = lambda _, answer: setattr(answer, "sent_bytes", len(hub.weights) // 7)
    assert (pull() / "model.safetensors").read_bytes() == hub.weights
    ranges = [
        each.headers.get("range") for each in hub.store.requests if hub.blob.name in each.path
    ]
    assert ranges[:3] == [None, *(f"bytes={i * (len(hub.weights) // 7)}-" for i in (1, 2))]


@pytest.mark.parametrize("case", ["half", "whole", "spoilt", "too long", "no ranges"])
def test_what_an_earlier_run_left(hub, case):
    half = hub.weights[: len(hub.weights) // 2]
    left = {"whole": hub.weights, "spoilt": half[::-1], "too long": hub.weights * 2}.get(case, half)
    hub.blob.parent.mkdir(parents=True)
    hub.blob.with_suffix(".incomplete").write_bytes(left)

    def send_all(request, answer):
        if case == "no ranges" and hub.blob.name in request.path:
            answer.status, answer.headers, answer.body = 200, {}, hub.weights

    hub.store.tamper = send_all
    assert (pull() / "model.safetensors").read_bytes() == hub.weights
    resumed = ["range" in each.headers for each in hub.store.requests if hub.blob.name in each.path]
    assert resumed == {"whole": [], "spoilt": [True, False], "too long": [False]}.get(case, [True])
    assert not list(hub.entry.glob("blobs/*.incomplete"))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("store", lambda body: body[::-1], "does not have the checksum"),
        ("front", lambda body: body[::-1], "does not have the checksum"),
        ("store", lambda body: body * 2, "is longer than"),
    ],
)
def test_a_file_that_is_not_what_was_promised(hub, name, spoil, message):
    getattr(hub, name).tamper = lambda _, answer: setattr(answer, "body", spoil(answer.body))
    assert message in refusal()
    assert not hub.blob.exists() and not (hub.entry / "refs").exists()
    assert not list(hub.entry.glob("blobs/*.incomplete"))


def test_processes_take_turns_under_huggingface_hubs_lock(hub, tmp_path):
    lock_path = hub.entry.parent / ".locks" / hub.entry.name / f"{hub.blob.name}.lock"
    lock_path.parent.mkdir(parents=True)
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiter = subprocess.Popen([INFERD, "pull", ADDRESS], stderr=subprocess.PIPE, text=True)
        assert "waiting for another process" in waiter.stderr.readline()
    assert len(set(in_parallel(lambda _: pull(), range(3)))) == 1
    assert waiter.communicate() == (None, "") and waiter.returncode == 0
    assert sum(hub.blob.name in request.path for request in hub.store.requests) == 1


def test_a_bar_is_drawn_only_on_a_terminal(hub, tmp_path):
    assert run("pull", ADDRESS, env={"HF_HOME": str(tmp_path / "other")}).stderr == ""
    ours, theirs = pty.openpty()
    with subprocess.Popen([INFERD, "pull", ADDRESS], stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"model.safetensors" in shown and b"#] 100%" in shown


# ---- The token


@pytest.mark.parametrize("source", ["HF_TOKEN", "file"])
def test_the_token_goes_to_the_hub_and_not_to_its_store(hub, tmp_path, source):
    hub.token = TOKEN
    assert "accept the model's terms" in refusal()
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "home/token").write_text(f"\ufeff{TOKEN if source == 'file' else 'old'}\r\n")
    pull(env={"HF_TOKEN": TOKEN if source == "HF_TOKEN" else ""})
    assert hub.store.requests and TOKEN not in str(hub.store.requests)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_token_follows_no_redirect_to_another_origin(hub, original, host):
    """The first differs only in its port, and the second only in its name."""
    with closing(Hub()) as other:
        other.publish("org/tiny", original)
        target = (
            other.front.url if host == "127.0.0.1" else hub.front.url.replace("127.0.0.1", host)
        )

        def redirect(request, answer):
            if request.headers["host"] in hub.front.url:
                answer.status, answer.headers = 308, {"Location": target + request.path}

        hub.front.tamper = redirect
        pull(env={"HF_TOKEN": TOKEN})
        for request in hub.front.requests + other.front.requests + other.store.requests:
            assert (TOKEN in str(request)) == (request.headers["host"] in hub.front.url)


def test_tls_is_verified_and_not_left(hub, original, tmp_path):
    certificate = make_certificate(tmp_path)
    with closing(Hub(certificate)) as secure:
        secure.publish("org/tiny", original)
        env = {"HF_ENDPOINT": secure.front.url, "HF_TOKEN": TOKEN}
        assert "certificate" in refusal(env=env) and secure.front.requests == []
        env["SSL_CERT_FILE"] = str(certificate[0])
        secure.store.url, store_url = hub.store.url, secure.store.url
        assert "not HTTPS" in refusal(env=env) and hub.store.requests == []
        secure.store.url = store_url
        assert (pull(env=env) / "model.safetensors").read_bytes() == hub.weights


def test_a_token_cannot_add_a_header(hub):
    message = refusal(env={"HF_TOKEN": f"{TOKEN}\r\nX-Other: 1"})
    assert "must hold one token" in message and TOKEN not in message and hub.front.requests == []


# ---- Names from the hub


@pytest.fixture
def assert_contained(hub, tmp_path):
    def check(message):
        before = set(tmp_path.rglob("*"))
        assert message in refusal()
        made = [path for path in set(tmp_path.rglob("*")) - before if not path.is_dir()]
        assert all(hub.entry.name in path.parts for path in made)
        assert not list(tmp_path.rglob("*stray*")) and "stray" not in str(hub.front.requests)

    return check


@pytest.mark.parametrize("name", ["../../../stray", "{}/stray", "a/../../stray", "a\\..\\stray"])
@pytest.mark.parametrize("file", ["model.safetensors.index.json", "modules.json"])
def test_a_name_in_a_file_stays_in_the_snapshot(
    hub, folder, tmp_path, assert_contained, file, name
):
    name = name.format(tmp_path)
    index, modules = {"weight_map": {"w": name}}, [{"path": name, "type": "Pooling"}]
    (folder / "model.safetensors").unlink()
    write_json(folder / "model.safetensors.index.json", {})
    (folder / file).write_text(json.dumps(modules if file == "modules.json" else index))
    hub.publish("org/tiny", folder)
    assert_contained("leads out of the model's folder")


@pytest.mark.parametrize(
    ("header", "value", "message"),
    [
        ("X-Repo-Commit", "../../../stray", "names no commit"),
        ("X-Linked-Etag", "../../../stray", "gives no checksum"),
        ("Location", "file://{}/source/config.json", "not HTTP"),
        ("Location", "/org/tiny/resolve/main/config.json", "redirects more than"),
    ],
)
def test_a_header_leads_nowhere(hub, folder, tmp_path, assert_contained, header, value, message):
    def replace(_, answer):
        if header in answer.headers:
            answer.headers[header] = value.format(tmp_path)

    hub.front.tamper = replace
    assert_contained(message)


@pytest.mark.parametrize("rest", ["", "../x", "a/b/c", "a--b/c", "a/b@", "a/b@../x", "a/b?c"])
def test_a_wrong_address(hub, rest):
    assert "expected hf://ORG/NAME" in refusal(address=f"hf://{rest}") and hub.front.requests == []
