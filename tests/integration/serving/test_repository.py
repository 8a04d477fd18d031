"""Layouts, configs and labels, as a server finds them when it starts."""

import json

import graphs
import numpy as np
import onnx
import pytest
from harness import run
from wire import nested_graphs

DOUBLE = graphs.scale(2)
CLASSIFIER = graphs.model("(float[N,3] x) => (float[N,3] y) { y = Identity(x) }")


def statuses(server, name):
    reply = server.get(f"/v1/models/{name}").json()
    return {int(status["version"]): status for status in reply["model_version_status"]}


def served(server, name):
    return sorted(
        v for v, status in statuses(server, name).items() if status["state"] == "AVAILABLE"
    )


def test_every_layout_is_found(serve, tmp_path):
    for version in (1, 2, "010"):
        graphs.save(tmp_path, "versioned", graphs.scale(int(version)), version)
    (tmp_path / "flat").mkdir()
    onnx.save(graphs.scale(3), tmp_path / "flat" / "model.onnx")
    (tmp_path / "own name").mkdir()
    onnx.save(graphs.scale(4), tmp_path / "own name" / "exported.onnx")
    onnx.save(graphs.scale(5), tmp_path / "bare.onnx")
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "export.py").touch()
    graphs.save(tmp_path, ".hidden", DOUBLE)

    server = serve(tmp_path)
    factors = {"versioned": 10, "flat": 3, "own%20name": 4, "bare": 5}
    assert {name: server.predict(name, [[1]])[0][0] for name in factors} == factors
    assert served(server, "versioned") == [10]
    assert "ready, with 4 of 4 models" in server.log

    for path, name in [("versioned/", "versioned"), ("flat", "flat"), ("bare.onnx", "bare")]:
        report = json.loads(run("inspect", "--json", f"{tmp_path}/{path}").stdout)
        assert report["name"] == name
    assert "flat version 1" in run("inspect", ".", cwd=tmp_path / "flat").stdout
    assert "holds 4 models" in run("inspect", tmp_path, status=1).stderr


def test_broken_models_harm_no_other(serve, tmp_path):
    whole = graphs.mlp(8, 8).SerializeToString()
    broken = {
        "empty": b"",
        "cut_off": whole[: len(whole) // 2],
        "nested": nested_graphs(5000),
        "text": b"version https://git-lfs.github.com/spec/v1\n",
        "unknown": graphs.model("(float[N] x) => (float[N] y) { y = Frobnicate(x) }"),
    }
    for name, proto in broken.items():
        graphs.save(tmp_path, name, proto)
    graphs.save(tmp_path, "misconfigured", DOUBLE, config={"batch": {}})
    (tmp_path / "no_file" / "1").mkdir(parents=True)
    graphs.save(tmp_path, "good", DOUBLE)

    server = serve(tmp_path)
    assert server.get("/v2/health/ready").status == 200
    assert server.predict("good", [[1, 2]]) == [[2, 4]]
    for name in [*broken, "misconfigured", "no_file"]:
        reason = statuses(server, name)[1]["status"]["error_message"]
        assert len(reason) > 10 and reason in server.log
        reply = server.post(f"/v1/models/{name}:predict", {"instances": [[1]]})
        assert reply.status == 404 and "failed to load" in reply.error
        assert server.metric("inferd_model_load_failures_total", model=name) == 1


def test_a_server_with_nothing_that_loads_exits_1(tmp_path):
    graphs.save(tmp_path, "net", b"")
    assert "no model in" in run("serve", tmp_path, "--port=0", status=1).stderr
    assert "No such file" in run("serve", tmp_path / "typo", "--port=0", status=1).stderr


@pytest.mark.parametrize(
    ("policy", "versions"),
    [({"latest": 2}, [2, 4]), ("all", [1, 2, 4]), ({"specific": [1, 4]}, [1, 4])],
)
def test_version_policies(serve, tmp_path, policy, versions):
    for version in (1, 2, 4):
        graphs.save(tmp_path, "net", graphs.scale(version), version, {"version_policy": policy})
    graphs.save(tmp_path, "net", b"broken", 5)
    server = serve(tmp_path)
    assert served(server, "net") == versions
    assert server.predict("net", [[1]]) == [[4]]
    for version in (1, 2, 3, 4, 5):
        reply = server.post(f"/v1/models/net/versions/{version}:predict", {"instances": [[1]]})
        assert reply.status == (200 if version in versions else 404)
        assert reply.status == 404 or reply.json() == {"predictions": [[version]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '{\n"batching": {\n  "max_size": 8,\n  "max_wait": 5}}',
            'config.json:4: batching.max_wait: unknown key; the nearest is "max_wait_us"',
        ),
        ('{"precision": "fp32",\n"imgae": {}}', ':2: imgae: unknown key; the nearest is "image"'),
        ('{"batching": {"max_size": "8"}}', "max_size: expected an integer from 1 to 1048576"),
        ('{"devices": ["cpu:0",\n\n"cpu:7"]}', ':3: devices[1]: there is no device "cpu:7"'),
        ('{"devices": ["gpu0"]}', 'GPUs are "gpu:0", "gpu:1"'),
        ('{"devices": ["gpu:0"], "precision": "int8"}', 'precision: "int8" is for CPUs'),
        ('{"precision": "fp16"}', 'precision: "fp16" is for GPUs'),
        ('{"placement": {\n"/a/*": "cpu:7"}}', ':2: placement./a/*: there is no device "cpu:7"'),
        ('{"placement": {"*": "gpu:-1"}}', 'there is no device "gpu:-1"'),
        ('{"placement": ["cpu:0"]}', "placement: expected an object"),
        ('{"inter_op_threads": -1}', "inter_op_threads: expected an integer"),
        ('{"classify": {"output": "z"}}', 'classify.output: expected "y"'),
        ('{"image": {"preset": "imagenet"}}', "config.json:1: image:"),
        ('{"version_policy": {"specific": [3]}}', "none of these versions"),
        ('{"batching": {"padding": {"mask": "x"}}}', 'needs "mask" and "values"'),
        ('{"disabled_passes": ["no_such_pass"]}', "no_such_pass"),
        ('{\n"precision": "fp32",\n}', "config.json:3: not valid JSON"),
        ("[]", "expected an object"),
        ("\n", "config.json is empty"),
        ('{"batching": {"max_size": null}}', "but got null"),
        ('{"batching": {"max_size": 2.5}}', "but got 2.5"),
    ],
)
def test_a_wrong_config_names_its_file_line_and_key(tmp_path, text, message):
    folder = graphs.save(tmp_path, "net", DOUBLE)
    (folder / "config.json").write_text(text)
    assert message in run("inspect", folder, status=1).stderr


