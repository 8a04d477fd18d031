"""Tabular models as their users call them: rows by column, missing values, classes and maps."""

import json
import pickle

import numpy as np
import onnx
import pytest
from graphs import model, reference, save
from harness import run
from onnx import TensorProto, helper

NAN = float("nan")


def tabular(graph, maps=(), metadata=None):
    """As graphs.model, with `ml.` for the domain. Outputs that are named in `maps` are ZipMaps'."""
    proto = model(graph.replace("ml.", "ai.onnx.ml."))
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    of_strings = helper.make_map_type_proto(TensorProto.STRING, floats)
    for port in proto.graph.input:
        if port.name in maps:
            port.type.CopyFrom(of_strings)
    for port in proto.graph.output:
        if port.name in maps:
            port.type.CopyFrom(helper.make_sequence_type_proto(of_strings))
    helper.set_model_props(proto, metadata or {})
    return proto


CHURN = tabular(
    """(float[N,1] age, int64[N,1] rooms, string[N,1] home_town)
    => (string[N] label, float[N,2] p) {
    a = ml.Imputer<imputed_value_floats=[40.0], replaced_value_float=nan>(age)
    b = ml.Scaler<offset=[40.0], scale=[0.1]>(a)
    c = ml.OneHotEncoder<cats_strings=["Lyon", "Oslo", "nan"], zeros=0>(home_town)
    d = Flatten(c)  e = Cast<to=1>(rooms)  x = Concat<axis=1>(b, d, e)
    label, s = ml.LinearClassifier<classlabels_strings=["stays", "leaves"], intercepts=[0.0, 0.1],
        coefficients=[1.0, 2.0, 0.0, 1.0, 0.0, -1.0, 0.0, 2.0, -1.0, 0.1],
        post_transform="SOFTMAX">(x)
    p = ml.ZipMap<classlabels_strings=["stays", "leaves"]>(s) }""",
    maps=["p"],
)
SAME = "(float[N,3] x) => (float[N,3] y) { y = ml.Scaler<offset=[0.0], scale=[1.0]>(x) }"
STUMP = """(float[N,1] x) => (int64[N] label, float[N,2] p) {
    label, p = ml.TreeEnsembleClassifier<classlabels_int64s=[-1, 1], nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2], nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_featureids=[0, 0, 0], nodes_values=[5.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0],
        nodes_missing_value_tracks_true=[1, 0, 0], class_treeids=[0, 0], class_nodeids=[1, 2],
        class_ids=[0, 0], class_weights=[0.0, 1.0]>(x) }"""
SVM = """(float[N,1] x) => (string[N] label, float[N,2] s) {
    label, s = ml.SVMClassifier<classlabels_strings=["high", "low"], vectors_per_class=[1, 1],
        support_vectors=[1.0, -1.0], coefficients=[1.0, -1.0], rho=[0.0]>(x) }"""
APART = """(float[N,3] x, float[N,3] votes) => (int64[N] label, float[N,3] p) {
    classes = Constant<value_ints=[30, 10, 20]>()  best = ArgMax<axis=1, keepdims=0>(votes)
    label = Gather(classes, best)  p = ml.Scaler<offset=[0.0], scale=[1.0]>(x) }"""
WORDS = """(float[N] bag) => (float[N,3] y) {
    y = ml.DictVectorizer<string_vocabulary=["a", "b", "c=d"]>(bag) }"""
SPARSE = """(float[N] bag) => (int64[N,3] y) {
    y = ml.CastMap<map_form="SPARSE", max_map=3, cast_to="TO_INT64">(bag) }"""
PAIR = """(float[N,2] numbers, string[N,2] names) => (float[N,2] y, string[N,2] z) {
    y = Identity(numbers)  z = Identity(names) }"""
