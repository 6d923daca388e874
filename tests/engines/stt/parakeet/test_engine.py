"""Parakeet's engine, on a tiny random checkpoint and on scripted scores."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from speechgate.audio.windows import blank_window
from speechgate.core.errors import StartupError
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.parakeet import search
from speechgate.engines.stt.parakeet.config import Config
from speechgate.engines.stt.parakeet.engine import Parakeet
from speechgate.engines.stt.parakeet.files import prepare
from speechgate.engines.stt.parakeet.keywords import Keywords, Match
from speechgate.engines.stt.parakeet.network import PASSES, Scores
from speechgate.engines.stt.parakeet.vocabulary import Emitted, timed_words
from tests.support.helpers import clip_of
from tests.support.parakeet import make_stuck, write_checkpoint

CPU = Device(1)


@pytest.fixture
def folder(tmp_path, cache_home):
    return write_checkpoint(tmp_path / "parakeet")


def test_clips_of_any_length_get_words_in_order_inside_their_window(folder):
    engine = Parakeet(prepare(str(folder), CPU, None, on_torch=False), CPU, None, ())
    noise = np.random.default_rng(0).normal(0, 0.1, 30 * 16_000).astype(np.float32)
    clips = [clip_of(noise[:count]) for count in (1, 200, 16_000, 41_000, len(noise))]
    results = engine.run([engine.start(clip) for clip in clips])
    assert results[-1]
    for clip, found in zip(clips, results, strict=True):
        assert found == engine.run([engine.start(clip)])[0]
        for each in found:
            times = [0, *(time for w in each.words for time in (w.start, w.end)), each.end]
            assert all(a <= b for a, b in pairwise(times))
            assert (each.text, each.language) == ("".join(w.text for w in each.words), "en")


@pytest.mark.parametrize(
    ("card", "languages"), [("language: ja", ("ja",)), ("language: [no, sv-SE]", ("no", "sv"))]
)
def test_a_checkpoints_languages_come_from_its_card(folder, card, languages):
    (folder / "README.md").write_text(f"---\n{card}\n---\n")
    assert prepare(str(folder), CPU, None, on_torch=True).languages == languages


def test_what_it_cannot_run_is_refused_with_the_cause(folder):
    with pytest.raises(StartupError, match='set runtime = "torch"'):
        prepare(str(folder), CPU, "float32", on_torch=False)
    write_checkpoint(folder, model_type="parakeet_ctc")
    with pytest.raises(StartupError, match=r"parakeet_ctc.*TDT"):
        prepare(str(folder), CPU, None, on_torch=False)


def test_punctuation_joins_a_word_and_is_left_out_of_its_times():
    pieces = [" ¿", "Qu", "é", " ", "?", " ", "4", "2", "."]
    frames = [0, 1, 2, 9, 9, 10, 11, 12, 30]
    emitted = [Emitted(token, -0.1, frame, 1) for token, frame in enumerate(frames)]
    words = timed_words(pieces, emitted, replace(blank_window(3), start=10))
    found = [(w.text, round(w.start, 2), round(w.end, 2)) for w in words]
    assert found == [(" ¿Qué ?", 10.08, 10.24), (" 42.", 10.88, 11.04)]


PIECES = [" Mor", "el", "rel", "s", ""]
CONFIG = Config(80, 1, 1, 1, False, 1, 1, len(PIECES), 4, (0, 1), 3)


def decoded(keywords, logprobs, duration=1):
    """Runs a search on a table of each frame's log-probabilities."""
    searching = search.beam_search(CONFIG, len(logprobs), Keywords(keywords), PIECES, None)
    durations = np.eye(2)[[duration]]
    try:
        paths = next(searching)
        while True:
            rows = np.array([logprobs[path.frame] for path in paths], np.float32)
            best = np.argsort(-rows)
            ranked = np.take_along_axis(rows, best, 1)
            paths = searching.send(Scores(best, ranked, durations.repeat(len(rows), 0), rows))
    except StopIteration as stop:
        return "".join(PIECES[each.token] for each in stop.value)


@pytest.mark.parametrize(
    ("keywords", "rel", "text"),
    [
        (["Morrel"], -4, " Morrel"),
        (["morrel", "Villefort"], -4, " Morrel"),
        (["Morrel"], -11, " Morel"),  # it was clearly not said
        (["Morrelli"], -4, " Morel"),  # half of a keyword earns nothing
        ([" "], -4, " Morel"),
    ],
)
def test_a_keyword_wins_only_a_close_call(keywords, rel, text):
    table = [[0, -30, -30, -30, -30], [-30, 0, rel, -30, -30], [-30, -30, -30, -30, 0]]
    assert decoded([], table) == " Morel"
    assert decoded(keywords, table) == text


def test_a_keyword_counts_as_a_whole_word_wherever_it_starts():
    keywords = Keywords(["New York", "York Minster", "Anna"])

    def bonus(text):
        return keywords.final_bonus(keywords.extended(Match(), text))

    assert bonus(" in New York, today") == bonus(" New New York") > 0
    assert bonus(" Annabel") == bonus(" Hanna") == bonus(" New Jersey") == 0


def test_a_decoder_that_never_moves_on_is_made_to():
    table = [[-30, -30, -30, 0, -30]] * 2
    assert decoded([], table, duration=0) == "s" * 6


@pytest.mark.parametrize("stuck", [False, True])
def test_the_loop_in_the_graph_finds_what_a_search_of_single_passes_finds(folder, stuck):
    if stuck:
        make_stuck(folder)
    engine = Parakeet(prepare(str(folder), CPU, None, on_torch=False), CPU, None, ())
    noise = np.random.default_rng(0).normal(0, 0.1, 12 * 16_000).astype(np.float32)
    # A blank keyword earns nothing, so its beam search is greedy.
    looped, single = (engine.start(clip_of(noise, keywords=each)) for each in ((), (" ",)))
    engine.run([looped, single])
    assert looped.emitted == single.emitted
    assert len(looped.emitted) == 10 * looped.frames if stuck else len(looped.emitted) > PASSES
