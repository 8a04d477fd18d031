"""Texts of unequal length share runs, and each gets the answer that it gets alone."""

import json

import graphs
import numpy as np
import pytest
import tiny_models
from harness import fake_gpus, in_parallel, run
from numpy.testing import assert_allclose, assert_array_equal
from text_requests import embed, sentences, tensors_of
from tiny_tokenizers import write_tokenizer

RANDOM = np.random.default_rng(0)
PACKED, PADDED, EQUAL = "packed with no padding", "sorted by length", "those of their length"

BUILT = {
    f"{kind}-{head}": (kind, head)
    for kind in tiny_models.ARCHITECTURES
    if kind not in tiny_models.FOR_PICTURES
    for head in ["Model"]
    + ["ForSequenceClassification", "ForTokenClassification"]
    * (kind in ("bert", "roberta", "distilbert", "mpnet", "modernbert"))
}

WEIGHTS = {
    "table": RANDOM.normal(size=(1000, 8)).astype("f"),
    "places": RANDOM.normal(size=(1, 130, 8)).astype("f"),
    "w": RANDOM.normal(size=(8, 8)).astype("f") / 3,
    **{"zero": [0], "one": [1], "two": [2], "end": [1 << 30], "pads": [0, 0, 0, 0, 1, 0]},
}


def export(body, outputs="float[N,T,8] last_hidden_state", length="T"):
    inputs = f"int64[N,{length}] input_ids, int64[N,{length}] attention_mask"
    lines = f"x = Gather(table, input_ids) {body}"
    used = {
        name: value
        for name, value in WEIGHTS.items()
        if f" {name}" in f" {lines}".replace("(", " ")
    }
    return graphs.model(f"({inputs}) => ({outputs}) {{ {lines} }}", **used)


POSITIONS = """shape = Shape<start=1, end=2>(input_ids) own = Slice(places, zero, shape, one)
    placed = Add(x, own) q = MatMul(placed, w)
    k = Transpose<perm=[0,2,1]>(placed) s = MatMul(q, k)"""
MEAN = "mean = ReduceMean<axes=[1]>(x) sum = Add(x, mean) last_hidden_state = MatMul(sum, w)"

# None of these looks at its mask, so padding would change its answers.
EXPORTS = {
    "attention": (
        export(f"{POSITIONS} p = Softmax(s) last_hidden_state = MatMul(p, placed)"),
        PACKED,
    ),
    "odd_attention": (
        export(f"{POSITIONS} p = Sigmoid(s) y = MatMul(p, x) last_hidden_state = MatMul(y, w)"),
        PACKED,
    ),
    "mean": (export(MEAN), PACKED),
    "two_outputs": (
        export(
            """last_hidden_state = MatMul(x, w)
            most = ReduceMax<axes=[1], keepdims=0>(last_hidden_state)""",
            "float[N,T,8] last_hidden_state, float[N,8] most",
        ),
        PACKED,
    ),
    # The size of the Slice is guessed to be the length, and the trial finds that it is not.
    "shifted": (
        export(
            """rest = Slice(x, one, end, one) y = MatMul(rest, w) z = Pad(y, pads)
            mean = ReduceMean<axes=[1]>(x) last_hidden_state = Add(z, mean)"""
        ),
        EQUAL,
    ),
    "quantized": (
        export(
            """q, scale, point = DynamicQuantizeLinear(x)
            last_hidden_state = DequantizeLinear(q, scale, point)"""
        ),
        None,
    ),
}

# Short and long, equal and not, and more than a run takes.
REQUESTS = [[1], [0, 9], [3, 3], [40, 2, 17, 8], [14]]


def write_export(folder, model, **keys):
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "config.json").write_text(json.dumps({"model_type": "toy", "inferd": keys}))
    return write_tokenizer(folder, max_tokens=128)


def write_built(folder, kind, head, **keys):
    tiny_models.write_model(folder, kind, head, inferd=keys)
    is_roberta = tiny_models.read_config(folder)["pad_token_id"] == 1
    return write_tokenizer(folder, "bpe" if is_roberta else "wordpiece", max_tokens=128)


def built_alone(folder, tokenizer):
    names = list(tiny_models.sample_inputs(folder))
    return lambda text: tiny_models.reference(folder, tensors_of(tokenizer, text, names))


