"""Embeddings beside those of sentence-transformers, and packed exports beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from harness import Server, in_parallel, run
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from text_requests import embed, sentences, tensors_of
from tiny_models import write_model
from tiny_tokenizers import mixed_texts, write_tokenizer

from tests.zoo.pretrained import transformer
from tests.zoo.pytorch import seeded

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A cat sleeps.", "", *mixed_texts(10, most_words=8), "Far too long a text. " * 100]


def pull(name):
    return run("pull", f"hf://{name}").stdout.strip()


def check(folder, expected, *flags, texts=TEXTS):
    with Server(folder, "--name", "net", *flags) as server:
        parts = in_parallel(lambda part: embed(server, "net", part), [texts[:3], texts[3:]])
    errors = np.linalg.norm(np.concatenate(parts) - expected, axis=1)
    assert np.max(errors / np.linalg.norm(expected, axis=1)) < 1e-4


def encode(folder, texts=TEXTS):
    return SentenceTransformer(str(folder), device="cpu").encode(texts, batch_size=1)


@pytest.mark.parametrize(
    "name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"]
)
def test_trained_models(name):
    folder = pull(f"sentence-transformers/{name}")
    check(folder, encode(folder))


def test_an_export_with_no_modules():
    folder = pull("Xenova/all-MiniLM-L6-v2")
    assert "packed with no padding" in run("inspect", folder).stdout
    flags = ["--set", "text.normalize=true", "--set", "text.max_tokens=256"]
    check(folder, encode(pull(MINILM)), *flags)


@pytest.mark.parametrize("includes_prompt", [True, False])
def test_a_folder_that_sentence_transformers_saves(tmp_path, includes_prompt):
    torch.manual_seed(0)
    source = write_model(tmp_path / "source", vocab_size=30522)
    transformers.AutoTokenizer.from_pretrained(pull(MINILM)).save_pretrained(source)
    modes = ["lasttoken", "cls", "weightedmean", "max", "mean_sqrt_len_tokens", "mean"]
    layers = [
        modules.Transformer(str(source), max_seq_length=100),
        modules.Pooling(32, modes, include_prompt=includes_prompt),
        modules.Dense(192, 40),
        modules.Dense(40, 24, False, torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
    ]
    keys = {"prompts": {"query": "query: "}, "default_prompt_name": "query", "truncate_dim": 20}
    SentenceTransformer(modules=layers, **keys).save(str(tmp_path / "saved"))
    check(tmp_path / "saved", encode(tmp_path / "saved"))


SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 1000}
EXPORTED = {
    "bert": {},
    "roberta": {},
    "mpnet": {},
    "modernbert": {"local_attention": 8, "pad_token_id": 1},
}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("kind", EXPORTED)
def test_exports_are_packed(tmp_path, kind, exporter):
    folder = tmp_path / f"net_{exporter}"
    keys = {**SIZES, "intermediate_size": 48, "initializer_range": 0.2, **EXPORTED[kind]}
    config = transformers.AutoConfig.for_model(kind, **keys)
    config.save_pretrained(folder)
    ids = [torch.randint(5, 1000, shape) for shape in ((1, 40), (3, 19))]
    samples = [{"input_ids": each, "attention_mask": (each > 100).long()} for each in ids]
    model = seeded(transformers.AutoModel.from_config, config)
    transformer(folder, model, samples, ["last_hidden_state"])
    tokenizer = write_tokenizer(folder, "bpe", max_tokens=128)
    assert "packed with no padding" in run("inspect", folder).stdout

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    texts = sentences([3, 0, 50, 9, 100, 21])
    states = [session.run(None, tensors_of(tokenizer, text, samples[0]))[0][0] for text in texts]
    check(folder, np.array([each.mean(0) for each in states]), texts=texts)
