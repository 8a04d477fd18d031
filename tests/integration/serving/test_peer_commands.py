"""`inferd triton` and `inferd tfserving`: their flags, files and metrics."""

import json
import shutil
import ssl
import urllib.error

import graphs
import numpy as np
import pytest
from grpc_calls import Client, fails
from grpc_messages import PREDICTION, tensor_proto
from harness import INFERD, make_certificate, run, wait_for
from peers import TRITON, factor, free_ports, metrics_url, save, scrape, served, tfserving


def index_of(server):
    return {m["name"]: m.get("state") for m in server.post("/v2/repository/index").json()}


def order(server, verb, name, **parameters):
    return server.post(f"/v2/repository/models/{name}/{verb}", {"parameters": parameters})


def warnings_of(server):
    return [line for line in server.log.splitlines() if "warning" in line.lower()]


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").rename(path)


def speaks_tls(port, cert):
    try:
        return ssl.get_server_certificate(("127.0.0.1", port), ca_certs=cert) == cert.read_text()
    except OSError:
        return False


# ---- Triton --------------------------------------------------------------------------------------


def test_tritons_flags_as_people_give_them(serve, tmp_path):
    save(tmp_path / "a", "one", "")
    save(tmp_path / "b", "two", "", versions=(2, 3)).joinpath("configs").mkdir()
    (tmp_path / "b/two/configs/old.pbtxt").write_text("version_policy { specific { versions: 2 } }")
    link = tmp_path / "tritonserver"
    link.symlink_to(INFERD)
    flags = f"""--model-repo {tmp_path}/a --model-store={tmp_path}/b --model-config-name old
        --strict-model-config false --backend-config=onnxruntime,a=1 --backend-config x,b=2
        --disable-auto-complete-config --allow-http True --log-verbose false --log-format=ISO8601
        --model-namespacing=false --http-max-input-size 2000 --max-queue-ms=100"""
    server = serve(None, *TRITON[1:], *flags.split(), program=link)
    assert [factor(server, name) for name in ("one", "two")] == [1, 2]
    assert [line.split("triton: ")[1].split()[0] for line in warnings_of(server)] == [
        "--strict-model-config",
        "--backend-config",
        "--disable-auto-complete-config",
    ]
    assert server.url.startswith("http://127.0.0.1:") and server.grpc_port
    assert server.try_infer("one", {"x": np.ones((1, 1000), "f")}).status == 413
    assert order(server, "unload", "one").status == 403
    assert server.get("/v2/models/one").json()["platform"] == "onnxruntime_onnx"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("triton", "give --model-repository"),
        ("triton --http-restricted-api=model-repository:key=secret", "-api: not supported"),
        ("triton --grpc-use-ssl-mutual=1", "--grpc-use-ssl-mutual: not supported"),
        ("triton --model-store=. --grpc-use-ssl=1", "needs --grpc-server-cert"),
        ("triton --http-prot=1", "the nearest is --http-port"),
        ("triton --http-port=70000", "--http-port: expected an integer from 0 to 65535"),
        ("triton --model-store=. --allow-http=0 --allow-grpc=off", "nothing can be served"),
        ("triton --model-store=s3://bucket/models", "reads models from a file system"),
        ("tfserving", "give --model_base_path or --model_config_file"),
        ("tfserving --saved_model_tags=serve,gpu", "--saved_model_tags: not supported"),
        ("tfserving --use_alts_credentials", "--use_alts_credentials: not supported"),
        ("tfserving --ssl_config_fle=secret", "the nearest is --ssl_config_file"),
        ("tfserving --api-key=secret", "unknown option --api-key"),
        ("tfserving --enable_batching=maybe", "expected true or false"),
    ],
)
def test_flags_that_stop_the_start(flags, words):
    result = run(*flags.split(), status=None)
    assert result.returncode in (1, 2) and words in result.stderr
    assert "secret" not in result.stderr and "listening" not in result.stderr


