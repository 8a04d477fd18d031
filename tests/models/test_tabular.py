"""Real exports of scikit-learn, XGBoost, LightGBM and CatBoost, against ONNX Runtime."""

import warnings

import numpy as np
import onnx
import pytest
from graphs import reference
from harness import Server, as_bytes
from tabular_cases import EXPORTS, from_sklearn, make, table


def with_margins(proto):
    """ONNX Runtime 1.26 alone takes the share of votes p for a margin, and so gives [-p, p].

    It is given the margin p - 1/2 instead, and a half is added to what it gives.
    """
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    for place, node in reversed(list(enumerate(proto.graph.node))):
        found = {each.name: each for each in node.attribute}
        if node.op_type != "TreeEnsembleClassifier" or "base_values" in found:
            continue
        weights = found["class_weights"].floats
        if any(found["class_ids"].ints) or min(weights) < 0 or found["post_transform"].s != b"NONE":
            continue
        node.attribute.append(onnx.helper.make_attribute("base_values", [-0.5]))
        shares, node.output[1] = node.output[1], f"margins_{place}"
        shift = {"domain": node.domain, "offset": [-0.5], "scale": [1.0]}
        scaler = onnx.helper.make_node("Scaler", node.output[1:], [shares], **shift)
        proto.graph.node.insert(place + 1, scaler)
    return proto


def as_tensors(outputs, proto):
    """ONNX Runtime's lists of maps and of tensors, as inferd gives them."""
    for name, value in outputs.items():
        if not isinstance(value, list):
            yield name, as_bytes(value) if value.dtype == object else value
        elif isinstance(value[0], dict):
            (zip_map,) = (node for node in proto.graph.node if node.op_type == "ZipMap")
            keys = onnx.helper.get_attribute_value(zip_map.attribute[0])
            keys = [key.decode() if isinstance(key, bytes) else key for key in keys]
            yield name, np.float32([[row[key] for key in keys] for row in value])
        else:
            yield from ((f"{name}.{i}", item) for i, item in enumerate(value))


def check_classes(server, name, feeds, labels, scores):
    """Rows go by column, with null for NaN."""
    columns = {key: np.where(x != x, None, x).tolist() for key, x in feeds.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    reply = server.post("/v1/models/model:classify", {"instances": rows})
    if reply.status == 400 and name == "OneVsRest-svm-names":
        assert "own label last" in reply.error
        return
    results = reply.json()["results"]
    names = [each.decode() if isinstance(each, bytes) else str(each) for each in labels.flat]
    assert [row[0][0] for row in results] == names
    if scores.min() >= 0 and np.allclose(scores.sum(1), 1):
        best = [max(score for _, score in row) for row in results]
        np.testing.assert_allclose(best, scores.max(1), 1e-5)


@pytest.mark.parametrize("name", EXPORTS)
def test_export(name, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        proto, feeds = EXPORTS[name]()
    onnx.save(proto, tmp_path / "model.onnx")
    expected = dict(as_tensors(reference(with_margins(proto))(feeds), proto))
    with Server(tmp_path / "model.onnx") as server:
        actual = server.infer("model", feeds)
        assert actual.keys() == expected.keys()
        for key, array in expected.items():
            assert (actual[key].dtype, actual[key].shape) == (array.dtype, array.shape), key
            if array.dtype.kind == "f":
                np.testing.assert_allclose(actual[key], array, 1e-4, 2e-5, err_msg=key)
            else:
                np.testing.assert_array_equal(actual[key], array, key)
        labels, scores, *_ = [*actual.values(), None]
        has_labels = next(iter(actual)).endswith("label") and "class_labels" not in actual
        if has_labels and labels.ndim == 1 and np.ndim(scores) == 2:
            check_classes(server, name, feeds, labels, scores)
        assert "made-up inputs failed" not in server.log


@pytest.mark.parametrize("name", ["RandomForestClassifier", "DecisionTreeClassifier"])
def test_two_classes_against_scikit_learn(name, tmp_path):
    estimator = make(name, max_depth=4)
    onnx.save(from_sklearn(estimator, "signs")[0], tmp_path / "model.onnx")
    x, _ = table("signs")
    with Server(tmp_path / "model.onnx") as server:
        labels, shares = server.infer("model", {"X": x}).values()
    np.testing.assert_array_equal(labels, estimator.predict(x))
    np.testing.assert_allclose(shares, estimator.predict_proba(x), atol=1e-5)
