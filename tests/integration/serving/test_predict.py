"""`inferd predict` prints what POST /models/NAME answers, for texts, images and bodies."""

import json
import os
import pty
import subprocess

import graphs
import pytest
from harness import INFERD, PATIENCE_S, run
from pictures import encode, noise
from tiny_models import write_model
from tiny_tokenizers import write_tokenizer

TEXT = 'the "cat"\nsleeps in 東京'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for name, head in [("embeds", "Model"), ("classifies", "ForSequenceClassification")]:
        write_tokenizer(write_model(root / name, "roberta", head), "bpe", max_tokens=32)
    (root / "embeds" / "config.json").write_text(
        json.dumps(
            json.loads((root / "embeds" / "config.json").read_text())
            | {"inferd": {"text": {"pooling": "mean"}}}
        )
    )
    folder = write_model(root / "sees", "resnet", "ForImageClassification")
    (folder / "preprocessor_config.json").write_text('{"size": 32, "crop_pct": 0.875}')
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    return serve_for_module(models)


def answer(server, model, body):
    reply = server.post(f"/models/{model}", body)
    assert reply.status == 200, reply.body
    return reply.body.decode()


@pytest.mark.parametrize("model", ["embeds", "classifies"])
def test_a_text_is_typed_or_in_a_file(server, models, tmp_path, model):
    files = {
        "plain.txt": TEXT.encode(),
        "windows": f"\ufeff{TEXT}\n".replace("\n", "\r\n").encode(),
        "spaced.txt": f"{TEXT}  \n\n".replace("\n", "\r").encode(),
        "body.json": json.dumps({"inputs": TEXT}).encode(),
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    printed = run("predict", models / model, TEXT, *files, cwd=tmp_path).stdout
    assert printed == 5 * answer(server, model, {"inputs": TEXT})


def test_a_slip_in_the_name_of_a_file_is_no_text(server, models, tmp_path):
    for name in ["gone.txt", "texts/gone"]:
        assert name in run("predict", models / "embeds", name, status=1).stderr
        printed = run("predict", models / "embeds", "--text", name).stdout
        assert printed == answer(server, "embeds", {"inputs": name})
    for encoding in ["utf-16", "latin-1"]:
        (tmp_path / "a.txt").write_text("café", encoding)
        assert "not UTF-8" in run("predict", models / "embeds", tmp_path / "a.txt", status=1).stderr


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/models/classifies", {"inputs": [["a", "b"]], "parameters": {"top_k": 1}}),
        ("/models/classifies", {"inputs": {"text": "a", "text_pair": "b"}}),
        ("/v1/models/classifies:predict", {"instances": ["a"]}),
        (
            "/v1/models/classifies:predict",
            {"inputs": {"input_ids": [[5]], "attention_mask": [[1]]}},
        ),
        (
            "/v2/models/classifies/infer",
            {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]}]},
        ),
    ],
)
def test_a_body_goes_to_the_route_of_its_form(server, models, tmp_path, path, body):
    (tmp_path / "body").write_text(json.dumps(body))
    printed = run("predict", models / "classifies", tmp_path / "body").stdout
    assert printed == server.post(path, body).body.decode()


@pytest.mark.parametrize("width", [1, 10_000])
def test_an_answer_that_cannot_be_written_is_a_failure(tmp_path, width):
    (tmp_path / "body").write_text(json.dumps({"instances": [[1] * width]}))
    command = [INFERD, "predict", graphs.save(tmp_path, "net", graphs.scale(2)), tmp_path / "body"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, timeout=PATIENCE_S)
    assert result.returncode == 1 and b"cannot write" in result.stderr


def test_a_cut_is_reported(models):
    assert "was cut" in run("predict", models / "embeds", "the cat " * 50).stderr
    flag = "--parameter=truncate=false"
    assert "32" in run("predict", models / "embeds", "the cat " * 50, flag, status=1).stderr


def test_classes_are_a_table_only_on_a_terminal(server, models, tmp_path):
    file = tmp_path / "photo.png"
    file.write_bytes(encode(noise(40, 50)))
    expected = answer(server, "sees", file.read_bytes())
    assert run("predict", models / "sees", file).stdout == expected
    screen, terminal = pty.openpty()
    command = [INFERD, "predict", models / "sees", file]
    subprocess.run(command, stdout=terminal, check=True, timeout=PATIENCE_S)
    lines = os.read(screen, 4096).decode().splitlines()
    os.close(screen)
    os.close(terminal)
    rows = [f"  {each['score']:.4f}  {each['label']}" for each in json.loads(expected)]
    assert lines == [str(file), *rows]
