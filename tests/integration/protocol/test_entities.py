"""Token classification, on a model that gives each token fixed scores.

tests/models compares the same with Transformers' pipeline.
"""

import json

import graphs
import numpy as np
import pytest
from findings import TAGS, table_model, write_tagger
from harness import run
from tiny_tokenizers import KINDS, mixed_texts, write_tokenizer

SENTENCE = "😀 Ada Lovelace, Ada Ada went to Brightonia"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("taggers")
    write_tagger(root / "ner")
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    return serve_for_module(models)


def ask(server, text, model="ner", **parameters):
    reply = server.post(f"/models/{model}", {"inputs": text, "parameters": parameters})
    assert reply.status == 200, reply.body
    return reply.json()


def groups(entities):
    return [(each["entity_group"], each["word"], round(each["score"], 4)) for each in entities]


ADAS = [("PER", "Ada", 0.9)] * 2


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (None, [("PER", "Ada Lovelace", 0.8), *ADAS, ("LOC", "Bright", 0.5), ("PER", "##ia", 0.6)]),
        ("first", [("PER", "Ada Lovelace", 0.85), *ADAS, ("LOC", "Brightonia", 0.5)]),
        ("max", [("PER", "Ada Lovelace", 0.85), *ADAS]),
        ("average", [("PER", "Ada Lovelace", 0.825), *ADAS]),
    ],
)
def test_strategies(server, strategy, expected):
    entities = ask(server, SENTENCE, aggregation_strategy=strategy)
    assert groups(entities) == expected
    for entity in entities:
        assert SENTENCE[entity["start"] : entity["end"]] == entity["word"].strip("#")


def test_no_aggregation_gives_tokens(server):
    tokens = ask(server, "é😀 Lovelace", aggregation_strategy="none", ignore_labels=[])
    assert [round(token.pop("score"), 4) for token in tokens] == [0.9, 0.8, 0.7]
    assert tokens == [
        {"entity": "O", "index": 1, "word": "é😀", "start": 0, "end": 2},
        {"entity": "I-PER", "index": 2, "word": "Love", "start": 3, "end": 7},
        {"entity": "I-PER", "index": 3, "word": "##lace", "start": 7, "end": 11},
    ]


def test_labels_are_ignored_by_their_merged_names(server):
    entities = ask(server, SENTENCE, ignore_labels=["PER"], aggregation_strategy="first")
    assert [each["word"] for each in entities] == ["😀", ",", "went to", "Brightonia"]
    reply = server.post("/models/ner?ignore_labels=LOC", {"inputs": "to Bright"})
    assert groups(reply.json()) == [("O", "to", 0.9)]


def test_a_list_has_an_answer_for_each_text(server):
    texts = ["Ada", "", SENTENCE * 9, "went"]
    assert ask(server, texts) == [ask(server, text) for text in texts]


@pytest.mark.parametrize("stride", [None, 3, 9])
def test_a_long_text_loses_no_entity(server, stride):
    """The model takes 16 tokens, and the names fall on every side of the windows' edges."""
    text = "".join(f"{'é to ' * (i % 5)}Ada Lovelace " for i in range(60))
    reply = server.post("/models/ner", {"inputs": text, "parameters": {"stride": stride}})
    assert "Inferd-Truncated" not in reply.headers
    assert [text[each["start"] : each["end"]] for each in reply.json()] == ["Ada Lovelace"] * 60
    assert len(ask(server, text, stride=stride, aggregation_strategy="none")) == 3 * 60


def test_a_text_is_cut_only_if_that_is_asked_for(server):
    reply = server.post("/models/ner", {"inputs": "Ada " * 20, "parameters": {"truncate": True}})
    assert len(reply.json()) == 14 and reply.headers["Inferd-Truncated"] == "1"


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"aggregation_strategy": "best"}, "none, simple, first, average or max"),
        ({"ignore_labels": [1]}, "must be a string"),
        ({"stride": -1}, "'stride'"),
        ({"stride": 14}, "overlap of 14"),
        ({"stride": 2, "truncate": True}, "keep one"),
    ],
)
def test_refusals(server, parameters, words):
    reply = server.post("/models/ner", {"inputs": SENTENCE * 9, "parameters": parameters})
    assert reply.status == 400 and words in reply.error, reply.body


@pytest.mark.parametrize("kind", KINDS)
def test_tokens_are_where_the_tokenizer_puts_them(serve, tmp_path, kind):
    table = np.random.default_rng(0).normal(0, 2, (1000, len(TAGS))).astype("f")
    config = {"text": {"max_tokens": 4096}}
    folder = graphs.save(tmp_path, "m", table_model(table), 1, config, TAGS)
    tokenizer = write_tokenizer(folder / "1", kind)
    texts = mixed_texts(100)
    answers = ask(serve(folder), texts, "m", aggregation_strategy="none", ignore_labels=[])
    for encoding, answer in zip(tokenizer.encode_batch(texts), answers, strict=True):
        odds = np.exp(table[encoding.ids[1:-1]])
        assert [(each["start"], each["end"]) for each in answer] == encoding.offsets[1:-1]
        assert [each["entity"] for each in answer] == [TAGS[i] for i in odds.argmax(1)]
        assert [each["score"] for each in answer] == pytest.approx(odds.max(1) / odds.sum(1), 1e-5)


def test_the_command_prints_the_same(server, models):
    printed = run(
        "predict", models / "ner", SENTENCE, "--parameter=aggregation_strategy=max"
    ).stdout
    assert json.loads(printed) == ask(server, SENTENCE, aggregation_strategy="max")
