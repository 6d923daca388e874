from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechgate.text.word_mapping import locate
from tests.support.frontend import located

SPELLINGS = {"SQL": "sequel", "W3C": "the web group", "Yahoo! Mail": "webmail"}


def readings(text):
    """Each written word, with the spoken words that it is given."""
    spoken, found = located(text, spellings=SPELLINGS)
    assert [word for word, _ in found] == text.split()
    return [" ".join(spoken[round(first) : round(last)]) for _, (first, last) in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Lee paid $5.50 today", "Doctor|Lee|paid|five dollars and fifty cents|today."),
        ("# Run **5 km** now", "|Run|five|kilometers|now."),
        ("See [the map](http://x.org/see/the/map) first", "See|the|map|first."),
        ("<think>It is four.</think> It is four.", "|||It|is|four."),
        ("Ask W3C about SQL 🙂 today", "Ask|the web group|about|sequel||today."),
        ('One <break time="1s"/> time only', "One.|||time|only."),
        ("Tom & Ann visit 京 都 in 1999", "Tom|and|Ann|visit|Jing|Dou|in|nineteen ninety nine."),
        ("Put the `<script>` tag at the end.", "Put|the|<script>|tag|at|the|end."),
        ("Use `<!--` and `<b>` here", "Use|<!--|and|<b>|here."),
        ("```html\n<style>\nred\n</style>\n```\nThen go", "|<style>|red.|</style>||Then|go."),
        ("The <think> tag is new", "The||tag|is|new."),
        ("Go on[citation needed] on 【4:0†on on】 on", "Go|on||on|||on."),
        ("- [x] x &amp; caf&eacute; [x](x 'x x') x", "|||x|and|café|x|||x."[1:]),
        ("One. One.<break/>One. One", "One.|One. One.|One."),
    ],
)
def test_written_words_get_the_words_that_are_said_for_them(text, expected):
    assert "|".join(readings(text)) == expected


def test_a_sign_that_stands_alone_is_a_spoken_word():
    assert readings("Pay 20 € now") == ["Pay", "twenty", "euros", "now."]
    words = ["Payez", "20", "€", "ou", "5", "%."]
    _, found = located(" ".join(words), "fr")
    assert [span for _, span in found] == [*pairwise(range(7))]


def test_a_word_that_is_broken_or_respelt_with_another_shares_its_place():
    spoken, found = located("A posi-\ntive Yahoo! Mail. Go", spellings=SPELLINGS)
    assert spoken == ["A", "positive", "webmail.", "Go."]
    assert [span for _, span in found][:3] == [(0, 1), (1, 1.5), (1.5, 2)]
    assert found[-1] == ("Go", (3, 4))


def test_the_words_of_a_long_and_repetitive_text_keep_their_own_places():
    assert (
        readings("It is 25 or `<b>` [2] so. " * 300)
        == [*("It", "is", "twenty five", "or", "<b>", "", "so.")] * 300
    )


def test_words_that_were_joined_share_their_place():
    assert locate(["ʌv", "ðə", "dɔɡ"], ["əvðə", "dɔɡ"]) == [(0, 0.5), (0.5, 1), (1, 2)]


WORDS = st.lists(st.text("abc", max_size=5), max_size=12)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(WORDS, WORDS)
def test_spans_are_always_in_order_and_in_range(words, other):
    spans = locate(words, other)
    assert len(spans) == len(words)
    edges = [0, *(edge for span in spans for edge in span), len(other)]
    assert all(a <= b for a, b in pairwise(edges))
