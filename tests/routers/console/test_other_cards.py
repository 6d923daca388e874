"""Speech formats, the table of similarities, copying commands, and the API page."""

import io
from typing import get_args

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from benchmarks.harness.audio import samples_of
from speechgate.audio.encode import AudioFormat
from tests.routers.console.actions import AUTHORIZED, KEY, button, downloaded, picture, type_into

pytestmark = pytest.mark.slow


def test_every_speech_format_can_be_chosen_and_downloaded(page):
    format = page.locator("[name=format]")
    assert format.locator("option").all_inner_texts() == list(get_args(AudioFormat))
    type_into(page.locator("#speak textarea"), text := "Hello. This comes in several pieces.")
    for name, start in (("pcm", b""), ("opus", b"OggS"), ("flac", b"fLaC"), ("wav", b"RIFF")):
        format.select_option(name)
        button(page, "Speak").click()
        expect(page.locator("#speak .status")).to_contain_text("Done")
        audio = downloaded(page, "Download")
        assert audio.startswith(start)
        assert len(audio) > 1000
        assert page.locator("audio").is_visible() == (name != "pcm")
        if name in ("flac", "wav"):
            samples = len(samples_of(audio, 24_000))
            assert soundfile.info(io.BytesIO(audio)).frames == samples
            seconds = page.locator("audio").evaluate("audio => audio.duration")
            assert seconds == pytest.approx(samples / 24_000, abs=0.001)
    assert int.from_bytes(audio[4:8], "little") == len(audio) - 8
    [voice] = page.locator("[name=voice]").select_option(index=1)
    page.goto(page.url)
    expect(page.locator("[name=voice]")).to_have_value(voice)
    expect(format).to_have_value("wav")
    expect(page.locator("#speak textarea")).to_have_value(text)


def test_the_word_being_spoken_is_marked_and_a_click_plays_from_it(page):
    text = "Pay <b>$20</b> now,\nand close the door."
    type_into(page.locator("#speak textarea"), text)
    button(page, "Speak").click()
    marked = page.locator(".spoken [aria-current]")
    expect(marked).to_have_text("door.")
    assert page.locator(".spoken").inner_text() == text
    page.locator("audio").evaluate("audio => { audio.pause(); audio.playbackRate = 1 / 16; }")
    page.locator(".spoken span", has_text="$20").click()
    expect(marked).to_have_text("<b>$20</b>")
    assert not page.locator("audio").evaluate("audio => audio.paused")
    page.locator("[name=timed]").uncheck()
    button(page, "Speak").click()
    expect(page.locator("audio")).to_be_visible()
    expect(page.locator(".spoken")).to_be_hidden()


def test_every_pair_of_texts_is_compared(page, keyed):
    texts = ["It is cold.", "A cat sleeps.", "Bananas are yellow.", "The kitten is asleep."]
    type_into(page.locator("#embed textarea"), "\n".join(texts))
    button(page, "Embed").click()
    cells = page.locator("#embed th[scope=row] ~ td")
    expect(cells).to_have_count(16)
    reply = keyed.http.post("/v1/embeddings", json={"input": texts}, headers=AUTHORIZED)
    vectors = np.array([each["embedding"] for each in reply.json()["data"]])
    shown = np.array(cells.all_inner_texts(), float).reshape(4, 4)
    np.testing.assert_allclose(shown, vectors @ vectors.T, atol=0.002)

    type_into(page.locator("#embed textarea"), "\n".join(map(str, range(200))))
    button(page, "Embed").click()
    expect(page.locator("#embed .status")).to_contain_text("first 50 texts only")
    expect(cells).to_have_count(200 * 50)
    page.set_viewport_size({"width": 320, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.parametrize("secure", [True, False])
def test_a_command_is_copied_by_keyboard(page, secure):
    if not secure:  # a page on plain HTTP has no navigator.clipboard
        page.evaluate("delete Navigator.prototype.clipboard")
    type_into(page.locator("[name=query]"), f"Is it {secure}?")
    button(page, "Rerank").press("Enter")
    expect(page.locator("#rerank .status")).to_contain_text("Done")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#rerank .command button")).to_have_text("Copied")
    field = page.locator("#speak textarea")
    type_into(field, "")
    field.press("Control+V")
    expect(field).to_have_value(page.locator("#rerank .curl").inner_text())


@pytest.mark.parametrize("prefix", ["", "/behind/proxy"])
def test_the_api_page_renders_and_sends_requests_without_the_internet(tab, keyed, prefix):
    def strip_prefix(route):
        assert route.request.url.startswith(f"{keyed.url}{prefix}/")
        route.continue_(url=route.request.url.replace(prefix, "", 1))

    tab.route("**/*", strip_prefix)
    tab.goto(f"{keyed.url}{prefix}/docs")
    expect(tab.locator(".info")).to_contain_text("OAS 3.1")
    button(tab, "Authorize").click()
    type_into(tab.locator(".auth-container input"), KEY)
    tab.keyboard.press("Enter")
    button(tab, "Close").last.click()
    tab.locator('[data-path="/v1/models"]').click()
    button(tab, "Try it out").click()
    button(tab, "Execute").click()
    expect(tab.locator(".request-url")).to_contain_text(f"{keyed.url}{prefix}/v1/models")
    expect(tab.locator(".live-responses-table")).to_contain_text("openai/whisper-base")
    tab.locator('[data-path="/v1/audio/transcriptions"]').click()
    expect(tab.locator(".opblock-post.is-open")).to_contain_text("response_format")
    expect(tab.locator(".errors-wrapper")).to_have_count(0)
    picture(tab, "docs")


def test_the_usage_card_follows_the_servers_totals(page, keyed):
    keyed.http.post("/v1/embeddings", json={"input": "word"}, headers=AUTHORIZED)
    usage = keyed.http.get("/v1/usage", headers=AUTHORIZED).json()["data"]
    [used] = [each for each in usage if "all-MiniLM" in each["model"]]
    cells = page.locator("#usage tr", has_text=used["model"]).locator("th, td")
    amounts = [f"{used['requests']:,}", "0", "0", f"{used['tokens']:,}"]
    expect(cells).to_have_text(["unnamed", used["model"], *amounts])
