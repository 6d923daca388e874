"""Text is refused when it is plainly in a language that no voice speaks, and only then."""

import asyncio
import csv
import json
import tempfile

import pytest

from speechgate.core.errors import InvalidRequestError
from speechgate.core.tts.text_stream import TextStream
from speechgate.text import identify
from speechgate.text.language_choice import other_language
from tests.core.tts.test_pauses import silences, speech_of

GERMAN = "Der Zug fährt mittags vom zweiten Bahnsteig ab. "
ENGLISH = "The train leaves at noon from the second platform. "


async def said(text, streamed):
    """What reaches the engine, and the refusal's message if there is one."""
    speech, engine = speech_of(stream := TextStream(10_000) if streamed else text)
    heard = asyncio.create_task(silences(speech))
    if streamed:
        for word in text.split(" "):
            stream.write(f"{word} ")
            await asyncio.sleep(0.001)
        stream.close()
    try:
        await heard
    except InvalidRequestError as error:
        return engine.said, str(error)
    return engine.said, None


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("text", "code"),
    [
        (GERMAN, "de"),
        (GERMAN.upper() * 9, "de"),
        ("„Wann fährt der Zug nach Hamburg ab?“, fragte sie ihn leise.", "de"),
        ("El tren sale a mediodía del segundo andén.", "es"),
        ("Это мой новый iPhone.", "ru"),
        ("我今天买了一个新的 iPhone Pro。", "zh"),
    ],
)
async def test_foreign_text_is_refused_before_any_audio(text, code, streamed):
    spoken, message = await said(text, streamed)
    assert spoken == []
    assert f"--speech-languages {code}," in message


async def test_a_whole_text_is_judged_by_all_of_its_parts():
    short_lines = "- zwei große Eier\n- etwas frische Milch\n- ein wenig Zucker\n- gut verrühren"
    for text in (short_lines, ENGLISH + "\n\n" + GERMAN * 90):
        assert "German" in (await said(text, False))[1]
    assert (await said(GERMAN * 50 + "\n\n" + ENGLISH * 150, False))[1] is None


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "Guten Morgen!",
        "Hello 京都 and Москва friends",
        "你好！That means hello.",
        f'He said: "{GERMAN.strip()}"',
        f"{GERMAN}That is how you say it in German.",
        "Johann Wolfgang von Goethe, Friedrich Schiller and Ludwig van Beethoven",
        "Proust wrote À la recherche du temps perdu.",
        "We had spaghetti alla carbonara and penne all'arrabbiata.",
        "Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor.",
    ],
)
async def test_short_text_names_and_quotations_are_read(text, streamed):
    spoken, message = await said(text, streamed)
    assert spoken and message is None


def test_no_english_sentence_of_the_evaluation_data_is_refused(data):
    with (data / "text/stsb-en-test.csv").open() as file:
        texts = [row[0] for row in csv.reader(file)]
    texts += (data / "text/harvard_sentences.txt").read_text().splitlines()
    queries = (data / "text/cranfield/queries.jsonl").read_text().splitlines()
    texts += [json.loads(line)["text"] for line in queries]
    assert [text for text in texts if other_language(text, "en")] == []


def test_the_identifier_loads_with_no_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert identify._identifier.__wrapped__().classify(GERMAN)[0] == "de"
