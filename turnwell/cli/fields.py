"""Reads changes that are typed as FIELD=VALUE, where dots lead into mappings."""

import re
from collections.abc import Iterable
from typing import Any

import click

from turnwell.errors import Invalid
from turnwell.overlays import ALTERNATIVES

_LISTS = "data", "pool", "credentials", "share", "outputs"
_WITH_DOTTED_KEYS = "env", "selector", "labels", "annotations"
# Setting one of these takes the others out of the file, since they would be refused beside it or would override it.
_REPLACES = {field: [other] for field, other in ALTERNATIVES.items()} | {"preset": ["gpus", "cpu", "memory"]}


def workload_with(document: dict[str, Any], changes: Iterable[str]) -> dict[str, Any]:
    settings = [(_parts_of(change.partition("=")[0]), change) for change in changes]
    _refuse_repeats(settings)
    for parts, change in settings:
        _make_way(document, parts, change)
    for (*parents, name), change in settings:
        _, equals, value = change.partition("=")
        place = _mapping_at(document, parents, change)
        key = name if parents[-1:] == ["env"] else _key_in(place, name)
        if not parents and value == "null" and name.endswith(("_limit", "_timeout", "_period")):
            place[key] = None
        elif not equals and key in place:
            del place[key]
        elif not equals:
            place[key] = None
        elif not parents and name in _LISTS:
            place[key] = _as_list(value)
        else:
            place[key] = value
    return document


def _parts_of(path: str) -> list[str]:
    """In lower case, but for a variable's name, which can also hold dots."""
    *parents, name = path.split(".", 1 if path.lower().startswith("env.") else 2)
    parents = [parent.lower() for parent in parents]
    return [*parents, name if parents[-1:] == ["env"] else name.lower()]


def _mapping_at(document: dict[str, Any], parents: list[str], change: str) -> dict[str, Any]:
    place = document
    for parent in parents:
        key = _key_in(place, parent)
        if isinstance(place.get(key), str) and parent == "resources":
            place[key] = {"preset": place[key]}
        place[key] = place.get(key) or {}
        place = place[key]
        if not isinstance(place, dict):
            path = change.partition("=")[0]
            raise click.BadParameter(f"{parent} has no fields, so {path} cannot be set.", param_hint="--set")
    return place


def _make_way(document: dict[str, Any], parts: list[str], change: str) -> None:
    *parents, name = parts
    if name in _REPLACES and parents[-1:] != ["env"] and change.partition("=")[2]:
        place = _mapping_at(document, parents, change)
        for replaced in _REPLACES[name]:
            place.pop(_key_in(place, replaced), None)


def _refuse_repeats(settings: list[tuple[list[str], str]]) -> None:
    """A field can be set and then changed inside. Setting it again, or after that, would undo the earlier setting."""
    for index, (parts, change) in enumerate(settings):
        for earlier_parts, earlier in settings[:index]:
            is_same = earlier_parts == parts and earlier.partition("=")[1:] == change.partition("=")[1:]
            if earlier_parts[: len(parts)] == parts and not is_same:
                advice = "Give it once, as a list: [a,b]." if parts[-1] in _LISTS else "Give it once."
                raise click.UsageError(f"{'.'.join(parts)} is set twice. {advice}")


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
    from turnwell.documents import Malformed, read_document

    top: dict[str, Any] = {}
    settings: list[tuple[list[str], str]] = []
    for change in changes:
        path, equals, text = change.partition("=")
        if not (equals or typed):
            raise click.BadParameter(f"{path!r} has no value. To clear it, write {path}=null.", param_hint=hint)
        parts = path.split(".")
        last = next((at + 1 for at, part in enumerate(parts[:-1]) if part.lower() in _WITH_DOTTED_KEYS), None)
        *parents, name = parts if typed or not last else [*parts[:last], ".".join(parts[last:])]
        if not typed:  # a field matches in any letter case, and so would be given twice
            *parents, name = [part if index else part.lower() for index, part in enumerate([*parents, name])]
        settings.append(([*parents, name], change))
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
            problem = invalid.problem if isinstance(invalid, Malformed) else invalid.detail
            raise click.BadParameter(f"{path}: {problem}", param_hint=hint) from None
    _refuse_repeats(settings)
    return top


def merged(present: Any, changes: Any) -> Any:
    """A mapping with some of its keys changed, and those that are None taken away."""
    if not isinstance(changes, dict):
        return changes
    present = present if isinstance(present, dict) else {}
    both = present | {key: merged(present.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in both.items() if value is not None}
