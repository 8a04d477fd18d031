"""A tiny folder with all the files that sentence-transformers saves."""

import json
from pathlib import Path

import numpy as np
from tiny_models import write_model, write_safetensors
from tiny_tokenizers import write_tokenizer

PATHS = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
MODULES = [{"path": p, "type": f"sentence_transformers.models.{t}"} for t, p in PATHS.items()]
DENSE = {"in_features": 32, "out_features": 8, "bias": False}


def write_json(path: Path, document: object) -> None:
    """Puts a whole file in place at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(".new").write_text(json.dumps(document, indent=2))
    path.with_name(".new").rename(path)


def write_embedder(folder: Path, **options: object) -> Path:
    """Its vectors have 8 numbers, and its texts up to 12 tokens."""
    write_model(folder, **options)
    write_tokenizer(folder, max_tokens=100)
    write_json(folder / "modules.json", MODULES)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 12})
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": "mean"})
    write_json(folder / "2_Dense/config.json", DENSE)
    weight = np.random.default_rng(0).normal(0, 0.1, (8, 32)).astype(np.float32)
    write_safetensors(folder / "2_Dense/model.safetensors", {"linear.weight": weight})
    return folder
