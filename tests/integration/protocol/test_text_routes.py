"""The routes of OpenAI, Cohere and Text Embeddings Inference, and how each finds its model."""

import base64
import gzip
import json
import shutil

import numpy as np
import pytest
from graphs import mlp, save
from harness import in_parallel, wait_for
from text_models import (
    LONG,
    MAX_TOKENS,
    MOODS,
    QUERY,
    TEXTS,
    WIDTH,
    close,
    sigmoid,
    softmax,
    unit,
    write_embedder,
    write_text_models,
)

EMBEDDINGS = "/v1/embeddings"
PAIRS = [(QUERY, text) for text in TEXTS]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_text_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    root = models["vectors"].folder.parent
    save(root, "net", mlp(2, 2))
    return serve_for_module(root)


def call(server, path, body, status=200):
    reply = server.post(path, body)
    assert reply.status == status, reply.body
    return reply.json()


def vectors_of(reply):
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return [item["embedding"] for item in reply["data"]]


def message_of(reply):
    return reply.error["message"] if isinstance(reply.error, dict) else reply.error


# ---- OpenAI --------------------------------------------------------------------------------------


def test_embeddings(server, models):
    reply = call(server, EMBEDDINGS, {"input": TEXTS, "user": "me", "dimensions": None})
    close(vectors_of(reply), models["vectors"].vectors(TEXTS))
    count = models["vectors"].token_count(TEXTS)
    assert reply["usage"] == {"prompt_tokens": count, "total_tokens": count}
    assert (reply["object"], reply["model"]) == ("list", "vectors")
    close(vectors_of(call(server, EMBEDDINGS, {"input": ""})), models["vectors"].vectors([""]))


@pytest.mark.parametrize("dimensions", [1, 2, 3, WIDTH])
def test_base64_holds_the_same_floats(server, models, dimensions):
    body = {"input": TEXTS, "dimensions": dimensions}
    floats = vectors_of(call(server, EMBEDDINGS, body))
    close(floats, models["vectors"].vectors(TEXTS)[:, :dimensions])
    packed = vectors_of(call(server, EMBEDDINGS, body | {"encoding_format": "base64"}))
    assert packed == [base64.b64encode(np.array(row, "<f4")).decode() for row in floats]


@pytest.mark.parametrize("ids", [[1, 2], [[1, 2], [3]], ["a", [1]]])
def test_token_ids_are_refused(server, ids):
    error = call(server, EMBEDDINGS, {"input": ids}, 400)["error"]
    assert "check_embedding_ctx_length=False" in error.pop("message")
    assert error == {"type": "invalid_request_error", "param": None, "code": None}


def test_the_list_of_models_serves_both_clients(server):
    listed = server.get("/v1/models").json()
    assert [model["id"] for model in listed["data"]] == ["moods", "net", "ranker", "vectors"]
    assert listed["object"] == "list" and len(listed["models"]) == 4


def test_a_key_is_needed_everywhere_but_for_health(serve, models, tmp_path):
    (tmp_path / "keys").write_text("a-long-enough-key\n")
    server = serve(models["vectors"].folder, "--api-key-file", tmp_path / "keys")
    assert call(server, EMBEDDINGS, {"input": "a"}, 401)["error"]["code"] == "invalid_api_key"
    assert (server.get("/info").status, server.get("/health").status) == (401, 200)


# ---- Reranking -----------------------------------------------------------------------------------


def check_ranking(results, key, scores):
    order = np.argsort(-scores, kind="stable")[: len(results)]
    assert [result["index"] for result in results] == list(order)
    close([result[key] for result in results], scores[order])


@pytest.mark.parametrize("version", [1, 2])
def test_cohere_rerank(server, models, version):
    path, body = f"/v{version}/rerank", {"query": QUERY, "documents": TEXTS}
    scores = sigmoid(models["ranker"].logits(PAIRS)[:, 0])
    reply = call(server, path, body)
    check_ranking(reply["results"], "relevance_score", scores)
    assert reply["usage"]["total_tokens"] == models["ranker"].token_count(PAIRS)
    assert ["document" in result for result in reply["results"]] == [version == 1] * len(TEXTS)

    documents = [{"id": [7], "text": text} for text in TEXTS]
    body |= {"documents": documents, "top_n": 3, "return_documents": True, "priority": 0}
    results = call(server, path, body)["results"]
    check_ranking(results, "relevance_score", scores)
    assert [each["document"]["text"] for each in results] == [
        TEXTS[index] for index in np.argsort(-scores)[:3]
    ]
    assert len(call(server, path, body | {"top_n": 10**12})["results"]) == len(TEXTS)


