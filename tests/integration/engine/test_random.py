"""Random operators: fresh numbers in each run, and with a seed those of ONNX Runtime's first."""

import graphs
import numpy as np
import onnx.parser
import pytest
from differential import case, load_error, trial_server, trials  # noqa: F401
from harness import fake_gpus, run
from onnx import TensorProto

LIKE = np.zeros((3, 7, 5), np.float32)
LOGITS = np.float32([[0, 1, 2, -np.inf, 0.5], [-3, 4, 0, 0, 3]])


def cases():
    for seed in [0.0, 1.0, 42.5, 3e9]:
        for dtype in [TensorProto.FLOAT, TensorProto.DOUBLE]:
            made = {"seed": seed, "dtype": dtype}
            yield case("RandomUniform", shape=[4, 9], low=-2.0, high=5.0, forms=["fixed"], **made)
            yield case("RandomNormal", shape=[301], mean=3.0, scale=0.5, forms=["fixed"], **made)
            yield case("RandomUniformLike", LIKE.astype(np.int32), **made)
            yield case("RandomNormalLike", LIKE, **made)
        yield case("Multinomial", LOGITS, sample_size=50, seed=seed)
        yield case("Multinomial", LOGITS, seed=seed, dtype=TensorProto.INT64)
    yield case("RandomNormalLike", LIKE.astype(np.int32), refused="a float")
    yield case("RandomUniform", shape=[-1], forms=["fixed"], refused="-1")
    yield case("Multinomial", np.full((1, 2), -np.inf, np.float32), refused="no class")
    yield case("Multinomial", LOGITS, dtype=TensorProto.FLOAT, refused="INT32 or INT64")
    yield case("Bernoulli", np.float16([0, 1, 1, 0]), expected=[np.float16([0, 1, 1, 0])])


@pytest.mark.parametrize("trial", trials(list(cases())), ids=str)
def test_seeded(trial, trial_server):  # noqa: F811
    trial.check(trial_server)


class Graphs:
    LOOP = """n = Constant<value_int=3>()
        y = Loop(n, "") <body = b(int64 i, bool c) => (bool d, float[2] r) {{
            d = Identity(c)  r = RandomUniform<shape=[2]{}>() }}>"""
    BODIES = {
        "small": "r = RandomUniform<shape=[2]>()  y = Add(x, r)",
        "twins": "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)",
        "sized": """r = RandomUniform<shape=[1], low=1.0, high=5000.0>()
                    n = Cast<to=7>(r)  y = ConstantOfShape(n)""",
        "looped": LOOP.format(""),
        "looped_seed": LOOP.format(", seed=1.0"),
        "seeded": "r = RandomNormalLike<seed=7.0>(x)  y = Add(x, r)",
        "normal": "y = RandomNormalLike<mean=2.0, scale=3.0>(x)",
        "uniform": "y = RandomUniformLike<low=-1.0, high=3.0>(x)",
        "bernoulli": "y = Bernoulli(x)",
        "classes": "c = Multinomial<sample_size=100000>(x)  y = Cast<to=1>(c)",
    }

    def models(self):
        head = '<ir_version: 10, opset_import: ["": 21]> g (float[N,2] x) => (y)'
        return {k: onnx.parser.parse_model(f"{head} {{{v}}}") for k, v in self.BODIES.items()}


with_graphs = pytest.mark.parametrize("trial", [Graphs()], ids=["graphs"])


def draw(server, name, x=((0, 0),)):
    return server.try_infer(name, {"x": np.float32(x)}).outputs()["y"]


@with_graphs
def test_each_run_draws_afresh(trial, trial_server):  # noqa: F811
    for name in ["small", "twins", "sized", "looped"]:
        assert len({draw(trial_server, name).tobytes() for _ in range(6)}) >= 4, name
    assert len(np.unique(draw(trial_server, "looped"), axis=0)) == 3
    assert len({draw(trial_server, "seeded").tobytes() for _ in range(3)}) == 1
    assert "seed inside a loop" in load_error(trial_server, "looped_seed")


@with_graphs
def test_distributions(trial, trial_server):  # noqa: F811
    """Each bound is at least seven standard errors."""
    x = np.tile([0.1, 0.8], (100_000, 1))
    normal, uniform = draw(trial_server, "normal", x), draw(trial_server, "uniform", x)
    assert [normal.mean(), normal.std()] == pytest.approx([2, 3], abs=0.05)
    assert np.mean(abs(normal - 2) > 6) == pytest.approx(0.0455, abs=0.004)
    assert abs(np.corrcoef(normal.T)[0, 1]) < 0.025
    shares = np.histogram(uniform, 4, (-1, 3))[0] / uniform.size
    assert shares == pytest.approx([0.25] * 4, abs=0.007)
    assert draw(trial_server, "bernoulli", x).mean(0) == pytest.approx([0.1, 0.8], abs=0.01)
    assert draw(trial_server, "classes", np.log([[1, 3]])).mean() == pytest.approx(0.75, abs=0.01)


def test_a_gpu_passes_its_check_and_draws_afresh(tmp_path, serve):
    """The check at load compares with the CPU, and a third run of a shape is a replay."""
    body = "r = RandomNormalLike(x)  s = Add(x, r)  y = Relu(s)"
    proto = graphs.model(f"(float[N,64] x) => (float[N,64] y) {{ {body} }}")
    folder = graphs.save(tmp_path, "net", proto, config={"devices": ["gpu:0"]})
    assert "not checked" not in run("inspect", folder, env=fake_gpus()).stdout
    server = serve(folder, env=fake_gpus())
    assert len({draw(server, "net", np.zeros((1, 64))).tobytes() for _ in range(6)}) == 6