@pytest.mark.parametrize("command", ["serve", "triton"])
def test_a_name_in_two_repositories_is_neithers(serve, tmp_path, command):
    for repository, name in ("aa", "ac", "bb", "bc"):
        save(tmp_path / repository, name, "")
    if command == "serve":
        server = serve(tmp_path / "a", tmp_path / "b")
    else:
        stores = [f"--model-repository={tmp_path}/{each}" for each in "aba"]
        server = serve(None, *TRITON, *stores, "--exit-on-error=false")
    assert index_of(server) == {"a": "READY", "b": "READY", "c": "UNAVAILABLE"}
    assert f"both {tmp_path}/a/c and {tmp_path}/b/c have its name" in server.log


def test_only_the_mode_poll_follows_the_files(serve, tmp_path):
    save(tmp_path, "net", "")
    flags = [*TRITON, f"--model-repository={tmp_path}"]
    fixed = serve(None, *flags)
    explicit = serve(
        None, *flags, "--model-control-mode=explicit", "--load-model=*", "--poll-ms=20"
    )
    polling = serve(None, *flags, "--model-control-mode=POLL", "--repository-poll-secs=1")
    graphs.save(tmp_path, "net", graphs.scale(2), 2)
    wait_for(lambda: factor(polling, "net") == 2)
    assert (factor(fixed, "net"), factor(explicit, "net")) == (1, 1)


def test_no_lower_version_steps_in(serve, tmp_path):
    graphs.save(save(tmp_path, "net", "").parent, "net", b"broken", 2)
    flags = [*TRITON, f"--model-repository={tmp_path}"]
    assert "net could not be loaded" in run(*flags, status=1).stderr
    assert served(serve(None, *flags, "--exit-on-error=false"), "net") == []
    for version in "12":
        shutil.rmtree(tmp_path / "net" / version)
    assert "net has no numbered folder" in run(*flags, status=1).stderr


def test_explicit_control_loads_only_what_is_asked_for(serve, tmp_path):
    for name in "abc":
        save(tmp_path, name, "", versions=(2,))
    graphs.save(tmp_path, "broken", b"never read")
    steps = [
        {"model": "a", "inputs": {"x": "x"}, "outputs": {"y": "between"}},
        {"model": "b", "inputs": {"x": "between"}, "outputs": {"y": "y"}},
    ]
    (tmp_path / "both").mkdir()
    pipeline = {"pipeline": {"inputs": ["x"], "outputs": ["y"], "steps": steps}}
    (tmp_path / "both/config.json").write_text(json.dumps(pipeline))
    flags = [*TRITON, f"--model-repository={tmp_path}", "--model-control-mode=explicit"]
    assert "--load-model=d: " in run(*flags, "--load-model=d", status=1).stderr

    server = serve(None, *flags, "--load-model=a", "--poll-ms=20")
    assert index_of(server) == {"a": "READY", "b": None, "both": None, "broken": None, "c": None}
    assert server.get("/v2/health/ready").status == 200
    assert server.get("/v2/models/b/ready").status == 404
    assert order(server, "unload", "c").status == 200

    assert order(server, "load", "both").status == 200
    assert factor(server, "both") == 4 and index_of(server)["c"] is None
    assert order(server, "unload", "both", unload_dependents=True).status == 200
    assert [index_of(server)[name] for name in ("a", "b", "both")] == [
        "READY",
        *["UNAVAILABLE"] * 2,
    ]

    save(tmp_path, "late", "", versions=(3,))
    wait_for(lambda: "late" in index_of(server))
    assert order(server, "load", "late").status == 200 and factor(server, "late") == 3


