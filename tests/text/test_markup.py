"""What is said for marked-up and styled text, whether it comes whole or in pieces."""

import asyncio
import re
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechgate.core.tts import text_stream
from speechgate.text.characters import fold
from speechgate.text.markup import MarkupStripper
from speechgate.text.sentences import MAX_CHARACTERS
from tests.support.frontend import OneVoice

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def frontend(language="en-US", **spellings):
    return OneVoice(language, spellings)


def said(text, language="en-US", **spellings):
    return " ".join(piece.text for piece in frontend(language, **spellings).pieces(text))


def words(text):
    return re.findall(r"[^\W_]+", text)


def said_in_pieces(parts):
    """What is said when each part is written to a TextStream, and read before the next."""

    async def run():
        stream, reader, pieces = text_stream.TextStream(100_000), frontend(), []

        async def read():
            async for text in stream.sentences():
                pieces.extend(reader.pieces(text, last=False))
            if reader.waiting:
                pieces.extend(reader.pieces(""))

        reading = asyncio.create_task(read())
        for part in parts:
            stream.write(part)
            await asyncio.sleep(0)
        stream.close()
        await reading
        return " ".join(piece.text for piece in pieces)

    with mock.patch.object(text_stream, "_FIRST_STOP_WAIT_SECONDS", None):
        return asyncio.run(run())


CASES = {
    "citations": [
        ("It runs 40 [2] trains.", "It runs forty trains."),
        ("Rain[1][2] fell [3, 4] hard [5–7].", "Rain fell hard."),
        ("Yes.[12] Sure[^note] is[citation needed].", "Yes. Sure is."),
        ("Cold [1](https://a.example/x) and [[2]](http://b.example).", "Cold and."),
        ("Wet【4:0†source】 days<sup>[3]</sup> [doc1].", "Wet days."),
        ("Take x[2] and `row[3]`", "Take x[two] and row[three]"),
        ("The list [1, 2] in [2020]", "The list [one, two] in [twenty twenty]"),
    ],
    "styled letters": [
        ("𝐛𝐨𝐥𝐝, 𝓈𝒸𝓇𝒾𝓅𝓉 and ｗｉｄｅ", "bold, script and wide."),
        ("ⓒⓘⓡⓒⓛⓔ, ꜱᴍᴀʟʟ, 🅱🅻🅰🅲🅺, ﬁne, o̶l̶d̶", "circle, small, black, fine, old."),
        ("＄５ for ①②", "five dollars for one two."),
        ("Chapter Ⅳ", "Chapter four."),
        ("𝑥² is 4 ㎡", "x squared is four square meters."),
    ],
    "tags": [
        (
            '<?xml version="1.0"?><speak>Go <emphasis level="strong">on</emphasis>.</speak>',
            "Go on.",
        ),
        ("<s>One</s><s>two</s>", "One two."),
        ('<amazon:effect name="whispered">Hush</amazon:effect>', "Hush."),
        ('<p class="a. B">Un<b>do</b> &amp; <a\nhref="/x">go</a></p>Next', "Undo and go. Next."),
        ("<style>p {}</style><!-- A. B. -->Shown<script>f(1)</script>", "Shown."),
        ("10<sup>3</sup>", "ten cubed."),
        ("Press <Enter> for List<Option>", "Press <Enter> for List<Option>"),
        ("If a<b and c>d", "If a less than b and c greater than d."),
        ("<reply>Hi</reply>\n<my_note>\nBye\n</my_note>", "Hi. Bye."),
        ("Use `<div>` here", "Use <div> here."),
        ('Wait <break time="2s" for it', "Wait. for it."),
        ('Cut <a href="http://x', "Cut."),
        ("Cut <b>off</b", "Cut off."),
    ],
    "reasoning": [
        ("<think>Hmm. Let me\n\n```\nsee.</think>Hello.", "Hello."),
        ("<Thinking>Hmm.</Thinking>Hi <THINK>Hmm. So.</think> you.", "Hi you."),
        ("[THINK]Hmm.[/THINK]Hello.<|im_end|>", "Hello."),
        ("Hello. <think>Never. Closed.", "Hello. Never. Closed."),
        ("[THINK]One. <!-- Two. <think>No.</think> <style>Three.", "One. Two. Three."),
        ("<think>Привет. 你好。</think>\n\n# Title", "Title."),
        ("The <think> tag hides. It is new.", "The tag hides. It is new."),
        ("Write `<think>` first. Then `</think>`.", "Write <think> first. Then </think>."),
    ],
    "Markdown": [
        ("*One. Two.* ~~Three. Four.~~ __Five. Six.__", "One. Two. Three. Four. Five. Six."),
        ('See [it. Now](http://a.example/b_(c) "A. B") go', "See it. Now go."),
        ("```py title=a\n# Note. More\n<b>\n```\n# Head", "# Note. More. <b> Head."),
        ("````\n```sh\n- ls\n```\n````\n- item", "- ls. item."),
        ("Run\n~~~\nnever\nclosed", "Run. never. closed."),
        ("| Yes. No | `a|b` |\n|--|--|", "Yes. No, a|b."),
        ("So $x*y*z$ or 2**3", "So x times y times z or two cubed."),
        (r"The \*best\* \_one\_ is 2\*3", "The best one is two times three."),
        ("Go [on](a 'b c') to <https://x.org> at caf&eacute;", "Go on to x dot org at café."),
        ("A posi-\ntive, con\xad\ncrete one", "A positive, concrete one."),
        ("Up-to-\ndate Anglo-\nSaxon pre-\nand post", "Up-to-date Anglo-Saxon pre- and post."),
        (">$5 each\n\n> 5 each", "greater than five dollars each. five each."),
        ("Due on Jan. 15 at last", "Due on January fifteenth at last."),
    ],
}
EVERY_CASE = [case for cases in CASES.values() for case in cases]


