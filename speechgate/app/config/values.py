"""The kinds of value that settings have. Each is read whole or refused, never in part."""

import json
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    SecretStr,
    ValidationInfo,
)

from speechgate.core.requests.keys import ANONYMOUS, UNNAMED, digest_of
from speechgate.engines.registry import likely_settings
from speechgate.engines.tables import Name, canonical


def _whole_size(value: Any) -> Any:
    """pydantic reads only the start of a size, so "1,5 GB" would be 1 byte."""
    whole = r"\s*(\+?\d+(_\d+)*|\d+\.0+|\d*\.?\d+\s*[A-Za-z]+)\s*"
    fraction = isinstance(value, float) and not value.is_integer()
    if fraction or (isinstance(value, str) and not re.fullmatch(whole, value)):
        raise ValueError('write whole bytes, or a number and a unit with no comma, as in "1.5 GB"')
    return value


def model_tables(value: Any, field: str = "model") -> Any:
    """Normalize a name, a table, or a list of either to a list of tables.

    The value "none" gives an empty list, which turns the task off.
    """
    if isinstance(value, str) and value.strip().lower() == "none":
        return []
    entries = value if isinstance(value, list) else [value]
    return [{field: entry} if isinstance(entry, str) else entry for entry in entries]


def _model_table(table: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    likely_settings(str(info.field_name), table)
    table = {canonical(name): value for name, value in table.items()}
    return table | {"model": table["model"].strip()}


def from_json(value: Any) -> Any:
    """Parse a string as JSON, which is how an environment variable holds a table."""
    return json.loads(value) if isinstance(value, str) else value


def header_safe(key: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", key.get_secret_value()):
        raise ValueError("a key is one or more printable ASCII characters, with no spaces")
    return key


def _key_hash(given: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text := given.get_secret_value().strip()):
        raise ValueError("write the 64 hex digits that `printf %s KEY | sha256sum` prints")
    if bytes.fromhex(text) in map(digest_of, ("", "\n")):
        raise ValueError("this is the hash of an empty key")
    return given


def _key_name(name: str) -> str:
    if not (name.isprintable() and len(name) <= 64):
        raise ValueError("a key's name is up to 64 printable characters")
    if name in (ANONYMOUS, UNNAMED):
        raise ValueError(f"{name!r} stands for callers that have no named key; choose another name")
    return name


def parse_list(value: Any) -> Any:
    """Parse a list from an environment variable: a JSON array, or comma-separated items."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else re.findall(r"[^,\s]+", value) or [""]


def _language(tag: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{2,20}([-_][A-Za-z]{2})?", tag):
        raise ValueError("name a language as in de, pt-BR or french")
    return tag


def _origin(origin: str) -> str:
    """Normalize an origin to match a browser's Origin header: lower case, no default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin.lower().rstrip("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
        raise ValueError("an origin is * or a scheme and host, such as https://app.example.com")
    return origin


Key = Annotated[SecretStr, AfterValidator(header_safe)]
Language = Annotated[str, AfterValidator(_language)]
Bytes = Annotated[ByteSize, Field(gt=0), BeforeValidator(_whole_size)]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Model = Annotated[dict[str, Any], AfterValidator(_model_table)]
Models = Annotated[list[_Model], BeforeValidator(model_tables)]
KeyName = Annotated[Name, AfterValidator(_key_name)]
KeyHash = Annotated[SecretStr, AfterValidator(_key_hash)]
Names = Annotated[dict[Name, Name], BeforeValidator(from_json)]
Origin = Annotated[str, AfterValidator(_origin)]
