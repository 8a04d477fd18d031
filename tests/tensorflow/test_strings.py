"""Text: tables, hashes, patterns, splits and the Keras layers that are made of them."""

import itertools

import harness
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from saved import LIBRARIES, Free, Input, check, ints, samples_of, save_function, save_tracked

ROWS = Free((1, 40))
PIECES = [
    "a",
    "b",
    "the",
    "The",
    "cat",
    "É",
    "ß",
    "ΟΣ",
    "İ",
    "日本",
    "😀",
    "7",
    ",",
    ",",
    "!",
    "\t",
    "\n",
]
WORDS = ["a", "b", "the", "cat", "dog", "É", "", "7"]


def drawn(draw, *shape):
    def make(random, sizes):
        items = [draw(random) for _ in range(int(np.prod(sizes)))]
        items = [each.encode() if isinstance(each, str) else each for each in items]
        return np.array(items, object).reshape(sizes)

    return Input(shape, object, make)


def one_of(choices, *shape):
    return drawn(lambda random: choices[random.integers(len(choices))], *shape)


def prose(*shape, pieces=(*PIECES, *" " * 9), most=14):
    def draw(random):
        chosen = [pieces[i] for i in random.integers(len(pieces), size=random.integers(most))]
        return b"".join(each.encode() if isinstance(each, str) else each for each in chosen)

    return drawn(draw, *shape)


def dirty(*shape):
    """With bytes that are not UTF-8."""
    return prose(*shape, pieces=(*PIECES, b"\xff", b"\xe6\x97", b"\x80", b"\xe0\x80", b"\0"))


def numbers(values, dtype):
    return Input((len(values),), dtype, lambda *_: values)


# ---- Operators -----------------------------------------------------------------------------------

s = tf.strings


def dense(x):
    return x.to_tensor() if isinstance(x, tf.RaggedTensor) else tf.sparse.to_dense(x)


def hashes(folder):
    def function(x):
        return [
            s.to_hash_bucket_fast(x, 2**62),
            s.to_hash_bucket(x, 2**62 + 1),
            s.to_hash_bucket_strong(x, 1000003, [7, 2**62]),
        ]

    return save_function(folder, function, drawn(lambda r: r.bytes(r.integers(130)), ROWS, 8))


def letters(folder):
    def function(x, y):
        cases = [change(x, code) for change in (s.lower, s.upper) for code in ("", "utf-8")]
        lengths = [s.length(y, unit=unit) for unit in ("BYTE", "UTF8_CHAR")]
        parts = [s.substr(x + "..", at, 3, unit=u) for at in (1, -2) for u in ("BYTE", "UTF8_CHAR")]
        coded = [tf.io.encode_base64(y, pad) for pad in (False, True)]
        joined = [s.strip(x), s.join([x, "-", y], "; "), s.lower(y, "utf-8")]
        return [cases, lengths, parts, coded, list(map(tf.io.decode_base64, coded)), joined]

    return save_function(folder, function, prose(ROWS), dirty(ROWS))


def patterns(folder):
    rules = [
        (r"[!-/]", ""),
        (r"(\w+) (\pL)", r"\2\\\1\0"),
        (r"a*", "-"),
        (r"\b|$", "|"),
        (".", "?"),
    ]
    rules += [(r"^\s|(?i)the$", "_"), ("the|thea|(x)", r"<\1>"), ("", " ")]

    def function(x):
        replaced = [s.regex_replace(x, *rule, each) for rule in rules for each in (True, False)]
        matches = [
            s.regex_full_match(x, each) for each in (".*a.*", r"(?s).*\n.*", tf.constant(""))
        ]
        return [replaced, matches, s.regex_replace(x, tf.constant("b+"), tf.constant("B"))]

    return save_function(folder, function, dirty(ROWS))