@pytest.mark.parametrize(("written", "spoken"), EVERY_CASE)
def test_markup_goes_and_its_words_stay(written, spoken):
    assert said(written) == spoken
    assert words(said_in_pieces(written)) == words(spoken)


@pytest.mark.parametrize(
    "text", ["10² 1½ H₂O 1º ™ µ … №", "你好！好，吗？（是）", "น้ำ ນ້ຳ ㅋㅋ և", "ŉ ß é ʃ", "می‌خواهم"]
)
def test_folding_leaves_meaningful_forms_alone(text):
    assert fold(text) == text


def test_folding_gives_other_languages_their_usual_letters():
    assert fold("ｶﾞｲﾄﾞ ﺳﻼﻡ ⼈ １，０００") == "ガイド سلام 人 1,000"


def test_the_dictionary_matches_styled_words_and_may_be_written_in_them():
    assert said("𝐬𝐪𝐥 ＡＩ", sql="sequel", **{"ＡＩ": "ay eye"}) == "sequel ay eye."


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Hello 京都 and Москва friends", "Hello Jing Dou and Moskva friends."),
        ("Say नमस्ते or 서울, not π.", "Say Namaste or Seoul, not π."),
        ("He wrote Война и мир in the СССР.", "He wrote Voyna I Mir in the SSSR."),
        ("An iPhone手机 says مرحبا.", "An iPhone Shou Ji says marahab."),
    ],
)
def test_words_in_another_script_are_said_in_latin_letters(text, spoken):
    assert said(text) == spoken


@pytest.mark.parametrize(
    "text", ["Use `x` or ``y``.", "See [it](a) [1].", "If a<b or c < d.", "[Note: go.", "<b>Go on."]
)
def test_a_finished_sentence_is_spoken_without_waiting_for_more(text):
    assert [piece.text for piece in frontend().pieces(text, last=False)] == [said(text)]


def test_a_pile_of_combining_marks_is_cut_down():
    assert len(said("x" + "\u0301\u0323" * 1000, "de")) <= 32


def test_a_sentence_is_not_held_up_by_the_markup_after_it():
    for opened in ("<think>So. ", '<a title="So. ', "`So. "):
        assert [piece.text for piece in frontend().pieces("Hi. " + opened, False)] == ["Hi."]


@pytest.mark.parametrize(
    "unit", ["<a ", '<a b="', "](", "[1,", "`", "<think>", "a <think>", "\n ", "\n```", "ﷺ", "* "]
)
def test_long_runs_of_open_markup_are_cut_to_size(unit):
    pieces = frontend("ar").pieces(unit * (3000 // len(unit)) + "</think>\n\nEnd")
    lengths = [len(piece.text) for piece in pieces]
    assert 0 < max(lengths) <= MAX_CHARACTERS


@st.composite
def cut_anywhere(draw, texts):
    text = draw(texts)
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=40)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


FRAGMENTS = """<think> </think> <thi nk> <!-- --> <b> </b> <break time="1s" /> < > " = [ ] ( ) ](
[1] [pause:2s] [^ ``` ~~~ ` * ** _ | # - . ! 。 \\ & ; $ <sup> </sup> 2 cat Dog
𝐛 Ⅳ 京 😀 \0 \ud83d"""
ODD = st.lists(st.sampled_from([*FRAGMENTS.split(), " ", " ", ". ", "\n", "\n", "\r"]), max_size=30)
WRAPPERS = [
    *("{}", "**{}**", "*{}*", "_{}_", "~~{}~~", "`{}`", "<b>{}</b>", "{} [3]", "{}[^a]"),
    *("[{}](https://no.example/no.html)", '<prosody rate="no. No">{}</prosody>', "{} [pause:1s]"),
    *("<think>No. No\n```\nno.</think>{}", '<break time="1.5s"/>{}', "<!-- No. No -->{}"),
    *("\n# {}\n", "\n- {}\n", "\n> {}\n", "\n```no\n{}\n```\n", "\n* * *\n{}", "\n| {} |\n"),
]
PHRASES = ["cat", "The dog ran.", "Go now. Stay here", "Is it? Yes!", "café, tea"]
MARKED = st.lists(st.tuples(st.sampled_from(WRAPPERS), st.sampled_from(PHRASES)), max_size=8)


@seeded
@given(MARKED, st.data())
def test_no_markup_is_spoken_and_no_word_is_lost_wherever_the_text_is_cut(marked, data):
    text = " ".join(wrapper.format(phrase) for wrapper, phrase in marked)
    expected = words(" ".join(phrase for _, phrase in marked))
    for spoken in (said(text), said_in_pieces(data.draw(cut_anywhere(st.just(text))))):
        assert words(spoken) == expected
        assert not re.search(r"[<>*_~`#|=/\\]", spoken)


@seeded
@given(cut_anywhere(ODD.map("".join)))
def test_broken_markup_leaves_the_same_letters_wherever_it_is_cut(parts):
    def letters(blocks):
        return "".join(words("".join(block for block in blocks if isinstance(block, str))))

    markup = MarkupStripper()
    blocks = [block for part in parts for block in markup.blocks(part, last=False)]
    blocks += markup.blocks("")
    assert letters(blocks) == letters(MarkupStripper().blocks("".join(parts)))


@seeded
@given(st.one_of(st.text(max_size=40), ODD.map("".join)), st.sampled_from(["en-US", "de", "ja"]))
def test_any_text_gives_pieces_of_a_bounded_size(text, language):
    pieces = list(frontend(language).pieces(text))
    assert all(len(piece.text) <= MAX_CHARACTERS and piece.pause <= 10 for piece in pieces)
