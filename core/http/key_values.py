"""A mapping as the text of a form field: one NAME=value to a line, with quotes around a value that has line breaks."""

import json
from collections.abc import Mapping
from contextlib import suppress

from django.core.exceptions import ValidationError

from turnwell.errors import quoted


def write_pairs(pairs: Mapping[str, object]) -> str:
    """`read_pairs` gives every value back exactly, although a browser changes the text's line ends."""
    return "\n".join(f"{name}={_escape(str(value))}" for name, value in pairs.items())


def read_pairs(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    lines = text.split("\n")
    next_index = 0
    while next_index < len(lines):
        line = lines[next_index]
        next_index += 1
        line_number = next_index
        if not line.strip():
            continue
        name, equals, value = line.partition("=")
        if not equals:
            raise ValidationError(
                f"Line {line_number}, {quoted(line)}, is not like NAME=value. Put a value of several lines in quotes."
            )
        if name.strip() in pairs:
            raise ValidationError(f"Line {line_number} gives {quoted(name)} a second time.")
        if _opens_quote(value):
            end = _end_of_quote(value[0], lines, next_index, line_number)
            value = "\n".join([value, *lines[next_index:end]]).rstrip()[1:-1]
        else:
            end = _end_of_pem(lines, next_index) if value.startswith("-----BEGIN ") else next_index
            value = "\n".join([_unescape(value), *lines[next_index:end]])
        pairs[name.strip()] = value
        next_index = end
    return pairs


def _escape(value: str) -> str:
    """Writes a value as JSON if it would not be read back as it is. `_unescape` knows that JSON by its backslash."""
    if not ("\n" in value or "\r" in value or _opens_quote(value) or _unescape(value) != value):
        return value
    escaped = json.dumps(value, ensure_ascii=False)
    if value.startswith("'"):  # JSON needs no backslash for this, so it is given one
        return escaped.replace("'", "\\u0027", 1)
    return escaped


def _unescape(value: str) -> str:
    """Double quotes with an escape inside, as in "a\\nb", are read as JSON. Other quotes are part of the value."""
    if value.startswith('"') and "\\" in value:
        with suppress(ValueError):
            return json.loads(value)
    return value


def _opens_quote(value: str) -> bool:
    return value.startswith(('"', "'")) and value[0] not in value[1:]


def _end_of_quote(quote: str, lines: list[str], start: int, line_number: int) -> int:
    """The index after the line that closes the quote."""
    for index in range(start, len(lines)):
        if lines[index].rstrip().endswith(quote):
            return index + 1
    raise ValidationError(f"Line {line_number} opens a quote, and no later line ends with {quote}.")


def _end_of_pem(lines: list[str], start: int) -> int:
    """The index after a key, or a chain of certificates, that was pasted without quotes. Its lines can end with `=`."""
    end = start
    for index in range(start, len(lines)):
        line = lines[index]
        starts_another_pair = "=-----BEGIN " in line
        follows_a_block = index == end and end > start
        if starts_another_pair or (follows_a_block and not line.startswith("-----BEGIN ")):
            break
        if line.startswith("-----END "):
            end = index + 1
    return end
