"""Reduces a metric to few enough points to draw. Every bucket keeps its extremes, so no spike is lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from experiments.metrics.points import POINTS_PER_CHUNK, unpack_points
from experiments.models import Chunk, Series

MAX_NOT_FINITE = 50
_SUMMARY_FIELDS = "series_id", "position", "first_step", "last_step", "low_step", "low", "high_step", "high", "bad_step"


@dataclass(frozen=True)
class Curve:
    points: list[tuple[int, float]]
    not_finite: list[int]  # steps


def build_curve(series: Series, start: int | None = None, end: int | None = None, buckets: int = 500) -> Curve:
    return build_curves([series], start, end, buckets)[0]


def build_curves(
    all_series: Sequence[Series], start: int | None = None, end: int | None = None, buckets: int = 500
) -> list[Curve]:
    """A curve for each series, from two queries. A long one is drawn from its chunks' extremes, without its points."""
    first = -(2**63) if start is None else start
    last = 2**63 - 1 if end is None else end
    chunks = Chunk.objects.filter(last_step__gte=first, first_step__lte=last).order_by("series", "position")
    summaries: dict[int, list[Any]] = {series.pk: [] for series in all_series}
    for chunk in chunks.filter(series__in=list(summaries)).values_list(*_SUMMARY_FIELDS, named=True):
        summaries[chunk.series_id].append(chunk)
    packed: dict[int, list[bytes]] = {pk: [] for pk, rows in summaries.items() if len(rows) <= buckets // 4}
    for pk, data in chunks.filter(series__in=list(packed)).values_list("series", "points"):
        packed[pk].append(bytes(data))
    curves = []
    for series in all_series:
        values = _values_by_step(series, summaries[series.pk], packed.get(series.pk), is_zoomed=bool(start or end))
        shown = sorted((step, value) for step, value in values.items() if first <= step <= last)
        finite = [(step, value) for step, value in shown if math.isfinite(value)]
        not_finite = [step for step, value in shown if not math.isfinite(value)]
        curves.append(Curve(_downsample(finite, buckets), not_finite[:: len(not_finite) // MAX_NOT_FINITE + 1]))
    return curves


def _values_by_step(
    series: Series, summaries: Sequence[Any], packed: Sequence[bytes] | None, *, is_zoomed: bool
) -> dict[int, float]:
    """If a step was logged twice, as after a restart, the later value counts. Without steps, points are numbered."""
    bounds = {step for chunk in summaries for step in (chunk.first_step, chunk.last_step)}
    has_steps = series.count == 1 or len(bounds) > 1 or is_zoomed
    values: dict[Any, Any] = {}  # by step; a chunk's extremes and their steps are null together
    if packed is None:
        for chunk in summaries:
            if chunk.low is not None:
                values[chunk.low_step if has_steps else chunk.position] = chunk.low
                values[chunk.high_step if has_steps else chunk.position + POINTS_PER_CHUNK // 2] = chunk.high
            if chunk.bad_step is not None:
                values[chunk.bad_step if has_steps else chunk.position + 1] = math.nan
    else:
        points = [point for data in packed for point in unpack_points(data)]
        values = {step if has_steps else index: value for index, (step, _, value) in enumerate(points)}
    if has_steps:
        values[series.step] = series.last_value
    return values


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
