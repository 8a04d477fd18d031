"""Finished answers of real models, against Transformers and sentence-transformers."""

import base64
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from harness import Server
from huggingface_hub import InferenceClient, snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import pipeline

QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "I loved every minute of it!",
    "Dull, and far too long.",
    "Le café est fermé 😞 今天下雨。",
    "Berlin is known for its museums. " * 120,
]


@contextmanager
def serving(name):
    """The model's folder, and a server on which it is called "it"."""
    files = ["*.json", "vocab.txt", "model.safetensors"]
    folder = snapshot_download(name, allow_patterns=files, ignore_patterns=["o*/*"])
    with Server(folder, "--name", "it") as server:
        yield folder, server


def client_of(server):
    return InferenceClient(model=f"{server.url}/models/it", token="unused")


def call(server, path, body):
    reply = server.post(path, body)
    assert reply.status == 200, reply.body
    return reply.json()


def check_classes(actual, expected, tolerance=1e-4):
    assert [each["label"] for each in actual] == [each["label"] for each in expected]
    scores = [[each["score"] for each in classes] for classes in (actual, expected)]
    np.testing.assert_allclose(*scores, atol=tolerance, rtol=0)


def test_reranking():
    with serving("cross-encoder/ms-marco-MiniLM-L6-v2") as (folder, server):
        encoder = CrossEncoder(folder, device="cpu")
        logits = encoder.rank(QUERY, TEXTS, activation_fn=torch.nn.Identity())
        scores = encoder.rank(QUERY, TEXTS, activation_fn=torch.nn.Sigmoid())
        raw = call(server, "/rerank", {"query": QUERY, "texts": TEXTS, "raw_scores": True})
        ranked = call(server, "/v2/rerank", {"query": QUERY, "documents": TEXTS})["results"]
    for actual, key, expected in [(raw, "score", logits), (ranked, "relevance_score", scores)]:
        assert [each["index"] for each in actual] == [each["corpus_id"] for each in expected]
        wanted = [each["score"] for each in expected]
        np.testing.assert_allclose([each[key] for each in actual], wanted, rtol=1e-4)


def test_text_classification():
    with serving("distilbert/distilbert-base-uncased-finetuned-sst-2-english") as (folder, server):
        classify = pipeline("text-classification", folder, device="cpu", top_k=None)
        expected = classify(TEXTS, truncation=True)
        batch = call(server, "/predict", {"inputs": [[text] for text in TEXTS]})
        for text, row, classes in zip(TEXTS, batch, expected, strict=True):
            check_classes(row, classes)
            check_classes(client_of(server).text_classification(text), classes)
        pair = {"text": TEXTS[1], "text_pair": TEXTS[2]}
        body = {"inputs": pair, "parameters": {"function_to_apply": "none"}}
        check_classes(
            call(server, "/models/it", body)[0], classify([pair], **body["parameters"])[0]
        )


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_embeddings_and_similarity(name):
    with serving(f"sentence-transformers/{name}") as (folder, server):
        encoder = SentenceTransformer(folder, device="cpu")
        expected = encoder.encode(TEXTS)
        reply = call(server, "/v1/embeddings", {"input": TEXTS, "encoding_format": "base64"})
        vectors = [np.frombuffer(base64.b64decode(e["embedding"]), "<f4") for e in reply["data"]]
        np.testing.assert_allclose(vectors, expected, atol=1e-4)
        np.testing.assert_allclose(client_of(server).feature_extraction(TEXTS), expected, atol=1e-4)
        short = encoder.encode(TEXTS, truncate_dim=64, normalize_embeddings=True)
        embedded = call(server, "/embed", {"inputs": TEXTS, "dimensions": 64})
        np.testing.assert_allclose(embedded, short, atol=1e-4)
        cosines = encoder.similarity(encoder.encode(QUERY), expected)[0]
        similarities = client_of(server).sentence_similarity(QUERY, TEXTS)
        np.testing.assert_allclose(similarities, cosines, atol=1e-4)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_image_classification(name, photos):
    """Transformers resizes with torchvision, which is a level off Pillow in a few pixels."""
    with serving(name) as (folder, server):
        classify = pipeline("image-classification", folder, device="cpu")
        for photo in photos:
            actual = client_of(server).image_classification(photo, top_k=3)
            check_classes(actual, classify(str(photo), top_k=3), tolerance=5e-3)
