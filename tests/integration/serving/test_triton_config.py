"""config.pbtxt, under `serve` and under `triton`."""

import json

import graphs
import numpy as np
import onnx
import pytest
from harness import encode_infer, fake_gpus, in_parallel, run, wait_for
from peers import TRITON, factor, save, served
from PIL import Image
from text_models import TEXTS, WIDTH, write_embedder

ROWS = graphs.model("(float[N,3] x) => (float[N,3] y) { y = Identity(x) }")
TWO = graphs.model("(float[N,3] x) => (float[N,3] a, float[N,3] b) { a = Identity(x) b = Neg(x) }")
X = np.float32([[1, 3, 2]])


@pytest.fixture(params=["serve", "triton"])
def start(request, serve, tmp_path):
    def either(*flags, **options):
        if request.param == "serve":
            return serve(tmp_path, *flags, **options)
        return serve(None, *TRITON, f"--model-repository={tmp_path}", *flags, **options)

    return either


def config_of(server, name):
    return server.get(f"/v2/models/{name}/config").json()


def classes(server, model, output, x=X, count=2):
    body = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}],
        "outputs": [{"name": output, "parameters": {"classification": count}}],
    }
    return server.post(f"/v2/models/{model}/infer", body).outputs()[output].tolist()


def test_the_model_is_the_one_that_triton_would_serve(start, tmp_path):
    policies = {
        "pinned": ("version_policy: { specific: { versions: [1, 2, 9] } }", [1, 2]),
        "latest": ("version_policy { latest { num_versions: 2 } }", [2, 3]),
        "all": ("version_policy: { all { } }", [1, 2, 3]),
        "usual": ("", [3]),
    }
    for name, (text, _) in policies.items():
        save(tmp_path, name, text, versions=(1, 2, 3, "04"))
    folder = save(tmp_path, "named", 'default_model_filename: "small.bin"')
    (folder / "1/small.bin").write_bytes(graphs.scale(7).SerializeToString())
    inner = save(tmp_path, "folder", "") / "2/model.onnx"
    inner.mkdir(parents=True)
    wide = graphs.model("(float[N,1] x) => (float[N,1] y) { y = Mul(x, k) }", k=np.float32([8]))
    onnx.save(wide, inner / "model.onnx", save_as_external_data=True, size_threshold=0)

    server = start()
    assert {name: served(server, name) for name in policies} == {
        name: versions for name, (_, versions) in policies.items()
    }
    assert [factor(server, name) for name in ("pinned", "named", "folder")] == [2, 7, 8]
    assert "pinned/config.pbtxt:1: version_policy: version 9 has no folder" in server.log
    assert "usual/04 is skipped" in server.log
    assert "named/1/model.onnx" not in server.log and "folder/2" not in server.log


def test_our_keys_win(start, tmp_path):
    text = """max_batch_size: 4  version_policy { specific { versions: 1 } }
        dynamic_batching { max_queue_delay_microseconds: 70 }
        instance_group { kind: KIND_GPU }"""
    folder = save(tmp_path, "net", text, versions=(1, 2, 3))
    ours = {"version_policy": {"latest": 1}, "batching": {"max_size": 9}, "devices": ["cpu:0"]}
    (folder / "config.json").write_text(json.dumps(ours))
    server = start()
    config = config_of(server, "net")
    assert served(server, "net") == [3] and "version_policy" not in config
    assert config["max_batch_size"] == 9
    assert config["dynamic_batching"] == {"max_queue_delay_microseconds": 70}