def export_alone(model, tokenizer):
    reference = graphs.reference(model)
    return lambda text: reference(tensors_of(tokenizer, text, ["input_ids", "attention_mask"]))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Its folder, and for each model a function from a text to its outputs when it is alone."""
    root, alone = tmp_path_factory.mktemp("texts"), {}
    gathers = {"batching": {"max_wait_us": 20000, "max_tokens": 70}}
    for name, (kind, head) in BUILT.items():
        alone[name] = built_alone(root / name, write_built(root / name, kind, head, **gathers))
    tokenizer = write_built(
        root / "padded", "mpnet", "Model", disabled_passes="pack_texts", **gathers
    )
    alone["padded"] = built_alone(root / "padded", tokenizer)
    for name, (model, _) in EXPORTS.items():
        alone[name] = export_alone(model, write_export(root / name, model, **gathers))
    return root, alone


@pytest.fixture(scope="module")
def server(repository, serve_for_module):
    return serve_for_module(repository[0])


def try_texts(server, name, texts, outputs):
    tensor = {"name": "text", "datatype": "BYTES", "shape": [len(texts)], "data": texts}
    body = {"inputs": [tensor], "outputs": [{"name": output} for output in outputs]}
    return server.post(
        f"/v2/models/{name}/infer", {**body, "parameters": {"binary_data_output": True}}
    )


def check_texts(server, name, alone, requests):
    batches = [sentences(counts, seed) for seed, counts in enumerate(requests)]
    names = list(alone(""))
    replies = in_parallel(lambda texts: try_texts(server, name, texts, names).outputs(), batches)
    for texts, outputs in zip(batches, replies, strict=True):
        for row, text in enumerate(texts):
            for output, (expected,) in alone(text).items():
                actual = outputs[output][row]
                assert_allclose(actual[: len(expected)], expected, rtol=1e-4, atol=1e-4)
                assert not actual[len(expected) :].any()


LAYOUTS = {
    **dict.fromkeys(BUILT, PACKED),
    "padded": PADDED,
    **{name: layout for name, (_, layout) in EXPORTS.items()},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_text_gets_its_own_answer_among_others(repository, server, name):
    root, alone = repository
    found = run("inspect", root / name).stdout
    assert LAYOUTS[name] in found if LAYOUTS[name] else "Texts are" not in found
    check_texts(server, name, alone[name], REQUESTS)


@pytest.mark.parametrize("name", ["mpnet-Model", "modernbert-ForSequenceClassification"])
def test_tensors_get_what_they_would_from_a_model_that_packs_nothing(
    repository, server, serve, name
):
    folder = repository[0] / name
    inputs = tiny_models.sample_inputs(folder)
    inputs["attention_mask"][0, 2:5] = 0
    plain = serve(folder, "--set", "disabled_passes=pack_texts").infer(name, inputs)
    for output, actual in server.infer(name, inputs).items():
        assert_array_equal(actual, plain[output])


def run_count(server):
    return server.metric("inferd_batch_size_count")


def test_requests_of_any_lengths_are_one_run(tmp_path, serve):
    write_built(tmp_path / "net", "bert", "Model", batching={"max_size": 6, "max_wait_us": 10**7})
    server = serve(tmp_path / "net")
    in_parallel(lambda counts: embed(server, "net", sentences(counts)), [[1, 70], [9], [30, 2, 50]])
    assert run_count(server) == 1


def test_a_full_run_of_tokens_does_not_wait_for_more(tmp_path, serve):
    batching = {"max_tokens": 40, "max_wait_us": 10**7}
    write_built(tmp_path / "net", "bert", "Model", batching=batching)
    server = serve(tmp_path / "net")
    in_parallel(lambda texts: embed(server, "net", texts), [["a " * 18], ["a " * 8] * 2])
    assert 0 < server.metric("inferd_stage_duration_seconds_sum", stage="queue") < 5
    assert run_count(server) == 1


@pytest.mark.parametrize(("passes", "runs"), [("", 2), ("pack_texts", 3)])
def test_runs_are_limited_by_tokens_and_by_padding(tmp_path, serve, passes, runs):
    keys = {"batching": {"max_tokens": 150}, "disabled_passes": passes}
    write_built(tmp_path / "net", "bert", "Model", **keys)
    server = serve(tmp_path / "net")
    embed(server, "net", ["a " * words for words in (8, 98, 8, 9, 48, 7)])
    assert run_count(server) == runs


def test_two_thousand_texts_need_little_memory_and_few_plans(tmp_path, serve):
    """Their states alone would be 260 MB."""
    folder = tmp_path / "net"
    tiny_models.write_model(folder, hidden_size=256, num_hidden_layers=1)
    write_tokenizer(folder, max_tokens=128)
    server = serve(folder, "--max-memory-bytes", "100M")
    texts = sentences([126, *RANDOM.integers(0, 6, 1999)])
    vectors = embed(server, "net", texts)
    assert server.metric("inferd_plan_cache_misses_total") < 100
    for row in (0, 1, 1000, 1999):
        assert_allclose(vectors[row], embed(server, "net", texts[row])[0], atol=1e-5)


def test_a_text_that_the_model_cannot_take_fails_alone(tmp_path, serve):
    model = EXPORTS["attention"][0]
    keys = {"text": {"max_tokens": 200}, "batching": {"max_size": 3, "max_wait_us": 10**7}}
    tokenizer = write_export(tmp_path / "net", model, **keys)
    server = serve(tmp_path / "net")
    texts = ["a cat", "a " * 150, "the dog runs"]
    replies = in_parallel(
        lambda text: try_texts(server, "net", [text], ["last_hidden_state"]), texts
    )
    assert [reply.status for reply in replies] == [200, 400, 200]
    expected = export_alone(model, tokenizer)(texts[2])["last_hidden_state"]
    assert_allclose(replies[2].outputs()["last_hidden_state"], expected, atol=1e-4)


@pytest.mark.parametrize("devices", [["gpu:0"], ["gpu:0", "cpu:0"]])
def test_a_gpu_gets_the_whole_model_and_padded_texts(tmp_path, serve, devices):
    folder = tmp_path / "net"
    # The load runs every bucket, and the fake GPU is slow.
    batching = {"max_size": 2, "max_tokens": 128}
    tokenizer = write_built(folder, "modernbert", "Model", devices=devices, batching=batching)
    found = run("inspect", folder, env=fake_gpus()).stdout
    assert PADDED in found and "EachText" not in found
    check_texts(serve(folder, env=fake_gpus()), "net", built_alone(folder, tokenizer), REQUESTS)
