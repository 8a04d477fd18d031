"""What the manual tells users to do, from end to end."""

import json
import re
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import pytest
import timm.data
import torch
import transformers
from PIL import Image

from tests import zoo
from tests.zoo import tf2onnx_exports


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "timm/resnet18.a1_in1k"])
def test_a_photo_gets_the_labels_of_transformers_pipeline(name, photos):
    harness.run("pull", f"hf://{name}")
    classify = transformers.pipeline("image-classification", name)
    with harness.Server(f"hf://{name}", env={"HF_HUB_OFFLINE": "1"}) as server:
        for photo in photos:
            best = classify(Image.open(photo))[0]
            reply = server.post(f"/v1/models/{name.split('/')[1]}:classify", photo.read_bytes())
            expected = [best["label"], pytest.approx(best["score"], abs=0.01)]
            assert reply.json()["results"][0][0] == expected


def test_timms_borrowed_labels_are_its_own():
    folder = harness.run("pull", "hf://timm/resnet18.a1_in1k").stdout.strip()
    (lent,) = Path(folder).parents[2].glob("models--microsoft--resnet-50/snapshots/34c2154c*")
    names = json.loads((lent / "config.json").read_text())["id2label"]
    expected = timm.data.ImageNetInfo().label_descriptions()
    assert [names[str(i)] for i in range(1000)] == list(expected)


def test_the_readmes_two_lines_from_an_empty_cache(tmp_path):
    name, text = "sentence-transformers/all-MiniLM-L6-v2", "A cat sleeps."
    with harness.Server(f"hf://{name}", env={"HF_HUB_CACHE": str(tmp_path)}) as server:
        vector = server.post("/v1/embeddings", {"input": text}).json()["data"][0]["embedding"]

    # Transformers finds all that it needs in what was downloaded.
    options = {"cache_dir": tmp_path, "local_files_only": True}
    inputs = transformers.AutoTokenizer.from_pretrained(name, **options)(text, return_tensors="pt")
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(name, **options)(**inputs).last_hidden_state
    expected = torch.nn.functional.normalize(tokens.mean(1))[0].numpy()
    assert zoo.relative_error(np.array(vector), expected) < 1e-4


def test_the_command_that_converts_a_pickle(tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    model.config.architectures = ["BertForMaskedLM"]
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    refusal = harness.run("inspect", tmp_path, status=1).stderr
    subprocess.run([sys.executable, "-c", re.search('python -c "(.*)"', refusal)[1]], cwd=tmp_path)

    ids = np.array([[3, 14, 15, 9]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    with harness.Server(tmp_path, "--name", "m") as server, torch.no_grad():
        expected = model.bert(torch.from_numpy(ids)).last_hidden_state.numpy()
        assert zoo.relative_error(server.infer("m", inputs)["last_hidden_state"], expected) < 1e-4


@pytest.mark.parametrize(
    "name, input_name, output_name",
    [
        ("keras_cnn", "image", "scores"),
        ("keras_masked_lstm", "tokens", "scores"),
        ("keras_cnn_saved_model", "image", "output_0"),
        ("keras_cnn_frozen", "image", "Identity"),
    ],
)
def test_conversion_keeps_tensorflows_names(export, name, input_name, output_name):
    with harness.Server(export(name)) as server:
        metadata = server.get(f"/v2/models/{name}").json()
    assert [port["name"] for port in metadata["inputs"]] == [input_name]
    assert [port["name"] for port in metadata["outputs"]] == [output_name]


def test_conversion_that_differs_writes_nothing(tmp_path):
    tf2onnx_exports.save("noisy", tmp_path / "noisy")
    command = [tf2onnx_exports.PYTHON, tf2onnx_exports.CONVERTER, "noisy", "out"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "nothing was written" in result.stderr
    assert not (tmp_path / "out").exists()


def test_masked_tokens_do_not_count(export):
    with harness.Server(export("keras_masked_lstm")) as server:
        rows = [[1, 2, 0, 0], [0, 0, 1, 2], [0, 0, 0, 0]]
        before, after, empty = server.predict("keras_masked_lstm", rows)
    assert before == pytest.approx(after, abs=1e-6) and before != pytest.approx(empty, abs=1e-3)
