"""A second format, and several signatures: the example of docs/contributing.md, as it is there."""

import graphs
import numpy as np
import pytest
from harness import INFERD, fake_gpus, in_parallel, wait_for

PROGRAM = f"{INFERD}-scale"
LINES = "twice 2\nhalf 0.5\n"


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for path, text in {
        "loose.scale": LINES,
        "m/1/model.scale": LINES,
        "broken/1/model.scale": "twice 2\ntwice 3\n",
        "empty/1/model.scale": "",
        "both/1/model.scale": LINES,
        "two/1/a.scale": LINES,
        "two/1/b.scale": LINES,
    }.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    for name in ("onnx", "both"):
        graphs.save(root, name, graphs.scale(3))
    return serve_for_module(root, program=PROGRAM)


def ask(server, signature, model="m", verb="predict"):
    body = {"instances": [8, 2], "signature_name": signature}
    return server.post(f"/v1/models/{model}:{verb}", body)


@pytest.mark.parametrize("model", ["m", "loose"])
@pytest.mark.parametrize(
    ("signature", "expected"),
    [("twice", [16, 4]), ("half", [4, 1]), ("", [16, 4])],
)
def test_the_body_picks_a_signature(server, model, signature, expected):
    assert ask(server, signature, model).json() == {"predictions": expected}


def test_a_name_after_a_large_tensor(server):
    body = {"instances": [8] * 100_000, "signature_name": "half"}
    assert server.post("/v1/models/m:predict", body).json() == {"predictions": [4] * 100_000}


def test_other_verbs(server):
    assert ask(server, "half", verb="regress").json() == {"results": [4, 1]}


def test_signatures_are_never_merged(server):
    names = ["twice", "half"] * 8
    replies = in_parallel(lambda name: ask(server, name).json()["predictions"], names)
    assert replies == [[16, 4], [4, 1]] * 8


def test_an_unknown_signature(server):
    reply = ask(server, "third")
    assert reply.status == 400 and all(name in reply.error for name in ("third", "twice", "half"))


def test_descriptions(server):
    metadata = server.get("/v1/models/m/metadata").json()["metadata"]
    assert list(metadata["signature_def"]["signature_def"]) == ["twice", "half"]
    for model, platform in [("m", "scale"), ("onnx", "onnx_onnxv1")]:
        assert server.get(f"/v2/models/{model}").json()["platform"] == platform
        assert server.get(f"/v2/models/{model}/config").json()["platform"] == platform


def test_v2_has_the_default(server):
    assert server.infer("m", {"x": np.float32([8])})["y"].tolist() == [16]


def test_a_new_format_does_not_take_a_version_from_its_model_onnx(server):
    assert server.predict("both", [[1]]) == [[3]]
    assert "both/1/model.scale is skipped" in server.log


@pytest.mark.parametrize(
    ("model", "cause"), [("broken", "line 2"), ("empty", "no signature"), ("two", "2 models")]
)
def test_failed_loads(server, model, cause):
    assert cause in server.get(f"/v1/models/{model}").body.decode()


def test_a_gpu_is_checked_against_the_same_signature(serve, tmp_path):
    (tmp_path / "m.scale").write_text(LINES)
    flags = ["--set", 'devices=["gpu:0"]']
    server = serve(tmp_path / "m.scale", *flags, program=PROGRAM, env=fake_gpus())
    assert ask(server, "half").json() == {"predictions": [4, 1]}


def test_a_reload_changes_the_signatures(serve, tmp_path):
    (tmp_path / "m.scale").write_text(LINES)
    server = serve(tmp_path, "--poll-ms", 20, program=PROGRAM)
    (tmp_path / "m.scale").write_text("twice 2\nquarter 0.25\n")
    wait_for(lambda: ask(server, "quarter").json() == {"predictions": [2, 0.5]})
    assert ask(server, "half").status == 400
