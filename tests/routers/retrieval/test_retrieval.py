"""Embeddings and rerank. Expected numbers come from sentence-transformers 6.3 on these models."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from benchmarks.harness.audio import SENTENCE
from benchmarks.harness.server import only, run, serve
from speechgate.core.errors import InvalidRequestError
from speechgate.core.retrieval.encoder import Group, TokenizerOptions
from speechgate.engines.retrieval import cl100k
from speechgate.engines.retrieval.family import EmbedderSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.weights.hub import fetch_checkpoint
from tests.support.helpers import error_of

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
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


def test_on_request_long_text_is_truncated_like_the_reference_and_reported(server):
    body = {"input": ["Wings stall at high angles of attack. " * 100, ""], "encoding_format": None}
    reply = server.http.post("/v1/embeddings", json=body | {"truncate": True})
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
    assert reply.headers["x-truncated-inputs"] == "0"


def test_a_long_query_is_kept_whole_beside_a_long_document(server):
    def logit(ending):
        body = {"query": "And so on. " * 90 + ending, "texts": [DOCUMENTS[1] * 40]}
        return server.http.post("/rerank", json=body | {"raw_scores": True}).json()[0]["score"]

    assert logit(QUERY) != pytest.approx(logit("What is the colour of bananas?"), abs=0.01)


def test_teis_dialect_gives_a_bare_list(server):
    body = {"query": QUERY, "texts": DOCUMENTS, "raw_scores": True, "return_text": True}
    results = server.http.post("/rerank", json=body).json()
    assert [(each["index"], each["text"]) for each in results] == [
        (index, DOCUMENTS[index]) for index in (1, 2, 0)
    ]
    assert [each["score"] for each in results] == pytest.approx(LOGITS[[1, 2, 0]], abs=1e-3)


def test_vllms_dialect_gives_raw_scores_on_request(server):
    body = {"query": QUERY, "documents": DOCUMENTS, "use_activation": False, "top_n": 0}
    reply = server.http.post("/v1/rerank", json=body).json()
    scores = [each["relevance_score"] for each in reply["results"]]
    assert scores == pytest.approx(LOGITS[[1, 2, 0]], abs=1e-3)
    tokenizer = Tokenizer.from_file(str(fetch_checkpoint(reply["model"]) / "tokenizer.json"))
    assert reply["usage"]["total_tokens"] == sum(
        len(tokenizer.encode(QUERY, document)) for document in DOCUMENTS
    )


def test_cohere_ranks_by_the_named_fields_and_tokens(server):
    def best(documents, **options):
        body = {"query": QUERY, "documents": documents} | options
        return server.http.post("/v1/rerank", json=body).json()["results"][0]["index"]

    swapped = [{"text": a, "title": b} for a, b in (DOCUMENTS[:2], DOCUMENTS[1::-1])]
    assert (best(swapped), best(swapped, rank_fields=["title"])) == (1, 0)
    joined = [f"{each['text']} {each['title']}" for each in swapped]
    assert best(joined, max_tokens_per_doc=7) == 1
    assert best(joined, max_tokens_per_doc=7, truncation_direction="Left") == 0


def test_truncation_can_be_refused(server):
    texts = ["Short.", "word " * 600]
    for route, body, param in (
        ("/v1/embeddings", {"input": texts}, "input"),
        ("/rerank", {"query": QUERY, "texts": texts}, "texts"),
    ):
        error = error_of(server.http.post(route, json=body | {"truncate": False}), 400)
        assert f"{param}[1]" in error["message"]


def test_langchain_works_with_only_the_base_url_changed(data, tmp_path, monkeypatch, client):
    from langchain_openai import OpenAIEmbeddings

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(data / "tiktoken"))
    texts = [*DOCUMENTS, "", "Café 北京 🙂", f"{SENTENCE} " * 60 + QUERY]
    with serve(*only(embedding=EMBEDDER)) as server:
        langchain = OpenAIEmbeddings(base_url=f"{server.url}/v1", api_key="unused")
        assert langchain.embed_documents(texts) == pytest.approx(embed(client, texts), abs=1e-5)
        one = server.http.post("/v1/embeddings", json={"input": [15339, 1917]}).json()["data"]
        assert [one[0]["embedding"]] == pytest.approx(embed(client, "hello world"), abs=1e-5)
        reply = server.http.post("/v1/embeddings", json={"input": [[1917], [1917] * 32_769]})
        assert "'input[1]' is over the limit" in error_of(reply, 400)["message"]
        for ids in ([100_256], [-1], [2**70]):
            reply = server.http.post("/v1/embeddings", json={"input": ids})
            assert "token id" in error_of(reply, 400)["message"]


def test_without_the_token_table_a_request_says_so_and_only_pull_tries_again(
    cache_home, tmp_path, monkeypatch
):
    def unreachable(url, **options):
        tried.append(url)
        raise httpx.ConnectError("no network")

    tried = []
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(httpx, "get", unreachable)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    for again in (False, False, True):
        cl100k.fetch_table(again)
    with pytest.raises(InvalidRequestError, match="speechgate pull"):
        cl100k.decode([15339])
    assert tried == [cl100k.URL] * 2


def test_input_type_sets_the_prompt(tmp_path):
    (config := tmp_path / "speechgate.toml").write_text(
        f'embedding = ["intfloat/e5-small-v2", {{model = "{EMBEDDER}", prompts.query = "find "}}]'
    )
    with serve("--stt=none", "--tts=none", "--rerank=none", "--config", config) as server:

        def vector(text, **fields):
            reply = server.http.post("/v1/embeddings", json={"input": text} | fields)
            return reply.json()["data"][0]["embedding"]

        assert vector("rain", input_type="query") == vector("query: rain") != vector("rain")
        assert vector("rain", input_type="document") == vector("passage: rain")
        other = {"model": EMBEDDER}
        assert vector("rain", input_type="query", **other) == vector("find rain", **other)


def test_a_models_own_code_is_not_run_unasked(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "bert", "auto_map": {"AutoModel": "m.M"}}'
    )
    result = run("serve", "--port=0", *only(embedding=tmp_path))
    assert result.returncode == 1
    assert "trust_remote_code" in result.stderr


def test_values_that_are_not_finite_are_never_served(tmp_path):
    folder = shutil.copytree(fetch_checkpoint(EMBEDDER), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["embeddings.word_embeddings.weight"][5197] = np.inf  # "importance"
    save_file(weights, folder / "model.safetensors")
    with serve(*only(embedding=folder), env={"HF_HOME": str(tmp_path)}) as server:
        reply = server.http.post("/v1/embeddings", json={"input": "importance"})
        assert "not finite" in error_of(reply, 500)["message"]
        assert server.http.post("/v1/embeddings", json={"input": "fine"}).status_code == 200


def test_a_group_that_runs_out_of_memory_is_halved_and_gives_the_same_rows(monkeypatch):
    settings = EmbedderSettings(model="sentence-transformers/all-MiniLM-L6-v2")
    engine = settings.prepare(Device(1))()
    group = Group([*engine.tokenize([f"Text {at}." for at in range(7)], TokenizerOptions())])
    [whole], rows = engine.run([group]), engine._rows

    def cramped(batch):
        if len(batch) > 2:
            raise MemoryError
        return rows(batch)

    monkeypatch.setattr(engine, "_rows", cramped)
    np.testing.assert_allclose(engine.run([group])[0], whole, atol=1e-5)