def numerals(folder):
    def function(f, i, floats, integers):
        forms = [{}, {"precision": 2}, {"scientific": True}, {"shortest": True, "precision": 3}]
        padded = [{}, {"width": 5}, {"width": 5, "fill": "0"}, {"fill": "+"}]
        return [
            [s.as_string(f, **form) for form in forms + padded],
            [s.as_string(i, **form) for form in padded],
            [s.as_string(i > 0), s.as_string(tf.cast(f, tf.float64) * 0.1)],
            [s.to_number(floats, dtype) for dtype in (tf.float32, tf.float64)],
            [s.to_number(integers, dtype) for dtype in (tf.int32, tf.int64)],
        ]

    return save_function(
        folder,
        function,
        numbers([0, -1.5, 3.14159265, 1e-9, 2e20, np.inf, np.nan], np.float32),
        numbers([0, -7, 2**63 - 1], np.int64),
        numbers([b"1", b" -2.5 ", b"1e-3", b".5", b"+7", b"inf", b"NaN", b"1e99"], object),
        numbers([b"1", b" -2 ", b"007", b"2147483647"], object),
    )


def splits(folder):
    def function(x, y):
        new = [s.split(x, by, most) for by in (None, ",", "a ") for most in (-1, 0, 1, 2)]
        split = tf.raw_ops.StringSplit
        ways = itertools.product((" ,", ""), (False, True))
        old = [split(input=x, delimiter=by, skip_empty=skips) for by, skips in ways]
        unicode = [s.unicode_split(y, "UTF-8"), s.unicode_decode(y, "UTF-8")]
        unicode += [s.unicode_decode(y, "UTF-8", replace_control_characters=True)]
        words = s.split(x)
        grams = [
            s.ngrams(words, [1, 3], "_"),
            s.ngrams(words, 3, pad_values=("<", ">")),
            s.ngrams(words, [4, 5], pad_values="#", padding_width=1, preserve_short_sequences=True),
        ]
        ragged = [*new, *unicode, *grams, s.split(words, "a"), s.bytes_split(x)]
        joined = [s.reduce_join(words, 1, separator="+"), s.unicode_encode(unicode[1], "UTF-8")]
        cut = [
            words.to_tensor("?", shape=shape)
            for shape in ([None, 2], [3, 9], tf.stack([-1, tf.size(x)]))
        ]
        return [
            list(map(dense, ragged)),
            list(map(list, old)),
            joined,
            cut,
            dense(words.to_sparse()),
        ]

    return save_function(folder, function, prose(ROWS), dirty(ROWS))


def joins(folder):
    def function(x):
        axes = [None, 0, -1, [0, 2], [2, 0]]
        return [s.reduce_join(x, axis, keeps, "/") for axis in axes for keeps in (False, True)]

    return save_function(folder, function, one_of(WORDS, ROWS, 2, 3))


def crosses(folder):
    def function(x, y, z):
        a, b = s.split(x), s.length(s.split(x, ","))
        features = [a.to_sparse(), y, z, tf.cast(b, tf.int64).to_sparse()]
        made = [
            tf.sparse.cross(features),
            tf.sparse.cross(features[:2], separator="+"),
            tf.sparse.cross_hashed(features, 1000, 77),
            tf.sparse.cross_hashed(features[1:3]),
            tf.ragged.cross([y, a, features[3]]),
            tf.ragged.cross_hashed([z, a], 1000),
        ]
        return list(map(dense, made))

    return save_function(
        folder, function, prose(ROWS), one_of(WORDS, ROWS, 2), ints(ROWS, 3, dtype=np.int64)
    )


def sparse_tensors(folder):
    weights = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)

    def function(x):
        x = tf.sparse.from_dense(x * tf.cast(x > 2, x.dtype))
        floats = tf.cast(x, tf.float32)
        filled, is_empty = tf.sparse.fill_empty_rows(x, 9)
        return [
            [dense(filled), is_empty, dense(tf.sparse.reshape(x, [-1, 3, 2]))],
            dense(tf.sparse.transpose(x)),
            tf.sparse.sparse_dense_matmul(floats, weights),
            tf.math.bincount(x, minlength=5, maxlength=5, axis=-1),
            [tf.nn.safe_embedding_lookup_sparse(weights, x, combiner=c) for c in ("mean", "sqrtn")],
        ]

    return save_function(folder, function, ints(ROWS, 6, dtype=np.int64))


