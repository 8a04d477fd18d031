"""?outputs= and ?top_k=, and the version that every prediction names."""

import numpy as np
import pytest
from graphs import model, save

ROWS = {"instances": [[1, 2, 3, 4, 5, 6]]}
X = np.float32(ROWS["instances"])


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    proto = model(
        """(float[N,6] x) => (float[N,6] y, float[N,6] minus, float[N,6] a, float[N,6] b)
        { y = Identity(x)  minus = Neg(x)  a = Add(x, x)  b = Mul(x, x) }"""
    )
    for node, output, name in zip(
        proto.graph.node[2:], proto.graph.output[2:], ["495", "a,b"], strict=True
    ):
        node.output[0] = output.name = name
    save(root, "net", proto, version=7, labels=list("abcdef"), config={"classify": {"output": "y"}})
    return serve_for_module(root)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("outputs=minus", -X[0]),
        ("outputs=495&cache=1", 2 * X[0]),
        ("outputs=a%2Cb", X[0] ** 2),
        ("outputs=minus,y", {"minus": -X[0], "y": X[0]}),
        ("outputs=y%2C+495", {"y": X[0], "495": 2 * X[0]}),
    ],
)
def test_outputs_are_chosen(server, query, expected):
    (row,) = server.post(f"/v1/models/net:predict?{query}", ROWS).json()["predictions"]
    np.testing.assert_equal(row, expected)


@pytest.mark.parametrize(
    ("query", "labels"), [("", "fedcb"), ("top_k=2", "fe"), ("top_k=99999999999", "fedcba")]
)
def test_classes_are_counted(server, query, labels):
    (row,) = server.post(f"/v1/models/net:classify?{query}", ROWS).json()["results"]
    assert "".join(label for label, _ in row) == labels
    assert row[0][1] == pytest.approx(np.exp(6) / np.exp(X).sum())


def test_top_k_may_lie_beside_the_tensors(server):
    for body in ({"top_k": 2, **ROWS}, {**ROWS, "top_k": 2}):
        (row,) = server.post("/v1/models/net:classify", body).json()["results"]
        assert [label for label, _ in row] == ["f", "e"]
    assert "1 or more" in server.post("/v1/models/net:classify", {**ROWS, "top_k": 0}).error


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("predict?output=y", "is it 'outputs'?"),
        ("predict?Outputs=y", "is it 'outputs'?"),
        ("predict?outputs%5B%5D=y", "is it 'outputs'?"),
        ("predict?outputs=minu", "the nearest is 'minus'"),
        ("predict?outputs=", "no output ''"),
        ("predict?outputs", "no output ''"),
        ("predict?outputs=y,", "no output ''"),
        ("predict?outputs=y,y", "asked for twice"),
        ("predict?outputs=y&outputs=minus", "the query has 'outputs' twice"),
        ("predict?top_k=1", "'top_k' goes with :classify"),
        ("classify?outputs=y", "'outputs' goes with :predict"),
        ("regress?outputs=y", "'outputs' goes with :predict"),
        ("preprocess?top_k=1", "'top_k' goes with :classify"),
        *[(f"classify?{key}=1", "is it 'top_k'?") for key in ("topk", "topK", "top-k", "top_n")],
        *[(f"classify?top_k={k}", "1 or more") for k in ("0", "-1", "1.5", "all", "", "null")],
        ("classify?top_k=1,2", "in the query"),
        ("classify?dimensions=2", "'dimensions' means nothing to model 'net'"),
    ],
)
def test_nothing_is_ignored(server, target, words):
    reply = server.post(f"/v1/models/net:{target}", ROWS)
    assert reply.status == 400 and words in reply.error, reply.body


def test_v2_points_to_its_own_way(server):
    for query, words in [("outputs=y", "in the body"), ("top_k=1", '"classification"')]:
        body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 6], "data": [0] * 6}]}
        assert words in server.post(f"/v2/models/net/infer?{query}", body).error


def test_every_prediction_names_its_version(server):
    verbs = ["predict", "classify", "preprocess", "profile"]
    replies = [server.post(f"/v1/models/net:{verb}", ROWS) for verb in verbs]
    replies.append(server.try_infer("net", {"x": X}))
    assert [reply.headers["Inferd-Version"] for reply in replies] == ["7"] * 5
