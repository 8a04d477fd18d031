"""Hugging Face's folders are models, wherever a model's folder may stand."""

import hashlib
import json
import os
import shutil

import graphs
import numpy as np
import onnx
import pytest
from harness import run, wait_for
from sentence_folders import DENSE, MODULES, write_embedder, write_json
from tiny_models import write_model

QUICK = ("--poll-ms", 5)
TEXT = "the cat " * 20


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("original"))


def cache(source, entry, commit="c" * 40, ref="main"):
    """Returns the snapshot."""
    (entry / "blobs").mkdir(parents=True, exist_ok=True)
    for path in filter(os.path.isfile, source.rglob("*")):
        blob = entry / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest()
        link = entry / "snapshots" / commit / path.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        if not blob.exists():
            shutil.copy(path, blob)
        link.symlink_to(os.path.relpath(blob, link.parent))
    (entry / "refs").mkdir(exist_ok=True)
    (entry / "refs" / ".new").write_text(commit)
    (entry / "refs" / ".new").rename(entry / "refs" / ref)
    return entry / "snapshots" / commit


def export(folder, path="onnx/model.onnx", factor=2, model_type="mamba"):
    write_json(folder / "config.json", {"model_type": model_type})
    (folder / path).parent.mkdir(exist_ok=True)
    onnx.save(graphs.scale(factor), folder / path)
    return folder


def export_of_texts(original, folder):
    net = """(int64[N,L] input_ids, int64[N,L] attention_mask) => (float[N,L,32] last_hidden_state)
        { ids = Cast<to=1>(input_ids)  column = Unsqueeze(ids, last)  angles = Mul(column, w)
          last_hidden_state = Sin(angles) }"""
    weights = {"last": np.int64([2]), "w": np.arange(32, dtype="f") / 100}
    onnx.save(graphs.model(net, **weights), shutil.copytree(original, folder) / "model.onnx")
    return folder


def embed(server, model):
    reply = server.post("/embed", {"inputs": TEXT, "model": model})
    return reply.json()[0] if reply.status == 200 else None


def describe(path, *flags, **options):
    return json.loads(run("inspect", "--json", path, *flags, **options).stdout)


def test_every_layout_in_one_repository(serve, tmp_path, original):
    root = tmp_path / "root"
    for path in ("flat", "versioned/3"):
        shutil.copytree(original, root / path)
    (shutil.copytree(original, root / "sharded") / "model.safetensors").unlink()
    write_model(root / "sharded", shards=3)
    snapshot = cache(original, root / "models--org--cached")
    (root / "to-entry").symlink_to("models--org--cached")
    (root / "to-snapshot").symlink_to(snapshot)
    (root / "versioned/2").symlink_to("../models--org--cached")
    write_json(root / "versioned/config.json", {"version_policy": "all"})
    export(root / "exported")
    export(root / "exports/1")

    server = serve(root, "--allow-model-control")
    assert "ready, with 8 of 8" in server.log and " warning " not in server.log
    expected = embed(serve(original, "--name", "m"), "m")
    for name in ("flat", "versioned", "sharded", "cached", "to-entry", "to-snapshot"):
        assert embed(server, name) == expected and len(expected) == 8
    assert server.get("/v2/models/versioned/versions/2/ready").status == 200
    assert server.predict("exported", [[1]]) == server.predict("exports", [[1]]) == [[2]]
    assert server.post("/v2/repository/models/cached/load").status == 200


def test_a_cache_entry_is_named_for_its_repository(tmp_path, original):
    entry = tmp_path / "models--org--tiny"
    snapshot = cache(original, entry)
    (tmp_path / "mine").symlink_to(snapshot)
    for path in (entry, snapshot, f"{snapshot}/", snapshot / "model.safetensors", "."):
        report = describe(path, cwd=snapshot)
        assert (report["name"], report["warnings"]) == ("tiny", [])
    assert describe(tmp_path / "mine")["name"] == "mine"

    exported = cache(export(tmp_path / "source"), tmp_path / "models--lone")
    assert describe(exported)["name"] == describe(exported / "onnx")["name"] == "lone"
    assert "config.json is not read" in describe(exported / "onnx")["warnings"][0]


