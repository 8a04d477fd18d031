"""A repository and a settings file with every layout and key of release 0.1 go on working."""

import base64
import io
import json
import os
import ssl
import urllib.error
import urllib.request

import graphs
import numpy as np
import onnx
import pytest
from harness import fake_gpus, make_certificate, run
from PIL import Image

SCORES = graphs.model("(float[N,3] x) => (float[N,3] y, float[N,3] z) { y = Neg(x) z = Abs(x) }")
PIXELS = graphs.model("(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Identity(x) }")
MASKED = graphs.model(
    "(float[N,L] x, float[N,L] mask) => (float[N,L] y) { kept = Mul(x, mask) y = Relu(kept) }"
)
IMAGES = {
    "levels": {
        "resize": "none",
        "color_order": "bgr",
        "scale": 0.5,
        "mean": [1, 2, 3],
        "std": 2,
        "layout": "nchw",
        "background": [10, 20, 30],
        "exif_orientation": False,
    },
    "cropped": {
        "resize": "shorter_side",
        "size": 4,
        "max_size": 8,
        "crop": [4, 3],
        "crop_rounding": "down",
        "filter": "nearest",
        "antialias": True,
        "scale": 1,
    },
    "boxed": {"preset": "yolo", "resize": "letterbox", "size": [8, 8], "pad_color": 51},
}
CONFIGS = {
    "ranked": {"classify": {"output": "z", "top_k": 2, "softmax": False}},
    "latest": {"version_policy": {"latest": 2}, "version_labels": {"stable": 1}},
    "every": {"version_policy": "all"},
    "some": {"version_policy": {"specific": [3, 1]}},
    "padded": {
        "batching": {
            "max_size": 4,
            "max_wait_us": 100,
            "adaptive": False,
            "padding": {"mask": "mask", "values": {"x": 0}, "bucket": 8, "trim": {"y": [1]}},
        }
    },
    "tuned": {
        "devices": ["cpu:0"],
        "intra_op_threads": 1,
        "inter_op_threads": 2,
        "memory_limit_bytes": "1M",
        "disabled_passes": "all",
        "precision": "fp32",
    },
    "placed": {
        "devices": ["gpu:0"],
        "placement": {"make_r0": "cpu:0"},
        "gpu_check": False,
        "disabled_passes": ["fuse_epilogues"],
    },
}
TUNED = graphs.mlp(1, 1024, 4)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    for name, image in IMAGES.items():
        graphs.save(root, name, PIXELS, config={"image": image})
    for name in ("latest", "every", "some"):
        for version in (1, 2, 3, 4):
            graphs.save(root, name, graphs.scale(version), version, CONFIGS[name])
    graphs.save(root, "ranked", SCORES, config=CONFIGS["ranked"], labels="abc")
    for name, proto in {"padded": MASKED, "tuned": TUNED, "placed": TUNED}.items():
        graphs.save(root, name, proto, config=CONFIGS[name])

    files = ["flat/model.onnx", "named/net.onnx", "bare.onnx", "zeros/007/any.onnx"]
    for path in [*files, "among/model.onnx", ".hidden/model.onnx", "optimum/1/model.onnx"]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(graphs.scale(2), root / path)
    onnx.save(graphs.scale(9), root / "among/other.onnx")
    (root / "optimum/1/config.json").write_text('{"model_type": "bert", "hidden_size": 8}')
    (root / "optimum/config.pbtxt").write_text('name: "optimum"')
    (root / "linked").symlink_to("flat")
    (root / "scripts").mkdir()
    options = {"save_as_external_data": True, "location": "split.onnx.data", "size_threshold": 0}
    onnx.save(graphs.scale(2), root / "split.onnx", **options)
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, repository):
    return serve_for_module(repository, env=fake_gpus())


def test_every_layout_is_served(server):
    names = ["flat", "named", "bare", "zeros/versions/7", "among", "optimum", "linked", "split"]
    assert [server.predict(name, [[1]]) for name in names] == [[[2]]] * len(names)
    count = len(names) + len(IMAGES) + len(CONFIGS)
    assert f"ready, with {count} of {count} models" in server.log
    assert server.get("/v2/health/ready").status == 200


def test_the_keys_about_versions(server):
    for name, versions in {"latest": "134", "every": "1234", "some": "13"}.items():
        assert sorted(server.get(f"/v2/models/{name}").json()["versions"]) == list(versions)
    assert server.predict("latest/labels/stable", [[1]]) == [[1]]


