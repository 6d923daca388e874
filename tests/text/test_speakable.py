import json
import random
import re

import pytest

from speechgate.text.numbers import spell_digits
from speechgate.text.scripts import unreadable
from speechgate.text.sentences import MAX_CHARACTERS, split_sentences
from tests.support.frontend import OneVoice


def said(text, language="en-US", normalize=True, **spellings):
    pieces = OneVoice(language, spellings if normalize else None).pieces(text)
    return [piece.text for piece in pieces]


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("$1 or $20.50", "one dollar or twenty dollars and fifty cents"),
        ("£0.01, 5€ or $1.5M", "one penny, five euros or one point five million dollars"),
        ("$5-$10/mo", "five dollars to ten dollars per month"),
        ("1,234.5 and -3", "one thousand two hundred and thirty four point five and minus three"),
        ("the 23rd of 007", "the twenty third of zero zero seven"),
        ("Jan. 15, 2020", "January fifteenth, twenty twenty"),
        ("on the 4th of July 1776", "on the fourth of July, seventeen seventy six"),
        ("2006-08-05", "August fifth, two thousand and six"),
        ("you may 5 times", "you may five times"),
        ("the 1980s-90s", "the nineteen eighties to nineties"),
        ("3:05 p.m. on Monday", "three oh five P.M on Monday"),
        ("9-5pm or 10:00", "nine to five P.M or ten o'clock"),
        (
            "40–60°C, 1 km, 90 km/h",
            "forty to sixty degrees Celsius, one kilometer, ninety kilometers per hour",
        ),
        ("2 1/2 lbs at 50%", "two and a half pounds at fifty percent"),
        ("555-123-4567", "five five five, one two three, four five six seven"),
        ("Dr. Lee of 1428 Elm St.", "Doctor Lee of fourteen twenty eight Elm Street"),
        ("St. Louis vs. Henry VIII, etc.", "Saint Louis versus Henry the eighth, et cetera"),
        ("https://example.com/a_b", "example dot com slash a underscore b"),
        ("jo.7@mail.org", "jo dot seven at mail dot org"),
        ("2*3*4 = 24", "two times three times four equals twenty four"),
        (
            "2^8, x² and 10⁻³",
            "two to the power of eight, x squared and ten to the power of minus three",
        ),
        ("6 * 7 m² at 50 µg", "six times seven square meters at fifty micrograms"),
        (r"$x + y$ is \frac{a}{b}, $5 or $6", "x plus y is a over b, five dollars or six dollars"),
        ("Mon-Fri, Edit > Copy → done", "Monday to Friday, Edit, Copy to done"),
        ("| Free | ❌ | ✔️ |", "Free, no, yes"),
        ("Well... fine 😀👍🏽", "Well, fine"),
    ],
)
def test_english_is_written_as_it_is_said(written, spoken):
    assert said(written) == [spoken + "."]


def test_the_region_decides_which_number_is_the_month():
    assert said("03/04/2025") == ["March fourth, twenty twenty five."]
    assert said("03/04/2025", "en-GB") == ["the third of April, twenty twenty five."]


def test_another_language_keeps_its_own_numbers():
    assert said("1.234.567 euro, 40–60°C, $5.", "it") == [
        "1.234.567 euro, 40 a 60 gradi Celsius, 5 $."
    ]
    assert spell_digits("2.000 e 3,5.", "it") == "duemila e tre virgola cinque."


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("de", "Bei –4 °C und <5 ms.", "Bei minus 4 Grad Celsius und weniger als 5 Millisekunden."),
        ("de", "Am 2025-03-04T14:30:00Z.", "Am 4. März 2025, 14:30 UTC."),
        ("fr", "-4 et ≥1 km, 1013 hPa.", "moins 4 et au moins 1 kilomètre, 1013 hectopascals."),
        ("ru", "-5 °C или 2 °C.", "минус 5 градусов Цельсия или 2 градуса Цельсия."),
        ("it", "Il 2020 ha 5 mi.", "Il 2020 ha 5 mi."),
        ("xx", "–4 km", "−4 km."),
    ],
)
def test_other_languages_say_their_signs_units_and_dates(language, written, spoken):
    assert said(written, language) == [spoken]


def test_hindi_numbers_are_spelled_for_engines_that_read_only_letters():
    assert spell_digits("1,00,000 या ३.05", "hi") == "एक लाख या तीन दशमलव शून्य पाँच"


