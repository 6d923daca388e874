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
_TASKS = ("stt", "speakers", "tts", "embedding", "rerank", "speech_tokens")


def load_settings(flags: Mapping[str, str], environment: Mapping[str, str]) -> Settings:
    """Merge and validate the settings.

    `flags` holds only the flags that were given. An empty variable counts as unset.
    """
    given: dict[str, tuple[Any, str]] = {}  # each setting's value, and where it came from
    path = flags.get("config") or environment.get(f"{PREFIX}CONFIG")
    if path:
        given |= {
            name: (value, f"{name} in {path}") for name, value in _read_config(Path(path)).items()
        }
    for name in Settings.model_fields:
        variable = PREFIX + name.upper()
        if value := environment.get(variable, "").strip():
            given[name] = value, variable
        if name in flags:
            given[name] = flags[name], "--" + name.replace("_", "-")
    try:
        values = {name: value for name, (value, _) in given.items()}
        folder = Path(path).expanduser().parent if path else None
        settings = Settings.model_validate(values, context=folder)
    except ValidationError as error:
        problem = error.errors()[0]
        setting, *inner = problem["loc"] or [""]
        source = given[str(setting)][1] if setting else path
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
    known = [name.upper() for name in (*Settings.model_fields, "config")]
    for name in (each.removeprefix(PREFIX) for each in environment if each.startswith(PREFIX)):
        if name not in known and (close := difflib.get_close_matches(name.upper(), known, 1, 0.8)):
            yield f"{PREFIX}{name} is no setting and is ignored; did you mean {PREFIX}{close[0]}?"


def _read_config(path: Path) -> dict[str, Any]:
    path = path.expanduser()
    try:
        table = _canonical_names(tomllib.loads(read_text(path)), path)
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{path} is not valid TOML: {error}") from None
    check_tables(table, path)
    for name in table.keys() & _TASKS:
        table[name] = [_resolve_model(path, entry) for entry in model_tables(table[name])]
    for name in table.keys() & {"api_key_file", "tls_cert", "tls_key", "spool_folder"}:
        if isinstance(table[name], str) and table[name].strip():
            table[name] = str(path.parent / Path(table[name].strip()).expanduser())
    return table


def _canonical_names(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """`api-key` and `api_key` are one setting, so two values for it would lose one."""
    merged: dict[str, Any] = {}
    for name, value in table.items():
        if canonical(name) in merged and merged[canonical(name)] != value:
            raise StartupError(f"{path} sets {canonical(name)} twice, spelt in two ways. Keep one.")
        merged[canonical(name)] = value
    return merged


def _resolve_model(config: Path, entry: Any) -> Any:
    """Look for a table's model in the config file's folder. What was written stays as an alias."""
    if not isinstance(entry, dict):
        return entry
    entry = _canonical_names(entry, config)
    model, aliases = entry.get("model"), entry.get("aliases", [])
    found = isinstance(model, str) and model and (path := config.parent / model).exists()
    if found and str(path) != model and isinstance(aliases, list):
        entry |= {"model": str(path), "aliases": [*aliases, model]}
    return entry
