"""The text of a filter by labels, such as `grant=A-17,phase`. A backslash makes a comma a part of a value."""

import re
from collections.abc import Iterable, Mapping

_SELECTOR = re.compile(r"(?:\\[\\,]|[^,])+")


def split_selectors(text: str) -> list[str]:
    selectors = (re.sub(r"\\([\\,])", r"\1", match).strip() for match in _SELECTOR.findall(text))
    return [selector for selector in selectors if selector]


def join_selectors(selectors: Iterable[str] | Mapping[str, str]) -> str:
    if isinstance(selectors, Mapping):
        selectors = [f"{key}={value}" for key, value in selectors.items()]
    return ",".join(re.sub(r"([\\,])", r"\\\1", selector) for selector in selectors)
