import numpy as np

from benchmarks.harness.audio import silence
from speechgate.audio.windows import Window
from speechgate.core.stt.recognizer import Clip, RecognitionOptions
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.whisper.engine import Whisper
from speechgate.engines.stt.whisper.files import prepare

UNCUT = 0.45
"""With this probability of speech throughout, no pause in a clip is taken for skipped words."""


def finished(steps):
    """What a generator of steps returns."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def error_of(reply, status):
    """The reply's error, having checked the envelope."""
    assert reply.status_code == status, reply.text
    assert reply.headers["x-request-id"]
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def load_whisper(model, runtime="auto", **options):
    device = Device(1)
    return Whisper(prepare(str(model), device, None, runtime), device, **options)


def recognize(engine, *clips):
    """The clips' hypotheses, from one batch. Each clip has to give exactly one."""
    return [hypothesis for [hypothesis] in engine.run([engine.start(clip) for clip in clips])]


def clip_of(samples, languages=("en",), speech=1.0, **options):
    window = Window(0, samples, np.full(-(-len(samples) // 512), speech, np.float32))
    return Clip(window, RecognitionOptions(tuple(languages), **options))


def varied_clips(engine, samples):
    """Clips of these samples that differ in language, beams, task, prompt and window length."""
    twice = np.concatenate([samples, silence(3), samples[::-1] / 1000])
    return [
        clip_of(samples, timed=True),
        clip_of(samples, ["de"], prompt="Guten Tag, meine Damen und Herren."),
        clip_of(twice, engine.languages, UNCUT, timed=True),
        clip_of(samples[:24_000], keywords=("fox", "quick")),
        clip_of(samples, ["fr"], translate=True),
        clip_of(samples, engine.languages, prompt="Earlier words. " * 20),
    ]
