"""Axes and bar charts as SVG that needs no script. Every position is a percentage of the plot, from its top left.

Nothing here reads Django's settings, so the report of `turnwell simulate` draws the same charts as the portal's pages.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

COLOURS = 8  # the stylesheet has the classes colour-0 to colour-7
_BAR_GAP = 0.24  # the part of a column's width that stays empty


class Tick(NamedTuple):
    position: str
    label: str


def format_position(percent: float) -> str:
    return f"{percent:.2f}"


def format_tick_labels(values: Sequence[float]) -> list[str]:
    """Takes ascending values. The labels have as many digits as it takes to tell neighbours apart."""

    def is_precise(digits: int) -> bool:
        rounded = [float(f"{value:.{digits}g}") for value in values]
        steps = zip(pairwise(values), pairwise(rounded), strict=True)
        return all(math.isclose(b - a, shown_b - shown_a, rel_tol=0.01) for (a, b), (shown_a, shown_b) in steps)

    digits = next(filter(is_precise, range(4, 17)), 17)
    return [_format_number(value, digits) for value in values]


def _format_number(value: float, digits: int) -> str:
    """Thousands and millions are written out in full."""
    if 1000 <= abs(value) < 1e9:
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value:,.{digits}g}"


@dataclass(frozen=True)
class Scale:
    """Maps the values from `low` to `high` onto an axis."""

    low: float
    high: float
    is_log: bool = False

    @classmethod
    def around(cls, values: Sequence[float], *, is_log: bool = False) -> "Scale":
        """The smallest scale that holds the values, with a margin if they are all equal."""
        low = min(values)
        high = max(values)
        if high - low <= abs(low) * 1e-9:
            margin = abs(low) / 10 or 1
            low = max(-sys.float_info.max, low - margin)
            high = min(sys.float_info.max, high + margin)
        return cls(low, high, is_log=is_log and low > 0)

    def percent_of(self, value: float) -> float:
        """How far along the axis the value lies."""
        low = self._project(self.low)
        return (self._project(value) - low) / (self._project(self.high) - low or 1) * 100

    def tick_values(self, *, are_whole: bool = False) -> list[float]:
        if self.is_log and self.high > 20 * self.low:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**power for power in powers[:: len(powers) // 7 + 1]]
        least_step = max(self.high / 6 - self.low / 6, 1 if are_whole else 1e-300)
        unit = 10.0 ** math.floor(math.log10(least_step))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least_step)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def vertical_ticks(self, *, are_whole: bool = False) -> list[Tick]:
        values = self.tick_values(are_whole=are_whole)
        positions = [format_position(100 - self.percent_of(value)) for value in values]
        return list(map(Tick, positions, format_tick_labels(values)))

    def _project(self, value: float) -> float:
        # Linear values are halved, so that the difference of two very large floats does not overflow.
        return math.log(value) if self.is_log else value / 2


class BarSeries(NamedTuple):
    name: str  # a series without one is left out of the legend
    css_class: str  # "colour-N", or "faint" for the rest
    values: Sequence[float]  # one for each column


class LineSeries(NamedTuple):
    """A level that is drawn across each column of a bar chart."""

    name: str
    css_class: str
    values: Sequence[float | None]  # None leaves a gap


def render_bar_chart(
    series: Sequence[BarSeries],
    labels: Sequence[str],
    *,
    unit: str,
    description: str,
    is_stacked: bool = True,
    max_labels: int = 7,
    capacity: float = 0,
    lines: Sequence[LineSeries] = (),
) -> SafeString:
    """A column for each label, and the legend. `description` is for screen readers; `capacity` is a dotted line."""
    columns = zip(*(one.values for one in series), strict=True)
    highest = max((sum(column) if is_stacked else max(column) for column in columns), default=0)
    levels = [value for line in lines for value in line.values if value]
    scale = Scale(0, max(highest, capacity, *levels) or 1)
    grid = format_html_join(
        "",
        '<line class="grid" x1="0" x2="100%" y1="{0}%" y2="{0}%" />'
        '<text x="-8" y="{0}%" dy="4" text-anchor="end">{1}</text>',
        scale.vertical_ticks(),
    )
    bars = format_html_join("", "{}", ((bar,) for bar in _render_bars(series, labels, scale, unit, is_stacked)))
    capacity_line = format_html_join(
        "",
        '<line x1="0" x2="100%" y1="{0}%" y2="{0}%" stroke="currentColor" stroke-dasharray="2 3" />',
        [(format_position(100 - scale.percent_of(capacity)),)] if capacity else [],
    )
    keys = [(one.css_class, one.name) for one in series if one.name]
    keys += [(f"level {line.css_class}", line.name) for line in lines]
    legend = format_html_join("", '<li class="{}">{}</li>', keys)
    return format_html(
        '<div class="plot bars"><svg role="img" aria-label="{}">{}{}{}{}{}</svg></div><ul class="legend">{}</ul>',
        description,
        grid,
        _render_labels(labels, max_labels),
        bars,
        capacity_line,
        _render_levels(lines, labels, scale, unit),
        legend,
    )


def _render_bars(
    series: Sequence[BarSeries], labels: Sequence[str], scale: Scale, unit: str, is_stacked: bool
) -> Iterator[SafeString]:
    column_width = 100 / len(labels)
    bar_width = column_width * (1 - _BAR_GAP) / (1 if is_stacked else len(series))
    for index, label in enumerate(labels):
        left = (index + _BAR_GAP / 2) * column_width
        bottom = 100.0
        for name, css_class, values in series:
            height = scale.percent_of(values[index])
            if values[index] > 0:
                box = (f"{percent:.3f}%" for percent in (left, bottom - height, bar_width, height))
                subject = f"{name}, {label}" if name else label
                yield format_html(
                    '<rect class="{}" x="{}" y="{}" width="{}" height="{}"><title>{}</title></rect>',
                    css_class,
                    *box,
                    f"{subject}: {values[index]:,.1f} {unit}",
                )
            if is_stacked:
                bottom -= height
            else:
                left += bar_width


def _render_levels(lines: Sequence[LineSeries], labels: Sequence[str], scale: Scale, unit: str) -> SafeString:
    return format_html_join(
        "",
        '<line class="level {0}" x1="{1}%" x2="{2}%" y1="{3}%" y2="{3}%"><title>{4}</title></line>',
        (
            (
                line.css_class,
                format_position(100 * index / len(labels)),
                format_position(100 * (index + 1) / len(labels)),
                format_position(100 - scale.percent_of(value)),
                f"{line.name}, {labels[index]}: {value:,.1f} {unit}",
            )
            for line in lines
            for index, value in enumerate(line.values)
            if value is not None
        ),
    )


def _render_labels(labels: Sequence[str], max_labels: int) -> SafeString:
    """The labels under the columns. A narrow screen hides every second one."""
    shown = range(0, len(labels), math.ceil(len(labels) / max_labels))
    return format_html_join(
        "",
        '<text class="{}" x="{}%" y="100%" dy="20" text-anchor="middle">{}</text>',
        (
            ("optional" if number % 2 else "", format_position((index + 0.5) * 100 / len(labels)), labels[index])
            for number, index in enumerate(shown)
        ),
    )