def test_the_keys_of_classify(server):
    reply = server.post("/v1/models/ranked:classify", {"examples": [{"x": [1, 3, -2]}]})
    assert reply.json() == {"results": [[["b", 3], ["c", 2]]]}


def test_the_keys_of_image(server):
    def tensor(name, pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "png")
        return np.array(server.predict(name, [{"b64": base64.b64encode(file.getvalue()).decode()}]))

    clear = tensor("levels", np.zeros((1, 1, 4), np.uint8))
    assert clear.ravel().tolist() == [7, 4, 1]
    columns = np.broadcast_to(np.arange(6, dtype=np.uint8)[:, None], (4, 6, 3)).copy()
    assert tensor("cropped", columns)[0, 0].tolist() == [[1, 2, 3]] * 4
    boxed = tensor("boxed", np.full((4, 8, 3), 255, np.uint8))
    np.testing.assert_allclose(boxed[0, 0, :, 0], [0.2, 0.2, 1, 1, 1, 1, 0.2, 0.2], atol=1e-6)


def test_the_keys_about_running(server, repository):
    assert server.get("/v2/models/padded/config").json()["max_batch_size"] == 4
    assert server.predict("padded", [{"x": [1, -2, 3], "mask": [1, 1, 0]}]) == [[1, 0, 0]]
    inputs = {"x": np.ones((2, 1), "f")}
    for name in ("tuned", "placed"):
        expected = graphs.reference(TUNED)(inputs)["y"]
        np.testing.assert_allclose(server.infer(name, inputs)["y"], expected, atol=1e-4)
    assert server.try_infer("tuned", {"x": np.ones((100_000, 1), "f")}).status == 413
    assert "Relu" in run("inspect", repository / "tuned").stdout
    report = run("inspect", repository / "placed", env=fake_gpus()).stdout
    assert "gpu:0  make_h0" in report and "cpu:0  make_r0" in report


@pytest.mark.parametrize("where", ["cores", "cpu_devices"])
def test_every_setting(serve, tmp_path, where):
    cert, key = make_certificate(tmp_path)
    (tmp_path / "secret").write_text("sesame\n")
    core = str(min(os.sched_getaffinity(0)))
    settings = {
        "host": "127.0.0.1",
        "port": 8501,
        "url_file": str(tmp_path / "url"),
        "drain_delay_ms": 7,
        where: core if where == "cores" else [{"cores": core}],
        "pin_threads": "never",
        "max_queue_ms": 60_000,
        "max_queue_bytes": "1M",
        "poll_ms": 5,
        "http_threads": 1,
        "max_connections": 50,
        "max_inflight_bytes": "64M",
        "max_body_bytes": "1K",
        "max_tensor_bytes": 64,
        "max_image_pixels": 100,
        "max_json_depth": 16,
        "idle_timeout_s": 100,
        "read_timeout_s": 100,
        "request_timeout_s": 100,
        "api_key_file": str(tmp_path / "secret"),
        "tls_cert_file": str(cert),
        "tls_key_file": str(key),
        "cors_origin": "https://app.example",
        "allow_model_control": True,
        "access_log": True,
        "log_level": "debug",
        "log_format": "json",
    }
    (tmp_path / "inferd.json").write_text(json.dumps(settings))
    graphs.save(tmp_path / "models", "net", graphs.scale(2))
    server = serve(tmp_path / "models", "--config", tmp_path / "inferd.json")
    assert (tmp_path / "url").read_text() == f"https://127.0.0.1:{server.port}\n"
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cert))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)

    def post(path, body, secret="sesame"):
        headers = {"Authorization": f"Bearer {secret}", "Origin": "https://app.example"}
        url = f"https://127.0.0.1:{server.port}{path}"
        try:
            reply = opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers))
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.headers["Access-Control-Allow-Origin"]

    predict = "/v1/models/net:predict"
    assert post(predict, {"instances": [[1]]}) == (200, "https://app.example")
    assert post(predict, {"instances": [[1]]}, "wrong")[0] == 401
    assert post(predict, {"instances": [[1] * 17]})[0] == 413
    assert post(predict, {"instances": [[1]], "note": " " * 1024})[0] == 413
    graphs.save(tmp_path / "models", "net", graphs.scale(3), 2)
    server.wait_for_log("loaded net version 2")
    assert post("/v2/repository/models/net/unload", {})[0] == 200
    server.stop()
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert "debug" in {line["level"] for line in lines}
    assert any(line.get("path") == predict for line in lines)
    assert "cpu:0 has 1 worker" in server.log and "for 7 ms more" in server.log
