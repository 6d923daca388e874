"""The console, in real Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from benchmarks.harness.audio import samples_of
from speechgate.engines.tts.piper.files import default_voices
from tests.routers.console.actions import button, choose, curl, drop, picture, type_into

pytestmark = pytest.mark.slow

HOSTILE = '<img src=x onerror=alert(1)> it\'s $(touch hacked) "quoted"'


def test_a_dropped_file_is_transcribed_with_subtitles_and_a_working_command(page, spoken, tmp_path):
    name = 'it\'s; "a", $(touch hacked).wav'
    (tmp_path / name).write_bytes(spoken)
    drop(page, name, spoken)
    expect(page.locator(".output")).to_contain_text("lazy dog")
    assert "lazy dog" in curl(page, "transcribe", tmp_path)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download SRT").click()
    assert Path(download.value.path()).read_text().startswith("1\n00:00:00,")
    drop(page, "notes.txt", b"not audio at all")
    expect(page.locator("#transcribe .status")).to_contain_text("notes.txt is not audio")


def test_the_microphone_is_transcribed_live_and_kept_for_subtitles(page):
    page.get_by_role("button", name="Use microphone").click()
    expect(page.locator(".output")).to_contain_text("lazy dog")
    page.get_by_role("button", name="Stop microphone").click()
    expect(page.locator("#transcribe .status")).to_contain_text("WebSocket")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download VTT").click()
    assert "lazy" in Path(download.value.path()).read_text()


def test_speech_plays_by_keyboard_alone(page, tmp_path):
    type_into(page.locator("#speak textarea"), HOSTILE)
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    for _ in ("format", "speed", "Speak"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#speak .status")).to_contain_text("Done")
    assert page.locator("audio").evaluate("audio => audio.duration") > 1
    expect(page.locator("#speak .curl")).to_contain_text(default_voices()[1])
    curl(page, "speak", tmp_path, key="")
    assert not (tmp_path / "speech.mp3").exists()
    curl(page, "speak", tmp_path)
    assert len(samples_of((tmp_path / "speech.mp3").read_bytes())) > 16_000


def test_users_text_stays_text_in_results_commands_and_errors(page, spoken, tmp_path):
    for card in ("embed", "rerank"):
        type_into(page.locator(f"#{card} textarea"), f"{HOSTILE}\nParis is the capital of France.")
        page.locator(f"#{card} .primary").click()
        expect(page.locator(f"#{card} .scores")).to_contain_text(HOSTILE)
        assert '"usage"' in curl(page, card, tmp_path)
        assert "invalid_api_key" in curl(page, card, tmp_path, key="")
    expect(page.locator("#rerank .scores li").first).to_contain_text("Paris")
    type_into(page.locator("[name=language]"), "<img src=x>")
    drop(page, "a.wav", spoken)
    expect(page.locator("#transcribe .status")).to_contain_text("<img src=x>")
    assert page.locator("img").count() == 0


def test_a_live_request_shows_its_stages_and_can_be_cancelled(page):
    type_into(page.locator("#speak textarea"), "Word after word. " * 5000)
    page.locator("#speak .primary").click()
    row = page.locator(".requests li").first
    expect(row).to_contain_text("running")
    expect(row).to_contain_text("inference")
    row.get_by_role("button").focus()
    before = row.inner_text()
    expect(row).not_to_have_text(before, use_inner_text=True)  # it keeps the focus when it changes
    page.keyboard.press("Enter")
    expect(row).to_contain_text("cancelled")
    expect(page.locator("#speak .status.failed")).to_be_visible()


def test_everything_is_plotted_and_fits_a_phone(page, spoken):
    page.locator("[name=file]").set_input_files(
        {"name": "fox.wav", "mimeType": "audio/wav", "buffer": spoken}
    )
    for card in ("transcribe", "speak", "embed", "rerank"):
        page.locator(f"#{card} .primary").click()
        expect(page.locator(f"#{card} .status")).to_contain_text("Done")
    expect(page.locator("#operations")).to_contain_text("rerank")
    expect(page.locator(".requests li").first).to_contain_text("rerank")
    assert page.locator("#latency circle").count() >= 4
    assert page.locator("#factor circle").count() >= 2
    for width in (1240, 320):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        picture(page, f"console-{width}")
        for each in page.locator(".requests li > :is(b, span), .totals").all():
            assert each.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_errors_name_the_file_or_box_and_are_in_view_on_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 400})
    choose(page, b"", "empty.wav")
    expect(status := page.locator("#transcribe .status")).to_contain_text("empty.wav is empty")
    expect(status).to_be_in_viewport(ratio=1)
    picture(page, "error-320", whole=False)
    for action, field, text, message in (
        ("Speak", "textarea", " ", "The Text box is empty"),
        ("Embed", "textarea", "\n ", "The Texts box is empty"),
        ("Embed", "textarea", "a\n" * 3000, "The Texts box has 3,000 texts"),
        ("Rerank", "[name=query]", " ", "The Query box is empty"),
    ):
        card = page.locator(f"#{action.lower()}")
        type_into(card.locator(field), text)
        button(page, action).click()
        expect(card.locator(".status")).to_contain_text(message)
        expect(card.locator(".status")).to_be_in_viewport(ratio=1)
    drop(page, "notes.txt", b"not audio at all")
    expect(status).to_contain_text("notes.txt is not audio")
    expect(status).to_be_in_viewport(ratio=1)