def fields(folder):
    def function(x, raw):
        whole = tf.io.decode_csv(x, [tf.constant([], tf.int32), [2.5], ["none"]], na_value="?")
        some = tf.io.decode_csv(x, [[0.0]], select_cols=[1], na_value="?")
        return [whole, some, tf.io.decode_raw(raw, tf.int16, fixed_length=6)]

    lines = ["1,2,x", "2,,", '3,?,"a,""b"""', '"4",-1e3, y ']
    return save_function(folder, function, one_of(lines, ROWS), dirty(ROWS))


@pytest.mark.parametrize("write", [hashes, letters, patterns, fields])
def test_operators_that_keep_rows_apart(write):
    check(write)


@pytest.mark.parametrize("write", [numerals, splits, joins, crosses, sparse_tensors])
def test_operators_that_do_not(write):
    check(write, merged=False)


# ---- Tables --------------------------------------------------------------------------------------


def tables(folder):
    lookup = tf.lookup
    file = folder.with_suffix(".txt")
    file.write_bytes("the\t5\r\ncat\t-1\r\nÉ\t9\r\n".encode())
    ids = lookup.KeyValueTensorInitializer(["a", "cat"], np.int64([0, 1]))
    vectors = lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.5, 0.25])
    vectors.insert(["a", "b"], [[1.0, 2.0], [3.0, 4.0]])
    by_word = [
        lookup.StaticVocabularyTable(ids, 3),
        lookup.StaticHashTable(lookup.TextFileInitializer(file, tf.string, 0, tf.int64, 1), -7),
        lookup.StaticHashTable(lookup.TextFileInitializer(file, tf.string, 0, tf.int64, -1), -1),
        vectors,
    ]
    names = lookup.StaticHashTable(lookup.KeyValueTensorInitializer([1, 3], ["x", "yy"]), "?")

    def function(x, i):
        in_loop = tf.map_fn(by_word[0].lookup, x, fn_output_signature=tf.int64)
        return [[table.lookup(x) for table in by_word], names.lookup(i), in_loop]

    return save_tracked(folder, function, [by_word, names], one_of(WORDS, ROWS, 2), ints(ROWS))


def test_tables():
    check(tables, merged=None)


# ---- Keras ---------------------------------------------------------------------------------------


def save_layers(folder, library, layers, *inputs):
    model = library.Model(*(lambda ports: (ports, layers(*ports)))(ports_of(library, inputs)))
    if library is keras:
        model.export(str(folder), verbose=False)
        return samples_of({f"x{i}": x for i, x in enumerate(inputs)})
    return save_tracked(folder, lambda *given: model(list(given)), model, *inputs)


def ports_of(library, inputs):
    dtypes = [tf.as_dtype(x.dtype).name for x in inputs]
    return [
        library.Input(batch_shape=x.declared, dtype=dtype, name=f"x{i}")
        for i, (x, dtype) in enumerate(zip(inputs, dtypes, strict=True))
    ]


VECTORIZERS = {
    "fixed": ({"output_sequence_length": 4}, True),
    "longest": ({}, False),
    "ngrams": ({"output_sequence_length": 9, "ngrams": 3}, True),
    "characters": ({"output_sequence_length": 9, "split": "character"}, True),
    "whole": ({"split": None, "standardize": "lower"}, True),
    "multi_hot": ({"output_mode": "multi_hot", "max_tokens": 5}, True),
    "count": ({"output_mode": "count", "standardize": "strip_punctuation"}, True),
    "tf_idf": ({"output_mode": "tf_idf", "ngrams": (1, 2)}, True),
}


def vectorizer(folder, library, name, options):
    layer = LIBRARIES[library].layers.TextVectorization(**options)
    layer.adapt(prose(50, 1).sample(np.random.default_rng(1), 0))
    return save_layers(folder, LIBRARIES[library], layer, prose(ROWS, 1))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", VECTORIZERS)
def test_text_vectorization(library, name):
    options, merged = VECTORIZERS[name]
    check(vectorizer, library, name, options, merged=merged)


