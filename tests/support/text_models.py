"""Tiny models that take text, and what `tokenizers` and NumPy say that they should answer."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from text_requests import write_modules
from tiny_models import reference, write_model
from tiny_tokenizers import write_tokenizer
from tokenizers import Tokenizer

MAX_TOKENS = 48
WIDTH = 32
MOODS = ["sad", "calm", "glad", "angry", "proud", "shy", 'so "so"']
PROMPTS = {"query": "query: "}

TEXTS = ["A cat sleeps.", "", 'The "dog" barks\nat the café, 猫 😀!', "one two three " * 3]
LONG = "the first of many words " * 40 + "and the last"
QUERY = "where does the cat sleep?"


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def softmax(logits):
    powers = np.exp(logits - np.max(logits, -1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4)


@dataclass
class TextModel:
    folder: Path
    tokenizer: Tokenizer

    def encode(self, item, direction="right"):
        """An item is a text, or a pair."""
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS, direction=direction)
        return self.tokenizer.encode(*([item] if isinstance(item, str) else item))

    def inputs(self, item, **options):
        encoding = self.encode(item, **options)
        lists = encoding.ids, encoding.attention_mask, encoding.type_ids
        names = "input_ids", "attention_mask", "token_type_ids"
        return {name: np.array([each]) for name, each in zip(names, lists, strict=True)}

    def output(self, item, **options):
        (output,) = reference(self.folder, self.inputs(item, **options)).values()
        return output[0]

    def logits(self, items):
        return np.array([self.output(item) for item in items])

    def vectors(self, texts, **options):
        return np.array([self.output(text, **options).mean(0) for text in texts])

    def token_count(self, items):
        return sum(len(self.encode(item).ids) for item in items)


def write_text_model(folder, head, **keys):
    write_model(folder, "bert", head, **keys)
    return TextModel(folder, write_tokenizer(folder, vocab_size=1000, max_tokens=MAX_TOKENS))


def write_embedder(folder, seed=0):
    """As sentence-transformers saves one: mean pooling, with no Normalize."""
    model = write_text_model(folder, "Model", seed=seed)
    write_modules(folder, ("Pooling", {"word_embedding_dimension": WIDTH, "pooling_mode": "mean"}))
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": PROMPTS}))
    return model


def write_text_models(root):
    """One model of each kind, by name."""
    head = "ForSequenceClassification"
    labels = {str(index): label for index, label in enumerate(MOODS)}
    return {
        "vectors": write_embedder(root / "vectors"),
        "ranker": write_text_model(root / "ranker", head, num_labels=1, seed=1),
        "moods": write_text_model(root / "moods", head, num_labels=7, id2label=labels, seed=2),
    }
