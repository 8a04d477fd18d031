"""Graphs that rank their own scores, whose places are then no classes, and some that seem to."""

import numpy as np
import pytest
from findings import read_masks, write_tagger
from graphs import model, reference, save
from harness import run
from pictures import encode, noise

PETS = ["cat", "dog", "car", "owl"]
X = np.float32([[0, 1, 6, 3]])
CONSTANTS = {
    **{name: np.int64([n]) for n, name in enumerate(["zero", "one", "two", "three", "four"])},
    "first": np.int64(0),
    "cube": np.int64([0, 4, 1, 1]),
    "rows": np.int64([0, -1]),
    "bar": np.float32(2),
    "table": np.random.default_rng(0).normal(size=(4, 4)).astype("f"),
}
SORT = "v, i = TopK(x, four)"
GRID = "u = Unsqueeze(x, two) m = Mul(u, table)"
BEST = "c = ArgMax<axis=1,keepdims=0>(x)"

# The outputs, of which the first is the one to refuse, and the body.
RANKED = {
    "top": ("float[N,2] y, int64[N,2] i", "p = Softmax(x) y, i = TopK(p, two)"),
    "top_alone": ("float[N,2] y", "y, i = TopK(x, two)"),
    "top_one": ("float[N,1] y, int64[N,1] i", "y, i = TopK(x, one)"),
    "top_and_features": ("float[N,2] y, float[N,8] z", "y, i = TopK(x, two) z = Tile(x, twice)"),
    "sorted": ("float[N,4] y", "y, i = TopK(x, four)"),
    "rising": ("float[N,4] y", "y, i = TopK<largest=0>(x, four)"),
    "then_softmax": ("float[N,4] y", f"{SORT} h = Div(v, bar) y = Softmax(h)"),
    "sliced": ("float[N,3] y", f"{SORT} y = Slice(v, zero, three, one)"),
    "indexed": ("float[N] y", f"{SORT} y = Gather<axis=1>(v, first)"),
    "argsort": ("float[N,4] y", f"{SORT} p = Softmax(x) y = GatherElements<axis=1>(p, i)"),
    "flattened": (
        "float[N,4] y",
        "r = Reshape(x, cube) v, i = TopK<axis=1>(r, four) y = Flatten(v)",
    ),
    "turned": ("float[N,4] y", "t = Transpose(x) v, i = TopK<axis=0>(t, four) y = Transpose(v)"),
    "classes": ("int64[N,4] y", "v, y = TopK(x, four)"),
    "argmax": ("int64[N] y", "y = ArgMax<axis=1,keepdims=0>(x)"),
    "argmax_float": ("float[N,1] y", "c = ArgMax<axis=1>(x) y = Cast<to=1>(c)"),
    "confidence": ("float[N] y, int64[N] c", f"{BEST} y = ReduceMax<axes=[1],keepdims=0>(x)"),
    "best_chance": ("float[N,1] y", "p = Softmax(x) y = ReduceMax<axes=[1]>(p)"),
    "gathered": ("float[N,1] y", "c = ArgMax<axis=1>(x) y = GatherElements<axis=1>(x, c)"),
    "branch": (
        "float[N,4] y",
        """s = ReduceSum<keepdims=0>(x) c = Greater(s, bar) y = If(c) <
        then_branch = t () => (float[N,4] p) { p, i = TopK(x, four) },
        else_branch = e () => (float[N,4] q) { q = Neg(x) }>""",
    ),
}

# Output y has a logit for each class.
WHOLE = {
    "beside_top": ("float[N,2] v, float[N,4] y", "v, i = TopK(x, two) y = Neg(x)"),
    "beside_sorted": ("float[N,4] v, float[N,4] y", f"{SORT} y = Neg(x)"),
    "beside_argmax": ("int64[N] c, float[N,4] y", f"{BEST} y = Neg(x)"),
    "sorted_features": ("float[N,4] y", f"{SORT} y = MatMul(v, table)"),
    "experts": (
        "float[N,4] y",
        """v, i = TopK(x, two) g = Softmax(v) e = Gather(table, i) w = Unsqueeze(g, two)
        m = Mul(e, w) y = ReduceSum<keepdims=0>(m, one)""",
    ),
    "chosen_row": ("float[N,4] y", f"{BEST} y = Gather(table, c)"),
    "pooled": (
        "float[N,4] y",
        f"{GRID} v, i = TopK(m, one) y = Reshape(v, rows)",
    ),
    "median": (
        "float[N,4] y",
        f"{GRID} v, i = TopK(m, three) y = Gather<axis=2>(v, first)",
    ),
    "shifted": ("float[N,4] y, int64[N] c", f"{BEST} m = ReduceMax<axes=[1]>(x) y = Sub(x, m)"),
    "scattered": (
        "float[N,4] y",
        "v, i = TopK(x, two) n = Neg(x) y = ScatterElements<axis=1>(n, i, v)",
    ),
}


