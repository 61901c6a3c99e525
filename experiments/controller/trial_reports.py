"""Reads a trial's new values of the searcher's metric, each with the progress at which it was made."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from experiments.metrics.points import Point, points_of, unpacked
from experiments.models import Series, Trial
from experiments.registry.checkpoint_retention import nearest

INVALID = "turnwell.invalid"  # a metric by which a trial declares its hyperparameters unusable
# A script may log the metric and its progress in two calls.
PAIRING = timedelta(seconds=2)
_NEARBY = 60_000  # milliseconds


@dataclass(frozen=True)
class Report:
    trial: Trial
    point: Point
    progress: float


def new_reports(trial: Trial, series: Series | None, clock: Series | None, *, expects_clock: bool) -> list[Report]:
    """`clock` is the time metric, where it has been logged."""
    if not series or series.count <= trial.heard:
        return []
    points = points_of(series, trial.heard, series.count - trial.heard)
    ticks, by_step = _ticks(clock, min(point.timestamp for point in points)), defaultdict(list)
    for tick in ticks:
        by_step[tick.step].append(tick)
    is_fresh = not trial.workload.is_final and timezone.now() - series.changed_at < PAIRING
    is_unpaired = points[-1].step not in by_step or (clock and not series.step and clock.count < series.count)
    if is_fresh and is_unpaired and (clock or (expects_clock and not trial.heard)):
        points.pop()
    return [
        Report(trial, point, nearest(by_step.get(point.step) or ticks, point.timestamp).value if ticks else point.step)
        for point in points
    ]


def _ticks(clock: Series | None, since: int) -> list[Point]:
    if not clock:
        return []
    chunks = clock.chunks.filter(last_timestamp__gte=min(since - _NEARBY, clock.timestamp)).order_by("position")
    points = (Point(*each) for data in chunks.values_list("points", flat=True) for each in unpacked(data))
    return sorted((point for point in points if math.isfinite(point.value)), key=lambda point: point.timestamp)
