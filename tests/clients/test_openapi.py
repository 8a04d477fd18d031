"""Schemathesis makes requests from /openapi.json, and checks each reply against it."""

import subprocess
import sys
from pathlib import Path

import pytest
import schemathesis
from schemathesis.specs.openapi import checks

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "allow_header_conformance",
]

# A made-up name would only ever get a 404. A 504 is what a made-up timeout asks for.
CONFIG = """
[parameters]
model = "twice"
name = "spare"
version = 1
label = "stable"

[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", "504"]
"""

TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}
CLASSES = [{"name": "y", "parameters": {"classification": 2}}]


def test_generated_requests(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [Path(sys.executable).with_name("st"), "run", f"{server.url}/openapi.json"]
    options = ["--phases=fuzzing", "--max-examples=15", "--seed=1", "--suppress-health-check=all"]
    # These differ from the plain paths only in how the version is picked.
    options += ["--exclude-path-regex", r"(versions|labels)/.*:(classify|regress|pr[eo][pf])"]
    result = subprocess.run(
        [*command, *options, "--checks", ",".join(CHECKS)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def schema(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")


@pytest.mark.parametrize(
    ("path", "model", "body", "query"),
    [
        ("/v1/models/{model}:predict", "twice", {"instances": [[1, 2, 3]]}, {}),
        (
            "/v1/models/{model}:predict",
            "mixed",
            {"inputs": {"ids": [1], "half": [1], "flag": [True]}},
            {},
        ),
        ("/v1/models/{model}:classify", "twice", {"examples": [{"x": [1, 2, 3]}]}, {}),
        ("/v1/models/{model}:classify", "twice", {"instances": [[1, 2, 3]], "top_k": 2}, {}),
        ("/v1/models/{model}:regress", "line", {"examples": [{"x": [1, 2, 3]}]}, {}),
        ("/v1/models/{model}:preprocess", "twice", {"inputs": [[1, 2, 3]]}, {}),
        ("/v1/models/{model}:profile", "twice", {"inputs": [[1, 2, 3]]}, {}),
        ("/v1/models/{model}:profile", "twice", {"inputs": [[1, 2, 3]]}, {"format": "trace"}),
        ("/v2/models/{model}/infer", "twice", {"inputs": [TENSOR]}, {}),
        ("/v2/models/{model}/infer", "twice", {"inputs": [TENSOR], "outputs": CLASSES}, {}),
    ],
)
def test_replies_that_chance_would_not_reach(schema, path, model, body, query):
    case = schema[path]["POST"].Case(
        path_parameters={"model": model}, query=query, body=body, media_type="application/json"
    )
    assert case.call_and_validate(checks=[checks.response_schema_conformance]).status_code == 200


RERANK = {"query": "a cat", "documents": ["a dog", {"text": ""}]}


@pytest.mark.parametrize(
    ("path", "model", "body"),
    [
        ("/models/{model}", "moods", {"inputs": ["a", ["b", "c"]], "parameters": {"top_k": 2}}),
        ("/models/{model}", "vectors", {"inputs": "a"}),
        ("/models/{model}", "vectors", {"inputs": {"source_sentence": "a", "sentences": ["b"]}}),
        ("/v1/embeddings", None, {"input": ["a", "b"]}),
        ("/v1/embeddings", None, {"input": "a", "encoding_format": "base64"}),
        ("/v1/rerank", None, RERANK),
        ("/v2/rerank", None, RERANK),
        ("/embed", None, {"inputs": "a"}),
        ("/rerank", None, {"query": "a", "texts": ["b"], "return_text": True}),
        ("/predict", None, {"inputs": "a"}),
        ("/predict", None, {"inputs": [["a"], ["b", "c"]]}),
        ("/tokenize", None, {"inputs": "a", "model": "vectors"}),
    ],
)
def test_replies_about_texts(schema, path, model, body):
    parameters = {"model": model} if model else {}
    case = schema[path]["POST"].Case(
        path_parameters=parameters, body=body, media_type="application/json"
    )
    assert case.call_and_validate(checks=[checks.response_schema_conformance]).status_code == 200


@pytest.mark.parametrize("model", ["vectors", "ranker", "moods"])
def test_info(schema, model):
    case = schema["/info"]["GET"].Case(query={"model": model})
    assert case.call_and_validate(checks=[checks.response_schema_conformance]).status_code == 200
