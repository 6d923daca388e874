"""How a long request is tokenized: in rounds, and only for as long as it is wanted."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from speechgate.core.requests.record import Record
from speechgate.core.retrieval import pipeline
from speechgate.core.scheduling.scheduler import Scheduler
from speechgate.engines.retrieval.family import EmbedderSettings
from speechgate.engines.runtime.devices import Device


@pytest.fixture(scope="module")
def engine():
    settings = EmbedderSettings(model="sentence-transformers/all-MiniLM-L6-v2")
    engine = settings.prepare(Device(1))()
    engine.warm_up()
    return engine


def embed(engine, inputs):
    model = SimpleNamespace(name="model", engine=engine, scheduler=Scheduler(1))
    return pipeline.embed(model, Record("embeddings"), pipeline.EmbedRequest(inputs), str)


async def test_a_text_that_spans_two_rounds_gets_the_same_vector(engine, monkeypatch):
    texts = ["Short.", "The cat sleeps. " * 80 + "Tax is due. " * 80, "Also short."]
    at_once = await embed(engine, texts)
    monkeypatch.setattr(pipeline, "_MAX_HELD_TOKENS", 200)
    in_rounds = await embed(engine, texts)
    np.testing.assert_allclose(in_rounds.values, at_once.values, atol=1e-5)
    assert in_rounds.token_count == at_once.token_count


async def test_a_cancelled_request_stops_in_the_middle_of_one_text(engine, monkeypatch):
    loop, tokenize, taken = asyncio.get_running_loop(), engine.tokenize, []

    def noting(texts, options):
        for window in tokenize(texts, options):
            taken.append(window)
            loop.call_soon_threadsafe(request.cancel)
            yield window

    monkeypatch.setattr(engine, "tokenize", noting)
    request = asyncio.create_task(embed(engine, ["-" * 1_000_000]))
    with pytest.raises(asyncio.CancelledError):
        await request
    count = 0
    while count != (count := len(taken)):  # noqa: ASYNC110 - until no more are made
        await asyncio.sleep(0.3)
    assert 0 < sum(window.weight for window in taken) < 500_000
