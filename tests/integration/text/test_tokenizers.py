"""Ids and offsets equal those of the `tokenizers` library, for each kind and each component."""

import json

import pytest
from tiny_tokenizers import KINDS, REPLACEMENTS, charsmap, mixed_texts, train
from tokenizer_checks import check_rows, check_tokens, expected_tokens, rows, save, tokenize
from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

CONTRACTION = "'s|'t|'re|'ve|'m|'ll|'d"
GPT2 = CONTRACTION + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN = (
    rf"(?i:{CONTRACTION})"
    + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
CLIP = CONTRACTION + r"|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def changed(kind, added=(), **components):
    def make():
        tokenizer = train(kind)
        for name, component in components.items():
            setattr(tokenizer, name, component)
        tokenizer.add_tokens(list(added))
        return tokenizer

    return make


def edited(kind, edit, **components):
    """With its `model` changed by a function."""

    def make():
        document = json.loads(changed(kind, **components)().to_str())
        edit(document["model"])
        return Tokenizer.from_str(json.dumps(document))

    return make


def with_fallback(model):
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    if isinstance(model["vocab"], list):
        model["vocab"] += [[name, 0.0] for name in names]
    else:
        model["vocab"] |= {name: len(model["vocab"]) + i for i, name in enumerate(names)}
    model["byte_fallback"] = True


def marked_bpe():
    pieces = ["<unk>", *"ct", "##a", "##t", "##t</w>", "a</w>", "ca", "cat</w>", "##at</w>"]
    model = models.BPE(
        {piece: id for id, piece in enumerate(pieces)},
        [("c", "##a"), ("##a", "##t</w>"), ("ca", "##t</w>")],
        unk_token="<unk>",
        continuing_subword_prefix="##",
        end_of_word_suffix="</w>",
    )
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre.WhitespaceSplit()
    return tokenizer


def word_level():
    tokenizer = train("wordpiece")
    tokenizer.model = models.WordLevel(tokenizer.get_vocab(), "[UNK]")
    return tokenizer


def split_bytes(*arguments, **options):
    return changed("bpe", pre_tokenizer=pre.Sequence([pre.Split(*arguments, **options), BYTES]))


ADDED = [
    AddedToken("cat", single_word=True),
    AddedToken("Paris", normalized=False, rstrip=True),
    AddedToken("Berlin", lstrip=True, rstrip=True),
    AddedToken("CAFÉ"),
    AddedToken("aaa"),
    AddedToken("aa"),
    AddedToken("the cat"),
]

# A byte-level vocabulary shows every character that a normalizer leaves.
CASES = {
    **{kind: changed(kind) for kind in KINDS},
    **{f"added-{kind}": changed(kind, ADDED) for kind in KINDS},
    "added-spaces": changed("bpe", ["  ", "    "], normalizer=norm.NFC()),
    **{
        name: changed("bpe", normalizer=getattr(norm, name)())
        for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Nmt", "Strip", "StripAccents")
    },
    "bert": changed("bpe", normalizer=norm.BertNormalizer()),
    "bert-cased": changed("bpe", normalizer=norm.BertNormalizer(lowercase=False)),
    "bert-accents": changed("bpe", normalizer=norm.BertNormalizer(False, False, False, True)),
    "strip-left": changed("bpe", normalizer=norm.Strip(right=False)),
    "charsmap": changed("bpe", normalizer=norm.Precompiled(charsmap(REPLACEMENTS))),
    "byte-normalizer": changed("bpe", normalizer=norm.ByteLevel(), pre_tokenizer=None),
    "albert": changed(
        "unigram",
        normalizer=norm.Sequence(
            [norm.Replace("``", '"'), norm.Replace("''", ""), norm.NFKD(), norm.StripAccents()]
        ),
    ),
    **{
        f"replace-{i}": changed("bpe", normalizer=norm.Replace(Regex(regex), "<>"))
        for i, regex in enumerate([" +", " {2,}", r"\s", r"\s+", r"\s{2,}", r"\s{2,}|[\n\r\t]"])
    },
    "one-word": changed(
        "unigram",
        normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
        pre_tokenizer=None,
    ),
    **{
        f"metaspace-{scheme}-{split}": changed(
            "unigram", pre_tokenizer=pre.Metaspace(prepend_scheme=scheme, split=split)
        )
        for scheme, split in [("always", True), ("first", False), ("never", True)]
    },
    "whitespace": changed("wordpiece", pre_tokenizer=pre.Whitespace()),
    "delimiter": changed("wordpiece", pre_tokenizer=pre.CharDelimiterSplit(" ")),
    "punctuation": changed("wordpiece", pre_tokenizer=pre.Punctuation("contiguous")),
    **{
        f"digits-{each}": changed("bpe", pre_tokenizer=pre.Sequence([pre.Digits(each), BYTES]))
        for each in (False, True)
    },
    **{
        f"split-{behavior}-{invert}": changed(
            "wordpiece", pre_tokenizer=pre.Split(" ", behavior, invert)
        )
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    "gpt2": split_bytes(Regex(GPT2), "isolated"),
    "qwen": split_bytes(Regex(QWEN), "isolated"),
    "llama": split_bytes(Regex(LLAMA), "isolated"),
    "clip": split_bytes(Regex(CLIP), "removed", invert=True),
    "clip-marks": split_bytes(Regex(r"<\|startoftext\|>|<\|endoftext\|>|" + CLIP), "removed", True),
    "prefix-space": changed("bpe", pre_tokenizer=pre.ByteLevel(), post_processor=post.ByteLevel()),
    "untrimmed": changed("bpe", post_processor=post.RobertaProcessing(("a", 2), ("b", 0), False)),
    "bert-processing": changed("wordpiece", post_processor=post.BertProcessing(("a", 3), ("b", 2))),
    "no-processor": changed("wordpiece", post_processor=None),
    "processors": changed(
        "bpe",
        post_processor=post.Sequence(
            [post.ByteLevel(), post.TemplateProcessing("$A x", "$B:2 x $A:1", [("x", 2)])]
        ),
    ),
    "short-words": edited("wordpiece", lambda model: model.update(max_input_chars_per_word=4)),
    "whole-words": edited("bpe", lambda model: model.update(ignore_merges=True, merges=[])),
    **{
        f"unknowns-{fuses}": edited(
            "bpe",
            lambda model, fuses=fuses: model.update(unk_token="<unk>", fuse_unk=fuses),
            pre_tokenizer=pre.WhitespaceSplit(),
            post_processor=None,
        )
        for fuses in (False, True)
    },
    "bpe-fallback": edited("bpe", with_fallback, pre_tokenizer=None, post_processor=None),
    "unigram-fallback": edited("unigram", with_fallback),
    "marked-bpe": marked_bpe,
    "word-level": word_level,
}

LIMIT = 24
TEXTS = mixed_texts(1500)


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    for name, make in CASES.items():
        files = {"tokenizer.json": make().to_str()}
        save(root, name, files, max_tokens=LIMIT)
        left = {"tokenizer_config.json": {"truncation_side": "left"}}
        save(root, f"{name}-left", files | left, max_tokens=LIMIT)
    return serve_for_module(root)


@pytest.mark.parametrize("name", CASES)
def test_ids_and_offsets(server, name):
    check_tokens(server, name, CASES[name](), TEXTS if name in KINDS else TEXTS[:250])


@pytest.mark.parametrize("kind", KINDS)
def test_without_special_tokens(server, kind):
    expected = [expected_tokens(train(kind), text, add_special_tokens=False) for text in TEXTS[:20]]
    assert tokenize(server, kind, TEXTS[:20], add_special_tokens=False) == expected


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", [*KINDS, "bert-processing", "no-processor", "processors"])
def test_pairs_and_truncation(server, name, side):
    tokenizer, model = CASES[name](), name if side == "right" else f"{name}-left"
    tokenizer.enable_truncation(LIMIT, direction=side)
    texts = [f"a {text}" for text in mixed_texts(300, seed=1, most_words=6)]
    check_rows(server, model, tokenizer, texts)
    check_rows(server, model, tokenizer, list(zip(texts, texts[1:] + texts[:1], strict=True)))


def long_texts():
    """Of which only an end is read. In some, what lies far away decides the tokens there."""
    prose = " ".join(TEXTS[:60])
    yield from (prose[start:] + "." for start in range(0, 400, 50))
    for run in ("a", " ", "1", "東京", "\u0301", "\u200b", "\n "):
        yield from (f"the {run * count}<mask> cat" for count in (3000, 3001))
    yield from ("cat " * count + prose for count in range(16, 24))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    "name", [*KINDS, "added-bpe", "added-spaces", "llama", "one-word", "metaspace-always-True"]
)
def test_an_end_of_a_long_text_has_the_tokens_of_the_whole(server, name, side):
    tokenizer, model = CASES[name](), name if side == "right" else f"{name}-left"
    tokenizer.enable_truncation(LIMIT, direction=side)
    check_rows(server, model, tokenizer, list(long_texts()))


@pytest.mark.parametrize("kind", ["wordpiece", "processors"])
def test_the_odd_token_goes_to_the_longer_of_two_long_texts(server, kind):
    tokenizer = CASES[kind]()
    tokenizer.enable_truncation(LIMIT)
    counts = [12, 30, 200, 201]
    pairs = [(" cat" * a, " dog" * b) for a in counts for b in counts]
    check_rows(server, kind, tokenizer, pairs)
    # The library itself would take minutes over these.
    vast = [(" cat" * a, " dog" * b) for a, b in [(50_001, 50_000), (50_000, 50_001)]]
    assert rows(server, kind, vast) == rows(server, kind, [pairs[-2], pairs[-5]])
