"""huggingface_hub's InferenceClient, which posts to the very URL that it is given."""

import numpy as np
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import BadRequestError
from pictures import encode
from PIL import Image
from text_models import MOODS, TEXTS, close, sigmoid, softmax, unit


@pytest.fixture
def client(server):
    return lambda path: InferenceClient(model=server.url + path, token="unused")


def check_classes(classes, labels, scores, count=None):
    order = np.argsort(-scores)[:count]
    assert [each.label for each in classes] == [labels[index] for index in order]
    close([each.score for each in classes], scores[order])


def test_image_classification(client, tmp_path):
    labels, logits = ["red", "green", "blue"], np.array([1.0, 3, 0])
    file = encode(Image.new("RGB", (8, 8), (1, 3, 0)))
    (tmp_path / "a.png").write_bytes(file)
    classify = client("/models/colour").image_classification
    for image in (file, tmp_path / "a.png"):
        check_classes(classify(image), labels, softmax(logits))
    check_classes(classify(file, top_k=2, function_to_apply="sigmoid"), labels, sigmoid(logits), 2)


def test_text_classification(client, models):
    logits = models["moods"].output(TEXTS[2])
    classify = client("/models/moods").text_classification
    check_classes(classify(TEXTS[2]), MOODS, softmax(logits))
    check_classes(classify(TEXTS[2], top_k=3, function_to_apply="none"), MOODS, logits, 3)


def test_feature_extraction(client, models):
    expected = models["vectors"].vectors(TEXTS)
    extract = client("/models/vectors").feature_extraction
    close(extract(TEXTS[0]), expected[0])
    close(extract(TEXTS, normalize=True, truncate=True, dimensions=9), unit(expected[:, :9]))
    prompted = models["vectors"].vectors(["query: a"])[0]
    close(extract("a", prompt_name="query", truncation_direction="left"), prompted)
    close(client("/embed").feature_extraction(TEXTS), unit(expected))


def test_sentence_similarity(client, models):
    vectors = unit(models["vectors"].vectors(TEXTS))
    similarities = client("/models/vectors").sentence_similarity(TEXTS[0], TEXTS[1:])
    close(similarities, vectors[1:] @ vectors[0])


def test_errors_say_why(client):
    with pytest.raises(BadRequestError, match="candidate_labels"):
        client("/models/moods").zero_shot_classification("a", ["b", "c"])
