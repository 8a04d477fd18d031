"""ONNX's operators on strings and image files, against ONNX Runtime and Pillow."""

import json
import random

import graphs
import harness
import numpy as np
import pytest
from differential import case, trial_server, trials  # noqa: F401
from onnx import TensorProto, helper
from pictures import encode, noise

UTF8 = "C.UTF-8"  # ONNX Runtime's default locale is on few machines


def texts(*items, shape=-1):
    return np.array(items, object).reshape(shape)


def prose(count, seed=0):
    pieces = [
        "a",
        "b",
        "ab",
        "The",
        "the",
        "É",
        "é",
        "ß",
        "Ⱥ",
        "ΟΣ",
        "日本",
        " ",
        " ",
        "  ",
        ",",
        "7",
    ]
    draw = random.Random(seed)
    return texts(*("".join(draw.choices(pieces, k=draw.randrange(9))) for _ in range(count)))


def normalizer_cases():
    for action in ["NONE", "LOWER", "UPPER"]:
        yield case("StringNormalizer", prose(30), case_change_action=action, locale=UTF8)
        for x in [texts("The", "é", "É", "", "the", "x"), texts("the", "É", shape=(1, 2))]:
            for sensitive in [0, 1]:
                yield case(
                    "StringNormalizer",
                    x,
                    case_change_action=action,
                    is_case_sensitive=sensitive,
                    stopwords=["the", "É"],
                    locale=UTF8,
                )
        # Stop words are compared in lower case, whatever the action.
        x, stops = texts(*"sSſσςΣiıa"), ["s", "Σ", "I"]
        yield case("StringNormalizer", x, case_change_action=action, stopwords=stops, locale=UTF8)
    yield case("StringNormalizer", texts("I"), stopwords=["a", "I\0x"], refused="zero byte")
    yield case("StringNormalizer", texts("I"), locale="tr_TR.UTF-8", refused="locale")


def splitting_cases():
    for delimiter in [{}, {"delimiter": ","}, {"delimiter": "ab"}]:
        for most in [{}, {"maxsplit": 0}, {"maxsplit": 1}]:
            yield case("StringSplit", prose(40).reshape(8, 5), outputs=2, **delimiter, **most)
    ways = [
        {"tokenexp": r"[a-zA-Z0-9_]+"},
        {"tokenexp": r"a|ab|\pL\b"},
        {"tokenexp": "."},
        {"separators": [" ", ",", "b+"]},
        {"separators": [""]},
    ]
    for way in ways:
        for mark, least in [(0, 1), (1, 1), (0, 2)]:
            if least == 1 or way not in ways[2::2]:
                options = {"mark": mark, "mincharnum": least, "pad_value": "#", **way}
                yield case("com.microsoft.Tokenizer", prose(30), **options)
                yield case("com.microsoft.Tokenizer", texts("", "", shape=(1, 2)), **options)
    options = {"mark": 0, "mincharnum": 1, "pad_value": ""}
    yield case("com.microsoft.Tokenizer", texts(b"\xff"), tokenexp="a", refused="UTF-8", **options)
    yield case("com.microsoft.Tokenizer", texts("a"), tokenexp="(?=a)", refused="RE2", **options)


def cast_cases():
    floats = np.float32([0, -0.0, 1, 0.1, 1e-20, 123456789, np.nan, np.inf, -np.inf])
    for x in [floats, floats.astype(np.float64) / 3, np.int64([-(2**63), 7]), np.uint8([255])]:
        yield case("Cast", x, to=TensorProto.STRING)
    yield case("Cast", np.uint64([2**64 - 1]), to=TensorProto.STRING)
    yield case("Cast", np.array([True, False]), to=TensorProto.STRING)
    for to in [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16]:
        yield case("Cast", texts("1", "-2.5", "1e-3", " 4", "NaN", "+INF", "-inf"), to=to)
    for to in [TensorProto.INT64, TensorProto.INT32, TensorProto.INT8]:
        yield case("Cast", texts("1", "-2.5", "+100", "007"), to=to)
    for wrong in ["", "one", "1 2", "9" * 30]:
        yield case("Cast", texts(wrong), to=TensorProto.INT64, refused="is no INT64")


POOL = {
    "pool_strings": ["a", "b", "the", "a", "b", "b", "a", "the", "a"],
    "ngram_counts": [0, 3],
    "ngram_indexes": [0, 1, 2, 5, 4, 3],
    "weights": [0.5, 1.0, 2.0, 3.0, 4.0, 5.0],
    "min_gram_length": 1,
    "max_gram_length": 2,
}


