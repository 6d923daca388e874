"""sentence-transformers' Pooling, Dense and Normalize modules in NumPy, read from its files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import Floats
from speechgate.core.retrieval.encoder import Window
from speechgate.engines.weights.checkpoint import Checkpoint, read_json

_Step = Callable[[Floats], Any]

# Pooling modes, in the order in which the older `pooling_mode_*` flags concatenate them. Each
# function takes the hidden states of the pooled tokens, and their 1-based positions.
_MODES: dict[str, tuple[str, Callable[[Floats, range], Any]]] = {
    "cls": ("cls_token", lambda states, _: states[0]),
    "max": ("max_tokens", lambda states, _: states.max(axis=0)),
    "mean": ("mean_tokens", lambda states, _: states.mean(axis=0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda s, _: s.sum(axis=0) / len(s) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda s, positions: np.average(s, 0, positions)),
    "lasttoken": ("lasttoken", lambda states, _: states[-1]),
}
_ACTIVATIONS: dict[str, _Step] = {
    "Tanh": np.tanh,
    "Identity": lambda rows: rows,
    "ReLU": lambda rows: rows.clip(0),
}


def kind(module: dict[str, Any]) -> str:
    return str(module["type"]).rpartition(".")[2]


def can_run(folder: Path, module: dict[str, Any]) -> bool:
    config = read_json(folder / module["path"] / "config.json", optional=True)
    if config.get("module_input_name", "sentence_embedding") != "sentence_embedding":
        return False
    if kind(module) == "Dense":
        return _activation(config) in _ACTIVATIONS and not config.get("use_residual")
    if kind(module) == "Pooling":
        return set(_modes(config)) <= _MODES.keys()
    return kind(module) == "Normalize"


class Pooling:
    """The modules after the encoder. The default is mean pooling, as in sentence-transformers."""

    def __init__(self, folder: Path, prompt_lengths: Mapping[str, int]) -> None:
        """A model that does not pool its prompt skips `prompt_lengths[prompt]` tokens."""
        self._modes = ["mean"]
        self._unpooled: Mapping[str, int] = {}
        self._steps: list[_Step] = []
        for module in read_json(folder / "modules.json", optional=True):
            module_folder = folder / module["path"]
            if kind(module) == "Pooling":
                config = read_json(module_folder / "config.json")
                self._modes = _modes(config)
                self._unpooled = {} if config.get("include_prompt", True) else prompt_lengths
            elif kind(module) == "Dense":
                self._steps.append(_dense(module_folder))
            elif kind(module) == "Normalize":
                self._steps.append(_normalize)

    def __call__(self, states: Iterable[Floats], windows: Sequence[Window]) -> Floats:
        """One embedding for each window, from its tokens' hidden states, which may be padded."""
        pooled = []
        for row, window in zip(states, windows, strict=True):
            end = len(window.ids)
            start = min(self._unpooled.get(window.prompt, 0), end - 1)
            counted = row[start:end], range(start + 1, end + 1)
            pooled.append(np.concatenate([_MODES[mode][1](*counted) for mode in self._modes]))
        rows = np.array(pooled, np.float32)
        for step in self._steps:
            rows = step(rows)
        return rows


def _modes(config: dict[str, Any]) -> list[str]:
    flagged = [mode for mode, (flag, _) in _MODES.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    return [modes] if isinstance(modes, str) else list(modes)


def _activation(config: dict[str, Any]) -> str:
    return str(config.get("activation_function", "Tanh")).rpartition(".")[2]


def _dense(folder: Path) -> _Step:
    config, weights = read_json(folder / "config.json"), Checkpoint(folder, prefix="linear.")
    weight, activation = weights["weight"].astype(np.float32), _ACTIVATIONS[_activation(config)]
    bias = weights["bias"] if config.get("bias", True) else 0
    return lambda rows: activation(rows @ weight.T + bias)


def _normalize(rows: Floats) -> Any:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
