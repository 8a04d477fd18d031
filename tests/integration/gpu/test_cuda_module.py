"""The CUDA module: the real one with no driver, and whole models on its build for the host."""

import subprocess
from pathlib import Path

import graphs
import numpy as np
import pytest
from cuda_on_host import on_host
from differential import load_error
from harness import INFERD, in_parallel

REAL = Path(INFERD).with_name("libinferd-cuda.so")
RANDOM = np.random.default_rng(0)


def weights(**shapes):
    return {
        name: RANDOM.normal(0, (np.prod(shape) / shape[0]) ** -0.5 / 2, shape).astype("f")
        for name, shape in shapes.items()
    }


CONVOLUTIONS = graphs.model(
    """(float[N,3,9,9] x) => (float[N,5] y) {
        a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem, b)
        r = Relu(a)
        p = MaxPool<kernel_shape = [2, 2]>(r)
        c = Conv(p, point, b)
        s = Sigmoid(c)
        swish = Mul(c, s)
        d = Conv<group = 8, pads = [1, 1, 1, 1]>(swish, depthwise, b)
        e = Conv<group = 2, pads = [0, 1, 2, 1]>(d, grouped, b)
        sum = Add(e, p)
        f = Relu(sum)
        mean = GlobalAveragePool(f)
        flat = Flatten(mean)
        y = Gemm<transB = 1>(flat, dense)
    }""",
    **weights(stem=(8, 3, 3, 3), point=(8, 8, 1, 1), depthwise=(8, 1, 3, 3), grouped=(8, 4, 3, 3)),
    **weights(b=(8,), dense=(5, 8)),
)

ENCODER = graphs.model(
    """(int64[N,6] x) => (float[N,6,8] y) {
        e = Gather(table, x)
        q = MatMul(e, wq)  k = MatMul(e, wk)  v = MatMul(e, wv)
        q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
        qt = Transpose<perm = [0, 2, 1, 3]>(q4)
        kt = Transpose<perm = [0, 2, 3, 1]>(k4)
        vt = Transpose<perm = [0, 2, 1, 3]>(v4)
        scores = MatMul(qt, kt)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        mixed = MatMul(shares, vt)
        back = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(back, whole)
        out = MatMul(joined, wo)
        biased = Add(out, b)
        sum = Add(biased, e)
        y = LayerNormalization(sum, b, b)
    }""",
    **weights(table=(20, 8), wq=(8, 8), wk=(8, 8), wv=(8, 8), wo=(8, 8), b=(8,)),
    heads=np.int64([0, 6, 2, 4]),
    whole=np.int64([0, 6, 8]),
    mask=np.triu(np.full((6, 6), -1e9, "f"), 1),
)

RECURRENT = graphs.model(
    """(float[N,4,3] x) => (float[N,1,5] y) {
        by_step = Transpose<perm = [1, 0, 2]>(x)
        states = LSTM<hidden_size = 2, direction = "bidirectional">(by_step, w, r, b)
        sides = Transpose<perm = [0, 2, 1, 3]>(states)
        joined = Reshape(sides, shape)
        all, last = GRU<hidden_size = 5>(joined, gw, gr)
        y = Transpose<perm = [1, 0, 2]>(last)
    }""",
    **weights(w=(2, 8, 3), r=(2, 8, 2), b=(2, 16), gw=(1, 15, 4), gr=(1, 15, 5)),
    shape=np.int64([0, 0, 4]),
)

MODELS = {
    "convolutions": (CONVOLUTIONS, lambda n: RANDOM.normal(size=(n, 3, 9, 9)).astype("f")),
    "encoder": (ENCODER, lambda n: RANDOM.integers(0, 20, (n, 6))),
    "recurrent": (RECURRENT, lambda n: RANDOM.normal(size=(n, 4, 3)).astype("f")),
}
KERNELS = {
    "convolutions": {"cudnn-conv", "cublas-matmul"},
    "encoder": {"cublas-matmul", "cublas-attention"},
    "recurrent": {"cudnn-recurrent", "cublas-recurrent"},
}
TOLERANCES = {"fp32": 1e-5, "tf32": 1e-2, "fp16": 1e-2}


def test_the_program_links_no_library_of_cuda():
    needed = subprocess.run(["ldd", INFERD], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in needed
    assert not any(name in needed for name in ("libcuda", "libcudnn", "libcublas", "libnvidia"))


@pytest.mark.skipif(not REAL.exists(), reason="this build has no CUDA module")
@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="this machine has a driver")
def test_the_real_module_says_that_there_is_no_driver(tmp_path, serve):
    graphs.save(tmp_path, "on_gpu", graphs.scale(2), config={"devices": ["gpu:0"]})
    graphs.save(tmp_path, "on_cpu", graphs.scale(2))
    server = serve(tmp_path)
    assert "no NVIDIA driver was found" in load_error(server, "on_gpu")
    assert server.predict("on_cpu", [[1]]) == [[2]]


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve_for_module):
    folder = tmp_path_factory.mktemp("cuda")
    for name, (proto, _) in MODELS.items():
        for precision in TOLERANCES:
            config = {"devices": ["gpu:0", "gpu:1"], "batching": {"max_size": 2}}
            config["precision"] = precision
            graphs.save(folder, f"{name}_{precision}", proto, config=config)
    return serve_for_module(folder, env=on_host())


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_runs_wholly_on_the_gpu_and_matches(server, name, precision):
    proto, make = MODELS[name]
    model, reference = f"{name}_{precision}", graphs.reference(proto)
    requests = [{"x": make(1 + i % 2)} for i in range(12)]
    answers = in_parallel(lambda inputs: server.infer(model, inputs)["y"], requests)
    for inputs, answer in zip(requests, answers, strict=True):
        expected = reference(inputs)["y"]
        assert np.linalg.norm(answer - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)

    profile = server.post(f"/v1/models/{model}:profile", {"instances": make(1).tolist()})
    steps = profile.json()["steps"]
    assert all(step["device"].startswith("gpu:") for step in steps)
    assert KERNELS[name] <= {step["kernel"] for step in steps}


def test_a_bad_index_fails_its_request_alone(server):
    good = {"x": np.zeros((1, 6), np.int64)}
    for _ in range(8):
        reply = server.try_infer("encoder_fp32", {"x": good["x"] + 20})
        assert reply.status == 400
        assert b"node 'make_e' (Gather): 20 is out of range" in reply.body
        server.infer("encoder_fp32", good)


def test_usage_reaches_the_metrics(server):
    assert server.metric("inferd_gpu_busy_seconds_total", device="gpu:0") > 0
    assert server.metric("inferd_gpu_memory_used_bytes", device="gpu:0") > 0
