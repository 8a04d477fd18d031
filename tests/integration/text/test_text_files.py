"""What a model's tokenizer files and its `text` block say, and what happens if they are wrong."""

import json

import numpy as np
import pytest
from harness import run
from tiny_tokenizers import mixed_texts, train
from tokenizer_checks import check_rows, check_tokens, echo, rows, save, tokenize
from tokenizers import AddedToken, normalizers, pre_tokenizers, processors

TEXTS = mixed_texts(100)


def document(kind="wordpiece", **members):
    return json.loads(train(kind).to_str()) | members


def vocab_txt(end="\n"):
    vocabulary = train().get_vocab()
    return "".join(piece + end for piece in sorted(vocabulary, key=vocabulary.get))


def merges_files():
    model = document("bpe")["model"]
    lines = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
    return {"vocab.json": model["vocab"], "merges.txt": "\r\n".join(lines)}


def bert(**options):
    tokenizer = train()
    tokenizer.normalizer = normalizers.BertNormalizer(**options)
    return tokenizer


def roberta(add_prefix_space):
    tokenizer = train("bpe")
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space)
    tokenizer.post_processor = processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), True, add_prefix_space
    )
    return tokenizer


def with_added(*tokens):
    tokenizer = train()
    tokenizer.add_tokens(list(tokens))
    return tokenizer


def old_form(kind):
    """With no type of model, merges as strings, and a leftover truncation and padding."""
    tokenizer = train(kind)
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=128)
    old = json.loads(tokenizer.to_str())
    del old["model"]["type"]
    if kind == "bpe":
        old["model"]["merges"] = [" ".join(pair) for pair in old["model"]["merges"]]
    return old


def settings(**keys):
    return {"tokenizer_config.json": keys}


SIZE = train().get_vocab_size()
CASED = {"tokenizer.json": bert(lowercase=False).to_str()}
MASK = {"content": "<mask>", "lstrip": True, "normalized": False}

# Files, and the tokenizer that they come to.
FORMS = {
    **{
        f"old-{kind}": ({"tokenizer.json": old_form(kind)}, train(kind))
        for kind in ("wordpiece", "bpe", "unigram")
    },
    "marked": (
        {"tokenizer.json": "\ufeff" + json.dumps(document(), indent=1).replace("\n", "\r\n")},
        train(),
    ),
    "lines": ({"vocab.txt": vocab_txt()}, train()),
    "windows-lines": ({"vocab.txt": "\ufeff" + vocab_txt("\r\n").rstrip()}, train()),
    "cased-lines": (
        {"vocab.txt": vocab_txt(), **settings(do_lower_case=False)},
        bert(lowercase=False),
    ),
    "added-lines": (
        {"vocab.txt": vocab_txt(), "added_tokens.json": {"LEEP": SIZE}},
        with_added("LEEP"),
    ),
    "added-by-id": (
        {
            "vocab.txt": vocab_txt(),
            **settings(added_tokens_decoder={SIZE: {"content": "aris", "normalized": False}}),
        },
        with_added(AddedToken("aris", normalized=False)),
    ),
    "merges": (
        {
            **merges_files(),
            **settings(tokenizer_class="RobertaTokenizer"),
            "special_tokens_map.json": {"mask_token": MASK},
        },
        roberta(False),
    ),
    "prefix-space": (
        {
            "tokenizer.json": document("bpe"),
            **settings(tokenizer_class="RobertaTokenizerFast", add_prefix_space=True),
        },
        roberta(True),
    ),
    "class-lowercases": (CASED | settings(tokenizer_class="DistilBertTokenizer"), bert()),
    "class-settings": (
        CASED
        | settings(
            tokenizer_class="BertTokenizer", strip_accents=False, tokenize_chinese_chars=False
        ),
        bert(strip_accents=False, handle_chinese_chars=False),
    ),
    "no-class-settings": (
        CASED | settings(tokenizer_class="PreTrainedTokenizerFast", do_lower_case=True),
        bert(lowercase=False),
    ),
    "python-json": (
        CASED | {"tokenizer_config.json": f'{{"model_max_length": {10**30}, "a": NaN, "a": 1}}'},
        bert(lowercase=False),
    ),
}

