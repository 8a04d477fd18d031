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
    "square": np.int64([0, 2, 2]),
    "ends": np.int64([0, 0, 0, 2]),
    "counts": np.int32([[1, 0, 3, 2]] * 4),
    "wider": np.int64([1, 1, 2]),
    "parted": np.int64([0, 2, 4, 2]),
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
    "padded": ("float[N,4] y", "v, i = TopK(x, two) y = Pad(v, ends)"),
    "paired": ("float[N,8] y", f"{GRID} v, i = TopK<axis=1>(m, two) y = Flatten(v)"),
    "looped": (
        "float[N,4] y",
        SORT
        + """ y = Loop(two, , v) <body = b (int64 n, bool c, float[N,4] p) => (bool d, float[N,4] q)
        { d = Identity(c) q = Div(p, bar) }>""",
    ),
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
    "chosen_counts": ("float[N,4] y", f"{BEST} n = Gather(counts, c) y = Cast<to=1>(n)"),
    "sort_pooled": (
        "float[N,4] y",
        "r = Reshape(x, square) v, i = TopK<axis=1>(r, two) f = Flatten(v) y = MatMul(f, table)",
    ),
    "split_features": (
        "float[N,4] y",
        f"""{GRID} v, i = TopK<axis=1>(m, two) t = Tile(v, wider) r = Reshape(t, parted)
        y = ReduceMean<axes=[1,3],keepdims=0>(r)""",
    ),
    "rows_by_length": (
        "float[N,4] y",
        """s = ReduceSum<keepdims=0>(x, one) n = Shape(s) v, i = TopK(s, n) g = Gather(x, i)
        h = MatMul(g, table) w, back = TopK<largest=0>(i, n) y = Gather(h, back)""",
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


def save_segmenter(root, name, channels, body, **more):
    graph = f"(float[N,3,8,8] x) => (float[N,{channels},8,8] y) {{ {body} }}"
    proto = model(graph, **CONSTANTS, up=np.float32([1, 1, 2, 2]))
    save(root, name, proto, config={"task": "image-segmentation", "image": {"scale": 1}}, **more)
    return lambda photo: reference(proto)({"x": np.float32(photo).transpose(2, 0, 1)[None]})["y"]


@pytest.mark.parametrize(
    "body",
    [
        "c = ArgMax<axis=1>(x) y = Cast<to=1>(c)",
        "v, c = TopK<axis=1>(x, one) y = Cast<to=1>(c)",
        "c = ArgMax<axis=1>(x) t = Transpose<perm=[0,1,3,2]>(c) y = Cast<to=1>(t)",
        """p = MaxPool<kernel_shape=[2,2],strides=[2,2]>(x) c = ArgMax<axis=1>(p)
        f = Cast<to=1>(c) y = Resize(f, , up)""",
    ],
    ids=["argmax", "top_one", "turned", "resized"],
)
def test_a_segmenter_may_give_its_classes_as_floats(serve, tmp_path, body):
    photo = noise(8, 8)
    classes = save_segmenter(tmp_path, "m", 1, body)(photo)[0, 0]
    masks = read_masks(serve(tmp_path).post("/models/m", encode(photo)).json())
    assert list(masks) == ["0", "1", "2"]
    for name, mask in masks.items():
        np.testing.assert_array_equal(mask, classes == int(name))


def test_a_segmenter_needs_every_score(serve, tmp_path):
    save_segmenter(tmp_path, "m", 2, "y, i = TopK<axis=1>(x, two)")
    assert "ranked output 'y'" in serve(tmp_path).post("/models/m", encode(noise(8, 8))).error


def test_the_mask_of_one_class_is_a_foreground(serve, tmp_path):
    body, photo = "c = ArgMax<axis=1>(x) e = Equal(c, two) y = Cast<to=1>(e)", noise(8, 8)
    expected = save_segmenter(tmp_path, "m", 1, body, labels=["owl"])(photo)[0, 0]
    masks = read_masks(serve(tmp_path).post("/models/m", encode(photo)).json())
    assert list(masks) == ["owl"]
    np.testing.assert_array_equal(masks["owl"], expected == 1)


def test_a_tagger_needs_every_score(serve, tmp_path):
    head = "(int64[N,S] input_ids, int64[N,S] attention_mask) => (float[N,S,5] logits)"
    body = "all = Gather(table, input_ids) logits, i = TopK(all, five)"
    proto = model(f"{head} {{ {body} }}", table=np.eye(20, 5, dtype="f"), five=np.int64([5]))
    folder = write_tagger(tmp_path / "m")
    save(tmp_path, "m", proto)
    assert "ranked output 'logits'" in serve(folder).post("/models/m", {"inputs": "Ada"}).error
