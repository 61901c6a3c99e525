"""A statement's lines, and the rounding by which they add up to its totals as printed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import ROUND_FLOOR, ROUND_HALF_UP, Decimal
from math import fsum
from typing import NamedTuple

_HUNDREDTH = Decimal("0.01")


class Amounts(NamedTuple):
    gpu_hours: float
    cpu_hours: float
    cost: float


class PrintedAmounts(NamedTuple):
    gpu_hours: Decimal
    cpu_hours: Decimal
    cost: Decimal


class LineKey(NamedTuple):
    name: str | None  # None in a total, and for work without the label
    currency: str | None  # None: the hours are unpriced
    price: float | None = None  # only for a pool


class Line(NamedTuple):
    name: str | None
    currency: str | None
    price: float | None
    exact: Amounts
    printed: PrintedAmounts


def total_lines(parts: Iterable[tuple[str | None, Amounts]]) -> list[Line]:
    """A line for each currency, and last one for what is unpriced."""
    sums = _sum_by_key((LineKey(None, currency), amounts) for currency, amounts in parts)
    lines = [Line(*key, exact, PrintedAmounts(*map(_round, exact))) for key, exact in sums.items()]
    return sorted(lines, key=lambda line: (line.currency is None, line.currency))


def breakdown_lines(parts: Iterable[tuple[LineKey, Amounts]], totals: Sequence[Line]) -> list[Line]:
    """The parts must be those of the totals. Lines are in the order of their names."""
    sums = _sum_by_key(parts)
    keys = sorted(sums, key=_order)
    lines = {}
    for total in totals:
        own_keys = [key for key in keys if key.currency == total.currency]
        columns = zip(*(sums[key] for key in own_keys), strict=True)
        printed = zip(*map(apportion, columns, total.printed), strict=True)
        for key, amounts in zip(own_keys, printed, strict=True):
            lines[key] = Line(*key, sums[key], PrintedAmounts(*amounts))
    return [lines[key] for key in keys]


def apportion(values: Sequence[float], total: Decimal) -> list[Decimal]:
    """Rounds each value to a hundredth, up or down, so that they add up to the total: the largest remainder method."""
    exact = [Decimal(f"{value:.9f}") for value in values]
    rounded = [value.quantize(_HUNDREDTH, ROUND_FLOOR) for value in exact]
    missing = int((total - sum(rounded)) / _HUNDREDTH)
    for index in sorted(range(len(exact)), key=lambda index: rounded[index] - exact[index])[:missing]:
        rounded[index] += _HUNDREDTH
    return rounded


def _round(value: float) -> Decimal:
    """The last digits are dropped first, since they depend on the order in which the attempts were added."""
    return Decimal(f"{value:.6f}").quantize(_HUNDREDTH, ROUND_HALF_UP)


def _sum_by_key(parts: Iterable[tuple[LineKey, Amounts]]) -> dict[LineKey, Amounts]:
    grouped = defaultdict(list)
    for key, amounts in parts:
        grouped[key].append(amounts)
    return {key: Amounts(*map(fsum, zip(*own, strict=True))) for key, own in grouped.items()}


def _order(key: LineKey) -> tuple[object, ...]:
    name = key.name or ""
    return key.name is None, name.casefold(), name, key.currency is None, key.currency or "", key.price or 0
