"""ModernBERT embedders, such as Granite's, on ONNX Runtime on a CPU.

Their windows are so long that one forward pass can take minutes. So a pass goes a block of tokens
at a time, and can pause after each block. A batch's texts are laid end to end, with no padding.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import Floats
from speechgate.core.engine import STEP_SECONDS, Step
from speechgate.core.retrieval.encoder import Group, Window
from speechgate.engines.retrieval.encoder import TokenizingEncoder, load_tokenizer
from speechgate.engines.retrieval.pooling import Pooling
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.onnx_graph import Graph
from speechgate.engines.runtime.onnx_session import cpu_session
from speechgate.engines.weights.checkpoint import Checkpoint, read_json

SUPPORTED: dict[str, Collection[Any]] = {
    "hidden_activation": ("gelu", "silu"),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "norm_bias": (False,),
    "rope_scaling": (None,),
    "rope_parameters": (None,),
}
_BLOCK_TOKENS = 256
_SLOT_TOKENS = 2048
"""A paused pass keeps five vectors for each token, so only a few that are longer run at once."""


class ModernBert(TokenizingEncoder):
    framework, precision = "onnxruntime", "float32"
    slots, bulk_slots = 8, 4

    def __init__(self, folder: Path, prompts: Mapping[str, str], device: Device) -> None:
        config, weights = read_json(folder / "config.json"), Checkpoint(folder, prefix="model.")
        super().__init__(load_tokenizer(folder, config["max_position_embeddings"]), device)
        self.prompts, self.lanes, self.capacity = prompts, device.lanes, 2 * _BLOCK_TOKENS
        self._pooling = Pooling(folder, self._prompt_lengths())
        self._embeddings = np.asarray(weights["embeddings.tok_embeddings.weight"], np.float32)
        heads = config["num_attention_heads"]
        self._layers = _layer_settings(config)
        graphs = (_dense(config, weights, layer) for layer in range(len(self._layers) + 1))
        self._dense = [cpu_session(graph.serialized(), device.threads) for graph in graphs]
        self._global, self._local = (
            cpu_session(_attention(heads, masked).serialized(), device.threads)
            for masked in (False, True)
        )

    def plan(self, job: Group) -> Step:
        step = super().plan(job)
        if step.cost <= self.capacity:
            return step
        return Step("blocks", inputs=int(not job.steps), needs_slot=step.cost > _SLOT_TOKENS)

    def step(self, jobs: Sequence[Group]) -> Sequence[Floats | None]:
        job, until = jobs[0], time.monotonic() + STEP_SECONDS
        if self.plan(job).kind != "blocks":
            return super().step(jobs)
        job.steps = job.steps or self._forward(job.windows)
        while (rows := next(job.steps)) is None and time.monotonic() < until:
            pass
        return [rows]

    def release(self, job: Group) -> None:
        job.steps = None

    def _rows(self, batch: Sequence[Window]) -> Floats:
        return next(rows for rows in self._forward(batch) if rows is not None)

    def _forward(self, batch: Sequence[Window]) -> Iterator[Floats | None]:
        """None after each block, and at last the embeddings."""
        texts = [*pairwise(accumulate((len(each.ids) for each in batch), initial=0))]
        positions = np.concatenate([np.arange(end - start, dtype="f") for start, end in texts])
        states = self._embeddings[np.concatenate([each.ids for each in batch])]
        queries, keys, values, mixed = np.zeros((4, *states.shape), np.float32)
        for dense, (frequencies, reach) in zip(self._dense, self._layers, strict=False):
            for block in _blocks(0, len(states)):
                inputs = {"states": states[block], "mixed": mixed[block]}
                states[block], projected = dense.run(None, inputs)
                query, key, values[block] = np.split(projected, 3, axis=1)
                angles = positions[block, None, None] * frequencies
                queries[block], keys[block] = _rotated(query, angles), _rotated(key, angles)
                yield None
            for start, end in texts:
                for block in _blocks(start, end):
                    seen, session, inputs = slice(start, end), self._global, {}
                    if reach and end - start > reach:
                        seen = slice(max(start, block.start - reach), min(end, block.stop + reach))
                        far = abs(np.r_[block][:, None] - np.r_[seen]) > reach
                        session, inputs = self._local, {"bias": far[None, None] * np.float32(-1e30)}
                    inputs |= {"q": queries[None, block], "k": keys[None, seen]}
                    [[mixed[block]]] = session.run(None, inputs | {"v": values[None, seen]})
                    yield None
        for block in _blocks(0, len(states)):
            inputs = {"states": states[block], "mixed": mixed[block]}
            [states[block]] = self._dense[-1].run(None, inputs)
            yield None
        yield self._pooling([states[start:end] for start, end in texts], batch)


def _blocks(start: int, end: int) -> list[slice]:
    return [slice(at, min(at + _BLOCK_TOKENS, end)) for at in range(start, end, _BLOCK_TOKENS)]


def _rotated(vectors: Floats, angles: Floats) -> Floats:
    """Rotary position embedding, which pairs the two halves of each head."""
    first, second = np.split(vectors.reshape(len(vectors), -1, 2 * angles.shape[-1]), 2, axis=2)
    cos, sin = np.cos(angles), np.sin(angles)
    halves = first * cos - second * sin, second * cos + first * sin
    return np.concatenate(halves, axis=2).reshape(vectors.shape)


def _layer_settings(config: dict[str, Any]) -> list[tuple[Floats, int | None]]:
    """Each layer's rotary frequencies, and how far its attention reaches; None for no limit."""
    size = config["hidden_size"] // config["num_attention_heads"]
    exponents, layers = np.arange(0, size, 2, dtype=np.float32) / size, []
    for layer in range(config["num_hidden_layers"]):
        is_local = layer % config["global_attn_every_n_layers"]
        theta = (is_local and config["local_rope_theta"]) or config["global_rope_theta"]
        layers.append((1 / theta**exponents, config["local_attention"] // 2 if is_local else None))
    return layers


def _dense(config: dict[str, Any], weights: Checkpoint, layer: int) -> Graph:
    """All that lies between the attention of the layer before and that of this one."""
    graph = Graph("dense")
    op, shape = graph.op, ["tokens", config["hidden_size"]]

    def weight(name: str) -> str:
        return graph.constant(weights[f"{name}.weight"].T.astype(np.float32))

    def norm(x: str, name: str) -> str:
        return op("LayerNormalization", x, weight(name), epsilon=config["norm_eps"])

    x, mixed = graph.input("states", np.float32, shape), graph.input("mixed", np.float32, shape)
    if layer == 0:
        x = norm(x, "embeddings.norm")
    else:
        at = f"layers.{layer - 1}"
        x = op("Add", x, op("MatMul", mixed, weight(f"{at}.attn.Wo")))
        wide = op("MatMul", norm(x, f"{at}.mlp_norm"), weight(f"{at}.mlp.Wi"))
        hidden, gate = graph.ops("Split", [wide], 2, axis=1, num_outputs=2)
        is_gelu = config["hidden_activation"] == "gelu"
        hidden = op("Gelu", hidden) if is_gelu else op("QuickGelu", hidden, alpha=1.0)
        x = op("Add", x, op("MatMul", op("Mul", hidden, gate), weight(f"{at}.mlp.Wo")))
    if layer == config["num_hidden_layers"]:
        graph.output("final", norm(x, "final_norm"))
    else:
        graph.output("next_states", x)
        x = norm(x, f"layers.{layer}.attn_norm") if layer else x
        graph.output("projected", op("MatMul", x, weight(f"layers.{layer}.attn.Wqkv")))
    return graph


def _attention(heads: int, masked: bool) -> Graph:
    """With no mask, ONNX Runtime uses flash attention, whose memory does not grow quadratically."""
    graph = Graph("attention")
    inputs = [graph.input(name, np.float32, [1, None, None]) for name in "qkv"]
    if masked:
        inputs += ["", "", graph.input("bias", np.float32, [1, 1, None, None])]
    graph.output("mixed", graph.op("MultiHeadAttention", *inputs, num_heads=heads))
    return graph