def test_every_digit_of_the_reference_cases_becomes_a_word(data):
    lines = (data / "text/text_normalization_en.jsonl").read_text().splitlines()
    spoken = [" ".join(said(json.loads(line)["written"])) for line in lines]
    assert [text for text in spoken if re.search("[0-9]", text)] == []


def test_every_digit_of_generated_numbers_dates_and_codes_becomes_a_word():
    chance = random.Random(0)
    shapes = "# ### #,### #.## -## ##% $#.## £### ##th #:## ##/##/#### ####-##-## #/# ##-## ##kg"
    shapes += " ###-###-#### v#.#.# A## ####s ################"
    written = [
        re.sub("#", lambda _: chance.choice("0123456789"), shape) for shape in shapes.split() * 10
    ]
    spoken = [" ".join(said(f"It is {each} now.")) for each in written]
    assert [text for text in spoken if re.search("[0-9]", text)] == []


def test_markdown_loses_its_marks_and_none_of_its_words():
    text = (
        "# Title\r\nSome **bold** and [a link](http://x.y)\r\nwrapped.\r\n\r\n- [x] done\r\n"
        "| a | b |\n|---|---|\n| c | d | e |\n```sh\nmake run\n```\n[note]: kept\n\n"
        + "> " * 50
        + "List<Deep>"
    )
    assert said(text) == [
        *("Title.", "Some bold and a link wrapped.", "done.", "a, b.", "c, d, e."),
        *("make run.", "[note]: kept.", "List<Deep>"),
    ]


def test_a_heading_is_followed_by_a_longer_pause():
    heading, first, _ = OneVoice("en", {}).pieces("# A\nBee. Cee.")
    assert heading.pause > first.pause


def test_the_dictionary_matches_whole_words_and_case_only_if_it_has_capitals():
    spellings = {"sql": "sequel", "US": "you ess", "C#": "see sharp", "北京": r"Bei\1jing"}
    assert said("SQL, MySQL, US, us, C#, 北京", **spellings) == [
        r"sequel, MySQL, you ess, us, see sharp, Bei\one jing."
    ]


def test_no_sentence_ends_inside_a_dictionary_entry():
    assert said("Use Yahoo! Mail. Now.", **{"Yahoo! Mail": "webmail"}) == ["Use webmail.", "Now."]


def test_normalizing_can_be_turned_off():
    assert said("# Pay $5", normalize=False) == ["# Pay $5"]


@pytest.mark.parametrize("text", ["!", "...", "😀", "---", "** **", "\ufeff"])
def test_marks_alone_have_nothing_to_say(text):
    assert said(text) == []


@pytest.mark.parametrize(
    "unit", ["1", "1,", "1.", "$1", "1-", "a@", "a.", "[", "*a", "1:", "# ", "1 "]
)
def test_the_longest_input_of_odd_text_is_cut_to_size(unit):
    assert all(len(piece) <= MAX_CHARACTERS for piece in said(unit * (20_000 // len(unit))))


@pytest.mark.parametrize(
    ("text", "language", "word"),
    [
        ("Say 你好 now", "en", "你好"),
        ("Café, π and 5 μm", "en", None),
        ("Καλημέρα", "en", "Καλημέρα"),
        ("コーヒーとOK", "ja", None),
        ("Привет 你", "ru", "你"),
    ],
)
def test_letters_of_a_foreign_script_are_found(text, language, word):
    assert unreadable(text, language) == word


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('One. "Two?" Three!', ["One.", '"Two?"', "Three!"]),
        ("Dr. J. Smith paid 3.50, e.g. in cash.", ["Dr. J. Smith paid 3.50, e.g. in cash."]),
        ("Am 3. Mai.", ["Am 3. Mai."]),
        ("你好。再见！", ["你好。", "再见！"]),
        ("नमस्ते। ठीक", ["नमस्ते।", "ठीक"]),
    ],
)
def test_text_is_split_at_sentence_ends(text, parts):
    assert split_sentences(text) == parts


@pytest.mark.parametrize("text", ["word " * 500, "語" * 1000, "a clause of words, " * 100])
def test_long_sentences_are_cut_and_nothing_is_lost(text):
    parts = split_sentences(text)
    assert max(map(len, parts)) <= MAX_CHARACTERS
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")