def other_cases():
    yield case("StringConcat", prose(6).reshape(2, 1, 3), prose(4, 1).reshape(4, 1))
    for pattern in [r"\w*", r"(?i).*THE.*", r"(a|b| )*$", r"\pL+\s*.?", ""]:
        yield case("RegexFullMatch", prose(60), pattern=pattern)
    yield case("RegexFullMatch", texts("a" * 100_000), pattern="(a*)*b")  # no backtracking
    yield case("RegexFullMatch", texts("a\0b", "a"), pattern=r"a\x00b")
    yield case("RegexFullMatch", texts("a"), pattern="a\0b", refused="zero byte")
    yield case("RegexFullMatch", texts("aa"), pattern=r"(a)\1", refused="RE2")
    words = np.random.default_rng(0).choice(texts("a", "b", "the", "other"), (3, 12))
    for mode, skips in [("TF", 0), ("IDF", 1), ("TFIDF", 2)]:
        for x in [words, words[0]]:
            yield case("TfIdfVectorizer", x, mode=mode, max_skip_count=skips, **POOL)


def image_cases():
    for format in ["JPEG", "PNG", "WEBP"]:
        file = np.frombuffer(encode(noise(21, 34), format), np.uint8)
        for pixels in ["RGB", "BGR", "Grayscale"]:
            yield case("ImageDecoder", file, pixel_format=pixels)
        yield case("ImageDecoder", file[: len(file) // 2], refused="cut off")
    yield case("ImageDecoder", np.uint8([1, 2, 3]), refused="not an image")


CASES = [*normalizer_cases(), *splitting_cases(), *cast_cases(), *other_cases(), *image_cases()]


@pytest.mark.parametrize("trial", trials(CASES), ids=str)
def test_operator(trial, trial_server):  # noqa: F811
    trial.check(trial_server)


def counting_model(pad_value):
    """As skl2onnx writes a TfidfVectorizer."""
    cut = {"mark": 0, "mincharnum": 1, "pad_value": pad_value, "tokenexp": "[a-z]+"}
    nodes = [
        helper.make_node("Reshape", ["x", "flat"], ["list"]),
        helper.make_node(
            "StringNormalizer", ["list"], ["lower"], case_change_action="LOWER", locale=UTF8
        ),
        helper.make_node("Tokenizer", ["lower"], ["tokens"], domain="com.microsoft", **cut),
        helper.make_node("Flatten", ["tokens"], ["rows"]),
        helper.make_node("TfIdfVectorizer", ["rows"], ["y"], mode="TF", max_skip_count=0, **POOL),
    ]
    model = graphs.model("(string[N,1] x) => (float[N,6] y) { y = Identity(x) }", flat=[-1])
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize(("pad_value", "mode"), [("#", "merged"), ("a", "none")])
def test_counts_are_merged_unless_the_padding_is_counted(pad_value, mode, tmp_path, serve):
    model = counting_model(pad_value)
    folder = graphs.save(tmp_path, "m", model)
    report = json.loads(harness.run("inspect", "--json", folder).stdout)
    assert report["batching"]["mode"] == mode, report["batching"]
    server, reference = serve(tmp_path), graphs.reference(model)

    def check(seed):
        inputs = {"x": prose(1 + seed % 4, seed).reshape(-1, 1)}
        np.testing.assert_array_equal(server.infer("m", inputs)["y"], reference(inputs)["y"])

    harness.in_parallel(check, range(16))


def test_new_strings_outlive_plans_and_later_steps(tmp_path, serve):
    """The planner works out what depends on shapes alone, but must not keep a run's strings."""
    body = "s = Shape(x)  t = Cast<to=8>(s)  u = StringConcat(t, x)  y = StringConcat(u, t)"
    graphs.save(tmp_path, "m", graphs.model(f"(string[N] x) => (string[N] y) {{ {body} }}", 20))
    server = serve(tmp_path)
    for x in [texts("a", "b"), texts("c" * 40_000), texts("d", "e"), texts(*"f" * 5000)]:
        expected = [f"{len(x)}{each}{len(x)}".encode() for each in x]
        assert server.infer("m", {"x": x})["y"].tolist() == expected


def test_new_strings_count_against_the_models_limit(tmp_path, serve):
    lines = " ".join(f"x{i + 1} = StringConcat(x{i}, x{i})" for i in range(16))
    model = graphs.model(f"(string[N] x0) => (string[N] x16) {{ {lines} }}", 20)
    graphs.save(tmp_path, "m", model, config={"memory_limit_bytes": 4 << 20})
    server = serve(tmp_path)
    assert server.try_infer("m", {"x0": texts("a" * 1000)}).status == 413
    assert server.infer("m", {"x0": texts("a")})["x16"].tolist() == [b"a" * 2**16]


def test_the_limit_on_pixels_holds_inside_a_graph(tmp_path, serve):
    model = graphs.model("(uint8[N] x) => (uint8[H,W,3] y) { y = ImageDecoder(x) }", 20)
    graphs.save(tmp_path, "m", model)
    server = serve(tmp_path, "--max-image-pixels", "100")

    def send(image, format="PNG"):
        return server.try_infer("m", {"x": np.frombuffer(encode(image, format), np.uint8)})

    assert send(noise(10, 10)).outputs()["y"].shape == (10, 10, 3)
    assert (send(noise(10, 11)).status, send(noise(2, 2), "BMP").status) == (413, 415)
    assert "--max-image-pixels" in send(noise(10, 11)).error