METADATA = {"json": '["a", "b", "é c"]', "python": "['a', 'b', 'é c']", "commas": "a, b,é c\r\n"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve_for_module):
    root = tmp_path_factory.mktemp("tabular")
    save(root, "churn", CHURN)
    save(root, "renamed", CHURN, labels=["no", "yes"])
    save(root, "unnamed", tabular(SAME))
    save(root, "config", tabular(SAME), config={"columns": ["a", "b", "é c"]})
    for name, names in {**METADATA, "short": "a,b"}.items():
        save(root, name, tabular(SAME, metadata={"feature_names": names}))
    save(root, "stump", tabular(STUMP))
    save(root, "svm", tabular(SVM))
    save(root, "apart", tabular(APART))
    save(root, "apart_best", tabular(APART), config={"classify": {"top_k": 1}})
    save(root, "words", tabular(WORDS, maps=["bag"]))
    save(root, "sparse", tabular(SPARSE, maps=["bag"]))
    save(
        root, "pair", model(PAIR), config={"columns": {"numbers": ["a", "b"], "names": ["c", "d"]}}
    )
    save(root, "plain", model("(float[N,1] a, float[N,1] b) => (float[N,1] y) { y = Add(a, b) }"))
    return serve_for_module(root)


def call(server, target, status=200, **body):
    reply = server.post(f"/v1/models/{target}", body)
    assert reply.status == status, reply.body
    return next(iter(reply.json().values()))


ROWS = [
    {"age": 30, "rooms": 2, "home_town": "Oslo"},
    {"home town": "Lyon", "age": None, "rooms": 1},
    {"age": 70.5, "rooms": True, "home_town": None},
]


@pytest.fixture(scope="module")
def expected():
    towns = np.array([["Oslo"], ["Lyon"], ["nan"]], object)
    feeds = {"age": np.float32([[30], [NAN], [70.5]]), "rooms": np.int64([[2], [1], [1]])}
    return reference(CHURN)(feeds | {"home_town": towns})


@pytest.mark.parametrize("form", ["instances", "examples"])
def test_rows_by_column(server, expected, form):
    rows = call(server, "churn:predict", **{form: ROWS})
    assert [row["label"] for row in rows] == list(expected["label"])
    shares = [[row["stays"], row["leaves"]] for row in expected["p"]]
    np.testing.assert_allclose([row["p"] for row in rows], shares, 1e-5)


def test_whole_columns(server, expected):
    columns = {
        "age": [30, None, 70.5],
        "rooms": [[2], [1], [1]],
        "home_town": ["Oslo", "Lyon", None],
    }
    assert call(server, "churn:predict", inputs=columns)["label"] == list(expected["label"])


def test_the_keys_of_a_zip_map_are_the_labels(server, expected):
    results = call(server, "churn:classify", instances=ROWS)
    assert [row[0][0] for row in results] == list(expected["label"])
    assert list(map(dict, results)) == [pytest.approx(row, rel=1e-5) for row in expected["p"]]
    assert call(server, "renamed:classify", instances=ROWS)[0][0] == ["yes", results[0][0][1]]
    inputs = [("age", "FP32", 30), ("rooms", "INT64", 2), ("home_town", "BYTES", "Oslo")]
    body = {
        "inputs": [{"name": n, "datatype": t, "shape": [1], "data": [x]} for n, t, x in inputs],
        "outputs": [{"name": "p", "parameters": {"classification": 1}}],
    }
    (best,) = server.post("/v2/models/churn/infer", body).outputs()["p"].flat
    assert best.endswith(b":1:leaves")


def test_classes_with_no_zip_map(server):
    low, high = [["-1", 1], ["1", 0]], [["1", 1], ["-1", 0]]
    assert call(server, "stump:classify", instances=[5, 6, None]) == [low, high, low]


def test_the_best_class_of_an_svm_is_its_label(server):
    labels = [row["label"] for row in call(server, "svm:predict", instances=[[2], [-2]])]
    results = call(server, "svm:classify", instances=[[2], [-2]])
    assert [row[0][0] for row in results] == labels == ["high", "low"]
    assert all(row[0][1] > 0.9 for row in results)


def test_a_models_own_label_comes_first(server):
    shares = np.log([0.5, 0.3, 0.2]).tolist()
    rows = [{"x": shares, "votes": votes} for votes in np.eye(3).tolist()]
    a, b, c = (["30", pytest.approx(0.5)], ["10", pytest.approx(0.3)], ["20", pytest.approx(0.2)])
    assert call(server, "apart:classify", instances=rows[:2]) == [[a, b, c], [b, a, c]]
    assert call(server, "apart_best:classify", instances=rows[:2]) == [[a], [b]]
    assert "own label last in row 2" in call(server, "apart:classify", 400, instances=rows)