def test_an_entry_with_no_main(tmp_path, original):
    entry = tmp_path / "models--org--tiny"
    cache(original, entry, ref="v1")
    assert describe(entry)["name"] == "tiny"
    cache(original, entry, "d" * 40, "v2")
    assert "give the path of one" in run("inspect", entry, status=1).stderr


def test_a_name_is_for_a_lone_model(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(2))
    (tmp_path / "plain").mkdir()
    onnx.save(graphs.scale(2), tmp_path / "plain/any.onnx")
    for path in (folder, folder / "1/model.onnx", tmp_path / "plain"):
        assert serve(path, "--name", "mine").predict("mine", [[1]]) == [[2]]
    assert "is a repository" in run("inspect", tmp_path, "--name", "mine", status=1).stderr
    assert "must not be empty" in run("inspect", folder, "--name", "a/b", status=1).stderr


def test_which_weights_are_served(tmp_path):
    def first_input():
        return describe(folder)["inputs"][0]["name"]

    folder = write_model(export(tmp_path / "net"))
    write_model(folder / "checkpoint-500")
    assert first_input() == "input_ids"
    export(folder)
    assert first_input() == "x"
    shutil.move(write_model(folder) / "onnx/model.onnx", folder)
    assert first_input() == "x"


@pytest.mark.parametrize("path", ["onnx/model_O2.onnx", "onnx/model.onnx", "model_qint8.onnx"])
def test_a_variant_of_an_export_has_the_files_of_its_folder(serve, tmp_path, original, path):
    folder = export_of_texts(original, tmp_path / "net")
    expected = embed(serve(folder), "net")
    (folder / "onnx").mkdir()
    (folder / "model.onnx").rename(folder / path)
    onnx.save(graphs.scale(2), folder / "onnx/model_other.onnx")
    server = serve(folder / path, *QUICK)
    name = (folder / path).stem
    assert expected and embed(server, name) == expected and " warning " not in server.log
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 3})
    wait_for(lambda: server.get("/info").json()["max_input_length"] == 3)


def test_a_variant_has_the_files_beside_it_if_none_lie_above(serve, tmp_path, original):
    folder = export_of_texts(original, tmp_path / "onnx")
    (folder / "model.onnx").rename(folder / "model_O2.onnx")
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    assert embed(serve(folder / "model_O2.onnx"), "model_O2")


@pytest.mark.parametrize(
    ("name", "config"), [("model.onnx", {"model_type": "bert"}), ("model_2.onnx", {"wrong": 1})]
)
def test_any_other_file_is_bare(tmp_path, name, config):
    write_json(export(tmp_path, name) / "config.json", config)
    assert "config.json is not read" in describe(tmp_path / name)["warnings"][0]


def test_a_model_may_still_be_called_onnx(serve, tmp_path):
    export(tmp_path)
    graphs.save(tmp_path, "other", graphs.scale(3))
    server = serve(tmp_path)
    assert [server.predict(name, [[1]]) for name in ("onnx", "other")] == [[[2]], [[3]]]


@pytest.mark.parametrize("name", ["pytorch_model.bin", "pytorch_model.bin.index.json"])
def test_a_pickle_is_refused_with_its_conversion(tmp_path, name):
    (write_model(tmp_path) / "model.safetensors").rename(tmp_path / name)
    for command in (["inspect", tmp_path / name], ["serve", tmp_path, "--port", 0]):
        message = run(*command, status=1).stderr
        assert f"{name} is a pickle" in message and "save_file" in message


