"""Lays the fields of a workload file over another: a file's, a template's or an earlier workload's."""

from typing import Any

# A request can have only one field of each pair, so a change to one takes the other away.
ALTERNATIVES = {"image": "environment", "environment": "image", "command": "script", "script": "command"}


def lowercase_keys(document: object) -> Any:
    """Field names match in any letter case. One that is given twice is left for `Entry.parse` to refuse."""
    if not isinstance(document, dict):
        return document
    lower = {key.strip().lower(): value for key, value in document.items()}
    return lower if len(lower) == len(document) else document


def apply_overlay(base: dict[str, Any], changes: dict[str, Any], *, keep_nulls: bool = False) -> dict[str, Any]:
    """`env`, `resources` and `launcher` change field by field, the rest whole. A preset replaces all sizes.

    Null takes a field away. With `keep_nulls` a null variable stays, for a result that is laid over something in turn.
    """
    changes = lowercase_keys(changes)
    result = {key: value for key, value in lowercase_keys(base).items() if not changes.get(ALTERNATIVES.get(key, ""))}
    for key, value in changes.items():
        before = result.get(key)
        if key == "resources" and isinstance(before, str):
            before = {"preset": before}
        if isinstance(value, dict) and key == "env":
            variables = (before if isinstance(before, dict) else {}) | value
            value = {name: text for name, text in variables.items() if text is not None or keep_nulls}
        elif isinstance(value, dict) and isinstance(before, dict) and not lowercase_keys(value).get("preset"):
            value = apply_overlay(before, value, keep_nulls=keep_nulls)
        result[key] = value
    return result


folded = lowercase_keys  # MOVED

overlaid = apply_overlay  # MOVED
