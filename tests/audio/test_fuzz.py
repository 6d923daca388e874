"""Generated and mutated files give sound windows or an AudioError, and nothing else."""

import io
import random
import struct
from collections import Counter

import numpy as np
import pytest

from speechgate.audio import AudioError, reader
from speechgate.audio.decode import decode
from speechgate.audio.pcm import PcmStream
from speechgate.audio.phrases import Endpointer
from speechgate.audio.separation import count_separate_channels
from speechgate.audio.tracks import TrackChoice
from speechgate.audio.vad import VoiceDetector
from speechgate.audio.windows import Chunking
from tests.audio.files import KINDS, tone, tone_file

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EDGES = (0, 1, 2, 3, 6, 8, 64, 65, 255, 256, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63)
NAMES = (b"data", b"fmt ", b"ds64", b"SSND", b"COMM", b"desc", b"LIST", b"ID3\4", b"moof", b"OggS")


@pytest.fixture(autouse=True)
def everything_is_speech(monkeypatch):
    """The detector finds no speech in a tone or in noise, so there would be no window to check."""
    detect = VoiceDetector.__call__
    monkeypatch.setattr(VoiceDetector, "__call__", lambda *given: detect(*given).clip(min=0.9))


def mutated(chance, files):
    """One of the files with a few changes, most of them in its header."""
    content = bytearray(chance.choice(files))
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(min(len(content) + 1, chance.choice([64, 64, 700, 10**9])))
        width, order = chance.choice([1, 2, 4, 8]), chance.choice(["little", "big"])
        number = (chance.choice(EDGES) % 256**width).to_bytes(width, order)
        new = chance.choice([number, number, chance.randbytes(width), chance.choice(NAMES)])
        match chance.randrange(10):
            case 0:
                del content[at : chance.choice([None, at + width, at + 1000])]
            case 1:
                content[at:at] = new * chance.choice([1, 300])
            case 2:
                content += chance.choice([content, *files])[: chance.choice([None, at])]
            case _:
                content[at : at + len(new)] = new
    return bytes(content)


def generated(chance):
    """A well-formed WAV file with an odd format, and samples that may be any bits."""
    tag, bits = chance.choice([(1, 8), (1, 16), (1, 24), (3, 32), (3, 32), (3, 64), (7, 8)])
    count = chance.choice([1, 2, 2, 3, 6, 8, 9, 64])
    rate = chance.choice([7, 1000, 8000, 16_000, 16_000, 44_101, 2_999_999])
    loud = tone(1) / np.float32(0.3) * np.float32(chance.choice([1e-40, 1e9, 1e20, 3e38]))
    data = chance.choice([chance.randbytes(64_000), loud.tobytes(), np.abs(loud).tobytes()])
    data, frame = data[: chance.choice([None, None, 1, 70, 1030])], count * bits // 8
    format = struct.pack("<IHHIIHH", 16, tag, count, rate, rate * frame % 2**32, frame, bits)
    return b"RIFF\0\0\0\0WAVEfmt " + format + b"data" + struct.pack("<I", len(data)) + data


def outcome(content, by_channel):
    """Reads the file as a request would, but in this process."""
    list(count_separate_channels(decode(io.BytesIO(content))))
    steps = reader._steps(io.BytesIO(content), None, TrackChoice(), by_channel, Chunking(), 20, 28)
    try:
        windows = [window for step in steps for window in step.windows]
    except AudioError as error:
        assert str(error).startswith(("is ", "has ", "changes "))
        return "refused"
    for window in windows:
        assert window.speech.max() <= 1  # which NaN is not
        assert np.abs(window.samples).max() < 1.001
    return "read" if windows else "empty"


def test_a_mutated_file_is_read_or_refused():
    chance, files = random.Random(0), [tone_file(kind, 0.5) for kind in KINDS]
    outcomes = Counter(outcome(mutated(chance, files), at % 8 == 0) for at in range(200))
    assert outcomes["read"] > 70 and outcomes["refused"] > 20


def test_a_file_of_any_format_and_samples_is_read_or_refused():
    chance = random.Random(0)
    outcomes = Counter(outcome(generated(chance), at % 2 == 0) for at in range(30))
    assert outcomes["read"] > 10 and outcomes["refused"]


@pytest.mark.parametrize("codec", ["pcm_mulaw", "pcm_s16le", "pcm_s24le", "pcm_s32le"])
def test_any_bytes_in_any_pieces_are_a_live_stream_of_the_right_length(codec):
    chance = random.Random(codec)
    for count in range(1, 9):
        stream = PcmStream(codec, chance.choice([8000, 16_000, 44_101, 192_000]), count)
        endpointer, sizes = Endpointer(Chunking()), chance.choices([0, 1, 5, 777, 30_000], k=12)
        for size in sizes:
            data = chance.choice([chance.randbytes(size), bytes(size), b"\x80" * size])
            endpointer.feed(stream.convert(data))
        assert endpointer.seconds == pytest.approx(sum(sizes) / stream.bytes_per_second, abs=0.01)
