"""The engine on real weights, its runtimes against each other, and its guards."""

import io
import shutil
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from faster_whisper.tokenizer import Tokenizer

from benchmarks.harness.audio import SENTENCE, manifest, samples_of, silence, stock_speech, wav, wer
from speechgate.app.config.settings import Settings
from speechgate.app.serving.core import Core
from speechgate.audio.recording import Recording
from speechgate.core.errors import InvalidRequestError, StartupError
from speechgate.core.models import ModelTask
from speechgate.core.requests.record import Record
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.engines.stt.whisper import search
from speechgate.engines.stt.whisper.family import WhisperSettings
from speechgate.engines.stt.whisper.guard import find_skip, judge
from speechgate.engines.stt.whisper.runtime import Attempt, Generated
from speechgate.engines.stt.whisper.vocabulary import Vocabulary, read_tokenizer
from tests.support.helpers import UNCUT, clip_of, load_whisper, recognize, varied_clips
from tests.support.rig import offer

TORCH = pytest.param("torch", marks=pytest.mark.slow)
BASE = "openai/whisper-base"


@pytest.fixture
def engine(base):
    return base


async def transcribe(engine, samples, **options):
    core = Core(Settings(), cores=2)
    offer(core, ModelTask.STT, "model", engine)
    recording = Recording(io.BytesIO(wav(samples)))
    job = core.gateway.transcribe(Record("test"), None, recording, RecognitionOptions(**options))
    return [segment async for segment in job.segments()]


@pytest.mark.parametrize("runtime", ["ctranslate2", TORCH])
def test_every_runtime_hears_the_same_words_at_the_same_times(engine, spoken, runtime):
    clip = clip_of(samples_of(spoken), engine.languages, timed=True)
    [ours], [theirs] = recognize(engine, clip), recognize(load_whisper(BASE, runtime), clip)
    assert wer(theirs.text, ours.text) < 0.15
    assert ours.languages["en"] == pytest.approx(theirs.languages["en"], abs=0.1)
    assert ours.confidence.avg_logprob == pytest.approx(theirs.confidence.avg_logprob, abs=0.1)
    over = [next(w for w in each.words if w.text == " over") for each in (ours, theirs)]
    assert (over[0].start, over[0].end) == pytest.approx((over[1].start, over[1].end), abs=0.1)


@pytest.mark.parametrize("runtime", ["auto", "ctranslate2", TORCH])
def test_beam_search_and_sampling_work(spoken, runtime):
    engine, samples = load_whisper(BASE, runtime, beam_size=5), samples_of(spoken)
    assert wer(SENTENCE, recognize(engine, clip_of(samples))[0].text) < 0.25
    hot = recognize(engine, *[clip_of(samples, temperature=1)] * 8)
    assert len({each.text for each in hot}) > 1


@pytest.mark.slow
def test_a_beam_finds_a_likelier_text_and_is_the_default_outside_english(engine, data):
    paths = sorted((data / "multilingual").glob("fleurs-fr-00[2-5].ogg"))
    clips = [clip_of(samples_of(path.read_bytes()), ["fr"], UNCUT) for path in paths]

    def likelihood(model):
        return np.mean([each.confidence.avg_logprob for each in recognize(model, *clips)])

    searched = likelihood(engine)
    assert searched > likelihood(load_whisper(BASE, beam_size=1))
    assert searched == pytest.approx(likelihood(load_whisper(BASE, "ctranslate2")), abs=0.05)