def test_reshapes_and_labels(start, tmp_path):
    """As in densenet_onnx, of Triton's quick start."""
    whole = graphs.model(
        "(float[1,3,2] x) => (float[1,3,1,1] y) { s = ReduceSum(x, last) y = Unsqueeze(s, last) }",
        last=np.int64([2]),
    )
    text = """platform: "onnxruntime_onnx"  max_batch_size: 0
        input [{name: "x" data_type: TYPE_FP32 dims: [3, 2] reshape { shape: [1, 3, 2] }}]
        output [{name: "y" data_type: TYPE_FP32 dims: [3] reshape { shape: [1, 3, 1, 1] }
                 label_filename: "names.txt"}]"""
    (save(tmp_path, "whole", text, whole) / "names.txt").write_text("a\r\nb\r\nc\r\n")
    text = """max_batch_size: 2
        input { name: "x" data_type: TYPE_INT64 dims: 1 reshape: { shape: [ ] } }
        output { name: "y" data_type: TYPE_INT64 dims: 1 reshape: { shape: [ ] } }"""
    save(tmp_path, "rows", text, graphs.model("(int64[N] x) => (int64[N] y) { y = Neg(x) }"))
    text = """max_batch_size: 8
        output { name: "a" dims: 3 label_filename: "few.txt" }
        output { name: "b" dims: 3 label_filename: "many.txt" }"""
    folder = save(tmp_path, "two", text, TWO)
    (folder / "few.txt").write_text("p\nq\n")
    (folder / "many.txt").write_text("k\nl\nm\nn\n")
    server = start()

    x = np.float32([[1, 0], [2, 3], [1, 1]])
    assert server.infer("whole", {"x": x})["y"].tolist() == [1, 5, 2]
    assert classes(server, "whole", "y", x) == [b"5.000000:1:b", b"2.000000:2:c"]
    assert "config.pbtxt says [3,2]" in server.try_infer("whole", {"x": x.T}).error
    metadata = server.get("/v2/models/whole").json()
    assert [metadata[side][0]["shape"] for side in ("inputs", "outputs")] == [[3, 2], [3]]
    config = config_of(server, "whole")
    assert (config["platform"], config["max_batch_size"]) == ("onnxruntime_onnx", 0)
    assert config["output"][0]["reshape"] == {"shape": [1, 3, 1, 1]}

    above_the_most = np.int64([[1], [2], [3], [4], [5]])
    assert server.infer("rows", {"x": above_the_most})["y"].tolist() == (-above_the_most).tolist()
    assert server.get("/v2/models/rows").json()["inputs"][0]["shape"] == [-1, 1]

    assert classes(server, "two", "a") == [[b"3.000000:1:q", b"2.000000:2"]]
    assert classes(server, "two", "b") == [[b"-1.000000:0:k", b"-2.000000:2:m"]]


def test_classes_of_a_model_with_no_batches_are_ranked_whole(start, tmp_path):
    save(tmp_path, "net", 'max_batch_size: 0 output { name: "y" dims: [-1, 3] }', ROWS)
    server = start()
    assert classes(server, "net", "y") == [b"3.000000:1", b"2.000000:2"]
    assert config_of(server, "net")["output"][0]["dims"] == [-1, 3]


def test_triton_shows_only_the_outputs_that_are_listed(serve, tmp_path):
    save(tmp_path, "net", 'max_batch_size: 4 output { name: "b" dims: 3 }', TWO)
    theirs = serve(None, *TRITON, f"--model-repository={tmp_path}")
    assert {k: v.tolist() for k, v in theirs.infer("net", {"x": X}).items()} == {
        "b": [[-1, -3, -2]]
    }
    assert list(serve(tmp_path).infer("net", {"x": X})) == ["a", "b"]


def test_an_output_that_is_not_listed_changes_no_vector(serve, tmp_path):
    folder = write_embedder(tmp_path / "net").folder
    net = f"""(int64[N,L] input_ids, int64[N,L] attention_mask)
        => (float[N,L,{WIDTH}] other, float[N,L,{WIDTH}] last_hidden_state) {{
        ids = Cast<to=1>(input_ids)  column = Unsqueeze(ids, last)  angles = Mul(column, w)
        other = Cos(angles)  last_hidden_state = Sin(angles) }}"""
    weights = {"last": np.int64([2]), "w": np.arange(WIDTH, dtype="f") / 100}
    onnx.save(graphs.model(net, **weights), folder / "model.onnx")
    ours = serve(tmp_path, "--poll-ms=0")
    (folder / "config.pbtxt").write_text('output { name: "last_hidden_state" }')
    theirs = serve(None, *TRITON, f"--model-repository={tmp_path}")
    vectors = [server.post("/embed", {"inputs": TEXTS}).json() for server in (ours, theirs)]
    np.testing.assert_allclose(*vectors, atol=1e-5)


