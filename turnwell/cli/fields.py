"""Parses the changes that are typed as FIELD=VALUE, where dots in FIELD lead into mappings."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import click

from turnwell.cli.workload_flags import LIST_FIELDS
from turnwell.errors import Invalid
from turnwell.overlays import ALTERNATIVES

_MAPPINGS_WITH_DOTTED_KEYS = "env", "selector", "labels", "label_values", "pod_labels", "annotations"
_DURATION_SUFFIXES = "_limit", "_timeout", "_period"
# Setting one of these removes the others from the file, since they would be refused beside it or would override it.
_REPLACED_BY = {field: [other] for field, other in ALTERNATIVES.items()} | {
    "preset": ["gpus", "gpu_memory", "cpu", "memory", "disk"]
}


class _Change(NamedTuple):
    typed_path: str
    path: list[str]
    value: str | None  # None where the change has no `=`.

    @property
    def is_variable(self) -> bool:
        """A variable's name keeps its letter case, and so does that of a list in `each`."""
        return self.path[-2:-1] in (["env"], ["each"])


def apply_workload_changes(document: dict[str, Any], arguments: Iterable[str]) -> dict[str, Any]:
    """Applies the arguments of `--set` to a workload file, in place. Values stay text, which the portal parses."""
    changes = [_parse_workload_change(argument) for argument in arguments]
    _refuse_repeats(changes)
    for change in changes:
        _remove_replaced_fields(document, change)
    for change in changes:
        mapping = _parent_mapping(document, change)
        name = change.path[-1]
        key = name if change.is_variable else _spelling_in(mapping, name)
        is_top_level = len(change.path) == 1
        if change.value is None and key in mapping:
            del mapping[key]
        elif change.value is None:
            mapping[key] = None  # This removes the field from a template, or from the workload that is run again.
        elif is_top_level and change.value == "null" and name.endswith(_DURATION_SUFFIXES):
            mapping[key] = None
        elif change.path[:-1] == ["each"]:
            mapping[key] = _split_values(change.value)
        elif is_top_level and name == "pip" and change.value.lstrip().startswith("["):
            mapping[key] = _parse_value(change, typed=False, hint="--set")  # A requirement can hold commas.
        elif is_top_level and name in LIST_FIELDS:
            mapping[key] = _split_list(change.value)
        else:
            mapping[key] = change.value
    return document


