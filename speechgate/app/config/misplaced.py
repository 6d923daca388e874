"""Finds settings that were typed below a table's header, where TOML makes them the table's own.

Most tables refuse a name that they do not know. These checks cover the tables that take any name,
where a misplaced `api_key` would leave the server open.
"""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speechgate.app.config.settings import Settings
from speechgate.core.errors import StartupError
from speechgate.engines.tables import canonical

log = logging.getLogger(__name__)

_OPEN_TABLES = ("pronunciations", "replacements", "voice_aliases")
_WORDS = re.compile(r"(?!(none|auto|cpu|cuda|localhost)$)(?:[^\W\d_]|[ ,'’-])+", re.I)


def check_tables(config: Mapping[str, Any], path: Path) -> None:
    for table in _OPEN_TABLES:
        entries = config.get(table)
        for name, value in entries.items() if isinstance(entries, dict) else ():
            if canonical(name) not in Settings.model_fields:
                continue
            if canonical(name) == "keys" and isinstance(value, str):
                continue  # the setting is a list of tables
            # Names such as "host" and "TTS" are also words that someone may want to respell.
            is_word = name.isalpha() and isinstance(value, str)
            if not (is_word and (_WORDS.fullmatch(value) or not name.islower())):
                raise StartupError(
                    f"In {path}, the setting {name} is below [{table}], which makes it an entry of "
                    "that table. Move it above the first table. If it is meant as an entry, give "
                    f"the table in SPEECHGATE_{table.upper()} instead."
                )
            if name.islower():
                log.warning("In %s, %s is an entry of [%s], and not the setting", path, name, table)


def warn_of_chat_key(settings: Settings) -> None:
    """A [[chat]] table has an `api_key` of its own, so one typed below it may be either."""
    has_own_key = settings.api_key or settings.api_keys or settings.api_key_file or settings.keys
    if not has_own_key and any(each.api_key for each in settings.chat):
        log.warning(
            "The api_key in a [[chat]] table is sent to that LLM server, and this server needs no "
            "key. To require one, put api_key above the first table"
        )
