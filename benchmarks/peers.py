"""The libraries that transcription is compared with. They run in the benchmark's own process."""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from faster_whisper import WhisperModel

from benchmarks.data import DOCS, data_file
from speechgate.app.bench.samples import Sample
from speechgate.audio import Floats
from speechgate.audio.decode import decode
from speechgate.core.cores import usable_cores
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.parakeet.files import DEFAULT_MODEL as PARAKEET
from speechgate.engines.stt.whisper.files import prepare

Transcribe = Callable[[Sample], str]


@cache
def faster_whisper(model: str) -> Any:
    """In int8, on the weights that the gateway serves and with as many threads."""
    folder = prepare(model, Device(1), "int8", "ctranslate2").folder
    return WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=usable_cores())


def with_defaults(pipeline: Any) -> Transcribe:
    """A faster-whisper model or batched pipeline, given a path and no options."""
    return lambda clip: "".join(each.text for each in pipeline.transcribe(str(clip.path))[0])


def at_its_fastest(model: Any) -> Transcribe:
    """faster-whisper, greedy, with the language given, no timestamps and no retries."""
    options = {"beam_size": 1, "temperature": 0, "without_timestamps": True}

    def transcribe(clip: Sample) -> str:
        segments, _ = model.transcribe(_samples(clip), language=clip.language, **options)
        return "".join(each.text for each in segments)

    return transcribe


def openvino(folder: Path) -> Transcribe:
    """OpenVINO GenAI's WhisperPipeline, greedy, with the language given and no timestamps."""
    data_file(folder, "openvino_encoder_model.xml")
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # It has to be set before the import.
    try:
        from openvino_genai import WhisperPipeline
    except ImportError:
        sys.exit(f"The openvino peer needs the openvino-genai package. {DOCS}")
    pipeline = WhisperPipeline(
        folder, "CPU", PERFORMANCE_HINT="LATENCY", INFERENCE_NUM_THREADS=usable_cores()
    )
    multilingual = pipeline.get_generation_config().is_multilingual

    def transcribe(clip: Sample) -> str:
        # An English-only model refuses a language and a task.
        options = {"language": f"<|{clip.language}|>", "task": "transcribe"} if multilingual else {}
        return pipeline.generate(_samples(clip), num_beams=1, **options).texts[0]

    return transcribe


def transformers_parakeet(precision: str) -> Transcribe:
    """The default Parakeet in transformers, greedy, with as many threads."""
    import torch
    from transformers import AutoProcessor, ParakeetForTDT

    torch.set_num_threads(usable_cores())
    processor = AutoProcessor.from_pretrained(PARAKEET)
    model = ParakeetForTDT.from_pretrained(PARAKEET, dtype=getattr(torch, precision))

    def transcribe(clip: Sample) -> str:
        inputs = processor(_samples(clip), sampling_rate=16_000).to(dtype=model.dtype)
        found = model.generate(**inputs, return_dict_in_generate=True)
        return processor.decode(found.sequences[0], skip_special_tokens=True)

    return transcribe


def _samples(clip: Sample) -> Floats:
    """Decoded by the gateway's code, since faster-whisper's also runs the garbage collector."""
    with clip.path.open("rb") as file:
        return np.concatenate([block.mean(axis=1) for block in decode(file)])