def test_an_image_for_a_reshaped_input(tmp_path):
    net = graphs.model("(float[1,3,4,4] x) => (float[1,3,1,1] y) { y = GlobalAveragePool(x) }")
    text = """input { name: "x" dims: [3, 4, 4] reshape { shape: [1, 3, 4, 4] } }
        output { name: "y" dims: 3 reshape { shape: [1, 3, 1, 1] } label_filename: "names.txt" }"""
    folder = save(tmp_path, "net", text, net)
    (folder / "names.txt").write_text("one\ntwo\nthree\n")
    Image.new("RGB", (9, 9), (0, 1, 0)).save(tmp_path / "image.png")
    words = [folder, tmp_path / "image.png", "--set", "image.scale=1"]
    classes = run("predict", *words, "--verb", "classify").stdout
    assert classes.index("two") < classes.index("one")
    run("bench", *words, "--requests", 1)


def test_batching_and_the_queue_policy(start, tmp_path):
    def slow(name, words):
        block = f"max_queue_delay_microseconds: 10000000 {words}"
        save(tmp_path, name, f"max_batch_size: 8 dynamic_batching {{ {block} }}")

    slow("preferred", "preferred_batch_size: [4, 3]")
    slow("late", "default_queue_policy { default_timeout_microseconds: 30000 }")
    slow("short", "default_queue_policy { max_queue_size: 1 }")
    server = start()

    in_parallel(lambda _: factor(server, "preferred"), range(3))
    (statistics,) = server.get("/v2/models/preferred/stats").json()["model_stats"]
    assert (statistics["execution_count"], statistics["inference_count"]) == (1, 3)
    assert statistics["inference_stats"]["queue"]["ns"] < 10**10

    reply = server.try_infer("late", {"x": X})
    assert reply.status == 503 and "Request timeout expired" in reply.error

    waiting = server.connect()
    waiting.request("POST", "/v1/models/short:predict", '{"instances": [[1]]}')
    wait_for(lambda: server.metric("inferd_queue_depth", model="short"))
    reply = server.try_infer("short", {"x": X})
    assert reply.status == 503 and "Exceeds maximum queue size" in reply.error
    waiting.close()


def test_a_request_with_no_priority_has_the_default(start, tmp_path):
    """Two rows run at once, unless a lone row is ahead of them and waits for another."""
    block = "max_queue_delay_microseconds: 10000000 priority_levels: 3 default_priority_level: 2"
    save(tmp_path, "net", f"max_batch_size: 2 dynamic_batching {{ {block} }}")
    server = start()
    for waiting, coming in [({"priority": 3}, {}), ({}, {"priority": 1})]:
        connection = server.connect()
        connection.request("POST", "/v2/models/net/infer", *encode_infer({"x": X[:, :1]}, waiting))
        wait_for(lambda: server.metric("inferd_queue_depth", model="net") == 1)
        server.infer("net", {"x": np.ones((2, 3), "f")}, coming)
        assert server.metric("inferd_queue_depth", model="net") == 1
        connection.close()
        wait_for(lambda: server.metric("inferd_queue_depth", model="net") == 0)


def test_warm_up_samples_are_planned_before_the_first_request(start, tmp_path):
    text = """max_batch_size: 16
        model_warmup [
          { name: "zeros" batch_size: 7
            inputs { key: "x" value { data_type: TYPE_FP32 dims: [13] zero_data: true } } },
          { name: "file" batch_size: 5 count: 1000000
            inputs { key: "x" value { data_type: TYPE_FP32 dims: 3 input_data_file: "x.bin" } } }
        ]"""
    folder = save(tmp_path, "net", text)
    (folder / "warmup").mkdir()
    (folder / "warmup/x.bin").write_bytes(X.tobytes())
    server = start()
    misses = server.metric("inferd_plan_cache_misses_total")
    for shape in [(7, 13), (5, 3)]:
        server.infer("net", {"x": np.ones(shape, "f")})
    assert server.metric("inferd_plan_cache_misses_total") == misses
    assert "warning" not in server.log.lower()


