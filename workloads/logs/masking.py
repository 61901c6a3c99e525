"""Replaces secret values in a stream of output. A mask is as long as what it hides, so no offset changes."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

MASK = ord("*")
SHORTEST = 6  # bytes. A shorter value would match ordinary output, so it is masked only after its variable's name
_SHORTEST_LINE = 8  # of a value that has several
_ASSIGNMENTS = "{}=", '{}="', "{}='", "'{}': '", '"{}": "'  # as env, a shell, Python and JSON print a variable
_HIDING = bytes(byte if byte in b"\r\n" else MASK for byte in range(256))


@dataclass(frozen=True)
class Pattern:
    text: bytes
    public: int = 0  # how many of its first bytes are no secret, and stay


@dataclass(frozen=True)
class Carry:
    """The end of the output so far, where that may be the start of a secret."""

    data: bytes = b""
    withheld: int = 0  # how many of its last bytes have not been given out


def patterns_for(name: str, value: str) -> set[Pattern]:
    """The ways in which a program is likely to print the value."""
    value = value.strip()
    if len(value.encode()) < SHORTEST:
        starts = [assignment.format(name).encode() for assignment in _ASSIGNMENTS] if name and value else []
        return {Pattern(start + value.encode(), public=len(start)) for start in starts}
    forms = {value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe=""), re.sub(r"\s+", " ", value)}
    # A terminal or a launcher can put something between the lines.
    forms.update(line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE)
    return {Pattern(form.encode()) for form in forms}


class Masker:
    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self.patterns = list(patterns)

    def feed(self, carry: Carry, data: bytes) -> tuple[bytes, Carry]:
        """Returns the output that is safe to store now, and the carry for the next call."""
        buffer = carry.data + data
        given_out = len(carry.data) - carry.withheld
        matches = list(self._matches(buffer))
        carry_from = withhold_from = len(buffer)
        for start, pattern in self._unfinished(buffer):
            carry_from = min(carry_from, start)
            withhold_from = min(withhold_from, start + pattern.public)
        for start, pattern in matches:  # one that reaches into what is withheld has to be found again
            if start + len(pattern.text) > withhold_from:
                carry_from = min(carry_from, start)
        safe = _hidden(buffer, matches)[given_out:withhold_from]
        return safe, Carry(buffer[carry_from:], withheld=len(buffer) - withhold_from)

    def flush(self, carry: Carry) -> bytes:
        """What was withheld, once nothing will follow it. A secret that was cut off is masked as far as it got."""
        buffer = carry.data
        cut_off = [
            (start, pattern)
            for start, pattern in self._unfinished(buffer)
            if len(buffer) - start - pattern.public >= SHORTEST
        ]
        return _hidden(buffer, [*self._matches(buffer), *cut_off])[len(buffer) - carry.withheld :]

    def mask_text(self, text: str) -> str:
        safe, carry = self.feed(Carry(), text.encode(errors="replace"))
        return (safe + self.flush(carry)).decode(errors="replace")

    def _matches(self, buffer: bytes) -> Iterator[tuple[int, Pattern]]:
        for pattern in self.patterns:
            for start in _positions(buffer, pattern.text, 0):
                yield start, pattern

    def _unfinished(self, buffer: bytes) -> Iterator[tuple[int, Pattern]]:
        """For each pattern whose beginning ends the buffer, the earliest place at which it begins."""
        for pattern in self.patterns:
            for start in _positions(buffer, pattern.text[:1], max(0, len(buffer) - len(pattern.text) + 1)):
                if pattern.text.startswith(memoryview(buffer)[start:]):
                    yield start, pattern
                    break


def could_mask(masked: bytes, raw: bytes) -> bool:
    """Whether masking may have turned `raw` into `masked`, which is as long."""
    return masked == raw or all(shown in (MASK, byte) for shown, byte in zip(masked, raw, strict=True))


def _positions(buffer: bytes, text: bytes, start: int) -> Iterator[int]:
    position = buffer.find(text, start)
    while position >= 0:
        yield position
        position = buffer.find(text, position + 1)


def _hidden(buffer: bytes, matches: Iterable[tuple[int, Pattern]]) -> bytes:
    masked = bytearray(buffer)
    for start, pattern in matches:
        secret = slice(start + pattern.public, start + len(pattern.text))
        masked[secret] = buffer[secret].translate(_HIDING)
    return bytes(masked)
