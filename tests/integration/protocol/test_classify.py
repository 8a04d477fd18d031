"""From scores to classes: which output, whether it needs a softmax, and what the labels name."""

import numpy as np
import pytest
from graphs import model, reference, save
from harness import run
from text_models import softmax

PETS = ["cat", "dog", "car"]
X = [0, 1, 6]
CONSTANTS = {"one": 1, "two": 2, "half": 0.5, "third": 0.3, "rest": 0.7, "tiny": 1e-9}


def net(body, outputs="float[N,W] y", width=3, **weights):
    constants = {name: np.float32(value) for name, value in CONSTANTS.items()}
    graph = f"(float[N,{width}] x) => ({outputs}) {{ {body} }}"
    if "shares" in body:
        weights["shares"] = np.float32([[0.3, 0.7]])
    return model(graph, **constants, last=np.int64([1]), **weights)


SPELT_OUT = "m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last)"
SIGMOIDS = "a = Sigmoid(x) z = Mul(x, two) b = Sigmoid(z)"
STACK = f"{SIGMOIDS} c = Unsqueeze(a, last) d = Unsqueeze(b, last) s = Concat<axis=1>(c, d)"
COLUMNS = f"{STACK} u = Transpose<perm=[2,0,1]>(s)"
WEIGHED = "m = Mul(u, w) t = ReduceSum<keepdims=0>(m, end) y = Transpose(t)"
END = "end = Constant<value_ints=[2]>()"
PROBABILITIES = {
    "sigmoid": "y = Sigmoid(x)",
    "hard_sigmoid": "y = HardSigmoid(x)",
    "spelt_softmax": f"{SPELT_OUT} y = Div(e, s)",
    "guarded_softmax": f"{SPELT_OUT} g = Add(s, tiny) y = Div(e, g)",
    "reciprocal_softmax": f"{SPELT_OUT} r = Reciprocal(s) y = Mul(e, r)",  # only a trial shows it
    "exp_log_softmax": "l = LogSoftmax(x) y = Exp(l)",
    "log_sum_exp": "l = ReduceLogSumExp<axes=[1]>(x) d = Sub(x, l) y = Exp(d)",
    "spelt_sigmoid": "n = Neg(x) e = Exp(n) s = Add(one, e) y = Div(one, s)",
    "odds": "e = Exp(x) s = Add(one, e) y = Div(e, s)",
    "shifted_tanh": "t = Tanh(x) s = Add(t, one) y = Mul(s, half)",
    "mean_of_two": "a = Softmax(x) z = Mul(x, two) b = Softmax(z) s = Add(a, b) y = Div(s, two)",
    "mean_of_sigmoids": f"{SIGMOIDS} y = Mean(a, b)",
    "weighted": f"{SIGMOIDS} c = Mul(a, third) d = Mul(b, rest) y = Add(c, d)",
    "stacked": f"{STACK} t = ReduceSum<keepdims=0>(s, last) y = Div(t, two)",
    "stacked_with_weights": f"{COLUMNS} {END} w = Identity(shares) {WEIGHED}",
    "learnt_weights": f"{COLUMNS} {END} w = Softmax(shares) {WEIGHED}",
    "matmul_mean": f"{STACK} t = MatMul(shares, s) y = Flatten(t)",
    "einsum_mean": f'{STACK} y = Einsum<equation="nkc,ik->nc">(s, shares)',
    "experts": f"""{STACK} g = ReduceMean<axes=[2],keepdims=0>(s) p = Softmax(g)
        w = Unsqueeze(p, last) t = MatMul(w, s) y = Flatten(t)""",
    "gated": f"{SIGMOIDS} g = Mul(a, b) h = Sub(one, g) c = Mul(a, g) d = Mul(h, b) y = Add(c, d)",
    "product": f"{STACK} y = ReduceProd<axes=[1],keepdims=0>(s)",
    "geometric_mean": f"{SIGMOIDS} p = Mul(a, b) y = Sqrt(p)",
    "mean_of_logs": f"{SIGMOIDS} c = Log(a) d = Log(b) m = Mean(c, d) y = Exp(m)",
    "powers": f"{SIGMOIDS} c = Pow(a, third) d = Pow(b, rest) y = Mul(c, d)",
    "inverse_power": "n = Neg(x) e = Exp(n) s = Add(one, e) m = Neg(one) y = Pow(s, m)",
    "odds_twice": "e = Exp(x) f = Exp(x) s = Add(f, one) y = Div(e, s)",
    "exp_log_sigmoid": "s = Softplus(x) l = Sub(x, s) y = Exp(l)",
    "listed": f"""{SIGMOIDS} q = SequenceConstruct(a) r = SequenceInsert(q, b)
        s = ConcatFromSequence<axis=0,new_axis=1>(r) y = ReduceMean<axes=[0],keepdims=0>(s)""",
    "looped": """n = Constant<value_int=2>() go = Cast<to=9>(one) s = Loop(n, go) <
        body = b (int64 i, bool c) => (bool d, float[N,3] p) { d = Identity(c) p = Sigmoid(x) }>
        y = ReduceMean<axes=[0],keepdims=0>(s)""",
    "branches": """s = ReduceSum<keepdims=0>(x) c = Greater(s, one) y = If(c) <
        then_branch = t () => (float[N,3] p) { p = Sigmoid(x) },
        else_branch = e () => (float[N,3] q) { q = Softmax(x) }>""",
}
LOGITS = {
    "plain": "y = Identity(x)",  # made-up inputs lie between 0 and 1, and prove nothing
    "log_softmax": "y = LogSoftmax(x)",
    "swish": "s = Sigmoid(x) y = Mul(x, s)",
    "tanh": "y = Tanh(x)",
    "sum_of_sigmoids": f"{SIGMOIDS} y = Add(a, b)",
    "log_of_softmax": "s = Softmax(x) y = Log(s)",
    "inverse_root": "s = Sigmoid(x) m = Neg(half) y = Pow(s, m)",
    "weighted_sum": f"{COLUMNS} {END} w = Mul(shares, two) {WEIGHED}",
    "gated_logits": "g = Sigmoid(x) h = Sub(one, g) c = Mul(x, g) d = Mul(h, g) y = Add(c, d)",
    "softmax_and_more": "s = Softmax(x) y = Add(s, x)",
}
TWO_HEADS = "a = Concat<axis=1>(x, x) b = Neg(x)"
QUANTIZED = {"scale": np.float32(1 / 16), "zero": np.uint8(100)}


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, body in (PROBABILITIES | LOGITS).items():
        save(root, name, net(body), labels=PETS)
    plain, lone, four = (net(LOGITS["plain"], width=width) for width in (3, 1, 4))
    for name in ("softmax", "sigmoid", "none"):
        save(root, f"asks_{name}", plain, config={"classify": {"activation": name}})
    save(root, "logit", lone, labels=["no", "yes"])
    save(root, "chance", net("y = Sigmoid(x)", width=1), labels=["no", "yes"])
    save(root, "raw", lone, labels=["no", "yes"], config={"classify": {"softmax": False}})
    save(root, "short", four, labels=PETS)
    save(root, "free", net(LOGITS["plain"], width="W"), labels=PETS)
    for offset in (0, 1):
        save(
            root, f"from{offset}", four, labels=PETS, config={"classify": {"label_offset": offset}}
        )
    save(root, "heads", net(TWO_HEADS, "float[N,6] a, float[N,3] b"), labels=PETS)
    named = net("emb = Concat<axis=1>(x, x) logits = Neg(x)", "float[N,6] emb, float[N,3] logits")
    save(root, "named", named)
    mixed = net("v = ReduceSum(x, last) p = Softmax(x)", "float[N,1] v, float[N,3] p")
    save(root, "mixed", mixed, labels=PETS)
    save(root, "bytes", net("y = QuantizeLinear(x, scale, zero)", "uint8[N,3] y", **QUANTIZED))
    shares = net("s = Softmax(x) y = QuantizeLinear(s, k)", "uint8[N,3] y", k=np.float32(1 / 255))
    save(root, "byte_shares", shares)
    save(root, "percent", net("s = Softmax(x) y = Mul(s, k)", k=np.float32(100)))
    save(root, "first", net("a = Neg(x) b = Sigmoid(x)", "float[N,3] a, float[N,3] b"))
    save(root, "unbatched", model("(float[3] x) => (float[3] y) { y = Neg(x) }"), labels=PETS)
    return serve_for_module(root)


