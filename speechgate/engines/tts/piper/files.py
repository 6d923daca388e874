"""Finds Piper's voices, and gets them onto the disk."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from speechgate.core.errors import StartupError
from speechgate.engines.weights.hub import fetch, is_cached, require_available

log = logging.getLogger(__name__)

REPOSITORY = "rhasspy/piper-voices"
LJSPEECH, BRYCE, JOHN = (f"en_US-{name}-medium" for name in ("ljspeech", "bryce", "john"))

_VOICE_NAME = re.compile(r"[a-z]{2,3}_[A-Z]{2}-\w+-(x_low|low|medium|high)")


def default_voices() -> list[str]:
    """One that is not cached and cannot be downloaded is left out, as long as another is cached."""
    files = {v: f"en/{v.replace('-', '/')}/{v}.onnx" for v in (LJSPEECH, BRYCE, JOHN)}
    cached = [voice for voice, file in files.items() if is_cached(REPOSITORY, file)]
    if cached and (missing := [voice for voice in files if voice not in cached]):
        try:
            require_available(REPOSITORY, files[missing[0]])
            fetch_voices(REPOSITORY, list(files))
        except StartupError as error:
            log.warning("Serving without the voice %s: %s.", " or ".join(missing), error)
            return cached
    return list(files)


def fetch_voices(model: str, names: Sequence[str]) -> dict[str, Path]:
    """Each voice's .onnx file. With no names: the default voices, or all that `model` holds."""
    if (file := Path(model).expanduser()).is_file():
        return {file.stem: file}
    if _VOICE_NAME.fullmatch(model) and not file.exists():
        model, names = REPOSITORY, [model]
    names = names or (default_voices() if model == REPOSITORY else ())

    def found(folder: Path) -> dict[str, Path]:
        files = sorted(folder.rglob("*.onnx"))
        return {file.stem: file for file in files if Path(f"{file}.json").is_file()}

    def complete(folder: Path) -> bool:
        voices = found(folder)
        return bool(voices) and all(name in voices for name in names)

    patterns = [f"*{name}.onnx{end}" for name in names or [""] for end in ("", ".json")]
    voices = found(fetch(model, patterns, complete))
    if missing := [name for name in names if name not in voices]:
        raise StartupError(f"it has no voice named {', '.join(missing)}")
    if not voices:
        raise StartupError("it has no Piper voice: a NAME.onnx file with NAME.onnx.json beside it")
    return {name: voices[name] for name in names or voices}
