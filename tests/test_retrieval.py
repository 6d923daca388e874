"""Expected numbers are sentence-transformers 6.3's, on the same models."""

from concurrent.futures import ThreadPoolExecutor

import cohere
import numpy as np
import pytest

from tests.conftest import SENTENCE

QUERY = "What is the capital of France?"
DOCUMENTS = [
    "Bananas are rich in potassium.",
    "Paris is the capital of France.",
    "France borders Spain and Italy.",
]
LOGITS = np.array([-11.083253, 8.500708, -3.637815])


def embed(client, texts, **options):
    reply = client.embeddings.create(model="text-embedding-3-small", input=texts, **options)
    return np.array([item.embedding for item in reply.data])


def test_embeddings_match_sentence_transformers(client):
    reply = client.embeddings.create(model="text-embedding-ada-002", input=SENTENCE)
    vector = reply.data[0].embedding
    expected = [0.043934, 0.058934, 0.048178, 0.077548, 0.026744, -0.03763]
    assert vector[:6] == pytest.approx(expected, abs=1e-5)
    assert (len(vector), reply.usage.prompt_tokens) == (384, 12)
    assert reply.model == "sentence-transformers/all-MiniLM-L6-v2"


def test_float_and_base64_carry_the_same_numbers(client):
    floats = embed(client, DOCUMENTS, encoding_format="float")
    assert np.array_equal(floats.astype(np.float32), embed(client, DOCUMENTS))


def test_long_text_is_truncated_like_the_reference_and_reported(server):
    body = {"input": ["Wings stall at high angles of attack. " * 100, ""], "encoding_format": None}
    reply = server.http.post("/v1/embeddings", json=body)
    expected = [-0.025385, 0.016016, -0.05635, -0.060148, -0.034808, 0.048188]
    assert reply.json()["data"][0]["embedding"][:6] == pytest.approx(expected, abs=1e-5)
    assert reply.headers["x-truncated-inputs"] == "1"


def test_batched_equals_single_and_order_is_kept(client):
    texts = [f"note {index} " + "about wings " * (index * 7 % 50) for index in range(80)]
    with ThreadPoolExecutor(16) as pool:
        singles = np.concatenate(list(pool.map(lambda text: embed(client, text), texts)))
    assert embed(client, texts) == pytest.approx(singles, abs=1e-5)


def test_requests_that_wait_together_share_a_batch(server, client):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    before = server.metric("batch_size_count", model=model)
    with ThreadPoolExecutor(33) as pool:
        pool.submit(embed, client, ["word " * 250] * 16)
        list(pool.map(lambda _: embed(client, "one"), range(64)))
    assert server.metric("batch_size_count", model=model) - before < 64


def test_fewer_dimensions_are_cut_and_normalized(client):
    start = embed(client, SENTENCE)[0, :64]
    assert embed(client, SENTENCE, dimensions=64)[0] == pytest.approx(start / np.linalg.norm(start))


def test_cohere_v2_scores_match_sentence_transformers(server):
    sdk = cohere.ClientV2("unused", base_url=server.url)
    results = sdk.rerank(model="rerank-v3.5", query=QUERY, documents=DOCUMENTS).results
    assert [result.index for result in results] == [1, 2, 0]
    expected = 1 / (1 + np.exp(-LOGITS[[1, 2, 0]]))
    assert [result.relevance_score for result in results] == pytest.approx(expected, rel=1e-3)


def test_cohere_v1_takes_objects_and_returns_documents(server):
    results = cohere.Client("unused", base_url=server.url).rerank(
        model="rerank-english-v3.0",
        query=QUERY,
        documents=[{"text": text} for text in DOCUMENTS],
        top_n=1,
        return_documents=True,
    )
    assert [result.document.text for result in results.results] == [DOCUMENTS[1]]


def test_a_long_document_does_not_push_the_query_out(server):
    body = {"query": QUERY, "documents": [text + " And so on." * 400 for text in DOCUMENTS[:2]]}
    reply = server.http.post("/rerank", json=body | {"model": "jina-reranker-v2-base-multilingual"})
    assert [result["index"] for result in reply.json()["results"]] == [1, 0]
    assert reply.headers["x-truncated-inputs"] == "2"