def test_our_keys_lie_over_theirs(serve, tmp_path, original):
    def limit(*flags):
        return serve(tmp_path / "net", *flags).get("/info").json()["max_input_length"]

    folder = shutil.copytree(original, tmp_path / "net/1")
    assert limit() == 12
    write_json(tmp_path / "net/config.json", {"text": {"max_tokens": 20}})
    assert limit() == 20
    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", config | {"inferd": {"text": {"max_tokens": 30}}})
    assert (limit(), limit("--set", "text.max_tokens=40")) == (30, 40)


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({"processing_kwargs": {"text": {"add_special_tokens": False}}}, 1),
        ({"modality_config": {"message": {"format": "flat"}}}, 1),
        ({"transformer_task": "fill-mask"}, 1),
        ({"query_length": 8}, 0),
    ],
)
def test_a_key_that_is_not_followed_is_named(tmp_path, original, keys, status):
    write_json(shutil.copytree(original, tmp_path / "net") / "sentence_bert_config.json", keys)
    result = run("inspect", tmp_path / "net", status=status)
    assert next(iter(keys)) in result.stdout + result.stderr


CHANGES = {
    "sentence_bert_config.json": {"max_seq_length": 6},
    "config_sentence_transformers.json": {"prompts": {"q": "dog "}, "default_prompt_name": "q"},
    "1_Pooling/config.json": {"pooling_mode": "max"},
    "2_Dense/config.json": DENSE | {"activation_function": "torch.nn.Identity"},
    "modules.json": MODULES[:2],
}


def test_each_file_that_changes_an_answer_is_watched(serve, tmp_path, original):
    folder = shutil.copytree(original, tmp_path / "net")
    server = serve(folder, *QUICK)
    for name, document in CHANGES.items():
        before = embed(server, "net")
        write_json(folder / name, document)
        wait_for(lambda before=before: embed(server, "net") != before, name)
    assert len(embed(server, "net")) == 32


def test_a_new_snapshot_that_shares_its_list_of_shards(serve, tmp_path):
    source, entry = write_embedder(tmp_path / "source", shards=2), tmp_path / "models--org--net"
    cache(source, entry)
    server = serve(entry, *QUICK)
    before = embed(server, "net")
    cache(write_model(source, shards=2, seed=1), entry, "d" * 40)
    wait_for(lambda: embed(server, "net") != before)


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("config.json", "missing"),
        ("1_Pooling/config.json", "missing"),
        ("2_Dense/model.safetensors", "missing"),
        *((name, "missing") for name in ("tokenizer.json", "modules.json")),
        ("sentence_bert_config.json", "missing"),
        ("tokenizer_config.json", "a link to nothing"),
        *((name, "cut") for name in ("tokenizer.json", "modules.json", "model.safetensors")),
        ("sentence_bert_config.json", "cut"),
    ],
)
def test_a_half_copied_version_waits(serve, tmp_path, original, name, state):
    shutil.copytree(original, tmp_path / "net/1")
    server = serve(tmp_path, *QUICK)
    path = shutil.copytree(original, tmp_path / "net/.new") / name
    path.unlink()
    if state == "cut":
        path.write_bytes((original / name).read_bytes()[:-9])
    elif state != "missing":
        path.symlink_to("nowhere")
    (tmp_path / "net/.new").rename(tmp_path / "net/2")
    server.wait_for_log(f"cannot load net version 2: .*{name}")
    assert server.post("/embed", {"inputs": "a"}).headers["Inferd-Version"] == "1"

    (tmp_path / "net/2" / name).unlink(missing_ok=True)
    shutil.copy(original / name, tmp_path / "net/2" / name)
    server.wait_for_log("loaded net version 2")


def test_an_order_does_not_wait_for_a_file_that_is_left_out(serve, tmp_path, original):
    folder = shutil.copytree(original, tmp_path / "net")
    server = serve(folder, *QUICK, "--allow-model-control")
    (folder / "sentence_bert_config.json").unlink()
    server.wait_for_log("its copy seems unfinished")
    assert server.get("/info").json()["max_input_length"] == 12
    assert server.post("/v2/repository/models/net/load").status == 200
    assert server.get("/info").json()["max_input_length"] == 100


def test_their_config_above_the_versions_is_said_to_be_unread(tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(2), config={"model_type": "vit"})
    assert "only if it lies beside the weights" in describe(folder)["warnings"][0]