def test_keys_with_no_effect_are_named_and_parameters_are_shown(start, tmp_path):
    text = """response_cache { enable: true }
        optimization { graph { level: 1 } execution_accelerators { gpu_execution_accelerator [
            { name: "tensorrt" parameters { key: "precision_mode" value: "FP16" } } ] } }
        instance_group [ { count: 2 kind: KIND_CPU } ]
        dynamic_batching { preserve_ordering: true }
        model_transaction_policy { decoupled: false }
        parameters { key: "metadata" value { string_value: "{'names': {0: 'é'}}" } }
        parameters { key: "intra_op_thread_count" value { string_value: "1" } }
        parameters { key: "enable_mem_arena" value { string_value: "0" } }
        name: "other" """
    save(tmp_path, "net", text)
    server = start()
    idle = [line.split("config.pbtxt:")[1] for line in server.log.splitlines() if "pbtxt" in line]
    assert [line.split(" has no effect: ")[0] for line in idle] == [
        "1: response_cache",
        "2: optimization.graph",
        "2: optimization.execution_accelerators",
        "4: instance_group[0].count",
        "5: dynamic_batching.preserve_ordering",
        "9: parameters.enable_mem_arena",
        "10: name",
    ]
    config = config_of(server, "net")
    assert config["parameters"]["metadata"] == {"string_value": "{'names': {0: 'é'}}"}
    assert config["instance_group"] == [{"count": 2, "kind": "KIND_CPU"}]


def test_instance_groups_choose_the_devices(start, tmp_path):
    groups = {
        "second": ("{ kind: KIND_GPU gpus: [1] }", ["gpu:1"]),
        "every": ("{ kind: KIND_GPU }", ["gpu:0", "gpu:1"]),
        "both": ("{ gpus: 0 }, { kind: KIND_CPU }", ["cpu:0", "gpu:0"]),
        "absent": ("{ kind: KIND_AUTO gpus: 5 }", ["cpu:0"]),
    }
    for name, (text, _) in groups.items():
        save(tmp_path, name, f"instance_group [ {text} ]")
        report = run("inspect", tmp_path / name, "--json", env=fake_gpus()).stdout
        assert sorted(json.loads(report)["devices"]) == groups[name][1]
    assert factor(start(env=fake_gpus()), "second") == 1


# Triton refuses each of these, or would answer otherwise. A release that did not read them served.
FAULTS = {
    "gpu": ("\ninstance_group { kind: KIND_GPU }", ":2: instance_group[0].kind: KIND_GPU needs a"),
    "syntax": ('name: "syntax"\ninput [ { name: "x" ', ":2: input[0]: the block has no closing }"),
    "typo": ("\n\nmax_batchsize: 4", ":3: max_batchsize: unknown key"),
    "name": ('input { name: "X" dims: 3 }', ":1: input[0].name: "),
    "type": ('input { name: "x"\ndata_type: TYPE_INT32 }', ":2: input[0].data_type: 'x' is FP32"),
    "dims": ('max_batch_size: 2 input { name: "x" dims: [1, 3] }', "that makes [?,1,3] with the"),
    "count": ('input { name: "x" dims: 7 reshape { shape: [2, 3] } }', "[2,3] cannot have the"),
    "labels": ('output { name: "y" label_filename: "no.txt" }', ":1: output[0].label_filename: "),
    "sequence": ("sequence_batching { }", ":1: sequence_batching: inferd keeps no state"),
    "python": ('backend: "python" default_model_filename: "a.py"', 'has no backend "python"'),
    "sample": ('model_warmup { inputs { key: "x" value { dims: [1, 4] } } }', "model_warmup[0]: "),
}


