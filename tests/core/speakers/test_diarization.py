"""The pipeline, with the real segmentation and a recognizer that can be made to miss speech."""

import numpy as np

from speechgate.core.models import ModelTask
from speechgate.engines.runtime.devices import Device
from speechgate.engines.speakers.engine import OnnxSpeakerEncoder
from speechgate.engines.speakers.family import SEGMENTATION, fetch_graph
from speechgate.engines.tts.piper.files import JOHN, LJSPEECH
from tests.audio.files import muxed
from tests.support.dialogue import TURNS, reference, said
from tests.support.rig import BlockingRecognizer, offer, rigged
from tests.support.speaker_models import spectrum_model


class MissesFirstClip(BlockingRecognizer):
    def step(self, jobs):
        heard = super().step(jobs)
        return [[]] if len(self.clips) == 1 else heard


def test_a_voice_on_a_track_with_no_words_does_not_get_the_next_tracks(tmp_path):
    graphs = fetch_graph(SEGMENTATION), spectrum_model(tmp_path) / "model.onnx"
    john, linda, john_again = (said(*turn) for turn in TURNS)
    film = muxed("matroska", "flac", {}, (np.append(john, john_again),), (linda,))
    fields = {
        "response_format": "diarized_json",
        "language": "en",
        "known_speaker_names": ["John", "Linda"],
        "known_speaker_references": [reference(JOHN), reference(LJSPEECH)],
    }
    with rigged(recognizer := MissesFirstClip()) as rig:
        recognizer.gate.set()
        offer(rig.core, ModelTask.SPEAKERS, "voices", OnnxSpeakerEncoder(*graphs, Device(1)))
        reply = rig.http.post("/v1/audio/transcriptions", files={"file": film}, data=fields)
    assert len(recognizer.clips) == 2
    assert [segment["speaker"] for segment in reply.json()["segments"]] == ["Linda"]
