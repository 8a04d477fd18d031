"""Small tokenizers that the `tokenizers` library trains, and seeded texts to try them on."""

import functools
import json
import random
import struct
import unicodedata
from pathlib import Path

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

KINDS = ("wordpiece", "bpe", "unigram")

# ---- Texts ---------------------------------------------------------------------------------------

VOCABULARY = """
the a cat dog sleeps runs on in mat garden of and is was not Paris Berlin Ada lives
works I'm don't it's we'll they've I'D you're query passage what where unbelievable
tokenization café naïve Ångström Straße İstanbul ΟΔΟΣ οδός Việt tiếng привет Мир שלום
مرحبا नमस्ते สวัสดี 東京 日本語 こんにちは カタカナ ｶﾞｷﾞ 한국어 안녕 ﬁne ½ ™ ² Ⅷ ǅ ẛ̣ ＡＢＣ 2024 3.14
1,000,000 a@b.org https://x.io/?q=1 $5 ... !!! `` '' aaaaaaa -- 👍🏽 👩‍💻 🇫🇷 ❤️ ©
"""
WORDS = VOCABULARY.split()
SPECIALS = ["[SEP]", "[MASK]", "[CLS]", "[sep]", "[UNK]", "[unused1]", "##"]
SPECIALS += ["<mask>", "<s>", "</s>", "<unk>", "<MASK>", "▁", "▁▁", "Ġ"]
GAPS = [" "] * 12 + ["", "", "  ", "     ", "\n", "\t", "\r\n", " \n ", "\xa0", "\u3000", "\u2028"]
ODDITIES = "\0\x01\x0b\x0c\x1f\x7f\x85\xad\u200b\u200d\u200e\ufeff\ufffd\ue000\u0378\u0301\u0323"

# The library's tables are of several ages, so these hold only what Unicode 3.2 had.
BLOCKS = [
    [chr(code) for code in range(*block) if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn"]
    for block in [
        (0x21, 0x7F), (0xA1, 0x250), (0x300, 0x370), (0x370, 0x530), (0x591, 0x700),
        (0x900, 0xA00), (0xE00, 0xFD0), (0x1100, 0x1200), (0x1E00, 0x2000), (0x2000, 0x2190),
        (0x2460, 0x2700), (0x3000, 0x3400), (0x4E00, 0x4F00), (0xAC00, 0xAD00), (0xF900, 0xFE00),
        (0xFE30, 0xFFF0), (0x1D400, 0x1D500), (0x20000, 0x20100),
    ]
]  # fmt: skip


def _word(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.55:
        word = rng.choice(WORDS)
        return rng.choice([word] * 4 + [word.upper(), unicodedata.normalize("NFD", word)])
    if kind < 0.6:
        return rng.choice(SPECIALS)
    if kind < 0.67:
        return rng.choice(ODDITIES)
    if kind < 0.675:
        return rng.choice("ab1.東 ") * rng.randint(20, 130)
    return "".join(rng.choices(rng.choice(BLOCKS), k=rng.randint(1, 6)))


def mixed_texts(count: int, seed: int = 0, most_words: int = 24) -> list[str]:
    """Texts of many scripts, with marks, controls, odd spaces and special tokens; some empty."""
    rng = random.Random(seed)
    return [
        "".join(rng.choice(GAPS) + _word(rng) for _ in range(rng.randint(0, most_words)))[1:]
        + rng.choice(["", "", "", " ", "\n"])
        for _ in range(count)
    ]


# ---- SentencePiece's table of replacements -------------------------------------------------------


def charsmap(replacements: dict[str, str]) -> bytes:
    """The double array that holds these. It wastes a block of 256 units on each node."""
    units: dict[int, int] = {}
    strings = bytearray()
    blocks = iter(range(256, 1 << 21, 256))

    def add_node(place: int, label: int, entries: dict[bytes, str]) -> None:
        base = next(blocks)
        units[place] = (place ^ base) << 10 | (b"" in entries) << 8 | label
        if b"" in entries:
            units[base] = 1 << 31 | len(strings)
            strings.extend(entries[b""].encode() + b"\0")
        for byte in {key[0] for key in entries if key}:
            below = {key[1:]: value for key, value in entries.items() if key[:1] == bytes([byte])}
            add_node(base ^ byte, byte, below)

    add_node(0, 0, {key.encode(): value for key, value in replacements.items()})
    count = next(blocks)
    return (
        struct.pack(f"<{count + 1}I", 4 * count, *(units.get(i, 0) for i in range(count))) + strings
    )


REPLACEMENTS = {
    **{each: unicodedata.normalize("NFKC", each) for each in "ﬁ½™²ⅧǅＡＢＣ\xa0\u3000ｶｷﾞ"},
    **{unicodedata.normalize("NFD", each): each for each in "éïÅöêếệό"},
    **dict.fromkeys("\x01\x0b\x1f\x7f", ""),
    **dict.fromkeys("\n\r\t\u200b\u200d\ufeff\ufffd▁", " "),
}


# ---- Tokenizers ----------------------------------------------------------------------------------


def _wordpiece(size: int) -> tuple[Tokenizer, trainers.Trainer]:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return tokenizer, trainers.WordPieceTrainer(
        vocab_size=size, special_tokens=specials, limit_alphabet=size // 4, show_progress=False
    )


ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)]


def _bpe(size: int) -> tuple[Tokenizer, trainers.Trainer]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    return tokenizer, trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=ROBERTA_SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )


def _unigram(size: int) -> tuple[Tokenizer, trainers.Trainer]:
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.Precompiled(charsmap(REPLACEMENTS))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    return tokenizer, trainers.UnigramTrainer(
        vocab_size=size, special_tokens=ROBERTA_SPECIALS, unk_token="<unk>", show_progress=False
    )


@functools.cache
def _trained(kind: str, size: int) -> str:
    tokenizer, trainer = {"wordpiece": _wordpiece, "bpe": _bpe, "unigram": _unigram}[kind](size)
    rng = random.Random(0)
    corpus = [" ".join(rng.choices(WORDS, k=12)) for _ in range(300)]
    tokenizer.train_from_iterator([*corpus, " ".join(map(chr, range(33, 127)))], trainer)
    assert tokenizer.get_vocab_size() <= size, f"a {kind} vocabulary needs more than {size}"
    return tokenizer.to_str()


def train(kind: str = "wordpiece", vocab_size: int = 1000) -> Tokenizer:
    """One like BERT's, RoBERTa's or XLM-R's, with their special ids. It varies by process."""
    return Tokenizer.from_str(_trained(kind, vocab_size))


def write_tokenizer(
    folder: Path, kind: str = "wordpiece", vocab_size: int = 1000, max_tokens: int | None = None
) -> Tokenizer:
    """Saves one in a model's folder. With `max_tokens`, what it returns truncates there too."""
    tokenizer = train(kind, vocab_size)
    Path(folder).mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(Path(folder) / "tokenizer.json"))
    if max_tokens:
        settings = {"model_max_length": max_tokens}
        (Path(folder) / "tokenizer_config.json").write_text(json.dumps(settings))
        tokenizer.enable_truncation(max_tokens)
    return tokenizer
