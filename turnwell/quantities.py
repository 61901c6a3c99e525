"""CPU, memory and durations: as people type them, as Kubernetes returns them, and as pages show them.

CPU is held in millicores, memory in bytes, and time in seconds.
"""

import math
import re
from fractions import Fraction

from turnwell.ambiguous_numbers import refuse_ambiguous
from turnwell.errors import quoted

MIB = 2**20
GIB = 2**30
MIN_MEMORY = 4 * MIB
MAX_MEMORY = 2**50
MAX_CPU = 100_000_000
MAX_DURATION = 10 * 365 * 86400

_BINARY_UNITS = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL_UNITS = {letter: 1000**power for power, letter in enumerate("kMGTPE", start=1)}
_FRACTIONAL_UNITS = {letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", start=1)}
_SCALES: dict[str, int | Fraction] = {"": 1, **_BINARY_UNITS, **_DECIMAL_UNITS, **_FRACTIONAL_UNITS}
_QUANTITY = re.compile(r"\+?((?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?) ?([A-Za-z]{0,3})", re.ASCII)
_GROUPED_DIGITS = re.compile(r"\+?[1-9]\d{0,2}(?:,\d{3})+(?![\d,])[^,]*$", re.ASCII)
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"


def parse_quantity(quantity: str) -> Fraction:
    """The value of a Kubernetes quantity such as `1536Mi`, `129e6` or `3060164198400m`."""
    match = _QUANTITY.fullmatch(quantity)
    if not match or match[2] not in _SCALES:
        raise ValueError(f"{quoted(quantity)} is not a quantity.")
    return Fraction(match[1]) * _SCALES[match[2]]


def _match_quantity(value: object) -> re.Match[str] | None:
    return _QUANTITY.fullmatch(str(value).strip()) if isinstance(value, str | int | float) else None


def parse_cpu(value: object) -> int:
    match = _match_quantity(value)
    if not match or match[2] not in ("", "m"):
        raise ValueError(f"{quoted(value)} is not a number of CPUs. Write it like 4, 0.5 or 500m.")
    if match[2]:  # Without a unit, 1.500 can only be one and a half, since no node has a thousand CPUs.
        refuse_ambiguous(match[1], unit=match[2])
    cpu = math.ceil(parse_quantity(match[0]) * 1000)
    if not 0 < cpu <= MAX_CPU:
        raise ValueError(f"CPUs must be more than 0 and at most {format_cpu(MAX_CPU)}.")
    return cpu


def parse_memory(value: object) -> int:
    match = _match_quantity(value)
    if not match:
        raise ValueError(f"{quoted(value)} is not an amount of memory. Write it like 16Gi or 512Mi.")
    number, unit = match.groups()
    binary_unit = unit.capitalize().removesuffix("b")  # gi, GI and GiB can only mean Gi.
    if binary_unit in _BINARY_UNITS:
        unit = binary_unit
    if unit == "m":
        raise ValueError(f"{quoted(value)} means thousandths of a byte. Did you mean {number}Mi?")
    if unit not in ("", *_DECIMAL_UNITS, *_BINARY_UNITS):
        meant = f"{unit[0].upper()}i"
        hint = f"Did you mean {number}{meant}?" if meant in _BINARY_UNITS else "Write it like 16Gi or 512Mi."
        raise ValueError(f"{quoted(value)} has a unit that Kubernetes does not know. {hint}")
    refuse_ambiguous(number, float(MAX_MEMORY / _SCALES[unit]), unit=unit)
    memory = math.ceil(parse_quantity(number + unit))
    if memory < MIN_MEMORY:
        hint = f" Did you mean {number}Gi or {number}Mi?" if memory and not unit else ""
        raise ValueError(f"{quoted(value)} is less than the smallest amount, {format_memory(MIN_MEMORY)}.{hint}")
    if memory > MAX_MEMORY:
        raise ValueError(f"{quoted(value)} is more than the largest amount, {format_memory(MAX_MEMORY)}.")
    return memory


def parse_size(value: object) -> int:
    """Parses a storage size. Unlike memory it may have grouped digits, such as 1,500Gi."""
    text = str(value).strip()
    if _GROUPED_DIGITS.match(text):
        text = text.replace(",", "")
    if not _match_quantity(text):
        raise ValueError(f"{quoted(value)} is not a size. Write it like 100Gi or 2Ti.")
    return parse_memory(text)


def format_file_size(size: int) -> str:
    """A number of bytes, rounded for reading, such as `1.5 MiB`."""
    power = min((max(size, 1).bit_length() - 1) // 10, 5)
    if not power:
        return f"{size} B"
    number = f"{size / 1024**power:.1f}".removesuffix(".0")
    return f"{number} {'KMGTP'[power - 1]}iB"


def parse_duration(value: object) -> int:
    text = str(value).strip().lower()
    if len(text) > 60 or not re.fullmatch(f"(?:{_DURATION_PART})+", text, re.ASCII):
        bare = re.fullmatch(r"[0-9]{1,9}", text)
        hint = f"Add a unit: {text}s, {text}m or {text}h." if bare else "Write it like 90s, 30m, 4h, 1h30m or 2d."
        raise ValueError(f"{quoted(value)} is not a length of time. {hint}")
    spans = re.findall(_DURATION_PART, text)
    for number, unit in spans:
        refuse_ambiguous(number, MAX_DURATION / _SECONDS_PER_UNIT[unit[0]], unit=unit)
    seconds = math.ceil(sum(Fraction(number) * _SECONDS_PER_UNIT[unit[0]] for number, unit in spans))
    if not 0 < seconds <= MAX_DURATION:
        raise ValueError(f"A length of time must be more than 0s and at most {format_duration(MAX_DURATION)}.")
    return seconds


def parse_duration_or_zero(value: object) -> int:
    return 0 if re.fullmatch(r"0+ ?[dhms]?", str(value).strip().lower()) else parse_duration(value)


def format_cpu(cpu: int) -> str:
    return f"{cpu // 1000}.{cpu % 1000:03}".rstrip("0").rstrip(".")


def format_memory(memory: int) -> str:
    """The exact amount, which `parse_memory` reads back as the same number."""
    for unit in ("Pi", "Ti", "Gi", "Mi", "T", "G", "M", "Ki"):
        if memory and memory % _SCALES[unit] == 0:
            return f"{memory // _SCALES[unit]}{unit}"
    return str(memory)


def format_memory_rounded(memory: int) -> str:
    """The amount rounded down, so that a request for the amount that is shown always fits."""
    if memory < GIB:
        return f"{memory // MIB}Mi"
    return f"{memory * 10 // GIB / 10:.1f}".removesuffix(".0") + "Gi"


def format_duration(seconds: float, parts: int = 4) -> str:
    """A duration such as `1d2h30m`, cut to its largest `parts` units."""
    remaining = int(seconds)
    spans = []
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if remaining >= unit_seconds:
            spans.append(f"{remaining // unit_seconds}{unit}")
            remaining %= unit_seconds
    return "".join(spans[:parts]) or "0s"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
