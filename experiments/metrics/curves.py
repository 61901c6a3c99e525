"""Reduces a metric to few enough points to draw. Every bucket keeps its extremes, so no spike is lost."""

import math
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from experiments.metrics.points import POINTS_PER_CHUNK, unpack_points
from experiments.models import Series

MAX_NOT_FINITE = 50


@dataclass(frozen=True)
class Curve:
    points: list[tuple[int, float]]
    not_finite: list[int]  # steps


def build_curve(series: Series, start: int | None = None, end: int | None = None, buckets: int = 500) -> Curve:
    """If a step was logged twice, as after a restart, the later value counts. Without steps, points are numbered."""
    first = -(2**63) if start is None else start
    last = 2**63 - 1 if end is None else end
    chunks = series.chunks.filter(last_step__gte=first, first_step__lte=last).order_by("position")
    fields = "position", "first_step", "last_step", "low_step", "low", "high_step", "high", "bad_step"
    summaries = list(chunks.values_list(*fields, named=True))
    bounds = {step for chunk in summaries for step in (chunk.first_step, chunk.last_step)}
    has_steps = series.count == 1 or len(bounds) > 1 or bool(start or end)
    values: dict[Any, Any] = {}  # by step; a chunk's extremes and their steps are null together
    if len(summaries) > buckets // 4:  # draw a long curve from the chunks' extremes, without reading its points
        for chunk in summaries:
            if chunk.low is not None:
                values[chunk.low_step if has_steps else chunk.position] = chunk.low
                values[chunk.high_step if has_steps else chunk.position + POINTS_PER_CHUNK // 2] = chunk.high
            if chunk.bad_step is not None:
                values[chunk.bad_step if has_steps else chunk.position + 1] = math.nan
    else:
        points = [point for data in chunks.values_list("points", flat=True) for point in unpack_points(data)]
        values = {step if has_steps else index: value for index, (step, _, value) in enumerate(points)}
    if has_steps:
        values[series.step] = series.last_value
    shown = sorted((step, value) for step, value in values.items() if first <= step <= last)
    finite = [(step, value) for step, value in shown if math.isfinite(value)]
    not_finite = [step for step, value in shown if not math.isfinite(value)]
    return Curve(_downsample(finite, buckets), not_finite[:: len(not_finite) // MAX_NOT_FINITE + 1])


def _downsample(points: list[tuple[int, float]], buckets: int) -> list[tuple[int, float]]:
    if len(points) <= 2 * buckets:
        return points
    bucket_size = math.ceil(len(points) / buckets)
    kept = {points[0], points[-1]}
    for offset in range(0, len(points), bucket_size):
        bucket = points[offset : offset + bucket_size]
        kept.add(min(bucket, key=itemgetter(1)))
        kept.add(max(bucket, key=itemgetter(1)))
    return sorted(kept)
