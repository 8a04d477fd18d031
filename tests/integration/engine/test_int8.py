"""`precision: int8` stays near fp32, says how near, and keeps each answer to its own input."""

import json
import re

import graphs
import numpy as np
import pytest
import tiny_models
from harness import run
from tiny_tokenizers import mixed_texts, write_tokenizer

INT8 = {"precision": "int8"}
CPUS = {
    "native": {},
    "no_vnni": {"INFERD_EMULATE": "1"},
    "avx2": {"INFERD_ISA": "avx2"},
    "avx2_no_vnni": {"INFERD_ISA": "avx2", "INFERD_EMULATE": "1"},
}
WIDE = {"hidden_size": 64, "intermediate_size": 128}


def normal(*shape, spread=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, spread, shape).astype("f")


def error_of(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def inspect(folder, *flags):
    return json.loads(run("inspect", folder, "--json", *flags).stdout)


def in_int8(report):
    return [node["name"] for node in report["nodes"] if node["kernel"] == "int8-dynamic"]


@pytest.fixture
def needs_int8(tmp_path):
    if "int8" not in inspect(graphs.save(tmp_path, "tiny", graphs.scale(2), config=INT8)):
        pytest.skip("int8 needs AVX2")


def cnn():
    return graphs.model(
        """(float[N,3,H,W] x) => (float[N,80] y) {
            stem = Conv<pads=[2,2,2,2], strides=[2,2]>(x, w1, b1)  r1 = Relu(stem)
            square = Conv<pads=[1,1,1,1]>(r1, w2)  r2 = Relu(square)
            depthwise = Conv<group=64, pads=[1,1,1,1]>(r2, w3)
            point = Conv(depthwise, w4)  sum = Add(point, r1)  r3 = Relu(sum)
            narrow = Conv(r3, w5)  wide = Conv<pads=[1,1,1,1]>(narrow, w6)
            mean = GlobalAveragePool(wide)  features = Flatten(mean)
            y = Gemm<transB=1>(features, w7)
        }""",
        w1=normal(64, 3, 5, 5, spread=0.15),
        b1=normal(64, spread=0.1),
        w2=normal(64, 64, 3, 3, spread=0.06),
        w3=normal(64, 1, 3, 3, spread=0.3),
        w4=normal(64, 64, 1, 1, spread=0.12),
        w5=normal(8, 64, 1, 1, spread=0.12),
        w6=normal(64, 8, 3, 3, spread=0.12),
        w7=normal(80, 64, spread=0.12),
    )


@pytest.mark.parametrize("cpu", CPUS)
def test_a_cnn_is_near_fp32_and_no_image_affects_another(cpu, needs_int8, serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", cnn(), config=INT8), env=CPUS[cpu])
    x = normal(3, 3, 21, 18) * np.float32([1, 1000, 0.01]).reshape(3, 1, 1, 1)
    actual, expected = server.infer("net", {"x": x})["y"], graphs.reference(cnn())({"x": x})["y"]
    for row in range(3):
        assert 1e-3 < error_of(actual[row], expected[row]) < 0.04
        alone = server.infer("net", {"x": x[row : row + 1]})["y"][0]
        np.testing.assert_array_equal(alone, actual[row])

    x[1, 0, 3, 3] = np.nan
    spoilt = server.infer("net", {"x": x})["y"]
    assert np.isnan(spoilt[1]).all()
    np.testing.assert_array_equal(spoilt[::2], actual[::2])


def test_the_load_and_inspect_report_the_error(needs_int8, serve, tmp_path):
    folder = graphs.save(tmp_path, "net", cnn(), config=INT8)
    report = inspect(folder)
    assert in_int8(report) == [f"make_{name}" for name in ("stem", "square", "point", "wide", "y")]
    assert report["batching"]["mode"] == "merged" and report["warnings"] == []
    assert report["weight_bytes"] < inspect(folder, "--set", "precision=fp32")["weight_bytes"] / 3

    server, x = serve(folder), {"x": np.random.default_rng(0).random((1, 3, 64, 64), "f")}
    error = error_of(server.infer("net", x)["y"], graphs.reference(cnn())(x)["y"])
    said = {"layers": 5, "spared_layers": 0, "output": "y", "error": pytest.approx(error, rel=0.5)}
    assert report["int8"] == said
    summary = f"5 layers in int8.* output 'y' is {report['int8']['error']:.1%} off"
    assert re.search(summary, server.log) and re.search(summary, run("inspect", folder).stdout)


def three_layers(gains, undone_at):
    """The gains make some features far larger than others, and the layer that reads them knows."""
    weights = {f"w{i}": normal(64, 64, spread=0.125, seed=i) for i in range(3)}
    weights[f"w{undone_at}"] /= gains[:, None]
    if undone_at > 0:
        weights[f"w{undone_at - 1}"] *= gains
    return graphs.model(
        """(float[N,T,64] x) => (float[N,T,64] y) {
            a = MatMul(x, w0)  ra = Relu(a)  b = MatMul(ra, w1)  rb = Relu(b)  y = MatMul(rb, w2)
        }""",
        **weights,
    )


@pytest.mark.parametrize(
    ("undone_at", "layers", "spared"), [(0, ["make_b", "make_y"], 0), (1, ["make_y"], 1)]
)
def test_layers_that_would_lose_much_stay_in_fp32(
    undone_at, layers, spared, needs_int8, serve, tmp_path
):
    gains = np.where(np.arange(64) % 16, 1, 1e4).astype("f")
    model = three_layers(gains, undone_at)
    folder = graphs.save(tmp_path, "net", model, config=INT8)
    report = inspect(folder)
    assert (in_int8(report), report["int8"]["spared_layers"]) == (layers, spared)
    x = {"x": normal(2, 5, 64) * (gains if undone_at == 0 else 1)}
    assert error_of(serve(folder).infer("net", x)["y"], graphs.reference(model)(x)["y"]) < 0.04


def test_fixed_shapes_and_layers_in_a_branch(needs_int8, serve, tmp_path):
    model = graphs.model(
        """(float[1,64] x, bool c) => (float[1,64] y) {
            a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, w)
            y = If(c) <
                then_branch = yes () => (float[1,64] z) {
                    p = MatMul(b, w)  q = Tanh(p)  z = MatMul(q, w)
                },
                else_branch = no () => (float[1,64] z) { z = Neg(b) }>
        }""",
        w=normal(64, 64, spread=0.125),
    )
    folder = graphs.save(tmp_path, "net", model, config=INT8)
    report = inspect(folder)["int8"]
    assert report["layers"] >= 1 and report["error"] < 0.04
    server = serve(folder)
    for branch in (True, False):
        inputs = {"x": normal(1, 64), "c": np.array(branch)}
        expected = graphs.reference(model)(inputs)["y"]
        assert 1e-3 < error_of(server.infer("net", inputs)["y"], expected) < 0.04


def test_it_warns_if_nothing_changes(needs_int8, tmp_path):
    report = inspect(graphs.save(tmp_path, "net", graphs.mlp(4, 8, 2), config=INT8))
    assert report["int8"]["layers"] == 0
    assert report["warnings"] == ["int8 changes nothing, as no fp32 layer suits it"]


def test_it_warns_if_it_cannot_compare(needs_int8, tmp_path):
    model = graphs.model(
        """(float[N,64] x) => (int64[N,1] y) {
            a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, w)  y = ArgMax<axis=1>(b)
        }""",
        w=normal(64, 64),
    )
    report = inspect(graphs.save(tmp_path, "net", model, config=INT8))
    assert (report["int8"]["layers"], report["int8"]["error"]) == (1, None)
    assert "check the answers of int8 on real inputs: not compared" in report["warnings"][0]


def test_without_avx2_it_warns_and_keeps_fp32(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", cnn(), config=INT8), env={"INFERD_ISA": "generic"})
    assert "runs in fp32, as int8 is faster only on a CPU with AVX2" in server.log
    x = {"x": normal(1, 3, 12, 12)}
    assert error_of(server.infer("net", x)["y"], graphs.reference(cnn())(x)["y"]) < 1e-4


@pytest.mark.parametrize("kind", ["bert", "modernbert", "vit"])
def test_safetensors_models(kind, needs_int8, serve, tmp_path):
    folder = tiny_models.write_model(tmp_path / kind, kind, **WIDE)
    path, flags = folder / "model.safetensors", ("--set", "precision=int8")
    assert len(in_int8(inspect(path, *flags))) >= 12
    inputs = tiny_models.sample_inputs(folder)
    actual = serve(path, "--name", "net", *flags).infer("net", inputs)
    assert (
        1e-3 < tiny_models.difference(actual, tiny_models.reference(folder, inputs), inputs) < 0.05
    )


def test_packed_texts_get_the_answers_that_they_get_alone(needs_int8, serve, tmp_path):
    folder = tiny_models.write_model(tmp_path / "net", "bert", **WIDE)
    write_tokenizer(folder, max_tokens=128)
    assert " per_text=1" in run("inspect", folder, "--set", "precision=int8").stdout
    rounded, exact, texts = serve(folder, "--set", "precision=int8"), serve(folder), mixed_texts(12)

    def embed(server, some):
        return np.float32(server.post("/embed", {"inputs": some}).json())

    together = embed(rounded, texts)
    assert 1e-3 < error_of(together, embed(exact, texts)) < 0.05
    np.testing.assert_array_equal(together, [embed(rounded, [text])[0] for text in texts])