def test_a_document_is_cut_to_its_own_limit(server, models):
    body = {"query": QUERY, "documents": [LONG], "max_tokens_per_doc": 3}
    tokenizer = models["ranker"].tokenizer
    start = LONG[: tokenizer.encode(LONG[:99], add_special_tokens=False).offsets[2][1]]
    (result,) = call(server, "/v2/rerank", body)["results"]
    close(result["relevance_score"], sigmoid(models["ranker"].output((QUERY, start))[0]))


def test_tei_rerank(server, models):
    logits = models["ranker"].logits(PAIRS)[:, 0]
    body = {"query": QUERY, "texts": TEXTS}
    results = call(server, "/rerank", body)
    check_ranking(results, "score", sigmoid(logits))
    assert [set(result) for result in results] == [{"index", "score"}] * len(TEXTS)
    results = call(server, "/rerank", body | {"raw_scores": True, "return_text": True})
    check_ranking(results, "score", logits)
    assert all(result["text"] == TEXTS[result["index"]] for result in results)


# ---- Text Embeddings Inference -------------------------------------------------------------------


def test_embed_normalizes_unless_told_not_to(server, models):
    expected = models["vectors"].vectors(TEXTS)
    close(call(server, "/embed", {"inputs": TEXTS}), unit(expected))
    close(call(server, "/embed", {"inputs": TEXTS[0], "normalize": False}), expected[:1])
    close(call(server, "/embed?normalize=False", {"inputs": TEXTS}), expected)
    close(call(server, "/embed", {"inputs": TEXTS, "dimensions": 5}), unit(expected[:, :5]))
    prompted = unit(models["vectors"].vectors(["query: a cat"]))
    close(call(server, "/embed", {"inputs": "a cat", "prompt_name": "query"}), prompted)


def test_long_texts_are_cut_and_counted(server, models):
    texts = [LONG, "short", LONG]
    for direction in ("Right", "left"):
        reply = server.post("/embed", {"inputs": texts, "truncation_direction": direction})
        close(reply.json(), unit(models["vectors"].vectors(texts, direction=direction.lower())))
        assert (reply.headers["Inferd-Truncated"], reply.headers["Inferd-Version"]) == ("2", "1")
    assert "Inferd-Truncated" not in server.post("/embed", {"inputs": TEXTS}).headers
    usage = call(server, EMBEDDINGS, {"input": LONG, "max_length": 9})["usage"]
    assert usage["total_tokens"] == 9
    refusal = server.post("/embed", {"inputs": texts, "truncate": False})
    assert refusal.status in (400, 413) and str(MAX_TOKENS) in refusal.error
    assert refusal.json()["error_type"] == "Validation"


def check_classes(classes, scores):
    order = np.argsort(-scores)
    assert [each["label"] for each in classes] == [MOODS[index] for index in order]
    close([each["score"] for each in classes], scores[order])


def test_predict(server, models):
    items = ["a cat", ("a cat", "a dog")]
    logits = models["moods"].logits(items)
    check_classes(call(server, "/predict", {"inputs": "a cat"}), softmax(logits[0]))
    check_classes(call(server, "/predict", {"inputs": ["a cat", "a dog"]}), softmax(logits[1]))
    batch = {"inputs": [["a cat"], ["a cat", "a dog"]], "raw_scores": True}
    for classes, row in zip(call(server, "/predict", batch), logits, strict=True):
        check_classes(classes, row)
    (only,) = call(server, "/predict", {"inputs": PAIRS[0], "model": "ranker"})
    close(only["score"], sigmoid(models["ranker"].output(PAIRS[0])[0]))


