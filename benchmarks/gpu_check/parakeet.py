"""Parakeet on torch: its batches against float32, and its throughput against transformers'.

The weights are generated, in the shape of parakeet-tdt-0.6b-v3.
"""

import asyncio
import itertools
import string
import time
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models

from benchmarks.gpu_check import speed
from benchmarks.gpu_check.serving import Serving
from benchmarks.gpu_check.workload import Utterance
from speechgate.audio.mel import HOP, filters
from speechgate.core.stt.recognizer import Hypothesis
from speechgate.engines.runtime.devices import Device, largest_batch
from speechgate.engines.stt.parakeet.config import FRAME_SECONDS
from speechgate.engines.stt.parakeet.engine import Parakeet
from speechgate.engines.stt.parakeet.files import prepare

WIDTH, LAYERS, HEADS = 1024, 24, 8
_MEL_BINS, _TOKENS = 128, 8192
_DURATION = 2
"""Every token is made to last this many frames, which gives as many decoder passes as speech."""
_CHECKED_CLIPS = 8
_TOLERANCE = {"float32": 0.01, "float16": 0.1, "bfloat16": 0.5}
"""How far a token's log-probability may be from that in float32."""


def write_checkpoint(folder: Path, device: str) -> Path:
    encoder = transformers.ParakeetEncoderConfig(
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_mel_bins=_MEL_BINS,
        scale_input=False,
        initializer_range=WIDTH**-0.5,
    )
    config = transformers.ParakeetTDTConfig(
        encoder_config=encoder, vocab_size=_TOKENS + 1, blank_token_id=_TOKENS, pad_token_id=0
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.ParakeetForTDT(config)
    for layer in model.encoder.subsampling.modules():  # so that the audio shows in the output
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.nn.init.normal_(model.joint.head.weight, std=0.1)
    model.joint.head.bias.data[_TOKENS + 1 + _DURATION] = 30
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=_TOKENS,
        pad_token_id=0,
        suppress_tokens=[_TOKENS + 1 + at for at in range(len(config.durations))],
    )
    model.save_pretrained(folder)
    words = ("▁" + "".join(each) for each in itertools.product(string.ascii_lowercase, repeat=3))
    vocabulary = dict(zip(words, range(_TOKENS), strict=False))
    Tokenizer(models.BPE(vocabulary, [])).save(str(folder / "tokenizer.json"))
    return folder


def check(
    scratch: Path, device: Device, precision: str | None, clips: Sequence[Utterance], clients: int
) -> bool:
    if not hasattr(transformers, "ParakeetForTDT"):
        print(f"Parakeet is not checked: transformers {transformers.__version__} lacks it")
        return True
    folder = write_checkpoint(scratch / "parakeet", device.name)
    engine = Parakeet(prepare(str(folder), device, precision, on_torch=True), device, None, ())
    serving, precision = Serving(engine, device, "en"), engine.precision
    print(f"Parakeet: generated weights in {precision}, in batches of up to {engine.batch_size}")

    async def exercise() -> tuple[list[list[Hypothesis]], float]:
        found = await asyncio.gather(*map(serving.transcribe, clips[:_CHECKED_CLIPS]))
        return found, await speed.speechgate(serving, clips, clients)

    found, ours = asyncio.run(exercise())
    model = transformers.ParakeetForTDT.from_pretrained(folder).to(device.name)
    with torch.inference_mode():
        worst = max(_error(model, clip, each) for clip, [each] in zip(clips, found, strict=False))
        print(f"Its log-probabilities are within {worst:.4f} of float32's, one clip at a time")
        time_transformers(model.to(getattr(torch, precision)), clips, clients, ours)
    return worst <= _TOLERANCE[precision]


def _spectrogram(clip: Utterance) -> torch.Tensor:
    """What transformers' extractor gives, which cannot be used because it needs librosa."""
    x = torch.from_numpy(clip.samples)
    x, window = torch.cat([x[:1], x[1:] - 0.97 * x[:-1]]), torch.hann_window(400, periodic=False)
    spectra = torch.stft(x, 512, HOP, 400, window, pad_mode="constant", return_complex=True)
    mel = (torch.from_numpy(filters(_MEL_BINS, 512)) @ spectra.abs() ** 2 + 2**-24).log().T[:-1]
    return (mel - mel.mean(0)) / (mel.std(0) + 1e-5)


def _error(model: transformers.PreTrainedModel, clip: Utterance, ours: Hypothesis) -> float:
    """The largest difference between our tokens' log-probabilities and the model's best ones."""
    tokens = [token for word in ours.words for token in word.tokens]
    frames = [round(word.start / FRAME_SECONDS) for word in ours.words]
    mel = _spectrogram(clip)[None].to(model.device)
    ids = torch.tensor([[_TOKENS, *(token.id for token in tokens[:-1])]], device=model.device)
    audio = model.get_audio_features(mel).pooler_output[0, frames]
    logprobs = model.joint(model.decoder(ids)[0], audio)[:, : _TOKENS + 1].log_softmax(1).cpu()
    expected = torch.stack([logprobs.amax(1), logprobs[range(len(tokens)), [t.id for t in tokens]]])
    return float((expected - torch.tensor([token.logprob for token in tokens])).abs().max())


def time_transformers(
    model: transformers.PreTrainedModel, clips: Sequence[Utterance], clients: int, ours: float
) -> None:
    """Its spectrograms are made beforehand, and are not timed."""
    mels = [_spectrogram(clip) for clip in clips]

    def generate(batch: Sequence[torch.Tensor]) -> None:
        padded = torch.nn.utils.rnn.pad_sequence(list(batch), batch_first=True)
        mask = torch.arange(padded.shape[1]) < torch.tensor([[len(each)] for each in batch])
        inputs = padded.to(model.device, model.dtype)
        model.generate(input_features=inputs, attention_mask=mask.to(model.device))

    size = largest_batch(clients, lambda size: generate(mels[-size:]))
    began = time.perf_counter()
    for at in range(0, len(mels), size):
        generate(mels[at : at + size])
    theirs = sum(clip.seconds for clip in clips) / (time.perf_counter() - began)
    print(f"transformers, batches of {size}: {theirs:,.1f}x real time")
    print(f"  speechgate has {ours / theirs:.2f}x its throughput")
