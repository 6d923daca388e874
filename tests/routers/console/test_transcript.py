"""A finished transcript beside its player: marking, seeking, speakers' names and progress."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.routers.console.actions import SPEECH_MODELS, choose, downloaded
from tests.support.dialogue import TURNS, dialogue, said
from tests.support.helpers import SENTENCE, encode, samples_of, wav
from tests.support.server import serve
from tests.support.speaker_models import spectrum_model

pytestmark = pytest.mark.slow

NAME = "<i>Zoë</i> & $1"


def test_speakers_are_shown_followed_and_renamed_in_every_download(tab, tmp_path):
    with serve(*SPEECH_MODELS, f"--speakers={spectrum_model(tmp_path)}") as server:
        tab.goto(server.url)
        expect(tab.locator("#server")).to_have_text("Ready")
        tab.locator("[name=speakers]").select_option("2")
        choose(tab, dialogue())
        expect(tab.locator(".turn b")).to_have_text(["A", "B", "A"])
    expect(tab.locator(".turn p").first).to_have_text(TURNS[0][1])

    marked, player = tab.locator(".output [aria-current]"), tab.locator("video")
    tab.locator(".turn span", has_text="water").click()
    expect(marked).to_have_text("water")
    assert player.evaluate("player => player.currentTime") > len(said(*TURNS[0])) / 16_000
    tab.keyboard.press("ArrowLeft")
    expect(marked).to_have_text("some")
    tab.keyboard.press("Space")
    expect(tab.locator(".turn").last.locator("[aria-current]")).to_be_visible()

    def saved(format):
        return downloaded(tab, f"Download {format}").decode()

    labelled = {format: saved(format) for format in ("TXT", "SRT", "VTT")}
    tab.get_by_label("Name of speaker A").fill(NAME)
    tab.get_by_label("Name of speaker B").fill("A")
    tab.keyboard.press("Enter")
    expect(tab.locator(".turn b")).to_have_text([NAME, "A", NAME])
    for format, label, name in (
        ("TXT", "{}: ", NAME),
        ("SRT", "\n{}: ", "‹i›Zoë‹/i› & $1"),
        ("VTT", "<v {}>", "&lt;i&gt;Zoë&lt;/i&gt; &amp; $1"),
    ):
        a, b = label.format("A"), label.format("B")
        assert b in labelled[format]
        expected = labelled[format].replace(a, label.format(name)).replace(b, a)
        assert saved(format) == expected
    reply = json.loads(saved("JSON"))
    for part in ("segments", "words"):
        assert {each["speaker"] for each in reply[part]} == {NAME, "A"}
    expect(tab.locator("#transcribe .status")).to_contain_text("Done")
    tab.set_viewport_size({"width": 320, "height": 900})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 320


def test_long_work_shows_its_progress_and_an_unplayable_file_is_still_shown(page, spoken):
    samples = samples_of(spoken)
    choose(page, wav(np.resize(samples, 600 * 16_000)))
    expect(page.locator(".progress")).to_contain_text("of 10:00")
    assert 0 < page.locator("progress").evaluate("bar => bar.position") < 1
    choose(page, encode(samples, "au", "pcm_s16be"), "fox.au")
    expect(page.locator(".turn p")).to_have_text(SENTENCE)
    expect(page.locator(".unplayable")).to_be_visible()
    expect(page.locator(".progress")).to_be_hidden()
