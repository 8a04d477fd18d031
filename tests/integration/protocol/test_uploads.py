"""The forms in which an image may arrive, and `inferd predict`."""

import base64
import io
import json
import struct

import numpy as np
import pytest
from graphs import model, save
from harness import HEADER_LENGTH, run
from PIL import Image


def encode(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


PIXELS = np.random.default_rng(0).integers(0, 256, (2, 9, 12, 3), np.uint8)
FIRST, SECOND = map(encode, PIXELS)
AS_CURL_SENDS = {"Content-Type": "application/x-www-form-urlencoded"}
RED = encode(np.full((4, 4, 3), [255, 0, 0], np.uint8))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "echo", model("(uint8[N,H,W,3] x) => (uint8[N,H,W,3] y) { y = Identity(x) }"))
    two = "(uint8[N,9,12,3] a, uint8[N,9,12,3] b) => (uint8[N,9,12,3] y) { y = Sub(a, b) }"
    save(root, "two", model(two))
    save(root, "lone", model("(uint8[9,12,3] x) => (uint8[9,12,3] y) { y = Identity(x) }"))
    mean = model(
        "(float[N,3,8,8] x) => (float[N,3] y) { y = ReduceMean<axes=[2,3],keepdims=0>(x) }"
    )
    save(root, "raw", mean)
    config = {"image": {"resize": "letterbox", "scale": 1 / 255}}
    save(root, "colour", mean, config=config, labels=["red", "green", "blue"])
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    return serve_for_module(models)


def b64(file):
    return base64.b64encode(file).decode()


def form(*parts):
    body = b"".join(
        b"--edge\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % (names.encode(), content)
        for names, content in parts
    )
    return body + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


def predictions(server, *request, name="echo"):
    reply = server.post(f"/v1/models/{name}:predict", *request)
    assert reply.status == 200, reply.body
    return np.array(next(iter(reply.json().values())))


@pytest.mark.parametrize("kind", [None, "image/jpeg", "application/json", "multipart/form-data"])
def test_the_bytes_of_a_raw_body_decide(server, kind):
    headers = {"Content-Type": kind} if kind else {}
    assert np.array_equal(predictions(server, FIRST, headers), PIXELS[:1])


def test_an_input_with_no_batch_axis_gives_one_prediction(server):
    assert np.array_equal(predictions(server, FIRST, name="lone"), PIXELS[:1])


def test_base64_in_every_place(server):
    files = [{"b64": b64(FIRST)}, {"b64": b64(SECOND)}]
    for body in (
        {"instances": files},
        {"instances": [{"x": file} for file in files]},
        {"instances": [[file] for file in files]},
        {"inputs": files},
        {"inputs": {"x": files}},
        {"examples": [{"x": file} for file in files]},
    ):
        assert np.array_equal(predictions(server, body), PIXELS)
    assert np.array_equal(predictions(server, files[0]), PIXELS[:1])


def test_base64_in_every_spelling(server):
    plain = b64(FIRST)
    assert "/" in plain and "+" in plain
    for text in (
        json.dumps(base64.encodebytes(FIRST).decode()),
        '"' + base64.encodebytes(FIRST).decode().replace("\n", "\r\n") + '"',
        json.dumps(base64.urlsafe_b64encode(FIRST).decode().rstrip("=")),
        json.dumps("data:image/jpeg;base64," + plain),
        json.dumps(plain).replace("/", "\\/").replace("+", "\\u002B"),
    ):
        assert np.array_equal(
            predictions(server, f'{{"instances":[{{"b64":{text}}}]}}'), PIXELS[:1]
        )


def test_base64_as_the_body(server):
    for body in (base64.encodebytes(FIRST), f"\ufeffdata:image/png;base64,{b64(FIRST)}\r\n"):
        assert np.array_equal(predictions(server, body), PIXELS[:1])


def test_multipart_files_are_rows(server):
    request = form(
        ('name="image"; filename="1.png"', FIRST),
        ('name="empty"; filename=""', b""),
        ("name=image", SECOND),
        ('name="submit"', b"Send"),
    )
    assert np.array_equal(predictions(server, *request), PIXELS)


def test_each_input_takes_the_files_of_its_name(server):
    difference = PIXELS[:1] - PIXELS[1:]
    request = form(("name=b", SECOND), ("name=a", FIRST))
    assert np.array_equal(predictions(server, *request, name="two"), difference)
    body = {"instances": [{"a": {"b64": b64(FIRST)}, "b": PIXELS[1].tolist()}]}
    assert np.array_equal(predictions(server, body, name="two"), difference)


