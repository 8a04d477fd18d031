"""Prints an embedding for each text, from a sentence transformer that inferd serves."""

import argparse
import json
import urllib.request

import numpy as np
from tokenizers import Tokenizer


def embed(model_url: str, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """Vectors of length 1, so that a dot product is a cosine."""
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    encoded = tokenizer.encode_batch(texts)
    inputs = {
        "input_ids": [text.ids for text in encoded],
        "attention_mask": [text.attention_mask for text in encoded],
        "token_type_ids": [text.type_ids for text in encoded],
    }
    body = json.dumps({"inputs": inputs}).encode()
    request = urllib.request.Request(f"{model_url}:predict", body)
    with urllib.request.urlopen(request) as reply:
        tokens = np.array(json.load(reply)["outputs"])

    # The model gives a vector for each token. A text's is the mean over those that are not padding.
    sums = (tokens * np.array(inputs["attention_mask"])[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8501/v1/models/minilm")
    parser.add_argument("tokenizer", help="the model's tokenizer.json")
    parser.add_argument("texts", nargs="+")
    arguments = parser.parse_args()
    for vector in embed(arguments.url, Tokenizer.from_file(arguments.tokenizer), arguments.texts):
        print(json.dumps(vector.round(6).tolist()))
