"""OpenAI's own client, and LangChain's embeddings on top of it."""

import asyncio

import openai
import pytest
from langchain_openai import OpenAIEmbeddings
from text_models import TEXTS, close


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as opened:
        yield opened


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 7}])
def test_embeddings(client, models, options):
    reply = client.embeddings.create(model="vectors", input=TEXTS, **options)
    expected = models["vectors"].vectors(TEXTS)[:, : options.get("dimensions")]
    close([item.embedding for item in reply.data], expected)
    assert reply.usage.total_tokens == models["vectors"].token_count(TEXTS)


def test_the_asyncio_client(server, models):
    async def embed_each():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
            calls = [client.embeddings.create(model="org/vectors", input=text) for text in TEXTS]
            return [reply.data[0].embedding for reply in await asyncio.gather(*calls)]

    close(asyncio.run(embed_each()), models["vectors"].vectors(TEXTS))


def test_models_are_listed(client):
    assert {"vectors", "ranker", "twice"} <= {model.id for model in client.models.list()}


def test_errors_say_why(client):
    with pytest.raises(openai.NotFoundError, match="there is 'vectors'") as caught:
        client.embeddings.create(model="text-embedding-3-small", input="a")
    assert caught.value.code == "model_not_found"
    # As LangChain sends by default, after it has downloaded OpenAI's tokenizer.
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model="vectors", input=[[32, 8415], [64]])


def test_langchain(server, models):
    embeddings = OpenAIEmbeddings(
        model="vectors",
        base_url=f"{server.url}/v1",
        api_key="unused",
        check_embedding_ctx_length=False,
    )
    expected = models["vectors"].vectors(TEXTS)
    close(embeddings.embed_query(TEXTS[0]), expected[0])
    # It sends a thousand at a time, and the model's name after them.
    close(embeddings.embed_documents([text + " " * 80 for text in TEXTS] * 300), [*expected] * 300)
