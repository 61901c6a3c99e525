"""Replaces secret values in a stream of output. A mask is as long as what it hides, so no offset changes."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

MASK = ord("*")
MIN_SECRET_BYTES = 6  # A shorter value would match ordinary output, so it is masked only after its variable's name.
_MIN_LINE_LENGTH = 8  # for one line of a value that has several
_ASSIGNMENTS = "{}=", '{}="', "{}='", "'{}': '", '"{}": "'  # as env, a shell, Python and JSON print a variable
_MASKING_TABLE = bytes(byte if byte in b"\r\n" else MASK for byte in range(256))


@dataclass(frozen=True)
class Pattern:
    text: bytes
    public: int = 0  # how many of the first bytes are no secret, and are left as they are


@dataclass(frozen=True)
class Carry:
    """The end of the output so far, where that may be the start of a secret."""

    data: bytes = b""
    withheld: int = 0  # how many of the last bytes have not been returned for storing yet


_Match = tuple[int, Pattern]  # where the pattern starts in the buffer


def patterns_for(name: str, value: str) -> set[Pattern]:
    """The forms in which a program is likely to print the value of a variable."""
    value = value.strip()
    if len(value.encode()) < MIN_SECRET_BYTES:
        if not name or not value:
            return set()
        prefixes = [assignment.format(name).encode() for assignment in _ASSIGNMENTS]
        return {Pattern(prefix + value.encode(), public=len(prefix)) for prefix in prefixes}
    forms = {value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe=""), re.sub(r"\s+", " ", value)}
    # A terminal or a launcher can put something between the lines of a value, so each is masked by itself too.
    forms.update(line.strip() for line in value.splitlines() if len(line.strip()) >= _MIN_LINE_LENGTH)
    return {Pattern(form.encode()) for form in forms}


class Masker:
    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self.patterns = list(patterns)

    def feed(self, carry: Carry, data: bytes) -> tuple[bytes, Carry]:
        """Returns the output that is safe to store now, and the carry for the next call."""
        buffer = carry.data + data
        already_returned = len(carry.data) - carry.withheld
        matches = list(self._matches(buffer))
        carry_from = len(buffer)
        withhold_from = len(buffer)
        for start, pattern in self._partial_matches(buffer):
            carry_from = min(carry_from, start)
            withhold_from = min(withhold_from, start + pattern.public)
        for start, pattern in matches:  # A match that reaches into the withheld bytes must be found again next time.
            if start + len(pattern.text) > withhold_from:
                carry_from = min(carry_from, start)
        safe = _masked(buffer, matches)[already_returned:withhold_from]
        return safe, Carry(buffer[carry_from:], withheld=len(buffer) - withhold_from)

    def flush(self, carry: Carry) -> bytes:
        """Returns the withheld bytes, once nothing will follow. A truncated secret is masked as far as it got."""
        buffer = carry.data
        cut_off = [
            (start, pattern)
            for start, pattern in self._partial_matches(buffer)
            if len(buffer) - start - pattern.public >= MIN_SECRET_BYTES
        ]
        return _masked(buffer, [*self._matches(buffer), *cut_off])[len(buffer) - carry.withheld :]

    def mask_text(self, text: str) -> str:
        safe, carry = self.feed(Carry(), text.encode(errors="replace"))
        return (safe + self.flush(carry)).decode(errors="replace")

    def _matches(self, buffer: bytes) -> Iterator[_Match]:
        for pattern in self.patterns:
            for start in _find_all(buffer, pattern.text, 0):
                yield start, pattern

    def _partial_matches(self, buffer: bytes) -> Iterator[_Match]:
        """For each pattern with whose beginning the buffer ends, the earliest place at which it begins."""
        for pattern in self.patterns:
            earliest = max(0, len(buffer) - len(pattern.text) + 1)
            for start in _find_all(buffer, pattern.text[:1], earliest):
                if pattern.text.startswith(memoryview(buffer)[start:]):
                    yield start, pattern
                    break


def could_mask(masked: bytes, raw: bytes) -> bool:
    """Whether masking could have turned `raw` into `masked`. They must be equally long."""
    return masked == raw or all(shown in (MASK, byte) for shown, byte in zip(masked, raw, strict=True))


def _find_all(buffer: bytes, text: bytes, start: int) -> Iterator[int]:
    """Finds overlapping occurrences too."""
    position = buffer.find(text, start)
    while position >= 0:
        yield position
        position = buffer.find(text, position + 1)


def _masked(buffer: bytes, matches: Iterable[_Match]) -> bytes:
    masked = bytearray(buffer)
    for start, pattern in matches:
        secret = slice(start + pattern.public, start + len(pattern.text))
        masked[secret] = buffer[secret].translate(_MASKING_TABLE)
    return bytes(masked)
