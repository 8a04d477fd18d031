"""Triton's client, and what Ultralytics's asks of it, against `inferd triton`."""

import ast

import graphs
import numpy as np
import onnx
import pytest
import tritonclient.grpc
import tritonclient.http
from harness import Server

METADATA = {"stride": "32", "names": "{0: 'caf\u00e9', 1: \"o'clock\"}", "imgsz": "[8, 8]"}
CONFIG = """max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: [2, 1] reshape { shape: 2 } }
output { name: "y" data_type: TYPE_FP32 dims: 2 label_filename: "names.txt" }
version_policy { specific { versions: 2 } }
parameters { key: "metadata" value { string_value: "{'names': {0: 'a'}}" } }"""


@pytest.fixture(params=["http", "grpc"])
def peer(request, tmp_path):
    """The module, a client, and a function that gives a model's config as Ultralytics gets it."""
    for version in (2, 3):
        folder = graphs.save(tmp_path, "net", graphs.scale(version), version)
    (folder / "config.pbtxt").write_text(CONFIG)
    (folder / "names.txt").write_text("left\nright\n")
    exported = graphs.scale(1)
    onnx.helper.set_model_props(exported, METADATA)
    graphs.save(tmp_path, "exported", exported)
    flags = "triton --model-control-mode=explicit --http-port=0 --grpc-port=0 --metrics-port=0"
    module, is_grpc = getattr(tritonclient, request.param), request.param == "grpc"
    with Server(None, *flags.split(), f"--model-repository={tmp_path}") as server:
        address = f"127.0.0.1:{server.grpc_port if is_grpc else server.port}"
        with module.InferenceServerClient(address) as client:

            def config_of(name):
                if is_grpc:
                    return client.get_model_config(name, as_json=True)["config"]
                return client.get_model_config(name)

            yield module, client, config_of


def test_a_model_is_loaded_and_called_as_its_config_says(peer):
    module, client, config_of = peer
    assert client.is_server_ready() and not client.is_model_ready("net")
    client.load_model("net")
    assert not client.is_model_ready("exported")
    config = config_of("net")
    assert [int(length) for length in config["input"][0]["dims"]] == [2, 1]
    assert config["parameters"]["metadata"]["string_value"] == "{'names': {0: 'a'}}"
    x = module.InferInput("x", [1, 2, 1], "FP32").set_data_from_numpy(np.float32([[[1], [4]]]))
    wanted = [module.InferRequestedOutput("y", class_count=1)]
    assert client.infer("net", [x], outputs=wanted).as_numpy("y").tolist() == [
        [b"8.000000:1:right"]
    ]
    client.unload_model("net")
    assert not client.is_model_ready("net")


def test_an_export_of_ultralytics_needs_no_config(peer):
    _, client, config_of = peer
    client.load_model("exported")
    literal = config_of("exported")["parameters"]["metadata"]["string_value"]
    assert ast.literal_eval(literal) == METADATA
