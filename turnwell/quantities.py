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
WHOLE_GPU = 100  # in hundredths, in which a part of a GPU is held
MAX_DURATION = 10 * 365 * 86400

_BINARY_UNITS = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL_UNITS = {letter: 1000**power for power, letter in enumerate("kMGTPE", start=1)}
_FRACTIONAL_UNITS = {letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", start=1)}
_SCALES: dict[str, int | Fraction] = {"": 1, **_BINARY_UNITS, **_DECIMAL_UNITS, **_FRACTIONAL_UNITS}
_QUANTITY = re.compile(r"\+?((?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?) ?([A-Za-z]{0,9})", re.ASCII)
_GROUPED_DIGITS = re.compile(r"\+?[1-9]\d{0,2}(?:,\d{3})+(?![\d,])[^,]*$", re.ASCII)
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SECONDS_PER_TYPED_UNIT = {"w": 7 * 86400, **_SECONDS_PER_UNIT}
_DURATION_NUMBER = r"(?:\d{1,9}(?:\.\d{1,9})?|\.\d{1,9})"
_DURATION_UNIT = r"w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_DURATION_PART = rf"({_DURATION_NUMBER}) ?({_DURATION_UNIT})"
_DURATION_PARTS = re.compile(rf"{_DURATION_PART}(?:(?:,? and |, | )?{_DURATION_PART})*", re.ASCII)
# Slurm's forms that have one meaning: HOURS:MINUTES:SECONDS, and DAYS-HOURS with or without the rest.
_CLOCK_TIME = re.compile(r"(?:(\d{1,4})-|(?=\d+:\d+:))(\d{1,6})(?::(\d\d?)(?::(\d\d?))?)?", re.ASCII)


def _spellings_of_byte_units() -> dict[str, str]:
    """Kubernetes' unit for each spelling, in lower case, that has one meaning in any letter case."""
    spellings = dict.fromkeys(("b", "byte", "bytes"), "")
    for letter, prefix in zip(_DECIMAL_UNITS, ("kilo", "mega", "giga", "tera", "peta", "exa"), strict=True):
        decimal = [f"{prefix[0]}b", f"{prefix}byte", f"{prefix}bytes"]
        binary = [f"{prefix[0]}i", f"{prefix[0]}ib", f"{prefix[:2]}bibyte", f"{prefix[:2]}bibytes"]
        spellings |= dict.fromkeys(decimal, letter) | dict.fromkeys(binary, f"{letter.upper()}i")
    return spellings


_BYTE_UNITS = _spellings_of_byte_units()


def parse_quantity(quantity: str) -> Fraction:
    """The value of a Kubernetes quantity such as `1536Mi`, `129e6` or `3060164198400m`."""
    match = _QUANTITY.fullmatch(quantity)
    if not match or match[2] not in _SCALES:
        raise ValueError(f"{quoted(quantity)} is not a quantity.")
    return Fraction(match[1]) * _SCALES[match[2]]


def _match_quantity(value: object) -> re.Match[str] | None:
    return _QUANTITY.fullmatch(_with_single_spaces(value)) if isinstance(value, str | int | float) else None


def _with_single_spaces(value: object) -> str:
    """Text that was copied from a page can have a no-break space before its unit."""
    return " ".join(str(value).split())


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
        raise ValueError(f"{quoted(value)} is not an amount of memory. Write it like 16Gi, 16GB or 512Mi.")
    number, typed_unit = match.groups()
    unit = _BYTE_UNITS.get(typed_unit.lower(), typed_unit)
    if unit not in ("", *_DECIMAL_UNITS, *_BINARY_UNITS):
        raise ValueError(f"{quoted(value)} {_byte_unit_problem(number, unit)}")
    refuse_ambiguous(number, float(MAX_MEMORY / _SCALES[unit]), unit=unit)
    memory = math.ceil(parse_quantity(number + unit))
    if memory < MIN_MEMORY:
        hint = f" Did you mean {number}Gi or {number}Mi?" if memory and not typed_unit else ""
        raise ValueError(f"{quoted(value)} is less than the smallest amount, {format_memory(MIN_MEMORY)}.{hint}")
    if memory > MAX_MEMORY:
        raise ValueError(f"{quoted(value)} is more than the largest amount, {format_memory(MAX_MEMORY)}.")
    return memory


def _byte_unit_problem(number: str, unit: str) -> str:
    """Docker and Slurm read 16g as 16Gi, while Kubernetes reads 16G as 16GB, and 512m as thousandths of a byte."""
    letter = unit[0].upper()
    if f"{letter}i" not in _BINARY_UNITS:
        return "has an unknown unit. Write it like 16Gi, 16GB or 512Mi."
    return f"has a unit that can mean more than one amount. Did you mean {number}{letter}i or {number}{letter}B?"


def parse_size(value: object) -> int:
    """Parses a storage size. Unlike memory it may have grouped digits, such as 1,500Gi."""
    text = str(value).strip()
    if _GROUPED_DIGITS.match(text):
        text = text.replace(",", "")
    if not _match_quantity(text):
        raise ValueError(f"{quoted(value)} is not a size. Write it like 100Gi, 100GB or 2Ti.")
    return parse_memory(text)


def format_file_size(size: int) -> str:
    """A number of bytes, rounded for reading, such as `1.5 MiB`."""
    power = min((max(size, 1).bit_length() - 1) // 10, 5)
    if not power:
        return f"{size} B"
    number = f"{size / 1024**power:.1f}".removesuffix(".0")
    return f"{number} {'KMGTP'[power - 1]}iB"


def parse_duration(value: object) -> int:
    seconds = _parse_seconds(value)
    if not 0 < seconds <= MAX_DURATION:
        raise ValueError(f"A length of time must be more than 0s and at most {format_duration(MAX_DURATION)}.")
    return seconds


def parse_duration_or_zero(value: object) -> int:
    is_zero = re.fullmatch("0+", str(value).strip()) or not _parse_seconds(value)
    return 0 if is_zero else parse_duration(value)


def _parse_seconds(value: object) -> int:
    text = _with_single_spaces(value).lower()
    clock = _CLOCK_TIME.fullmatch(text)
    if clock:
        days, hours, minutes, seconds = map(int, clock.groups("0"))
        if minutes > 59 or seconds > 59:
            raise ValueError(f"{quoted(value)} is not a length of time. Its minutes and seconds must be below 60.")
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if len(text) > 60 or not _DURATION_PARTS.fullmatch(text):
        raise ValueError(f"{quoted(value)} {_duration_problem(text)}")
    total = Fraction()
    for number, unit in re.findall(_DURATION_PART, text):
        unit_seconds = _SECONDS_PER_TYPED_UNIT[unit[0]]
        refuse_ambiguous(number, MAX_DURATION / unit_seconds, unit=unit)
        total += Fraction(number) * unit_seconds
    return math.ceil(total)


def _duration_problem(text: str) -> str:
    two_parts = re.fullmatch(r"([0-9]{1,6}):([0-5]?[0-9])", text)
    if two_parts:
        first, second = map(int, two_parts.groups())
        as_hours = format_duration(first * 3600 + second * 60)
        as_minutes = format_duration(first * 60 + second)
        return f"could start with hours or with minutes, so it is ambiguous. Write {as_hours} or {as_minutes}."
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,2})?", text):
        advice = f"Add a unit: {text}s, {text}m or {text}h."
    elif re.fullmatch(r"[0-9.]{1,9} ?(mo(nth)?s?|y(ea)?rs?|y)", text):
        advice = "Months and years differ in length, so give days or weeks, such as 30d or 52w."
    else:
        advice = "Write it like 90s, 30m, 1h30m, 2 days, 1w, 04:00:00 or 1-00:00:00."
    return f"is not a length of time. {advice}"


def as_gpus(hundredths: int) -> int | float:
    """A whole number of GPUs is an integer, so that it reads as one in JSON and on pages."""
    return hundredths / WHOLE_GPU if hundredths % WHOLE_GPU else hundredths // WHOLE_GPU


def rounded_gpus(gpus: float) -> int | float:
    """A sum of parts of GPUs, to the hundredth and as `as_gpus` gives it."""
    return as_gpus(round(gpus * WHOLE_GPU))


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
    """A duration such as `1d2h30m`, cut to its largest `parts` units.

    No unit is skipped between two others, since `14h53s` would be read as hours and minutes.
    """
    remaining = max(0, int(seconds))
    spans: list[tuple[int, str]] = []
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        count, remaining = divmod(remaining, unit_seconds)
        if count or spans:
            spans.append((count, unit))
    del spans[parts:]
    while spans and not spans[-1][0]:
        spans.pop()
    return "".join(f"{count}{unit}" for count, unit in spans) or "0s"


def format_count(count: float, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