def classify(server, name, row):
    reply = server.post(f"/v1/models/{name}:classify", {"instances": [row]})
    assert reply.status == 200, reply.body
    (found,) = reply.json()["results"]
    assert [score for _, score in found] == sorted((score for _, score in found), reverse=True)
    return dict(found)


def named(labels, scores, **tolerance):
    return pytest.approx(dict(zip(labels, scores, strict=True)), **tolerance or {"rel": 1e-5})


@pytest.mark.parametrize("name", PROBABILITIES)
def test_probabilities_get_no_softmax(server, name):
    (expected,) = reference(net(PROBABILITIES[name]))({"x": np.float32([X])})["y"]
    assert classify(server, name, X) == named(PETS, expected)


@pytest.mark.parametrize("name", LOGITS)
@pytest.mark.parametrize("row", [X, [0.2, 0.3, 0.5]])
def test_logits_get_one_whatever_they_look_like(server, name, row):
    (logits,) = reference(net(LOGITS[name]))({"x": np.float32([row])})["y"]
    assert classify(server, name, row) == named(PETS, softmax(logits))


def test_a_sigmoid_keeps_its_confidence(server):
    assert classify(server, "sigmoid", [0, 0, 6])["car"] == pytest.approx(0.9975, abs=1e-4)


def test_the_config_may_name_the_activation(server):
    assert classify(server, "asks_softmax", X) == named("012", softmax(X))
    assert classify(server, "asks_sigmoid", X) == named("012", 1 / (1 + np.exp(np.negative(X))))
    assert classify(server, "asks_none", X) == named("012", X)


