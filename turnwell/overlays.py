"""Lays changes over the fields of a workload, which come from a file, a template or an earlier workload."""

from typing import Any

# A request can have only one field of each pair, so setting one removes the other.
_PAIRS = {"image": "environment", "command": "script", "array": "each"}
ALTERNATIVES = _PAIRS | {second: first for first, second in _PAIRS.items()}


def lowercase_keys(document: object) -> Any:
    """Field names match in any letter case. A mapping that has a name twice is left as it is, for `Spec` to refuse."""
    if not isinstance(document, dict):
        return document
    lowered = {key.strip().lower(): value for key, value in document.items()}
    return lowered if len(lowered) == len(document) else document


def apply_overlay(base: dict[str, Any], changes: dict[str, Any], *, keep_nulls: bool = False) -> dict[str, Any]:
    """`env`, `each`, `labels`, `resources` and `launcher` change key by key, and other fields whole.

    A preset replaces all sizes, and null removes a field. With `keep_nulls` a null variable or label stays, for a
    result that will itself be used as changes.
    """
    changes = lowercase_keys(changes)
    result = {key: value for key, value in lowercase_keys(base).items() if not changes.get(ALTERNATIVES.get(key, ""))}
    for key, value in changes.items():
        current = result.get(key)
        if key == "resources" and isinstance(current, str):
            current = {"preset": current}
        if key == "labels":
            current = lowercase_keys(current)
            value = lowercase_keys(value)
        if isinstance(value, dict) and key in ("env", "each", "labels"):
            variables = current | value if isinstance(current, dict) else value
            value = {name: text for name, text in variables.items() if text is not None or keep_nulls}
        elif isinstance(value, dict) and isinstance(current, dict) and not lowercase_keys(value).get("preset"):
            if key == "resources":
                current = _without_contradicted_gpus(lowercase_keys(current), lowercase_keys(value))
            value = apply_overlay(current, value, keep_nulls=keep_nulls)
        result[key] = value
    return result


def _without_contradicted_gpus(resources: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """0 GPUs and GPU memory rule each other out, so the one that is changed replaces the other."""
    if str(changes.get("gpus")) == "0":
        return {name: size for name, size in resources.items() if name != "gpu_memory"}
    if changes.get("gpu_memory") and str(resources.get("gpus")) == "0":
        return {name: size for name, size in resources.items() if name != "gpus"}
    return resources
