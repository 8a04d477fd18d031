"""Model files: the forms that must load, and the errors for those that must not."""

import json
import os

import graphs
import numpy as np
import onnx
import pytest
from harness import run
from onnx import TensorProto, helper, numpy_helper
from wire import field, nested_graphs

X = np.float32([[1, -2, 3], [4, 5, -6]])
W = np.float32([10, 20, 30])


def write(folder, proto, name="model.onnx"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(proto if isinstance(proto, bytes) else proto.SerializeToString())
    return folder / name


def answer(path, x=X):
    request = path.parent.parent / "request.json"
    request.write_text(json.dumps({"instances": x.tolist()}))
    return np.float32(json.loads(run("predict", path, request, "--json").stdout)["predictions"])


def failure(path):
    result = run("inspect", path, status=1)
    return result.stdout + result.stderr


def scaled():
    return graphs.model("(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }", w=W)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(scaled().SerializeToString()[:40], "cut off", id="cut off"),
        pytest.param(b"PK\x03\x04 a zip of PyTorch's", "another format", id="zip"),
        pytest.param(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull", id="lfs"),
        pytest.param(nested_graphs(5000), "nested too deeply", id="nested"),
        pytest.param(field(7, field(1, field(5, b"") * 10**6)), "its own size", id="bomb"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, data, cause):
    message = failure(write(tmp_path / "m", data))
    assert "model.onnx" in message and cause in message


def large_tensors():
    """One in each place that holds them. Each is read from where it lies in the file."""
    a, b, c = np.random.default_rng(0).normal(0, 1, (3, 3, 700)).astype("f")
    model = graphs.model(
        """(float[N,3] x) => (float[N,700] y) {
            b = Constant<value_float=0.0>()
            c = If(yes) <then_branch = t () => (float[3,700] p) { p = Identity(inner) },
                         else_branch = e () => (float[3,700] q) { q = Identity(b) }>
            w = Sum(a, b, c)  y = MatMul(x, w)
        }""",
        a=a,
        yes=True,
    )
    constant, choice = model.graph.node[:2]
    constant.attribute[0].CopyFrom(helper.make_attribute("value", numpy_helper.from_array(b)))
    choice.attribute[0].g.initializer.append(numpy_helper.from_array(c, "inner"))
    return model, a + b + c


def test_large_tensors_load_from_anywhere_in_the_file(tmp_path):
    model, w = large_tensors()
    np.testing.assert_allclose(answer(write(tmp_path / "m", model)), X @ w, atol=1e-4)


def test_a_large_tensor_must_lie_within_the_file(tmp_path):
    data = large_tensors()[0].SerializeToString()
    assert "cut off" in failure(write(tmp_path / "cut", data[:-1000]))

    # The importer's own note of a tensor's place, with a length of 2^28.
    forged = scaled()
    forged.graph.initializer[0].MergeFromString(b"\x90\xc7\xff\xff\x0f\x80\x80\x80\x80\x01")
    assert "past the end of the file" in failure(write(tmp_path / "forged", forged))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, nowhere)", "'nowhere' is used, but nothing makes it"),
        ("a = Neg(y) y = Neg(a)", "depends on itself"),
        ("y = Neg(x) y = Abs(x)", "'y' is made twice"),
        ("y = Add(x)", "Add node 'make_y': input 1 is missing"),
        ("y = Neg(x, x)", "takes at most 1"),
        ("y = MatMul(x, x, x)", "takes at most 2"),
        ("y = Conv(x, x, x, x)", "takes at most 3"),
        ("y = Conv<channels_last=1>(x, x)", "'channels_last' is unknown"),
        ("y = MaxPool<kernel_shape=[1], channels_last=1>(x)", "'channels_last' is unknown"),
        ("y = AveragePool<kernel_shape=[1], channels_last=0>(x)", "'channels_last' is unknown"),
        ("y = Add(x, i)", "input 1 is INT64, but must be FP32"),
        ("y = Add(x, pair)", "[?,3] and [2] do not broadcast"),
        ("y = Softmax<axis=1.5>(x)", "'axis' is of the wrong kind"),
        ("y = Concat(x, x)", "'axis' is missing"),
    ],
)
def test_an_invalid_graph_names_what_is_wrong(tmp_path, body, cause):
    proto = graphs.model(
        f"(float[N,3] x) => (float[N,3] y) {{ {body} }}", i=np.int64(1), pair=np.float32([1, 2])
    )
    assert cause in failure(write(tmp_path / "m", proto))