@pytest.mark.parametrize("runtime", ["auto", TORCH])
def test_a_clip_reads_the_same_alone_as_in_a_changing_batch(spoken, runtime, monkeypatch):
    monkeypatch.setattr("speechgate.engines.stt.whisper.continuous.STEP_SECONDS", 0)
    engine = load_whisper(BASE, runtime)
    clips = varied_clips(engine, samples_of(spoken))
    alone = [recognize(engine, clip)[0] for clip in clips]

    waiting, active, found, sizes = [*enumerate(map(engine.start, clips))], {}, {}, set()
    steps = cycle([engine.step, engine.step_on_one_core])
    for turn in range(10_000):
        if waiting and turn % 3 == 0:
            active.update([waiting.pop(0)])
        # Each job takes its other steps alone, until it is decoding or has ended.
        while early := [at for at in active if not engine.plan(active[at]).decodes]:
            if (result := engine.step([active[early[0]]])[0]) is not None:
                [found[early[0]]] = result
                del active[early[0]]
        if active:
            sizes.add(len(active))
            next(steps)([*active.values()])
        elif not waiting:
            break
    assert max(sizes) >= 3
    for at, expected in enumerate(alone):
        assert (found[at].text, found[at].language) == (expected.text, expected.language)
        assert found[at].confidence.avg_logprob == pytest.approx(
            expected.confidence.avg_logprob, abs=1e-4
        )
        assert [w.start for w in found[at].words] == [w.start for w in expected.words]


def test_ctranslate2_decodes_each_row_of_mixed_languages_once(spoken):
    engine, rows = load_whisper(BASE, "ctranslate2"), []
    clips = [clip_of(samples_of(spoken), [language]) for language in ("en", "de", "en")]
    generate = engine._runtime._generate
    engine._runtime._generate = lambda *given: rows.append(len(given[1])) or generate(*given)
    alone, attempts = [recognize(engine, clip)[0].text for clip in clips], sum(rows)
    rows.clear()
    assert [each.text for each in recognize(engine, *clips)] == alone
    assert (rows[:2], sum(rows)) == ([2, 1], attempts)


def test_the_tokens_that_are_never_written_are_faster_whispers(whisper_tiny):
    vocabulary = Vocabulary(whisper_tiny)
    theirs = Tokenizer(read_tokenizer(whisper_tiny), False).non_speech_tokens
    assert vocabulary.text_tokens(vocabulary.suppressed) == list(theirs)


def test_short_windows_are_for_measured_models_and_can_be_set(engine):
    def seconds(model, clip_seconds, **options):
        return next(model.start(clip_of(silence(clip_seconds), **options)).attempts).seconds

    assert [seconds(engine, length) for length in (1, 8, 9, 28)] == [10, 10, 15, 30]
    assert seconds(engine, 1, translate=True) == 30
    assert seconds(load_whisper(BASE, short_windows=False), 1) == 30
    assert seconds(load_whisper("openai/whisper-tiny"), 1) == 30
    assert seconds(load_whisper("openai/whisper-tiny", short_windows=True), 1) == 10


class Numbered:
    """A vocabulary in which every token is a word."""

    def text(tokens):
        return " ".join(f"word{token}" for token in tokens)


def result(tokens, logprob=-0.2, no_speech=0.0, temperature=0.0):
    return Generated(tokens, {"en": 1}, temperature, logprob, no_speech)


def test_a_short_window_that_repeats_or_is_unsure_is_redone_in_full():
    attempt = Attempt(clip_of(silence(5)), short_windows=True)
    for bad in (result([1, 2, 3, 4] * 3), result(list(range(12)), logprob=-1.5)):
        assert judge(attempt, bad, Numbered).seconds == 30
    for good in (result(list(range(12))), result([1], logprob=-1.5)):
        assert judge(attempt, good, Numbered) == good


@pytest.mark.parametrize("text", [" 9 9", " Nine. Nine, nine.", " Turn off turn off", "九九"])
def test_a_short_window_that_echoes_a_word_is_redone_in_full(engine, text):
    vocabulary, attempt = engine._vocabulary, Attempt(clip_of(silence(1)), short_windows=True)
    echo, once = result(vocabulary._ids(text)), result(vocabulary._ids(" 9 1 9"))
    retry = judge(attempt, echo, vocabulary)
    assert retry.seconds == 30
    assert judge(retry, echo, vocabulary) == echo  # so the speaker did say it twice
    assert judge(attempt, once, vocabulary) == once


