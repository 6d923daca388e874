"""A finished transcript beside its player: marking, seeking, speakers' names and progress."""

import io
import json

import av
import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.harness.audio import SENTENCE, encode, samples_of
from benchmarks.harness.server import serve
from tests.routers.console.actions import (
    SPEECH_MODELS,
    button,
    choose,
    downloaded,
    picture,
    type_into,
)
from tests.support.dialogue import TURNS, dialogue, said
from tests.support.speaker_models import spectrum_model

pytestmark = pytest.mark.slow

NAME = "<i>Zoë</i> & $1"
# Gives the page the events that `edit` makes from the last event of the server's transcript.
EDIT_EVENTS = r"""() => {
    const plain = fetch;
    window.fetch = async (url, request) => {
        const reply = await plain(url, request);
        if (!url.endsWith("transcriptions")) return reply;
        const done = JSON.parse((await reply.text()).match(/data: (.*text\.done.*)/)[1]);
        async function start(stream) {
            for await (const event of edit(done)) {
                stream.enqueue(`data: ${JSON.stringify(event)}\n\n`);
            }
            stream.enqueue("data: [DONE]\n\n");
        }
        const options = { start: (stream) => void start(stream) };
        return new Response(new ReadableStream(options).pipeThrough(new TextEncoderStream()));
    };
}"""
SWAPPED_LABELS = """() => {
    window.edit = function* (done) {
        for (const word of done.words) word.speaker = word.speaker == "A" ? "B" : "A";
        yield done;
    };
}"""
# The sentence is repeated every 4 s. It waits for `release()` after the 20th time and the last.
THIRTY_TIMES = """() => {
    window.edit = async function* (done) {
        const words = [];
        for (let at = 0; at < 120; at += 4) {
            const later = (word) => ({ ...word, start: word.start + at, end: word.end + at });
            words.push(...done.words.map(later));
            const held = new Promise((resolve) => { window.release = resolve; });
            yield { type: "transcript.text.delta", delta: ` ${done.text}` };
            yield { type: "transcript.progress", seconds: at + 4 };
            if (at == 76 || at == 116) await held;
        }
        yield { ...done, words, text: ` ${done.text}`.repeat(30) };
    };
}"""


@pytest.fixture
def labelling(tab, tmp_path):
    with serve(*SPEECH_MODELS, f"--speakers={spectrum_model(tmp_path)}") as server:
        tab.goto(server.url)
        expect(tab.locator("#server")).to_have_text("Ready")
        yield


@pytest.mark.usefixtures("labelling")
def test_speakers_are_shown_followed_and_renamed_in_every_download(tab):
    tab.locator("[name=speakers]").select_option("2")
    choose(tab, dialogue())
    expect(tab.locator(".turn b")).to_have_text(["A", "B", "A"])
    expect(tab.locator(".turn p").first).to_have_text(TURNS[0][1])

    marked, player = tab.locator(".output [aria-current]"), tab.locator("video")
    player.evaluate("player => { player.playbackRate = 1 / 16; }")
    tab.locator(".turn span", has_text="water").click()
    assert not player.evaluate("player => player.paused")
    tab.keyboard.press("Space")
    expect(marked).to_have_text("water")
    assert player.evaluate("player => player.currentTime") > len(said(*TURNS[0])) / 16_000
    tab.keyboard.press("ArrowLeft")
    expect(marked).to_have_text("some")
    player.evaluate("player => { player.playbackRate = 1; }")
    tab.keyboard.press("Space")
    expect(tab.locator(".turn").last.locator("[aria-current]")).to_be_visible()

    def saved(format):
        return downloaded(tab, f"Download {format}").decode()

    labelled = {format: saved(format) for format in ("TXT", "SRT", "VTT")}
    type_into(tab.get_by_label("Name of speaker A"), NAME)
    tab.keyboard.press("Tab")
    tab.keyboard.type("A\n")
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

    button(tab, "Transcribe again").dblclick()
    expect(tab.locator(".transcripts button")).to_have_text(["fox.wav done", "fox.wav (2) done"])
    expect(tab.locator(".turn b")).to_have_text([NAME, "A", NAME])
    expect(tab.get_by_label("Name of speaker A")).to_have_value(NAME)
    assert saved("VTT") == expected
    picture(tab, "speakers", whole=False)

    # Another pass may swap the labels, and a name has to stay with its voice.
    tab.evaluate(EDIT_EVENTS)
    tab.evaluate(SWAPPED_LABELS)
    button(tab, "Transcribe again").click()
    expect(tab.get_by_label("Name of speaker B")).to_have_value(NAME)
    expect(tab.locator(".turn b")).to_have_text([NAME, "A", NAME])
    tab.set_viewport_size({"width": 320, "height": 900})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_view_follows_new_text_unless_the_reader_has_scrolled_away(page, spoken):
    page.set_viewport_size({"width": 320, "height": 900})
    page.evaluate(EDIT_EVENTS)
    page.evaluate(THIRTY_TIMES)
    output = page.locator(".output")
    choose(page, spoken)
    expect(output.locator("span")).to_have_count(20)
    assert output.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 2
    assert output.evaluate("box => box.scrollTop") > 0
    output.hover()
    page.mouse.wheel(0, -2000)
    expect(output).to_have_js_property("scrollTop", 0)
    page.evaluate("release()")
    expect(output.locator("span")).to_have_count(30)
    expect(output).to_have_js_property("scrollTop", 0)

    page.mouse.wheel(0, 150)
    expect(output).to_have_js_property("scrollTop", 150)
    first_time_in_view = """box => Number([...box.querySelectorAll("span")].find(
        (each) => each.getBoundingClientRect().top >= box.getBoundingClientRect().top,
    ).dataset.start)"""
    before = output.evaluate(first_time_in_view)
    page.evaluate("release()")
    expect(output.locator(".turn").first).to_be_attached()
    assert output.evaluate(first_time_in_view) == pytest.approx(before, abs=4)
    assert before > 6


def film(codec, *tracks):
    """A Matroska video that Chromium can show, with these audio tracks."""
    with av.open(buffer := io.BytesIO(), "w", "matroska") as file:
        video = file.add_stream("libvpx", 1, width=64, height=64)
        streams = [file.add_stream(codec, 48_000, layout="mono") for _ in tracks]
        for second in range(3):
            image = av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))
            image.pts = second
            file.mux(video.encode(image))
        file.mux(video.encode(None))
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.rate, frame.pts = 16_000, 0
            file.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def test_a_notice_says_when_the_player_may_not_give_the_sound_of_the_text(page, spoken):
    samples = samples_of(spoken)
    for name, file, notice in (
        ("fox.au", encode(samples, "au", "pcm_s16be"), "This browser cannot play the file."),
        ("ac3.mkv", film("ac3", samples), "This browser cannot play the file's sound."),
        ("plain.mkv", film("flac", samples), ""),
        (
            "tracks.mkv",
            film("flac", 0 * samples, samples),
            "The text is from audio track 2 of 2. The browser may play another.",
        ),
    ):
        choose(page, file, name)
        expect(page.locator(".transcripts [aria-pressed=true]")).to_have_text(f"{name} done")
        expect(page.locator(".turn p")).to_have_text(SENTENCE)
        if name.endswith(".mkv"):
            expect(page.locator("video")).to_have_js_property("readyState", 4)
        expect(page.locator(".unplayable")).to_have_text(notice)