def test_tritons_metrics_have_their_names_and_port(serve, tmp_path):
    save(tmp_path, "net", "")
    server = serve(None, *TRITON, f"--model-repository={tmp_path}")
    server.predict("net", [[1], [2], [3]])
    server.predict("net", [[1]])
    url, labels = metrics_url(server) + "/metrics", {"model": "net", "version": "1"}
    wait_for(lambda: scrape(url)("nv_inference_request_success", **labels) == 2)
    wait_for(lambda: scrape(url)("nv_inference_compute_output_duration_us", **labels))
    total = scrape(url)
    counts = ["count", "exec_count", "pending_request_count"]
    assert [total(f"nv_inference_{name}", **labels) for name in counts] == [4, 2, 0]
    parts = ["queue", "compute_infer", "compute_output"]
    whole = total("nv_inference_request_duration_us", **labels)
    assert 0 < sum(total(f"nv_inference_{part}_duration_us", **labels) for part in parts) <= whole
    assert server.post("/v1/models/net:predict", "{").status == 400
    wait_for(lambda: scrape(url)("nv_inference_request_failure", reason="OTHER", **labels) == 1)
    assert 0 < total("nv_model_load_duration_secs", **labels) < 100
    assert 0 <= total("nv_cpu_utilization") <= 1
    assert 0 < total("nv_cpu_memory_used_bytes") < total("nv_cpu_memory_total_bytes")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape(metrics_url(server) + "/v2/models/net")

    hidden = serve(None, *TRITON, f"--model-repository={tmp_path}", "--allow-metrics=false")
    assert "metrics are on" not in hidden.log and hidden.get("/metrics").status == 404


def test_tls_is_for_grpc_alone(serve, tmp_path):
    cert, key = make_certificate(tmp_path)
    save(tmp_path / "models", "net", "")
    file = tmp_path / "ssl.config"
    pems = f"server_key: {json.dumps(key.read_text())}\nserver_cert: {json.dumps(cert.read_text())}"
    file.write_text(pems + "\nclient_verify: false")
    theirs = f"--grpc-use-ssl=1 --grpc-server-cert={cert} --grpc-server-key={key}".split()
    tensorflows = [f"--model_base_path={tmp_path}/models/net", f"--ssl_config_file={file}"]
    for server in (
        serve(None, *TRITON, f"--model-repository={tmp_path}/models", *theirs),
        serve(None, *tfserving(), "--model_name=net", *tensorflows),
    ):
        assert factor(server, "net") == 1 and speaks_tls(server.grpc_port, cert)
    file.write_text(pems + "\nclient_verify: true")
    assert "ssl.config:3: client_verify" in run("tfserving", *tensorflows, status=2).stderr


# ---- TensorFlow Serving --------------------------------------------------------------------------


def test_tensorflow_servings_flags_as_people_give_them(serve, tmp_path):
    graphs.save(tmp_path, "export", graphs.scale(3), "00000123")
    link = tmp_path / "tensorflow_model_server"
    link.symlink_to(INFERD)
    flags = f"""--model_base_path={tmp_path}/export --rest_api_num_threads=8 --v=3 &
        --saved_model_tags=serve --rest_api_enable_cors_support --enable_model_warmup=False
        --tensorflow_intra_op_parallelism=1 --platform_config_file= --max_queue_ms=100"""
    server = serve(None, *tfserving()[1:], *flags.split(), program=link)
    assert factor(server, "default/versions/123") == 3
    assert [line.split("tfserving: ")[1].split()[0] for line in warnings_of(server)] == [
        "--rest_api_num_threads",
        "--v",
        "&",
    ]
    reply = server.get("/v1/models/default", headers={"Origin": "http://page.test"})
    assert reply.headers["Access-Control-Allow-Origin"] == "*"


def test_rest_is_off_until_it_has_a_port_but_health_is_not(serve, tmp_path):
    folder, url_file = graphs.save(tmp_path, "net", graphs.scale(1)), tmp_path / "url"
    (port,) = free_ports(1)
    flags = [f"--port={port}", f"--model_base_path={folder}", f"--url-file={url_file}"]
    server = serve(None, "tfserving", *flags)
    assert (server.port, server.grpc_port) == (0, port)
    run("health", "--url-file", url_file)


