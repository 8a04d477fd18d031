"""Compares a served tokenizer with that of `tokenizers`, around a model that echoes tokens."""

import itertools
import json
from pathlib import Path

import graphs
import numpy as np
from harness import Server
from tokenizers import Tokenizer

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def echo(inputs: tuple[str, ...] = INPUTS, declared: str = "int64[N,S]") -> bytes:
    """A model that gives each input back, as NAME_out."""
    ins = ", ".join(f"{declared} {name}" for name in inputs)
    outs = ", ".join(f"{declared} {name}_out" for name in inputs)
    nodes = " ".join(f"{name}_out = Identity({name})" for name in inputs)
    return graphs.model(f"({ins}) => ({outs}) {{ {nodes} }}").SerializeToString()


def save(repository: Path, name: str, files: dict, model: bytes = b"", **text: object) -> Path:
    """A model whose version has these files: strings, bytes, or what becomes JSON."""
    folder = graphs.save(repository, name, model or echo(), config={"text": text}) / "1"
    for file, content in files.items():
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tokenize(server: Server, model: str, texts: list[str], **options: object) -> list[list[tuple]]:
    """Each token's id, and the bytes where it starts and ends."""
    reply = server.post("/tokenize", {"model": model, "inputs": texts, **options})
    assert reply.status == 200, reply.body
    return [[(t["id"], t["start"] or 0, t["stop"] or 0) for t in row] for row in reply.json()]


def expected_tokens(tokenizer: Tokenizer, text: str, **options: bool) -> list[tuple]:
    encoding = tokenizer.encode(text, **options)
    bytes_before = [0, *itertools.accumulate(len(each.encode()) for each in text)]
    return [
        (id, bytes_before[start], bytes_before[end])
        for id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
    ]


def check_tokens(server: Server, model: str, tokenizer: Tokenizer, texts: list[str]) -> None:
    tokenizer.no_truncation()
    tokenizer.no_padding()
    for first in range(0, len(texts), 1000):
        batch = texts[first : first + 1000]
        for text, tokens in zip(batch, tokenize(server, model, batch), strict=True):
            assert tokens == expected_tokens(tokenizer, text), ascii(text)


def rows(server: Server, model: str, items: list) -> list[tuple[list, list]]:
    """The ids and types that the model is given for texts, or for pairs of them."""
    names = ("text", "text_pair")
    columns = zip(*items, strict=True) if isinstance(items[0], tuple) else [items]
    given = {name: np.array(texts, object) for name, texts in zip(names, columns, strict=False)}
    outputs = server.infer(model, given)
    ids, mask, types = (outputs[f"{name}_out"] for name in INPUTS)
    return [
        (i[m == 1].tolist(), t[m == 1].tolist()) for i, m, t in zip(ids, mask, types, strict=True)
    ]


def check_rows(server: Server, model: str, tokenizer: Tokenizer, items: list) -> None:
    """`tokenizer` is set to truncate as the model should."""
    for item, row in zip(items, rows(server, model, items), strict=True):
        encoding = tokenizer.encode(*item) if isinstance(item, tuple) else tokenizer.encode(item)
        assert row == (encoding.ids, encoding.type_ids), ascii(item)[:500]