def test_a_loop_is_retried_warmer_until_the_least_repetitive_is_kept():
    verdict, temperatures = Attempt(clip_of(silence(5))), []
    while isinstance(verdict, Attempt):
        temperatures.append(temperature := verdict.clip.options.temperature)
        length = 30 if temperature == 0.4 else 50 + len(temperatures)
        verdict = judge(verdict, result([7] * length, temperature=temperature), Numbered)
    assert (temperatures, verdict.temperature) == ([0, 0.2, 0.4, 0.6, 0.8, 1], 0.4)


def test_text_is_dropped_only_when_the_detector_and_whisper_both_doubt_it():
    def kept(speech, **doubts):
        attempt = Attempt(clip_of(silence(2), speech=speech), short_windows=True)
        return judge(attempt, result([1], **doubts), Numbered) is not None

    assert [kept(0.9, logprob=-2, no_speech=0.9), kept(0.3), kept(0.45, logprob=-2)] == [True] * 3
    assert [kept(0.3, logprob=-2), kept(0.3, no_speech=0.9)] == [False, False]


def test_speech_that_no_token_covers_is_found_and_silence_is_not():
    edges = np.arange(0, 6.1, 0.5).tolist()
    window = clip_of(silence(12)).window
    assert find_skip(window, edges, [" word"] * 12) == 6
    window.speech[200:] = 0
    assert find_skip(window, edges, [" word"] * 12) is None


def test_a_number_may_take_longer_to_say_than_a_word():
    window, edges = clip_of(silence(3)).window, [0, 1, 2.5, 3]
    assert find_skip(window, edges, [" It", " is", " here"]) == 1
    assert find_skip(window, edges, [" It's", " 215", " now"]) is None


@pytest.fixture(params=["recorded", "synthesized"])
def passage(request):
    """Some sentences that fit one window: their text and their samples."""
    if request.param == "synthesized":
        text = (
            "When the rain had stopped, we walked down to the river. The boats were coming in, "
            "and the children ran to meet them. Nobody wanted to go home before it was dark."
        )
        return text, samples_of(stock_speech(text))
    rows = manifest(request.getfixturevalue("data") / "librispeech")[:2]
    samples = np.concatenate([samples_of(row["path"].read_bytes()) for row in rows])
    return " ".join(row["text"] for row in rows), samples


async def test_a_window_that_stops_early_is_split_and_loses_no_words(engine, passage, monkeypatch):
    said, samples = passage
    sample, calls = search.sample, []

    def stop_early_once(scores, prompt_length, limit, *rest):
        calls.append(limit)
        return sample(scores, prompt_length, limit if calls[1:] else 15, *rest)

    monkeypatch.setattr(search, "sample", stop_early_once)
    text = "".join(segment.text for segment in await transcribe(engine, samples))
    assert wer(said, text) < 0.25


async def test_a_first_window_in_the_wrong_language_is_outvoted(engine, spoken, monkeypatch):
    keep, seen = engine._to_hypothesis, []

    def mishear_first(*given):
        seen.append(hypothesis := keep(*given))
        latin = {"text": " Salve.", "language": "la", "languages": {"la": 0.5, "en": 0.3}}
        return hypothesis if seen[1:] else replace(hypothesis, **latin)

    monkeypatch.setattr(engine, "_to_hypothesis", mishear_first)
    segments = await transcribe(engine, np.tile(np.append(samples_of(spoken), silence(4)), 3))
    assert [(each.hypothesis.language, "over" in each.text) for each in segments] == [
        ("en", True)
    ] * 3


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
        await transcribe(load_whisper(tmp_path / name, "ctranslate2"), silence(1), **asked)


async def test_the_operator_can_restrict_the_languages(spoken):
    [segment] = await transcribe(load_whisper(BASE, expected=["de", "fr"]), samples_of(spoken))
    assert segment.hypothesis.languages.keys() == {"de", "fr"}
    with pytest.raises(StartupError, match="'xx'"):
        WhisperSettings(model=BASE).check_loaded(load_whisper(BASE, expected=["xx"]), None)