def test_set_overrides_the_config(tmp_path):
    folder = graphs.save(tmp_path, "net", DOUBLE, config={"batching": {"max_size": 8}})
    report = run(
        "inspect", folder, "--json", "--set", "batching.max_size=3.0", "--set=precision=fp32"
    )
    assert json.loads(report.stdout)["batching"]["max_size"] == 3
    wrong = run("inspect", folder, "--set", "batchng.max_size=3", status=1)
    assert '--set: batchng: unknown key; the nearest is "batching"' in wrong.stderr


def test_the_memory_limit_refuses_only_large_requests(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(1, 1024), config={"memory_limit_bytes": "1M"})
    server = serve(folder)
    assert server.try_infer("net", {"x": np.ones((1000, 1), "f")}).status == 413
    assert server.infer("net", {"x": np.ones((100, 1), "f")})["y"].shape == (100, 1024)


def test_files_as_editors_save_them_read_as_clean_ones(serve, tmp_path):
    forms = {
        "clean": lambda text: text,
        "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
        "old_mac": lambda text: text.replace("\n", "\r"),
        "untidy": lambda text: text.replace("\n", " \t\n").rstrip(),
    }
    for name, form in forms.items():
        folder = graphs.save(tmp_path, name, CLASSIFIER)
        (folder / "labels.txt").write_bytes(form("tabby, cat\ncafé\n<b>\n").encode())
        (folder / "config.json").write_bytes(
            form('{\n"classify": {"softmax": false}\n}\n').encode()
        )
    server = serve(tmp_path)
    for name in forms:
        reply = server.post(f"/v1/models/{name}:classify", {"examples": [{"x": [3, 2, 1]}]})
        assert reply.json() == {"results": [[["tabby, cat", 3], ["café", 2], ["<b>", 1]]]}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a\nb\nc\n".encode("utf-16"), "UTF-16"),
        ("a\ncafé\nc\n".encode("latin-1"), "labels.txt:2:"),
        (b"label\na\nb\nc\n", "has 4 labels, but the model has only 3 classes"),
        (b"\na\nb\nc\n", "labels.txt:1: the line is blank"),
    ],
)
def test_labels_that_may_not_line_up_are_refused(tmp_path, contents, message):
    folder = graphs.save(tmp_path, "net", CLASSIFIER)
    (folder / "labels.txt").write_bytes(contents)
    assert message in run("inspect", folder, status=1).stderr


@pytest.mark.parametrize(
    ("kind", "image", "warns"),
    [
        ("float", {}, True),
        ("float", {"resize": "exact"}, True),
        ("float", {"scale": 1}, False),
        ("float", {"preset": "yolo"}, False),
        ("uint8", {}, False),
    ],
)
def test_an_image_that_is_not_normalized_gets_a_warning(tmp_path, kind, image, warns):
    proto = graphs.model(f"({kind}[N,3,8,8] x) => ({kind}[N,3,8,8] y) {{ y = Identity(x) }}")
    folder = graphs.save(tmp_path, "net", proto, config={"image": image})
    assert ("levels from 0 to 255" in run("inspect", folder).stdout) == warns
