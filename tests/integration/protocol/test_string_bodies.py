"""Strings in the bodies of both protocols."""

import base64

import graphs
import numpy as np
import pytest
from harness import HEADER_LENGTH, as_bytes, encode_infer
from pictures import encode
from PIL import Image

TEXTS = ["", "plain", "a\0b", 'quote " \\ \n', "猫 😀", "iVBORw0KGgoAAAANSUhEUg", "data:,x"]
NOT_TEXTS = [b"\xff\xfe", b"\xc0\x80", b"\xed\xa0\x80", b"a\0\x80"]
PNG = encode(Image.new("RGB", (2, 1), (1, 2, 3)))


def wrapped(data):
    return {"b64": base64.b64encode(data).decode()}


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, graph in {
        "echo": "(string[N] x) => (string[N] y) { y = Identity(x) }",
        "table": "(string[N,W] x) => (string[N,W] y) { y = Identity(x) }",
        "scalar": "(string x) => (string y) { y = Identity(x) }",
        "both": """(string[N] x) => (string[N] y, string[N] y_bytes)
            { y = Identity(x) y_bytes = Identity(x) }""",
        "captioned": """(uint8[N,H,W,3] image, string[N] x) => (uint8[N,H,W,3] pixels, string[N] y)
            { pixels = Identity(image) y = Identity(x) }""",
    }.items():
        graphs.save(root, name, graphs.model(graph))
    return serve_for_module(root)


def infer(server, name, shape, data, **more):
    tensor = {"name": "x", "datatype": "BYTES", "shape": shape, "data": data}
    return server.post(f"/v2/models/{name}/infer", {"inputs": [tensor], **more})


def test_v1_text(server):
    assert server.predict("echo", TEXTS) == TEXTS
    assert server.predict("echo", [{"x": text} for text in TEXTS]) == TEXTS
    assert server.predict("echo", [wrapped(text.encode()) for text in TEXTS]) == TEXTS
    assert server.predict("echo", [{"x": wrapped(b"a")}, {"x": "b"}]) == ["a", "b"]
    assert server.predict("table", [["a", wrapped(b"b")], ["", "d"]]) == [["a", "b"], ["", "d"]]


def test_v1_wraps_what_is_not_text(server):
    items = [wrapped(data) for data in [*NOT_TEXTS, PNG]]
    assert server.predict("echo", items) == items


def test_v1_wraps_outputs_named_bytes(server):
    assert server.predict("both", ["a", ""]) == [
        {"y": "a", "y_bytes": wrapped(b"a")},
        {"y": "", "y_bytes": wrapped(b"")},
    ]
    reply = server.post("/v1/models/both:predict", {"inputs": ["a"]})
    assert reply.json() == {"outputs": {"y": ["a"], "y_bytes": [wrapped(b"a")]}}


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("scalar", "a", "a"),
        ("scalar", ["a"], "a"),
        ("scalar", wrapped(b"a"), "a"),
        ("scalar", {"x": wrapped(b"a")}, "a"),
        ("echo", [], []),
        ("table", [[], []], [[], []]),
    ],
)
def test_v1_columns(server, name, given, expected):
    reply = server.post(f"/v1/models/{name}:predict", {"inputs": given})
    assert reply.json() == {"outputs": expected}


def test_v1_examples(server):
    body = {"examples": [{"x": ["a", "b"]}, {"x": ["c", wrapped(b"d")]}]}
    reply = server.post("/v1/models/table:predict", body)
    assert reply.json() == {"predictions": [["a", "b"], ["c", "d"]]}


def test_v1_preprocess_gives_a_body_for_predict(server):
    items = ["a", wrapped(b"\xff")]
    body = server.post("/v1/models/echo:preprocess", {"instances": items}).json()
    assert server.post("/v1/models/echo:predict", body).json() == {"outputs": items}


