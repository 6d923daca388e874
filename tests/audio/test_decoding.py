"""Decoding of uploads, including damaged and unusual files. No model is needed."""

import io
import os
import random
import signal
import socket
import struct
import wave
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from benchmarks.harness.audio import encode, manifest, samples_of, silence, wav
from speechgate.audio import AudioError, channels
from speechgate.audio.decode import decode
from speechgate.audio.recording import in_worker
from tests.audio.files import read_whole, tone_file

TONE = (0.3 * np.sin(2 * np.pi * 440 * np.arange(32_000) / 16_000)).astype(np.float32)


def as_pcm(samples):
    """What a 16-bit file of these samples has to decode to."""
    return (samples * 32767).astype("<i2") / 32768


def decoded(content):
    return np.concatenate([silence(0), *map(channels.mix, decode(io.BytesIO(content)))])


def windows_of(content, max_seconds=3600):
    return read_whole(io.BytesIO(content), max_seconds)[0]


def test_every_collected_file_decodes_to_its_length_or_names_its_codec(data):
    refused = []
    for row in manifest(data / "formats") + manifest(data / "wild"):
        content = row["path"].read_bytes()
        try:
            seconds = len(decoded(content)) / 16_000
        except AudioError as error:
            refused.append(str(error).split(" of ")[1].split(",")[0])
        else:
            if (expected := row["duration"]) is None:
                expected = len(samples_of(content, metadata_errors="ignore")) / 16_000
            assert seconds == pytest.approx(expected, abs=0.1), row["path"]
    assert sorted(refused) == [
        *("36-bit PCM", "45-bit PCM", "53-bit PCM"),
        *("big-endian 32-bit PCM", "big-endian 32-bit float PCM"),
    ]


@pytest.mark.parametrize(
    "kind",
    [
        *("WAV PCM_U8", "WAV PCM_24", "WAV PCM_32", "WAV FLOAT", "WAV DOUBLE", "WAV ULAW"),
        *("WAV ALAW", "WAV IMA_ADPCM", "WAV MS_ADPCM", "WAVEX PCM_24", "RF64 PCM_16"),
        *("W64 PCM_16", "AIFF PCM_16", "AU ULAW", "CAF PCM_16", "FLAC PCM_24", "OGG VORBIS"),
    ],
)
def test_a_stereo_file_by_libsndfile_keeps_its_length_pitch_and_level(kind):
    format, subtype = kind.split()
    tone = 0.3 * np.sin(2 * np.pi * 440 * np.arange(88_200) / 44_100)
    soundfile.write(file := io.BytesIO(), np.outer(tone, [1, 1]), 44_100, subtype, format=format)
    samples = decoded(file.getvalue())
    assert len(samples) / 16_000 == pytest.approx(2, abs=0.1)
    assert np.abs(samples[: len(TONE)] - TONE)[800:-800].max() < 0.03


@pytest.mark.parametrize("kind", ["wav", "mp3", "m4a", "webm", "flac"])
def test_a_damaged_header_is_refused_with_a_cause_or_mostly_read_past(kind):
    chance, whole, lengths = random.Random(0), tone_file(kind), []
    for _ in range(60):
        content = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
        for _ in range(3):
            content[chance.randrange(min(len(content), 200))] = chance.randrange(256)
        try:
            samples = decoded(bytes(content))
        except AudioError as error:
            assert str(error).startswith(("is ", "has "))
        else:
            assert np.isfinite(samples).all()
            lengths.append(len(samples))
    assert sum(abs(length - len(TONE)) < 2000 for length in lengths) >= 10


def test_an_mp3_that_was_wrapped_as_pcm_is_recognized():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        mp3 = encode(np.tile(TONE, 5), "mp3", "mp3")
        file.writeframes(mp3[mp3.index(b"\xff\xf3") :])
    assert len(decoded(buffer.getvalue())) / 16_000 == pytest.approx(10, abs=0.3)


def crashing(file):
    yield os.kill(os.getpid(), signal.SIGSEGV)


def test_a_file_that_crashes_the_decoder_is_refused_and_the_next_is_read():
    with pytest.raises(AudioError, match="crashed the decoder"):
        next(in_worker(crashing, io.BytesIO(wav(TONE))))
    assert read_whole(io.BytesIO(wav(TONE)))[1] == 2


def test_an_m4a_with_its_index_at_the_end_decodes():
    content = encode(np.tile(TONE, 30), "ipod", "aac")
    assert content.index(b"moov") > content.index(b"mdat") + 100_000
    assert len(decoded(content)) == pytest.approx(30 * len(TONE), abs=2000)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF])
def test_a_wav_with_a_streaming_header_decodes_whole(size):
    content = bytearray(wav(TONE))
    content[4:8] = content[40:44] = struct.pack("<I", size)
    assert np.array_equal(decoded(bytes(content)), as_pcm(TONE))


