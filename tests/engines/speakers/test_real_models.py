"""Diarization with two real embedding models, and their features against torchaudio's."""

from itertools import groupby

import numpy as np
import pytest

from speechgate.audio.fbank import fbank
from speechgate.engines.tts.piper_defaults import JOHN, LJSPEECH
from tests.support import speaker_models
from tests.support.dialogue import dialogue, reference, said
from tests.support.helpers import samples_of, wav
from tests.support.server import only, serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["campplus", "ge2e"])
def turns(request, tmp_path_factory):
    model = getattr(speaker_models, request.param)(tmp_path_factory.mktemp(request.param))

    def labels(file, **fields):
        fields |= {"response_format": "diarized_json", "language": "en"}
        reply = server.http.post("/v1/audio/transcriptions", files={"file": file}, data=fields)
        segments = reply.raise_for_status().json()["segments"]
        return [who for who, _ in groupby(segment["speaker"] for segment in segments)]

    with serve(*only(stt="openai/whisper-tiny", speakers=model)) as server:
        yield labels


def test_two_voices_are_told_apart_and_named(turns):
    assert turns(dialogue()) == [*"ABA"]
    voices = [reference(LJSPEECH), reference(JOHN)]
    named = turns(
        dialogue(), known_speaker_names=["Linda", "John"], known_speaker_references=voices
    )
    assert named == ["John", "Linda", "John"]


def test_the_name_of_someone_absent_is_not_used(turns):
    alone = wav(said(JOHN, "Nobody else is in this room, so I am talking to myself once again."))
    known = {"known_speaker_names": "Linda", "known_speaker_references": reference(LJSPEECH)}
    assert turns(alone, **known) == ["A"]


def test_three_readers_are_counted(turns, data):
    folder, readers = data / "librispeech/audio", ("1089", "2412", "4198")
    files = [sorted(folder.glob(f"{reader}-*"))[at] for at in (0, 1) for reader in readers]
    conversation = np.concatenate([samples_of(file.read_bytes()) for file in files])
    assert turns(wav(conversation)) == [*"ABCABC"]


def test_the_filterbanks_are_kaldis(spoken):
    import torch
    from torchaudio.compliance import kaldi

    samples = samples_of(spoken)
    theirs = kaldi.fbank(
        torch.tensor(samples[None] * 2**15), num_mel_bins=80, window_type="hamming"
    )
    np.testing.assert_allclose(fbank(samples), theirs, atol=0.02)
