"""The table of model families, and the choice of one for a model."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speechgate.core.errors import StartupError
from speechgate.engines.family import ModelSettings
from speechgate.engines.tables import with_known_names

FAMILIES = [
    # The task, the value of `engine`, and the class, which is imported only if the task is used.
    ("stt", "parakeet", "stt.parakeet.family:ParakeetSettings"),
    ("stt", "whisper", "stt.whisper.family:WhisperSettings"),
    ("speakers", "wespeaker", "speakers.family:SpeakerSettings"),
    ("tts", "gpt-sovits", "tts.sovits.family:SovitsSettings"),
    ("tts", "kokoro", "tts.kokoro.family:KokoroSettings"),
    ("tts", "coqui", "tts.coqui.family:CoquiSettings"),
    ("tts", "piper", "tts.piper.family:PiperSettings"),
    ("embedding", "embedder", "retrieval.family:EmbedderSettings"),
    ("rerank", "cross-encoder", "retrieval.family:CrossEncoderSettings"),
    ("speech_tokens", "cosyvoice", "speech_tokens.cosyvoice.family:CosyVoiceSettings"),
    ("turn_model", "smart-turn", "turns.smart_turn:SmartTurnSettings"),
]
"""A model is of the first family that recognizes it, or failing that of its task's last."""


def families(task: str, engine: object = None) -> dict[str, type[ModelSettings]]:
    """The task's families by name, or only the one that `engine` names."""
    rows = {name: path for of, name, path in FAMILIES if of == task}
    if engine is not None:
        if (name := str(engine).strip().lower()) not in rows:
            raise ValueError(f"for engine, use one of {', '.join(rows)}")
        rows = {name: rows[name]}
    return {name: pkgutil.resolve_name(f"{__package__}.{path}") for name, path in rows.items()}


def likely_settings(task: str, table: Mapping[str, Any]) -> ModelSettings:
    """The table as the family with most of its settings reads it, since to recognize a model may
    take a download. Raises `ValueError` for a bad table.
    """
    known = {name: None for family in families(task).values() for name in family.model_fields}
    table = with_known_names(table, known)
    candidates = reversed(families(task, table.get("engine")).values())
    family = max(candidates, key=lambda each: len(table.keys() & each.model_fields))
    return family.model_validate({name: table[name] for name in table.keys() & family.model_fields})


def settings_for(task: str, table: Mapping[str, Any], folder: Path | None) -> ModelSettings:
    """The table as its family's settings. Relative paths are looked up in `folder` first."""
    *others, last = families(task, table.get("engine")).items()
    engine, family = next(((name, each) for name, each in others if each.recognizes(table)), last)
    for setting in sorted(table.keys() - family.model_fields):
        owners = [name for name, each in families(task).items() if setting in each.model_fields]
        raise StartupError(
            f"the {engine} engine has no setting {setting!r}, "
            f"which belongs in the table of a {' or '.join(owners)} model"
        )
    return family.model_validate(table, context=folder)