def rf64(samples, size):
    sizes = b"ds64" + struct.pack("<IQQQI", 28, size and size + 72, size, size // 2, 0)
    whole = wav(samples)
    return b"RF64\xff\xff\xff\xffWAVE" + sizes + whole[12:40] + b"\xff" * 4 + whole[44:]


@pytest.mark.parametrize("size", [0, 2000, 32_000, 96_000], ids="{} of 96000 bytes".format)
def test_a_wav_that_its_recorder_did_not_close_decodes_whole(size):
    samples = np.concatenate([silence(1), TONE])
    plain = wav(samples[: size // 2])[:44] + wav(samples)[44:]
    for file in (plain, rf64(samples, size)):
        assert np.array_equal(decoded(file), as_pcm(samples))


NOISE = random.Random(0).randbytes(200_000)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"ID3\x03\0\0\0\x0c\x1a\x40" + NOISE, b""),
        (b"", b"ID3\x03\0\0\0\x0c\x1a\x40" + NOISE),
        (b"", b"\0iXML" + struct.pack("<I", 200_000) + NOISE),
        (b"", b"LIST" + struct.pack("<I", 300_000) + NOISE),
        (b"", b"APETAGEX" + NOISE),
        (b"", b"\xff" * 200_000),
        (b"", b"\r\n"),
    ],
    ids=["ID3 first", "ID3 last", "a chunk", "a chunk cut short", "APE", "erased flash", "newline"],
)
def test_what_surrounds_a_wavs_samples_is_not_taken_for_sound(before, after):
    for file in (wav(TONE), rf64(TONE, 64_000)):
        assert np.array_equal(decoded(before + file + after), as_pcm(TONE))


def test_the_padding_after_a_wavs_samples_is_not_searched():
    class Counted(io.BytesIO):
        seeks = 0

        def seek(self, *arguments):
            self.seeks += 1
            return super().seek(*arguments)

    file = Counted(wav(TONE) + bytes(1_000_000))
    assert np.array_equal(np.concatenate([*decode(file)]).ravel(), as_pcm(TONE))
    assert file.seeks < 1000


def test_a_wavs_chunks_may_come_in_any_order():
    riff, format, samples = wav(TONE)[:12], wav(TONE)[12:36], wav(TONE)[36:]
    junk = b"JUNK" + struct.pack("<I", 200_000) + b"junk" * 50_000
    for chunks in ((junk, format, samples), (format, samples, junk), (samples, format)):
        assert np.array_equal(decoded(riff + b"".join(chunks)), as_pcm(TONE))


def test_tags_in_a_broken_encoding_are_harmless():
    content = encode(TONE, "wav", "pcm_s16le", title="cafX").replace(b"cafX", b"caf\xe9")
    assert b"caf\xe9" in content
    assert len(decoded(content)) == len(TONE)


@pytest.mark.parametrize("gains", [[1, -1], [1, 1, -1, -1], [1] * 8, [1, -1] * 12])
def test_channels_are_mixed_without_cancelling(gains):
    assert decoded(wav(np.outer(TONE, gains))).std() == pytest.approx(TONE.std(), rel=0.01)


def test_of_two_channels_with_the_same_sound_the_quieter_is_the_copy():
    block = np.column_stack([TONE / 10, TONE, np.sign(TONE[::-1]) * np.linspace(-1, 1, len(TONE))])
    assert channels.copies(block).tolist() == [True, False, False]


def test_a_track_that_starts_after_the_picture_keeps_its_place():
    samples = decoded(encode(TONE, "matroska", "flac", start=4.9))
    assert np.flatnonzero(np.abs(samples) > 0.1)[0] / 16_000 == pytest.approx(4.9, abs=0.01)


@pytest.mark.parametrize(("count", "rate"), [(1, 1_577_074_304), (64, 7)])
def test_a_sample_rate_that_would_cost_gigabytes_is_refused(count, rate):
    with pytest.raises(AudioError, match="sample rate"):
        decoded(wav(np.outer(TONE[:400], [1] * count), rate))


def test_joined_files_may_change_rate():
    content = encode(TONE, "adts", "aac", 16_000) + encode(TONE, "adts", "aac", 44_100)
    assert len(decoded(content)) / 16_000 == pytest.approx(4, abs=0.3)


def test_a_playlist_opens_no_other_file_or_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.mp3").write_bytes(encode(TONE, "mp3", "mp3"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.mp3"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for target in ("private.mp3", f"file:{tmp_path}/private.mp3", url):
            for playlist in (f"ffconcat version 1.0\nfile '{target}'\n", hls.format(target)):
                with pytest.raises(AudioError):
                    decoded(playlist.encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_decoded_length_is_limited_as_well_as_bytes():
    with pytest.raises(AudioError, match="max_audio_seconds"):
        windows_of(encode(silence(120), "flac", "flac"), max_seconds=60)


def test_windows_tile_unbroken_speech_and_are_cut_in_pauses(spoken):
    samples = samples_of(spoken)
    whole = decoded(wav(np.tile(np.append(samples, silence(0.4)), 40)))
    windows = windows_of(wav(whole))
    assert len(windows) > 3
    for window, following in pairwise(windows):
        assert window.seconds <= 30
        assert window.start + window.seconds == pytest.approx(following.start)
        assert np.abs(following.samples[:512]).max() < 0.02
        first = round(following.start * 16_000)
        assert np.abs(following.samples - whole[first:][: len(following.samples)]).max() <= 1e-4


def test_no_window_holds_only_the_silence_after_the_last_word(spoken):
    [window] = windows_of(wav(np.concatenate([silence(20), samples_of(spoken), silence(12)])))
    assert window.start == pytest.approx(19.5, abs=0.3)
    assert window.seconds < 5
