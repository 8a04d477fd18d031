"""Real models' tokenizers give the ids and offsets of `tokenizers`, and Transformers' rows."""

from pathlib import Path

import pytest
from harness import Server
from huggingface_hub import snapshot_download
from tiny_tokenizers import mixed_texts
from tokenizer_checks import check_rows, check_tokens, save
from tokenizers import Tokenizer
from transformers import AutoTokenizer

FILES = ["*token*.json", "vocab.*", "merges.txt", "config.json"]

# Two or three of each kind, which differ in their normalizers and added tokens.
JUDGED_BY_FILE = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
]
JUDGED_BY_TRANSFORMERS = [
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    *JUDGED_BY_FILE[:-1],
]


def fetch(name):
    folder = Path(snapshot_download(name, allow_patterns=FILES))
    return folder, {path.name: path.read_bytes() for each in FILES for path in folder.glob(each)}


@pytest.mark.parametrize("name", JUDGED_BY_FILE)
def test_ids_and_offsets(tmp_path, name):
    folder, files = fetch(name)
    save(tmp_path, "m", files)
    with Server(tmp_path) as server:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        check_tokens(server, "m", tokenizer, mixed_texts(20_000))


@pytest.mark.parametrize(
    ("name", "without"),
    [(name, "") for name in JUDGED_BY_TRANSFORMERS]
    + [(name, "tokenizer.json") for name in ("FacebookAI/roberta-base", JUDGED_BY_FILE[1])],
)
def test_all_the_files_together(tmp_path, name, without):
    _, files = fetch(name)
    files.pop(without, None)
    folder = save(tmp_path, "m", files, max_tokens=64)
    tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    texts = mixed_texts(1000, seed=1)
    with Server(tmp_path) as server:
        check_tokens(server, "m", tokenizer, texts)
        tokenizer.enable_truncation(64)
        check_rows(server, "m", tokenizer, list(zip(texts[:200], texts[200:400], strict=True)))
        check_rows(server, "m", tokenizer, [" ".join(texts[i : i + 50]) for i in range(50)])
