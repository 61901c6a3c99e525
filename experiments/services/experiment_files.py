"""Reads an experiment's file as a document, and takes its secrets out. Its keys may be in any letter case."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from turnwell.documents import SERVER_LIMITS, read_document
from turnwell.errors import Invalid, errors_under
from turnwell.experiments.config import secrets_key
from turnwell.schema import MAX_TEXT

SECRETS_MASK = "********"
# By section. Turnwell ignores these fields, and they can hold credentials.
_NEVER_SAVED = {
    "": ("data_layer", "integrations", "security", "tensorboard_storage"),
    "environment": ("registry_auth", "pod_spec"),
    "checkpoint_storage": ("access_key", "secret_key", "connection_string", "credential"),
}


def parse_document(config: object) -> dict[str, Any]:
    with errors_under("config"):
        if isinstance(config, str):
            config = read_document(config.encode(errors="replace"), typed=True, limits=SERVER_LIMITS)
        if not isinstance(config, dict):
            raise Invalid.at("", "An experiment's file is a mapping, with lines like `entrypoint: python train.py`.")
        if len(json.dumps(config, default=str)) > 2 * MAX_TEXT:  # refused later anyway, after being copied and merged
            raise Invalid.at("", f"An experiment's settings can take {MAX_TEXT // 1024} KiB. Put data with its code.")
    return config


def find_section(document: Mapping[str, Any], name: str) -> dict[str, Any]:
    found = next((value for key, value in document.items() if key.strip().lower() == name), None)
    return found if isinstance(found, dict) else {}


def split_secrets(document: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Returns a copy of the document that is safe to store, and what was under data.secrets."""
    public = deepcopy(document)
    for name, fields in _NEVER_SAVED.items():
        section = find_section(public, name) if name else public
        for key in list(section):
            if key.strip().lower() in fields:
                del section[key]
    data = find_section(public, "data")
    key = secrets_key(data)
    secret_values = data.get(key)
    if secret_values:
        data[key] = SECRETS_MASK
    return public, secret_values