@pytest.mark.parametrize(
    ("verb", "body", "cause"),
    [
        ("predict", {"instances": [1]}, "must be a string"),
        ("predict", {"instances": ["a", None]}, "must be a string"),
        ("predict", {"instances": ["a", ["b"]]}, "must be a string"),
        ("predict", {"instances": [["a"]]}, "[1,1]"),
        ("predict", {"instances": [{"b64": "*"}]}, "base64"),
        ("predict", b'{"instances": ["\xff"]}', "UTF-8"),
        ("predict", b'{"instances": ["\\ud800"]}', "UTF-8"),
        ("classify", {"instances": ["a"]}, "no scores"),
        ("regress", {"instances": ["a"]}, "'y'"),
    ],
)
def test_v1_refuses(server, verb, body, cause):
    reply = server.post(f"/v1/models/echo:{verb}", body)
    assert reply.status == 400 and cause in reply.error, reply.body


def test_v2_json(server):
    (output,) = infer(server, "echo", [len(TEXTS)], TEXTS).json()["outputs"]
    assert output == {"name": "y", "datatype": "BYTES", "shape": [len(TEXTS)], "data": TEXTS}
    for data in (["a", "b", "", "d"], [["a", "b"], ["", "d"]]):
        y = infer(server, "table", [2, 2], data).outputs()["y"]
        assert y.tolist() == [[b"a", b"b"], [b"", b"d"]]
    assert infer(server, "echo", [1], [wrapped(b"a")]).outputs()["y"].tolist() == [b"a"]
    assert infer(server, "scalar", [], ["a"]).outputs()["y"].tolist() == b"a"
    assert infer(server, "table", [2, 0], []).outputs()["y"].shape == (2, 0)
    assert infer(server, "echo", [2], ["a"]).status == 400
    ranked = [{"name": "y", "parameters": {"classification": 1}}]
    assert infer(server, "table", [1, 2], ["a", "b"], outputs=ranked).status == 400


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("echo", [*TEXTS, *NOT_TEXTS, PNG]),
        ("echo", [""]),
        ("echo", []),
        ("table", [["a", ""], ["b", "c"]]),
        ("table", [[], []]),
        ("scalar", "a"),
    ],
)
def test_v2_binary(server, name, x):
    y = server.infer(name, {"x": as_bytes(x)})["y"]
    assert y.shape == as_bytes(x).shape and y.tolist() == as_bytes(x).tolist()


def test_v2_json_cannot_hold_other_bytes(server):
    reply = server.try_infer("echo", {"x": as_bytes([b"\xff"])}, {"binary_data_output": False})
    assert reply.status == 400 and "binary_data" in reply.error


def test_v2_binary_that_is_cut_or_too_long(server):
    body, headers = encode_infer({"x": as_bytes(["abc", "de"])})
    for wrong in (body[:-1], body[:-4], body + b"x"):
        assert server.post("/v2/models/echo/infer", wrong, headers).status == 400


@pytest.mark.parametrize(("name", "shape"), [("echo", (1,)), ("scalar", ())])
def test_v2_body_alone_is_one_string(server, name, shape):
    y = server.post(f"/v2/models/{name}/infer", PNG, {HEADER_LENGTH: "0"}).outputs()["y"]
    assert y.shape == shape and y.item() == PNG


def test_an_uploaded_file_is_one_string(server):
    reply = server.post("/v1/models/echo:predict", PNG)
    assert reply.json() == {"predictions": [wrapped(PNG)]}


def test_bytes_for_an_image_input_are_still_an_image(server):
    pixels = [[[1, 2, 3]] * 2]
    outputs = server.infer("captioned", {"image": as_bytes([PNG]), "x": as_bytes([PNG])})
    assert outputs["pixels"].tolist() == [pixels] and outputs["y"].tolist() == [PNG]
    rows = server.predict("captioned", [{"image": wrapped(PNG), "x": "a"}])
    assert rows == [{"pixels": pixels, "y": "a"}]
    outputs = server.infer("captioned", {"image": np.uint8([pixels]), "x": as_bytes(["a"])})
    assert outputs["y"].tolist() == [b"a"]


def test_descriptions(server):
    metadata = server.get("/v2/models/echo").json()
    assert metadata["inputs"] == [{"name": "x", "datatype": "BYTES", "shape": [-1]}]
    assert metadata["outputs"][0]["datatype"] == "BYTES"
    config = server.get("/v2/models/table/config").json()
    assert config["input"][0]["data_type"] == config["output"][0]["data_type"] == "TYPE_STRING"
    assert server.get("/v1/models/echo/metadata").body.count(b'"DT_STRING"') == 2
