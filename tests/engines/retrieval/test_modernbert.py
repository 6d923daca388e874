"""The multilingual model with no torch. Expected numbers come from sentence-transformers 6.3."""

import numpy as np
import pytest

from speechgate.core.requests.record import Record
from speechgate.core.retrieval.encoder import Group, TokenizerOptions
from speechgate.core.scheduling.scheduler import Scheduler
from speechgate.engines.retrieval.family import EmbedderSettings
from speechgate.engines.runtime.devices import Device

MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"


@pytest.fixture(scope="module")
def engine():
    return EmbedderSettings(model=MODEL).prepare(Device(1))()


def group(engine, *texts):
    return Group([*engine.tokenize(texts, TokenizerOptions())])


def test_chinese_and_thai_match_sentence_transformers(engine):
    [vectors] = engine.run([group(engine, "我喜欢猫", "ฉันชอบแมว")])
    expected = [
        [-0.02408, -0.065388, 0.003973, 0.022148],
        [-0.016903, -0.021178, 0.006367, 0.022709],
    ]
    np.testing.assert_allclose(vectors[:, :4], expected, atol=1e-5)
    assert engine.framework == "onnxruntime"


async def test_a_long_text_is_one_pass_and_others_run_during_it(engine):
    scheduler = Scheduler(2)
    job = group(engine, " ".join(f"Regal {number} ist leer." for number in range(360)))
    assert [len(window.ids) for window in job.windows] == [2163]
    long = scheduler.submit(engine, job, Record("embeddings"))
    for _ in range(2):
        await scheduler.submit(engine, group(engine, "Hallo."), Record("embeddings"))
    assert job.steps
    assert not long.done()
    expected = [-0.056055, -0.066936, -0.015516, -0.043635]
    assert (await long)[0, :4] == pytest.approx(expected, abs=1e-5)
