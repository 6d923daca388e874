import pytest

from speechgate.core.stt.corrections import corrected_deltas, corrected_segments
from speechgate.core.stt.recognizer import Hypothesis
from speechgate.core.stt.segments import segments_of
from speechgate.text.replacements import Replacements
from speechgate.text.words import Token, Word, join

NAMES = Replacements(
    {
        "jon": "John",
        "jon smyth": "Jonathan Smith",
        "speech gate": "speechgate",
        "don": "Dawn",
        "c sharp": r"C# \1",
        "nyc": "New York City",
        "Müller": "Mueller",
        "张三": "章叁",
    }
)


async def each_of(items):
    for item in items:
        yield item


@pytest.mark.parametrize(
    ("heard", "corrected"),
    [
        ("Jon Smyth met JON's son.", "Jonathan Smith met John's son."),
        ("Jon, Smyth and Jonas", "John, Smyth and Jonas"),
        ("(Speech-Gate) speech gates", "(speechgate) speech gates"),
        ("Don, don't.", "Dawn, don't."),
        ("C sharp", r"C# \1"),
        ("MU\u0308LLER", "Mueller"),
        ("我是张三的朋友Jon", "我是章叁的朋友John"),
    ],
)
def test_whole_names_are_replaced_in_any_case(heard, corrected):
    assert NAMES.correct(heard) == corrected
    assert join(NAMES.correct_words([Word(heard, 0, 1)])) == corrected


def test_names_keep_their_times_and_tokens():
    texts = [" Jon", " Smyth,", " speech", " gate", " NYC."]
    words = [Word(text, at, at + 0.5, [Token(at, b"", 0)]) for at, text in enumerate(texts)]
    corrected = NAMES.correct_words(words)
    assert [(word.text, word.start, word.end) for word in corrected[:3]] == [
        (" Jonathan", 0, 0.5),
        (" Smith,", 1, 1.5),
        (" speechgate", 2, 3.5),
    ]
    assert [word.text for word in corrected[3:]] == [" New", " York", " City."]
    assert (corrected[3].start, corrected[-1].end) == (4, 4.5)
    assert [token.id for word in corrected for token in word.tokens] == [0, 1, 2, 3, 4]


async def test_a_delta_never_holds_half_a_name():
    heard = ["Ask", " Jon", " Smyth", " or Jon", " about speech", " gate", " and speech"]
    sent = [delta async for delta in corrected_deltas(each_of(heard), NAMES)]
    assert sent == [
        *("Ask", " Jonathan Smith", " or", " John about", " speechgate", " and", " speech")
    ]


@pytest.mark.parametrize("timed", [False, True])
async def test_a_name_is_replaced_across_windows_but_not_across_channels(timed):
    def segment(text, at, channel=0):
        words = [Word(text, at, at + 1)] * timed
        return segments_of(Hypothesis(text, "en", at, at + 1, words), channel, False)[0]

    heard = [segment(" Jon", 0), segment(" Smyth", 1), segment(" Jon", 2), segment(" Smyth", 3, 1)]
    sent = [each async for each in corrected_segments(each_of(heard), NAMES)]
    assert [(each.text, each.start, each.end) for each in sent] == [
        (" Jonathan Smith", 0, 2),
        (" John", 2, 3),
        (" Smyth", 3, 4),
    ]
