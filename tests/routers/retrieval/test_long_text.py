"""Text past the model's window, past the limits, or outside its vocabulary, on the real models."""

import numpy as np
import pytest

from speechgate.core.retrieval.pipeline import MAX_CHARACTERS, MAX_WORDS
from tests.routers.retrieval.test_retrieval import DOCUMENTS, QUERY, embed
from tests.support.helpers import error_of

ANSWER = DOCUMENTS[1]
SUBJECTS = ["The committee", "Each manager", "Our supplier", "The auditor", "A new tenant"]
ACTIONS = [
    "reviews the budget every quarter",
    "keeps the minutes in a shared folder",
    "asked for more time to finish the report",
    "signs the forms before they are filed",
    "has agreed to meet again in the spring",
    "will send an invoice when the work is done",
]
FACTS = {
    "What does the octopus eat?": "The octopus in the aquarium is fed on live crabs.",
    "When did the volcano erupt?": "The volcano last erupted in 1783, covering the island in ash.",
    "Who tuned the piano?": "The grand piano was tuned by a blind man from Vienna.",
    "How deep is the copper mine?": "The copper mine reaches nine hundred metres underground.",
}


def filler(sentences):
    return [f"{SUBJECTS[at % 5]} {ACTIONS[at % 6]}." for at in range(sentences)]


def rerank(server, documents, **fields):
    body = {"query": QUERY, "documents": documents, "raw_scores": True} | fields
    reply = server.http.post("/v2/rerank", json=body).raise_for_status()
    results = sorted(reply.json()["results"], key=lambda each: each["index"])
    return [each["relevance_score"] for each in results], int(reply.headers["x-truncated-inputs"])


def test_a_fact_counts_as_much_at_the_end_of_a_chunk_as_at_its_start(client):
    chunk, queries = " ".join(filler(40)), embed(client, [*FACTS])
    assert len(chunk) > 2000
    without = queries @ embed(client, chunk)[0]
    start, end = (
        (queries * embed(client, [layout.format(fact, chunk) for fact in FACTS.values()])).sum(1)
        - without
        for layout in ("{0} {1}", "{1} {0}")
    )
    assert end.min() > 0.05
    assert end.mean() > 0.9 * start.mean()


def test_a_long_texts_vector_weighs_its_parts_by_their_length(server, client):
    cats, tax = "The cat sleeps on the warm mat. ", "Income tax is due each April. "
    texts = [cats * 120 + tax * 30, cats * 30 + tax * 120]
    reply = server.http.post("/v1/embeddings", json={"input": texts})
    vectors = np.array([each["embedding"] for each in reply.json()["data"]])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-6)
    assert (vectors @ embed(client, [cats, tax]).T).argmax(1).tolist() == [0, 1]
    assert reply.headers["x-truncated-inputs"] == "0"
    assert reply.json()["usage"]["total_tokens"] > 150 * (8 + 7)


def test_a_document_scores_as_its_best_part_wherever_that_is(server):
    rest = filler(90)
    documents = [" ".join([*rest[:at], ANSWER, *rest[at:]]) for at in (0, 45, 90)]
    [*found, without], truncated = rerank(server, [*documents, " ".join(rest)])
    assert min(found) > without + 5
    assert truncated == 0


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ({"truncate": True}, [True, False]),
        ({"truncation_direction": "right"}, [True, False]),
        ({"truncation_direction": "left"}, [False, True]),
        ({"max_tokens_per_doc": 700}, [True, False]),
        ({"max_tokens_per_doc": 700, "truncation_direction": "left"}, [False, True]),
        ({"max_tokens_per_doc": 20, "truncate": False}, [True, False]),
        ({"max_tokens_per_doc": 4096, "truncation_direction": "right"}, [True, True]),
    ],
)
def test_a_document_is_cut_only_as_asked(server, fields, found):
    rest = " ".join(filler(75))
    scores, truncated = rerank(server, [f"{ANSWER} {rest}", f"{rest} {ANSWER}"], **fields)
    assert [score > -6 for score in scores] == found
    assert truncated == (0 if all(found) else 2)


@pytest.mark.parametrize(
    ("text", "limit"),
    [("a " * (MAX_WORDS + 1), "32,768 words"), ("-" * (MAX_CHARACTERS + 1), "1,048,576 char")],
    ids=["words", "characters"],
)
def test_text_past_a_limit_is_refused_unless_it_is_to_be_cut(server, text, limit):
    texts = ["Short.", text]
    for route, body, param in (
        ("/v1/embeddings", {"input": texts}, "input"),
        ("/v2/rerank", {"query": QUERY, "documents": texts}, "documents"),
        ("/rerank", {"query": QUERY, "texts": texts, "max_tokens_per_doc": 10**6}, "texts"),
    ):
        error = error_of(server.http.post(route, json=body), 400)
        assert f"'{param}[1]' is over the limit of {limit}" in error["message"]
        assert error["param"] == param
        cut = server.http.post(route, json=body | {"truncate": True})
        assert cut.headers["x-truncated-inputs"] == "1"
    assert rerank(server, texts, max_tokens_per_doc=10)[1] == 1


def test_the_longest_text_that_openai_takes_is_read_to_its_end(server, client):
    padded = " " * 128 * 8180 + ANSWER  # OpenAI's longest token is 128 spaces
    assert embed(client, padded) == pytest.approx(embed(client, ANSWER), abs=1e-5)
    assert rerank(server, [padded])[0] == pytest.approx(rerank(server, [ANSWER])[0], abs=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "我喜欢猫",
        "ฉันชอบแมว",
        "私は猫が好きです",
        "订单 1234567890 已取消",
        "ราคา iPhone เท่าไหร่ครับ",
        "これは机です。",
        "犬が好きです",
    ],
)
def test_text_that_the_model_cannot_read_is_refused_with_a_model_that_can(server, text):
    for route, body, name, fix in (
        ("/v1/embeddings", {"input": ["Fine.", text]}, "input[1]", "--embedding ibm-granite/"),
        ("/rerank", {"query": QUERY, "texts": [text]}, "texts[0]", "--rerank cross-encoder/mmarco"),
        ("/rerank", {"query": text, "texts": [ANSWER]}, "query", "--rerank cross-encoder/mmarco"),
    ):
        message = error_of(server.http.post(route, json=body), 400)["message"]
        assert f"'{name}'" in message
        assert fix in message


def test_only_emoji_have_no_vector_but_rank_below_an_answer(server):
    for route, body in ("/v1/embeddings", {"input": "🙂"}), ("/rerank", {"query": "🙂"}):
        reply = server.http.post(route, json=body | {"texts": [ANSWER]})
        assert "vocabulary" in error_of(reply, 400)["message"]
    emoji, answer = rerank(server, ["👍", ANSWER])[0]
    assert emoji < answer


def test_emoji_names_and_hashes_in_english_text_are_no_reason_to_refuse(server, client):
    texts = [
        "ok 👍 👍 👍 👍",
        "Great job🎉 everyone",
        "Who is 習近平?",
        "Please call สมชาย ใจดี today.",
        f"Checksum: {'9f' * 64}",
        "Привет, как дела?",
        "?!",
    ]
    assert len({vector.tobytes() for vector in embed(client, texts)}) == len(texts)
    assert len(set(rerank(server, texts)[0])) == len(texts)