def test_a_models_own_label_comes_first_in_classification(server):
    def ask(votes, count):
        data = {"x": [5, 3, 2] * len(votes), "votes": votes}
        tensor = {"datatype": "FP32", "shape": [len(votes), 3]}
        body = {
            "inputs": [tensor | {"name": name, "data": each} for name, each in data.items()],
            "outputs": [{"name": "p", "parameters": {"classification": count}}],
        }
        return server.post("/v2/models/apart/infer", body)

    a, b, c = b"5.000000:0:30", b"3.000000:1:10", b"2.000000:2:20"
    votes = np.eye(3).tolist()
    assert ask(votes[:2], 3).outputs()["p"].tolist() == [[a, b, c], [b, a, c]]
    assert ask(votes[:2], 1).outputs()["p"].tolist() == [[a], [b]]
    assert "own label last in row 2" in ask(votes, 1).error


@pytest.mark.parametrize("name", ["config", *METADATA])
def test_named_columns_of_a_matrix(server, name):
    rows = [
        {"a": 1, "b": 2, "é c": 3},
        {"é c": None, "b": True, "a": 4},
        {"a": 7, "b": 8, "é c": 9},
    ]
    matrix = [[1, 2, 3], [4, 1, NAN], [7, 8, 9]]
    columns = {key: [row[key] for row in rows] for key in rows[1]}
    examples = [row | {"id": "x"} for row in rows]
    lists = [[1, 2, 3], [4, 1, None], [7, 8, 9]]
    for body in [
        {"instances": rows},
        {"inputs": columns},
        {"examples": examples},
        {"inputs": lists},
    ]:
        np.testing.assert_array_equal(call(server, f"{name}:predict", **body), matrix)


def test_columns_of_several_inputs(server):
    rows = [{"c": "x", "a": 1, "d": None, "b": 2}, {"a": 3, "b": 4, "c": "y", "d": "z"}]
    assert server.predict("pair", rows) == [
        {"y": [1, 2], "z": ["x", ""]},
        {"y": [3, 4], "z": ["y", "z"]},
    ]


def test_a_context_fills_its_columns(server):
    body = {"examples": [{"a": 1, "b": 2}, {"a": 3, "b": 4}], "context": {"é c": 9}}
    assert call(server, "config:predict", **body) == [[1, 2, 9], [3, 4, 9]]


def test_maps_have_zeros_for_what_they_leave_out(server):
    rows = [{}, {"c=d": 1, "a": 2.5}, {}, {"b": 3}, {}]
    zeros = [0, 0, 0]
    assert server.predict("words", rows) == [zeros, [2.5, 0, 1], zeros, [0, 3, 0], zeros]
    assert server.predict("words", [{"bag": {"b": 3}}, {"bag": {}}]) == [[0, 3, 0], zeros]
    assert server.predict("sparse", [{"2": 7.5}]) == [[0, 0, 7]]


def test_a_string_in_a_map_is_a_category(server):
    rows = [{"c": "d", "a": 2}, {"b": 1}, {"c": "d"}]
    assert server.predict("words", rows) == [[2, 0, 1], [0, 1, 0], [0, 0, 1]]
    rows = [{"c": "d", "id": "x"}, {"c": "unseen", "a": 1}]
    assert call(server, "words:predict", examples=rows) == [[0, 0, 1], [1, 0, 0]]


def test_any_model_takes_a_named_number_or_null(server):
    rows = [{"a": 1, "b": 2}, {"a": None, "b": 2}]
    np.testing.assert_array_equal(server.predict("plain", rows), [[3], [NAN]])
    assert "is null" in call(server, "plain:predict", 400, inputs={"a": [[None]], "b": [[1]]})


