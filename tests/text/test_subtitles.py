import random
from dataclasses import replace
from itertools import pairwise

import pytest
import regex

from speechgate.text.alignment import WORD
from speechgate.text.subtitles import Layout, make_cues, to_srt, to_vtt
from speechgate.text.words import Word


def paced(pieces, seconds=0.3):
    return [Word(text, at * seconds, (at + 1) * seconds) for at, text in enumerate(pieces)]


def spaced(text, seconds=0.3):
    return paced([" " + word for word in text.split()], seconds)


def fit_to_watch(words, line_length=42):
    cues = make_cues(words, words[-1].end, Layout())
    assert all(1 <= len(cue.lines) <= 2 and 0 < cue.end - cue.start <= 7 for cue in cues)
    assert max(len(line) for cue in cues for line in cue.lines) <= line_length
    assert all(cue.end <= following.start for cue, following in pairwise(cues))
    shown = "".join(line for cue in cues for line in cue.lines)
    assert shown.replace(" ", "") == "".join(word.text.strip() for word in words)
    return cues


def test_unpunctuated_speech_is_bounded_in_width_and_in_time():
    assert len(fit_to_watch(spaced("several ordinary words " * 60))) > 10
    assert len(fit_to_watch(spaced("oh " * 30, seconds=2))) >= 10


def test_cues_break_at_sentences_clauses_and_pauses():
    text = (
        "Ask Dr. Lee. When the long meeting was finally over at last, "
        "everybody went home to have their dinner together."
    )
    assert [" ".join(cue.lines) for cue in fit_to_watch(spaced(text))] == [
        "Ask Dr. Lee.",
        "When the long meeting was finally over at last,",
        "everybody went home to have their dinner together.",
    ]
    assert len(fit_to_watch([Word(" before", 0, 1), Word(" after", 3, 4)])) == 2


def test_scripts_without_spaces_get_no_spaces_and_half_as_many_characters():
    words = paced(
        [*"今天天气很好我们一起去公园散步", "吧，", *"然后回家吃晚饭再看一部电影"] * 4, 0.15
    )
    assert not any(" " in line for cue in fit_to_watch(words, 21) for line in cue.lines)


def test_a_word_wider_than_a_line_is_cut_and_a_drawn_out_one_is_not_left_up():
    assert len(fit_to_watch([Word(" " + "a" * 100, 0, 5), Word(" slow", 6, 20)])) >= 3


def test_files_are_well_formed_and_text_stays_text():
    cues = make_cues([Word(" <b>R&D -->", 3661.5, 3663)], 4000, Layout())
    assert to_srt(cues) == "1\n01:01:01,500 --> 01:01:03,000\n‹b›R&D --›\n\n"
    assert to_vtt(cues) == "WEBVTT\n\n01:01:01.500 --> 01:01:03.000\n&lt;b&gt;R&amp;D --&gt;\n\n"
    assert (to_srt([]), to_vtt([])) == ("", "WEBVTT\n\n")


def test_a_short_cue_stays_for_a_second_unless_the_next_cue_or_the_end_comes_first():
    words = [Word(" Yes.", 0, 0.2), Word(" Why?", 5, 5.2), Word(" Go!", 5.5, 5.7)]
    assert [(cue.start, cue.end) for cue in make_cues(words, 6, Layout())] == [
        (0, 1),
        (5, 5.5),
        (5.5, 6),
    ]


def test_cues_do_not_overlap_when_their_words_have_the_same_time():
    assert len(fit_to_watch([Word(" Yes.", 1, 1), Word(" Why?", 1, 1), Word(" Go!", 1, 2)])) == 3


def test_a_line_breaks_at_a_pause_near_its_middle():
    words = spaced("then they went down into that very dark cave with some rope")
    words[5:] = [Word(word.text, word.start + 0.4, word.end + 0.4) for word in words[5:]]
    [cue] = fit_to_watch(words)
    assert cue.lines == ["then they went down into", "that very dark cave with some rope"]


def lines_of(words, layout):
    return [line for cue in make_cues(words, words[-1].end, layout) for line in cue.lines]