@pytest.mark.parametrize("as_content", [False, True])
def test_predictions_over_grpc(serve, tmp_path, as_content):
    folder, x = graphs.save(tmp_path, "net", graphs.scale(2)), np.float32([[1, 2]])
    flag = f"--enable_serialization_as_tensor_content={as_content}"
    server = serve(None, *tfserving(), f"--model_base_path={folder}", flag)
    request = {"model_spec": {"name": "default"}, "inputs": {"x": tensor_proto(x)}}
    with Client(server) as client:
        y = client.call(PREDICTION + "Predict", request).outputs["y"]
    expected = ((2 * x).tobytes(), []) if as_content else (b"", [2, 4])
    assert (y.tensor_content, list(y.float_val)) == expected
    wait_for(lambda: b'API="Predict",entrypoint="GRPC"' in server.get("/metrics").body)


def test_a_base_path_is_waited_for(serve, tmp_path):
    server = serve(None, *tfserving(), f"--model_base_path={tmp_path}/net", "--poll-ms=20")
    assert server.get("/v2/health/ready").status == 503
    graphs.save(tmp_path, "net", graphs.scale(2), 7)
    wait_for(lambda: served(server, "default") == [7])


def listing(tmp_path, **models):
    entries = [
        f"  config {{\n name: '{name}', base_path: \"{tmp_path}/{path}/\"\n"
        f" model_platform: 'tensorflow' {words} }}\n"
        for name, (path, words) in models.items()
    ]
    return f"# Models\nmodel_config_list: {{\n{''.join(entries)}}}\n"


def test_the_model_config_file_is_followed(serve, tmp_path):
    for version in (1, 2, 3):
        graphs.save(tmp_path, "net", graphs.scale(version), version)
    graphs.save(tmp_path, "other", graphs.scale(9))
    two = "model_version_policy { specific { versions: 1 versions: 2 } }"
    stable = "version_labels { key: 'stable' value: %d }"
    file = tmp_path / "models.config"
    file.write_text(listing(tmp_path, a=("net", two + stable % 1), b=("net", ""), c=("net", "")))
    flags = [f"--model_config_file={file}", "--model_config_file_poll_wait_seconds=1"]
    server = serve(None, *tfserving(), *flags, "--model_name=unused", "--model_base_path=/unused")
    assert [factor(server, name) for name in ("a", "a/labels/stable", "b")] == [2, 1, 3]

    replace(file, listing(tmp_path, a=("net", two + stable % 2), b=("other", ""), d=("net", "")))
    wait_for(lambda: served(server, "d"))
    assert [factor(server, name) for name in ("a/labels/stable", "b", "d")] == [2, 9, 3]
    assert server.get("/v1/models/c").status == 404
    assert server.log.count("loaded a version") == 2

    replace(file, "model_config_list {\n config { nmae: 'a' } }")
    server.wait_for_log("models.config:2: .*nmae: unknown key; the nearest is name; the list of")
    assert factor(server, "b") == 9


def test_a_reload_needs_control_and_fails_as_often_as_it_is_sent(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    flags = ["--model_name=net", f"--model_base_path={folder}"]
    method = "/tensorflow.serving.ModelService/HandleReloadConfigRequest"
    pin = {"specific": {"versions": [2]}}
    entry = {"name": "net", "base_path": str(folder), "model_version_policy": pin}
    request = {"config": {"model_config_list": {"config": [entry]}}}
    server = serve(None, *tfserving(), *flags)
    with Client(server) as client, fails("PERMISSION_DENIED", "--allow-model-control"):
        client.call(method, request)
    server = serve(None, *tfserving(), *flags, "--allow-model-control")
    with Client(server) as client:
        for _ in range(2):
            with fails("INVALID_ARGUMENT", "version 2 has no folder"):
                client.call(method, request)
        assert served(server, "net") == [1]
        graphs.save(tmp_path, "net", graphs.scale(2), 2)
        client.call(method, request)
    assert served(server, "net") == [2]


def test_a_label_brings_in_no_newer_version(serve, tmp_path):
    for version in (1, 2):
        graphs.save(tmp_path, "net", graphs.scale(version), version)
    words = (
        "model_version_policy { specific { versions: 1 } } version_labels { key: 'new' value: 2 }"
    )
    file = tmp_path / "models.config"
    file.write_text(listing(tmp_path, a=("net", words)))
    flags = [*tfserving(), f"--model_config_file={file}"]
    assert "models.config:5: version_labels.new: version 2" in run(*flags, status=1).stderr
    server = serve(None, *flags, "--allow_version_labels_for_unavailable_models")
    assert served(server, "a") == [1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ":1: there is no model_config_list"),
        (
            "model_config_list {\nconfig { name: 'a' } }",
            ":2: model_config_list.config[0]: it has no",
        ),
        ("model_config_list { %s\n%s }" % (("config { name: 'a' base_path: '.' }",) * 2), "twice"),
        ("model_config_list { config { name: 'a' base_path: 'gs://b/a' } }", "from a file system"),
    ],
)
def test_a_wrong_list_stops_the_start(tmp_path, text, words):
    (tmp_path / "list").write_text(text)
    assert words in run("tfserving", f"--model_config_file={tmp_path}/list", status=1).stderr