PLAIN = {"tokenizer.json": document()}
PROMPTS = {"query": "query: ", "none": ""}
IDS_AND_MASK = ("input_ids", "attention_mask")


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for name, (files, _) in FORMS.items():
        save(root, name, files)
    save(root, "plain", PLAIN)
    save(root, "short", PLAIN | settings(model_max_length=8))
    save(root, "longer", PLAIN | settings(max_len=8), max_tokens=12)
    save(root, "strict", PLAIN, max_tokens=8, truncate=False)
    save(root, "prompted", PLAIN, prompt="passage: ", prompts=PROMPTS)
    save(root, "lowered", {"tokenizer.json": document("bpe")}, lowercase=True)
    save(root, "fixed", {"tokenizer.json": document("bpe")}, echo(IDS_AND_MASK, "int32[N,6]"))
    save(root, "maskless", PLAIN, echo(("input_ids",)))
    save(root, "positions", PLAIN, echo((*IDS_AND_MASK, "position_ids")))
    sizes = {"model_type": "roberta", "max_position_embeddings": 9, "pad_token_id": 1}
    roberta_files = {"tokenizer.json": document("bpe"), "config.json": sizes}
    save(root, "roberta", roberta_files, echo((*IDS_AND_MASK, "position_ids")), max_tokens=99)
    return serve_for_module(root)


def infer(server, model, *texts):
    return server.try_infer(model, {"text": np.array(texts, object)})


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_files(server, name):
    check_tokens(server, name, FORMS[name][1], TEXTS)
    check_rows(server, name, FORMS[name][1], [("A cat", "the dog")])


@pytest.mark.parametrize(("name", "limit"), [("plain", 512), ("short", 8), ("longer", 12)])
def test_the_limit_counts_special_tokens(server, name, limit):
    reply = infer(server, name, "cat " * (limit - 2), "cat " * (limit - 1), "cat " * 5000)
    assert reply.outputs()["attention_mask_out"].sum(axis=1).tolist() == [limit] * 3
    assert reply.headers["Inferd-Truncated"] == "2"


def test_a_long_text_can_be_refused(server):
    assert infer(server, "strict", "cat " * 6).status == 200
    reply = infer(server, "strict", "cat", "cat " * 7)
    assert reply.status == 400
    assert "text 1 has 9 tokens, but the limit is 8" in reply.error
    assert "text 0 has at least" in infer(server, "strict", "cat " * 5000).error


@pytest.mark.parametrize("filler", ["a", " ", "\u200b"])
def test_only_a_megabyte_is_searched_for_tokens(server, filler):
    near, far = (
        f"dog {filler * (size // len(filler.encode()))} cat" for size in (10**6, 2 * 10**6)
    )
    assert rows(server, "plain", [near])[0][0] == train().encode(f"dog {filler * 200} cat").ids
    assert "Inferd-Truncated" not in infer(server, "plain", near).headers
    assert infer(server, "plain", far).headers["Inferd-Truncated"] == "1"
    assert "over a megabyte with hardly a token" in infer(server, "strict", far).error


def test_bytes_that_are_no_text_are_refused(server):
    assert "text 1 is not valid UTF-8" in infer(server, "plain", b"a", b"caf\xe9").error


def test_a_prompt_goes_in_front_and_has_no_offsets(server):
    cat = train().token_to_id("cat")
    assert rows(server, "prompted", ["cat"])[0][0] == train().encode("passage: cat").ids
    (tokens,) = tokenize(server, "prompted", ["cat"], prompt_name="query")
    assert tokens == [(id, 0, 3 * (id == cat)) for id in train().encode("query: cat").ids]
    assert len(tokenize(server, "prompted", ["cat"], prompt_name="none")[0]) == 3
    reply = server.post("/tokenize", {"model": "prompted", "inputs": "a", "prompt_name": "qery"})
    assert "the nearest is 'query'" in reply.error


def test_lowercase(server):
    tokenizer = train("bpe")
    tokenizer.normalizer = normalizers.Lowercase()
    check_tokens(server, "lowered", tokenizer, TEXTS)


def test_a_fixed_length_is_the_limit_and_is_padded_to(server):
    tokenizer = train("bpe")
    tokenizer.enable_truncation(6)
    texts = ["", "the cat " * 9]
    outputs = infer(server, "fixed", *texts).outputs()
    assert outputs["input_ids_out"].dtype == np.int32
    assert outputs["attention_mask_out"].tolist() == [[1, 1, 0, 0, 0, 0], [1] * 6]
    assert outputs["input_ids_out"][1].tolist() == tokenizer.encode(texts[1]).ids


def test_a_model_with_no_mask_is_given_no_padding(server):
    assert infer(server, "maskless", "cat", "dog").outputs()["input_ids_out"].shape == (2, 3)
    assert "no attention_mask" in infer(server, "maskless", "cat", "the dog").error


