"""A prompt changes spelling, and never what is covered."""

from dataclasses import replace
from itertools import pairwise

import pytest

from benchmarks.harness.audio import manifest, samples_of, stock_speech, wer, words
from speechgate.engines.stt.whisper.respelling import respelled
from speechgate.engines.stt.whisper.runtime import Aligned, Generated
from tests.support.helpers import clip_of, load_whisper, recognize

PLAIN = " We met Shawn at the station, and sales rose by 15% last year."
SPELLED = PLAIN.replace("Shawn", "Sean")


def decoded(vocabulary, text, logprob=-0.2):
    ids = vocabulary._ids(text)
    aligned = Aligned([*range(0, 10 * len(ids) + 1, 10)], [logprob] * len(ids))
    return Generated(ids, {"en": 1}, 0, logprob, 0, align=lambda: aligned)


def merged(base, plain, prompted, language="en", translated=False, logprob=-0.2):
    vocabulary = base._vocabulary
    both = replace(decoded(vocabulary, plain), prompted=decoded(vocabulary, prompted, logprob))
    result = respelled(vocabulary, both, language, translated)
    edges, logprobs = result.align()
    assert edges == sorted(edges) and len(edges) - 1 == len(logprobs) == len(result.tokens)
    return vocabulary.text(result.tokens)


@pytest.mark.parametrize(
    ("plain", "prompted", "language"),
    [
        (PLAIN, SPELLED.lower(), "en"),
        (PLAIN, PLAIN.replace("15%", "fifteen percent").replace("met", "met, um,"), "en"),
        (PLAIN, PLAIN.replace("15%", "15 percent"), "en"),
        (" Ask Zen tricks about a W S.", " Ask ZyntriQix about AWS.", "en"),
        (" Dobar dan, kako ste danas, prijatelji?", " Добар дан, како сте данас, пријатељи?", "sr"),
        ("廣州市房地產中介協會分析", "广州市房地产中介协会分析", "zh"),
    ],
)
def test_a_prompts_spelling_style_and_script_are_kept(base, plain, prompted, language):
    assert merged(base, plain, prompted, language) == prompted


@pytest.mark.parametrize(
    ("prompted", "expected"),
    [
        (" Met Sean at the station, and sales rose by 15% last year.", SPELLED),
        (" We met Sean at the station.", SPELLED),
        (" We met Sean at the station, last year.", SPELLED),
        (SPELLED + " Sean, Kubernetes, Postgres.", SPELLED),
        (" We met Sean at the station, Kubernetes, Postgres, Redis, Grafana, Kafka.", SPELLED),
        (" I will go to the shop by myself and then we can talk about it.", PLAIN),
        (" Sean.", PLAIN),
        ("", PLAIN),
    ],
)
def test_what_a_prompt_drops_is_restored_and_what_it_invents_is_not_kept(base, prompted, expected):
    assert merged(base, PLAIN, prompted) == expected


def test_a_much_less_likely_prompted_text_is_not_used(base):
    assert merged(base, PLAIN, SPELLED, logprob=-1.5) == PLAIN


def test_a_translation_is_kept_whole_or_not_at_all(base):
    reworded = " At the station we met Sean, and last year sales were up 15%."
    assert merged(base, PLAIN, reworded, translated=True) == reworded
    assert merged(base, PLAIN, " At the station we met Sean.", translated=True) == PLAIN


@pytest.mark.parametrize(
    "runtime", ["auto", "ctranslate2", pytest.param("torch", marks=pytest.mark.slow)]
)
def test_a_prompt_that_repeats_the_opening_loses_none_of_it(base, runtime):
    opening, rest = "When the rain", " had stopped, we walked down to the river with Katherine."
    engine = base if runtime == "auto" else load_whisper("openai/whisper-base", runtime)
    samples = samples_of(stock_speech(opening + rest))
    clip = clip_of(samples, timed=True, prompt=f"My friend Kathryn is in town. {opening}")
    [found] = recognize(engine, clip)
    assert words(found.text) == words(opening + rest.replace("Katherine", "Kathryn"))
    assert found.words[0].start < 0.5
    assert all(a.start < a.end <= b.start for a, b in pairwise(found.words))


@pytest.mark.slow
def test_a_recordings_own_transcript_as_its_prompt_loses_nothing(client, data):
    [row] = [each for each in manifest(data / "wild") if each["id"].startswith("earnings22_3_")]
    plain, prompted = (
        client.audio.transcriptions.create(model="whisper-1", file=row["path"], prompt=prompt).text
        for prompt in ("", row["text"])
    )
    assert wer(row["text"], prompted) <= wer(row["text"], plain)
