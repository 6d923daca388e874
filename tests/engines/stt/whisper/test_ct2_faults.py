"""Faults of CTranslate2. Those of a GPU are injected, with the library's own messages."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from benchmarks.harness.audio import SENTENCE, samples_of, wer
from speechgate.core.engine import Engine, Step
from speechgate.core.errors import UnavailableError
from speechgate.core.requests.record import Record
from speechgate.core.scheduling.scheduler import Scheduler
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.whisper.files import prepare
from tests.support.helpers import clip_of, load_whisper, recognize

NO_MEMORY = "CUDA failed with error out of memory"
ORDINAL = "parallel_for failed: cudaErrorInvalidDevice: invalid device ordinal"
TINY = "openai/whisper-tiny"


class Cramped(Engine):
    """After running out of memory, it fails once more, whatever the size of the next batch."""

    def __init__(self, fits):
        self.fits, self.failed, self.ran = fits, False, []

    def plan(self, job):
        return Step(capacity=8)

    def step(self, jobs):
        if self.failed or len(jobs) > self.fits:
            self.failed = not self.failed
            raise RuntimeError(NO_MEMORY if self.failed else ORDINAL)
        self.ran.append(len(jobs))
        return jobs


async def results_of(engine, count):
    scheduler = Scheduler(1)
    futures = [scheduler.submit(engine, n, Record("test")) for n in range(count)]
    return await asyncio.gather(*futures, return_exceptions=True)


@pytest.mark.parametrize("fits", [1, 4])
async def test_the_error_after_running_out_of_memory_fails_no_job_that_fits(fits):
    engine = Cramped(fits)
    assert await results_of(engine, 8) == [*range(8)]
    assert engine.ran[0] == fits


async def test_that_error_counts_as_no_memory_if_it_persists():
    def fail(jobs):
        raise RuntimeError(ORDINAL)

    engine = Cramped(1)
    engine.step = fail
    errors = await results_of(engine, 2)
    assert all(isinstance(e, UnavailableError) and "out of memory" in str(e) for e in errors)


@pytest.fixture(scope="module")
def engine():
    return load_whisper(TINY, "ctranslate2", short_windows=True)


def break_align(engine, monkeypatch, message):
    def align(encoded, task, tokens, frames):
        if message:
            raise RuntimeError(message)
        return [SimpleNamespace(alignments=[]) for _ in tokens]

    model = engine._runtime._model
    working = {name: getattr(model, name) for name in ("encode", "generate", "n_mels")}
    monkeypatch.setattr(engine._runtime, "_model", SimpleNamespace(align=align, **working))


@pytest.mark.parametrize("message", [ORDINAL, NO_MEMORY, None])
def test_when_alignment_fails_no_times_are_made_up(engine, spoken, monkeypatch, message):
    clip = clip_of(samples_of(spoken), timed=True)
    assert recognize(engine, clip)[0].words
    break_align(engine, monkeypatch, message)
    with pytest.raises(RuntimeError, match=message or "could not align"):
        recognize(engine, clip)


@pytest.mark.parametrize(
    ("message", "count"), [(NO_MEMORY, 2), ("CUDA failed with error an illegal memory access", 1)]
)
def test_alignment_leaves_a_large_batch_or_a_dead_gpu_to_the_scheduler(
    engine, spoken, monkeypatch, message, count
):
    break_align(engine, monkeypatch, message)
    with pytest.raises(RuntimeError, match=message):
        recognize(engine, *[clip_of(samples_of(spoken), timed=True)] * count)


@pytest.mark.parametrize("heads", [[[2, 0], [25, 6]], [[3, 19]], None])
def test_a_converted_model_with_unusable_alignment_heads_uses_its_upper_layers(
    tmp_path, spoken, heads
):
    for file in prepare(TINY, Device(2), None, "ctranslate2").folder.iterdir():
        if file.name == "config.json":
            config = json.dumps(json.loads(file.read_text()) | {"alignment_heads": heads})
            (tmp_path / file.name).write_text(config)
        else:
            (tmp_path / file.name).symlink_to(file)
    clip = clip_of(samples_of(spoken), timed=True)
    [found] = recognize(load_whisper(tmp_path, "ctranslate2", short_windows=True), clip)
    assert wer(SENTENCE, found.text) < 0.25
    assert found.words[0].start < 0.5 < clip.window.seconds - 1 < found.words[-1].end
    assert (tmp_path / "config.json").read_text() == config