@pytest.mark.parametrize(("body", "cause"), [("Add(x)", "is missing"), ("Mul(x, c)", "BOOL")])
def test_an_invalid_node_in_a_branch_fails_the_load(tmp_path, body, cause):
    proto = graphs.model(f"""(float[N] x, bool c) => (float[N] y) {{ y = If(c) <
        then_branch = t () => (float[] a) {{ a = {body} }},
        else_branch = e () => (float[] b) {{ b = Neg(x) }}> }}""")
    assert cause in failure(write(tmp_path / "m", proto))


def test_a_tensor_with_too_little_data_is_named(tmp_path):
    proto = scaled()
    proto.graph.initializer[0].raw_data = bytes(8)
    assert "tensor 'w': it has 2 elements" in failure(write(tmp_path / "m", proto))


def test_everything_unsupported_is_listed_at_once(tmp_path, serve):
    proto = graphs.model(
        """(float[N,3] x, complex128[N] s) => (float[N,3] y) {
            a = Frobnicate(x)  b = Frobnicate(a)  c = acme.Gadget(b)  d = Relu<slope=1>(c)
            e = Pad<mode="spiral">(d, pads)  f = Cast<to=17>(e)  y = Add(f, z) }""",
        pads=np.int64([0, 0, 0, 0]),
        z=np.complex64([1j]),
    )
    write(tmp_path / "good", scaled())
    offline = failure(write(tmp_path / "m", proto))
    status = serve(tmp_path).get("/v1/models/m").body.decode()
    for expected in [
        "input 's': the type COMPLEX128",
        "Frobnicate node 'make_a', 'make_b'",
        "Gadget node 'make_c': it is from the domain 'acme'",
        "Relu node 'make_d': the attribute 'slope'",
        "Pad node 'make_e': 'mode' is",
        "Cast node 'make_f': 'to' names the type FLOAT8E4M3FN",
        "tensor 'z': the type COMPLEX64",
    ]:
        assert expected in offline and expected in status


def test_a_newer_ir_stamp_is_only_a_warning(tmp_path):
    proto = scaled()
    proto.ir_version = 99
    path = write(tmp_path / "m", proto)
    result = run("inspect", path)
    assert "IR version 99" in result.stdout + result.stderr
    np.testing.assert_array_equal(answer(path), X * W)


