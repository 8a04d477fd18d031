"""Seeded texts for tiny models, and what a server makes of them."""

import base64
import json
import random

import numpy as np
from tiny_tokenizers import WORDS


def sentences(word_counts, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS[:20], k=count)) for count in word_counts]


def tensors_of(tokenizer, text, names):
    """The inputs of one text alone."""
    tokens = tokenizer.encode(text)
    rows = {
        "input_ids": tokens.ids,
        "attention_mask": tokens.attention_mask,
        "token_type_ids": tokens.type_ids,
    }
    return {name: np.array([rows[name]]) for name in names}


def embed(server, model, texts, **keys):
    """Through OpenAI's route, which leaves normalizing to the model."""
    body = {"model": model, "input": texts, "encoding_format": "base64", **keys}
    reply = server.post("/v1/embeddings", body)
    assert reply.status == 200, reply.body
    items = reply.json()["data"]
    return np.array([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in items])


def write_modules(folder, *modules):
    """Each is its class and its config, or None. They follow the Transformer."""
    entries = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for place, (kind, config) in enumerate(modules, 1):
        path = f"{place}_{kind}"
        entries.append({"path": path, "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            (folder / path).mkdir(exist_ok=True)
            (folder / path / "config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(entries))
