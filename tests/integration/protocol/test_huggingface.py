"""POST /models/NAME, for classes and features."""

import base64

import numpy as np
import pytest
from graphs import mlp, model, save
from harness import as_bytes
from pictures import encode
from PIL import Image
from text_models import LONG, MOODS, TEXTS, close, sigmoid, softmax, unit, write_text_models
from tiny_models import reference, write_model

COLOURS = ["red", "green", "blue"]
RED, BLUE = (encode(Image.new("RGB", (8, 8), levels)) for levels in [(3, 1, 0), (0, 1, 2)])
MEAN = "(float[N,3,8,8] x) => (float[N,3] y) { m = ReduceMean<axes=[2,3],keepdims=0>(x) y = %s(m) }"


def b64(file):
    return base64.b64encode(file).decode()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_text_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    root, image = models["vectors"].folder.parent, {"image": {"scale": 1}}
    save(root, "net", mlp(2, 2))
    save(root, "colour", model(MEAN % "Identity"), labels=COLOURS, config=image)
    save(root, "squashed", model(MEAN % "Softmax"), labels=COLOURS, config=image)
    write_model(root / "eyes", "dinov2", inferd={"image": {"size": 40, "scale": 1}})
    return serve_for_module(root)


def call(server, name, body, headers=None):
    reply = server.post(f"/models/{name}", body, headers)
    assert reply.status == 200, reply.body
    assert reply.headers["Inferd-Version"] == "1"
    return reply.json()


def check_classes(classes, labels, scores, count=None):
    order = np.argsort(-scores)[:count]
    assert [each["label"] for each in classes] == [labels[index] for index in order]
    close([each["score"] for each in classes], scores[order])


def test_an_image_in_each_form(server):
    red, blue = softmax(np.array([[3, 1, 0], [0, 1, 2]]))
    for body in (RED, b64(RED), {"inputs": b64(RED)}, {"inputs": "data:image/png;," + b64(RED)}):
        check_classes(call(server, "colour", body), COLOURS, red)
    check_classes(call(server, "colour/versions/1?top_k=1", RED), COLOURS, red, 1)
    part = b'--b\r\nContent-Disposition: form-data; name=a; filename="f"\r\n\r\n%s\r\n'
    form = part % RED + part % BLUE + b"--b--", {"Content-Type": "multipart/form-data; boundary=b"}
    for both in (form, [{"inputs": [b64(RED), b64(BLUE)]}]):
        for classes, scores in zip(call(server, "colour", *both), [red, blue], strict=True):
            check_classes(classes, COLOURS, scores)
    values = b"--b\r\nContent-Disposition: form-data; name=%s\r\n\r\n1\r\n"
    body = values % b"top_k" + part % RED + values % b"submit" + b"--b--"
    check_classes(call(server, "colour", body, form[1]), COLOURS, red, 1)
    assert "twice" in server.post("/models/colour?top_k=2", body, form[1]).error
    assert call(server, "colour", {"inputs": [b64(RED)]}) == [call(server, "colour", RED)]


@pytest.mark.parametrize(
    ("name", "function"), [("softmax", softmax), ("sigmoid", sigmoid), ("none", np.copy)]
)
def test_the_function_to_apply(server, name, function):
    logits = np.array([3.0, 1, 0])
    body = {"inputs": b64(RED), "parameters": {"function_to_apply": name, "top_k": 2}}
    check_classes(call(server, "colour", body), COLOURS, function(logits), 2)
    check_classes(call(server, "squashed", body), COLOURS, softmax(logits), 2)


def test_text_classification(server, models):
    items = ["a cat", ("a cat", "a dog"), ""]
    scores = softmax(models["moods"].logits(items))
    (classes,) = call(server, "moods", {"inputs": "a cat", "options": {"wait_for_model": True}})
    check_classes(classes, MOODS, scores[0])
    (classes,) = call(server, "moods", {"inputs": {"text": "a cat", "text_pair": "a dog"}})
    check_classes(classes, MOODS, scores[1])
    rows = call(server, "moods", {"inputs": items, "parameters": {"top_k": 2}})
    for classes, row in zip(rows, scores, strict=True):
        check_classes(classes, MOODS, row, 2)
    assert server.post("/models/moods", {"inputs": LONG}).headers["Inferd-Truncated"] == "1"


