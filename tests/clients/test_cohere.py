"""Cohere's own client, in both its versions."""

import cohere
import numpy as np
import pytest
from text_models import QUERY, TEXTS, close, sigmoid


def check(results, models, count):
    scores = sigmoid(models["ranker"].logits([(QUERY, text) for text in TEXTS])[:, 0])
    order = np.argsort(-scores)[:count]
    assert [result.index for result in results] == list(order)
    close([result.relevance_score for result in results], scores[order])


def test_v2(server, models):
    client = cohere.ClientV2(api_key="unused", base_url=server.url)
    reply = client.rerank(
        model="ranker", query=QUERY, documents=TEXTS, top_n=3, max_tokens_per_doc=4096
    )
    check(reply.results, models, 3)
    with pytest.raises(cohere.NotFoundError, match="there is 'ranker'"):
        client.rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS)


def test_v1(server, models):
    client = cohere.Client(api_key="unused", base_url=server.url)
    documents = [{"text": text} for text in TEXTS]
    results = client.rerank(query=QUERY, documents=documents, return_documents=True).results
    check(results, models, len(TEXTS))
    assert all(result.document.text == TEXTS[result.index] for result in results)
    with pytest.raises(cohere.BadRequestError, match="rank_fields"):
        client.rerank(query=QUERY, documents=documents, rank_fields=["title"])
