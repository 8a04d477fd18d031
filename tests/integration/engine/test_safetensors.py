"""The files of weights: their types, shards, and every way in which one can be wrong."""

import json
import pickle

import pytest
from differential import load_error
from harness import run, wait_for
from tiny_models import (
    difference,
    join_safetensors,
    reference,
    sample_inputs,
    split_safetensors,
    write_model,
)

INDEX = "model.safetensors.index.json"
SECOND_SHARD = "model-00002-of-00003.safetensors"
WORDS = "embeddings.word_embeddings.weight"


def error_of(server, folder):
    inputs = sample_inputs(folder)
    return difference(server.infer(folder.name, inputs), reference(folder, inputs), inputs)


def test_each_type_whole_and_in_shards(tmp_path, serve):
    # The embeddings are longer than a block of the reader, and no side is a multiple of a tile.
    sizes = {"vocab_size": 2500, "hidden_size": 40, "intermediate_size": 37}
    folders = [
        write_model(tmp_path / f"{dtype}_{shards}", "gte", dtype=dtype, shards=shards, **sizes)
        for dtype in ("F32", "F16", "BF16", "F64")
        for shards in (1, 3)
    ]
    server = serve(tmp_path)
    assert max(error_of(server, folder) for folder in folders) < 1e-5


def with_entry(**changes):
    return lambda header, data: join_safetensors(header | {WORDS: header[WORDS] | changes}, data)


def with_header(text):
    return lambda _, data: len(text).to_bytes(8, "little") + text + data


def with_tensor(entry):
    return lambda header, data: join_safetensors(header | {"more": entry(len(data))}, data + b"..")


OVERLAPPING = with_tensor(
    lambda end: {"dtype": "U8", "shape": [3], "data_offsets": [end - 1, end + 2]}
)
DAMAGE = [
    ("it is empty", lambda *_: b""),
    ("it is cut off", lambda *_: b"\1\0\0"),
    ("a Git LFS pointer", lambda *_: b"version https://git-lfs.github.com/spec/v1\n"),
    ("a Python pickle", lambda *_: pickle.dumps({"weights": [1]})),
    ("blank at its start", lambda *whole: bytes(len(join_safetensors(*whole)))),
    ("ends inside its header", lambda *whole: join_safetensors(*whole)[:100]),
    ("in another format", lambda *_: b"\xff" * 8 + b"{}"),
    ("but its header makes it", lambda header, data: join_safetensors(header, data[:-1])),
    ("but its header makes it", lambda header, data: join_safetensors(header, data + b".")),
    ("not valid JSON", with_header(b'{"a": ')),
    ("duplicate object key", with_header(b'{"a": 1, "a": 2}')),
    ("has no dtype", with_entry(dtype=4)),
    ("its shape is not valid", with_entry(shape=[-1000, -32])),
    ("its shape is not valid", with_entry(shape=[2**32, 2**32])),
    ("its shape is not valid", with_entry(shape=[1] * 9)),
    ("F16 [1000,32] needs 64000", with_entry(dtype="F16")),
    ("are not a start and an end", with_entry(data_offsets=[128000, 0])),
    ("are not a start and an end", with_entry(data_offsets=[-4, 127996])),
    ("are not a start and an end", with_entry(data_offsets=[0])),
    ("follows a gap", with_entry(data_offsets=[2**63 - 128001, 2**63 - 1])),
    ("'more' overlaps another", OVERLAPPING),
]


def test_a_damaged_file_is_refused_with_the_cause(tmp_path, serve):
    whole = split_safetensors(write_model(tmp_path / "good") / "model.safetensors")
    for i, (_, damage) in enumerate(DAMAGE):
        (write_model(tmp_path / f"m{i}") / "model.safetensors").write_bytes(damage(*whole))
    server = serve(tmp_path)
    for i, (words, _) in enumerate(DAMAGE):
        assert words in load_error(server, f"m{i}")
    assert error_of(server, tmp_path / "good") < 1e-5


def test_a_header_past_the_limit_is_not_read(tmp_path):
    with (write_model(tmp_path) / "model.safetensors").open("wb") as file:
        file.write((10**8 + 1).to_bytes(8, "little") + b"{")
        file.truncate(2 * 10**8)
    assert "the limit is 100000000" in run("inspect", tmp_path, status=1).stderr


def point_index(folder, location):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"]["more"] = location
    (folder / INDEX).write_text(json.dumps(index))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_a_shard_must_lie_in_the_folder(tmp_path, way):
    folder, outside = write_model(tmp_path / "net", shards=3), tmp_path / "outside"
    outside.write_bytes(join_safetensors({}, b""))
    (folder / "link").symlink_to(outside)
    point_index(folder, {"relative": "../outside", "absolute": str(outside), "link": "link"}[way])
    assert "outside the model's folder" in run("inspect", folder, status=1).stderr


def test_a_tensor_in_two_shards_is_refused(tmp_path):
    (write_model(tmp_path, shards=3) / "copy").write_bytes((tmp_path / SECOND_SHARD).read_bytes())
    point_index(tmp_path, "copy")
    assert "is in both" in run("inspect", tmp_path, status=1).stderr


def test_shards_are_watched_even_while_they_are_missing(tmp_path, serve):
    folder = write_model(tmp_path / "models" / "net", shards=3)
    shard, other = folder / SECOND_SHARD, write_model(tmp_path / "other", shards=3, seed=1)
    shard.rename(tmp_path / "aside")
    write_model(folder.parent / "whole")
    server = serve(folder.parent, "--poll-ms", 20)
    assert SECOND_SHARD in load_error(server, "net")
    (tmp_path / "aside").rename(shard)
    wait_for(lambda: server.get("/v2/models/net/ready").status == 200)
    assert error_of(server, folder) < 1e-5
    (other / SECOND_SHARD).rename(shard)
    wait_for(lambda: error_of(server, folder) < 1e-5)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_copy_that_stalled_is_noticed(tmp_path, shards):
    write_model(tmp_path, shards=shards)
    assert "zeros" not in run("inspect", tmp_path).stdout
    path = min(tmp_path.glob("*.safetensors"))
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert "zeros where a copy may not have written them" in run("inspect", tmp_path).stdout