@pytest.mark.parametrize("has_template", [True, False])
def test_tokenize_gives_bytes_and_cuts_nothing(server, models, has_template):
    texts, tokenizer = [*TEXTS, LONG], models["vectors"].tokenizer
    runs = server.metric("inferd_batch_size_count", model="vectors")
    body = {"inputs": texts, "model": "vectors", "add_special_tokens": has_template}
    tokenizer.no_truncation()
    for text, tokens in zip(texts, call(server, "/tokenize", body), strict=True):
        encoding = tokenizer.encode(text, add_special_tokens=has_template)
        assert [token.pop("id") for token in tokens] == encoding.ids
        for index, token in enumerate(tokens):
            expected = {"text": encoding.tokens[index], "start": None, "stop": None}
            if not (special := bool(encoding.special_tokens_mask[index])):
                start, stop = (len(text[:at].encode()) for at in encoding.offsets[index])
                expected = {
                    "text": text.encode()[start:stop].decode(),
                    "start": start,
                    "stop": stop,
                }
            assert token == expected | {"special": special}
    assert server.metric("inferd_batch_size_count", model="vectors") == runs


def test_info_and_health(server):
    info = server.get("/info?model=vectors").json()
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    assert (info["model_id"], info["model_dtype"]) == ("vectors", "float32")
    assert (info["max_input_length"], info["auto_truncate"]) == (MAX_TOKENS, True)
    classifier = server.get("/info?model=org%2Fmoods").json()["model_type"]["classifier"]
    assert list(classifier["id2label"].values()) == MOODS == list(classifier["label2id"])
    assert list(server.get("/info?model=ranker").json()["model_type"]) == ["reranker"]
    assert "'moods', 'ranker' and 'vectors'" in server.get("/info").error
    assert server.get("/health").status == 200


# ---- Mistakes ------------------------------------------------------------------------------------

RERANK = {"query": "a", "documents": ["b"]}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (EMBEDDINGS, b"", 400, "the body is empty"),
        (EMBEDDINGS, b'{"input": "a', 400, "a closing quote"),
        (EMBEDDINGS, b'{"input": "\\x"}', 400, "a valid escape"),
        (EMBEDDINGS, b'{"input": "\xff"}', 400, "UTF-8"),
        (EMBEDDINGS, b'{"input": "\\ud83d"}', 400, "UTF-8"),
        (EMBEDDINGS, b'{"input": "a"} {}', 400, "nothing more"),
        (EMBEDDINGS, b'{"model": "vectors", "input": "a", "model": "b"}', 400, "'model' twice"),
        (EMBEDDINGS, ["a"], 400, "the body must be an object"),
        (EMBEDDINGS, {}, 400, "the body has no 'input'"),
        (EMBEDDINGS, {"input": []}, 400, "'input' is an empty list"),
        (EMBEDDINGS, {"input": ["a", None]}, 400, "item 1 of 'input': a text must be a string"),
        (EMBEDDINGS, {"inputs": "a"}, 400, "unknown key 'inputs'; is it 'input'?"),
        (EMBEDDINGS, {"input": "a", "task": "query"}, 400, "unknown key 'task'; it takes 'input'"),
        (EMBEDDINGS, {"input": "a", "dimensions": 0}, 400, "1 or more, but is 0"),
        (EMBEDDINGS, {"input": "a", "dimensions": WIDTH + 1}, 400, str(WIDTH)),
        (EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, 400, "float or base64"),
        (EMBEDDINGS, {"input": "a", "prompt_name": "nope"}, 400, "query"),
        (EMBEDDINGS, {"input": "a", "model": 1}, 400, "'model' must be a string"),
        (EMBEDDINGS, {"input": "a", "model": "ada"}, 404, "to embed texts, there is 'vectors'"),
        (EMBEDDINGS, {"input": "a", "model": "vectors\0"}, 404, "cannot be a model"),
        (EMBEDDINGS, {"input": "a", "model": "vectors/versions/2"}, 404, "version 2"),
        (EMBEDDINGS, {"input": "a", "model": "net"}, 400, "model 'net' cannot embed texts"),
        (EMBEDDINGS + "?model=net", {"input": "a", "model": "vectors"}, 400, "the query names"),
        (EMBEDDINGS + "?dimension=3", {"input": "a"}, 400, "is it 'dimensions'?"),
        ("/v2/rerank", {"documents": ["b"]}, 400, "the body has no 'query'"),
        ("/v2/rerank", RERANK | {"model": "moods"}, 400, "cannot rerank texts"),
        ("/v2/rerank", RERANK | {"top_n": -1}, 400, "'top_n' must be"),
        ("/v1/rerank", RERANK | {"documents": [{"image": "a"}]}, 400, "it has no 'text'"),
        ("/v1/rerank", RERANK | {"rank_fields": ["title"]}, 400, "'rank_fields' is not supported"),
        ("/v1/rerank", RERANK | {"max_chunks_per_doc": 2}, 400, "is not supported"),
        ("/rerank", RERANK, 400, "unknown key 'documents'"),
        ("/embed", {"inputs": [[1, 2]]}, 400, "token ids"),
        ("/embed", {"inputs": "a", "normalize": "no"}, 400, "true or false"),
        ("/predict", {"inputs": ["a", "b", "c"]}, 400, 'send a batch as [["a"], ["b"], ["c"]]'),
        ("/tokenize", {"inputs": "a"}, 400, "several models can take texts"),
    ],
)
def test_mistakes(server, path, body, status, words):
    reply = server.post(path, body)
    assert reply.status == status and words in message_of(reply), reply.body


