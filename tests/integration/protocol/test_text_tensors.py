"""Texts in place of tokens, on the protocols of tensors."""

import numpy as np
import pytest
from text_models import LONG, MOODS, QUERY, TEXTS, WIDTH, close, softmax, unit, write_text_models

COLUMN = np.array(TEXTS, object)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_text_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    return serve_for_module(models["vectors"].folder.parent)


def call(server, verb, body):
    reply = server.post(f"/v1/models/{verb}", body)
    assert reply.status == 200, reply.body
    (answer,) = reply.json().values()
    return answer


@pytest.mark.parametrize(
    "body",
    [
        {"instances": TEXTS},
        {"instances": [[text] for text in TEXTS]},
        {"instances": [{"text": text} for text in TEXTS]},
        {"instances": [{"input_ids": text} for text in TEXTS]},
        {"inputs": TEXTS},
        {"inputs": {"text": TEXTS}},
        {"examples": [{"text": text} for text in TEXTS]},
    ],
)
def test_texts_get_their_vectors(server, models, body):
    close(call(server, "vectors:predict", body), models["vectors"].vectors(TEXTS))


def test_tokens_get_the_models_own_outputs(server, models):
    model, text = models["vectors"], TEXTS[0]
    body = {"inputs": {name: ids.tolist() for name, ids in model.inputs(text).items()}}
    close(call(server, "vectors:predict", body), [model.output(text)])
    for query, words in [
        ("outputs=embedding", "send 'text' in place of token ids"),
        ("truncate=true", "'truncate' has no effect"),
        ("dimensions=2", "'dimensions' has no effect"),
    ]:
        assert words in server.post(f"/v1/models/vectors:predict?{query}", body).error
    made = server.post("/v1/models/vectors:preprocess", {"instances": [text]}).json()
    assert made["inputs"] == body["inputs"]
    both = call(server, "vectors:predict?outputs=last_hidden_state,embedding", {"inputs": text})
    close(both["last_hidden_state"], [model.output(text)])
    close(both["embedding"], model.vectors([text]))


def test_classes_and_pairs(server, models):
    pairs = [(QUERY, text) for text in TEXTS]
    logits = models["moods"].logits(pairs)
    examples = {"examples": [{"text_pair": text} for text in TEXTS], "context": {"text": QUERY}}
    for body in (examples, {"inputs": {"text": QUERY, "text_pair": TEXTS}}):
        close(call(server, "moods:predict", body), logits)
    best = [row[0] for row in call(server, "moods:classify?top_k=1", examples)]
    assert [label for label, _ in best] == [MOODS[index] for index in logits.argmax(1)]
    close([score for _, score in best], softmax(logits).max(1))
    close(call(server, "ranker:regress", examples), models["ranker"].logits(pairs)[:, 0])


def test_v2(server, models):
    expected = models["vectors"].vectors(TEXTS)
    for inputs in ({"text": COLUMN}, {"text": COLUMN[:, None]}, {"input_ids": COLUMN}):
        ((name, vectors),) = server.infer("vectors", inputs).items()
        assert name == "embedding"
        close(vectors, expected)
    tensor = {"name": "text", "datatype": "BYTES", "shape": [len(TEXTS)], "data": TEXTS}
    outputs = [{"name": "logits", "parameters": {"classification": 1}}]
    reply = server.post("/v2/models/moods/infer", {"inputs": [tensor], "outputs": outputs})
    best = [int(each.split(b":")[1]) for each in reply.outputs()["logits"].flat]
    assert best == list(models["moods"].logits(TEXTS).argmax(1))
    assert "UTF-8" in server.try_infer("vectors", {"text": np.array([b"\xff"], object)}).error


def test_options_count_wherever_they_are(server, models):
    expected = unit(models["vectors"].vectors(TEXTS)[:, :4])
    options = {"dimensions": 4, "normalize": True}
    close(call(server, "vectors:predict", {"instances": TEXTS, **options}), expected)
    close(call(server, "vectors:predict?dimensions=4&normalize=true", {"inputs": TEXTS}), expected)
    close(server.infer("vectors", {"text": COLUMN}, options)["embedding"], expected)
    long = {"text": np.array([LONG], object)}
    assert server.try_infer("moods", long).headers["Inferd-Truncated"] == "1"
    assert "tokens" in server.try_infer("moods", long, {"truncate": False}).error


def test_metadata_shows_them(server):
    metadata = server.get("/v2/models/vectors").json()
    assert metadata["inputs"][-2] == {"name": "text", "datatype": "BYTES", "shape": [-1]}
    assert metadata["outputs"][-1] == {
        "name": "embedding",
        "datatype": "FP32",
        "shape": [-1, WIDTH],
    }
    config = server.get("/v2/models/moods/config").json()
    assert [port["name"] for port in config["input"] if "optional" in port] == ["text", "text_pair"]
    assert [port["name"] for port in config["output"]] == ["logits"]
    definitions = server.get("/v1/models/vectors/metadata").json()["metadata"]["signature_def"]
    signature = definitions["signature_def"]["serving_default"]
    assert (
        signature["inputs"]["text"]["dtype"] == "DT_STRING" and "embedding" in signature["outputs"]
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"instances": [["a", "b"]]}, "the second texts of pairs go in 'text_pair'"),
        ({"inputs": {"text": []}}, "it holds no text"),
        ({"inputs": {"text": ["a"], "attention_mask": [[1]]}}, "give one or the other"),
        ({"inputs": {"text_pair": ["a"]}}, "it needs 'text' beside it"),
        ({"inputs": {"text": ["a", "b"], "text_pair": ["c"] * 3}}, "3"),
        ({"instances": [[1, 2]]}, "texts go in 'text' and 'text_pair'"),
        ({"instances": [{"sentence": "a"}]}, "texts go in 'text' and 'text_pair'"),
        ({"inputs": {"text": ["a"], "pair": ["b"]}}, "no input 'pair'"),
        ({"instances": ["a"], "text_pair": ["b"]}, "it lies beside the tensors"),
        ({"instances": ["a"], "dimensions": 3}, "'dimensions' means nothing to model 'moods'"),
    ],
)
def test_mistakes(server, body, words):
    reply = server.post("/v1/models/moods:predict", body)
    assert reply.status == 400 and words in reply.error, reply.body
