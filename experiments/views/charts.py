"""Lays out curves and parallel coordinates for their SVG templates.

Every position is a percentage of the plot, from its top left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from core.charts import COLOURS, Scale, Tick, format_position, format_tick_labels
from experiments.metrics.curves import Curve
from experiments.models import Trial
from turnwell.experiments.entrypoints import format_value
from turnwell.experiments.space import INT, LOG, Parameter

MAX_DOTS = 40  # on one line
MAX_AXES = 12
MAX_NAMED_CHOICES = 12  # on one axis
MAX_AXIS_CHARACTERS = 32  # in all the labels below a chart
MAX_SHORT_LABEL = 8  # characters that fit in the usual margin
SHADES = 5


class Dot(NamedTuple):
    x: str
    y: str
    tooltip: str


class Cross(NamedTuple):
    """Marks a step whose value is not finite."""

    x: str
    tooltip: str


@dataclass(frozen=True)
class Line:
    label: str
    url: str = ""
    style: str = ""  # a class of the stylesheet
    points: str = ""  # as the attribute of an SVG polyline
    dots: list[Dot] = field(default_factory=list)
    crosses: list[Cross] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    x_ticks: list[Tick]
    y_ticks: list[Tick]

    @property
    def has_crosses(self) -> bool:
        return any(line.crosses for line in self.lines)

    @property
    def has_long_labels(self) -> bool:
        return any(len(tick.label) > MAX_SHORT_LABEL for tick in self.y_ticks)


@dataclass(frozen=True)
class Axis:
    name: str
    position: str
    ticks: list[Tick]


@dataclass(frozen=True)
class ParallelPlot:
    axes: list[Axis]
    lines: list[Line]


class _Column(NamedTuple):
    name: str
    ticks: list[Tick]
    heights: list[str]  # one position for each trial


def build_chart(title: str, curves: Sequence[tuple[Line, Curve]], *, is_log: bool = False) -> Chart | None:
    """The first few lines get a colour each. A log scale leaves out the values that are not above zero."""
    steps = []
    values = []
    for _, curve in curves:
        steps += curve.not_finite + [step for step, _ in curve.points]
        values += [value for _, value in curve.points]
    if not steps:
        return None
    positive = [value for value in values if value > 0] if is_log else []
    x_scale = Scale.around(steps)
    y_scale = Scale.around(positive or values or [0], is_log=bool(positive))
    lines = []
    for index, (line, curve) in enumerate(curves):
        shown = [(step, value) for step, value in curve.points if value > 0 or not positive]
        has_dots = len(shown) <= MAX_DOTS and (index < COLOURS or len(shown) == 1)
        points = []
        dots = []
        for step, value in shown:
            x = _x_position(x_scale, step)
            y = _y_position(y_scale, value)
            points.append(f"{x},{y}")
            if has_dots:
                dots.append(Dot(x, y, f"{line.label}: {value:.6g} at step {step:,}"))
        crosses = [
            Cross(_x_position(x_scale, step), f"{line.label}: not finite at step {step:,}") for step in curve.not_finite
        ]
        style = f"colour-{index}" if index < COLOURS else "faint"
        lines.append(replace(line, style=style, points=" ".join(points), dots=dots, crosses=crosses))
    return Chart(title, lines, x_ticks=_step_ticks(x_scale), y_ticks=y_scale.vertical_ticks() if values else [])


def _step_ticks(scale: Scale) -> list[Tick]:
    """Long labels would run into each other in a small chart, so only every second one of those is kept."""
    steps = scale.tick_values(are_whole=True)
    ticks = list(map(Tick, (_x_position(scale, step) for step in steps), format_tick_labels(steps)))
    is_crowded = sum(len(tick.label) for tick in ticks) > MAX_AXIS_CHARACTERS
    return ticks[::2] if is_crowded else ticks


def build_parallel_plot(parameters: Sequence[Parameter], ranked: Sequence[Trial], metric: str) -> ParallelPlot | None:
    """An axis per hyperparameter and one for the metric, and a line per trial. `ranked` has the best first."""
    if not parameters or len(ranked) < 2:
        return None
    columns = [_parameter_column(parameter, ranked) for parameter in parameters[:MAX_AXES]]
    results = [trial.metric or 0 for trial in ranked]
    scale = Scale.around(results, is_log=max(results) > 100 * min(results))
    columns.append(_Column(metric, scale.vertical_ticks(), [_y_position(scale, result) for result in results]))
    axes = [
        Axis(column.name, format_position(100 * index / (len(columns) - 1)), column.ticks)
        for index, column in enumerate(columns)
    ]
    lines = []
    for rank, trial in enumerate(ranked):
        points = " ".join(f"{axis.position},{column.heights[rank]}" for axis, column in zip(axes, columns, strict=True))
        style = f"shade-{SHADES * rank // len(ranked)}" if rank else "best"
        lines.append(Line(f"Trial {trial.number}: {results[rank]:.6g}", trial.workload.url, style=style, points=points))
    return ParallelPlot(axes, lines)


def _parameter_column(parameter: Parameter, trials: Sequence[Trial]) -> _Column:
    values = [parameter.value_in(trial.hyperparameters) for trial in trials]
    choices = parameter.choices
    if not choices:
        scale = Scale(*parameter.bounds, is_log=parameter.kind == LOG)
        ticks = scale.vertical_ticks(are_whole=parameter.kind == INT)
        return _Column(parameter.name, ticks, [_y_position(scale, value) for value in values])
    scale = Scale(0, len(choices) - 1)
    named = range(0, len(choices), len(choices) // (MAX_NAMED_CHOICES + 1) + 1)
    ticks = [Tick(_y_position(scale, index), format_value(choices[index])[:16]) for index in named]
    return _Column(parameter.name, ticks, [_y_position(scale, choices.index(value)) for value in values])


def _x_position(scale: Scale, value: float) -> str:
    return format_position(scale.percent_of(value))


def _y_position(scale: Scale, value: float) -> str:
    return format_position(100 - scale.percent_of(value))
