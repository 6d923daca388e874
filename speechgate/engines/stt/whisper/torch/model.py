"""Whisper's forward pass in torch, with preallocated KV caches that have a slot for each row.

`decode` and `score` never read a value back from the device and branch only on shapes, which is
what lets them be captured as CUDA graphs.
"""

import torch
from torch import Tensor
from torch.nn import functional

from speechgate.audio import mel
from speechgate.engines.runtime.torch_device import any_shape_attention
from speechgate.engines.stt.whisper.network import MAX_CANDIDATES, standardized
from speechgate.engines.stt.whisper.vocabulary import Vocabulary
from speechgate.engines.stt.whisper.weights import Weights, count_layers


class TorchWhisper:
    def __init__(
        self, weights: Weights, vocabulary: Vocabulary, device: str, precision: str
    ) -> None:
        self.device, self.dtype = torch.device(device), getattr(torch, precision)
        self._weights = {
            name: torch.tensor(array).to(self.device, self.dtype) for name, array in weights.tensors
        }
        self._encoder_layers, self._layers = count_layers(self._weights, "encoder"), weights.layers
        self._encoder_heads, self._heads = weights.encoder_heads, weights.decoder_heads
        self._alignment_heads: dict[int, list[int]] = {}
        for layer, head in weights.alignment_heads:
            self._alignment_heads.setdefault(layer, []).append(head)
        self._steps, self._width = self._weights["encoder/position_encodings/encodings"].shape

        # cuBLAS's fast kernels need a width that is a multiple of 8, which no vocabulary has.
        projection = self._weights.pop("decoder/projection/weight")
        self._vocab_size, self._control = len(projection), vocabulary.control
        self._projection = functional.pad(projection, (0, 0, 0, -self._vocab_size % 64))
        self._bans = torch.tensor(
            vocabulary.suppression_masks(self._vocab_size), device=self.device
        )
        bins = self._weights["encoder/conv1/weight"].shape[1]
        self._filters = torch.tensor(mel.filters(bins), device=self.device)
        self._hann = torch.tensor(mel.HANN, device=self.device)

    def slot_bytes(self, cells: int) -> int:
        vectors = 2 * self._layers * (self._steps + cells) + len(self._alignment_heads) * cells
        return int(vectors * self._width * self.dtype.itemsize)

    def allocate(self, slots: int, cells: int, short_windows: bool) -> None:
        """Allocate all KV caches up front. Rows keep their slots, so batch changes copy nothing."""

        def empty(*shape: int) -> Tensor:
            shape = (*shape, self._width // self._heads)
            return torch.empty(shape, dtype=self.dtype, device=self.device)

        self._cross_kv = empty(self._layers, slots, 2, self._heads, self._steps)
        self._self_kv = empty(self._layers, slots, cells, 2, self._heads)
        self._queries = {layer: empty(slots, cells, self._heads) for layer in self._alignment_heads}
        # Flash attention takes no mask, so there is one only if windows can differ in length.
        self._audio_mask = None
        if short_windows:
            self._audio_mask = self._cross_kv.new_zeros(slots, 1, 1, self._steps)

    def log_mel(self, samples: Tensor) -> Tensor:
        spectra = torch.stft(
            samples, len(self._hann), mel.HOP, window=self._hann, return_complex=True
        )
        # On CUDA, `abs` of a complex tensor would be compiled at run time.
        power = torch.view_as_real(spectra)[:, :, :-1].square().sum(-1)
        logs = (self._filters @ power).clamp(min=1e-10).log10()
        return (torch.maximum(logs, logs.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def encode(self, samples: Tensor, slots: list[int]) -> None:
        """Fill these slots with the keys and values of a batch of audio."""
        x = self.log_mel(samples).to(self.dtype)
        for name, stride in (("encoder/conv1", 1), ("encoder/conv2", 2)):
            weight, bias = self._weights[f"{name}/weight"], self._weights[f"{name}/bias"]
            x = functional.gelu(functional.conv1d(x, weight, bias, stride, padding=1))
        steps = x.shape[2]
        x = (x.mT + self._weights["encoder/position_encodings/encodings"][:steps]).contiguous()
        for layer in range(self._encoder_layers):
            at = f"encoder/layer_{layer}"
            parts = self._project(x, f"{at}/self_attention", self._encoder_heads)
            mixed = _attend(parts[:, :, 0], parts[:, :, 1:].permute(2, 0, 3, 1, 4))
            x = self._feed_forward(x + self._linear(mixed, f"{at}/self_attention/linear_1"), at)
        x = self._norm(x, "encoder")

        for slot in slots:
            # A NaN spreads even from a masked cell, so clear what the slot's previous row left.
            self._self_kv[:, slot] = self._cross_kv[:, slot, :, :, steps:] = 0
            if self._audio_mask is not None:
                self._audio_mask[slot, ..., :steps] = 0
                self._audio_mask[slot, ..., steps:] = -torch.inf
        index = torch.tensor(slots, device=self.device)
        for layer in range(self._layers):
            both = self._linear(x, f"decoder/layer_{layer}/attention/linear_1")
            by_head = both.unflatten(2, (2, self._heads, -1)).permute(0, 2, 3, 1, 4)
            self._cross_kv[layer, :, :, :, :steps][index] = by_head

    def decode(self, first_slot: int, inputs: Tensor, mask: Tensor) -> Tensor:
        """The hidden states of new tokens, for a run of adjacent slots.

        `inputs` holds their ids, positions and cells, each of shape (slot, token). `mask` has shape
        (slot, token, cell).
        """
        tokens, positions, cells = inputs[0], inputs[1], inputs[2]
        count, _, length = mask.shape
        slots = slice(first_slot, first_slot + count)
        rows = torch.arange(count, device=self.device)[:, None]
        x = functional.embedding(tokens, self._weights["decoder/embeddings/weight"])
        x = x + functional.embedding(
            positions, self._weights["decoder/position_encodings/encodings"]
        )
        bias = x.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)[:, None]
        audio_mask = None if self._audio_mask is None else self._audio_mask[slots]
        with any_shape_attention():  # prompts come in all lengths
            for layer in range(self._layers):
                at, self_kv = f"decoder/layer_{layer}", self._self_kv[layer, slots]
                parts = self._project(x, f"{at}/self_attention", self._heads)
                self_kv[rows, cells] = parts[:, :, 1:]
                mixed = _attend(parts[:, :, 0], self_kv[:, :length].permute(2, 0, 3, 1, 4), bias)
                x = x + self._linear(mixed, f"{at}/self_attention/linear_1")

                query = self._project(x, f"{at}/attention", self._heads)[:, :, 0]
                if layer in self._queries:
                    self._queries[layer][slots][rows, cells] = query
                mixed = _attend(query, self._cross_kv[layer, slots].transpose(0, 1), audio_mask)
                x = self._feed_forward(x + self._linear(mixed, f"{at}/attention/linear_2"), at)
        return x

    def score(self, hidden: Tensor, first: Tensor) -> Tensor:
        """For each token: the top next ids, their log-probabilities, and those of the control
        tokens.

        The three are concatenated so that one copy moves them to the host. `first` is 1 where the
        next token is the first of the text.
        """
        logits = functional.linear(self._norm(hidden, "decoder"), self._projection)
        logits = logits[..., : self._vocab_size].float()
        control = logits.log_softmax(-1)[..., self._control]
        allowed = logits + functional.embedding(first, self._bans)
        logprobs, ids = allowed.log_softmax(-1).topk(MAX_CANDIDATES)
        return torch.cat([ids.float(), logprobs, control], -1)

    def attention(self, slot: int, cells: list[int], steps: int) -> Tensor:
        index = torch.tensor(cells, device=self.device)
        heads = [(layer, head) for layer, each in self._alignment_heads.items() for head in each]
        queries = torch.stack([self._queries[layer][slot, :, head] for layer, head in heads])
        keys = torch.stack([self._cross_kv[layer, slot, 0, head, :steps] for layer, head in heads])
        logits = queries[:, index].float() @ keys.float().mT / keys.shape[2] ** 0.5
        return standardized(logits.softmax(-1))

    def _norm(self, x: Tensor, at: str) -> Tensor:
        scale, shift = (self._weights[f"{at}/layer_norm/{name}"] for name in ("gamma", "beta"))
        return functional.layer_norm(x, scale.shape, scale, shift)

    def _linear(self, x: Tensor, at: str) -> Tensor:
        return functional.linear(x, self._weights[f"{at}/weight"], self._weights.get(f"{at}/bias"))

    def _project(self, x: Tensor, at: str, heads: int) -> Tensor:
        """An attention block's projections, of shape (row, token, q/k/v, head, head width)."""
        fused = self._linear(self._norm(x, at), f"{at}/linear_0")
        return fused.unflatten(2, (-1, heads, self._width // heads))

    def _feed_forward(self, x: Tensor, at: str) -> Tensor:
        hidden = functional.gelu(self._linear(self._norm(x, f"{at}/ffn"), f"{at}/ffn/linear_0"))
        return x + self._linear(hidden, f"{at}/ffn/linear_1")


def _attend(query: Tensor, keys_and_values: Tensor, mask: Tensor | None = None) -> Tensor:
    """`query` is (row, token, head, width); keys and values are (row, head, token, width)."""
    key, value = keys_and_values.unbind()
    mixed = functional.scaled_dot_product_attention(query.transpose(1, 2), key, value, mask)
    return mixed.transpose(1, 2).flatten(2)