def net(name):
    outputs, body = (RANKED | WHOLE)[name]
    graph = f"(float[N,4] x) => ({outputs}) {{ {body} }}"
    return model(graph, twice=np.int64([1, 2]), **CONSTANTS)


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in RANKED | WHOLE:
        save(root, name, net(name), labels=PETS)
        save(root, f"bare_{name}", net(name))
    return serve_for_module(root)


@pytest.mark.parametrize("name", RANKED)
def test_ranked_scores_are_predicted_but_not_classified(server, name):
    for served in (name, f"bare_{name}"):
        reply = server.post(f"/v1/models/{served}:classify", {"instances": X.tolist()})
        assert reply.status == 400 and "ranked output 'y'" in reply.error, reply.body
    reply = server.post(f"/v1/models/{name}:predict?outputs=y", {"inputs": X.tolist()})
    expected = reference(net(name))({"x": X})["y"]
    np.testing.assert_allclose(reply.json()["outputs"], expected, rtol=1e-5)


@pytest.mark.parametrize("name", WHOLE)
def test_a_score_for_each_class_is_classified(server, name):
    exponents = np.exp(reference(net(name))({"x": X})["y"][0])
    expected = dict(zip(PETS, exponents / exponents.sum(), strict=True))
    reply = server.post(f"/v1/models/{name}:classify", {"instances": X.tolist()})
    assert reply.status == 200, reply.body
    assert dict(reply.json()["results"][0]) == pytest.approx(expected, rel=1e-4)


def test_v2_gives_a_place_no_label(server):
    given = {"name": "x", "datatype": "FP32", "shape": X.shape, "data": X.tolist()}
    wanted = {"name": "y", "parameters": {"classification": 1}}
    reply = server.post("/v2/models/sorted/infer", {"inputs": [given], "outputs": [wanted]})
    assert reply.json()["outputs"][0]["data"] == ["6.000000:0"]


def test_inspect_says_that_the_labels_are_of_no_use(tmp_path):
    report = run("inspect", save(tmp_path, "m", net("top"), labels=PETS)).stdout
    assert "]  ranked" in report and "the labels name nothing" in report


def test_a_segmenter_may_give_its_classes_as_floats(serve, tmp_path):
    head, config = "(float[N,3,8,8] x)", {"task": "image-segmentation", "image": {"scale": 1}}
    chosen = model(f"{head} => (float[N,1,8,8] y) {{ c = ArgMax<axis=1>(x) y = Cast<to=1>(c) }}")
    best = model(f"{head} => (float[N,2,8,8] y) {{ y, i = TopK<axis=1>(x, two) }}", **CONSTANTS)
    for name, proto in [("chosen", chosen), ("best", best)]:
        save(tmp_path, name, proto, config=config)
    server, photo = serve(tmp_path), noise(8, 8)
    classes = reference(chosen)({"x": np.float32(photo).transpose(2, 0, 1)[None]})["y"][0, 0]
    masks = read_masks(server.post("/models/chosen", encode(photo)).json())
    assert list(masks) == ["0", "1", "2"]
    for name, mask in masks.items():
        np.testing.assert_array_equal(mask, classes == int(name))
    assert "ranked output 'y'" in server.post("/models/best", encode(photo)).error


def test_a_tagger_needs_every_score(serve, tmp_path):
    head = "(int64[N,S] input_ids, int64[N,S] attention_mask) => (float[N,S,5] logits)"
    body = "all = Gather(table, input_ids) logits, i = TopK(all, five)"
    proto = model(f"{head} {{ {body} }}", table=np.eye(20, 5, dtype="f"), five=np.int64([5]))
    folder = write_tagger(tmp_path / "m")
    save(tmp_path, "m", proto)
    assert "ranked output 'logits'" in serve(folder).post("/models/m", {"inputs": "Ada"}).error