# ---- Finding the model ---------------------------------------------------------------------------


def hide_model(name, body):
    """The model comes after more than a network thread looks through."""
    return json.dumps(body)[:-1].encode() + b" " * 70_000 + f', "model": "{name}"}}'.encode()


def test_the_body_names_a_model_and_its_version(serve, tmp_path):
    versions = [write_embedder(tmp_path / "old" / str(n), seed=n) for n in (1, 2)]
    config = {"version_policy": "all", "version_labels": {"first": 1}}
    (tmp_path / "old" / "config.json").write_text(json.dumps(config))
    new = write_embedder(tmp_path / "new", seed=3)
    server = serve(tmp_path)
    assert "give one as \"model\": 'new' and 'old'" in server.post("/embed", {"inputs": "a"}).error
    for name, model, version in [
        ("new", new, "1"),
        ("old", versions[1], "2"),
        ("an-org/old/versions/1", versions[0], "1"),
        ("old/labels/first", versions[0], "1"),
    ]:
        body = hide_model(name, {"input": "a cat"})
        for reply in (
            server.post(EMBEDDINGS, {"input": "a cat", "model": name}),
            server.post(f"{EMBEDDINGS}?model={name}", {"input": "a cat"}),
            server.post(EMBEDDINGS, body),
            server.post(EMBEDDINGS, gzip.compress(body), {"Content-Encoding": "gzip"}),
        ):
            close(vectors_of(reply.json()), model.vectors(["a cat"]))
            assert reply.headers["Inferd-Version"] == version
    assert server.post(EMBEDDINGS, hide_model("nope", {"input": "a"})).status == 404
    for model, code, count in [("new", 200, 4), ("old", 200, 12), ("", 400, 1), ("", 404, 1)]:
        labels = {"model": model, "code": code}
        wait_for(lambda n=count, s=labels: server.metric("inferd_requests_total", **s) == n)


def test_the_only_model_follows_the_repository(serve, models, tmp_path):
    save(tmp_path, "net", mlp(2, 2))
    server = serve(tmp_path, "--allow-model-control")
    assert "no model that is served can classify" in server.post("/predict", {"inputs": "a"}).error
    for name, class_count in [("ranker", 1), ("moods", len(MOODS))]:
        shutil.copytree(models[name].folder, tmp_path / name)
        call(server, f"/v2/repository/models/{name}/load", {})
        assert len(call(server, "/predict", {"inputs": "a"})) == class_count


def test_a_model_in_a_long_body_has_the_limits_of_any_other(serve, models):
    server = serve(models["vectors"].folder, "--max-queue-bytes=200K", "--max-body-bytes=1M")
    body = hide_model("vectors", {"input": [LONG] * 40})
    replies = in_parallel(lambda _: server.post(EMBEDDINGS, body), range(24))
    assert {reply.status for reply in replies} <= {200, 503}
    expected = models["vectors"].vectors([LONG])
    for reply in replies:
        if reply.status == 200:
            close(vectors_of(reply.json())[-1:], expected)
        else:
            assert reply.error["type"] == "server_error" and reply.headers["Retry-After"]
    refused = sum(reply.status == 503 for reply in replies)
    assert refused < len(replies) and server.metric("inferd_refusals_total") == refused
    assert "--max-body-bytes" in message_of(server.post(EMBEDDINGS, b" " * 2**21))
    wait_for(lambda: server.metric("inferd_memory_used_bytes", use="requests") == 0)
