"""Inputs that a request may leave out, or that the file already has a value for."""

import numpy as np
import onnx
import pytest
from graphs import model, reference, save
from harness import run

SHIFT = model(
    "(float[2] k, float[N,2] x) => (float[N,2] y) { y = Add(x, k) }", k=np.float32([100, 200])
)
FOLD = model(
    "(float[N,4] x, int64[2] form) => (float[A,B] y) { y = Reshape(x, form) }",
    form=np.int64([-1, 2]),
)
MAYBE = model(
    """(float[N,2] x, optional(float[2]) k) => (float[N,2] y) {
        given = OptionalHasElement(k)
        y = If(given) <
            then_branch = t () => (float[N,2] sum) { v = OptionalGetElement(k) sum = Add(x, v) },
            else_branch = e () => (float[N,2] same) { same = Identity(x) }>
    }""",
    opset=18,
)
NEEDY = model(
    "(float[N,2] x, optional(float[2]) k) => (float[N,2] y) "
    "{ v = OptionalGetElement(k) y = Add(x, v) }",
    opset=18,
)
SCALED = model("(float[N,2] x, float k) => (float[N,2] y) { y = Mul(x, k) }")
X, K = np.float32([[1, 2]]), np.float32([10, 20])


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root, "fixed", SHIFT)
    save(root, "open", SHIFT, config={"overridable": ["k"]})
    save(root, "fold", FOLD, config={"overridable": ["form"]})
    for name, proto in {"maybe": MAYBE, "needy": NEEDY, "scaled": SCALED}.items():
        save(root, name, proto)
    return serve_for_module(root)


def predict(server, name, body):
    return server.post(f"/v1/models/{name}:predict", body)


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": {"x": [[1, 2]], "k": [10, 20]}},
        {"instances": [{"x": [1, 2], "k": [10, 20]}]},
        {"examples": [{"x": [1, 2], "k": [10, 20]}]},
        {"examples": [{"x": [1, 2]}], "context": {"k": [10, 20]}},
    ],
)
def test_a_value_for_an_initializer_is_never_ignored(server, body):
    reply = predict(server, "fixed", body)
    assert reply.status == 400 and "'k'" in reply.error and '"overridable"' in reply.error


def test_nor_is_it_on_v2(server):
    assert '"overridable"' in server.try_infer("fixed", {"x": X, "k": K}).error


@pytest.mark.parametrize(("name", "proto"), [("open", SHIFT), ("maybe", MAYBE)])
def test_an_optional_input_may_be_given_or_left_out(server, name, proto):
    expected = reference(proto)
    for inputs in ({"x": X, "k": K}, {"x": X}, {"x": X, "k": -K}, {"x": X}):
        y = expected(inputs)["y"].tolist()
        assert server.infer(name, inputs)["y"].tolist() == y
        columns = {key: value.tolist() for key, value in inputs.items()}
        assert predict(server, name, {"inputs": columns}).json() == {"outputs": y}
    assert server.infer(name, {"x": X, "k": K})["y"].tolist() == [[11, 22]]
    assert server.predict(name, [[1, 2], [1, 2]]) == 2 * expected({"x": X})["y"].tolist()
    prepared = server.post(f"/v1/models/{name}:preprocess", {"inputs": [[1, 2]]}).json()
    assert prepared["inputs"] == {"x": [[1, 2]]}
    ports = server.get(f"/v2/models/{name}/config").json()["input"]
    assert {port["name"]: port.get("optional", False) for port in ports} == {"x": False, "k": True}


def test_a_misspelt_optional_input_is_not_taken_as_left_out(server):
    reply = predict(server, "open", {"inputs": {"x": [[1, 2]], "K": [10, 20]}})
    assert reply.status == 400 and "no input 'K'" in reply.error


def test_a_value_in_a_context_that_nothing_reads_is_refused(server):
    reply = predict(server, "open", {"instances": [[1, 2]], "context": {"k": [10, 20]}})
    assert reply.status == 400 and "put 'k' in 'instances'" in reply.error


