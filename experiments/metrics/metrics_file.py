"""Reads the metrics file: on each line a JSON object of numbers, and perhaps a `step`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from experiments.metrics.points import Point
from experiments.specs.fields import MAX_STEP
from experiments.specs.metrics import MetricLines
from turnwell.errors import quoted
from turnwell.schema import parse_integer, parse_text

MAX_NAME_LENGTH = 250
_NOT_FINITE = "NaN", "Infinity", "-Infinity"


@dataclass
class UnreadMetrics:
    """What was left out of some lines, in sentences for the workload's timeline."""

    lines: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)


class _Fields(list[tuple[str, Any]]):
    """A JSON object as its pairs, so that a name that is given twice can be noticed."""


class _BadStep(ValueError):
    """Its message says what is wrong with a line's step."""


def parse_metric_lines(
    lines: MetricLines, mask: Callable[[str], str] = str
) -> tuple[dict[str, list[Point]], UnreadMetrics]:
    """The points by metric, and what could not be read. A line without a step gets its own number.

    `mask` hides secrets in a line that is quoted.
    """
    batch: dict[str, list[Point]] = defaultdict(list)
    unread = UnreadMetrics()
    bad_lines = []
    for number, line in enumerate(lines.text.split("\n"), start=lines.first_line):
        if not line.strip():
            continue
        try:
            step, fields = _split_step(_parse_line(line), default=lines.earlier_steps + number)
            values = _read_numbers(fields, unread)
        except (ValueError, RecursionError) as error:
            bad_lines.append((number, line, error))
            continue
        for name, value in values.items():
            batch[name].append(Point(step, lines.timestamp, value))
    if bad_lines:
        number, line, cause = bad_lines[0]
        unread.lines.append(_describe_bad_line(number, mask(line), cause, later=len(bad_lines) - 1))
    return batch, unread


def _describe_bad_line(number: int, line: str, error: Exception, *, later: int) -> str:
    cause = str(error) if isinstance(error, _BadStep) else 'it is not like {"step": 1, "loss": 0.5}'
    more = f" It is the first of {later + 1:,} lines that could not be read." if later else ""
    return f"Line {number} of its metrics file, {quoted(line.strip())}, was not read: {cause}.{more}"


def _parse_line(line: str) -> _Fields:
    fields = json.loads(line.lstrip("\ufeff"), object_pairs_hook=_Fields)
    if not isinstance(fields, _Fields):
        raise ValueError
    # MLflow's format for one point, with `key` and `value`, is read too.
    by_name = dict(fields)
    if by_name.keys() - {"step", "timestamp"} == {"key", "value"} and isinstance(by_name["key"], str):
        return _Fields([("step", by_name.get("step")), (by_name["key"], by_name["value"])])
    return fields


def _split_step(fields: _Fields, default: int) -> tuple[int, _Fields]:
    """The line's step, and its other fields."""
    given = [value for name, value in fields if _is_step(name) and value is not None]
    others = _Fields((name, value) for name, value in fields if not _is_step(name))
    if not others:
        raise ValueError
    try:
        steps = {parse_integer(value, -MAX_STEP, MAX_STEP) for value in given} or {default}
    except ValueError:
        raise _BadStep("its step is not a whole number of at most 18 digits") from None
    if len(steps) > 1:
        raise _BadStep("it has more than one step")
    return steps.pop(), others


def _is_step(name: str) -> bool:
    return name.strip().lower() == "step"


def _read_numbers(fields: _Fields, unread: UnreadMetrics) -> dict[str, float]:
    """One value that cannot be read costs none of the others on its line."""
    numbers: dict[str, float] = {}
    for name, value in _flatten(fields, prefix=""):
        try:
            number = _as_number(name, value)
        except ValueError as error:
            unread.values.append(f"A value of {quoted(name)} in its metrics file was not read: {error}.")
            continue
        if name in numbers:
            unread.values.append(f"A line of its metrics file has {quoted(name)} twice. Only the last value was read.")
        numbers[name] = number
    return numbers


def _flatten(fields: _Fields, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields:
        if isinstance(value, _Fields):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _as_number(name: str, value: object) -> float:
    try:
        is_named = bool(parse_text(name, MAX_NAME_LENGTH))
    except ValueError:
        is_named = False
    if not is_named:
        raise ValueError(f"a metric's name is text of 1 to {MAX_NAME_LENGTH} characters")
    if isinstance(value, list):
        raise ValueError("it is a list. Give each number a name of its own")
    if isinstance(value, str) and value not in _NOT_FINITE:
        raise ValueError("it is text. Only numbers without quotes are metrics")
    if not isinstance(value, int | float | str):
        raise ValueError("it is null")
    try:
        return float(value)
    except OverflowError:
        raise ValueError("the number is too large") from None