@pytest.mark.parametrize("score", [-3, 0.25, 0.75, 3])
def test_one_score_decides_between_two_labels(server, score):
    yes = 1 / (1 + np.exp(-score))
    for name in ("logit", "chance"):
        assert classify(server, name, [score]) == named(["no", "yes"], [1 - yes, yes])


def test_a_score_that_is_said_to_be_a_probability_must_be_one(server):
    assert classify(server, "raw", [0.75]) == {"yes": 0.75, "no": 0.25}
    assert "no probability" in server.post("/v1/models/raw:classify", {"instances": [[3]]}).error


def best_on_v2(server, name, row):
    given = {"name": "x", "datatype": "FP32", "shape": [1, len(row)], "data": row}
    wanted = {"name": "y", "parameters": {"classification": 1}}
    return server.post(f"/v2/models/{name}/infer", {"inputs": [given], "outputs": [wanted]})


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("short", "0123"),
        ("free", "0123"),
        ("from0", [*PETS, "3"]),
        ("from1", ["0", *PETS]),
    ],
)
def test_too_few_labels_name_nothing_until_they_are_placed(server, name, labels):
    row = [1, 4, 3, 2]
    assert classify(server, name, row) == named(labels, softmax(row))
    suffix = "" if labels == "0123" else f":{labels[1]}"
    assert best_on_v2(server, name, row).json()["outputs"][0]["data"] == [f"4.000000:1{suffix}"]


def test_too_few_labels_get_a_warning(server):
    warned = [line for line in server.log.splitlines() if "label_offset" in line]
    assert any("short" in line and "3 labels" in line for line in warned)
    assert any("free" in line and "only if there are 3" in line for line in warned)
    assert not any(name in line for line in warned for name in ("from0", "from1", "plain"))