def test_a_form_cannot_drop_a_value(server):
    part = 'Content-Disposition: form-data; name="k"\r\n\r\n10'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    for name, words in [("open", "only files"), ("fixed", '"overridable"')]:
        reply = server.post(f"/v1/models/{name}:predict", f"--b\r\n{part}\r\n--b--\r\n", headers)
        assert reply.status == 400 and words in reply.error


def test_an_optional_input_is_checked_like_any_other(server):
    assert (
        "must be FP32 [2]" in predict(server, "open", {"inputs": {"x": [[1, 2]], "k": [1]}}).error
    )


def test_an_overridable_shape_is_not_folded_away(server):
    x = np.float32([[1, 2, 3, 4]])
    assert server.infer("fold", {"x": x})["y"].shape == (2, 2)
    assert server.infer("fold", {"x": x, "form": np.int64([4, 1])})["y"].shape == (4, 1)


def test_a_model_that_reads_what_was_left_out_says_so(server):
    assert server.infer("needy", {"x": X, "k": K})["y"].tolist() == [[11, 22]]
    assert "empty optional" in server.try_infer("needy", {"x": X}).error


@pytest.mark.parametrize("name", ["x", "other"])
def test_only_an_input_with_an_initializer_is_overridable(tmp_path, name):
    folder = save(tmp_path, "net", SHIFT, config={"overridable": [name]})
    assert f"\"overridable\" names '{name}'" in run("inspect", folder, status=1).stderr


def test_a_sparse_initializer_is_a_value_too(serve, tmp_path):
    proto = onnx.ModelProto.FromString(SHIFT.SerializeToString())
    indices = onnx.numpy_helper.from_array(np.int64([0, 1]), "where")
    sparse = onnx.helper.make_sparse_tensor(proto.graph.initializer.pop(), indices, [2])
    proto.graph.sparse_initializer.append(sparse)
    server = serve(save(tmp_path, "net", proto))
    assert server.predict("net", [[1, 2]]) == [[101, 202]]
    assert server.try_infer("net", {"x": X, "k": K}).status == 400


def test_a_scalar_may_come_as_a_list_of_one(server):
    inputs = {"x": X, "k": np.float32([3])}
    assert server.infer("scaled", inputs)["y"].tolist() == reference(SCALED)(inputs)["y"].tolist()
    for body, expected in [
        ({"inputs": {"x": [[1, 2]], "k": [3]}}, [[3, 6]]),
        ({"instances": [{"x": [1, 2], "k": 3}]}, [[3, 6]]),
        ({"examples": [{"x": [1, 2]}, {"x": [3, 4]}], "context": {"k": 3}}, [[3, 6], [9, 12]]),
    ]:
        assert list(predict(server, "scaled", body).json().values()) == [expected]
    assert predict(server, "scaled", {"inputs": {"x": [[1, 2]], "k": [3, 4]}}).status == 400


def test_a_newer_opset_is_refused_unless_it_is_allowed(tmp_path):
    folder = save(tmp_path, "net", model("(float[N] x) => (float[N] y) { y = Neg(x) }", opset=98))
    assert '"allow_newer_opset": true' in run("inspect", folder, status=1).stderr
    assert "opset 98" in run("inspect", folder, "--set", "allow_newer_opset=true").stdout


@pytest.mark.parametrize(
    ("config", "advice"), [({"overridable": ["k"]}, "name it among them"), ({}, "overridable")]
)
def test_an_input_beside_the_tensors_is_not_ignored(tmp_path, serve, config, advice):
    adder = model(
        "(float[2] x, float[2] k) => (float[2] y) <float[2] k = {5, 5}> { y = Add(x, k) }"
    )
    server = serve(save(tmp_path, "m", adder, config=config))
    reply = server.post("/v1/models/m:predict", {"inputs": [1, 2], "k": [10, 20]})
    assert reply.status == 400
    assert advice in reply.json()["error"]
    assert server.post("/v1/models/m:predict", {"inputs": [1, 2], "id": 1}).status == 200