def test_what_triton_refuses_is_a_warning_under_serve(serve, tmp_path):
    for name, (text, _) in FAULTS.items():
        save(tmp_path, name, text, ROWS)
    no_gpu = {"INFERD_GPU_MODULE": str(tmp_path / "absent.so")}
    ours = serve(tmp_path, env=no_gpu)
    flags = [*TRITON, f"--model-repository={tmp_path}"]
    theirs = serve(None, *flags, "--exit-on-error=false", env=no_gpu)
    for name, (_, words) in FAULTS.items():
        assert ours.infer(name, {"x": X})["y"].tolist() == X.tolist()
        for text in (ours.log, theirs.try_infer(name, {"x": X}).error):
            assert any(f"/{name}/config.pbtxt" in s and words in s for s in text.splitlines()), text
    assert theirs.get("/v2/health/ready").status == 503
    assert "give --exit-on-error=false" in run(*flags, env=no_gpu, status=1).stderr


PIN = "version_policy { specific { versions: %s } }"

# Each of these leaves nothing to serve. Version 1 is no model, and nor is any junk.onnx.
DEAD_ENDS = {
    "version": (PIN % 5, ":1: version_policy: version 5 has no folder"),
    "negative": (PIN % -1, ":1: version_policy"),
    "none": ("version_policy { specific { } }", ":1: version_policy"),
    "corrupt": (PIN % 1, "1/model.onnx"),
    "file": ('\ndefault_model_filename: "int8.onnx"', ":2: default_model_filename: there is no"),
    "junk": ('default_model_filename: "junk.onnx"', "3/junk.onnx"),
    "broken": ((PIN % 2)[:-1], ":1: version_policy: the block has no closing }"),
    "binary": ("\0\1", "config.pbtxt"),
    "steps": ('ensemble_scheduling { step { model_name: "a" } }', "a pipeline has no weights"),
    "signature": ('parameters { key: "TF_SIGNATURE_DEF" value { string_value: "a" } }', ":1: "),
}


def status_of(server, name):
    return server.get(f"/v1/models/{name}").json()["model_version_status"][0]["status"]


def test_only_under_triton_does_the_file_stop_a_model(serve, tmp_path):
    for name, (text, _) in DEAD_ENDS.items():
        folder = save(tmp_path, name, text, versions=(2, 3))
        graphs.save(tmp_path, name, b"junk", 1)
        (folder / "3/junk.onnx").write_text("junk")
    ours = serve(tmp_path)
    theirs = serve(None, *TRITON, f"--model-repository={tmp_path}", "--exit-on-error=false")
    for name, (_, words) in DEAD_ENDS.items():
        assert (served(ours, name), factor(ours, name), served(theirs, name)) == ([3], 3, [])
        status = status_of(ours, name)
        assert status["error_code"] == "OK" and words in status["error_message"]
        assert "without its config.pbtxt" in status["error_message"]
        assert f"{name}: {status['error_message']}" in ours.log
        assert ours.metric("inferd_model_load_failures_total", model=name) == 0
    assert "cannot load" not in ours.log and "cannot apply" not in ours.log
    report = run("inspect", tmp_path / "version")
    assert "without its config.pbtxt" in report.stdout + report.stderr


def test_other_ways_in_which_the_file_might_hide_a_model(serve, tmp_path):
    named = save(tmp_path, "named", 'default_model_filename: "old.onnx"', versions=(1, 2))
    (named / "1/model.onnx").rename(named / "1/old.onnx")
    zero = save(tmp_path, "zero", "", versions=(1, "02"))
    (zero / "config.json").write_text('{"version_policy": {"specific": [2]}}')
    graphs.save(tmp_path, "folder", graphs.scale(2)).joinpath("config.pbtxt").mkdir()
    huge = 'model_warmup { inputs { key: "x" value { dims: [100000, 100000] } } }'
    save(tmp_path, "huge", huge + PIN % 2, versions=(2, 3))
    (tmp_path / "config.pbtxt").write_text("# ensemble_scheduling")
    server = serve(tmp_path)
    assert [factor(server, name) for name in ("named", "zero", "folder", "huge")] == [2] * 4