def classifier(folder):
    vectorize = keras.layers.TextVectorization(output_sequence_length=8)
    vectorize.adapt(prose(50).sample(np.random.default_rng(1), 0))

    def layers(x):
        x = keras.layers.Embedding(vectorize.vocabulary_size(), 6)(vectorize(x))
        return keras.layers.Dense(3, "softmax")(keras.layers.GlobalAveragePooling1D()(x))

    return save_layers(folder, keras, layers, prose(ROWS))


def test_a_classifier_of_texts():
    check(classifier)


def categories(folder, library):
    layers = LIBRARIES[library].layers
    file = folder.with_suffix(".txt")
    file.write_text("the\ncat\nÉ\n", "utf-8")
    words, modes = ["a", "the", "É"], ["int", "multi_hot", "count"]

    def build(x, i):
        return [
            *(layers.StringLookup(vocabulary=words, output_mode=mode)(x) for mode in modes),
            layers.StringLookup(vocabulary=words, output_mode="one_hot")(x[:, :1]),
            layers.StringLookup(vocabulary=str(file), num_oov_indices=3, mask_token="")(x),
            layers.StringLookup(vocabulary=words, invert=True)(i),
            layers.IntegerLookup(vocabulary=[4, 1, 2**40], num_oov_indices=2)(i),
            layers.IntegerLookup(vocabulary=[4, 1], output_mode="multi_hot")(i),
            layers.Hashing(11, mask_value="")(x),
            layers.Hashing(11, salt=[1, 2], output_mode="count")(i),
            layers.HashedCrossing(13)((x[:, :1], i[:, :1])),
            layers.HashedCrossing(13, output_mode="one_hot")((x[:, 0], x[:, 1])),
        ]

    inputs = one_of(WORDS, ROWS, 3), ints(ROWS, 3, dtype=np.int64)
    return save_layers(folder, LIBRARIES[library], build, *inputs)


@pytest.mark.parametrize("library", LIBRARIES)
def test_lookups_and_hashing(library):
    check(categories, library)


def closed_vocabulary(folder, library):
    layer = LIBRARIES[library].layers.StringLookup(vocabulary=WORDS[:3], num_oov_indices=0)
    return save_layers(folder, LIBRARIES[library], layer, one_of(WORDS[:3], ROWS, 1))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_word_that_a_closed_vocabulary_lacks_is_refused(library):
    checked = check(closed_vocabulary, library, merged=None)
    with harness.Server(checked.path, "--name", "m") as server:
        assert server.try_infer("m", {"x0": np.array([["dog"]], object)}).status == 400


def ragged_embedding(folder):
    layers = tf_keras.layers
    vectorize = layers.TextVectorization(ragged=True, vocabulary=WORDS[:5])
    embed = layers.Embedding(7, 3)
    embed.build(())

    def function(x):
        vectors = embed(vectorize(x))
        more = [vectors[:, :2], tf.concat([vectors, vectors], 1), tf.gather(vectors, [0, 0])]
        return [tf.reduce_sum(vectors, 1), vectors.row_lengths(), list(map(dense, more))]

    return save_tracked(folder, function, [vectorize, embed], prose(ROWS))


def test_ragged_embeddings():
    check(ragged_embedding, merged=False)


def feature_space(folder):
    kinds = {"x0": "string_categorical", "x1": "integer_categorical", "x2": "string_hashed"}
    space = keras.utils.FeatureSpace(kinds, crosses=[("x0", "x1")])
    inputs = one_of(WORDS, ROWS, 1), ints(ROWS, 1, dtype=np.int64), one_of(WORDS, ROWS, 1)
    samples = samples_of(dict(zip(kinds, inputs, strict=True)))
    space.adapt(tf.data.Dataset.from_tensors(samples[1]))
    space(samples[1])
    tables = [
        layer.lookup_table for layer in space._flatten_layers() if hasattr(layer, "lookup_table")
    ]
    return save_tracked(folder, lambda *x: space(dict(zip(kinds, x, strict=True))), tables, *inputs)


def test_a_feature_space():
    check(feature_space)
