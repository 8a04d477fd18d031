"""Texts to vectors with MiniLM on one core: beside the peers, and with and without merging."""

import base64
import itertools
import json
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, snapshot_download
from tokenizers import Tokenizer

from tests.bench import timing
from tests.bench.contenders import RawReply, connect, exchange, start_inferd
from tests.bench.report import Findings, print_header, print_row
from tests.bench.traffic import Traffic, per_second, spell_post
from tests.support import harness

OVER_ONNXRUNTIME, OVER_SENTENCE_TRANSFORMERS, OVER_UNMERGED = 1.55, 5, 2

MODEL, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS, ROUTE = 256, "/v1/embeddings"
TEXTS, REQUESTS, CLIENTS = 32, 4, 64

Embed = Callable[[list[str]], Any]


def folder() -> Path:
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download(MODEL, allow_patterns=files, ignore_patterns=["openvino/*"]))


def write_texts(tokenizer: Tokenizer, word_counts: np.ndarray) -> list[str]:
    """Of the vocabulary's whole words, which it lists from the most common down."""
    vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
    words = [word for word, _ in vocabulary if len(word) > 1 and word.isascii() and word.isalpha()]
    odds = 1 / np.arange(1, len(words) + 1)
    drawn = iter(np.random.default_rng(0).choice(words, word_counts.sum(), p=odds / odds.sum()))
    return [" ".join(itertools.islice(drawn, count)) for count in word_counts]


def mixed_requests(tokenizer: Tokenizer) -> list[list[str]]:
    """The lengths are log-normal, as in a corpus: a median of 26 tokens, and a mean of 47."""
    lengths = np.random.default_rng(0).lognormal(np.log(26), 1.15, REQUESTS * TEXTS)
    texts = write_texts(tokenizer, np.clip(lengths.round().astype(int), 3, MAX_TOKENS) - 2)
    return [texts[first : first + TEXTS] for first in range(0, len(texts), TEXTS)]


def short_queries(tokenizer: Tokenizer) -> list[str]:
    """Of 3 to 9 words, as searches are."""
    return write_texts(tokenizer, np.random.default_rng(0).integers(3, 10, 1000))


# ---- The contenders ------------------------------------------------------------------------------


def encode(texts: str | list[str]) -> tuple[bytes, dict[str, str]]:
    """As OpenAI's client does."""
    return json.dumps({"model": MODEL, "input": texts, "encoding_format": "base64"}).encode(), {}


def vectors_of(reply: RawReply) -> np.ndarray:
    items = json.loads(b"".join(reply.parts).partition(b"\r\n\r\n")[2])["data"]
    return np.array([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in items])


def run_inferd(cores: list[int], stack: ExitStack) -> Embed:
    server = stack.enter_context(start_inferd(folder(), cores))
    connection = connect(server, stack)

    def embed(texts: list[str]) -> np.ndarray:
        return vectors_of(exchange(connection, spell_post(ROUTE, *encode(texts))))

    return embed


def sorted_groups(lengths: list[int], most_texts: int, most_padding: int) -> Iterator[list[int]]:
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        padding = sum(lengths[group[0]] - lengths[each] for each in [*group, index]) if group else 0
        if len(group) == most_texts or padding > most_padding:
            yield group
            group = []
        group.append(index)
    yield group


def onnxruntime_batchings(tokenizer: Tokenizer) -> dict[str, Embed]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(EXPORT, "onnx/model.onnx"), options)

    def embed(most_texts: int, most_padding: int, texts: list[str]) -> np.ndarray:
        rows = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        vectors = np.empty((len(texts), 384), np.float32)
        for group in sorted_groups([len(row) for row in rows], most_texts, most_padding):
            ids, mask, types = np.zeros((3, len(group), len(rows[group[0]])), np.int64)
            for place, index in enumerate(group):
                ids[place, : len(rows[index])], mask[place, : len(rows[index])] = rows[index], 1
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
            vectors[group] = (mask[:, None].astype(np.float32) @ session.run(None, inputs)[0])[:, 0]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return {
        "one text a run": partial(embed, 1, 0),
        "sorted fours": partial(embed, 4, TEXTS * MAX_TOKENS),
        **{f"sorted, padding {most}": partial(embed, TEXTS, most) for most in (4, 12, 32)},
    }


def run_sentence_transformers() -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    return partial(SentenceTransformer(str(folder()), device="cpu").encode, show_progress_bar=False)


# ---- The parts -----------------------------------------------------------------------------------


def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(folder() / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def take_turns(embed: Embed, requests: list[list[str]]) -> Callable[[], float]:
    """Each contender goes through the same requests in the same order."""
    turns = itertools.cycle(requests)
    return lambda: timing.once(lambda _: embed(next(turns)), 0)


def embeddings(options: Namespace, cores: list[int], findings: Findings) -> None:
    tokenizer = load_tokenizer()
    requests = mixed_requests(tokenizer)
    tokens = np.mean([sum(map(len, tokenizer.encode_batch(texts))) for texts in requests])
    title = f"MiniLM: {TEXTS} texts of mixed lengths, {tokens:,.0f} tokens, to vectors on 1 core"
    print_header(title, "Contender", "ms", "inferd's lead")
    with ExitStack() as stack:
        batchings = onnxruntime_batchings(tokenizer)
        contenders = {
            "inferd": run_inferd(cores, stack),
            **{f"ORT, {name}": embed for name, embed in batchings.items()},
            "sentence-transformers": run_sentence_transformers(),
        }
        answers = [embed(requests[0]) for embed in contenders.values()]
        np.testing.assert_allclose(answers, [answers[-1]] * len(answers), atol=1e-5)
        turns = {name: take_turns(embed, requests) for name, embed in contenders.items()}
        times = timing.interleave(turns, REQUESTS * max(options.rounds // 10, 1))
    leads = {name: timing.speedup(times["inferd"], each) for name, each in times.items()}
    for name, each in times.items():
        print_row(name, f"{each.mean():.0f}", f"{leads[name]:.2f}x")
    best = min(lead for name, lead in leads.items() if name.startswith("ORT"))
    findings.at_least("Texts to vectors, against ONNX Runtime's best", OVER_ONNXRUNTIME, best)
    findings.at_least(
        "Texts to vectors, against sentence-transformers",
        OVER_SENTENCE_TRANSFORMERS,
        leads["sentence-transformers"],
    )


def queries(options: Namespace, cores: list[int], findings: Findings) -> None:
    texts = short_queries(load_tokenizer())
    elsewhere = [core for core in options.available if core not in cores] or cores

    def turn(server: harness.Server) -> float:
        traffic = Traffic(
            server, "", texts, CLIENTS, 5 * options.seconds, encode=encode, path=ROUTE
        )
        return per_second(traffic.on(elsewhere).finish())

    title = f"MiniLM: {CLIENTS} clients that each send one short query, on 1 core"
    print_header(title, "Merging", "Queries a second")
    with (
        start_inferd(folder(), cores) as on,
        start_inferd(folder(), cores, "--set", "batching.max_size=1") as off,
    ):
        turns = {"on": partial(turn, on), "off": partial(turn, off)}
        rates = timing.interleave(turns, max(options.rounds // 4, 1))
    for name, each in rates.items():
        print_row(name, timing.summary(each))
    ratio = timing.speedup(rates["off"], rates["on"])
    findings.at_least("Short queries, merged against one by one", OVER_UNMERGED, ratio)
