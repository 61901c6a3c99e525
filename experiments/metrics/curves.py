"""A metric with few enough points to draw. Each stretch keeps its lowest and its highest, so no spike is lost."""

import math
from dataclasses import dataclass

from experiments.metrics.points import CHUNK, unpacked
from experiments.models import Series

MAX_MARKS = 50


@dataclass(frozen=True)
class Curve:
    points: list[tuple[int, float]]
    not_finite: list[int]  # steps


def curve_of(series: Series, start: int | None = None, end: int | None = None, stretches: int = 500) -> Curve:
    """Where a step was logged again, as after a restart, the later value counts. Without steps, points are counted."""
    first, last = -(2**63) if start is None else start, 2**63 - 1 if end is None else end
    chunks = series.chunks.filter(last_step__gte=first, first_step__lte=last).order_by("position")
    fields = "position", "first_step", "last_step", "low_step", "low", "high_step", "high", "bad_step"
    summaries = list(chunks.values_list(*fields))
    has_steps = series.count == 1 or len({step for row in summaries for step in row[1:3]}) > 1 or bool(start or end)
    values: dict[int, float] = {}
    if len(summaries) > stretches // 4:
        for position, _, _, low_step, low, high_step, high, bad_step in summaries:
            ends = (low_step, high_step, bad_step) if has_steps else (position, position + CHUNK // 2, position + 1)
            values |= {} if low is None else {ends[0]: low, ends[1]: high}
            values |= {} if bad_step is None else {ends[2]: math.nan}
    else:
        points = [point for data in chunks.values_list("points", flat=True) for point in unpacked(data)]
        values = {step if has_steps else index: value for index, (step, _, value) in enumerate(points)}
    if has_steps:
        values[series.step] = series.last_value
    shown = sorted(pair for pair in values.items() if first <= pair[0] <= last)
    finite = [pair for pair in shown if math.isfinite(pair[1])]
    bad = [step for step, value in shown if not math.isfinite(value)]
    return Curve(_thinned(finite, stretches), bad[:: len(bad) // MAX_MARKS + 1])


def _thinned(points: list[tuple[int, float]], stretches: int) -> list[tuple[int, float]]:
    if len(points) <= 2 * stretches:
        return points
    length = -(-len(points) // stretches)
    pieces = (points[at : at + length] for at in range(0, len(points), length))
    extremes = {pick(piece, key=lambda point: point[1]) for piece in pieces for pick in (min, max)}
    return sorted(extremes | {points[0], points[-1]})