ROW = {"a": 1, "b": 2, "é c": 3}


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("churn", {"instances": [ROWS[0] | {"agee": 1}]}, "no input 'agee'; the nearest is 'age'"),
        ("churn", {"instances": [ROWS[0] | {"rooms": None}]}, "INT64 has no missing value"),
        ("churn", {"instances": [ROWS[0] | {"home_town": "Rome"}]}, "'Rome' is not a category"),
        ("churn", {"instances": [ROWS[0], {"age": 1, "rooms": 1}]}, "missing from row 1"),
        ("config", {"instances": [ROW | {"bb": 1}]}, "no column 'bb'; the nearest is 'b'"),
        ("config", {"examples": [{"a": 1, "B": 2, "é c": 3}]}, "no column 'B'; the nearest is 'b'"),
        ("config", {"inputs": {"a": [1], "B": [2], "é c": [3]}}, "the nearest is 'b'"),
        ("config", {"instances": [ROW, {"a": 1, "b": 2}]}, "column 'é c' is missing from row 1"),
        ("config", {"instances": [{"a": 1}, ROW]}, "column 'b' is missing from row 0"),
        ("config", {"instances": [ROW, {}]}, "missing from row 1"),
        ("config", {"inputs": {"a": [1, 2], "b": [1], "é c": [1, 2]}}, "'b' is missing from row 1"),
        ("config", {"instances": [ROW | {"b": "2"}]}, "column 'b' of row 0: the value must be a n"),
        ("config", {"instances": [ROW | {"b": [2]}]}, "column 'b' of row 0"),
        ("config", {"instances": [[1, 2, 3], ROW]}, "both whole and by its columns"),
        ("config", {"instances": [ROW, [1, 2, 3]]}, "column 'a' is missing from row 1"),
        ("config", {"examples": [ROW], "context": {"a": 1}}, "column 'a' is given twice"),
        ("config", {"instances": [ROW], "context": {"a": 1}}, "goes with 'examples'"),
        ("words", {"instances": [{"c=e": 1}]}, "the nearest is 'c=d'"),
        ("words", {"instances": [{"c": "e"}]}, "no column 'c=e'; the nearest is 'c=d'"),
        ("words", {"instances": [{"c": "d", "c=d": 1}]}, "given twice"),
        ("words", {"inputs": {"a": [1], "c": ["d"]}}, "'c' has categories"),
        ("words", {"examples": [{"a": 1}], "context": {"c": "d"}}, "'c' has categories"),
        ("words", {"inputs": {"a": [1, 2], "b": [3]}}, "'b' has 1 rows"),
        ("words", {"inputs": {"a": 1, "b": [2, 3]}}, "'b' has 2 rows"),
        ("pair", {"instances": [{"number": [1, 2]}]}, "the nearest is 'numbers'"),
        ("unnamed", {"instances": [ROW]}, 'name its 3 columns under "columns"'),
        ("short", {"instances": [ROW]}, 'name its 3 columns under "columns"'),
    ],
)
def test_wrong_rows(server, name, body, message):
    assert message in call(server, f"{name}:predict", 400, **body)


def test_a_column_that_is_given_twice(server):
    reply = server.post("/v1/models/config:predict", '{"instances": [{"a": 1, "b": 2, "a": 3}]}')
    assert "column 'a' is given twice" in reply.error


def test_what_the_load_says(server):
    assert "the metadata 'feature_names' is not used" in server.log
    assert "made-up inputs failed" not in server.log
    assert server.get("/v2/models/churn/config").json()["max_batch_size"] == 128
    assert server.get("/v2/models/stump/config").json()["max_batch_size"] == 1024


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["a", "b"], "it has 2 names, but input 'x' has the shape [?,3]"),
        (["a", "b", "a"], "two columns are named 'a'"),
        ({"X": ["a", "b", "c"]}, 'the nearest is "x"'),
        ([1, 2, 3], "expected a string"),
    ],
)
def test_wrong_columns_fail_the_load(tmp_path, columns, message):
    onnx.save(tabular(SAME), tmp_path / "model.onnx")
    setting = f"columns={json.dumps(columns)}"
    assert message in run("inspect", tmp_path / "model.onnx", "--set", setting, status=1).stderr


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("model.pkl", pickle.dumps([]), "skl2onnx"),
        ("model.joblib", b"x^\xb4", "skl2onnx"),
        ("model.json", b'{"learner":{"attributes":{}}}', "convert_xgboost"),
        ("model.ubj", b"{L\0\0\0\0\0\0\0\7learner", "convert_xgboost"),
        ("model.txt", b"tree\r\nversion=v4\r\n", "convert_lightgbm"),
        ("model.cbm", b"CBM1", 'format="onnx"'),
    ],
)
def test_a_library_s_own_file_gets_the_way_to_export_it(tmp_path, name, start, advice):
    (tmp_path / name).write_bytes(start)
    for path in [tmp_path, tmp_path / name]:
        assert advice in run("inspect", path, status=1).stderr
