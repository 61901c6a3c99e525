"""Lays charts out for their SVG templates. Every place is a percentage of the plot, from its top left."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from experiments.metrics.curves import Curve
from experiments.models import Trial
from turnwell.experiments.entrypoints import as_word
from turnwell.experiments.space import INT, LOG, Parameter

COLOURS = 8
MAX_DOTS = 40  # on one line
MAX_AXES = 12
MAX_CHOICES = 12  # that are named on one axis
SHADES = 5

Tick = tuple[str, str]  # its place, and its label


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    is_log: bool = False

    @classmethod
    def around(cls, values: Sequence[float], *, is_log: bool = False) -> "Scale":
        low, high = min(values), max(values)
        if high - low <= abs(low) * 1e-9:
            margin = abs(low) / 10 or 1
            low, high = max(-sys.float_info.max, low - margin), min(sys.float_info.max, high + margin)
        return cls(low, high, is_log and low > 0)

    def share(self, value: float) -> float:
        # Halved, so that no difference overflows.
        low, at, high = (math.log(each) if self.is_log else each / 2 for each in (self.low, value, self.high))
        return (at - low) / (high - low or 1) * 100

    def ticks(self, *, are_whole: bool = False) -> list[float]:
        if self.is_log and self.high > 20 * self.low:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**power for power in powers[:: len(powers) // 7 + 1]]
        rough = max(self.high / 6 - self.low / 6, 1 if are_whole else 1e-300)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def upright(self, *, are_whole: bool = False) -> list[Tick]:
        return [(_at(100 - self.share(each)), figure(each)) for each in self.ticks(are_whole=are_whole)]


@dataclass(frozen=True)
class Line:
    label: str
    url: str = ""
    style: str = ""  # a class of the stylesheet
    points: str = ""
    dots: list[tuple[str, str, str]] = field(default_factory=list)  # each a place, and what it says
    crosses: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    across: list[Tick]
    up: list[Tick]

    @property
    def has_crosses(self) -> bool:
        return any(line.crosses for line in self.lines)


def chart_of(title: str, curves: Sequence[tuple[Line, Curve]], *, is_log: bool = False) -> Chart | None:
    """The first few get a colour each. On a log scale, what is not above zero is left out."""
    steps = [step for _, curve in curves for step in (*curve.not_finite, *(step for step, _ in curve.points))]
    values = [value for _, curve in curves for _, value in curve.points]
    if not steps:
        return None
    positive = [value for value in values if value > 0] if is_log else []
    x, y = Scale.around(steps), Scale.around(positive or values or [0], is_log=bool(positive))
    lines = []
    for index, (line, curve) in enumerate(curves):
        shown = [(step, value) for step, value in curve.points if value > 0 or not positive]
        places = [(_at(x.share(step)), _at(100 - y.share(value))) for step, value in shown]
        has_dots = len(shown) <= MAX_DOTS and (index < COLOURS or len(shown) == 1)
        sayings = [f"{line.label}: {value:.6g} at step {step:,}" for step, value in shown] if has_dots else []
        lines.append(
            replace(
                line,
                style=f"colour-{index}" if index < COLOURS else "faint",
                points=" ".join(",".join(place) for place in places),
                dots=[(*place, saying) for place, saying in zip(places, sayings, strict=False)],
                crosses=[
                    (_at(x.share(step)), f"{line.label}: not finite at step {step:,}") for step in curve.not_finite
                ],
            )
        )
    across = [(_at(x.share(each)), figure(each)) for each in x.ticks(are_whole=True)]
    return Chart(title, lines, across, y.upright() if values else [])


@dataclass(frozen=True)
class Axis:
    name: str
    place: str
    ticks: list[Tick]


@dataclass(frozen=True)
class Parallels:
    axes: list[Axis]
    lines: list[Line]


def parallels_of(parameters: Sequence[Parameter], ranked: Sequence[Trial], metric: str) -> Parallels | None:
    """One line for each trial with a result. `ranked` has the best first."""
    if not parameters or len(ranked) < 2:
        return None
    columns = [
        _column(each, [each.value_in(trial.hyperparameters) for trial in ranked]) for each in parameters[:MAX_AXES]
    ]
    results = [trial.metric or 0 for trial in ranked]
    scale = Scale.around(results, is_log=max(results) > 100 * min(results))
    columns.append((metric, scale.upright(), [scale.share(each) for each in results]))
    places = [_at(100 * index / (len(columns) - 1)) for index in range(len(columns))]
    lines = [
        Line(
            f"Trial {trial.number}: {results[rank]:.6g}",
            trial.workload.url,
            f"shade-{SHADES * rank // len(ranked)}" if rank else "best",
            " ".join(f"{place},{_at(100 - shares[rank])}" for place, (*_, shares) in zip(places, columns, strict=True)),
        )
        for rank, trial in enumerate(ranked)
    ]
    return Parallels([Axis(name, place, ticks) for place, (name, ticks, _) in zip(places, columns, strict=True)], lines)


def _column(parameter: Parameter, values: list[Any]) -> tuple[str, list[Tick], list[float]]:
    if not parameter.choices:
        scale = Scale(*parameter.bounds, is_log=parameter.kind == LOG)
        return parameter.name, scale.upright(are_whole=parameter.kind == INT), [scale.share(each) for each in values]
    scale = Scale(0, len(parameter.choices) - 1)
    named = list(enumerate(parameter.choices))[:: len(parameter.choices) // (MAX_CHOICES + 1) + 1]
    ticks = [(_at(100 - scale.share(index)), as_word(choice)[:16]) for index, choice in named]
    return parameter.name, ticks, [scale.share(parameter.choices.index(each)) for each in values]


def _at(share: float) -> str:
    return f"{share:.2f}"
