"""The engine on real weights, its two runtimes against each other, and its guards."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest

from speechgate.app.asgi import create_gateway
from speechgate.app.settings import Settings
from speechgate.audio.reader import Recording
from speechgate.core.catalog import Task
from speechgate.core.engine import Heard, Listening
from speechgate.core.errors import InvalidRequestError, StartupError
from speechgate.core.record import Record
from speechgate.engines.whisper.guard import compression_ratio, find_skip, judge
from tests.conftest import SENTENCE
from tests.helpers import clip_of, load_whisper, manifest, samples_of, silence, wav, wer

BASE = "openai/whisper-base"


@pytest.fixture(scope="module")
def engine():
    return load_whisper(BASE)


async def transcribe(engine, samples, **listening):
    gateway = create_gateway(Settings(), cores=2)
    gateway.add(Task.STT, "model", [], engine)
    gateway.ready = True
    recording = Recording(io.BytesIO(wav(samples)))
    job = gateway.transcribe(Record("test"), None, recording, Listening(**listening))
    return [segment async for segment in job.segments()]


def test_both_runtimes_hear_the_same_words_at_the_same_times(engine, spoken):
    samples = samples_of(spoken)
    clips = [clip_of(samples, engine.languages, timed=True), clip_of(samples[:20_000])]
    (ours, part), (theirs, _) = engine.run(clips), load_whisper(BASE, onnx=False).run(clips)
    assert wer(theirs.text, ours.text) < 0.15
    assert ours.languages["en"] == pytest.approx(theirs.languages["en"], abs=0.1)
    assert ours.avg_logprob == pytest.approx(theirs.avg_logprob, abs=0.1)
    over = [next(w for w in heard.words if w.text == " over") for heard in (ours, theirs)]
    assert (over[0].start, over[0].end) == pytest.approx((over[1].start, over[1].end), abs=0.1)
    assert part.tokens == engine.run(clips[1:])[0].tokens


def test_beam_search_and_sampling_work(engine, spoken):
    clip = clip_of(samples_of(spoken))
    for onnx in (True, False):
        assert wer(SENTENCE, load_whisper(BASE, onnx, beam_size=5).run([clip])[0].text) < 0.25
    hot = engine.run([clip_of(samples_of(spoken), temperature=1)] * 8)
    assert len({heard.text for heard in hot}) > 1


def test_a_beam_finds_a_likelier_text_and_is_the_default_outside_english(engine, data):
    paths = sorted((data / "multilingual").glob("fleurs-fr-00[2-5].ogg"))
    clips = [clip_of(samples_of(path.read_bytes()), ["fr"]) for path in paths]

    def likelihood(model):
        return np.mean([model.run([clip])[0].avg_logprob for clip in clips])

    searched = likelihood(engine)
    assert searched > likelihood(load_whisper(BASE, beam_size=1))
    assert searched == pytest.approx(likelihood(load_whisper(BASE, onnx=False)), abs=0.05)


def test_a_clip_is_decoded_alike_whatever_language_shares_its_batch(engine, spoken):
    clips = [clip_of(samples_of(spoken), [language]) for language in ("en", "de")]
    assert [heard.tokens for heard in engine.run(clips)] == [
        engine.run([clip])[0].tokens for clip in clips
    ]


def test_short_windows_are_for_measured_models_and_can_be_set(engine):
    def seconds(model, clip_seconds, **options):
        return model.cost(clip_of(silence(clip_seconds), **options))

    assert [seconds(engine, length) for length in (1, 8, 9, 28)] == [10, 10, 15, 30]
    assert seconds(engine, 1, translate=True) == 30
    assert seconds(load_whisper(BASE, short_windows=False), 1) == 30
    assert seconds(load_whisper("openai/whisper-tiny"), 1) == 30
    assert seconds(load_whisper("openai/whisper-tiny", short_windows=True), 1) == 10


def result(tokens, logprob=-0.2, no_speech=0.0, temperature=0.0):
    text = " ".join(f"word{token}" for token in tokens)
    ratio = compression_ratio(text)
    return Heard(text, "en", {"en": 1}, tokens, temperature, logprob, ratio, no_speech)


def test_a_short_window_that_repeats_or_is_unsure_is_redone_in_full(engine):
    clip = clip_of(silence(5))
    for bad in (result([1, 2, 3, 4] * 3), result(list(range(12)), logprob=-1.5)):
        assert engine.cost(judge(clip, bad, True, False).retry) == 30
    for good in (result(list(range(12))), result([1], logprob=-1.5)):
        assert judge(clip, good, True, False) == good


def test_a_loop_is_retried_warmer_until_the_least_repetitive_is_kept():
    clip, temperatures = clip_of(silence(5)), []
    while clip:
        temperatures.append(temperature := clip.listening.temperature)
        length = 30 if temperature == 0.4 else 50 + len(temperatures)
        heard = judge(clip, result([7] * length, temperature=temperature), False, False)
        clip = heard.retry
    assert (temperatures, heard.temperature) == ([0, 0.2, 0.4, 0.6, 0.8, 1], 0.4)


def test_text_is_dropped_only_when_the_detector_and_whisper_both_doubt_it():
    def kept(speech, **doubts):
        return bool(
            judge(clip_of(silence(2), speech=speech), result([1], **doubts), True, False).text
        )

    assert [kept(0.9, logprob=-2, no_speech=0.9), kept(0.3), kept(0.45, logprob=-2)] == [True] * 3
    assert [kept(0.3, logprob=-2), kept(0.3, no_speech=0.9)] == [False, False]


def test_speech_that_no_token_covers_is_found_and_silence_is_not():
    edges = np.arange(0, 6.1, 0.5).tolist()
    window = clip_of(silence(12)).window
    assert find_skip(window, edges) == 6
    window.speech[200:] = 0
    assert find_skip(window, edges) is None


async def test_a_window_that_stops_early_is_split_and_loses_no_words(engine, data, monkeypatch):
    rows = manifest(data / "librispeech")[:2]
    samples = np.concatenate([samples_of(row["path"].read_bytes()) for row in rows])
    generate, calls = engine._network.generate, []

    def stop_early_once(*arguments):
        calls.append(generated := generate(*arguments))
        return generated if calls[1:] else [g._replace(tokens=g.tokens[:15]) for g in generated]

    monkeypatch.setattr(engine._network, "generate", stop_early_once)
    text = "".join(segment.text for segment in await transcribe(engine, samples))
    assert wer(" ".join(row["text"] for row in rows), text) < 0.25


async def test_a_first_window_in_the_wrong_language_is_outvoted(engine, spoken, monkeypatch):
    run, seen = engine.run, []

    def mishear_first(clips):
        seen.append(results := run(clips))
        latin = {"text": " Salve.", "language": "la", "languages": {"la": 0.5, "en": 0.3}}
        return results if seen[1:] else [replace(results[0], **latin)]

    monkeypatch.setattr(engine, "run", mishear_first)
    segments = await transcribe(engine, np.tile(np.append(samples_of(spoken), silence(4)), 3))
    assert [(each.heard.language, "over" in each.text) for each in segments] == [("en", True)] * 3


@pytest.mark.usefixtures("cache_home")
@pytest.mark.parametrize(
    ("name", "asked", "says"),
    [
        ("whisper-large-v3-turbo", {"translate": True}, "not trained to translate"),
        ("distil-large-v3", {"translate": True}, "English-only"),
        ("distil-large-v3", {"languages": ("de",)}, "English-only"),
    ],
)
async def test_a_model_says_what_it_cannot_do(tmp_path, whisper_tiny, name, asked, says):
    shutil.copytree(whisper_tiny, tmp_path / name)
    with pytest.raises(InvalidRequestError, match=says):
        await transcribe(load_whisper(tmp_path / name, onnx=False), silence(1), **asked)


async def test_the_operator_can_restrict_the_languages(spoken):
    [segment] = await transcribe(load_whisper(BASE, languages=["de", "fr"]), samples_of(spoken))
    assert segment.heard.languages.keys() == {"de", "fr"}
    with pytest.raises(StartupError, match="'xx'"):
        load_whisper(BASE, languages=["xx"])
