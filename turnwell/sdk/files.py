"""Accepts a document as an argument: a mapping, or the path of a YAML file."""

import os
from collections.abc import Mapping
from typing import Any

from turnwell.errors import Invalid, Refusal

Document = Mapping[str, Any] | str | os.PathLike[str]


def load_mapping(document: Document | None, *, typed: bool = False) -> dict[str, Any]:
    if document is None or isinstance(document, Mapping):
        return dict(document or {})
    from turnwell.documents import MAX_BYTES, read_document  # Slow to import.

    path = os.fspath(document)
    try:
        with open(path, "rb") as file:
            content = read_document(file.read(MAX_BYTES + 1), typed=typed)
    except OSError as error:
        raise Refusal(f"{path[:200]} cannot be read: {error.strerror}.") from None
    except Invalid as invalid:
        raise Invalid.at("", f"{path}: {invalid.detail}") from None
    if not isinstance(content, dict):
        raise Invalid.at("", f"{path}: Expected a mapping, with lines like `name: value`.")
    return content