def test_positions(server):
    assert infer(server, "positions", "a cat").outputs()["position_ids_out"].tolist() == [
        [0, 1, 2, 3]
    ]


def test_roberta_has_two_positions_less(server):
    outputs = infer(server, "roberta", "a cat " * 9, "").outputs()
    assert outputs["position_ids_out"][0].tolist() == list(range(2, 9))
    padded = server.post("/v1/models/roberta:preprocess", {"instances": ["a cat " * 9, ""]}).json()
    assert padded["inputs"]["input_ids"][1] == [0, 2, 1, 1, 1, 1, 1]
    assert "text.max_tokens is 99, but the model takes only 7" in server.log


def test_ids_are_still_taken(server):
    given = {name: np.int64([[7, 8, 9]]) for name in (*IDS_AND_MASK, "token_type_ids")}
    assert server.infer("plain", given)["input_ids_out"].tolist() == [[7, 8, 9]]
    del given["attention_mask"]
    assert "input 'attention_mask' is missing" in server.try_infer("plain", given).error


def tokenizer_json(kind="wordpiece", model=None, **members):
    content = document(kind, **members)
    content["model"] |= model or {}
    return {"tokenizer.json": content}


SPLIT = {"type": "Split", "pattern": {"Regex": "(a+)+b"}, "behavior": "Isolated"}
FAULTS = [
    (tokenizer_json(normalizer={"type": "Novel"}), "normalizer.type: 'Novel' is not built"),
    (
        tokenizer_json(
            pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]}
        ),
        "pre_tokenizer.pretokenizers[0].type: 'UnicodeScripts' is not built",
    ),
    (tokenizer_json(pre_tokenizer=SPLIT), "pattern.Regex: '(a+)+b' is not built"),
    (tokenizer_json(post_processor={"type": "Novel"}), "post_processor.type: 'Novel' is not built"),
    (tokenizer_json(model={"type": "Novel"}), "model.type: 'Novel' is not built"),
    (tokenizer_json("bpe", {"dropout": 0.1}), "dropout, which makes tokens random, is not built"),
    (tokenizer_json("bpe", {"merges": ["a novel"]}), "the merge of 'a' and 'novel' needs a token"),
    (tokenizer_json(model={"unk_token": "?!"}), "lacks its unknown token '?!'"),
    (tokenizer_json(model={"vocab": {"a": 1 << 40}}), "model.vocab: an id is over"),
    (
        tokenizer_json(normalizer={"type": "Precompiled", "precompiled_charsmap": "AAAA"}),
        "it is not SentencePiece's table",
    ),
    ({"tokenizer.json": train().to_str()[:-99]}, "tokenizer.json: the JSON ends after"),
    ({"vocab.txt": "a\nb\n"}, "vocab.txt: the vocabulary lacks its unknown token '[UNK]'"),
    ({"vocab.txt": b"[UNK]\ncaf\xe9\n"}, "vocab.txt:2: token 1 is not UTF-8"),
    ({"vocab.txt": vocab_txt().encode("utf-16")}, "save it as UTF-8"),
    ({"vocab.txt": vocab_txt("\r")}, "its lines end with CR alone"),
    (
        {"vocab.txt": vocab_txt(), **settings(tokenizer_class="BertJapaneseTokenizer")},
        "BertJapaneseTokenizer is not built",
    ),
    (PLAIN | settings(model_max_length="8"), "model_max_length: expected a number"),
    ({}, "has no tokenizer.json or vocab.txt"),
]


@pytest.mark.parametrize(("files", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_fails_the_load_by_name(tmp_path, files, message):
    folder = save(tmp_path, "m", files, truncate=True).parent
    assert message in run("inspect", folder, status=1).stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max_token": 9}, 'text.max_token: unknown key; the nearest is "max_tokens"'),
        ({"max_tokens": 2}, "leaves no room for a text"),
        ({"prompts": {"query": 1}}, "text.prompts.query: expected a string"),
    ],
)
def test_a_fault_in_the_block(tmp_path, keys, message):
    assert message in run("inspect", save(tmp_path, "m", PLAIN, **keys).parent, status=1).stderr


def test_files_beside_a_model_that_is_sent_ids_do_not_fail_its_load(tmp_path, serve):
    folder = save(tmp_path, "m", tokenizer_json(pre_tokenizer=SPLIT), echo(("input_ids",))).parent
    (folder / "config.json").unlink()
    server = serve(tmp_path)
    assert server.predict("m", [[1, 2]]) == [[1, 2]]
    assert "the model takes only token ids" in server.log
    assert "'(a+)+b' is not built" in server.log