@pytest.mark.parametrize(
    ("classify", "words"),
    [
        ({"label_offset": 1}, "only 2 classes from classify.label_offset on"),
        ({"softmax": True, "activation": "sigmoid"}, "keep one of the two"),
    ],
)
def test_keys_that_cannot_be_followed_fail_the_load(tmp_path, classify, words):
    folder = save(tmp_path, "net", net(LOGITS["plain"]), config={"classify": classify}, labels=PETS)
    assert words in run("inspect", folder, status=1).stderr


def test_the_output_that_fits_is_classified(server):
    assert classify(server, "heads", X) == named(PETS, softmax(np.negative(X)))
    assert classify(server, "named", X) == named("012", softmax(np.negative(X)))
    assert classify(server, "first", X) == named("012", softmax(np.negative(X)))
    assert classify(server, "mixed", X) == named(PETS, softmax(X))
    assert server.post("/v1/models/mixed:regress", {"instances": [X]}).json() == {"results": [7]}


def test_two_outputs_that_fit_get_a_warning(tmp_path):
    for second, warns in [("Neg", True), ("Softmax", False)]:
        proto = net(f"a = Relu(x) b = {second}(x)", "float[N,3] a, float[N,3] b")
        report = run("inspect", save(tmp_path, second, proto, labels=PETS)).stdout
        assert ("fits them as well" in report) == warns


def test_quantized_scores_count_as_the_numbers_that_they_stand_for(server):
    assert classify(server, "percent", X) == named("012", softmax(X))
    assert classify(server, "bytes", X) == named("012", softmax(X))
    assert classify(server, "byte_shares", X) == named("012", softmax(X), abs=1 / 255)


def test_a_model_with_no_batch_axis_has_one_row(server):
    (found,) = server.post("/v1/models/unbatched:classify", {"inputs": X}).json()["results"]
    assert dict(found) == named(PETS, softmax(np.negative(X)))


@pytest.mark.parametrize(
    ("row", "word"),
    [([1, np.nan, 2], "NaN"), ([1, np.inf, 2], "infinite"), ([-np.inf] * 3, "infinite")],
)
def test_scores_that_are_no_numbers_are_an_error(server, row, word):
    before = server.metric("inferd_invalid_scores_total", model="plain")
    reply = server.post("/v1/models/plain:classify", {"instances": [X, row]})
    assert reply.status == 400 and f"'y' is {word} in row 1" in reply.error
    assert word in best_on_v2(server, "plain", row).error
    assert server.metric("inferd_invalid_scores_total", model="plain") == before + 2


def test_a_class_may_be_ruled_out(server):
    assert classify(server, "plain", [0, -np.inf, 0]) == {"cat": 0.5, "car": 0.5, "dog": 0}


@pytest.mark.parametrize("extra", ["aux_logits = Neg(x)", "attn = Softmax<axis=0>(x)"])
@pytest.mark.parametrize("order", [1, -1])
def test_an_extra_output_is_not_taken_for_the_scores(tmp_path, serve, extra, order):
    outputs = ", ".join(["float[N,3] output", f"float[N,3] {extra.split()[0]}"][::order])
    server = serve(save(tmp_path, "m", net(f"output = Identity(x) {extra}", outputs), labels=PETS))
    assert classify(server, "m", X) == named(PETS, softmax(X))


@pytest.mark.parametrize(
    ("shape", "labels", "warning"),
    [
        ("N,3", "", "labels.txt is empty"),
        ("N,1", "a\nb\nc", "has 3 labels, but output 'y' has the shape [?,1]"),
        ("N,1,3", "a\nb\nc\nd", "a background class to delete"),
    ],
)
def test_labels_that_name_nothing_get_a_warning(tmp_path, shape, labels, warning):
    save(tmp_path, "m", model(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"))
    (tmp_path / "m/labels.txt").write_text(labels)
    result = run("inspect", tmp_path / "m")
    assert result.returncode == 0
    assert warning in result.stdout + result.stderr
