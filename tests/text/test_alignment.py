import random
from itertools import pairwise

import pytest

from speechgate.text.alignment import align
from speechgate.text.words import Word, join


def heard_as(text):
    """One word a second. A bar marks where a script without spaces is cut."""
    pieces = text.replace(" ", "| ").split("|")
    return [Word(piece, at, at + 0.9) for at, piece in enumerate(pieces)]


def aligned(text, heard, language="en"):
    result = align(text, heard, language, duration := len(heard) + 1)
    assert join(result.words) == text.rstrip()
    times = [0, *(time for word in result.words for time in (word.start, word.end)), duration]
    assert all(earlier <= later for earlier, later in pairwise(times))
    assert all(0 <= probability <= 1 for probability in result.probabilities)
    return result


def sentences(count, seed=0):
    draw = random.Random(seed)
    vocabulary = ["".join(draw.choices("etaoinshrdl", k=draw.randint(2, 7))) for _ in range(200)]
    return [" ".join(draw.choices(vocabulary, k=10)) + "." for _ in range(count)]


@pytest.mark.parametrize(
    ("language", "text", "heard", "starts"),
    [
        ("en", "Mr. Lee paid $25.", "mister lee paid twenty five dollars", [0, 1, 2, 3]),
        ("en", "In 1984 too", "in nineteen eighty four too", [0, 1, 4]),
        ("en", "TWENTY FIVE ICE CREAMS TO-DAY", "25 icecreams today", [0, 0, 1, 1, 2]),
        ("en", "Ask Siobhán — now!", "ask shiv on now", [0, 1, 2, 3]),
        ("de", "Es sind 21 Grüße", "es sind einundzwanzig grüsse", [0, 1, 2, 3]),
        ("zh", "「這個」，GPU很好。", "这个|GPU|很|好", [0, 0, 1, 2, 3]),
    ],
)
def test_words_that_are_written_differently_get_their_times(language, text, heard, starts):
    words = aligned(text, heard_as(heard), language).words
    assert [int(word.start) for word in words] == starts


@pytest.mark.parametrize("missing", [range(3), range(20, 21), range(10, 70), range(75, 80)])
def test_a_passage_missing_from_either_side_shifts_nothing_else(missing):
    whole = sentences(80)
    rest = " ".join(sentence for at, sentence in enumerate(whole) if at not in missing)
    kept = [at for at in range(800) if at // 10 not in missing]

    result = aligned(rest, heard_as(" ".join(whole)))
    assert [word.start for word in result.words] == kept
    assert [len(passage) for passage in result.unmatched] == [10 * len(missing)]

    result = aligned(" ".join(whole), heard_as(rest))
    assert [result.words[at].start for at in kept] == [*range(len(kept))]
    assert result.probabilities == [at // 10 not in missing for at in range(800)]


def test_a_text_that_repeats_is_followed_through_misheard_words():
    text, draw = " ".join(sentences(5) * 100), random.Random(0)
    heard = heard_as(" ".join(word if draw.random() < 0.85 else "buzz" for word in text.split()))
    words = aligned(text, heard).words
    assert sum(int(word.start) == at for at, word in enumerate(words)) >= 0.97 * len(words)
    assert all(abs(word.start - at) < 3 for at, word in enumerate(words))


@pytest.mark.parametrize("heard", [[], heard_as(" ".join(sentences(100, seed=1)))])
def test_a_text_that_was_not_said_has_low_probabilities(heard):
    result = aligned(" ".join(sentences(100)), heard)
    assert sum(result.probabilities) < 0.1 * len(result.words)


def test_any_characters_come_back_whole_and_in_order():
    draw, signs = random.Random(0), [*"ab1 \n.,$-「」(天กั\u0301😀½\u200b\x00", "9" * 30]
    for _ in range(200):
        text, heard = ("".join(draw.choices(signs, k=20)) for _ in range(2))
        aligned(text, heard_as(heard), draw.choice(["en", "de", "zh", "ja", "hi", "ar", ""]))