def test_any_layout_is_kept_with_labels_and_no_word_is_lost():
    draw = random.Random(0)
    vocabulary = [
        "a",
        "of",
        "the",
        "25",
        "km,",
        "stop.",
        "twelve",
        "extraordinarily",
        "天气",
        "?",
        "Dr.",
        "well-known",
    ]
    for _ in range(100):
        layout = Layout(draw.randint(20, 60), draw.randint(1, 4))
        words = spaced(" ".join(draw.choices(vocabulary, k=40)), draw.choice([0, 0.3, 1]))
        words = [replace(word, speaker="Ann" if at < 25 else "B") for at, word in enumerate(words)]
        cues = make_cues(words, 40, layout)
        assert all(len(cue.lines) <= layout.max_lines and cue.end <= cue.start + 7 for cue in cues)
        shown = [line for line in to_srt(cues).split("\n") if "-->" not in line]
        assert max(map(len, shown)) <= layout.max_line_length
        assert [(cue.speaker, text) for cue in cues for text in " ".join(cue.lines).split()] == [
            (word.speaker, word.text.strip()) for word in words
        ]


def test_speakers_are_labelled_and_their_names_stay_text():
    words = [Word(" So", 0, 1, speaker="A"), Word(" yes", 1, 2, speaker="<i>R&D\n\nteam")]
    cues = make_cues(words, 2, Layout())
    assert to_srt(cues).split("\n")[2::4] == ["A: So", "‹i›R&D team: yes"]
    assert to_vtt(cues).split("\n")[3::3] == ["<v A>So", "<v &lt;i&gt;R&amp;D team>yes"]


@pytest.mark.parametrize("max_lines", [1, 2, 3])
def test_a_sentences_last_word_is_never_left_alone(max_lines):
    text = "We all walked down the long road to the old town, and then we went home again, slowly."
    for length in range(20, 90):
        assert " " in lines_of(spaced(text), Layout(length, max_lines))[-1]


def test_a_hesitation_does_not_leave_the_last_word_alone():
    words = [*spaced("We went to the"), Word(" station.", 2.5, 3)]
    assert lines_of(words, Layout()) == ["We went to the station."]


@pytest.mark.parametrize(
    ("before", "bound", "after"),
    [
        ("They drove on for about", "250 km", "before it was dark."),
        ("It had cost them", "5 million dollars", "by the end of May."),
        ("Prices have risen by", "twenty per cent", "since last year."),
        ("We then went to see", "Dr. Lee", "about all of this."),
        ("Wir sehen uns dann am", "3. Oktober", "wieder bei euch."),
        ("Es sind noch etwa", "zwölf Kilometer", "bis zur Grenze."),
        ("Cela coûte environ", "10 000 €", "pour chaque maison."),
        ("Quedan todavía unos", "treinta minutos", "para la salida."),
        ("До города осталось", "пять километров", "по этой дороге."),
    ],
)
def test_a_number_stays_with_its_unit(before, bound, after):
    words = spaced(f"{before} {bound} {after}")
    for length in range(20, 50):
        for max_lines in 1, 2:
            assert any(bound in line for line in lines_of(words, Layout(length, max_lines)))


@pytest.mark.parametrize(
    ("text", "bound"),
    [
        ("我们今天一共走了250公里才到达那个城市", ["250公里", "城市"]),
        ("這座城市的面積大約是三十平方公里左右", ["三十平方公里", "面積"]),
        ("私たちは今日25キロメートル歩いて批判されました", ["25キロメートル", "批判"]),
        ("วันนี้เราเดินทาง 25 กิโลเมตรไปยังเมือง", ["25 กิโลเมตร", "เมือง"]),
    ],
)
def test_scripts_without_spaces_break_between_words(text, bound):
    for length in range(16, 40):
        lines = lines_of(paced(regex.findall(r"\s*\X", text), 0.1), Layout(length))
        assert all(any(each in line for line in lines) for each in bound), lines


@pytest.mark.parametrize("max_lines", [1, 2, 3])
@pytest.mark.parametrize(
    "lines",
    [
        ["No wait another half hour", "Not you only a sham", "How delightful the grass smells"],
        ["Oh", "no", "Stop. Who goes there?", "We count to 3", "miles away", "Dr.", "Lee"],
        ["今天天气", "很好我们一起去公", "园散步"],
    ],
    ids=["verse", "short", "Chinese"],
)
def test_the_callers_lines_are_kept_where_they_fit(lines, max_lines):
    words = paced(WORD.findall("\n".join(lines)))
    assert lines_of(words, Layout(max_lines=max_lines)) == lines


def test_only_a_line_that_is_too_long_or_too_slow_is_broken():
    long = "and this one goes on for far too long to fit on any screen"
    first, *middle, last = lines_of(paced(WORD.findall(f"Short\n{long}\nthe end")), Layout())
    assert (first, " ".join(middle), len(middle), last) == ("Short", long, 2, "the end")
    assert len(fit_to_watch(paced(WORD.findall("one by one they go\naway"), seconds=2))) > 1
