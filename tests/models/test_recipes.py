"""What the manual tells users to do, from end to end."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from models import fetch_resnet50
from tests import zoo
from tests.support import harness
from tests.zoo import tf2onnx_exports


def test_a_photo_gets_pytorchs_label(export, photos):
    processor = transformers.AutoImageProcessor.from_pretrained(fetch_resnet50.SOURCE)
    model = transformers.AutoModelForImageClassification.from_pretrained(fetch_resnet50.SOURCE)
    with harness.Server(export("microsoft_resnet50")) as server:
        for photo in photos:
            with torch.no_grad():
                logits = model(**processor(Image.open(photo), return_tensors="pt")).logits
            probability, index = (x.item() for x in logits[0].softmax(0).max(0))
            reply = server.post("/v1/models/microsoft_resnet50:classify", photo.read_bytes())
            expected = [model.config.id2label[index], pytest.approx(probability, abs=0.01)]
            assert reply.json()["results"][0][0] == expected


def test_the_embedding_client(export):
    texts = ["A cat sleeps on the sofa.", "The kitten is napping.", "Interest rates rose."]
    folder = export("minilm")
    with harness.Server(folder) as server:
        command = [sys.executable, harness.ROOT / "models/embed_text.py"]
        command += [f"{server.url}/v1/models/minilm", folder / "tokenizer.json", *texts]
        vectors = np.array([json.loads(x) for x in subprocess.check_output(command).splitlines()])

    extract = transformers.pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")
    expected = np.array([np.mean(extract(text)[0], 0) for text in texts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert zoo.relative_error(vectors, expected) < 1e-4
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3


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
