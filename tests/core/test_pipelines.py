"""What the transcription and speech pipelines give the scheduler, around stand-in engines."""

import asyncio
import io
import threading
from contextlib import aclosing
from types import SimpleNamespace

import numpy as np

from benchmarks.harness.audio import samples_of, silence, wav
from benchmarks.harness.server import wait_for
from speechgate.app.config.settings import Settings
from speechgate.app.serving.core import Core
from speechgate.audio.recording import Recording
from speechgate.core.engine import Step
from speechgate.core.models import ModelTask
from speechgate.core.requests.record import Record
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.core.tts.speech import SpeechRequest
from speechgate.core.tts.synthesizer import AudioChunk
from speechgate.text import speakable
from tests.support.rig import BlockingRecognizer, BlockingSynthesizer, offer, words_in


def serving(task, engine):
    core = Core(Settings(), cores=2)
    offer(core, task, "model", engine)
    return core


async def test_one_long_file_fills_a_gpus_batch(spoken, monkeypatch):
    monkeypatch.setattr("speechgate.core.scheduling.estimates.BATCH_SECONDS", 3600)

    class Wide(BlockingRecognizer):
        device, batch_size, largest = "cuda:0", 32, 0

        def plan(self, job):
            return Step(capacity=self.batch_size)

        def step(self, jobs):
            if not self.largest:  # the card is slow enough for the reader to get ahead
                wait_for(lambda: len(core.schedulers.waiting()) >= 32, 20)
            self.largest = max(self.largest, len(jobs))
            return [[words_in(clip, {"en": 1.0})] for clip in jobs]

    core = serving(ModelTask.STT, engine := Wide())
    file = io.BytesIO(wav(np.tile(np.append(samples_of(spoken), silence(4)), 70)))
    job = core.gateway.transcribe(Record("test"), None, Recording(file), RecognitionOptions())
    assert (len([segment async for segment in job.segments()]), engine.largest) == (70, 32)


async def test_a_streams_lead_drains_as_its_listener_plays(monkeypatch):
    class Minutes(BlockingSynthesizer):
        def synthesize(self, sentence):
            self.said.append(sentence)
            yield AudioChunk(np.zeros(60 * 24_000, np.float32), 24_000)

    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("speechgate.core.tts.audio_stream.time", clock)
    now, core = 1000.0, serving(ModelTask.TTS, engine := Minutes())
    speech = core.gateway.speak(Record("test"), None, SpeechRequest("One. Two. Three. Four."))
    async with aclosing(speech.stream()) as chunks:
        await anext(chunks)
        lead = engine.said[0].lead
        assert 60 <= (before := lead()) < 61
        now += 45
        assert lead() == before - 45
        now += 45
        assert lead() == 0


async def test_text_is_normalized_on_a_core_while_the_gpu_is_busy(monkeypatch):
    engine, normalized, blocks = BlockingSynthesizer(), threading.Semaphore(0), speakable.blocks
    monkeypatch.setattr(speakable, "blocks", lambda *given: normalized.release() or blocks(*given))
    engine.device = "cuda:0"
    core = serving(ModelTask.TTS, engine)

    async def speak():
        await core.gateway.speak(Record("test"), None, SpeechRequest("One.")).save(io.BytesIO())

    async with asyncio.TaskGroup() as requests:
        for _ in range(2):
            requests.create_task(speak())
            assert await asyncio.to_thread(normalized.acquire, timeout=10)
            await asyncio.to_thread(wait_for, lambda: engine.said)
        assert engine.said == ["One."]
        engine.gate.set()
