"""Diarization with two real embedding models, and their features against torchaudio's."""

from itertools import groupby

import numpy as np
import pytest

from benchmarks.harness.audio import samples_of, wav
from benchmarks.harness.server import only, serve
from speechgate.audio.fbank import fbank
from speechgate.engines.tts.piper.files import JOHN, LJSPEECH
from tests.support import speaker_models
from tests.support.dialogue import dialogue, reference, said

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["campplus", "ge2e"])
def diarize(request, tmp_path_factory):
    model = getattr(speaker_models, request.param)(tmp_path_factory.mktemp(request.param))

    def segments(file, **fields):
        fields |= {"response_format": "diarized_json", "language": "en"}
        reply = server.http.post("/v1/audio/transcriptions", files={"file": file}, data=fields)
        return reply.raise_for_status().json()["segments"]

    with serve(*only(stt="openai/whisper-tiny", speakers=model)) as server:
        yield segments


def turns(segments):
    return [who for who, _ in groupby(segment["speaker"] for segment in segments)]


def test_two_voices_are_told_apart_and_named(diarize):
    assert turns(diarize(dialogue())) == [*"ABA"]
    names, voices = ["Linda", "John"], [reference(LJSPEECH), reference(JOHN)]
    named = diarize(dialogue(), known_speaker_names=names, known_speaker_references=voices)
    assert turns(named) == ["John", "Linda", "John"]


def test_the_name_of_someone_absent_is_not_used(diarize):
    alone = wav(said(JOHN, "Nobody else is in this room, so I am talking to myself once again."))
    known = {"known_speaker_names": "Linda", "known_speaker_references": reference(LJSPEECH)}
    assert turns(diarize(alone, **known)) == ["A"]


def test_three_readers_are_counted_and_get_their_own_speech(diarize, data):
    folder, readers = data / "librispeech/audio", ("1089", "2412", "4198")
    files = [sorted(folder.glob(f"{reader}-*"))[at] for at in (0, 1) for reader in readers]
    utterances = [samples_of(file.read_bytes()) for file in files]
    ends = np.cumsum([len(each) / 16_000 for each in utterances])
    segments = diarize(wav(np.concatenate(utterances)))
    assert {each["speaker"] for each in segments} == {*"ABC"}
    wrong = sum(
        each["end"] - each["start"]
        for each in segments
        if each["speaker"] != "ABCABC"[ends.searchsorted((each["start"] + each["end"]) / 2)]
    )
    assert wrong < 0.05 * ends[-1]


def test_the_filterbanks_are_kaldis(spoken):
    import torch
    from torchaudio.compliance import kaldi

    samples = samples_of(spoken)
    theirs = kaldi.fbank(
        torch.tensor(samples[None] * 2**15), num_mel_bins=80, window_type="hamming"
    )
    np.testing.assert_allclose(fbank(samples), theirs, atol=0.02)
