"""The labels of workloads: how keys and values are written, for the portal and the client alike.

A key is kept in lower case. A value keeps its case. Both are in Unicode's composed form, so that text which looks the
same is the same.
"""

import unicodedata
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from turnwell.errors import quoted
from turnwell.schema import described_validator, parse_text

MAX_LABELS = 50
MAX_KEY_LENGTH = 63
MAX_VALUE_LENGTH = 200
MAX_ALLOWED_VALUES = 500


def normalize_key(key: str) -> str:
    return normalize_value(key.lower())


def normalize_value(value: str) -> str:
    """Any run of spaces becomes one, since text from a spreadsheet or a web page can have no-break spaces."""
    return " ".join(unicodedata.normalize("NFC", value).split())


def parse_key(typed: object) -> str:
    key = normalize_key(_parse_line(typed, MAX_KEY_LENGTH))
    if not key:
        raise ValueError("A label needs a key, as in grant=NIH-123.")
    if "," in key or "=" in key:
        raise ValueError(f"The key {quoted(key)} has a comma or an =, so no report could name it. Use - or a space.")
    return parse_text(key, MAX_KEY_LENGTH)


def parse_value(typed: object) -> str:
    """Null is the same as empty text: the label is not given."""
    return "" if typed is None else _parse_line(typed, MAX_VALUE_LENGTH)


def format_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def _parse_line(typed: object, limit: int) -> str:
    text = parse_text(typed, limit).strip()
    if any(unicodedata.category(character) == "Cc" for character in text):
        raise ValueError("This must be one line, without control characters.")
    return parse_text(normalize_value(text), limit)


def _refuse_repeated_keys(mapping: object) -> object:
    if isinstance(mapping, dict):
        seen = set()
        for key in (normalize_key(str(typed)) for typed in mapping):
            if key in seen:
                raise ValueError(f"{quoted(key)} is given twice. A label's key is the same in any letter case.")
            seen.add(key)
    return mapping


def _without_empty(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in sorted(mapping.items()) if value}


def _split_text(typed: object) -> object:
    """Keys and values can have spaces, so only commas and line breaks separate them. A list's items stay whole."""
    if not isinstance(typed, str):
        return typed
    return [part for part in typed.replace(",", "\n").splitlines() if part.strip()]


def _as_list(values: object) -> object:
    values = _split_text(values)
    return [] if values is None else values if isinstance(values, list | dict) else [values]


def _distinct(values: list[str]) -> list[str]:
    """The first spelling of each, in the order given."""
    spellings: dict[str, str] = {}
    for value in filter(None, values):
        spellings.setdefault(value.casefold(), value)
    return list(spellings.values())


def _text(parse: Callable[[object], str], limit: int, *other_types: str) -> BeforeValidator:
    return described_validator(parse, type=["string", "integer", "boolean", *other_types], maxLength=limit)


Key = Annotated[str, _text(parse_key, MAX_KEY_LENGTH)]
Value = Annotated[str, _text(parse_value, MAX_VALUE_LENGTH, "null")]
Keys = Annotated[
    list[Key],
    described_validator(_split_text, type=["array", "string"]),
    Field(max_length=MAX_LABELS),
    AfterValidator(_distinct),
]
LabelChanges = Annotated[dict[Key, Value], Field(max_length=MAX_LABELS), BeforeValidator(_refuse_repeated_keys)]
Labels = Annotated[LabelChanges, AfterValidator(_without_empty)]
_Values = Annotated[
    list[Value],
    Field(max_length=MAX_ALLOWED_VALUES),
    described_validator(_as_list, type=["array", "string", "integer", "null"]),
    AfterValidator(_distinct),
]
AllowedValues = Annotated[
    dict[Key, _Values],
    Field(max_length=MAX_LABELS),
    BeforeValidator(_refuse_repeated_keys),
    AfterValidator(_without_empty),
]
