"""A mapping as the text of a form field: NAME=value on each line, with quotes around a value that has line breaks."""

import json
from collections.abc import Mapping
from contextlib import suppress

from django.core.exceptions import ValidationError

from turnwell.errors import quoted


def write_pairs(pairs: Mapping[str, object]) -> str:
    """`read_pairs` gives every value back exactly, although a browser changes the text's line ends."""
    return "\n".join(f"{name}={_written(str(value))}" for name, value in pairs.items())


def read_pairs(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    lines = text.split("\n")
    index = 0
    while index < len(lines):
        number, line = index + 1, lines[index]
        name, equals, value = line.partition("=")
        index += 1
        if not line.strip():
            continue
        if not equals:
            raise ValidationError(
                f"Line {number}, {quoted(line)}, is not like NAME=value. Put a value of several lines in quotes."
            )
        if name.strip() in pairs:
            raise ValidationError(f"Line {number} gives {quoted(name)} a second time.")
        if _opens_quote(value):
            end = _line_that_closes(value[0], lines, index, number)
            value = "\n".join([value, *lines[index:end]]).rstrip()[1:-1]
        else:
            end = _end_of_pem(lines, index) if value.startswith("-----BEGIN ") else index
            value = "\n".join([_unescaped(value), *lines[index:end]])
        pairs[name.strip()] = value
        index = end
    return pairs


def _written(value: str) -> str:
    if "\n" in value or "\r" in value or _opens_quote(value) or _unescaped(value) != value:
        # Each of these has a backslash as JSON, by which `_unescaped` knows it.
        return json.dumps(value, ensure_ascii=False).replace("\"'", '"\\u0027', value.startswith("'"))
    return value


def _unescaped(value: str) -> str:
    """Double quotes with an escape inside, as in "a\\nb", are read as JSON. Other quotes are part of the value."""
    if value.startswith('"') and "\\" in value:
        with suppress(ValueError):
            return json.loads(value)
    return value


def _opens_quote(value: str) -> bool:
    return value.startswith(('"', "'")) and value[0] not in value[1:]


def _line_that_closes(quote: str, lines: list[str], start: int, number: int) -> int:
    """The index after that line."""
    for index in range(start, len(lines)):
        if lines[index].rstrip().endswith(quote):
            return index + 1
    raise ValidationError(f"Line {number} opens a quote, and no later line ends with {quote}.")


def _end_of_pem(lines: list[str], start: int) -> int:
    """The index after a key, or a chain of certificates, that was pasted without quotes. Its lines can end with `=`."""
    end = start
    for index in range(start, len(lines)):
        if "=-----BEGIN " in lines[index] or (index == end > start and not lines[index].startswith("-----BEGIN ")):
            break
        if lines[index].startswith("-----END "):
            end = index + 1
    return end
