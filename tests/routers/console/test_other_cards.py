"""Speech formats, the table of similarities, copying commands, and the API page."""

import os
from typing import get_args

import numpy as np
import pytest
from playwright.sync_api import expect

from speechgate.audio.encode import AudioFormat
from tests.routers.console.actions import AUTHORIZED, KEY, button, downloaded

pytestmark = pytest.mark.slow


def test_every_speech_format_can_be_chosen_and_downloaded(page):
    format = page.locator("[name=format]")
    assert format.locator("option").all_inner_texts() == list(get_args(AudioFormat))
    page.locator("#speak textarea").fill("Hello.")
    for name, start in (("pcm", b""), ("opus", b"OggS"), ("flac", b"fLaC"), ("wav", b"RIFF")):
        format.select_option(name)
        button(page, "Speak").click()
        expect(page.locator("#speak .status")).to_contain_text("Done")
        audio = downloaded(page, "Download")
        assert audio.startswith(start)
        assert len(audio) > 1000
        assert page.locator("audio").is_visible() == (name != "pcm")
    assert int.from_bytes(audio[4:8], "little") == len(audio) - 8
    [voice] = page.locator("[name=voice]").select_option(index=1)
    page.goto(page.url)
    expect(page.locator("[name=voice]")).to_have_value(voice)
    expect(format).to_have_value("wav")


def test_the_word_being_spoken_is_marked_and_a_click_seeks(page):
    text = "Pay <b>$20</b> now,\nand close the door."
    page.locator("#speak textarea").fill(text)
    button(page, "Speak").click()
    marked = page.locator(".spoken [aria-current]")
    expect(marked).to_have_text("door.")
    assert page.locator(".spoken").inner_text() == text
    page.locator("audio").evaluate("audio => audio.pause()")
    page.locator(".spoken span", has_text="$20").click()
    expect(marked).to_have_text("<b>$20</b>")
    page.locator("[name=timed]").uncheck()
    button(page, "Speak").click()
    expect(page.locator("audio")).to_be_visible()
    expect(page.locator(".spoken")).to_be_hidden()


def test_every_pair_of_texts_is_compared(page, keyed):
    texts = ["It is cold.", "A cat sleeps.", "Bananas are yellow.", "The kitten is asleep."]
    page.locator("#embed textarea").fill("\n".join(texts))
    button(page, "Embed").click()
    cells = page.locator("#embed th[scope=row] ~ td")
    expect(cells).to_have_count(16)
    reply = keyed.http.post("/v1/embeddings", json={"input": texts}, headers=AUTHORIZED)
    vectors = np.array([each["embedding"] for each in reply.json()["data"]])
    shown = np.array(cells.all_inner_texts(), float).reshape(4, 4)
    np.testing.assert_allclose(shown, vectors @ vectors.T, atol=0.002)

    page.locator("#embed textarea").fill("\n".join(map(str, range(200))))
    button(page, "Embed").click()
    expect(page.locator("#embed .status")).to_contain_text("first 50 texts only")
    expect(cells).to_have_count(200 * 50)
    page.set_viewport_size({"width": 320, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.parametrize("secure", [True, False])
def test_a_command_is_copied_by_keyboard(page, secure):
    if not secure:  # a page on plain HTTP has no navigator.clipboard
        page.evaluate("delete Navigator.prototype.clipboard")
    page.locator("[name=query]").fill(f"Is it {secure}?")
    button(page, "Rerank").press("Enter")
    expect(page.locator("#rerank .status")).to_contain_text("Done")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#rerank .command button")).to_have_text("Copied")
    field = page.locator("#speak textarea")
    field.fill("")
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
    tab.locator(".auth-container input").fill(KEY)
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
    if folder := os.environ.get("SPEECHGATE_SCREENSHOTS"):
        tab.screenshot(path=f"{folder}/docs.png", full_page=True)


def test_the_usage_card_follows_the_servers_totals(page, keyed):
    keyed.http.post("/v1/embeddings", json={"input": "word"}, headers=AUTHORIZED)
    usage = keyed.http.get("/v1/usage", headers=AUTHORIZED).json()["data"]
    [used] = [each for each in usage if "all-MiniLM" in each["model"]]
    cells = page.locator("#usage tr", has_text=used["model"]).locator("th, td")
    amounts = [f"{used['requests']:,}", "0", "0", f"{used['tokens']:,}"]
    expect(cells).to_have_text(["unnamed", used["model"], *amounts])
