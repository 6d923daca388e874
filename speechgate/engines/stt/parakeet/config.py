"""The sizes of a Parakeet checkpoint, from its config.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from speechgate.core.errors import StartupError
from speechgate.engines.weights.checkpoint import read_json

SUBSAMPLING = 8
"""How many rows of features make one of the encoder's frames."""
FRAME_SECONDS = 0.08
MAX_FRAMES = 384
"""The most frames in a window: 30 s and a little more."""

_REQUIRED = {
    "hidden_act": "silu",
    "subsampling_factor": SUBSAMPLING,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}


@dataclass(frozen=True)
class Config:
    mel_bins: int
    layers: int
    width: int
    heads: int
    scale_input: bool
    decoder_layers: int
    decoder_width: int
    vocabulary_size: int
    blank: int
    durations: tuple[int, ...]
    """The numbers of frames by which the decoder can move on."""
    max_tokens_per_frame: int

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = read_json(folder / "config.json")
        if config["model_type"] != "parakeet_tdt":
            raise StartupError(
                f"it is a {config['model_type']} model, and of the Parakeet models only those with "
                "a TDT decoder are supported, such as nvidia/parakeet-tdt-0.6b-v3"
            )
        encoder = config["encoder_config"]
        for name, value in _REQUIRED.items():
            if encoder[name] != value:
                raise StartupError(f"its {name} is {encoder[name]}, and only {value} is supported")
        return cls(
            encoder["num_mel_bins"],
            encoder["num_hidden_layers"],
            encoder["hidden_size"],
            encoder["num_attention_heads"],
            encoder["scale_input"],
            config["num_decoder_layers"],
            config["decoder_hidden_size"],
            config["vocab_size"],
            config["blank_token_id"],
            tuple(config["durations"]),
            config["max_symbols_per_step"],
        )