@pytest.mark.parametrize(
    "imports", ['"" : 11, "" : 13', '"" : 13, "" : 11', '"" : 11, "ai.onnx" : 13']
)
@pytest.mark.parametrize("body", ["Softmax<axis=0>(x)", "my.F(x)"])
def test_the_highest_import_of_the_default_domain_counts(tmp_path, imports, body):
    proto = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: [{imports}, "my" : 1]>
        g (float[1,2] x) => (float[1,2] y) {{ y = {body} }}
        <domain: "my", opset_import: [{imports}]> F (p) => (q) {{ q = Softmax<axis=0>(p) }}""")
    assert answer(write(tmp_path / "m", proto), np.float32([[1, 2]])).tolist() == [[1, 1]]


def test_a_function_cannot_bring_in_an_unknown_opset(tmp_path):
    proto = with_functions("""g (float[3] x) => (float[3] y) { y = my.F(x) }
        <domain: "my", opset_import: ["" : 98]> F (p) => (q) { q = Neg(p) }""")
    assert "its function has opset 98" in failure(write(tmp_path / "m", proto))


def test_control_flow_ignores_no_attribute(tmp_path):
    proto = graphs.model("""(float[N] x, bool c) => (float[N] y) { y = If(c) <invert = 1,
        then_branch = t () => (float[] a) { a = Abs(x) },
        else_branch = e () => (float[] b) { b = Neg(x) }> }""")
    assert "the attribute 'invert' is unknown" in failure(write(tmp_path / "m", proto))


def test_the_advice_for_an_old_opset_works(tmp_path):
    proto = graphs.model(
        "(float[2,3] x) => (float[2,3] y) { y = Mul<broadcast=1, axis=0>(x, w) }", 6, w=W[:2]
    )
    proto.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [2]))
    message = failure(write(tmp_path / "old", proto))
    assert "opset 6 is older than 7" in message and "or lower" not in message
    assert "onnx.version_converter.convert_version(model, 13)" in message
    converted = onnx.version_converter.convert_version(proto, 13)
    np.testing.assert_array_equal(answer(write(tmp_path / "new", converted)), X * W[:2, None])


def test_a_model_that_made_up_inputs_cannot_run_is_served(tmp_path, serve):
    proto = graphs.model(
        "(float[N,K] x) => (float[N,7] y) { y = Reshape(x, shape) }", shape=np.int64([0, 7])
    )
    server = serve(write(tmp_path / "m", proto))
    assert "not warmed up" in server.log
    assert server.predict("model", [[1] * 7]) == [[1] * 7]


def test_nodes_out_of_order_and_weights_listed_as_inputs(tmp_path):
    proto = graphs.model(
        "(float[N,3] x, float[3] w) => (float[N,3] y) { y = Neg(b) b = Relu(a) a = Mul(x, w) }", w=W
    )
    np.testing.assert_array_equal(answer(write(tmp_path / "m", proto)), -np.maximum(X * W, 0))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u4", "u8", "?"])
def test_weights_as_lists_of_numbers(tmp_path, dtype):
    weights = np.array([0, 1, 100]).astype(dtype)
    proto = graphs.model("(float[N,3] x) => (float[N,3] y) { f = Cast<to=1>(w) y = Mul(x, f) }")
    kind = helper.np_dtype_to_tensor_dtype(weights.dtype)
    proto.graph.initializer.append(helper.make_tensor("w", kind, [3], weights))
    np.testing.assert_array_equal(answer(write(tmp_path / "m", proto)), X * weights.astype("f"))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(tmp_path, indices):
    proto = graphs.model("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    places = numpy_helper.from_array(np.int64(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    np.testing.assert_array_equal(answer(write(tmp_path / "m", proto)), X + [[0, 7, 0], [0, 0, 9]])


def with_functions(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17, "my" : 1]> {text}')


def test_functions_nest_and_pass_attributes_on(tmp_path):
    head = '<domain: "my", opset_import: ["" : 17, "my" : 1]>'
    proto = with_functions(f"""
        g (float[N,3] x) => (float[N,3] y) {{
            a = my.Outer<leak=0.5>(x)  b = my.Inner(x)  y = Add(a, b) }}
        {head} Outer <leak> (p) => (q) {{ r = my.Inner<slope: float = @leak>(p)  q = Neg(r) }}
        {head} Inner <slope: float = 0.25> (p, top) => (q) {{
            r = LeakyRelu<alpha: float = @slope>(p)  q = Clip(r, , top) }}""")
    expected = graphs.reference(proto)({"x": X})["y"]
    np.testing.assert_array_equal(answer(write(tmp_path / "m", proto)), expected)


@pytest.mark.parametrize(
    ("count", "body", "cause"),
    [
        (1, "q = my.F0(p)", "nested over 200 deep"),
        (40, "r = my.F{0}(p) q = my.F{0}(r)", "too many nodes"),
    ],
)
def test_functions_cannot_expand_without_end(tmp_path, count, body, cause):
    head = '<domain: "my", opset_import: ["" : 17, "my" : 1]>'
    functions = [f"{head} F{i} (p) => (q) {{ {body.format(i + 1)} }}" for i in range(count)]
    proto = with_functions(
        "g (float[3] x) => (float[3] y) { y = my.F0(x) }"
        + " ".join(functions)
        + f"{head} F{count} (p) => (q) {{ q = Identity(p) }}"
    )
    assert cause in failure(write(tmp_path / "m", proto))


def external(location, **entries):
    proto = scaled()
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return proto


def test_external_data_in_a_subfolder(tmp_path):
    write(tmp_path / "m" / "data", bytes(5) + W.tobytes(), "w.bin")
    path = write(tmp_path / "m", external("data/w.bin", offset=5, length=12))
    np.testing.assert_array_equal(answer(path), X * W)


def test_external_data_through_the_links_of_a_hugging_face_cache(tmp_path):
    write(tmp_path / "blobs", external("model.onnx_data"), "1a2b")
    write(tmp_path / "blobs", W.tobytes(), "3c4d")
    snapshot = tmp_path / "snapshots" / "5e6f"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a2b")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/3c4d")
    np.testing.assert_array_equal(answer(snapshot / "model.onnx"), X * W)


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("../outside.bin", {}, "outside the model's folder"),
        ("{root}/outside.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
        ("missing.bin", {}, "No such file"),
        ("pipe.bin", {}, "not a regular file"),
        ("w.bin", {"offset": 4}, "past the end"),
        ("w.bin", {"offset": 2**64 - 4}, "past the end"),
        ("w.bin", {"length": 8}, "its shape needs 12"),
    ],
)
def test_bad_external_data_names_the_tensor_and_the_file(tmp_path, location, entries, cause):
    write(tmp_path, W.tobytes(), "outside.bin")
    write(tmp_path / "m", W.tobytes(), "w.bin")
    (tmp_path / "m" / "link.bin").symlink_to("../outside.bin")
    os.mkfifo(tmp_path / "m" / "pipe.bin")
    location = location.format(root=tmp_path)
    message = failure(write(tmp_path / "m", external(location, **entries)))
    assert "tensor 'w'" in message and location in message and cause in message


def test_a_quantized_softmax_is_not_applied_twice(tmp_path, serve):
    proto = graphs.model(
        """(float[N,3] x) => (float[N,3] y) {
        p = Softmax(x)  q = QuantizeLinear(p, step)  y = DequantizeLinear(q, step) }""",
        step=np.float32(1 / 255),
    )
    server = serve(graphs.save(tmp_path, "m", proto))
    reply = server.post("/v1/models/m:classify", {"instances": [[9, 0, 0]]})
    assert reply.json()["results"][0][0] == ["0", pytest.approx(1)]


def test_einsum_broadcasts_and_checks_the_free_sizes_that_it_sums_over(tmp_path, serve):
    proto = graphs.model(
        '(float[A,B] a, float[C,D,2] b) => (float[2] y) { y = Einsum<equation="ij,ijk">(a, b) }'
    )
    server = serve(write(tmp_path / "m", proto))
    values = np.arange(12, dtype="f")
    for i, j, k, m in [(2, 3, 2, 3), (1, 4, 4, 1), (3, 1, 3, 2)]:
        a, b = values[: i * j].reshape(i, j), values[: k * m * 2].reshape(k, m, 2)
        y = server.try_infer("model", {"a": a, "b": b}).outputs()["y"]
        np.testing.assert_array_equal(y, np.einsum("ij,ijk", a, b))
    assert server.try_infer("model", {"a": X, "b": values.reshape(3, 2, 2)}).status == 400


def test_a_computed_size_of_zero_makes_reshape_copy_a_dimension(tmp_path, serve):
    proto = graphs.model(
        """(float[A,B] x, float[C] z) => (int64[1] y) {
            c = Shape(z)  shape = Concat<axis=0>(c, rest)  r = Reshape(x, shape)
            rows = Shape<end=1>(r)  y = Sub(rows, c) }""",
        rest=np.int64([-1]),
    )
    server = serve(write(tmp_path / "m", proto))
    for length, expected in [(3, [0]), (0, [2])]:
        inputs = {"x": X, "z": np.zeros(length, "f")}
        assert graphs.reference(proto)(inputs)["y"].tolist() == expected
        assert server.try_infer("model", inputs).outputs()["y"].tolist() == expected


def test_a_file_with_no_opset(tmp_path):
    proto = scaled()
    del proto.opset_import[:]
    with pytest.raises(Exception, match="Missing opset"):
        graphs.reference(proto)
    assert "names no opset" in failure(write(tmp_path / "m", proto))


def test_a_file_with_no_default_opset_has_the_newest(tmp_path):
    """Before opset 13, this Softmax would run over the last two axes."""
    proto = graphs.model("(float[N,2,2] x) => (float[N,2,2] y) { y = Softmax<axis=1>(x) }")
    proto.opset_import[0].domain, proto.opset_import[0].version = "com.microsoft", 1
    x = np.float32([[[1, 2], [3, 5]]])
    path = write(tmp_path / "m", proto)
    np.testing.assert_allclose(answer(path, x), graphs.reference(proto)({"x": x})["y"], 1e-5)
    result = run("inspect", path)
    assert "no opset of the default domain" in result.stdout + result.stderr
