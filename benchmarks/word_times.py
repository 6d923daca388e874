"""Speech's word times against wav2vec2's forced alignment and the server's own. It needs torch.

.venv/all/bin/python -m benchmarks.word_times --data FOLDER
"""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import parser
from benchmarks.harness.audio import samples_of, timed_speech
from benchmarks.harness.server import Server, only, serve
from benchmarks.speech import KOKORO, harvard, kokoro_voices

ALIGNER = "facebook/wav2vec2-base-960h"
WRITTEN = [
    "Dr.=doctor Lee paid $12.50=twelve_dollars_and_fifty_cents for 3=three of the maps.",
    "##= Results\n\nWe ran **5=five km**=kilometers in 1999,=nineteen_ninety_nine and then rested.",
    "-= Read [the=the guide](http://example.com/a)=guide first\n-= Then call Mr.=mister Brown",
    "About 45%=forty_five_percent of the 1,200=one_thousand_two_hundred guests left *early*.",
    "It was the 3rd=third time that Mrs.=missus Gray &=and her son came in 2=two days.",
]
"""Where a word is not said as it is written, its reading follows an equals sign."""
_READING = re.compile(r"=\S*")


class Wav2Vec2:
    def __init__(self) -> None:
        from transformers import AutoProcessor, Wav2Vec2ForCTC

        self._model = Wav2Vec2ForCTC.from_pretrained(ALIGNER)
        self._processor = AutoProcessor.from_pretrained(ALIGNER)

    def spans(self, audio: bytes, readings: list[str]) -> list[tuple[float, float]]:
        """From each reading's first letter to the word separator after it."""
        import torch
        from torchaudio.functional import forced_align, merge_tokens

        inputs = self._processor(samples_of(audio), sampling_rate=16_000, return_tensors="pt")
        with torch.inference_mode():
            scores = self._model(inputs.input_values).logits.log_softmax(-1)
        ids = self._processor.tokenizer.convert_tokens_to_ids([*"|".join([*readings, ""])])
        path, likelihoods = forced_align(scores, torch.tensor([ids]))
        letters = merge_tokens(path[0], likelihoods[0])
        ends = np.cumsum([len(each) + 1 for each in readings])
        starts = [0, *ends[:-1]]
        return [
            (0.02 * letters[a].start, 0.02 * letters[b - 1].start)
            for a, b in zip(starts, ends, strict=True)
        ]


def errors(server: Server, aligner: Wav2Vec2, line: str, **fields: Any) -> list[list[float]]:
    """For each spoken word: its start and end minus wav2vec2's, and minus the server's."""
    text = _READING.sub("", line)
    audio, words = timed_speech(server, text, response_format="wav", **fields)
    readings = [re.sub("[^A-Z_']", "", word.split("=")[-1].upper()) for word in line.split()]
    words = [word for word, reading in zip(words, readings, strict=True) if reading]
    spans = aligner.spans(audio, [each.replace("_", "|") for each in readings if each])
    plain = " ".join(re.sub(r"\]\(.*", "", word["word"]) for word in words)
    form = {"files": {"file": audio}, "data": {"text": plain, "language": "en"}}
    own = server.http.post("/v1/audio/alignments", **form).json()["words"]
    return [
        [a["start"] - start, a["end"] - end, a["start"] - b["start"], a["end"] - b["end"]]
        for a, (start, end), b in zip(words, spans, own, strict=True)
    ]


def main() -> None:
    data, aligner = parser(__doc__).parse_args().data, Wav2Vec2()
    sets = {"Harvard": (harvard(data)[:10], 1), "written": (WRITTEN, 1), "fast": (WRITTEN, 1.5)}
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "speechgate.toml")).write_text(
            f'[[tts]]\nmodel = "rhasspy/piper-voices"\n[[tts]]\nmodel = "{KOKORO}"\n'
            f"voices_folder = '{kokoro_voices(data)}'"
        )
        with serve(*only(stt=None, tts=None), f"--config={config}") as server:
            for voice in ("en_US-ljspeech-medium", "en_US-bryce-medium", "af_heart", "bm_fable"):
                for name, (lines, speed) in sets.items():
                    each = (errors(server, aligner, x, voice=voice, speed=speed) for x in lines)
                    ms = 1000 * np.concatenate([*each])
                    print(
                        f"{voice}, {name}, {len(ms)} words: start and end against wav2vec2, then "
                        f"against the server: median error {np.median(abs(ms), 0).round()} ms, "
                        f"bias {np.median(ms, 0).round()}, most {abs(ms).max(0).round()}"
                    )


if __name__ == "__main__":
    main()
