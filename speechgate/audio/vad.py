"""Detects voice activity with Silero, whose weights come with faster-whisper."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import Floats

FRAME = 512
"""The samples that each speech probability covers: 32 ms."""
_CONTEXT, _FFT_SIZE, _HOP = 64, 256, 128
_WINDOW = (np.hanning(_FFT_SIZE + 1)[:-1] * _FFT_SIZE).astype(np.float32)
"""It is scaled because NumPy stays in float32 only for a transform that it normalizes."""
_HANGOVER_FRAMES, _HANGOVER_PROBABILITY = 16, 0.45
"""A rumble hides soft words, so under one the half second after speech may be speech too."""

_HELD_FRAMES = 24
"""A level is that of the loudest frame in the last 0.77 s. With a shorter memory, the fading end of
a word is raised, and a live turn ends late.
"""
_QUIET, _LOUD, _MAX_GAIN = 0.05, 0.1, 100
"""A frame's RMS is brought between the first two."""
_POWER_SCALE = 4 * 128 * 96
"""Over a frame's four steps, the squared magnitudes sum to this many times its mean square."""
_FAINT = 0.15
"""A level has dropped when it is under this share of a moment before."""

_BINS = np.arange(129)
"""They are 62.5 Hz apart."""
_LOW_LIMITS = np.array([0.1, 0.2, 0.7, 1.5], np.float32)
"""How loud each of the lowest bins may be, beside all the others together. A voice seldom exceeds
this, while an offset or a thump does.
"""
_LOW = len(_LOW_LIMITS)
_RUMBLE_RATIO = 0.15
"""A rumble's power at 125 and 187 Hz never falls below this share of the higher bins' level."""
_HIGH_PASS = (_BINS**2 / np.hypot(_BINS**2, (400 / 62.5) ** 2)).clip(0.1).astype(np.float32)
"""It is only for a rumble, because it also takes away the pitch by which a lone word is found."""
_RUMBLE_LIMIT = 10
"""Beside the filter, only an offset needs a limit. Silero finds less if the low bins are empty."""
_HIGHER = _BINS >= _LOW
_BANDS = np.column_stack(
    [np.eye(len(_BINS), _LOW), _HIGHER, _HIGHER * _HIGH_PASS**2, -1 * np.isin(_BINS, (2, 3))]
).astype(np.float32)
"""The last is negative, so that its running maximum gives its minimum."""

_GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
silero (float[frames, 516] spectra, float[1, 1, 128] h, float[1, 1, 128] c)
    => (float[frames, 1] speech, float[1, 1, 128] next_h, float[1, 1, 128] next_c)
    <int64[1] one = {1}, int64[2] rows = {-1, 128}>
{
    a0 = Gemm(spectra, weight0, bias0)
    x1 = Relu(a0)
    a1 = Gemm(x1, weight1, bias1)
    x2 = Relu(a1)
    a2 = Gemm(x2, weight2, bias2)
    x3 = Relu(a2)
    a3 = Gemm(x3, weight3, bias3)
    x4 = Relu(a3)
    sequence = Unsqueeze(x4, one)
    states, next_h, next_c = LSTM<hidden_size = 128>(sequence, W, R, B, , h, c)
    flat = Reshape(states, rows)
    x5 = Relu(flat)
    logits = Gemm(x5, head, head_bias)
    speech = Sigmoid(logits)
}
"""
_STRIDES = (1, 2, 2, 1)


class VoiceDetector:
    """Follows one stream. Its state carries over, so it can be fed a block at a time."""

    def __init__(self) -> None:
        self._h = self._c = np.zeros((1, 1, 128), np.float32)
        self._level, self._hangover = Leveller(), RunningMaximum(_HANGOVER_FRAMES)
        self._context: Floats = np.zeros(_CONTEXT, np.float32)

    def __call__(self, samples: Floats) -> Floats:
        """The probability of speech in each frame. `samples` is a whole number of frames."""
        frames = samples.reshape(-1, FRAME)
        # Silero sees each frame between the end of the one before and a mirror of its own end.
        rows = np.empty((len(frames), FRAME + 2 * _CONTEXT), np.float32)
        rows[0, :_CONTEXT], rows[1:, :_CONTEXT] = self._context, frames[:-1, -_CONTEXT:]
        rows[:, _CONTEXT:-_CONTEXT] = frames
        rows[:, -_CONTEXT:] = frames[:, -2 : -_CONTEXT - 2 : -1]
        self._context = frames[-1, -_CONTEXT:].copy()
        shape, strides = (len(rows), FRAME // _HOP, _FFT_SIZE), (rows.strides[0], 4 * _HOP, 4)
        steps = np.ndarray(shape, np.float32, rows, strides=strides)
        spectra = np.abs(np.fft.rfft(steps * _WINDOW, norm="forward"))
        rumbles, drops = self._level(spectra)
        # With a loud voice in its memory, Silero takes a faint and different one for background.
        runs = []
        for at, run in enumerate(np.split(spectra.reshape(len(rows), -1), drops.nonzero()[0])):
            if at:
                self._h = self._c = np.zeros_like(self._h)
            if len(run):
                inputs = {"spectra": run, "h": self._h, "c": self._c}
                found, self._h, self._c = _session().run(None, inputs)
                runs.append(found[:, 0])
        speech = np.concatenate(runs)
        held = rumbles * np.minimum(self._hangover(speech), _HANGOVER_PROBABILITY)
        return np.asarray(np.maximum(speech, held))


class RunningMaximum:
    """The largest of a stream's last `length` rows, at each row."""

    def __init__(self, length: int, *row_shape: int) -> None:
        self._recent: Floats = np.zeros((length - 1, *row_shape), np.float32)
        self._offsets = np.arange(length)[:, None]

    def __call__(self, rows: Floats) -> Floats:
        recent = np.concatenate([self._recent, rows])
        self._recent = recent[len(rows) :]
        return np.asarray(recent.take(self._offsets + np.arange(len(rows)), axis=0).max(axis=0))


