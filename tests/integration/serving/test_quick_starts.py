"""The first steps that TensorFlow Serving and Triton document, with only the ports moved."""

import graphs
import numpy as np
import pytest
from harness import INFERD
from peers import TRITON, free_ports, save
from tf_files import const, graph, node, placeholder, saved_model_files, signature, write_files


def line(slope, offset, names=("x", "y")):
    x, y = names
    product = node(f"{y}/product", "Mul", x, f"{y}/a")
    constants = [const(f"{y}/a", slope), const(f"{y}/b", offset)]
    return [*constants, product, node(y, "AddV2", f"{y}/product", f"{y}/b")]


@pytest.mark.parametrize("in_image", [False, True])
def test_half_plus_two(serve, tmp_path, in_image):
    files = saved_model_files([placeholder("x", (None, 1)), *line(0.5, 2.0)])
    write_files(tmp_path / "half_plus_two/00000123", files)
    grpc, rest = free_ports(2)
    if in_image:
        env = {"MODEL_NAME": "half_plus_two", "MODEL_BASE_PATH": str(tmp_path)}
        ports = {"INFERD_PORT": str(rest), "INFERD_GRPC_PORT": str(grpc)}
        server = serve(None, "entrypoint", env=env | ports)
    else:
        (tmp_path / "tensorflow_model_server").symlink_to(INFERD)
        flags = f"""--port={grpc} --rest_api_port={rest} --model_name=half_plus_two
            --model_base_path={tmp_path}/half_plus_two"""
        server = serve(None, *flags.split(), program=tmp_path / "tensorflow_model_server")
    reply = server.post("/v1/models/half_plus_two:predict", '{"instances": [1.0, 2.0, 5.0]}')
    assert reply.json() == {"predictions": [2.5, 3.0, 4.5]}
    (status,) = server.get("/v1/models/half_plus_two").json()["model_version_status"]
    assert (status["version"], status["state"]) == ("123", "AVAILABLE")


DENSENET = """name: "densenet_onnx"
platform: "onnxruntime_onnx"
max_batch_size : 1
input [ { name: "data_0" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [ 3, 8, 8 ] } ]
output [ { name: "fc6_1" data_type: TYPE_FP32 dims: [ 3 ] reshape { shape: [ 3, 1, 1 ] }
           label_filename: "densenet_labels.txt" } ]"""


@pytest.mark.parametrize("mode", ["", "--model-control-mode explicit --load-model densenet_onnx"])
def test_densenet_as_tritons_image_client_calls_it(serve, tmp_path, mode):
    net = "(float[1,3,8,8] data_0) => (float[1,3,1,1] fc6_1) { fc6_1 = GlobalAveragePool(data_0) }"
    folder = save(tmp_path, "densenet_onnx", DENSENET, graphs.model(net))
    (folder / "densenet_labels.txt").write_text("CUP\nCOFFEE MUG\nCOFFEEPOT\n")
    words = ["tritonserver", f"--model-repository={tmp_path}", *mode.split(), *TRITON[1:]]
    server = serve(None, "entrypoint", *words)
    assert server.get("/v2/health/ready").status == 200 and "warning" not in server.log.lower()

    config = server.get("/v2/models/densenet_onnx/config").json()
    metadata = server.get("/v2/models/densenet_onnx").json()
    assert (config["max_batch_size"], config["input"][0]["format"]) == (1, "FORMAT_NCHW")
    assert metadata["inputs"][0]["shape"] == [-1, 3, 8, 8]
    assert metadata["outputs"] == [{"name": "fc6_1", "datatype": "FP32", "shape": [-1, 3]}]
    pixels = {"name": "data_0", "datatype": "FP32", "shape": [1, 3, 8, 8]}
    body = {
        "inputs": [pixels | {"data": [2] * 64 + [3] * 64 + [1] * 64}],
        "outputs": [{"name": "fc6_1", "parameters": {"classification": 2, "binary_data": True}}],
    }
    classes = server.post("/v2/models/densenet_onnx/infer", body).outputs()["fc6_1"]
    assert classes.tolist() == [[b"3.000000:1:COFFEE MUG", b"2.000000:0:CUP"]]


def test_tritons_tensorflow_models(serve, tmp_path):
    nodes = [placeholder("x", (None, 1)), *line(2.0, 1.0), *line(3.0, 0.0, ("y", "z"))]
    signatures = {
        "serving_default": signature({"x": "x:0"}, {"y": "z:0"}),
        "inner": signature({"x": "x:0"}, {"y": "y:0"}),
    }
    ports = 'max_batch_size: 4 input { name: "x" dims: 1 } output { name: "y" dims: 1 }'
    inner = 'parameters { key: "TF_SIGNATURE_DEF" value { string_value: "inner" } }'
    configs = {
        "frozen": f'platform: "tensorflow_graphdef" {ports}',
        "saved": f'platform: "tensorflow_savedmodel" {ports}',
        "signed": f'platform: "tensorflow_savedmodel" {ports} {inner}',
    }
    for name, text in configs.items():
        version = save(tmp_path, name, text) / "1"
        (version / "model.graphdef").write_bytes(graph(nodes))
        write_files(version / "model.savedmodel", saved_model_files(nodes, signatures))
    server = serve(None, *TRITON, f"--model-repository={tmp_path}")
    answers = {name: server.infer(name, {"x": np.float32([[2]])})["y"].item() for name in configs}
    assert answers == {"frozen": 5, "saved": 15, "signed": 5}