def test_feature_extraction(server, models):
    expected = models["vectors"].vectors(TEXTS)
    close(call(server, "vectors", {"inputs": TEXTS}), expected)
    close(call(server, "vectors", {"inputs": TEXTS[0], "normalize": True}), unit(expected[0]))
    close(
        call(server, "vectors", {"inputs": TEXTS, "parameters": {"dimensions": 3}}), expected[:, :3]
    )


def test_a_text_as_the_body(server, models):
    plain = {"Content-Type": "text/plain; charset=utf-8"}
    expected = unit(models["vectors"].vectors([TEXTS[2]])[0])
    for body in (TEXTS[2], TEXTS[2].encode("utf-8-sig"), {"inputs": TEXTS[2]}):
        close(call(server, "vectors?normalize=true", body, plain), expected)
    assert call(server, "moods", "a cat", plain) == call(server, "moods", {"inputs": "a cat"})
    assert "UTF-8" in server.post("/models/moods", "é".encode("latin-1"), plain).error


def test_sentence_similarity(server, models):
    vectors = unit(models["vectors"].vectors(TEXTS))
    inputs = {"sentences": TEXTS, "source_sentence": TEXTS[2]}
    close(call(server, "vectors", {"inputs": inputs}), vectors @ vectors[2])


def test_the_features_of_an_image(server, models):
    pixels = np.broadcast_to(np.float32([3, 1, 0])[:, None, None], (1, 3, 40, 40))
    folder = models["vectors"].folder.with_name("eyes")
    expected = reference(folder, {"pixel_values": pixels})["pooler_output"]
    close(call(server, "eyes", RED), expected[0])
    close(call(server, "eyes?normalize=true", {"inputs": [b64(RED)]}), unit(expected))
    options, cut = {"dimensions": 3, "normalize": True}, unit(expected[:, :3])
    reply = server.post("/v1/models/eyes:predict", {"instances": [{"b64": b64(RED)}]} | options)
    close(reply.json()["predictions"], cut)
    close(server.infer("eyes", {"pixel_values": as_bytes([RED])}, options)["embedding"], cut)


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("nope", RED, 404, "unknown model"),
        ("net", {"inputs": [[1, 2]]}, 400, "send tensors to /v1/models/net:predict"),
        ("colour", b"", 400, "the body is empty"),
        ("colour", {}, 400, "the body has no 'inputs'"),
        ("colour", {"inputs": []}, 400, "an image in base64, or a list of them"),
        ("colour", {"inputs": [[b64(RED)]]}, 400, "an image in base64, or a list of them"),
        ("colour", {"inputs": 1}, 400, "an image in base64"),
        ("colour", {"inputs": "https://example.invalid/a.png"}, 400, "URLs are not fetched"),
        ("colour", {"inputs": b64(b"no picture")}, 400, "not an image"),
        ("colour", {"inputs": b64(RED), "parameters": {"threshold": 1}}, 400, "key 'threshold'"),
        ("colour", {"inputs": b64(RED), "parameters": []}, 400, "'parameters' must be an object"),
        ("colour?topk=1", RED, 400, "is it 'top_k'?"),
        ("colour?function_to_apply=tanh", RED, 400, "softmax, sigmoid or none"),
        ("eyes?truncate=false", RED, 400, "'truncate' means nothing to model 'eyes'"),
        ("moods", RED, 400, "takes texts"),
        ("moods", "'{inputs: a}'", 400, "or one text with Content-Type: text/plain"),
        ("moods", {"inputs": "a", "parameters": {"candidate_labels": []}}, 400, "candidate_labels"),
        ("moods", {"inputs": {"text_pair": "a"}}, 400, "it has no 'text'"),
        ("moods", {"inputs": {"question": "a"}}, 400, "unknown key 'question'"),
        ("vectors", {"inputs": {"sentences": ["a"]}}, 400, "no 'source_sentence'"),
        ("vectors", {"inputs": {"source_sentence": "a"}}, 400, "no 'sentences'"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes(server, name, body, status, words):
    reply = server.post(f"/models/{name}", body)
    assert reply.status == status and words in reply.error, reply.body