def test_a_model_that_does_without_the_file_is_still_followed(serve, tmp_path):
    folder = save(tmp_path, "net", 'default_model_filename: "absent.onnx"', versions=(1, 2))
    server = serve(tmp_path, "--poll-ms", 20)
    graphs.save(tmp_path, "net", graphs.scale(3), 3)
    wait_for(lambda: served(server, "net") == [3])
    graphs.save(tmp_path, "net", graphs.scale(4), 3)
    wait_for(lambda: factor(server, "net") == 4)
    assert "absent.onnx" in status_of(server, "net")["error_message"]
    (folder / "config.pbtxt").write_text(PIN % 1)
    wait_for(lambda: served(server, "net") == [1])
    assert status_of(server, "net")["error_message"] == ""


def test_a_file_that_is_half_written_moves_no_model(start, tmp_path):
    text = "max_batch_size: 4\n" + PIN % 1
    file = save(tmp_path, "net", text, versions=(1, 2)) / "config.pbtxt"
    server = start("--poll-ms=20")
    for part, words in [
        ("", "is empty"),
        (text[:-1], "no closing"),
        (PIN % 7, "has no folder"),
        (text[:18], "has lost its version_policy"),
    ]:
        file.write_text(part)
        wait_for(lambda words=words: words in status_of(server, "net")["error_message"])
        assert served(server, "net") == [1]
    wait_for(lambda: served(server, "net") == [2])


def test_changes_are_followed(serve, tmp_path):
    ports = 'max_batch_size: 4 output { name: "y" dims: 3 label_filename: "names.txt" }\n'
    folder = save(tmp_path, "net", ports, ROWS, versions=(1, 2))
    (folder / "names.txt").write_text("a\nb\nc\n")
    server = serve(tmp_path, "--poll-ms", 20)
    (folder / "names.txt").write_text("d\ne\nf\n")
    wait_for(lambda: classes(server, "net", "y", count=1) == [[b"3.000000:1:e"]])

    (folder / "config.pbtxt").write_text(ports[:40])
    server.wait_for_log("cannot apply the config of net: .*config.pbtxt:1")
    assert classes(server, "net", "y", count=1) == [[b"3.000000:1:e"]]

    (folder / "config.pbtxt").write_text(ports + "version_policy { specific { versions: 1 } }")
    wait_for(lambda: served(server, "net") == [1])


ENSEMBLE = """platform: "ensemble"
max_batch_size: 8
input [ { name: "x" data_type: TYPE_FP32 dims: [ 3 ] } ]
output [ { name: "out" data_type: TYPE_FP32 dims: [ 3 ] } ]
ensemble_scheduling {
  step [
    { model_name: "last" model_version: -1
      input_map { key: "x" value: "between" } output_map { key: "y" value: "out" } },
    { model_name: "%s" model_version: 2
      input_map { key: "x" value: "x" } output_map { key: "y" value: "between" } }
  ]
}"""


def test_an_ensemble(start, tmp_path):
    save(tmp_path, "first", "version_policy { all {} }", versions=(2, 3))
    text = 'max_batch_size: 8 output { name: "y" dims: 3 label_filename: "names.txt" }'
    (save(tmp_path, "last", text, versions=(5,)) / "names.txt").write_text("a\nb\nc\n")
    for name in ("both", "unversioned"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.pbtxt").write_text(ENSEMBLE % "first")
    (tmp_path / "both/1").mkdir()
    server = start()
    for name in ("both", "unversioned"):
        assert server.infer(name, {"x": X})["out"].tolist() == (10 * X).tolist()
    assert classes(server, "both", "out", count=1) == [[b"30.000000:1:b"]]
    config = config_of(server, "both")
    assert (config["platform"], config["max_batch_size"]) == ("ensemble", 8)
    steps = config["ensemble_scheduling"]["step"]
    assert [(s["model_name"], s["model_version"]) for s in steps] == [("first", 2), ("last", -1)]


def test_an_ensembles_faults_name_their_line(tmp_path):
    (tmp_path / "both").mkdir()
    (tmp_path / "both/config.pbtxt").write_text(ENSEMBLE % "")
    assert "config.pbtxt:9: " in run("inspect", tmp_path / "both", status=1).stderr
