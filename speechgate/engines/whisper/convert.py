"""Turns a Hugging Face Whisper checkpoint into a CTranslate2 model."""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from speechgate.core.errors import StartupError
from speechgate.engines.checkpoint import Checkpoint, read_json, save_spec


def convert(source: Path, target: Path, storage: str) -> None:
    """Write model.bin with `storage` weights, and the files that go with it, into `target`."""
    from ctranslate2.specs import WhisperSpec

    config = read_json(source / "config.json")
    if config.get("model_type") != "whisper":
        raise StartupError(f"it is a {config.get('model_type')!r} model, not a Whisper model")
    weights = Checkpoint(source, prefix="model.")
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _fill_stack(spec.encoder, weights, "encoder")
    _fill_stack(spec.decoder, weights, "decoder")
    weights.fill_linear(spec.encoder.conv1, "encoder.conv1")
    weights.fill_linear(spec.encoder.conv2, "encoder.conv2")
    # The output layer is tied to the embeddings, and a checkpoint keeps either name or both.
    names = ["decoder.embed_tokens.weight", "proj_out.weight"]
    tied = [name for name in names if name in weights] or names
    spec.decoder.embeddings.weight = weights[tied[0]]
    spec.decoder.projection.weight = weights[tied[-1]]

    tokenizer = _tokenizer(source)
    spec.register_vocabulary(_vocabulary(tokenizer, config["vocab_size"]))
    generation = read_json(source / "generation_config.json", optional=True)
    _fill_config(spec.config, config | generation, tokenizer)
    save_spec(spec, target, storage)
    tokenizer.save(str(target / "tokenizer.json"))


def _fill_stack(stack: Any, weights: Checkpoint, side: str) -> None:
    stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
    weights.fill_norm(stack.layer_norm, f"{side}.layer_norm")
    for index, layer in enumerate(stack.layer):
        at = f"{side}.layers.{index}"
        own = layer.self_attention
        weights.fill_norm(own.layer_norm, f"{at}.self_attn_layer_norm")
        weights.fill_linear(own.linear[0], *(f"{at}.self_attn.{part}_proj" for part in "qkv"))
        weights.fill_linear(own.linear[1], f"{at}.self_attn.out_proj")
        if side == "decoder":
            cross, name = layer.attention, f"{at}.encoder_attn"
            weights.fill_norm(cross.layer_norm, f"{name}_layer_norm")
            weights.fill_linear(cross.linear[0], f"{name}.q_proj")
            weights.fill_linear(cross.linear[1], f"{name}.k_proj", f"{name}.v_proj")
            weights.fill_linear(cross.linear[2], f"{name}.out_proj")
        weights.fill_norm(layer.ffn.layer_norm, f"{at}.final_layer_norm")
        weights.fill_linear(layer.ffn.linear_0, f"{at}.fc1")
        weights.fill_linear(layer.ffn.linear_1, f"{at}.fc2")


def _tokenizer(source: Path) -> Tokenizer:
    """The checkpoint's tokenizer. Fine-tunes often ship only the older three-file form."""
    if (source / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(source / "tokenizer.json"))
    vocab, merges, added = (source / n for n in ("vocab.json", "merges.txt", "added_tokens.json"))
    if not (vocab.is_file() and merges.is_file() and added.is_file()):
        raise StartupError(
            f"there is no tokenizer in {source}; copy tokenizer.json from the original model"
        )
    tokenizer = Tokenizer(models.BPE.from_file(str(vocab), str(merges)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    ids = read_json(added)
    tokenizer.add_special_tokens([AddedToken(token) for token in sorted(ids, key=ids.get)])
    return tokenizer


def _vocabulary(tokenizer: Tokenizer, size: int) -> list[str]:
    """Every token by id. Older tokenizers leave out the timestamps, which come last."""
    tokens = {index: token for token, index in tokenizer.get_vocab().items()}
    first_time = tokenizer.token_to_id("<|notimestamps|>") + 1
    return [tokens.get(index, f"<|{(index - first_time) / 50:.2f}|>") for index in range(size)]


def _fill_config(target: Any, config: dict[str, Any], tokenizer: Tokenizer) -> None:
    token = tokenizer.token_to_id
    layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
    upper_heads = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
    target.lang_ids = list(range(token("<|startoftranscript|>") + 1, token("<|translate|>")))
    target.suppress_ids = config.get("suppress_tokens") or []
    target.suppress_ids_begin = [token("Ġ"), token("<|endoftext|>")]  # a blank, or nothing at all
    target.alignment_heads = config.get("alignment_heads") or upper_heads
