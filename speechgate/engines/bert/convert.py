"""Turns a Hugging Face BERT checkpoint into a CTranslate2 encoder."""

from pathlib import Path

import numpy as np

from speechgate.core.errors import StartupError
from speechgate.engines.checkpoint import Checkpoint, read_json, save_spec

HEAD = "head.npz"
"""A cross-encoder's classifier, which CTranslate2 has no layer for."""


def convert(source: Path, target: Path, storage: str) -> None:
    from ctranslate2 import specs

    config = read_json(source / "config.json")
    activations = {
        "gelu": specs.Activation.GELU,
        "gelu_new": specs.Activation.GELUTanh,
        "relu": specs.Activation.RELU,
    }
    for key, supported in (
        ("model_type", ["bert"]),
        ("position_embedding_type", ["absolute", None]),
        ("hidden_act", list(activations)),
    ):
        if config.get(key) not in supported:
            raise StartupError(
                f"its {key} is {config.get(key)!r}, and only BERT models "
                f"with {key} {supported[0]!r} are supported"
            )

    weights = Checkpoint(source, prefix="bert.")
    encoder = specs.TransformerEncoderSpec(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        pre_norm=False,
        activation=activations[config["hidden_act"]],
        layernorm_embedding=True,
        num_source_embeddings=2,
        embeddings_merge=specs.EmbeddingsMerge.ADD,
    )
    encoder.scale_embeddings = False
    encoder.embeddings[0].weight = weights["embeddings.word_embeddings.weight"]
    encoder.embeddings[1].weight = weights["embeddings.token_type_embeddings.weight"]
    encoder.position_encodings.encodings = weights["embeddings.position_embeddings.weight"]
    weights.fill_norm(encoder.layernorm_embedding, "embeddings.LayerNorm")
    for index, layer in enumerate(encoder.layer):
        at, attention = f"encoder.layer.{index}", layer.self_attention
        fused = (f"{at}.attention.self.{part}" for part in ("query", "key", "value"))
        weights.fill_linear(attention.linear[0], *fused)
        weights.fill_linear(attention.linear[1], f"{at}.attention.output.dense")
        weights.fill_norm(attention.layer_norm, f"{at}.attention.output.LayerNorm")
        weights.fill_linear(layer.ffn.linear_0, f"{at}.intermediate.dense")
        weights.fill_linear(layer.ffn.linear_1, f"{at}.output.dense")
        weights.fill_norm(layer.ffn.layer_norm, f"{at}.output.LayerNorm")

    classifies = "classifier.weight" in weights and "pooler.dense.weight" in weights
    spec = specs.TransformerEncoderModelSpec(encoder, pooling_layer=classifies)
    if classifies:
        weights.fill_linear(spec.pooler_dense, "pooler.dense")
        np.savez(
            target / HEAD, weight=weights["classifier.weight"], bias=weights["classifier.bias"]
        )
    # The encoder is given ids, so its vocabulary only has to be the right size.
    spec.register_vocabulary(["<unk>", *map(str, range(1, len(encoder.embeddings[0].weight)))])
    spec.config.layer_norm_epsilon = config.get("layer_norm_eps", 1e-12)
    save_spec(spec, target, storage)
