"""Coqui's settings and files."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from speechgate.core.errors import StartupError
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.torch_device import import_extra
from speechgate.engines.tables import LocalPath, Name
from speechgate.engines.tts.coqui.engine import CATALOGUE, Coqui
from speechgate.engines.tts.shared.references import Reference
from speechgate.engines.weights.checkpoint import read_json


class LocalReference(Reference):
    audio: LocalPath


class CoquiSettings(ModelSettings):
    vocoder: LocalPath | None = None
    language: Name | None = None
    references: dict[Name, LocalReference] = {}

    @classmethod
    def recognizes(cls, table: Mapping[str, Any]) -> bool:
        path = Path(model := table["model"]).expanduser()
        config = read_json(path / "config.json", optional=True)
        return model.startswith(CATALOGUE) or path.suffix == ".pth" or "model" in config

    def prepare(self, device: Device) -> Load:
        clips = {name: Path(each.audio).expanduser() for name, each in self.references.items()}
        paths = fetch_files(self.model, self.vocoder)
        return partial(Coqui, self.model, paths, self.language, clips, device)

    def paths(self) -> Sequence[str | None]:
        return [self.model, self.vocoder, *(each.audio for each in self.references.values())]


def fetch_files(model: str, vocoder: str | None) -> dict[str, str]:
    """Download the model if necessary, and return the path arguments for `TTS.api.TTS`."""
    api = import_extra("TTS.api", "coqui")
    logging.getLogger("TTS").setLevel(logging.ERROR)  # its warnings repeat the caller's text
    manager = api.ModelManager(progress_bar=True)
    manager.ask_tos = _refuse_terms
    weights, config, entry = _locate(manager, model, CATALOGUE)
    paths = {"model_path": str(weights), "config_path": str(config)}
    if vocoder := vocoder or entry.get("default_vocoder"):
        weights, config, _ = _locate(manager, vocoder, "vocoder_models/")
        paths |= {"vocoder_path": str(weights), "vocoder_config_path": str(config)}
    return paths


def _refuse_terms(folder: Path) -> bool:
    """Replaces Coqui's licence prompt on standard input, since only the operator may accept it."""
    folder.rmdir()
    raise StartupError(
        "its licence has terms to accept. Read them, and if you agree, set COQUI_TOS_AGREED=1"
    )


def _locate(manager: Any, name: str, catalogue: str) -> Any:
    """The checkpoint, its config, and its entry in the catalogue, which a local one lacks."""
    if Path(name).exists() or not name.startswith(catalogue):
        return *_local(name), {}
    if name not in manager.list_models() and "/fairseq/" not in name:
        raise StartupError(f"Coqui's catalogue has no {name}; `tts --list_models` lists it")
    return manager.download_model(name)


def _local(model: str) -> tuple[Path, Path]:
    """The checkpoint, and the config.json beside it. XTTS loads from its folder."""
    path = Path(model).expanduser()
    folder = path if path.is_dir() else path.parent
    if not path.exists() or not (folder / "config.json").is_file():
        raise StartupError(f"{path} is not a checkpoint or a folder, with a config.json beside it")
    if (folder / "vocab.json").is_file():
        return folder, folder / "config.json"
    names = ("model.pth", "model_file.pth", "best_model.pth")
    found = [path] if path.is_file() else [folder / n for n in names if (folder / n).is_file()]
    if not found:
        raise StartupError(f"{folder} has no {' or '.join(names)}; name the checkpoint itself")
    return found[0], folder / "config.json"
