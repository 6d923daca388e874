"""Reads the settings. A flag overrides the environment, which overrides the config file.

pydantic-settings is not used because its validation errors do not say which flag, variable or file
a bad value came from.
"""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from speechgate.app.config.files import read_text
from speechgate.app.config.misplaced import check_tables, warn_of_chat_key
from speechgate.app.config.settings import Settings
from speechgate.app.config.values import model_tables
from speechgate.core.errors import StartupError
from speechgate.engines.tables import canonical

PREFIX = "SPEECHGATE_"
MODEL_KEYS = ("stt", "speakers", "tts", "embedding", "rerank", "speech_tokens")


def load_settings(flags: Mapping[str, str], environment: Mapping[str, str]) -> Settings:
    """Merge and validate the settings.

    `flags` holds only the flags that were given. An empty variable counts as unset.
    """
    given: dict[str, tuple[Any, str]] = {}  # each key's value, and where it came from
    path = flags.get("config") or environment.get(f"{PREFIX}CONFIG")
    if path:
        given |= {
            key: (value, f"{key} in {path}") for key, value in _read_config(Path(path)).items()
        }
    for key in Settings.model_fields:
        variable = PREFIX + key.upper()
        if value := environment.get(variable, "").strip():
            given[key] = value, variable
        if key in flags:
            given[key] = flags[key], "--" + key.replace("_", "-")
    try:
        values = {key: value for key, (value, _) in given.items()}
        folder = Path(path).expanduser().parent if path else None
        settings = Settings.model_validate(values, context=folder)
    except ValidationError as error:
        problem = error.errors()[0]
        name, *inner = problem["loc"] or [""]
        source = given[str(name)][1] if name else path
        where = "".join(f", {f'entry {p + 1}' if isinstance(p, int) else p}" for p in inner)
        reason = problem["msg"].removeprefix("Value error, ")
        raise StartupError(f"Bad setting ({source}{where}): {reason}") from None
    warn_of_chat_key(settings)
    return settings


def misspelt_variables(environment: Mapping[str, str]) -> Iterator[str]:
    """Yield a warning for each SPEECHGATE_ variable that looks like a misspelt setting.

    These are not errors, because Kubernetes sets variables with this prefix for a service that is
    named speechgate.
    """
    known = [key.upper() for key in (*Settings.model_fields, "config")]
    for name in (each.removeprefix(PREFIX) for each in environment if each.startswith(PREFIX)):
        if name not in known and (close := difflib.get_close_matches(name.upper(), known, 1, 0.8)):
            yield f"{PREFIX}{name} is no setting and is ignored; did you mean {PREFIX}{close[0]}?"


def _read_config(path: Path) -> dict[str, Any]:
    path = path.expanduser()
    try:
        table = _canonical_keys(tomllib.loads(read_text(path)), path)
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{path} is not valid TOML: {error}") from None
    check_tables(table, path)
    for key in table.keys() & MODEL_KEYS:
        table[key] = [_resolve_model(path, entry) for entry in model_tables(table[key])]
    for key in table.keys() & {"api_key_file", "tls_cert", "tls_key", "spool_folder"}:
        if isinstance(table[key], str) and table[key].strip():
            table[key] = str(path.parent / Path(table[key].strip()).expanduser())
    return table


def _canonical_keys(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """`api-key` and `api_key` are one setting, so two values for it would lose one."""
    merged: dict[str, Any] = {}
    for key, value in table.items():
        if (
            merged.setdefault(canonical(key), value) is not value
            and merged[canonical(key)] != value
        ):
            raise StartupError(f"{path} sets {canonical(key)} twice, spelt in two ways. Keep one.")
    return merged


def _resolve_model(config: Path, entry: Any) -> Any:
    """Look for a table's model in the config file's folder. What was written stays as an alias."""
    if not isinstance(entry, dict):
        return entry
    entry = _canonical_keys(entry, config)
    model, aliases = entry.get("model"), entry.get("aliases", [])
    found = isinstance(model, str) and model and (path := config.parent / model).exists()
    if found and str(path) != model and isinstance(aliases, list):
        entry |= {"model": str(path), "aliases": [*aliases, model]}
    return entry