def test_bytes_on_v2(server):
    def infer(count, binary=None, **more):
        given = {"name": "x", "datatype": "BYTES", "shape": [count], **more}
        head = json.dumps({"inputs": [given]}).encode()
        headers = {HEADER_LENGTH: str(len(head))} if binary else {}
        return server.post("/v2/models/echo/infer", head + (binary or b""), headers)

    both = b"".join(struct.pack("<I", len(file)) + file for file in (FIRST, SECOND))
    for size in (len(both), len(both) - 8):
        reply = infer(2, both, parameters={"binary_data_size": size})
        assert np.array_equal(reply.outputs()["y"], PIXELS)
    assert np.array_equal(infer(2, data=[b64(FIRST), b64(SECOND)]).outputs()["y"], PIXELS)
    assert np.array_equal(infer(1, FIRST).outputs()["y"], PIXELS[:1])
    for headers in ({}, {HEADER_LENGTH: "0"}):
        reply = server.post("/v2/models/echo/infer", FIRST, headers)
        assert np.array_equal(reply.outputs()["y"], PIXELS[:1])
    assert "ends within file 2 of 2" in infer(2, both[:-1]).error
    assert "file 1 of 9000 is empty" in infer(9000, bytes(36000)).error
    assert "holds no image" in infer(0, data=[]).error


def test_preprocess_maps_back_and_can_be_posted_again(server):
    wide = encode(np.full((8, 16, 3), 255, np.uint8))
    reply = server.post("/v1/models/colour:preprocess", wide).json()
    placement = {"input": "x", "width": 16, "height": 8, "scale": [0.5, 0.5], "offset": [0, 2]}
    assert reply["images"] == [placement]
    np.testing.assert_allclose(np.array(reply["inputs"]["x"])[:, :, 2:6], np.ones((1, 3, 4, 8)))
    again = predictions(server, reply, name="colour")
    assert np.array_equal(again, predictions(server, wide, name="colour"))


@pytest.mark.parametrize(
    ("name", "request_", "status", "words"),
    [
        ("echo", [FIRST[:-60]], 400, "PNG"),
        ("echo", [FIRST.replace(b"\n", b""), AS_CURL_SENDS], 400, "--data-binary"),
        ("echo", [encode(PIXELS[0], "GIF")], 415, "GIF"),
        ("echo", [{"instances": [{"b64": b64(encode(PIXELS[0], "TIFF"))}]}], 415, "TIFF"),
        (
            "echo",
            [{"inputs": [{"b64": b64(FIRST)}, {"b64": b64(SECOND[:-60])}]}],
            400,
            "image 2 of 2",
        ),
        ("echo", [{"inputs": [{"b64": b64(FIRST)}, {"b64": b64(RED)}]}], 400, "separate requests"),
        ("echo", [{"inputs": [{"b64": b64(FIRST)}, 1]}], 400, "must be an image in base64"),
        ("echo", [{"inputs": [{"b64": str(base64.b64encode(FIRST))}]}], 400, ".decode()"),
        ("echo", [{"instances": [b64(FIRST)]}], 400, '{"b64":'),
        ("echo", form(("name=image", b"photo.png")), 400, "-F image=@FILE"),
        ("echo", [form(("name=x", FIRST))[0][:-20], form()[1]], 400, "ends before"),
        ("two", [FIRST], 400, "give each by its name"),
        ("raw", [RED], 400, '"image"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_is_explained(server, name, request_, status, words):
    reply = server.post(f"/v1/models/{name}:predict", *request_)
    assert reply.status == status and words in reply.error, reply.body


def test_predict_gives_the_answers_of_the_server(server, models, tmp_path):
    x = np.zeros((1, 3, 8, 8)).tolist()
    v2 = {"inputs": [{"data": x, "name": "x", "datatype": "FP32", "shape": [1, 3, 8, 8]}]}
    requests = {
        "/v1/models/colour:classify": RED,
        "/v1/models/colour:predict": json.dumps({"inputs": x}).encode("utf-8-sig"),
        "/v2/models/colour/infer": json.dumps(v2).encode(),
    }
    files = [tmp_path / str(i) for i in range(len(requests))]
    for file, body in zip(files, requests.values(), strict=True):
        file.write_bytes(body)
    expected = "".join(server.post(*request).body.decode() for request in requests.items())
    assert run("predict", models / "colour", *files, "--json").stdout == expected

    table = run("predict", models / "colour", files[0]).stdout.splitlines()
    assert table[:2] == [str(files[0]), f"  {np.e / (np.e + 2):.4f}  red"]
    flags = ["--verb", "predict", "--set", "image.scale=2"]
    reply = json.loads(run("predict", models / "raw", files[0], *flags).stdout)
    assert reply == {"predictions": [[510, 0, 0]]}


def test_predict_names_the_file_that_fails(models, tmp_path):
    (tmp_path / "bad.json").write_text('{"instances": [[1]]}')
    stderr = run("predict", models / "colour", tmp_path / "bad.json", status=1).stderr
    assert "bad.json: input 'x' must be" in stderr and stderr.count("\n") == 1
    assert "gone.png" in run("predict", models / "colour", tmp_path / "gone.png", status=1).stderr
    run("predict", models / "colour", status=2)