def test_the_batching_and_monitoring_files(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    graphs.save(tmp_path, "net", graphs.mlp(1, 1), 2)
    (tmp_path / "batching").write_text(
        "max_batch_size { value: 128 }\r\nbatch_timeout_micros { value: 50 }\r\n"
        "max_enqueued_batches { value: 1000000 }\r\nnum_batch_threads { value: 8 }\r\n"
    )
    (tmp_path / "monitoring").write_text('prometheus_config { enable: true, path: "/own/path" }')
    flags = f"""--model_name=net --model_base_path={folder} --set version_policy=all
        --batching_parameters_file={tmp_path}/batching
        --monitoring_config_file={tmp_path}/monitoring""".split()
    assert "needs --enable_batching" in run("tfserving", *flags, status=2).stderr
    server = serve(None, *tfserving(), *flags, "--enable_batching")
    config = server.get("/v2/models/net/config").json()
    assert config["max_batch_size"] == 128
    assert config["dynamic_batching"] == {"max_queue_delay_microseconds": 50}
    assert "batching:4: num_batch_threads has no effect" in server.log

    for version in (1, 2):
        factor(server, f"net/versions/{version}")
    assert server.post("/v1/models/net:regress", {"examples": [{"x": [1.0]}]}).status == 200
    assert server.post("/v1/models/net:predict", "{").status == 400
    url, prefix = server.url + "/own/path", ":tensorflow:serving:"
    wait_for(lambda: scrape(url)(prefix + "request_count", model_name="net") == 4)
    total = scrape(url)
    assert total(prefix + "request_count", model_name="net", status="INVALID_ARGUMENT") == 1
    assert total(prefix + "request_latency_count", API="predict", entrypoint="REST") == 2
    assert total(prefix + "runtime_latency_count", API="Regress") == 1
    assert total(prefix + "request_latency_bucket", le="18") == 0
    assert total(prefix + "batching_session:queuing_latency_sum") >= 3 * 50


# ---- The images' entry point ---------------------------------------------------------------------


def test_the_entry_point_takes_each_servers_command_line(serve, tmp_path):
    models = graphs.save(tmp_path / "models", "net", graphs.scale(2)).parent
    shutil.copytree(models / "net", models / "model")

    def variables(**more):
        ports = dict(zip(["INFERD_PORT", "INFERD_GRPC_PORT"], map(str, free_ports(2)), strict=True))
        return {**ports, **more}

    named = serve(None, "entrypoint", env=variables(MODEL_BASE_PATH=str(models), MODEL_NAME="net"))
    assert list(index_of(named)) == ["net"] and factor(named, "net") == 2
    flagged = serve(None, "entrypoint", *tfserving()[1:], env={"MODEL_BASE_PATH": str(models)})
    assert list(index_of(flagged)) == ["model"]
    program = "/opt/tritonserver/bin/tritonserver"
    triton = serve(None, "entrypoint", program, *TRITON[1:], f"--model-repository={models}")
    ours = serve(None, "entrypoint", "serve", models, "--port=0", env={"MODEL_NAME": "net"})
    assert list(index_of(triton)) == list(index_of(ours)) == ["model", "net"]
    assert run("entrypoint", "--version").stdout == run("--version").stdout
    assert run("entrypoint", "--help").stdout == run("--help").stdout