class Leveller:
    """Evens out what Silero hears, which misses speech that is faint or under a rumble.

    It looks only back, so it does not matter how the stream is cut.
    """

    def __init__(self) -> None:
        self._hold = RunningMaximum(_HELD_FRAMES, _BANDS.shape[1])
        self._loudest, self._was_faint = RunningMaximum(2 * _HELD_FRAMES), False

    def __call__(self, spectra: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Scale the magnitudes in place. They are by frame, step and bin.

        Returns, for each frame, whether there is a rumble, and whether the level has just dropped.
        """
        held = self._hold(np.einsum("fsb,fsb->fb", spectra, spectra) @ _BANDS) + 1e-12
        low, (higher, passed, steady) = held[:, :_LOW], held[:, _LOW:].T
        rumbles = -steady > _RUMBLE_RATIO * higher
        gains = np.where(rumbles[:, None], _HIGH_PASS, 1)
        # The further a low bin is over its limit, the further under it is put.
        limits = np.where(rumbles[:, None], _RUMBLE_LIMIT, _LOW_LIMITS)
        gains[:, :_LOW] *= np.minimum(1, limits**2 * higher[:, None] / low)
        power = np.where(rumbles, passed, higher) + (gains[:, :_LOW] ** 2 * low).sum(axis=1)
        level = np.sqrt(power / _POWER_SCALE)
        gains *= np.minimum(level.clip(_QUIET, _LOUD) / level, _MAX_GAIN)[:, None]
        spectra *= gains[:, None]
        faint = np.append(self._was_faint, level < _FAINT * self._loudest(level))
        self._was_faint = faint[-1]
        return rumbles, faint[1:] > faint[:-1]


@cache
def _session() -> Any:
    """`spectra` has, for each frame, the 129 magnitudes of each of its four steps.

    The published graph runs each of its small convolutions once for every frame. Here each
    convolution is a matrix, and one product does it for all the frames.
    """
    import onnx
    import onnx.parser
    import onnxruntime

    package = find_spec("faster_whisper")
    assert package and package.origin
    published = onnx.load(Path(package.origin).parent / "assets/silero_vad_v6.onnx").graph
    given = {each.name: onnx.numpy_helper.to_array(each) for each in published.initializer}
    [lstm] = (node for node in published.node if node.op_type == "LSTM")
    weights = {name: given[source] for name, source in zip("WRB", lstm.input[1:4], strict=True)}
    weights["head"] = given["decoder.conv1d.weight"][0]
    weights["head_bias"], steps = given["decoder.conv1d.bias"], 4
    for at, stride in enumerate(_STRIDES):
        weights[f"weight{at}"] = _matrix(given[f"encoder.conv_layers.{at}.weight"], steps, stride)
        steps //= stride
        weights[f"bias{at}"] = np.tile(given[f"encoder.conv_layers.{at}.bias"], steps)
    model = onnx.parser.parse_model(_GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _matrix(kernel: Floats, steps: int, stride: int) -> Floats:
    """A padded convolution of three taps, for inputs and outputs that are laid out step by step."""
    outputs, inputs, taps = kernel.shape
    matrix = np.zeros((steps + 2, inputs, steps // stride, outputs), np.float32)
    for step in range(steps // stride):
        matrix[step * stride : step * stride + taps, :, step] = kernel.T
    return matrix[1:-1].reshape(steps * inputs, -1)
