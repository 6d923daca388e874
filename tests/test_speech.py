import io
import wave
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from speechgate.audio.encode import Encoder
from speechgate.core.speech import OPENAI_VOICES
from speechgate.text.sentences import MAX_CHARACTERS, split_sentences
from tests.helpers import samples_of, wer, words

TEXT = "The weather is cold today. We will stay at home. Please bring some water."


def speak(client, text, **options):
    options = {"model": "gpt-4o-mini-tts", "voice": "ash", "response_format": "wav"} | options
    return client.audio.speech.create(input=text, **options)


def hear(client, audio):
    return client.audio.transcriptions.create(model="whisper-1", file=audio, language="en").text


@pytest.mark.parametrize(
    ("format", "media_type", "container"),
    [
        ("mp3", "audio/mpeg", "mp3"),
        ("opus", "audio/ogg", "ogg"),
        ("aac", "audio/aac", "aac"),
        ("flac", "audio/flac", "flac"),
        ("wav", "audio/wav", "wav"),
    ],
)
def test_each_format_is_one_file_with_every_sentence(client, format, media_type, container):
    reply = speak(client, TEXT, response_format=format)
    assert reply.response.headers["content-type"] == media_type
    with av.open(io.BytesIO(reply.content)) as file:
        assert file.format.name == container
    assert wer(TEXT, hear(client, reply.content)) < 0.2


def test_pcm_is_headerless_24_khz(client):
    pcm = speak(client, TEXT, response_format="pcm").content
    assert not pcm.startswith(b"RIFF")
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 24_000, 0, "NONE", ""))
        file.writeframes(pcm)
    assert wer(TEXT, hear(client, buffer.getvalue())) < 0.2


def test_the_default_format_is_mp3_and_only_input_is_needed(server):
    reply = server.http.post("/v1/audio/speech", json={"input": "Hello.", "speed": None})
    assert reply.headers["content-type"] == "audio/mpeg"
    assert len(samples_of(reply.content)) > 4000


def test_audio_arrives_while_the_rest_is_still_being_made(server):
    body = {"input": TEXT * 1000, "response_format": "pcm"}
    with server.http.stream("POST", "/v1/audio/speech", json=body) as reply:
        chunks = reply.iter_bytes()
        assert next(chunks)
        assert server.metric("requests_in_flight", operation="speech") == 1


def test_a_single_sentence_wav_has_its_true_size(client):
    content = speak(client, "Two words.").content
    with wave.open(io.BytesIO(content)) as file:
        assert (file.getframerate(), file.getnframes()) == (24_000, (len(content) - 44) // 2)


def test_every_openai_voice_and_every_loaded_voice_speaks(client):
    assert len(set(OPENAI_VOICES)) == 13
    for voice in (*OPENAI_VOICES, "en_US-john-medium", {"id": "en_US-ljspeech-medium"}):
        assert np.abs(samples_of(speak(client, "Hello.", voice=voice).content)).max() > 0.1


def test_parallel_requests_each_get_their_own_words(client):
    texts = ["The morning train is late again.", "My brother lives in a yellow house."] * 2
    with ThreadPoolExecutor(4) as pool:
        heard = pool.map(lambda text: hear(client, speak(client, text).content), texts)
    assert all(wer(text, got) < 0.5 for text, got in zip(texts, heard, strict=True))


def test_text_with_nothing_to_say_is_a_short_silence(client):
    samples = samples_of(speak(client, "!").content)
    assert 0 < len(samples) < 16_000
    assert not samples.any()


@pytest.mark.parametrize("text", ["Good morning\x00 my friend.", "Good morning [[my friend]]."])
def test_characters_that_mean_something_to_the_phonemizer_lose_no_words(client, text):
    assert "friend" in words(hear(client, speak(client, text).content))


def encoded(format, speed=1.0):
    """Three seconds of a 440 Hz tone, in three pieces."""
    tone = (0.5 * np.sin(2 * np.pi * 440 * np.arange(3 * 22_050) / 22_050)).astype(np.float32)
    encoder = Encoder(format, speed)
    pieces = np.split(tone, 3)
    return b"".join(encoder.encode(piece, 22_050, piece is pieces[-1]) for piece in pieces)


@pytest.mark.parametrize("format", ["mp3", "opus", "aac"])
def test_lossy_formats_keep_the_tail(format):
    assert 3 <= len(samples_of(encoded(format), 24_000)) / 24_000 < 3.15


@pytest.mark.parametrize("format", ["flac", "wav"])
def test_lossless_formats_hold_exactly_the_pcm(format):
    pcm = np.frombuffer(encoded("pcm"), "<i2")
    assert len(pcm) == 3 * 24_000
    assert np.array_equal(samples_of(encoded(format), 24_000) * 32768, pcm)


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_changes_length_and_not_pitch(speed):
    pcm = np.frombuffer(encoded("pcm", speed), "<i2")
    assert len(pcm) / 24_000 == pytest.approx(3 / speed, rel=0.05)
    assert np.abs(np.fft.rfft(pcm)).argmax() * 24_000 / len(pcm) == pytest.approx(440, abs=5)


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ('One. "Two?" Three!', ["One.", '"Two?"', "Three!"]),
        ("Dr. J. Smith paid 3.50, e.g. in cash.", ["Dr. J. Smith paid 3.50, e.g. in cash."]),
        ("Title\r\n\r\nA wrapped\r\nline.", ["Title", "A wrapped line."]),
        ("你好。再见！", ["你好。", "再见！"]),
        (" \n\ufeff", []),
    ],
)
def test_text_is_split_at_sentence_ends(text, pieces):
    assert split_sentences(text) == pieces


@pytest.mark.parametrize("text", ["word " * 500, "語" * 1000, "a clause of words, " * 100])
def test_long_sentences_are_cut_and_nothing_is_lost(text):
    pieces = split_sentences(text)
    assert max(map(len, pieces)) <= MAX_CHARACTERS
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
