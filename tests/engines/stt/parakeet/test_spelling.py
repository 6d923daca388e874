"""Signs and letters that a model has no token for."""

from dataclasses import replace

import pytest

from speechgate.audio.windows import blank_window
from speechgate.core.stt.recognizer import Hypothesis
from speechgate.core.stt.spelling import with_keywords
from speechgate.engines.stt.parakeet.spelling import (
    UNKNOWN,
    filled_in,
    with_final_sigmas,
    without_unknowns,
)
from speechgate.engines.stt.parakeet.vocabulary import Emitted, timed_words, with_skipped_signs
from speechgate.text.words import Word, join

KEYWORDS = ["AT&T", "A&E", "C++", "C#", "Disney+", "ann@example.com", "#MeToo", "&", "plain"]


def written(text):
    """An underscore stands for the unknown token."""
    texts = text.replace("_", UNKNOWN).split()
    words = [Word(f" {each}", at, at + 1) for at, each in enumerate(texts)]
    return Hypothesis(join(words), "en", 0, len(words), words)


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (" τη|_| Επιτρο|πή|_|.", " της Επιτροπής."),
        (" Μα|_|ου", " Μαΐου"),
        (" AT|_|T", " AT&T"),
        (" C|_| |_| x", " C_ _ x"),
    ],
)
def test_the_unknown_token_is_the_character_that_its_place_shows(pieces, text):
    pieces = pieces.replace("_", UNKNOWN).split("|")
    emitted = [Emitted(at, -0.1, at, 1) for at in range(len(pieces))]
    assert join(timed_words(pieces, emitted, blank_window(1))) == text.replace("_", UNKNOWN)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("I code in C_.", "I coat in C++.", "I code in C++."),
        ("C_ and Java", "C plus plus and Java", "C plus plus and Java"),
        ("Marks _ Spencer", "Marks & Spencer", "Marks & Spencer"),
        ("It is 20_C, he said", "It's 20°C he says", "It is 20°C, he said"),
        ("_σως αύριο", "Ίσως άβριο", "Ίσως αύριο"),
        ("Er sagte _nein_.", "Er sagte nein.", "Er sagte nein."),
        ("We use C_.", "Thank you.", "We use C."),
    ],
)
def test_another_models_reading_fills_in_only_what_was_unknown(ours, theirs, expected):
    words = filled_in((first := written(ours)).words, theirs)
    [found] = without_unknowns(replace(first, text=join(words), words=words), ())
    assert found.text == join(found.words) == f" {expected}"
    assert (found.words[0].start, found.words[-1].end) == (0, first.end)


def test_what_stays_unknown_comes_from_a_keyword_or_is_left_out():
    assert without_unknowns(written("_In C_."), ["C++"])[0].text == " In C++."
    assert without_unknowns(written("_ _"), KEYWORDS) == []


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        ("I was at a TNT, then at NT.", "I was at AT&T, then AT&T."),
        ("A T and T has C-sharp and C plus plus.", "AT&T has C# and C++."),
        ("Ask Ann at example dot com about Disney Plus", "Ask ann@example.com about Disney+"),
        ("They wrote hashtag me too.", "They wrote #MeToo."),
        ("An e-mail, a C and a Plain sharp plus", "An e-mail, a C and a Plain sharp plus"),
    ],
)
def test_a_keyword_with_a_sign_replaces_its_spoken_forms(heard, expected):
    found = with_keywords(written(heard), KEYWORDS)
    assert found.text == join(found.words) == f" {expected}"


@pytest.mark.parametrize(
    ("right", "theirs"),
    [
        ("για τις προτάσεις της επιτροπής.", "για τις προτασίστις επίπτροπις."),
        ("Ο φίλος μας στο σπίτι της Σοφίας", "Ο φύλος μας στο σπήτι τις σοφίας."),
        ("το σπίτι, η θάλασσα σ' αυτό", "τοσπίτι η θάλασα σαυτό"),
        ("το νερό", "Σας ευχαριστώ."),
    ],
)
def test_a_final_sigma_is_restored_where_another_model_heard_one(right, theirs):
    words = written(right.replace("ς", "")).words
    assert join(with_final_sigmas(words, theirs)) == f" {right}"


def test_a_capital_that_takes_too_long_to_say_has_lost_a_sign():
    spans = [(" I", 0, 0.2), (" B", 1, 1.2), (" or", 1.3, 1.5), (" C.", 2, 2.2)]
    words = with_skipped_signs([Word(*each) for each in spans], blank_window(3))
    assert join(words) == f" I B or C{UNKNOWN}."
