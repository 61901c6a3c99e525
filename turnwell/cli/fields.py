"""Reads changes that are typed as FIELD=VALUE, where dots lead into mappings."""

import re
from collections.abc import Iterable
from typing import Any

import click

from turnwell.errors import Invalid

_LISTS = "data", "pool", "credentials", "share", "outputs"
_REPLACES = {"command": "script", "script": "command"}
_WITH_DOTTED_KEYS = "env", "selector", "labels", "annotations"


def workload_with(document: dict[str, Any], changes: Iterable[str]) -> dict[str, Any]:
    for change in changes:
        path, equals, value = change.partition("=")
        # A variable's name can hold dots.
        *parents, name = path.split(".", 1 if path.lower().startswith("env.") else 2)
        place, in_env = document, False
        for parent in parents:
            key = _key_in(place, parent)
            if isinstance(place.get(key), str) and parent.lower() == "resources":
                place[key] = {"preset": place[key]}
            place[key] = place.get(key) or {}
            if not isinstance(place := place[key], dict):
                raise click.BadParameter(f"{parent} has no fields, so {path} cannot be set.", param_hint="--set")
            in_env = parent.lower() == "env"
        key = name if in_env else _key_in(place, name)
        if not parents and value == "null" and key.endswith(("_limit", "_timeout", "_period")):
            place[key] = None
        elif not equals and key in place:
            del place[key]
        else:
            if value and not in_env and key.lower() in _REPLACES:
                place.pop(_key_in(place, _REPLACES[key.lower()]), None)
            is_list = not parents and name.lower() in _LISTS
            place[key] = None if not equals else _as_list(value) if is_list else value
    return document


def _as_list(text: str) -> list[str]:
    """Brackets around the whole list are dropped. Others stay, since a glob can have them."""
    text = text.strip()
    if re.fullmatch(r"\[[^][]*\]", text):
        text = text[1:-1]
    return text.replace(",", " ").split()


def _key_in(mapping: dict[str, Any], name: str) -> str:
    return next((key for key in mapping if key.strip().lower() == name.lower()), name.lower())


def as_mapping(changes: Iterable[str], *, typed: bool = False, hint: str = "FIELD=VALUE") -> dict[str, Any]:
    """A value is YAML, and `null` takes the field away. With `typed`, numbers are numbers."""
    from turnwell.documents import read_document

    top: dict[str, Any] = {}
    for change in changes:
        path, equals, text = change.partition("=")
        if not (equals or typed):
            raise click.BadParameter(f"{path!r} has no value. To clear it, write {path}=null.", param_hint=hint)
        parts = path.split(".")
        last = next((at + 1 for at, part in enumerate(parts[:-1]) if part.lower() in _WITH_DOTTED_KEYS), None)
        *parents, name = parts if typed or not last else [*parts[:last], ".".join(parts[last:])]
        if not typed:  # a field matches in any letter case, and so would be given twice
            *parents, name = [part if index else part.lower() for index, part in enumerate([*parents, name])]
        place = top
        for parent in parents:
            if not isinstance(place := place.setdefault(parent, {}), dict):
                raise click.BadParameter(f"{parent} is set twice.", param_hint=hint)
        is_yaml = text.lstrip().startswith(("{", "[", '"', "'")) or text.strip() == "null"
        is_yaml = is_yaml or not (text.strip() or (last and not typed))  # a variable can be empty
        is_yaml = is_yaml or (typed and not re.search(r"[\s:#]", text.strip()))
        try:
            place[name] = read_document(f"value: {text}".encode(), typed=typed)["value"] if is_yaml else text
        except Invalid as invalid:
            raise click.BadParameter(f"{path}: {invalid.detail.partition(': ')[2]}", param_hint=hint) from None
    return top


def merged(present: Any, changes: Any) -> Any:
    """A mapping with some of its keys changed, and those that are None taken away."""
    if not isinstance(changes, dict):
        return changes
    present = present if isinstance(present, dict) else {}
    both = present | {key: merged(present.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in both.items() if value is not None}
