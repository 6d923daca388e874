"""A tiny Parakeet checkpoint with random weights, written without torch."""

import json
import string

import numpy as np
from safetensors.numpy import load_file, save_file

WIDTH, HEADS, LAYERS, CHANNELS, DECODER, BINS = 32, 2, 2, 8, 16, 80
PIECES = ["<unk>", *string.ascii_lowercase, *(f"▁{each}" for each in string.ascii_lowercase)]


def write_checkpoint(folder, **changes):
    """Unlike the default model, it has biases, a scaled input and 80 mel bins."""
    random, tensors = np.random.default_rng(0), {}

    def add(name, *shape, mean=0.0):
        fan_in = np.prod(shape[1:]) if shape[1:] else 25
        tensors[name] = random.normal(mean, fan_in**-0.5, shape).astype(np.float32)

    def layer(name, *shape):
        add(f"{name}.weight", *shape, mean=float(len(shape) == 1))
        add(f"{name}.bias", shape[0])

    for at in (0, 2, 5):
        layer(f"encoder.subsampling.layers.{at}", CHANNELS, 1, 3, 3)
    for at in (3, 6):
        layer(f"encoder.subsampling.layers.{at}", CHANNELS, CHANNELS, 1, 1)
    layer("encoder.subsampling.linear", WIDTH, CHANNELS * BINS // 8)
    for at in (f"encoder.layers.{each}" for each in range(LAYERS)):
        for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
            layer(f"{at}.norm_{name}", WIDTH)
        for name in ("feed_forward1", "feed_forward2"):
            layer(f"{at}.{name}.linear1", 2 * WIDTH, WIDTH)
            layer(f"{at}.{name}.linear2", WIDTH, 2 * WIDTH)
        for name in "qkvo":
            layer(f"{at}.self_attn.{name}_proj", WIDTH, WIDTH)
        add(f"{at}.self_attn.relative_k_proj.weight", WIDTH, WIDTH)
        for name in "uv":
            add(f"{at}.self_attn.bias_{name}", HEADS, WIDTH // HEADS)
        layer(f"{at}.conv.pointwise_conv1", 2 * WIDTH, WIDTH, 1)
        layer(f"{at}.conv.depthwise_conv", WIDTH, 1, 9)
        layer(f"{at}.conv.norm", WIDTH)
        add(f"{at}.conv.norm.running_mean", WIDTH)
        add(f"{at}.conv.norm.running_var", WIDTH, mean=2)
        layer(f"{at}.conv.pointwise_conv2", WIDTH, WIDTH, 1)
    layer("encoder_projector", DECODER, WIDTH)
    add("decoder.embedding.weight", len(PIECES) + 1, DECODER)
    for name in ("ih_l0", "hh_l0", "ih_l1", "hh_l1"):
        add(f"decoder.lstm.weight_{name}", 4 * DECODER, DECODER)
        add(f"decoder.lstm.bias_{name}", 4 * DECODER)
    layer("decoder.decoder_projector", DECODER, DECODER)
    layer("joint.head", len(PIECES) + 1 + 5, DECODER)

    encoder = {
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "num_mel_bins": BINS,
        "hidden_act": "silu",
        "scale_input": True,
        "subsampling_conv_channels": CHANNELS,
        "subsampling_conv_kernel_size": 3,
        "subsampling_conv_stride": 2,
        "subsampling_factor": 8,
    }
    config = {
        "model_type": "parakeet_tdt",
        "encoder_config": encoder,
        "vocab_size": len(PIECES) + 1,
        "blank_token_id": len(PIECES),
        "decoder_hidden_size": DECODER,
        "num_decoder_layers": 2,
        "durations": [0, 1, 2, 3, 4],
        "max_symbols_per_step": 10,
    }
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | changes))
    vocabulary = {piece: at for at, piece in enumerate(PIECES)}
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    return folder


def make_stuck(folder):
    """Make the checkpoint's decoder never give a blank or move on."""
    tensors = load_file(folder / "model.safetensors")
    tensors["joint.head.bias"][len(PIECES) : len(PIECES) + 2] = -30, 30
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