def parse_label_options(arguments: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise click.BadParameter(f"{argument!r} has no value. Write KEY=VALUE.", param_hint="--label")
        if labels.setdefault(key.strip().lower(), value) != value:
            raise click.BadParameter(f"{key} is given twice. Give it once.", param_hint="--label")
    return labels


def _parse_workload_change(argument: str) -> _Change:
    """The path is lowercased, except for a variable's name, which can also contain dots."""
    typed_path, equals, value = argument.partition("=")
    max_splits = 1 if typed_path.lower().startswith(("env.", "labels.")) else 2
    *parents, name = typed_path.split(".", max_splits)
    parents = [parent.lower() for parent in parents]
    if parents[-1:] not in (["env"], ["each"]):
        name = name.lower()
    return _Change(typed_path, [*parents, name], value if equals else None)


def _parent_mapping(document: dict[str, Any], change: _Change) -> dict[str, Any]:
    """The mapping that holds the changed field. It is created if need be."""
    mapping = document
    for parent in change.path[:-1]:
        key = _spelling_in(mapping, parent)
        if parent == "resources" and isinstance(mapping.get(key), str):
            mapping[key] = {"preset": mapping[key]}
        mapping[key] = mapping.get(key) or {}
        mapping = mapping[key]
        if not isinstance(mapping, dict):
            message = f"{parent} has no fields, so {change.typed_path} cannot be set."
            raise click.BadParameter(message, param_hint="--set")
    return mapping


def _remove_replaced_fields(document: dict[str, Any], change: _Change) -> None:
    if change.path[0] == "each" and change.value:
        document.pop(_spelling_in(document, "array"), None)
    replaced = _REPLACED_BY.get(change.path[-1])
    if replaced and change.value and not change.is_variable and change.path[0] != "labels":
        mapping = _parent_mapping(document, change)
        for name in replaced:
            mapping.pop(_spelling_in(mapping, name), None)


def _refuse_repeats(changes: list[_Change]) -> None:
    """Refuses a change that would undo an earlier one. A mapping may be set first, and then one of its keys."""
    for index, change in enumerate(changes):
        for earlier in changes[:index]:
            is_identical = earlier.path == change.path and earlier.value == change.value
            if earlier.path[: len(change.path)] == change.path and not is_identical:
                advice = "Give it once, as a list: [a,b]." if change.path[-1] in LIST_FIELDS else "Give it once."
                raise click.UsageError(f"{'.'.join(change.path)} is set twice. {advice}")


def _split_list(text: str) -> list[str]:
    """Brackets around the whole list are dropped. Other brackets stay, since a glob can have them."""
    text = text.strip()
    if re.fullmatch(r"\[[^][]*\]", text):
        text = text[1:-1]
    return text.replace(",", " ").split()


def _split_values(text: str) -> list[str]:
    """Only commas separate the values of `each`. Values that hold commas go in quotes, in a list in brackets."""
    if not text.lstrip().startswith("["):
        return [value.strip() for value in text.split(",")]
    return _parse_value(_Change("each", ["each"], text), typed=False, hint="--set")


def _spelling_in(mapping: dict[str, Any], name: str) -> str:
    """The mapping's key that matches `name` in any letter case, or else `name` in lower case."""
    return next((key for key in mapping if key.strip().lower() == name.lower()), name.lower())


def parse_fields(arguments: Iterable[str], *, typed: bool = False, hint: str = "FIELD=VALUE") -> dict[str, Any]:
    """Builds a nested mapping from the arguments. A value can be YAML, and `null` removes the field.

    `typed` is for an experiment's file: numbers are numbers, names keep their case, and a bare FIELD means null.
    """
    root: dict[str, Any] = {}
    changes = []
    for argument in arguments:
        typed_path, equals, text = argument.partition("=")
        if not (equals or typed):
            message = f"{typed_path!r} has no value. To clear it, write {typed_path}=null."
            raise click.BadParameter(message, param_hint=hint)
        path = typed_path.split(".") if typed else _split_field_path(typed_path)
        changes.append(_Change(typed_path, path, text if equals else None))
        mapping = root
        for parent in path[:-1]:
            mapping = mapping.setdefault(parent, {})
            if not isinstance(mapping, dict):
                raise click.BadParameter(f"{parent} is set twice.", param_hint=hint)
        mapping[path[-1]] = _parse_value(changes[-1], typed=typed, hint=hint)
    _refuse_repeats(changes)
    return root


def _split_field_path(typed_path: str) -> list[str]:
    parts = typed_path.split(".")
    parts[0] = parts[0].lower()  # A field matches in any letter case, so two spellings must count as a repeat.
    for index, part in enumerate(parts[:-1]):
        if part.lower() in _MAPPINGS_WITH_DOTTED_KEYS:
            return [*parts[: index + 1], ".".join(parts[index + 1 :])]
    return parts


def _parse_value(change: _Change, *, typed: bool, hint: str) -> Any:
    from turnwell.documents import Malformed, read_document

    text = change.value or ""
    stripped = text.strip()
    if not stripped:
        # An empty value is null, except that a variable or a label can be empty.
        can_be_empty = not typed and any(part.lower() in _MAPPINGS_WITH_DOTTED_KEYS for part in change.path[:-1])
        is_yaml = not can_be_empty
    elif stripped == "null" or stripped.startswith(("{", "[", '"', "'")):
        is_yaml = True
    else:
        is_label = [part.lower() for part in change.path[:-1]] in (["labels"], ["turnwell", "labels"])
        is_yaml = typed and not is_label and not re.search(r"[\s:#]", stripped)
    if not is_yaml:
        return text
    try:
        return read_document(f"value: {text}".encode(), typed=typed)["value"]
    except Invalid as invalid:
        problem = invalid.problem if isinstance(invalid, Malformed) else invalid.detail
        raise click.BadParameter(f"{change.typed_path}: {problem}", param_hint=hint) from None
